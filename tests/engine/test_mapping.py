import asyncio
from datetime import date

import numpy as np
import pandas as pd
import pytest

from flowkit import DAG, DefinitionError, ItemsFailed, Retry, RunFailed, Skip, context, dag, node
from flowkit.testing import virtual_time
from tests.support.runs import PATIENCE, Blocker, ended, fails, gives, pass_time, starts, statuses


@node
def echo(x):
    return x


@node
def invert(x):
    return 1 / x


pair = node(lambda x, y="default": (x, y), id="pair")


def output(body, **options):
    return dag(body, id="d", **options).run().output


@pytest.mark.parametrize(
    "items",
    [
        [1, 2],
        (1, 2),
        range(1, 3),
        {1: 0, 2: 0}.keys(),
        pd.Series([1, 2], index=[9, 0]),
        np.array([1, 2]),
    ],
    ids=type,
)
def test_expand_maps_over_a_sequence_or_a_handle_to_one(items):
    assert output(lambda: [echo.expand(x=items), echo.expand(x=echo(items))]) == [[1, 2], [1, 2]]


def test_a_series_of_dates_keeps_its_elements():
    days = pd.Series(pd.to_datetime(["2027-01-01"]))
    assert output(lambda: node(lambda x: x.date()).expand(x=days)) == [date(2027, 1, 1)]


def test_a_source_may_be_a_pick_a_list_of_handles_or_another_mapped_node():
    def body():
        first = echo.expand(x=echo({"ids": [1, 2]})["ids"])
        return invert.expand(x=first), echo.expand(x=[first[1], 3])

    assert output(body) == ([1, 0.5], [2, 3])


@pytest.mark.parametrize(
    "source", ["ab", b"ab", {1}, {1: 2}, pd.DataFrame({"a": [1]}), 5], ids=type
)
def test_other_sources_are_refused(source):
    message = f"cannot expand over a (single )?{type(source).__name__}"
    with pytest.raises(DefinitionError, match=message):
        output(lambda: invert.expand(x=source))
    with pytest.raises(RunFailed, match=message):
        output(lambda: invert.expand(x=echo(source)))


def test_several_keywords_give_their_product():
    expected = [(1, "a"), (1, "b"), (2, "a"), (2, "b")]
    assert output(lambda: pair.expand(x=[1, 2], y=echo(["a", "b"]))) == expected


def test_an_absurd_product_is_refused_at_once():
    with pytest.raises(RunFailed, match="the limit is"):
        output(lambda: pair.expand(x=range(10**6), y=range(10**6)))


def test_expand_kwargs_gives_one_call_for_each_dict():
    dicts = [{"x": 1}, {"x": 2, "y": 3}]
    assert output(lambda: pair.expand_kwargs(echo(dicts))) == [(1, "default"), (2, 3)]


def test_a_dict_that_does_not_fit_fails_only_its_item():
    run = ended(dag(lambda: pair.expand_kwargs([{"x": 1}, {"y": 1}, {"z": 1}, 7]), id="d"))
    good, *bad = run.nodes["pair"].items
    assert good.value == (1, "default")
    for item, part in zip(bad, ["needs 'x'", "no parameter 'z'", "needs dicts"], strict=True):
        assert part in item.error.message


def test_partial_and_wiring_fix_the_other_parameters():
    def body():
        both = node(lambda x, y: (x, y))
        return both.partial(y=echo(0)).expand(x=[1]), gives("fed") >> both.expand(x=[1])

    assert output(body) == ([(1, 0)], [(1, "fed")])


def test_mapping_over_nothing_gives_an_empty_list_and_a_completed_run():
    run = dag(lambda: invert.expand(x=echo([])) >> node(lambda rows: rows), id="d").run()
    assert (run.status, run.output, run["invert"]) == ("completed", [], [])


