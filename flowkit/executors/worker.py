"""A worker's side of a remote call. Workers import this as they start, so it imports little."""

from __future__ import annotations

import contextvars
import logging
import pickle
import threading
import time
from functools import cached_property, partial
from typing import Any

from flowkit.executors import capture, payloads, pickling
from flowkit.executors.payloads import PayloadCache
from flowkit.executors.protocol import CONTEXT_ATTRIBUTES, CallRequest, Exchange, Outcome
from flowkit.executors.remote_logs import NodeLogger, Relay
from flowkit.model import frames
from flowkit.model.context import Context, current_attempt, current_logical_time, on_time_read
from flowkit.model.errors import NoRetry, RetryLater, Skip, WorkerError
from flowkit.model.failure import ErrorRecord
from flowkit.model.intervals import current_interval
from flowkit.model.lines import capturing
from flowkit.model.values import LAZY, NEED_A_LOOP, awaited, collected

# A tight loop may check `cancelled`, and each fresh answer is a round trip.
_CANCELLED_SECONDS = 0.02


def execute(message: bytes, exchange: Exchange, known: pickling.Known) -> bytes:
    """Carries out a `CallRequest`, and returns the `Outcome` for the caller to send.

    The code that the engine sends is added to `known`.
    """
    request = CallRequest(*pickle.loads(message))
    engine = _Client(request.node_id, exchange, known)
    cache = payloads.cache_for(request.cache)
    try:
        # A copy, so that nothing set by one attempt reaches the next.
        outcome = contextvars.copy_context().run(_attempt, request, engine, cache)
    finally:
        engine.close()
    if request.cache:
        payloads.keep(cache)
    return pickle.dumps(("outcome", *outcome))


def _attempt(request: CallRequest, engine: _Client, cache: PayloadCache) -> Outcome:
    context = _RemoteContext(request, engine)
    # A cluster of threads runs its tasks in the host program, which must ask to be captured.
    if captures := request.capture or not context.relay.is_callers_process:
        capture.install()
    capturing.set(captures)
    try:
        return _call(request, engine, cache, context)
    finally:
        context.relay.finish()
        if captures:
            capture.uninstall()


def _call(request: CallRequest, engine: _Client, cache: PayloadCache, context: Context) -> Outcome:
    try:
        args: list[Any] = []
        kwargs, copy = {}, request.copy and bool(request.cache)
        for slot, ref in request.payloads.items():
            value, known = cache.load(slot, ref, engine.send, copy=copy)
            engine.known.update(known)
            if isinstance(slot, str):
                kwargs[slot] = value
            else:
                args.append(value)
        function, logical_time, *args = args
        current_logical_time.set(logical_time)
        on_time_read.set(partial(engine.ask_once, "time_read"))
        current_interval.set(partial(engine.ask_once, "interval"))
        current_attempt.set(context)
        value = function(*args, **kwargs) if request.begun or engine.ask("begin") else None
        if type(value) in NEED_A_LOOP:  # A sync decorator around an async function.
            import asyncio

            value = asyncio.run(awaited(value, lambda: context.cancelled, copy=request.copy))
        if type(value) in LAZY:
            value = collected(value, lambda: context.cancelled, copy=request.copy)
        return Outcome(engine.dump(value, "result"))
    except BaseException as error:
        return _failure(error, engine)


def _failure(error: BaseException, engine: _Client) -> Outcome:
    frames.clear(frames.frames_of(error))
    record = ErrorRecord.of(error)
    fallback: BaseException | None = None
    if isinstance(error, RetryLater):
        fallback = RetryLater(str(record), after=getattr(error, "after", 0))
    elif isinstance(error, Skip | NoRetry):
        fallback = (Skip if isinstance(error, Skip) else NoRetry)(str(record))
    try:
        data = engine.dump(error, f"error ({record})")
    except WorkerError as problem:
        data = pickling.dump_result(fallback or problem, {})
    return Outcome(data, record, fallback)


class _Client:
    """Sends one attempt's messages to the engine. The node's own threads may use it too."""

    def __init__(self, node_id: str, exchange: Exchange, known: pickling.Known) -> None:
        self.known = known
        self._node_id = node_id
        self.answers: dict[tuple[str, ...], Any] = {}
        self._exchange: Exchange | None = exchange
        self._lock = threading.RLock()

    def send(self, *message: Any) -> bytes:
        with self._lock:
            if self._exchange is None:
                raise WorkerError(f"This attempt of {self._node_id} has ended, with its context.")
            with capture.paused():  # What the connection logs must not be sent over it.
                return self._exchange(pickle.dumps(message))

    def ask(self, *message: Any) -> Any:
        """Returns or raises what the engine did in reply."""
        if not (reply := self.send(*message)):
            return None
        (value, error), known = pickling.load_request(reply)
        self.known.update(known)
        if error:
            raise error
        return value

    def ask_once(self, *message: str) -> Any:
        if message not in self.answers:
            self.answers[message] = self.ask(*message)
        return self.answers[message]

    def dump(self, value: Any, what: str) -> bytes:
        try:
            return pickling.dump_result(value, self.known)
        except Exception as problem:
            raise WorkerError(
                f"{self._node_id} cannot send back its {what}, which cannot be pickled: "
                f'{problem}. Use plain data, or executor="thread".'
            ) from None

    def close(self) -> None:
        with self._lock:
            self._exchange = None


class _RemoteContext(Context):
    """A proxy for the attempt's `Context` in the engine."""

    def __init__(self, request: CallRequest, engine: _Client) -> None:
        self.run_id, self.node_id, self.attempt, self.item = request[:4]
        self.memo = {}
        self._engine = engine
        self.capture = self.relay = Relay(request.logging, partial(engine.ask, "log"))
        self._cancelled, self._checked_at = False, -_CANCELLED_SECONDS

    @property
    def cancelled(self) -> bool:
        if not self._cancelled and time.monotonic() - self._checked_at >= _CANCELLED_SECONDS:
            try:
                self._cancelled = bool(self._engine.ask("get", "cancelled"))
            except (WorkerError, EOFError):  # Nobody is waiting for the result.
                self._cancelled = True
            self._checked_at = time.monotonic()
        return self._cancelled

    def _fetch(self, name: str) -> Any:
        return self._engine.ask_once("get", name)

    def save_checkpoint(self, value: Any) -> None:
        self._engine.ask("save_checkpoint", self._engine.dump(value, "checkpoint"))
        self._engine.answers["get", "checkpoint"] = value

    @cached_property
    def log(self) -> logging.Logger:
        return NodeLogger(self.node_id, self.relay)


for _name in CONTEXT_ATTRIBUTES:
    setattr(_RemoteContext, _name, property(partial(_RemoteContext._fetch, name=_name)))
