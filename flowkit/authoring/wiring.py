"""`>>`, `<<`, groups, and Airflow's `chain` and `cross_downstream`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from flowkit.model.arguments import Ref
from flowkit.model.checks import checked
from flowkit.model.errors import DefinitionError
from flowkit.model.graph import Call
from flowkit.model.options import check_id

_ROWS = (list, tuple)


class Builder(Protocol):
    """What wiring needs of the DAG that is being built."""

    dag_id: str

    def bare(self, origin: Any) -> End: ...
    def wire(self, source: End, target: End, *, feeds: bool) -> None: ...
    def make_teardown(self, handle: End, setups: Any) -> None: ...
    def grouping(self, group: Group) -> AbstractContextManager[None]: ...


Function = TypeVar("Function", bound=Callable[..., object])
current_builder: ContextVar[Builder | None] = ContextVar("flowkit_trace", default=None)


def adds_node(function: Function) -> Function:
    """Marks a plain function that works only in a DAG's body, so that no stream takes it."""
    vars(function)["adds_node"] = True
    return function


def open_builder(what: str) -> Builder:
    if (builder := current_builder.get()) is None:
        raise DefinitionError(
            f"{what} works only while a DAG is being built. "
            "Move it into a @dag function or a `with DAG(...)` block."
        )
    return builder


class Wirable:
    """Something that can stand on either side of `>>`."""

    __slots__ = ()

    def _ends(self, *, last: bool) -> Sequence[End]:
        """The nodes by which it is entered, or with `last`, left. A node or a DAG is one call."""
        return [open_builder(">>").bare(self)]

    def __rshift__(self, other: Any) -> Any:
        link(self, other)
        return _result(other, self)

    def __rrshift__(self, other: Any) -> Any:
        link(other, self)
        return _result(self, other)

    def __lshift__(self, other: Any) -> Any:
        link(other, self)
        return _result(other, self)

    def __rlshift__(self, other: Any) -> Any:
        link(self, other)
        return _result(self, other)


class End(Wirable):
    """One call, or a part of its value, at the end of an edge. It is the base of `Handle`."""

    __slots__ = ("_call", "_ref", "_trace")

    def __init__(self, trace: Builder, call: Call, ref: Ref) -> None:
        self._trace = trace
        self._call = call
        self._ref = ref
        """The keys in its path may still be handles."""

    @property
    def node_id(self) -> str:
        return self._call.id

    def _ends(self, *, last: bool) -> Sequence[End]:
        return [self]


def not_a_value(stream: End) -> DefinitionError:
    return DefinitionError(
        f"{stream.node_id} is a stream, which has no one value. Give each element to a node with "
        ".map(node), or make a value of them with .reduce(node, initial) or .collect()."
    )


class Row(Wirable, list[Any]):
    """A list that has been wired, so that the wiring can go on from it."""

    through: Any = None
    """What was wired to it. If the list is empty, that still orders what comes next."""

    def _ends(self, *, last: bool) -> Sequence[End]:
        return ends(list(self), last=last)


class Group(Wirable):
    """The nodes added within one `with group(...)`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.members: list[End] = []
        self.postponed: list[Callable[[], object]] | None = []

    def __repr__(self) -> str:
        return f"<Group {self.name}>"

    def _ends(self, *, last: bool) -> Sequence[End]:
        inside = {member.node_id: member for member in self.members}
        edges = [(up, id) for id, m in inside.items() for up in m._call.upstream if up in inside]
        interior = {edge[0] if last else edge[1] for edge in edges}
        return [member for id, member in inside.items() if id not in interior]


def ends(operand: Any, *, last: bool) -> Sequence[End]:
    if isinstance(operand, Wirable):
        return operand._ends(last=last)
    if isinstance(operand, _ROWS):
        return [handle for element in operand for handle in ends(element, last=last)]
    advice = "Decorate it with @node" if callable(operand) else "Pass plain values as arguments"
    name = getattr(operand, "__name__", None) or f"a value of type {type(operand).__name__}"
    raise DefinitionError(
        f">> joins nodes, handles, groups and lists of them, not {name}. {advice}."
    )


def link(upstream: Any, downstream: Any, *, feeds: bool = True) -> None:
    builder = open_builder(">>")
    for operand in (upstream, downstream):
        if isinstance(operand, Group) and operand.postponed is not None:
            return operand.postponed.append(lambda: link(upstream, downstream, feeds=feeds))
    sources, targets = ends(upstream, last=True), ends(downstream, last=False)
    for target in targets:
        for source in sources:
            builder.wire(source, target, feeds=feeds)
    if not sources and (through := getattr(upstream, "through", None)) is not None:
        link(through, downstream, feeds=False)
    if not targets and (through := getattr(downstream, "through", None)) is not None:
        link(upstream, through, feeds=False)
    return None


def _result(operand: Any, other: Any) -> Any:
    """What `other >> operand` or `other << operand` evaluates to."""
    if isinstance(operand, Group):
        if operand.postponed is not None or operand.members:
            return operand
        operand = []
    if isinstance(operand, _ROWS):
        row = Row(ends(operand, last=True) if not _has_group(operand) else operand)
        row.through = other
        return row
    return operand._ends(last=True)[0]


def _has_group(operand: Any) -> bool:
    if isinstance(operand, _ROWS):
        return any(map(_has_group, operand))
    return isinstance(operand, Group)


@contextmanager
def group(name: str) -> Iterator[Group]:
    """Prefixes the ids of the nodes added within. `>>` attaches to its roots and leaves."""
    builder = open_builder("group()")
    members = Group(checked("group", "name", name, check_id))
    with builder.grouping(members):
        yield members
    postponed, members.postponed = members.postponed or [], None
    for wire in postponed:
        wire()


def chain(*operands: Any) -> None:
    """Wires each operand to the next. Two lists in a row are paired off, as in Airflow."""
    upstream: Any = Row()
    for downstream in operands:
        both_lists = isinstance(upstream, _ROWS) and isinstance(downstream, _ROWS)
        if not (both_lists and upstream and downstream):
            link(upstream, downstream)
        elif len(upstream) == len(downstream):
            for pair in zip(upstream, downstream, strict=True):
                link(*pair)
        else:
            raise DefinitionError(
                f"chain pairs off lists that follow each other, but these have {len(upstream)} "
                f"and {len(downstream)} nodes. To join each to all, use cross_downstream."
            )
        empty = isinstance(downstream, _ROWS) and not downstream
        upstream = _result(downstream, upstream) if empty else downstream


def cross_downstream(upstream: Sequence[Any], downstream: Sequence[Any]) -> None:
    """Wires every node of the first list to every node of the second."""
    link(upstream, downstream)
