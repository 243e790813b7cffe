"""Follows code to all that it names, and digests each variable alone.

Alone, because a run may change one itself: in a new process its counter is as the run found it,
while its database file is as the run left it.
"""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from flowkit.model.data import field_names
from flowkit.replay.fingerprints.bindings import Bindings, code_of_node, defaults_of, vars_of
from flowkit.replay.fingerprints.classes import members_of, named_by_method, state_of
from flowkit.replay.fingerprints.digest import SPELLED, hashed
from flowkit.replay.fingerprints.owners import Ownership
from flowkit.replay.fingerprints.source import Text, imported, text_of
from flowkit.replay.fingerprints.values import Reading

CODE, ARGUMENT, LOCAL, GLOBAL = "code", "argument", "local", "global"
IMPORT, FILE = "import", "file"
_DATA = (dict, list, tuple, set, frozenset, bytes, *SPELLED)
Readings = dict[tuple[int, bool], Reading]
Named = Iterable[tuple[str, Any]]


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
    """The variables reached from one node, global or class, without passing through another."""

    place: str
    is_node: bool = False
    variables: list[Variable] = field(default_factory=list)
    uses: list[Group] = field(default_factory=list)
    unseen: list[tuple[Any, Any]] = field(default_factory=list)
    """Each object whose content did not count, after the variable's value that holds it."""


class VariableReader:
    """Reads each value, global and class once. It takes `inherited` readings as they are."""

    def __init__(
        self, own: Ownership, bindings: Bindings, inherited: Readings, read: type[Reading] = Reading
    ) -> None:
        self.shared: dict[Any, Group] = {}
        """The groups of globals and classes, and of the nodes that code names."""
        self.readings: Readings = {}
        self._own = own
        self._bindings = bindings
        self._inherited = inherited
        self._read = read
        self._todo: list[tuple[Group, str, str, Named]] = []

    def reading(self, value: Any, *, given: bool) -> Reading:
        key = id(value), given  # A reading keeps its value, and so its id unique.
        if (reading := self.readings.get(key) or self._inherited.get(key)) is None:
            reading = self.readings[key] = self._read(value, self._own, given=given)
        return reading

    def group(self, kind: str, values: Named) -> Group:
        """The group of these values. All that it uses is read too."""
        self._todo.append((group := Group(""), kind, "", values))
        self._fill_all()
        return group

    def group_of_function(self, function: FunctionType) -> Group:
        """The group of what one of the user's functions names, without the function itself."""
        text = text_of(function.__code__)
        if named := self._follow(group := Group(""), function, text):
            self._todo.append((group, LOCAL, text.digest[:12], named))
        self._fill_all()
        return group

    def _fill_all(self) -> None:
        while self._todo:
            self._fill(*self._todo.pop())

    def _share(self, key: Any, place: str, values: Callable[[], Named]) -> Group:
        if key not in self.shared:
            self.shared[key] = Group(place)
            self._todo.append((self.shared[key], GLOBAL, "", values()))
        return self.shared[key]

    def _fill(self, group: Group, kind: str, place: str, values: Named) -> None:
        inner = GLOBAL if kind is GLOBAL else LOCAL
        todo = [(kind, name, place, value) for name, value in values]
        followed: set[Any] = set()
        namesakes = Counter[str]()
        for kind, name, place, value in todo:
            reading = self.reading(value, given=kind in (ARGUMENT, CODE))
            self._add(group, Variable(kind, name, place, reading.digest, value), reading)
            for function in reading.functions:
                if function not in followed:
                    followed.add(function)
                    text = text_of(function.__code__)
                    namesakes[source := text.digest[:12]] += 1
                    within = f"{source}.{namesakes[source]}"
                    todo += [(inner, n, within, v) for n, v in self._follow(group, function, text)]
            for function, instance in reading.methods:
                if (id(function), id(instance)) not in followed:
                    followed.add((id(function), id(instance)))
                    namesakes["self"] += 1
                    named = named_by_method(function, instance, self._own)
                    todo += [(inner, n, f"self.{namesakes['self']}", v) for n, v in named.items()]

    def _add(self, group: Group, variable: Variable, reading: Reading) -> None:
        group.variables += [variable, *map(file_variable, reading.paths)]
        group.unseen += [(variable.value, unseen) for unseen in reading.unseen]
        for cls in filter(self._own.has_class, reading.classes):
            members = partial(members_of, cls, self._own)
            group.uses.append(self._share(cls, f"class {cls.__name__}", members))
        for number, code in enumerate(reading.nodes):
            place = f"{variable.name} {variable.place} {number}"
            node = self._share((id(variable.value), place), place, partial(list, [("code", code)]))
            node.is_node = True
            group.uses.append(node)

    def _follow(self, group: Group, function: FunctionType, text: Text) -> list[tuple[str, Any]]:
        """Adds the function's globals and imports, and returns its closure and defaults."""
        namespace = function.__globals__
        for name, value in self._bindings.among(namespace, text.globals).items():
            # `__name__` and the like say how a file was loaded.
            if not name.startswith("__") or type(value) is FunctionType:
                named = partial(self._named, name, value, text.names, [])
                key = id(namespace), text.digest, name
                group.uses.append(self._share(key, text.digest[:12], named))
        for module in text.imports:
            if found := imported(module, namespace.get("__package__"), text.names, self._own):
                group.variables.append(Variable(IMPORT, module, text.digest[:12], f":{found}"))
        local: list[tuple[str, Any]] = []
        for name, value in {**defaults_of(function), **self._bindings.closure(function)}.items():
            if self._is_object(value):
                group.unseen.append((value, value))
            local += self._named(name, value, text.names, [])
        return local

    def _named(self, name: str, value: Any, names: list[str], within: list[int]) -> Named:
        """Of the user's modules and objects, only the attributes among `names` count."""
        attributes: Mapping[str, Any] = {}
        if type(value) is ModuleType and self._own.has_module(value):
            attributes = self._bindings.among(vars(value), [n for n in names if n[:2] != "__"])
        elif self._is_object(value):
            attributes = state_of(value, names)
            yield name, [type(value), vars_of(value).get("__wrapped__")]
        else:
            yield name, value
        if id(value) not in within:
            for attribute, inner in attributes.items():
                yield from self._named(f"{name}.{attribute}", inner, names, [*within, id(value)])

    def _is_object(self, value: Any) -> bool:
        """Whether it is of one of the user's classes, and is not data."""
        kind: Any = type(value)
        if not self._own.has_class(kind) or issubclass(kind, (type, Enum, *_DATA)):
            return False
        return field_names(kind) is None and code_of_node(value) is None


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
