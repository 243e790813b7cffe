"""Reads JSON's numbers so that a `Decimal` which pydantic makes of one has all its digits."""

import sys
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any


class LongNumber(float):
    """A number with more digits than a float has. pydantic makes a `Decimal` from its `str`."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)  # What is stored names no class of ours.


def parse_float(text: str) -> float:
    number = float(text)
    if len(text) > sys.float_info.dig and text != repr(number):
        with suppress(InvalidOperation):  # An exponent that no Decimal has.
            if Decimal(repr(number)) != Decimal(text):
                number = LongNumber(number)
                number.text = text
    return number


def holds_long_number(value: Any) -> bool:
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list):
            parts.extend(part.values() if isinstance(part, dict) else part)
    return LongNumber in map(type, parts)
