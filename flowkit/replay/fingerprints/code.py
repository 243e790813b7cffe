"""The fingerprints of a graph's calls.

A node's own source and its plain arguments are fixed, and go into its `NodeInfo`. All else that
it depends on is a variable, which a run may change itself: those go into `GraphVariables`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from flowkit.model.arguments import Ref
from flowkit.model.graph import Call, Graph
from flowkit.model.journal import NodeInfo
from flowkit.model.task import Task
from flowkit.replay.fingerprints.bindings import Bindings, vars_of
from flowkit.replay.fingerprints.digest import Digester, hashed
from flowkit.replay.fingerprints.items import ItemDigester
from flowkit.replay.fingerprints.owners import Ownership
from flowkit.replay.fingerprints.source import text_of
from flowkit.replay.fingerprints.values import Reading, Skimming
from flowkit.replay.fingerprints.variables import (
    ARGUMENT,
    CODE,
    FILE,
    Group,
    Named,
    Readings,
    Variable,
    VariableReader,
    file_variable,
)

VERSION = "2."
"""Begins each digest of code. One without it was made in another way, and says nothing."""


class Fingerprints:
    """Making one is cheap. Each method does its own work, perhaps much later."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # The whole graph, so that what `targets` leave out can be compared later.
        self.calls = graph.whole.calls
        self.own = Ownership(next(iter(self.calls.values())).code.co_filename if self.calls else "")

    def shape(self) -> dict[str, NodeInfo]:
        shape, code = self.graph.shape(), dict[Task, str]()
        for node, info in shape.items():
            task = self.calls[node].task
            if task not in code:
                code[task] = VERSION + self.source(task)
            info.code, info.arguments = code[task], self._arguments[node][0]
            info.sources = self.sources[node][0] if info.mapped else ""
        return shape

    def bindings(self) -> Bindings:
        tasks = {call.task for call in self.calls.values()}
        return Bindings([task.code() for task in tasks], self.own)

    def variables(
        self, bindings: Bindings | None = None, inherited: Readings | None = None
    ) -> GraphVariables:
        reader = VariableReader(self.own, bindings or Bindings((), self.own), inherited or {})
        code: dict[Task, Group] = {}
        groups = {}
        for node, call in self.calls.items():
            if call.task not in code:
                code[call.task] = self._group(call.task, reader)
            groups[node] = [code[call.task]]
            if given := self._arguments[node][1]:
                groups[node].append(reader.group(given))
        files = {node: list(map(file_variable, by.paths)) for node, (_, by) in self.sources.items()}
        # Anew, since a node may change an object among its items, as fitting a model does.
        lists = {
            node: ItemDigester().of(self.calls[node].expand)
            for node, (_, by) in self.sources.items()
            if by.has_objects
        }
        return GraphVariables(groups, list(reader.shared.values()), files, lists, reader.readings)

    def skim(self, bindings: Bindings | None) -> Readings:
        """Reaches what the nodes name and are given, with no digest of a table or an item."""
        reader = VariableReader(self.own, bindings or Bindings((), self.own), {}, Skimming)
        for task in {call.task for call in self.calls.values()}:
            self._group(task, reader)
        given = (pair for call in self.calls.values() for pair in arguments_of(call).items())
        reader.group([(ARGUMENT, name, value) for name, value in given if type(value) is not Ref])
        return reader.readings

    @cached_property
    def sources(self) -> dict[str, tuple[str, ItemDigester]]:
        """Each mapped node's digest, which is the same only if its items have the same keys."""
        mapped = [(call, ItemDigester()) for call in self.calls.values() if call.expand]
        return {call.id: (by.of(call.expand), by) for call, by in mapped}

    @cached_property
    def _arguments(self) -> dict[str, tuple[str, Named]]:
        """Each node's digest of them, and those that hold more than it shows."""
        known: dict[int, tuple[str, bool, Any]] = {}  # One large value may be given to all.
        found: dict[str, tuple[str, Named]] = {}
        for node, call in self.calls.items():
            arguments = arguments_of(call)
            words, deeper = list(arguments)[len(call.args) :], []
            for name, value in arguments.items():
                if type(value) is Ref and not value.path:
                    words.append(f"<{value.node}")
                    continue
                if id(value) not in known:
                    word = (by := Digester()).of(value)
                    has_more = by.unseen or by.paths or any(map(self.own.has_class, by.classes))
                    known[id(value)] = word, bool(has_more), value
                words.append(known[id(value)][0])
                if known[id(value)][1]:
                    deeper.append((ARGUMENT, name, value))
            found[node] = hashed("\0".join(words)) if words else "", deeper
        return found

    def source(self, task: Task) -> str:
        if function := self._function(task):
            return text_of(function.__code__).digest
        return Reading(self._root(task), self.own, given=False).code

    def _group(self, task: Task, reader: VariableReader) -> Group:
        if function := self._function(task):  # It is no variable: its source says all of it.
            return reader.group_of_function(function)
        return reader.group([(CODE, "code", self._root(task))])

    def _function(self, task: Task) -> FunctionType | None:
        """The task's code, if that is simply one of the user's functions."""
        code = task.code()
        return code if type(code) is FunctionType and self.own.has_function(code) else None

    def _root(self, task: Task) -> Any:
        code: Any = task.code()
        if callable(code) and self.own.has_class(type(code)) and not isinstance(code, type):
            return MethodType(type(code).__call__, code), vars_of(code).get("__wrapped__")
        return code


def arguments_of(call: Call) -> dict[str, Any]:
    """As a replay compares them, by position and then by keyword."""
    arguments = {f"#{at}": value for at, value in enumerate(call.args, 1)}
    if kwargs := call.task.comparable(call.kwargs):
        arguments.update(sorted(kwargs.items()))
    return arguments


@dataclass
class GraphVariables:
    """Every variable that a graph's nodes depend on, at one moment."""

    nodes: Mapping[str, list[Group]]
    shared: list[Group]
    item_files: Mapping[str, list[Variable]]
    """Those named in the lists that each mapped node expands over."""
    lists: Mapping[str, str]
    """By mapped node, the digest of those lists, if they hold objects."""
    readings: Readings

    def labelled(self) -> Iterator[tuple[str, Group | None, str | None, Variable]]:
        """Each with its label, its group, and its node if that group is not shared."""
        for node, groups in self.nodes.items():
            for group in groups:
                for variable in group.variables:
                    yield label_of(variable, node), group, node, variable
        for group in self.shared:
            for variable in group.variables:
                yield label_of(variable, group.place), group, None, variable
        for node, files in self.item_files.items():
            yield from ((label_of(file, ""), None, node, file) for file in files)

    @cached_property
    def digests(self) -> dict[str, str]:
        """By label. Namesakes in copies of one function share theirs, and so count together."""
        found: dict[str, set[str]] = {}
        for label, _, _, variable in self.labelled():
            found.setdefault(label, set()).add(variable.digest)
        lists = {list_label(node): digest for node, digest in self.lists.items()}
        return {label: _joined(digests) for label, digests in found.items()} | lists


def list_label(node: str) -> str:
    return f"list {node}"


def label_of(variable: Variable, owner: str) -> str:
    kind, name, place = variable[:3]
    return f"{kind} {name}" if kind is FILE else f"{kind} {name} {place} {owner}"


def _joined(digests: set[str]) -> str:
    if len(digests) == 1:
        return digests.pop()
    data, code = zip(*(digest.split(":") for digest in digests), strict=True)
    return f"{hashed(' '.join(sorted(set(data))))}:{hashed(' '.join(sorted(set(code))))}"
