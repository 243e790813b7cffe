"""Finds the run that a replay continues, and gives the planner what it cannot work out itself."""

from __future__ import annotations

import copy
import threading
from collections.abc import Collection, Sequence
from contextvars import Context as Variables
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from flowkit.engine.fingerprints.code import Fingerprints
from flowkit.engine.fingerprints.hidden import differing
from flowkit.engine.inputs import arguments
from flowkit.engine.journal import LiveJournal
from flowkit.engine.mapping import Expansion, ItemKeys
from flowkit.model import collector
from flowkit.model.arguments import refs_in
from flowkit.model.checks import suggest
from flowkit.model.errors import FlowkitError, ReplayError, UnknownRun
from flowkit.model.graph import Graph
from flowkit.model.journal import Journal
from flowkit.model.pipeline import ChildTask, Pipeline
from flowkit.model.record import RunRecord
from flowkit.model.values import ABSENT, Held, value_of
from flowkit.scheduler.replay.cases import is_guarded
from flowkit.scheduler.replay.choices import Scope
from flowkit.scheduler.replay.history import History
from flowkit.scheduler.replay.plan import ReplayPlan
from flowkit.scheduler.replay.planner import plan_replay

if TYPE_CHECKING:
    from flowkit.store.database import Database

_REMEMBERED = 64
_lock = threading.Lock()
_in_memory: WeakValueDictionary[str, LiveJournal] = WeakValueDictionary()
_earlier_ids: WeakKeyDictionary[LiveJournal, tuple[str, ...]] = WeakKeyDictionary()
_last_failed: dict[tuple[str, str | None], LiveJournal] = {}


def register(journal: LiveJournal, before: Journal | None) -> None:
    """Makes a run with no store findable by id, and the only replay of the one before it."""
    if isinstance(before, LiveJournal):
        with _lock:
            if before.replayed_by:
                raise ReplayError(f"A replay of run {before.header().id} has just begun.")
            before.replayed_by = journal
            # The id in an old error message should work for as long as the newest replay is kept.
            ids = _earlier_ids[journal] = (*_earlier_ids.pop(before, ()), before.header().id)
            _in_memory.update(dict.fromkeys(ids, journal))
    _in_memory[journal.header().id] = journal


def remember_failure(journal: LiveJournal) -> None:
    """Keeps a failed run with no store for `dag.replay()`."""
    header = journal.header()
    with _lock:
        _last_failed.pop((header.dag_id, header.source), None)
        _last_failed[header.dag_id, header.source] = journal
        if len(_last_failed) > _REMEMBERED:
            del _last_failed[next(iter(_last_failed))]


def find(pipeline: Pipeline, run: Journal | str | None, database: Database | None) -> Journal:
    """The newest run in the line of replays of the one that the user means."""
    found: Journal | None
    if isinstance(run, Journal):
        found = run
    elif run is None and database:
        found = database.latest(pipeline.id, pipeline.source)
    elif run is None:
        found = _last_failed.get((pipeline.id, pipeline.source))
    elif (found := _in_memory.get(run)) is None and database:
        try:
            found = database.journal(run)
        except UnknownRun as error:
            raise ReplayError(str(error)) from None
    if found is None:
        what = f"There is no run {run!r}" if run else f"{pipeline.id} has no run to replay"
        where = database.location if database else "this process. To keep runs, give it a store"
        raise ReplayError(f"{what} in {where}.")
    header = found.header()
    if header.parent:
        raise ReplayError(f"Run {header.id} is a child. Replay its parent, {header.parent}.")
    if header.dag_id != pipeline.id:
        raise ReplayError(f"Run {header.id} is of {header.dag_id}, not of {pipeline.id}.")
    return newest(found)


def newest(journal: Journal) -> Journal:
    if database := database_of(journal):
        journal = database.newest(journal.header().id)
    while isinstance(journal, LiveJournal) and journal.replayed_by:
        journal = journal.replayed_by
    if not (header := journal.header()).status.ended:
        raise ReplayError(f"Run {header.id} is still {header.status}. Wait for it, or cancel it.")
    return journal


def database_of(journal: Journal) -> Database | None:
    return getattr(journal, "database", None)


