"""How far each schedule has got, and the ticks that it dropped."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from flowkit.model.journal import Header
from flowkit.model.noderun import moment
from flowkit.model.status import RunStatus
from flowkit.store.database import Database
from flowkit.store.runs.owner import NamedLock
from flowkit.store.schema import cursors, drops, pauses, runs, triggered, unreplayed

CRON, BACKFILL = "cron", "backfill"

_OF_TICKS = (
    triggered,
    runs.c.dag_id == bindparam("dag_id"),
    runs.c.logical_time.between(bindparam("first"), bindparam("last")),
    (runs.c.trigger == CRON) | (runs.c.trigger == BACKFILL),
)
_RUNS = select(runs.c.number, runs.c.id).where(*_OF_TICKS)
_STATUSES = select(runs.c.logical_time, runs.c.status).where(*_OF_TICKS, unreplayed)
_CURSOR = select(cursors).filter_by(dag_id=bindparam("dag_id"), schedule=bindparam("schedule"))
_PAUSES = select(pauses)


@dataclass(frozen=True, slots=True)
class Cursor:
    """Each tick of the schedule up to `reached` has been queued or dropped."""

    dag_id: str
    schedule: str
    reached: float
    run_id: str | None
    """The run of the last tick that was queued."""
    covered: float | None
    """Where the next run's interval starts; `None` until a tick has been queued or dropped."""


@dataclass(frozen=True, slots=True)
class Dropped:
    """A stretch of ticks that started no run."""

    first: datetime
    last: datetime
    count: int
    reason: str


def read_cursor(database: Database, dag_id: str, schedule: str, start: float) -> Cursor:
    """A schedule that the store does not know begins at `start`."""
    key = {"dag_id": dag_id, "schedule": schedule}
    while not (rows := database.read(_CURSOR, **key)):
        with database.writing() as connection:
            connection.execute(database.insert_new(cursors), {**key, "reached": start})
    return Cursor(*rows[0])


def forget_others(database: Database, dag_id: str, schedules: Collection[str]) -> None:
    """Else a schedule that was taken out would, when put back, catch up on its absence.

    A DAG's only schedule that has been changed goes on from the old one's last interval.
    """
    own = cursors.c.dag_id == dag_id
    others = cursors.delete().where(own, cursors.c.schedule.not_in(schedules))
    with database.writing() as connection:
        ends = connection.scalars(others.returning(cursors.c.covered)).all()
        if len(ends) == len(schedules) == 1:
            new = cursors.update().where(own, cursors.c.covered.is_(None))
            connection.execute(new.values(covered=ends[0]))


def lock(database: Database, dag_id: str) -> NamedLock | None:
    """Held from finding that a tick has no run until its run is stored."""
    return database.lock(f"ticks:{dag_id}")


def fire(database: Database, cursor: Cursor, header: Header) -> None:
    """Queues the run of the cursor's next interval, unless another server has dealt with that."""
    end = header.logical_time.timestamp()
    moves = {"reached": max(end, cursor.reached), "covered": end, "run_id": header.id}
    with database.writing(sync=True) as connection:
        if _move(connection, cursor, **moves):
            database.enqueue(header)


def drop(database: Database, cursor: Cursor, stretch: Dropped, covered: float) -> bool:
    """Passes over the cursor's next ticks. False if another server has dealt with them."""
    first, last = stretch.first.timestamp(), stretch.last.timestamp()
    row = {"first": first, "last": last, "count": stretch.count, "reason": stretch.reason}
    with database.writing() as connection:
        if moved := _move(connection, cursor, reached=last, covered=covered):
            row.update(dag_id=cursor.dag_id, schedule=cursor.schedule)
            connection.execute(database.insert_new(drops), row)
    return moved


def set_paused(database: Database, dag_id: str, since: float | None) -> None:
    """`None` resumes the DAG's schedules."""
    new = database.insert_new(pauses).values(dag_id=dag_id, since=since)
    database.write(pauses.delete().filter_by(dag_id=dag_id) if since is None else new, sync=True)


def paused(database: Database) -> dict[str, float]:
    """The DAGs whose schedules are paused, and since when."""
    return dict(database.read(_PAUSES))


def _move(connection: Connection, cursor: Cursor, **changes: object) -> bool:
    """Of several servers that read one position, only the first finds the cursor still there."""
    same = {"dag_id": cursor.dag_id, "schedule": cursor.schedule, "reached": cursor.reached}
    same["covered"] = cursor.covered
    return connection.execute(cursors.update().filter_by(**same).values(changes)).rowcount == 1


def dropped(database: Database, dag_id: str, limit: int) -> list[Dropped]:
    """Newest first."""
    query = select(drops.c.first, drops.c.last, drops.c.count, drops.c.reason)
    rows = database.read(query.filter_by(dag_id=dag_id).order_by(drops.c.last.desc()).limit(limit))
    return [Dropped(moment(first), moment(last), count, why) for first, last, count, why in rows]


def runs_for(database: Database, dag_id: str, tick: datetime) -> list[str]:
    """The ids of the tick's runs and of their replays, oldest first."""
    rows = database.read(_RUNS, dag_id=dag_id, first=tick.isoformat(), last=tick.isoformat())
    return [run_id for _, run_id in sorted(rows)]


def succeeded(database: Database, dag_id: str, among: Collection[datetime]) -> set[datetime]:
    """Those of these ticks that have an ok run, which no replay has taken up again."""
    if not (written := {tick.isoformat(): tick for tick in among}):
        return set()
    rows = database.read(_STATUSES, dag_id=dag_id, first=min(written), last=max(written))
    return {written[time] for time, status in rows if time in written and RunStatus(status).ok}
