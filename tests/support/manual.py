"""Runs the code blocks of one Markdown page, in order, in the current folder.

    python -m tests.support.manual PAGE

Python blocks and `<!-- setup ... -->` comments share one `__main__`. A block with a title is
written to that file. A shell block runs if it starts with `flowkit` or `python` and installs
nothing; in it, `RUN` stands for the latest run before the block. One that is only `flowkit`
commands of plain words needs no shell, so each is a fork. A comment just before a block can say:

    <!-- fails -->, <!-- fails 2 -->   the shell block exits with 1, or with that status
    <!-- raises RunFailed -->          the Python block raises that error
    <!-- server -->                    the command prints a URL, and stays up until the page ends
    <!-- run -->                       the shell block runs, whatever it starts with
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from flowkit import Store
from tests.support import forking
from tests.support.programs import reserved_port

BLOCK = re.compile(
    r"^ *<!-- setup\n(?P<setup>.*?)^ *-->"
    r"|^(?: *<!-- (?P<marker>(?:fails|raises|server|run)\b[^\n]*?) -->\n+)?"
    r" *(?P<fence>`{3,})(?P<info>[^\n]*)\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
OURS = re.compile(r"(#.*\n)*(export )?(\w+=\S+\s+)*(flowkit|python3?) ")
PLAIN_COMMAND = re.compile(r"((?:\w+=\w+ )*)flowkit ([\w .,:=-]+)")
DEFAULT_PORT = "8765"
"""Replaced by a free one, since the reader's own server or another test run may have it."""
INSTALLS = re.compile(r"\bpip install\b|-m venv\b")


@dataclass
class Block:
    language: str
    code: str
    line: int
    title: str | None = None
    marker: str = ""

    @property
    def in_place(self):
        """The code, at the lines that it has on its page."""
        return "\n" * self.line + self.code


def blocks_of(text):
    for found in BLOCK.finditer(text):
        part = "code" if found["setup"] is None else "setup"
        info = "python" if part == "setup" else found["info"]
        title = re.search(r'title="(.+?)"', info)
        yield Block(
            info.partition(" ")[0],
            textwrap.dedent(found[part]),
            text.count("\n", 0, found.start(part)),
            title and title[1],
            found["marker"] or "",
        )


def run_page(page, port):
    blocks = list(blocks_of(page.read_text(encoding="utf-8").replace(DEFAULT_PORT, port)))
    script = main_module([b for b in blocks if b.language == "python" and not b.title])
    with ExitStack() as servers:
        for block in blocks:
            print(f"--- {page.name}:{block.line}", flush=True)
            if block.title:
                Path(block.title).parent.mkdir(parents=True, exist_ok=True)
                Path(block.title).write_text(block.code, encoding="utf-8")
            elif block.language == "python":
                run_python(block, script)
            elif block.marker == "server":
                command = block.code.replace("flowkit serve", f"flowkit serve --port {port}")
                servers.enter_context(serving(command))
            elif block.language in ("sh", "bash", "shell") and is_runnable(block):
                run_shell(block)


def main_module(blocks):
    """A `__main__` with a file of its own, since replays and tracebacks read the source."""
    source = ""
    for block in blocks:
        source += block.in_place[source.count("\n") :]
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = os.path.abspath("page.py")
    Path(script.__file__).write_text(source, encoding="utf-8")
    sys.argv = [script.__file__]
    return script


def run_python(block, script):
    expected = block.marker.removeprefix("raises ")
    try:
        exec(compile(block.in_place, script.__file__, "exec"), vars(script))
    except Exception as error:
        if expected not in [kind.__name__ for kind in type(error).__mro__]:
            raise
    else:
        assert not expected, f"the block did not raise {expected}"


def is_runnable(block):
    return block.marker or (OURS.match(block.code) and not INSTALLS.search(block.code))


def run_shell(block):
    expected = int(block.marker[5:] or 1) if block.marker.startswith("fails") else 0
    code = re.sub(r"\bRUN\b", lambda _: latest_run(block.code), block.code)
    commands = [PLAIN_COMMAND.fullmatch(line) for line in code.splitlines()]
    if all(commands):
        status = next(filter(None, map(run_forked, commands)), 0)
    else:
        status = subprocess.run([shutil.which("sh"), "-ec", code]).returncode
    assert status == expected, f"exit status {status}, not {expected}, from:\n{block.code}"


def run_forked(command):
    variables, words = map(str.split, command.groups())
    environment = os.environ | dict(variable.split("=") for variable in variables)
    options = {"cwd": os.getcwd(), "env": environment, "stdout": sys.stdout, "stderr": sys.stderr}
    with forking.Forked(shutil.which("flowkit"), *words, tidy="descriptors", **options) as process:
        return process.wait()


def latest_run(code):
    store = re.search(r"--store[ =](\S+)", code)
    return Store(store and store[1], create=False).runs(limit=1)[0].id


@contextmanager
def serving(command):
    # `env` lets the command begin with variables, and `exec` makes the signal reach it.
    with subprocess.Popen(
        f"exec env {command}", shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        rest = threading.Thread(target=shutil.copyfileobj, args=(server.stdout, sys.stdout.buffer))
        try:
            for line in server.stdout:
                print(line.decode(), end="", flush=True)
                if b"http://" in line:
                    break
            else:
                raise AssertionError(f"it ended without printing a URL: {command}")
            rest.start()
            yield
        finally:
            server.terminate()
            status = server.wait()
        rest.join()
    assert status in (0, 128 + signal.SIGTERM), f"exit status {status} from: {command}"


if __name__ == "__main__":
    runner = sys.modules["__main__"]  # Kept alive while the page takes its name.
    try:
        with reserved_port() as port:
            run_page(Path(sys.argv[1]), str(port))
    finally:
        forking.stop_server()
