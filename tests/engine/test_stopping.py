"""Timeouts, cancellation and failing fast."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest

from flowkit import DAG, NodeTimeout, Retry, RunFailed, context, dag, node
from flowkit.testing import virtual_time
from tests.support.runs import (
    PATIENCE,
    Blocker,
    ended,
    fails,
    gives,
    pass_time,
    starts,
    statuses,
    until,
)

# A real timeout, for tests in which nothing has to happen before it.
SOON = 0.05


@pytest.fixture
def impatient(monkeypatch):
    """For work that never ends. `test_scripts.py` waits for such work as long as users do."""
    monkeypatch.setattr("flowkit.engine.run.handle.UNWIND_SECONDS", SOON)
    monkeypatch.setattr("flowkit.authoring.running._INTERRUPT_SECONDS", SOON)


def test_an_async_node_is_cancelled_at_its_timeout():
    unwound = threading.Event()

    @node(timeout=timedelta(minutes=10))
    async def slow():
        try:
            pass_time(clock, 600)
            await asyncio.sleep(3600)
        finally:
            unwound.set()

    with virtual_time() as clock:
        error = ended(slow).nodes["slow"].error
    assert isinstance(error.exception, NodeTimeout)
    assert error.message == "slow took longer than its timeout of 600 s"
    assert unwound.wait(PATIENCE)


def test_a_thread_is_abandoned_at_its_timeout_and_can_see_that():
    with Blocker() as blocker:
        run = ended(node(blocker, id="slow", timeout=SOON))
        blocker.wait()
        assert blocker.contexts[0].cancelled
        assert "may still be running" in run.nodes["slow"].error.message


def test_a_timeout_is_reported_while_an_async_node_blocks_its_loop(impatient):
    with Blocker() as blocker:

        async def hog():
            blocker()

        assert ended(node(hog, timeout=SOON)).nodes["hog"].error.type == "NodeTimeout"


def test_an_abandoned_thread_gives_back_its_slot_and_its_late_result_is_dropped():
    with Blocker() as blocker:
        with DAG("d", concurrency=1) as d:
            slow = node(blocker, id="slow", timeout=SOON, continue_on_error=True)
            slow >> node(lambda value: blocker.released.set() or [value], id="after")
        run = d.run()
    assert (run.nodes["slow"].status, run["after"]) == ("failed", [None])


def test_an_abandoned_generator_is_not_run_to_its_end():
    closed = threading.Event()

    @node(timeout=600)
    def endless():
        try:
            pass_time(clock, 600)
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    with virtual_time() as clock:
        assert ended(endless).status == "failed"
    assert closed.wait(PATIENCE)


def test_a_timeout_bounds_each_attempt_and_not_the_waits():
    @node(timeout=600, retry=Retry(3, delay=1000))
    async def f():
        if context().attempt < 3:
            pass_time(clock, 600)
            await asyncio.sleep(3600)

    with virtual_time() as clock:
        attempts = f.run().nodes["f"].attempts
    assert [a.error and a.error.type for a in attempts] == ["NodeTimeout", "NodeTimeout", None]


def test_time_in_the_queue_does_not_count():
    with virtual_time() as clock, Blocker() as blocker:
        with DAG("d", concurrency=1) as d:
            node(blocker) >> gives("then")
            gives("queued", timeout=600)()
        run = d.start()
        blocker.wait()
        assert run.nodes["queued"].status == "pending"
        pass_time(clock, 600)
    assert run.wait(PATIENCE).ok


@pytest.mark.parametrize("timeout", [1e18, math.inf, 10**400, timedelta.max], ids=type)
def test_a_timeout_has_no_upper_bound(timeout):
    assert dag(lambda: gives("a", timeout=timeout)(), id="d", timeout=timeout).run().output == "a"


@pytest.mark.parametrize("kind", ["thread", "async"])
def test_the_next_attempt_waits_for_the_abandoned_one(kind):
    log = []

    def on_thread():
        log.append(f"begin {context().attempt}")
        if context().attempt == 1:
            pass_time(clock, 600)
            until(lambda: context().cancelled)
            time.sleep(0.2)
        log.append(f"end {context().attempt}")

    async def on_loop():
        log.append(f"begin {context().attempt}")
        if context().attempt == 1:
            pass_time(clock, 600)
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)
            await asyncio.sleep(0.2)
        log.append(f"end {context().attempt}")

    function = on_thread if kind == "thread" else on_loop
    with virtual_time() as clock:
        node(function, timeout=600, retry=Retry(2, delay=0)).run()
    assert log == ["begin 1", "end 1", "begin 2", "end 2"]


def test_an_attempt_still_alive_ten_seconds_after_the_next_is_due_fails_the_node():
    with virtual_time() as clock, Blocker() as blocker:
        step = node(blocker, id="f", timeout=600, retry=Retry(5, delay=0))
        run = dag(lambda: step(), id="d").start()
        blocker.wait()
        pass_time(clock, 600)
        until(lambda: pass_time(clock, 0.5) or run.status.ended)
        run.wait(PATIENCE)
    assert len(blocker.contexts) == 1
    assert "still running 10 s after the next was due" in run.nodes["f"].error.message
    assert 'executor="process"' in run.nodes["f"].error.message
    assert (run.ended_at - run.started_at).total_seconds() >= 610


def test_a_swallowed_cancellation_does_not_hold_up_the_run_or_change_its_outcome(impatient):
    give_up = threading.Event()

    @node(timeout=SOON)
    async def stubborn():
        while not give_up.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
        return "late"

    run = ended(stubborn)
    give_up.set()
    assert run.nodes["stubborn"].error.type == "NodeTimeout"


def test_a_run_that_times_out_keeps_what_was_finished():
    with DAG("d", timeout=600) as d:
        gives("a") >> fails("b", retry=Retry(9, delay=400)) >> gives("c")
        fails("x", retry=Retry(2)) >> gives("y")
    with virtual_time(), pytest.raises(RunFailed, match="d timed out") as caught:
        d.run()
    run = caught.value.run
    assert (run.status, run["a"], len(run.nodes["b"].attempts)) == ("timed-out", "a", 2)
    assert [statuses(run)[id] for id in "bcxy"] == ["cancelled", "cancelled", "failed", "blocked"]


def test_a_runs_timeout_does_not_wait_for_a_thread():
    with Blocker() as blocker, virtual_time() as clock:
        run = dag(lambda: node(blocker, id="f")(), id="d", timeout=600).start()
        blocker.wait()
        pass_time(clock, 600)
        run.wait(PATIENCE)
    assert (run.status, run.nodes["f"].reason) == ("timed-out", "the run timed out")


def test_cancel_works_from_any_thread_and_is_never_retried():
    with Blocker() as blocker:
        with DAG("d", retry=Retry(5, delay=0, on=BaseException)) as d:
            gives("a") >> node(blocker, id="b") >> gives("c", trigger_rule="all_done")
        run = d.start()
        blocker.wait()
        (other := threading.Thread(target=run.cancel)).start()
        other.join()
        assert run.wait(PATIENCE).status == "cancelled"
        assert blocker.contexts[0].cancelled
    assert statuses(run) == {"a": "completed", "b": "cancelled", "c": "cancelled"}
    assert starts(run) == ["a", "b"]


def test_cancel_interrupts_a_wait():
    waiting = threading.Event()
    failing = fails("f", retry=Retry(2, delay=3600), on_retry=lambda event: waiting.set())
    run = dag(lambda: failing(), id="d").start()
    assert waiting.wait(PATIENCE)
    run.cancel()
    assert statuses(run.wait(PATIENCE)) == {"f": "cancelled"}


def test_cancelling_a_run_that_has_ended_changes_nothing():
    run = gives("a").run()
    events = run.events
    run.cancel()
    assert (run.wait().status, run.events) == ("completed", events)


async def test_cancelling_the_task_cancels_the_run():
    started, events, log = asyncio.Event(), [], []

    @node
    async def slow():
        started.set()
        try:
            await asyncio.sleep(3600)
        finally:
            log.append("unwound")

    with DAG("d", on_event=events.append) as d:
        slow >> node(log.append)("torn down").as_teardown()
    task = asyncio.create_task(d.arun())
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert events[-1].status == "cancelled"
    assert sorted(log) == ["torn down", "unwound"]


async def test_asyncio_timeout_works_around_arun():
    with Blocker() as blocker, pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await node(blocker).arun()


def test_a_run_is_cancelled_when_its_callers_loop_shuts_down():
    events = []

    async def main():
        started = asyncio.Event()

        async def slow():
            started.set()
            await asyncio.sleep(3600)

        d = dag(lambda: node(slow)(), id="d", on_event=events.append, retry=Retry(3, delay=0))
        task = asyncio.create_task(d.arun())
        await started.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert [event.status for event in events[-2:]] == ["cancelled", "cancelled"]


def test_a_node_that_raises_keyboard_interrupt_cancels_the_run():
    with DAG("d") as d:
        fails("f", KeyboardInterrupt) >> gives("after")
    run = d.start().wait(PATIENCE)
    assert (run.status, statuses(run)) == ("cancelled", {"f": "cancelled", "after": "cancelled"})


def test_fail_fast_cancels_the_rest_and_the_run_is_failed():
    with Blocker() as blocker:
        with DAG("d", fail_fast=True) as d:
            node(blocker, id="slow") >> gives("after_slow")
            node(blocker.wait) >> fails("f") >> gives("after_f")
        run = ended(d)
    assert run.status == "failed"
    assert statuses(run) == {
        "slow": "cancelled",
        "after_slow": "cancelled",
        "wait": "completed",
        "f": "failed",
        "after_f": "blocked",
    }
    assert run.nodes["slow"].reason == "f failed, and the DAG fails fast"


def test_fail_fast_ignores_tolerated_failures():
    with DAG("d", fail_fast=True) as d:
        fails("f", continue_on_error=True) >> gives("after")
    assert d.run()["after"] == "after"


async def test_teardowns_go_on_when_arun_is_cancelled_again_and_again():
    working, released, torn_down = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @node
    async def work():
        working.set()
        await asyncio.Event().wait()

    @node
    async def clean_up():
        await released.wait()
        torn_down.set()

    ended = asyncio.Event()

    async def listen(event):
        if event.kind == "run-ended":
            ended.set()

    pipeline = dag(lambda: work() >> clean_up().as_teardown(), id="d", on_event=listen)
    task = asyncio.create_task(pipeline.arun())
    await working.wait()
    while task.cancel():  # As anyio does.
        await asyncio.sleep(0)
    released.set()
    await ended.wait()
    assert torn_down.is_set()


def test_a_hung_listener_holds_up_neither_a_cancelled_arun_nor_the_end_of_its_loop(impatient):
    async def main():
        hanging = asyncio.Event()

        async def hang(event):
            hanging.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(dag(lambda: None, id="d", on_event=hang).arun())
        await hanging.wait()
        task.cancel()
        await asyncio.wait([task], timeout=60)
        return task.cancelled()

    assert asyncio.run(main())