def plan(
    graph: Graph, before: Journal, scope: Scope, context: Variables, changed: Collection[str] = ()
) -> ReplayPlan:
    """`changed` names the nodes whose arguments differ, whatever their fingerprints say."""
    with collector.paused(len(before.entries())):
        return _Inspector(graph, before, context, {}).plan(scope, changed)


def check_names(result: ReplayPlan, scope: Scope) -> None:
    for name, choice in scope.choices.unmatched().items():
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


def _has_acted_unsafely(journal: Journal) -> bool:
    journal = newest(journal)
    history = History(RunRecord(journal))
    for node, past in history.pasts.items():
        if is_guarded(history.infos[node]) and past.has_acted():
            return True
        children = [part.child for part in (past, *past.items) if part.child]
        if any(_has_acted_unsafely(journal.child(child)) for child in children):
            return True
    return False


class _Inspector:
    """For one graph. Where a child's graph cannot be traced yet, its old shape stands in."""

    def __init__(
        self,
        graph: Graph | None,
        before: Journal,
        context: Variables,
        plans: dict[Scope, ReplayPlan],
    ) -> None:
        self._graph = graph
        self._before = RunRecord(before)
        self._context = context
        self._plans = plans
        self._faults: dict[Held, str | None] = {}
        self._unsafe_children: dict[str, bool] = {}
        self._expansions: dict[str, Expansion] = {}

    def plan(self, scope: Scope, changed: Collection[str] = ()) -> ReplayPlan:
        before, graph = self._before, self._graph
        if graph is None:
            return plan_replay(before.journal.fingerprints(), (), before, scope, self)
        _check_assumed_branches(graph.whole, scope)
        shape = Fingerprints(graph).shape()
        # A child's earlier arguments are not kept, so it cannot be traced with them.
        for node in differing(None, graph) if scope.new_arguments else changed:
            shape[node].arguments = "(changed)"
        output = [ref.node for ref in refs_in(graph.output)]
        return plan_replay(shape, output, before, scope, self, graph.whole.calls)

    def fault(self, kept: Any) -> str | None:
        if not isinstance(kept, Held):
            return None
        if kept not in self._faults:
            try:
                value_of(kept)
                self._faults[kept] = None
            except FlowkitError as error:
                text = str(error).rstrip(".")
                self._faults[kept] = text[:1].lower() + text[1:]
        return self._faults[kept]

    def is_intact(self, node: str, kept: Any) -> bool:
        try:
            return self._graph is None or self._graph.calls[node].task.is_intact(kept)
        except FlowkitError:
            return False

    def item_keys(self, node: str, same_inputs: bool) -> Sequence[str] | None:
        if self._graph is None:
            return None
        call = copy.copy(self._graph.calls[node])
        call.args, call.kwargs = (), {}  # What all items share has no part in their keys.
        if call.inputs() and not same_inputs:
            return None
        try:
            return ItemKeys(Expansion(call, self._lookup)).all()
        except Exception:
            return None  # If this lasts, it fails the node when that runs.

    def has_acted_unsafely(self, run_id: str) -> bool:
        if run_id not in self._unsafe_children:
            self._unsafe_children[run_id] = _has_acted_unsafely(self._before.journal.child(run_id))
        return self._unsafe_children[run_id]

    def plan_child(
        self, node: str, item: int | None, run_id: str, scope: Scope, same_inputs: bool
    ) -> ReplayPlan:
        if scope not in self._plans:
            child = newest(self._before.journal.child(run_id))
            graph = self._context.copy().run(self._trace, node, item) if same_inputs else None
            self._plans[scope] = _Inspector(graph, child, self._context, self._plans).plan(scope)
        return self._plans[scope]

    def _trace(self, node: str, item: int | None) -> Graph | None:
        if self._graph is None:
            return None
        call = self._graph.calls[node]
        assert isinstance(call.task, ChildTask)
        try:
            if item is not None and node not in self._expansions:
                self._expansions[node] = Expansion(call, self._lookup)
            args, kwargs = (
                arguments(call, self._lookup)
                if item is None
                else self._expansions[node].arguments(item)
            )
            return call.task.pipeline.trace(call.task.pipeline.bind(args, kwargs))
        except Exception:
            return None  # If this lasts, it fails the child's node when that runs.

    def _lookup(self, node: str) -> Any:
        kept = self._before.nodes[node].kept
        return ABSENT if kept is ABSENT else value_of(kept)
