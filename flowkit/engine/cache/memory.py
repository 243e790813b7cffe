"""The cache of runs that have no store. Values are pickled, so nobody can change one later."""

from __future__ import annotations

import io
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Collection
from typing import Any

from flowkit.model.cache import CacheEntry, CacheStorage, NotCacheable, Provenance, check_fits
from flowkit.model.errors import StoreError
from flowkit.model.previews import preview
from flowkit.model.secrets import current_secrets
from flowkit.model.values import ABSENT, ValueRef, peek

DEFAULT_LIMIT = 1 << 30
_ENTRY_BYTES, _PART_BYTES = 600, 150
"""About what Python takes for an entry, and for each part of its key."""


class Pickled(ValueRef):
    __slots__ = ("data", "summary")

    def __init__(self, data: bytes, summary: str) -> None:
        self.live = ABSENT
        self.data = data
        self.summary = summary

    def load(self) -> Any:
        try:
            return pickle.loads(self.data)
        except Exception as error:
            text = f"A cached value cannot be unpickled ({type(error).__name__}: {error})."
            raise StoreError(text) from error

    def preview(self) -> str:
        return self.summary


class MemoryCache(CacheStorage):
    def __init__(self) -> None:
        self._salt = os.urandom(16)
        self._entries: OrderedDict[str, tuple[CacheEntry, str]] = OrderedDict()
        self._latest: dict[str, str] = {}
        self._size = 0
        self._limit = DEFAULT_LIMIT
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def salt(self) -> bytes:
        return self._salt

    def get(self, key: str) -> CacheEntry | None:
        if (found := self._entries.get(key)) is None:
            return None
        entry, value = found[0], found[0].value
        assert type(value) is Pickled
        # Its own, since a run holds what it has loaded.
        return CacheEntry(key, entry.provenance, Pickled(value.data, value.summary), entry.size)

    def hold(self, entry: CacheEntry, run_id: str) -> bool:
        return True

    def latest(self, name: str) -> Provenance | None:
        found = self._entries.get(self._latest.get(name, ""))
        return found[0].provenance if found else None

    def encode(self, kept: Any) -> tuple[ValueRef, int]:
        from flowkit.store import pickling  # Its imports are slow.

        value, file = peek(kept), io.BytesIO()
        try:
            pickling.dump(value, file)
        except pickling.Unpicklable as why:
            raise NotCacheable(str(why)) from None
        return Pickled(file.getvalue(), preview(value, current_secrets.get())), file.tell()

    def put(self, entry: CacheEntry, name: str) -> None:
        with self._lock:
            self._drop(entry.key)
            check_fits(_size_of(entry), self._limit)
            self._entries[entry.key], self._latest[name] = (entry, name), entry.key
            self._size += _size_of(entry)
            self._make_room()

    def _make_room(self) -> None:
        while self._size > self._limit:
            self._drop(next(iter(self._entries)))

    def touch(self, used: Collection[tuple[str, str]]) -> None:
        with self._lock:
            for key, name in used:
                if found := self._entries.pop(key, None):
                    self._forget_name(key, found[1])
                    self._entries[key], self._latest[name] = (found[0], name), key

    def _drop(self, key: str) -> None:
        with self._lock:
            if found := self._entries.pop(key, None):
                self._size -= _size_of(found[0])
                self._forget_name(key, found[1])

    def _forget_name(self, key: str, name: str) -> None:
        if self._latest.get(name) == key:
            del self._latest[name]

    def usage(self) -> tuple[int, int, int]:
        return len(self._entries), self._size, self._limit

    def set_limit(self, limit: int) -> None:
        with self._lock:
            self._limit = limit
            self._make_room()

    def clear(self) -> int:
        with self._lock:
            count, self._size = len(self._entries), 0
            self._entries.clear()
            self._latest.clear()
        return count


def _size_of(entry: CacheEntry) -> int:
    return entry.size + _ENTRY_BYTES + _PART_BYTES * len(entry.provenance.parts)


IN_PROCESS = MemoryCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=IN_PROCESS.renew_lock)
