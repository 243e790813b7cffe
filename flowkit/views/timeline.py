"""A run as rows of bars: one for each attempt, and one for each wait between attempts."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from flowkit.model.journal import Awaiting, Ended, Logged, Paged, Received, Retrying, Started
from flowkit.model.noderun import NodeRun
from flowkit.model.values import ABSENT
from flowkit.views.folding import Fold, name_of
from flowkit.views.node_summary import NodeSummary, RunSummary
from flowkit.views.text import clip, duration, preview

Span = tuple[str, float, float]
"""A look or `wait`, with its start and end."""

_MOST_ROWS, _TITLE = 400, 80
_ALL_PARTS, _NOTABLE_PARTS = 6, 10
# What the rows of one picture share among them, which bounds its size.
_BARS, _ATTEMPTS, _CHARACTERS = 3000, 800, 200_000
_FRONT = ("wait", "skipped", "completed", "cancelled", "running", "failed")
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


@dataclass(frozen=True, slots=True)
class Bar:
    """`x` and `width` are percentages of the run's length."""

    look: str
    x: float
    width: float
    tip: str = ""


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    """As `run.node` takes it, like `child/fetch[3]`."""
    depth: int
    summary: NodeSummary

    @property
    def title(self) -> str:
        own = self.name.rpartition("/")[2]
        return own if len(own) <= _TITLE else f"…{own[1 - _TITLE :]}"


class Detail:
    """A node's latest attempts and log lines, and how many came before those."""

    def __init__(self, node: NodeRun, most_attempts: int, characters: int) -> None:
        attempts, logs = node.attempts, node.logs
        self.attempts = attempts[-most_attempts:]
        self.earlier_attempts = len(attempts) - len(self.attempts)
        self.logs: deque[tuple[Logged, str]] = deque()
        for log in reversed(logs):
            if characters < 100:
                break
            self.logs.appendleft((log, clip(log.message, characters)))
            characters -= len(log.message) + 100
        self.earlier_logs = len(logs) - len(self.logs)
        # A mapped node's value is its items, which have been counted already.
        kept = ABSENT if node.info.mapped and node.lazy_items else node.kept
        self.value = None if kept is ABSENT else preview(kept)
        given = received.value if (received := node.last(Received)) else ABSENT
        self.input = None if given is ABSENT else preview(given)
        """That of a stream's element."""


class Timeline:
    def __init__(self, run: RunSummary) -> None:
        self._began = run.began
        self._length = max(run.now - run.began, 0.001)
        self._room = _MOST_ROWS
        self.rows = list(self._rows(run, "", 0))

    def ticks(self) -> list[tuple[float, str]]:
        """Round times along the axis, each with its percentage."""
        least = self._length / 6
        power = 10 ** math.floor(math.log10(max(least, 0.001)))
        steps = (power, 2 * power, 5 * power, 10 * power) if least < 1 else _STEPS
        step = next((s for s in steps if s >= least), math.ceil(least / 86400) * 86400)
        times = [step * n for n in range(1, int(self._length * 0.94 / step) + 1)]
        return [(round(100 * time / self._length, 2), duration(time)) for time in times]

    def bars(self, row: Row) -> list[Bar]:
        """A bar for each span or, if they are too many, for each busy period."""
        summary, allowance = row.summary, min(200, _BARS // len(self.rows))
        if not summary.parts and len(spans := list(_spans(summary))) <= allowance:
            return [self._bar(*span, exact=True) for span in spans]
        periods = _periods(_spans(summary), self._length / max(allowance, 4))
        return [self._bar(*period, exact=False) for period in periods]

    def detail(self, node: NodeRun) -> Detail:
        rows = len(self.rows)
        return Detail(node, min(50, max(1, _ATTEMPTS // rows)), _CHARACTERS // rows)

    def _bar(self, look: str, start: float, end: float, *, exact: bool) -> Bar:
        width = max(100 * (end - start) / self._length, 0.4)
        x = min(100 * (start - self._began) / self._length, 100 - width)
        tip = f"{look}, {duration(end - start)}" if exact else ""
        return Bar(look, round(x, 2), round(width, 2), tip)

    def _rows(self, run: RunSummary, prefix: str, depth: int) -> Iterator[Row]:
        folds: Sequence[Fold] = [(name,) for name in run.nodes]
        if len(folds) > self._room:
            folds = run.folds
        self._room -= len(folds)
        for fold in folds:
            yield from self._subtree(run, prefix, name_of(fold), depth, run.summary_of(fold))

    def _subtree(
        self, run: RunSummary, prefix: str, name: str, depth: int, summary: NodeSummary
    ) -> Iterator[Row]:
        """A row, and under it those of its child run, or of its parts that are worth a look."""
        yield Row(prefix + name, depth, summary)
        if self._room > 0 and summary.node and (child := run.child(summary.node)):
            yield from self._rows(child, f"{prefix}{name}/", depth + 1)
        few = len(summary.parts) <= _ALL_PARTS and not summary.stage
        for part in summary.parts if few else islice(summary.notable(), _NOTABLE_PARTS):
            if self._room > 0:
                self._room -= 1
                yield from self._subtree(
                    run, prefix, part.id, depth + 1, NodeSummary([part], run.now)
                )


def _spans(summary: NodeSummary) -> Iterator[Span]:
    for stage in summary.nodes:
        # Its elements' attempts are not kept, so one bar stands for them, behind any failures.
        if stage.info.feed and stage.item is None and (began := stage.started_at):
            look = "completed" if stage.status == "failed" else stage.status
            yield look, began.timestamp(), end.at if (end := stage.last(Ended)) else summary.now
    # From entries, because `NodeRun.attempts` takes too long for 100,000 items.
    for node in (part for whole in summary.nodes for part in whole.lazy_items or [whole]):
        since: float | None = None
        waiting = False
        for entry in node.entries:
            if type(entry) is Started:
                if since is not None:
                    yield "wait", since, entry.at
                since, waiting = entry.at, False
            elif since is None:
                continue
            elif type(entry) is Ended:
                yield "wait" if waiting else entry.status, since, entry.at
                since = None
            elif type(entry) is Retrying:
                yield "failed", since, entry.at
                since, waiting = entry.at, True
            elif type(entry) is Awaiting:
                waiting = True
            elif type(entry) is Paged:
                yield "completed", since, entry.at
                since = None
        if since is not None:
            yield "wait" if waiting else node.status, since, summary.now


def _periods(spans: Iterable[Span], gap: float) -> Iterator[Span]:
    """Joins the spans of one look that are less than `gap` apart. Failures end up in front."""
    # Only numbers are kept: a tuple for each of many items would set the collector off.
    starts: dict[str, list[float]] = defaultdict(list)
    ends: dict[str, list[float]] = defaultdict(list)
    for look, start, end in spans:
        starts[look].append(start)
        ends[look].append(end)
    for look in filter(starts.__contains__, _FRONT):
        # Where the next start comes after as many ends as there were starts, nothing is under way.
        start, *later = sorted(starts[look])
        for end, next_start in zip(sorted(ends[look]), [*later, math.inf], strict=True):
            if next_start > end + gap:
                yield look, start, end
                start = next_start
