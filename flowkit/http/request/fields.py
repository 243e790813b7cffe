"""Spells Python values as the text of queries, forms and headers.

Each function notes the secrets that it reveals in `secrets`. No error shows a value.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, KeysView, Mapping, Set, ValuesView
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral
from typing import Any
from urllib.parse import quote
from uuid import UUID

from pydantic import SecretStr

from flowkit.http.errors import InvalidRequest

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_IN_HEADERS = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*")
_FRAMING = ("content-length", "transfer-encoding")


def kind_of(value: object) -> str:
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def telling(values: Iterable[str]) -> list[str]:
    """The values long enough to be secrets. To mask `2` or `v1` would only garble the text."""
    return [value for value in values if len(value) >= 8]


def dtype_kind(value: object) -> str:
    """numpy's letter for the type of an array, a Series or one of its scalars; else "?"."""
    return getattr(getattr(value, "dtype", None), "kind", "?")


def elements(what: str, value: Any) -> list[Any] | None:
    """What a list, a set, an array or a Series holds. Anything else gives `None`."""
    if isinstance(value, list | tuple | range | deque | KeysView | ValuesView):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)  # So that a replay sends the same bytes.
    if dtype_kind(value) == "?" or not getattr(value, "ndim", 0):
        return None
    if hasattr(value, "keys") and any(isinstance(label, str) for label in value.index):
        # Such as a DataFrame's row, which as a list would silently lose its names.
        raise InvalidRequest(f"{what} holds a Series with labels. Say .to_dict() or .tolist().")
    # numpy's tolist() makes integers of the finest times.
    return list(value) if dtype_kind(value) in "mM" else value.tolist()


def identifier(value: Any, secrets: list[str]) -> str | None:
    """The text of a string, an integer, a UUID or a date. Anything else gives `None`."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, Enum):
        return identifier(value.value, secrets)
    if isinstance(value, int | Integral):
        return None if isinstance(value, bool) else str(int(value))
    if isinstance(value, SecretStr):
        secrets.append(value.get_secret_value())
        return secrets[-1]
    if isinstance(value, date):
        # pandas' missing time is a date too, and is unequal to itself.
        return value.isoformat() if value == value else None
    if dtype_kind(value) == "M" and value.ndim == 0:
        return str(value) if value == value else None
    return str(value) if isinstance(value, str | UUID) else None


def scalar(what: str, value: Any, secrets: list[str]) -> str:
    if (text := identifier(value, secrets)) is not None:
        return text
    if dtype_kind(value) in "bf" and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, time):
        return value.isoformat()
    if not isinstance(value, float | Decimal):
        raise InvalidRequest(
            f"{what} is {kind_of(value)}. Give text, a number, a boolean, a date or a UUID."
        )
    if not math.isfinite(value):
        raise InvalidRequest(f"{what} is NaN or infinite. Give a number, or None to leave it out.")
    return str(value)


def named(what: str, fields: Any) -> Mapping[str, Any]:
    """A mapping, or a list of pairs, as a mapping."""
    if isinstance(fields, list | tuple) or hasattr(fields, "getall"):
        grouped: dict[Any, Any] = {}
        for pair in fields if isinstance(fields, list | tuple) else fields.items():
            if not (isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)):
                raise InvalidRequest(f"{what} must be a dict, or a list of (name, value) pairs.")
            grouped.setdefault(pair[0], []).append(pair[1])
        return {name: all[0] if len(all) == 1 else all for name, all in grouped.items()}
    if not isinstance(fields, dict | Mapping):
        raise InvalidRequest(f"{what} must be a dict, not {kind_of(fields)}.")
    for name in fields:
        if not isinstance(name, str):
            raise InvalidRequest(f"the names in {what} must be text, not {kind_of(name)}.")
    return fields


def form(data: Any) -> Mapping[str, Any]:
    """A form's fields. One that holds a dict is spelled `items[0][price]`, in all of its lists."""
    fields = named("data", data)
    if not any(map(_holds_dict, fields.values())):
        return fields
    try:
        return dict(field for name, value in fields.items() for field in _bracketed(name, value))
    except RecursionError:
        raise InvalidRequest("data is nested too deeply, or contains itself.") from None


def _holds_dict(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(part, Mapping) for part in parts)


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        parts = value.items()
    elif not name.endswith("[]") and (listed := elements("data", value)) is not None:
        parts = enumerate(listed)
    else:
        yield name, value
        return
    for key, part in parts:
        if not (text := identifier(key, [])) or "[" in text or "]" in text:
            raise InvalidRequest("a key inside data is empty, holds a bracket, or is not text.")
        yield from _bracketed(f"{name}[{text}]", part)


def pairs(what: str, fields: Mapping[str, Any], secrets: list[str]) -> list[tuple[str, str]]:
    """A list repeats its name, and `None` is left out."""
    spelled = []
    for name, given in fields.items():
        if type(given) is str or type(given) is int:
            spelled.append((name, str(given)))
            continue
        values = elements(field := f"{what}[{name!r}]", given)
        for value in (given,) if values is None else values:
            if value is not None:
                spelled.append((name, scalar(field, value, secrets)))
    return spelled


def encoded(what: str, fields: Mapping[str, Any], secrets: list[str]) -> str:
    """The fields as a query string or a form."""
    spelled = pairs(what, fields, secrets)
    return "&".join([f"{escaped(name)}={escaped(text)}" for name, text in spelled])


def escaped(text: str) -> str:
    return text if _UNRESERVED.fullmatch(text) else quote(utf8(text), safe="")


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidRequest("a value holds a lone surrogate, which is not valid text.") from None


def header_name(name: object) -> str:
    if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
        raise InvalidRequest("a header's name must be letters, digits and dashes, like X-Team.")
    if name.lower() in _FRAMING:
        raise InvalidRequest(f"the header {name} follows from the body. Leave it out.")
    return name


def header_value(name: str, value: Any, secrets: list[str]) -> str:
    text = scalar(f"the header {name}", value, secrets).strip()
    if _NOT_IN_HEADERS.search(text):
        raise InvalidRequest(f"the header {name} holds a line break or a control character.")
    return text
