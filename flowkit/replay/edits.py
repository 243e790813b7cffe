"""Compares a graph's variables with those that an earlier run noted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from flowkit.model.arguments import Ref
from flowkit.model.data import is_secret
from flowkit.model.journal import Notes
from flowkit.replay.cases import ARGUMENTS, Edit
from flowkit.replay.fingerprints.bindings import Bindings
from flowkit.replay.fingerprints.code import Fingerprints, GraphVariables, arguments_of, list_label
from flowkit.replay.fingerprints.digest import LITERALS, Digester, digest
from flowkit.replay.fingerprints.notes import made_label
from flowkit.replay.fingerprints.variables import (
    ARGUMENT,
    CLASS,
    CODE,
    DEFAULT,
    FILE,
    IMPORT,
    VARIABLE,
    Group,
    Variable,
)
from flowkit.scheduler.choices import Scope

_HIDDEN = Edit("object, which cannot be compared, may have", is_data=True)


class Comparison:
    """Making one compares them.

    Args:
        crashed: The run noted no end, so it may itself have written any file.
        outside: What the DAG's body did not make, nor get from a parameter that has changed.
        changed_by_runs: The labels of what the DAG's other runs are known to change.
    """

    def __init__(
        self,
        fingerprints: Fingerprints,
        variables: GraphVariables,
        notes: Notes,
        scope: Scope,
        *,
        crashed: bool,
        outside: Bindings,
        changed_by_runs: Callable[[], Collection[str]],
    ) -> None:
        self._calls = fingerprints.calls
        self._source = fingerprints.source
        self._variables = variables
        self._notes = notes
        self._scope = scope
        self._crashed = crashed
        self._outside = outside
        self._changed_by_runs = changed_by_runs
        self.edits: dict[str, Edit] = {}
        self.item_files: dict[str, set[Path]] = defaultdict(set)
        """For each mapped node, the edited files among its items."""
        self.steady = self._compare()
        """What was found unedited, by name and by identity, for a child's comparison."""

    def _compare(self) -> frozenset[str | int]:
        steady: set[str | int] = set()
        unsteady: set[str | int] = set()
        shared: dict[Group, Edit] = {}
        for label, group, node, variable in self._variables.labelled():
            edit = self._edit(label, node, variable)
            if edit or label in self._notes.start or label in self._notes.end:
                (unsteady if edit else steady).update(_marks(variable))
            if edit and node and group is None:
                self.item_files[node].add(variable.value)
            elif edit and node:
                self._blame(node, edit)
            elif edit and group:
                shared[group] = max(edit, shared.get(group, edit), key=_weight)
        if shared:
            self._spread(shared)
        if self._scope.new_arguments:
            self._blame_hidden()
        return frozenset(steady - unsteady) | (self._scope.steady or frozenset())

    def has_same_list(self, node: str) -> bool:
        """Whether a mapped node's objects are as the run found them, or as it left them."""
        noted = [notes.get(list_label(node)) for notes in (self._notes.start, self._notes.end)]
        return self._variables.lists.get(node, "") in noted

    def _edit(self, label: str, node: str | None, variable: Variable) -> Edit | None:
        start, now = self._notes.start, self._variables.digests[label]
        noted = [notes[label] for notes in (start, self._notes.end) if label in notes]
        if not noted or now in noted or now == start.get(made_label(node or "", variable.name)):
            return None
        has_same_data = now.partition(":")[0] in [each.partition(":")[0] for each in noted]
        if has_same_data or variable.kind is IMPORT:
            return Edit("code has")
        if self._is_steady(variable, node):
            return None
        if variable.kind is FILE:  # One that is gone leaves what was made of it as true as it was.
            return Edit(f"file {variable.value} has", True) if now and not self._crashed else None
        if label in self._changed_by_runs():
            return None
        if variable.kind is ARGUMENT:
            return Edit(ARGUMENTS, True, True)
        # A new parameter that reaches the code through a closure is an argument in all but name.
        is_argument = self._scope.new_params and node is not None
        is_code = variable.kind in (CODE, CLASS) or variable.name.startswith("__")
        return Edit("code has" if is_code else f"variable {variable.name} has", True, is_argument)

    def _is_steady(self, variable: Variable, node: str | None) -> bool:
        """A child's notes miss what the rest of the run changed, so its parent's verdict holds."""
        steady = self._scope.steady or frozenset()
        is_local = node is not None and variable.kind in (VARIABLE, DEFAULT)
        if self._scope.new_arguments and is_local:
            return self._outside.reaches(variable.value) and variable.name in steady
        return not steady.isdisjoint(_marks(variable))

    def _blame(self, node: str, edit: Edit) -> None:
        self.edits[node] = max(self.edits.get(node, edit), edit, key=_weight)

    def _spread(self, edited: Mapping[Group, Edit]) -> None:
        """A child's own replay compares its nodes, so what only they use is not its edit."""
        users = defaultdict(list)
        for group in self._variables.shared:
            for used in group.uses:
                users[used].append(group)
        for is_child in (False, True):
            reached: dict[Group, Edit] = {}
            for first, edit in sorted(edited.items(), key=lambda e: _weight(e[1]), reverse=True):
                todo = [first]
                for group in todo:
                    if group not in reached and not (is_child and group.is_node):
                        reached[group] = edit
                        todo += users[group]
            for node, groups in self._variables.nodes.items():
                if self._calls[node].task.is_child == is_child:
                    for used in (used for group in groups for used in group.uses):
                        if used in reached:
                            self._blame(node, reached[used])

    def _blame_hidden(self) -> None:
        """The body may have made a connection, say, of the parameter that has changed."""
        for node in self._variables.nodes:
            for holder, unseen in self._unseen(node):
                known = map(self._outside.reaches, (holder, unseen))
                if not (any(known) or is_secret(unseen) or self._calls[node].task.is_child):
                    self._blame(node, _HIDDEN)

    def _unseen(self, node: str) -> list[tuple[Any, Any]]:
        return [pair for group in self._variables.nodes[node] for pair in group.unseen]

    def is_partly_hidden(self, node: str) -> bool:
        """Whether it, or a node whose value reaches it, has an object that cannot be seen."""
        todo, seen = [node], {node}
        for each in todo:
            todo += (sources := set(self._calls[each].inputs()) - seen)
            seen |= sources
        return any(map(self._unseen, todo))

    def look_alikes(self, order: Iterable[str], among: Collection[str]) -> list[list[str]]:
        """The sets of these calls that differ only in objects whose content cannot be seen."""
        likeness = _Likeness()
        hidden: dict[str, str] = {}
        sets = defaultdict(list)
        for node in order:
            call, groups = self._calls[node], self._variables.nodes[node]
            variables = [variable.digest for group in groups for variable in group.variables]
            values = [*arguments_of(call).values(), call.expand]
            likeness.nodes[node] = digest(
                [self._source(call.task), variables, *map(likeness.once, values)]
            )
            objects = [id(unseen) for _, unseen in self._unseen(node)]
            hidden[node] = digest([objects, [hidden.get(source) for source in call.inputs()]])
            if node in among:
                sets[likeness.nodes[node]].append(node)
        return [nodes for nodes in sets.values() if len({hidden[node] for node in nodes}) > 1]


class _Likeness(Digester):
    """An upstream counts by what it is like, not by its id, which may be only its position."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[str, str] = {}
        self._known: dict[int, tuple[str, Any]] = {}

    def source_of(self, ref: Ref) -> str:
        return self.nodes.get(ref.node, "")

    def once(self, value: Any) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = self.of(value), value
        return self._known[id(value)][0]


def _marks(variable: Variable) -> list[str | int]:
    identity: list[str | int] = [] if type(variable.value) in LITERALS else [id(variable.value)]
    return identity if variable.kind in (ARGUMENT, CODE) else [variable.name, *identity]


def _weight(edit: Edit) -> tuple[bool, bool]:
    return edit.new_arguments, edit.is_data
