"""Summaries of a run, and of a node or several drawn as one: the facts that every view shows."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from flowkit.model.causes import Cause, causes_of
from flowkit.model.journal import (
    Awaiting,
    Ended,
    Expanded,
    Header,
    LookedUp,
    NodeInfo,
    Retrying,
    Spawned,
    Started,
)
from flowkit.model.noderun import NodeRun
from flowkit.model.record import RunRecord
from flowkit.model.stagerun import StageRun
from flowkit.model.status import COMPLETED, RUNNING, RunStatus
from flowkit.views import streams
from flowkit.views.folding import Fold, folds_of
from flowkit.views.text import amount, duration
from flowkit.views.waits import WaitSummary

LOOKS = (
    "failed",
    "running",
    "waiting",
    "cancelled",
    "blocked",
    "pending",
    "completed",
    "cached",
    "reused",
    "skipped",
)
"""The statuses, and finer words for some. Several nodes take the first look that any has."""

_FEW = 3
_CRASHED = RunStatus.CRASHED
_ENDINGS = {
    RunStatus.CRASHED: "Its process was killed or shut down, or lost its store, before the end.",
    RunStatus.TIMED_OUT: "It ran past its DAG's timeout.",
    RunStatus.CANCELLED: "It was cancelled or interrupted.",
}


def look_of(node: NodeRun) -> str:
    status = node.status
    if status is COMPLETED:
        return "reused" if node.reused else "cached" if node.cached else status
    return "waiting" if status is RUNNING and node.last(Awaiting) else status


def traits(info: NodeInfo) -> list[str]:
    """What sets a node apart from a plain one."""
    marks = {
        "mapped": info.mapped,
        "stream": info.stage is not None and info.feed is None,
        "each element": info.feed is not None,
        "signal": info.signal is not None,
        "sets state": info.sets_state is not None,
        "branch": info.kind == "branch",
        "child DAG": info.kind == "child",
        "teardown": info.setups is not None,
        "not idempotent": info.unsafe,
        "may fail": info.tolerated,
    }
    return [mark for mark, applies in marks.items() if applies]


def seconds_of(header: Header) -> float | None:
    """How long a run took, or has taken so far. A crash may have been noticed days later."""
    unknown = header.status.ended and (header.ended_at is None or header.status is _CRASHED)
    if header.started_at is None or unknown:
        return None
    return (header.ended_at or time.time()) - header.started_at


def tick_of(header: Header) -> str:
    """The tick that a schedule's run is for, on the schedule's clock; empty for any other run."""
    scheduled = header.trigger in ("cron", "backfill")
    return f"{header.logical_time:%Y-%m-%d %H:%M %Z}" if scheduled else ""


def _seconds(nodes: Sequence[NodeRun], now: float) -> float | None:
    """From the first start to the last end, with the waits."""
    spans = [
        (began.timestamp(), ended.at if (ended := node.last(Ended)) else now)
        for node in nodes
        if (began := node.started_at)
    ]
    return max(end for _, end in spans) - min(spans)[0] if spans else None


class NodeSummary:
    """Its `parts` are a node's items or elements or, if there are several nodes, those nodes."""

    def __init__(self, nodes: Sequence[NodeRun], now: float, *, holds_back: bool = False) -> None:
        self.nodes = nodes
        self.node = nodes[0] if len(nodes) == 1 else None
        self.parts = self.node.lazy_items if self.node else nodes
        self.looks: list[str] = []
        self._retried: list[NodeRun] = []
        for part in self.parts:
            self.looks.append(look := look_of(part))
            if len(part.entries) > 2 and look not in ("failed", "running") and part.last(Retrying):
                self._retried.append(part)
        self.stage = self.node if isinstance(self.node, StageRun) else None
        self.holds_back = holds_back
        # Most of a stage's elements have left only a count.
        counts = self.stage.counts if self.stage else Counter(self.looks)
        self.counts = {look: counts[look] for look in LOOKS if look in counts}
        self.look = look_of(self.node) if self.node else next(iter(self.counts))
        self.now = now

    @cached_property
    def seconds(self) -> float | None:
        return _seconds(self.nodes, self.now)

    @property
    def headline(self) -> str:
        return self.look if self.seconds is None else f"{self.look} · {duration(self.seconds)}"

    @cached_property
    def tally(self) -> str:
        """Like `120 items, 2 failed` or `3 attempts`; empty for one plain call."""
        node = self.node
        if self.stage and not self.counts:
            return ""
        if node is None or self.stage or node.last(Expanded):
            whole = amount(total := sum(self.counts.values()), self.unit)
            if left := sum(self.counts.get(look, 0) for look in ("pending", "running", "waiting")):
                whole = f"{total - left:,} of {whole}"
            notable = ("failed", "blocked", "cancelled", "skipped", "reused", "cached")
            odd = [f"{self.counts[look]:,} {look}" for look in notable if look in self.counts]
            return ", ".join([whole, *odd])
        if pages := node.pages:
            rows = sum(page.rows for page in pages)
            return f"{amount(rows, 'row')}, {amount(len(pages), 'page')}"
        started = node.last(Started)
        return amount(started.attempt, "attempt") if started and started.attempt > 1 else ""

    @property
    def unit(self) -> str:
        return "element" if self.stage else "item" if self.node else "node"

    @property
    def pace(self) -> str:
        """Of a stage. One that a replay resumed has no rate, since its counts span several runs."""
        if not (self.stage and self.seconds):
            return ""
        resumed = any(type(entry) is Expanded and entry.carried for entry in self.stage.entries)
        done = sum(self.counts.get(look, 0) for look in ("completed", "skipped", "failed"))
        rate = streams.rate(done / self.seconds) if done and not resumed else ""
        return ", ".join(filter(None, [rate, streams.HOLDS_BACK * self.holds_back]))

    def notable(self) -> Iterator[NodeRun]:
        """A few parts for each class of error, a few under way, and those that were retried."""
        seen: Counter[object] = Counter()
        for part in self._looking("failed"):
            seen[kind := part.error and part.error.type] += 1
            if seen[kind] <= _FEW:
                yield part
        yield from islice(self._looking("running"), _FEW)
        yield from self._retried

    def _looking(self, wanted: str) -> Iterator[NodeRun]:
        return (self.parts[at] for at, look in enumerate(self.looks) if look == wanted)


