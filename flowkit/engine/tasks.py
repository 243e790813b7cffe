"""Gives a run's async attempts their asyncio tasks.

A task and its turn of the loop cost more than all the rest of a node. So, like a worker thread,
a task goes on to the next attempt, as long as no node can have come to depend on it: once a node
has waited on a task, the task serves only that node's pages. Each attempt has its own contextvars.
"""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import Generator
from contextvars import Context as Variables
from threading import get_ident
from time import monotonic
from typing import Any

from flowkit.engine.attempt import Attempt
from flowkit.engine.host import Host

_TURN_SECONDS = 0.001
"""A task that has kept the loop for this long takes no further attempt."""
_ENDED = object()


class Tasks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._queue: deque[Attempt] = deque()
        self._taker: int | None = None
        """The loop's thread, while a task on it is about to look at the queue."""

    def start(self, attempts: list[Attempt]) -> None:
        """Any thread may call this."""
        self._queue.extend(attempts)
        if self._taker == get_ident():
            return
        try:
            self._host.on_loop(self._spawn)
        except (RuntimeError, OSError) as error:  # The loop is closed, or cannot be made.
            while self._queue:
                self._queue.popleft().failed(error)

    def _spawn(self) -> None:
        if self._queue:
            self._host.loop().create_task(self._work(self._queue.popleft()))

    async def _work(self, attempt: Attempt) -> None:
        queue, driver, thread = self._queue, attempt.driver, get_ident()
        task = asyncio.current_task(self._host.loop())
        assert task is not None
        owner, until = None, monotonic() + _TURN_SECONDS
        while True:
            variables, steps = driver.context.copy(), attempt.run_on(task).__await__()
            if (awaited := variables.run(next, steps, _ENDED)) is not _ENDED:
                while queue:
                    self._spawn()
                await _continued(steps, awaited, variables)
                owner, until = attempt.job, monotonic() + _TURN_SECONDS
            self._taker = thread
            try:
                driver.attend()
            finally:
                self._taker = None
            if not queue:
                return
            if task.cancelling() or monotonic() > until or (owner and queue[0].job is not owner):
                self._spawn()
                return
            attempt = queue.popleft()


@types.coroutine
def _continued(
    steps: Generator[Any, None, None], awaited: Any, variables: Variables
) -> Generator[Any, None, None]:
    """Awaits the rest of a coroutine that has just yielded, within these contextvars."""
    while awaited is not _ENDED:
        try:
            yield awaited
        except BaseException as error:
            thrown = error
        else:
            awaited = variables.run(next, steps, _ENDED)
            continue
        # Outside the handler, or this error would be the context of those that the node raises.
        try:
            awaited = variables.run(steps.throw, thrown)
        except StopIteration:
            return
        finally:
            del thrown
