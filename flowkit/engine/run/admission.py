"""What a ready job waits for, other than a slot: its limits, and work that was given up."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import networkx as nx

from flowkit.engine.attempts.abandoned import AbandonedAttempts
from flowkit.engine.attempts.port import Port
from flowkit.engine.runtime.clock import Timer
from flowkit.engine.runtime.limits import Limiter, Permit, limiter_of, weight_from
from flowkit.model.errors import InputError, NodeTimeout
from flowkit.model.failure import ErrorRecord
from flowkit.model.policies import OVERLAP_SECONDS, Limit
from flowkit.model.task import Task
from flowkit.scheduler.events import Deferred, Event, QueueOpened, Refused
from flowkit.scheduler.job import Job

TEARDOWN_OVERLAP_SECONDS = 20.0
"""Leaves a teardown a third of its time. It then runs, since it may be what ends the work."""
ADVICE = (
    'Use executor="process", which can be killed, or have it return once context().cancelled is '
    "true"
)


class _WaitQueue:
    """The jobs that need the same limits and can wait equally long."""

    def __init__(
        self, limits: dict[Limit, Limiter], max_delay: float, wake: Callable[[_WaitQueue], object]
    ) -> None:
        self.limits = limits
        self.max_delay = max_delay
        self.weighted = any(limit.weight for limit in limits)
        self.counting = {limiter: 1.0 for limiter in limits.values() if limiter.counts}
        self._wake = wake

    def __call__(self) -> None:
        self._wake(self)


class Admission:
    """Used only within the driver's step."""

    def __init__(self, port: Port, child_limit: Limit | None) -> None:
        self.deadlines: dict[Hashable, tuple[float, Timer]] = {}
        """For each queue that waits for abandoned work: until when, and the timer for that."""
        self._port = port
        self._child_limit = child_limit
        self._queues: dict[Hashable, _WaitQueue] = {}
        self._by_task: dict[Task, _WaitQueue] = {}
        self._woken: deque[_WaitQueue] = deque()
        self._weights: dict[Job, dict[Limiter, float]] = {}

    def admit(
        self, job: Job, abandoned: AbandonedAttempts | None
    ) -> Permit | Deferred | Refused | None:
        """The room that is now this job's, if it needs any, or why it cannot start."""
        if abandoned and (answer := self._await_abandoned(job, abandoned)):
            return answer
        queue = self._by_task.get(job.task) or self._queue(job.task)
        amounts = queue.counting
        if job.polling and job.call.stage and not job.parent:  # A source has paid its rate.
            amounts = dict.fromkeys(amounts, 0.0)
        elif queue.weighted:
            if job not in self._weights:
                self._port.offload(self._weigh, job, queue)
                return Deferred(job, job)
            amounts = {**amounts, **self._weights[job]}
        for limiter in queue.limits.values():
            if (pause := limiter.paused_for()) > queue.max_delay:
                return _refused(job, job.task.held_too_long(pause, queue.max_delay))
            if pause:
                amounts = {limiter: 1.0, **amounts}
        permit = Permit.take(amounts, queue, self._port.host.lenders) if amounts else None
        if amounts and not permit:
            return self._await_limits(job, queue)
        if self.deadlines or self._weights:
            self._stop_waiting(queue)
            self._weights.pop(job, None)
        return permit

    def pass_on(self) -> None:
        """Offers the room that this run was woken for, and did not use, to the next waiter."""
        while self._woken:
            for limiter in self._woken.popleft().limits.values():
                limiter.poke()

    def close(self) -> None:
        for queue in self._queues.values():
            for limiter in queue.limits.values():
                limiter.forget(queue)
        self.pass_on()
        for _, timer in self.deadlines.values():
            timer.cancel()
        self._queues.clear()
        self._by_task.clear()

    def _queue(self, task: Task) -> _WaitQueue:
        port = self._port
        limits: Sequence[Limit] = task.limit
        if task.is_child:
            # Children hold no slot, so this is all that bounds a mapped one.
            limits = (self._child_limit or Limit(concurrency=port.pipeline.concurrency),)
        elif port.executor(task) == "inline":
            limits = (*limits, port.host.inline_limit)
        key = limits, port.policy(task).max_delay
        if key not in self._queues:
            limiters = {limit: limiter_of(limit, port.clock) for limit in limits}
            self._queues[key] = _WaitQueue(limiters, key[1], self._wake)
        queue = self._by_task[task] = self._queues[key]
        return queue

    def _wake(self, queue: _WaitQueue) -> None:
        self._woken.append(queue)
        self._port.events.post(QueueOpened(queue))

    def _weigh(self, job: Job, queue: _WaitQueue) -> Event:
        """On a worker, since it calls the user's code."""
        weights = {}
        try:
            args, kwargs = self._port.arguments(job)
            parameters = job.task.parameters
            named = {**parameters.defaults, **dict(zip(parameters.positional, args, strict=False))}
            for limit, limiter in queue.limits.items():
                if limit.weight and limit.rate:
                    weight = weights[limiter] = weight_from(limit.weight, named | kwargs, "weight")
                    if weight > limit.rate:
                        raise InputError(
                            f"its weight of {weight:,g} is more than its Limit's whole rate of "
                            f"{limit.rate:,}, so it could never start"
                        )
        except Exception as error:
            return _refused(job, error)
        self._weights[job] = weights
        return QueueOpened(job)

    def _await_limits(self, job: Job, queue: _WaitQueue) -> Deferred | Refused:
        stuck = [it.stuck_since for it in queue.limits.values() if it.stuck_since is not None]
        if not stuck or job.call.setups is not None:
            self._stop_waiting(queue)
        elif self._is_overdue(queue, OVERLAP_SECONDS, since=min(stuck)):
            text = (
                f"{job.id} has waited {OVERLAP_SECONDS:g} s for a Limit that is held by work which "
                f"was given up and is still running. {ADVICE}"
            )
            return _refused(job, NodeTimeout(text))
        return Deferred(job, queue)

    def _await_abandoned(self, job: Job, abandoned: AbandonedAttempts) -> Deferred | Refused | None:
        port = self._port
        wake = partial(port.events.post, QueueOpened(job))
        answer = None
        if abandoned.after(abandoned.namesake(job, port.identity), wake):
            if not self._is_overdue(job, OVERLAP_SECONDS):
                return Deferred(job, job)
            text = (
                f"the last attempt of {job.id} is still running {OVERLAP_SECONDS:g} s after the "
                f"next was due, and two must not overlap. {ADVICE}"
            )
            answer = _refused(job, NodeTimeout(text))
        elif (stage := job.call.stage) and stage.concurrency == 1:
            for other in abandoned.jobs():
                if other.call.id == job.call.id and abandoned.after(other, wake):
                    # The elements share one wait, so a call that hangs is waited for only once.
                    if not self._is_overdue(job.parent, OVERLAP_SECONDS, wakes=job):
                        return Deferred(job, job)
                    text = f"{other.id} is still running, and its stage takes one at a time. "
                    return _refused(job, NodeTimeout(text + ADVICE))
        elif job.call.setups is not None and (alive := abandoned.jobs()):
            before = nx.ancestors(port.flow.graph.digraph, job.call.id)
            if work := next(
                (j for j in alive if j.call.id in before and abandoned.after(j, wake)), None
            ):
                # A teardown's items share one wait, as do all the teardowns of a stopped run.
                run = port.flow.run
                spent = port.clock.now() - run.halted_at if run.halted else 0
                left = TEARDOWN_OVERLAP_SECONDS - spent
                if not self._is_overdue(job.parent or job, left, wakes=job):
                    return Deferred(job, job)
                logging.getLogger("flowkit").warning(
                    "The teardown %s starts although %s is still running", job.id, work.id
                )
                return None
        self._stop_waiting(job)
        self._stop_waiting(job.parent)
        return answer

    def _is_overdue(
        self, key: Hashable, seconds: float, *, since: float = 0, wakes: Hashable = None
    ) -> bool:
        """Counts from the first time that it is asked, or from `since` if that is later."""
        now = self._port.clock.monotonic()
        known = self.deadlines.get(key)
        due = max(known[0], since + seconds) if known else now + seconds
        if due <= now:
            return True
        self._stop_waiting(key)
        self.deadlines[key] = due, self._port.post_after(due - now, QueueOpened(wakes or key))
        return False

    def _stop_waiting(self, key: Hashable) -> None:
        if waiting := self.deadlines.pop(key, None):
            waiting[1].cancel()

    def awaits_abandoned_work(self) -> bool:
        """That takes real time, even under a virtual clock."""
        return any(timer.action for _, timer in list(self.deadlines.values()))


def _refused(job: Job, error: BaseException) -> Refused:
    return Refused(job, ErrorRecord.of(error))
