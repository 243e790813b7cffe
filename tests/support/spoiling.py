"""Random data, and a step that changes it in place. Worker processes import this, and no test."""

from collections import deque
from dataclasses import dataclass

from flowkit import context


@dataclass
class Box:
    parts: list


def make(draw, depth=3):
    if not depth:
        return [draw.randrange(100) for _ in range(3)]
    parts = [make(draw, draw.randrange(depth)) for _ in range(draw.randint(1, 2))]
    return draw.choice([list, tuple, deque, Box, lambda it: dict(enumerate(it))])(parts)


def spoil(value, salt):
    """Changes every list of numbers in place, and gives a sum that shows any earlier change."""
    if isinstance(value, list) and isinstance(value[0], int):
        value.append(sum(value) % 97 + salt)
        value.reverse()
        return value[0] + len(value)
    parts = value.parts if isinstance(value, Box) else value
    return sum(spoil(part, salt) for part in (parts.values() if isinstance(parts, dict) else parts))


def step(salt, inputs, own, flaky, broken):
    total = spoil(inputs, salt) + spoil(own, salt)
    if (flaky and context().attempt == 1) or (broken and broken.exists()):
        raise ConnectionError
    return [inputs[0], own, [total]]
