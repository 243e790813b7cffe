"""A whole run, read from its journal."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Self

from flowkit.model.arguments import fill
from flowkit.model.checks import suggest
from flowkit.model.errors import NoValue
from flowkit.model.events import Event, event_of
from flowkit.model.failure import ErrorRecord
from flowkit.model.hints import replay_hint
from flowkit.model.intervals import Interval
from flowkit.model.journal import Awaiting, Entry, Expanded, Journal, NodeEntry, RunEnded
from flowkit.model.noderun import Attempt, NodeRun, moment
from flowkit.model.stagerun import StageRun
from flowkit.model.status import CANCELLED, COMPLETED, FAILED, RUNNING, Resolution, RunStatus
from flowkit.model.values import ABSENT, Unsaved, value_of
from flowkit.model.waits import Wait

_ByNode = dict[str, list[NodeEntry]]


class RunRecord:
    """The facts of one run. Until it has ended, each read gives the present state."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._nodes: tuple[tuple[int, bool], dict[str, NodeRun]] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.dag_id}: {self.status}>"

    @property
    def id(self) -> str:
        return self.journal.header().id

    @property
    def dag_id(self) -> str:
        return self.journal.header().dag_id

    @property
    def status(self) -> RunStatus:
        return self.journal.header().status

    @property
    def ok(self) -> bool:
        """Whether it is `completed` or `completed-with-errors`."""
        return self.status.ok

    @property
    def params(self) -> dict[str, Any]:
        """Its parameters. From a store, those that were not saved, like secrets, are left out."""
        return {
            name: value_of(kept)
            for name, kept in self.journal.header().params.items()
            if not (isinstance(kept, Unsaved) and kept.live is ABSENT)
        }

    @property
    def logical_time(self) -> datetime:
        return self.journal.header().logical_time

    @property
    def interval(self) -> Interval | None:
        """What `interval()` gives it; `None` if its DAG has no schedule."""
        return tick.interval if (tick := self.journal.header().tick) else None

    @property
    def started_at(self) -> datetime | None:
        return None if (at := self.journal.header().started_at) is None else moment(at)

    @property
    def ended_at(self) -> datetime | None:
        return None if (at := self.journal.header().ended_at) is None else moment(at)

    @property
    def replay_of(self) -> str | None:
        """The id of the run that this one continues."""
        return self.journal.header().replay_of

    @property
    def error(self) -> ErrorRecord | None:
        """A failure that is no node's: of tracing the body, of the output, or of the store."""
        entries = self.journal.entries()
        return entries[-1].error if entries and isinstance(entries[-1], RunEnded) else None

    @property
    def unset_state(self) -> Mapping[str, str]:
        """For each `State` that it did not set although it ended ok, why not."""
        last = entries[-1] if (entries := self.journal.entries()) else None
        return last.unset_state or {} if isinstance(last, RunEnded) else {}

    @property
    def events(self) -> list[Event]:
        """What happened, in order."""
        header = self.journal.header()
        return [event for entry in self.journal.entries() if (event := event_of(entry, header))]

    @property
    def nodes(self) -> Mapping[str, NodeRun]:
        """Its nodes by id, upstreams first."""
        over = self.status.ended
        entries = self.journal.entries()
        version = (len(entries), over)
        if self._nodes is None or self._nodes[0] != version:
            self._nodes = version, _node_runs(self.journal, entries[: version[0]], over)
        return self._nodes[1]

    @property
    def waits(self) -> list[Wait]:
        """The signals and pauses that it is waiting for now, its children's too."""
        return list(_open_waits(self))

    @property
    def output(self) -> Any:
        """What the body returned, with values for its handles; `None` unless the run is ok."""
        if not self.ok:
            return None
        return fill(self.journal.output(), self._input)

    def _input(self, node_id: str) -> Any:
        node = self.nodes.get(node_id)
        return ABSENT if node is None or node.kept is ABSENT else node.value

    def node(self, name: str) -> NodeRun:
        """The node or item with this name, like `load`, `fetch[3]` or `child/load`."""
        head, _, rest = name.partition("/")
        indexed = re.fullmatch(r"(.*)\[(\d{1,12})\]", head)
        nodes = self.nodes
        node = nodes.get(indexed[1] if indexed else head)
        if node and indexed:
            is_stage, node = node.info.stage, node.item_at(int(indexed[2]))
            if is_stage and not node:
                raise NoValue(f"{head} is no longer on record: a stream keeps few elements.")
        if node and not rest:
            return node
        if node and (child := self.child(node)):
            return child.node(rest)
        raise NoValue(f"{self.dag_id} has no node {name!r}. {suggest(head, nodes)}")

    def child(self, node: NodeRun) -> Self | None:
        """The run that a child DAG's node started."""
        return type(self)(self.journal.child(node.child_id)) if node.child_id else None

    def __getitem__(self, name: str) -> Any:
        node = self.node(name)
        if node.status is COMPLETED or (node.info.tolerated and node.kept is not ABSENT):
            return node.value
        why = node.error or node.reason
        raise NoValue(f"{name} has no value: it is {node.status}{f' ({why})' if why else ''}.")

    def setbacks(self, *, tolerated: bool = True) -> Iterator[tuple[str, NodeRun]]:
        """The nodes and items, children's too, that failed or were stopped part-way, by name."""
        for node in self.nodes.values():
            if not _set_back(node) or (node.info.tolerated and not tolerated):
                continue
            for part in list(filter(_set_back, node.lazy_items)) or [node]:
                child = self.child(part) if part.started_at else None
                inner = list(child.setbacks(tolerated=tolerated)) if child else []
                yield from ((f"{part.id}/{name}", found) for name, found in inner)
                # A child's node has an error of its own if its run could not be resumed.
                if not inner or (part.error and part.error.type != "RunFailed"):
                    yield part.id, part

    def failures(self) -> list[tuple[str, NodeRun]]:
        """The untolerated failures among the setbacks, earliest first."""
        failed = [pair for pair in self.setbacks(tolerated=False) if pair[1].status is FAILED]
        return sorted(failed, key=lambda pair: pair[1].entries[-1].at)

    @property
    def first_error(self) -> ErrorRecord | None:
        """What made the run fail."""
        return self.error or next((node.error for _, node in self.failures()), None)

    @property
    def replay_hint(self) -> str:
        """The command, or else the call, that resumes this run."""
        return replay_hint(self.journal)


