"""Drives one run: hands the scheduler its events, and performs its commands.

A step holds the run's lock, so it does nothing slow. Users' code, hashing and commits are work
for other threads, which answer with events. So none of them delays a timeout or a cancellation.
"""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from flowkit.engine.attempts import mapping, outcomes, stages
from flowkit.engine.attempts.port import (
    AfterCommit,
    BrokeDown,
    ChildLingers,
    DeadlinePassed,
    Port,
    StoreLost,
)
from flowkit.engine.attempts.shared_checks import Checked
from flowkit.engine.run.active import ActiveAttempts, MakeAttempt
from flowkit.engine.run.outbox import Committed, Outbox
from flowkit.engine.run.suspension import LetGo, Recorded, Suspender
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.clock import REAL_CLOCK, Timer
from flowkit.model.errors import NoRetry
from flowkit.model.failure import ErrorRecord
from flowkit.model.isolation import change_of
from flowkit.model.journal import RunEnded, RunStarted
from flowkit.model.status import RunStatus
from flowkit.scheduler import commands, events
from flowkit.scheduler.events import CallEnded, Event, GraceEnded, RunStopped, WaitEnded
from flowkit.scheduler.job import Job
from flowkit.scheduler.machine import Scheduler

STALL_SECONDS = 2.0
"""How long a run that was stopped keeps its caller waiting for a store that does not answer."""

_log = logging.getLogger("flowkit")


@dataclass(slots=True)
class _Stalled(Event):
    pass


