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
    """Whether this is such an iterator, or holds one in lists, tuples, dicts and records.

    A file at its start is whole, unless it is `in_use` by a thread that may yet read it.
    """
    if type(value) is Gathered:
        return any(map(may_be_spent, value.parts))
    parts = [value]
    for part in islice(parts, _MAX_PARTS):
        if type(part) in SCALARS:
            continue
        if isinstance(part, CONTAINERS):
            parts += islice(elements(part), _MAX_ELEMENTS)
        elif _has_moved(part, in_use):
            return True
        elif is_record(part):
            parts += fields(part)
    return False


def _has_moved(value: object, in_use: bool) -> bool:
    if isinstance(value, IOBase):
        with suppress(OSError, ValueError):
            return value.readable() and (in_use or value.tell() != 0)
    # A MagicMock has every special method, and usually stands for a client.
    is_mock = type(value).__module__ == "unittest.mock"
    return isinstance(value, Iterator | AsyncIterator) and not (
        is_mock or isinstance(value, _ENDLESS)
    )
