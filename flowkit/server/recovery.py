"""Replays the runs that a crash cut short.

One of them may have caused it. So each is tried with nothing else starting beside it, for as long
as a quick crash would take, and those that have crashed twice never run together.
"""

import time
from collections.abc import Callable, Mapping

from flowkit.authoring import claiming
from flowkit.model.errors import UnknownRun
from flowkit.model.status import RunStatus
from flowkit.server.dispatcher import Dispatcher
from flowkit.server.periodic_task import log
from flowkit.store.database import Database
from flowkit.store.runs import due

TRIAL_SECONDS = 10.0
_POLL_SECONDS, _TRIAL_POLL_SECONDS = 1.0, 0.05


class Recovery:
    """`on_letter` is called when a run is not replayed, and so may have become a dead letter."""

    def __init__(
        self,
        database: Database,
        dispatchers: Mapping[str, Dispatcher],
        on_letter: Callable[[], None],
    ) -> None:
        self._database = database
        self._dispatchers = dispatchers
        self._on_letter = on_letter
        self._alone_until: float | None = time.monotonic() + TRIAL_SECONDS
        self._on_trial: str | None = None
        self._suspect: str | None = None

    def holds_back(self) -> bool:
        """Whether no other run may start just now."""
        return time.monotonic() < (self._alone_until or 0)

    def step(self) -> float:
        if self.holds_back() and self._is_going(self._on_trial):
            return _TRIAL_POLL_SECONDS
        self._database.notice_crashes()
        for run in due.crashed(self._database.backend, self._dispatchers):
            if run.recoveries and self._is_going(self._suspect):
                continue
            if self._recover(self._dispatchers[run.dag_id], run.id):
                self._suspect = self._on_trial if run.recoveries else self._suspect
                return _TRIAL_POLL_SECONDS
            self._on_letter()
        if self._alone_until is not None:
            self._alone_until = self._on_trial = None
            for dispatcher in self._dispatchers.values():
                dispatcher.claiming.wake()
        return _POLL_SECONDS

    def _recover(self, dispatcher: Dispatcher, run_id: str) -> bool:
        dag, self._alone_until = dispatcher.dag, time.monotonic() + TRIAL_SECONDS
        with claiming.recovering(dag, self._database, run_id, dispatcher.context.copy()) as replay:
            if replay:
                dispatcher.replay(replay, decided=False)
                self._on_trial = replay_id = replay.header.id
                log.warning("Run %s of %s crashed, and goes on as %s", run_id, dag.id, replay_id)
        return replay is not None

    def _is_going(self, run_id: str | None) -> bool:
        try:
            status = run_id and self._database.journal(run_id).header().status
        except UnknownRun:  # It has been pruned.
            return False
        return status in (RunStatus.QUEUED, RunStatus.RUNNING)
