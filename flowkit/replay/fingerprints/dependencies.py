"""All that one input of a call stands for, for a cache key: its data, code, libraries and files."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from flowkit.replay.fingerprints.bindings import Bindings, defaults_of
from flowkit.replay.fingerprints.classes import members_of
from flowkit.replay.fingerprints.digest import hashed
from flowkit.replay.fingerprints.owners import Ownership, module_of, version_of
from flowkit.replay.fingerprints.source import imported, text_of
from flowkit.replay.fingerprints.strict import StrictOwnership, StrictReading
from flowkit.replay.fingerprints.uses import uses_of
from flowkit.replay.fingerprints.variables import Named

_TALLIES = frozenset({int, float, list, set, dict, Counter, defaultdict, deque})
"""Their methods change nothing but themselves."""
_NOT_FOLLOWED = frozenset({"globals", "eval", "exec", "__import__"})


@dataclass(slots=True)
class Dependencies:
    digest: str
    parts: dict[str, str]
    """The digests of what it was made of, by the names that explain a miss."""
    paths: Collection[Path] = ()
    texts: Collection[str] = ()
    """Any of these may name a file or an environment variable."""
    libraries: dict[str, str] = field(default_factory=dict)
    doubt: str | None = None
    """Why no key can be made of it."""
    is_data: bool = True
    has_code: bool = False
    reads_environment: bool = False


class DependencyReader:
    """Reads each value once, so it must not outlive anything that may change one."""

    def __init__(self, own: Ownership, ignore: Collection[str]) -> None:
        self._own = StrictOwnership(own)
        self._ignore = ignore
        self._bindings = Bindings((), own)
        self._readings: dict[int, StrictReading] = {}
        self._classes: dict[type, list[tuple[str, Any]]] = {}

    def read(self, label: str, value: Any) -> Dependencies:
        """The value goes by `label` in a doubt, and by the empty name among the parts."""
        if value is None or type(value) in (int, float, bool):
            word = hex(value) if type(value) is int else repr(value)
            return Dependencies(word, {"": word})
        walk = _Walk()
        todo = [("", value)]
        for name, each in todo:
            reading = self._reading(each) if name else StrictReading(each, self._own, self._ignore)
            walk.add(name, label, reading)
            for function in reading.functions:
                if walk.is_new(function):
                    walk.note(f"function {function.__name__}", text_of(function.__code__).digest)
                    todo += self._follow(function, walk)
            for cls in filter(self._own.has_class, reading.classes):
                if walk.is_new(cls):
                    if cls not in self._classes:
                        self._classes[cls] = list(self._members(cls))
                    todo += self._classes[cls]
        return walk.result()

    def _reading(self, value: Any) -> StrictReading:
        if (reading := self._readings.get(id(value))) is None:  # It keeps the id unique.
            reading = self._readings[id(value)] = StrictReading(value, self._own, self._ignore)
        return reading

    def _members(self, cls: type) -> Named:
        yield f"class {cls.__name__}", cls.__bases__
        for name, member in members_of(cls, self._own):
            if name not in self._ignore:
                is_special = name in ("__bases__", "__fields__")
                yield f"class {cls.__name__}" if is_special else f"variable {name}", [name, member]

    def _follow(self, function: FunctionType, walk: _Walk) -> Named:
        text, uses = text_of(function.__code__), uses_of(function.__code__)
        namespace = function.__globals__
        named = self._bindings.among(namespace, [*text.globals, *sorted(uses.queried)])
        unknown = _NOT_FOLLOWED.intersection(text.globals).difference(named)
        for name in unknown.union({"import_module"} & {*text.names}).difference(self._ignore):
            walk.doubt = f"function {function.__name__} uses {name}, which may read anything"
        walk.texts |= uses.texts
        walk.reads_environment |= "environ" in text.names or "getenv" in text.names
        for name, value in [*named.items(), *self._bindings.closure(function).items()]:
            is_tally = name in uses.only_written and type(value) in _TALLIES
            if not (is_tally or (name.startswith("__") and type(value) is not FunctionType)):
                yield from self._named(name, value, function.__code__, ())
        for name, value in defaults_of(function).items():
            if name not in self._ignore:
                yield f"the default of {name}", value
        for name in text.imports:
            yield from self._imported(name, function, walk)

    def _named(self, name: str, value: Any, code: CodeType, within: Any) -> Named:
        """Of a module, only the attributes that the code names count, unless it is used whole."""
        if name in self._ignore or name.rpartition(".")[2] in self._ignore:
            return
        if (
            name in uses_of(code).whole
            or type(value) is not ModuleType
            or not self._is_followed(value)
        ):
            yield f"variable {name}", value
        elif value not in within:
            wanted = [each for each in text_of(code).names if not each.startswith("__")]
            for attribute, inner in self._bindings.among(vars(value), wanted).items():
                yield from self._named(f"{name}.{attribute}", inner, code, (*within, value))

    def _is_followed(self, module: ModuleType) -> bool:
        # Through `flowkit`, code may reach `logical_time`.
        return self._own.has_module(module) or module.__name__ == "flowkit"

    def _imported(self, name: str, function: FunctionType, walk: _Walk) -> Named:
        """The user's module is imported now, since what runs is what is loaded, not its file."""
        text, package = text_of(function.__code__), function.__globals__.get("__package__")
        top = name.partition(".")[0]
        spec = module_of(name, package)
        is_own = spec is not None and spec.origin is not None and self._own.has_file(spec.origin)
        if spec and is_own and text.syntax:
            with suppress(Exception):  # The node will say so, if it does import it.
                import_module(spec.name)
        module = sys.modules.get(spec.name if spec else name)
        if type(module) is ModuleType and self._is_followed(module):
            yield from self._named(name.lstrip("."), module, function.__code__, ())
        elif is_own:
            walk.note(f"module {name}", imported(name, package, text.names, self._own) or "")
        elif top and (version := version_of(top, is_loaded=False)):
            walk.note(f"library {top}", version)


