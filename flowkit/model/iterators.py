"""Finds an iterator that a node may have partly read, of which a repeat would get only the rest."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from io import IOBase
from itertools import count, cycle, islice, repeat
from typing import Any

from flowkit.model.arguments import CONTAINERS, SCALARS, elements, fields, is_record
from flowkit.model.values import Gathered

_ENDLESS = (count, cycle, repeat)
# Large data is alike throughout, and may be looked at once for each item that fails.
_MAX_ELEMENTS, _MAX_PARTS = 100, 1000


def may_be_spent(value: Any, *, in_use: bool = False) -> bool:
    """Whether this is such an iterator, or holds one.

    A file at its start is whole, unless it is `in_use` by a thread that may yet read it.
    """
    if type(value) is Gathered:
        return any(map(may_be_spent, value.parts))
    return any(has_moved(part, in_use=in_use) for part in parts_of(value))


def parts_of(value: Any) -> Iterator[Any]:
    """The value, and what its lists, tuples, dicts and records hold, but for numbers and text."""
    parts = [value]
    for part in islice(parts, _MAX_PARTS):
        if type(part) not in SCALARS:
            yield part
            if isinstance(part, CONTAINERS):
                parts += islice(elements(part), _MAX_ELEMENTS)
            elif is_record(part):
                parts += fields(part)


def has_moved(value: Any, *, in_use: bool = False) -> bool:
    # A MagicMock has every special method, and usually stands for a client.
    if isinstance(value, CONTAINERS) or type(value).__module__ == "unittest.mock":
        return False
    with suppress(Exception):  # Any object may be here, and a pipe or a closed file cannot tell.
        if (file := _file_behind(value)) is not None:
            value = file
            return file.readable() and (in_use or file.tell() != 0)
        if hasattr(type(value), "execute") and value.description is None:
            return False  # A database cursor that has no rows to give.
    return isinstance(value, Iterator | AsyncIterator) and not isinstance(value, _ENDLESS)


def _file_behind(value: Any) -> IOBase | None:
    """Itself, or what it wraps, as a `NamedTemporaryFile` or a web framework's upload does."""
    if isinstance(value, IOBase):
        return value
    file = next((field for field in fields(value) if issubclass(type(field), IOBase)), None)
    return file if file is not None and hasattr(value, "read") and hasattr(value, "seek") else None
