"""Live progress: a row for a run and for each node at work, in a terminal or a notebook."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.text import Text

from flowkit.model.progress import NodeProgress, Progress
from flowkit.model.status import RunStatus
from flowkit.views import streams
from flowkit.views.text import amount, clip, duration, one_line

_MOST_NODES, _NAME = 5, 32
_SAVE, _RESTORE = "\x1b7", "\x1b8"
_WHOLE_SCREEN_SCROLLS = _SAVE + "\x1b[r" + _RESTORE
_DOWN = "\x1bD"  # Unlike a newline, this keeps the column.
_ERASE_LINE, _ERASE_BELOW = "\x1b[2K", "\x1b[J"
_RELEASE = _WHOLE_SCREEN_SCROLLS + _ERASE_BELOW
_WIDEST_BAR = 24


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    note: str
    share: float | None = None
    """How full its bar is, if it has one."""
    nested: bool = False


class Tracker:
    """Reads one run's progress, again and again."""

    def __init__(self) -> None:
        # Rates count from the first sight of a node, since a replay starts with much done.
        self._first_seen: dict[str, tuple[float, int]] = {}

    def read(self, progress: Progress, *, last: bool = False) -> Iterator[Row]:
        """The `last` rows stay in a notebook, so they say how the run ended and how far it got."""
        now, nodes = progress.now, progress.nodes
        interrupted = progress.status in (RunStatus.QUEUED, RunStatus.RUNNING)
        notes = ["interrupted" if interrupted else progress.status] if last else []
        notes.append(f"{progress.ended:,} of {amount(progress.total, 'node')}")
        notes += [f"{progress.failed:,} failed"] if progress.failed else []
        notes.append(_whole(now - progress.started_at))
        if last:
            nodes = [replace(node, ended=True) for node in nodes if node.unit]
        elif (running := sum(not node.ended for node in nodes)) > _MOST_NODES:
            notes.append(f"{running:,} running")
        yield Row(_name(progress.dag_id), " · ".join(notes), progress.ended / (progress.total or 1))
        stages = [node for node in nodes if node.unit == "elements" and not node.ended]
        slowest = streams.bottleneck(
            {node.node_id: node.busy / max(now - node.started_at, 1e-6) for node in stages}
        )
        nodes = sorted(nodes, key=lambda node: (node.ended, not node.unit, node.started_at))
        for position, node in enumerate(nodes):
            if position < _MOST_NODES or node.node_id == slowest:
                share = min(1, node.done / node.total) if node.unit and node.total else None
                notes = [*self._notes(node, now), *[streams.HOLDS_BACK] * (node.node_id == slowest)]
                yield Row(_name(node.node_id), " · ".join(notes), share, nested=True)

    def _notes(self, node: NodeProgress, now: float) -> Iterator[str]:
        if not node.unit:
            yield f"{'waiting' if node.waiting else 'running'} · {_whole(now - node.started_at)}"
        else:
            yield f"{node.done:,}{f' of {node.total:,}' if node.total else ''} {node.unit}"
            if node.failed:
                yield f"{node.failed:,} failed"
            since, before = self._first_seen.setdefault(node.node_id, (now, node.done))
            if node.done > before and now > since and not node.ended:
                rate = (node.done - before) / (now - since)
                yield streams.rate(rate)
                if node.total and node.total > node.done:
                    yield f"{_whole((node.total - node.done) / rate)} left"
        if node.attempt > 1:
            yield f"attempt {node.attempt}"


def _name(name: str) -> str:
    return clip(one_line(name), _NAME)


def _whole(seconds: float) -> str:
    return duration(max(1, round(seconds)))


class NotebookDisplay:
    """One output of a notebook, updated in place."""

    def __init__(self) -> None:
        self._output: Any = None

    def draw(self, rows: Sequence[Row]) -> None:
        from flowkit.views.rendering import render  # A terminal needs no Jinja.

        forms = {
            "text/html": render("progress.html", rows=rows),
            "text/plain": "\n".join(f"{row.name}: {row.note}" for row in rows),
        }
        if self._output:
            self._output.update(forms, raw=True)
        else:
            display = import_module("IPython.display").display
            self._output = display(forms, raw=True, display_id=True)

    def close(self, rows: Sequence[Row]) -> None:
        """Leaves the last figures, since a notebook cannot take an output back."""
        if self._output:
            self.draw(rows)


class TerminalDisplay:
    """The bottom rows, taken out of the scrolling region so that other output passes above them.

    `rich.live` erases whatever is printed between its frames, unless it may replace `sys.stdout`,
    and even then what logging handlers and subprocesses write.
    """

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._console = Console(file=self._stream, force_jupyter=False)
        self._height = 0
        self._size: os.terminal_size | None = None

    def draw(self, rows: Sequence[Row]) -> None:
        size = os.get_terminal_size(self._stream.fileno())
        # It never shrinks while open, or the text above it would jump about.
        height = min(max(self._height, len(rows)), size.lines // 2)
        if not height or self._console.legacy_windows or self._in_background():
            self.close(rows)
            return
        # Each frame makes room anew, since the rows are lost by a resize or a suspension.
        frame = _WHOLE_SCREEN_SCROLLS if (height, size) == (self._height, self._size) else _RELEASE
        self._height, self._size, top = height, size, size.lines - height
        frame += f"{_DOWN * height}\x1b[{height}A{_SAVE}\x1b[1;{top}r"
        lines = self._lines(rows[:height], size.columns - 1)
        for number, line in enumerate([*lines, *[""] * (height - len(lines))], top + 1):
            frame += f"\x1b[{number};1H{_ERASE_LINE}{line}"
        self._write(frame + _RESTORE)

    def close(self, rows: Sequence[Row]) -> None:
        """Gives the rows back, and leaves no trace."""
        with suppress(OSError, ValueError):  # The terminal has gone.
            if self._height:
                self._height = 0
                self._write(_RELEASE)

    def _in_background(self) -> bool:
        """Whether the terminal is another job's for now, as after `&` or `bg`."""
        try:
            return sys.platform != "win32" and os.tcgetpgrp(self._stream.fileno()) != os.getpgrp()
        except OSError:  # It does not control this process, which is then no job of its shell.
            return False

    def _lines(self, rows: Sequence[Row], width: int) -> list[str]:
        names = [Text(f"  {row.name}") if row.nested else Text(row.name, "bold") for row in rows]
        name_width = max(name.cell_len for name in names)
        bar_width = max(6, min(_WIDEST_BAR, width - name_width - 58))
        with self._console.capture() as captured:
            for name, row in zip(names, rows, strict=True):
                name.align("left", name_width)
                bar = Text(" " * bar_width)
                if row.share is not None:
                    full = int(row.share * bar_width)
                    bar = Text.assemble(("━" * full, "blue"), ("─" * (bar_width - full), "dim"))
                line = Text("  ").join([name, bar, Text(row.note)])
                line.truncate(width, overflow="ellipsis")
                self._console.print(line, soft_wrap=True)
        return captured.get().splitlines()

    def _write(self, frame: str) -> None:
        # In one piece, so that no other writer finds the cursor down here.
        self._stream.write(frame)
        self._stream.flush()
