"""A list that is made anew must not make finished unsafe items look new."""

from itertools import count

import pytest
from pydantic import SecretStr

from flowkit import ReplayError, dag, node
from flowkit.http import Api
from tests.support.replays import failed, questions
from tests.support.wire import Wire, reply


@pytest.fixture
def stamped():
    """Makes the same three orders each time, under stamps that never recur."""
    stamps = count()
    return lambda: [(name, next(stamps)) for name in "abc"]


@pytest.fixture
def send(work):
    return node(lambda order, via=None: work.do(order[0]), id="send", idempotent=False)


@pytest.mark.parametrize(
    ("choice", "sent"), [("reuse", ["c"]), ("rerun", ["a", "b", "c"])], ids=["old", "new"]
)
def test_a_list_made_in_the_body_asks_whether_its_items_are_new(
    stamped, send, work, place, choice, sent
):
    @dag(store=place)
    def etl():
        return send.partial(via=work.node("connect", save=False)()).expand(order=stamped())

    work.breaks("c")
    failed(etl.run)
    work.mend()
    assert questions(etl) == {"send[2]": "rerun or assume", "send[new]": "rerun or reuse"}
    for vague in ("send", "*"):
        assert questions(etl, rerun=["send[2]"], reuse=[vague]) == {"send[new]": "rerun or reuse"}
    with pytest.raises(ReplayError, match="name one item"):
        etl.replay(assume={"send[new]": "sent"})
    assert not work.ran
    said = {"rerun": ["send[2]"], "reuse": []}
    said[choice].append("send[new]")
    assert etl.replay(**said).output == ["a", "b", "c"]
    assert work.ran == [*sent, "connect"]


def test_a_keyed_call_is_asked_about_too(stamped, place):
    with Wire(*[reply("made")] * 3) as wire:
        post = Api(wire.url).post("/x", id="post", idempotent=True, idempotency_key=True)
        etl = dag(lambda: post.expand(json=stamped()), id="etl", store=place)
        first = etl.run()
        assert questions(etl, first) == {"post[new]": "rerun or reuse"}
        assert etl.replay(first, reuse=["post"]).output == ["made"] * 3
        assert len(wire.seen) == 3


def test_new_items_cannot_be_taken_for_old_ones_once_any_has_moved(send, work, place):
    etl = dag(lambda orders: send.expand(order=orders), id="etl", store=place)
    first = etl.run(list("ab"))
    work.mend()
    params = {"orders": list("bc")}
    assert questions(etl, first, params=params, reuse=["send[new]"]) == {"send[new]": "rerun"}
    assert etl.replay(first, params=params, rerun=["send[new]"]).output == ["b", "c"]
    assert work.ran == ["c"]


def test_a_list_that_is_made_during_the_replay_is_checked_before_any_item_starts(
    stamped, send, work, place
):
    @dag(store=place)
    def etl():
        return send.expand(order=node(lambda: stamped(), id="orders", save=False)())

    work.breaks("c")
    failed(etl.run)
    work.mend()
    error = failed(etl.replay, rerun=["send[2]"]).nodes["send"].error.exception
    assert isinstance(error, ReplayError)
    assert ([problem.node_id for problem in error.problems], work.ran) == (["send[new]"], [])
    assert etl.replay(reuse=["send[new]"]).output == ["a", "b", "c"]
    assert work.ran == ["c"]


def test_reuse_does_not_let_a_rerun_upstream_send_everything_again(stamped, send, work, place):
    orders = node(lambda: stamped(), id="orders")
    etl = dag(lambda: send.expand(order=orders()), id="etl", store=place)
    work.breaks("c")
    first = failed(etl.run)
    work.mend()
    failed(etl.replay, first, rerun=["orders", "send[2]"], reuse=["send"])
    assert questions(etl, first) == {"send[new]": "rerun or reuse"}
    assert (etl.replay(first, reuse=["send[new]"]).output, work.ran) == (["a", "b", "c"], ["c"])


@pytest.mark.parametrize("idempotent", [True, False])
def test_mapped_children_ask_only_if_they_hold_unsafe_work(stamped, send, work, place, idempotent):
    inner = dag(lambda order: send.override(idempotent=idempotent)(order), id="inner")
    child = dag(lambda order: inner(order), id="child")
    etl = dag(lambda: child.expand(order=stamped()), id="etl", store=place)
    problems = etl.plan_replay(etl.run()).problems
    assert [problem.node_id for problem in problems] == ([] if idempotent else ["child[new]"])


def test_a_replay_that_never_reached_a_new_list_does_not_pass_it_off_as_the_old(work, place):
    @dag(store=place)
    def etl(items):
        items = work.mapped("m").expand(item=items)
        if gated:
            work.node("gate")() >> items
        return items

    gated = []
    work.breaks("m:b")
    failed(etl.run, list("ab"))
    gated.append(True)
    work.breaks("gate")
    failed(etl.replay, params={"items": list("cd")})
    work.mend()
    assert etl.replay(reuse=["m"]).output == ["m:c", "m:d"]


@pytest.mark.parametrize("hooks", ["nab", "b"], ids=["added", "removed"])
def test_items_that_differ_only_in_a_secret_are_not_told_apart_by_guessing(hooks, work, place):
    notify = node(lambda url: work.do(url.get_secret_value()), id="notify", idempotent=False)

    @dag(store=place)
    def etl(urls: list[SecretStr]):
        return work.node("report")(notify.expand(url=urls))

    work.breaks("report")
    failed(etl.run, ["a", "b"])
    work.mend()
    assert questions(etl, params={"urls": list(hooks)}) == {"notify[new]": "rerun"}
    assert etl.plan_replay(params={"urls": ["a2", "b2"]}).to_run == ["report"]
    run = etl.replay(params={"urls": list(hooks)}, rerun=["notify[new]"])
    assert run.output == ["report", list(hooks)]


@pytest.mark.parametrize(
    "job",
    [
        lambda table: lambda: table,
        lambda table: lambda name=table: name,
        {"a": lambda: "a", "b": lambda: "b", "c": lambda: "c"}.get,
    ],
    ids=["closure", "default", "source"],
)
def test_items_that_are_lambdas_are_told_apart(job, work, place):
    call = node(lambda job: work.do(job()), id="call")

    @dag(store=place)
    def etl(tables):
        return work.node("report")(call.expand(job=[job(table) for table in tables]))

    work.breaks("report")
    failed(etl.run, "ab")
    work.mend()
    assert etl.replay(params={"tables": "ca"}).output == ["report", ["c", "a"]]
    assert work.ran == ["c", "report"]
