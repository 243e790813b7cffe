"""Gives the replay planner what it cannot work out itself: whatever takes I/O or users' code."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import Context as Variables
from dataclasses import replace
from functools import cache
from typing import Any

from flowkit.engine.attempts.inputs import arguments
from flowkit.engine.attempts.mapping import Expansion, ItemKeys
from flowkit.engine.resume import database_holding, newest
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.clock import current_clock
from flowkit.model.arguments import refs_in
from flowkit.model.checks import suggest
from flowkit.model.errors import FlowkitError, ReplayError
from flowkit.model.graph import Call, Graph
from flowkit.model.journal import Journal
from flowkit.model.pipeline import ChildTask, Pipeline
from flowkit.model.record import RunRecord
from flowkit.model.status import RunStatus
from flowkit.model.task import Task
from flowkit.model.values import ABSENT, ValueRef, value_of
from flowkit.replay.cases import Edit
from flowkit.replay.edits import Comparison
from flowkit.replay.fingerprints.bindings import Bindings
from flowkit.replay.fingerprints.code import Fingerprints
from flowkit.replay.fingerprints.items import paths_in
from flowkit.replay.fingerprints.variables import Readings
from flowkit.replay.history import History
from flowkit.replay.plan import ReplayPlan
from flowkit.replay.planner import plan_replay
from flowkit.scheduler.choices import Scope


def plan(
    request: RunRequest, before: Journal, scope: Scope, kept: Iterable[Any] = ()
) -> ReplayPlan:
    """Makes the request a replay of `before`. `kept` are its unchanged parameters."""
    inspector = _Inspector(
        request.pipeline, request.graph, before, request.context, {}, request.readings
    )
    request.before, request.plan = before, inspector.plan(scope, kept)
    request.header.replay_of = request.header.replay_of or before.header().id
    request.refresh += ((scope.choices, scope.prefix),)
    return request.plan


def has_acted_unsafely(journal: Journal) -> bool:
    """Whether an unsafe node has acted in this run, a replay of it, or a child."""
    return History(RunRecord(newest(journal)), newest).is_unsafe()


def check_names(result: ReplayPlan, scope: Scope) -> None:
    for name, choice in scope.choices.unmatched().items():
        node = name.partition("[")[0]
        if node in result.priors and result.priors[node].stage:
            raise ReplayError(
                f"{name!r} in {choice} is not on record: a stream keeps few of its elements. To do "
                f"them all again, say rerun=[{node!r}]."
            )
        known = [step.node_id for step in result.steps]
        raise ReplayError(f"{name!r} in {choice} matches no node. {suggest(name, known)}")


def _check_assumed_branches(graph: Graph, scope: Scope) -> None:
    for name, value in scope.choices.assumed.items():
        call = graph.calls.get(name.removeprefix(scope.prefix))
        if call and call.task.is_branch and name.startswith(scope.prefix):
            successors = [other.id for other in graph.calls.values() if call.id in other.upstream]
            chosen = value if isinstance(value, list) else [] if value is None else [value]
            if any(choice not in successors for choice in chosen):
                raise ReplayError(
                    f"{name} is a branch, so assume takes one of its successors "
                    f"({', '.join(successors)}), a list of them, or None."
                )


class _Inspector:
    """For one graph. Where a child's graph cannot be traced yet, its old shape stands in."""

    def __init__(
        self,
        pipeline: Pipeline | None,
        graph: Graph | None,
        before: Journal,
        context: Variables,
        plans: dict[Scope, ReplayPlan],
        readings: Readings | None,
    ) -> None:
        self._readings = readings
        self._pipeline = pipeline
        self._graph = graph
        self._before = RunRecord(before)
        self._context = context
        self._plans = plans
        self._faults: dict[ValueRef, str | None] = {}
        self._expansions: dict[str, Expansion] = {}
        self._fingerprints = Fingerprints(graph or Graph({}))
        self._comparison: Comparison | None = None
        self.edits: Mapping[str, Edit] = {}
        self.steady: frozenset[str | int] | None = None

    def plan(self, scope: Scope, kept: Iterable[Any] = ()) -> ReplayPlan:
        before, graph, self.steady = self._before, self._graph, scope.steady
        scope = replace(scope, waking=before.journal.unended == "suspended")
        if graph is None:
            return plan_replay(before.journal.fingerprints(), (), before, scope, self)
        _check_assumed_branches(graph.whole, scope)
        if scope.steady is not None:
            variables = self._fingerprints.variables(inherited=self._readings)
            self._readings = self._readings or variables.readings
            body = self._pipeline.body if self._pipeline else None
            self._comparison = Comparison(
                self._fingerprints,
                variables,
                before.journal.notes(),
                scope,
                crashed=before.status is RunStatus.CRASHED,
                outside=Bindings([body, *kept], self._fingerprints.own),
                changed_by_runs=cache(self._changed_by_runs),
            )
            self.edits, self.steady = self._comparison.edits, self._comparison.steady
        shape, output = self._fingerprints.shape(), [ref.node for ref in refs_in(graph.output)]
        for node, old in before.journal.fingerprints().items():
            if node in shape and self._comparison and self._comparison.has_same_list(node):
                shape[node].sources = old.sources
        return plan_replay(shape, output, before, scope, self, graph.whole.calls)

    def _changed_by_runs(self) -> Collection[str]:
        """A counter that other runs move on too has no value to be compared with."""
        journal = self._before.journal
        database = database_holding(journal)
        other = database and not journal.header().parent and database.other_run(self._before.id)
        return {*journal.notes().end, *other.notes().end} if other else ()

    def newest(self, child: Journal) -> Journal:
        return newest(child)

    def edited_items(self, node: str) -> Collection[str]:
        if not (self._comparison and (files := self._comparison.item_files.get(node))):
            return ()
        if (expansion := self._expansion(node)) is None:
            return ()
        items = map(expansion.own, range(expansion.count))
        keyed = zip(ItemKeys(expansion).all(), items, strict=True)
        return {key for key, item in keyed if not files.isdisjoint(paths_in(item))}

    def has_hidden_items(self, node: str) -> bool:
        return bool(self._comparison and self._fingerprints.sources[node][1].unseen)

    def is_partly_hidden(self, node: str) -> bool:
        return bool(self._comparison and self._comparison.is_partly_hidden(node))

    def look_alikes(self, nodes: Collection[str]) -> list[list[str]]:
        if not (self._comparison and self._graph):
            return []
        return self._comparison.look_alikes(self._graph.order, nodes)

    def is_key_expired(self, node: str, first_use: float) -> bool:
        lifetime = (self._graph.calls[node].task if self._graph else Task).key_lifetime
        clock = self._context.get(current_clock) or current_clock.get()
        return clock.now() - first_use >= lifetime

    def has_attempts_left(self, node: str, used: int) -> bool:
        retry = self._pipeline.retry if self._pipeline else None
        return bool(self._graph and self._graph.calls[node].outlasts_crash(used, retry))

    def fault(self, kept: Any) -> str | None:
        if not isinstance(kept, ValueRef):
            return None
        if kept not in self._faults:
            try:
                value_of(kept)
                self._faults[kept] = None
            except FlowkitError as error:
                text = str(error).rstrip(".")
                self._faults[kept] = text[:1].lower() + text[1:]
        return self._faults[kept]

    def file_times(self, node: str, kept: Any) -> list[float] | None:
        try:
            files = self._graph.calls[node].task.files(kept) if self._graph else ()
            return [file.stat().st_mtime for file in files]
        except (FlowkitError, OSError):
            return None

    def item_keys(self, node: str, same_inputs: bool) -> Sequence[str] | None:
        expansion = self._expansion(node, same_inputs=same_inputs)
        return None if expansion is None else ItemKeys(expansion).all()

    def _expansion(self, node: str, *, same_inputs: bool = True) -> Expansion | None:
        """Its items' own arguments. What all items share has no part in their keys."""
        if self._graph is None:
            return None
        call = copy.copy(self._graph.calls[node])
        call.args, call.kwargs = (), {}
        try:
            return Expansion(call, self._lookup) if same_inputs or not call.inputs() else None
        except Exception:
            return None  # If this lasts, it fails the node when that runs.

    def plan_child(
        self, node: str, item: int | None, run_id: str, scope: Scope, same_inputs: bool
    ) -> ReplayPlan:
        if scope not in self._plans:
            child = newest(self._before.journal.child(run_id))
            pipeline = graph = None
            call = self._graph.calls[node] if self._graph else None
            if call and isinstance(call.task, ChildTask):
                pipeline = call.task.pipeline
                if same_inputs:
                    graph = self._context.copy().run(self._trace, pipeline, call, item)
            plans = self._plans
            inspector = _Inspector(pipeline, graph, child, self._context, plans, self._readings)
            plans[scope] = inspector.plan(scope)
        return self._plans[scope]

    def _trace(self, pipeline: Pipeline, call: Call, item: int | None) -> Graph | None:
        try:
            if item is not None and call.id not in self._expansions:
                self._expansions[call.id] = Expansion(call, self._lookup)
            args, kwargs = (
                arguments(call, self._lookup)
                if item is None
                else self._expansions[call.id].arguments(item)
            )
            return pipeline.trace(pipeline.bind(args, kwargs))
        except Exception:
            return None  # If this lasts, it fails the child's node when that runs.

    def _lookup(self, node: str) -> Any:
        kept = self._before.nodes[node].kept
        return ABSENT if kept is ABSENT else value_of(kept)
