"""What a node does to its inputs reaches nobody else."""

import itertools
import shutil
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

from flowkit import Poll, Retry, RunFailed, Store, context, dag, node, stream
from flowkit.http import Api
from tests.support.runs import PATIENCE, Blocker, ended, gives, until
from tests.support.wire import Wire, reply


@pytest.fixture(params=["memory", "sqlite"])
def place(request, sqlite_store):
    return None if request.param == "memory" else sqlite_store


@node
def spoil(rows):
    rows[0]["c"] += 1
    return rows[0]["c"]


def scale(table):
    for part in table if isinstance(table, list) else [table]:
        part["c"] /= 100
    return table[0]["c"] if isinstance(table, list) else table["c"][0]


@pytest.mark.parametrize("table", [[{"c": 300}], pd.DataFrame({"c": [300]})], ids=["rows", "frame"])
@pytest.mark.parametrize("attempts", [1, 2], ids=["replay", "retry"])
def test_a_second_try_gets_the_input_as_it_was(table, attempts, place):
    answers = iter([0, 1])
    convert = node(lambda table: float(scale(table)) / next(answers), id="convert")
    retry = Retry(attempts, delay=0)
    job = dag(lambda: convert(gives("read", table)()), id="job", retry=retry, store=place)
    run = ended(job)
    assert (run if attempts > 1 else job.replay(run)).output == 3


def test_other_nodes_items_and_the_record_see_no_change(place):
    @dag(store=place)
    def job():
        rows = gives("rows", [{"c": 0}])()
        each = node(lambda rows, n: spoil(rows), id="each").partial(rows=rows)
        return spoil(rows), spoil(rows), each.expand(n=range(3)), spoil.expand(rows=[rows, rows])

    run = job.run()
    assert run.output == (1, 1, [1, 1, 1], [1, 1])
    assert run["rows"] == [{"c": 0}]


def test_nor_does_the_caller():
    rows = [{"c": 0}]
    child = dag(lambda rows: spoil.function(rows), id="child")
    run = dag(lambda given: [spoil(given), spoil(rows), child(rows)], id="job").run(rows)
    assert (run.output, rows, run.params) == ([1, 1, 1], [{"c": 0}], {"given": [{"c": 0}]})


def test_nor_does_the_next_poll():
    seen = []
    poll = Poll(lambda value: seen.append(value) or len(seen) == 2, every=0)
    spoil.override(poll=poll).run([{"c": 0}])
    assert seen == [1, 1]


def test_what_the_caller_does_to_a_result_reaches_no_replay(place):
    job = dag(lambda: [rows := gives("rows", [{"c": 0}])(), spoil(rows)], id="job", store=place)
    run = job.run()
    run["rows"][0]["c"] = run.output[0][0]["c"] = 7
    assert job.replay(run, rerun=["spoil"]).output == [[{"c": 0}], 1]


def test_a_value_is_taken_as_it_is_returned(place):
    buffer = []
    fill = node(lambda n: buffer.append(n) or buffer, id="fill")
    run = dag(lambda: fill.expand(n=[1, 2]), id="job", concurrency=1, store=place).run()
    assert run.output == [[1], [1, 2]]


def test_a_generator_may_reuse_its_buffer():
    def batches():
        buffer = []
        for n in range(2):
            buffer.append(n)
            yield buffer
            buffer.clear()

    async def async_batches():
        for batch in batches():
            yield batch

    same = node(lambda value: value, id="same")

    @dag
    def job(given):
        elsewhere = node(batches, executor="process")
        return node(batches)(), node(async_batches)(), elsewhere(), same(batches()), given

    assert job.run(batches()).output == ([[0], [1]],) * 5


def test_a_list_that_one_node_sorts_does_not_misdirect_a_replay():
    with Wire(reply(status=422), *[reply({})] * 3) as wire:

        @dag(concurrency=1)
        def job():
            names = gives("names", ["cy", "bob", "ann"])()
            post = Api(wire.url).post("/greetings", id="post")
            node(lambda names: names.sort(), id="sort")(names) >> post.expand(json=names)

        job.replay(ended(job), rerun=["post[0]"])
    assert [seen.body for seen in wire.seen] == [b'"cy"', b'"bob"', b'"ann"', b'"cy"']


def test_what_is_no_data_passes_by_reference_as_does_self():
    @dataclass
    class Job:
        locks: list

        @node
        def take(self, config):
            self.locks.append(config["lock"])

    job, lock = Job([]), threading.Lock()
    job.take.run({"lock": lock})
    assert job.locks == [lock]


def test_copy_false_passes_everything_by_reference():
    rows = [{"c": 0}]
    same = node(lambda value: value)
    run = dag(lambda rows: spoil(kept := same(rows)) >> same(kept), id="job", copy=False).run(rows)
    assert run.output is run["lambda"] is rows
    assert same.override(copy=False).run(rows).output is rows
    assert spoil.override(copy=False).run(rows).output == rows[0]["c"] == 2
    dag(lambda: spoil.override(copy=True)(rows), id="job", copy=False).run()
    assert rows == [{"c": 2}]


ITEMS = 200


@dataclass
class Rates:
    by_id: dict

    @cached_property
    def count(self):
        return len(self.by_id)


