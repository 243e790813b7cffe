"""Generators and paginated nodes at the start of a stream."""

import asyncio
import itertools
import sqlite3
import threading
from collections.abc import Iterator

import pytest

from flowkit import DefinitionError, Limit, Retry, context, dag, node, stream
from flowkit.engine.run import admission
from flowkit.http import Api, Cursor
from flowkit.testing import virtual_time
from tests.support.replays import Work, failed
from tests.support.runs import PATIENCE, pass_time, statuses, until
from tests.support.wire import Wire, reply


def test_a_paused_source_that_cannot_get_its_limit_back_is_closed(monkeypatch):
    monkeypatch.setattr(admission, "OVERLAP_SECONDS", 0.02)
    one, closed = Limit(concurrency=1), threading.Event()

    @node(limit=one)
    def source():
        try:
            yield from range(100)
        finally:
            closed.set()

    @node(limit=one, timeout=0.01, continue_on_error=True)
    def hang(element):
        closed.wait(PATIENCE)

    run = dag(lambda: source.stream().map(hang, buffer=1).collect(), id="d").start().wait()
    assert run.nodes["source"].error.type == "NodeTimeout"
    assert closed.wait(PATIENCE)


def test_a_source_that_sees_the_stop_before_its_cancellation_still_cleans_up():
    reading, closed = threading.Event(), threading.Event()

    @node
    async def source():
        try:
            reading.set()
            until(lambda: context().cancelled)  # It holds up the loop, and so the cancellation.
            yield 1
        finally:
            await asyncio.sleep(0.05)
            closed.set()

    run = dag(lambda: source.stream().collect(), id="job").start()
    assert reading.wait(PATIENCE)
    run.cancel()
    assert closed.wait(PATIENCE)
    run.wait(PATIENCE)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_endless_source_is_closed_when_the_run_is_cancelled(place, is_async):
    flowing, closed = threading.Event(), threading.Event()

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    async def endless_async():
        try:
            for n in itertools.count():
                yield n
        finally:
            await asyncio.sleep(0)
            closed.set()

    @dag(store=place)
    def job():
        source = node(endless_async if is_async else endless, id="source").stream()
        source.map(lambda n: n == 100 and flowing.set())

    run = job.start()
    assert flowing.wait(PATIENCE)
    run.cancel()
    run.wait(PATIENCE)
    assert closed.wait(PATIENCE)
    assert run.status == "cancelled"
    assert statuses(run) == {"source": "cancelled", "lambda": "cancelled"}


def test_a_generator_stays_on_one_thread():
    @node
    def rows():
        database = sqlite3.connect(":memory:")  # It refuses any other thread.
        try:
            for n in range(200):
                yield database.execute("select ?", [n]).fetchone()[0]
        finally:
            database.close()

    assert dag(lambda: rows.stream().map(abs, buffer=1).collect()).run().output == list(range(200))


def test_a_handle_or_an_async_iterable_may_be_streamed():
    async def letters():
        yield "a"

    numbers = node(lambda: (1, 2))
    job = dag(lambda: (stream(numbers()).collect(), stream(letters()).collect()))
    assert job.run().output == ([1, 2], ["a"])


@pytest.mark.parametrize("value", ["text", {"a": 1}, 7, None])
def test_what_is_no_series_of_elements_is_refused(value):
    run = failed(dag(lambda: stream(value).collect()).run)
    assert "stream cannot make a stream of" in str(run.first_error)


def test_a_set_is_streamed_in_an_order_that_the_next_process_repeats():
    assert dag(lambda: stream(set("fedcba")).collect()).run().output == list("abcdef")
    mixed = dag(lambda values: stream(values).collect())
    # These collide in a small set, so that its own order is that in which they were added.
    assert mixed.run({0, 8, None}).output == mixed.run({None, 8, 0}).output


def test_a_value_that_is_not_to_be_stored_is_not_stored_as_elements(tmp_path, sqlite_store):
    patients = node(lambda: [f"patient {n}" for n in range(3)], save=False)
    job = dag(lambda: stream(patients()).map(len).collect(), store=sqlite_store)
    assert job.run().output == [9, 9, 9]
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"patient 1" not in stored


def test_a_generator_may_not_read_a_variable_that_the_body_goes_on_to_change():
    def pages(table):
        return (f"{table}{n}" for n in range(2))

    @dag
    def wrong():
        for table in "ab":
            stream(f"{table}{n}" for n in range(2)).collect()

    with pytest.raises(DefinitionError, match=r"reads 'table' only as the run goes on.*sources.py"):
        wrong.run()
    right = dag(lambda: [stream(pages(table)).collect() for table in "ab"])
    assert right.run().output == [["a0", "a1"], ["b0", "b1"]]


