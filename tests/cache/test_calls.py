"""Each distinct call is computed once: as a node, an item or an element."""

import asyncio
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pydantic import SecretStr

from flowkit import (
    Cache,
    DefinitionError,
    Limit,
    Retry,
    Store,
    branch,
    dag,
    interval,
    memory_cache,
    node,
    stream,
)
from flowkit.testing import stub, virtual_time

calls = []


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


def made():
    """The calls since it was last asked."""
    found = sorted(calls, key=str)
    calls.clear()
    return found


@node(cache=True)
def square(x):
    calls.append(x)
    return x * x


def test_a_second_run_is_a_hit_and_a_miss_says_why(place):
    job = dag(lambda x: square(x), id="job", store=place)
    runs = [job.run(x) for x in (2, 2, 3, 2)]
    assert [run.output for run in runs] == [4, 4, 9, 4] and made() == [2, 3]
    records = [(Store(place).get(run.id) if place else run).nodes["square"] for run in runs]
    assert [(it.status, it.cached, it.reason) for it in records] == [
        ("completed", False, "it has no entry yet"),
        ("completed", True, None),
        ("completed", False, "argument x changed"),
        ("completed", True, None),
    ]
    assert records[1].attempts == [] and records[1].value == 4


def test_nodes_items_and_elements_of_any_dag_share_entries(place):
    assert dag(lambda: square(x=2), id="one", store=place).run().output == 4
    run = dag(lambda: square.expand(x=[2, 3]), id="mapped", store=place).run()
    items = run.nodes["square"].items
    assert [(it.cached, it.arguments) for it in items] == [(True, "x=2"), (False, "x=3")]
    assert run.nodes["square"].reason.startswith("1 missed the cache; square[1]: ")
    flowing = dag(lambda: stream([2, 3, 4]).map(square).collect(), id="flowing", store=place)
    assert flowing.run().output == flowing.run().output == [4, 9, 16]
    assert made() == [2, 3, 4]
    assert dag(lambda: square.expand(x=[4, 3]), id="last", store=place).run().nodes["square"].cached


def test_an_entry_outlasts_the_element_that_made_it(sqlite_store):
    pad = node(lambda n: str(n) * 5000, id="pad", cache=True)
    job = dag(lambda: stream(range(9)).map(pad).map(len).collect(), id="job", store=sqlite_store)
    job.run()
    Store(sqlite_store).prune(0)
    run = job.run()
    assert run.output == [5000] * 9 and all(it.cached for it in run.nodes["pad"].items)


def test_a_reduce_is_keyed_by_the_value_so_far():
    @node(cache=True)
    def add(total, x):
        calls.append(x)
        return total + x

    job = dag(lambda xs: stream(xs).reduce(add, 0), id="job")
    assert [job.run(xs).output for xs in ([1, 1, 1], [1, 1, 1, 5])] == [3, 8]
    assert made() == [1, 1, 1, 5]


def test_items_of_keyword_dicts():
    job = dag(lambda: square.expand_kwargs([{"x": 2}, {"x": 3}]), id="job")
    assert job.run().output == [4, 9]


@pytest.mark.parametrize("fails", [False, True])
def test_equal_calls_in_one_run_wait_for_the_first(fails):
    @node(cache=True, continue_on_error=True)
    async def slow(x):
        calls.append(x)
        await asyncio.sleep(0.01)
        return 1 / (not fails)

    run = dag(lambda: slow.expand(x=[1, 2] * 3), id="job").run()
    assert run.output == [None if fails else 1] * 6
    assert made() == ([1, 1, 1, 2, 2, 2] if fails else [1, 2])


def test_a_hit_spends_none_of_a_rate():
    job = dag(lambda: square.override(limit=Limit(rate=1, per=60)).expand(x=[1, 2, 3]), id="job")
    with virtual_time() as clock:
        job.run()
        before = clock.now()
        assert job.run().output == [1, 4, 9] and clock.now() - before < 60


