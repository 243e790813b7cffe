"""Keeps live progress up to date, for all the runs of this process in one place."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Literal

from flowkit.engine.runtime.clock import REAL_CLOCK
from flowkit.executors import threads
from flowkit.model.progress import Progress

if TYPE_CHECKING:
    from flowkit.views.progress import NotebookDisplay, Row, TerminalDisplay, Tracker

Screen = Literal["notebook", "terminal"]

_QUIET_SECONDS, _FRAME_SECONDS = 1.0, 0.25
_MOST_ROWS = 12


def find_screen() -> Screen | None:
    """Where progress goes, if someone is watching. Every run asks this, so it imports nothing."""
    ipython = sys.modules.get("IPython")
    try:
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            return "notebook"
        if sys.stdout.isatty() and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return "terminal"
    except (AttributeError, ValueError):  # A stream is None, or closed.
        pass
    return None


class Watch:
    """Shows a run from its second second until the `with` block ends."""

    def __init__(self, progress: Callable[[], Progress], screen: Screen) -> None:
        self.progress = progress
        self.screen = screen
        self.over = False

    def __enter__(self) -> None:
        # A notebook tells by contextvars which cell an output belongs to.
        run = copy_context().run
        self._timer = REAL_CLOCK.after(
            _QUIET_SECONDS, lambda: threads.submit(lambda: run(_shared.join, self))
        )

    def __exit__(self, *details: object) -> None:
        self.over = True
        self._timer.cancel()
        _shared.leave(self)


class _SharedDisplay:
    """One display, which is open while there is a run to show."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._trackers: dict[Watch, Tracker] = {}
        self._display: NotebookDisplay | TerminalDisplay | None = None

    def join(self, watch: Watch) -> None:
        """The thread that opens the display stays to redraw it."""
        # This is slow, so not under the lock.
        from flowkit.views.progress import NotebookDisplay, TerminalDisplay, Tracker

        with self._changed:
            if watch.over:
                return
            self._trackers[watch] = Tracker()
            if self._display:
                return
            in_notebook = watch.screen == "notebook"
            self._display = display = NotebookDisplay() if in_notebook else TerminalDisplay()
            while self._display is display:
                display.draw(self._rows())
                self._changed.wait(_FRAME_SECONDS)

    def leave(self, watch: Watch) -> None:
        with self._changed:
            tracker = self._trackers.pop(watch, None)
            if tracker and self._display and not self._trackers:
                display, self._display = self._display, None
                self._changed.notify_all()
                display.close(list(tracker.read(watch.progress(), last=True)))

    def close(self) -> None:
        """For the runs of daemon threads, which end without leaving."""
        for watch in list(self._trackers):
            self.leave(watch)

    def _rows(self) -> list[Row]:
        """Each run's own line comes before any run's nodes are given room."""
        shown = list(self._trackers.items())[:_MOST_ROWS]
        each = _MOST_ROWS // len(shown)
        return [row for watch, tracker in shown for row in [*tracker.read(watch.progress())][:each]]


_shared = _SharedDisplay()
atexit.register(_shared.close)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _SharedDisplay.__init__(_shared))
