"""Delivers dead letters: to a DAG's own `on_failure`, and to a central handler."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flowkit.engine import requests
from flowkit.engine.recording.listeners import call_back
from flowkit.engine.run.handle import UNWIND_SECONDS, OpenRun, RunHandle
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.host import Host, OwnHost, in_background
from flowkit.model.errors import StoreError, UnknownRun
from flowkit.model.pipeline import Pipeline
from flowkit.model.plain_calls import started_within
from flowkit.model.record import DeadLetter, RunRecord
from flowkit.model.report import dead_letter, run_failed
from flowkit.model.status import RunStatus
from flowkit.scheduler.choices import Choices

if TYPE_CHECKING:
    from flowkit.store.database import Database
    from flowkit.store.triggers.dead_letters import Inbox

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5.0, 600.0
# A handler that is down should cost a run a few tries, not one for every letter that it is owed.
_FAILURES_IN_A_ROW = 3
_log = logging.getLogger("flowkit")


class Handler:
    """A function or a DAG that takes letters. What goes wrong in it is logged, never raised."""

    def __init__(
        self, target: Any, database: Database | None, host: Host | None, open_run: OpenRun
    ) -> None:
        self._open_run = open_run
        self.is_dag = isinstance(target, Pipeline)
        self.stopped = False
        self._target = target
        self._database = database
        self._host = host
        self._live: RunHandle | None = None

    def stop(self) -> None:
        self.stopped = True
        if live := self._live:
            live.stop()

    def take(
        self,
        letter: DeadLetter,
        earlier: str | None = None,
        on_run: Callable[[str], object] | None = None,
    ) -> bool:
        """Says whether it worked. A DAG resumes its `earlier` run, or tells `on_run` a new id."""
        if not self.is_dag:
            host = self._host or OwnHost(attended=False)
            try:
                return call_back(self._target, letter, host)
            finally:
                if host is not self._host:
                    host.close(UNWIND_SECONDS)
        try:
            self._run(letter, earlier, on_run)
        except Exception as error:
            name = self._target.id
            _log.error("%s did not handle the letter of run %s: %s", name, letter.run_id, error)
            return False
        return True

    def _run(
        self, letter: DeadLetter, earlier: str | None, on_run: Callable[[str], object] | None
    ) -> None:
        pipeline, database, context = self._target, self._database, copy_context()
        context.run(started_within.set, None)  # A handler is meant to run for each failed run.
        try:
            before = database.newest(earlier) if database and earlier else None
        except UnknownRun:  # It was never stored, or has been pruned.
            before = None
        if before and before.header().status.ok:
            return
        if before:
            request = requests.request_replay(pipeline, before, Choices(), None, context)
        else:
            names = pipeline.parameters.names[:1]
            header = requests.new_header(pipeline, pipeline.bind((), dict.fromkeys(names, letter)))
            header.handles, header.trigger = letter.run_id, "on_failure"
            graph = requests.trace(pipeline, header, context)
            request = RunRequest(
                pipeline, header, graph, context, database or requests.database_of(pipeline)
            )
            if on_run:
                on_run(header.id)
        host = OwnHost(attended=True)
        live = self._live = self._open_run(request, host)
        live.when_done(host.dismiss)
        if self.stopped:
            self.stop()
        live.begin()
        host.serve()
        self._live = None
        if not request.header.status.ok:
            raise run_failed(RunRecord(live.journal))


class Subscription:
    """A handler and the letters that a store owes it. Its methods block."""

    def __init__(
        self, inbox: Inbox, target: object, open_run: OpenRun, host: Host | None = None
    ) -> None:
        self.inbox = inbox
        self._handler = Handler(target, inbox.database, host, open_run)
        self._waits: dict[str, tuple[float, float]] = {}
        """For each letter that failed: when to try it again, and how long that wait is."""

    @classmethod
    def of(
        cls, pipeline: Pipeline, database: Database, open_run: OpenRun, host: Host | None = None
    ) -> Subscription:
        """For a DAG's own `on_failure`."""
        from flowkit.store.triggers.dead_letters import Inbox  # SQLAlchemy is slow to import.

        inbox = Inbox.of_dag(database, pipeline.id, pipeline.source)
        return cls(inbox, pipeline.on_failure, open_run, host)

    @classmethod
    def central(
        cls, handler: Pipeline, database: Database, dags: Collection[str] | None, open_run: OpenRun
    ) -> Subscription:
        """For a DAG that handles the letters of these DAGs, or of all."""
        from flowkit.store.triggers.dead_letters import Inbox  # SQLAlchemy is slow to import.

        return cls(Inbox.central(database, handler.id, dags), handler, open_run)

    def stop(self) -> None:
        """Ends delivery, from any thread. A handler DAG that is under way is cancelled."""
        self._handler.stop()

    def deliver_pending(self, run_ids: list[str] | None = None) -> int:
        """Tries the letters that are owed, and returns how many were delivered."""
        delivered = failures = 0
        owed = self.inbox.pending() if run_ids is None else run_ids
        self._waits = {run_id: self._waits[run_id] for run_id in owed if run_id in self._waits}
        for run_id in owed:
            if self._handler.stopped or failures == _FAILURES_IN_A_ROW:
                break
            due, waited = self._waits.get(run_id, (0.0, _FIRST_WAIT_SECONDS / 2))
            if due > time.monotonic():
                continue
            if worked := self.deliver(run_id):
                delivered, failures = delivered + 1, 0
            elif worked is False:
                failures += 1
                seconds = min(2 * waited, _LONGEST_WAIT_SECONDS)
                self._waits[run_id] = time.monotonic() + seconds, seconds
        return delivered

    def deliver(self, run_id: str, live: DeadLetter | None = None) -> bool | None:
        """Whether the handler worked, or `None` if someone else has had, or has, this letter."""
        inbox, handler = self.inbox, self._handler
        if inbox.is_withheld(run_id):
            return None
        if not (lock := inbox.database.lock(f"letter:{inbox.key}:{run_id}")):
            return None
        with lock:
            delivery = inbox.begin(run_id)
            if delivery.done:
                return None
            if run_id not in inbox.had:
                # A handler DAG stores its letter, so it gets one with no secrets or live objects.
                letter = live if live and not handler.is_dag else self._stored(run_id)
                on_run = partial(inbox.assign, run_id)
                if not (letter and handler.take(letter, delivery.handler_run, on_run)):
                    return False
                inbox.had.add(run_id)
            inbox.finish(run_id)
        return True

    def deliver_own(self, letter: DeadLetter) -> None:
        """For a run that has just ended here. A function is told even if the store is down.

        A DAG waits for it, or nothing would keep its unsafe nodes from running again later.
        """
        inbox, handler = self.inbox, self._handler
        try:
            self.deliver(letter.run_id, letter)
        except StoreError as error:
            if letter.run_id in inbox.had or (not handler.is_dag and handler.take(letter)):
                inbox.had.add(letter.run_id)
            else:
                _log.error("The dead letter of run %s is still owed: %s", letter.run_id, error)

    def _stored(self, run_id: str) -> DeadLetter | None:
        try:
            run = RunRecord(self.inbox.database.journal(run_id))
            # One that lost its store is still running there, until that can be written.
            return dead_letter(run) if run.status.dead else None
        except (StoreError, UnknownRun) as error:  # It must not hold up the other letters.
            _log.error("The dead letter of run %s cannot be read: %s", run_id, error)
            return None


