"""Which stretches of a schedule have had a run, whether or not that run has since been pruned."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, select

from flowkit.model.status import RunStatus
from flowkit.store.database import Database
from flowkit.store.schema import pruned_ticks as pruned
from flowkit.store.schema import runs, unreplayed
from flowkit.store.triggers.ticks import BACKFILL, CRON

_READS = runs.c.reads_interval.is_(True)
_READER = select(runs.c.id).where(runs.c.dag_id == bindparam("dag_id"), _READS).limit(1)


def _touching(table: Table) -> Any:
    return select(table).where(
        table.c.dag_id == bindparam("dag_id"),
        table.c.interval_end >= bindparam("first"),
        table.c.interval_start <= bindparam("last"),
    )


_RUNS = _touching(runs).where(unreplayed)
_PRUNED = _touching(pruned)


@dataclass(frozen=True, slots=True)
class Stretch:
    """The ticks after `start`, up to and including `end`. Both are timestamps."""

    start: float
    end: float
    schedule: str | None
    """`None` for a run that was stored before runs named their schedules."""
    whole: bool
    """Its work was on all of that time, and not only on its own schedule's ticks."""
    ok: bool
    run_id: str | None = None
    """The last in its line of replays; `None` once that has been pruned."""
    by_hand: bool = False

    def holds(self, tick: float) -> bool:
        return self.start < tick <= self.end or tick == self.end


def stretches(database: Database, dag_id: str, first: float, last: float) -> list[Stretch]:
    """Those that touch this time: of the runs that work on their intervals, and the pruned ones.

    A run that ends ok without reading its interval has done only its own tick. One that has not
    ended ok may yet read it, and is taken to do so if any run of its DAG has.
    """
    with database.reading():
        dag_reads = database.read(_READER, dag_id=dag_id)
        kept = database.read(_RUNS, dag_id=dag_id, first=first, last=last) if dag_reads else ()
        found = pruned_in(database, dag_id, first, last)
    for row in sorted(kept, key=lambda row: row.number):
        ok, by_hand = RunStatus(row.status).ok, row.trigger not in (CRON, BACKFILL)
        if row.reads_interval or not ok:
            start, end, schedule = row.interval_start, row.interval_end, row.tick[0]
            found.append(Stretch(start, end, schedule, True, ok, row.id, by_hand))
    return found


def pruned_in(database: Database, dag_id: str, first: float, last: float) -> list[Stretch]:
    return [
        Stretch(row.interval_start, row.interval_end, row.schedule, row.reads_interval, row.ok)
        for row in database.read(_PRUNED, dag_id=dag_id, first=first, last=last)
    ]


def note_reader(database: Database, run_id: str) -> None:
    database.write(runs.update().filter_by(id=run_id), reads_interval=True)


def remember(connection: Connection, run_ids: Sequence[str]) -> None:
    """Keeps what a backfill must know of these runs, which this transaction is about to prune."""
    of_ticks = runs.c.trigger.in_([CRON, BACKFILL]) | (_READS & runs.c.interval_end.is_not(None))
    query = select(runs).where(runs.c.id.in_(run_ids), of_ticks, unreplayed)
    kinds = defaultdict(list)
    for row in connection.execute(query).all():
        if row.started_at or row.replay_of:
            it = _of_pruned_run(row)
            kinds[row.dag_id, it.schedule, it.whole, it.ok].append((it.start, it.end))
    for values, spans in kinds.items():
        kind = dict(zip(("dag_id", "schedule", "reads_interval", "ok"), values, strict=True))
        near = pruned.delete().filter_by(**kind).where(pruned.c.interval_end >= min(spans)[0])
        old = connection.execute(near.returning(pruned.c.interval_start, pruned.c.interval_end))
        spans += [(start, end) for start, end in old]
        rows = [{**kind, "interval_start": a, "interval_end": b} for a, b in _joined(spans)]
        connection.execute(pruned.insert(), rows)


def _joined(spans: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    (start, end), *others = sorted(spans)
    for next_start, next_end in others:
        # A lone tick holds its own start, so nothing can be added to it.
        if next_start > end or start == end:
            yield start, end
            start = next_start
        end = max(end, next_end)
    yield start, end


def _of_pruned_run(row: Row[Any]) -> Stretch:
    ok = RunStatus(row.status).ok
    if row.interval_end is None:
        tick = datetime.fromisoformat(row.logical_time).timestamp()
        return Stretch(tick, tick, None, False, ok)
    schedule, previous = row.tick[:2]
    start = row.interval_start if row.reads_interval else previous
    return Stretch(start, row.interval_end, schedule, bool(row.reads_interval), ok)
