"""What has happened since a run: later runs, and keys that servers forget."""

import threading

import pytest

from flowkit import ReplayError, Retry, Store, dag, interval, logical_time, node
from flowkit.http import Api
from flowkit.testing import virtual_time
from tests.support.replays import failed, questions
from tests.support.wire import Wire, reply

DAY = 24 * 3600


@pytest.fixture
def syncing(work, place):
    def define(extract=None):
        extract = extract or work.node("extract")
        etl = dag(lambda table="a": work.node("load")(extract()), id="etl", store=place)
        work.breaks("load")
        monday = failed(etl.run)
        work.mend()
        return etl, monday

    return define


def test_a_replay_after_a_later_ok_run_asks(syncing, work):
    etl, monday = syncing()
    tuesday = etl.run()
    with pytest.raises(ReplayError, match=f"run {tuesday.id} has since.*Say allow_stale=True"):
        etl.replay(monday)
    work.breaks("load")
    again = failed(etl.replay, monday, allow_stale=True)
    work.mend()
    assert questions(etl, monday, changed="rerun") == {again.id: "allow_stale"}
    assert etl.replay(monday, allow_stale=True).ok


def test_a_later_run_that_failed_or_had_other_parameters_is_no_rival(syncing, work):
    etl, monday = syncing()
    etl.run("b")
    work.breaks("load")
    tuesday = failed(etl.run)
    work.mend()
    assert etl.replay(monday).ok
    assert etl.replay(tuesday).ok


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_a_run_that_is_overtaken_and_then_fails_has_a_rival(order, work, place):
    gates, started = {name: threading.Event() for name in order}, threading.Semaphore(0)

    def load(query):
        if gate := waiting.pop(query["table"], None):
            started.release()
            gate.wait()
            work.node("write")()

    etl, waiting = dag(lambda query: node(load)(query), id="etl", store=place), dict(gates)
    work.breaks("write")
    before = etl.start({"table": "a"}), etl.start({"table": "b"}), etl.start({"table": "c"})
    for _ in before:
        started.acquire()
    rivals = {name: etl.run({"table": name}) for name in order[:2]}
    for name, run in zip("abc", before, strict=True):
        gates[name].set()
        assert not run.wait().ok
        if name in rivals:
            with pytest.raises(ReplayError, match=f"run {rivals[name].id} has since"):
                etl.replay(run)
        else:
            assert etl.replay(run).ok


def test_runs_that_read_their_logical_times_are_no_rivals(syncing):
    etl, monday = syncing(node(lambda: logical_time().isoformat(), id="extract"))
    etl.run()
    assert etl.replay(monday).ok


@pytest.mark.parametrize("reads", [(True, False), (False, True)])
def test_a_later_run_that_read_its_time_hides_no_other(work, place, reads):
    def load(rows):
        work.node("write")(rows)
        return logical_time() if next(answers) else None

    answers = iter(reads)
    etl = dag(lambda: node(load)(work.node("extract")()), id="etl", store=place)
    work.breaks("write")
    monday = failed(etl.run)
    work.mend()
    [rival] = [run for run in (etl.run(), etl.run()) if run.output is None]
    with pytest.raises(ReplayError, match=f"run {rival.id} has since"):
        etl.replay(monday)


def test_a_run_that_failed_before_it_read_its_interval_has_rivals_in_that_interval(work, place):
    load = node(lambda rows: (work.node("write")(rows), interval().end), id="load")
    etl = dag(lambda: load(work.node("extract")()), id="etl", store=place, schedule="@yearly")
    work.breaks("write")
    first = failed(etl.run)
    work.mend()
    second = etl.run()
    with pytest.raises(ReplayError, match=f"run {second.id} has since"):
        etl.replay(first)


@pytest.mark.parametrize(("waited", "asked"), [(0.9 * DAY, False), (1.1 * DAY, True)])
def test_a_key_lasts_a_day_from_its_first_use(place, waited, asked):
    with virtual_time() as clock, Wire(*[reply(status=503)] * 3, reply("paid")) as wire:
        api = Api(wire.url, retry=Retry(1))
        pay = api.post("/pay", id="pay", idempotent=True, idempotency_key=True)
        etl = dag(lambda: pay(json=1), id="etl", store=place)
        failed(etl.run)
        clock.skipped += waited / 2
        failed(etl.replay)
        clock.skipped += waited / 2
        if asked:
            assert questions(etl, changed="rerun") == {"pay": "rerun or assume"}
        failed(etl.replay, rerun=["pay"] if asked else [])
        assert etl.replay().output == "paid"
    assert len({seen.headers["Idempotency-Key"] for seen in wire.seen}) == 1


def test_no_retry_outlives_its_key():
    hours = Retry(9, delay=10 * 3600, max_delay=DAY, strategy="fixed", jitter=False)
    with virtual_time(), Wire(reply(status=503)) as wire:
        api = Api(wire.url, retry=hours)
        pay = api.post("/pay", id="pay", idempotent=True, idempotency_key=True)
        record = failed(dag(lambda: pay(json=1), id="etl").run).nodes["pay"]
    assert (len(wire.seen), record.in_doubt) == (3, True)
    assert "forgotten its idempotency key" in record.reason


def test_a_call_that_was_never_applied_has_no_key_to_outlive(place):
    with virtual_time() as clock, Wire(reply(status=400), reply("paid")) as wire:
        pay = Api(wire.url).post("/pay", id="pay", idempotent=True, idempotency_key=True)
        etl = dag(lambda: pay(json=1), id="etl", store=place)
        failed(etl.run)
        clock.skipped += 3 * DAY
        assert etl.replay().output == "paid"


def test_save_false_holds_in_the_replays_of_a_run(work, store):
    etl = dag(lambda: work.node("load")(work.node("private")()), id="etl", store=store)
    work.breaks("load")
    failed(etl.override(save=False).run)
    failed(etl.replay)
    work.mend()
    stored = Store(store).get(etl.replay().id)
    assert (stored.ok, "private" in stored, "load" in stored) == (True, False, False)
