"""Describes a value in a line. The time that it takes does not grow with the value."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from flowkit.model.data import field_names
from flowkit.model.secrets import Secrets

MOST_CHARACTERS = 200
_MOST_ARGUMENTS, _ARGUMENT_CHARACTERS = 10, 60
_SPELLED = (date, time, timedelta, Decimal, UUID, PurePath, Enum, float, complex, range)
_BRACKETS: dict[Any, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}


def preview(value: Any, secrets: Secrets | None = None, most: int = MOST_CHARACTERS) -> str:
    if secrets is not None:
        secrets.catch_up()
    text = ""
    try:
        for piece in _pieces(value, secrets, most):
            text += secrets.mask(piece) if secrets else piece
            if len(text) > most:
                sized = isinstance(value, (str, bytes, bytearray, dict, *_BRACKETS))
                end = f"... (length {len(value):,})" if sized else "..."
                return text[: most - len(end)] + end
    except Exception:
        return f"<{type(value).__name__}>"
    return text


def preview_of_arguments(arguments: Any, secrets: Secrets) -> str:
    """Like `rate=0.1, depth=3`."""
    if not isinstance(arguments, Mapping):
        return ""
    shown = []
    for name, value in islice(arguments.items(), _MOST_ARGUMENTS):
        is_short = type(value) is float or (type(value) is int and value.bit_length() < 64)
        shown.append(
            f"{name}={value if is_short else preview(value, secrets, _ARGUMENT_CHARACTERS)}"
        )
    return ", ".join(shown)


def _pieces(value: Any, secrets: Secrets | None, most: int) -> Iterator[str]:
    # An unknown object's repr is never called: it may be slow, huge, or show a credential.
    kind: Any = type(value)
    if isinstance(value, str | bytes | bytearray):
        yield _start_of(value, secrets, most)
    elif value is None or isinstance(value, (int, *_SPELLED)):
        yield str(value)
    elif isinstance(value, dict):
        pairs = ((_pieces(key, secrets, most), ": ", part) for key, part in value.items())
        yield from _joined("{", pairs, "}", secrets, most)
    elif names := field_names(kind, shown=True) or getattr(kind, "_fields", ()):
        fields = (([name], "=", getattr(value, name)) for name in names)
        yield from _joined(f"{kind.__name__}(", fields, ")", secrets, most)
    elif isinstance(value, list | tuple | set | frozenset):
        brackets = _BRACKETS.get(kind, "[]")
        yield from _joined(
            brackets[0], (("", "", part) for part in value), brackets[1], secrets, most
        )
    elif (shape := getattr(value, "shape", None)) == ():
        yield str(value)
    elif isinstance(shape, tuple):
        yield f"<{kind.__name__} {' x '.join(f'{size:,}' for size in shape)}"
        # An Arrow table's `columns` are its data.
        names = getattr(value, "column_names" if hasattr(kind, "column_names") else "columns", ())
        columns = ", ".join(map(str, islice(names, 50)))
        yield f": {columns or getattr(value, 'dtype', '')}>"
    else:
        yield f"<{kind.__name__}>"


def _start_of(text: str | bytes | bytearray, secrets: Secrets | None, most: int) -> str:
    """As much as can be shown. It is never cut within a secret, whose start would escape."""
    if not secrets:
        return repr(text[:most])
    length = most
    while length < len(text):
        shown = secrets.mask(repr(text[: length + secrets.longest()]))
        if len(shown) > most + secrets.longest():
            return shown[: most + 1]
        length *= 2
    return repr(text)


def _joined(
    opening: str,
    parts: Iterable[tuple[Iterable[str], str, Any]],
    closing: str,
    secrets: Secrets | None,
    most: int,
) -> Iterator[str]:
    yield opening
    for position, (label, sign, value) in enumerate(parts):
        yield ", " if position else ""
        yield from label
        yield sign
        yield from _pieces(value, secrets, most)
    yield closing
