"""Follows code to all that it names, for replays and for the cache.

Each variable is digested alone, because a run may change one itself: in a new process its counter
is as the run found it, while its database file is as the run left it.
"""

from __future__ import annotations

import stat
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from flowkit.model.data import field_names
from flowkit.replay.fingerprints.bindings import Bindings, code_of_node, defaults_of, vars_of
from flowkit.replay.fingerprints.classes import (
    declaration_of,
    members_of,
    named_by_method,
    state_of,
)
from flowkit.replay.fingerprints.digest import SPELLED, hashed
from flowkit.replay.fingerprints.owners import Ownership
from flowkit.replay.fingerprints.source import Text, imported, text_of
from flowkit.replay.fingerprints.values import Reading

CODE, ARGUMENT, VARIABLE, DEFAULT = "code", "argument", "variable", "the default of"
CLASS, IMPORT, FILE = "class", "module", "file"
"""The kinds of variable, in the words that explain a cache miss."""
_DATA = (dict, list, tuple, set, frozenset, bytes, *SPELLED)
Readings = dict[tuple[int, bool], Reading]
Named = Iterable[tuple[str, str, Any]]
"""Values, each after its kind and its name."""


class Variable(NamedTuple):
    kind: str
    name: str
    place: str
    """Tells it from its namesakes, in a way that holds in another process."""
    digest: str
    """See `Reading.digest`."""
    value: Any = None


@dataclass(eq=False, slots=True)
class Group:
    """The variables reached from one node, function or class, without passing through another."""

    place: str
    is_node: bool = False
    variables: list[Variable] = field(default_factory=list)
    uses: list[Group] = field(default_factory=list)
    unseen: list[tuple[Any, Any]] = field(default_factory=list)
    """Each object whose content did not count, after the variable's value that holds it."""


