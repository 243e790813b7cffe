"""Runs attempts on a `concurrent.futures.Executor` of the user's.

A known process pool's workers connect back to the engine. Any other executor gets a call that is
local until it is pickled, and remote from then on, so its kind need not be known.
"""

from __future__ import annotations

import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from multiprocessing.connection import Client, Listener
from typing import Any

from flowkit.executors import worker
from flowkit.executors.protocol import CONTEXT_ATTRIBUTES, Outcome, exchange_over
from flowkit.executors.remote_call import RemoteCall
from flowkit.model import frames
from flowkit.model.errors import WorkerError
from flowkit.model.runner import Invocation, Runner, Supervisor
from flowkit.model.values import LAZY, collected


class Pool(Runner):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._name = type(executor).__name__
        self.copies_arguments = isinstance(executor, ProcessPoolExecutor) or any(
            "loky" in kind.__module__.split(".") for kind in type(executor).__mro__
        )

    def call(self, call: Invocation, supervisor: Supervisor) -> Any:
        if self.copies_arguments:
            return self._call_connected(RemoteCall(call, supervisor))
        work = _Call(call, supervisor)
        try:
            outcome = self._outcome(self._submit(supervisor, work), supervisor)
        except WorkerError:
            if work.pickling_error:  # Each executor wraps a pickling error in its own way.
                raise work.pickling_error from None
            raise
        return work.result(outcome)

    def _call_connected(self, remote_call: RemoteCall) -> Any:
        """A worker on this machine can call back, so it has all that a `"process"` worker has."""
        with Listener() as listener:  # A socket in a private folder, or a named pipe.
            address = listener.address

            def wake(_: Future[Any]) -> None:
                with suppress(OSError):
                    Client(address).close()

            future = self._submit(remote_call.supervisor, _run_connected, address)
            future.add_done_callback(wake)
            connection = listener.accept()
        outcome = None
        with connection, suppress(EOFError):
            outcome = remote_call.execute(partial(exchange_over, connection))
        if outcome is None:
            self._outcome(future, remote_call.supervisor)
            raise WorkerError(f"The {self._name} dropped {remote_call.context.node_id}.")
        return remote_call.result(outcome)

    def _submit(self, supervisor: Supervisor, *call: Any) -> Future[Any]:
        try:
            future = self._executor.submit(*call)
        except Exception as problem:
            raise self._failure(supervisor, problem) from problem
        supervisor.on_stop(future.cancel)
        return future

    def _outcome(self, future: Future[Any], supervisor: Supervisor) -> Any:
        try:
            return future.result()
        except Exception as problem:
            raise self._failure(supervisor, problem) from problem

    def _failure(self, supervisor: Supervisor, problem: Exception) -> WorkerError:
        return WorkerError(
            f"The {self._name} could not run {supervisor.context().node_id}: "
            f"{type(problem).__name__}: {str(problem) or 'it was taken off the queue'}"
        )


def _run_connected(address: str) -> None:
    with Client(address) as connection:
        request = connection.recv_bytes()
        connection.send_bytes(worker.execute(request, partial(exchange_over, connection), {}))


class _Call:
    """What any other executor is given."""

    pickling_error: WorkerError | None = None
    _remote_call: RemoteCall | None = None

    def __init__(self, call: Invocation, supervisor: Supervisor) -> None:
        self._call = call
        self._supervisor = supervisor
        self._variables = copy_context()

    def __call__(self) -> tuple[Any, BaseException | None]:
        try:
            return self._variables.run(self._run), None
        except BaseException as error:
            frames.clear(frames.frames_of(error))
            return None, error

    def __reduce__(self) -> tuple[Any, ...]:
        if self._remote_call is None:
            try:
                self._remote_call = self._variables.run(RemoteCall, self._call, self._supervisor)
            except WorkerError as error:
                self.pickling_error = error
                raise
            # The worker may be on any machine, and cannot say when it starts.
            self._remote_call.begin()
        remote = self._remote_call
        foreseen: list[Any] = [("get", name) for name in CONTEXT_ATTRIBUTES]
        foreseen += [("payload", slot) for slot, it in remote.payloads.items() if it.large]
        replies = {message: remote.reply(*message) for message in foreseen}
        return partial, (_run_unconnected, remote.request(), replies)

    def result(self, outcome: Any) -> Any:
        if self._remote_call and isinstance(outcome, bytes):
            *deferred, last = map(pickle.loads, pickle.loads(outcome))
            for message in deferred:
                self._remote_call.handle(*message)
            return self._remote_call.result(Outcome(*last[1:]))
        value, error = outcome
        if error is not None:
            raise error
        return value

    def _run(self) -> Any:
        function, args, kwargs = self._call
        context = self._supervisor.context()
        if not self._supervisor.is_wanted():
            raise WorkerError(f"{context.node_id} was given up before it started.")
        self._supervisor.begin()
        value = function(*args, **kwargs)
        if type(value) in LAZY:
            return collected(value, lambda: context.cancelled, copy=self._supervisor.copies())
        return value


def _run_unconnected(request: bytes, replies: dict[Any, bytes]) -> bytes:
    """Replies come with the request, and log lines and the last checkpoint go with the outcome."""
    logs: list[bytes] = []
    checkpoint: list[bytes] = []

    def exchange(data: bytes) -> bytes:
        message = pickle.loads(data)
        if message[0] == "log":
            logs.append(data)
            return b""
        if message[0] == "save_checkpoint":
            checkpoint[:] = [data]
        return replies.get(message, b"")

    outcome = worker.execute(request, exchange, {})
    return pickle.dumps([*logs, *checkpoint, outcome])
