"""All that one input of a call stands for, for a cache key: its data, code, libraries and files."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from flowkit.replay.fingerprints.bindings import Bindings
from flowkit.replay.fingerprints.digest import hashed
from flowkit.replay.fingerprints.owners import Ownership, module_of, version_of
from flowkit.replay.fingerprints.source import Text, text_of
from flowkit.replay.fingerprints.strict import StrictOwnership, StrictReading
from flowkit.replay.fingerprints.variables import (
    ARGUMENT,
    CLASS,
    VARIABLE,
    Group,
    Named,
    Variable,
    VariableReader,
)

_TALLIES = frozenset({int, float, list, set, dict, Counter, defaultdict, deque})
"""Their methods change nothing but themselves."""
_NOT_FOLLOWED = frozenset({"globals", "eval", "exec", "__import__", "import_module"})


@dataclass(slots=True)
class Dependencies:
    digest: str
    parts: dict[str, str]
    """The digests of what it was made of, by the names that explain a miss."""
    paths: list[Path] = field(default_factory=list)
    texts: set[str] = field(default_factory=set)
    """Any of these may name a file or an environment variable."""
    libraries: dict[str, str] = field(default_factory=dict)
    doubt: str | None = None
    """Why no key can be made of it."""
    is_data: bool = True
    has_code: bool = False
    reads_environment: bool = False


class DependencyReader:
    """Reads each value once, so it must not outlive anything that may change one.

    Threads may share it, since each `read` is a walk of its own.
    """

    def __init__(self, own: Ownership, ignore: Collection[str]) -> None:
        self.own = StrictOwnership(own)
        self.ignore = ignore
        self.bindings = Bindings((), own)
        self.readings: dict[int, StrictReading] = {}
        self.members: dict[type, Named] = {}

    def read(self, label: str, value: Any) -> Dependencies:
        """The value goes by `label` in a doubt, and by the empty name among the parts."""
        if value is None or type(value) in (int, float, bool):
            word = hex(value) if type(value) is int else repr(value)
            return Dependencies(word, {"": word})
        if type(value) is str:
            word = hashed(value)
            return Dependencies(word, {"": word}, texts={value})
        return _StrictWalk(self, label).dependencies_of(value)


class _StrictWalk(VariableReader):
    """Hashes all that it meets together. The order counts: it says which name is bound to what."""

    def __init__(self, reader: DependencyReader, label: str) -> None:
        super().__init__(reader.own, reader.bindings, {})
        self._reader = reader
        self._ignore = reader.ignore
        self._label = label
        self._found = Dependencies("", {})
        self._words: list[str] = []
        self._numbers: dict[Hashable, int] = {}
        self._packages: set[str] = set()

    def dependencies_of(self, value: Any) -> Dependencies:
        self.group([(ARGUMENT, "", value)])
        found = self._found
        for package in sorted(self._packages - {"builtins", "flowkit"}):
            if version := version_of(package, is_loaded=True):
                found.libraries[package] = version
                self._note(f"library {package}", version)
        found.digest, found.has_code = hashed("\0".join(self._words)), bool(self._numbers)
        found.is_data &= not found.has_code
        return found

    def _note(self, name: str, digest: str) -> None:
        parts = self._found.parts
        self._words += name, digest
        parts[name] = hashed(parts[name] + digest) if name in parts else digest

    def _note_use(self, code: Hashable) -> None:
        """Each use of a function, of its globals or of a class is noted by its number."""
        self._words.append(str(self._numbers.setdefault(code, len(self._numbers))))

    def _use(self, user: Group, key: Hashable, place: str, values: Named) -> Group:
        self._note_use(key)
        return super()._use(user, key, place, values)

    def _reading(self, value: Any, *, given: bool) -> StrictReading:
        if given and type(value) is not FunctionType:  # Kept, items would fill memory.
            return StrictReading(value, self._own, self._ignore)
        readings = self._reader.readings
        if (reading := readings.get(id(value))) is None:  # It keeps the id unique.
            reading = readings[id(value)] = StrictReading(value, self._own, self._ignore)
        return reading

    def _record(self, group: Group, variable: Variable, reading: Any) -> None:
        found, name = self._found, variable.name and f"{variable.kind} {variable.name}"
        # Its functions are noted by themselves, under their own names.
        self._note(name, reading.digest.partition(":")[0])
        self._words += variable.place, reading.code
        for function in reading.functions:
            if function not in self._numbers:
                self._note_function(function)
            self._note_use(function)
        if reading.unseen and not found.doubt:
            kind = type(reading.unseen[0]).__name__
            found.doubt = f"{name or self._label} is or holds a {kind}, which cannot be hashed"
        found.texts |= reading.texts
        found.paths += reading.paths
        found.is_data &= reading.is_data
        self._packages |= reading.packages

    def _note_function(self, function: FunctionType) -> None:
        found, text = self._found, text_of(function.__code__)
        self._note(f"function {function.__name__}", text.digest)
        found.texts |= text.strings
        found.reads_environment |= "environ" in text.names or "getenv" in text.names
        for name in _NOT_FOLLOWED.intersection(text.names):
            is_builtin = name in text.globals and name not in function.__globals__
            if (is_builtin or name == "import_module") and name not in self._ignore:
                found.doubt = f"function {function.__name__} uses {name}, which may read anything"

    def _members(self, cls: type) -> Named:
        known = self._reader.members  # Or each walk would read their declarations anew.
        if cls not in known:
            members = super()._members(cls)
            known[cls] = [it for it in members if it[0] is CLASS or it[1] not in self._ignore]
        return known[cls]

    def _imported(self, module: str, package: str | None, text: Text) -> Named:
        """The user's module is imported now, since what runs is what is loaded, not its file."""
        spec, top = module_of(module, package), module.partition(".")[0]
        is_own = spec is not None and spec.origin is not None and self._own.has_file(spec.origin)
        if spec and is_own and text.syntax:
            with suppress(Exception):  # The node will say so, if it does import it.
                import_module(spec.name)
        if self._is_module(loaded := sys.modules.get(spec.name if spec else module)):
            yield from self._named(VARIABLE, module.lstrip("."), loaded, text)
        elif is_own:
            yield from super()._imported(module, package, text)
        elif top and (version := version_of(top, is_loaded=False)):
            self._note(f"library {top}", version)

    def _named(self, kind: str, name: str, value: Any, text: Text, *within: int) -> Named:
        """An object counts whole, since any of its methods may read any attribute."""
        is_tally = kind is VARIABLE and name in text.only_written and type(value) in _TALLIES
        if is_tally or name in self._ignore or name.rpartition(".")[2] in self._ignore:
            return ()
        if self._is_module(value) and name not in text.used_whole:
            return super()._named(kind, name, value, text, *within)
        return [(kind, name, value)]
