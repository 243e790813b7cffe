"""`executor="process"`: one worker process for each attempt under way, so each can be killed."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.util import Finalize
from types import ModuleType

import loky
import psutil
from loky.backend.process import LokyProcess

from flowkit.executors import process_worker, threads
from flowkit.executors.protocol import exchange_over
from flowkit.executors.worker_pool import Worker, WorkerPool
from flowkit.model.errors import WorkerError
from flowkit.model.runner import Supervisor

_SHUTDOWN_SECONDS = 1.0
# When every core is in use, another worker helps only if no attempt has ended for this long.
_STALL_SECONDS = 0.5
# An attempt this recent counts as using a core, even if it is caught waiting for the engine.
_RECENT_SECONDS = 0.01


class _Process(Worker):
    """A loky process, unlike a standard one, does not import the caller's script."""

    pid = 0

    def __init__(self, pool: Processes) -> None:
        self._pool = pool
        self._inherited = pool.inherited
        self.connection, child_connection = multiprocessing.Pipe()
        child_sentinel, self._sentinel = multiprocessing.Pipe(duplex=False)
        self._child_ends = child_connection, child_sentinel
        args = *self._child_ends, multiprocessing.get_start_method(allow_none=True)
        self._process = LokyProcess(target=process_worker.serve, args=args, daemon=True)

    def start(self) -> None:
        with self._child_ends[0], self._child_ends[1]:
            _start_with_sigint_blocked(self._process)
        self.pid = self._process.pid
        self.connection.recv_bytes()

    def exchange(self, message: bytes) -> bytes:
        return exchange_over(self.connection, message)

    def is_reusable(self) -> bool:
        return self._inherited is self._pool.inherited

    def is_computing(self) -> bool:
        if time.monotonic() - self.released_at < _RECENT_SECONDS or not self.released_at:
            return True
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_RUNNING
        return False

    def interrupt(self) -> None:
        if self.pid:
            process_worker.kill_tree(self.pid)

    def retire(self) -> None:
        self.connection.close()
        threads.submit(self.join)

    def handle_loss(self, node_id: str) -> WorkerError:
        self.connection.close()
        code = self.join()
        self.interrupt()
        how = f"exited with status {code}"
        if code and code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            if sys.platform != "win32" and code == -signal.SIGKILL:
                how += ", perhaps for lack of memory"
        return WorkerError(f"The worker process for {node_id} {how}.")

    def join(self, timeout: float = _SHUTDOWN_SECONDS) -> int | None:
        """Waits for the process to end, by force if need be, and gives its exit status."""
        process = self._process
        del self._process  # It holds a descriptor, and an error's traceback may hold us.
        if self.pid:
            process.join(timeout)
            if process.is_alive():
                self.interrupt()
                process.join()
        self._pool.forget(self)
        return process.exitcode  # type: ignore[no-any-return]

    def close(self) -> None:
        for connection in (self.connection, self._sentinel, *self._child_ends):
            connection.close()


class Processes(WorkerPool[_Process]):
    """Starting a worker costs more than most attempts, so they are reused, and added as needed."""

    kills = True
    idle_seconds = 5.0
    inherited: object = None
    """What a new worker would inherit. One that inherited something else is not used again."""

    def __init__(self) -> None:
        super().__init__()
        self._cores = loky.cpu_count()
        self._all: set[_Process] = set()
        self._starting = 0
        self._checked_at = 0.0
        self._specs: dict[str, object] = {}
        self._run_id = ""
        self._closed = False
        # Unlike atexit, this also runs in a child of multiprocessing, before it joins its own.
        Finalize(None, self._close, exitpriority=10)

    def _prepare(self, supervisor: Supervisor) -> None:
        # Once for a mapped node, as this costs as much as a small item.
        shared = supervisor.shared()
        if shared is None or self not in shared:
            self._update_inherited(supervisor.context().run_id)
            if shared is not None:
                shared[self] = True

    def forget(self, worker: _Process) -> None:
        with self._lock:
            self._all.discard(worker)
            worker.close()

    def close_after_fork(self) -> None:
        """In a forked child, whose copies of the pipes would keep the workers alive."""
        for worker in self._all:
            worker.close()

    def _update_inherited(self, run_id: str) -> None:
        try:
            inherited = os.getcwd(), dict(os.environ), list(sys.path)
        except FileNotFoundError:
            raise _start_error("the current directory no longer exists") from None
        with self._lock:
            if self._was_reloaded(run_id) or inherited != self.inherited:
                self.inherited = inherited

    def _was_reloaded(self, run_id: str) -> bool:
        """Whether a module has been reloaded since the last run, leaving workers with old code."""
        if run_id == self._run_id:
            return False
        self._run_id, before = run_id, self._specs
        self._specs = {
            # Ordinary access would make a lazy module load.
            name: object.__getattribute__(module, "__dict__").get("__spec__")
            for name, module in sys.modules.copy().items()
            if issubclass(type(module), ModuleType)
        }
        return any(before.get(name, spec) is not spec for name, spec in self._specs.items())

    def _scale(self, waiting: int) -> None:
        now = time.monotonic()
        if waiting <= self._starting:
            return
        if len(self._all) >= self._cores:
            if now - self._checked_at < _RECENT_SECONDS:
                return
            self._checked_at = now
            stuck = now - self._released_at > _STALL_SECONDS and not self._starting
            if not stuck and sum(map(_Process.is_computing, self._all)) >= self._cores:
                return
        try:
            if self._closed:
                raise OSError("the interpreter is shutting down")
            worker = _Process(self)
        except OSError as problem:
            self._fail_next(_start_error(problem))
            return
        self._all.add(worker)
        self._starting += 1
        threads.submit(lambda: self._start(worker))

    def _start(self, worker: _Process) -> None:
        error = None
        try:
            worker.start()
        except EOFError:
            error = _start_error(f"it exited with status {worker.join()}; see its standard error")
        except Exception as problem:
            worker.join()
            error = _start_error(problem)
        with self._lock:
            self._starting -= 1
            if error:
                self._fail_next(error)
            else:
                self._release(worker)

    def _close(self) -> None:
        """At exit, idle workers may finish in good order, and the rest are killed."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for worker in self._all.difference(idle):
                worker.interrupt()
        for worker in idle:
            worker.connection.close()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for worker in idle:
            worker.join(max(deadline - time.monotonic(), 0))


def _start_error(problem: object) -> WorkerError:
    return WorkerError(f"A worker process could not be started: {problem}.")


def _start_with_sigint_blocked(process: LokyProcess) -> None:
    """Starts it with SIGINT blocked, so that a Ctrl-C during its imports prints no traceback."""
    if sys.platform == "win32":
        process.start()
        return
    for package in ("multiprocessing", "loky.backend"):
        # Each of these unblocks signals when it first starts.
        importlib.import_module(f"{package}.resource_tracker").ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


_pool: Processes | None = None
_pool_lock = threading.Lock()


def processes() -> Processes:
    """This process's workers, which all of its runs share."""
    global _pool
    with _pool_lock:
        _pool = _pool or Processes()
        return _pool


def _after_fork() -> None:
    global _pool, _pool_lock
    if _pool:
        _pool.close_after_fork()
    _pool, _pool_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
