"""The ways to run a DAG: blocking or in the background, on its own loop or the caller's."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import Context as Variables
from contextvars import copy_context

from flowkit.authoring.run import BREATH_SECONDS, Run, end_of
from flowkit.authoring.trace import current_trace
from flowkit.engine import api
from flowkit.engine.api import RunHandle, RunRequest
from flowkit.engine.runtime.host import Host, OwnHost, in_background
from flowkit.model.context import current_attempt
from flowkit.model.errors import StoreError
from flowkit.model.plain_calls import repeatable_caller, started_within
from flowkit.model.report import run_failed
from flowkit.views.live import Watch, find_screen

_INTERRUPT_SECONDS = 1.5
_UNWATCHED = nullcontext()
_guardians: set[asyncio.Task[None]] = set()
"""A loop holds its tasks only weakly."""


def caller_context() -> Variables:
    """The caller's contextvars, for a run in which calling a node calls its function."""
    context, outer = copy_context(), repeatable_caller()
    if trace := current_trace.get():
        context.run(current_trace.set, None)
        if trace.is_for_each_run and not current_attempt.get():
            outer = f"the body of {trace.dag_id}"
    if outer != started_within.get():
        context.run(started_within.set, outer)
    return context


def start(request: RunRequest) -> Run:
    live = api.start(request)
    return Run(live.journal, live)


def run(request: RunRequest) -> Run:
    return result(attend(request))


def attend(
    request: RunRequest,
    opened: Callable[[Run], object] | None = None,
    meanwhile: Callable[[Run], object] | None = None,
) -> Run:
    """Blocks until the run has ended, whatever its status, and runs its inline nodes."""
    host = OwnHost(attended=True)
    live = api.open_awaited(request, host)
    attended = Run(live.journal, live)
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    cancels = task.cancelling() if task else 0
    # The display closes last: it is slow among busy threads, and must not delay the stop.
    with ExitStack() as display:
        try:
            live.when_done(host.dismiss)
            if opened:
                opened(attended)
            display.enter_context(_show_progress(live))
            live.begin()
            while not host.serve(BREATH_SECONDS):
                # asyncio.run answers Ctrl-C by cancelling the task that we are blocking.
                if task and task.cancelling() > cancels:
                    raise KeyboardInterrupt
                if meanwhile:
                    meanwhile(attended)
        except BaseException:
            _interrupt(live, host)
            raise
    return attended


def _show_progress(live: RunHandle) -> AbstractContextManager[None]:
    """Shows the run's progress during the block, if someone is watching.

    A run that a node started is part of that node's work, and gets no display of its own.
    """
    if live.pipeline.progress and not current_attempt.get() and (screen := find_screen()):
        return Watch(live.progress, screen)
    return _UNWATCHED


async def arun(make_request: Callable[[], RunRequest], *, blocks: bool) -> Run:
    live = await _open(make_request, api.open_awaited, blocks=blocks)
    with _show_progress(live):
        live.begin(here=True)
        await _guard(live)
    return result(Run(live.journal, live))


async def astart(make_request: Callable[[], RunRequest], *, blocks: bool) -> Run:
    """A task stands for the run, so that a loop that shuts down cancels it in good order."""
    live = await _open(make_request, api.open_unattended, blocks=blocks)
    live.begin(here=True)
    guardian = asyncio.create_task(_guard(live), name=f"flowkit run {live.header.id}")
    _guardians.add(guardian)
    guardian.add_done_callback(_guardians.discard)
    await asyncio.sleep(0)  # A task that is cancelled before its first step never hears of it.
    return Run(live.journal, live)


async def _open(
    make_request: Callable[[], RunRequest],
    open_run: Callable[[RunRequest, Host], RunHandle],
    *,
    blocks: bool,
) -> RunHandle:
    """If making and opening the request `blocks` on a store, that is done off the loop."""
    host = Host(asyncio.get_running_loop())
    if not blocks:
        return open_run(make_request(), host)
    context = copy_context()
    opening = in_background(lambda: context.run(lambda: open_run(make_request(), host)))
    try:
        return await asyncio.wrap_future(opening)
    except asyncio.CancelledError:
        opening.add_done_callback(_cancel_opened)
        raise


async def _guard(live: RunHandle) -> None:
    """Waits for the run, and cancels it if this task is cancelled."""
    try:
        await end_of(live)
    except asyncio.CancelledError:
        await _cancel(live)
        raise


def result(ended: Run) -> Run:
    """The run if it is ok, or was let go; else raises why not."""
    if ended.ok or (ended.live and ended.live.was_let_go):
        return ended
    if ended.live and (error := ended.live.store_error):
        stopped = StoreError(f"Run {ended.id} stopped: {error}")
        stopped.run = ended
        raise stopped from error
    raise run_failed(ended)


def _cancel_opened(opening: Future[RunHandle]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result().stop()


async def _cancel(live: RunHandle) -> None:
    """Cancels the run, and waits for its teardowns, and then briefly for its callbacks.

    A second cancel ends only this wait, since anyio sends one on every turn of the loop.
    """
    live.stop()
    ended = end_of(live)
    while not live.over:
        await asyncio.wait([ended], timeout=BREATH_SECONDS)
    await asyncio.wait([ended], timeout=_INTERRUPT_SECONDS)


def cancel_all(runs: Sequence[RunHandle]) -> None:
    """For runs in the background. It waits for their teardowns, and briefly for their callbacks."""
    going = [live for live in runs if not (live.done or live.over)]
    for live in going:
        live.stop()
    try:
        for live in going:
            while not live.wait(_INTERRUPT_SECONDS) and live.is_tearing_down:
                pass
    except KeyboardInterrupt:
        for live in going:
            live.cut_short()


def _interrupt(live: RunHandle, host: OwnHost) -> None:
    """After Ctrl-C: cancels the run, and waits briefly, or for as long as teardowns run."""
    live.stop()
    try:
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        while not host.serve(0.02) and time.monotonic() < deadline:
            if live.is_tearing_down:
                deadline = time.monotonic() + _INTERRUPT_SECONDS
    except KeyboardInterrupt:
        live.cut_short()
        live.wait(_INTERRUPT_SECONDS)
