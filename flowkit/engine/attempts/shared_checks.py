"""Checks the large values that items or elements share, as those end."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from flowkit.model.journal import Ended, Entry
from flowkit.model.sharing import Sharing
from flowkit.scheduler.events import Event

_PATIENCE = 20
"""Checks take a twentieth of the time."""


@dataclass(slots=True)
class Watch:
    sharing: Sharing
    is_stage: bool
    """Of a run with no store, since a stored stream's calls share nothing."""
    ends: list[Ended] = field(default_factory=list)
    sound: int = 0
    """So many of them have been followed by a check that found no change."""
    is_checking: bool = False
    """It stays so once a change has been found."""
    due_at: float = 0


@dataclass(slots=True)
class Checked(Event):
    watch: Watch
    count: int
    """Of the ends that came before the check."""


class SharedChecks(dict[str, Watch]):
    """By node, while it shares a value. Its methods are for the driver's step.

    An item's end reaches the journal only after a check, so that not even a kill leaves a replay a
    result that came of a changed value. An element cannot wait: it has gone on to the next stage.
    """

    def hold_back(self, entries: list[Entry], offload: Callable[..., None]) -> None:
        passed: list[Entry] = []
        for each in list(self.values()):
            passed += _take(each, each.sound)
        for entry in entries:
            if type(entry) is not Ended or (watch := self.get(entry.node)) is None:
                passed.append(entry)
            elif entry.item is None:  # Its last check has revoked whatever was unsound.
                passed += [*_take(self.pop(entry.node), None), entry]
            else:
                watch.ends.append(entry)
                passed += [entry] if watch.is_stage else ()
        entries[:] = passed
        for watch in list(self.values()):
            if watch.ends and not watch.is_checking:
                watch.is_checking = True
                offload(_check, watch)

    def is_busy(self) -> bool:
        return any(watch.is_checking for watch in list(self.values()))


def _take(watch: Watch, count: int | None) -> list[Ended]:
    ends, watch.sound = watch.ends[:count], 0
    del watch.ends[:count]
    return [] if watch.is_stage else ends


def _check(watch: Watch) -> Checked:
    time.sleep(max(0, watch.due_at - time.monotonic()))
    count, began = len(watch.ends), time.thread_time()
    if count:
        watch.sharing.check()
    watch.due_at = time.monotonic() + _PATIENCE * (time.thread_time() - began)
    return Checked(watch, count)
