"""`max_active_runs`: a run waits as `queued` until it has a slot.

Runs first line up within the process, so that only those at the front ask the store. A run keeps
its slot for as long as an attempt that it gave up is alive.
"""

from __future__ import annotations

import threading
import time
from itertools import islice

from flowkit.engine.attempts.abandoned import AbandonedAttempts
from flowkit.engine.attempts.port import BrokeDown, Port, StoreLost
from flowkit.engine.run.admission import ADVICE
from flowkit.engine.runtime.clock import REAL_CLOCK, Timer
from flowkit.executors import threads
from flowkit.model.errors import NodeTimeout, StoreError
from flowkit.model.policies import OVERLAP_SECONDS
from flowkit.scheduler.events import RunBegan

_POLL_SECONDS = 0.05

_lock = threading.Lock()
_lines: dict[tuple[str, str | None], dict[_Claim, None]] = {}
_claims: dict[Port, _Claim] = {}


def join(port: Port) -> None:
    """The run begins or resumes once it has a slot."""
    with _lock:  # Or it could end, on another thread, before it is known to have a place to leave.
        if not port.flow.is_over:
            _claims[port] = _Claim(port)


def leave(port: Port, abandoned: AbandonedAttempts | None) -> None:
    if port.pipeline.max_active_runs:
        with _lock:
            claim = _claims.pop(port, None)
        if claim:
            claim.run_ended(abandoned)


def start(port: Port, *, here: bool = False) -> None:
    """For a run that has its slot. With `here`, this thread may take its first step."""
    lease, events = port.recorder.lease, port.events
    if lease and lease.overlaps:  # It was let through only to fail.
        events.post(_overlap(port))
    elif port.await_turn:  # States come after the slot, always.
        port.await_turn(port)
    elif here:
        events.put(RunBegan())
        events.handle_here()
    else:
        events.post(RunBegan())


def _overlap(port: Port) -> BrokeDown:
    text = (
        f"{port.pipeline.id} has no slot under max_active_runs: work that earlier runs gave "
        f"up over {OVERLAP_SECONDS:g} s ago is still running. {ADVICE}"
    )
    return BrokeDown(NodeTimeout(text))


class _Claim:
    """A run's place in its DAG's line, made with the lock held. At the front, the run begins."""

    def __init__(self, port: Port) -> None:
        journal = port.journal
        self._port = port
        self._slots = port.pipeline.max_active_runs or 1
        self._key = journal.header().dag_id, journal.location or journal.header().source
        if port.await_turn and journal.header().started_at:
            # Those in line may be waiting for its states, so it asks the store by itself.
            self._key = journal.header().id, None
        self._ended_at: float | None = None
        self._timer: Timer | None = None
        line = _lines.setdefault(self._key, {})
        line[self] = None
        if len(line) <= self._slots:
            threads.submit(self._take_slot)
        else:
            self._timer = REAL_CLOCK.after(OVERLAP_SECONDS, self._check_front)

    def run_ended(self, abandoned: AbandonedAttempts | None) -> None:
        self._ended_at = time.monotonic()
        if abandoned:
            abandoned.when_clear(self._leave)
        else:
            self._leave()

    def _leave(self) -> None:
        with _lock:
            self._stop_checking()
            line = _lines[self._key]
            was_in_front = self in islice(line, self._slots)
            del line[self]
            if was_in_front and (following := next(islice(line, self._slots - 1, None), None)):
                following._stop_checking()
                threads.submit(following._take_slot)
            if not line:
                del _lines[self._key]

    def _stop_checking(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_front(self) -> None:
        with _lock:
            if not self._timer:
                return
            now = time.monotonic()
            ends = [claim._ended_at or now for claim in islice(_lines[self._key], self._slots)]
            if (left := max(ends) + OVERLAP_SECONDS - now) > 0:
                self._timer = REAL_CLOCK.after(left, self._check_front)
            else:
                self._port.events.post(_overlap(self._port))

    def _take_slot(self) -> None:
        port, lease = self._port, self._port.recorder.lease
        try:
            while lease and not port.flow.is_over and not lease.admit(self._slots):
                time.sleep(_POLL_SECONDS)
        except StoreError as error:
            port.events.post(StoreLost(error))
        else:
            start(port)