def by_node(entries: Iterable[Entry]) -> tuple[_ByNode, _ByNode]:
    """Each node's own entries, and those of the items that it has now."""
    own: _ByNode = defaultdict(list)
    items: _ByNode = defaultdict(list)
    for entry in entries:
        if isinstance(entry, NodeEntry):
            (own if entry.item is None else items)[entry.node].append(entry)
            if type(entry) is Expanded:
                items.pop(entry.node, None)
    return own, items


def _node_runs(journal: Journal, entries: Sequence[Entry], over: bool) -> dict[str, NodeRun]:
    own, items = by_node(entries)
    return {
        id: StageRun(info, own.get(id, ()), over, partial(journal.stage_entries, id))
        if info.stage
        else NodeRun(info, own.get(id, ()), over, items.get(id, ()))
        for id, info in journal.shape().items()
    }


def _open_waits(run: RunRecord, prefix: str = "") -> Iterator[Wait]:
    for node in () if run.status.ended else run.nodes.values():
        if node.status is not RUNNING:
            continue
        if awaiting := node.last(Awaiting):
            until = None if awaiting.until is None else moment(awaiting.until)
            yield Wait(prefix + node.id, until, node)
        for part in (node, *node.items) if node.info.kind == "child" else ():
            if part.status is RUNNING and (child := run.child(part)):
                yield from _open_waits(child, f"{prefix}{part.id}/")


def _set_back(node: NodeRun) -> bool:
    return node.status is FAILED or (node.status is CANCELLED and node.started_at is not None)


@dataclass(frozen=True)
class DeadLetter:
    """The report of a run that ended `exhausted`, `failed`, `timed-out` or `crashed`.

    A child DAG's failure is in its parent's letter. A letter goes when its run is pruned. Replaying
    or dismissing it resolves all the letters in its line of replays, and a dismissed one is owed to
    no handler.
    """

    run_id: str
    dag_id: str
    status: RunStatus
    params: dict[str, Any]
    """From a store, a parameter that needs unpickling is given as text; a secret is left out."""
    failures: dict[str, list[Attempt]]
    """All the attempts of each node that failed or was stopped part-way."""
    replay_hint: str
    error: ErrorRecord | None = None
    """The first error, which may be no node's."""
    summary: str = ""
    """What happened, in the words of `RunFailed`."""
    in_doubt: tuple[str, ...] = ()
    """Those of the `failures` that may have taken effect."""
    resolved: Resolution | None = None
    """`"replayed"` once a replay has ended ok, or `"dismissed"`. Until then the letter is open."""