@pytest.mark.parametrize("executor", ["inline", "process"])
def test_on_any_executor(executor):
    job = node(lambda x: x + 1, id="next", cache=True, executor=executor)
    assert [(run.output, run.nodes["next"].cached) for run in (job.run(1), job.run(1))] == [
        (2, False),
        (2, True),
    ]


def test_failures_are_never_cached_and_a_retry_is(place):
    outcomes = iter([0, 0, 0, 1])

    @node(cache=Cache(ignore="outcomes"), retry=Retry(2, delay=0))
    def flaky():
        return 1 / next(outcomes)

    job = dag(lambda: flaky(), id="job", store=place)
    assert not job.start().wait().status.ok
    assert [job.run().nodes["flaky"].cached for _ in "12"] == [False, True]


def test_what_follows_an_equal_value_is_a_hit_in_a_replay_too(place):
    source = node(lambda: 2, id="source")
    job = dag(lambda: square(source()), id="job", store=place)
    first = job.run()
    assert job.replay(first, rerun="source").nodes["square"].cached and made() == [2]
    assert not job.replay(first, rerun="square").nodes["square"].cached and made() == [2]


def test_nobody_can_change_an_entry(place):
    class Model:
        weight = 1

    job = dag(lambda: node(lambda: [Model()], id="fit", cache=True)(), id="job", store=place)
    for _ in "123":
        [model] = output = job.run().output
        assert model.weight == 1
        model.weight = 2
        output.clear()


def test_refresh_names_nodes_items_and_the_nodes_of_children():
    child = dag(lambda: square(7), id="child")
    job = dag(lambda: [square.expand(x=[1, 2]), child()], id="job")
    job.run(), made()
    for name, expected in [
        ("square", [1, 2]),
        ("square[1]", [2]),
        ("child/sq*", [7]),
        ("child", [7]),
    ]:
        job.override(refresh=[name]).run()
        assert made() == expected
    with pytest.raises(DefinitionError, match=r"'sqare' in refresh matches no node. .*square"):
        job.override(refresh="sqare").run()


def test_ttl_version_and_ignore(place):
    def run(note, **options):
        use = node(lambda note: 1, id="use", cache=Cache(ttl=60, ignore="note", **options))
        return dag(lambda: use(note), id="job", store=place).run().nodes["use"].reason

    with virtual_time() as clock:
        run("a")
        assert run(threading.Event()) is None
        assert run("a", version=2) == "its version changed"
        clock.skipped += 61
        assert run("a") == "its entry was older than its ttl"
        assert run("a") is None


def test_a_value_that_cannot_be_kept_says_so(place):
    for make, why in [(threading.Lock, "cannot be pickled"), (lambda: SecretStr("x"), "secrets")]:
        job = dag(lambda: node(lambda: make(), id="make", cache=True)(), id="job", store=place)  # noqa: B023
        job.run()
        assert why in job.run().nodes["make"].reason


def test_secrets_are_told_apart_and_never_stored(sqlite_store):
    use = node(lambda token: len(token.get_secret_value()), id="use", cache=True)
    job = dag(lambda token: use(token), id="job", store=sqlite_store)
    runs = [job.run(SecretStr(text)) for text in ("hunter2", "hunter234", "hunter2")]
    assert [(run.output, run.nodes["use"].cached) for run in runs] == [(7, 0), (9, 0), (7, 1)]
    files = [file for file in Path(sqlite_store).rglob("*") if file.is_file()]
    assert files and not any(b"hunter2" in file.read_bytes() for file in files)


def test_the_text_of_a_secret_is_in_no_preview_or_reason(sqlite_store):
    use = node(lambda token, path: 1, id="use", cache=True)
    job = dag(lambda: use.expand(token=[SecretStr("hunter2")], path=[Path("hunter2")]), id="job")
    for text in "ab":
        Path("hunter2").write_text(text)
        run = job.override(store=sqlite_store).run()
    [item] = Store(sqlite_store).get(run.id).nodes["use"].items
    assert (item.arguments, item.reason) == ("token=<SecretStr>, path=***", "file *** changed")
    files = [file for file in Path(sqlite_store).rglob("*") if file.is_file()]
    assert not any(b"hunter2" in file.read_bytes() for file in files)


