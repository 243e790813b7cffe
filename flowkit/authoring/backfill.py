"""Runs a DAG for past ticks, a bounded number at a time."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from queue import Empty, SimpleQueue

from flowkit.authoring import running
from flowkit.authoring.past_ticks import PastTicks
from flowkit.authoring.run import Run
from flowkit.engine.api import RunRequest
from flowkit.model import checks
from flowkit.model.errors import Problem, ReplayError
from flowkit.store.triggers import ticks

Listener = Callable[[Run], object]
Launch = Callable[[RunRequest, Listener], object]
"""Starts a run, and tells the listener of it as soon as it is stored."""

_POLL_SECONDS = 0.03
_TICKS_SHOWN = 5


class Backfill:
    """Its attributes may be read from another thread while it runs."""

    stopped = False
    """Set from any thread, it starts no more ticks, and leaves those under way to themselves."""

    def __init__(self, ticks: PastTicks, concurrency: int) -> None:
        self.ticks = ticks
        self.runs: list[Run] = []
        self._concurrency = checks.checked("backfill", "concurrency", concurrency, checks.count)
        self._left: dict[tuple[str, tuple[Problem, ...]], list[datetime]] = defaultdict(list)
        self._going: dict[str, Run] = {}
        self._ended: SimpleQueue[str] = SimpleQueue()

    def run_here(self, on_start: Listener | None, on_run: Listener | None) -> list[Run]:
        """Raises what went wrong once every tick has had its turn."""
        try:
            self.run(running.attend if self._concurrency == 1 else _start, on_start, on_run)
        except BaseException:
            running.cancel_all([run.live for run in self._going.values() if run.live])
            raise
        return [running.result(run) for run in self.runs]

    def run(
        self, launch: Launch, on_start: Listener | None = None, on_run: Listener | None = None
    ) -> None:
        for tick, timetable in self.ticks.due:
            self._await_fewer_than(self._concurrency, on_run)
            if self.stopped:
                break
            with self._deciding() as decided:
                try:
                    request = self.ticks.request(tick, timetable)
                except ReplayError as error:
                    why = "" if error.problems else str(error)
                    self._left[why, tuple(error.problems)].append(tick)
                    continue
                if request:
                    launch(request, partial(self._opened, decided, on_start))
        self._await_fewer_than(1, on_run)
        if self._left:
            raise self._refusal()

    def _refusal(self) -> ReplayError:
        """About the ticks that need a decision. A question that they share is asked once."""
        left = sorted(tick for alike in self._left.values() for tick in alike)
        names = ", ".join(tick.isoformat() for tick in left[:_TICKS_SHOWN])
        more = f" and {len(left) - _TICKS_SHOWN:,} more" if len(left) > _TICKS_SHOWN else ""
        lines = [f"These ticks were left, since they need a decision: {names}{more}."]
        lines += [why for why, _ in list(self._left)[:_TICKS_SHOWN] if why]
        if failed := [run.id for run in self.runs if run.status.dead]:
            lines.append(f"Also, these runs failed: {', '.join(failed)}.")
        problems = dict.fromkeys(problem for _, problems in self._left for problem in problems)
        return ReplayError(" ".join(lines), list(problems))

    @contextmanager
    def _deciding(self) -> Iterator[Callable[[], object]]:
        """Keeps servers and other backfills from the DAG's ticks, until told that it need not."""
        with ExitStack() as held:
            if database := self.ticks.database:
                while not (lock := ticks.lock(database, self.ticks.pipeline.id)):
                    time.sleep(_POLL_SECONDS)
                held.enter_context(lock)
            yield held.close

    def _opened(self, decided: Callable[[], object], on_start: Listener | None, run: Run) -> None:
        self.runs.append(run)
        self._going[run.id] = run
        decided()
        if run.live:
            run.live.when_done(partial(self._ended.put, run.id))
        if on_start:
            on_start(run)

    def _await_fewer_than(self, count: int, on_run: Listener | None) -> None:
        while not self.stopped and (len(self._going) >= count or not self._ended.empty()):
            try:
                ended = [self._ended.get(timeout=_POLL_SECONDS)]
            except Empty:  # A run that another part of the process holds is read from its store.
                ended = [id for id, run in self._going.items() if not run.live and run.status.ended]
            for run in map(self._going.pop, ended):
                if on_run:
                    on_run(run)


def _start(request: RunRequest, opened: Listener) -> None:
    opened(running.start(request))
