"""Plans a replay over a whole graph.

`history` reads what was done, `cases` says how each node stands, and `verdicts` decides it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from flowkit.model.journal import NodeInfo
from flowkit.model.record import RunRecord
from flowkit.model.status import FAILED
from flowkit.replay.cases import Cases
from flowkit.replay.history import History
from flowkit.replay.loops import possible_mix_ups
from flowkit.replay.plan import ReplayPlan, Step, Verdict
from flowkit.replay.streams import StageJudge
from flowkit.replay.verdicts import Inspector, Judge
from flowkit.scheduler.choices import RERUN, Scope
from flowkit.scheduler.prior import PriorState


def plan_replay(
    shape: Mapping[str, NodeInfo],
    output: Collection[str],
    before: RunRecord,
    scope: Scope,
    inspector: Inspector,
    whole: Collection[str] = (),
) -> ReplayPlan:
    """Plans the run of `shape` that continues `before`.

    `output` names the nodes that it returns, and `whole` those it would have without `targets`.
    """
    history = History(before, inspector.newest)
    gone = [node for node in history.priors if node not in shape and node not in whole]
    cases = Cases(
        shape, output if scope.needs_output else (), gone, history, scope, inspector.edits
    )
    for_nodes, for_stages = Judge(scope, inspector, history), StageJudge(scope, inspector, history)
    verdicts: dict[str, Verdict] = {}
    undecided = set(shape)
    while undecided:
        changed: set[str] = set()
        for node, info in shape.items():
            if node in undecided or not changed.isdisjoint(info.upstream):
                old, judge = verdicts.get(node), for_stages if info.stage else for_nodes
                new = judge.node(cases.of(info, verdicts), history.priors.get(node) or PriorState())
                if old and _effects(old) != _effects(new):
                    changed.add(node)
                verdicts[node] = new
        undecided = cases.grow(verdicts)

    plan = ReplayPlan(before.id)
    for node, verdict in verdicts.items():
        name, info = scope.prefix + node, shape[node]
        failed = verdict.prior.status is FAILED and not verdict.runs
        step = Step(name, "run" if verdict.runs else "reuse", verdict.why, info.is_guarded, failed)
        plan.steps += [step, *verdict.steps]
        plan.problems += verdict.problems
        plan.invalidates |= verdict.invalidates
        plan.priors[node] = verdict.prior
        if info.mapped and (
            info.kind == "child" or (info.is_guarded and scope.choice(name) != RERUN)
        ):
            plan.priors.update(history.shelve_items(info, verdict.prior))
        if newcomers := verdict.prior.newcomers:
            keys = inspector.item_keys(node, cases.of(info, verdicts).same_data)
            if keys and (problem := newcomers.problem(keys, verdict.prior.spare or ())):
                plan.problems.append(problem)
    for problem in possible_mix_ups(shape, history, cases, verdicts, inspector):
        name = scope.prefix + problem.node_id
        if not (verdicts[problem.node_id].problems or scope.choice(name) in problem.choices):
            plan.problems.append(replace(problem, node_id=name))
    plan.priors.update(history.shelve_nodes(verdicts, inspector.edits))
    return plan


def _effects(verdict: Verdict) -> tuple[bool, bool, bool]:
    return verdict.runs, verdict.invalidates, verdict.restarts
