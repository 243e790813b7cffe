"""Fails the session if its tests leave a thread, a socket or a process behind.

What is dropped without being closed gives a `ResourceWarning`, and warnings are errors.
"""

import gc
import os
import stat
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

GRACE = 20
"""Idle threads, workers and connections take a few seconds to retire."""


@pytest.fixture(scope="session", autouse=True)
def first_seen(tmp_path_factory):
    """For each thread and socket, the test after which it was first there."""
    before, seen = threads() | sockets(), {}
    yield seen
    stop_timing_failed_runs()
    gc.collect()
    deadline = time.monotonic() + GRACE
    while threads() - before and time.monotonic() < deadline - GRACE / 2:  # A cheap look first.
        time.sleep(0.05)
    while True:
        close_idle_connections()  # A run may have ended only after its test did.
        gc.collect()
        left = (threads() | sockets() | processes(tmp_path_factory.getbasetemp())) - before
        if not left or time.monotonic() > deadline:
            break
        time.sleep(0.5)
    assert not left, "\n".join(f"Left behind: {it} {seen.get(it, '')}" for it in sorted(left))


@pytest.fixture(autouse=True)
def note_what_is_new(first_seen, request):
    yield
    for it in threads() | sockets():
        first_seen.setdefault(it, f"from {request.node.nodeid}")


def close_idle_connections(*, sqlite_only=False):
    """Those that a process keeps for its next run, until it exits."""
    if "flowkit.store.database" not in sys.modules:
        return
    for owner in list(sys.modules["flowkit.store.runs.owner"]._idle):
        if not (sqlite_only and owner.backend.fails_alone):
            owner.retire()
    for shared in list(sys.modules["flowkit.store.backends.connection"]._open):
        if not sqlite_only or shared._engine.name == "sqlite":
            shared.close_if_idle()


def stop_timing_failed_runs():
    """A large one keeps a timer, and so the clock's thread, for ten minutes."""
    from flowkit.engine.failed_runs import let_go
    from flowkit.engine.runtime.clock import REAL_CLOCK

    for *_, timer in [*REAL_CLOCK._new, *REAL_CLOCK._timers]:
        if getattr(timer.action, "func", None) is let_go:
            timer.cancel()


def threads():
    return {
        f"thread {thread.name} ({thread.native_id})"
        for thread in threading.enumerate()
        if not isinstance(thread, threading._DummyThread)
        and not thread.name.startswith("Dask-Offload")  # Dask keeps it for good.
    }


def sockets():
    found = set()
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            if stat.S_ISSOCK((facts := os.fstat(int(descriptor))).st_mode):
                found.add(f"socket {facts.st_ino}")
    return found


def processes(folder):
    """Our descendants, and those that have lost their parent but work in a test's folder."""
    ours, found = psutil.Process().children(recursive=True), set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process in ours or Path(process.cwd()).is_relative_to(folder):
                command = " ".join(process.cmdline())
                # A zombie has no command, and the tracker lasts as long as we do.
                if command and "resource_tracker" not in command and process.pid != os.getpid():
                    found.add(f"process {command} ({process.pid})")
    return found
