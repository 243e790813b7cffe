"""Feeds events to the scheduler, and compares its commands."""

from flowkit import DAG, NodeTimeout, NoRetry, Poll, Retry, RetryLater, RunStatus, dag, node
from flowkit.model.journal import Ended, Retrying, Started
from flowkit.scheduler.job import Abandon, CancelChild, CutShort, Expand, Wake
from flowkit.scheduler.machine import Scheduler
from tests.support.runs import gives

a, b, c = map(gives, "abc")
echo = node(lambda x: x, id="echo")


def begun(body, **options):
    scheduler = Scheduler(dag(body, id="d").trace({}), [], random=lambda: 0.25, **options)
    scheduler.began(0)
    return scheduler


def start_all(scheduler, now=0):
    jobs = []
    while job := scheduler.ready.pop():
        scheduler.started(job, now)
        jobs.append(job)
    return jobs


def ids(jobs):
    return [job.id for job in jobs]


def commands(scheduler):
    given, scheduler.commands = scheduler.commands, []
    return given


def test_a_node_is_ready_when_its_last_upstream_has_ended():
    scheduler = begun(lambda: [a, b] >> c)
    first, second = start_all(scheduler)
    scheduler.returned(second, "b", 1)
    assert start_all(scheduler) == []
    scheduler.returned(first, "a", 2)
    assert (ids(start_all(scheduler)), commands(scheduler)) == (["c"], [])


def test_the_journal_has_each_fact_with_the_time_that_it_was_told():
    scheduler = begun(a, retry=Retry(2))
    [job] = start_all(scheduler, 10)
    scheduler.raised(job, ValueError(), 11)
    scheduler.woke(job, 12)
    start_all(scheduler, 13)
    scheduler.returned(job, "value", 14)
    facts = [(type(entry), entry.at) for entry in scheduler.journal]
    assert facts == [(Started, 10), (Retrying, 11), (Started, 13), (Ended, 14)]
    assert (scheduler.unfinished, scheduler.status) == (0, "completed")


def test_a_failure_frees_the_slot_and_asks_for_a_wake():
    scheduler = begun(lambda: [a, b], concurrency=1, retry=Retry(2, delay=5))
    [job] = start_all(scheduler)
    scheduler.raised(job, ValueError(), 1)
    assert (commands(scheduler), ids(start_all(scheduler))) == ([Wake(job, 5)], ["b"])


def test_jitter_scales_each_wait_and_retry_later_is_its_floor():
    scheduler = begun(a, retry=Retry(4, delay=8, strategy="exponential"))
    for error, wait in [(ValueError(), 2), (RetryLater(after=5), 5), (RetryLater(after=5), 8)]:
        [job] = start_all(scheduler)
        scheduler.raised(job, error, 0)
        assert commands(scheduler) == [Wake(job, wait)]
        scheduler.woke(job, 0)


def test_a_polls_last_wait_ends_at_its_deadline():
    scheduler = begun(gives("a", poll=Poll(every=10, timeout=25)))
    for now, wait in [(100, 10), (110, 10), (120, 5)]:
        [job] = start_all(scheduler, now)
        scheduler.unsatisfied(job, None, now)
        assert commands(scheduler) == [Wake(job, wait)]
        scheduler.woke(job, now + wait)
    assert (job.status, job.attempt, type(job.error.exception)) == ("failed", 1, NodeTimeout)


def test_a_million_items_become_jobs_only_as_slots_allow():
    scheduler = begun(lambda: echo.expand(x=range(10**6)), concurrency=2)
    mapped = scheduler.jobs["echo"]
    assert commands(scheduler) == [Expand(mapped)]
    scheduler.expanded(mapped, None, range(10**6), {}, 0)
    assert ids(start_all(scheduler)) == ["echo[0]", "echo[1]"]
    assert len(mapped.items.live) == 3


def test_one_exhausted_item_exhausts_the_run_however_the_others_fail():
    scheduler = begun(lambda: echo.expand(x=[1, 2]), retry=Retry(2))
    scheduler.expanded(scheduler.jobs["echo"], None, "xy", {}, 0)
    first, second = start_all(scheduler)
    scheduler.raised(first, ValueError(), 1)
    scheduler.woke(first, 2)
    start_all(scheduler)
    scheduler.raised(first, ValueError(), 3)
    scheduler.raised(second, NoRetry(), 4)
    assert scheduler.status == "exhausted"


def test_a_stop_abandons_what_is_under_way_and_leaves_teardowns_thirty_seconds():
    scheduler = begun(lambda: a >> b >> c().as_teardown())
    [job] = start_all(scheduler)
    scheduler.stopped(RunStatus.TIMED_OUT, 1)
    assert commands(scheduler) == [CutShort(30), Abandon(job)]
    [teardown] = start_all(scheduler)
    scheduler.stopped(RunStatus.CANCELLED, 2)
    assert commands(scheduler) == []
    scheduler.cut_short(31)
    assert commands(scheduler) == [Abandon(teardown)]
    assert (scheduler.unfinished, scheduler.status) == (0, "cancelled")


def test_a_wake_that_comes_after_a_stop_starts_nothing():
    scheduler = begun(a, retry=Retry(2))
    [job] = start_all(scheduler)
    scheduler.raised(job, ValueError(), 1)
    scheduler.stopped(RunStatus.CANCELLED, 2)
    scheduler.woke(job, 3)
    assert (start_all(scheduler), job.status) == ([], "cancelled")


def test_a_stop_waits_for_a_child_to_report():
    with DAG("child") as child:
        a()
    scheduler = begun(lambda: [child(), b()], concurrency=1)
    job, other = start_all(scheduler)
    scheduler.stopped(RunStatus.CANCELLED, 1)
    assert commands(scheduler) == [CutShort(30), CancelChild(job), Abandon(other)]
    assert scheduler.unfinished == 1
    scheduler.raised(job, RuntimeError(), 2)
    assert (job.status, scheduler.unfinished) == ("cancelled", 0)


def test_held_jobs_take_no_slot_and_come_back_one_at_a_time_in_order():
    scheduler = begun(lambda: [a, b, c], concurrency=2)
    first, second = scheduler.ready.pop(), scheduler.ready.pop()
    scheduler.ready.hold(second, "lane")
    scheduler.ready.hold(first, "lane")
    assert ids(start_all(scheduler)) == ["c"]
    assert scheduler.ready.reopen("lane")
    assert start_all(scheduler) == [first]
