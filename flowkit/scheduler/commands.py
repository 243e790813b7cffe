"""What the scheduler orders the engine to do."""

from dataclasses import dataclass

from flowkit.model.status import RunStatus
from flowkit.model.values import ValueRef
from flowkit.scheduler.job import Job


class Command:
    __slots__ = ()


@dataclass(slots=True)
class JobCommand(Command):
    job: Job


@dataclass(slots=True)
class Start(JobCommand):
    """Call this job's function. Answer `Admitted`, `Deferred` or `Refused` at once."""


@dataclass(slots=True)
class Expand(JobCommand):
    """Work out this mapped node's items, then report `ItemsListed` or `Refused`."""


@dataclass(slots=True)
class Identify(JobCommand):
    """Digest this element's input, then report `Identified` or `Refused`."""


@dataclass(slots=True)
class Conclude(JobCommand):
    """Check that this node's items or elements left alone what they shared; see `Concluded`."""


@dataclass(slots=True)
class Wait(JobCommand):
    """Report `WaitEnded` for this job after so many seconds."""

    seconds: float


@dataclass(slots=True)
class TimeOutPoll(JobCommand):
    """Report `Raised` for this job, whose poll has passed its deadline."""


@dataclass(slots=True)
class Abandon(JobCommand):
    """Give up this job's attempt or wait."""


@dataclass(slots=True)
class CancelChild(JobCommand):
    """Cancel this job's child run, and report its end as usual."""


@dataclass(slots=True)
class GrantGrace(Command):
    """Report `GraceEnded` after so many seconds."""

    seconds: float


@dataclass(slots=True)
class Release(Command):
    """No node that is still to end takes this value, so it may leave memory."""

    value: ValueRef


@dataclass(slots=True)
class Finish(Command):
    """Every node has ended. This is the last command."""

    status: RunStatus
