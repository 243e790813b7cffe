"""One connection, which threads take turns to use. It opens on demand."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from flowkit.model.errors import StoreError

_MOST_OPEN = 8
_open: dict[SharedConnection, None] = {}
_all: WeakSet[SharedConnection] = WeakSet()
_paused: list[SharedConnection] = []
_forking = threading.Lock()


class SharedConnection:
    """Its engine must be in autocommit mode: transactions are begun here, in plain SQL."""

    def __init__(self, engine: Engine, explain: Callable[[BaseException], StoreError]) -> None:
        self.lock = threading.RLock()
        self.current: Connection | None = None
        self.cursor: Any = None
        """The driver's own, for statements that are too frequent to go through SQLAlchemy."""
        self.pins = 0
        """While above zero, the connection holds a lock, and is not closed to make room."""
        self.failures = (DBAPIError, engine.dialect.loaded_dbapi.Error, OSError)
        self._engine = engine
        self._explain = explain
        self._in_transaction = False
        with _forking:
            _all.add(self)

    def open(self) -> Connection:
        """The caller holds `lock`."""
        if self.current is None:
            self.current = self._engine.connect()
            self.cursor = self.current.connection.cursor()
            for oldest in list(_open)[: 1 - _MOST_OPEN]:
                oldest.close_if_idle()
            _open[self] = None
        return self.current

    def close(self) -> None:
        with self.lock:
            connection, self.current = self.current, None
            _open.pop(self, None)
            if connection is not None:
                with suppress(*self.failures):
                    self.cursor.close()
                # Unlike a plain close, this sends nothing first to a server that may be gone.
                connection.invalidate()
                connection.close()

    def close_if_idle(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if not (self.pins or self._in_transaction):
                    self.close()
            finally:
                self.lock.release()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the failures of a driver or a disk into `StoreError`."""
        try:
            yield
        except self.failures as error:
            # SQLAlchemy's wrapper would print the statement's parameters.
            cause = error.orig if isinstance(error, DBAPIError) else None
            raise self._explain(cause or error) from None

    @contextmanager
    def transaction(self, begin: Sequence[str], after: Sequence[str] = ()) -> Iterator[Connection]:
        """One that is begun inside another joins it."""
        with self.lock, self.explained():
            if self._in_transaction:
                yield self.open()
                return
            try:
                self._in_transaction = True
                yield self.reach(begin)
                self.cursor.execute("COMMIT")
            except BaseException:
                self._roll_back()
                raise
            finally:
                self._in_transaction = False
                for statement in after if self.current else ():
                    self.cursor.execute(statement)

    def reach(self, statements: Sequence[str]) -> Connection:
        """Runs the statements, on a new connection if the old one turns out to be dead."""
        connection = self.open()
        try:
            for statement in statements:
                self.cursor.execute(statement)
        except self.failures:
            if not getattr(self.cursor.connection, "closed", False):
                raise
            self.close()
            connection = self.open()
            for statement in statements:
                self.cursor.execute(statement)
        return connection

    def _roll_back(self) -> None:
        if self.current is not None:
            try:
                self.cursor.connection.rollback()
            except self.failures:
                self.close()

    def _pause(self) -> None:
        # SQLite's locks go wrong in a child that inherits a connection, even an unused one.
        if self._engine.dialect.name == "sqlite":
            self.lock.acquire()
            _paused.append(self)
            self.close_if_idle()

    def _disown(self) -> None:
        """A child's copy of the socket would keep the parent's session, and its lock, alive."""
        self.lock, self.pins, self._in_transaction = threading.RLock(), 0, False
        if self.current is not None and self._engine.dialect.name != "sqlite":
            with suppress(*self.failures), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.cursor.connection.fileno(), inheritable=False)
            self.close()


@atexit.register
def close_idle() -> None:
    """Closes every connection that is not in use."""
    for shared in list(_open):
        shared.close_if_idle()


def _before_fork() -> None:
    _forking.acquire()
    for shared in list(_all):
        shared._pause()


def _in_parent() -> None:
    while _paused:
        _paused.pop().lock.release()
    _forking.release()


def _in_child() -> None:
    _in_parent()
    for shared in list(_all):
        shared._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
