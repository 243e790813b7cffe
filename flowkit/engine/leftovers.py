"""Notices a replay that would give a node what an earlier run has left of an iterator.

A body makes most of its iterators anew each time that it is traced. One from outside it, such as
a notebook's variable, is the same object again, so that is what is looked for.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from flowkit.model.arguments import SCALARS, Ref
from flowkit.model.graph import Call, Graph
from flowkit.model.iterators import can_be_spent, has_moved, parts_of
from flowkit.model.journal import Header

_REMEMBERED = 64
_lock = threading.Lock()
_read: dict[tuple[str, str | None], dict[int, Callable[[], Any]]] = {}
"""By id, the iterators in each DAG's last run, if that did not complete. No store can keep them."""


def remember(header: Header, graph: Graph) -> None:
    found = _Finder(can_be_spent).among(graph.calls.values())
    with _lock:
        _read.pop((header.dag_id, header.source), None)
        if found:
            _read[header.dag_id, header.source] = {id(it): _reference(it) for it in found}
        if len(_read) > _REMEMBERED:
            del _read[next(iter(_read))]


def forget(header: Header) -> None:
    if _read:
        with _lock:
            _read.pop((header.dag_id, header.source), None)


def given_again(header: Header, graph: Graph) -> set[str]:
    """The nodes whose arguments hold an iterator that was read in the run before."""
    read = _read.get((header.dag_id, header.source), {})

    def was_read(part: Any) -> bool:
        return id(part) in read and read[id(part)]() is part and has_moved(part)

    return _given(graph, was_read) if read else set()


def given_nothing(graph: Graph) -> set[str]:
    """The nodes whose arguments hold a lazy value that gave no elements."""
    empty = set(map(id, graph.whole.empty))
    return _given(graph, lambda part: id(part) in empty) if empty else set()


def _reference(iterator: Any) -> Callable[[], Any]:
    """Weak if it can be, so that a file still closes and a cursor gives up its lock."""
    try:
        return weakref.ref(iterator)
    except TypeError:
        return lambda: iterator


def _given(graph: Graph, is_wanted: Callable[[Any], bool]) -> set[str]:
    finder = _Finder(is_wanted)
    return {node for node, call in graph.calls.items() if finder.among([call])}


class _Finder:
    """Looks at each argument once, since a large one may be given to every node."""

    def __init__(self, is_wanted: Callable[[Any], bool]) -> None:
        self._is_wanted = is_wanted
        self._known: dict[int, list[Any]] = {}

    def among(self, calls: Iterable[Call]) -> list[Any]:
        found = []
        for call in calls:
            for value in call.wired():
                if type(value) is not Ref and type(value) not in SCALARS:
                    if id(value) not in self._known:
                        self._known[id(value)] = list(filter(self._is_wanted, parts_of(value)))
                    found += self._known[id(value)]
        return found
