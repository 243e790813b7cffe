"""The scheduler: a pure state machine. Events go in; commands and journal entries come out.

It does no I/O, reads no clock, hashes nothing and calls none of the user's code. After `handle`,
perform each `next_command` until there is none, and add `entries` to the journal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flowkit.model.errors import NoRetry
from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Graph
from flowkit.model.journal import (
    Awaiting,
    Checkpointed,
    LookedUp,
    Paged,
    Retrying,
    Spawned,
    Started,
)
from flowkit.model.noderun import KEY_EXPIRED
from flowkit.model.policies import Retry
from flowkit.model.status import CANCELLED, COMPLETED, FAILED, RUNNING, SKIPPED, RunStatus
from flowkit.model.values import CompositeValue
from flowkit.scheduler import events
from flowkit.scheduler.commands import Command, Finish, Start, TimeOutPoll, Wait
from flowkit.scheduler.flow import Flow
from flowkit.scheduler.items import Items
from flowkit.scheduler.job import Job
from flowkit.scheduler.operators import Guarded
from flowkit.scheduler.prior import PriorState
from flowkit.scheduler.retrying import Failure, GiveUp, has_outlived_its_key, next_delay
from flowkit.scheduler.sources import Generator, Pages
from flowkit.scheduler.stages import Element

_STOPS = {RunStatus.CANCELLED: "was cancelled", RunStatus.TIMED_OUT: "timed out"}
_KEPT_AFTER_THE_END = (events.LineLogged, events.CheckpointSaved, events.ChildSpawned)
"""A job that was given up may still be heard from."""


class Scheduler:
    """Takes each job through its attempts, polls and pages. `flow` does the rest."""

    def __init__(
        self,
        graph: Graph,
        *,
        random: Callable[[], float],
        concurrency: int = 16,
        fail_fast: bool = False,
        retry: Retry | None = None,
        ranking: Sequence[str] | None = None,
        priors: Mapping[str, PriorState] | None = None,
        status: RunStatus = RunStatus.COMPLETED,
    ) -> None:
        """`status` is the best that the run can end with, given what it takes over."""
        self.flow = Flow(
            graph, concurrency, fail_fast, ranking or graph.layout.ranking, priors or {}
        )
        self.flow.status = status
        self._run = run = self.flow.run
        self.entries, self._commands, self._ready = run.entries, run.commands, run.ready
        self._retry = retry
        self._random = random
        self.sleeping: dict[Job, float] = {}
        """The jobs that await `WaitEnded`, each with the time at which that is due."""

    def handle(self, event: events.Event, now: float) -> None:
        flow, run = self.flow, self._run
        if flow.is_over:
            return
        run.now = now
        if not isinstance(event, events.JobEvent):
            self._handle_for_run(event)
            return
        job = event.job
        if job.status.ended and not isinstance(event, _KEPT_AFTER_THE_END):
            return
        match event:  # The commonest come first.
            case events.Admitted():
                self._admitted(job, now)
            case events.Returned():
                if type(event) is events.ChildReturned:
                    flow.note(event.status)
                run.end(job, COMPLETED, event.value)
            case events.Yielded():
                self._source(job).yielded(event)
            case events.PageReturned():
                self._page_returned(job, event, now)
            case events.LineLogged():
                self.entries.append(event.entry)
            case events.LookupBegan():
                self._take_slot(job)
            case events.CacheHit():
                self.entries.append(LookedUp(now, job.call.id, job.item, None))
                run.end(job, COMPLETED, event.value)
            case events.CacheMissed():
                self.entries.append(LookedUp(now, job.call.id, job.item, event.why))
                if not job.has_missed:
                    job.has_missed = True
                    run.vacate(job)
                    self._ready.push(job)
            case events.Deferred():
                if not job.task.is_child:  # The attempt of a suspended child is still under way.
                    run.vacate(job)
                self._ready.defer(job, event.queue)
            case events.Refused():
                self._ready.let_next_out(job)
                run.end(job, FAILED, error=event.error)
            case events.Raised():
                self._raised(job, event.failure, now)
            case events.SkipRaised():
                run.end(job, SKIPPED, reason=event.reason)
            case events.CheckpointSaved():
                self._checkpoint(job, event.value, now)

            # Mapped nodes and stages.
            case events.ItemsListed():
                run.vacate(job)
                job.status, job.since = RUNNING, now
                flow.items[job] = Items(event, run)
            case events.Concluded():
                (flow.items.get(job) or flow.stages[job]).conclude(event)
            case events.Identified():
                assert isinstance(job, Element) and isinstance(job.stage, Guarded)
                job.stage.identified(job, event)
            case events.Paused():
                self._source(job).paused()
            case events.SourceCheckpointed():
                self._source(job).checkpointed(event.value)

            # Polls, waits and child runs.
            case events.WaitEnded():
                self._wait_ended(job, now)
            case events.PollUnsatisfied():
                assert job.task.poll is not None
                wait = job.task.poll.every
                if job.poll_deadline is not None and now + wait >= job.poll_deadline:
                    wait, job.poll_deadline = max(0, job.poll_deadline - now), -math.inf
                self._sleep(job, wait, polling=True)
            case events.WaitPending(until=until):
                self._sleep(job, math.inf if until is None else max(0, until - now), polling=True)
            case events.WaitNoted():
                self.entries.append(event.entry)
                if type(event.entry) is Awaiting:
                    job.awaiting = event.entry
            case events.ChildSpawned():
                job.child = event.run_id
                self.entries.append(Spawned(now, job.call.id, job.item, event.run_id))
            case events.ChildSuspended(suspension=suspension):
                job.polling, job.child_suspension = True, suspension
                self.sleeping[job] = math.inf if suspension.until is None else suspension.until
        if run.ended:
            flow.spread()

    def next_command(self) -> Command | None:
        flow = self.flow
        if flow.is_over:
            return None
        if self._run.movable:  # Here, so that a stage moves once for many events.
            flow.move_streams()
        if self._commands:
            return self._commands.popleft()
        if job := self._ready.pop():
            return Start(job) if job.resumes_at is None else self._sleep_on(job, job.resumes_at)
        if flow.unfinished or not flow.has_begun:
            return None
        flow.is_over = True
        return Finish(flow.status)

    def _handle_for_run(self, event: events.Event) -> None:
        flow = self.flow
        match event:
            case events.RunBegan():
                flow.begin()
            case events.QueueOpened():
                self._ready.open(event.queue)
            case events.RunStopped(status):
                if not flow.has_begun:  # It never left the queue, so there is nothing to tear down.
                    flow.cut_short()
                flow.note(status)
                flow.halt(f"the run {_STOPS.get(status, status)}")
            case events.GraceEnded():
                flow.cut_short()
            case events.RunDropped():
                flow.is_over = True
        flow.spread()

    def _admitted(self, job: Job, now: float) -> None:
        job.status = RUNNING
        job.since = job.since or now
        self._take_slot(job)
        if job.polling:
            job.polling = False
            return
        job.attempt += 1
        self.entries.append(Started(now, job.call.id, job.item, job.attempt))
        # A poll's deadline stands through retries, until it has passed.
        if (poll := job.task.poll) and poll.timeout and now >= (job.poll_deadline or -math.inf):
            job.poll_deadline = now + poll.timeout

    def _take_slot(self, job: Job) -> None:
        """That makes way for the next in its wait queue, and for the next item of its node."""
        job.calling = True
        self._ready.free -= job.takes_slot
        if job.wait_queue is not None:
            self._ready.let_next_out(job)
        if job.parent and not job.call.stage:
            self.flow.items[job.parent].started(job)

    def _checkpoint(self, job: Job, value: Any, now: float) -> None:
        job.checkpoint = value
        self.entries.append(Checkpointed(now, job.call.id, job.item, value))

    def _page_returned(self, job: Job, page: events.PageReturned, now: float) -> None:
        if isinstance(job, Element) and isinstance(job.stage, Pages):
            job.stage.turned(job, page)
            self._run.end(job, COMPLETED, page.rows)
            return
        self.entries.append(Paged(now, job.call.id, job.item, page.rows, page.count, page.total))
        job.pages = job.pages or []
        job.pages.append(page.rows)
        job.rows, job.total_rows = job.rows + page.count, page.total
        if page.last:
            self._run.end(job, COMPLETED, CompositeValue(job.pages, flatten=True))
            return
        self._checkpoint(job, page.checkpoint, now)
        self._run.vacate(job)
        job.attempt, job.delays, job.touched_at, job.page_since = 0, None, None, now
        self._ready.push(job)

    def _raised(self, job: Job, failure: Failure, now: float) -> None:
        run, error = self._run, failure.error
        job.polling, job.child_suspension = False, None
        if not failure.harmless and job.touched_at is None:
            job.touched_at = job.page_since or job.since
        if failure.ends_poll:
            job.poll_deadline = None
        if job.task.is_child and run.halted and not self.flow.outlasts_halt(job):
            run.end(job, CANCELLED, reason=run.halted)
            return
        delay = next_delay(job, failure, job.task.policy(self._retry), now, self._random)
        if isinstance(delay, GiveUp):
            job.exhausted = delay.exhausted or failure.exhausted
            run.end(job, FAILED, error=error, reason=delay.reason).harmless = failure.harmless
        else:
            self.entries.append(
                Retrying(now, job.call.id, job.item, job.attempt, delay, error, failure.harmless)
            )
            self._sleep(job, delay, polling=False)

    def _sleep(self, job: Job, seconds: float, *, polling: bool) -> None:
        self._run.vacate(job)
        job.polling, self.sleeping[job] = polling, self._run.now + seconds
        self._commands.append(Wait(job, seconds))

    def _sleep_on(self, job: Job, until: float) -> Command:
        job.status, job.since, job.resumes_at = RUNNING, self._run.now, None
        self._take_slot(job)
        self._sleep(job, max(0, until - job.since), polling=job.polling)
        return self._commands.popleft()

    def _wait_ended(self, job: Job, now: float) -> None:
        self.sleeping.pop(job, None)
        if job.child_suspension:
            job.child_suspension = None
        if job.polling and job.poll_deadline is not None and now >= job.poll_deadline:
            self._commands.append(TimeOutPoll(job))
        elif has_outlived_its_key(job, now):  # The machine slept, say.
            error = ErrorRecord.of(NoRetry(KEY_EXPIRED))
            self._run.end(job, FAILED, error=error, reason=KEY_EXPIRED)
        elif stage := self.flow.stages.get(job):
            stage.woke()
        else:
            self._ready.push(job)

    def _source(self, job: Job) -> Generator:
        source = self.flow.stages[job]
        assert type(source) is Generator
        return source
