"""An open store."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, bindparam, exists, func, select

from flowkit.model.errors import ParamError, StoreError, UnknownRun
from flowkit.model.journal import (
    Answered,
    Ended,
    Entry,
    Expanded,
    Header,
    Journal,
    NodeInfo,
    Notes,
    Started,
)
from flowkit.model.status import RunStatus
from flowkit.store.backends.backend import Backend
from flowkit.store.cache import StoredCache
from flowkit.store.codec.headers import row_of
from flowkit.store.codec.records import RecordWriter
from flowkit.store.runs import endings, signals
from flowkit.store.runs.journal import AsIfEnded, StoredJournal
from flowkit.store.runs.lease import Lease
from flowkit.store.runs.owner import Hold, NamedLock, Owner
from flowkit.store.schema import line_of, listed, ok, runs

H = TypeVar("H", bound=Hold)
_Span = tuple[float | None, float | None]
"""The earliest and the latest time at which a run was made."""
_PAGE = 500

_FROM = select(runs).where(runs.c.id >= bindparam("start")).order_by(runs.c.id).limit(3)
_OWNERS = select(runs.c.owner).where(runs.c.owner.is_not(None)).distinct()
_THIS = runs.c.id == bindparam("id")
# A replay is stored after the run that it continues, so the newest has the highest number.
_LAST = select(func.max(line_of(_THIS, back=False).c.number))
_FIRST = select(func.min(line_of(_THIS, back=True).c.number))
_NEWEST = select(runs).where(runs.c.number == _LAST.scalar_subquery())
_OLDEST = select(runs).where(runs.c.number == _FIRST.scalar_subquery())


class Database:
    """Each journal that it returns has it as its `database` attribute."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.location = backend.location
        """Fit to be shown: an absolute folder, or a URL without its password."""
        self.reading, self.read = backend.reading, backend.read
        self.writing, self.write = backend.writing, backend.write
        self.insert, self.insert_new = backend.insert, backend.insert_new
        self.cache = StoredCache(backend)
        self._owner: Owner | None = None
        self._guard = threading.Lock()

    def __repr__(self) -> str:
        return f"<Database {self.location}>"

    def begin(
        self,
        header: Header,
        shape: Mapping[str, NodeInfo],
        output: Any,
        entries: Sequence[Entry],
        notes: Notes | None = None,
    ) -> Lease:
        """Stores a new run as queued and as this process's, all in one transaction.

        The header's parameters are plain values, and are left as they are.

        Raises:
            ReplayError: `replay_of` already has a replay, or another process still holds it.
        """
        lease = Lease(header.id)
        self._take(lease, lambda: lease.begin(header, shape, output, entries, notes))
        return lease

    def enqueue(self, *headers: Header) -> None:
        """Stores runs, in this order, that belong to no process until one claims them."""
        writers = [RecordWriter(self.backend, header.id) for header in headers]
        with self.writing(sync=True) as connection:
            if rows := [{**row, "enqueued": True} for row in map(row_of, writers, headers)]:
                connection.execute(runs.insert(), rows)
            for writer in writers:
                writer.write(connection)

    def claim(
        self, run_id: str, max_active: int | None = None, due_by: float | None = None
    ) -> Lease | None:
        """Takes a run that no process has, unless `max_active` runs of its DAG are active."""
        lease = Lease(run_id)
        return self._take(lease, lambda: lease.claim(max_active, due_by))

    def lock(self, name: str) -> NamedLock | None:
        """Takes a lock that holds across threads and processes, unless someone has it."""
        lock = NamedLock(name)
        return self._take(lock, lock.take)

    def _take(self, hold: H, attempt: Callable[[], bool | None]) -> H | None:
        """The hold, unless the attempt to make it this process's returns false or raises."""
        with self._guard:
            while not (self._owner and self._owner.add(hold)):
                self._owner = Owner(self.backend)
            hold.owner = self._owner
        taken = False
        try:
            taken = attempt() is not False
        finally:
            if not taken:
                hold.close()
        return hold if taken else None

    def notice_crashes(self) -> None:
        """Marks as crashed every run whose process is gone."""
        for row in self.read(_OWNERS):
            self.settle(row.owner)

    def settle(self, token: str | None) -> bool:
        """If this owner is gone, takes its runs from it and says so."""
        own = self._owner
        if token is None or (own and own.vouches_for(token)) or self.backend.is_locked(token):
            return False
        with self.writing() as connection:
            endings.disown(self.backend, connection, runs.c.owner == token)
        return True

    def runs(
        self,
        dag: str | None = None,
        status: str | Iterable[str] | None = None,
        limit: int | None = None,
        before: str | None = None,
        *,
        between: _Span = (None, None),
    ) -> list[Journal]:
        """Runs that are no children, newest first, from the one that precedes `before`."""
        self.notice_crashes()
        where = self._filters(dag, before, between)
        return self._latest(where, [status] if isinstance(status, str) else status, limit)

    def letters(
        self,
        dag: str | None = None,
        limit: int | None = None,
        before: str | None = None,
        *,
        between: _Span = (None, None),
        resolved: bool = False,
        newest_only: bool = False,
    ) -> list[Journal]:
        """Like `runs`, for those with an open dead letter, or with `resolved` any letter.

        `newest_only` leaves out a run whose replay has a letter too.
        """
        self.notice_crashes()
        dead = [status for status in RunStatus if status.dead]
        where = self._filters(dag, before, between)
        where.append(runs.c.recovery.is_distinct_from("replayed"))
        if not resolved:
            where.append(runs.c.resolved.is_(None))
        if newest_only:
            replay = runs.alias().c
            where.append(~exists().where(replay.replay_of == runs.c.id, replay.status.in_(dead)))
        return self._latest(where, dead, limit)

    def _filters(
        self, dag: str | None, before: str | None, between: _Span
    ) -> list[ColumnElement[bool]]:
        where = [] if dag is None else [runs.c.dag_id == dag]
        if before is not None:
            where.append(runs.c.number < self._row(before).number)
        for bound, holds in zip(between, (operator.ge, operator.le), strict=True):
            if bound is not None:
                where.append(holds(runs.c.created_at, bound))
        return where

    def dismiss(self, run_id: str) -> str:
        """Resolves the open letters in this run's line of replays, and returns its whole id."""
        header = self.journal(run_id).header()
        if header.parent:
            raise ParamError(f"Run {header.id} is a child. Dismiss its parent, {header.parent}.")
        if not header.status.dead:
            raise ParamError(f"Run {header.id} has no dead letter: it is {header.status}.")
        newest = self.newest(header.id).header().id
        with self.writing(sync=True) as connection:
            endings.resolve(connection, runs.c.id == newest, "dismissed")
        return header.id

    def latest(self, dag_id: str, source: str | None) -> Journal | None:
        """The latest run of this DAG that is no child."""
        found = self._latest([runs.c.dag_id == dag_id, runs.c.source == source], None, 1)
        return found[0] if found else None

    def _latest(
        self, where: list[ColumnElement[bool]], statuses: Iterable[str] | None, limit: int | None
    ) -> list[Journal]:
        query = select(runs).where(listed, *where).order_by(runs.c.number.desc()).limit(limit)
        # One query for each status walks an index. One for them all would sort every match.
        queries = [query.where(runs.c.status == status) for status in set(statuses or ())]
        with self.reading():
            rows = [*chain.from_iterable(map(self.read, [query] if statuses is None else queries))]
        rows.sort(key=lambda row: -row.number)
        return [StoredJournal(self, row) for row in rows[:limit]]

    def journal(self, run_id: str) -> Journal:
        """The run with this id, or the only one whose id begins so; else `UnknownRun`."""
        return StoredJournal(self, self._row(run_id))

    def as_if_ended(self, run_id: str) -> Journal:
        return AsIfEnded(self, self._row(run_id))

    def _row(self, start: str) -> Any:
        rows = [row for row in self.read(_FROM, start=start) if start and row.id.startswith(start)]
        if not rows:
            raise UnknownRun(f"There is no run {start!r} in the store at {self.location}.")
        if len(rows) > 1 and rows[0].id != start:
            ids = ", ".join(row.id for row in rows)
            raise UnknownRun(f"Several runs begin with {start!r}: {ids}. Give more of the id.")
        return rows[0]

    def newest(self, run_id: str) -> Journal:
        """The last in this run's line of replays, or the run itself."""
        with self.reading():
            [row] = self.read(_NEWEST, id=self._row(run_id).id)
        return StoredJournal(self, row)

    def later_ok_runs(self, run_id: str, *, same_tick: bool = False) -> Iterator[Journal]:
        """The ok runs of its DAG whose lines of replays began after its own, newest first."""
        row = self._row(run_id)
        began = self._first_of_line(row).number
        where = [runs.c.dag_id == row.dag_id, runs.c.source == row.source, runs.c.number > began]
        if same_tick and row.interval_end is not None:  # It only spares the caller most runs.
            same_time, ends = runs.c.logical_time == row.logical_time, runs.c.interval_end
            where.append(same_time | (ends == row.interval_end) | ends.is_(None))
        query = select(runs).where(listed, ok, *where).order_by(runs.c.number.desc()).limit(_PAGE)
        rows = self.read(query)
        while True:
            later = (row for row in rows if self._first_of_line(row).number > began)
            yield from (StoredJournal(self, row) for row in later)
            if len(rows) < _PAGE:
                return
            rows = self.read(query.where(runs.c.number < rows[-1].number))

    def other_run(self, run_id: str) -> Journal | None:
        """The latest run of its DAG that ran to an end as no replay, and is not of its line."""
        row = self._first_of_line(self._row(run_id))
        where = [runs.c.dag_id == row.dag_id, runs.c.source == row.source, runs.c.id != row.id]
        ended = [s for s in RunStatus if s.ended and s is not RunStatus.CRASHED]
        where += [runs.c.replay_of.is_(None), runs.c.started_at.is_not(None)]
        return next(iter(self._latest(where, ended, 1)), None)

    def _first_of_line(self, row: Any) -> Any:
        """Of those that have not been pruned."""
        return next(iter(self.read(_OLDEST, id=row.id)), row) if row.replay_of else row

    def durations(self, dag_id: str, source: str | None) -> Mapping[str, float]:
        """How long each node took in this DAG's last ok run."""
        where = [runs.c.dag_id == dag_id, runs.c.source == source]
        entries: Sequence[Entry] = ()
        with suppress(StoreError, UnknownRun):  # A damaged old run must not stop new ones.
            for journal in self._latest(where, [status for status in RunStatus if status.ok], 1):
                entries = journal.entries()
        began: dict[str, float] = {}
        seconds = {}
        for entry in entries:
            if type(entry) is Started or type(entry) is Expanded:
                began.setdefault(entry.node, entry.at)
            elif type(entry) is Ended and entry.node in began:
                seconds[entry.node] = entry.at - began[entry.node]
        return seconds

    def request_cancel(self, run_id: str) -> None:
        """Asks whichever process holds the run to cancel it. One that none holds ends here."""
        unended = (runs.c.id == self._row(run_id).id) & runs.c.ended_at.is_(None)
        with self.writing() as connection:
            row = connection.execute(select(runs).where(unended).with_for_update()).first()
            connection.execute(runs.update().where(unended).values(cancel_requested=True))
            if row and row.owner is None:
                endings.end(self.backend, connection, row, RunStatus.CANCELLED)

    def send_signal(
        self, run_id: str, answer: Answered, deadline: float | None, clock: Callable[[], float]
    ) -> Answered | None:
        return signals.send(self.backend, run_id, answer, deadline, clock)

    def close_signal(self, run_id: str, node: str, question: str) -> None:
        signals.close(self.backend, run_id, node, question)
