import asyncio
import os
import signal
import time
from collections import Counter

import distributed
import pytest

from flowkit import DefinitionError, ReplayError, Retry, context, dag, node
from flowkit.dask import Dask
from tests.support.forking import forked_python
from tests.support.programs import python
from tests.support.runs import PATIENCE, ended, until
from tests.support.workers import dask_client, note, notes


def tasks_of(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def test_an_address_is_connected_to_on_first_use(client):
    with Dask(client.scheduler.address) as executor:
        where = node(lambda: distributed.get_worker().address, executor=executor)
        assert where.run().output in client.nthreads()


def test_closing_leaves_the_users_client_open_and_nothing_on_the_cluster(client):
    with Dask(client) as executor:
        job = dag(lambda: node(lambda x: x).expand(x=range(50)), id="job", executor=executor)
        assert job.run().output == list(range(50))
    until(lambda: tasks_of(client) == 0)


async def test_an_asynchronous_client_works_under_arun(client):
    address = client.scheduler.address
    async with distributed.Client(address, asynchronous=True, set_as_default=False) as own:
        with Dask(own) as executor:
            assert (await node(os.getpid, executor=executor).arun()).output != os.getpid()


def test_equal_calls_are_not_merged(dask, tmp_path):
    step = node(lambda x: note(tmp_path / "log"), executor=dask)
    dag(lambda: step.expand(x=[1] * 10), id="job").run()
    assert len(notes(tmp_path / "log")) == 10


def test_resources_bound_what_a_worker_runs_at_once(client):
    @node(executor=Dask(client, resources={"GPU": 1}))
    def step(x):
        state = distributed.get_worker().state
        return state.available_resources["GPU"], state.executing_count

    assert dag(lambda: step.expand(x=range(20)), id="job").run().output == [(0, 1)] * 20


def test_a_node_waits_for_its_resources_without_timing_out_and_can_be_cancelled(client, tmp_path):
    executor = Dask(client, resources={"TPU": 1})
    step = node(lambda: note(tmp_path / "log"), id="step", executor=executor, timeout=0.001)
    run = dag(lambda: step(), id="job").start()
    until(lambda: tasks_of(client))
    run.cancel()
    assert run.wait(PATIENCE).nodes["step"].status == "cancelled"
    until(lambda: tasks_of(client) == 0)
    assert notes(tmp_path / "log") == []


def test_a_cancel_while_it_connects_leaves_no_connection_open(dask, monkeypatch):
    opened, cancelled = [], []

    async def slow_connect(*args, **kwargs):
        opened.append(comm := await distributed.comm.connect(*args, **kwargs))
        while not cancelled:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)  # The cancel reaches this loop a little after the run has ended.
        return comm

    monkeypatch.setattr("flowkit.dask.runner.connect", slow_connect)
    run = dag(lambda: node(os.getpid, executor=dask)(), id="job").start()
    until(lambda: opened)
    run.cancel()
    cancelled.append(run.wait(PATIENCE))
    until(lambda: all(comm.closed() for comm in opened))


def test_other_work_gets_a_turn_while_a_mapped_node_fills_the_cluster(client, dask, tmp_path):
    step = node(lambda x: note(tmp_path / "log") or time.sleep(0.05), executor=dask)
    run = dag(lambda: step.expand(x=range(4000)), id="job").start()
    until(lambda: len(notes(tmp_path / "log")) > 8)
    assert client.submit(abs, -1, pure=False).result(PATIENCE) == 1
    assert run.status == "running"
    run.cancel()
    run.wait(PATIENCE)


def test_a_replay_waits_for_the_cancelled_attempt_to_end(dask, tmp_path):
    log, release = tmp_path / "log", tmp_path / "release"

    @node(executor=dask)
    def step():
        note(log, "start")
        until(release.exists)
        note(log, "end")

    @node(executor=dask)
    def later():
        if context().checkpoint:
            release.touch()
            return
        context().save_checkpoint(True)
        note(log, "ready")
        until(lambda: context().cancelled)

    job = dag(lambda: [step(), later()], id="job")
    run = job.start()
    until(lambda: len(notes(log)) == 2)
    run.cancel()
    assert job.replay(run.wait(PATIENCE)).ok
    assert notes(log)[2:] == ["end", "start", "end"]


def held_at_five(log, released):
    """Notes each call, and holds the first call of item 5."""

    def step(x):
        first = x not in calls(log)
        note(log, f"{x} {os.getpid()} {distributed.get_worker().address}")
        if x == 5 and first:
            until(released)
        return x * x

    return step


def calls(log):
    return Counter(int(line.split()[0]) for line in notes(log))


def worker_of_five(log):
    """Its process id and its address."""
    _, pid, address = until(lambda: [n for n in notes(log) if n.startswith("5 ")])[0].split()
    return int(pid), address


SQUARES = [x * x for x in range(40)]


@pytest.fixture(scope="module")
def doomed():
    """A cluster that may lose workers."""
    with dask_client(workers=2, threads=1) as client, Dask(client) as executor:
        yield client, executor


