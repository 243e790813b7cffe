"""What a node does, and under which policies, apart from any graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self

from flowkit.model.errors import DefinitionError, NoRetry
from flowkit.model.options import Callback, ExecutorOption
from flowkit.model.parameters import Parameters
from flowkit.model.policies import ONCE, Cache, Limit, Poll, Retry
from flowkit.model.status import ALL_SUCCESS

if TYPE_CHECKING:  # A worker process has no use for the journal, which is slow to import.
    from flowkit.model.stages import StageKind

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NONE: frozenset[str] = frozenset()


class Task:
    """A function with its options. Extensions subclass it to tell the engine about their calls."""

    key_lifetime: float = 24 * 3600
    """For how many seconds a server remembers the idempotency key of a keyed call."""
    cache: Cache | bool | None = None
    sets_state: tuple[str, str] | None = None
    """The name and the key of the state that takes this node's value."""

    def __init__(
        self, function: Callable[..., Any], name: str, parameters: Parameters | None = None
    ) -> None:
        self.function = function
        self.name = name
        self._parameters = parameters
        self.is_async = is_async(function)
        self.is_branch = False
        self.is_child = False
        self.is_wait = False
        self.needs_values: frozenset[str] = _NONE
        """Parameters for which an input with no value fails the node, unstarted."""
        self.gives_fresh_data = False
        """Whether its values are parsed JSON that nothing else holds, and so need no copy."""

        # The defaults of NodeOptions, where None means: as the DAG says. They are set here
        # because the engine reads them for every node, and class attributes are slow to read.
        self.retry: Retry | None = None
        self.timeout: float | None = None
        self.continue_on_error = False
        self.idempotent = True
        self.on_retry: Callback | None = None
        self.poll: Poll | None = None
        self.trigger_rule = ALL_SUCCESS
        self.executor: ExecutorOption | None = None
        self.limit: tuple[Limit, ...] = ()
        self.save: bool | None = None
        self.copy: bool | None = None

    @property
    def parameters(self) -> Parameters:
        if self._parameters is None:
            self._parameters = Parameters.of(self.function)
        return self._parameters

    def takes_exactly(self, count: int) -> bool:
        """A quick way to see that so many positional arguments leave nothing to be bound."""
        function = self.function
        if self._parameters is None and type(function) is FunctionType and not function.__dict__:
            code = function.__code__
            return code.co_argcount == count and not code.co_kwonlyargcount
        return len(self.parameters.positional) == count and not self.parameters.keyword_only

    def with_options(self, options: Mapping[str, Any], *, site: str | None = None) -> Self:
        """A copy with these checked options, `id` aside."""
        changed = object.__new__(type(self))
        changed.__dict__ = {**self.__dict__, **options}
        if conflict := changed.conflict():
            raise DefinitionError(f"{self.name} {conflict}", site=site)
        return changed

    def bound_to(self, instance: object) -> Self:
        method = MethodType(self.function, instance)
        return self.with_options({"function": method, "_parameters": Parameters.of(method)})

    def conflict(self) -> str | None:
        """What is wrong with this mix of options, as the rest of a sentence."""
        if not self.idempotent and self.retry and self.retry.max_attempts > 1:
            return (
                "is not idempotent, so it cannot be retried: a failed attempt may still have "
                "taken effect. Remove retry, or say idempotent=True if repeating it is safe."
            )
        if not self.idempotent and self.poll:
            return (
                "is not idempotent, so it cannot be polled: each poll would repeat its effect. "
                "Poll a separate node, or say idempotent=True if repeating it is safe."
            )
        if self.cache and not self.idempotent:
            return "is not idempotent, so it cannot be cached: a hit would skip its effect."
        if self.cache and self.save is False:
            return "has save=False, so its value is kept nowhere. Remove cache or save."
        if self.cache and (self.is_branch or self.is_child or self.is_wait):
            return "is no plain node, so it cannot be cached. Cache the nodes that do its work."
        if self.is_async and self.executor is not None:
            return "is async, so it runs on the run's loop. Remove executor, or make it sync."
        if self.executor == "inline" and self.timeout is not None:
            return 'runs "inline", where nothing can stop it. Remove timeout or executor.'
        return None

    def policy(self, inherited: Retry | None) -> Retry:
        """The policy in force, given the DAG's."""
        return self.retry or inherited or ONCE

    def is_transient(self, error: BaseException) -> bool:
        """Whether another attempt could help. A policy's `on` can only narrow this."""
        return True

    def minimum_wait(self, error: BaseException) -> float:
        """How long this error asks to wait before the next attempt."""
        return 0.0

    def is_harmless(self, error: BaseException) -> bool:
        """Whether an attempt that failed with this error is sure to have had no effect."""
        return False

    def retries_refusal(self, error: BaseException) -> bool:
        """Whether an unsafe call may be tried again after this error, since it had no effect."""
        return False

    def held_too_long(self, seconds: float, ceiling: float) -> BaseException:
        """The error for an attempt not made because a limit is paused for past `max_delay`."""
        return NoRetry(f"a limit is paused for {seconds:g} s, past max_delay of {ceiling:g} s")

    def is_keyed(self, kwargs: Mapping[str, Any]) -> bool:
        """Whether repeating this call is safe only while its arguments stay the same.

        The arguments are as wired: an upstream's value is still a `Ref`.
        """
        return False

    def check_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        """Raises `InputError` if items with these keyword arguments may not all run."""

    def as_source(self) -> tuple[Task, StageKind]:
        """What stands for it at the start of a stream: `"pages"` if it returns `Page`s."""
        return self, "generator"

    def files(self, kept: Any) -> Sequence[Path]:
        """The files that an earlier run's value (see `value_of`) stands for."""
        return ()

    def signal_info(self) -> Mapping[str, Any] | None:
        """See `NodeInfo.signal`."""
        return None

    def stubbed(self, value: Any) -> Any:
        """What the node gives when a test stubs it with this value."""
        return value

    def code(self) -> object:
        """What counts as this task's code in a replay: functions, classes and plain data."""
        return self.function

    def cache_inputs(self) -> Mapping[str, Any]:
        """By name, all that a call's value depends on but its arguments, credentials included."""
        return {"code": self.code()}

    def as_written(self, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The keyword arguments of a call, as a user's fake of the function should get them."""
        return kwargs

    def comparable(self, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The keyword arguments as a replay compares them. A change restarts pages and items."""
        return kwargs


def is_async(function: Callable[..., Any]) -> bool:
    if type(function) is FunctionType:
        return function.__code__.co_flags & _ASYNC != 0
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )
