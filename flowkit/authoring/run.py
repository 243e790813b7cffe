"""The run that users hold."""

from __future__ import annotations

import asyncio
import math
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from flowkit.authoring.handle import Handle
from flowkit.authoring.typevars import R_co
from flowkit.engine import api
from flowkit.engine.api import LiveJournal, RunHandle
from flowkit.engine.runtime.host import in_background
from flowkit.engine.runtime.limits import held_permits
from flowkit.model.arguments import part_of
from flowkit.model.checks import Duration
from flowkit.model.errors import FlowkitError, NoValue, WaitTimeout
from flowkit.model.journal import Journal
from flowkit.model.record import RunRecord

if TYPE_CHECKING:
    from flowkit.views.picture import Picture

T = TypeVar("T")
_POLL_SECONDS = 0.05
# A wait without end cannot be interrupted on Windows, nor by a notebook's interrupt_main.
BREATH_SECONDS = 0.2


class Run(RunRecord, Generic[R_co]):
    """One run of a DAG: live, finished, or read from a store.

    `run[key]` is a node's value, by its id, node or handle, and raises `NoValue` if there is none.
    `key in run` says whether there is one. `output` is `None` unless the run is ok. Times are
    timezone-aware.
    """

    def __init__(self, journal: Journal, live: RunHandle | None = None) -> None:
        self.live = live
        super().__init__(journal)

    @property
    def journal(self) -> Journal:
        return (self.live and self.live.stored) or self._journal

    @journal.setter
    def journal(self, journal: Journal) -> None:
        self._journal = journal

    if TYPE_CHECKING:

        @property
        def output(self) -> R_co: ...

    @overload
    def __getitem__(self, key: Handle[T]) -> T: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        """A node's value, by id, node or handle. Raises `NoValue` if there is none."""
        if isinstance(key, str):
            return super().__getitem__(key)
        value = super().__getitem__(self._id_of(key))
        for part in key._ref.path if isinstance(key, Handle) else ():
            value = part_of(value, self[part] if isinstance(part, Handle) else part)
        return value

    def _id_of(self, key: Any) -> str:
        if not isinstance(self.journal, LiveJournal):
            return str(getattr(key, "node_id", None) or key.id)
        found = self.journal.graph.named(key, self.journal.graph.calls)
        if len(found) != 1:
            what = f"several nodes ({', '.join(found[:10])}); give an id" if found else "no node"
            raise NoValue(f"In this run of {self.dag_id}, {key!r} is {what}.")
        return found[0]

    def __contains__(self, key: Any) -> bool:
        """Whether `run[key]` has a value."""
        try:
            self[key]
        except NoValue:
            return False
        return True

    __iter__ = None

    def wait(self, timeout: Duration | None = None) -> Self:
        """Returns this run once it has ended, whatever its status.

        Raises:
            WaitTimeout: A `TimeoutError`: it has not ended in time. It goes on.
        """
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        over = False
        if self.live:
            if not self.live.done and self.live.host.is_callers_loop():
                raise FlowkitError(f"wait() would block run {self.id}'s loop. Use `await run`.")
            over = self.live.wait(seconds)
        if not self.live or (over and self.live.was_let_go):
            while not (over := self.status.ended) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        if not over:
            raise WaitTimeout(f"Run {self.id} is still {self.status} after {seconds:g} s.")
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        """Like `wait`, without blocking the loop. Giving up the wait leaves the run going."""
        return self._ended().__await__()

    async def _ended(self) -> Self:
        if self.live:
            self.live.borrow_limits(held_permits.get())
            await end_of(self.live)
        if not self.live or self.live.was_let_go:
            while not await asyncio.wrap_future(in_background(lambda: self.status.ended)):
                await asyncio.sleep(_POLL_SECONDS)
        return self

    def signal(self, name: str, value: Any = None, *, sender: str | None = None) -> None:
        """Answers a `wait_for_signal` of this run or of its replay, from any process.

        Sending the same value again does nothing, so a sender may retry.

        Args:
            name: The signal's name; `child/name` for one in a child run.
            value: JSON, or an instance of the signal's model.
            sender: Recorded with it. By default this process's user and host.

        Raises:
            SignalError: The value does not fit, another was sent before, or it is too late.
        """
        api.send_signal(self.journal, name, value, sender)

    def cancel(self) -> None:
        """Asks the run to stop, from any thread or, through its store, any process."""
        if self.live:
            self.live.stop()
        elif database := api.database_holding(self.journal):
            database.request_cancel(self.id)

    def draw(self) -> Picture:
        """Its graph alone, coloured by status."""
        from flowkit.views.picture import Picture  # Jinja is slow to import.

        return Picture.of_run(self)

    def to_mermaid(self) -> str:
        """Its graph as a Mermaid flowchart, with each node's status."""
        return self.draw().to_mermaid()

    def to_html(self) -> str:
        """A report that needs no other file: its graph, errors, timeline, logs and values.

        With over 400 nodes, the timeline has a row for each box. Of many items, up to ten that
        failed, are running or were retried get rows of their own. Only the latest attempts and log
        lines are shown; the dashboard's page for a node has all its lines.
        """
        from flowkit.views.pages import report

        return report(self)

    def _repr_html_(self) -> str:
        from flowkit.views.pages import RunView, in_notebook

        return in_notebook("run.html", view=RunView(self))


def end_of(live: RunHandle) -> asyncio.Future[None]:
    """The run's end, as a future of the running loop."""
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if "ipykernel" in sys.modules:
        _breathe(future)
    live.when_done(partial(_resolve, future))
    return future


def _resolve(future: asyncio.Future[None]) -> None:
    if asyncio._get_running_loop() is not (loop := future.get_loop()):
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(_resolve, future)
    elif not future.done():
        future.set_result(None)


def _breathe(future: asyncio.Future[None]) -> None:
    """A notebook's interrupt does not wake an idle loop."""
    if not future.done():
        future.get_loop().call_later(BREATH_SECONDS, _breathe, future)
