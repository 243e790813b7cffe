"""Keeps Python's cycle collector from rescanning a large graph while it is being made.

A graph is a dozen new objects a node, none of them garbage. They would set off one full
collection after another, which doubles the cost of a node from a few thousand nodes on.
"""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

LARGE = 256
"""The number of nodes from which pausing pays."""
_LEFT_ALONE = nullcontext()


def paused(nodes: int) -> AbstractContextManager[None]:
    """For a block that makes lasting objects for this many nodes, and waits for nothing."""
    return _paused() if nodes >= LARGE and gc.isenabled() else _LEFT_ALONE


@contextmanager
def _paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        # Left to itself it would scan the new objects twice, once in each young generation.
        gc.collect(1)
