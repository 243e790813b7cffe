"""The attempts that a run has under way: how each is admitted, ends, or is given up."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from flowkit.engine.attempts import stages
from flowkit.engine.attempts.abandoned import AbandonedAttempts
from flowkit.engine.attempts.attempt import Attempt
from flowkit.engine.attempts.generator import GeneratorAttempt
from flowkit.engine.attempts.port import ChildLingers, DeadlinePassed, Port
from flowkit.engine.cache import choosing
from flowkit.engine.cache.calls import RunCache
from flowkit.engine.run.admission import Admission
from flowkit.engine.run.outbox import Outbox
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.limits import Permit, may_hold_back
from flowkit.model.options import ExecutorOption
from flowkit.model.runner import Runner
from flowkit.scheduler.events import (
    Admitted,
    CallEnded,
    Event,
    LookupBegan,
    Paused,
    Raised,
    Refused,
)
from flowkit.scheduler.job import Job
from flowkit.scheduler.machine import Scheduler

MakeAttempt = Callable[[Port, Job, Permit | None], Attempt]
_PLAIN = ("thread", "inline")
"""With these, the function is called right on the attempt's thread or loop."""


class ActiveAttempts:
    """Changed only within the driver's step."""

    def __init__(
        self,
        request: RunRequest,
        port: Port,
        scheduler: Scheduler,
        outbox: Outbox,
        child_attempt: MakeAttempt,
    ) -> None:
        self.by_job: dict[Job, Attempt] = {}
        self.abandoned = AbandonedAttempts.inherited(request.header.id, request.header.replay_of)
        self.admission: Admission | None = None
        self.cache: RunCache | None = None
        if policies := choosing.policies(request):
            self.cache = RunCache(port, policies)
            port.cache_value = self.cache.record
        self._port = port
        self._scheduler = scheduler
        self._outbox = outbox
        self._child_attempt = child_attempt
        self._child_limit = request.child_limit

    def start(self, job: Job) -> None:
        """Begins an attempt, or has one go on that is a paused source or a suspended child."""
        port, scheduler, task, stage = self._port, self._scheduler, job.task, job.call.stage
        if self.cache and self.cache.wants(job):
            scheduler.handle(LookupBegan(job), port.clock.now())
            return port.offload(self.cache.look_up, job)
        attempt, executor = self.by_job.get(job), port.executor(task)
        permit = attempt.permit if attempt else None
        if not permit and (
            (task.limit and may_hold_back(task.limit, port.clock))
            or executor == "inline"
            or self.abandoned
            # Children take no slot, so a limit bounds mapped ones and those of a deep recursion.
            or (task.is_child and ((job.parent and not stage) or self._child_limit))
        ):
            self.admission = self.admission or Admission(port, self._child_limit)
            answer = self.admission.admit(job, None if job.calling else self.abandoned)
            if attempt and type(answer) is Refused:  # Or it would wait for ever to go on.
                self.abandon(job)
            if isinstance(answer, Event):
                return scheduler.handle(answer, port.clock.now())
            permit = answer
        scheduler.handle(Admitted(job), port.clock.now())
        if attempt:
            return attempt.resume(permit)
        if task.is_child:
            attempt = self._child_attempt(port, job, permit)
        else:
            kind = stages.ATTEMPTS.get(stage.kind, Attempt) if stage else Attempt
            runner = None if executor is None or executor in _PLAIN else _runner_for(executor)
            attempt = kind(port, job, permit, runner)
        self.by_job[job] = attempt
        return self._outbox.batch.attempts.append(attempt)

    def ended(self, event: CallEnded) -> None:
        job, port = event.job, self._port
        attempt = self.by_job.pop(job, None)
        if self.cache:
            self.cache.call_ended()
        if attempt and attempt.permit and not attempt.stopped:
            attempt.permit.release()
        self._scheduler.handle(event, port.clock.now())
        if port.memos and job.status.ended:
            port.memos.pop(job, None)
        log = port.logs.get(job) if port.logs and not port.flow.is_over else None
        if log and (job.status.ended or type(event) is Raised):
            self._scheduler.entries.extend(log.take_last())

    def paused(self, event: Paused) -> None:
        attempt = self.by_job.get(event.job)
        if isinstance(attempt, GeneratorAttempt) and not attempt.stopped:
            attempt.pause()
            self._scheduler.handle(event, self._port.clock.now())

    def deadline_passed(self, event: DeadlinePassed) -> None:
        attempt = self.by_job.get(event.job)
        if attempt is None or attempt is not event.attempt or attempt.is_paused or attempt.stopped:
            return
        if attempt.abandon(self._abandoned()):
            self._port.offload(attempt.timeout_event, event.polling)

    def abandon(self, job: Job) -> None:
        if self.cache and (opened := self.cache.release(job.call.id, job.item)):
            self._port.events.post(opened)
        attempt = self.by_job.pop(job, None)
        if attempt and not (attempt.stopped or attempt.abandon(self._abandoned())):
            attempt.release_permit()  # It has just ended.

    def child_lingers(self, event: ChildLingers) -> None:
        # Under a job of its own, since it holds up teardowns and not the child's retry.
        abandoned, work = self._abandoned(), Job(event.job.call, 0)
        abandoned.add(work, lambda job: ("", ""), stoppable=False)
        event.when_clear(partial(abandoned.remove, work))

    def has_abandoned_work(self) -> bool:
        return bool(self.abandoned and self.abandoned.any())

    def keep_last_lines(self) -> None:
        """Of the logs whose nodes have not ended by themselves."""
        for log in list(self._port.logs.values()):
            self._scheduler.entries.extend(log.take_last())

    def _abandoned(self) -> AbandonedAttempts:
        self.abandoned = self.abandoned or AbandonedAttempts(self._port.journal.header().id)
        return self.abandoned


def _runner_for(executor: ExecutorOption) -> Runner:
    if isinstance(executor, Runner):
        return executor
    # Imported here, so that runs on threads never load loky or cloudpickle.
    if isinstance(executor, str):
        from flowkit.executors.process import processes

        return processes()
    from flowkit.executors.futures import Pool

    return Pool(executor)