class RunSummary:
    """A run, read once, so that all parts of a picture agree while the run goes on."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.header = header = run.journal.header()
        self.status = header.status
        self.nodes = run.nodes
        self.shape = {name: node.info for name, node in self.nodes.items()}
        entries = run.journal.entries()
        self.began = header.started_at or header.created_at
        if self.status is _CRASHED:
            # Its last entry says when the crash was noticed, and the one before when it last lived.
            stages = (node for node in self.nodes.values() if isinstance(node, StageRun))
            lived = [*entries[-2:-1], *(it for s in stages for it in s.log.entries(s.id))]
            self.now = max([self.began, *(entry.at for entry in lived)])
        else:
            last = max(self.began, entries[-1].at if entries else 0)
            self.now = max(last, (header.ended_at or 0) if self.status.ended else time.time())
        self.ending = _ENDINGS.get(self.status, "")
        if header.awaits_recovery:
            self.ending += " A server, or `flowkit wake`, will replay it if that needs no decision."
        unfinished = self.status.ended and not self.status.ok and header.resolved != "replayed"
        self.resumable = unfinished and not header.parent
        self._summaries: dict[Fold, NodeSummary] = {}

    def summary_of(self, fold: Fold) -> NodeSummary:
        if fold not in self._summaries:
            self._summaries[fold] = NodeSummary(
                [self.nodes[name] for name in fold], self.now, holds_back=fold[0] in self._slowest
            )
        return self._summaries[fold]

    @cached_property
    def _slowest(self) -> set[str | None]:
        """The stage of each stream that holds the others back."""
        sources: dict[str, str] = {}
        stages: dict[str, dict[str, StageRun]] = defaultdict(dict)
        for name, node in self.nodes.items():
            if isinstance(node, StageRun):
                source = sources[name] = sources.get(node.info.feed or "", name)
                stages[source][name] = node
        return {
            streams.bottleneck({name: node.busy / seconds for name, node in stream.items()})
            for stream in stages.values()
            if (seconds := _seconds(list(stream.values()), self.now))
        }

    @cached_property
    def folds(self) -> list[Fold]:
        return list(map(self.led, folds_of(self.shape)))

    def led(self, fold: Fold) -> Fold:
        """With the node that gives the box its look in front, where it also names the box."""

        def rank(name: str) -> tuple[int, bool]:
            return LOOKS.index(look_of(self.nodes[name])), self.shape[name].tolerated

        return tuple(sorted(fold, key=rank))

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self.run)

    @cached_property
    def misses(self) -> list[NodeRun]:
        """The nodes that missed the cache, in whole or in part. Each one's `reason` says why."""
        asked = {entry.node for entry in self.run.journal.entries() if type(entry) is LookedUp}
        nodes = (node for name, node in self.nodes.items() if name in asked)
        return [node for node in nodes if node.status is COMPLETED and node.reason]

    @cached_property
    def waits(self) -> list[WaitSummary]:
        return [WaitSummary(self.run, wait) for wait in self.run.waits]

    @property
    def took(self) -> str:
        if self.status is _CRASHED and self.header.started_at:
            return f"at least {duration(self.now - self.began)}"
        return duration(seconds_of(self.header))

    @cached_property
    def counts(self) -> dict[str, int]:
        counts = Counter(map(look_of, self.nodes.values()))
        return {look: counts[look] for look in LOOKS if look in counts}

    def child(self, node: NodeRun) -> RunSummary | None:
        """The child run that the node started in this run; one that a replay reused is not."""
        return RunSummary(run) if node.last(Spawned) and (run := self.run.child(node)) else None