LARGE = dict.fromkeys(map(str, range(40_000)), 1)
"""Worth sharing among so many items. Keys of text are the quickest to fingerprint."""
large = LARGE.copy


@pytest.mark.parametrize("how", ["fixed", "in each item"])
def test_items_share_a_large_argument(how):
    copies = {}

    @node
    def look_up(n, rates):
        copies[id(rates.by_id)] = rates.by_id
        return rates.count

    rates = Rates(large())

    @dag(concurrency=1)
    def job():
        if how == "fixed":
            return look_up.partial(rates=rates).expand(n=range(ITEMS))
        return look_up.expand_kwargs([{"n": n, "rates": Rates(rates.by_id)} for n in range(ITEMS)])

    assert job.run().output == [len(LARGE)] * ITEMS
    assert len(copies) == 17
    assert id(rates.by_id) not in copies


CHANGES = {
    "value": lambda table: table["rates"].update({"7": 2}),
    "equal value": lambda table: table["rates"].update({"7": True}),
    "key": lambda table: table["rates"].pop("7"),
    "moved": lambda table: table["lists"][1].insert(0, table["lists"][0].pop()),
    "array": lambda table: table["array"].fill(1),
    "frame": lambda table: table["frame"].insert(0, "b", 1),
}


def table():
    frame = pd.DataFrame({"a": [np.nan]})
    return {"rates": large(), "lists": [[1], [2]], "array": np.array([np.nan]), "frame": frame}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_what_items_share_fails_the_run_by_name(change):
    use = node(lambda n, table: n == ITEMS - 1 and change(table), id="use")
    given = table()
    job = dag(lambda: use.partial(table=given).expand(n=range(ITEMS)) >> gives("next"), id="job")
    with pytest.raises(RunFailed, match="an item changed 'table'") as raised:
        job.run()
    assert raised.value.run.nodes["next"].status == "blocked"
    assert repr(given) == repr(table())


def test_such_a_change_is_not_tolerated():
    use = node(lambda n, table: table.clear(), id="use", continue_on_error=True)
    with pytest.raises(RunFailed, match="an item changed 'table'"):
        dag(lambda: use.partial(table=large()).expand(n=range(ITEMS)), id="job").run()


def test_no_result_that_came_of_a_changed_argument_is_replayed(place):
    culprits = iter([True])

    @node
    def use(n, table):
        if context().item == 30 and next(culprits, False):
            table["rates"]["0"] = 0
        return table["rates"]["0"]

    job = dag(lambda: use.partial(table=table()).expand(n=range(ITEMS)), id="job", store=place)
    first = ended(job.override(concurrency=1))
    assert "an item changed 'table'" in first.nodes["use"].items[-1].error.message
    assert job.replay(first).output == [1] * ITEMS


@pytest.mark.parametrize(
    ("kind", "stop"), [("items", "kill"), ("items", "cancel"), ("elements", "cancel")]
)
def test_nor_one_of_a_run_that_was_stopped_before_its_end(kind, stop, sqlite_store, tmp_path):
    culprits, blocks, blocker = iter([True]), iter([True]), Blocker()

    @node
    def use(n, table):
        if n == ITEMS - 5 and next(culprits, False):
            table["0"] = 0
        if n == ITEMS - 1 and next(blocks, False):
            blocker()
        return table["0"]

    place = sqlite_store if kind == "items" else None  # With a store, elements share nothing.

    @dag(store=place, concurrency=1)
    def job():
        each = use.partial(table=large())
        return (
            each.expand(n=range(ITEMS))
            if kind == "items"
            else stream(range(ITEMS)).map(each).collect()
        )

    with blocker:
        run = job.start()
        until(lambda: blocker.started.is_set() or run.status.ended)
        if stop == "cancel":
            run.cancel()
        else:  # A copy of the folder has no lock, so it is what a kill would leave.
            with Store(sqlite_store)._database().writing():
                place = str(shutil.copytree(sqlite_store, tmp_path / "left"))
    run.wait(PATIENCE)
    assert job.override(store=place).replay(run.id, changed="reuse").output == [1] * ITEMS


def test_a_stream_with_no_store_stops_once_what_its_calls_share_is_changed():
    use = node(lambda n, table: n == 30 and table.pop("0"), id="use")

    @dag
    def job():
        stream(itertools.count()).map(use.partial(table=large()))

    with pytest.raises(RunFailed, match="an item changed 'table'"):
        job.run()


def test_with_a_store_no_element_can_spoil_a_later_ones_result(sqlite_store):
    use = node(lambda n, table: table.pop("0"), id="use")
    job = dag(lambda: stream(range(30)).map(use.partial(table=large())).collect(), id="job")
    assert job.override(store=sqlite_store).run().output == [1] * 30


def test_sound_items_are_recorded_while_another_is_under_way(sqlite_store):
    with Blocker() as blocker:
        use = node(lambda n, table: n == ITEMS - 1 and blocker(), id="use")
        job = dag(lambda: use.partial(table=large()).expand(n=range(ITEMS)), id="job")
        run = job.override(store=sqlite_store).start()
        until(
            lambda: (
                Store(sqlite_store).get(run.id).nodes["use"].counts.get("completed") == ITEMS - 1
            )
        )
    assert run.wait(PATIENCE).ok
