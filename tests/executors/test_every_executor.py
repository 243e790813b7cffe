"""What holds wherever a node runs."""

import functools
import logging
import os
import threading
from collections import Counter
from dataclasses import dataclass, fields

import numpy
import pytest

from flowkit import (
    Context,
    NoRetry,
    Retry,
    RetryLater,
    Skip,
    WorkerError,
    branch,
    context,
    dag,
    logical_time,
    node,
)
from tests.support.importable import (
    Job,
    Unreadable,
    double,
    go_left,
    left,
    raise_unreadable,
    raise_with_a_lock,
    triple,
)
from tests.support.runs import ended, pass_time, until
from tests.support.workers import Table, note, notes

TWICE = Retry(2, delay=0)


def alone(function, executor, *args, **options):
    """The record of one node, run on this executor."""
    step = node(function, id="step", executor=executor, **options)
    return ended(dag(lambda: step(*args), id="alone")).nodes["step"]


def test_a_dags_executor_runs_its_sync_nodes_mapped_ones_too(remote):
    where = node(lambda x: (x, os.getpid()), id="where")

    @node
    async def here(rows):
        return rows, os.getpid()

    @dag(executor=remote)
    def job():
        return here(where.expand(x=range(40)))

    rows, pid = job.run().output
    assert [x for x, _ in rows] == list(range(40))
    assert pid == os.getpid() not in {pid for _, pid in rows}


def test_a_node_in_a_module_may_use_globals_that_cannot_be_pickled(executor):
    steps = double, triple, Job.halve
    assert [step.override(executor=executor).run(4).output for step in steps] == [8, 12, 2]


def test_a_cached_function_that_cannot_be_imported_travels_whole(remote):
    @functools.lru_cache(maxsize=50)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    step = alone(lambda: (fibonacci(40), fibonacci.cache_info()[1:3]), remote)
    assert step.value == (102334155, (41, 50))


def test_a_method_can_be_a_node(executor):
    assert Job().scale.override(executor=executor).run(2).output == 6


def test_a_node_may_call_other_nodes_and_itself_as_plain_functions(executor):
    @node(executor=executor)
    def power(n):
        return double(power(n - 1)) if n else 1

    assert power.run(5).output == 32


@pytest.mark.parametrize("local", [True, False])
def test_a_branch_may_return_a_node(executor, local):
    chosen = node(lambda: "left", id="left") if local else left
    choose = branch(lambda: chosen, id="choose") if local else go_left

    @dag(executor=executor)
    def job():
        choose >> [chosen, node(lambda: "right", id="right")]

    run = job.run()
    assert (run["left"], run.nodes["right"].status) == ("left", "skipped")


def test_a_generator_is_collected(executor):
    def count(n):
        yield from range(n)

    assert alone(count, executor, 3).value == [0, 1, 2]
    assert alone(lambda: map(abs, count(2)), executor).value == [0, 1]


def test_an_async_function_behind_a_sync_decorator_is_awaited(executor):
    async def add(x):
        return x + 1

    assert alone(functools.wraps(add)(lambda x: add(x)), executor, 1).value == 2


def test_a_call_that_an_async_function_forgot_to_await_is_awaited(executor):
    async def add(x):
        return x + 1

    async def forgets(x):
        return add(x)

    assert alone(lambda x: forgets(x), executor, 1).value == 2
    assert node(forgets).run(1).output == 2


def test_a_local_class_comes_back_as_itself_with_its_methods_untouched(executor):
    @dataclass
    class Point:
        x: int

        def moved(self):
            return Point(self.x + 1)

    method = Point.moved
    assert alone(lambda point: point.moved(), executor, Point(1)).value == Point(2)
    assert Point.moved is method


def test_values_of_many_megabytes_travel_both_ways(remote):
    data = os.urandom(12_000_000)
    assert alone(lambda data: data[::-1], remote, data).value == data[::-1]


def test_an_error_keeps_its_type_message_and_the_users_frames(executor):
    class Refused(Exception):
        def __init__(self, code, *, url):
            super().__init__(f"code {code}")
            self.url = url

    def deep_inside():
        raise Refused(7, url="/orders")

    error = alone(lambda: deep_inside(), executor).error
    assert type(error.exception) is Refused
    assert error.message == "code 7"
    assert error.exception.url == "/orders"
    assert "in deep_inside\n    raise Refused(7, " in error.traceback
    assert f"flowkit{os.sep}engine" not in error.traceback


@pytest.mark.parametrize("kind", [SystemExit, StopIteration, KeyboardInterrupt])
def test_exceptions_that_upset_pools_only_fail_their_node(executor, kind):
    def upset():
        raise kind

    step = alone(upset, executor)
    assert (step.status, step.error.type) == ("failed", kind.__name__)
    assert alone(lambda: 1, executor).value == 1


