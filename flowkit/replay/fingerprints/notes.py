"""Notes a run's variables as it starts and as it ends, at no more cost than it must bear."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from flowkit.model.arguments import Nested, Ref
from flowkit.model.data import fields_of
from flowkit.model.graph import Graph
from flowkit.model.journal import Notes
from flowkit.replay.fingerprints.bindings import Bindings, closure_of
from flowkit.replay.fingerprints.code import Fingerprints, arguments_of
from flowkit.replay.fingerprints.digest import LITERALS, SPELLED
from flowkit.replay.fingerprints.tables import is_table
from flowkit.replay.fingerprints.values import Reading
from flowkit.replay.fingerprints.variables import IMPORT, Readings

_WIRED = LITERALS | {Ref, bytes}


class NoteTaker:
    """Fills in one run's `notes`.

    Args:
        before: The notes of the run that this one continues.
        inherited: What a parent run has read, so that its children need not each read it.
    """

    def __init__(
        self, graph: Graph, before: Notes | None = None, inherited: Readings | None = None
    ) -> None:
        self._before = before or Notes()
        self.fingerprints = Fingerprints(graph)
        self.notes = Notes()
        self.readings = inherited
        """What its children inherit."""
        self._inherited = inherited
        self._bindings: Bindings | None = None
        self._is_over = False

    def start(self) -> list[Any]:
        """For a run with a store. Returns what its code names and did not count, secrets too."""
        variables, before = self.fingerprints.variables(inherited=self._inherited), self._before
        now = variables.digests
        same = {label: was for label, was in before.end.items() if now.get(label, was) == was}
        # A new process finds a counter as the first run of the line did, not as this one does.
        first = {label: before.start[label] for label in same if label in before.start}
        self.notes.start, self.notes.end = before.start | now | first, same
        self.readings = self._inherited or variables.readings
        return _unseen(variables.readings)

    def unseen(self) -> list[Any]:
        """What `start` returns, for a run with no store."""
        return _unseen(self.fingerprints.skim(self._bindings))

    def start_in_memory(self, body: Any, params: Mapping[str, Any]) -> None:
        """Notes only what the body made and a node may change. A replay's body makes it anew."""
        own, outside = self.fingerprints.own, None
        digests: dict[tuple[int, bool], str] = {}
        for node, name, value, given in self._changeable(body):
            outside = outside or Bindings([body, *params.values()], own)
            if (key := (id(value), given)) not in digests:
                is_made = not outside.reaches(value) and (not given or _holds_objects(value))
                digests[key] = Reading(value, own, given=given).digest if is_made else ""
            if digests[key]:
                self.notes.start[made_label(node, name)] = digests[key]

    def _changeable(self, body: Any) -> Iterator[tuple[str, str, Any, bool]]:
        inside = f"{getattr(body, '__qualname__', '')}.<locals>."
        for node, call in self.fingerprints.calls.items() if body else ():
            if call.kwargs or not _WIRED.issuperset(map(type, call.args)):
                for name, value in arguments_of(call).items():
                    if type(value) not in _WIRED:
                        yield node, name, value, True
            code = call.task.function
            if type(code) is FunctionType and code.__qualname__.startswith(inside):
                for name, value in closure_of(code).items():
                    if not is_table(value):
                        yield node, name, value, False

    def put_off(self) -> None:
        """Ends a run that will probably never be replayed: only its names' bindings are kept."""
        self._bindings = self.fingerprints.bindings()

    def end(self, inherited: Readings | None = None) -> Readings:
        """Notes what differs from the start, once. Returns what it has read."""
        if self._is_over:
            return {}
        start = self.notes.start
        variables = self.fingerprints.variables(self._bindings, inherited or self._inherited)
        # A later replay may bring back a node that this run's graph has dropped.
        self.notes.end = {
            label: digest
            for label, digest in (self._before.end | variables.digests).items()
            # A module that was saved during the run is an edit, not the run's work.
            if digest != start.get(label) and not (label in start and label.startswith(IMPORT))
        }
        self._is_over = True
        self._bindings = self._inherited = self.readings = None
        return variables.readings


def _unseen(readings: Readings) -> list[Any]:
    return [each for reading in readings.values() for each in reading.unseen]


def made_label(node: str, name: str) -> str:
    return f"made {name} {node}"


def _holds_objects(value: Any) -> bool:
    """Whether any part of it passes by reference. No node can change the data that it is given."""
    todo, seen = [value], set()
    for part in todo:
        kind = type(part)
        if kind in _WIRED or id(part) in seen or issubclass(kind, SPELLED) or is_table(part):
            continue
        seen.add(id(part))
        if kind is Nested:
            todo.append(part.container)
        elif issubclass(kind, dict | list | tuple | set | frozenset):
            inner = part.values() if issubclass(kind, dict) else part
            todo += () if _WIRED.issuperset(map(type, inner)) else inner
        elif (fields := fields_of(part)) is not None:
            todo += fields.values()
        elif kind is not FunctionType:
            return True
    return False