class VariableReader:
    """Reads each value, function and class once. It takes `inherited` readings as they are."""

    def __init__(
        self, own: Ownership, bindings: Bindings, inherited: Readings, read: type[Reading] = Reading
    ) -> None:
        self.shared: dict[Hashable, Group] = {}
        """The groups of functions' globals, of classes, and of the nodes that code names."""
        self.readings: Readings = {}
        self._own = own
        self._bindings = bindings
        self._inherited = inherited
        self._read = read
        self._todo: deque[tuple[Group, str, Named]] = deque()

    def group(self, values: Named) -> Group:
        """The group of these values. All that it uses is read too."""
        self._todo.append((group := Group(""), "", values))
        self._fill_all()
        return group

    def group_of_function(self, function: FunctionType) -> Group:
        """The group of what one of the user's functions names, without the function itself."""
        group = Group("")
        self._todo.append((group, _place_of(function), self._follow(group, function)))
        self._fill_all()
        return group

    # The walk.

    def _fill_all(self) -> None:
        while self._todo:
            self._fill(*self._todo.popleft())

    def _fill(self, group: Group, place: str, values: Named) -> None:
        todo = [(place, values)]
        followed: set[Any] = set()
        namesakes: dict[str, int] = {}

        def add(owner: str, named: Named) -> None:
            namesakes[owner] = namesakes.get(owner, 0) + 1
            todo.append((f"{owner}.{namesakes[owner]}", named))

        for place, values in todo:
            for kind, name, value in values:
                reading = self._reading(value, given=kind in (ARGUMENT, CODE))
                self._record(group, Variable(kind, name, place, reading.digest, value), reading)
                for function in reading.functions:
                    if function not in followed:
                        followed.add(function)
                        add(_place_of(function), self._follow(group, function))
                for function, instance in reading.methods:
                    if (id(function), id(instance)) not in followed:
                        followed.add((id(function), id(instance)))
                        named = named_by_method(function, instance, self._own)
                        add("self", [(VARIABLE, *pair) for pair in named.items()])
                for cls in filter(self._own.has_class, reading.classes):
                    self._use(group, cls, f"class {cls.__name__}", self._members(cls))
                for number, code in enumerate(reading.nodes):
                    at = f"{name} {place} {number}"
                    self._use(group, (id(value), at), at, [(VARIABLE, "code", code)]).is_node = True

    def _use(self, user: Group, key: Hashable, place: str, values: Named) -> Group:
        """The shared group with this key. Only a new one reads `values`."""
        if (group := self.shared.get(key)) is None:
            group = self.shared[key] = Group(place)
            self._todo.append((group, "", values))
        user.uses.append(group)
        return group

    def _follow(self, group: Group, function: FunctionType) -> Named:
        """Has the group use the function's globals, and gives its defaults and closure."""
        text = text_of(function.__code__)
        if text.globals or text.imports:
            key = id(function.__globals__), text.digest
            self._use(group, key, _place_of(function), self._globals(function.__globals__, text))
        local = (DEFAULT, defaults_of(function)), (VARIABLE, self._bindings.closure(function))
        for kind, values in local:
            for name, value in values.items():
                if self._is_object(value):
                    group.unseen.append((value, value))
                yield from self._named(kind, name, value, text)

    def _globals(self, namespace: Mapping[str, Any], text: Text) -> Named:
        for name, value in self._bindings.among(namespace, text.globals).items():
            # `__name__` and the like say how a file was loaded.
            if not name.startswith("__") or type(value) is FunctionType:
                yield from self._named(VARIABLE, name, value, text)
        for module in text.imports:
            yield from self._imported(module, namespace.get("__package__"), text)

    # What counts on the way. The cache's walk is stricter in this.

    def _reading(self, value: Any, *, given: bool) -> Reading:
        key = id(value), given  # A reading keeps its value, and so its id unique.
        if (reading := self.readings.get(key) or self._inherited.get(key)) is None:
            reading = self.readings[key] = self._read(value, self._own, given=given)
        return reading

    def _record(self, group: Group, variable: Variable, reading: Reading) -> None:
        group.variables += [variable, *map(file_variable, reading.paths)]
        group.unseen += [(variable.value, unseen) for unseen in reading.unseen]

    def _members(self, cls: type) -> Named:
        yield CLASS, cls.__name__, declaration_of(cls)
        yield from ((VARIABLE, name, member) for name, member in members_of(cls))

    def _imported(self, module: str, package: str | None, text: Text) -> Named:
        if digest := imported(module, package, text.names, self._own):
            yield IMPORT, module, digest

    def _named(self, kind: str, name: str, value: Any, text: Text, *within: int) -> Named:
        """Of the user's modules and objects, only the attributes that the text names count."""
        attributes: Mapping[str, Any] = {}
        if self._is_module(value):
            attributes = self._bindings.among(vars(value), [n for n in text.names if n[:2] != "__"])
        elif self._is_object(value):
            attributes = state_of(value, text.names)
            yield kind, name, [type(value), vars_of(value).get("__wrapped__")]
        else:
            yield kind, name, value
        if id(value) not in within:
            for attribute, inner in attributes.items():
                yield from self._named(kind, f"{name}.{attribute}", inner, text, *within, id(value))

    def _is_module(self, value: Any) -> bool:
        """Whether it is the user's, or flowkit, through which code may reach `logical_time`."""
        return type(value) is ModuleType and (
            self._own.has_module(value) or value.__name__ == "flowkit"
        )

    def _is_object(self, value: Any) -> bool:
        """Whether it is of one of the user's classes, and is not data."""
        kind: Any = type(value)
        if not self._own.has_class(kind) or issubclass(kind, (type, Enum, *_DATA)):
            return False
        return field_names(kind) is None and code_of_node(value) is None


def _place_of(function: FunctionType) -> str:
    return text_of(function.__code__).digest[:12]


def file_variable(path: Path) -> Variable:
    """Its digest is empty if there is no such file."""
    try:
        found = path.stat()
    except (OSError, ValueError):
        found = None
    state = f"{found.st_size} {found.st_mtime_ns}:" if found and stat.S_ISREG(found.st_mode) else ""
    return Variable(FILE, hashed(str(path)), "", state, path)


def digest_with_files(value: Any) -> str:
    """Of its content, and of the files that its paths name, as they are now."""
    reading = Reading(value, Ownership(""), given=True)
    files = sorted(file_variable(path).digest for path in reading.paths)
    return hashed(" ".join([reading.digest, *files]))
