"""The served DAGs at work on their store, apart from HTTP. Every method blocks."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from flowkit.authoring import claiming, running
from flowkit.authoring.dag import DAG
from flowkit.authoring.run import Run
from flowkit.engine import api
from flowkit.engine.api import RunRequest, Subscription
from flowkit.engine.runtime.clock import current_clock
from flowkit.model.checks import suggest
from flowkit.model.errors import FlowkitError, ReplayError
from flowkit.model.noderun import moment
from flowkit.scheduler.choices import Choices
from flowkit.server.answers import Refused
from flowkit.server.backfills import Backfills
from flowkit.server.cron import CronScheduler
from flowkit.server.dispatcher import Dispatcher
from flowkit.server.periodic_task import PeriodicTask, log
from flowkit.server.recovery import Recovery
from flowkit.server.sources import Sources
from flowkit.server.webhooks import WebhookReceiver
from flowkit.store.opening import open_database
from flowkit.store.runs import due
from flowkit.store.triggers import queue, ticks
from flowkit.triggers import Cron, OnFailure, Webhook
from flowkit.views.text import clip, one_line

MAX_ACTIVE_RUNS = 8
# What happens in this process is acted on at once. Polls find what other processes have done.
_QUEUE_POLL_SECONDS = 1
_DUE_POLL_SECONDS = 0.2
_LETTER_POLL_SECONDS = 2
_TEARDOWN_SECONDS = 32
_LAST_SECONDS = 2
_HURRY_POLL_SECONDS = 0.1


class Deployment:
    """Nothing is fired or started until `start`."""

    def __init__(self, dags: Iterable[DAG], location: str) -> None:
        self.dags: Mapping[str, DAG] = {
            dag.id: dag.override(
                store=location,
                max_active_runs=dag.max_active_runs or MAX_ACTIVE_RUNS,
                progress=False,
            )
            for dag in dags
        }
        self.read_only = not self.dags
        self.sources = Sources(dag.source for dag in self.dags.values())
        self.database = open_database(location, create=not self.read_only)
        self.receivers: dict[str, WebhookReceiver] = {}
        self._clock = current_clock.get()
        self.context = running.caller_context()
        self.dispatchers: dict[str, Dispatcher] = {}
        self._schedules: dict[str, list[PeriodicTask]] = {}
        self._handlers: dict[Subscription, PeriodicTask] = {}
        self._polling = PeriodicTask("Reading the queue", self._poll_queue, self._clock)
        self._waking = PeriodicTask("Looking for due runs", self._poll_due, self._clock)
        self._recovery = Recovery(self.database, self.dispatchers, self._wake_handlers)
        self._recovering = PeriodicTask("Recovering runs", self._recovery.step, self._clock)
        self._stopping = False
        self.backfills = Backfills(self.queue_here, self.context)
        for dag in self.dags.values():
            self._add(dag)

    def _add(self, dag: DAG) -> None:
        database, clock = self.database, self._clock
        dispatcher = self.dispatchers[dag.id] = Dispatcher(
            dag, database, clock, self.context, self._ended, self._recovery.holds_back
        )
        schedulers = [CronScheduler(cron, dispatcher) for cron in dag.crons]
        ticks.forget_others(database, dag.id, [each.key for each in schedulers])
        steps = [partial(self.context.copy().run, each.step) for each in schedulers]
        name = f"The schedule of {dag.id}"
        self._schedules[dag.id] = [PeriodicTask(name, step, clock) for step in steps]
        if dag.on_failure:
            self._subscribe(dag, Subscription.of(dag, database, api.open_run))
        for trigger in dag.triggers:
            if isinstance(trigger, Webhook):
                self.receivers[dag.id] = WebhookReceiver(trigger, dispatcher)
            elif isinstance(trigger, OnFailure):
                self._subscribe(
                    dag, Subscription.central(dag, database, trigger.dags, api.open_run)
                )

    def _subscribe(self, dag: DAG, subscription: Subscription) -> None:
        def deliver() -> float:
            self.context.copy().run(subscription.deliver_pending)
            return _LETTER_POLL_SECONDS

        name = f"Delivering dead letters for {dag.id}"
        self._handlers[subscription] = PeriodicTask(name, deliver, self._clock)

    @property
    def _tasks(self) -> list[PeriodicTask]:
        schedules = [task for tasks in self._schedules.values() for task in tasks]
        return [self._polling, self._waking, self._recovering, *schedules, *self._handlers.values()]

    def start(self) -> None:
        if not self.read_only:
            for task in self._tasks:
                task.wake()

    def _poll_queue(self) -> float:
        for dag_id in queue.waiting_dags(self.database):
            if dispatcher := self.dispatchers.get(dag_id):
                dispatcher.claiming.wake()
        return _QUEUE_POLL_SECONDS

    def _poll_due(self) -> float:
        for dag_id in due.dags_to_wake(self.database.backend, self.dags, self._clock.now()):
            self.dispatchers[dag_id].claiming.wake()
        return _DUE_POLL_SECONDS

    def _wake_handlers(self) -> None:
        for task in self._handlers.values():
            task.wake()

    def _ended(self, run: Run) -> None:
        assert run.live is not None
        for task in self._schedules[run.live.header.dag_id]:
            task.wake()
        if run.live.was_let_go:
            return
        if run.status.dead:
            self._wake_handlers()
        level = logging.WARNING if run.status.dead else logging.INFO
        error = run.first_error if run.status.dead else None
        why = f": {clip(one_line(str(error)), 300)}" if error else ""
        log.log(level, "Run %s of %s ended %s%s", run.id, run.dag_id, run.status, why)

    def stop_starting(self) -> None:
        """Fires no more ticks and starts no more runs. Queued ones stay queued."""
        self._stopping = True
        self.backfills.stop()
        for task in self._tasks:
            task.stop()
        for dispatcher in self.dispatchers.values():
            dispatcher.close()

    def drain(self, deadline: float, hurry: threading.Event) -> None:
        """Waits for running work until the monotonic deadline or `hurry`, then ends it."""
        if self._settle(deadline, hurry):
            return
        for subscription in self._handlers:
            subscription.stop()
        runs = [run for dispatcher in self.dispatchers.values() for run in dispatcher.crash()]
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while not all(run.over for run in runs) and time.monotonic() < deadline:
            if hurry.wait(_HURRY_POLL_SECONDS):
                break
        for run in runs:
            run.cut_short()
        # A letter whose handler has not finished by now is delivered after the restart.
        self._settle(time.monotonic() + _LAST_SECONDS, threading.Event())

    def _settle(self, deadline: float, hurry: threading.Event) -> bool:
        dispatchers = self.dispatchers.values()
        claims = [dispatcher.claiming for dispatcher in dispatchers]
        parts: list[Dispatcher | PeriodicTask] = [*claims, *dispatchers, *self._tasks]
        for part in parts:
            while not part.wait(min(_HURRY_POLL_SECONDS, deadline - time.monotonic())):
                if hurry.is_set() or time.monotonic() >= deadline:
                    return False
        return True

    def run(self, run_id: str) -> Run:
        return Run(self.database.journal(run_id))

    def schedules(self, dag_id: str) -> list[tuple[Cron, datetime]]:
        """Each of the DAG's schedules, with its next tick."""
        now = moment(self._clock.now())
        crons = self.dags[dag_id].crons
        return [(cron, tick) for cron in crons if (tick := next(cron.after(now), None))]

    def served(self, dag_id: str) -> DAG:
        """For a request that would change something about this DAG."""
        self.check_writable()
        if dag_id not in self.dags:
            raise Refused(f"No DAG {dag_id!r} is served here. {suggest(dag_id, self.dags)}", 404)
        return self.dags[dag_id]

    def set_paused(self, dag_id: str, paused: bool) -> None:
        """Pauses or resumes the DAG's schedules, for every server that shares the store."""
        if not self.served(dag_id).crons:
            raise Refused(f"{dag_id} has no schedule.")
        ticks.set_paused(self.database, dag_id, self._clock.now() if paused else None)
        for schedule in self._schedules[dag_id]:
            schedule.wake()

    def queue_here(self, request: RunRequest, *, decided: bool) -> str:
        """Keeps the run in this process, to get its DAG's next free slot."""
        if self._stopping:
            raise Refused("The server is stopping. Try again once it is back.", 503)
        self.dispatchers[request.header.dag_id].replay(request, decided=decided)
        return request.header.id

    def request_replay(
        self, run_id: str, params: Mapping[str, Any] | None = None, **decisions: Any
    ) -> RunRequest:
        """Takes the arguments of `DAG.replay`."""
        self.check_writable()
        run = self.run(run_id)
        if not (dag := self.dags.get(run.dag_id)):
            raise Refused(
                f"{run.dag_id} is not served here. Replay it where it is defined: {run.replay_hint}"
            )
        choices = Choices(**decisions)
        try:
            request = api.request_replay(dag, run.journal, choices, params, self.context.copy())
        except FlowkitError:
            raise
        except (Exception, SystemExit) as error:
            raise Refused(f"The body of {dag.id} raised {type(error).__name__}: {error}") from error
        # A request sent twice would else repeat what its first copy ran. If the copies come
        # together, both pass here, and the store takes only one replay of a run.
        if any(decisions.values()) and (newest := request.header.replay_of) != run.id:
            raise ReplayError(
                f"These decisions are out of date: run {run.id} has since been replayed, as "
                f"{newest}. Nothing more was started. If they still hold, replay that run."
            )
        return request

    def signal(self, run_id: str, name: str, value: Any, sender: str) -> str:
        """Returns the id of the run that has it, which may be a replay of this one."""
        self.check_writable()
        journal = self.database.journal(run_id)
        if not (dag := self.dags.get(journal.header().dag_id)):
            return api.send_signal(journal, name, value, sender)
        run_id = claiming.send_signal(dag, journal, name, value, sender, self.context.copy())
        self.dispatchers[dag.id].claiming.wake()
        return run_id

    def cancel(self, run_id: str) -> str:
        """Asks the run to stop, whichever process has it, and returns its whole id."""
        self.check_writable()
        header = self.database.journal(run_id).header()
        if header.status.ended:
            raise Refused(f"Run {header.id} has already ended: it is {header.status}.")
        self.database.request_cancel(header.id)
        return header.id

    def dismiss(self, run_id: str) -> str:
        """Resolves the run's dead letter, and returns its whole id."""
        self.check_writable()
        return self.database.dismiss(run_id)

    def check_writable(self) -> None:
        if self.read_only:
            raise Refused("This server only shows its store. Serve the DAG's file to do more.", 403)
