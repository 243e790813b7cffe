"""How a function uses its names, as far as a cache key must know."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any


def only_written(syntax: list[ast.AST]) -> set[str]:
    """The names mentioned only as in `calls.append(x)` or `calls += 1`, which tell it nothing."""
    mentions = Counter(node.id for node in syntax if type(node) is ast.Name)
    written = Counter(_written_by(node) for node in syntax if isinstance(node, ast.stmt))
    return {name for name, count in mentions.items() if written[name] == count}


def used_whole(syntax: list[ast.AST]) -> Iterator[str]:
    """The names, like `pkg.models`, with no further dot, so that any attribute may be read.

    What the function imports goes by its full name, whatever it is called there.
    """
    before_a_dot = {node.value for node in syntax if type(node) is ast.Attribute}
    imported: dict[str, str] = {}
    for node in syntax:
        if type(node) is ast.ImportFrom or type(node) is ast.Import:
            prefix = f"{module}." if (module := getattr(node, "module", None)) else ""
            imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in filterfalse(before_a_dot.__contains__, syntax):
        attributes = ""
        while type(node) is ast.Attribute:
            attributes, node = f".{node.attr}{attributes}", node.value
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
