"""Runs share one pool of threads."""

import threading

from flowkit import dag, node
from tests.support.runs import PATIENCE


def test_runs_that_block_never_hold_up_another():
    together = threading.Barrier(60, timeout=PATIENCE)
    flow = dag(lambda: node(together.wait)(), id="d")
    runs = [flow.start() for _ in range(60)]
    assert sorted(run.wait().output for run in runs) == list(range(60))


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
