"""What the jobs of a run share, and the ways in which one of them takes a slot and ends."""

from collections import deque
from typing import Any

from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Ended, Entry
from flowkit.model.status import CANCELLED, COMPLETED, NodeStatus
from flowkit.model.values import ABSENT
from flowkit.scheduler.commands import Abandon, CancelChild, Command, Conclude, Expand
from flowkit.scheduler.job import Job
from flowkit.scheduler.ready import ReadyQueue


class RunState:
    """`Flow`, `Items` and `Stage` all write to it. It knows none of them, so there is no cycle."""

    def __init__(self, concurrency: int) -> None:
        self.now = 0.0
        """The time of the latest event."""
        self.entries: list[Entry] = []
        """What is to be added to the journal."""
        self.commands: deque[Command] = deque()
        self.ready = ReadyQueue(concurrency)
        self.ended: list[Job] = []
        """The jobs whose ends have not yet spread."""
        self.movable: dict[Job, None] = {}
        """The nodes of the stages that may be able to move on."""
        self.halted: str | None = None
        """Why nothing but teardowns may start."""
        self.halted_at = 0.0
        self.is_cut_short = False
        """Not even teardowns may start."""

    def vacate(self, job: Job) -> None:
        if job.calling:
            job.calling = False
            self.ready.free += job.takes_slot

    def work_on(self, command: Expand | Conclude) -> None:
        """Takes a slot, free or not, so that no later job overtakes what follows from this."""
        command.job.calling = True
        self.ready.free -= command.job.takes_slot
        self.commands.append(command)

    def end(
        self,
        job: Job,
        status: NodeStatus,
        value: Any = ABSENT,
        error: ErrorRecord | None = None,
        reason: str | None = None,
    ) -> Ended:
        """Records an end. Its consequences wait for `Flow.spread`, so that nothing recurses."""
        if job.calling:  # As `vacate` does, without a call for every job.
            job.calling = False
            self.ready.free += job.takes_slot
        job.status = status
        job.value = value
        if status is COMPLETED:
            job.checkpoint = ABSENT
        elif error:
            job.error = error
        entry = Ended(self.now, job.call.id, job.item, status, value, error, reason)
        self.entries.append(entry)
        self.ended.append(job)
        return entry

    def reuse(self, job: Job) -> None:
        """Ends it as it ended in an earlier run."""
        prior = job.prior
        assert prior is not None
        self.end(job, prior.status, prior.value, prior.error, prior.reason).reused = True
        if prior.is_recorded:
            self.entries.pop()

    def abandon(self, job: Job, status: NodeStatus, reason: str | None) -> None:
        self.commands.append(Abandon(job))
        self.end(job, status, reason=reason)

    def cancel(self, job: Job) -> None:
        """For a run that has halted."""
        if job.calling and job.task.is_child and job.attempt and not self.is_cut_short:
            self.commands.append(CancelChild(job))  # Its teardowns come before those of this run.
        elif not job.status.ended:
            self.abandon(job, CANCELLED, self.halted)
