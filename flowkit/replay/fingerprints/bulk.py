"""Digests long lists, rows and lookup tables by column, with no Python call for each value."""

import marshal
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from hashlib import file_digest
from itertools import chain
from operator import itemgetter
from typing import Any
from uuid import UUID

from flowkit.model.data import SCALARS, field_names, fields_of
from flowkit.model.kinds import kind_of
from flowkit.replay.fingerprints.digest import ContentDigester

EXACT_REPR = frozenset({date, datetime, timedelta, Decimal, UUID})
"""Their `repr` says all about them, a time's zone aside."""
_ZONES = frozenset({type(None), timezone})
_MANY = 32
_BY_VALUE = 2  # Later versions of marshal also record which objects are shared or interned.


def bulk_hash(data: Any) -> str:
    """For a buffer of any size. It is some twenty times quicker than a cryptographic hash."""
    import xxhash  # Most runs have nothing large.

    return xxhash.xxh3_128_hexdigest(data)


def file_hash(path: str) -> str:
    import xxhash

    with open(path, "rb") as file:
        return file_digest(file, xxhash.xxh3_128).hexdigest()


class BulkDigester(ContentDigester):
    ordered = False
    """Whether the order of a dict's keys counts."""
    texts: set[str] | None = None
    """If a set, it gains the text in large containers."""

    def _state_of(self, record: Any) -> object:
        """What counts of a dataclass or a model, beside its class."""
        return fields_of(record)

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        kind = type(value)
        if kind not in (list, tuple, dict, set, frozenset) or len(value) < _MANY:
            return super()._spell(value, write)
        value = copy(value)  # Another thread may be adding to it.
        has_order = kind in (list, tuple) or (kind is dict and self.ordered)
        if not has_order and set(map(type, value)) not in ({str}, {int}):
            return super()._spell(value, write)
        write(f"large {kind.__name__} {len(value)}")
        members = list(value) if has_order else sorted(value)
        if kind is not dict:
            return self._rows(members)
        values = list(value.values() if has_order else map(value.__getitem__, members))
        return chain(self._rows(members), self._rows(values))

    def _rows(self, rows: list[Any]) -> Iterable[Any]:
        if len(kinds := set(map(type, rows))) > 1:
            return self._column(rows)
        kind: Any = kinds.pop()
        # The first record is walked too, for its class.
        if field_names(kind) and kind_of(kind) is object and kind.__new__ is object.__new__:
            return chain(["records", rows[0]], self._rows(list(map(self._state_of, rows))))
        if kind_of(kind) is tuple and hasattr(kind, "_fields") and not kind.__dictoffset__:
            return chain(["records", rows[0]], self._rows(list(map(tuple, rows))))
        if kind not in (dict, list, tuple) or len(widths := set(map(len, rows))) > 1:
            return self._column(rows)
        names: Sequence[Any] = range(widths.pop())
        if kind is dict:
            layouts = set(map(tuple, rows))
            keys = set(chain.from_iterable(layouts))
            is_ragged = len(layouts) > 1 if self.ordered else len(keys) > len(names)
            if is_ragged or set(map(type, keys)) != {str}:
                return self._column(rows)
            names = layouts.pop() if self.ordered else sorted(keys)
        if len(names) > len(rows):
            return self._column(rows)
        columns = (self._column(list(map(itemgetter(name), rows))) for name in names)
        return chain(["rows", kind.__name__, len(names), *names], chain.from_iterable(columns))

    def _column(self, values: list[Any]) -> Iterable[Any]:
        if SCALARS.issuperset(kinds := set(map(type, values))):
            if self.texts is not None and str in kinds:
                self.texts.update(filter(str.__instancecheck__, values))
            return "scalars", bulk_hash(marshal.dumps(values, _BY_VALUE))
        kinds.discard(type(None))
        zones = (type(getattr(value, "tzinfo", None)) for value in values)
        if kinds <= EXACT_REPR and _ZONES.issuperset(zones):
            return "written", bulk_hash(" ".join(map(repr, values)).encode(errors="surrogatepass"))
        if all(issubclass(kind, Enum) for kind in kinds):
            members = dict(zip(map(id, values), values, strict=True))
            places = {key: place for place, key in enumerate(members)}
            numbers = list(map(places.__getitem__, map(id, values)))
            return chain(["members", len(members)], members.values(), self._column(numbers))
        return chain(["parts"], values)
