"""The engine as the layers above it see it: request a run, open it, and hold it."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial

from flowkit.engine import dead_letters
from flowkit.engine.attempts.post_mortem import PostMortem
from flowkit.engine.cache.choosing import add_refresh
from flowkit.engine.cache.memory import IN_PROCESS
from flowkit.engine.children import ChildAttempt
from flowkit.engine.dead_letters import Subscription
from flowkit.engine.planning import has_acted_unsafely
from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.requests import (
    database_of,
    location_of,
    new_header,
    request_continuation,
    request_replay,
    request_run,
    trace,
)
from flowkit.engine.resume import database_holding, newest
from flowkit.engine.rivals import have_equal_values
from flowkit.engine.run import background
from flowkit.engine.run.handle import RunHandle
from flowkit.engine.run.lifecycle import reserve
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.host import Host, OwnHost
from flowkit.engine.runtime.limits import held_permits
from flowkit.engine.state.nodes import get_state, set_state
from flowkit.engine.state.opening import check_backfill
from flowkit.engine.waits.sending import NeedsCode, send_signal
from flowkit.engine.waits.tasks import LONGEST_SECONDS, PauseTask, SignalTask, end_of_pause
from flowkit.engine.waits.waking import resume_in_place
from flowkit.model.errors import DefinitionError

__all__ = [
    "IN_PROCESS",
    "LONGEST_SECONDS",
    "LiveJournal",
    "NeedsCode",
    "PauseTask",
    "RunHandle",
    "RunRequest",
    "SignalTask",
    "Subscription",
    "check_backfill",
    "database_holding",
    "database_of",
    "end_of_pause",
    "get_state",
    "has_acted_unsafely",
    "have_equal_values",
    "loading",
    "location_of",
    "new_header",
    "newest",
    "open_awaited",
    "open_run",
    "open_unattended",
    "request_continuation",
    "request_replay",
    "request_run",
    "reserve",
    "resume_in_place",
    "send_signal",
    "set_state",
    "start",
    "trace",
]

loading: ContextVar[str | None] = ContextVar("flowkit_loading", default=None)
"""The file that the command line is loading, which must not start a run by itself."""


def open_run(request: RunRequest, host: Host) -> RunHandle:
    """The one way in which a run is opened. Nothing starts until the handle's `begin`."""
    pipeline, header = request.pipeline, request.header
    if (file := loading.get()) and header.trigger != "node":
        raise DefinitionError(
            f"{file} runs {header.dag_id} as soon as it is loaded. Nothing was started. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    if pipeline.detach and pipeline.store is not None and not (request.database or header.parent):
        raise DefinitionError(
            f"{pipeline.id} says detach=True, but has no store to leave a run in. Give it one: "
            'store=".flowkit". With store=None it blocks through its waits.'
        )
    request.check_plan()
    if pipeline.refresh:
        add_refresh(request)
    if pipeline.on_failure is None or header.handles:
        return RunHandle(request, host, _child_attempt)
    if request.database is None or header.parent:
        return RunHandle(request, host, _child_attempt, partial(dead_letters.deliver, open_run))
    deliveries = dead_letters.Deliveries(request, request.database, host, open_run)
    handle = RunHandle(request, host, _child_attempt, deliveries.end)
    deliveries.begin()
    return handle


_child_attempt = partial(ChildAttempt, open_run)


def open_awaited(request: RunRequest, host: Host) -> RunHandle:
    """For a caller that will wait for the run, and raise its failure."""
    request.post_mortem = PostMortem(request.pipeline)
    handle = open_run(request, host)
    handle.borrow_limits(request.context.get(held_permits, ()))
    return handle


def open_unattended(request: RunRequest, host: Host) -> RunHandle:
    """For a run that nobody need wait for."""
    request.context.run(held_permits.set, ())
    handle = open_run(request, host)
    background.add(handle.stop_at_exit)
    return handle


def start(request: RunRequest) -> RunHandle:
    """Starts a run in the background, with a loop of its own."""
    handle = open_unattended(request, host := OwnHost(attended=False))
    handle.when_done(host.dismiss)
    handle.begin()
    return handle
