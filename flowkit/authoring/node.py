"""The `@node` and `@branch` decorators, and the node that they give."""

# A coroutine and a generator can be closed too, and the order of the overloads settles that.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import functools
import sys
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, Generic, Never, Protocol, Self, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

from flowkit.authoring import running
from flowkit.authoring.handle import Handle
from flowkit.authoring.run import Run
from flowkit.authoring.streams import Stream, add_source
from flowkit.authoring.tasks import Callee, task_of
from flowkit.authoring.trace import Trace, current_trace, open_trace
from flowkit.authoring.typevars import P, R
from flowkit.authoring.wiring import End, Wirable
from flowkit.engine import api
from flowkit.engine.api import RunRequest
from flowkit.model.arguments import as_items
from flowkit.model.checks import checked_options
from flowkit.model.errors import DefinitionError, NoRetry
from flowkit.model.graph import Graph
from flowkit.model.options import NodeOptions
from flowkit.model.pipeline import Pipeline
from flowkit.model.plain_calls import call_plainly, repeatable_caller, unsafe_within
from flowkit.model.task import Task
from flowkit.model.values import LAZY

T = TypeVar("T")
_NOTHING: Mapping[str, Any] = {}
_methods: WeakValueDictionary[tuple[object, int], Node[..., Any]] = WeakValueDictionary()
"""So that a bare `job.load` is the same node each time that a DAG mentions it."""


