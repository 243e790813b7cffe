"""Holds back what a step has decided until the journal entries behind it are committed.

So no node starts, and no listener is told, of anything that a crash could undo. One commit is
under way at a time, outside the run's lock, and the steps meanwhile share the next. Lookups in the
cache have no effect, so their entries linger for a moment, to go with those that follow.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from flowkit.engine.attempts.attempt import Attempt
from flowkit.engine.attempts.port import AfterCommit, Port
from flowkit.engine.recording.listeners import Listeners
from flowkit.engine.runtime.clock import REAL_CLOCK, Timer
from flowkit.model.errors import StoreError
from flowkit.model.journal import Ended, Entry, LookedUp, RunEnded
from flowkit.scheduler.events import Event

_MOST_UNHEARD = 4096
_LINGER_SECONDS = 0.05


@dataclass(slots=True)
class Batch:
    entries: list[Entry] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    waiting: list[AfterCommit] = field(default_factory=list)
    is_pressing: bool = False
    """Some of its entries are not of lookups."""


@dataclass(slots=True)
class Committed(Event):
    batch: Batch
    error: StoreError | None


class Outbox:
    """Used only within the driver's step."""

    def __init__(self, port: Port) -> None:
        self.listeners: Listeners | None = None
        self.batch = Batch()
        self.committing = False
        self.lingering: Timer | None = None
        self.end: RunEnded | None = None
        self._port = port
        self._is_closed = False
        port.journal.open_stages()
        if port.pipeline.on_event:
            self.listen()

    def listen(self) -> None:
        """Has the entries announced from now on."""
        port = self._port
        if self.listeners is None:
            self.listeners = Listeners(
                port.pipeline.on_event, port.journal, port.host, port.variables
            )

    def flush(self, new: list[Entry]) -> bool:
        """Ends a step, and takes its entries. Says whether the run's end has been let out."""
        port, batch = self._port, self.batch
        recorder = port.recorder
        if new:
            if recorder.secrets.spellings:
                recorder.mask(new)
            port.journal.add(new)
            if recorder.lease and not batch.is_pressing:
                batch.is_pressing = not _are_lookups(new)
            batch.entries += new
            new.clear()
        if self.committing:
            return False
        if recorder.lease and batch.entries and not recorder.error:
            if batch.is_pressing or batch.attempts or batch.waiting:
                if self.lingering:
                    self.lingering.cancel()
                    self.lingering = None
                self.batch, self.committing = Batch(), True
                port.events.submit(partial(self._commit, batch))
            elif not self.lingering:
                press = partial(port.events.post, AfterCommit(lambda: None))
                self.lingering = REAL_CLOCK.after(_LINGER_SECONDS, press)
        elif batch.entries or batch.attempts or batch.waiting:
            self._let_out(batch)
        return self._is_closed

    def committed(self, event: Committed) -> None:
        self.committing, done, later = False, event.batch, self.batch
        if event.error is None:
            return self._let_out(done)
        # Its attempts are given up in this step, and are then launched only to end at once.
        later.entries[:0] = done.entries
        later.attempts[:0] = done.attempts
        later.waiting[:0] = done.waiting
        return None

    def show_end(self) -> None:
        assert self.end is not None
        header = self._port.journal.header()
        header.ended_at, header.status = self.end.at, self.end.status

    def _commit(self, batch: Batch) -> None:
        lease, error = self._port.recorder.lease, None
        assert lease is not None
        try:
            lease.commit(batch.entries, sync=any(map(_is_risky, batch.attempts)))
        except StoreError as refusal:
            error = refusal
        except Exception as fault:  # One of ours, which must fail the run and not hang it.
            logging.getLogger("flowkit").exception("Run %s broke down", lease.name)
            error = StoreError(f"The run could not be recorded: {fault!r}")
        self._port.events.put(Committed(batch, error))

    def _let_out(self, batch: Batch) -> None:
        entries, waiting = batch.entries, batch.waiting
        if self._port.recorder.has_checkpoints:
            self._port.recorder.drop_superseded(entries)
        if self.end and entries and entries[-1] is self.end:
            self._is_closed = True
            self.show_end()
        if self.listeners:
            if self.listeners.backlog > _MOST_UNHEARD:
                self._hold_back_streams(batch)
            self.listeners.announce(entries, [it.action for it in waiting if it.after_callbacks])
        for each in waiting:
            if not each.after_callbacks:
                each.action()
        if batch.attempts:
            self._launch(batch.attempts)
        batch.entries, batch.attempts, batch.waiting = [], [], []

    def _hold_back_streams(self, batch: Batch) -> None:
        """Until the listeners have caught up, since a stream's events have no end."""
        if held := [attempt for attempt in batch.attempts if attempt.job.call.stage]:
            batch.attempts = [attempt for attempt in batch.attempts if not attempt.job.call.stage]
            launch = partial(self._port.events.post, AfterCommit(partial(self._launch, held)))
            batch.waiting.append(AfterCommit(launch, after_callbacks=True))

    def _launch(self, attempts: list[Attempt]) -> None:
        port, for_loop = self._port, []
        for attempt in attempts:
            task = attempt.job.task
            if task.is_async:
                for_loop.append(attempt)
                continue
            run = partial(port.variables.copy().run, attempt.run)
            if attempt.permit and port.executor(task) == "inline":
                try:
                    port.host.inline(partial(_run_inline, run, port.events.wake_worker))
                except RuntimeError as error:  # The loop is closed.
                    attempt.could_not_start(error)
            else:
                port.events.submit(run)
        if for_loop:
            port.tasks.start(for_loop)


def _run_inline(run: Callable[[], object], wake_worker: Callable[[], object]) -> None:
    # Ctrl-C may land anywhere on the user's thread, so it stays out of the scheduler.
    try:
        run()
    finally:
        wake_worker()


def _are_lookups(entries: list[Entry]) -> bool:
    after_hit = False
    for entry in entries:
        if not (type(entry) is LookedUp or (after_hit and type(entry) is Ended)):
            return False
        after_hit = type(entry) is LookedUp and entry.miss is None
    return True


def _is_risky(attempt: Attempt) -> bool:
    """Whether its start must reach the disk first, so that not even a power cut hides it."""
    call = attempt.job.call
    return not call.task.idempotent or call.is_keyed()
