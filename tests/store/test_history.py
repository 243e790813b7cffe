import threading
from dataclasses import fields
from datetime import datetime, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

import pytest

from flowkit import (
    DefinitionError,
    Retry,
    Store,
    StoreError,
    UnknownRun,
    context,
    dag,
    node,
)
from flowkit.model import journal
from flowkit.model.intervals import Interval, Tick
from flowkit.store.codec.entries import LAYOUTS
from flowkit.store.codec.graphs import NODE_FIELDS
from flowkit.store.opening import open_database
from tests.support.stored import failure_of, header, returning


@node
def broken():
    raise ValueError("no luck")


def failing(store):
    return dag(lambda: broken(), id="failing", store=store)


def test_runs_are_listed_newest_first_by_dag_and_status(store):
    first = returning(store, 1).run().id
    failed = failure_of(failing(store).run).id
    last = returning(store, 2).run().id

    def ids(**only):
        return [run.id for run in Store(store).runs(**only)]

    assert ids() == ids(limit=10**30) == [last, failed, first]
    assert ids(limit=2) == ids(status=["failed", "completed"], limit=2) == [last, failed]
    assert ids(dag="returning") == ids(status="completed") == [last, first]
    assert ids(dag=failing(store)) == [failed]
    assert ids(dag="returning", status="failed") == ids(limit=0) == ids(dag="\0\ud800") == []
    assert [run.header().id for run in open_database(store).runs(before=last)] == [failed, first]


def test_an_argument_of_the_wrong_kind_is_named(sqlite_store):
    store, run = Store(sqlite_store), returning(sqlite_store, 1).run()
    for mistake, words in (
        (lambda: store.runs(status="timeout"), '"timed-out"'),
        (lambda: store.runs(status=3), "status must be"),
        (lambda: store.runs(limit=-1), "limit must be"),
        (lambda: store.runs(dag=["returning"]), "a DAG or its id"),
        (lambda: store.get(run), r"such as run\.id"),
    ):
        with pytest.raises(DefinitionError, match=words):
            mistake()


def test_an_id_may_be_shortened_while_it_means_one_run(store):
    for run_id in ("abc1", "abc2", "abd"):
        (queued := header()).id = run_id
        open_database(store).enqueue(queued)
    assert Store(store).get("abd").id == "abd"
    assert Store(store).get("abc2").id == "abc2"
    with pytest.raises(UnknownRun, match="abc1, abc2"):
        Store(store).get("abc")
    for unknown in ("", "%", "a_d", "b", "\0"):
        with pytest.raises(UnknownRun, match="no run"):
            Store(store).get(unknown)


def test_a_stored_run_tells_the_same_story_as_the_live_one(store):
    @node(retry=Retry(2, delay=0))
    def flaky(number):
        context().log.warning("trying %s", number)
        context().save_checkpoint(number)
        if context().attempt == 1:
            raise OSError("again")
        return {"twice": number * 2}

    @dag
    def inner(number):
        return flaky(number)

    @dag(store=store)
    def outer(numbers: list[int]):
        return {"all": flaky.expand(number=numbers), "pair": (inner(5)["twice"], {1})}

    live = outer.run(numbers=[1, 2])
    (read,) = Store(store).runs()
    assert read.output == live.output == {"all": [{"twice": 2}, {"twice": 4}], "pair": (10, {1})}
    for name in ("id", "status", "params", "logical_time", "started_at", "ended_at", "events"):
        assert getattr(read, name) == getattr(live, name)
    for name in ("flaky[1]", "inner/flaky"):
        assert read.node(name).attempts == live.node(name).attempts
        assert read.node(name).logs == live.node(name).logs != []


def test_a_stored_run_follows_the_live_one_until_it_ends(store):
    began, go = threading.Event(), threading.Event()
    first = node(lambda: 1, id="first")
    second = node(lambda x: began.set() or go.wait(60), id="second")
    live = dag(lambda: second(first()), id="slow", store=store).start()
    assert began.wait(60)
    read = Store(store).get(live.id)
    assert (read.status, read["first"], read.nodes["second"].status) == ("running", 1, "running")
    go.set()
    assert read.wait(60).output is True
    assert read.events == live.wait().events


