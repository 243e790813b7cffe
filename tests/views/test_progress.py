"""Live progress, as a terminal emulator shows it. Nodes wait for the test to type a line."""

import os
import select
import signal
import time
from contextlib import contextmanager
from textwrap import dedent

import pyte
import pytest

from flowkit.model.progress import NodeProgress, Progress
from flowkit.views.progress import Tracker
from tests.support.forking import Forked, forked_python
from tests.support.programs import user_environment
from tests.support.runs import PATIENCE

pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")

PREAMBLE = """
import asyncio, logging, os, subprocess, threading, time
from flowkit import DAG, dag, node

def single(id, function, **options):
    with DAG(id, **options) as made:
        node(function, id="work")()
    return made

def hold():
    os.read(0, 1)
"""
PROMPTLY = "from flowkit.views import live; live._QUIET_SECONDS = 0.1\n"
"""For tests in which a run's quiet first second plays no part."""


class Terminal:
    def __init__(self, process, end):
        self.process, self.end = process, end
        self.screen = pyte.HistoryScreen(100, 24, history=1000)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = b""

    @property
    def lines(self):
        """What has scrolled away and what is on the screen, without blank lines."""
        gone = ["".join(row[x].data for x in range(100)) for row in self.screen.history.top]
        return [line.rstrip() for line in gone + self.screen.display if line.strip()]

    @property
    def scrolls_whole(self):
        return self.screen.margins in (None, (0, self.screen.lines - 1))

    def read(self):
        assert select.select([self.end], [], [], PATIENCE)[0], self.lines
        try:
            chunk = os.read(self.end, 65536)
        except OSError:  # The other end is closed.
            return False
        self.raw += chunk
        self.stream.feed(chunk)
        return bool(chunk)

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while not (found := [line for line in self.lines if text in line]):
            assert self.read() and time.monotonic() < deadline, self.lines
        return found[0]

    def release(self):
        print(file=self.process.stdin, flush=True)

    def finish(self):
        while self.read():
            pass
        self.process.wait(PATIENCE)
        assert self.scrolls_whole, "the scrolling region was not given back"
        return self.lines


@contextmanager
def terminal(code, *, piped=False, term="xterm", promptly=False):
    program = PREAMBLE + PROMPTLY * promptly + dedent(code)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    environment = user_environment(TERM=term)
    with open(theirs, "wb") as screen:
        streams = {"stdout": None if piped else screen, "stderr": screen}
        process = Forked("-c", program, cwd=".", env=environment, **streams)
    with process:
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_a_mapped_node_has_a_bar_a_rate_and_the_time_left_and_leaves_no_trace():
    code = """
        @dag(concurrency=1)
        def nightly():
            node(lambda n: n in (4, 6) and hold(), id="fetch").expand(n=range(10))

        nightly.run()
        print("done")
    """
    with terminal(code) as shown:
        assert "0 of 1 node" in shown.wait_for("nightly")
        assert "━─" in shown.wait_for("4 of 10 items")
        shown.release()
        shown.wait_for("6 of 10 items")
        assert "fetch" in shown.wait_for(" left")
        shown.release()
        assert shown.finish() == ["done"]


def test_prints_logs_and_subprocesses_are_not_garbled():
    code = """
        logging.basicConfig(format="%(message)s")

        def talk():
            print("half", end="", flush=True)
            hold()
            print(" and [/half]")
            for n in range(15):
                print("print", n)
                logging.warning("log %d", n)
                subprocess.run(["echo", "child", str(n)])
                time.sleep(0.04)

        single("nightly", talk).run()
    """
    with terminal(code) as shown:
        shown.wait_for("running")
        shown.release()
        expected = [f"{kind} {n}" for n in range(15) for kind in ("print", "log", "child")]
        assert shown.finish() == ["half and [/half]", *expected]


def test_a_full_screen_scrolls_to_make_room():
    code = """
        print(*range(40), sep="\\n")
        single("nightly", hold).run()
        print(40)
    """
    with terminal(code, promptly=True) as shown:
        shown.wait_for("running")
        shown.release()
        assert shown.finish() == list(map(str, range(41)))


def test_runs_at_once_share_the_display_and_one_inside_a_node_is_not_shown():
    code = """
        async def main():
            inner = single("inner", hold)
            await asyncio.gather(single("first", hold).arun(), single("second", inner.run).arun())

        asyncio.run(main())
    """
    with terminal(code) as shown:
        shown.wait_for("first")
        shown.wait_for("second")
        shown.wait_for("0 of 1 node · 2 s")
        shown.release()
        shown.release()
        assert shown.finish() == []
        assert b"inner" not in shown.raw


