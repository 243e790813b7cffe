"""Replays under another Python, through the command line, and in a notebook."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import networkx
import pytest

from flowkit import Store
from tests.support.forking import forked_python
from tests.support.kernel import jupyter_kernel
from tests.support.programs import ROOT, run

PIPELINE = """
from __future__ import annotations
import gc; gc.disable()  # Another Python compiles all that it imports, which takes long enough.
import abc, contextlib, dataclasses, enum, functools, logging, os, re, sys, typing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from flowkit import dag, node

WIDTH, HERE = 8, Path("data")
KINDS = frozenset({"a", "b", "c", date(2027, 1, 1)})
OTHERS = (Decimal("1.5"), re.compile("a+", re.I), datetime(2027, 1, 1, tzinfo=UTC), "\\U0001fae8")

class Colour(enum.StrEnum):
    RED = enum.auto()
    def shout(self): return self.upper()

class Point(typing.NamedTuple):
    x: int = 0

class Shape(typing.TypedDict):
    points: list[Point]

class Sized(typing.Protocol):
    def size(self) -> int: ...

class Base(abc.ABC, typing.Generic[typing.AnyStr]):
    @abc.abstractmethod
    def size(self): ...

@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Row(Base):
    colour: Colour = Colour.RED
    tags: tuple[str, ...] = dataclasses.field(default_factory=tuple)
    def size(self): return len(self.tags)
    def __str__(self): return f"{self.colour!r:>{WIDTH}}" "and" f"{1 + 1 = }{{}}"
    @classmethod
    def make(cls): return cls()

@contextlib.contextmanager
def opened():
    try:
        yield [n * WIDTH for n in range(3) if n]
    except* ValueError:
        raise
    finally:
        logging.getLogger(__name__).debug(__file__)

@node
async def first(rows, *, key=lambda row: row.size()):
    import json
    class Local:
        width = WIDTH
    with opened() as numbers:
        match numbers:
            case [a, *_] if (b := a) > 1: pass
    return str([Row.make(), Point(), Shape(points=[]), Sized, Local, HERE, KINDS, OTHERS])

@node(idempotent=False)
def post(row): return 1

@node
def last(*values):
    return 1 / int(os.environ["DIVISOR"])

@dag(store="store")
def etl():
    return last(first([Row(), KINDS, HERE]), post.expand(row=[Row(), Point(1), KINDS, HERE]))

if __name__ == "__main__":
    getattr(etl, sys.argv[1])()
    gc.freeze()
"""


def interpreter(version):
    found = [
        *Path.home().glob(f".pyenv/*/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ]
    for path in filter(None, found):
        if subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
            return path
    return pytest.skip(f"Python {version} is not installed")


def assert_only_the_last_node_ran(folder):
    newest = Store(folder / "store").runs()[0]
    assert newest.ok and [id for id, node in newest.nodes.items() if not node.reused] == ["last"]


@pytest.mark.parametrize(
    "version", [f"3.{minor}" for minor in (11, 12, 13, 14) if minor != sys.version_info.minor]
)
def test_another_python_sees_no_change(tmp_path, version):
    other = interpreter(version)
    (tmp_path / "etl.py").write_text(PIPELINE)
    forked_python("etl.py", "run", cwd=tmp_path, status=1, DIVISOR=0)
    # What a durable run needs of our packages is pure Python, so the other can borrow them.
    path = os.pathsep.join([str(ROOT), str(Path(networkx.__file__).parents[1])])
    run(other, "-B", "etl.py", "replay", cwd=tmp_path, DIVISOR=1, PYTHONPATH=path)
    assert_only_the_last_node_ran(tmp_path)


def test_the_command_line_sees_no_change_in_a_script(tmp_path):
    (tmp_path / "etl.py").write_text(PIPELINE)
    forked_python("etl.py", "run", cwd=tmp_path, status=1, DIVISOR=0)
    run(*Store(tmp_path / "store").runs()[0].replay_hint.split(), cwd=tmp_path, DIVISOR=1)
    assert_only_the_last_node_ran(tmp_path)


def test_a_notebook_replays_with_no_store(tmp_path):
    extract = """
        import math
        @node
        def extract(columns=["a"]):
            calls.append("extract")
            return math.floor(scale(3))
    """
    with jupyter_kernel(tmp_path) as kernel:
        kernel.run("from flowkit import dag, node\ncalls = []\nFACTOR = 2")
        kernel.run("def scale(n): return n * FACTOR")
        kernel.run(extract)
        kernel.run("@node\ndef load(n): return n / 0")
        kernel.run("@dag\ndef etl(): return extract >> load")
        assert "etl.replay(" in kernel.run("etl.run()", raises="RunFailed").traceback

        kernel.run("@node\ndef load(n): return n / 2")
        kernel.run(extract.replace("(3))", "(3))  # A comment."))
        assert kernel.run("print(etl.replay().output, calls)").text == "3.0 ['extract']\n"

        edits = ["FACTOR = 4", "def scale(n): return n", extract.replace('["a"]', '["b"]')]
        for edit in edits:
            kernel.run(edit)
            assert "extract completed" in kernel.run("etl.replay()", raises="ReplayError").traceback
            kernel.run("etl.replay(rerun=['extract'])")
    assert not (tmp_path / ".flowkit").exists()
