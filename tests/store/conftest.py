import os
import textwrap
import time
from contextlib import ExitStack

import pytest

from tests.support.forking import Forked

_PRELUDE = """\
import os, sys, threading, time
from flowkit import *
def say(*words): print(*words, flush=True)
"""


class Script:
    """A real process. It talks to the test in lines, and has the store as `FLOWKIT_STORE`."""

    def __init__(self, process):
        self.process = process

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def tell(self):
        print(file=self.process.stdin, flush=True)

    def finish(self):
        output, errors = self.process.communicate(timeout=150)
        assert (self.process.returncode, errors) == (0, ""), errors
        return output.strip()

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def script(tmp_path):
    """Starts the source, written to a file, in a new process."""
    with ExitStack() as stack:

        def start(store, source, *arguments, name="job.py"):
            path, text = tmp_path / name, _PRELUDE + textwrap.dedent(source)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
            process = Forked(
                path,
                *arguments,
                cwd=tmp_path,
                env={**os.environ, "FLOWKIT_STORE": store},
                tidy="descriptors",
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return Script(process)

        yield start


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait
