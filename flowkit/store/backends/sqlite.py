"""A store in a folder: a SQLite database, a file for each large value, and lock files."""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.dialects import sqlite

from flowkit.model.errors import StoreError
from flowkit.store.backends.backend import CHUNK_BYTES, Backend, ProcessLock
from flowkit.store.backends.connection import SharedConnection
from flowkit.store.schema import batches

if sys.platform != "win32":
    import fcntl

_BUSY_SECONDS = 60
_MOST_UNSYNCED = 1000
_IN_USE = PermissionError if sys.platform == "win32" else BlockingIOError
_APPEND = str(batches.insert().compile(dialect=sqlite.dialect()))
_held: set[_FileLock] = set()


class Sqlite(Backend):
    insert = staticmethod(sqlite.insert)

    def __init__(self, folder: str) -> None:
        self.location = folder
        self.locks = Path(folder, "flowkit-locks")
        self._values = Path(folder, "flowkit-values")
        self._file = Path(folder, "flowkit.db")
        self._opened: os.stat_result | None = None
        self._unsynced: set[Path] = set()
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=NullPool, isolation_level="AUTOCOMMIT"
        )
        self.connection = SharedConnection(engine, self._explain)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._file.as_uri()}?mode=rw",
            timeout=_BUSY_SECONDS,
            check_same_thread=False,
            uri=True,
        )
        try:
            connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
            self._opened = self._file.stat()
        except BaseException:
            connection.close()
            raise
        return connection

    def _explain(self, error: BaseException) -> StoreError:
        return StoreError(
            f"The store at {self.location} cannot be used: {error}. Check that it is a folder "
            "that this user may write to, on a disk with free space."
        )

    def exists(self) -> bool:
        with self.connection.lock, self.connection.explained():
            found = self._file.stat() if self._file.exists() else None
            if not (found and self._opened and os.path.samestat(found, self._opened)):
                self.connection.close()  # It would go on writing to a file that has been deleted.
            return found is not None

    def create(self) -> None:
        folder = self._file.parent
        with self.connection.lock, self.connection.explained():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # A folder that holds anything else is the user's, to share or commit as they like.
            if not any(folder.iterdir()):
                (folder / ".gitignore").write_text("*\n")
                folder.chmod(0o700)
            if not self._file.exists():
                self._file.touch(0o600)
            self._switch_to_wal()

    def _switch_to_wal(self) -> None:
        # Processes that do this together are refused at once, whatever the busy timeout.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self.connection.reach(["PRAGMA auto_vacuum=INCREMENTAL", "PRAGMA journal_mode=WAL"])
                self.connection.cursor.fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def reading(self) -> AbstractContextManager[Connection]:
        return self.connection.transaction(["BEGIN"])

    def writing(
        self, *, exclusive: str | None = None, sync: bool = False
    ) -> AbstractContextManager[Connection]:
        if not sync:
            return self.connection.transaction(["BEGIN IMMEDIATE"])
        self._sync_files()
        return self.connection.transaction(
            ["PRAGMA synchronous=FULL", "BEGIN IMMEDIATE"], ["PRAGMA synchronous=NORMAL"]
        )

    def _sync_files(self) -> None:
        for path in list(self._unsynced):
            with self.connection.explained(), suppress(FileNotFoundError), path.open("r+b") as file:
                os.fsync(file.fileno())
            self._unsynced.discard(path)

    def take_lock(self, token: str) -> ProcessLock:
        with self.connection.explained():
            self.locks.mkdir(0o700, exist_ok=True)
            self._sweep_locks()
            return _FileLock(self, self.locks / token)

    def is_locked(self, token: str) -> bool:
        with self.connection.explained():
            try:
                if sys.platform == "win32":
                    (self.locks / token).unlink()  # Windows refuses while the file is open.
                else:
                    with (self.locks / token).open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    (self.locks / token).unlink()
            except FileNotFoundError:
                pass
            except _IN_USE:
                return True
            return False

    def _sweep_locks(self) -> None:
        """Removes the files of processes that died. A new one may be about to be locked."""
        for path in self.locks.glob("*"):
            with suppress(OSError, StoreError):
                if path.stat().st_mtime < time.time() - _BUSY_SECONDS:
                    self.is_locked(path.name)

    def tidy(self) -> None:
        self._sweep_locks()
        with self.connection.lock, self.connection.explained():
            self.connection.open()
            self.connection.cursor.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")

    def write_chunk(self, key: str, position: int, data: bytearray) -> None:
        path = self._values / key
        with self.connection.explained():
            self._values.mkdir(0o700, exist_ok=True)
            with path.open("ab") as file:
                file.write(data)
        self._unsynced.add(path)
        if len(self._unsynced) > _MOST_UNSYNCED:
            self._sync_files()

    def read_chunks(self, key: str, count: int) -> Iterator[bytes]:
        path = self._values / key
        if not path.exists():
            yield from super().read_chunks(key, count)
            return
        with self.connection.explained(), path.open("rb") as file:
            for _ in range(count):
                yield file.read(CHUNK_BYTES)

    def value_keys(self) -> list[str]:
        return [*super().value_keys(), *(path.name for path in self._values.glob("*"))]

    def delete_values(self, keys: Sequence[str]) -> None:
        with self.connection.explained():
            for key in keys:
                (self._values / key).unlink(missing_ok=True)
        super().delete_values(keys)


class _FileLock(ProcessLock):
    def __init__(self, backend: Sqlite, path: Path) -> None:
        self._backend = backend
        self._path = str(path)
        self.descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        self._file = os.fstat(self.descriptor)
        _held.add(self)
        if sys.platform != "win32":
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)

    def is_held(self) -> bool:
        try:
            # A folder that was restored from a copy has a file of this name, but not locked.
            return self in _held and os.path.samestat(os.stat(self._path), self._file)
        except OSError:
            return False

    def append(self, run: int, position: int, packet: bytes) -> None:
        shared = self._backend.connection
        with shared.lock:
            if not self.is_held():
                raise self._backend.lost()
            try:
                shared.open()
                shared.cursor.execute(_APPEND, (run, position, packet))
            except shared.failures:
                with shared.explained():
                    raise

    @contextmanager
    def writing(self, *, sync: bool) -> Iterator[Connection]:
        with self._backend.writing(sync=sync) as connection:
            if not self.is_held():
                raise self._backend.lost()
            yield connection

    def release(self) -> None:
        if self in _held:
            _held.remove(self)
            os.close(self.descriptor)
            with suppress(OSError):
                os.unlink(self._path)


def _forget_locks() -> None:
    """A forked child that kept these open would make its dead parent look alive."""
    while _held:
        os.close(_held.pop().descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)
