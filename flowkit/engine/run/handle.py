"""One run as the outer layers hold it, from its opening to the moment its caller may go on."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from random import SystemRandom

from flowkit.engine.attempts import post_mortem
from flowkit.engine.attempts.node_log import line_counts
from flowkit.engine.attempts.port import BrokeDown, Port, StoreLost
from flowkit.engine.attempts.tasks import Tasks
from flowkit.engine.recording.listeners import wrappers_of
from flowkit.engine.recording.recorder import Recorder
from flowkit.engine.run import background, lifecycle, slots
from flowkit.engine.run.active import MakeAttempt
from flowkit.engine.run.driver import Driver
from flowkit.engine.run.progress import progress_of
from flowkit.engine.run.suspension import LetGo
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.clock import current_clock
from flowkit.engine.runtime.event_queue import EventQueue
from flowkit.engine.runtime.host import Host
from flowkit.engine.runtime.limits import Permit, held_permits
from flowkit.engine.state.opening import states_of
from flowkit.executors import capture, threads
from flowkit.model import iterators
from flowkit.model.errors import StoreError
from flowkit.model.journal import Journal, RunSuspended
from flowkit.model.lines import capturing
from flowkit.model.progress import Progress
from flowkit.model.secrets import secrets_of_run
from flowkit.model.status import RunStatus
from flowkit.model.values import ABSENT, value_of
from flowkit.scheduler.events import GraceEnded, RunBegan, RunStopped
from flowkit.scheduler.machine import Scheduler
from flowkit.scheduler.prior import PriorState
from flowkit.store.backends import working_folder

UNWIND_SECONDS = 0.5
# Not the global generator: a user's seed must not line up retries, nor a retry shift their draws.
_jitter = SystemRandom().random


class RunHandle:
    """Opens the run, in its store if it has one. Nothing starts until `begin`.

    Any thread may use it.
    """

    done = False
    """The run and its callbacks are over."""
    is_closed = False
    """Also its store has all of its records. That is later only if the store has stalled."""
    stored: Journal | None = None
    """Once the store knows more of the run than `journal` does, as after it was let go."""
    _is_cancelled = False

    def __init__(
        self,
        request: RunRequest,
        host: Host,
        child_attempt: MakeAttempt,
        after_run: Callable[[RunHandle], object] | None = None,
    ) -> None:
        pipeline, header, variables = request.pipeline, request.header, request.context
        self.pipeline, self.header, self.host = pipeline, header, host
        self.journal = journal = lifecycle.journal_for(request)
        self._after_run = after_run
        states = states_of(request)
        self._error = request.error
        self._needs_slot = request.lease is None and header.parent is None
        self._lock = threading.Lock()
        self._waiting: list[Callable[[], object]] = []
        if header.parent is None:
            post_mortem.release_earlier(pipeline)
        scheduler = _scheduler(request)
        named = None if request.database else journal.note_taker.unseen
        secrets = secrets_of_run(variables, header.params.values(), named)
        lease, save = lifecycle.begin(request, journal), journal.note_taker.notes.save
        recorder = Recorder(lease, secrets, save=save, copy=pipeline.copy)
        self._events = events = EventQueue()
        self._port = port = Port(
            pipeline,
            journal,
            scheduler.flow,
            events,
            recorder,
            variables.get(current_clock) or current_clock.get(),
            host,
            Tasks(host, variables),
            variables,
            wrappers_of(pipeline.on_event) if pipeline.on_event else (),
            request.post_mortem,
            refresh=request.refresh,
            earlier_lines=line_counts(request.waking.entries) if request.waking else {},
            is_served=request.is_served,
        )
        self._driver = Driver(request, port, scheduler, child_attempt, self._ended)
        if states:
            states.attach(port)
        self._undo = _set_up_process(request)
        if lease:  # Last, since either may end the run.
            recorder.on_error = lost = lambda error: events.post(StoreLost(error))
            lease.watch(lambda: events.post(RunStopped(RunStatus.CANCELLED)), lost)

    def begin(self, *, here: bool = False) -> None:
        """Starts the run or queues it. With `here`, this thread takes the first step."""
        if self._error:
            self._events.post(BrokeDown(self._error))
        elif self._needs_slot and self.pipeline.max_active_runs:
            slots.join(self._port)
        else:
            slots.start(self._port, here=here)

    def stop(self, status: RunStatus = RunStatus.CANCELLED) -> None:
        """A run that needs no process is let go, if it is stopped as `crashed`."""
        self._events.post(RunStopped(status))
        if status is RunStatus.CANCELLED:
            self._is_cancelled = True
            self._cancel_in_store()

    def _cancel_in_store(self) -> None:
        if self._is_cancelled and self.stored and self.journal.database:
            self.journal.database.request_cancel(self.header.id)

    def follow(self, tell: Callable[[RunSuspended | None], object]) -> None:
        """For a child's parent: see `Suspender.tell_parent`."""
        self._driver.suspender.tell_parent = tell

    def resume(self) -> None:
        self._events.post(RunBegan())

    def let_go(self) -> None:
        self._events.post(LetGo())

    def stop_at_exit(self) -> None:
        if (suspension := self._driver.suspender.suspension) and not suspension.holding:
            self.stop(RunStatus.CRASHED)
        elif not self.over:
            logging.getLogger("flowkit").warning(
                "Run %s of %s is cancelled, since the program is ending. To let it finish, call "
                "wait() on what start() returned.",
                self.header.id,
                self.header.dag_id,
            )
            self.stop()

    @property
    def waits_here(self) -> RunSuspended | None:
        """Its suspension, while it is `waiting` and keeps its process."""
        suspended = self._driver.suspender.suspension
        stays = suspended and (suspended.holding or not self._driver.suspender.detaches)
        return suspended if stays and self.header.status is RunStatus.WAITING else None

    @property
    def was_let_go(self) -> bool:
        return self._driver.suspender.was_let_go

    def cut_short(self) -> None:
        """Gives up on the teardowns too."""
        self._events.post(GraceEnded())

    @property
    def over(self) -> bool:
        """Whether every node has ended."""
        return self._port.flow.is_over

    @property
    def is_tearing_down(self) -> bool:
        return bool(self._port.flow.run.halted) and not self.over

    @property
    def is_under_way(self) -> bool:
        return self.header.id in self._port.clock.runs

    @property
    def store_error(self) -> BaseException | None:
        return self._port.recorder.error

    def progress(self) -> Progress:
        return progress_of(self._port)

    def kept(self, node: str) -> object:
        return self._port.flow.kept(node)

    def borrow_limits(self, permits: Sequence[Permit]) -> None:
        """From the nodes that wait for this run, and so would never make room for it."""
        if permits:
            self.host.lenders = permits
            for permit in permits:
                permit.offer()

    def when_done(self, action: Callable[[], object]) -> None:
        """Calls the action, which must not block, once the run and its callbacks are over."""
        with self._lock:
            if not self.done:
                self._waiting.append(action)
                return
        action()

    def when_clear(self, action: Callable[[], object]) -> None:
        """Calls the action once no attempt that the run gave up is alive."""
        abandoned = self._driver.attempts.abandoned
        abandoned.when_clear(action) if abandoned else action()

    @property
    def lingers(self) -> bool:
        return self._driver.attempts.has_abandoned_work()

    def wait(self, timeout: float | None) -> bool:
        if not self.done:
            self.borrow_limits(held_permits.get())
            self.when_done((done := threading.Event()).set)
            done.wait(None if timeout is None else min(timeout, threading.TIMEOUT_MAX))
        return self.done

    def _ended(self, committed: bool) -> None:
        if not committed:
            background.add(self.stop_at_exit)
            return self._release()
        attempts, header = self._driver.attempts, self.header
        self._port.let_go()
        iterators.sweep()
        lifecycle.note_end_in_memory(self.journal)
        owns_host = header.parent is None and self.host.needs_closing
        calls_back = self._driver.outbox.listeners or self._after_run
        slow = self._port.recorder.lease or calls_back or attempts.abandoned or attempts.cache
        if slow or owns_host or header.status is not RunStatus.COMPLETED:
            return threads.submit(self._wind_up)
        self.is_closed = True
        return self._release()

    def _wind_up(self) -> None:
        attempts, suspender = self._driver.attempts, self._driver.suspender
        header, lease = self.header, self._port.recorder.lease
        try:
            if attempts.abandoned:
                attempts.abandoned.let_unwind(UNWIND_SECONDS)
            for child_gone in suspender.children_gone:
                child_gone()
            if cache := attempts.cache:
                attempts.cache = None
                cache.close()
            lifecycle.note_end(self.journal, None if self.store_error else lease)
            if lease and isinstance(self.store_error, StoreError):
                lease.close()
            elif lease:  # It outlives the run while an attempt does, so no replay overlaps that.
                self.when_clear(lease.close)
            if (database := self.journal.database) and (
                suspender.was_let_go or (self._error and suspender.suspension)
            ):
                with suppress(StoreError):
                    self.stored = database.journal(header.id)
                    self._cancel_in_store()
            if listeners := self._driver.outbox.listeners:
                listeners.flush()
            if self._after_run:
                self._port.variables.copy().run(self._after_run, self)
        finally:
            if header.parent is None:
                self.host.close(UNWIND_SECONDS)
            self.is_closed = True
            self._release()

    def _release(self) -> None:
        while self._undo:
            self._undo.pop()()
        if self.is_closed:
            background.discard(self.stop_at_exit)
        if self._port.post_mortem and self.header.parent is None:
            self._port.post_mortem.close()
        slots.leave(self._port, self._driver.attempts.abandoned)
        with self._lock:
            self.done = True
            waiting, self._waiting = self._waiting, []
        for action in waiting:
            action()


