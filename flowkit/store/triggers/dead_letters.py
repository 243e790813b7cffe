"""Which dead letters each handler has had. A letter itself is just a run that ended badly."""

from __future__ import annotations

import time
from collections.abc import Collection
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Row,
    and_,
    bindparam,
    func,
    literal,
    select,
    union_all,
)

from flowkit.model.status import RunStatus
from flowkit.store.database import Database
from flowkit.store.schema import dead, deliveries, handlers, listed, runs, to_recover

_UNENDED = runs.c.status.in_([status for status in RunStatus if not status.ended])
# On PostgreSQL a run may become visible after others with higher numbers.
_MARGIN = 500
_RECOVERY_SECONDS = 600
_BACKLOG_SECONDS = 24 * 3600
_WITHHELD = select(runs.c.id).where(
    runs.c.id == bindparam("id"),
    (to_recover & (runs.c.ended_at > bindparam("since"))) | (runs.c.recovery == "replayed"),
)
_THIS = deliveries.c.run_id == bindparam("run"), deliveries.c.handler == bindparam("key")
_DELIVERY, _UPDATE = select(deliveries).where(*_THIS), deliveries.update().where(*_THIS)
_COUNT_TRY = _UPDATE.values(tries=deliveries.c.tries + 1)
_NEWEST = select(func.max(runs.c.number))
_FIRST_UNENDED = select(func.min(runs.c.number)).where(listed, _UNENDED)


class Inbox:
    """One handler's letters: those of the runs that ended since it was first seen."""

    def __init__(
        self, database: Database, name: str, scope: list[ColumnElement[bool]], backlog: float
    ) -> None:
        self.database = database
        self.key = blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        self.had: set[str] = set()
        """The runs whose letters this process delivered, but could not yet record as delivered."""
        self._scope = [listed, runs.c.handles.is_(None), *scope]
        self._backlog = backlog
        self._mine = handlers.c.key == self.key
        delivery = and_(deliveries.c.run_id == runs.c.id, deliveries.c.handler == self.key)
        self._owed = (
            select(runs.c.id, runs.c.number, func.coalesce(deliveries.c.tries, 0).label("tries"))
            .outerjoin_from(runs, deliveries, delivery)
            .where(runs.c.recovery.is_distinct_from("replayed"))
            .where(*self._scope, dead, deliveries.c.done.is_not(True))
            .where(runs.c.resolved.is_distinct_from("dismissed"))
            .where(runs.c.number >= select(handlers.c.floor).where(self._mine).scalar_subquery())
            .where(runs.c.ended_at >= select(handlers.c.since).where(self._mine).scalar_subquery())
        )
        zero = literal(0)
        self._news: CompoundSelect[Any] = union_all(
            self._owed.add_columns(literal("letter").label("kind")),
            select(runs.c.owner, zero, zero, literal("owner")).where(runs.c.owner.is_not(None)),
            select(handlers.c.key, zero, zero, literal("handler")).where(self._mine),
        )

    @classmethod
    @lru_cache(maxsize=64)  # Building its query takes longer than running it.
    def of_dag(cls, database: Database, dag_id: str, source: str | None) -> Inbox:
        scope = [runs.c.dag_id == dag_id, runs.c.source == source]
        return cls(database, f"on_failure\0{dag_id}\0{source}", scope, 0)

    @classmethod
    def central(cls, database: Database, name: str, dags: Collection[str] | None) -> Inbox:
        """It also has the letters of the day before it was first seen."""
        scope = [] if dags is None else [runs.c.dag_id.in_(list(dags))]
        return cls(database, f"central\0{name}", list(scope), _BACKLOG_SECONDS)

    def pending(self) -> list[str]:
        """The runs whose letters are owed, the least tried first. As a rule it is one query."""
        rows = self.database.read(self._news)
        crashes = [self.database.settle(o) for o in {r.id for r in rows if r.kind == "owner"}]
        if is_new := not any(row.kind == "handler" for row in rows):
            self._open()
        if is_new or any(crashes):
            rows = self.database.read(self._news)
        owed = sorted((row.tries, row.number, row.id) for row in rows if row.kind == "letter")
        return [run_id for _, _, run_id in owed]

    def is_withheld(self, run_id: str) -> bool:
        """Whether the run has been recovered, or may well be."""
        return bool(self.database.read(_WITHHELD, id=run_id, since=time.time() - _RECOVERY_SECONDS))

    def begin(self, run_id: str) -> Row[Any]:
        """Counts a try, and returns the delivery: its `tries`, `done` and `handler_run`."""
        new = {"run_id": run_id, "handler": self.key, "tries": 0, "done": False}
        this = {"run": run_id, "key": self.key}
        with self.database.writing() as connection:
            connection.execute(self.database.insert_new(deliveries), new)
            connection.execute(_COUNT_TRY, this)
            return connection.execute(_DELIVERY, this).one()

    def assign(self, run_id: str, handler_run: str) -> None:
        """Names the run that handles this letter, before it starts, so that it can be resumed."""
        self.database.write(_UPDATE, run=run_id, key=self.key, handler_run=handler_run, sync=True)

    def finish(self, run_id: str) -> None:
        with self.database.writing() as connection:
            connection.execute(_UPDATE, {"run": run_id, "key": self.key, "done": True})
            self._raise_floor(connection)
        self.had.discard(run_id)

    def _raise_floor(self, connection: Connection) -> None:
        """To the first run that has a letter owed, or may yet make one."""
        # In this order, so that a run which ends meanwhile is seen by one query or the next.
        bounds = [
            (connection.scalar(_NEWEST) or 0) - _MARGIN,
            connection.scalar(_FIRST_UNENDED),
            connection.scalar(select(func.min(self._owed.subquery().c.number))),
        ]
        floor = min(bound for bound in bounds if bound is not None)
        raised = handlers.update().where(self._mine, handlers.c.floor < floor)
        connection.execute(raised.values(floor=floor))

    def _open(self) -> None:
        row = {"key": self.key, "since": time.time() - self._backlog, "floor": 0}
        with self.database.writing() as connection:
            connection.execute(self.database.insert_new(handlers), row)
            self._raise_floor(connection)
