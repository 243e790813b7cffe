"""Short digests of values, the same in every process and on every supported Python.

Stored operation keys, item keys and checkpoints are made of these, so the spelling is a format.
"""

from __future__ import annotations

import copyreg
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import blake2b
from itertools import chain
from operator import itemgetter
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

from flowkit.model.arguments import Nested, Ref
from flowkit.model.data import field_names, fields_of, is_secret

LITERALS = frozenset({type(None), bool, int, float, complex, str, range})
SPELLED = (str, int, float, date, time, timedelta, Decimal, Fraction, UUID, PurePath, tzinfo)
"""Immutable types whose text says all about a value."""
NAMED = (type, FunctionType, BuiltinFunctionType, ModuleType)
VIEWS: tuple[type, ...] = (type({}.keys()), type({}.items()))
_TEXT = frozenset({str})
_MAX_DEPTH = 100_000
"""Only an object that makes new parts without end is this deep."""
_LEVELS_OF_A_CYCLE = 2


def digest(value: Any, *, opaque: bool = True) -> str:
    """Equal for equal plain data, dataclasses and pydantic models.

    Any other object counts by its type alone if `opaque`, and otherwise by its content too.
    What a `SecretStr` hides never counts, so no guess can be tested on it.
    """
    return (Digester() if opaque else ContentDigester()).of(value)


def hashed(data: str | bytes | bytearray | memoryview) -> str:
    encoded = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return blake2b(encoded, digest_size=12).hexdigest()


class _Cycle(Exception):
    """A set or a dict was met again within one of its own members or keys."""


class Digester:
    """Walks a value. A subclass says what stands for the objects that are not plain data.

    It goes by type throughout, because `isinstance` would wake a lazy proxy.
    """

    fold_at = 1 << 20
    """A container of more words counts by their hash, so that one that is shared is walked once."""

    def __init__(self) -> None:
        self.unseen: list[Any] = []
        """The secrets and objects whose content did not count."""
        self.paths: list[Path] = []
        self.classes: dict[type, None] = {}
        """Those of all that it has met, but for literals."""
        self._seen: dict[int, tuple[int, Any]] = {}
        self._open: list[int] = []
        self._levels: int | None = None

    def stand_in(self, value: Any) -> Any:
        self.unseen.append(value)
        return name_of(value)

    def met_before(self, value: Any) -> tuple[str, int] | None:
        """What stands for an object the second time, so that cycles end."""
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return None

    def of(self, value: Any) -> str:
        if type(value) is int:  # Each key of a table by id comes here alone.
            return hashed(hex(value))
        outer, self._seen = self._seen, {}
        try:
            return hashed("\0".join(self._words(value)))
        finally:
            self._seen = outer

    def _words(self, value: Any) -> list[str]:
        words: list[str] = []
        # For each open container: itself, its parts, and where its words begin.
        stack: list[tuple[Any, Iterator[Any], int]] = [(None, iter((value,)), 0)]
        folded: dict[int, tuple[str, Any]] = {}
        last_fold = -1
        # The containers that are being spelled and, from the first cycle on, all that have been.
        known: dict[int, tuple[int, Any]] = {}
        cyclic = False
        write = words.append
        while 0 < len(stack) < _MAX_DEPTH:
            for part in stack[-1][1]:
                kind = type(part)
                if kind is str:
                    write(f"{len(part)}'{part}")
                elif kind in LITERALS:
                    write(hex(part) if kind is int else repr(part))
                elif id(part) in known:
                    write(f"again {known[id(part)][0]}")
                    cyclic = True
                elif folded and id(part) in folded:
                    last_fold = len(words)
                    write(folded[id(part)][0])
                else:
                    start = len(words)
                    if inner := self._spell(part, write):
                        known[id(part)] = len(known), part
                        stack.append((part, iter(inner), start))
                        break
            else:
                spelled, _, start = stack.pop()
                if stack and not cyclic:
                    del known[id(spelled)]
                    if last_fold >= start or len(words) - start > self.fold_at:
                        words[start:] = ["#" + hashed("\0".join(words[start:]))]
                        folded[id(spelled)], last_fold = (words[start], spelled), start
        return words

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        """Writes what kind of value this is, and returns its parts."""
        kind: Any = type(value)
        self.classes[kind] = None
        if issubclass(kind, dict):
            write(f"dict {len(value)}")
            return chain.from_iterable(self._sorted_items(value))
        if issubclass(kind, list | tuple):
            write(f"{'list' if issubclass(kind, list) else 'tuple'} {len(value)}")
            members: Iterator[Any] = iter(value)
            return members
        if kind is Ref:
            write(f"ref {self.source_of(value)}")
            return [value.path]
        if issubclass(kind, set | frozenset):
            write(f"set {sorted(self._unordered(value, self))}")
        elif issubclass(kind, bytes | bytearray):
            write(f"bytes {hashed(value)}")
        elif is_secret(value):
            write("secret")
            self.unseen.append(value)
        elif issubclass(kind, Enum):
            write(f"{kind.__name__}.{value.name}")
        elif issubclass(kind, SPELLED):
            write(f"{kind.__name__} {value}")
            if issubclass(kind, Path):
                self.paths.append(value)
        else:
            return [self._content(value)]
        return ()

    def source_of(self, ref: Ref) -> str:
        return ref.node

    def _content(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is Nested:
            return value.container
        if kind is re.Pattern:
            return "pattern", value.pattern, value.flags
        if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields_set__"):
            return kind.__name__, dict.fromkeys(field_names(kind) or ()) | (fields_of(value) or {})
        if kind.__module__ == "numpy" and hasattr(kind, "item") and value.ndim == 0:
            return str(value) if type(item := value.item()) is kind else item
        return self.stand_in(value)

    def _sorted_items(self, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
        items = list(mapping.items())  # At once: another thread may be adding to it.
        if _TEXT.issuperset(map(type, mapping)):
            return sorted(items, key=itemgetter(0))
        keyed = zip(self._unordered(mapping, Digester()), items, strict=False)
        return [item for _, item in sorted(keyed, key=itemgetter(0))]

    def _unordered(self, members: Collection[Any], by: Digester) -> list[str]:
        """Digests a set's members or a dict's keys, each alone since they have no order.

        With a cycle through them, the result would depend on where the walk came in. The
        outermost then counts by its first levels.
        """
        if len(self._open) == self._levels:
            return [""] * len(members)
        if id(members) in self._open and self._levels is None:
            raise _Cycle
        by._open, by._levels = self._open, self._levels
        self._open.append(id(members))
        try:
            return [by.of(member) for member in list(members)]
        except (_Cycle, RecursionError):
            if len(self._open) > 1:
                raise
            self._levels = by._levels = _LEVELS_OF_A_CYCLE
            return [by.of(member) for member in list(members)]
        finally:
            self._open.pop()
            if not self._open:
                self._levels = None


class ContentDigester(Digester):
    """Takes objects apart as pickle would. Its bytes will not do: equal objects differ in them."""

    def stand_in(self, value: Any) -> Any:
        if issubclass(type(value), NAMED):
            return name_of(value)
        if again := self.met_before(value):
            return again
        if issubclass(type(value), VIEWS):  # They cannot be pickled.
            return list(value)
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return reduced
            return [list(part) if issubclass(type(part), Iterator) else part for part in reduced]
        except Exception:
            return self.unreadable(value)

    def unreadable(self, value: Any) -> Any:
        return super().stand_in(value)


def name_of(value: Any) -> str:
    # Without its module, which is `__main__` in one process and the file's name in the next.
    return str((value if issubclass(type(value), NAMED) else type(value)).__name__)
