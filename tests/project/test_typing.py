"""What users' type checkers make of code that uses flowkit."""

import json
import os
import re
import shutil
import sys

import pytest

from tests.support.programs import ROOT, python

USES = """\
from flowkit import Retry, dag, node
from flowkit.http import Api

@node
def extract(count: int) -> list[int]:
    return list(range(count))

@node(retry=Retry(max_attempts=3))
async def load(rows: list[int]) -> int:
    return len(rows)

@dag
def nightly() -> None:
    load(extract(3))
    extract(3) >> [load, load.override(id="again")]
    extract("three")  # wrong
    load(["one"])  # wrong
    extract(cuont=3)  # wrong
    extract(3, 4)  # wrong

Retry(max_attempts="3")  # wrong
node(timeout="soon")  # wrong
nightly.override(concurrency="many")  # wrong
Api("http://localhost").get("/", parse="xml")  # wrong
"""


# flowkit itself is checked elsewhere, and no type of these slow packages reaches its users.
MYPY_SETTINGS = """
[mypy]
check_untyped_defs = true
follow_imports = silent
cache_dir = {nowhere}
[mypy-{skipped}]
follow_imports = skip
follow_imports_for_stubs = true
""".format(
    nowhere=os.devnull,
    skipped=",".join(
        f"{name}.*" for name in ("sqlalchemy", "psycopg", "rich", "jinja2", "networkx", "numpy")
    ),
)


def mypy(folder):
    (folder / "mypy.ini").write_text(MYPY_SETTINGS)
    done = python("-m", "mypy", ".", cwd=folder, status=None, MYPYPATH=ROOT)
    return re.findall(r"^(.+?):(\d+): error: (.*)", done.stdout, re.MULTILINE)


def pyright(folder):
    settings = {"reportUnusedExpression": False, "extraPaths": [str(ROOT)]}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    arguments = "--outputjson", "--pythonpath", sys.executable
    done = python("-m", "pyright", *arguments, cwd=folder, status=None)
    return [
        (found["file"], found["range"]["start"]["line"] + 1, found["message"])
        for found in json.loads(done.stdout)["generalDiagnostics"]
    ]


@pytest.mark.parametrize("check", [mypy, pyright])
def test_the_examples_are_accepted_and_wrong_arguments_are_not(check, tmp_path):
    for example in (ROOT / "examples").glob("*.py"):
        shutil.copy(example, tmp_path)
    (tmp_path / "uses.py").write_text(USES)
    complaints = check(tmp_path)
    assert [found for found in complaints if not found[0].endswith("uses.py")] == []
    wrong = {number for number, line in enumerate(USES.splitlines(), 1) if "# wrong" in line}
    assert {int(line) for _, line, _ in complaints} == wrong, complaints
