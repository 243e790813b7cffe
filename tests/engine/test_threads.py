"""Runs share one pool of threads."""

import threading
import time

from flowkit import dag, node
from flowkit.executors import threads
from tests.support.runs import PATIENCE


def test_runs_that_block_never_hold_up_another():
    together = threading.Barrier(60, timeout=PATIENCE)
    flow = dag(lambda: node(together.wait)(), id="d")
    runs = [flow.start() for _ in range(60)]
    assert sorted(run.wait().output for run in runs) == list(range(60))


def test_with_no_more_threads_to_be_had_the_nodes_take_turns(monkeypatch):
    start, started = threading.Thread.start, []

    def start_a_few(thread):
        if len(started) >= 3:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    @node
    def slow(n):
        time.sleep(0.005)
        return n

    monkeypatch.setattr(threads, "submit", threads._Pool().submit)  # One with no idle threads.
    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    run = dag(lambda: slow.expand(n=range(20)), id="d").start()
    assert run.wait(PATIENCE).output == list(range(20))


class Counted:
    """Counts the times that it is taken apart to be digested."""

    reads = 0

    def __reduce_ex__(self, protocol):
        Counted.reads += 1
        return "Counted"


def test_an_item_that_times_out_does_not_have_all_the_items_digested():
    release, reads = threading.Event(), []

    @node(timeout=0.01, continue_on_error=True)
    def stuck(item):
        release.wait(PATIENCE)

    @node
    def after():
        reads.append(Counted.reads)
        release.set()

    dag(lambda: stuck.expand(item=[Counted()]) >> after, id="d").run()
    assert reads == [0]
