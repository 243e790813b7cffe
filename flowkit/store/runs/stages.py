"""Writes a run's stages. Each has a log of batches, which is compacted as it grows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam

from flowkit.model.journal import Entry, NodeEntry
from flowkit.model.stages import StageLogs
from flowkit.store.backends.backend import Backend, slices
from flowkit.store.codec.entries import pack_entries
from flowkit.store.codec.records import RecordWriter
from flowkit.store.codec.values import Stored, saver_of
from flowkit.store.schema import stage_batches

_LEAST_GROWTH = 512
"""In entries. A log may also grow by its own length, so compacting costs linear time in all."""
_BYTES_AN_ENTRY = 1 << 12
"""So many bytes of values count as one more entry."""

_ADD = stage_batches.insert()
_DROP = stage_batches.delete().where(
    stage_batches.c.run == bindparam("number"), stage_batches.c.node == bindparam("stage")
)


@dataclass(slots=True)
class _StoredLog:
    batches: int = 0
    room: int = _LEAST_GROWTH
    """By how many entries it may grow before it is compacted."""
    keys: set[str] = field(default_factory=set)
    """Those of this run's values that it names."""


class StageWriter:
    """Also deletes each of the run's values that no log names any more."""

    def __init__(self, backend: Backend, run_id: str, stages: Iterable[str]) -> None:
        self._backend = backend
        self._run_id = run_id
        self._logs = StageLogs.of(stages)
        self._stored = {node: _StoredLog() for node in self._logs}
        self._lasting: set[str] = set()
        """The keys that the run's other entries name."""
        self._dropped_keys: set[str] = set()
        self._compacted: list[str] = []
        self._rows: list[dict[str, Any]] = []

    def take(self, entries: Sequence[Entry], writer: RecordWriter, *, last: bool) -> list[Entry]:
        """Prepares what these entries add to the logs, and gives those that are no stage's."""
        rest, new = self._logs.take(entries)
        self._lasting.update(key for key, _ in self._own(rest))
        for node, stored in self._stored.items():
            added = new[node]
            for key, size in self._own(added):
                stored.keys.add(key)
                stored.room -= size // _BYTES_AN_ENTRY
            stored.room -= len(added)
            if stored.room < 0 or last:
                self._compact(node, writer)
            elif added:
                self._append(node, added, writer)
        return rest

    def _append(self, node: str, entries: Sequence[NodeEntry], writer: RecordWriter) -> None:
        stored, packet = self._stored[node], pack_entries(writer, entries)
        self._rows.append({"node": node, "position": stored.batches, "packet": packet})
        stored.batches += 1

    def _compact(self, node: str, writer: RecordWriter) -> None:
        entries = self._logs[node].entries(node)
        keys = {key for key, _ in self._own(entries)}
        self._dropped_keys |= self._stored[node].keys - keys
        self._stored[node] = _StoredLog(0, max(_LEAST_GROWTH, len(entries)), keys)
        self._compacted.append(node)
        for some in slices(entries):
            self._append(node, some, writer)

    def _own(self, entries: Sequence[Entry]) -> Iterator[tuple[str, int]]:
        for entry in entries:
            value: Any = getattr(entry, "value", None)
            key = value.key if type(value) is Stored and not value.is_cached else None
            if key and saver_of(key) == self._run_id:
                yield key, value.size

    def write(self, connection: Connection, number: int) -> None:
        for node in self._compacted:
            connection.execute(_DROP, {"number": number, "stage": node})
        if self._rows:
            connection.execute(_ADD, [{"run": number, **row} for row in self._rows])
        self._compacted, self._rows = [], []

    def collect_garbage(self) -> None:
        """After a commit."""
        if not self._dropped_keys:
            return
        dropped, self._dropped_keys = self._dropped_keys - self._lasting, set()
        for stored in self._stored.values():
            dropped = dropped - stored.keys
        self._backend.delete_values(list(dropped))
