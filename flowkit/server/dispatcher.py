"""One served DAG's runs: claims those that are queued or due, starts them, and sees them out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import Context as Variables
from functools import partial

from flowkit.authoring import claiming, running
from flowkit.authoring.dag import DAG
from flowkit.authoring.run import Run
from flowkit.engine.api import RunHandle, RunRequest
from flowkit.engine.runtime.clock import Clock
from flowkit.executors import threads
from flowkit.model.status import RunStatus
from flowkit.server.answers import Refused
from flowkit.server.periodic_task import PeriodicTask, log
from flowkit.store.database import Database
from flowkit.store.runs import due
from flowkit.store.runs.lease import Lease
from flowkit.store.triggers import queue
from flowkit.store.triggers.queue import Full, Offer, Queued, Unstorable

MAX_QUEUED = 10_000
# A slot that comes free in this process is seen at once. This finds those of other processes.
_SLOT_POLL_SECONDS = 0.1


class Dispatcher:
    """Whatever starts the DAG's runs, such as a schedule or a webhook, is given this.

    `on_end` is told of each run that has ended here or been let go, and must not block.
    """

    def __init__(
        self,
        dag: DAG,
        database: Database,
        clock: Clock,
        context: Variables,
        on_end: Callable[[Run], object],
        holds_back: Callable[[], bool],
    ) -> None:
        self.dag = dag
        self.database = database
        self.clock = clock
        self.context = context
        self.claiming = PeriodicTask(f"Starting the queued runs of {dag.id}", self._claim, clock)
        self._on_end = on_end
        self._holds_back = holds_back
        self._changed = threading.Condition()
        # A run is held while its body is traced, which may hang, or while it is a replay that
        # waits for a slot. It is then opened, and is then live.
        self._held: dict[str, Lease] = {}
        self._replays: dict[str, RunRequest] = {}
        self._opening = 0
        self._live: dict[str, RunHandle] = {}
        self._closed = self._crashing = False

    def accept(self, offers: Sequence[Offer], window: float) -> list[Queued | Refused | Unstorable]:
        """Queues fresh runs, but none whose key has made one within the window."""
        now = self.clock.now()
        verdicts = queue.accept(self.database, offers, now=now, window=window, capacity=MAX_QUEUED)
        full = f"{self.dag.id} has {MAX_QUEUED:,} runs queued. Try again."
        return [Refused(full, 429) if isinstance(it, Full) else it for it in verdicts]

    def replay(self, request: RunRequest, *, decided: bool) -> None:
        """Stores a replay, which gets the next free slot. See `claiming.keep_replay`."""
        request.lease = claiming.keep_replay(self.database, request, decided=decided)
        self._hold(request.header.id, request.lease, request)
        self.claiming.wake()

    def close(self) -> None:
        """Claims nothing more. Runs that have not been opened go back to the queue."""
        self.claiming.stop()
        with self._changed:
            self._closed = True
            held = list(self._held)
        for run_id in held:
            self._give_back(run_id)

    def crash(self) -> list[RunHandle]:
        """Stops its runs, and returns them."""
        with self._changed:
            self._crashing = True
            runs = list(self._live.values())
        for run in runs:
            run.stop(RunStatus.CRASHED)
        return runs

    def wait(self, timeout: float) -> bool:
        """Whether all of its runs, and their callbacks, were over in this time."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._live or self._opening), timeout)

    def _claim(self) -> float | None:
        most = self.dag.max_active_runs
        assert most is not None
        for run_id, request in self._replays.copy().items():
            assert request.lease is not None
            if not request.lease.admit(most):
                return _SLOT_POLL_SECONDS
            self._replays.pop(run_id, None)
            threads.submit(partial(self._start, run_id, request.lease, request))
        if self._holds_back():
            return None
        database, dag, now = self.database, self.dag, self.clock.now()
        # The store has the last word. This count only spares it claims that would fail.
        with self._changed:
            statuses = [live.header.status for live in self._live.values() if not live.over]
            going = len(statuses) - statuses.count(RunStatus.WAITING)
            room = most - going - len(self._held) - self._opening
        woken, queued = due.to_wake_first(database.backend, dag.id, dag.source, now), []
        if room > 0:
            woken += (others := due.front(database.backend, dag.id, dag.source, now, room))
            queued = list(queue.front(database, dag.id, room - len(others)))
        for run_id in [*woken, *queued]:
            lease = database.claim(run_id, most, now if run_id in woken else None)
            if lease and self._hold(run_id, lease):
                threads.submit(partial(self._start, run_id, lease))
        return None

    def _hold(self, run_id: str, lease: Lease, replay: RunRequest | None = None) -> bool:
        """Keeps the run until it is opened, cancelled or lost. False once this has closed."""
        give_back = partial(self._give_back, run_id)
        with self._changed:
            self._held[run_id] = lease
        # Before the replay can be opened, which has the lease watched by the run itself.
        lease.watch(give_back, give_back)
        with self._changed:
            held = run_id in self._held and not self._closed
            if held and replay:
                self._replays[run_id] = replay
        if not held:
            give_back()
        return held

    def _give_back(self, run_id: str, cause: object = None) -> None:
        """Lets go of a run that is held. It is queued again, unless it was cancelled."""
        with self._changed:
            lease = self._held.pop(run_id, None)
            self._replays.pop(run_id, None)
        if lease:
            lease.close()

    def _start(self, run_id: str, lease: Lease, request: RunRequest | None = None) -> None:
        try:
            if request is None:
                request = claiming.request_for(self.dag, self.database, lease, self.context.copy())
            request.is_served = True
            self._open(request)
        except Exception as error:
            log.error("Run %s of %s was not started: %s", run_id, self.dag.id, error)
            self._give_back(run_id)
            lease.close()

    def _open(self, request: RunRequest) -> None:
        with self._changed:
            if self._held.get(request.header.id) is not request.lease:
                return
            del self._held[request.header.id]
            self._opening += 1
        try:
            self._follow(running.start(request))
        finally:
            with self._changed:
                self._opening -= 1
                self._changed.notify_all()
            if request.header.status.ended:
                self.claiming.wake()  # It ended while it was still counted here.

    def _follow(self, run: Run) -> None:
        assert run.live is not None
        with self._changed:
            self._live[run.id] = run.live
            if self._crashing:
                run.live.stop(RunStatus.CRASHED)
        run.live.when_done(partial(self._ended, run))

    def _ended(self, run: Run) -> None:
        with self._changed:
            if self._live.get(run.id) is run.live:  # Else it has been woken here already.
                del self._live[run.id]
            self._changed.notify_all()
        self.claiming.wake()
        self._on_end(run)
