"""How ends spread through the graph: readiness, joins, halting, and the run's status."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowkit.model.arguments import refs_in
from flowkit.model.errors import InputError
from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Graph
from flowkit.model.status import (
    ALL_SUCCESS,
    BLOCKED,
    CANCELLED,
    COMPLETED,
    FAILED,
    SKIPPED,
    RunStatus,
)
from flowkit.model.values import ValueRef
from flowkit.scheduler import rules
from flowkit.scheduler.commands import Command, Expand, GrantGrace, Release
from flowkit.scheduler.items import Items
from flowkit.scheduler.job import Job
from flowkit.scheduler.operators import kind_of
from flowkit.scheduler.prior import PriorState
from flowkit.scheduler.ready import Dependencies
from flowkit.scheduler.stages import Element, Stage
from flowkit.scheduler.state import RunState

TEARDOWN_SECONDS = 30.0
_PRECEDENCE = list(RunStatus)
# Leaves room between the ranks of two nodes for the items of the first.
_RANK_STEP = 1 << 40


class Flow:
    """The state of a whole graph. `Scheduler` adds what happens within one job."""

    def __init__(
        self,
        graph: Graph,
        concurrency: int,
        fail_fast: bool,
        ranking: Sequence[str],
        priors: Mapping[str, PriorState],
    ) -> None:
        self.run = RunState(concurrency)
        self.graph = graph
        self.jobs = {
            node: Job(graph.calls[node], rank * _RANK_STEP) for rank, node in enumerate(ranking)
        }
        for node, prior in priors.items():
            if node in self.jobs:
                self.jobs[node].resume(prior)
        self.items: dict[Job, Items] = {}
        self.stages: dict[Job, Stage] = {}
        self.unfinished = len(self.jobs)
        self.status = RunStatus.COMPLETED
        """The run's, once no job is unfinished."""
        self.has_begun = self.is_over = False
        self._dependencies = Dependencies(graph.waits)
        self._left_out: dict[str, str] = {}
        """Nodes on a path not taken, each with the branch that chose another."""
        self._readers: _Readers | None = None
        self._fail_fast = fail_fast

    def kept(self, node: str) -> Any:
        """A node's value as it is kept, or `ABSENT`."""
        return rules.value_in(self.jobs, node)

    def parts_of(self, node: Job) -> Items | Stage | None:
        return self.items.get(node) or self.stages.get(node)

    def is_ready(self, node: str) -> bool:
        return self._dependencies.is_ready(node)

    def outlasts_halt(self, job: Job) -> bool:
        return job.call.setups is not None and not self.run.is_cut_short

    def begin(self) -> None:
        self.has_begun = True
        upstreams = self.graph.waits.upstreams
        for node, job in self.jobs.items():
            if not (upstreams[node] or job.status.ended):
                self._decide(job)

    def note(self, status: RunStatus) -> None:
        """Something, such as a child run's end, bears on this run's status."""
        self.status = min(self.status, status, key=_PRECEDENCE.index)

    def halt(self, why: str) -> None:
        if not self.run.halted:
            self.run.halted, self.run.halted_at = why, self.run.now
            self.run.commands.append(GrantGrace(TEARDOWN_SECONDS))
            self._cancel_active()

    def cut_short(self) -> None:
        self.has_begun = self.run.is_cut_short = True
        self.run.halted = self.run.halted or "the run was cut short"
        self._cancel_active()

    def spread(self) -> None:
        ended = self.run.ended
        while ended:
            job = ended.pop()
            if type(job) is Element:
                job.stage.ended(job)
                continue
            if job.parent:
                self.items[job.parent].ended(job)
                continue
            self.unfinished -= 1
            if job.status is not COMPLETED or job.task.is_branch:
                self._take_stock(job)
            if self._readers or isinstance(job.value, ValueRef):
                self._readers = self._readers or _Readers(self.graph, self.jobs, self.run.commands)
                self._readers.ended(job, self._dependencies.successors(job.call.id))
            for successor in self._dependencies.remove(job.call.id):
                self._decide(self.jobs[successor])

    def move_streams(self) -> None:
        run = self.run
        while run.movable:
            self.stages[run.movable.popitem()[0]].advance()
            if run.ended:
                self.spread()

    def _take_stock(self, job: Job) -> None:
        node = job.call.id
        tolerated = job.status is FAILED and job.task.continue_on_error
        if job.status is not COMPLETED:
            self._dependencies.block_descendants(node)
        if job.task.is_branch and (tolerated or job.status is COMPLETED):
            choice = None if tolerated else job.value
            chosen = {choice} if isinstance(choice, str) else set(choice or ())
            self._left_out.update(dict.fromkeys(rules.left_out(self.graph, node, chosen), node))
        if job.status is FAILED:
            if tolerated:
                return self.note(RunStatus.COMPLETED_WITH_ERRORS)
            self.note(RunStatus.EXHAUSTED if job.exhausted else RunStatus.FAILED)
            if self._fail_fast:
                self.halt(f"{node} failed, and the DAG fails fast")
        return None

    def _decide(self, job: Job) -> None:
        """Says what becomes of a node whose upstreams have all ended."""
        run, stage = self.run, job.call.stage
        if stage and job in self.stages:  # It began with its source, and now its feed has ended.
            self.stages[job].closed, run.movable[job] = True, None
        elif job.is_reused:
            if stage and not stage.feed:
                self._open_stream(job)
            run.reuse(job)
        elif refusal := self._refusal(job):
            status, why = refusal
            if status is FAILED:
                run.end(job, FAILED, error=ErrorRecord.of(InputError(why)))
            else:
                run.end(job, status, reason=why)
        elif job.call.expand:
            run.work_on(Expand(job))
        elif not stage:
            run.ready.push(job)
        elif stage.feed and self.jobs[stage.feed].status is SKIPPED:
            run.end(job, SKIPPED, reason=f"{stage.feed} was skipped")
        elif stage.feed:
            run.end(job, BLOCKED, reason=f"{stage.feed} did not start")
        elif obstacle := self._open_stream(job):
            run.end(job, BLOCKED, reason=obstacle)

    def _refusal(self, job: Job) -> rules.Refusal | None:
        call, task, node = job.call, job.task, job.call.id
        refusal = None
        in_question = node in self._dependencies.blocked or node in self._left_out
        if in_question or task.trigger_rule is not ALL_SUCCESS:
            refusal = rules.refusal(job, self.jobs, self._left_out)
        if self.run.halted and not self.outlasts_halt(job):
            return refusal if refusal and refusal[0] is BLOCKED else (CANCELLED, self.run.halted)
        if not refusal and (call.expand or task.needs_values):
            return rules.missing_input(job, self.jobs)
        return refusal

    def _open_stream(self, source: Job) -> str | None:
        """Opens all the stages that have work to do, or says why one keeps all from starting.

        Elements that flowed past a blocked stage would only have to be fetched again for it.
        """
        opened: dict[Job, Stage] = {}
        todo: list[tuple[Job, Stage | None]] = [(source, None)]
        for job, feed in todo:
            if not job.is_reused:
                if refusal := self._refusal(job):
                    status, why = refusal
                    if status is SKIPPED:
                        continue
                    return f"{job.id} cannot start" if status is FAILED else why
                opened[job] = kind_of(job)(job, self.run, feed)
            fed = self.graph.consumers.get(job.id, ())
            todo += ((self.jobs[consumer], opened.get(job)) for consumer in fed)
        self.stages.update(opened)
        for stage in opened.values():
            stage.open()
        return None

    def _cancel_active(self) -> None:
        """Cancels the jobs that wait for no upstream. The rest follow as those ends spread."""
        for id, node in self.jobs.items():
            if node.status.ended or self.outlasts_halt(node):
                continue
            if parts := self.parts_of(node):
                parts.halt()
            elif not self.is_ready(id):
                continue
            elif node.is_reused:  # The run is stopped before it has begun.
                self._decide(node)
            else:
                self.run.cancel(node)


class _Readers:
    """Has each `ValueRef` released once the last node that takes it has ended."""

    def __init__(self, graph: Graph, jobs: Mapping[str, Job], commands: deque[Command]) -> None:
        self._graph = graph
        self._jobs = jobs
        self._commands = commands
        self._output = {ref.node for ref in refs_in(graph.output)}
        self._inputs: dict[str, frozenset[str]] = {}
        self._counts: dict[str, int] = {}

    def ended(self, job: Job, readers: Iterable[str]) -> None:
        node = job.call.id
        for source in self._inputs.pop(node, ()):
            if source in self._counts:
                self._count(source, self._counts.pop(source) - 1)
        if isinstance(job.value, ValueRef) and node not in self._output:
            self._count(node, sum(node in self._inputs_of(reader) for reader in readers))

    def _inputs_of(self, node: str) -> frozenset[str]:
        if node not in self._inputs:
            self._inputs[node] = frozenset(self._graph.calls[node].inputs())
        return self._inputs[node]

    def _count(self, node: str, readers: int) -> None:
        if readers:
            self._counts[node] = readers
        else:
            self._commands.append(Release(self._jobs[node].value))
