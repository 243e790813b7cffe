"""Nothing slow holds up a timeout or a cancellation. Each slow thing here waits for that."""

import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from flowkit import Retry, Store, dag, node
from flowkit.engine.run import driver
from flowkit.testing import virtual_time
from tests.support.runs import PATIENCE, Blocker, ended, fails, pass_time, until


def beside(slow, timed_out, **options):
    """Runs `slow` beside a node that times out, and says when that has been announced."""

    def listen(event):
        if (event.kind, event.node_id) == ("node-ended", "hang"):
            timed_out.set()

    with Blocker() as blocker:
        hang = node(blocker, id="hang", timeout=0.2)
        return ended(dag(lambda: [hang, slow()], id="d", on_event=listen, **options))


def test_a_timeout_is_on_time_beside_a_slow_predicate():
    timed_out, seen = threading.Event(), []
    retry = Retry(2, on=lambda error: seen.append(timed_out.wait(PATIENCE)))
    beside(fails("other", retry=retry), timed_out)
    assert seen == [True]


def test_a_timeout_is_on_time_while_a_durable_maps_items_are_listed(sqlite_store):
    timed_out, seen = threading.Event(), []

    class Rows:
        def __len__(self):
            return 1

        def __iter__(self):
            seen.append(timed_out.wait(PATIENCE))
            return iter([1])

    rows, echo = node(lambda: Rows(), id="rows", save=False), node(lambda x: x, id="echo")
    run = beside(lambda: echo.expand(x=rows()), timed_out, store=sqlite_store)
    assert (seen, run["echo"]) == ([True], [1])


@pytest.mark.parametrize("status", ["cancelled", "timed-out"])
def test_a_stopped_run_gives_control_back_while_its_store_is_locked(
    sqlite_store, status, monkeypatch
):
    if status == "timed-out":  # One wait of the real length is enough.
        monkeypatch.setattr(driver, "STALL_SECONDS", 0.1)
    with Blocker() as blocker, virtual_time() as clock:
        timeout = 600 if status == "timed-out" else None
        run = dag(lambda: node(blocker), id="d", store=sqlite_store, timeout=timeout).start()
        blocker.wait()
        [file] = Path(sqlite_store).glob("*.db")
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            if status == "cancelled":
                run.cancel()
            else:
                pass_time(clock, 600)
            assert run.wait(20).status == status
    until(lambda: Store(sqlite_store).get(run.id).status == status)
