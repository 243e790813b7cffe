"""A packet is a checksummed line of JSON, followed by the bytes of the small values that it names.

Each value has a checksum of its own, so a damaged one costs nothing but itself.
"""

from __future__ import annotations

from sys import intern
from typing import Any
from zlib import crc32

from sqlalchemy import Connection

from flowkit.model.errors import StoreError
from flowkit.model.values import ABSENT, CompositeValue, Unsaved
from flowkit.store.backends.backend import Backend
from flowkit.store.codec.exact_json import from_json, to_json
from flowkit.store.codec.values import Stored, save, saver_of
from flowkit.store.schema import borrowed, chunks


class RecordWriter:
    """Makes a run's packets for one transaction, and gathers the rows that must go with them."""

    __slots__ = ("_backend", "_inline", "_run_id", "borrowed", "unwritten")

    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend = backend
        self._run_id = run_id
        self._inline = bytearray()
        self.unwritten: dict[str, tuple[Stored, bytes]] = {}
        """With their bytes, which another writer of the same value drops when it commits."""
        self.borrowed: set[str] = set()

    def value(self, kept: Any) -> list[Any] | None:
        """What stands in the JSON for a value, a `ValueRef` or `ABSENT`."""
        if type(kept) is not Stored or kept.backend is not self._backend:
            if kept is ABSENT or isinstance(kept, CompositeValue):
                return None
            if isinstance(kept, Unsaved):
                return ["unsaved", kept.reason, kept.on_purpose]
            return self.value(save(self._backend, self._run_id, kept))
        place: str | int | None = kept.key
        if kept.key is None:
            place = len(self._inline)
            self._inline += kept.data or b""
        else:
            if (data := kept.data) is not None:
                self.unwritten[kept.key] = kept, data
            if saver_of(kept.key) != self._run_id:
                self.borrowed.add(kept.key)
        return [kept.codec, place, kept.size, kept.sums, kept.summary]

    def pack(self, content: Any) -> bytes:
        line = to_json(content)
        packet = b"%08x%b\n" % (crc32(line), line) + self._inline
        self._inline.clear()
        return packet

    def write(self, connection: Connection) -> None:
        if self.unwritten:
            rows = [{"key": k, "position": 0, "data": v} for k, (_, v) in self.unwritten.items()]
            # A run and its cache may both be writing one value.
            connection.execute(self._backend.insert_new(chunks), rows)
        if self.borrowed:
            names = [{"run_id": self._run_id, "name": name} for name in self.borrowed]
            connection.execute(self._backend.insert_new(borrowed), names)

    def committed(self) -> None:
        for kept, _ in self.unwritten.values():
            kept.data = None


class RecordReader:
    """A packet that has been read and checked."""

    def __init__(self, backend: Backend, run_id: str, data: bytes) -> None:
        line, _, self._inline = data[8:].partition(b"\n")
        if data[:8] != b"%08x" % crc32(line):
            raise damaged(backend, run_id)
        self._backend = backend
        self.content = from_json(line)

    def value(self, named: list[Any] | None) -> Any:
        """The `ValueRef` or `ABSENT` for what `RecordWriter.value` gave."""
        if named is None:
            return ABSENT
        if named[0] == "unsaved":
            return Unsaved(named[1], on_purpose=named[2])
        codec, place, size, sums, summary = named
        checksum = sums[0] if len(sums) == 1 else sums
        if type(place) is str:
            return Stored(self._backend, codec, size, checksum, None, summary, place)
        data = self._inline[place : place + size]
        return Stored(self._backend, intern(codec), size, checksum, data, summary)


def damaged(backend: Backend, run_id: str) -> StoreError:
    return StoreError(
        f"The records of run {run_id} in the store at {backend.location} are damaged. "
        "Restore the store from a backup, or start a fresh run."
    )
