"""flowkit is only a library. Each check needs an interpreter that has imported nothing yet."""

from tests.support.programs import python

PIPELINE = """
from datetime import date
from flowkit import Retry, dag, node

@node(retry=Retry(2), timeout=60)
def double(number):
    return 2 * number

@node
async def total(numbers):
    return sum(numbers)

@dag
def nightly(day: date):
    return double.expand(number=[1, day.day]) >> total

assert nightly.run(day="2027-01-02").output == 6
"""

LIGHT = """
import sys
heavy = {"aiohttp", "sqlalchemy", "rich", "jinja2", "loky"} & set(sys.modules)
assert not heavy, heavy
"""


def test_importing_loads_nothing_heavy(tmp_path):
    python("-c", "from flowkit import DAG, Run, Store, dag, node" + LIGHT, cwd=tmp_path)


def test_a_run_loads_nothing_heavy_prints_nothing_and_writes_nothing(tmp_path):
    done = python("-W", "error", "-c", PIPELINE + LIGHT, cwd=tmp_path)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("", "", [])


def test_importing_starts_nothing_and_configures_nothing(tmp_path):
    code = """
import logging, signal, sys, threading

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    loggers = [logging.root, logging.getLogger("flowkit")]
    logs = [(logger.level, logger.handlers[:]) for logger in loggers]
    return threading.enumerate(), handlers, logs, sys.excepthook, sys.stdout

before = state()
from flowkit import *
import flowkit.http, flowkit.otel, flowkit.testing, flowkit.triggers
assert state() == before, state()
"""
    python("-c", code, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_default_path_needs_no_posix_only_module(tmp_path):
    # The standard library's own modules choose by platform, so they are loaded first.
    without_posix = """
import asyncio, os, signal, subprocess, sys
for module in ("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"):
    sys.modules[module] = None
for name in ("fork", "register_at_fork", "getuid", "geteuid", "killpg", "setsid"):
    delattr(os, name)
for name in ("SIGALRM", "SIGHUP", "SIGKILL", "pthread_kill", "setitimer"):
    delattr(signal, name)
"""
    python("-c", without_posix + PIPELINE + "import flowkit.http, flowkit.cli", cwd=tmp_path)


def test_every_module_can_be_imported_on_windows(tmp_path):
    # The first pass loads the libraries that we use, which would need the real platform.
    code = """
import importlib, os, pkgutil, sys, flowkit

names = [module.name for module in pkgutil.walk_packages(flowkit.__path__, "flowkit.")]
names.remove("flowkit.__main__")
for name in names:
    importlib.import_module(name)
for name in ("flowkit", *names):
    del sys.modules[name]
sys.modules.update(dict.fromkeys(("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty")))
del os.register_at_fork
sys.platform = "win32"
for name in names:
    importlib.import_module(name)
print("imported", flush=True)
os._exit(0)
"""
    assert python("-c", code, cwd=tmp_path).stdout == "imported\n"
