"""Turns the end of a call into an event. Values are saved and errors judged here, off any lock."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType
from typing import Any

from flowkit.engine.attempts.port import Port
from flowkit.model import frames
from flowkit.model.errors import InputError, NodeTimeout, NoRetry, RetryLater, RunFailed, Skip
from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Graph
from flowkit.model.isolation import change_of
from flowkit.model.policies import Retry
from flowkit.model.status import RunStatus
from flowkit.model.values import ABSENT, CompositeValue, Page, Unsaved, peek
from flowkit.model.waits import Pending
from flowkit.scheduler.events import (
    CacheMissed,
    CallEnded,
    Concluded,
    PageReturned,
    PollUnsatisfied,
    Raised,
    Returned,
    SkipRaised,
    WaitPending,
)
from flowkit.scheduler.job import Job
from flowkit.scheduler.operators import Reduce
from flowkit.scheduler.retrying import Failure, give_up

_NO_PLAIN_VALUE = frozenset({Page, Pending, Unsaved})


def of_value(port: Port, job: Job, value: Any) -> CallEnded:
    task = job.task
    if type(value) in _NO_PLAIN_VALUE:
        if type(value) is Page:
            return _of_page(port, job, value)
        # One that is unsaved says why the node has no value to give.
        return WaitPending(job, value.until) if type(value) is Pending else Returned(job, value)
    if task.poll and not task.poll.until(value):
        return PollUnsatisfied(job)
    if task.is_branch:
        return Returned(job, _choice(port.flow.graph.whole, job.call.id, value))
    kept = port.recorder.keep(task, value)
    if job.has_missed:
        _cache(port, job, value, kept)
    return Returned(job, kept)


def _of_page(port: Port, job: Job, page: Page) -> PageReturned:
    recorder = port.recorder
    checkpoint = None if page.last else recorder.keep_checkpoint(page.checkpoint)
    rows = recorder.keep(job.task, page.rows)
    if page.last and job.has_missed:
        whole = peek(CompositeValue([*(job.pages or ()), rows], flatten=True))
        _cache(port, job, whole, recorder.keep(job.task, whole))
    return PageReturned(job, rows, len(page.rows), page.total, checkpoint, page.last)


def _cache(port: Port, job: Job, value: Any, kept: Any) -> None:
    if (cache_value := port.cache_value) and (why := cache_value(job, value, kept)):
        port.events.put(CacheMissed(job, why))


def of_error(
    port: Port, job: Job, error: BaseException, own_frames: list[FrameType], spent: str | None
) -> CallEnded:
    """`spent` names an argument that the call may have partly read."""
    if (reason := _skip_reason(error)) is not None:
        frames.clear(own_frames)
        return SkipRaised(job, reason)
    policy = port.policy(job.task)
    failure = diagnose(job, error, policy, spent)
    fails_run = not job.task.continue_on_error and give_up(job, failure, policy, port.clock.now())
    if not (fails_run and port.post_mortem and port.post_mortem.keeps(own_frames)):
        frames.clear(own_frames)
    return Raised(job, failure)


def of_parts(port: Port, node: Job) -> Concluded:
    """Performs the `Conclude` command, for a mapped node or a stage."""
    stage, initial = port.flow.stages.get(node), ABSENT
    try:
        if type(stage) is Reduce and stage.so_far is ABSENT:
            initial = port.recorder.keep(node.task, port.stage_arguments(node).fixed[0][0])
        source = port.stages.pop(node, None) if stage else port.flow.items[node].source
        if source and (changed := source.sharing.check()):
            error = ErrorRecord.of(NoRetry(change_of(changed)))
            return Concluded(node, error, sharers=source.sharing.sharers)
    except Exception as fault:
        return Concluded(node, ErrorRecord.of(fault))
    return Concluded(node, None, initial)


def _choice(graph: Graph, branch: str, choice: Any) -> str | list[str] | None:
    """What a branch returned, as ids."""
    if choice is None:
        return None
    several = isinstance(choice, list | tuple | set)
    successors = graph.digraph[branch]
    chosen = []
    for key in choice if several else [choice]:
        found = graph.named(key, successors)
        if len(found) != 1:
            what = "means several of" if found else "is not one of"
            raise NoRetry(
                f"{branch} chose {key!r}, which {what} its direct successors: "
                f"{', '.join(found or successors) or 'none'}. Return one of those ids, or None."
            )
        chosen += found
    return chosen if several else chosen[0]


def diagnose(job: Job, error: BaseException, policy: Retry, spent: str | None = None) -> Failure:
    """What an error means for a retry. An `ExceptionGroup` counts by its leaves."""
    task, found = job.task, list(_leaves(error))
    failure = Failure(ErrorRecord.of(error))
    failure.harmless = all(isinstance(it, InputError) or task.is_harmless(it) for it in found)
    failure.repeatable = task.idempotent or task.retries_refusal(error)
    failure.ends_poll = isinstance(error, NodeTimeout) and error.polling
    if task.is_child and isinstance(error, RunFailed):
        failure.exhausted = error.run.status is RunStatus.EXHAUSTED
    if job.attempt < policy.max_attempts and failure.repeatable:
        named = isinstance(error, BaseExceptionGroup) and policy.names_groups(error)
        objections = (_objection(job, leaf, None if named else policy) for leaf in found)
        failure.objection = next(filter(None, objections), None)
        failure.least_wait = max(
            it.after if isinstance(it, RetryLater) else task.minimum_wait(it) for it in found
        )
        if spent and not failure.objection:
            failure.objection = (
                f"{spent} is or holds an iterator, and another attempt might get only the rest. "
                "Give it a list, or what it needs to open its own"
            )
    return failure


def poll_timeout(job: Job) -> NodeTimeout:
    assert job.task.poll is not None
    error = NodeTimeout(f"{job.id} was polled for {job.task.poll.timeout:g} s without success")
    error.polling = True
    return error


def _objection(job: Job, error: BaseException, policy: Retry | None) -> str | None:
    if isinstance(error, NoRetry) or not isinstance(error, Exception):
        return f"it raised {type(error).__name__}"
    if isinstance(error, RetryLater):
        return None
    if not job.task.is_transient(error):
        return "another attempt would not help"
    try:
        if policy and not policy.covers(error):
            return f"the policy's `on` leaves out {type(error).__name__}"
    except Exception as mistake:
        return f"the policy's `on` raised {mistake!r}"
    return None


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _skip_reason(error: BaseException) -> str | None:
    """What it says, if it only asks to skip the node."""
    found = list(_leaves(error))
    return (str(found[0]) or "Skip") if all(isinstance(it, Skip) for it in found) else None
