"""What names in the user's code are bound to. Nothing here looks inside a value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from flowkit.model.pipeline import Pipeline
from flowkit.model.task import Task
from flowkit.replay.fingerprints.digest import LITERALS
from flowkit.replay.fingerprints.owners import Ownership
from flowkit.replay.fingerprints.source import nested


class Bindings:
    """The globals and closures that some code can reach, as they were bound at one moment.

    A notebook may rebind any name before a replay. Whatever was not noted is read as it is now.
    """

    def __init__(self, roots: Iterable[Any], own: Ownership) -> None:
        self._closures: dict[FunctionType, dict[str, Any]] = {}
        self._names: dict[int, dict[str, Any]] = {}
        self._reached: dict[int, Any] = {}
        todo = list(roots)
        for value in todo:
            kind = type(value)
            if kind in LITERALS or id(value) in self._reached:
                continue
            self._reached[id(value)] = value
            if kind is FunctionType:
                if own.has_function(value):
                    self._note(value, todo, own)
            elif issubclass(kind, type):
                if own.has_class(value):
                    todo += [member for member in vars(value).values() if callable(member)]
            elif (code := code_of_node(value)) is not None:
                todo.append(code)

    def _note(self, function: FunctionType, todo: list[Any], own: Ownership) -> None:
        code = function.__code__
        names = code.co_names
        if CodeType in map(type, code.co_consts):
            names = tuple(name for part in nested(code) for name in part.co_names)
        if function.__closure__:
            self._closures[function] = cells = closure_of(function)
            todo += cells.values()
        namespaces = [function.__globals__] if names else []
        for namespace in namespaces:
            for name in names:
                if name in namespace:
                    value = self._names.setdefault(id(namespace), {})[name] = namespace[name]
                    todo.append(value)
                    is_own = type(value) is ModuleType and own.has_module(value)
                    if is_own and all(vars(value) is not other for other in namespaces):
                        namespaces.append(vars(value))

    def reaches(self, value: Any) -> bool:
        return id(value) in self._reached

    def closure(self, function: FunctionType) -> Mapping[str, Any]:
        return self._closures.get(function) or closure_of(function)

    def among(self, namespace: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """The values of those of these names that the namespace has."""
        noted = self._names.get(id(namespace), {})
        return {
            name: noted[name] if name in noted else namespace[name]
            for name in names
            if name in noted or name in namespace
        }


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Nothing is assigned to it yet.
            values[name] = cell.cell_contents
    return values


def defaults_of(function: FunctionType) -> dict[str, Any]:
    if not (defaults := function.__defaults__):
        return dict(function.__kwdefaults__ or ())
    code = function.__code__
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    return dict(zip(names, defaults, strict=False)) | (function.__kwdefaults__ or {})


def vars_of(value: Any) -> Mapping[str, Any]:
    """An object's `__dict__`, without running any of its code."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except Exception:  # It has none, or it is a proxy.
        return {}


def code_of_node(value: Any) -> Any:
    """The code of a node or a DAG; `None` for anything else."""
    if issubclass(type(value), Pipeline):
        return value.body or ()
    return task.code() if (task := task_in(value)) else None


def task_in(value: Any) -> Task | None:
    task: Any = vars_of(value).get("task")
    return task if issubclass(type(task), Task) else None
