"""Notices a replay that would give a node what an earlier run has left of an iterator.

A body makes most of its iterators anew each time that it is traced. One from outside it, such as
a notebook's variable, is the same object again, so that is what is looked for.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from flowkit.engine.latest import Latest
from flowkit.model.arguments import SCALARS, Ref
from flowkit.model.graph import Graph
from flowkit.model.iterators import can_be_spent, has_moved, parts_of
from flowkit.model.journal import Header

_read: Latest[dict[int, Callable[[], Any]]] = Latest()
"""By id, the iterators in each DAG's last run, if that did not complete. No store can keep them."""


def remember(header: Header, graph: Graph) -> None:
    if found := {id(part): _reference(part) for _, part in _given(graph, can_be_spent)}:
        _read.put(header.dag_id, header.source, found)
    else:
        forget(header)


def forget(header: Header) -> None:
    _read.drop(header.dag_id, header.source)


def given_again(header: Header, graph: Graph) -> set[str]:
    """The nodes whose arguments hold an iterator that was read in the run before."""
    read = _read.get(header.dag_id, header.source) or {}

    def was_read(part: Any) -> bool:
        return id(part) in read and read[id(part)]() is part and has_moved(part)

    return {node for node, _ in _given(graph, was_read)} if read else set()


def given_nothing(graph: Graph) -> set[str]:
    """The nodes whose arguments hold a lazy value that gave no elements."""
    empty = set(map(id, graph.whole.empty))
    return {node for node, _ in _given(graph, lambda part: id(part) in empty)} if empty else set()


def _reference(iterator: Any) -> Callable[[], Any]:
    """Weak if it can be, so that a file still closes and a cursor gives up its lock."""
    try:
        return weakref.ref(iterator)
    except TypeError:
        return lambda: iterator


def _given(graph: Graph, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Each node with each wanted part of its arguments."""
    known: dict[int, list[Any]] = {}  # One large argument may be given to every node.
    for node, call in graph.calls.items():
        for value in call.wired():
            if type(value) is not Ref and type(value) not in SCALARS:
                if id(value) not in known:
                    known[id(value)] = list(filter(is_wanted, parts_of(value)))
                yield from ((node, part) for part in known[id(value)])
