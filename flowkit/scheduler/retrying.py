"""The one retry decision: after this failure, how long to wait, or why not to try again."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from flowkit.model.failure import ErrorRecord
from flowkit.model.noderun import KEY_EXPIRED
from flowkit.model.policies import Retry
from flowkit.scheduler.job import Job


@dataclass(slots=True)
class Failure:
    """The facts of a failed call, found out beforehand because some take the user's code."""

    error: ErrorRecord
    harmless: bool = False
    """It is sure to have had no effect."""
    repeatable: bool = True
    """The node is safe to repeat, or this call was refused before it could act."""
    objection: str | None = None
    """Why this error rules out another attempt."""
    least_wait: float = 0
    ends_poll: bool = False
    """It is a poll's deadline, so the next attempt gets a new one."""
    exhausted: bool = False
    """It is a child run that ended so."""


@dataclass(slots=True)
class GiveUp:
    reason: str | None
    exhausted: bool = False


def give_up(job: Job, failure: Failure, policy: Retry, now: float) -> GiveUp | None:
    if job.attempt >= policy.max_attempts:
        return GiveUp(None, exhausted=policy.max_attempts > 1)
    if not failure.repeatable:
        return GiveUp("not retried: it is not idempotent")
    if failure.objection:
        return GiveUp(f"not retried: {failure.objection}")
    if failure.least_wait > policy.max_delay:
        asked, most = failure.least_wait, policy.max_delay
        return GiveUp(f"not retried: it asks for {asked:g} s, more than max_delay of {most:g} s")
    return GiveUp(KEY_EXPIRED) if has_outlived_its_key(job, now) else None


def has_outlived_its_key(job: Job, at: float) -> bool:
    """Whether a keyed call that may have been sent would by then be taken for a new one."""
    if job.touched_at is None or at - job.touched_at < job.task.key_lifetime:
        return False
    return job.call.is_keyed()


def next_delay(
    job: Job, failure: Failure, policy: Retry, now: float, random: Callable[[], float]
) -> float | GiveUp:
    if verdict := give_up(job, failure, policy, now):
        return verdict
    job.delays = job.delays or islice(policy.delays(), max(job.attempt - 1, 0), None)
    delay = next(job.delays)
    delay = max(failure.least_wait, delay * random() if policy.jitter else delay)
    return GiveUp(KEY_EXPIRED) if has_outlived_its_key(job, now + delay) else delay
