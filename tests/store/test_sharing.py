"""Several processes, and many runs, on one store."""

import signal
import threading
import time
from collections import Counter

import psutil
import pytest
from sqlalchemy import select

from flowkit import ReplayError, Store, dag, node
from flowkit.store.opening import open_database
from flowkit.store.runs import lease
from flowkit.store.schema import runs
from tests.support.stored import failure_of, returning

WAITING = """
    @node
    def first():
        return "kept"

    @node
    def second(value):
        say(context().run_id)
        while not context().cancelled:
            time.sleep(0.01)

    @dag(max_active_runs=1)
    def job():
        return second(first())

    say(job.start().wait().status)
"""


def is_owned(store):
    with open_database(store).reading() as connection:
        return any(connection.scalars(select(runs.c.owner)).all())


@pytest.mark.new_store
def test_eight_processes_create_and_share_a_store_while_a_reader_polls(store, script):
    source = """
        import flowkit.store.opening
        @node
        def double(x):
            return x * 2
        job = dag(lambda x: double(double(x)), id="job")
        say("ready")
        input()
        for x in range(20):
            assert job.run(x=x).output == x * 4
    """
    writers = [script(store, source) for _ in range(8)]
    assert [writer.hear() for writer in writers] == ["ready"] * 8
    for writer in writers:
        writer.tell()
    while any(writer.process.poll() is None for writer in writers):
        for run in Store(store).runs(limit=8):
            assert run.status in ("queued", "running", "completed")
            assert len(run.nodes) == 2
        time.sleep(0.01)
    for writer in writers:
        writer.finish()
    assert Counter(run.output for run in Store(store).runs()) == {x * 4: 8 for x in range(20)}


def test_a_killed_runner_is_seen_as_crashed_once_however_many_look(store, script):
    runner = script(store, WAITING)
    watched = Store(store).get(runner.hear())
    assert watched.status == "running"
    looking = """
        store = Store()
        say("ready")
        input()
        say(store.runs()[0].wait(60).status)
    """
    readers = [script(store, looking, name="reader.py") for _ in range(3)]
    assert [reader.hear() for reader in readers] == ["ready"] * 3
    runner.kill()
    for reader in readers:
        reader.tell()
    assert watched.wait(60).status == "crashed"
    assert [reader.finish() for reader in readers] == ["crashed"] * 3
    read = Store(store).get(watched.id)
    assert [event.kind for event in read.events].count("run-ended") == 1
    assert (read["first"], read.nodes["second"].status) == ("kept", "cancelled")
    assert [letter.run_id for letter in Store(store).dead_letters()] == [read.id]


def test_a_living_run_is_not_crashed_even_while_its_process_is_frozen(store, script, eventually):
    runner = script(store, WAITING)
    run_id = runner.hear()
    runner.process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(runner.process.pid).status() == psutil.STATUS_STOPPED)
    assert [run.status for run in Store(store).runs()] == ["running"]
    assert Store(store).get(run_id).status == "running"


def test_a_run_is_cancelled_from_another_process(store, script):
    runner = script(store, WAITING)
    run = Store(store).get(runner.hear())
    run.cancel()
    assert runner.finish() == run.status == "cancelled"


def test_a_turn_is_held_across_processes_and_freed_by_a_crash(store, script):
    runner = script(store, WAITING)
    runner.hear()
    waiting = returning(store, 1, id="job", max_active_runs=1).start()
    assert returning(store, 1, max_active_runs=1).run().ok  # Another DAG has its own turns.
    with pytest.raises(TimeoutError):
        waiting.wait(0.3)
    assert Store(store).get(waiting.id).status == "queued"
    runner.kill()
    assert waiting.wait(60).ok


def test_a_child_run_takes_no_turn(store):
    namesake = returning(store, 1, max_active_runs=1)
    inner = node(lambda: namesake.run().output, id="inner")
    child = dag(lambda: inner(), id=namesake.id)
    assert dag(lambda: child(), id="parent", store=store, timeout=60).run().output == 1


