"""A pool of daemon threads, so that abandoned work never holds up interpreter exit."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 2.0
_NAME = "flowkit"
_log = logging.getLogger("flowkit")


class _Pool:
    """No work waits for other work to end, and quick work needs few threads however much it is.

    Only one thread at a time is on its way to the queue. If it finds more than it can take, it
    wakes the next before it begins.
    """

    def __init__(self) -> None:
        self._queue: deque[Callable[[], object]] = deque()
        self._idle: list[SimpleQueue[None]] = []
        self._waking = False

    def submit(self, work: Callable[[], object]) -> None:
        self._queue.append(work)
        self._wake()

    def _wake(self) -> None:
        if self._waking:
            return
        try:
            self._waking = True
            try:
                self._idle.pop().put(None)
            except IndexError:
                threading.Thread(target=self._run, name=_NAME, daemon=True).start()
        except BaseException as error:  # Ctrl-C, or the system has no more threads.
            self._waking = False
            # The work then waits for a thread of the pool to come free, if there is one.
            has_thread = any(thread.name == _NAME for thread in threading.enumerate())
            if not (isinstance(error, RuntimeError) and has_thread):
                raise

    def _run(self) -> None:
        wakeup: SimpleQueue[None] = SimpleQueue()
        while True:
            self._waking = False
            while self._queue:
                self._do_next()
            if not self._wait(wakeup):
                return

    def _do_next(self) -> None:
        try:
            work = self._queue.popleft()
        except IndexError:
            return
        if self._queue:
            self._wake()
        try:
            work()
        except Exception:
            _log.exception("A background step failed")

    def _wait(self, wakeup: "SimpleQueue[None]") -> bool:
        """Waits to be woken, and says whether there may be work."""
        self._idle.append(wakeup)
        try:
            wakeup.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):
                self._idle.remove(wakeup)
                return bool(self._queue)
            wakeup.get()  # Someone has just chosen this thread.
        return True


_pool = _Pool()
submit = _pool.submit
"""Starts the work on the thread that was idle last, or on a new one."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))
