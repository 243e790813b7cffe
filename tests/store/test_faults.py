"""Each fault gives a clear error, and loses nothing that was committed."""

import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from sqlalchemy import select

from flowkit import ReplayError, Store, StoreError, dag, node
from flowkit.store.backends.connection import close_idle
from flowkit.store.opening import open_database
from flowkit.store.schema import batches, chunks
from tests.support.stored import failure_of, returning, stored


def overwrite(store, old, new):
    """Changes bytes wherever a batch or a value has them."""
    with open_database(store).writing() as connection:
        for column in (batches.c.packet, chunks.c.data):
            for data in connection.scalars(select(column)).all():
                change = column.table.update().where(column == data)
                connection.execute(change.values({column: data.replace(old, new)}))
    for path in Path(store).glob("flowkit-values/*"):
        path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize("size", [0, 5000, 3_000_000])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_damaged_value_is_noticed_and_costs_only_its_node(store, size, kind):
    value = kind(["x" * max(size, 300), "right"])
    sound, frail = node(lambda: "sound", id="sound"), node(lambda: value, id="frail")
    mended = threading.Event()
    use = node(lambda a, b: [b[1]][not mended.is_set()], id="use")
    flow = dag(lambda: use(sound(), frail()), id="job", store=store)
    run = failure_of(flow.run)
    overwrite(store, b"right", b"wrong")
    read = Store(store).get(run.id)
    assert read["sound"] == "sound"
    with pytest.raises(StoreError, match="damaged"):
        read["frail"]
    mended.set()
    with pytest.raises(ReplayError, match=r"frail .*damaged.*rerun"):
        flow.replay()
    assert flow.replay(rerun=["frail"]).output == "right"


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 1 << 20)])
def test_a_missing_or_short_file_is_noticed(sqlite_store, harm):
    read = stored(sqlite_store, bytes(3_000_000))
    harm(*Path(sqlite_store).glob("flowkit-values/*"))
    with pytest.raises(StoreError, match="damaged or missing"):
        read.value


def test_damaged_records_are_noticed_and_other_runs_still_read(store):
    run = returning(store, 1).run()
    overwrite(store, b'"completed"', b'"cancelled"')
    with pytest.raises(StoreError, match=f"records of run {run.id} .* are damaged"):
        Store(store).get(run.id).nodes
    assert stored(store, 2).value == 2


def test_a_damaged_run_does_not_stop_the_next_run_of_its_dag(store):
    one, two = node(lambda: 1, id="one"), node(lambda: 2, id="two")
    flow = dag(lambda: [one(), two()], id="job", store=store, concurrency=1)
    flow.run()
    overwrite(store, b'"completed"', b'"cancelled"')
    assert flow.run().output == [1, 2]


def test_a_missing_batch_is_noticed(store):
    run = returning(store, 1).run()
    with open_database(store).writing() as connection:
        connection.execute(batches.delete().where(batches.c.position == 0))
    with pytest.raises(StoreError, match="damaged"):
        Store(store).get(run.id).nodes


@pytest.mark.new_store
def test_a_file_that_is_no_database_is_left_alone(sqlite_store):
    os.mkdir(sqlite_store)
    (file := Path(sqlite_store, "flowkit.db")).write_text("words " * 1000)
    with pytest.raises(StoreError, match="not a database"):
        Store(sqlite_store)
    assert file.read_text() == "words " * 1000


@pytest.mark.parametrize("size", [500, 200_000, 3_000_000])
def test_a_full_disk_stops_the_run_and_loses_nothing(sqlite_store, script, size):
    source = """
        import resource
        size = int(sys.argv[1])

        @node
        def step(number, before):
            say(number)
            if number == 2 and "full" in sys.argv:  # From here on, no file can be written.
                resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            return bytes(size)

        @dag
        def job():
            value = None
            for number in range(5):
                value = step(number, value)

        try:
            job.run() if "full" in sys.argv else job.replay()
        except StoreError as error:
            say(error)
    """
    *ran, error = script(sqlite_store, source, str(size), "full").finish().splitlines()
    assert ran == ["0", "1", "2"]
    assert f"The store at {sqlite_store} cannot be used" in error
    assert "free space" in error
    assert script(sqlite_store, source, str(size), "free").finish().split() == ["2", "3", "4"]


def test_a_read_only_folder_is_refused_before_any_node_runs(script):
    source = """
        job = node(lambda: say("ran"), id="job")
        Store("warm-up").runs(), job.run()
        from flowkit.store.backends.connection import close_idle
        close_idle()
        folder = os.environ["FLOWKIT_STORE"]
        os.chmod(folder, 0o555)
        if os.getuid() == 0:  # Root may write anywhere.
            os.chmod(f"{folder}/flowkit.db", 0o444)
            os.setuid(65534)
        for location in (folder, f"{folder}/new"):
            try:
                dag(lambda: job(), id="job", store=location).run()
            except StoreError as error:
                say(error)
    """
    with tempfile.TemporaryDirectory() as folder:
        ran, *errors = script(folder, source).finish().splitlines()
        assert (ran, len(errors)) == ("ran", 2)
        assert all(folder in error and "may write to" in error for error in errors)
        os.chmod(folder, 0o700)
        assert [run.status for run in Store(folder).runs()] == ["completed"]
        close_idle()


def test_a_run_whose_folder_is_deleted_starts_nothing_more(sqlite_store):
    ran = []
    wreck = node(lambda: shutil.rmtree(sqlite_store), id="wreck")
    after = node(lambda _: ran.append(1), id="after")
    with pytest.raises(StoreError, match="lost its lock"):
        dag(lambda: after(wreck()), id="job", store=sqlite_store).run()
    assert ran == []
