"""How a function uses its names, as far as a cache key must know."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse
from types import CodeType
from typing import Any

from flowkit.replay.fingerprints.source import nested, text_of

_IN_A_QUERY = re.compile(r"@(\w+)")


@dataclass(frozen=True, slots=True)
class Uses:
    only_written: frozenset[str]
    """Mentioned only as in `calls.append(x)` or `calls += 1`, which tell the function nothing."""
    whole: frozenset[str]
    """The names, like `pkg.models`, that it uses with no further dot. Any attribute may be read."""
    texts: frozenset[str]
    """Its string constants."""
    queried: frozenset[str]
    """The variables that those may name, as in pandas' `query("x > @limit")`."""


def uses_of(code: CodeType) -> Uses:
    text = text_of(code)
    if text.uses is None:
        text.uses = _find(code, text.syntax)
    uses: Uses = text.uses
    return uses


def _find(code: CodeType, syntax: list[ast.AST]) -> Uses:
    mentions: list[str] = []
    written: list[str] = []
    for node in syntax:
        if type(node) is ast.Name:
            mentions.append(node.id)
        elif isinstance(node, ast.stmt) and (name := _written_by(node)):
            written.append(name)
    constants: list[Any] = [constant for part in nested(code) for constant in part.co_consts]
    for constant in constants:
        constants += constant if type(constant) in (tuple, frozenset) else ()
    texts = frozenset(constant for constant in constants if type(constant) is str)
    queried = frozenset(name for text in texts for name in _IN_A_QUERY.findall(text))
    only_written = frozenset(written).difference(Counter(mentions) - Counter(written))
    return Uses(only_written, queried.union(_used_whole(syntax)), texts, queried)


def _used_whole(syntax: list[ast.AST]) -> Iterator[str]:
    """What the function imports goes by its full name, whatever it is called there."""
    before_a_dot = {node.value for node in syntax if type(node) is ast.Attribute}
    imported = {}
    for node in syntax:
        if type(node) is ast.ImportFrom or type(node) is ast.Import:
            prefix = f"{module}." if (module := getattr(node, "module", None)) else ""
            imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in filterfalse(before_a_dot.__contains__, syntax):
        attributes = ""
        while type(node) is ast.Attribute:
            node, attributes = node.value, f".{node.attr}{attributes}"
        if type(node) is ast.Name:
            yield imported.get(node.id, node.id) + attributes


def _written_by(statement: ast.AST) -> str | None:
    target: Any = None
    if type(statement) is ast.AugAssign:
        target = statement.target
    elif type(statement) is ast.Assign and len(statement.targets) == 1:
        target = statement.targets[0]
    elif type(statement) is ast.Expr and type(statement.value) is ast.Call:
        method = statement.value.func
        target = method.value if type(method) is ast.Attribute else None
        return target.id if type(target) is ast.Name else None
    target = target.value if type(target) is ast.Subscript else target
    return target.id if type(target) is ast.Name else None
