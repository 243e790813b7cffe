"""The part of `DAG` that concerns its triggers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, timedelta
from typing import TYPE_CHECKING, Literal

from flowkit.engine.api import have_equal_values
from flowkit.model.errors import DefinitionError
from flowkit.model.intervals import Tick
from flowkit.model.journal import Header
from flowkit.model.pipeline import Pipeline

if TYPE_CHECKING:
    from flowkit.authoring.run import Run
    from flowkit.triggers.cron import Cron, Moment


class Scheduled(Pipeline):
    crons: tuple[Cron, ...] = ()
    """Its schedules: that of `schedule`, then those among its `triggers`."""

    def _check_triggers(self) -> None:
        """Called once the DAG is defined, and after each `override`."""
        self.crons = ()
        if self.schedule is not None or self.triggers:
            if self.cache:
                raise DefinitionError(
                    f"{self.id} has triggers, so cache=True would give it the same data each "
                    "time. Say cache=True on the nodes whose values follow from their inputs."
                )
            from flowkit.triggers.fitting import checked_crons  # Most DAGs have no trigger.

            self.crons = checked_crons(self)

    def tick_by_hand(self, header: Header) -> Tick | None:
        if not self.crons:
            return None
        from flowkit.triggers.timetable import Timetable

        after = header.logical_time.astimezone(UTC) + timedelta.resolution
        ends = [(cron.before(after), cron) for cron in self.crons]
        end, cron = max(ends, key=lambda pair: pair[0].timestamp())
        tick = Timetable(cron, self.crons).tick(end)
        # Under system cron, the runs by hand are the schedule's.
        if cron.params or header.targets or not have_equal_values(header.params, self.bind((), {})):
            return replace(tick, schedule=None)
        return tick

    def backfill(
        self,
        start: Moment,
        end: Moment | None = None,
        *,
        concurrency: int = 1,
        rerun: Iterable[str] = (),
        reuse: Iterable[str] = (),
        changed: Literal["rerun", "reuse"] | None = None,
        on_start: Callable[[Run], object] | None = None,
        on_run: Callable[[Run], object] | None = None,
    ) -> list[Run]:
        """Runs the ticks in `[start, end)` that have no ok run yet, oldest first.

        A tick whose run failed is resumed, as by `replay`. One tick's failure does not stop the
        others, and is raised at the end.

        If that replay needs a decision, the tick starts afresh, unless an unsafe node had started.
        A tick whose run is still going is passed over, as is one whose ok run was pruned. Any other
        pruned tick starts afresh once `rerun` names every unsafe node and child. With no store,
        every tick runs.

        Args:
            start: A datetime, a date or ISO text. With no zone, it is read in the schedule's.
            end: Likewise; by default, now. A tick at this very time is left out.
            concurrency: How many ticks run at once.
            rerun: Nodes from which to do the ok ticks again, by replaying them.
            reuse: As for `replay`, in each tick that is replayed.
            changed: Likewise. With `"rerun"`, the ok ticks are replayed too.
            on_start: Called with each run as it starts.
            on_run: Called with each run once it has ended, whatever its status.

        Raises:
            ParamError: A tick is still to come. Nothing has started.
            RunFailed: A run is not ok. Its `run` attribute is the first such run.
            ReplayError: Some ticks were left, since they need a decision.
        """
        from flowkit.authoring.backfill import Backfill  # SQLAlchemy is slow to import.
        from flowkit.authoring.past_ticks import PastTicks

        ticks = PastTicks(self, self.crons, start, end, rerun, reuse, changed)
        return Backfill(ticks, concurrency).run_here(on_start, on_run)
