import json
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.programs import run, user_environment

HEAD = """\
import os, signal, sys, threading
from pathlib import Path
from flowkit import *

def note(word):
    with open("notes", "a") as notes:
        print(word, file=notes)

"""

ETL = """
@node
def extract(count):
    note("extract")
    return list(range(count))

@node
def load(rows):
    note("load")
    if not os.path.exists("mended"):
        raise ValueError("the disk is full")
    return sum(rows)

@dag
def nightly(count: int = 4):
    return extract(count) >> load

if __name__ == "__main__":
    note("main")
"""


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """Like `programs.run` for `flowkit`, and several times cheaper. See forker.py."""
    streams = [str(tmp_path_factory.mktemp("forked") / name) for name in ("stdout", "stderr")]
    program = shutil.which("flowkit", path=user_environment()["PATH"])

    def command(*words, cwd, status=0, **variables):
        argv = [program, *map(str, words)]
        request = json.dumps([argv, str(cwd), user_environment(**variables), streams])
        print(request, file=forker.stdin, flush=True)
        code = int(forker.stdout.readline())
        stdout, stderr = (Path(path).read_text("utf-8") for path in streams)
        assert code == status, f"exit status {code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(argv, code, stdout, stderr)

    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("forker.py")],
        env=user_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as forker:
        yield command


class Terminal:
    """A user's folder, and the real command line in it."""

    def __init__(self, folder, processes, forked):
        self.folder = folder
        self._forked = forked
        self._processes = processes

    def write(self, name, code, head=HEAD):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(head + textwrap.dedent(code), encoding="utf-8")

    def __call__(self, *words, **options):
        return self._forked(*words, cwd=self.folder, **options)

    def shell(self, line, **options):
        """In a fresh interpreter, for tests of quoting and of what is imported when."""
        return run("sh", "-c", line, cwd=self.folder, **options)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def resume(self, failed, flags="", *, shell=False, **options):
        """Runs the command with which a failure's output ends."""
        lead, _, command = failed.stderr.splitlines()[-1].partition(": ")
        assert lead == "Resume it with"
        if shell:
            return self.shell(f"{command} {flags}", **options)
        program, *words = shlex.split(f"{command} {flags}")
        assert program == "flowkit"
        return self(*words, **options)

    def start(self, *words):
        process = self._processes.enter_context(
            subprocess.Popen(
                ["flowkit", *words],
                cwd=self.folder,
                env=user_environment(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # A shell that runs the tests in the background has them ignore Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        self._processes.callback(process.kill)
        return process

    @property
    def notes(self):
        path = self.folder / "notes"
        return path.read_text().split() if path.exists() else []

    def await_note(self, word, process):
        deadline = time.monotonic() + 90
        while word not in self.notes:
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def mend(self):
        (self.folder / "mended").touch()


@pytest.fixture
def flowkit(tmp_path, forked):
    """It has `etl.py`, whose last node fails until it is mended."""
    with ExitStack() as processes:
        terminal = Terminal(tmp_path, processes, forked)
        terminal.write("etl.py", ETL)
        yield terminal
