"""Turns one schedule's ticks into queued runs."""

from __future__ import annotations

from datetime import datetime
from itertools import takewhile

from flowkit.engine import api
from flowkit.model.errors import UnknownRun
from flowkit.model.journal import Header
from flowkit.model.noderun import moment
from flowkit.model.status import RunStatus
from flowkit.model.values import Unsaved
from flowkit.server.dispatcher import Dispatcher
from flowkit.server.periodic_task import log
from flowkit.store.triggers import coverage, ticks
from flowkit.store.triggers.coverage import Stretch
from flowkit.store.triggers.ticks import Cursor, Dropped
from flowkit.triggers.cron import Cron
from flowkit.triggers.timetable import Timetable

MISSED_AFTER_SECONDS = 300
# Timers do not count the time for which a machine sleeps, nor follow a change of its clock.
_LONGEST_WAIT_SECONDS = 30
_OVERLAP_POLL_SECONDS = 1
_LOCK_POLL_SECONDS = 0.02
_PAUSE_POLL_SECONDS = 5


class CronScheduler:
    """Its position is in the store alone, so any number of servers can share it."""

    def __init__(self, cron: Cron, dispatcher: Dispatcher) -> None:
        self._cron = cron
        self._dispatcher = dispatcher
        self._dag, self._database = dispatcher.dag, dispatcher.database
        self._clock = dispatcher.clock
        self._timetable = Timetable(cron, self._dag.crons)
        self.key = self._timetable.key
        self._reached = self._clock.now()
        self._due = self._cursor().reached

    def step(self) -> float | None:
        """Deals with the next tick if it is due, and says when to look again."""
        now = self._clock.now()
        if now < self._due:
            return min(self._due - now, _LONGEST_WAIT_SECONDS)
        if self._dag.id in ticks.paused(self._database):
            return _PAUSE_POLL_SECONDS  # Like downtime: `catchup` deals with the ticks afterwards.
        cursor = self._cursor()
        tick = next(self._cron.after(moment(cursor.reached)), None)
        if tick is None:
            return None
        self._due = tick.timestamp()
        if now < self._due:
            return 0
        busy = not self._cron.overlap and self._is_going(cursor.run_id)
        covered = cursor.covered or self._cron.before(tick).timestamp()
        if stretch := self._to_drop(cursor, tick, now, busy):
            self._drop(cursor, stretch, covered)
        elif busy:
            return _OVERLAP_POLL_SECONDS
        elif lock := ticks.lock(self._database, self._dag.id):
            with lock:
                self._fire(cursor, tick, covered)
        else:
            return _LOCK_POLL_SECONDS
        return 0

    def _fire(self, cursor: Cursor, tick: datetime, covered: float) -> None:
        """Queues a run for the first stretch up to the tick that no other run has taken."""
        start, end, taker = self._first_gap(covered, tick.timestamp())
        if end == tick.timestamp() and (taker := taker or self._backfill_of(tick)):
            self._drop(cursor, Dropped(tick, tick, 1, taker), end)
        else:
            last = self._cron.local(moment(end))
            ticks.fire(self._database, cursor, self._header(last, start))
            self._dispatcher.claiming.wake()

    def _first_gap(self, start: float, end: float) -> tuple[float, float, str | None]:
        """If there is none, the third says who has taken the last tick."""
        found = coverage.stretches(self._database, self._dag.id, start, end)
        for taken in sorted(filter(self._has_taken, found), key=lambda it: it.start):
            if taken.start > start:
                return start, min(taken.start, end), None
            if (start := max(start, taken.end)) >= end:
                return end, end, f"run {taken.run_id or '(pruned)'} had already covered it"
        return start, end, None

    def _has_taken(self, stretch: Stretch) -> bool:
        """A run by hand that has not ended ok may have been only a trial."""
        return (
            stretch.whole and self._timetable.owns(stretch) and (stretch.ok or not stretch.by_hand)
        )

    def _backfill_of(self, tick: datetime) -> str | None:
        for run_id in ticks.runs_for(self._database, self._dag.id, tick):
            header = self._database.journal(run_id).header()
            if header.trigger == ticks.BACKFILL and header.created_at >= tick.timestamp():
                return f"a backfill had already started run {run_id}"
        return None

    def _drop(self, cursor: Cursor, stretch: Dropped, covered: float) -> None:
        if ticks.drop(self._database, cursor, stretch, covered):
            count, first, why = stretch.count, stretch.first.isoformat(), stretch.reason
            log.warning("%s dropped %d tick(s) from %s: %s", self._dag.id, count, first, why)

    def _cursor(self) -> Cursor:
        # A server that has this DAG without this schedule removes the cursor as it starts.
        cursor = ticks.read_cursor(self._database, self._dag.id, self.key, self._reached)
        self._reached = cursor.reached
        return cursor

    def _is_going(self, run_id: str | None) -> bool:
        try:
            header = run_id and self._database.newest(run_id).header()
        except UnknownRun:
            return False  # It has been pruned.
        going = (RunStatus.QUEUED, RunStatus.RUNNING)
        return bool(header and (header.status in going or header.awaits_recovery))

    def _to_drop(self, cursor: Cursor, first: datetime, now: float, busy: bool) -> Dropped | None:
        """The ticks, from the first that is due, that will never run."""
        catchup = self._cron.catchup
        if catchup != "all":
            count, previous, latest = 0, first, first
            for tick in takewhile(lambda t: t.timestamp() <= now, self._cron.after(first)):
                count, previous, latest = count + 1, latest, tick
            if catchup == "none" and now - latest.timestamp() > MISSED_AFTER_SECONDS:
                count, previous = count + 1, latest
            if count:
                cause = f"run {cursor.run_id} was still going" if busy else "missed"
                return Dropped(first, previous, count, f'{cause}, and catchup is "{catchup}"')
        return None

    def _header(self, tick: datetime, start: float) -> Header:
        dag = self._dag
        try:
            params = dag.bind((), self._cron.params_for(tick))
        except BaseException:
            # Whoever claims the run asks for them again, and fails it with the error.
            failed = Unsaved("the schedule's params failed", on_purpose=False)
            params = dict.fromkeys(dag.parameters.names or ("params",), failed)
        header = api.new_header(dag, params, tick, self._timetable.tick(tick, start))
        header.created_at, header.trigger = self._clock.now(), ticks.CRON
        return header
