"""The journal of a run as its store has it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from sqlalchemy import Executable, bindparam, select

from flowkit.model.errors import UnknownRun
from flowkit.model.journal import (
    Answers,
    Entry,
    Header,
    Journal,
    NodeEntry,
    NodeInfo,
    Notes,
    RunEnded,
    RunResumed,
)
from flowkit.model.status import RunStatus
from flowkit.store.backends.backend import Backend
from flowkit.store.codec.entries import unpack_entries
from flowkit.store.codec.graphs import load_output, unpack_graph, unpack_notes
from flowkit.store.codec.headers import header_of
from flowkit.store.codec.records import RecordReader, damaged
from flowkit.store.runs import signals
from flowkit.store.schema import batches, graphs, runs, stage_batches

_ROW = select(runs).where(runs.c.id == bindparam("id"))
_GRAPH = select(graphs.c.packet).join(runs).where(runs.c.id == bindparam("id"))
_NOTES = select(graphs.c.notes).join(runs).where(runs.c.id == bindparam("id"))
_BATCHES = (
    select(batches.c.position, batches.c.packet)
    .join(runs, runs.c.number == batches.c.run)
    .where(runs.c.id == bindparam("id"), batches.c.position >= bindparam("first"))
    .order_by(batches.c.position)
)
_STAGE_BATCHES = (
    select(stage_batches.c.position, stage_batches.c.packet)
    .join(runs, runs.c.number == stage_batches.c.run)
    .where(runs.c.id == bindparam("id"), stage_batches.c.node == bindparam("node"))
    .order_by(stage_batches.c.position)
)


class Source(Protocol):
    """What a journal needs of the `Database` that it came from."""

    backend: Backend
    location: str

    def journal(self, run_id: str) -> Journal: ...

    def as_if_ended(self, run_id: str) -> Journal: ...

    def settle(self, token: str | None) -> bool: ...


class StoredJournal(Journal):
    """Each part is read when it is first asked for, and again only while it can still change."""

    def __init__(self, database: Source, row: Any) -> None:
        self.database = database
        self.location = database.location
        self._backend = database.backend
        self._row = row
        self._header: Header | None = None
        self._graph: tuple[Mapping[str, NodeInfo], Any] | None = None
        self._entries: list[Entry] = []
        self._batches_read = 0
        self._reading = threading.Lock()

    def header(self) -> Header:
        return self._stored_header()

    def _stored_header(self) -> Header:
        if self._row.ended_at is None:
            self._row = self._current_row()
            if self._row.ended_at is None and self.database.settle(self._row.owner):
                self._row = self._current_row()
            self._header = None
        header = self._header = self._header or header_of(self._backend, self._row)
        return header

    def shape(self) -> Mapping[str, NodeInfo]:
        return self._read_graph()[0]

    def notes(self) -> Notes:
        data = next((row.notes for row in self._backend.read(_NOTES, id=self._row.id)), None)
        return unpack_notes(RecordReader(self._backend, self._row.id, data)) if data else Notes()

    def answers(self) -> Answers:
        return signals.read(self._backend, self._row.id)

    def output(self) -> Any:
        return load_output(kept) if (kept := self._read_graph()[1]) else None

    def entries(self) -> Sequence[Entry]:
        if self._is_whole():
            return self._entries
        ended = self._stored_header().status.ended
        with self._reading:
            for new in self._batches(_BATCHES, self._batches_read):
                self._entries += new
                if self._graph and RunResumed in map(type, new):  # Its body was traced anew.
                    self._graph = None
                self._batches_read += 1
        if ended and not self._is_whole():
            self._current_row()
            raise damaged(self._backend, self._row.id)
        return self._entries

    def stage_entries(self, node: str) -> Sequence[NodeEntry]:
        found = self._batches(_STAGE_BATCHES, 0, node=node)
        return [entry for batch in found for entry in batch if isinstance(entry, NodeEntry)]

    def child(self, run_id: str) -> Journal:
        return self.database.journal(run_id)

    def _batches(self, query: Executable, first: int, **values: Any) -> Iterator[list[Entry]]:
        backend, run_id = self._backend, self._row.id
        rows = backend.read(query, id=run_id, first=first, **values)
        for expected, (position, packet) in enumerate(rows, first):
            if position != expected:
                raise damaged(backend, run_id)
            yield unpack_entries(RecordReader(backend, run_id, packet))

    def _is_whole(self) -> bool:
        return bool(self._entries) and type(self._entries[-1]) is RunEnded

    def _current_row(self) -> Any:
        if rows := self._backend.read(_ROW, id=self._row.id):
            return rows[0]
        raise UnknownRun(f"Run {self._row.id} is no longer in the store at {self.location}.")

    def _read_graph(self) -> tuple[Mapping[str, NodeInfo], Any]:
        if self._graph is None:
            if not (found := self._backend.read(_GRAPH, id=self._row.id)):
                self._current_row()
                return {}, None
            self._graph = unpack_graph(RecordReader(self._backend, self._row.id, found[0].packet))
        return self._graph


class AsIfEnded(StoredJournal):
    """A run that is queued or suspended, as the planner needs to see it."""

    def __init__(self, database: Source, row: Any) -> None:
        super().__init__(database, row)
        self._as_ended = replace(self._stored_header(), status=RunStatus.CRASHED)
        self.unended = "queued" if self._as_ended.started_at is None else "suspended"

    def header(self) -> Header:
        return self._as_ended

    def child(self, run_id: str) -> Journal:
        child = super().child(run_id)
        is_suspended = self.unended == "suspended" and not child.header().status.ended
        return self.database.as_if_ended(run_id) if is_suspended else child
