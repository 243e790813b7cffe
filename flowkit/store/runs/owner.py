"""This process as the owner of runs and named locks in one store.

Rows name their owner by a token, and the process holds one system lock on that token. So ten
thousand runs cost no more descriptors, connections or threads than one.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from sqlalchemy import Connection, bindparam, select

from flowkit.model.errors import StoreError
from flowkit.store.backends.backend import Backend
from flowkit.store.runs.signals import ANSWERED
from flowkit.store.schema import locks, runs

_POLL_SECONDS = 0.1
_MOST_IDLE = 2
_CANCELLED = select(runs.c.id).where(runs.c.owner == bindparam("token"), runs.c.cancel_requested)
_NAMED = locks.c.name == bindparam("name")
_HOLDER = select(locks.c.owner).where(_NAMED)
_LOCK, _UNLOCK = locks.insert(), locks.delete().where(_NAMED, locks.c.owner == bindparam("owner"))
_idle: dict[Owner, None] = {}


class Owner:
    """While it has holds, a thread watches for cancellations, signals and a lost lock.

    Without any it is idle, and keeps its lock for the next: a new one costs a third of a small run.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.token = os.urandom(12).hex()
        self.lock = backend.take_lock(self.token)
        self.is_lost = False
        self._pid = os.getpid()
        self._guard = threading.Lock()
        self._holds: set[Hold] = set()
        self._closing: set[Hold] = set()
        self._retired = False
        self._watched = False

    def add(self, hold: Hold) -> bool:
        """Returns false if this owner can take no more."""
        if self._pid != os.getpid() or self._retired or not self.lock.is_held():
            return False
        with self._guard:
            if self._retired or self.is_lost:
                return False
            if not self._watched:
                threading.Thread(target=self._watch, name="flowkit-store", daemon=True).start()
                self._watched = True
            _idle.pop(self, None)
            self._holds.add(hold)
            return True

    def vouches_for(self, token: str) -> bool:
        """Whether the token is this process's, and in use: a shorter way than asking the system."""
        is_mine = token == self.token and self._pid == os.getpid()
        return is_mine and not (self.is_lost or self._retired)

    def remove(self, hold: Hold) -> None:
        if self._pid != os.getpid() or hold not in self._holds:
            return
        self._closing.add(hold)
        self.finish_closing()
        with self._guard:
            if hold not in self._holds:
                return
            self._holds.remove(hold)
            if self._holds:
                return
            _idle[self] = None
        if self._closing or self.is_lost:
            self.retire()
        for oldest in list(_idle)[:-_MOST_IDLE]:
            oldest.retire()

    def retire(self) -> None:
        """Gives up the lock for good, if this owner is idle."""
        if self._pid != os.getpid():
            _idle.pop(self, None)
            return
        with self._guard:
            if self not in _idle:
                return
            del _idle[self]
            self._retired = True
        self.lock.release()

    def finish_closing(self) -> None:
        """What cannot be given up now, on a full disk say, is tried again or goes with the lock."""
        with self.backend.connection.lock, suppress(StoreError):
            for hold in list(self._closing):
                with self.backend.writing() as connection:
                    hold.give_up(connection)
                self._closing.discard(hold)

    def _watch(self) -> None:
        while self._stays_busy():
            if not self.lock.is_held():
                self.is_lost = True
                for hold in list(self._holds):
                    hold.lose()
                return
            self.finish_closing()
            with suppress(StoreError):
                cancelled = {row.id for row in self.backend.read(_CANCELLED, token=self.token)}
                for hold in list(self._holds) if cancelled else ():
                    if hold.name in cancelled:
                        hold.cancel()
                self._pass_on_signals()

    def _pass_on_signals(self) -> None:
        if awaiting := {hold.name: hold.awaited for hold in list(self._holds) if hold.awaited}:
            for run_id, node, question in self.backend.read(ANSWERED, token=self.token):
                if tell := awaiting.get(run_id, {}).pop((node, question), None):
                    tell(node)

    def _stays_busy(self) -> bool:
        time.sleep(_POLL_SECONDS)
        with self._guard:
            self._watched = bool(self._holds)
            return self._watched


@atexit.register
def retire_idle() -> None:
    """Gives up every lock that is not in use."""
    for owner in list(_idle):
        owner.retire()


class Hold(ABC):
    """Something that is this process's until it is closed, or the process dies."""

    owner: Owner
    _cancelled: Callable[[], object] | None = None
    _lost: Callable[[StoreError], object] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.awaited: dict[tuple[str, str], Callable[[str], object]] = {}
        """By node and question, what to call with the node once the run has that signal."""

    @abstractmethod
    def give_up(self, connection: Connection) -> None: ...

    def watch(self, cancelled: Callable[[], object], lost: Callable[[StoreError], object]) -> None:
        """Says what to call if another process cancels the run of this name, or the lock goes."""
        self._cancelled, self._lost = cancelled, lost
        if self.owner.is_lost:
            self.lose()

    def cancel(self) -> None:
        if cancelled := self._cancelled:
            self._cancelled = None
            cancelled()

    def lose(self) -> None:
        if lost := self._lost:
            lost(self.owner.backend.lost())

    def close(self) -> None:
        self.owner.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class NamedLock(Hold):
    taken = False

    def take(self) -> bool:
        backend = self.owner.backend
        with backend.writing(exclusive="locks") as connection:
            if holder := connection.scalar(_HOLDER, {"name": self.name}):
                if backend.is_locked(holder):
                    return False
                connection.execute(_UNLOCK, {"name": self.name, "owner": holder})
            connection.execute(_LOCK, {"name": self.name, "owner": self.owner.token})
            self.taken = True
        return True

    def give_up(self, connection: Connection) -> None:
        if self.taken:
            connection.execute(_UNLOCK, {"name": self.name, "owner": self.owner.token})
