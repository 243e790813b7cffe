"""What the scheduler is told. Each event is a fact, and each value in one is as it is kept."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Answered, Awaiting, Logged, NodeEntry, RunSuspended
from flowkit.model.status import RunStatus
from flowkit.scheduler.job import Job
from flowkit.scheduler.prior import PriorState
from flowkit.scheduler.retrying import Failure


class Event:
    __slots__ = ()


@dataclass(slots=True)
class RunBegan(Event):
    pass


@dataclass(slots=True)
class RunStopped(Event):
    """It was cancelled, timed out or broke down. Only teardowns start from now on."""

    status: RunStatus


@dataclass(slots=True)
class GraceEnded(Event):
    """The teardowns' time is up."""


@dataclass(slots=True)
class RunDropped(Event):
    """This process takes it no further: it was let go, or the engine has a fault."""


@dataclass(slots=True)
class QueueOpened(Event):
    """What the jobs in this queue wait for may now be free."""

    queue: Hashable


@dataclass(slots=True)
class JobEvent(Event):
    job: Job


@dataclass(slots=True)
class Admitted(JobEvent):
    """Answers `Start`: its function is being called."""


@dataclass(slots=True)
class Deferred(JobEvent):
    """Answers `Start`: it must wait for something outside the run, such as a limit."""

    queue: Hashable


@dataclass(slots=True)
class LookupBegan(JobEvent):
    """Answers `Start`: the cache is asked first. A hit, a miss or `Deferred` follows."""


@dataclass(slots=True)
class CacheHit(JobEvent):
    value: Any


@dataclass(slots=True)
class CacheMissed(JobEvent):
    """Or, once it has been called, its value got no entry."""

    why: str


@dataclass(slots=True)
class Refused(JobEvent):
    """Answers `Start` or `Expand`: it cannot be started at all."""

    error: ErrorRecord


@dataclass(slots=True)
class ItemsListed(JobEvent):
    """Answers `Expand`."""

    keys: Sequence[str]
    source: Any
    """Gives each item its arguments. The scheduler only keeps it, while items may start."""
    priors: Mapping[int, PriorState]
    carried: Sequence[NodeEntry]
    """The journal entries of `priors`."""
    gaps: Collection[int]
    """The items that lack a value which the node cannot do without."""
    previews: Sequence[str] = ()


@dataclass(slots=True)
class Identified(JobEvent):
    """Answers `Identify`."""

    digest: str
    sure: bool
    """All of the input could be seen."""


@dataclass(slots=True)
class Concluded(JobEvent):
    """Answers `Conclude`."""

    error: ErrorRecord | None
    initial: Any = None
    """The value of a reduce that had no elements."""
    sharers: Collection[int] = ()
    """With an error, the items whose results do not stand."""


@dataclass(slots=True)
class Yielded(JobEvent):
    value: Any
    digest: str
    """Of all that the source has yielded since its last checkpoint."""


@dataclass(slots=True)
class SourceCheckpointed(JobEvent):
    value: Any


@dataclass(slots=True)
class Paused(JobEvent):
    """A source has used up its room. Another `Start` makes it go on."""


@dataclass(slots=True)
class WaitEnded(JobEvent):
    """Answers `Wait`."""


@dataclass(slots=True)
class CheckpointSaved(JobEvent):
    value: Any


@dataclass(slots=True)
class ChildSpawned(JobEvent):
    run_id: str


@dataclass(slots=True)
class ChildSuspended(JobEvent):
    """The job sleeps until `WaitEnded`, and its attempt then goes on."""

    suspension: RunSuspended


@dataclass(slots=True)
class WaitNoted(JobEvent):
    entry: Awaiting | Answered


@dataclass(slots=True)
class LineLogged(JobEvent):
    entry: Logged


@dataclass(slots=True)
class CallEnded(JobEvent):
    """The base of the ways in which a call of a job's function ends."""


@dataclass(slots=True)
class Returned(CallEnded):
    """For a branch, the value is the chosen id, a list of them, or `None`."""

    value: Any


@dataclass(slots=True)
class ChildReturned(Returned):
    status: RunStatus


@dataclass(slots=True)
class PageReturned(CallEnded):
    rows: Any
    count: int
    total: int | None
    checkpoint: Any
    last: bool


@dataclass(slots=True)
class PollUnsatisfied(CallEnded):
    pass


@dataclass(slots=True)
class WaitPending(CallEnded):
    """A pause or a signal is to be called again at this time, if nothing comes before."""

    until: float | None


@dataclass(slots=True)
class SkipRaised(CallEnded):
    reason: str


@dataclass(slots=True)
class Raised(CallEnded):
    """It raised or timed out."""

    failure: Failure