@pytest.mark.parametrize("baggage", [lambda: None, threading.Lock], ids=["plain", "unpicklable"])
def test_skip_no_retry_and_retry_later_keep_their_meaning(executor, baggage):
    def raising(kind, **options):
        def step():
            error = kind("because", **options)
            error.baggage = baggage()
            raise error

        return alone(step, executor, retry=TWICE)

    assert raising(Skip).status == "skipped"
    assert len(raising(NoRetry).attempts) == 1
    assert [a.retry_delay for a in raising(RetryLater, after=0.01).attempts] == [0.01, None]


def test_an_unpicklable_argument_fails_one_attempt_and_is_named(remote):
    step = alone(lambda a, b: None, remote, 1, threading.Lock(), retry=TWICE)
    assert [attempt.error.type for attempt in step.attempts] == ["WorkerError"] * 2
    assert "Argument 2, a lock, cannot be pickled" in step.error.message


def test_an_unpicklable_closure_is_reported(remote):
    lock = threading.Lock()
    message = alone(lambda: lock.locked(), remote).error.message
    assert "function, or something that it uses, cannot be pickled" in message


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (lambda: threading.Lock(), (), "step cannot send back its result"),
        (lambda: Unreadable(), (), "step sent back its result, which cannot be unpickled"),
        (lambda x: x, (Unreadable(),), "Argument 1 cannot be unpickled in the worker"),
        (raise_unreadable, (), "(UnreadableError: disk full), which cannot be unpickled"),
        (raise_with_a_lock, (), "step cannot send back its error (ValueError: ('locked'"),
    ],
)
def test_what_cannot_travel_fails_one_attempt_and_leaves_the_executor_working(
    remote, function, args, message
):
    error = alone(function, remote, *args).error
    assert isinstance(error.exception, WorkerError)
    assert message in error.message
    assert alone(lambda: 1, remote).value == 1


def test_context_and_logical_time_work_in_the_worker(executor):
    @node(continue_on_error=True, executor="thread")
    def broken():
        raise ValueError("no luck")

    @node(retry=TWICE, executor=executor)
    def look(x):
        c = context()
        if c.attempt == 1:
            c.save_checkpoint(c.operation_key)
            raise OSError
        same_key = c.checkpoint == c.operation_key
        errors = {name: error.message for name, error in c.errors.items()}
        facts = c.run_id, c.node_id, c.item, c.retry, c.cancelled, same_key, errors
        return facts, logical_time(), c.operation_key

    @dag
    def job():
        return broken() >> look.expand(x=["a", "b"]), logical_time()

    run = job.run()
    seen, time = run.output
    for item, (facts, there, _) in enumerate(seen):
        assert facts == (run.id, f"look[{item}]", item, TWICE, False, True, {"broken": "no luck"})
        assert there == time
    assert seen[0][2] != seen[1][2]


def test_every_documented_attribute_of_a_context_can_be_read_in_a_worker(remote):
    def read():
        names = {*dir(Context), *(field.name for field in fields(Context) if field.repr)}
        return {name: repr(getattr(context(), name)) for name in names if name[0] != "_"}

    there, here = alone(read, remote).value, alone(read, "thread").value
    assert there.keys() == here.keys() > {"checkpoint", "retry"}
    for name in ("attempt", "cancelled", "checkpoint", "errors", "item", "node_id", "retry"):
        assert there[name] == here[name]


def test_a_policy_that_cannot_be_pickled_matters_only_to_a_node_that_reads_it(remote):
    lock = threading.Lock()
    retry = Retry(1, on=lambda error: lock.locked())
    assert alone(lambda: context().attempt, remote, retry=retry).value == 1
    error = alone(lambda: context().retry, remote, retry=retry).error
    assert "context().retry cannot be pickled" in error.message


def test_log_lines_reach_the_run_and_the_callers_logging(executor, caplog):
    def talk():
        context().log.debug("quiet")
        context().log.info("%d%% done", 50)

    with caplog.at_level(logging.DEBUG, "flowkit.node"):
        step = alone(talk, executor)
    assert [line.message for line in step.logs] == ["50% done"]
    heard = [r.getMessage() for r in caplog.records if r.name == "flowkit.node.step"]
    assert heard == ["quiet", "50% done"]


def test_a_modules_logger_reaches_the_callers_logging_at_its_level(remote, caplog):
    def talk():
        log = logging.getLogger("shop.orders")
        log.debug("%s rows", 3, extra={"shop": "north"})
        print("printed")
        try:
            {}["key"]
        except KeyError:
            log.exception("it broke")

    with caplog.at_level(logging.DEBUG, "shop"):
        step = alone(talk, remote)
    detail, failure = [record for record in caplog.records if record.name == "shop.orders"]
    assert (detail.getMessage(), detail.shop, detail.funcName) == ("3 rows", "north", "talk")
    assert "KeyError: 'key'" in logging.Formatter().format(failure)
    assert [line.message.splitlines()[0] for line in step.logs] == ["printed", "it broke"]