class Driver:
    """Other threads may read its attributes and call `idle_at`. They reach the rest by events."""

    def __init__(
        self,
        request: RunRequest,
        port: Port,
        scheduler: Scheduler,
        child_attempt: MakeAttempt,
        on_end: Callable[[bool], object],
    ) -> None:
        self.outbox = Outbox(port)
        self.attempts = ActiveAttempts(request, port, scheduler, self.outbox, child_attempt)
        self.suspender = Suspender(request, port, scheduler, self.attempts)
        self._port = port
        self._header = request.header
        self._scheduler = scheduler
        self._on_end: Callable[[bool], object] | None = on_end
        """Told that the run has ended, and whether that is committed. If not, it is told again."""
        self._error: ErrorRecord | None = None
        """A failure that is no node's."""
        self._timers: dict[object, Timer] = {}
        self._was_stopped = False
        self._steps = 0
        port.events.step = self._step

    def idle_at(self) -> int | None:
        outbox, admission = self.outbox, self.attempts.admission
        busy = (
            outbox.committing
            or outbox.lingering
            or self._port.offloaded
            or not self._port.events.is_empty()
            or (admission and admission.awaits_abandoned_work())
            or (outbox.listeners and outbox.listeners.awaited)
            or not all(attempt.is_waiting() for attempt in list(self.attempts.by_job.values()))
        )
        return None if busy else self._steps

    def _step(self, queue: deque[Event]) -> None:
        self._steps += 1
        port, scheduler, attempts = self._port, self._scheduler, self.attempts
        try:
            # Only what is here now: a flood of events must not keep jobs from starting.
            for _ in range(len(queue)):
                if isinstance(event := queue.popleft(), CallEnded):
                    attempts.ended(event)
                else:
                    self._handle(event)
            while command := scheduler.next_command():
                if type(command) is commands.Start:
                    attempts.start(command.job)
                else:
                    self._perform(command)
            if attempts.cache:
                for opened in attempts.cache.ended(scheduler.entries):
                    port.events.post(opened)
            if port.checks:
                port.checks.hold_back(scheduler.entries, port.offload)
            if self.suspender.suspension or (scheduler.sleeping and not port.checks.is_busy()):
                self.suspender.review()
        except BaseException as error:  # A fault of ours must fail the run, not hang it.
            _log.exception("Run %s broke down", self._header.id)
            self._error = self._error or ErrorRecord.of(error)
            if not port.flow.is_over:
                self._tell(events.RunDropped())
                self._finish(RunStatus.FAILED)
        if attempts.admission:
            attempts.admission.pass_on()
        has_ended = self.outbox.flush(scheduler.entries)
        if has_ended or (self.suspender.was_let_go and not self.outbox.committing):
            self._close()

    def _handle(self, event: Event) -> None:
        """Most events only pass through to the scheduler. The commonest come first."""
        attempts = self.attempts
        match event:
            case events.Yielded() | events.LineLogged():
                self._scheduler.handle(event, self._port.clock.now())
            case Committed():
                self.outbox.committed(event)
                if event.error:
                    self._store_lost(event.error)
            case events.RunBegan():
                self._begin(event)
            case AfterCommit():
                self.outbox.batch.waiting.append(event)
            case WaitEnded():
                if timer := self._timers.pop(event.job, None):
                    timer.cancel()
                self.suspender.wait_ended(event)
            case events.Paused():
                attempts.paused(event)
            case DeadlinePassed():
                attempts.deadline_passed(event)
            case ChildLingers():
                attempts.child_lingers(event)
            case events.ChildSuspended():
                attempt = attempts.by_job.get(event.job)
                if attempt and event.suspension.status is RunStatus.WAITING:
                    attempt.release_permit()
                self._tell(event)
            case events.Deferred():  # An equal call is under way, and its entry will serve both.
                self._tell(event)
                if not (attempts.cache and attempts.cache.is_awaited(str(event.queue))):
                    self._tell(events.QueueOpened(event.queue))
            case events.Concluded():
                if event.job.task.continue_on_error:  # A value that was changed is never tolerated.
                    self._error = self._error or event.error
                self._port.memos.pop(event.job, None)
                self._tell(event)
            case Checked():
                self._checked(event)
            case RunStopped() | GraceEnded():
                self._stop(event)
            case BrokeDown():
                self._break_down(event.error)
            case StoreLost():
                if not self._port.flow.is_over:
                    self._store_lost(event.error)
            case _Stalled():
                self._stalled()
            case Recorded():
                self.suspender.recorded(event.suspension)
            case LetGo():
                self.suspender.let_go()
            case _:
                self._tell(event)

    def _perform(self, command: commands.Command) -> None:
        """Any but `Start`."""
        port = self._port
        match command:
            case commands.Release():
                command.value.release()
            case commands.Finish():
                self._finish(command.status)
            case commands.Identify(job):
                port.offload(stages.identify, job)
            case commands.Wait(job, seconds):
                self._wait(job, seconds)
            case commands.Expand(job):
                port.offload(mapping.list_items, port, job)
            case commands.Conclude(job):
                port.offload(self._conclude, job)
            case commands.TimeOutPoll(job):
                port.offload(outcomes.of_error, port, job, outcomes.poll_timeout(job), [], None)
            case commands.Abandon(job):
                self.attempts.abandon(job)
            case commands.CancelChild(job):
                if attempt := self.attempts.by_job.get(job):
                    attempt.cancel_child()
            case commands.GrantGrace(seconds):
                self._timers["grace"] = port.post_after(seconds, GraceEnded())

    def _tell(self, event: Event) -> None:
        self._scheduler.handle(event, self._port.clock.now())

    def _wait(self, job: Job, seconds: float) -> None:
        port = self._port
        if job.awaiting and job.task.signal_info():
            key, tell = (job.call.id, job.awaiting.question), partial(_signalled, port)
            if lease := port.recorder.lease:
                lease.awaited[key] = tell
            else:
                port.journal.on_answer = tell
                if key in port.journal.own_answers:
                    tell(job.call.id)
        event: Event = WaitEnded(job)
        if job.task.on_retry:  # It may be mending what failed, so the next attempt waits for it.
            self.outbox.listen()
            event = AfterCommit(partial(port.events.post, event), after_callbacks=True)
        if seconds < math.inf:
            self._timers[job] = port.post_after(seconds, event)

    def _conclude(self, node: Job) -> Event:
        """On a worker, before any node that follows can change what the node's calls shared."""
        if cache := self.attempts.cache:
            cache.verify(node.call.id)
        return outcomes.of_parts(self._port, node)

    def _checked(self, event: Checked) -> None:
        watch = event.watch
        if not (changed := watch.sharing.changed):
            watch.sound, watch.is_checking = event.count, False
        elif watch.is_stage and watch.ends:  # At once, since its results flow on.
            self._error = self._error or ErrorRecord.of(NoRetry(change_of(changed)))
            self._tell(RunStopped(RunStatus.FAILED))

    # How the run begins and ends.

    def _begin(self, event: events.RunBegan) -> None:
        header, clock = self._header, self._port.clock
        clock.runs[header.id] = self
        if self.suspender.suspension:
            self.suspender.resume()
        elif not self._port.flow.has_begun:
            header.status, header.started_at = RunStatus.RUNNING, (now := clock.now())
            self._scheduler.entries.append(RunStarted(now))
            self._scheduler.handle(event, now)
            self.suspender.start_timeout(now, used=0)

    def _stop(self, event: RunStopped | GraceEnded) -> None:
        self._port.clock.runs[self._header.id] = self  # If it is woken, it may have teardowns.
        self._was_stopped = True
        self.suspender.stop(event)
        self._limit_last_commit()

    def _break_down(self, error: BaseException) -> None:
        self._error = self._error or ErrorRecord.of(error)
        self._tell(RunStopped(RunStatus.FAILED))
        self._tell(GraceEnded())

    def _store_lost(self, error: BaseException) -> None:
        """Nothing more may start, since nothing more could be recorded."""
        if not self._port.recorder.error:
            self._port.recorder.error = error
            self._break_down(error)
            if end := self.outbox.end:
                end.status, end.error = RunStatus.FAILED, self._error

    def _finish(self, status: RunStatus) -> None:
        port = self._port
        if status.ok and not self._error:
            try:
                port.journal.fill_output(port.flow.kept)
            except Exception as error:
                self._error = ErrorRecord.of(error)
        if self._error and status.ok:
            status = RunStatus.FAILED
        self.attempts.keep_last_lines()
        end = self.outbox.end = RunEnded(port.clock.now(), status, self._error)
        self._scheduler.entries.append(end)
        if lease := port.recorder.lease:
            lease.holds_slot = self.attempts.has_abandoned_work()
            self._limit_last_commit()

    def _limit_last_commit(self) -> None:
        port = self._port
        if self._was_stopped and self.outbox.end and port.recorder.lease:
            self._was_stopped = False
            timer = REAL_CLOCK.after(STALL_SECONDS, partial(port.events.post, _Stalled()))
            self._timers[timer] = timer

    def _stalled(self) -> None:
        if self._on_end and not self._header.status.ended:
            _log.warning("The end of run %s is still waiting for its store", self._header.id)
            self.outbox.show_end()
            self._on_end(False)

    def _close(self) -> None:
        port = self._port
        for timer in self._timers.values():
            timer.cancel()
        self.suspender.stop_timeout()
        if self.attempts.admission:
            self.attempts.admission.close()
        port.clock.runs.pop(self._header.id, None)
        # These are dropped, or their cycles would keep the run's values until a full collection.
        port.events.step = _after_the_end
        port.journal.on_answer = self.suspender.tell_parent = self.attempts.admission = None
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end(True)


def _signalled(port: Port, node: str) -> None:
    port.events.post(WaitEnded(port.flow.jobs[node]))


def _after_the_end(queue: deque[Event]) -> None:
    while queue:
        if isinstance(event := queue.popleft(), AfterCommit):
            event.action()
