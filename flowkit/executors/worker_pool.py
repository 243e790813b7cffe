"""Workers that each take one attempt at a time, and the attempts that wait for one."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from flowkit.executors import threads
from flowkit.executors.remote_call import RemoteCall
from flowkit.model.errors import WorkerError
from flowkit.model.runner import Invocation, Runner, Supervisor

_MAINTENANCE_SECONDS = 0.02


class Worker(ABC):
    """The engine's end of a connection to something that runs `worker.execute`."""

    loaded: set[int] | None = None
    """The slow payloads of its last attempt; `None` if it has had none."""
    released_at = 0.0
    """When it last came free."""

    @abstractmethod
    def exchange(self, message: bytes) -> bytes:
        """See `protocol.Exchange`."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ends the function that is running, if that can be done."""

    @abstractmethod
    def retire(self) -> None:
        """Shuts an idle worker down, without waiting for it."""

    @abstractmethod
    def handle_loss(self, node_id: str) -> WorkerError:
        """Cleans up after the connection has broken, and says what happened."""

    @abstractmethod
    def is_reusable(self) -> bool:
        """Whether it should be given another attempt."""


W = TypeVar("W", bound=Worker)


class _Waiter(Generic[W]):
    """One attempt's wait for a worker, and then its hold on it."""

    def __init__(self) -> None:
        self.replies: SimpleQueue[W | WorkerError | None] = SimpleQueue()
        self.stopped = False
        self._worker: Worker | None = None
        self._lock = threading.Lock()

    def assign(self, worker: Worker | None) -> bool:
        """Says whether the attempt is still wanted. A late stop must not hit the next holder."""
        with self._lock:
            self._worker = worker
            return not self.stopped

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            if self._worker:
                self._worker.interrupt()
        self.replies.put(None)


class WorkerPool(Runner, Generic[W]):
    """Attempts get workers in the order in which they asked."""

    copies_arguments = True
    idle_seconds: float

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiting: deque[_Waiter[W]] = deque()
        self._idle: list[W] = []
        self._released_at = 0.0
        """When a worker last came free."""
        self._maintaining = False

    @abstractmethod
    def _prepare(self, supervisor: Supervisor) -> None:
        """Called before an attempt asks for a worker. It may block, or fail the attempt."""

    @abstractmethod
    def _scale(self, waiting: int) -> None:
        """Called, with the lock, when an attempt has to wait and at short intervals.

        It must not block, but may start workers, each of which ends in `_release` or `_fail_next`.
        """

    def call(self, call: Invocation, supervisor: Supervisor) -> Any:
        self._prepare(supervisor)
        remote_call, waiter = RemoteCall(call, supervisor), _Waiter[W]()
        supervisor.on_stop(waiter.stop)
        while worker := self._acquire(waiter):
            if not waiter.assign(worker):
                self._release(worker)
                break
            if worker.loaded == remote_call.slow_payloads:
                remote_call.begin()  # It will start at once, so spare it the round trip.
            try:
                outcome = remote_call.execute(worker.exchange)
            except EOFError:
                wanted = waiter.assign(None)
                error = worker.handle_loss(remote_call.context.node_id)
                if wanted and worker.loaded and not remote_call.began:
                    continue  # It went while it was idle, which is no fault of this attempt.
                raise error from None
            except BaseException:  # Such as a MemoryError, which may leave half a message.
                waiter.stop()
                worker.retire()
                raise
            worker.loaded = remote_call.slow_payloads
            if waiter.assign(None):
                self._release(worker)
            else:
                worker.retire()
            return remote_call.result(outcome)
        return None

    def _acquire(self, waiter: _Waiter[W]) -> W | None:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).is_reusable():
                    return worker
                worker.retire()
            self._waiting.append(waiter)
            self._scale(len(self._waiting))
            self._start_maintenance()
        while (given := waiter.replies.get()) is None:
            with self._lock:
                # If it is not there, then something is on its way to its queue.
                if waiter in self._waiting:
                    self._waiting.remove(waiter)
                    return None
        if isinstance(given, WorkerError):
            raise given
        return given

    def _release(self, worker: W) -> None:
        with self._lock:
            worker.released_at = self._released_at = time.monotonic()
            if not worker.is_reusable():
                worker.retire()
            elif self._waiting:
                self._waiting.popleft().replies.put(worker)
            else:
                self._idle.append(worker)
                self._start_maintenance()

    def _fail_next(self, error: WorkerError) -> None:
        """Says that a worker could not be started, which fails the attempt that is next."""
        with self._lock:
            if self._waiting:
                self._waiting.popleft().replies.put(error)

    def _start_maintenance(self) -> None:
        if not self._maintaining:
            self._maintaining = True
            threads.submit(self._maintain)

    def _maintain(self) -> None:
        while True:
            time.sleep(_MAINTENANCE_SECONDS)
            with self._lock:
                oldest = time.monotonic() - self.idle_seconds
                while self._idle and self._idle[0].released_at < oldest:
                    self._idle.pop(0).retire()
                self._scale(len(self._waiting))
                if not (self._idle or self._waiting):
                    self._maintaining = False
                    return
