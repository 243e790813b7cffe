"""Runs that nobody waits for. At exit they are cancelled in good order, not cut off."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module

from flowkit.scheduler.flow import TEARDOWN_SECONDS

_PATIENCE_SECONDS = TEARDOWN_SECONDS + 2


_stops: set[Callable[[], object]] = set()
"""For each run, what stops it at exit."""
discard = _stops.discard


def add(stop: Callable[[], object]) -> None:
    _register()
    _stops.add(stop)


@cache
def _register() -> None:
    # The last to register is called first, and a teardown may need a worker process.
    import_module("multiprocessing.util")
    atexit.register(_cancel_all)


def _cancel_all() -> None:
    for stop in list(_stops):
        stop()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _stops and time.monotonic() < deadline:
        time.sleep(0.01)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stops.clear)
