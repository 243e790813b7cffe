"""JSON as a store writes it, and the values that it gives back exactly."""

import json
import math
from typing import Any

import pydantic_core

# JSON is made and parsed whole, at several times the value's size. A pickle streams.
_MOST_BYTES = 1 << 24
_MOST_DEPTH = 100
_MOST_BITS = 2000  # Python may refuse to read more digits.


def to_json(value: Any) -> bytes:
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:  # Its text has a lone surrogate.
        return json.dumps(value, ensure_ascii=False).encode("utf-8", "surrogatepass")


def from_json(data: bytes) -> Any:
    return json.loads(data.decode("utf-8", "surrogatepass"))


def fits_json(value: Any) -> bool:
    """Whether JSON gives back the same types, and no list or dict is in it twice."""
    level, seen, size = [value], set(), 0
    for _ in range(_MOST_DEPTH):
        keys: list[Any] = []
        below: list[Any] = []
        for element in level:
            kind = type(element)
            if kind is str:
                size += len(element)
            elif kind is int:
                if element.bit_length() > _MOST_BITS:
                    return False
            elif kind is list or kind is dict:
                size += 8 * len(element)
                if id(element) in seen or size > _MOST_BYTES:
                    return False
                seen.add(id(element))
                if kind is dict:
                    keys += element
                below += element.values() if kind is dict else element
            elif not (math.isfinite(element) if kind is float else element is None or kind is bool):
                return False
        if not below:
            return size <= _MOST_BYTES
        if not {str}.issuperset(map(type, keys)):
            return False
        level, size = below, size + sum(map(len, keys))
    return False
