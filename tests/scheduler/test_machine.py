"""Feeds events to the scheduler, and compares its commands."""

import pytest

from flowkit import DAG, Poll, Retry, RunStatus, dag, node
from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Ended, Retrying, Started
from flowkit.scheduler import commands as do
from flowkit.scheduler import events as told
from flowkit.scheduler.retrying import Failure
from tests.support.machine import Machine
from tests.support.runs import gives

a, b, c = map(gives, "abc")
echo = node(lambda x: x, id="echo")


def begun(body, **options):
    return Machine(dag(body, id="d").trace({}), **options)


def raised(job, **facts):
    return told.Raised(job, Failure(ErrorRecord.of(ValueError()), **facts))


def listed(job, keys):
    return told.ItemsListed(job, keys, None, {}, (), ())


def test_a_node_starts_when_its_last_upstream_has_ended():
    m = begun(lambda: [a, b] >> c)
    assert m.first == [do.Start(m["a"]), do.Start(m["b"])]
    assert m.tell(told.Returned(m["b"], "b")) == []
    assert m.tell(told.Returned(m["a"], "a")) == [do.Start(m["c"])]
    assert m.tell(told.Returned(m["c"], "c")) == [do.Finish(RunStatus.COMPLETED)]


def test_the_journal_has_each_fact_with_the_time_that_it_was_told():
    m = begun(a, retry=Retry(2))
    m.tell(raised(m["a"]), 11)
    m.tell(told.WaitEnded(m["a"]), 12)
    m.tell(told.Returned(m["a"], "value"), 14)
    facts = [(type(entry), entry.at) for entry in m.scheduler.entries]
    assert facts == [(Started, 0), (Retrying, 11), (Started, 12), (Ended, 14)]


def test_a_failure_frees_the_slot_for_as_long_as_it_waits():
    m = begun(lambda: [a, b], concurrency=1, retry=Retry(2, delay=5))
    assert m.tell(raised(m["a"])) == [do.Wait(m["a"], 5), do.Start(m["b"])]


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"repeatable": False}, "it is not idempotent"),
        ({"objection": "it raised NoRetry"}, "it raised NoRetry"),
        ({"least_wait": 61}, "it asks for 61 s, more than max_delay of 60 s"),
    ],
)
def test_why_a_failure_is_not_retried(facts, reason):
    m = begun(a, retry=Retry(2, max_delay=60))
    assert m.tell(raised(m["a"], **facts)) == [do.Finish(RunStatus.FAILED)]
    assert m.scheduler.entries[-1].reason == f"not retried: {reason}"


def test_jitter_scales_each_wait_and_what_the_error_asks_is_its_floor():
    m = begun(a, retry=Retry(4, delay=8, strategy="exponential"))
    for least, wait in [(0, 2), (5, 5), (5, 8)]:
        assert m.tell(raised(m["a"], least_wait=least)) == [do.Wait(m["a"], wait)]
        assert m.tell(told.WaitEnded(m["a"])) == [do.Start(m["a"])]


def test_a_polls_last_wait_ends_at_its_deadline():
    m = begun(gives("a", poll=Poll(every=10, timeout=25)))
    job = m["a"]
    for now, wait, then in [(0, 10, do.Start), (10, 10, do.Start), (20, 5, do.TimeOutPoll)]:
        assert m.tell(told.PollUnsatisfied(job), now) == [do.Wait(job, wait)]
        assert m.tell(told.WaitEnded(job), now + wait) == [then(job)]
    assert job.attempt == 1


def test_a_million_items_become_jobs_only_as_slots_allow():
    m = begun(lambda: echo.expand(x=range(10**6)), concurrency=2)
    assert m.first == [do.Expand(m["echo"])]
    started = m.tell(listed(m["echo"], range(10**6)))
    assert started == [do.Start(m["echo[0]"]), do.Start(m["echo[1]"])]
    assert len(m.flow.items[m["echo"]].live) == 3


def test_no_job_overtakes_a_node_whose_items_are_being_listed():
    m = begun(lambda: [echo.expand(x=[1]) >> a, b], concurrency=1)
    assert m.first == [do.Expand(m["echo"])]
    assert m.tell(listed(m["echo"], "x")) == [do.Start(m["echo[0]"])]


def test_one_exhausted_item_exhausts_the_run_however_the_others_fail():
    m = begun(lambda: echo.expand(x=[1, 2]), retry=Retry(2))
    m.tell(listed(m["echo"], "xy"))
    for event in (raised, told.WaitEnded, raised):
        m.tell(event(m["echo[0]"]))
    assert m.tell(raised(m["echo[1]"], objection="no")) == [do.Conclude(m["echo"])]
    assert m.tell(told.Concluded(m["echo"], None)) == [do.Finish(RunStatus.EXHAUSTED)]


def test_a_stop_abandons_what_is_under_way_and_leaves_teardowns_thirty_seconds():
    m = begun(lambda: a >> b >> c().as_teardown())
    assert m.tell(told.RunStopped(RunStatus.TIMED_OUT)) == [
        do.GrantGrace(30),
        do.Abandon(m["a"]),
        do.Start(m["c"]),
    ]
    assert m.tell(told.RunStopped(RunStatus.CANCELLED)) == []
    assert m.tell(told.GraceEnded()) == [do.Abandon(m["c"]), do.Finish(RunStatus.CANCELLED)]


def test_a_wait_that_ends_after_a_stop_starts_nothing():
    m = begun(a, retry=Retry(2))
    m.tell(raised(m["a"]))
    m.tell(told.RunStopped(RunStatus.CANCELLED))
    assert (m.tell(told.WaitEnded(m["a"])), m["a"].status) == ([], "cancelled")


def test_a_stop_waits_for_a_child_to_report():
    with DAG("child") as child:
        a()
    m = begun(lambda: [child(), b()], concurrency=1)
    assert m.tell(told.RunStopped(RunStatus.CANCELLED)) == [
        do.GrantGrace(30),
        do.CancelChild(m["child"]),
        do.Abandon(m["b"]),
    ]
    assert m.tell(raised(m["child"])) == [do.Finish(RunStatus.CANCELLED)]
    assert m["child"].status == "cancelled"


def test_deferred_jobs_take_no_slot_and_come_back_in_order():
    m = Machine(dag(lambda: [a, b, c], id="d").trace({}), deferring={"a", "b"}, concurrency=2)
    assert [id for id in "abc" if m[id].calling] == ["c"]
    m.deferring.clear()
    assert m.tell(told.QueueOpened("queue")) == [do.Start(m["a"])]
