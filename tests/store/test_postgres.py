import logging
import threading
import traceback
from urllib.parse import quote

import pytest

from flowkit import FlowkitError, Store, StoreError, context, dag, node
from flowkit.store.backends.locations import parse
from tests.support.stored import everything_in, failure_of, returning


@pytest.mark.new_store
def test_everything_is_in_tables_of_our_own_and_nothing_on_disk(
    postgres, postgres_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    postgres.execute("CREATE TABLE runs AS SELECT 1 AS id", location=postgres_store)
    returning(postgres_store, bytes(3_000_000)).run()
    Store(postgres_store).prune(0)
    names = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    found = [name for (name,) in postgres.execute(names, location=postgres_store)]
    assert [name for name in found if "flowkit_" not in name] == ["runs"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.new_store
def test_the_indexes_are_partial_as_in_a_folder(postgres, postgres_store):
    Store(postgres_store)
    definition = "SELECT indexdef FROM pg_indexes WHERE indexname = 'flowkit_runs_listed'"
    assert "WHERE (parent IS NULL)" in postgres.execute(definition, location=postgres_store)[0][0]


@pytest.mark.new_store
def test_a_store_may_live_in_a_schema_of_its_own(postgres, postgres_store):
    postgres.execute("CREATE SCHEMA jobs", location=postgres_store)
    returning(f"{postgres_store}?options=-csearch_path%3Djobs", 1).run()
    count = "SELECT count(*) FROM jobs.flowkit_runs"
    assert postgres.execute(count, location=postgres_store) == [(1,)]
    assert Store(postgres_store).runs() == []


@pytest.mark.parametrize("unsafe", [False, True])
@pytest.mark.parametrize("size", [1, 5000, 3_000_000])
def test_a_runner_that_loses_its_connection_starts_and_commits_nothing_more(
    postgres, postgres_store, unsafe, size
):
    ran = []
    first = node(lambda: "kept", id="first")
    cut = node(lambda _: postgres.disconnect(postgres_store) or bytes(size), id="cut")
    after = node(lambda _: ran.append(1), id="after", idempotent=not unsafe)
    with pytest.raises(StoreError, match="lost its lock") as raised:
        dag(lambda: after(cut(first())), id="job", store=postgres_store).run()
    read = Store(postgres_store).get(raised.value.run.id)
    assert (ran, read.status, read["first"]) == ([], "crashed", "kept")
    assert read.nodes["cut"].status == read.nodes["after"].status == "cancelled"


def test_a_busy_run_is_told_that_its_lock_is_lost(postgres, postgres_store, eventually):
    told = threading.Event()

    @node
    def busy():
        postgres.disconnect(postgres_store)
        eventually(lambda: context().cancelled)
        told.set()

    with pytest.raises(StoreError, match="lost its lock"):
        dag(lambda: busy(), id="job", store=postgres_store).run()
    assert told.wait(60)


@pytest.mark.new_store
def test_a_process_carries_on_after_the_server_restarts(postgres, postgres_store):
    store = Store(postgres_store)
    returning(store, 1).run()
    postgres.restart()
    returning(store, 2).run()
    postgres.stop()
    with pytest.raises(StoreError, match="Check that the server is up"):
        store.runs()
    postgres.start()
    assert [run.output for run in store.runs()] == [2, 1]


@pytest.mark.new_store
def test_an_unsafe_start_and_the_end_of_a_run_outlast_a_crash_of_the_server(
    postgres, postgres_store
):
    ended = returning(postgres_store, 1).run()
    postgres.restart(abruptly=True)
    assert Store(postgres_store).get(ended.id).output == 1
    down = threading.Event()
    crash = node(lambda: postgres.stop(abruptly=True) or down.set(), id="crash", idempotent=False)
    with pytest.raises(StoreError) as raised:
        dag(lambda: crash(), id="job", store=postgres_store).run()
    assert down.wait(60)
    postgres.start()
    assert Store(postgres_store).get(raised.value.run.id).wait(60).nodes["crash"].in_doubt


@pytest.mark.parametrize("in_query", [False, True])
def test_the_password_is_in_no_message_hint_or_record(postgres, postgres_store, in_query, caplog):
    caplog.set_level(logging.DEBUG)
    location = postgres_store
    if in_query:
        location = f"{location.replace(f':{postgres.password}', '')}?password={postgres.password}"
    flow = dag(lambda: node(lambda: 1 / 0, id="fail")(), id="job", store=location)
    run, store = failure_of(flow.run), Store(location)
    texts = [run.replay_hint, repr([flow, run, store, store.dead_letters(), run.journal.database])]
    for mistake in (
        flow.run,
        lambda: store.get("none"),
        lambda: flow.replay("none"),
        lambda: Store(location.replace("/store", "/missing")),
        lambda: Store(location.replace(postgres.password, f"{postgres.password}!")),
        lambda: Store(f"{location}{'&' if in_query else '?'}bogus=1"),
        lambda: Store(location.replace("postgresql", "mysql")),
        lambda: Store(location.replace("//", "/")),
        lambda: Store(f"host=127.0.0.1 password={postgres.password}"),
        lambda: Store(f"postgresql://flowkit:{postgres.password}/store"),
        lambda: Store(location.encode()),
    ):
        with pytest.raises(FlowkitError) as raised:
            mistake()
        texts += traceback.format_exception(raised.value)
    assert f"postgresql://flowkit@127.0.0.1:{postgres.port}/" in run.replay_hint
    assert postgres.password not in "".join([*texts, caplog.text])
    assert postgres.password.encode() not in everything_in(location)


@pytest.mark.parametrize("password", ["p@ss", "1/2", "a?b", "a#b", "a:b", "a&b", "a b"])
def test_a_password_is_parted_from_its_url_even_if_it_is_not_escaped(password):
    for written in (password, quote(password, safe="")):
        for url in (f"ann:{written}@db/runs?a=1", f"ann@db/runs?password={written}&a=1"):
            location = parse(f"postgres://{url}")
            assert location.shown == "postgresql://ann@db/runs?a=1"
            assert location.passwords == (("password", password),)


def test_a_hint_takes_its_password_from_the_variable(postgres_store, monkeypatch):
    run = returning(postgres_store, 1).run()
    monkeypatch.setenv("FLOWKIT_STORE", postgres_store)
    assert Store(run.journal.location).get(run.id).ok


def test_a_missing_driver_is_named(script):
    source = """
        sys.modules["psycopg"] = None
        try:
            Store()
        except FlowkitError as error:
            say(error)
    """
    assert "needs the package psycopg" in script("postgresql://127.0.0.1/none", source).finish()
