"""The format's version: sets up a new store, migrates an older one and refuses a newer one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, Connection, inspect, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateColumn

from flowkit.model.errors import StoreError
from flowkit.store.backends.backend import Backend
from flowkit.store.runs.endings import resolve
from flowkit.store.schema import cursors, formats, graphs, metadata, ok, runs


def _add_column(connection: Connection, column: Column[Any]) -> None:
    definition = CreateColumn(column).compile(connection)
    connection.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}")


def _to_format_2(connection: Connection) -> None:
    _add_column(connection, graphs.c.notes)
    for name in ("resolved", "tick", "interval_start", "interval_end", "reads_interval"):
        _add_column(connection, runs.c[name])
    _add_column(connection, cursors.c.covered)
    for name in ("due_at", "signalled", "recoveries", "false_starts", "recovery"):
        _add_column(connection, runs.c[name])
    metadata.create_all(connection)  # The tables that are new.
    for index in runs.indexes:
        index.create(connection, checkfirst=True)
    resolve(connection, ok & runs.c.replay_of.is_not(None), "replayed")


STEPS: list[Callable[[Connection], object]] = [_to_format_2]
"""The first takes a store from format 1 to format 2, and so on."""

_VERSION = select(formats.c.version)


def current_format() -> int:
    return len(STEPS) + 1


def prepare(backend: Backend, *, create: bool) -> None:
    """Makes the store ready for use. All of a set-up or a migration happens, or none of it."""
    found = _format_of(backend) if backend.exists() else None
    if found == current_format():
        return
    if found is None:
        if not create:
            raise StoreError(
                f"There is no store at {backend.location}. Check the location, or run a DAG there."
            )
        backend.create()
    _refuse_newer(backend, found)
    with backend.writing(exclusive="format") as connection:
        # Another process may have got here first.
        if not inspect(connection).has_table(formats.name):
            metadata.create_all(connection, checkfirst=False)
            connection.execute(formats.insert().values(version=current_format()))
        found = _version(connection)
        _refuse_newer(backend, found)
        for step in STEPS[found - 1 :]:
            step(connection)
        connection.execute(formats.update().values(version=current_format()))


def _format_of(backend: Backend) -> int | None:
    # Every run asks, and to look for the table first would slow each.
    with backend.reading() as connection, suppress(DBAPIError):
        return _version(connection)
    with backend.reading() as connection:
        return _version(connection) if inspect(connection).has_table(formats.name) else None


def _version(connection: Connection) -> int:
    return int(connection.execute(_VERSION).scalar_one())


def _refuse_newer(backend: Backend, found: int | None) -> None:
    if found and found > current_format():
        raise StoreError(
            f"The store at {backend.location} has format {found}, which is newer than this "
            f"flowkit's {current_format()}. It was left untouched. Upgrade flowkit to use it."
        )