def test_a_nodes_own_threads_may_share_its_context(connected):
    def talk():
        log = context().log
        threads = [threading.Thread(target=log.info, args=(n,)) for n in range(20)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert sorted(int(line.message) for line in alone(talk, connected).logs) == list(range(20))


@pytest.mark.parametrize("name", ["process_pool", "thread_pool", "dask"])
def test_where_nothing_can_be_killed_a_retry_waits_for_the_attempt_that_timed_out(
    request, name, tmp_path, clock
):
    log, release = tmp_path / "log", tmp_path / "release"

    @node(executor=request.getfixturevalue(name), timeout=600, retry=TWICE)
    def slow():
        note(log, f"start {context().attempt}")
        if context().attempt == 1:
            until(lambda: context().cancelled)
            note(log, "cancelled")
            until(release.exists)
        note(log, f"end {context().attempt}")

    run = dag(lambda: slow(), id="job").start()
    until(lambda: notes(log))
    pass_time(clock, 600)
    until(lambda: "cancelled" in notes(log))
    assert alone(lambda: 1, slow.task.executor).value == 1  # There is room for the retry.
    release.touch()
    assert run.wait(60).ok
    assert notes(log) == ["start 1", "cancelled", "end 1", "start 2", "end 2"]
    assert "may still be running" in run.nodes["slow"].attempts[0].error.message


@pytest.mark.parametrize("form", ["partial", "expand_kwargs"])
def test_a_large_argument_that_items_share_is_pickled_once_and_sent_once_to_a_worker(
    connected, form, tmp_path
):
    tables = [Table(tmp_path / "log")]
    size = node(lambda tables, x: len(tables[0].rows) + x, id="size", retry=TWICE)

    @dag(executor=connected)
    def job():
        if form == "partial":
            return size.partial(tables=tables).expand(x=range(60))
        return size.expand_kwargs([{"tables": tables, "x": x} for x in range(60)])

    assert job.run().output == [1_000_000 + x for x in range(60)]
    seen = notes(tmp_path / "log")
    assert seen[0] == "pickled"
    assert 1 < len(seen) == len(set(seen))


def test_the_items_in_a_worker_share_what_their_function_has_loaded(remote):
    loaded = []

    def load_once(x):
        if not loaded:
            loaded.append(x)
        return os.getpid(), loaded[0]

    seen = set(dag(lambda: node(load_once).expand(x=range(60)), executor=remote).run().output)
    assert len(seen) == len({pid for pid, _ in seen})


def test_a_retry_does_not_see_what_the_last_attempt_did_to_a_large_shared_list(executor):
    @node(retry=TWICE)
    def spoil(rows, x):
        rows.pop()
        if context().attempt == 1:
            raise OSError
        return len(rows)

    @dag(executor=executor)
    def job():
        return spoil.partial(rows=list(range(50_000))).expand(x=range(8))

    assert job.run().output == [49_999] * 8


def test_what_an_item_does_to_a_large_argument_reaches_no_other(executor):
    @node
    def spoil(rows, array, x):
        seen = rows[-1]["tags"][:], array.sum()
        rows[-1]["tags"].append(x)
        array += 1
        return seen

    @dag(executor=executor, concurrency=2)
    def job():
        rows = [{"id": n, "tags": []} for n in range(3_000)]
        return spoil.partial(rows=rows, array=numpy.zeros(10_000)).expand(x=range(24))

    assert job.run().output == [([], 0)] * 24


def test_copy_false_spares_a_workers_items_their_copies_of_a_large_argument():
    @node(executor="process", copy=False)
    def count(rows, x):
        rows.append(x)
        return os.getpid(), len(rows) - 10_000

    seen = dag(lambda: count.partial(rows=list(range(10_000))).expand(x=range(8)), concurrency=1)
    output = seen.run().output
    counts = Counter(pid for pid, _ in output)
    assert dict(output) == counts and len(counts) < 8


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_what_a_generator_yields_is_taken_as_it_is_at_that_moment(executor, kind):
    def refill():
        buffer = []
        for n in range(3):
            buffer[:] = [n]
            yield buffer

    async def refill_later():
        for buffer in refill():
            yield buffer

    function = refill if kind == "sync" else lambda: refill_later()
    assert alone(function, executor).value == [[0], [1], [2]]


def test_items_with_large_arguments_of_their_own_each_get_theirs(connected):
    @dag(executor=connected)
    def job():
        blocks = [bytes([n]) * 100_000 for n in range(30)]
        return node(lambda block: block[-1], id="last").expand(block=blocks)

    assert job.run().output == list(range(30))
