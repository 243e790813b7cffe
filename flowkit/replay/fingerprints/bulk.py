"""Digests long lists, rows and lookup tables by column, with no Python call for each value."""

import marshal
from collections.abc import Callable, Iterable, Sequence
from hashlib import file_digest
from itertools import chain
from operator import itemgetter
from typing import Any

from flowkit.model.data import SCALARS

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


def spell_in_bulk(
    value: Any, write: Callable[[str], None], texts: set[str] | None = None, *, ordered: bool
) -> Iterable[Any] | None:
    """For a digester's `_spell`: writes what a large container is, and gives its columns.

    It gives `None` for what must be walked one by one. With `ordered`, the order of a dict's keys
    counts. `texts` gains those that it hashes.
    """
    kind = type(value)
    if kind not in (list, tuple, dict) or len(value) < _MANY:
        return None
    value = value.copy() if kind is dict else list(value)  # Another thread may be adding to it.
    if kind is dict and set(map(type, value)) not in ({str}, {int}):
        return None
    write(f"large {kind.__name__} {len(value)}")
    if kind is not dict:
        return _rows(texts, value, ordered)
    keys = list(value) if ordered else sorted(value)
    return chain(_column(texts, keys), _rows(texts, list(map(value.__getitem__, keys)), ordered))


def _rows(texts: set[str] | None, rows: list[Any], ordered: bool) -> Iterable[Any]:
    kinds = set(map(type, rows))
    if kinds not in ({dict}, {list}, {tuple}) or len(widths := set(map(len, rows))) > 1:
        return _column(texts, rows)
    names: Sequence[Any] = range(widths.pop())
    if kinds == {dict}:
        layouts = set(map(tuple, rows))
        keys = set(chain.from_iterable(layouts))
        is_ragged = len(layouts) > 1 if ordered else len(keys) > len(names)
        if is_ragged or set(map(type, keys)) != {str}:
            return _column(texts, rows)
        names = layouts.pop() if ordered else sorted(keys)
    if len(names) > len(rows):
        return _column(texts, rows)
    columns = (_column(texts, list(map(itemgetter(name), rows))) for name in names)
    return chain(["rows", kinds.pop().__name__, len(names), *names], chain.from_iterable(columns))


def _column(texts: set[str] | None, values: list[Any]) -> Iterable[Any]:
    if SCALARS.issuperset(kinds := set(map(type, values))):
        if texts is not None and str in kinds:
            texts.update(filter(str.__instancecheck__, values))
        return "scalars", bulk_hash(marshal.dumps(values, _BY_VALUE))
    return chain(["parts"], values)
