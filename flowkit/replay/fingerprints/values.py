"""One value as a fingerprint sees it: its data, and apart from that the user's code in it."""

from __future__ import annotations

from array import array
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from functools import cached_property, partial, partialmethod
from numbers import Number
from os import environ
from re import Pattern
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType
from typing import Any, get_args, get_origin

from flowkit.model.data import fields_of
from flowkit.replay.fingerprints.bindings import closure_of, code_of_node, vars_of
from flowkit.replay.fingerprints.bulk import BulkDigester
from flowkit.replay.fingerprints.digest import LITERALS, NAMED, VIEWS, hashed, name_of
from flowkit.replay.fingerprints.owners import PYTHON, Ownership, library_of_module
from flowkit.replay.fingerprints.source import text_of
from flowkit.replay.fingerprints.tables import is_table, values_of

_COLLECTIONS = (deque, array, ChainMap, UserDict, UserList, Number, *VIEWS)
_BUILT_IN_DATA = (dict, list, tuple, set, frozenset, str, bytes, Pattern)


class _Resource(Exception):
    """A library's object holds something that cannot be taken apart."""


class Reading(BulkDigester):
    """Making one reads the value.

    A library's object counts by its content only if the value is `given` to a node, and all of
    it can be read. One that holds a lock or a socket is a resource, whose insides come and go.
    """

    fold_at = 1 << 10

    def __init__(self, value: Any, own: Ownership, *, given: bool) -> None:
        super().__init__()
        self.value = value
        self.functions: list[FunctionType] = []
        self.methods: list[tuple[Any, Any]] = []
        """Each function that is bound to an object, with that object."""
        self.nodes: list[Any] = []
        """The code of the nodes and DAGs in it."""
        self._own = own
        self._given = given
        self._in_library = False
        self._code: list[str] = []
        try:
            data = self.of(value)
        except Exception:  # No value that a node names may keep it from running.
            data = self.unreadable(value)
        self.code = hashed(" ".join(sorted(self._code))) if self._code else ""
        self.digest = f"{data}:{self.code}"
        """Of its data and then, after a colon, of the user's functions in it."""

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        if type(value) is FunctionType:
            return [self._function(value)]
        return super()._spell(value, write)

    def stand_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if issubclass(kind, type):
            self.classes[value] = None
        if kind is BuiltinFunctionType and issubclass(type(value.__self__), _BUILT_IN_DATA):
            self.methods.append((value, value.__self__))
        if issubclass(kind, NAMED):
            return name_of(value)
        if (parts := self._callable(value)) is not None:
            return self.met_before(value) or parts
        if (data := values_of(value) or fields_of(value)) is not None:
            return kind.__name__, data
        if self._own.has_class(kind) or issubclass(kind, _COLLECTIONS):
            return super().stand_in(value)
        if kind is MappingProxyType:
            return self.met_before(value) or dict(value)
        return self._of_library(value)

    def _function(self, function: FunctionType) -> Any:
        if self._own.has_function(function):
            self.functions.append(function)
            # With its place, unless that is in a set, whose order is arbitrary.
            place = "" if self._open else len(self._code)
            self._code.append(f"{place} {text_of(function.__code__).digest}")
            return "function"
        # A library's function counts by name, unless it is a decorator's around the user's.
        attributes = function.__dict__
        if type(overloads := attributes.get("registry")) is MappingProxyType:
            return self.met_before(function) or list(overloads.items())  # Of `singledispatch`.
        if wrapped := attributes.get("__wrapped__"):
            return self.met_before(function) or [wrapped]
        inner = [cell for cell in closure_of(function).values() if type(cell) is FunctionType]
        return list(filter(self._own.has_function, inner)) or function.__name__

    def _callable(self, value: Any) -> Any:
        """The parts of whatever only wraps code."""
        kind = type(value)
        if kind is MethodType:
            self.methods.append((value.__func__, value.__self__))
            return [value.__func__]
        if issubclass(kind, partial | partialmethod):
            return value.func, value.args, value.keywords
        if issubclass(kind, property):
            return value.fget, value.fset
        if issubclass(kind, staticmethod | classmethod):
            return [value.__func__]
        if issubclass(kind, cached_property):
            return [value.func]
        if (code := code_of_node(value)) is not None:
            self.nodes.append(code)
            return "node"
        if (wrapped := vars_of(value).get("__wrapped__")) is not None:
            return [wrapped]
        if library_of_module(kind.__module__) == PYTHON and (origin := get_origin(value)):
            return name_of(origin), get_args(value)
        return None

    def _of_library(self, value: Any) -> Any:
        kind = type(value)
        if library_of_module(kind.__module__) == "flowkit":
            return kind.__name__
        # Taking apart what is in `itertools` is deprecated.
        if not self._given or kind.__module__ == "itertools" or value is environ:
            return self.unreadable(value)
        if self._in_library:
            return super().stand_in(value)
        self._in_library = True
        found: list[list[Any]] = [self._code, self.functions, self.methods, self.nodes, self.paths]
        before = list(map(len, found))
        try:
            return self.of(value)
        except _Resource:
            for things, count in zip(found, before, strict=True):
                del things[count:]
            self.unseen.append(value)
            return kind.__name__
        finally:
            self._in_library = False

    def unreadable(self, value: Any) -> Any:
        if self._in_library:
            raise _Resource
        return super().unreadable(value)


class Skimming(Reading):
    """For what a value holds, and not for its digest: tables and bytes are passed over."""

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        return () if type(value) is bytes or is_table(value) else super()._spell(value, write)


def are_same(one: Any, other: Any) -> bool:
    """Whether two arguments count as equal."""
    if one is other or (type(one) in LITERALS and type(other) in LITERALS):
        return one is other or (type(one) is type(other) and one == other)
    return digest_of(one) == digest_of(other)


def digest_of(value: Any) -> str:
    """Equal, in any process, for arguments that count as equal."""
    return Reading(value, Ownership(""), given=True).digest
