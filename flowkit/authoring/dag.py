"""The DAG that users define and run."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Self, Unpack, overload
from weakref import WeakValueDictionary

import networkx as nx

from flowkit.authoring import running
from flowkit.authoring.handle import Handle
from flowkit.authoring.node import Node
from flowkit.authoring.params import Signature
from flowkit.authoring.run import Run
from flowkit.authoring.scheduling import Scheduled
from flowkit.authoring.trace import Trace, current_trace
from flowkit.authoring.typevars import P, R
from flowkit.authoring.wiring import Wirable
from flowkit.engine import api
from flowkit.engine.api import RunRequest
from flowkit.model.checks import checked_options, suggest
from flowkit.model.errors import DefinitionError, ReplayError
from flowkit.model.graph import Graph
from flowkit.model.options import DagOptions, NodeOptions
from flowkit.model.pipeline import ChildTask
from flowkit.model.record import RunRecord
from flowkit.model.sites import user_frame
from flowkit.model.task import is_async
from flowkit.replay.plan import ReplayPlan
from flowkit.scheduler.choices import Choices

if TYPE_CHECKING:
    from flowkit.views.picture import Picture

_methods: WeakValueDictionary[tuple[object, int], DAG] = WeakValueDictionary()
"""So that a bare `job.sync` is the same child each time that a DAG mentions it."""


class DAG(Scheduled, Wirable, Generic[P, R]):
    """A pipeline. Make one with `@dag`, or a fixed one with `with DAG("id") as d:`."""

    edits: tuple[Callable[[Graph], Graph], ...] = ()
    """Applied to each traced graph; `flowkit.testing.stub` adds to them."""
    _fixed: Graph | None = None
    _building: Trace | None = None

    def __init__(self, id: str | None = None, /, **options: Unpack[DagOptions]) -> None:
        self.id = "DAG"
        self._set({**options, "id": options.get("id", id)})
        self._define(None, user_frame(sys._getframe()).f_globals)

    def _set(self, options: Mapping[str, Any]) -> None:
        name = str(options.get("id") or self.id)
        self.__dict__.update(checked_options(name, DagOptions, options))

    def _define(self, body: Callable[..., Any] | None, namespace: Mapping[str, Any]) -> None:
        file = namespace.get("__file__")
        self.source = os.path.abspath(file) if file and os.path.isfile(file) else None
        self._take(body)

    def _take(self, body: Callable[..., Any] | None) -> None:
        self.body = body
        self._signature = Signature(self.id, body)
        self.parameters = self._signature.parameters
        self._check_triggers()

    def __repr__(self) -> str:
        return f"<DAG {self.id}>"

    def __get__(self, instance: object, owner: type | None = None) -> DAG[..., R]:
        """Lets a method be a DAG."""
        if instance is None or not self._is_method():
            return self
        if (bound := _methods.get((self, id(instance)))) is None:
            assert self.body is not None
            bound = copy.copy(self)
            bound._take(MethodType(self.body, instance))
        return _methods.setdefault((self, id(instance)), bound)

    def _is_method(self) -> bool:
        """Whether its body is a function of a class, and still lacks its instance."""
        if not inspect.isfunction(self.body) or not self.parameters.positional:
            return False
        scope = self.body.__qualname__.rpartition(".")[0]
        return bool(scope) and not scope.endswith(">")

    def _check_triggers(self) -> None:
        if not self._is_method():  # No trigger can give `self`, so they are checked once bound.
            super()._check_triggers()

    def __enter__(self) -> Self:
        if self.body or self._fixed or self._building:
            raise DefinitionError(f"{self.id} is already defined. Make another DAG(...).")
        self._building = Trace(self.id, copy=self.copy)
        self._building.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        assert self._building is not None
        trace, self._building = self._building, None
        try:
            if kind is None:
                self._fixed = trace.finish()
        finally:
            trace.close()

    def override(self, **options: Unpack[DagOptions]) -> Self:
        """A copy with these options changed."""
        changed = copy.copy(self)
        changed._set(options)
        changed._check_triggers()
        return changed

    # Text is converted to each parameter's type, so a call that gives only text is always taken.
    @overload
    def run(self, /, *args: P.args, **params: P.kwargs) -> Run[R]: ...
    @overload
    def run(self, /, *args: str, **params: str) -> Run[R]: ...
    def run(self, /, *args: Any, **params: Any) -> Run[R]:
        """Runs the DAG and blocks until it has ended, also inside a running event loop.

        Ctrl-C, or a notebook's interrupt, cancels the run. `KeyboardInterrupt` is then raised
        within two seconds, or once the teardowns are done. Threads that compute can delay that.
        No signal handler is installed.

        Raises:
            RunFailed: The run is not ok. Its `run` attribute is the run.
        """
        return running.run(self._request(args, params))

    @overload
    async def arun(self, /, *args: P.args, **params: P.kwargs) -> Run[R]: ...
    @overload
    async def arun(self, /, *args: str, **params: str) -> Run[R]: ...
    async def arun(self, /, *args: Any, **params: Any) -> Run[R]:
        """Like `run`, on the caller's loop. Cancelling the task cancels the run.

        It then waits for the teardowns, and at most 1.5 s for listeners. Cancelled again, as anyio
        does at once, it returns, and the teardowns go on while the loop runs. aiohttp cancels the
        handler of a client that has left only with `handler_cancellation=True`.
        """
        durable = api.location_of(self) is not None
        return await running.arun(lambda: self._request(args, params), blocks=durable)

    @overload
    def start(self, /, *args: P.args, **params: P.kwargs) -> Run[R]: ...
    @overload
    def start(self, /, *args: str, **params: str) -> Run[R]: ...
    def start(self, /, *args: Any, **params: Any) -> Run[R]:
        """Starts a run in the background and returns it at once.

        If the program ends first, the run is cancelled, with a warning, and its teardowns run.
        """
        return running.start(self._request(args, params))

    @overload
    async def astart(self, /, *args: P.args, **params: P.kwargs) -> Run[R]: ...
    @overload
    async def astart(self, /, *args: str, **params: str) -> Run[R]: ...
    async def astart(self, /, *args: Any, **params: Any) -> Run[R]:
        """Like `start`, on the caller's loop, so that async nodes can use the caller's clients.

        The run is cancelled when that loop shuts down.
        """
        durable = api.location_of(self) is not None
        return await running.astart(lambda: self._request(args, params), blocks=durable)

    def replay(
        self,
        run: RunRecord | str | None = None,
        *,
        rerun: Iterable[str] = (),
        reuse: Iterable[str] = (),
        assume: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        changed: Literal["rerun", "reuse"] | None = None,
        allow_stale: bool = False,
    ) -> Run[R]:
        """Continues a run, as a new one that reuses what was finished.

        A run that has replays is continued from the newest of them. Choices hold for this replay
        only, but a run's `save=False` holds in all its replays. `fetch[3]` is an item by its
        position in the run that is continued. Of several patterns, the most specific wins.

        With no store, a failed run that holds over 8 MiB is let go after ten minutes, except in a
        notebook or at a prompt. To replay it later, keep `error.run`.

        Args:
            run: A run or its id. By default the latest in the store or, with no store, the one
                that last failed or was cancelled in this process.
            rerun: Nodes to run again, with all that follows them. `*` matches any text.
            reuse: Completed nodes to keep, whatever has changed.
            assume: Nodes to count as done, each with its value.
            params: Parameters to change, or that the store does not keep.
            changed: What to do with all finished work that an edit has outdated. It never
                decides for an unsafe call.
            allow_stale: Go on although a later run with equal parameters has ended ok.

        Raises:
            ReplayError: A decision is needed first. Nothing has started.
            RunFailed: The new run is not ok.
        """
        choices = Choices(rerun, reuse, assume, changed, allow_stale)
        return running.run(self._replay(run, choices, params))

    async def areplay(
        self,
        run: RunRecord | str | None = None,
        *,
        rerun: Iterable[str] = (),
        reuse: Iterable[str] = (),
        assume: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        changed: Literal["rerun", "reuse"] | None = None,
        allow_stale: bool = False,
    ) -> Run[R]:
        """Like `replay`, on the caller's loop."""
        choices = Choices(rerun, reuse, assume, changed, allow_stale)
        return await running.arun(lambda: self._replay(run, choices, params), blocks=True)

    def plan_replay(
        self,
        run: RunRecord | str | None = None,
        *,
        rerun: Iterable[str] = (),
        reuse: Iterable[str] = (),
        assume: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        changed: Literal["rerun", "reuse"] | None = None,
        allow_stale: bool = False,
    ) -> ReplayPlan:
        """What `replay` would reuse and run, and why, and the decisions that it needs."""
        plan = self._replay(run, Choices(rerun, reuse, assume, changed, allow_stale), params).plan
        assert plan is not None
        return plan

    def wake(self) -> list[Run[Any]]:
        """Goes on, one by one, with its stored runs that are due, until each ends or waits again.

        It takes the runs of a DAG with this id, from a file of the same name. Any number of
        processes may call it at once. A run stays in its own process while it holds a setup, a
        stream, a child with an abandoned thread, or a parameter or needed value that is not stored.

        Raises:
            RunFailed: One has ended, and is not ok. The others have had their turn.
        """
        from flowkit.authoring.waking import wake  # SQLAlchemy is slow to import.

        return [running.result(run) for run in wake(self)]

    def graph(self, /, *args: Any, **params: Any) -> nx.DiGraph[str]:
        """The validated graph for these parameters, keyed by node id."""
        return nx.DiGraph(self._traced(args, params).digraph)

    def draw(self, /, *args: Any, **params: Any) -> Picture:
        """The graph for these parameters, to show in a notebook or to save. No node runs."""
        from flowkit.views.picture import Picture  # Jinja is slow to import.

        return Picture(self.id, self._traced(args, params).shape())

    def to_mermaid(self, /, *args: Any, **params: Any) -> str:
        """The graph for these parameters, as a Mermaid flowchart."""
        return self.draw(*args, **params).to_mermaid()

    def to_html(self, /, *args: Any, **params: Any) -> str:
        """The graph for these parameters, as a page that needs no other file."""
        return self.draw(*args, **params).to_html()

    def _repr_html_(self) -> str:
        from flowkit.views.pages import undrawn

        if self.parameters.unbound(0, ()):
            return undrawn(self)
        try:
            picture = self.draw()
        except Exception as error:  # The body is the user's code, and may raise anything.
            return undrawn(self, error)
        return picture._repr_html_()

    @overload
    def __call__(self, /, *args: P.args, **params: P.kwargs) -> Handle[R]: ...
    @overload
    def __call__(self, /, *args: str, **params: str) -> Handle[R]: ...
    def __call__(self, /, *args: Any, **params: Any) -> Handle[R]:
        """Inside another DAG, adds a node that runs this one as a child."""
        if current_trace.get() is None:
            raise DefinitionError(
                f"{self.id} is a DAG. Run it with {self.id}.run(...); a plain call works only "
                "inside another DAG."
            )
        return Node(ChildTask(self), origin=self)(*args, **params)

    def as_node(self, **options: Unpack[NodeOptions]) -> Node[P, R]:
        """This DAG as a child node, with options such as `retry` or `trigger_rule`.

        It takes no `limit`, `timeout`, `poll` or `executor`, inherits no retry and holds no slot. A
        retry resumes the child under the checks of a replay. A child that is
        `completed-with-errors` or `exhausted` makes its parent so. Its teardowns run before those
        of the parent that follow it.

        A mapped child has at most the parent's `concurrency` runs at once. Children nest 50 deep at
        most. After three levels of a DAG calling itself, each level runs its children one at a
        time.
        """
        return Node[P, R](ChildTask(self)).override(**options)

    def partial(self, /, **arguments: Any) -> Node[..., R]:
        """This DAG as a child node, with some parameters fixed."""
        return self.as_node().partial(**arguments)

    def expand(self, /, **sources: Any) -> Handle[list[R]]:
        """Adds a child run for each item; see `Node.expand`."""
        return Node(ChildTask(self), origin=self).expand(**sources)

    def expand_kwargs(self, dicts: Any) -> Handle[list[R]]:
        """Adds a child run for each dict of parameters."""
        return Node(ChildTask(self), origin=self).expand_kwargs(dicts)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._signature.bind(args, kwargs, {}, copy=self.copy)

    def rebind(self, bound: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        names = self.parameters.names
        kept = {k: v for k, v in bound.items() if k in names or self.parameters.var_kwargs}
        return self._signature.bind((), changes, kept, copy=self.copy)

    def parameter_schemas(self) -> Mapping[str, Mapping[str, Any]]:
        return self._signature.schemas()

    def trace(self, params: Mapping[str, Any]) -> Graph:
        body = self.body
        graph = Trace.of(self.id, body, params, copy=self.copy) if body else self._fixed
        if graph is None:
            raise DefinitionError(f"{self.id} is not built yet. Run it after its `with` block.")
        for edit in self.edits:
            graph = edit(graph)
        if self.executor == "inline":
            for call in graph.calls.values():
                if call.task.timeout and not (call.task.executor or call.task.is_async):
                    call.task.with_options({"executor": "inline"}, site=call.site)
        if self.targets is None:
            return graph
        for target in self.targets:
            if target not in graph.calls:
                hint = suggest(target, graph.calls)
                raise DefinitionError(f"{self.id}: the target {target!r} is not a node. {hint}")
        return graph.leading_to(self.targets)

    def _traced(self, args: Sequence[Any], params: Mapping[str, Any]) -> Graph:
        header = api.new_header(self, self.bind(args, params))
        return api.trace(self, header, running.caller_context())

    def _request(self, args: Sequence[Any], params: Mapping[str, Any]) -> RunRequest:
        header = api.new_header(self, self.bind(args, params))
        return api.request_run(self, header, running.caller_context())

    def _replay(
        self, run: RunRecord | str | None, choices: Choices, params: Mapping[str, Any] | None
    ) -> RunRequest:
        if not isinstance(run, RunRecord | str | None):
            raise ReplayError(f"replay takes a run or a run id, not a {type(run).__name__}.")
        journal = run.journal if isinstance(run, RunRecord) else run
        return api.request_replay(self, journal, choices, params, running.caller_context())


class _Decorator(Protocol):
    @overload
    def __call__(self, body: Callable[P, Handle[R]], /) -> DAG[P, R]: ...
    @overload
    def __call__(self, body: Callable[P, object], /) -> DAG[P, Any]: ...


@overload
def dag(body: Callable[P, Handle[R]], /, **options: Unpack[DagOptions]) -> DAG[P, R]: ...
@overload
def dag(body: Callable[P, object], /, **options: Unpack[DagOptions]) -> DAG[P, Any]: ...
@overload
def dag(**options: Unpack[DagOptions]) -> _Decorator: ...
def dag(body: Any = None, /, **options: Unpack[DagOptions]) -> Any:
    """Makes a DAG of a function, whose body is traced afresh for each run.

    Annotated parameters are validated and converted. What the body returns, with values for
    its handles, is the run's output.

    It takes a method too. A constraint goes in the annotation, as in `size: Annotated[int,
    Field(gt=0)]`. An object that pydantic does not know, such as a connection, passes through
    untouched.
    """
    if body is None:
        checked_options("@dag", DagOptions, options)
        return functools.partial(dag, **options)
    if not callable(body):
        raise DefinitionError(f"@dag takes its options by name, as in @dag(id={body!r}).")
    name = getattr(body, "__name__", "dag")
    if is_async(body) or inspect.isgeneratorfunction(body):
        raise DefinitionError(
            f"{name} only wires nodes, so it must be a plain def, with no async or yield."
        )
    made = DAG.__new__(DAG)
    made.id, made.__doc__ = name, body.__doc__
    made._set(options)
    made._define(body, getattr(inspect.unwrap(body), "__globals__", {}))
    return made