def test_a_forked_child_has_its_own_runs_and_does_not_keep_its_parent_alive(store, script):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        own = node(lambda: 1, id="own")

        @node
        def fork():
            run_id, parent = context().run_id, os.getpid()
            if os.fork() == 0:
                own.run()
                say(run_id, Store().get(run_id).status)
                input()
                say(own.run().id)
                os._exit(0)
            time.sleep(600)

        fork.run()
    """
    parent = script(store, source)
    run_id, status = parent.hear().split()
    assert status == Store(store).get(run_id).status == "running"
    parent.kill()
    assert Store(store).get(run_id).wait(60).status == "crashed"
    parent.tell()
    assert Store(store).get(parent.hear()).output == 1


def test_of_two_simultaneous_replays_only_one_proceeds(store, script):
    source = """
        @node
        def work():
            if sys.argv[1] == "fail":
                raise ValueError

        @dag
        def job():
            if sys.argv[1] == "replay":  # Both have found the run by now.
                say("ready")
                input()
            work()

        try:
            say((job.run() if sys.argv[1] == "fail" else job.replay()).status)
        except FlowkitError as error:
            say(type(error).__name__)
    """
    assert script(store, source, "fail").finish() == "RunFailed"
    replays = [script(store, source, "replay") for _ in range(2)]
    assert [replay.hear() for replay in replays] == ["ready"] * 2
    for replay in replays:
        replay.tell()
    assert sorted(replay.finish() for replay in replays) == ["ReplayError", "completed"]
    assert len(Store(store).runs()) == 2


def test_another_process_cannot_replay_over_an_abandoned_thread(
    store, script, eventually, monkeypatch
):
    monkeypatch.setattr(lease, "_RELEASE_SECONDS", 0.1)
    source = """
        @node(timeout=0.05)
        def stuck():
            input()

        say(dag(lambda: stuck(), id="job").start().wait().id)
        time.sleep(600)
    """
    runner = script(store, source)
    run_id = runner.hear()
    mended = dag(lambda: node(lambda: 1, id="stuck")(), id="job", store=store)
    with pytest.raises(ReplayError, match="still running in the process"):
        mended.replay(run_id)
    runner.tell()
    eventually(lambda: not is_owned(store))
    assert mended.replay(run_id).ok


def test_the_same_process_may_replay_while_an_abandoned_thread_lives(store):
    go = threading.Event()
    stuck = node(lambda: go.wait(60), id="stuck", timeout=0.05)
    run = failure_of(dag(lambda: stuck(), id="job", store=store).run)
    replay = dag(lambda: node(lambda: 1, id="other")(), id="job", store=store).replay(run.id)
    go.set()
    assert replay.ok


def test_two_hundred_runs_share_one_watcher_and_a_few_descriptors(store, request, eventually):
    def watchers():
        return sum(thread.name == "flowkit-store" for thread in threading.enumerate())

    eventually(lambda: watchers() == 0)
    everyone, go = threading.Barrier(201), threading.Event()
    wait = node(lambda: (everyone.wait(120), go.wait(120))[1], id="wait")
    flow = dag(lambda: wait(), id="crowd", store=store)
    descriptors = psutil.Process().num_fds()
    crowd = [flow.start() for _ in range(200)]
    everyone.wait(120)
    try:
        assert watchers() == 1
        assert psutil.Process().num_fds() < descriptors + 10
        if store.startswith("postgresql"):
            assert request.getfixturevalue("postgres").connections(store) == 2
        assert len(Store(store).runs(status="running")) == 200
    finally:
        go.set()
    assert all(run.wait(120).ok for run in crowd)
    eventually(lambda: watchers() == 0)


def test_a_named_lock_has_one_holder_until_it_is_closed_or_the_holder_dies(store, script):
    source = """
        from flowkit.store.opening import open_database
        say(bool(open_database(os.environ["FLOWKIT_STORE"]).lock("theirs")))
        input()
    """
    holder, database = script(store, source), open_database(store)
    assert holder.hear() == "True"
    with database.lock("ours"):
        assert database.lock("ours") is None
        assert database.lock("theirs") is None
        holder.kill()
        while not (lock := database.lock("theirs")):
            pass
        lock.close()
        database.lock("theirs").close()
