"""Makes requests of the runs that a store holds for any process: queued, suspended or crashed.

A replay waits in the queue with its plan, as the first entries of its journal. Whoever claims it
plans it again from those, since the code may have changed.
"""

from __future__ import annotations

import logging
import ntpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context as Variables
from dataclasses import replace
from typing import Any

from flowkit.authoring.scheduling import Scheduled
from flowkit.engine import api
from flowkit.engine.api import RunRequest
from flowkit.model.errors import ParamError, ReplayError, SignalError, StoreError, UnknownRun
from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Graph
from flowkit.model.hints import replay_hint
from flowkit.model.journal import Header, Journal
from flowkit.model.status import RunStatus
from flowkit.model.values import Unsaved, value_of
from flowkit.scheduler.choices import REUSE, Choices, Scope
from flowkit.store.database import Database
from flowkit.store.runs import due
from flowkit.store.runs.lease import Lease
from flowkit.store.triggers import queue, ticks
from flowkit.triggers.cron import SharedTick

MOST_RECOVERIES = 3
_NAMED = 5


def keep_replay(database: Database, request: RunRequest, *, decided: bool) -> Lease:
    """Stores the replay as this process's. `decided` says whether any argument came with it.

    A fresh run comes this way only if the queue cannot keep its parameters, so it never joins it.
    """
    header, graph = request.header, request.graph
    lease = api.reserve(request)
    try:
        # What was decided about a child's nodes is in no journal until the child starts.
        children = any(call.task.is_child for call in graph.calls.values())
        if header.replay_of and not (decided and children):
            queue.set_enqueued(database, header.id, True)
    except BaseException:
        lease.close()
        raise
    return lease


def request_for(dag: Scheduled, database: Database, lease: Lease, context: Variables) -> RunRequest:
    """That of a claimed run. One whose body cannot be traced fails at once.

    Raises:
        ReplayError: It is a replay that needs its user again. Once given up, it is crashed.
    """
    header = database.journal(lease.name).header()
    request = (_queued if header.started_at is None else _woken)(dag, database, header, context)
    request.lease, request.has_stored_params = lease, True
    return request


@contextmanager
def recovering(
    dag: Scheduled, database: Database, run_id: str, context: Variables
) -> Iterator[RunRequest | None]:
    """The replay of a crashed run, to be stored within the block; or else it is a letter."""
    journal, request = database.journal(run_id), None
    files = {ntpath.basename(file) for file in (journal.header().source, dag.source) if file}
    if not (lock := database.lock(f"recovery:{run_id}")):
        yield None
        return
    with lock:
        if len(files) <= 1 and due.count_recovery(database.backend, run_id, MOST_RECOVERIES):
            request = _recovery(dag, journal, context)
        if request is None:
            due.give_up(database.backend, run_id)
        yield request


def _recovery(dag: Scheduled, journal: Journal, context: Variables) -> RunRequest | None:
    header = journal.header()
    try:
        params = context.run(_params, dag, header)
        again = {n: v for n, v in params.items() if isinstance(header.params.get(n), Unsaved)}
        request = api.request_replay(dag, journal, Choices(recovering=True), again, context)
        request.check_plan()
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        text = "Run %s of %s crashed, and is not replayed by itself: %s\nResume it with: %s"
        problems = error.problems if isinstance(error, ReplayError) else ()
        why = "; ".join(f"{it.node_id} {it.why}" for it in problems[:_NAMED]) or error
        logging.getLogger("flowkit").warning(text, header.id, dag.id, why, replay_hint(journal))
        return None
    request.has_stored_params = True
    return request if request.header.replay_of == header.id else None


def send_signal(
    dag: Scheduled, journal: Journal, name: str, value: Any, sender: str | None, context: Variables
) -> str:
    """With the DAG at hand, a run that is still queued can take a signal too."""

    def trace(header: Header) -> Graph:
        try:
            params = context.run(_params, dag, header)
            return api.trace(dag, replace(header, params=params), context)
        except (Exception, SystemExit) as error:
            raise SignalError(f"The body of {dag.id} raised {ErrorRecord.of(error)}") from error

    return api.send_signal(journal, name, value, sender, trace)


def _woken(dag: Scheduled, database: Database, header: Header, context: Variables) -> RunRequest:
    before = database.as_if_ended(header.id)
    try:
        header.params = context.run(_params, dag, header)
        scope = Scope(Choices(changed=REUSE))
        request = api.request_continuation(dag, header, before, scope, context)
        api.resume_in_place(request, before)
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        request = RunRequest(dag, header, Graph({}), context, database, error=error)
        api.resume_in_place(request, before)
    return request


def _queued(dag: Scheduled, database: Database, header: Header, context: Variables) -> RunRequest:
    try:
        if header.replay_of:
            return _planned_again(dag, database, header, context)
        header.params = context.run(_params, dag, header)
        graph, error = api.trace(dag, header, context), None
    except BaseException as raised:  # A body's sys.exit() fails its run, too.
        if header.replay_of:
            # To fail it with no graph would lose what the runs before it have done.
            queue.set_enqueued(database, header.id, False)
            raise ReplayError(f"{ErrorRecord.of(raised)}\nReplay it again.") from None
        graph, error = Graph({}), raised
    return RunRequest(dag, header, graph, context, database, error=error)


def _params(dag: Scheduled, header: Header) -> dict[str, Any]:
    """What the store could not keep, such as a secret, is a default or the schedule's."""
    stored = {n: value_of(v) for n, v in header.params.items() if not isinstance(v, Unsaved)}
    again: Mapping[str, Any] = {}
    if len(stored) < len(header.params) and header.trigger in (ticks.CRON, ticks.BACKFILL):
        crons = [cron for cron in dag.crons if cron.has_tick(header.logical_time)]
        if len(crons) > 1:
            crons = SharedTick(dag, crons, header.logical_time).schedules_of(stored)
        if not crons:
            raise ParamError(
                f"Some parameters were not stored, and {dag.id} no longer has the "
                "schedule that gave them. Replay this run, and give them in params."
            )
        again = crons[0].params_for(header.logical_time)
    return dag.rebind(stored, {n: v for n, v in again.items() if n not in stored})


def _planned_again(
    dag: Scheduled, database: Database, header: Header, context: Variables
) -> RunRequest:
    waiting = database.as_if_ended(header.id)
    params = {name: value_of(kept) for name, kept in header.params.items()}
    header = replace(header, params=context.run(dag.rebind, params, {}))
    scope = Scope(Choices(), _retries_tolerated(database, header))
    request = api.request_continuation(dag, header, waiting, scope, context)
    if request.plan and request.plan.problems:
        raise ReplayError("The code has changed while it waited:", request.plan.problems)
    return request


def _retries_tolerated(database: Database, replay: Header) -> bool:
    """Its journal shows this for its own nodes, but not for those of its children."""
    try:
        before = database.journal(replay.replay_of or "").header()
    except UnknownRun:  # It has been pruned.
        return False
    return before.status is RunStatus.COMPLETED_WITH_ERRORS
