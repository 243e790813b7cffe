"""What one function says: its source without comments or layout, and the names that it uses."""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import os
import re
import threading
import warnings
import weakref
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, filterfalse
from types import CodeType
from typing import Any

from flowkit.replay.fingerprints import uses
from flowkit.replay.fingerprints.digest import digest, hashed
from flowkit.replay.fingerprints.owners import Ownership, module_of

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_NO_MEANING = frozenset({"ctx", "kind", "type_comment"})
_IN_A_QUERY = re.compile(r"@(\w+)")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_POSTPONED = __future__.annotations.compiler_flag


@dataclass
class Text:
    """The facts of one code object, those of the functions nested in it included."""

    digest: str
    names: list[str]
    """The globals and attributes that it names."""
    globals: list[str]
    """Those that it names, and those that its strings may."""
    strings: frozenset[str]
    imports: list[str]
    """The modules that it imports when called. A relative one has its leading dots."""
    syntax: list[ast.AST]
    """The nodes of its definition that have a meaning; none if it has no source."""

    @cached_property
    def only_written(self) -> set[str]:
        return uses.only_written(self.syntax)

    @cached_property
    def used_whole(self) -> set[str]:
        return {*uses.used_whole(self.syntax), *_queried_by(self.strings)}


_lock = threading.Lock()
# By identity, since two code objects are equal even if their defaults were written differently.
_texts: dict[int, Text] = {}
_files: dict[tuple[str, int], _File] = {}


def text_of(code: CodeType) -> Text:
    if (text := _texts.get(id(code))) is None:
        with _lock:
            file = _file(code.co_filename, code.co_flags & _POSTPONED)
            definition = file.definition_of(code)
        codes = nested(code)
        names, strings = sorted({name for it in codes for name in it.co_names}), _strings_in(codes)
        queried = _queried_by(strings)
        if definition:
            inner: list[ast.AST] = []
            spelled = _spelled(definition, inner)
            bare = {node.id for node in inner if type(node) is ast.Name} & {*names}
            text = Text(spelled, names, sorted(bare | queried), strings, _imports(inner), inner)
        else:  # Any of its names may be a global or a module.
            text = Text(_bytecode(code), names, sorted({*names, *queried}), strings, names, [])
        _texts[id(code)] = text
        weakref.finalize(code, _texts.pop, id(code), None)
    return text


def _strings_in(codes: list[CodeType]) -> frozenset[str]:
    constants: list[Any] = [constant for code in codes for constant in code.co_consts]
    for constant in constants:
        constants += constant if type(constant) in (tuple, frozenset) else ()
    return frozenset(constant for constant in constants if type(constant) is str)


def _queried_by(strings: Iterable[str]) -> set[str]:
    """The variables that these may name, as in pandas' `query("x > @limit")`."""
    return set(_IN_A_QUERY.findall(" ".join(strings)))


def imported(name: str, package: str | None, names: Collection[str], own: Ownership) -> str | None:
    """A digest of the statements by which one of the user's modules defines these names.

    It takes in the modules that those import. All are read from disk: they may not be loaded yet.
    """
    found: dict[ast.stmt, None] = {}
    todo = [(name, package, frozenset(names))]
    done = set()
    for name, package, wanted in todo:
        module = module_of(name, package)
        if not (module and module.origin and own.has_file(module.origin)):
            continue
        if (module.name, wanted) not in done:
            done.add((module.name, wanted))
            with _lock:
                statements, used = _file(module.origin, 0).defining(wanted)
            found |= dict.fromkeys(statements)
            inner = [node for statement in statements for node in ast.walk(statement)]
            todo += [(further, module.parent, used) for further in _imports(inner)]
    return hashed(" ".join(_spelled(statement, []) for statement in found)) if done else None


def _imports(nodes: Iterable[ast.AST]) -> list[str]:
    modules: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:  # `import a.b` binds `a`.
                modules.update(accumulate(alias.name.split("."), "{}.{}".format))
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            prefix = f"{base}." if node.module else base
            # `from package import name` may name a module too.
            modules.update([base], (prefix + alias.name for alias in node.names))
    return sorted(modules)


def nested(code: CodeType) -> list[CodeType]:
    """The code, and that of all the functions within it."""
    codes = [code]
    for outer in codes:
        codes += [const for const in outer.co_consts if type(const) is CodeType]
    return codes


def _file(filename: str, flags: int) -> _File:
    linecache.checkcache(filename)
    lines = linecache.getlines(filename)
    if (file := _files.get((filename, flags))) is None or file.lines is not lines:
        file = _files[filename, flags] = _File(filename, lines, flags)
    return file