class _Walk:
    """Gathers what a reader meets. The order counts: it says which name is bound to what."""

    def __init__(self) -> None:
        self.doubt: str | None = None
        self.texts: set[str] = set()
        self.reads_environment = False
        self._words: list[str] = []
        self._parts: dict[str, str] = {}
        self._code: dict[int, tuple[int, Any]] = {}
        self._paths: list[Path] = []
        self._packages: set[str] = set()
        self._is_data = True

    def note(self, name: str, digest: str) -> None:
        self._words += name, digest
        self._parts[name] = hashed(self._parts[name] + digest) if name in self._parts else digest

    def add(self, name: str, label: str, reading: StrictReading) -> None:
        # Its functions are noted by themselves, under their own names.
        self.note(name, reading.digest.partition(":")[0])
        self._words.append(reading.code)
        if reading.unseen and not self.doubt:
            kind = type(reading.unseen[0]).__name__
            self.doubt = f"{name or label} is or holds a {kind}, which cannot be hashed"
        self.texts |= reading.texts or set()
        self._paths += reading.paths
        self._packages |= reading.packages
        self._is_data &= reading.is_data

    def is_new(self, code: object) -> bool:
        """Each use of a function or a class is noted by its number."""
        is_new = id(code) not in self._code
        self._words.append(str(self._code.setdefault(id(code), (len(self._code), code))[0]))
        return is_new

    def _libraries(self) -> Iterator[tuple[str, str]]:
        for package in sorted(self._packages - {"builtins", "flowkit"}):
            if version := version_of(package, is_loaded=True):
                yield package, version

    def result(self) -> Dependencies:
        libraries = dict(self._libraries())
        for package, version in libraries.items():
            self.note(f"library {package}", version)
        return Dependencies(
            hashed("\0".join(self._words)),
            self._parts,
            self._paths,
            self.texts,
            libraries,
            self.doubt,
            self._is_data and not self._code,
            bool(self._code),
            self.reads_environment,
        )