def test_ctrl_c_clears_the_display():
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            single("nightly", threading.Event().wait).run()
        except KeyboardInterrupt:
            print("interrupted")
    """
    with terminal(code, promptly=True) as shown:
        shown.wait_for("running")
        shown.process.send_signal(signal.SIGINT)
        assert shown.finish() == ["interrupted"]


def test_a_program_that_ends_before_its_daemon_threads_run_leaves_the_terminal_whole():
    code = """
        forever = single("nightly", threading.Event().wait)
        threading.Thread(target=forever.run, daemon=True).start()
        print("before")
        hold()
    """
    with terminal(code) as shown:
        shown.wait_for("running")
        shown.release()
        assert shown.finish()[0] == "before"
        assert "0 of 1 node" not in str(shown.lines)


def test_a_node_finds_the_programs_own_streams_and_no_child_but_its_own():
    code = """
        import sys

        def reap():
            hold()
            print(sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__)
            child = os.spawnlp(os.P_NOWAIT, "true", "true")
            print(os.wait()[0] == child)
            try:
                os.wait()
            except ChildProcessError:
                print("no more")

        single("nightly", reap).run()
    """
    with terminal(code, promptly=True) as shown:
        shown.wait_for("running")
        shown.release()
        assert shown.finish() == ["True True", "True", "no more"]


def test_a_job_gives_the_rows_back_in_the_background_and_draws_again_in_the_foreground():
    code = """
        import fcntl, signal, sys, termios

        def job():
            os.setpgid(0, 0)
            os.tcsetpgrp(1, os.getpid())
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                single("nightly", threading.Event().wait).run()
            finally:
                os._exit(0)

        # This process is the shell.
        os.setsid()
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        pid = os.fork() or job()
        try:
            os.waitpid(pid, os.WUNTRACED)
            os.tcsetpgrp(1, os.getpid())
            os.killpg(pid, signal.SIGCONT)
            hold()
            time.sleep(0.6)  # Two frames, if it draws any.
            print("in the background")
            hold()
            os.tcsetpgrp(1, pid)
            hold()
        finally:
            os.kill(pid, signal.SIGINT)
            os.waitpid(pid, 0)
    """
    with terminal(code, promptly=True) as shown:
        shown.wait_for("running")
        os.write(shown.end, b"\x1a")
        while "nightly" in str(shown.lines):
            assert shown.read()
        shown.release()
        shown.wait_for("in the background")
        assert ("nightly" in str(shown.lines), shown.scrolls_whole) == (False, True)
        shown.release()
        shown.wait_for("running")
        shown.release()
        assert "nightly" not in str(shown.finish())


def test_the_display_follows_a_resize():
    with terminal('print("before"); single("nightly", hold).run()', promptly=True) as shown:
        shown.wait_for("running")
        shown.screen.resize(30, 100)
        termios.tcsetwinsize(shown.end, (30, 100))
        while "running" not in shown.screen.display[-1]:
            assert shown.read()
        assert len(shown.lines) == 3
        shown.release()
        assert shown.finish() == ["before"]


def test_a_name_cannot_steer_the_terminal():
    code = """
        hold.__name__ = "\\x1bc[b]:smile:"
        dag(lambda: node(hold)(), id="nightly").run()
    """
    with terminal(code, promptly=True) as shown:
        shown.wait_for(r"\x1bc[b]:smile:")
        shown.release()
        shown.finish()


SLOW = PROMPTLY + 'single("nightly", lambda: time.sleep(1.1), progress={}).run()'


@pytest.mark.parametrize(
    ("progress", "options"),
    [(False, {}), (True, {"piped": True}), (True, {"term": "dumb"})],
    ids=["turned off", "piped", "dumb terminal"],
)
def test_nothing_is_drawn(progress, options):
    with terminal(SLOW.format(progress), **options) as shown:
        shown.finish()
        assert (shown.process.returncode, shown.raw) == (0, b"")


def test_nothing_reaches_a_log_even_with_colour_forced(tmp_path):
    done = forked_python("-c", PREAMBLE + SLOW.format(True), cwd=tmp_path, FORCE_COLOR=1)
    assert done.stdout + done.stderr == ""


def test_a_run_is_not_shown_in_its_first_second():
    code = """
        from flowkit.testing import virtual_time
        from flowkit import Retry, RunFailed
        began = time.monotonic()
        with virtual_time():
            try:
                single("nightly", lambda: 1 / 0, retry=Retry(3, delay=3600)).run()
            except RunFailed:
                print(time.monotonic() - began)
    """
    with terminal(code) as shown:
        (seconds,) = shown.finish()
        assert b"nightly" not in shown.raw or float(seconds) >= 1


def notes(tracker, now, **state):
    node = NodeProgress("fetch", 0, **{"attempt": 1, "waiting": False} | state)
    return list(tracker.read(Progress("nightly", 0, now, 3, 1, 0, [node])))[1].note


def test_a_rate_leaves_out_what_a_replay_reused():
    tracker = Tracker()
    assert notes(tracker, 1, unit="items", done=9000, total=10_000) == "9,000 of 10,000 items"
    assert notes(tracker, 11, unit="items", done=9200, total=10_000, failed=2) == (
        "9,200 of 10,000 items · 2 failed · 20/s · 40 s left"
    )


def test_a_paginated_node_counts_rows_and_has_a_time_left_once_it_has_a_total():
    tracker = Tracker()
    notes(tracker, 1, unit="rows", done=100)
    assert notes(tracker, 2, unit="rows", done=200) == "200 rows · 100/s"
    assert notes(tracker, 3, unit="rows", done=300, total=900).endswith("100/s · 6 s left")


def test_a_node_between_attempts_says_so():
    assert notes(Tracker(), 5, attempt=2, waiting=True) == "waiting · 5 s · attempt 2"