class _File:
    """A file or a notebook cell as it is now, which need not be as it was when imported."""

    def __init__(self, filename: str, lines: list[str], flags: int) -> None:
        self.lines = lines
        self._body: list[ast.stmt] = []
        self._ends: list[int] = []
        self._definitions: dict[int, list[_Definition]] = defaultdict(list)
        self._indexed: set[int] = set()
        self._compiled: dict[str, dict[CodeType, None]] = defaultdict(dict)
        try:
            # Python has already warned of whatever is odd in it.
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("".join(lines))
                self._compile(tree, filename, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except (SyntaxError, ValueError, RecursionError):
            return
        self._body = tree.body
        self._ends = [statement.end_lineno or 0 for statement in tree.body]

    def _compile(self, tree: ast.Module, filename: str, flags: int) -> None:
        # A notebook compiles each statement alone, and that gives other bytecode.
        whole = os.path.isfile(filename)
        for unit in [tree] if whole else [ast.Module([each], []) for each in tree.body]:
            for code in nested(compile(unit, filename, "exec", flags, dont_inherit=True)):
                self._compiled[code.co_qualname][code] = None

    @cached_property
    def _statements(self) -> dict[str, list[ast.stmt]]:
        statements = defaultdict(list)
        for statement in self._body:
            for name in _changed_by(statement):
                statements[name].append(statement)
        return statements

    def _definitions_at(self, line: int, name: str) -> list[_Definition]:
        """Only the statements that reach this line are searched, and each only once."""
        for position in range(bisect_left(self._ends, line), len(self._body)):
            if (first := _first_line(statement := self._body[position])) > line:
                break
            if first == line and isinstance(statement, _DEFINITIONS) and statement.name == name:
                return [statement]
            if position not in self._indexed:
                self._indexed.add(position)
                for node in ast.walk(statement):
                    if isinstance(node, _DEFINITIONS):
                        self._definitions[_first_line(node)].append(node)
        return [it for it in self._definitions[line] if getattr(it, "name", "<lambda>") == name]

    def defining(self, names: Collection[str]) -> tuple[list[ast.stmt], frozenset[str]]:
        """The top-level statements on which these names depend, and all the names in those."""
        found: dict[ast.stmt, None] = {}
        wanted, used = ["*", *sorted(names)], set(names)
        for name in wanted:
            for statement in self._statements.get(name, ()):
                found[statement] = None
                named = {word for node in ast.walk(statement) if (word := _name_in(node))}
                wanted += sorted(named - used)
                used |= named
        return list(found), frozenset(used)

    def definition_of(self, code: CodeType) -> _Definition | None:
        """The source that compiles to this very code, if the file still has it."""
        namesakes = self._compiled.get(code.co_qualname, {})
        if code not in namesakes:
            wanted = _bytecode(code) if namesakes else None
            if not (moved := [other for other in namesakes if _bytecode(other) == wanted]):
                return None
            code = moved[0]
        found = self._definitions_at(code.co_firstlineno, code.co_name)
        if len(found) > 1:
            found = [node for node in found if _encloses(node, code)]
        return found[-1] if found else None


def _first_line(node: ast.stmt | ast.Lambda) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return (decorators[0] if decorators else node).lineno


def _name_in(node: ast.AST) -> str | None:
    if isinstance(node, ast.alias):
        return node.name
    return getattr(node, "id", getattr(node, "attr", None))


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    """The globals that it binds, or may change in place, as `RATES.update(...)` does."""
    todo: list[ast.AST] = [statement]
    for node in todo:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            target: Any = node
            while inner := getattr(target, "func", None) or getattr(target, "value", None):
                target = inner
            if isinstance(target, ast.Name):
                yield target.id
            todo += getattr(node, "elts", ())
        else:
            todo += ast.iter_child_nodes(node)


def _encloses(node: _Definition, code: CodeType) -> bool:
    """Tells the lambdas of one line apart. Of those that pass, the innermost is the one."""
    body: Any = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return any(
        start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in code.co_positions()
        if line and last_column
    )


def _spelled(root: ast.AST, met: list[ast.AST]) -> str:
    """A digest of the tree. `ast.dump` and `ast.unparse` differ from one Python to the next.

    `met` gains the nodes that count, but for constants.
    """
    words: list[str] = []
    todo: list[Any] = [root]
    while todo:
        part = todo.pop()
        kind = type(part)
        if kind is str:
            words.append(part)
        elif kind is list:
            kept = list(filterfalse(_is_remark, part))
            words.append(str(len(kept)))
            todo += kept
        elif kind is ast.Constant:
            words.append(hex(part.value) if type(part.value) is int else ascii(part.value))
        elif kind is ast.JoinedStr:
            todo += ["f-string", list(_pieces(part))]
        elif isinstance(part, ast.AST):
            met.append(part)
            words.append(kind.__name__)
            for name in _meaningful(part._fields, part is root):
                if (value := getattr(part, name, None)) is not None and value != []:
                    todo += value, name
        else:
            words.append(str(part))
    return hashed("\0".join(words))


@cache
def _meaningful(fields: tuple[str, ...], is_root: bool) -> list[str]:
    # A node's decorator holds its policies. What the user's own decorators do is in their code.
    left_out = _NO_MEANING | {"decorator_list", "name"} if is_root else _NO_MEANING
    return [name for name in fields if name not in left_out]


def _is_remark(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _pieces(node: ast.JoinedStr) -> Iterator[ast.expr]:
    """Versions differ in where they split an f-string's text, and in the empty pieces."""
    text = ""
    for piece in node.values:
        if isinstance(piece, ast.Constant):
            text += str(piece.value)
        else:
            yield from (ast.Constant(text), piece)
            text = ""
    yield ast.Constant(text)


def _bytecode(code: CodeType) -> str:
    """Stands in where there is no source. It holds for this version of Python only."""
    steps: list[dis.Instruction] = []
    place = {}
    for step in dis.get_instructions(code):
        place[step.offset] = len(steps)
        if step.opname not in ("NOP", "EXTENDED_ARG"):  # They come and go with the layout.
            steps.append(step)
    words: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for step in steps:
        value = place.get(step.argval) if step.opcode in _JUMPS else step.argval
        if step.opcode in dis.hasconst and step.arg is not None:
            value = code.co_consts[step.arg]
        words += [step.opname, _bytecode(value) if type(value) is CodeType else value]
    return digest(words)
