"""The package as users get it. These tests fetch its dependencies, as pip is set up to."""

import os
import re
import shutil
import sys
from importlib.metadata import Distribution

import pytest

from tests.support.programs import ROOT, run

pytestmark = pytest.mark.timeout(900)

README = (ROOT / "README.md").read_text(encoding="utf-8")
QUICK_START, TESTS = re.findall(r"^python3 -m venv .*", README, re.MULTILINE)
SLOW = {"timeout": 800}


def copy_project(clone):
    """A copy of the project, as it is now, that a build may write to."""
    for folder in ("flowkit", "examples"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, clone)
    return clone


@pytest.fixture(scope="module")
def frugal(tmp_path_factory):
    """Variables under which only what is used is compiled, and pip seldom collects garbage."""
    folder = tmp_path_factory.mktemp("frugal")
    (folder / "sitecustomize.py").write_text("import gc; gc.set_threshold(100_000)")
    return {"PIP_COMPILE": "false", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": folder}


@pytest.fixture(scope="module")
def first_try(tmp_path_factory, frugal):
    """What the README's first command prints, and the scripts of the environment that it makes."""
    clone = copy_project(tmp_path_factory.mktemp("first_try"))
    command = QUICK_START.replace("python3", f'"{sys.executable}"', 1)
    printed = run("sh", "-c", command, cwd=clone, **frugal, **SLOW).stdout
    shutil.rmtree(clone / "flowkit")  # From here on, only an installed copy can be imported.
    return printed, clone / ".venv" / "bin"


def test_the_readmes_first_command_runs_the_quick_start(first_try):
    assert "The run completed" in first_try[0]


@pytest.mark.skipif(not (shutil.which("git") or os.environ.get("CI")), reason="needs git")
def test_a_git_url_gives_a_wheel_that_has_every_file_and_works(first_try, frugal, tmp_path):
    scripts, clone = first_try[1], copy_project(tmp_path / "clone")
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@localhost"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command, cwd=clone)
    options = {"cwd": tmp_path, "FLOWKIT_STORE": ".flowkit", **frugal}
    install = "install", "--no-deps", "--force-reinstall", f"git+{clone.as_uri()}"
    run(scripts / "pip", *install, **options, **SLOW)
    [record] = scripts.parent.glob("lib/*/site-packages/flowkit_dag-*.dist-info")
    installed = {
        str(file) for file in Distribution.at(record).files if record.name not in file.parts
    }
    files = {p.relative_to(clone).as_posix() for p in clone.glob("flowkit/**/*") if p.is_file()}
    assert "flowkit/py.typed" in files
    assert installed == files | {"../../../bin/flowkit"}

    shutil.copy(clone / "examples" / "quickstart.py", tmp_path)
    shutil.rmtree(clone)
    assert "The run completed" in run(scripts / "python", "quickstart.py", **options).stdout
    run_id = re.search(r"\b[0-9a-f]{8,}", run(scripts / "flowkit", "runs", **options).stdout)[0]
    assert "<svg" in run(scripts / "flowkit", "report", run_id, "-o", "-", **options).stdout


def test_ci_runs_the_readmes_test_command():
    assert TESTS in (ROOT / ".ci" / "run").read_text().splitlines()
