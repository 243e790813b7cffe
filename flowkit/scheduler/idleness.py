"""Whether a run has nothing to do but wait, and whether it then needs its process."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from flowkit.model.arguments import refs_in
from flowkit.model.status import COMPLETED, PENDING, RUNNING, RunStatus
from flowkit.model.values import CompositeValue, Unsaved
from flowkit.scheduler.flow import Flow
from flowkit.scheduler.job import Job


def sleepers(flow: Flow, sleeping: Collection[Job]) -> list[Job]:
    """The jobs under way, if all of them sleep and no other could start; else none."""
    found: list[Job] = []
    for node in () if flow.run.halted else flow.jobs.values():
        if node.status.ended or not (node.status is RUNNING or flow.is_ready(node.id)):
            continue
        jobs = parts.under_way() if (parts := flow.parts_of(node)) else [node]
        if not all(job in sleeping for job in jobs):
            return []
        found += jobs
    return found


def holding(flow: Flow, asleep: Collection[Job]) -> str | None:
    """What no other process could take over from an idle run, as the rest of a sentence."""
    needed = {ref.node for ref in refs_in(flow.graph.output)}
    for node in flow.jobs.values():
        if node.status.ended:
            continue
        if (stage := node.call.stage) and _has_begun(flow, node, stage.feed):
            return f"the stream of {node.id} is under way"
        for setup in node.call.setups or ():
            if setup in flow.jobs and flow.jobs[setup].status is COMPLETED:
                return f"the setup {setup} is not yet torn down"
        needed.update(node.call.inputs())
        if (items := flow.items.get(node)) and any(map(_is_unsaved, items.values)):
            return f"an item of {node.id} has a value that is not saved"
    for job in asleep:
        if any(map(_is_unsaved, _progress(job))):
            return f"the progress of {job.id} is not saved"
        if not job.task.idempotent and not job.task.is_child and (job.polling or job.touched_at):
            return f"{job.id} is unsafe, and under way"
    unsaved = min((node for node in needed if _is_unsaved(flow.kept(node))), default=None)
    return unsaved and f"the value of {unsaved} is still needed, and is not saved"


def outcome(flow: Flow) -> RunStatus:
    """How the run would end if all that is left completed."""
    # The journal does not say which items ran out of attempts.
    if any(node.exhausted and not node.task.continue_on_error for node in flow.items):
        return RunStatus.EXHAUSTED
    return flow.status


def _has_begun(flow: Flow, stage: Job, feed: str | None) -> bool:
    return stage.status is RUNNING or (feed is not None and flow.jobs[feed].status is not PENDING)


def _progress(job: Job) -> Iterator[Any]:
    yield job.checkpoint
    yield from job.pages or ()


def _is_unsaved(kept: Any) -> bool:
    if isinstance(kept, CompositeValue):
        return any(map(_is_unsaved, kept.parts))
    return isinstance(kept, Unsaved)