OpenRun = Callable[[RunRequest, Host], RunHandle]


def _set_up_process(request: RunRequest) -> list[Callable[[], object]]:
    """What a run needs of the whole process while it lasts. Gives the calls that undo it."""
    undo: list[Callable[[], object]] = []
    if request.pipeline.capture_logs is not None:
        request.context.run(capturing.set, request.pipeline.capture_logs)
    if request.context.get(capturing):
        capture.install()
        undo.append(capture.uninstall)
    if request.database:
        working_folder.run_began()
        undo.append(working_folder.run_ended)
    return undo


def _scheduler(request: RunRequest) -> Scheduler:
    pipeline, layout, ranking = request.pipeline, request.graph.layout, None
    # With a store and too few slots for all, paths are weighed by past durations.
    if request.database and layout.width > pipeline.concurrency:
        seconds = request.database.durations(request.header.dag_id, request.header.source)
        ranking = layout.ranking_by(seconds) if seconds else None
    status = RunStatus(request.waking.suspension.outcome) if request.waking else RunStatus.COMPLETED
    # A child that is reused does not run, so only the plan knows of the failures within it.
    if request.plan and status.ok and any(step.keeps_failure for step in request.plan.steps):
        status = RunStatus.COMPLETED_WITH_ERRORS
    return Scheduler(
        request.graph,
        random=_jitter,
        concurrency=pipeline.concurrency,
        fail_fast=pipeline.fail_fast,
        retry=pipeline.retry,
        ranking=ranking,
        priors=_with_choices(request, request.plan.priors) if request.plan else None,
        status=status,
    )


def _with_choices(request: RunRequest, priors: Mapping[str, PriorState]) -> dict[str, PriorState]:
    """The scheduler loads no value, and must know what each reused branch chose."""
    loaded = dict(priors)
    for node, call in request.graph.calls.items():
        if call.task.is_branch and (prior := priors.get(node)) and prior.value is not ABSENT:
            loaded[node] = replace(prior, value=value_of(prior.value))
    return loaded
