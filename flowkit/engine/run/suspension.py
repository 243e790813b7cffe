"""Suspends a run that has nothing to do but wait, and resumes it or lets it go.

If it waits only for signals and pauses it is `waiting`: it gives up its slot, and its timeout
stops. It resumes only once it has a slot again, and a child only once its parent has. If its store
has all that it needs, it may be let go, for any process to wake.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from flowkit.engine.attempts.port import AfterCommit, Port
from flowkit.engine.run import slots
from flowkit.engine.run.active import ActiveAttempts
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.clock import Timer
from flowkit.engine.waits import waking
from flowkit.model.journal import Delayed, RunResumed, RunSuspended
from flowkit.model.status import RunStatus
from flowkit.scheduler import idleness
from flowkit.scheduler.events import Event, GraceEnded, RunBegan, RunDropped, RunStopped, WaitEnded
from flowkit.scheduler.job import Job
from flowkit.scheduler.machine import Scheduler

LONG_DELAY_SECONDS = 60.0


@dataclass(slots=True)
class LetGo(Event):
    pass


@dataclass(slots=True)
class Recorded(Event):
    suspension: RunSuspended


class Suspender:
    """Changed only within the driver's step."""

    was_let_go = False
    tell_parent: Callable[[RunSuspended | None], object] | None = None
    """For a child: says that it is suspended or, with `None`, that it has something to do."""
    children_gone: Sequence[Callable[[], object]] = ()
    """Once it has been let go: each blocks until that is true of a child too."""
    _is_recorded = _must_go = False
    _held: tuple[WaitEnded, ...] = ()
    _timeout: Timer | None = None
    _timed_from = 0.0
    """When it would have started, had it never been `waiting`."""

    def __init__(
        self,
        request: RunRequest,
        port: Port,
        scheduler: Scheduler,
        attempts: ActiveAttempts,
    ) -> None:
        self.suspension = request.waking.suspension if request.waking else None
        self.detaches = request.pipeline.detach or request.detaches or request.is_served
        """Once it is suspended, it is let go as soon as it can be."""
        self._holding = waking.why_it_needs_its_process(request)
        self._port = port
        self._scheduler = scheduler
        self._attempts = attempts

    def start_timeout(self, now: float, used: float) -> None:
        self._timed_from = now - used
        if (timeout := self._port.pipeline.timeout) and not self._timeout:
            stop = RunStopped(RunStatus.TIMED_OUT)
            if used < timeout:
                self._timeout = self._port.post_after(timeout - used, stop)
            else:
                self._tell(stop)

    def stop_timeout(self) -> None:
        if self._timeout:
            self._timeout.cancel()
            self._timeout = None

    def review(self) -> None:
        """For the end of a step in which the run may have come to rest, or left it."""
        flow, sleeping = self._port.flow, self._scheduler.sleeping
        if flow.is_over:
            return
        resting = all(job in sleeping or it.is_paused for job, it in self._attempts.by_job.items())
        asleep = idleness.sleepers(flow, sleeping) if resting else []
        if self.suspension and flow.has_begun and not asleep:
            self.resume()  # A child has ended by itself.
        elif asleep and not self.suspension:
            self._suspend(asleep)

    def _suspend(self, asleep: list[Job]) -> None:
        port, entries, ends = self._port, self._scheduler.entries, self._scheduler.sleeping
        now = port.clock.now()
        if any(ends[job] <= now for job in asleep):  # Its timer is about to fire.
            return
        children = [job.child_suspension for job in asleep if job.child_suspension]
        delayed = [job for job in asleep if not (job.task.is_wait or job.child_suspension)]
        is_waiting = not delayed and all(each.status is RunStatus.WAITING for each in children)
        is_long = all(ends[job] - now > LONG_DELAY_SECONDS for job in delayed)
        if not (is_waiting or (port.is_served and is_long)):
            return
        holding = self._holding or idleness.holding(port.flow, asleep)
        holding = holding or next(filter(None, (each.holding for each in children)), None)
        if self.tell_parent and self._attempts.has_abandoned_work():
            # Its lease would outlast its parent's, and keep whoever wakes that from taking it.
            holding = holding or "an attempt that a child run gave up is still running"
        if holding and not is_waiting:
            return
        until, timeout = min(ends[job] for job in asleep), port.pipeline.timeout
        if is_waiting:
            self.stop_timeout()
        elif timeout:
            until = min(until, self._timed_from + timeout)
        self._attempts.keep_last_lines()
        for job in delayed:
            deadline = job.poll_deadline and max(job.poll_deadline, 0)
            entries.append(Delayed(now, job.call.id, job.item, ends[job], job.polling, deadline))
        status = RunStatus.WAITING if is_waiting else RunStatus.RUNNING
        due, used = until if until < math.inf else None, now - self._timed_from
        self.suspension = RunSuspended(now, status, due, holding, used, idleness.outcome(port.flow))
        entries.append(self.suspension)
        port.events.put(AfterCommit(partial(port.events.post, Recorded(self.suspension))))

    def recorded(self, suspension: RunSuspended) -> None:
        port, header = self._port, self._port.journal.header()
        if suspension is not self.suspension or port.flow.is_over:
            return
        header.status = suspension.status
        if self.tell_parent:
            self.tell_parent(suspension)
        elif suspension.status is RunStatus.WAITING:
            slots.leave(port, self._attempts.abandoned)
        self._is_recorded = True
        if self._must_go:
            self.let_go()
        elif self._held:
            self._ask_to_resume(suspension)
        elif self.detaches and not self.tell_parent:
            if suspension.holding:
                text = "Run %s waits in this process, since %s"
                logging.getLogger("flowkit").info(text, header.id, suspension.holding)
            else:
                self.let_go()

    def wait_ended(self, event: WaitEnded) -> None:
        """While the run is suspended, holds the event back until it has resumed."""
        job = event.job
        if (job.task.is_wait or job.task.is_child) and job not in self._scheduler.sleeping:
            return  # These may be told more than once.
        if not self.suspension or self._port.flow.is_over:
            self._tell(event)
            return
        self._held += (event,)
        if self._is_recorded and len(self._held) == 1:
            self._ask_to_resume(self.suspension)

    def _ask_to_resume(self, suspension: RunSuspended) -> None:
        if self.tell_parent:
            self.tell_parent(None)
        elif suspension.status is RunStatus.WAITING and self._port.pipeline.max_active_runs:
            slots.join(self._port)
        else:
            self.resume()

    def resume(self) -> None:
        port, suspension, now = self._port, self.suspension, self._port.clock.now()
        if suspension is None or port.flow.is_over:
            return
        self.suspension, self._is_recorded = None, False
        port.journal.header().status = RunStatus.RUNNING
        self._scheduler.entries.append(RunResumed(now))
        if not port.flow.has_begun:  # It has been woken from its store.
            self._tell(RunBegan())
        delay = 0 if suspension.status is RunStatus.WAITING else now - suspension.at
        self.start_timeout(now, used=suspension.seconds + delay)
        if self._must_go:
            self._tell(RunStopped(RunStatus.CRASHED))
        held, self._held = self._held, ()
        for event in held:
            self.wait_ended(event)

    def stop(self, event: RunStopped | GraceEnded) -> None:
        """If it is stopped only because its process is ending, it is let go where it can be."""
        port, suspension = self._port, self.suspension
        if isinstance(event, RunStopped) and event.status is RunStatus.CRASHED:
            if (lease := port.recorder.lease) and not port.flow.run.halted:
                lease.may_be_recovered = all(map(self._may_try_again, self._attempts.by_job))
            if suspension and not suspension.holding:
                return self.let_go()
        self._must_go = False
        self.resume()
        return self._tell(event)

    def _may_try_again(self, job: Job) -> bool:
        task = job.task
        has_attempts = job.call.outlasts_crash(job.attempt, self._port.pipeline.retry)
        return task.is_wait or task.is_child or (task.idempotent and has_attempts)

    def let_go(self) -> None:
        port, active = self._port, self._attempts.by_job
        if port.flow.is_over or port.recorder.error or not self.suspension:
            return
        self._must_go = True
        if self._is_recorded or not port.flow.has_begun:
            self.was_let_go = True
            self._tell(RunDropped())
            self.children_gone = [attempt.let_child_go() for attempt in active.values()]
            active.clear()

    def _tell(self, event: Event) -> None:
        self._scheduler.handle(event, self._port.clock.now())
