"""Keeps Python's cycle collector from rescanning a large graph while it is being made.

A graph is a dozen new objects a node, none of them garbage. They would set off one full
collection after another, which doubles the cost of a node from a few thousand nodes on.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

LARGE = 256
"""The number of nodes from which pausing pays."""
_LEFT_ALONE = nullcontext()
_is_paused = False


def paused(nodes: int) -> AbstractContextManager[None]:
    """For a block that makes lasting objects for this many nodes, and soon ends."""
    return _paused() if nodes >= LARGE and gc.isenabled() else _LEFT_ALONE


@contextmanager
def _paused() -> Iterator[None]:
    global _is_paused
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()
        # Left to itself it would scan the new objects twice, once in each young generation.
        gc.collect(1)


def _resume() -> None:
    global _is_paused
    _is_paused = False
    gc.enable()


if hasattr(os, "register_at_fork"):
    # The thread that would end the pause does not exist in a forked child.
    os.register_at_fork(after_in_child=lambda: _resume() if _is_paused else None)
