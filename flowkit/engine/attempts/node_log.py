"""Chooses which lines of a node's log its run keeps, so that a chatty node costs a bounded sum."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from flowkit.model.journal import Entry, Logged
from flowkit.model.lines import MAX_LINE
from flowkit.model.secrets import Secrets

FIRST_LINES = 1000
LAST_LINES = 500
LINES_BETWEEN = 1000
"""For each of warnings, errors and samples, so that a flood of one hides none of the others."""
_SAMPLE_SECONDS = 5
"""After a gap this long a line is kept, so that whoever watches the run sees it move."""


class NodeLog:
    """Lines are numbered, so that a reader can order them and count those left out.

    The last ones are known only at the end. All the others are kept at once, and survive a kill.
    """

    def __init__(self, secrets: Secrets, keep: Callable[[Logged], object], count: int) -> None:
        self._secrets = secrets
        self._keep = keep
        self._lock = threading.Lock()
        self._count = count
        self._kept_at = 0.0
        self._between: dict[int, int] = {}
        self._last: deque[Logged] = deque(maxlen=LAST_LINES)

    def add(self, like: Logged, lines: Sequence[str]) -> None:
        """`like` has all that these lines have in common."""
        self._secrets.catch_up()
        with self._lock:
            taken = 0
            while taken < len(lines) and self._admits(like, self._count + taken):
                self._keep(self._clipped(self._entry(like, lines, taken)))
                self._kept_at = like.at
                taken += 1
            last = range(max(taken, len(lines) - LAST_LINES), len(lines))
            self._last.extend(self._entry(like, lines, index) for index in last)
            self._count += len(lines)

    def take_last(self) -> list[Logged]:
        with self._lock:
            last = list(self._last)
            self._last.clear()
        return [self._clipped(entry) for entry in last]

    def _admits(self, line: Logged, before: int) -> bool:
        if before < FIRST_LINES:
            return True
        kind = logging.ERROR if line.level >= logging.ERROR else logging.WARNING
        if line.level >= logging.WARNING and self._spend(kind):
            return True
        return line.at - self._kept_at >= _SAMPLE_SECONDS and self._spend(logging.INFO)

    def _spend(self, level: int) -> bool:
        self._between[level] = spent = self._between.get(level, 0) + 1
        return spent <= LINES_BETWEEN

    def _entry(self, like: Logged, lines: Sequence[str], index: int) -> Logged:
        text, number = lines[index][: MAX_LINE + 1], self._count + index + 1
        return Logged(like.at, like.node, like.item, like.level, text, like.attempt, number)

    def _clipped(self, entry: Logged) -> Logged:
        if len(entry.message) > MAX_LINE:
            entry.message = self._secrets.clip(entry.message, MAX_LINE)
        return entry


def line_counts(entries: Iterable[Entry]) -> dict[tuple[str, int | None], int]:
    """How many lines each node and item has logged, kept or not."""
    lines = sorted((it for it in entries if type(it) is Logged), key=lambda it: it.number)
    return {(line.node, line.item): line.number for line in lines}
