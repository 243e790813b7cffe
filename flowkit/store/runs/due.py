"""The runs that no process has, and that one should take up: to wake them, or to recover them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Executable, bindparam, func, or_, select

from flowkit.store.backends.backend import Backend
from flowkit.store.runs.turns import awaited
from flowkit.store.schema import active, listed, runs, suspended, to_recover

_DUE = suspended, runs.c.due_at <= bindparam("now"), runs.c.owner.is_(None), listed
_AMONG = runs.c.dag_id.in_(bindparam("dag_ids", expanding=True))
_DAGS = select(runs.c.dag_id).where(_AMONG, *_DUE).distinct()
_RECOVERIES = func.coalesce(runs.c.recoveries, 0).label("recoveries")
_CRASHED = (
    select(runs.c.id, runs.c.dag_id, _RECOVERIES)
    .where(to_recover, _AMONG)
    .order_by(_RECOVERIES, runs.c.number)
)


def dags_to_wake(backend: Backend, dag_ids: Collection[str], now: float) -> list[str]:
    return [row.dag_id for row in backend.read(_DAGS, dag_ids=list(dag_ids), now=now)]


def to_wake(backend: Backend, dag_id: str, source: str | None, now: float) -> Sequence[Any]:
    """Each run's `id` and `source`, and whether it `is_own`: two files may each have a `main`."""
    query = select(runs.c.id, runs.c.source, _is_own(source).label("is_own"))
    query = query.where(runs.c.dag_id == dag_id, *_DUE).order_by(runs.c.due_at)
    return backend.read(query, now=now)


def front(backend: Backend, dag_id: str, source: str | None, now: float, most: int) -> list[str]:
    """For a server, which knows the runs of its queue by their DAG's id alone.

    Those that have kept their slots come first, or those that find none would shut them out.
    """
    values = {"dag_id": dag_id, "now": now, "most": most}
    with backend.reading():
        ids = [row.id for query in _fronts(source) for row in backend.read(query, **values)]
    return list(dict.fromkeys(ids))[:most]


@cache  # A server asks at each claim, and to build a query costs more than to run it.
def _fronts(source: str | None) -> tuple[Executable, Executable]:
    of_dag, own = runs.c.dag_id == bindparam("dag_id"), runs.c.enqueued | _is_own(source)
    query = select(runs.c.id).where(own, *_DUE).limit(bindparam("most"))
    # As a subquery, so that the few active runs are searched and not all that are due.
    with_slots = query.where(runs.c.number.in_(select(runs.c.number).where(of_dag, active)))
    return with_slots, query.where(of_dag).order_by(runs.c.due_at)


def to_wake_first(backend: Backend, dag_id: str, source: str | None, now: float) -> list[str]:
    """Those that need no free slot, since runs that have slots are waiting for their states."""
    return [row.id for row in backend.read(_awaited(source), dag_id=dag_id, now=now)]


@cache
def _awaited(source: str | None) -> Executable:
    return select(runs.c.id).where(runs.c.id.in_(awaited), *_DUE, _is_own(source))


def _is_own(source: str | None) -> ColumnElement[bool]:
    """The file's folder is left out, since a deployment may change that."""
    if source is None:
        return runs.c.id.is_not(None)
    name = os.path.basename(source)
    same = [runs.c.source.endswith(slash + name, autoescape=True) for slash in "/\\"]
    return or_(runs.c.source.is_(None), *same)


def crashed(backend: Backend, dag_ids: Collection[str]) -> Sequence[Any]:
    """Those that await recovery, the least often recovered first."""
    return backend.read(_CRASHED, dag_ids=list(dag_ids))


def count_recovery(backend: Backend, run_id: str, most: int) -> bool:
    """Whether one more may be tried. It is counted first, since even planning it may be fatal."""
    count = func.coalesce(runs.c.recoveries, 0)
    allowed = runs.c.id == run_id, to_recover, count < most, runs.c.resolved.is_(None)
    return bool(backend.write(runs.update().where(*allowed).values(recoveries=count + 1)))


def give_up(backend: Backend, run_id: str) -> None:
    """Makes a dead letter of a run that awaits recovery."""
    backend.write(runs.update().where(runs.c.id == run_id, to_recover), recovery=None)
