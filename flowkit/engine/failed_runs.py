"""The failed runs that have no store.

Each DAG's latest is kept for `dag.replay()`, though a large one goes in time.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import Any
from weakref import WeakSet, ref

from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.rivals import tell_earlier
from flowkit.engine.runtime.clock import REAL_CLOCK, Timer
from flowkit.executors import threads
from flowkit.model.arrays import array_kind

LARGE_BYTES = 8 << 20
KEEP_LARGE_SECONDS = 600
_MOST_DAGS = 64
_LASTING = (type, ModuleType)
_array_kind: Callable[[Any], object] = lru_cache(maxsize=1024)(array_kind)


class _Failure:
    """Once let go, the run is still found for as long as the user holds it."""

    timer: Timer | None = None

    def __init__(self, journal: LiveJournal) -> None:
        self.find: Callable[[], LiveJournal | None] = ref(journal)
        self.held: LiveJournal | None = journal
        self.failed = WeakSet([journal])
        """It, and the DAG's earlier failures that someone still holds."""


_lock = threading.Lock()
_failures: dict[tuple[str, str | None], _Failure] = {}
"""By a DAG's id and file, oldest first."""


def remember(journal: LiveJournal) -> None:
    header, failure = journal.header(), _Failure(journal)
    # At a prompt someone may be mending the code, and that takes as long as it takes.
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    if not is_interactive and _holds_more_than(journal, LARGE_BYTES):
        failure.timer = REAL_CLOCK.after(KEEP_LARGE_SECONDS, partial(let_go, ref(failure)))
    with _lock:
        if earlier := _failures.pop((header.dag_id, header.source), None):
            failure.failed = earlier.failed
            failure.failed.add(journal)
        _failures[header.dag_id, header.source] = failure
        if len(_failures) > _MOST_DAGS:
            del _failures[next(iter(_failures))]
    if earlier and earlier.timer:
        earlier.timer.cancel()


def latest(dag_id: str, source: str | None) -> LiveJournal | None:
    failure = _failures.get((dag_id, source))
    return failure.find() if failure else None


def supersede(ok: LiveJournal) -> None:
    """Tells the DAG's earlier failures that this run, which is not kept, ended ok."""
    header = ok.header()
    if failure := _failures.get((header.dag_id, header.source)):
        with _lock:
            failed = list(failure.failed)
        tell_earlier(failed, ok)


def let_go(weak: ref[_Failure]) -> None:
    if failure := weak():  # On a worker, since freeing it may run anything.
        threads.submit(partial(setattr, failure, "held", None))


def _holds_more_than(root: object, most: int) -> bool:
    """Counts all that it keeps alive, apart from classes and modules, which live anyway."""
    seen, level = {id(root)}, [root]
    while level and (most := most - sum(map(_size, level))) >= 0:
        parts = {id(part): part for part in gc.get_referents(*level) if id(part) not in seen}
        seen.update(parts)
        level = [
            part
            for part in parts.values()
            if not issubclass(kind := type(part), _LASTING)
            and not (kind is dict and "__spec__" in part)  # A function's globals.
        ]
    return most < 0


def _size(value: Any) -> int:
    try:
        if not _array_kind(type(value)):
            return sys.getsizeof(value)
        if estimate := getattr(type(value), "estimated_size", None):
            return int(estimate(value))
        # A view's own size leaves out the buffer that it keeps.
        return int(max(getattr(value, "nbytes", 0), sys.getsizeof(value)))
    except Exception:  # A user's `__sizeof__` may raise anything.
        return 0
