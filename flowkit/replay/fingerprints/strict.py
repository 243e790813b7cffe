"""One value as a cache key sees it. Whatever a function could tell apart counts."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from os import environ
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from flowkit.model.context import logical_time
from flowkit.model.data import attributes_of, is_secret
from flowkit.model.errors import FlowkitError
from flowkit.model.intervals import interval
from flowkit.model.kinds import kind_of
from flowkit.replay.fingerprints.bindings import closure_of, task_in, vars_of
from flowkit.replay.fingerprints.bulk import EXACT_REPR, bulk_hash
from flowkit.replay.fingerprints.digest import LITERALS, ContentDigester
from flowkit.replay.fingerprints.owners import Ownership, is_written_in_python
from flowkit.replay.fingerprints.tables import labels_of, values_of
from flowkit.replay.fingerprints.values import Reading

_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})
_LOCKS = frozenset({type(threading.Lock()), type(threading.RLock())})


class StrictOwnership(Ownership):
    """A class that a library makes on request, as `create_model` does, is not known by its name."""

    def __init__(self, own: Ownership) -> None:
        vars(self).update(vars(own))

    def has_class(self, cls: type) -> bool:
        if super().has_class(cls):
            return True
        return is_written_in_python(cls) and not _is_found_by_name(cls)


@lru_cache(maxsize=1024)
def _is_found_by_name(cls: Any) -> bool:
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is cls


class StrictReading(Reading):
    """What cannot be taken apart is `unseen`, and then there is no key.

    Args:
        ignore: Attributes of the user's objects to leave out.
    """

    ordered = True

    def __init__(self, value: Any, own: Ownership, ignore: Collection[str]) -> None:
        self.texts = {value} if type(value) is str else set()
        """All that it holds, outside tables."""
        self.packages: set[str] = set()
        """The top-level modules of the libraries whose objects it holds."""
        self.is_data = True
        """Whether none of it passes by reference."""
        self._ignore = ignore
        super().__init__(value, own, given=True)
        for cls in self.classes:
            if not own.has_class(cls):
                self._note_package(cls.__module__)

    def _note_package(self, module: object) -> None:
        if isinstance(module, str):
            self.packages.add(module.partition(".")[0])

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        kind: Any = type(value)
        if kind is FunctionType:
            return [self._function(value)]
        if kind in _CONTAINERS:
            write(kind.__name__)
            if self.texts is not None:
                members = chain(value, value.values()) if kind is dict else value
                self.texts.update([member for member in members if type(member) is str])
            return super()._spell(value, write)
        self.classes[kind] = None
        if kind is bytes or kind is bytearray:
            write(f"{kind.__name__} {bulk_hash(value)}")
        elif kind in EXACT_REPR and getattr(value, "tzinfo", None) is None:
            write(repr(value))
        elif issubclass(kind, PurePath):
            write(f"{kind.__name__} {value}")
            self.paths.append(Path(value))
        elif is_secret(value):
            write("secret")
            return [value.get_secret_value()]
        else:
            return [self.stand_in(value)]
        return ()

    def _sorted_items(self, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
        return list(mapping.items())

    def _state_of(self, record: Any) -> object:
        state = attributes_of(record)
        return self._state(state) if self._ignore and self._own.has_class(type(record)) else state

    def stand_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if issubclass(kind, type):
            self.classes[value] = None
            return value.__qualname__, None if self._own.has_class(value) else value.__module__
        if issubclass(kind, ModuleType):
            return self._module(value)
        if kind is BuiltinFunctionType:
            self._note_package(value.__module__)
            return value.__qualname__, value.__self__
        if kind in _LOCKS or value is sys.stdout or value is sys.stderr:
            return "nothing to read"
        if kind is MethodType:  # The method may hand its object on, so all of that counts.
            return value.__func__, value.__self__
        if (table := values_of(value, in_full=True)) is not None:
            texts, self.texts = self.texts, None
            digest = self.of([table, labels_of(value)])
            self.texts = texts
            return kind.__name__, digest
        self.is_data &= kind_of(kind) is not None and not callable(value)
        if task := task_in(value):
            return self.met_before(value) or (task.cache_inputs(), vars(value).get("_fixed"))
        if (parts := self._callable(value)) is not None:
            state = self._own.has_class(kind) and self._state(vars_of(value))
            return self.met_before(value) or (parts, state)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        # A query that has not run stands for data elsewhere, of which its pickle says nothing.
        is_lazy = not self._own.has_class(kind) and (
            hasattr(kind, "collect") or hasattr(kind, "__dask_graph__")
        )
        if is_lazy or value is environ or kind.__module__ == "itertools":
            return self.unreadable(value)
        if kind.__name__ == "mappingproxy":
            return self.met_before(value) or dict(value)
        parts = ContentDigester.stand_in(self, value)
        if self._ignore and type(parts) is list and len(parts) > 2 and type(parts[2]) is dict:
            parts[2] = self._state(parts[2]) if self._own.has_class(kind) else parts[2]
        return parts

    def _state(self, attributes: Any) -> dict[str, Any]:
        return {name: it for name, it in attributes.items() if name not in self._ignore}

    def _module(self, module: ModuleType) -> Any:
        if not self._own.has_module(module):
            self._note_package(module.__name__)
            return module.__name__
        self.is_data = False
        public = {name: it for name, it in vars(module).items() if not name.startswith("__")}
        return self.met_before(module) or self._state(public)

    def _function(self, function: FunctionType) -> Any:
        if function is logical_time or function is interval:
            with suppress(FlowkitError):  # The node will say so, if it does ask.
                return function()
        if again := self.met_before(function):
            return again
        if self._own.has_function(function):
            attributes = {n: it for n, it in vars(function).items() if not n.startswith("__")}
            name = f"{super()._function(function)} {function.__name__}"
            return (name, self._state(attributes)) if attributes else name
        self._note_package(module := function.__globals__.get("__name__"))
        cells: Iterable[Any] = closure_of(function).values()
        # A decorator's settings count, but not its workings.
        if "__wrapped__" in vars(function):
            cells = [cell for cell in cells if type(cell) in LITERALS]
        attributes = vars(function)
        inner = attributes.get("__wrapped__"), attributes.get("registry")  # Of `singledispatch`.
        return module, function.__code__.co_qualname, *inner, *cells
