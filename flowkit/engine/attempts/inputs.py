"""Turns a job's wired arguments into the values that its function is called with."""

from __future__ import annotations

import math
from typing import Any

from flowkit.model.arguments import Lookup, Ref, fill
from flowkit.model.graph import Call
from flowkit.model.isolation import Inputs, label_of
from flowkit.model.sharing import Sharing
from flowkit.model.values import ABSENT, peek
from flowkit.scheduler.operators import Reduce
from flowkit.scheduler.stages import Element

Arguments = tuple[list[Any], dict[str, Any]]


def arguments(call: Call, lookup: Lookup) -> Arguments:
    """An input that has no value is its parameter's default, else `None`."""
    args: list[Any] = []
    for template in call.args:
        whole = type(template) is Ref and not template.path
        value = lookup(template.node) if whole else fill(template, lookup, ABSENT)
        if value is ABSENT:
            parameters = call.task.parameters
            value = parameters.defaults.get(parameters.name_at(len(args)))
        args.append(value)
    kwargs: dict[str, Any] = {}
    if not call.kwargs:
        return args, kwargs
    for name, template in call.kwargs.items():
        value = fill(template, lookup, ABSENT)
        kwargs[name] = call.task.parameters.defaults.get(name) if value is ABSENT else value
    return args, kwargs


def isolated(call: Call, given: Arguments, inputs: Inputs) -> Arguments:
    """The arguments as one attempt gets them."""
    args, kwargs = given
    name_at = call.task.parameters.name_at
    return (
        [inputs.take(name_at(position), value) for position, value in enumerate(args)],
        {name: inputs.take(name, value) for name, value in kwargs.items()},
    )


class StageArguments:
    """Of a stage's calls: those that were fixed for all, and the element."""

    def __init__(self, call: Call, lookup: Lookup, *, is_durable: bool) -> None:
        assert call.stage is not None
        self.fixed = args, _ = arguments(call, lookup)
        self._is_source = call.stage.feed is None
        self._keyword = keyword = call.stage.keyword
        passing = [*map(call.task.parameters.name_at, range(len(args) + (not keyword)))]
        passing += [keyword] if keyword else []
        # A stored result cannot await a check of what was shared, and a kill may come before that.
        readers = 0 if is_durable else math.inf
        self.sharing = Sharing(readers, () if self._is_source else set(map(label_of, passing)))

    def arguments(self, element: Element) -> Arguments:
        if self._is_source:
            return self.fixed
        (args, kwargs), stage, value = self.fixed, element.stage, peek(element.input)
        if type(stage) is Reduce and stage.so_far is not ABSENT:
            args = [peek(stage.so_far)]
        if self._keyword:
            return args, {**kwargs, self._keyword: value}
        return [*args, value], kwargs