def test_a_killed_worker_is_one_failed_attempt(doomed, tmp_path):
    log = tmp_path / "log"
    step = node(held_at_five(log, lambda: False), retry=Retry(2, delay=0))
    run = dag(lambda: step.expand(x=range(40)), id="job", executor=doomed[1]).start()
    os.kill(worker_of_five(log)[0], signal.SIGKILL)

    assert run.wait(PATIENCE).output == SQUARES
    assert calls(log) == Counter([*range(40), 5])
    error = run.nodes["step"].items[5].attempts[0].error
    assert error.type == "WorkerError"
    assert "was lost during step[5]" in error.message


def test_an_unsafe_item_on_a_killed_worker_ran_once_and_is_in_doubt(doomed, tmp_path):
    (client, executor), log = doomed, tmp_path / "log"
    step = node(held_at_five(log, lambda: False), idempotent=False, executor=executor)
    job = dag(lambda: step.expand(x=range(40)), id="job", retry=Retry(3, delay=0))
    run = job.start()
    os.kill(worker_of_five(log)[0], signal.SIGKILL)

    assert run.wait(PATIENCE).status == "failed"
    until(lambda: tasks_of(client) == 0)
    assert calls(log) == Counter(range(40))
    assert [item.id for item in run.nodes["step"].items if item.in_doubt] == ["step[5]"]
    with pytest.raises(ReplayError, match="in doubt"):
        job.replay(run)


@pytest.mark.parametrize("in_time", [True, False])
def test_an_unsafe_item_on_a_retired_worker_runs_once(doomed, tmp_path, in_time):
    (client, executor), log, release = doomed, tmp_path / "log", tmp_path / "release"
    client.cluster.scale(len(client.cluster.workers) + 1)
    client.wait_for_workers(2, PATIENCE)
    step = node(held_at_five(log, release.exists), idempotent=False, executor=executor)
    run = dag(lambda: step.expand(x=range(40)), id="job").start()
    pid, address = worker_of_five(log)

    client.retire_workers([address], close_workers=True)
    until(lambda: address not in client.nthreads() and len(calls(log)) == 40)
    if in_time:
        release.touch()
        assert run.wait(PATIENCE).output == SQUARES
    else:
        os.kill(pid, signal.SIGKILL)  # As a cluster manager does after its grace period.
        assert run.wait(PATIENCE).nodes["step"].items[5].in_doubt
    until(lambda: tasks_of(client) == 0)
    assert calls(log) == Counter(range(40))


def test_an_attempt_is_not_retried_while_the_cluster_is_out_of_reach(client, tmp_path):
    own = distributed.Client(client.scheduler.address, set_as_default=False)

    @node(executor=Dask(own), retry=Retry(3, delay=0))
    def step():
        note(tmp_path / "log", "start")
        until((tmp_path / "release").exists)

    run = dag(lambda: step(), id="job").start()
    until(lambda: notes(tmp_path / "log"))
    own.close()
    failed = run.wait(PATIENCE).nodes["step"]
    (tmp_path / "release").touch()
    assert len(failed.attempts) == 1
    assert "may still be running" in failed.error.message


def test_attempts_that_wait_fail_when_the_client_closes(client):
    own = distributed.Client(client.scheduler.address, set_as_default=False)
    job = dag(lambda: node(dict)(), id="job", executor=Dask(own, resources={"TPU": 1}))
    run = job.start()
    until(lambda: own.futures)
    own.close()
    assert run.wait(PATIENCE).nodes["dict"].error.type == "WorkerError"
    assert "The Dask client is closed" in ended(job).nodes["dict"].error.message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"client": 8786}, "client must be a distributed.Client"),
        ({"client": "tcp://127.0.0.1:1", "resources": ["GPU"]}, "resources must be names with"),
        ({"client": "tcp://127.0.0.1:1", "resources": {"GPU": -1}}, "resources must be names with"),
    ],
)
def test_mistakes_in_its_arguments_are_definition_errors(arguments, message):
    with pytest.raises(DefinitionError, match=message):
        Dask(**arguments)


def test_a_scheduler_that_cannot_be_reached_is_named(tmp_path):
    source = """
import socket
from flowkit import dag, node
from flowkit.dask import Dask

with socket.socket() as deaf:
    deaf.bind(("127.0.0.1", 0))
    executor = Dask("tcp://127.0.0.1:%d" % deaf.getsockname()[1])
    run = dag(lambda: node(dict)(), id="job", executor=executor).start().wait()
print(run.nodes["dict"].error)
"""
    done = forked_python(
        "-c", source, cwd=tmp_path, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="0.2s"
    )
    assert done.stdout.startswith("WorkerError: The Dask scheduler at tcp://127.0.0.1:")


def test_without_the_extra_the_message_names_the_package(tmp_path):
    source = "import sys; sys.modules['distributed'] = None; import flowkit.dask"
    assert "pip install distributed" in python("-c", source, cwd=tmp_path, status=1).stderr