def test_a_parameter_that_is_declared_an_iterator_is_read_lazily(place):
    work, read = Work(), itertools.count()

    @dag(store=place)
    def job(rows: Iterator[int]):
        stream(rows).map(work.mapped("load"))

    work.breaks("load:3")
    run = failed(job.run, (n for n in read))
    assert next(read) < 40
    work.mend()
    job.replay(run, params={"rows": (n for n in range(50))}, changed="reuse")
    assert work.calls == [f"load:{n}" for n in range(3, 50)]


def test_the_iterators_in_a_list_go_to_the_stage_that_reads_them():
    job = dag(lambda: stream([iter("ab"), iter("c")]).map(list).collect())
    assert job.run().output == [["a", "b"], ["c"]]


def test_an_iterator_goes_to_one_run():
    numbers = iter(range(3))
    job = dag(lambda: stream(numbers).collect())
    assert job.run().output == [0, 1, 2]
    assert "iterator that has gone to stream" in str(failed(job.run).first_error)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("raises", "the disk is gone"),
        ("stalls", "source gave no element within its timeout of 600 s"),
        ("yields a lock", "element 2 of source cannot be stored: a lock cannot be pickled"),
    ],
)
def test_what_a_source_delivered_before_its_trouble_is_kept(sqlite_store, trouble, message):
    loaded, mended = [], threading.Event()

    @node(timeout=600)
    def source():
        yield from (0, 1)
        if not mended.is_set():
            if trouble == "raises":
                raise OSError("the disk is gone")
            if trouble == "stalls":
                pass_time(clock, 600)
            yield mended.wait(PATIENCE) if trouble == "stalls" else threading.Lock()
        yield 2

    job = dag(lambda: source.stream().map(loaded.append).collect(), store=sqlite_store)
    with virtual_time() as clock:
        run = failed(job.run)
    assert message in str(run.first_error)
    assert (loaded, run.node("source").counts) == ([0, 1], {"completed": 2})
    mended.set()
    job.replay(changed="reuse")
    assert loaded == [0, 1, 2]


def test_the_time_that_a_source_is_held_back_is_not_its_own():
    def slow(n):
        threading.Event().wait(2.2 if n == 0 else 0)

    job = dag(lambda: stream(range(9), timeout=2).map(slow, buffer=1).collect())
    assert len(job.run().output) == 9


def test_a_retried_source_goes_on_from_its_checkpoint_and_passes_over_the_rest(place):
    starts = []

    @node(retry=Retry(2, delay=0))  # Each attempt gets further, so two are enough for three.
    def source():
        starts.append(start := context().checkpoint or 0)
        for n in range(start, 10):
            if (n, len(starts)) in ((2, 1), (6, 2)):
                raise OSError
            yield n
            if n == 3:
                context().save_checkpoint(4)

    assert dag(lambda: source.stream().collect(), store=place).run().output == list(range(10))
    assert starts == [0, 0, 4]


@pytest.mark.parametrize(("again", "how"), [([1, 0, 2], "are not the same"), ([0], "only 1")])
def test_a_source_that_yields_other_elements_the_second_time_fails(again, how):
    @node(retry=Retry(2, delay=0))
    def source():
        yield from [0, 1] if context().attempt == 1 else again
        if context().attempt == 1:
            raise OSError

    run = failed(dag(lambda: source.stream().collect()).run)
    assert how in str(run.first_error)
    assert "rerun=['source']" in str(run.first_error)
    assert run.node("collect").counts == {"completed": 2}


def test_pages_are_elements_and_a_replay_goes_on_from_the_cursor(store):
    asked, down = [], {"6"}

    def orders(seen):
        asked.append(after := seen.query.get("after", "0"))
        if after in down:
            return reply(status=404)
        rows = [] if after == "2" else [int(after), int(after) + 1]
        return reply({"rows": rows, "next": str(int(after) + 2) if after != "8" else None})

    with Wire(orders) as server:
        get = Api(server.url).get("/orders", items_at="rows", paginate=Cursor("after", at="next"))
        job = dag(lambda: get.stream().collect(), store=store)
        failed(job.run)
        down.clear()
        assert job.replay().output == [[0, 1], [4, 5], [6, 7], [8, 9]]
    assert asked == ["0", "2", "4", "6", "6", "8"]