def test_results_are_in_input_order_whatever_order_they_end_in():
    turns = [asyncio.Event() for _ in range(5)]
    turns[4].set()

    @node
    async def backwards(x):
        await turns[x].wait()
        turns[x - 1].set()
        return x, context().item, context().node_id

    expected = [(x, x, f"backwards[{x}]") for x in range(5)]
    assert output(lambda: backwards.expand(x=range(5))) == expected


def test_items_retry_singly():
    shaky = node(lambda x: 1 / (context().attempt > x), id="f", retry=Retry(3, delay=0))
    run = dag(lambda: shaky.expand(x=[0, 2, 1]), id="d").run()
    assert [len(item.attempts) for item in run.nodes["f"].items] == [1, 3, 2]


def test_items_time_out_singly():
    @node(timeout=600, continue_on_error=True)
    async def nap(x):
        pass_time(clock, x)
        return await asyncio.sleep(x, x)

    with virtual_time() as clock:
        assert output(lambda: nap.expand(x=[3600, 0]), concurrency=1) == [None, 0]


@pytest.mark.parametrize("fail_fast", [False, True])
def test_an_item_that_fails_stops_no_other_and_fails_the_node(fail_fast):
    with DAG("d", concurrency=1, fail_fast=fail_fast) as d:
        invert.expand(x=[0, 1, 2]) >> gives("after")
    with pytest.raises(RunFailed, match=r"invert\[0\] failed: ZeroDivisionError") as caught:
        d.run()
    run = caught.value.run
    assert statuses(run) == {"invert": "failed", "after": "blocked"}
    assert [item.value for item in run.nodes["invert"].items] == [None, 1, 0.5]
    assert run["invert[2]"] == 0.5
    assert isinstance(run.nodes["invert"].error.exception, ItemsFailed)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_item_that_uses_all_its_attempts_exhausts_the_run():
    d = dag(lambda: invert.expand(x=[1, 0]), id="d", retry=Retry(2, delay=0))
    assert ended(d).status == "exhausted"


def test_with_two_of_ten_items_tolerated_the_consumer_gets_ten_positions_and_two_errors():
    @dag
    def d():
        inverses = invert.override(continue_on_error=True).expand(x=[1, 1, 0, 1, 1] * 2)
        return inverses >> node(lambda values: (values, context().errors))

    run = d.run()
    values, errors = run.output
    assert (run.status, values) == ("completed-with-errors", [1, 1, None, 1, 1] * 2)
    assert list(errors) == ["invert[2]", "invert[7]"]
    assert errors["invert[7]"].type == "ZeroDivisionError"


def test_a_skipped_item_keeps_its_position():
    @node
    def odd(x):
        if x % 2 == 0:
            raise Skip
        return x

    run = dag(lambda: odd.expand(x=range(3)), id="d").run()
    assert (run.status, run.output) == ("completed", [None, 1, None])


def test_a_source_without_a_value_fails_the_node_unstarted():
    run = ended(dag(lambda: echo.expand(x=fails("ids", continue_on_error=True)()), id="d"))
    assert (run.status, starts(run)) == ("failed", ["ids"])
    assert "ids has no value to expand" in run.nodes["echo"].error.message


def test_no_more_than_concurrency_items_are_in_flight():
    flying, seen = set(), []

    @node
    async def f(x):
        flying.add(x)
        await asyncio.sleep(0)
        seen.append(len(flying))
        flying.remove(x)

    output(lambda: f.expand(x=range(500)), concurrency=7)
    assert max(seen) == 7


def test_cancelling_keeps_the_items_that_were_finished():
    with Blocker() as blocker:
        work = node(lambda x: blocker() if x == 1 else x, id="f")
        run = dag(lambda: work.expand(x=range(4)), id="d", concurrency=1).start()
        blocker.wait()
        run.cancel()
        assert statuses(run.wait(PATIENCE)) == {"f": "cancelled"}
    assert [item.status for item in run.nodes["f"].items] == ["completed"] + ["cancelled"] * 3
