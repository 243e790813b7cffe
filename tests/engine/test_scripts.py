"""Ctrl-C and interpreter exit, in real processes."""

import signal
import time
from contextlib import contextmanager

import pytest

from tests.support.forking import Forked, forked_python
from tests.support.programs import user_environment
from tests.support.runs import PATIENCE

SCRIPT = """
import asyncio, signal, time
from flowkit import DAG, Retry, context, dag, node

# A process started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def say(text):
    print(text, flush=True)

def nap(seconds):
    # Python sleeps through a signal that comes just as a sleep begins.
    for _ in range(int(seconds * 10)):
        time.sleep(0.1)

def work():
    say("working")
    nap(3600)

def heed():
    # A teardown waits for a thread that is still at work.
    say("working")
    while not context().cancelled:
        time.sleep(0.01)

async def work_later():
    say("working")
    await asyncio.sleep(3600)

async def hog_the_loop():
    work()

async def in_a_thread():
    await asyncio.to_thread(work)

def close(seconds):
    say("closing")
    nap(seconds)
    say("closed")

def last(event):
    if event.kind == "run-ended":
        say(event.status)

async def inside_a_loop():
    d.run()

with DAG("d", on_event=last) as d:
    {body}
try:
    {call}
except KeyboardInterrupt:
    say("interrupted")
    raise
"""
WORKS = [
    "node(work)",
    "node(work, executor='inline')",
    "node(work_later)",
    "node(hog_the_loop)",
    "node(in_a_thread)",
    "dag(lambda: node(work)(), id='child')",
    "node(lambda: 1 / 0, retry=Retry(2, delay=3600), on_retry=lambda event: say('working'))",
]


@contextmanager
def working(folder, body, call="d.run()"):
    (folder / "job.py").write_text(SCRIPT.format(body=body, call=call))
    with Forked("job.py", cwd=folder, env=user_environment()) as process:
        try:
            assert process.stdout.readline() == "working\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def interrupt(process):
    """Sends Ctrl-C, and returns what the process prints until it has died of that."""
    process.send_signal(signal.SIGINT)
    printed, complaints = process.communicate(timeout=PATIENCE)
    assert process.returncode == -signal.SIGINT, complaints
    return printed.split()


@pytest.mark.parametrize("work", WORKS)
def test_ctrl_c_cancels_the_run_and_is_raised_again(tmp_path, work):
    with working(tmp_path, f"{work} >> node(say)('after')") as process:
        sent = time.monotonic()
        assert interrupt(process) == ["cancelled", "interrupted"]
    # Two seconds, and room for a busy machine to end a process.
    assert time.monotonic() - sent < 10


@pytest.mark.parametrize(
    ("work", "close", "call"),
    [
        ("node(heed)", "node(close)(2.5)", "d.run()"),
        (WORKS[1], "node(close, executor='inline')(0)", "d.run()"),
        (WORKS[2], "node(close)(0)", "asyncio.run(d.arun())"),
        (
            WORKS[1],
            "node(close)(0)",
            "asyncio.new_event_loop().run_until_complete(inside_a_loop())",
        ),
    ],
)
def test_ctrl_c_waits_for_teardowns(tmp_path, work, close, call):
    with working(tmp_path, f"{work} >> {close}.as_teardown()", call) as process:
        assert interrupt(process) == ["closing", "closed", "cancelled", "interrupted"]


def test_ctrl_c_does_not_wait_long_for_a_callback_that_hangs(tmp_path):
    call = "d.override(on_event=lambda event: time.sleep(3600)).run()"
    with working(tmp_path, "node(work)()", call) as process:
        process.send_signal(signal.SIGINT)
        sent = time.monotonic()
        assert process.stdout.readline() == "interrupted\n"
        assert time.monotonic() - sent < 10


def test_ctrl_c_reaches_a_run_that_blocks_inside_asyncio_run(tmp_path):
    body = "node(heed) >> node(close)(0).as_teardown()"
    with working(tmp_path, body, "asyncio.run(inside_a_loop())") as process:
        assert interrupt(process) == ["closing", "closed", "cancelled", "interrupted"]


@pytest.mark.parametrize("executor", ["thread", "inline"])
def test_a_second_ctrl_c_cuts_teardowns_short(tmp_path, executor):
    body = f"node(heed) >> node(close, executor={executor!r})(3600).as_teardown()"
    with working(tmp_path, body) as process:
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "closing\n"
        sent = time.monotonic()
        assert interrupt(process) == ["cancelled", "interrupted"]
    assert time.monotonic() - sent < 20


@pytest.mark.parametrize("function", ["work", "hog_the_loop", "in_a_thread"])
def test_an_abandoned_thread_does_not_hold_up_exit(tmp_path, function):
    body = f"node({function}, timeout=0.3, continue_on_error=True)()"
    script = SCRIPT.format(body=body, call="d.run()")
    done = forked_python("-W", "error", "-c", script, cwd=tmp_path)
    assert "completed-with-errors" in done.stdout.split()
    assert done.stderr == ""


def test_a_run_that_a_script_does_not_wait_for_is_cancelled_with_its_teardowns(tmp_path):
    program = """
import asyncio, threading
from flowkit import dag, node

started = threading.Event()

@node
async def work():
    started.set()
    await asyncio.sleep(3600)

dag(lambda: work >> node(lambda: print("closed"))().as_teardown(), id="job").start()
started.wait()
"""
    done = forked_python("-c", program, cwd=tmp_path)
    assert done.stdout == "closed\n"
    assert "of job is cancelled, since the program is ending" in done.stderr
