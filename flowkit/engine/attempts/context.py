"""The engine's side of `context()`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol
from uuid import UUID

from flowkit.engine.attempts.node_log import NodeLog
from flowkit.engine.attempts.port import Port
from flowkit.model.context import Context
from flowkit.model.errors import StoreError
from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Logged, label
from flowkit.model.status import BLOCKED
from flowkit.model.values import ABSENT, Unsaved, value_of
from flowkit.replay.fingerprints.digest import digest
from flowkit.scheduler.events import CheckpointSaved, LineLogged
from flowkit.scheduler.job import Job


class Stoppable(Protocol):
    stopped: bool


class AttemptLink:
    def __init__(self, port: Port, job: Job, attempt: Stoppable, number: int) -> None:
        self._port = port
        self._job = job
        self._attempt = attempt
        self._number = number
        self._checkpoint: Any = ABSENT

    def new_context(self) -> Context:
        port, job = self._port, self._job
        owner, page = job, 1 + len(job.pages or ())
        if job.parent and job.call.stage and job.call.stage.kind == "pages":
            owner, page = job.parent, 1 + (job.item or 0)
        run_id, policy = port.journal.header().id, port.policy(job.task)
        memo, is_safe = port.memos.setdefault(owner, {}), job.task.idempotent
        number, secrets = self._number, port.recorder.secrets
        return Context(run_id, job.id, number, job.item, policy, self, memo, page, is_safe, secrets)

    def is_cancelled(self) -> bool:
        return self._attempt.stopped

    def upstream_errors(self) -> Mapping[str, ErrorRecord]:
        """Looks through blocked nodes, so that an alert can name the cause."""
        flow, jobs = self._port.flow, self._port.flow.jobs
        errors = {}
        nodes = [node for node in self._job.call.upstream if node in jobs]
        seen = set(nodes)
        for job in map(jobs.__getitem__, nodes):
            if job.status is BLOCKED:
                nodes += (further := [up for up in job.call.upstream if up not in seen])
                seen.update(further)
            elif job.error:
                parts = flow.parts_of(job)
                items = parts.errors if parts else {}
                if job.prior and not parts:
                    items = {
                        i: prior.error for i, prior in enumerate(job.prior.items) if prior.error
                    }
                named = {label(job.call.id, item): items[item] for item in sorted(items)}
                errors.update(named or {job.call.id: job.error})
        return errors

    def operation_key(self) -> str:
        job = self._job
        prior = job.prior or (job.parent and job.parent.prior)
        origin = (prior and prior.origin) or self._port.journal.header().id
        name = [origin, *self._port.identity(job), len(job.pages or ())]
        # Some servers accept only a UUID.
        return str(UUID(hex=(digest(name) + digest([name]))[:32], version=4))

    def load_checkpoint(self) -> Any:
        if self._checkpoint is ABSENT:
            kept = self._kept_checkpoint()
            self._checkpoint = None if kept is ABSENT else copy.deepcopy(value_of(kept))
        return self._checkpoint

    def save_checkpoint(self, value: Any) -> None:
        port = self._port
        # A copy, because changes that follow are progress that was not yet saved.
        kept = port.recorder.keep_checkpoint(copy.deepcopy(value))
        if isinstance(kept, Unsaved):
            raise StoreError(f"The checkpoint of {self._job.id} cannot be saved: {kept.reason}")
        self._post_checkpoint(kept)
        self._checkpoint = value
        port.await_commit()

    def _kept_checkpoint(self) -> Any:
        return self._job.checkpoint

    def _post_checkpoint(self, kept: Any) -> None:
        self._port.events.post(CheckpointSaved(self._job, kept))

    def record_log(self, level: int, lines: Sequence[str]) -> None:
        port, job, post = self._port, self._job, self._port.events.post
        if job.parent and job.call.stage:  # One log for a whole stage, which does not grow.
            job = job.parent
        if lines:
            if (log := port.logs.get(job)) is None:
                count = port.earlier_lines.get((job.call.id, job.item), 0)
                log = NodeLog(port.recorder.secrets, lambda it: post(LineLogged(job, it)), count)
                log = port.logs.setdefault(job, log)
            log.add(Logged(port.clock.now(), job.call.id, job.item, level, "", self._number), lines)
