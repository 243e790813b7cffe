"""What differs between databases: connections, transactions, locks and large values."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

from sqlalchemy import Connection, Executable, Table, bindparam, select

from flowkit.model.errors import StoreError
from flowkit.store.backends.connection import SharedConnection
from flowkit.store.schema import cache, chunks

T = TypeVar("T")
CHUNK_BYTES = 1 << 20
_AT_ONCE = 500
_CHUNK = select(chunks.c.data).where(
    chunks.c.key == bindparam("key"), chunks.c.position == bindparam("position")
)


class ProcessLock(ABC):
    """Shows that a process is alive: the system takes it away when the process dies.

    Its token is never used again, so one that has been seen free is free for good.
    """

    @abstractmethod
    def is_held(self) -> bool: ...

    @abstractmethod
    def append(self, run: int, position: int, packet: bytes) -> None:
        """Commits one batch, by the shortest way. It fails if the lock has been lost."""

    @abstractmethod
    def writing(self, *, sync: bool) -> AbstractContextManager[Connection]:
        """A transaction that fails if the lock has been lost."""

    @abstractmethod
    def release(self) -> None: ...


class Backend(ABC):
    location: str
    """Fit to be shown: an absolute folder, or a URL without its password."""
    insert: ClassVar[staticmethod[[Table], Any]]
    connection: SharedConnection
    """Makes an INSERT that has `on_conflict_do_update`."""
    fails_alone = False
    """Whether it can go down, and lose commits that were not synced, while this machine runs."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether there is a database to connect to. It makes none."""

    @abstractmethod
    def create(self) -> None:
        """Does what must come before the tables. Several processes may do so at once."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def writing(
        self, *, exclusive: str | None = None, sync: bool = False
    ) -> AbstractContextManager[Connection]: ...

    @classmethod
    @functools.cache
    def insert_new(cls, table: Table) -> Any:
        """An INSERT that passes over rows that exist. To build one costs more than to run it."""
        return cls.insert(table).on_conflict_do_nothing()

    @abstractmethod
    def take_lock(self, token: str) -> ProcessLock: ...

    @abstractmethod
    def is_locked(self, token: str) -> bool: ...

    @abstractmethod
    def tidy(self) -> None:
        """Gives back space after a prune."""

    def read(self, query: Executable, /, **values: Any) -> Sequence[Any]:
        """The rows of one query, in a transaction of its own unless one is open."""
        with self.reading() as connection:
            return connection.execute(query, values).all()

    def write(self, statement: Executable, /, *, sync: bool = False, **values: Any) -> int:
        """Like `read`, for one change. Returns how many rows it matched."""
        with self.writing(sync=sync) as connection:
            return connection.execute(statement, values).rowcount

    def write_chunk(self, key: str, position: int, data: bytearray) -> None:
        """Stores the next part of a large value."""
        self.write(chunks.insert(), key=key, position=position, data=data)

    def read_chunks(self, key: str, count: int) -> Iterator[bytes]:
        """The parts of a value. One that is missing is empty."""
        for position in range(count):
            found = self.read(_CHUNK, key=key, position=position)
            yield found[0].data if found else b""

    def cache_packet(self, key: str) -> bytes | None:
        """Through the driver's own cursor, since every cached call asks."""
        shared = self.connection
        with shared.lock, shared.explained():
            mark = "?" if shared.reach(()).dialect.paramstyle == "qmark" else "%s"
            query = f"SELECT packet FROM {cache.name} WHERE key = {mark}"
            return next((row[0] for row in shared.cursor.execute(query, (key,)).fetchall()), None)

    def value_keys(self) -> list[str]:
        return [row.key for row in self.read(select(chunks.c.key).distinct())]

    def delete_values(self, keys: Sequence[str]) -> None:
        for some in slices(keys):
            self.write(chunks.delete().where(chunks.c.key.in_(some)))

    def lost(self) -> StoreError:
        return StoreError(
            f"This process lost its lock on the store at {self.location}, so the run counts as "
            "crashed. Replay it once the store can be reached."
        )


def slices(things: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one statement should take."""
    return (things[start : start + _AT_ONCE] for start in range(0, len(things), _AT_ONCE))
