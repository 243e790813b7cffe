"""What a line of runs has done, read from the newest of them.

A run's journal is whole: it also keeps, on a shelf, the nodes and items that its own graph left
out, since a later replay may bring them back.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from flowkit.model.journal import Awaiting, Carried, Journal, NodeEntry, NodeInfo
from flowkit.model.noderun import NodeRun
from flowkit.model.record import RunRecord, by_node
from flowkit.model.stagerun import StageRun
from flowkit.model.status import BLOCKED, CANCELLED, COMPLETED
from flowkit.replay.plan import Verdict
from flowkit.scheduler.prior import PriorState

_DROPPED = "[*]"
"""After a mapped node's id, names its shelf of items. No node's id has a bracket."""


def is_finished(prior: PriorState) -> bool:
    """In a suspended run, only the nodes that have not ended read as cancelled."""
    return prior.status.ended and prior.status is not CANCELLED


class History:
    """`newest` gives the last replay of a child run."""

    def __init__(self, run: RunRecord, newest: Callable[[Journal], Journal]) -> None:
        self._journal = run.journal
        self._newest = newest
        self._unsafe_children: dict[str, bool] = {}
        self.infos: dict[str, NodeInfo] = dict(run.journal.fingerprints())
        self.priors: dict[str, PriorState] = {}
        self._items: dict[str, dict[str, PriorState]] = {}
        run_id, nodes = run.id, run.nodes
        for node, record in nodes.items():
            self.priors[node] = PriorState.of(record, run_id)
        self._end_refreshes(nodes)
        self._find_answers(run)
        for node, record in _shelved(run, nodes):
            prior = PriorState.of(record, run_id)
            if node.endswith(_DROPPED):
                self._items[record.info.id] = prior.by_key()
            else:
                self.infos[node], self.priors[node] = record.info, prior

    def is_spent(self, info: NodeInfo, prior: PriorState) -> bool:
        """Whether this node or item, or a child run of it, did what may not be repeated unasked."""
        if info.is_guarded or info.kind != "child":
            return info.is_guarded and prior.has_acted()
        # Nothing is known of the nodes of a child that was assumed done.
        return any(
            self._is_child_unsafe(part.child)
            if part.child
            else part.status is COMPLETED and not (info.mapped and part.items)
            for part in (prior.parts() if prior.stage else [prior, *prior.items])
        )

    def is_unsafe(self) -> bool:
        return any(self.is_spent(self.infos[node], prior) for node, prior in self.priors.items())

    def _is_child_unsafe(self, run_id: str) -> bool:
        if run_id not in self._unsafe_children:
            child = RunRecord(self._newest(self._journal.child(run_id)))
            self._unsafe_children[run_id] = History(child, self._newest).is_unsafe()
        return self._unsafe_children[run_id]

    def _find_answers(self, run: RunRecord) -> None:
        """A signal counts from when it was accepted, even if the run never got to take it."""
        signals = [record for record in run.nodes.values() if record.info.signal]
        sent = run.journal.answers() if signals else {}
        for record in signals:
            question = awaiting.question if (awaiting := record.last(Awaiting)) else ""
            self.priors[record.id].answer = record.answer or sent.get((record.id, question))

    def _end_refreshes(self, nodes: Mapping[str, NodeRun]) -> None:
        """A trigger rule may have let a node go on without the value that was to be fetched."""
        for record in nodes.values():
            for upstream in record.info.upstream:
                prior = self.priors.get(upstream)
                if prior and prior.refresh and record.status not in (BLOCKED, CANCELLED):
                    prior.refresh = record.reused

    def shelve_nodes(
        self, verdicts: Mapping[str, Verdict], edited: Collection[str]
    ) -> Iterator[tuple[str, PriorState]]:
        """The nodes that have no verdict, as a new run's journal should keep them."""
        invalid = {node for node, verdict in verdicts.items() if verdict.invalidates}
        for node, prior in self.priors.items():
            if node not in verdicts:
                info = self.infos[node]
                if node in edited:  # The new run's notes will no longer show that.
                    info = replace(info, code=f"{info.code} edited")
                stale = prior.stale or not invalid.isdisjoint(info.upstream)
                if stale:
                    invalid.add(node)
                yield node, replace(prior, info=info, stale=stale)
                if node in self._items:
                    yield _shelf(info, self._items[node])

    def shelve_items(self, info: NodeInfo, resumed: PriorState) -> Iterator[tuple[str, PriorState]]:
        """The items that have acted, if the new run's list may lack some of them.

        Those that earlier lists dropped become the `spare` ones of `resumed`.
        """
        items = dict(self._items.get(info.id, ()))
        if items or not (resumed.same_items or resumed.status.ended):
            current = resumed.by_key()
            resumed.spare = {key: prior for key, prior in items.items() if key not in current}
            acted = {key: prior for key, prior in current.items() if prior.has_acted()}
            items = {**resumed.spare, **acted}
        if items:
            yield _shelf(info, items)


def _shelf(info: NodeInfo, items: Mapping[str, PriorState]) -> tuple[str, PriorState]:
    return info.id + _DROPPED, PriorState(info=info, keys=list(items), items=list(items.values()))


def _shelved(run: RunRecord, nodes: Mapping[str, NodeRun]) -> Iterator[tuple[str, NodeRun]]:
    shelved = [e for e in run.journal.entries() if isinstance(e, NodeEntry) and e.node not in nodes]
    own, items = by_node(shelved)
    infos = {e.node: NodeInfo(*e.info) for e in shelved if type(e) is Carried and e.info}
    for node, info in infos.items():
        if info.stage:
            yield node, StageRun(info, own[node], True, items[node].copy)
        else:
            yield node, NodeRun(info, own[node], True, items[node])
