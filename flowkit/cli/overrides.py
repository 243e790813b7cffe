"""Finds the `override` calls that loading a file does not show, by reading its source.

A run keeps its store and targets, and no other option. So if a script ran a copy of a DAG with,
say, `concurrency=1`, a replay of the DAG itself would silently go without that.
"""

import ast
from collections.abc import Collection, Iterator

_HARMLESS = {"store", "targets", "progress"}


def unseen_overrides(code: bytes, names: Collection[str]) -> dict[str, int]:
    """The options that such calls give the DAG of these names, each with its line."""
    lines: dict[str, int] = {}
    for call in _calls(ast.parse(code)):
        options: set[str] = set()
        subject = call
        while isinstance(subject, ast.Call) and isinstance(subject.func, ast.Attribute):
            if subject.func.attr == "override":
                options |= {keyword.arg or "its options" for keyword in subject.keywords}
            subject = subject.func.value
        # A copy with an id of its own makes no run with this DAG's.
        if "id" not in options and isinstance(subject, ast.Name) and subject.id in names:
            lines |= dict.fromkeys(options - _HARMLESS, call.lineno)
    return lines


def _calls(module: ast.Module) -> Iterator[ast.expr]:
    """Those in functions and under an `if`, like that of `__main__`."""
    for statement in module.body:
        if isinstance(statement, ast.If | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from (part for part in ast.walk(statement) if isinstance(part, ast.Call))
