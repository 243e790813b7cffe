"""Empty stores for tests, at less than the cost of making one for each."""

from contextlib import contextmanager

from sqlalchemy import func, select

from flowkit.store.opening import open_database
from flowkit.store.schema import formats, locks, metadata, runs
from tests.support.leaks import close_idle_connections

_OWNERS = select(runs.c.owner).where(runs.c.owner.is_not(None)).union(select(locks.c.owner))
_RUNS = select(func.count()).select_from(runs)
_TABLES = [table.name for table in reversed(metadata.sorted_tables) if table is not formats]
_EMPTY = "".join(f"DELETE FROM {name};" for name in _TABLES)
_RENUMBER = f"SELECT setval(pg_get_serial_sequence('{runs.name}', 'number'), 1, false)"


def make_template(location):
    """To copy a store is much quicker than to make its tables."""
    open_database(location).backend.connection.close()
    return location


class PostgresStores:
    """Tests hand on one database, with its connections: a new one has to read its catalogs."""

    def __init__(self, server):
        self._server = server
        self._template = make_template(server.create_database())
        server.disconnect(self._template)
        self._spare = None

    @contextmanager
    def new(self):
        """A database with no tables."""
        yield (location := self._server.create_database())
        self._server.start()  # In case the test left it stopped.
        self._drop(location)

    @contextmanager
    def empty(self):
        """A store with no rows. It is handed on only if nothing can write to it later."""
        location, self._spare = self._spare or self._server.create_database(self._template), None
        yield location
        self._server.start()
        database = open_database(location)
        # Many rows are quicker to drop, and when deleted would slow later tests.
        if self._is_in_use(database, location) or database.read(_RUNS)[0][0] > 100:
            self._drop(location)
            return
        # Synced, or a test that crashes the server could bring the rows back.
        with database.writing(sync=True) as connection:
            connection.exec_driver_sql(_EMPTY + _RENUMBER)
        self._spare = location

    def _is_in_use(self, database, location):
        """By a run or a lock of any process, or by a connection other than this one's two."""
        if database.read(_OWNERS):
            return True
        ours = database.backend.connection, database.backend.lock_connection
        return self._server.connections(location) != sum(bool(each.current) for each in ours)

    def _drop(self, location):
        close_idle_connections()
        self._server.drop_database(location)
