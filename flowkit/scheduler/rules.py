"""What follows from the way a node's upstreams ended: joins, branches, missing inputs."""

from collections.abc import Collection, Iterator, Mapping
from heapq import heapify, heappop, heappush
from typing import Any

from flowkit.model.arguments import Ref, refs_in
from flowkit.model.graph import Graph
from flowkit.model.status import BLOCKED, COMPLETED, FAILED, SKIPPED, NodeStatus
from flowkit.model.status import TriggerRule as Rule
from flowkit.model.values import ABSENT, CompositeValue
from flowkit.scheduler.job import Job

Refusal = tuple[NodeStatus, str]


def refusal(job: Job, jobs: Mapping[str, Job], left_out: Mapping[str, str]) -> Refusal | None:
    """How and why a node ends without running, now that its upstreams have ended."""
    call = job.call
    if call.setups:
        setups = [jobs[setup] for setup in call.setups]
        if any(map(_made_something, setups)):
            return None
        setup = max(setups, key=_failed)
        return BLOCKED if _failed(setup) else SKIPPED, f"its setup {setup.id} did not complete"
    if call.id in left_out:
        return SKIPPED, f"{left_out[call.id]} chose another path"
    if call.setups is not None or not (awaited := call.awaited()):
        return None
    upstream = [jobs[up] for up in awaited if up not in left_out or jobs[up].status is not SKIPPED]
    if not upstream:
        return SKIPPED, "branches left out all of its upstreams"
    return _by_rule(job.task.trigger_rule, upstream)


def _made_something(setup: Job) -> bool:
    if setup.status is COMPLETED:
        return True
    items = setup.value.parts if isinstance(setup.value, CompositeValue) else ()
    return any(item is not ABSENT for item in items)


def _failed(job: Job) -> bool:
    return job.status is BLOCKED or (job.status is FAILED and not job.task.continue_on_error)


def _by_rule(rule: Rule, upstream: list[Job]) -> Refusal | None:
    if rule in (Rule.ONE_FAILED, Rule.ALL_FAILED):
        failures = [up.status in (FAILED, BLOCKED) for up in upstream]
        if rule is Rule.ONE_FAILED:
            return None if any(failures) else (SKIPPED, "no upstream failed")
        return None if all(failures) else (SKIPPED, "not every upstream failed")
    succeeded = any(up.status in (COMPLETED, FAILED) and not _failed(up) for up in upstream)
    if rule is Rule.ALL_DONE or (rule is Rule.ONE_SUCCESS and succeeded):
        return None
    if failed := next(filter(_failed, upstream), None):
        return BLOCKED, f"{failed.id} {'failed' if failed.status is FAILED else 'is blocked'}"
    if rule is Rule.ALL_SUCCESS:
        skipped = next((up for up in upstream if up.status is SKIPPED), None)
        return (SKIPPED, f"{skipped.id} was skipped") if skipped else None
    return None if succeeded or rule is Rule.NONE_FAILED else (SKIPPED, "no upstream succeeded")


def left_out(graph: Graph, branch: str, chosen: Collection[str]) -> Iterator[str]:
    """The nodes reachable from a branch only through the successors that it did not choose.

    All paths are walked together, in topological order, and only until the unchosen ones have
    ended or joined a chosen one. So a long row of diamonds costs no more than its length.
    """
    taken = {node: node in chosen for node in graph.digraph.successors(branch)}
    frontier = [graph.layout.position[node] for node in taken]
    heapify(frontier)
    untaken = sum(not is_taken for is_taken in taken.values())
    while untaken:
        node = graph.order[heappop(frontier)]
        if not taken[node]:
            untaken -= 1
            yield node
        for successor in graph.digraph.successors(node):
            if successor not in taken:
                taken[successor] = taken[node]
                untaken += not taken[node]
                heappush(frontier, graph.layout.position[successor])
            elif taken[node] and not taken[successor]:
                taken[successor] = True
                untaken -= 1


def missing_input(job: Job, jobs: Mapping[str, Job]) -> Refusal | None:
    """Names an input that has no value and that this node cannot do without."""
    for name, source in (job.call.expand or {}).items():
        if type(source) is Ref and value_in(jobs, source.node) is ABSENT:
            return FAILED, f"{source.node} has no value to expand{f' as {name!r}' if name else ''}"
    for name, template in job.call.templates():
        if name in job.task.needs_values:
            for ref in refs_in(template):
                if has_gap(value_in(jobs, ref.node), ref.path):
                    return FAILED, f"{name!r} needs a value from {ref.node}, which has none"
    return None


def value_in(jobs: Mapping[str, Job], node: str) -> Any:
    # `targets` may have left the node out of the graph.
    return jobs[node].value if node in jobs else ABSENT


def has_gap(kept: Any, path: tuple[Any, ...]) -> bool:
    """Whether a value, or an item in the picked part of a mapped node's list, is missing."""
    if not isinstance(kept, CompositeValue):
        return kept is ABSENT
    parts = kept.parts
    if path and isinstance(path[0], int):
        parts = parts[path[0] : path[0] + 1 or None]
    return any(part is ABSENT for part in parts)
