"""Records the calls and the wiring in a DAG's body, and turns them into a graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from typing import Any, cast

import networkx as nx

from flowkit.authoring.feeding import feed
from flowkit.authoring.handle import Handle
from flowkit.authoring.searching import Search
from flowkit.authoring.wiring import (
    End,
    Group,
    Wirable,
    current_builder,
    ends,
    not_a_value,
    open_builder,
)
from flowkit.model import iterators
from flowkit.model.arguments import CONTAINERS, Nested, Ref, rebuilt
from flowkit.model.data import SCALARS, attributes_of, fields_of
from flowkit.model.errors import DefinitionError
from flowkit.model.graph import Call, Graph, waits_of
from flowkit.model.layout import cycles
from flowkit.model.sites import user_frame, user_site
from flowkit.model.stages import Stage
from flowkit.model.task import Task
from flowkit.model.values import LAZY, USED_UP, collected

_NO_KEYWORDS: dict[str, Any] = {}
_SHOWN = 20
_STREAM_CYCLE = (
    "cannot work: the stages of a stream run together, so none can wait for another's end. "
    "Collect the stream first, or make a second one."
)

# A trace is the only builder that there is.
current_trace = cast("ContextVar[Trace | None]", current_builder)
open_trace = cast("Callable[[str], Trace]", open_builder)


class Trace:
    is_for_each_run = False
    """Unlike a `with DAG` block, a body runs again for each replay."""

    def __init__(self, dag_id: str, *, copy: bool = True) -> None:
        self.dag_id = dag_id
        self._copy = copy
        self._task: Task | None = None
        """The one whose arguments are being read."""
        self.calls: dict[str, Call] = {}
        self.unused: dict[object, tuple[str, str]] = {}
        """What was made in the body only to be a node, and is none yet: its name and site."""
        self._problems: list[str] = []
        self._wired: dict[Call, dict[str, list[Ref] | None]] = {}
        """What each upstream of a wired node would feed it; `None` if it is an argument."""
        self._bare: dict[object, Handle[Any]] = {}
        self._repeats: dict[str, int] = {}
        self._groups: list[Group] = []
        self._prefix = ""
        self._users_code: object = None
        self._token: Token[Trace | None] | None = None
        self._search = Search()
        self._records: dict[int, Any] = {}
        """The records among the arguments, which are searched only once."""
        self._lists: dict[Any, list[Any]] = {}
        """What each lazy value gave, for the next node that is given it."""
        self._read_later: list[tuple[Any, dict[str, Any], str]] = []
        """Each generator that a stream reads, what its outer variables were, and its site."""

    @classmethod
    def of(
        cls, dag_id: str, body: Callable[..., Any], params: Mapping[str, Any], *, copy: bool = True
    ) -> Graph:
        trace = cls(dag_id, copy=copy)
        trace.is_for_each_run = True
        trace.open()
        try:
            return trace.finish(body(**params))
        finally:
            trace.close()

    def open(self) -> None:
        self._token = current_trace.set(self)

    def close(self) -> None:
        assert self._token is not None
        current_trace.reset(self._token)
        self._token = None
        # Handles point back here, and a cycle would keep the arguments in memory.
        self._bare.clear()
        self._lists.clear()
        self._read_later.clear()

    def add(
        self,
        origin: object,
        task: Task,
        id: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Handle[Any]:
        """Adds a call. `origin` is the object that the user called; `kwargs` is taken over."""
        upstream: list[str] = []
        templates = []
        self._task = task
        for value in args:
            templates.append(self.template(value, upstream))
        for key in kwargs:
            kwargs[key] = self.template(kwargs[key], upstream)
        if len(upstream) > 1 and len(set(upstream)) < len(upstream):
            upstream = list(dict.fromkeys(upstream))
        # Only now, since a generator among the arguments may have added calls of its own.
        name = self._prefix + (id or task.name)
        if name in self.calls:
            name = self._another(name, explicit=id is not None)
        frame = sys._getframe(2)
        if (code := frame.f_code) is not self._users_code:
            frame = user_frame(frame)
            code = self._users_code = frame.f_code
        call = self.calls[name] = Call(
            name,
            task,
            tuple(templates),
            kwargs or _NO_KEYWORDS,
            upstream,
            origin,
            code,
            frame.f_lasti,
        )
        handle: Handle[Any] = Handle(self, call, Ref(name))
        if self._groups:
            for group in self._groups:
                group.members.append(handle)
        if self.unused:
            with suppress(TypeError):  # A callable object, such as a dataclass, may have no hash.
                self.unused.pop(task.function, None)
        return handle

    def bare(self, origin: Any, call: Callable[[], Handle[Any]] | None = None) -> Handle[Any]:
        """The one call for which a node, a DAG or a key stands. By default it has no arguments."""
        if origin not in self._bare:
            self._bare[origin] = (call or origin)()
        return self._bare[origin]

    def expand(self, handle: Handle[Any], sources: dict[str | None, Any]) -> None:
        call = handle._call
        call.expand = {name: self.template(s, call.upstream) for name, s in sources.items()}
        call.upstream = list(dict.fromkeys(call.upstream))

    def make_stage(self, handle: End, stage: Stage, feed: End | None) -> None:
        if feed is None or self._is_own(feed):
            handle._call.stage = stage
            handle._call.upstream += [] if feed is None else [feed.node_id]

    def read_later(self, lazy: Any) -> None:
        self._read_later.append((lazy, _outer_variables(lazy), user_site()))

    def wire(self, source: End, target: End, *, feeds: bool) -> None:
        if not (self._is_own(source) and self._is_own(target)):
            return
        call, ref = target._call, source._ref
        node = ref.node
        if call.stage and call.stage.feed == node:
            self._problems.append(f"{node} >> {call.id} {_STREAM_CYCLE} {user_site()}")
        if (stage := source._call.stage) and not stage.has_value:
            feeds = False
        wired = self._wired.get(call)
        if wired is None:
            wired = self._wired[call] = dict.fromkeys(call.upstream)
        if node not in wired:
            call.upstream.append(node)
        offers = wired.setdefault(node, [])
        if not feeds or offers is None or self.calls[node].task.is_branch:
            return
        if ref.path:  # A pick's key may be a handle too.
            further: list[str] = []
            ref = self.template(source, further)
            for other in further[1:]:
                if wired.setdefault(other, None) is None and other not in call.upstream:
                    call.upstream.append(other)
        if ref not in offers:
            offers.append(ref)

    def make_teardown(self, handle: End, setups: Any) -> None:
        if current_trace.get() is not self:
            raise DefinitionError(f"{handle.node_id} is in a DAG that is already built.")
        found = [s for s in ends(() if setups is None else setups, last=True) if self._is_own(s)]
        handle._call.setups = [setup.node_id for setup in found]

    @contextmanager
    def grouping(self, group: Group) -> Iterator[None]:
        outer = self._prefix
        self._prefix = f"{outer}{group.name}."
        self._groups.append(group)
        try:
            yield
        finally:
            self._prefix = outer
            self._groups.pop()

    def template(self, value: Any, upstream: list[str]) -> Any:
        """The value with references for its handles, whose nodes are added to `upstream`."""
        if type(value) is Handle:
            if value._trace is not self and not self._is_own(value):
                return None
            ref = value._ref
            upstream.append(ref.node)
            return Ref(ref.node, self._within(ref.path, upstream)) if ref.path else ref
        if type(value) in SCALARS:
            return value
        if type(value) in LAZY:
            value = self._listed(value)  # Run later, it would call its nodes as plain functions.
        if issubclass(type(value), End):
            raise not_a_value(value)
        if not isinstance(value, CONTAINERS):
            self._check_fields(value)
        elif self._search.finds(value, End):
            return Nested(self._within(value, upstream))
        return value

    def _listed(self, lazy: Any) -> list[Any]:
        if iter(lazy) is not lazy:  # A dict's values, which can be read again.
            return list(lazy)
        if lazy not in self._lists:
            if iterators.used_up(lazy):
                name = getattr(lazy, "__qualname__", None) or f"a {type(lazy).__name__}"
                raise DefinitionError(f"In {self.dag_id}, the lazy value {name} {USED_UP}.")
            task = self._task
            copy = self._copy if task is None or task.copy is None else task.copy
            self._lists[lazy] = collected(lazy, bool, copy=copy)
            self._task = task
        return list(self._lists[lazy])

    def _check_fields(self, value: Any) -> None:
        """Of a record only: another object may be the one that builds the DAG."""
        if id(value) not in self._records and fields_of(value):
            self._records[id(value)] = value
            if self._hides_handles(value):
                self._problems.append(
                    f"A {type(value).__name__} holds handles, which get their values only inside "
                    f"a list, tuple or dict. Use one, or make it in a node. {user_site()}"
                )

    def _hides_handles(self, value: object) -> bool:
        return self._search.finds(attributes_of(value), Handle, also=())

    def _within(self, container: Any, upstream: list[str]) -> Any:
        return rebuilt(container, lambda element: self.template(element, upstream))

    def finish(self, returned: Any = None) -> Graph:
        """The validated graph. All of its problems are reported together."""
        output = self.template(self._as_handles(returned), [])
        problems = self._problems
        for call in self.calls.values():
            if call.stage and call.setups is not None:
                problems.append(f"{call.id} is a stage, so it cannot be a teardown. {call.site}")
            if call.stage and call.stage.feed:
                continue  # Its arguments were checked as it was added, and `>>` only orders it.
            if problem := feed(call, self._wired.get(call)):
                problems.append(f"{problem} {call.site}")
            if call.setups:
                call.upstream = list(dict.fromkeys(call.upstream + call.setups))
            if self._bare and call.origin in self._bare:
                self._check_only_bare(call)
        if (trusted := self._search.trusted) and Search().finds(trusted, Handle):
            problems.append(
                f"{self.dag_id} puts a handle into a list or dict that it has already given to a "
                "node. Give each node a copy of its own."
            )
        for lazy, before, site in self._read_later:
            problems += (
                f"This stream reads {name!r} only as the run goes on, and the body has changed "
                f"it by then. Pass it to a generator function, as in stream(rows({name})). {site}"
                for name, value in _outer_variables(lazy).items()
                if before.get(name, value) is not value
            )
        for name, site in self.unused.values():
            problems.append(f"{name} is made but never used. Call it, or wire it with >>. {site}")
        try:
            graph = Graph(self.calls, output)
        except nx.NetworkXUnfeasible:
            for path in cycles({node: call.upstream for node, call in self.calls.items()}):
                shown = path if len(path) <= _SHOWN else [*path[:10], "...", *path[-10:]]
                site = self.calls[path[0]].site
                problems.append(f"{' >> '.join(shown)} is a cycle. Remove one edge. {site}")
            for path in () if problems else cycles(waits_of(self.calls)):
                stages = " and ".join(dict.fromkeys(n for n in path if self.calls[n].stage))
                problems.append(f"Waiting for {stages} {_STREAM_CYCLE} {self.calls[path[1]].site}")
        if problems:
            raise DefinitionError(self._report(list(dict.fromkeys(problems))), site="")
        return graph

    def _report(self, problems: list[str]) -> str:
        if len(problems) == 1:
            return problems[0]
        more = [f"... and {len(problems) - _SHOWN:,} more"] if len(problems) > _SHOWN else []
        return "\n  ".join(
            [f"{self.dag_id} has {len(problems):,} problems:", *problems[:_SHOWN], *more]
        )

    def _another(self, name: str, *, explicit: bool) -> str:
        if explicit:
            self._problems.append(
                f"Two nodes have the id {name!r}; the first is at {self.calls[name].site}. "
                f"Give one another, with .override(id=...). {user_site()}"
            )
        number = self._repeats.get(name, 0) + 1
        while (candidate := f"{name}__{number}") in self.calls:
            number += 1
        self._repeats[name] = number
        return candidate

    def _is_own(self, handle: End) -> bool:
        if handle._trace is self:
            return True
        self._problems.append(
            f"{handle.node_id} is a handle of another DAG, or another run of one "
            f"({handle._trace.dag_id}). Call its node again in this one. {user_site()}"
        )
        return False

    def _check_only_bare(self, call: Call) -> None:
        if (bare := self._bare[call.origin]._call) is not call:
            name = call.task.name
            self._problems.append(
                f"{name} is used both bare ({bare.site}) and called, which would run it twice. "
                f"Keep the handle, as in x = {name}(...), and wire that. {call.site}"
            )

    def _as_handles(self, value: Any) -> Any:
        """What a body returned, with its bare nodes and groups as handles."""
        if type(value) is Handle:
            return value
        if type(value) in LAZY:
            value = self._listed(value)
        if isinstance(value, CONTAINERS):
            if not self._search.finds(value, Wirable):
                return value
            return rebuilt(list(value) if isinstance(value, Wirable) else value, self._as_handles)
        if isinstance(value, Wirable):
            handles = ends(value, last=True)
            return list(handles) if isinstance(value, Group) else handles[0]
        if value is not None and self._hides_handles(value):
            self._problems.append(
                f"{self.dag_id} returns a {type(value).__name__} that holds handles, which get "
                "their values only inside a list, tuple or dict. Return one, or make it in a node."
            )
            return None
        return value


def _outer_variables(lazy: Any) -> dict[str, Any]:
    """Those of the enclosing function that a generator has yet to read, like a loop's."""
    if (frame := getattr(lazy, "gi_frame", None)) is None:
        return {}
    return {name: it for name, it in frame.f_locals.items() if name in frame.f_code.co_freevars}