def test_a_result_is_committed_before_its_descendant_starts(store):
    first = node(lambda: "result", id="first")
    second = node(lambda x: Store(store).get(context().run_id)["first"], id="second")
    assert dag(lambda: second(first()), id="pair", store=store).run().output == "result"


def test_a_failed_child_makes_no_run_or_dead_letter_of_its_own(store):
    child = failing(None)
    run = failure_of(dag(lambda day: child(), id="parent", store=store).run, day="monday")
    assert [run.id for run in Store(store).runs()] == [run.id]
    (letter,) = Store(store).dead_letters()
    assert (letter.run_id, letter.params) == (run.id, {"day": "monday"})
    assert letter.failures["failing/broken"][0].error.message == "no luck"


def test_nuls_and_lone_surrogates_are_stored_everywhere(store):
    odd = "a\0b \ud83d\ude00 \\u0041 é\n"

    @node
    def echo(text):
        context().log.error(text)
        raise ValueError(text)

    flow = dag(lambda text: echo(text), id="données \\n", store=store)
    flow.source = f"/{odd}.py"
    read = Store(store).get(failure_of(flow.run, text=odd).id)
    assert (read.dag_id, read.journal.header().source) == (flow.id, flow.source)
    assert read.params["text"] == read.nodes["echo"].error.message == odd
    assert read.nodes["echo"].logs[0].message == odd


def test_every_field_of_a_header_is_stored(store):
    queued = header()
    day = Interval(*(datetime(2027, 3, n, tzinfo=ZoneInfo("Europe/Paris")) for n in (28, 29)))
    queued.tick, queued.reads_interval = Tick(day, 1.5, "0 0 * * * Europe/Paris #0"), True
    for field in fields(queued):
        if getattr(queued, field.name) is None and not field.name.endswith(("_at", "resolved")):
            setattr(queued, field.name, ["é", "load"] if field.name == "targets" else field.name)
    open_database(store).enqueue(queued)
    assert Store(store).get(queued.id).journal.header() == queued


def test_a_logical_time_keeps_its_zone(store):
    queued = header()
    queued.logical_time = datetime(2027, 3, 27, 12, tzinfo=ZoneInfo("Europe/Paris"))
    open_database(store).enqueue(queued)
    next_day = Store(store).get(queued.id).logical_time + timedelta(days=1)
    assert next_day.isoformat() == "2027-03-28T12:00:00+02:00"


def test_a_store_may_be_given_where_a_location_may(store):
    run = returning(Store(store), 1).run()
    assert Store(Store(store)).get(run.id).output == 1


@pytest.mark.new_store
def test_a_reader_may_ask_not_to_create_the_store(store, tmp_path):
    for _ in range(2):
        with pytest.raises(StoreError, match="There is no store at"):
            Store(store, create=False)
    assert not list(tmp_path.iterdir())
    Store(store)
    assert Store(store, create=False).runs() == []


def test_past_durations_are_those_of_the_last_ok_run(store):
    flow = returning(store, 1)
    assert open_database(store).durations(flow.id, flow.source) == {}
    give = flow.run().nodes["give"]
    failure_of(failing(store).override(id=flow.id).run)
    took = (give.ended_at - give.started_at).total_seconds()
    found = open_database(store).durations(flow.id, flow.source)
    assert found == {"give": pytest.approx(took, abs=1e-5)}


def test_the_format_has_every_field_of_every_entry():
    kinds = {*get_args(journal.Entry), *journal.NodeEntry.__subclasses__()} - {journal.NodeEntry}
    expected = {kind.__name__: [field.name for field in fields(kind)] for kind in kinds}
    assert {kind.__name__: ["at", *names.split()] for kind, names in LAYOUTS.values()} == expected
    assert NODE_FIELDS.split() == [field.name for field in fields(journal.NodeInfo)]
