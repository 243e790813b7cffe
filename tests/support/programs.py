"""Runs Python and the command line as a user would: in another process, in a given folder."""

import compileall
import os
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Or, under PYTHONDONTWRITEBYTECODE, each of hundreds of programs would compile them again.
for folder in ("flowkit", "tests/support"):
    compileall.compile_dir(ROOT / folder, quiet=2)


_TOOL = """
import atexit, gc, runpy, sys
gc.set_threshold(100_000)
atexit.register(gc.freeze)
sys.modules.update(debugpy=None, rfc3987_syntax=None)
runpy.run_module({!r}, run_name="__main__", alter_sys=True)
"""


def tool(module):
    """Like `-m MODULE` for another project's program, without its collections and slow extras."""
    return "-c", _TOOL.format(module)


def user_environment(**extra):
    """This environment with its scripts on the path, and no settings of flowkit's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FLOWKIT_")}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return {**kept, "PATH": path} | {name: str(value) for name, value in extra.items()}


@contextmanager
def reserved_port():
    """A port for a server that starts later, or restarts, while other tests ask for free ones."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # Only there can a server listen beside the holder.
            holder.close()
        yield port


def run(*command, cwd, status=0, timeout=170, **variables):
    """Runs the command to its end, and checks its exit status unless that is `None`."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=user_environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
    assert status in (None, done.returncode), (
        f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)
