"""A store in PostgreSQL. A process has two connections: one holds its lock, one does the rest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import blake2b
from typing import Any

from sqlalchemy import BigInteger, Connection, NullPool, bindparam, create_engine, func, select
from sqlalchemy.dialects import postgresql

from flowkit.model.errors import MissingPackage, StoreError
from flowkit.store.backends.backend import Backend, ProcessLock
from flowkit.store.backends.connection import SharedConnection
from flowkit.store.backends.locations import Location
from flowkit.store.schema import batches, chunks, metadata

try:
    import psycopg
except ImportError:
    raise MissingPackage(
        'A postgresql:// store needs the package psycopg: pip install "psycopg[binary]".'
    ) from None

# Both ends notice within about half a minute that the other's machine has gone.
_DEFAULTS = {
    "application_name": "flowkit",
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_SESSION = (
    "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;"
    "SET default_transaction_isolation = 'read committed'; SET synchronous_commit = off"
)
_BEGIN = {False: ["BEGIN"], True: ["BEGIN; SET LOCAL synchronous_commit = on"]}
_IS_FREE = select(func.pg_try_advisory_xact_lock_shared(bindparam("key", type_=BigInteger)))


class Postgres(Backend):
    insert = staticmethod(postgresql.insert)
    fails_alone = True

    def __init__(self, location: Location) -> None:
        self.location = location.shown
        for index in (index for table in metadata.tables.values() for index in table.indexes):
            index.dialect_kwargs["postgresql_where"] = index.dialect_kwargs.get("sqlite_where")
        try:
            given = psycopg.conninfo.conninfo_to_dict(location.shown)
        except (psycopg.Error, UnicodeError):
            # The driver's words are left out: what it could not read may be part of a password.
            raise StoreError(
                "The store's URL cannot be read. Check the names of its options, and "
                "percent-encode any special characters."
            ) from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, **dict(location.passwords)}
        engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
        )
        self.connection = SharedConnection(engine, self._explain)
        self.lock_connection = SharedConnection(engine, self._explain)
        self.append = str(batches.insert().compile(engine))

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._options)
        connection.execute(_SESSION)
        return connection

    def _explain(self, error: BaseException) -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(".")
        return StoreError(
            f"The store at {self.location} cannot be used: {cause}. Check that the server is up, "
            "and that this user may create and write tables there."
        )

    def exists(self) -> bool:
        return True

    def create(self) -> None:
        """The database itself is for its administrator to make."""

    def reading(self) -> AbstractContextManager[Connection]:
        return self.connection.transaction(["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"])

    @contextmanager
    def writing(self, *, exclusive: str | None = None, sync: bool = False) -> Iterator[Connection]:
        with self.connection.transaction(_BEGIN[sync]) as connection:
            if exclusive:
                self.connection.cursor.execute(
                    "SELECT pg_advisory_xact_lock(%s)", [_key(exclusive)]
                )
            yield connection

    def take_lock(self, token: str) -> ProcessLock:
        return _SessionLock(self, _key(token))

    def is_locked(self, token: str) -> bool:
        return not self.read(_IS_FREE, key=_key(token))[0][0]

    def read_chunks(self, key: str, count: int) -> Iterator[bytes]:
        """In binary, which SQLAlchemy cannot ask for. As text, it takes four times as long."""
        query = f"SELECT data FROM {chunks.name} WHERE key = %s AND position = %s"
        for position in range(count):
            with self.reading():
                found = self.connection.cursor.execute(
                    query, (key, position), binary=True
                ).fetchone()
            yield found[0] if found else b""

    def tidy(self) -> None:
        """The server's autovacuum sees to that."""


class _SessionLock(ProcessLock):
    """Commits go over the connection that holds the lock, so none can outlast it."""

    def __init__(self, backend: Postgres, key: int) -> None:
        self._backend = backend
        self._key = key
        self._shared = shared = backend.lock_connection
        with shared.lock, shared.explained():
            self._connection = shared.reach([f"SELECT pg_advisory_lock({key})"])
            shared.pins += 1

    def _run(self, statement: str, parameters: dict[str, Any] | None = None) -> None:
        shared = self._shared
        with shared.lock:
            if shared.current is not self._connection:
                raise self._backend.lost()
            try:
                shared.cursor.execute(statement, parameters)
            except shared.failures:
                if shared.cursor.connection.closed:
                    shared.close()
                    raise self._backend.lost() from None
                with shared.explained():
                    raise

    def is_held(self) -> bool:
        with suppress(StoreError):
            self._run("SELECT 1")
        return self._shared.current is self._connection

    def append(self, run: int, position: int, packet: bytes) -> None:
        self._run(self._backend.append, {"run": run, "position": position, "packet": packet})

    @contextmanager
    def writing(self, *, sync: bool) -> Iterator[Connection]:
        with self._shared.transaction(_BEGIN[sync]) as connection:
            if connection is not self._connection:
                raise self._backend.lost()
            yield connection

    def release(self) -> None:
        with self._shared.lock, suppress(StoreError):
            self._shared.pins -= 1
            self._run(f"SELECT pg_advisory_unlock({self._key})")


def _key(name: str) -> int:
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8, person=b"flowkit")
    return int.from_bytes(digest.digest()) >> 1