class Node(Wirable, Generic[P, R]):
    """A function with its policies.

    Outside a DAG, calling it calls the function. Inside one, calling it adds a node to the
    graph and returns a `Handle`.
    """

    def __init__(self, task: Task, origin: object = None) -> None:
        self.task = task
        self._id: str | None = None
        self._fixed: Mapping[str, Any] = _NOTHING
        self._origin = origin

    @property
    def id(self) -> str:
        return self._id or self.task.name

    @property
    def function(self) -> Callable[P, Any]:
        """The plain function."""
        return self.task.function

    @property
    def __wrapped__(self) -> Callable[P, Any]:
        return self.task.function

    @property
    def __name__(self) -> str:
        return self.task.name

    def __repr__(self) -> str:
        return f"<Node {self.id}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        named: dict[str, Any] = {**self._fixed, **kwargs} if self._fixed else kwargs
        if (trace := current_trace.get()) is None:
            return self._call_plainly(args, named)  # type: ignore[no-any-return]
        return trace.add(self._origin or self, self.task, self._id, args, named)

    def __get__(self, instance: object, owner: type | None = None) -> Node[..., R]:
        """Lets a method be a node."""
        if instance is None or isinstance(self.task.function, staticmethod):
            return self
        if (bound := _methods.get((self, id(instance)))) is None:
            bound = self._copy()
            bound.task = self.task.bound_to(instance)
        return _methods.setdefault((self, id(instance)), bound)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name, as its function would be. cloudpickle must still send a script's nodes whole."""
        function = self.task.function
        if type(function) is FunctionType and function.__module__ != "__main__":
            module, name = function.__module__, function.__qualname__
            if getattr(sys.modules.get(module), name, None) is self:
                return resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)

    def override(self, **options: Unpack[NodeOptions]) -> Self:
        """A copy with these options changed."""
        changed = self._copy()
        changed._set(checked_options(self.task.name, NodeOptions, options))
        return changed

    def partial(self, /, **arguments: Any) -> Node[..., R]:
        """A copy with these arguments fixed. They may be handles."""
        try:
            self.task.parameters.unbound(0, arguments)
        except TypeError as problem:
            raise DefinitionError(f"{self.id} {problem}.") from None
        changed = self._copy()
        changed._fixed = {**self._fixed, **arguments}
        return changed

    def expand(self, /, *unnamed: Never, **sources: Any) -> Handle[list[R]]:
        """Adds a node that is called once for each item, and whose value is the list of results.

        Each keyword gives a sequence, a Series or a handle to one. Several give their product.

        That may be up to 50 million items. With no items, the value is `[]`. A skipped item's
        result is `None`. An item that fails stops no other, even with `fail_fast`.

        Each item gets its own copy of a shared argument, until more copies would come to five
        million elements. The remaining items then share one. If any changes it, all of those fail,
        and so does the run, naming the argument. Their results are recorded only once it has been
        checked. Nodes that are called in a loop each get a copy.
        """
        if unnamed or not sources:
            name = next(iter(self.task.parameters.unbound(0, self._fixed)), "x")
            raise DefinitionError(
                f"{self.id}.expand needs something to map over, by name: expand({name}=items)."
            )
        return self._map(dict(sources.items()))

    def expand_kwargs(self, dicts: Any) -> Handle[list[R]]:
        """Like `expand`, with one call for each dict of keyword arguments."""
        return self._map({None: dicts})

    @overload
    def stream(self: Node[P, list[T]], /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]: ...
    @overload
    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Stream[Any]: ...
    def stream(self, /, *args: Any, **kwargs: Any) -> Stream[Any]:
        """Adds this node as a stream's source: of what it yields, or of its pages.

        A sync generator stays on one thread, in the run's process. A generator is closed if the run
        stops, and its `timeout` bounds the wait for each element. Each renews its retries.
        """
        task, kind = self.task.as_source()
        fixed = {**self._fixed, **kwargs}
        return add_source(Callee(self._origin or self, task, self._id, fixed), args, kind)

    def as_teardown(self, setups: Any = ()) -> Handle[R]:
        """Makes a teardown of this node's bare call; see `Handle.as_teardown`."""
        return open_trace(f"{self.id}.as_teardown").bare(self).as_teardown(setups)

    def run(self, /, *args: Any, **kwargs: Any) -> Run[R]:
        """Runs this node alone, with its policies. Its value is the run's output."""
        return running.run(_Alone(self, args, kwargs).request())

    async def arun(self, /, *args: Any, **kwargs: Any) -> Run[R]:
        """Like `run`, on the caller's loop."""
        alone = _Alone(self, args, kwargs)
        return await running.arun(alone.request, blocks=api.location_of(alone) is not None)

    def _call_plainly(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.task.is_child:
            raise DefinitionError(f"{self.id} is a DAG. Run it with .run(...).")
        if not self.task.idempotent and (outer := repeatable_caller()):
            raise NoRetry(unsafe_within(self.id, outer))
        return call_plainly(self.id, functools.partial(self.task.function, *args, **kwargs))

    def _copy(self) -> Self:
        changed = object.__new__(type(self))
        changed.__dict__ = self.__dict__.copy()
        return changed

    def _set(self, options: dict[str, Any]) -> None:
        if "id" in options:
            self._id = options.pop("id")
        if options:
            self.task = self.task.with_options(options)

    def _for_each(self, options: Mapping[str, Any]) -> Callee:
        """For a stage of a stream."""
        changed = self.override(**options) if options else self
        return Callee(self._origin or self, changed.task, changed._id, changed._fixed)

    def _map(self, sources: dict[str | None, Any]) -> Handle[list[R]]:
        trace = open_trace(f"{self.id}.expand")
        if self.task.is_branch:
            raise DefinitionError(
                f"{self.id} is a branch, which makes one choice and cannot expand."
            )
        for name, source in sources.items():
            if isinstance(source, Node):
                raise DefinitionError(
                    f"{self.id} cannot expand over a node. Call it: {source.id}()."
                )
            try:
                if not (isinstance(source, End) or type(source) in LAZY):
                    sources[name] = as_items(source)
            except TypeError as problem:
                raise DefinitionError(f"{self.id} cannot expand over {problem}.") from None
        handle = trace.add(self._origin or self, self.task, self._id, (), dict(self._fixed))
        trace.expand(handle, sources)
        return handle


class _Alone(Pipeline):
    """The DAG of `node.run(...)`. Its arguments are no parameters, so no store keeps them."""

    source = None

    def __init__(
        self, node: Node[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.id = node.id
        self._call = functools.partial(node, *args, **kwargs)

    def request(self) -> RunRequest:
        header = api.new_header(self, {})
        header.trigger = "node"
        return api.request_run(self, header, running.caller_context())

    def trace(self, params: Mapping[str, Any]) -> Graph:
        return Trace.of(self.id, self._call, {})


class _Closeable(Protocol):
    def close(self) -> object: ...


Resource = TypeVar("Resource", bound=_Closeable)
"""A file or a cursor. Unlike what a generator yields, it does not become a list."""


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Node[P, R]: ...
    @overload
    def __call__(
        self, function: Callable[P, Generator[T, Any, Any] | AsyncIterator[T]], /
    ) -> Node[P, list[T]]: ...
    @overload
    def __call__(self, function: Callable[P, Resource], /) -> Node[P, Resource]: ...
    @overload
    def __call__(self, function: Callable[P, Iterator[T]], /) -> Node[P, list[T]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Node[P, R]: ...


@overload
def node(
    function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[NodeOptions]
) -> Node[P, R]: ...
@overload
def node(
    function: Callable[P, Generator[T, Any, Any] | AsyncIterator[T]],
    /,
    **options: Unpack[NodeOptions],
) -> Node[P, list[T]]: ...
@overload
def node(
    function: Callable[P, Resource], /, **options: Unpack[NodeOptions]
) -> Node[P, Resource]: ...
@overload
def node(
    function: Callable[P, Iterator[T]], /, **options: Unpack[NodeOptions]
) -> Node[P, list[T]]: ...
@overload
def node(function: Callable[P, R], /, **options: Unpack[NodeOptions]) -> Node[P, R]: ...
@overload
def node(**options: Unpack[NodeOptions]) -> _Decorator: ...
def node(function: Any = None, /, **options: Unpack[NodeOptions]) -> Any:
    """Makes a node of a sync or async function, as `@node` or `@node(**options)`.

    It takes a method too; put `@classmethod` above it. A coroutine that the function returns is
    awaited.

    Lazy values become lists: a generator, `map`, `filter`, `zip`, `enumerate`, `reversed`, a dict's
    `values()`, and `chain`, `islice` and `product` from `itertools`. A result is collected within
    its attempt, and an argument as it is given, so `total(fetch(id) for id in ids)` makes a node of
    each `fetch`.

    Any other iterator, wherever in data it is, goes to one attempt and its polls. A node that
    returns it passes it on. Only these may be used again: a file to write to, a file that is at its
    start, and a cursor that has run no query.
    """
    return _make(function, options, "node") if function is not None else _later(options, "node")


@overload
def branch(function: Callable[P, Any], /, **options: Unpack[NodeOptions]) -> Node[P, Any]: ...
@overload
def branch(**options: Unpack[NodeOptions]) -> _Decorator: ...
def branch(function: Any = None, /, **options: Unpack[NodeOptions]) -> Any:
    """Makes a node that returns the direct successors to follow: ids or nodes, or `None`.

    What can be reached from it only through the others is skipped, so a join simply runs.

    The join is blocked if the chosen side fails. Edges out of a branch pass no value. An unknown
    choice fails the branch, and a tolerated branch that fails chooses nothing. Within a group, a
    choice may leave out the prefix.
    """
    return _make(function, options, "branch") if function is not None else _later(options, "branch")


def _later(options: NodeOptions, kind: str) -> Callable[[Any], Node[..., Any]]:
    return lambda function: _make(function, options, kind)


def _make(function: Any, options: NodeOptions, kind: str) -> Node[..., Any]:
    task = task_of(function, kind)
    if kind == "branch":
        task.is_branch = True
    made: Node[..., Any] = Node(task)
    made.__doc__ = function.__doc__
    if options:
        made._set(checked_options(task.name, NodeOptions, options))
    return made
