"""A running run's hold on its store: the only way to write its records."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Connection, bindparam, select

from flowkit.model.errors import ReplayError
from flowkit.model.journal import (
    Entry,
    Header,
    NodeInfo,
    Notes,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
)
from flowkit.model.policies import OVERLAP_SECONDS
from flowkit.model.status import RunStatus
from flowkit.model.values import ValueRef
from flowkit.store.codec import values
from flowkit.store.codec.entries import pack_entries
from flowkit.store.codec.graphs import pack_graph, pack_notes
from flowkit.store.codec.headers import row_of
from flowkit.store.codec.records import RecordWriter
from flowkit.store.runs import endings
from flowkit.store.runs.owner import Hold
from flowkit.store.runs.stages import StageWriter
from flowkit.store.runs.turns import inherit, is_awaited
from flowkit.store.schema import (
    active,
    batches,
    graphs,
    runs,
    stage_batches,
    suspended,
    to_recover,
    unclaimed,
)

LINEAGE = "lineage"
"""Beginning a replay excludes pruning, which might take what the replay is about to borrow."""

_RELEASE_SECONDS = 2
_THIS = runs.c.id == bindparam("run_id")
_ADD_RUN = runs.insert().inline()
_ADD_GRAPH = graphs.insert().inline()
_NOTE = graphs.update().where(graphs.c.run == bindparam("number"))
_ADD_BATCH = batches.insert()
_DROP_GRAPH, _DROP_BATCHES, _DROP_STAGES = (
    table.delete().where(table.c.run == bindparam("number"))
    for table in (graphs, batches, stage_batches)
)
_UPDATE = runs.update().where(_THIS)
_OWNED = runs.c.owner == bindparam("token")
_ADMIT = _UPDATE.where(_OWNED, runs.c.ended_at.is_(None)).values(active=True)
_RUN = select(runs.c.number, runs.c.owner).where(_THIS)
_REPLAY = select(runs.c.id).where(runs.c.replay_of == bindparam("run_id"))
_FREE = (
    select(runs).where(_THIS, unclaimed | (suspended & runs.c.owner.is_(None))).with_for_update()
)
_TO_RECOVER = select(runs.c.recoveries).where(_THIS, to_recover)
_DUE_NOW = runs.update().where(_THIS, suspended, runs.c.signalled).values(due_at=0)
_ACTIVE = select(runs.c.owner, runs.c.ended_at).where(runs.c.dag_id == bindparam("dag_id"), active)


class Lease(Hold):
    """Failures are `StoreError`s. Many threads call `save`; one at a time calls `commit`.

    Closing it gives up the run, which is crashed unless it has ended, or is queued or suspended.
    """

    holds_slot = False
    """Its run's end frees no slot until the lease is closed, since some of its work is alive."""
    may_be_recovered = False
    """Its process is shutting down, and has cut short nothing that may not be tried again."""
    overlaps = False
    """It was given a slot only because those that have them ended long ago. It must not run."""
    along_with_ok_end: Callable[[RunEnded], Callable[[Connection], None] | None] | None = None
    """Gives a change that must be in the same commit. That may still add to the entry."""
    _number: int | None = None
    _dag_id = ""
    _is_child = False
    _replay_of: str | None = None
    _claimed = _woken = False
    _position = 0
    _stages: StageWriter | None = None
    _ended = False

    def begin(
        self,
        header: Header,
        shape: Mapping[str, NodeInfo],
        output: Any,
        entries: Sequence[Entry],
        notes: Notes | None,
    ) -> None:
        """Stores a new run as queued, in one transaction."""
        backend = self.owner.backend
        writer = RecordWriter(backend, self.name)
        self._dag_id, self._is_child = header.dag_id, header.parent is not None
        self._replay_of = header.replay_of
        if header.replay_of:
            self._await_release(header.replay_of)
        with backend.writing(exclusive=header.replay_of and LINEAGE) as connection:
            if header.replay_of:
                self._check_replayable(connection, header.replay_of)
            # Large parameters are saved in here, so that prune never finds them without a run.
            connection.execute(_ADD_RUN, {**row_of(writer, header), "owner": self.owner.token})
            self._number = connection.scalar(_RUN, {"run_id": self.name})
            if header.replay_of:
                self._take_over(connection, header.replay_of)
            self._write_start(connection, writer, shape, output, entries, notes)
        writer.committed()

    def _await_release(self, run_id: str) -> None:
        """A process lets go of a run a moment after its end, or when its last attempt is over."""
        backend, deadline = self.owner.backend, time.monotonic() + _RELEASE_SECONDS
        while True:
            token = next((run.owner for run in backend.read(_RUN, run_id=run_id)), None)
            if token is None or token == self.owner.token or not backend.is_locked(token):
                return
            if time.monotonic() > deadline:
                raise ReplayError(
                    f"An attempt of run {run_id} is still running in the process that gave it up. "
                    "Wait for it, or end that process."
                )
            time.sleep(0.02)

    def _check_replayable(self, connection: Connection, run_id: str) -> None:
        if not connection.scalar(_RUN, {"run_id": run_id}):
            location = self.owner.backend.location
            raise ReplayError(f"Run {run_id} is no longer in the store at {location}.")
        if other := connection.scalar(_REPLAY, {"run_id": run_id}):
            raise ReplayError(f"A replay of run {run_id} has just begun: run {other}.")

    def _take_over(self, connection: Connection, run_id: str) -> None:
        """What the run had read of its states, and its count of recoveries."""
        if not self._is_child:
            inherit(connection, run_id, self.name)
        if crashed := connection.execute(_TO_RECOVER, {"run_id": run_id}).first():
            connection.execute(_UPDATE, {"run_id": run_id, "recovery": "replayed"})
            self._update(connection, recoveries=crashed.recoveries)

    def _update(self, connection: Connection, **changes: Any) -> None:
        connection.execute(_UPDATE, {"run_id": self.name, **changes})

    def claim(self, max_active: int | None, due_by: float | None) -> bool:
        """Takes a run that is queued or was let go, and its turn."""
        with self.owner.backend.writing(exclusive="turns") as connection:
            if not (run := connection.execute(_FREE, {"run_id": self.name}).first()):
                return False
            if due_by is not None and (run.due_at is None or run.due_at > due_by):
                return False  # Another process has been at it.
            self._dag_id = run.dag_id
            if max_active and not run.active and not self._has_room(connection, max_active):
                return False
            self._is_child, self._woken = run.parent is not None, run.due_at is not None
            changes = {"owner": self.owner.token, "active": not self._is_child, "signalled": None}
            self._update(connection, recoveries=run.recoveries or 0, **changes)
            self._number, self._replay_of, self._claimed = run.number, run.replay_of, True
            if self._woken:
                self._position = endings.next_position(connection, run.number)
        return True

    def admit(self, max_active: int) -> bool:
        """Takes this queued run's turn, if fewer than `max_active` of its DAG are running."""
        with self.owner.backend.writing(exclusive="turns") as connection:
            if room := self._has_room(connection, max_active):
                connection.execute(_ADMIT, {"run_id": self.name, "token": self.owner.token})
        return room

    def _has_room(self, connection: Connection, max_active: int) -> bool:
        backend, ends = self.owner.backend, defaultdict(list)
        for token, ended_at in connection.execute(_ACTIVE, {"dag_id": self._dag_id}).all():
            ends[token].append(math.inf if ended_at is None else ended_at)
        for token in list(ends):
            if token not in (None, self.owner.token) and not backend.is_locked(token):
                endings.disown(backend, connection, runs.c.owner == token)
                return self._has_room(connection, max_active)
        if len(holders := list(chain.from_iterable(ends.values()))) < max_active:
            return True
        if is_awaited(connection, self._dag_id, self.name):
            return True  # It borrows the slot of a run that cannot go on before it has ended.
        self.overlaps = max(holders) + OVERLAP_SECONDS < time.time()
        return self.overlaps

    def save(self, value: Any) -> ValueRef:
        """Encodes a value now, so that later changes to it are not stored.

        The result has `live` set, and drops it on `release` if the value is large. One that
        cannot be encoded gives an `Unsaved`, with `live` set.
        """
        return values.save(self.owner.backend, self.name, value, shown=False)

    def describe(
        self,
        shape: Mapping[str, NodeInfo],
        output: Any,
        entries: Sequence[Entry] = (),
        notes: Notes | None = None,
    ) -> None:
        """Gives a claimed run its graph and first entries, in place of any from before it waited.

        A run that this lease began has them already. One that is woken keeps its entries.
        """
        if not self._claimed:
            return
        writer = RecordWriter(self.owner.backend, self.name)
        drops = [_DROP_BATCHES, _DROP_STAGES]
        if self._woken:
            drops = [_DROP_STAGES.where(stage_batches.c.node.in_(_stages_of(shape)))]
        with self.owner.lock.writing(sync=False) as connection:
            for drop in (_DROP_GRAPH, *drops):
                connection.execute(drop, {"number": self._number})
            self._write_start(connection, writer, shape, output, entries, notes)
        writer.committed()

    def _write_start(
        self,
        connection: Connection,
        writer: RecordWriter,
        shape: Mapping[str, NodeInfo],
        output: Any,
        entries: Sequence[Entry],
        notes: Notes | None,
    ) -> None:
        assert self._number is not None
        packet, noted = pack_graph(writer, shape, output), pack_notes(writer, notes or Notes())
        connection.execute(_ADD_GRAPH, {"run": self._number, "packet": packet, "notes": noted})
        if stages := _stages_of(shape):
            self._stages = StageWriter(self.owner.backend, self.name, stages)
            entries = self._stages.take(entries, writer, last=False)
            self._stages.write(connection, self._number)
        if entries:
            self._add_batch(connection, pack_entries(writer, entries))
        self._position += bool(entries)
        writer.write(connection)

    def _add_batch(self, connection: Connection, packet: bytes) -> None:
        row = {"run": self._number, "position": self._position, "packet": packet}
        connection.execute(_ADD_BATCH, row)

    def note(self, notes: Notes) -> None:
        """Replaces the notes with which the run began."""
        packet = pack_notes(RecordWriter(self.owner.backend, self.name), notes)
        with self.owner.lock.writing(sync=False) as connection:
            connection.execute(_NOTE, {"number": self._number, "notes": packet})

    def commit(self, entries: Sequence[Entry], *, sync: bool) -> None:
        """Appends the entries in one transaction, which with `sync` outlasts a power cut.

        The entries of the run itself also update the header. A value is a `ValueRef`, perhaps of an
        earlier run, or `ABSENT`, or else a plain one still to be saved.
        """
        assert self._number is not None
        writer = RecordWriter(self.owner.backend, self.name)
        end = entries[-1] if entries and type(entries[-1]) is RunEnded else None
        if stages := self._stages:
            entries = stages.take(entries, writer, last=end is not None)
        prepare = self.along_with_ok_end
        change = prepare(end) if end and end.status.ok and prepare else None
        packet = b"" if change else pack_entries(writer, entries)
        changes = self._changes(entries)
        if sync or changes or stages or writer.unwritten or writer.borrowed:
            suspends = changes.get("due_at") is not None
            # A run that has been reported as ended must not later turn out to have crashed.
            must_last = change or suspends or (end and self.owner.backend.fails_alone)
            with self.owner.lock.writing(sync=sync or bool(must_last)) as connection:
                if change:
                    change(connection)
                    packet = pack_entries(writer, entries)
                if entries:
                    self._add_batch(connection, packet)
                if stages:
                    stages.write(connection, self._number)
                writer.write(connection)
                if changes:
                    self._update(connection, **changes)
                if suspends:
                    connection.execute(_DUE_NOW, {"run_id": self.name})
                if end:
                    self._end(connection, end.status)
            writer.committed()
            self._ended = end is not None
            if stages:
                stages.collect_garbage()
        else:
            self.owner.lock.append(self._number, self._position, packet)
        self._position += bool(entries)

    def _end(self, connection: Connection, status: RunStatus) -> None:
        if self.may_be_recovered and status is RunStatus.CRASHED:
            endings.ask_for_recovery(connection, self.name)
        if self._woken:
            endings.end_children(self.owner.backend, connection, self.name, RunStatus.CANCELLED)
        if self._replay_of and status.ok:
            endings.resolve(connection, runs.c.id == self._replay_of, "replayed")

    def _changes(self, entries: Sequence[Entry]) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        for entry in entries:
            if type(entry) is RunStarted:
                changes.update(
                    status=RunStatus.RUNNING, started_at=entry.at, active=not self._is_child
                )
            elif type(entry) is RunSuspended:
                due_at = math.inf if entry.until is None else entry.until
                changes.update(status=entry.status, due_at=None if entry.holding else due_at)
                if entry.status is RunStatus.WAITING:
                    changes.update(active=False)
            elif type(entry) is RunResumed:
                changes.update(status=RunStatus.RUNNING, due_at=None, active=not self._is_child)
                changes.update(false_starts=None)
            elif type(entry) is RunEnded:
                changes.update(status=entry.status, ended_at=entry.at, due_at=None)
                if not self.holds_slot:
                    changes.update(active=False)
        return changes

    def give_up(self, connection: Connection) -> None:
        self._cancelled = self._lost = self.along_with_ok_end = None
        self.awaited.clear()
        if self._ended:
            self._update(connection, owner=None, active=False)
        elif self._number is not None:
            mine = (runs.c.id == self.name) & (runs.c.owner == self.owner.token)
            endings.disown(self.owner.backend, connection, mine, died=False)


def _stages_of(shape: Mapping[str, NodeInfo]) -> list[str]:
    return [node for node, info in shape.items() if info.stage]
