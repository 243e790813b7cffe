"""Every later version must open the stores of every earlier format, and replay from them."""

import shutil
from datetime import date
from pathlib import Path

import pytest
from sqlalchemy import inspect

from flowkit import NoValue, Store
from flowkit.store.migrations import current_format
from flowkit.store.opening import open_database
from tests.store.formats import carrying
from tests.store.formats import nightly as job

pytestmark = pytest.mark.new_store


@pytest.fixture(params=range(1, current_format() + 1))
def old(request, sqlite_store):
    shutil.unpack_archive(Path(job.__file__).with_name(f"format-{request.param}.zip"), sqlite_store)
    return sqlite_store


def tables(store):
    with open_database(store).reading() as connection:
        found = inspect(connection)
        return {
            table: (
                {(c["name"], str(c["type"]), c["nullable"]) for c in found.get_columns(table)},
                {(index["name"], *index["column_names"]) for index in found.get_indexes(table)},
            )
            for table in found.get_table_names()
        }


def test_an_old_store_ends_up_with_the_tables_of_a_new_one(old, tmp_path):
    assert tables(old) == tables(str(tmp_path / "new"))


def test_an_old_store_is_read_whole(old):
    queued, crashed, replay, first = Store(old).runs()
    assert (queued.status, queued.params, crashed.status) == ("queued", {"n": 1}, "crashed")
    assert replay.replay_of == first.id
    assert [letter.run_id for letter in Store(old).dead_letters()] == ["c0", replay.id, first.id]
    for run in (first, replay):
        assert (run.status, run.params) == ("exhausted", {"day": date(2027, 1, 1)})
        assert run["extract"]["medium"] == "m" * 5000
        assert run["extract"]["order"].id == 7
        assert run["large"] == bytes(1_500_000)
        assert run["child"] == run["child/paged"] == [1, 2]
        assert run["fetch[0]"] == [1]
        failed = run.node("fetch[1]")
        assert [attempt.error.message for attempt in failed.attempts] == ["the line is down"] * 2
        assert [line.message for line in failed.logs] == ["fetching 2"] * 2
        assert run.nodes["load"].status == "blocked"
        assert run.nodes["extract"].reused == (run is replay)
    with pytest.raises(NoValue, match="save=False"):
        first["connect"]


def test_an_old_run_is_replayed(old, monkeypatch):
    monkeypatch.setattr(job, "calls", [])
    monkeypatch.setattr(job, "mended", [True])
    run = job.nightly.override(store=old).replay(
        Store(old).runs()[-1].id,
        params={"token": "secret"},
        # This file may be edited, and the way in which code is fingerprinted may improve.
        reuse=["*"],
    )
    assert sorted(job.calls) == ["connect", "fetch 2", "load"]
    assert run.output == {"order": job.Order(7), "load": "connection: [[1], [2]], [1, 2]"}


def test_streams_states_and_waits_of_format_2_go_on(sqlite_store, monkeypatch):
    shutil.unpack_archive(Path(job.__file__).with_name("carrying-2.zip"), sqlite_store)
    monkeypatch.setattr(carrying, "calls", [])
    monkeypatch.setattr(carrying, "mended", [True])
    streaming, counting, waiting = (each.override(store=sqlite_store) for each in carrying.JOBS)
    store = Store(sqlite_store)
    waits, _, streamed = store.runs()

    assert (streamed.output, streamed.node("book[2]").input) == (13, [2] * 1000)
    assert streamed.node("pay").counts == {"completed": 6}
    assert streaming.replay(streamed.id, reuse=["pay"], changed="reuse").output == 15
    assert carrying.calls == ["book 2"]

    counting.run()
    assert store.state("counting") == {"count": 42}

    assert waits.waits[0].shown == "r" * 5000
    waits.signal("approval", "yes")
    assert [run.output for run in waiting.wake()] == ["yes"]
    assert carrying.calls == ["book 2"]
