"""The engine's side of a remote call: the request, the replies to the worker, and the result."""

from __future__ import annotations

import pickle
from typing import Any

from flowkit.executors import pickling, remote_logs
from flowkit.executors.payloads import FUNCTION, LOGICAL_TIME, Payload, PayloadEncoder, Slot
from flowkit.executors.protocol import CallRequest, Exchange, Outcome
from flowkit.model.context import current_logical_time, on_time_read
from flowkit.model.errors import WorkerError
from flowkit.model.intervals import current_interval
from flowkit.model.lines import capturing
from flowkit.model.runner import Invocation, Supervisor


class RemoteTraceback(Exception):
    """The cause of an error that was raised in a worker. Its text is the traceback there."""


class RemoteCall:
    began = False
    """Whether the function may have started."""

    def __init__(self, call: Invocation, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.context = supervisor.context()
        shared = supervisor.shared()
        scratch = {} if shared is None else shared
        encoder, self._logging = scratch.get(RemoteCall) or scratch.setdefault(
            RemoteCall, (PayloadEncoder(), remote_logs.settings())
        )
        self._cache = None if shared is None else encoder.name
        self._on_time_read, self._read_interval = on_time_read.get(), current_interval.get()
        self._capture = capturing.get()
        function, args, kwargs = call
        values: dict[Slot, Any] = {FUNCTION: function, LOGICAL_TIME: current_logical_time.get()}
        values.update(enumerate(args))
        values.update(kwargs.items())
        self.payloads: dict[Slot, Payload] = encoder.encode(values)
        self._known: pickling.Known = {}
        self.slow_payloads = {self.payloads[FUNCTION].id}
        """Those that take time when a worker first meets them: large ones, and the function."""
        for payload in self.payloads.values():
            self._known.update(payload.known)
            if payload.large:
                self.slow_payloads.add(payload.id)

    def request(self) -> bytes:
        context = self.context
        request = CallRequest(
            context.run_id,
            context.node_id,
            context.attempt,
            context.item,
            self._logging,
            bool(self._capture),
            {slot: payload.ref for slot, payload in self.payloads.items()},
            self._cache,
            self.supervisor.copies(),
            self.began,
        )
        return pickle.dumps(tuple(request))

    def begin(self) -> bool:
        if self.supervisor.is_wanted():
            self.began = True
            self.supervisor.begin()
        return self.began

    def execute(self, exchange: Exchange) -> Outcome:
        """Sends the request, and replies to the worker until it is done."""
        data = self.request()
        while (message := pickle.loads(exchange(data)))[0] != "outcome":
            data = self.reply(*message)
        return Outcome(*message[1:])

    def reply(self, kind: str, *args: Any) -> bytes:
        """A payload as it is; else what `handle` returned or raised, or nothing for `None`."""
        if kind == "payload":
            return self.payloads[args[0]].data
        try:
            if (value := self.handle(kind, *args)) is None:
                return b""
            try:
                data, known = pickling.dump_request((value, None))
            except Exception as problem:
                raise WorkerError(f"context().{args[0]} cannot be pickled: {problem}") from None
        except Exception as error:
            data, known = pickling.dump_request((None, error))
        self._known.update(known)
        return data

    def handle(self, *message: Any) -> Any:
        match message:
            case ("begin",):
                return self.begin()
            case ("time_read",):
                self._on_time_read()
            case ("interval",) if self._read_interval:
                return self._read_interval()
            case "get", name:
                return getattr(self.context, name)
            case "save_checkpoint", data:
                self.context.save_checkpoint(self._load(data, "checkpoint"))
            case "log", batch:
                remote_logs.deliver(batch, self.context, keep=self._capture is not False)
        return None

    def result(self, outcome: Outcome) -> Any:
        """Returns or raises what the function did."""
        if outcome.error is None:
            return self._load(outcome.data, "result")
        try:
            error = self._load(outcome.data, f"error ({outcome.error})")
        except WorkerError as problem:
            error = outcome.fallback or problem
        raise error from RemoteTraceback(f"in the worker\n{outcome.error.traceback.rstrip()}")

    def _load(self, data: bytes, what: str) -> Any:
        try:
            return pickling.load_result(data, self._known)
        except Exception as problem:
            raise WorkerError(
                f"{self.context.node_id} sent back its {what}, which cannot be unpickled: "
                f"{type(problem).__name__}: {problem}. Give its class a __reduce__, or use another."
            ) from None