class Deliveries:
    """One durable run's deliveries: what was owed as it opened, and then its own letter.

    The first do not wait for its end, or a DAG that crashes every time would never be heard of.
    """

    def __init__(
        self, request: RunRequest, database: Database, host: Host, open_run: OpenRun
    ) -> None:
        self._subscription = Subscription.of(request.pipeline, database, open_run, host)
        self._context = request.context.copy()
        # Before the run is stored, so that even its crash is owed to a handler that is new.
        self._owed = self._subscription.inbox.pending()
        self._earlier: Future[int] | None = None

    def begin(self) -> None:
        if self._owed:
            work = partial(self._subscription.deliver_pending, self._owed)
            self._earlier = in_background(lambda: self._context.run(work))

    def end(self, live: RunHandle) -> None:
        header = live.header
        if self._earlier:
            if header.status is RunStatus.CANCELLED:
                self._subscription.stop()
            wait([self._earlier])
            if error := self._earlier.exception():
                _log.error("Earlier dead letters of %s are still owed: %s", header.dag_id, error)
        if header.status.dead:
            letter = dead_letter(RunRecord(live.journal))
            if live.store_error:
                letter = replace(letter, status=RunStatus.CRASHED)  # As its store will have it.
            self._subscription.deliver_own(letter)


def deliver(open_run: OpenRun, live: RunHandle) -> None:
    """Makes one try, for a run whose letter no store keeps. Called once that run has ended."""
    if live.header.status.dead and not live.header.handles:
        database = None if live.store_error else live.journal.database
        handler = Handler(live.pipeline.on_failure, database, live.host, open_run)
        handler.take(dead_letter(RunRecord(live.journal)))
