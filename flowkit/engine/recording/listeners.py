"""Delivers events to callbacks, in order, on a thread where they cannot hold up the nodes."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context as Variables
from functools import partial
from itertools import groupby, islice
from typing import Any

from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.runtime.host import Host
from flowkit.executors import threads
from flowkit.model.context import Context, mask_record
from flowkit.model.events import Event, event_of
from flowkit.model.journal import Entry, Retrying
from flowkit.model.options import Callback
from flowkit.model.record import RunRecord
from flowkit.model.secrets import current_secrets
from flowkit.model.task import is_async

Wrapper = Callable[[Context], AbstractContextManager[Any]]
_Call = tuple[Callable[[Event], Any], Event]
_BATCH = 256
_log = logging.getLogger("flowkit")
_log.addFilter(lambda record: mask_record(current_secrets.get(), record))


class Listeners:
    """A run's `on_event` and `on_retry` callbacks."""

    def __init__(
        self, callbacks: Sequence[Callback], journal: LiveJournal, host: Host, variables: Variables
    ) -> None:
        self._callbacks = tuple(callbacks)
        self._journal = journal
        self._host = host
        self._variables = variables
        self._async = {id(callback) for callback in callbacks if is_async(callback)}
        self._changed = threading.Condition()
        self._entries: list[Entry] = []
        self._actions: list[Callable[[], object]] = []
        self._busy = False
        self.awaited = 0
        """How many actions wait for callbacks to return."""

    def announce(self, entries: Sequence[Entry], actions: Sequence[Callable[[], object]]) -> None:
        """Delivers these committed entries, and then calls the actions, which must not block."""
        with self._changed:
            self._entries += entries
            self._actions += actions
            self.awaited += len(actions)
            if not self._busy:
                self._busy = True
                threads.submit(lambda: self._variables.copy().run(self._deliver))

    @property
    def backlog(self) -> int:
        return len(self._entries)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)

    def _deliver(self) -> None:
        actions: list[Callable[[], object]] = []
        while True:
            with self._changed:
                self.awaited -= len(actions)
                entries, actions = self._entries, self._actions
                if not (entries or actions):
                    self._busy = False
                    self._changed.notify_all()
                    return
                self._entries, self._actions = [], []
            for on_loop, calls in groupby(self._calls(entries), self._is_async):
                if not on_loop:
                    for callback, event in calls:
                        call_back(callback, event, self._host)
                # Going to the loop and back takes far longer than most callbacks do.
                while batch := list(islice(calls, _BATCH)):
                    call_back(_await_each, batch, self._host)
            for action in actions:
                action()

    def _calls(self, entries: Sequence[Entry]) -> Iterator[_Call]:
        header = self._journal.header()
        for entry in entries:
            callbacks = self._callbacks
            if type(entry) is Retrying:
                on_retry = self._journal.graph.calls[entry.node].task.on_retry
                callbacks += (on_retry,) if on_retry else ()
            if callbacks and (event := event_of(entry, header)):
                for callback in callbacks:
                    yield callback, event

    def _is_async(self, call: _Call) -> bool:
        return id(call[0]) in self._async


def call_back(callback: Callable[[Any], object], argument: object, host: Host) -> bool:
    """Calls a sync or async callback from a pool thread. If it raises, logs that and says so."""
    try:
        result = callback(argument)
        # A run that the callback started is awaitable too, but is meant to go on by itself.
        if result is not None and inspect.isawaitable(result) and not isinstance(result, RunRecord):
            asyncio.run_coroutine_threadsafe(_await(result), host.loop()).result()
    except BaseException:
        _log_failure(callback)
        return False
    return True


def _log_failure(callback: object) -> None:
    _log.exception("The callback %s raised", getattr(callback, "__name__", callback))


async def _await_each(calls: list[_Call]) -> None:
    for callback, event in calls:
        try:
            await _await(callback(event))
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                return  # The loop is shutting down, and would wait for the rest.
            _log_failure(callback)


async def _await(awaitable: Awaitable[object]) -> None:
    try:
        await awaitable
    except SystemExit as error:  # It would stop the caller's loop.
        raise RuntimeError("The callback called sys.exit()") from error


def wrappers_of(callbacks: Sequence[Callback]) -> list[Wrapper]:
    """A listener's `around_attempt(context)` is entered on each attempt's own thread or task."""
    return [
        partial(_guarded, it.around_attempt) for it in callbacks if hasattr(it, "around_attempt")
    ]


@contextmanager
def _guarded(wrapper: Wrapper, context: Context) -> Iterator[None]:
    """Shows the wrapper an attempt's error, but lets it neither swallow that nor add its own."""
    stack, failure = ExitStack(), None
    try:
        stack.enter_context(wrapper(context))
    except Exception:
        _log.exception("A listener's around_attempt raised")
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        try:
            if failure is None:
                stack.close()
            else:
                stack.__exit__(type(failure), failure, failure.__traceback__)
        except BaseException as error:
            if error is not failure:
                _log.exception("A listener's around_attempt raised")
