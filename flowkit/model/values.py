"""Node values that are not simply in memory.

Wherever a record or the scheduler keeps a value, it is either the value itself or a `ValueRef`.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain, islice, product
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Final

from flowkit.model import iterators
from flowkit.model.copying import copied
from flowkit.model.errors import NoRetry, NoValue
from flowkit.model.previews import preview
from flowkit.model.secrets import Secrets


class _Absent(Enum):
    ABSENT = "absent"

    def __repr__(self) -> str:
        return "<no value>"


ABSENT: Final = _Absent.ABSENT
"""Stands where there is no value, since `None` is one."""

LAZY: frozenset[type] = frozenset(
    {GeneratorType, map, filter, zip, enumerate, reversed, chain, islice, product}
).union(map(type, [{}.values(), reversed([])]))
"""What becomes a list as it enters a run. A second consumer or attempt would find it used up."""
NEED_A_LOOP: frozenset[type] = frozenset({CoroutineType, AsyncGeneratorType})


USED_UP = "was used up by an earlier attempt, node or run. Make it anew each time, or use a list"


def collected(
    lazy: Iterable[Any], is_stopped: Callable[[], bool], *, copy: bool = True
) -> list[Any]:
    """The elements, each as it is when it is given: a generator may go on to reuse its buffer."""
    if iterators.used_up(lazy):
        raise NoRetry(f"it returned a {type(lazy).__name__} that {USED_UP}.")
    values = []
    try:
        for value in lazy:
            if is_stopped():
                if type(lazy) is GeneratorType:
                    lazy.close()
                break
            values.append(copied(value) if copy else value)
    finally:
        if values:
            iterators.use_up(lazy)
    return values


async def awaited(value: Any, is_stopped: Callable[[], bool], *, copy: bool) -> Any:
    """What a call comes to on a loop, even if it gives another call that it forgot to await."""
    while type(value) in NEED_A_LOOP:
        if is_stopped():
            return value.close() if type(value) is CoroutineType else None
        if type(value) is CoroutineType:
            value = await value
        else:
            value = [copied(element) if copy else element async for element in value]
    return collected(value, is_stopped, copy=copy) if type(value) in LAZY else value


class ValueRef:
    """A value that may have to be loaded. `live` is the object or its `Snapshot`, in memory."""

    __slots__ = ("live",)

    is_snapshot = False
    """Whether `load` gives just what a copy would, and the value is too large to keep one too."""

    def __init__(self, live: Any = ABSENT) -> None:
        self.live = live

    def load(self) -> Any:
        """Fetches the value anew, or raises `NoValue` or `StoreError` to say why it cannot."""
        raise NotImplementedError

    def preview(self) -> str:
        """A short description. It never unpickles."""
        raise NotImplementedError

    def viewable(self) -> Any:
        """The value if it can be had without unpickling, else its preview."""
        return self.preview() if self.live is ABSENT else value_of(self.live)

    def release(self) -> None:
        """Says that the run's nodes are done with the value, so it may leave memory."""


class Snapshot(ValueRef):
    """Data in memory that nobody may change, so whoever loads it gets a copy."""

    __slots__ = ("data", "secrets")

    def __init__(self, data: Any, secrets: Secrets | None = None, live: Any = ABSENT) -> None:
        self.live = live
        self.data = data
        self.secrets = secrets

    def load(self) -> Any:
        return copied(self.data)

    def preview(self) -> str:
        return preview(self.data, self.secrets)

    def viewable(self) -> Any:
        return value_of(self)


class Packed(ValueRef):
    """Parsed JSON that nothing else holds. Its first reader takes it, and the others unpack theirs.

    Packing is several times quicker than a copy, and takes a fraction of its memory.
    """

    __slots__ = ("_bytes", "_data", "_secrets")

    def __init__(self, data: Any, secrets: Secrets) -> None:
        self.live = ABSENT
        self._bytes = marshal.dumps(data)
        self._data = data
        self._secrets = secrets

    def load(self) -> Any:
        try:
            data = self._data
            del self._data  # Of two threads that have read it, only one can do this.
        except AttributeError:
            return marshal.loads(self._bytes)
        return data

    def preview(self) -> str:
        return preview(peek(self), self._secrets)

    def viewable(self) -> Any:
        return value_of(self)

    def release(self) -> None:
        self.live = ABSENT
        if hasattr(self, "_data"):
            self.load()


class Unsaved(ValueRef):
    """A value that no store has: on purpose (`save=False`), or because it could not be saved."""

    __slots__ = ("on_purpose", "reason")

    def __init__(self, reason: str, *, on_purpose: bool, live: Any = ABSENT) -> None:
        self.live = live
        self.reason = reason
        self.on_purpose = on_purpose

    def load(self) -> Any:
        raise NoValue(f"the value was not saved: {self.reason}")

    def preview(self) -> str:
        return f"(not saved: {self.reason})"

    def release(self) -> None:
        if self.on_purpose:
            self.live = ABSENT


class CompositeValue(ValueRef):
    """A list made of a node's items, or of its pages' rows. Only its parts are stored."""

    __slots__ = ("flatten", "parts")

    def __init__(self, parts: Sequence[Any], *, flatten: bool = False) -> None:
        self.live = ABSENT
        self.parts = parts
        self.flatten = flatten

    def load(self) -> list[Any]:
        return self.gathered(value_of)

    def gathered(self, get: Callable[[Any], Any]) -> list[Any]:
        values: list[Any] = [None if part is ABSENT else get(part) for part in self.parts]
        return list(chain.from_iterable(values)) if self.flatten else values

    def preview(self) -> str:
        return f"({len(self.parts):,} {'pages' if self.flatten else 'items'})"

    def release(self) -> None:
        self.live = ABSENT
        for part in self.parts:
            if isinstance(part, ValueRef):
                part.release()


def value_of(kept: Any) -> Any:
    """The value, for the caller to do with as it likes."""
    if not isinstance(kept, ValueRef):
        return kept
    return kept.load() if (live := kept.live) is ABSENT else value_of(live)


def peek(kept: Any, *, hold: bool = False) -> Any:
    """The value, uncopied, for a caller that will not change it or hand it out.

    With `hold`, one that had to be loaded stays until it is released.
    """
    if not isinstance(kept, ValueRef):
        return kept
    if type(kept) is Snapshot:
        return kept.data
    if (live := kept.live) is not ABSENT:
        return peek(live)
    value = kept.gathered(peek) if isinstance(kept, CompositeValue) else kept.load()
    if hold:
        kept.live = Snapshot(value)
    return value


def is_withheld(kept: Any) -> bool:
    """Whether this value, or a part of it, is `save=False` or holds a secret."""
    if isinstance(kept, CompositeValue):
        return any(map(is_withheld, kept.parts))
    return isinstance(kept, Unsaved) and kept.on_purpose


@dataclass(frozen=True, slots=True)
class Page:
    """Returned by a node that gathers its value in several calls.

    The engine commits the rows and the checkpoint together and, unless this is the last page,
    calls the node again with fresh attempts and a fresh timeout. The value is all the rows.
    """

    rows: list[Any]
    checkpoint: Any = None
    last: bool = False
    total: int | None = None
    """How many rows are expected in all, for showing progress."""
