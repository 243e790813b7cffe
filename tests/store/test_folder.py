import os
import shutil
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

from flowkit import Store, StoreError, dag, node
from flowkit.store.opening import open_database
from tests.support.stored import returning

pytestmark = pytest.mark.new_store


def test_by_default_no_file_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node(lambda: 1, id="one").run()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("exists", [False, True])
def test_the_folder_is_private_and_git_ignores_it(tmp_path, sqlite_store, exists):
    if exists:
        os.mkdir(sqlite_store, 0o755)
    returning(sqlite_store, bytes(3_000_000)).run()
    assert stat.S_IMODE(os.stat(sqlite_store).st_mode) == 0o700
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path) == b""


def test_a_folder_with_other_files_stays_as_it_is_and_ours_are_private(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "etl.py").touch()
    returning(tmp_path, bytes(3_000_000)).run()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    assert not (tmp_path / ".gitignore").exists()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("flowkit*")} == {0}


def test_a_folder_may_have_any_name_and_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    returning("~/a b?c#d%41 é/runs", 1).run()
    assert Store(tmp_path / "a b?c#d%41 é" / "runs", create=False).runs()[0].output == 1


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(StoreError, match=r"taken cannot be used.*folder"):
        Store(tmp_path / "taken")


def test_a_relative_folder_is_fixed_when_it_is_opened(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    here = Store("runs")
    move = node(lambda: os.chdir("other") or bytes(3_000_000), id="move")
    run = dag(lambda: move(), id="moving", store="runs").run()
    assert here.get(run.id).output == bytes(3_000_000)
    assert Store("runs").location == here.location


def test_a_folder_may_be_deleted_and_made_again(sqlite_store, script):
    store = Store(sqlite_store)
    returning(store, "old").run()
    shutil.rmtree(sqlite_store)
    returning(store, "ours").run()
    assert [run.output for run in store.runs()] == ["ours"]
    shutil.rmtree(sqlite_store)
    other = script(sqlite_store, "say(node(lambda: 'theirs', id='job').run().ok); input()")
    assert other.hear() == "True"
    assert [run.output for run in store.runs()] == ["theirs"]


def test_a_process_keeps_one_lock_for_its_runs_and_leaves_no_file(sqlite_store, script):
    source = """
        look = node(lambda: os.listdir(os.environ["FLOWKIT_STORE"] + "/flowkit-locks"), id="look")
        say(len({name for _ in range(3) for name in look.run().output}))
    """
    os.makedirs(locks := f"{sqlite_store}/flowkit-locks")
    Path(locks, "of-a-dead-process").touch()
    os.utime(Path(locks, "of-a-dead-process"), (0, 0))
    assert script(sqlite_store, source).finish() == "1"
    assert os.listdir(locks) == []


def test_a_lock_file_that_was_restored_from_a_copy_is_not_taken_for_the_lock(
    sqlite_store, tmp_path
):
    returning(sqlite_store, 1).run()
    shutil.copytree(sqlite_store, tmp_path / "backup")
    shutil.rmtree(sqlite_store)
    shutil.copytree(tmp_path / "backup", sqlite_store)
    look = node(lambda: Store(sqlite_store).prune(0), id="look")
    for path in Path(sqlite_store).glob("flowkit-locks/*"):
        os.utime(path, (0, 0))  # Old enough for prune to remove it, unless it is locked.
    assert dag(lambda: look(), id="job", store=sqlite_store).run().output == 1


def test_connections_do_not_pile_up_over_many_stores(tmp_path):
    before = psutil.Process().num_fds()
    runs = [returning(tmp_path / str(n), bytes(100_000)).run() for n in range(30)]
    assert psutil.Process().num_fds() < before + 30
    assert all(run["give"] == bytes(100_000) for run in runs)


def test_only_the_start_of_an_unsafe_node_waits_for_the_disk(sqlite_store):
    statements = []
    safe = node(lambda: statements.append("safe ran"), id="safe")
    unsafe = node(lambda _: statements.append("unsafe ran"), id="unsafe", idempotent=False)
    with open_database(sqlite_store).reading() as connection:
        connection.connection.set_trace_callback(statements.append)
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    dag(lambda: unsafe(safe()), id="job", store=sqlite_store).run()
    assert [line for line in statements if "synchronous" in line or line.endswith(" ran")] == [
        "safe ran",
        "PRAGMA synchronous=FULL",
        "PRAGMA synchronous=NORMAL",
        "unsafe ran",
    ]
