from pathlib import Path

import pytest
from sqlalchemy import inspect, select

from flowkit import Store, StoreError
from flowkit.store import migrations
from flowkit.store.backends.connection import close_idle
from flowkit.store.opening import open_database
from flowkit.store.schema import formats
from tests.support.stored import returning

pytestmark = pytest.mark.new_store


def files(store):
    close_idle()
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


def state(database):
    with database.reading() as connection:
        return connection.scalar(select(formats)), inspect(connection).has_table("flowkit_later")


def add_table(connection):
    connection.exec_driver_sql("CREATE TABLE flowkit_later (id INTEGER)")


def test_a_newer_format_is_refused_untouched(store):
    returning(store, 1).run()
    database = open_database(store)
    with database.writing() as connection:
        connection.execute(formats.update().values(version=99))
    before = files(store)
    for use in (lambda: Store(store), returning(store, 2).run):
        with pytest.raises(StoreError, match=r"format 99, which is newer.*Upgrade flowkit"):
            use()
    assert files(store) == before
    assert (state(database), len(database.runs())) == ((99, False), 1)


def test_an_older_format_is_migrated_once(store, monkeypatch):
    run, now = returning(store, 1).run(), migrations.current_format()
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, add_table])
    assert Store(store).get(run.id).output == 1
    assert state(open_database(store)) == (now + 1, True)


def test_a_migration_that_fails_changes_nothing(store, monkeypatch):
    database, now = open_database(store), migrations.current_format()
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, add_table, add_table])
    with pytest.raises(StoreError, match="already exists"):
        Store(store)
    assert state(database) == (now, False)


def test_a_new_store_needs_no_migration(store, monkeypatch):
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, add_table])
    assert state(open_database(store)) == (migrations.current_format(), False)
