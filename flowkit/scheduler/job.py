"""The scheduler's state for one node or item. Others may read it; only the scheduler writes it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Call
from flowkit.model.journal import Awaiting, RunSuspended, label
from flowkit.model.status import PENDING
from flowkit.model.values import ABSENT
from flowkit.scheduler.prior import PriorState


class Job:
    """A node or an item on its way to an end."""

    __slots__ = (
        "__dict__", "attempt", "call", "calling", "checkpoint", "has_missed", "item", "parent",
        "poll_deadline", "polling", "prior", "rank", "resumes_at", "since", "status", "takes_slot",
        "task", "value", "wait_queue",
    )  # fmt: skip

    # Class defaults, because few jobs touch these, and there may be a million.
    error: ErrorRecord | None = None
    exhausted = False
    is_reused = False
    """It ends as its `prior` did."""
    delays: Iterator[float] | None = None
    pages: list[Any] | None = None
    rows = 0
    page_since = 0.0
    touched_at: float | None = None
    """No later than the start of the first attempt at this page that may have had an effect."""
    total_rows: int | None = None
    child: str | None = None
    """The id of its latest child run."""
    child_suspension: RunSuspended | None = None
    awaiting: Awaiting | None = None

    def __init__(
        self, call: Call, rank: int, parent: Job | None = None, item: int | None = None
    ) -> None:
        self.call = call
        self.task = task = call.task
        self.takes_slot = not (task.is_child or task.is_wait)
        self.rank = rank
        """Among ready jobs the lowest starts first. No two share one."""
        self.parent = parent
        """An item's mapped node."""
        self.item = item
        self.prior: PriorState | None = None
        self.status = PENDING
        self.value: Any = ABSENT
        """As it is kept: itself, a `ValueRef`, or `ABSENT`."""
        self.attempt = 0
        self.since = 0.0
        """When it first started."""
        self.calling = False
        """Its function is being called now, or its items are being listed or checked."""
        self.polling = False
        """Its next call continues the present attempt."""
        self.poll_deadline: float | None = None
        self.wait_queue: Hashable = None
        """The wait queue that it has just left."""
        self.checkpoint: Any = ABSENT
        self.has_missed = False
        """The cache has been asked for it, in vain."""
        self.resumes_at: float | None = None
        """It was asleep when its run was let go, and sleeps on until then."""

    @property
    def id(self) -> str:
        return label(self.call.id, self.item)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.status}>"

    def resume(self, prior: PriorState) -> None:
        self.prior, self.is_reused = prior, prior.status.ended
        self.checkpoint = prior.checkpoint
        self.child = prior.child
        self.touched_at = prior.touched_at
        self.pages = [page.value for page in prior.pages] or None
        self.rows = sum(page.rows for page in prior.pages)
        if place := prior.place:
            self.attempt, self.polling, self.resumes_at = place.attempt, place.polling, place.until
            self.poll_deadline, self.awaiting = place.poll_deadline, place.awaiting
