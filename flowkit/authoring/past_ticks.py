"""What each tick of a backfill needs: a fresh run, a replay, a decision or nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from flowkit.authoring import running
from flowkit.engine import api
from flowkit.engine.api import RunRequest
from flowkit.engine.runtime.clock import current_clock
from flowkit.model.errors import DefinitionError, ParamError, Problem, ReplayError
from flowkit.model.noderun import moment
from flowkit.model.pipeline import Pipeline
from flowkit.model.record import RunRecord
from flowkit.model.values import Unsaved
from flowkit.scheduler.choices import RERUN, Choices
from flowkit.store.codec.values import save
from flowkit.store.database import Database
from flowkit.store.triggers import coverage, ticks
from flowkit.store.triggers.coverage import Stretch
from flowkit.triggers.cron import Cron, Moment, SharedTick
from flowkit.triggers.timetable import Timetable


class PastTicks:
    """Making one, from the arguments of `DAG.backfill`, raises if the backfill cannot begin."""

    def __init__(
        self,
        pipeline: Pipeline,
        crons: Sequence[Cron],
        start: Moment,
        end: Moment | None = None,
        rerun: Iterable[str] = (),
        reuse: Iterable[str] = (),
        changed: str | None = None,
    ) -> None:
        if not crons:
            raise DefinitionError(f'{pipeline.id} has no schedule. Give it one: schedule="@daily".')
        rerun, reuse = (list(it) if isinstance(it, Iterator) else it for it in (rerun, reuse))
        self._choices = partial(Choices, rerun, reuse, None, changed)
        self._choices()  # To refuse them now.
        self._redoes_ok = bool(rerun) or changed == RERUN
        self.pipeline = pipeline
        self.due = _ticks(crons, start, end)
        """The ticks that may need a run, oldest first."""
        self.database = api.database_of(pipeline)
        self._shared: dict[datetime, SharedTick] = {}
        self._started: set[str] = set()
        if self.database and self.due:
            self._shared = _shared_ticks(pipeline, self.database, self.due)
            if not self._redoes_ok:
                self._pass_over_done(self.database)

    def _pass_over_done(self, database: Database) -> None:
        """Two queries spare most ticks a lock. A shared tick's run may be another schedule's."""
        times = [tick for tick, _ in self.due]
        done = ticks.succeeded(database, self.pipeline.id, set(times) - self._shared.keys())
        span = times[0].timestamp(), times[-1].timestamp()
        pruned = [it for it in coverage.pruned_in(database, self.pipeline.id, *span) if it.ok]
        self.due = [
            (tick, timetable)
            for tick, timetable in self.due
            if tick not in done and not any(timetable.is_in(it, tick) for it in pruned)
        ]

    def request(self, tick: datetime, timetable: Timetable) -> RunRequest | None:
        """The run that this schedule's tick needs, if any.

        Raises:
            ReplayError: It needs a decision.
        """
        earlier, pruned = self._history(tick, timetable)
        if any(run.id in self._started or not run.status.ended for run in earlier):
            return None
        ok = [run for run in earlier if run.ok]
        if not self._redoes_ok and (ok or any(it.ok for it in pruned)):
            return None
        request = None
        try:
            request = self._replay((ok or earlier)[-1], timetable.cron) if earlier else None
        except Exception:
            # Starting afresh is the way out, unless that might repeat an unsafe call.
            if ok or any(api.has_acted_unsafely(run.journal) for run in earlier):
                raise
        if request is None:
            request = self._fresh(tick, timetable)
            if pruned:
                self._check_unsafe(request)
        api.check_backfill(self.pipeline.id, request.graph)
        self._started.add(request.header.id)
        return request

    def _history(
        self, tick: datetime, timetable: Timetable
    ) -> tuple[list[RunRecord], list[Stretch]]:
        """The last run in each line that has this tick's work, and the lines that were pruned."""
        if not (database := self.database):
            return [], []
        dag_id, at = self.pipeline.id, tick.timestamp()
        own = [RunRecord(database.journal(id)) for id in ticks.runs_for(database, dag_id, tick)]
        if shared := self._shared.get(tick):
            own = [run for run in own if timetable.cron in shared.schedules_of(run.params)]
        found = coverage.stretches(database, dag_id, at, at)
        found = [stretch for stretch in found if timetable.is_in(stretch, tick)]
        others = {it.run_id for it in found if it.run_id} - {run.id for run in own}
        runs = own + [RunRecord(database.journal(run_id)) for run_id in others]
        runs.sort(key=lambda run: run.journal.header().created_at)
        replayed = {run.replay_of for run in runs}
        return [run for run in runs if run.id not in replayed], [s for s in found if not s.run_id]

    def _replay(self, run: RunRecord, cron: Cron) -> RunRequest:
        # A run that covers dropped ticks has the parameters of its own.
        given = cron.params_for(run.interval.end if run.interval else run.logical_time)
        context = running.caller_context()
        request = api.request_replay(self.pipeline, run.journal, self._choices(), given, context)
        request.check_plan()
        return request

    def _fresh(self, tick: datetime, timetable: Timetable) -> RunRequest:
        params = self.pipeline.bind((), timetable.cron.params_for(tick))
        header = api.new_header(self.pipeline, params, tick, timetable.tick(tick))
        header.trigger = "backfill"
        return api.request_run(self.pipeline, header, running.caller_context(), record_errors=True)

    def _check_unsafe(self, request: RunRequest) -> None:
        """With its run pruned, nothing says what a tick has done, and all of it runs again."""
        choices = self._choices()
        why = "may have acted in a run that has since been pruned, and would run again"
        problems = [
            Problem(node, why, (RERUN,))
            for node, call in request.graph.calls.items()
            if not call.task.idempotent or call.task.is_child or call.is_keyed()
            if choices.about(node) != RERUN
        ]
        if problems:
            raise ReplayError("This tick needs a decision first:", problems)


def _ticks(
    crons: Sequence[Cron], start: Moment, end: Moment | None
) -> list[tuple[datetime, Timetable]]:
    now = moment(current_clock.get().now())
    due: list[tuple[datetime, Timetable]] = []
    for cron in crons:
        first, stop = cron.span(start, now if end is None else end)
        coming = next(cron.after(max(now, first - first.resolution)), None)
        if coming and coming < stop:
            raise ParamError(
                f"The tick {coming.isoformat()} is still to come, so its data cannot be whole. "
                "Nothing was started. End the backfill there, or leave out the end."
            )
        timetable = Timetable(cron, crons)
        due += [(tick, timetable) for tick in cron.ticks(first, stop)]
    return sorted(due, key=lambda pair: pair[0].timestamp())


def _shared_ticks(
    pipeline: Pipeline, database: Database, due: Sequence[tuple[datetime, Timetable]]
) -> dict[datetime, SharedTick]:
    """Raises, before anything has run, if one schedule's run would pass for another's."""
    crons = defaultdict(list)
    for tick, timetable in due:
        crons[tick].append(timetable.cron)
    shared = {tick: SharedTick(pipeline, its, tick) for tick, its in crons.items() if len(its) > 1}
    for each in shared.values():
        for params in each.params.values():
            kept = {n: save(database.backend, "", v) for n, v in params.items()}
            each.schedules_of({n: params[n] for n in kept if not isinstance(kept[n], Unsaved)})
    return shared
