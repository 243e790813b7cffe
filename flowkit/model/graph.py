"""A validated graph of calls, frozen and ready to run."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

import networkx as nx

from flowkit.model.arguments import refs_in
from flowkit.model.journal import NodeInfo
from flowkit.model.layout import layout_of
from flowkit.model.policies import Retry
from flowkit.model.sites import site_at
from flowkit.model.stages import Stage
from flowkit.model.task import Task


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """One node of a graph: a task, and its arguments as templates (see `arguments`)."""

    id: str
    task: Task
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    upstream: list[str]
    origin: object
    """The object that the user called, by which they may name this node."""
    code: CodeType
    offset: int
    expand: dict[str | None, Any] | None = None
    """A mapped node's sources by parameter; under `None`, a source of keyword dicts."""
    setups: list[str] | None = None
    """Not `None` for a teardown."""
    stage: Stage | None = None

    @property
    def site(self) -> str:
        return site_at(self.code, self.offset)

    def templates(self) -> Iterator[tuple[str, Any]]:
        """Each argument with its parameter's name, the sources of `expand` aside."""
        for position, template in enumerate(self.args):
            yield self.task.parameters.name_at(position), template
        yield from self.kwargs.items()

    def wired(self) -> tuple[Any, ...]:
        """The templates of all its arguments and sources."""
        return *self.args, *self.kwargs.values(), *(self.expand or {}).values()

    def inputs(self) -> list[str]:
        """The upstreams whose values this node takes."""
        return list({ref.node: None for template in self.wired() for ref in refs_in(template)})

    def info(self) -> NodeInfo:
        task = self.task
        info = NodeInfo(
            self.id,
            self.upstream,
            "branch" if task.is_branch else "child" if task.is_child else "node",
            self.expand is not None,
            not task.idempotent,
            task.continue_on_error,
            self.setups,
            self.inputs(),
            self.is_keyed(),
            signal=task.signal_info(),
        )
        info.sets_state = task.sets_state
        if self.stage:
            info.stage, info.feed = self.stage.kind, self.stage.feed
        return info

    def awaited(self) -> list[str]:
        """The upstreams that must end before it starts. A stage's feed need not."""
        if self.stage and self.stage.feed:
            return [node for node in self.upstream if node != self.stage.feed]
        return self.upstream

    def outlasts_crash(self, attempt: int, default: Retry | None) -> bool:
        """Whether it has another attempt, if a crash cuts this one short."""
        is_plumbing = self.stage is not None and self.stage.kind in ("values", "flatten", "batch")
        return is_plumbing or attempt < self.task.policy(default).max_attempts

    def is_keyed(self) -> bool:
        mapped = {name: source for name, source in (self.expand or {}).items() if name}
        return self.task.is_keyed({**self.kwargs, **mapped})


class Graph:
    """Calls by id, the edges between them, and the template of the run's output.

    Raises:
        networkx.NetworkXUnfeasible: The calls form a cycle; see `layout.cycles`.
    """

    def __init__(
        self, calls: dict[str, Call], output: Any = None, whole: Graph | None = None
    ) -> None:
        self.calls = calls
        self.output = output
        self.layout = layout_of({node: call.upstream for node, call in calls.items()})
        self.consumers: dict[str, list[str]] = {}
        """For each stage, those that it feeds."""
        for node, call in calls.items():
            if call.stage:
                self.consumers.setdefault(node, [])
                if call.stage.feed:
                    self.consumers.setdefault(call.stage.feed, []).append(node)
        self.waits = layout_of(waits_of(calls)) if self.consumers else self.layout
        self.order = self.layout.order
        self._whole = whole

    @property
    def digraph(self) -> nx.DiGraph[str]:
        """Shared between graphs of one shape, so it must not be changed."""
        return self.layout.digraph

    def shape(self) -> dict[str, NodeInfo]:
        return {node: self.calls[node].info() for node in self.order}

    @property
    def whole(self) -> Graph:
        """The graph before `targets` cut it down."""
        return self._whole or self

    def named(self, key: Any, among: Collection[str]) -> list[str]:
        """The nodes that a user may mean by an id, a handle or a node object."""
        if not isinstance(name := getattr(key, "node_id", key), str):
            aliases = [id(key), getattr(key, "function", None)]
        elif name in among:
            return [name]
        else:
            aliases = [name]
        for alias in filter(_is_hashable, aliases):
            if found := [node for node in self._aliases.get(alias, ()) if node in among]:
                return found
        return []

    @cached_property
    def _aliases(self) -> dict[object, list[str]]:
        """Nodes by the object that was called, by function, and by id without outer groups."""
        aliases = defaultdict(list)
        for node, call in self.calls.items():
            shorter = [node[dot + 1 :] for dot, letter in enumerate(node) if letter == "."]
            for alias in filter(_is_hashable, (id(call.origin), call.task.function, *shorter)):
                aliases[alias].append(node)
        return aliases

    def leading_to(self, targets: Collection[str]) -> Graph:
        """The targets and their ancestors, with the teardowns of the setups among them."""
        backwards = self.digraph.reverse(copy=False)
        kept: set[str] = set().union(*nx.bfs_layers(backwards, list(targets)))
        calls = {node: call for node, call in self.calls.items() if node in kept}
        for node in self.order:
            call = self.calls[node]
            if node not in calls and call.setups and all(setup in calls for setup in call.setups):
                # It must still wait for whatever is left of the work that it follows.
                calls[node] = teardown = copy.copy(call)
                teardown.upstream = self._nearest_ancestors(node, calls)
        return Graph(calls, self.output, self)

    def _nearest_ancestors(self, node: str, among: Collection[str]) -> list[str]:
        def onwards(at: str) -> Iterator[str]:
            return iter(self.calls[at].upstream if at == node or at not in among else ())

        return [up for _, up in nx.generic_bfs_edges(self.digraph, node, onwards) if up in among]


def waits_of(calls: Mapping[str, Call]) -> dict[str, list[str]]:
    """What each node waits for. A stream's stages start together, so its source waits for all."""
    waits = {node: call.upstream for node, call in calls.items()}
    sources: dict[str, str] = {}
    for node, call in calls.items():  # A feed is added before the stages that it feeds.
        if call.stage:
            source = sources[node] = sources.get(call.stage.feed or "", node)
            if awaited := call.awaited():
                waits[source] = list(dict.fromkeys([*waits[source], *awaited]))
    return waits


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
