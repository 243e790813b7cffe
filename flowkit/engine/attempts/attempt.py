"""One call of a node's function, from its arguments to the event that says how it ended."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from types import AsyncGeneratorType, FrameType
from typing import Any

from flowkit.engine.attempts import inputs, outcomes
from flowkit.engine.attempts.abandoned import AbandonedAttempts
from flowkit.engine.attempts.context import AttemptLink
from flowkit.engine.attempts.port import DeadlinePassed, Port
from flowkit.engine.attempts.shared_checks import Watch
from flowkit.engine.runtime.clock import Timer
from flowkit.engine.runtime.limits import Permit, held_permits, limiter_of, weight_from
from flowkit.executors import threads
from flowkit.model import frames
from flowkit.model.context import Context, current_attempt
from flowkit.model.errors import InputError, NodeTimeout
from flowkit.model.isolation import Inputs, needs_isolation
from flowkit.model.iterators import Reader
from flowkit.model.plain_calls import started_within, unsafe_within
from flowkit.model.runner import Invocation, Runner
from flowkit.model.status import CANCELLED, RunStatus
from flowkit.model.values import LAZY, NEED_A_LOOP, Page, awaited, collected
from flowkit.scheduler.events import CallEnded, Returned, RunStopped
from flowkit.scheduler.job import Job

_UNRESOLVED = NEED_A_LOOP | LAZY


class Attempt:
    """It ends in one of two ways, whichever is first: it reports, or the driver abandons it."""

    __slots__ = (
        "_abandoned", "_awaitable", "_context", "_inputs", "_stop", "_task", "_threads", "_timer",
        "_unsettled", "job", "number", "permit", "port", "runner", "stopped",
    )  # fmt: skip

    _link = AttemptLink
    is_paused = False
    """It is a stream's source that waits for room."""

    def __init__(self, port: Port, job: Job, permit: Permit | None, runner: Runner | None) -> None:
        self.port = port
        self.job = job
        self.number = job.attempt
        self.permit = permit
        self.runner = runner
        self.stopped = False
        self._unsettled = True
        """Whoever deletes this has settled how the attempt ends."""
        self._abandoned: AbandonedAttempts | None = None
        self._timer: Timer | None = None
        self._context: Context | None = None
        self._inputs: Inputs | None = None
        self._stop: Callable[[], object] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._threads: set[Future[Any]] | None = None
        self._awaitable: Any = None
        """What a sync function returned, if that needs the loop."""

    # For the driver.

    def abandon(self, abandoned: AbandonedAttempts) -> bool:
        """Gives it up, unless it has just ended. It is among `abandoned` until it really has."""
        self._abandoned = abandoned
        abandoned.add(self.job, self.port.identity, stoppable=self.is_stoppable())
        if not self._settle():
            abandoned.remove(self.job)
            return False
        self.stopped = True
        if self.permit:
            self.permit.abandon()
        self._interrupt()
        return True

    def release_permit(self) -> None:
        if permit := self.permit:
            self.permit = None
            permit.release()

    def resume(self, permit: Permit | None) -> None:
        """Has a paused source, or a suspended child run, go on."""
        raise NotImplementedError

    def is_stoppable(self) -> bool:
        if self.runner:
            return self.runner.kills
        return self.job.task.is_async or self._awaitable is not None

    def is_waiting(self) -> bool:
        """Whether it only waits for something else of this process, such as a child run."""
        return self.is_paused

    def cancel_child(self) -> None:
        """Cancels the child run, for an attempt that has one."""

    def let_child_go(self) -> Callable[[], object]:
        """Has its suspended child run leave this process. Returns what blocks until it has."""
        raise NotImplementedError

    def timeout_event(self, polling: bool) -> CallEnded:
        job = self.job
        error = outcomes.poll_timeout(job) if polling else NodeTimeout(self._overran())
        return outcomes.of_error(self.port, job, error, [], self._spent(in_use=True))

    def _overran(self) -> str:
        text = f"{self.job.id} took longer than its timeout of {self.job.task.timeout or 0:g} s"
        if self.is_stoppable():
            return text
        return f'{text}; its thread may still be running (executor="process" can be killed)'

    # For a `Runner`, as its `Supervisor`.

    def context(self) -> Context:
        if self._context is None:
            self._context = self._link(self.port, self.job, self, self.number).new_context()
        return self._context

    def copies(self) -> bool:
        return self.port.recorder.copies(self.job.task)

    def begin(self) -> None:
        if self.permit:
            self.permit.begin()
        if self.job.task.timeout is not None or self.job.poll_deadline is not None:
            self._set_deadline()

    def is_wanted(self) -> bool:
        # A halt ends all jobs before it stops any attempt, so no call can start in the place
        # of one that has just seen `cancelled` and returned.
        return not self.stopped and self.job.status is not CANCELLED

    def on_stop(self, stop: Callable[[], object]) -> None:
        self._stop = stop
        if self.stopped:
            threads.submit(stop)

    def shared(self) -> dict[Any, Any] | None:
        node = self.job.parent
        return self.port.memos.setdefault(node, {}) if node and not node.status.ended else None

    # On a thread, within contextvars of its own.

    def run(self) -> None:
        self._enter()
        try:
            if self.port.wrappers:
                with self._wrapped():
                    value = self._call()
            else:
                value = self._call()
            if type(value) in NEED_A_LOOP:  # A sync decorator around an async function.
                self._awaitable = value
                self.port.tasks.start([self])
            else:
                self._returned(value)
        except BaseException as error:
            interrupted = self._interrupts(error)
            self._raised(error, frames.frames_of(error))
            if interrupted and self.port.executor(self.job.task) == "inline":
                raise
            del self  # The error may outlive the run, and it keeps this frame.

    def _call(self) -> Any:
        if self.stopped:
            return None
        args, kwargs = self._arguments()
        if self.runner:
            return self.runner.call(Invocation(self.job.task.function, args, kwargs), self)
        self.begin()
        value = self.job.task.function(*args, **kwargs)
        return self._collected(value) if type(value) in LAZY else value

    # On the loop, in a task of its own.

    def runs_on(self, task: asyncio.Task[None]) -> None:
        if self._task is None and not task.done():  # Else an eager factory has begun it.
            self._task = task
            task.add_done_callback(self._never_ran)

    def could_not_start(self, error: BaseException) -> None:
        self._raised(error, [])

    def adopt(self, call: Future[Any]) -> None:
        """A call in `asyncio.to_thread`, which outlives a cancellation."""
        calls = self._threads = self._threads or set()
        calls.add(call)
        call.add_done_callback(calls.discard)

    def _never_ran(self, task: asyncio.Task[None]) -> None:
        self._task, error = None, asyncio.CancelledError()
        self._interrupts(error, task)
        self._raised(error, [])
        self.port.events.handle_here()

    async def run_async(self) -> None:
        self._enter()
        port, task = self.port, self._task or asyncio.current_task()
        assert task is not None
        self._task = task
        task.remove_done_callback(self._never_ran)
        try:
            if port.wrappers and self._awaitable is None:
                with self._wrapped():
                    value = await self._resolved(await self._call_async())
            elif type(value := await self._call_async()) in _UNRESOLVED:
                value = await self._resolved(value)
            if port.recorder.lease or self.job.has_missed:  # Saving would block the loop.
                port.events.submit(partial(port.variables.copy().run, self._save, value))
            else:
                self._returned(value)
        except BaseException as error:
            self._interrupts(error, task)
            report = partial(self._raised, error, frames.frames_of(error))
            if isinstance(port.policy(self.job.task).on, type | tuple):
                report()
            else:  # So would a slow predicate.
                port.events.submit(report)
            del report
        self._task = None
        if self.job.parent and not self.job.call.stage:
            port.events.handle_soon(task.get_loop())
        else:
            port.events.handle_here()
        del self, port, task

    def _call_async(self) -> Awaitable[Any]:
        made = self._call() if self._awaitable is None else self._awaitable
        return self._resolved(made) if self.stopped or type(made) is AsyncGeneratorType else made

    def _resolved(self, value: Any) -> Awaitable[Any]:
        return awaited(value, lambda: self.stopped, copy=self.copies())

    def _save(self, value: Any) -> None:
        current_attempt.set(self)
        try:
            self._returned(value)
        except BaseException as error:
            self._raised(error, frames.frames_of(error))

    # Common to both.

    def _enter(self) -> None:
        current_attempt.set(self)
        if self.permit:
            held_permits.set((*held_permits.get(), self.permit))

    def _wrapped(self) -> ExitStack:
        stack = ExitStack()
        for wrapper in self.port.wrappers:
            stack.enter_context(wrapper(self.context()))
        return stack

    def _arguments(self) -> inputs.Arguments:
        """Its own copies."""
        job, port = self.job, self.port
        if not job.task.idempotent and (outer := started_within.get()):
            raise InputError(unsafe_within(job.id, outer))
        given = port.arguments(job)
        if not (needs_isolation(given) or job.task.is_child):
            return given
        sharing = port.sharing_of(job)
        self._inputs = Inputs(
            Reader(job.id, (port.journal.header().id, job.id, self.number)),
            job.call.upstream,
            port.recorder.secrets,
            sharing,
            sharing.copier(job.item) if self._copies_arguments() else None,
        )
        given = inputs.isolated(job.call, given, self._inputs)
        if sharing.is_sharing() and job.call.id not in port.checks:
            port.checks.setdefault(job.call.id, Watch(sharing, bool(job.call.stage)))
        return given

    def _copies_arguments(self) -> bool:
        is_copied_anyway = self.runner and self.runner.copies_arguments
        return self.copies() and not is_copied_anyway

    def _spent(self, *, in_use: bool) -> str | None:
        return self._inputs.spent(in_use=in_use) if self._inputs else None

    def _collected(self, lazy: Any) -> list[Any]:
        return collected(lazy, lambda: self.stopped, copy=self.copies())

    def _set_deadline(self) -> None:
        job, port = self.job, self.port
        seconds, polling = job.task.timeout, False
        if job.poll_deadline is not None:
            left = job.poll_deadline - port.clock.now()
            if seconds is None or left < seconds:
                seconds, polling = left, True
        assert seconds is not None
        if self._timer:
            self._timer.cancel()
        self._timer = port.post_after(seconds, DeadlinePassed(job, self, polling))

    def _interrupt(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._stop:
            threads.submit(self._stop)
        if task := self._task:
            with suppress(RuntimeError):  # The caller's loop is closed, and the task with it.
                task.get_loop().call_soon_threadsafe(self._cancel_task)

    def _cancel_task(self) -> None:
        if self._task:
            self._task.cancel()

    def _interrupts(self, error: BaseException, task: asyncio.Task[Any] | None = None) -> bool:
        """Cancels the run after Ctrl-C, or if someone is cancelling all of the loop's tasks."""
        if isinstance(error, asyncio.CancelledError):
            interrupts = bool(task and task.cancelling()) and not self.stopped
        else:
            interrupts = isinstance(error, KeyboardInterrupt) and not self.runner
        if interrupts:
            self.port.events.put(RunStopped(RunStatus.CANCELLED))
        return interrupts

    def _returned(self, value: Any) -> None:
        if self.stopped:
            return self._report(None)
        if self._timer:
            self._timer.cancel()  # The time that saving takes is not the node's.
        if self.permit:
            self._correct_weights(self.permit, value.rows if type(value) is Page else value)
        return self._report(outcomes.of_value(self.port, self.job, value))

    def _correct_weights(self, permit: Permit, value: Any) -> None:
        for limit in dict.fromkeys(self.job.task.limit):
            if limit.actual:
                try:
                    actual = weight_from(limit.actual, value, "actual")
                except Exception as error:  # The call has been paid for, so its result stands.
                    text = "Its Limit keeps its estimate, since actual raised %r."
                    self.context().log.warning(text, error)
                else:
                    permit.correct(limiter_of(limit, self.port.clock), actual)

    def _raised(self, error: BaseException, own_frames: list[FrameType]) -> None:
        if self.stopped:
            frames.clear(own_frames)
            return self._report(None)
        if self._timer:
            self._timer.cancel()
        self.port.recorder.secrets.catch_up()
        spent = self._spent(in_use=False)
        return self._report(outcomes.of_error(self.port, self.job, error, own_frames, spent))

    def _report(self, event: CallEnded | None) -> None:
        if self._context and self._context.capture:
            self._context.capture.finish()
        self._context = None  # A cycle, which would keep a request's body in memory.
        if given := self._inputs:
            if isinstance(event, Returned):
                given.close(self.job.call.id, event.value, is_run=self.job.task.is_child)
            else:
                given.close()
            if not self.stopped:  # Else a timeout may yet ask what it has read.
                self._inputs = None
        if event and self._settle():
            self.port.events.put(event)
        elif self._abandoned:
            if self._threads:
                self._abandoned.linger(self.job)
                threads.submit(partial(self._leave, self._abandoned, self._threads.copy()))
            else:
                self._leave(self._abandoned)

    def _leave(self, abandoned: AbandonedAttempts, calls: Collection[Future[Any]] = ()) -> None:
        if calls:
            wait(calls)
        if self.permit:
            self.permit.release()
        abandoned.remove(self.job)

    def _settle(self) -> bool:
        try:
            del self._unsettled
        except AttributeError:
            return False
        return True