def test_a_stub_is_never_cached():
    job = stub(dag(lambda: square(2), id="job", cache=True), {"square": 5})
    assert job.run().output == 5 and memory_cache.entries == 0


def test_a_run_with_save_false_stores_nothing(sqlite_store):
    job = dag(lambda: square.expand(x=[2]), id="job", store=sqlite_store, save=False)
    [item] = Store(sqlite_store).get(job.run().id).nodes["square"].items
    assert (item.reason, item.arguments) == ("not cached: the run has save=False", None)
    assert Store(sqlite_store).cache.entries == 0


def test_a_node_that_reads_its_time_is_keyed_by_it(sqlite_store):
    import flowkit

    day = node(lambda: flowkit.logical_time().day, id="day", cache=True)
    start = node(lambda: interval().start.day, id="start", cache=True)
    job = dag(lambda: [day(), start(), square(2)], id="job", schedule="@daily", store=sqlite_store)
    runs = job.backfill(datetime(2020, 1, 2, tzinfo=UTC), datetime(2020, 1, 3, 1, tzinfo=UTC))
    assert [run.output for run in runs] == [[2, 1, 4], [3, 2, 4]] and made() == [2]


def test_no_result_that_came_of_a_changed_argument_is_kept(sqlite_store):
    @node(cache=True)
    def spoil(table, n):
        table[0] += 1
        return table[0]

    table = list(range(30_000))
    job = dag(lambda ns: spoil.partial(table=table).expand(n=ns), id="job", concurrency=1)
    job = job.override(store=sqlite_store)
    assert not job.start(list(range(300))).wait().status.ok
    assert job.run(list(range(24))).output == [1] * 24


def test_a_dag_caches_only_its_plain_nodes():
    def noted(name, value=1, **options):
        def call(given=None):
            calls.append(name)
            return value

        return node(call, id=name, **options)

    @dag(cache=True)
    def job():
        noted("plain") >> noted("after a value")
        noted("off", cache=False)()
        noted("unsafe", idempotent=False)()
        noted("none", None)() >> noted("after none")()
        noted("writes", cache=False)() >> noted("reads")(0)
        noted("hit")() >> noted("after a hit")(0)
        noted("close")().as_teardown(setups=noted("open")())

    job.run(), made()
    run = job.run()
    assert made() == ["after none", "close", "none", "off", "open", "reads", "unsafe", "writes"]
    assert run.nodes["reads"].reason == "not cached: it follows writes, which ran"
    assert run.nodes["none"].reason == "not cached: it returned None"


def test_what_only_follows_a_node_is_keyed_by_that_node():
    @node
    def write(x):
        Path("sha" + "red".lower()).write_text(x)
        return True

    read = node(lambda: Path("sha" + "red".lower()).read_text(), id="read")
    job = dag(lambda x: write(x) >> read(), id="job", cache=True)
    assert [job.run(x).output for x in "abab"] == list("abab")


@pytest.mark.parametrize(
    ("define", "text"),
    [
        (lambda: square.override(idempotent=False), "a hit would skip its effect"),
        (lambda: square.override(save=False), "kept nowhere"),
        (lambda: branch(lambda: None, cache=True), "no plain node"),
        (lambda: square.override(cache="yes"), "True, False or a Cache"),
        (lambda: Cache(ttl=-1), "ttl"),
        (lambda: Cache(file="a"), "files"),
        (lambda: dag(lambda: square(1), id="job", cache=True, schedule="@daily"), "has triggers"),
    ],
)
def test_mistakes(define, text):
    with pytest.raises(DefinitionError, match=text):
        define()
