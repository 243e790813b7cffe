"""Unsafe calls made in a loop, whose ids say only in which order they were made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from flowkit.model.errors import Problem
from flowkit.model.journal import NodeInfo, base_name
from flowkit.replay.cases import Cases
from flowkit.replay.history import History
from flowkit.replay.plan import Verdict
from flowkit.replay.verdicts import Inspector
from flowkit.scheduler.choices import ASSUME, RERUN, REUSE

_MOVED = "may be a call that has acted under another id: the calls of this node have changed"
_ALIKE = "cannot be told from a call that has acted: they differ only in a secret or a resource"
_LEFT = "has acted, but cannot be told from a call that had not, and whose id is gone"


def possible_mix_ups(
    shape: Mapping[str, NodeInfo],
    history: History,
    cases: Cases,
    verdicts: Mapping[str, Verdict],
    inspector: Inspector,
) -> Iterator[Problem]:
    """The calls that would be made a second time, or left out, if their order has changed."""
    loops = defaultdict(list)
    for node, info in {**history.infos, **shape}.items():
        if info.is_guarded or info.kind == "child":
            loops[base_name(node)].append(node)
    altered: set[str] | None = None
    for calls in loops.values():
        waiting = [node for node in calls if node in verdicts and verdicts[node].runs]
        gone = cases.gone.intersection(calls)
        if len(calls) < 2 or not (waiting or gone):
            continue
        known = history.priors.keys() & calls
        acted = {n for n in known if history.is_spent(history.infos[n], history.priors[n])}
        if not acted:
            continue
        altered = cases.altered(verdicts) if altered is None else altered
        moved = {node for node in acted if node in altered or node in cases.gone}
        doubts = {node: _MOVED for node in waiting if node in altered and _others(moved, node)}
        for alike in inspector.look_alikes(calls):
            done = acted.intersection(alike)
            doubts |= {n: _ALIKE for n in alike if verdicts[n].runs and _others(done, n)}
        yield from (Problem(node, why, (RERUN, ASSUME)) for node, why in doubts.items())
        # A call that is gone cannot be looked at. Only the digest of its arguments is left.
        left: dict[bool, set[str]] = {True: set(), False: set()}
        for node in gone:
            left[node in acted].add(history.infos[node].arguments)
        for node in (node for node in calls if gone and node in verdicts and node not in doubts):
            info, other = shape[node], node not in acted
            may_be = info.arguments in left[other] or (info.inputs and left[other])
            if may_be and inspector.is_partly_hidden(node):
                yield Problem(node, _ALIKE if other else _LEFT, (RERUN, ASSUME if other else REUSE))


def _others(nodes: Collection[str], node: str) -> bool:
    return len(nodes) > (node in nodes)
