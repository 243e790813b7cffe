"""Saves values and loads them again: as JSON where that is exact, else as a pickle."""

from __future__ import annotations

import io
import os
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any
from zlib import crc32

from flowkit.model.errors import StoreError
from flowkit.model.previews import preview
from flowkit.model.values import ABSENT, Snapshot, Unsaved, ValueRef, peek
from flowkit.store.backends.backend import Backend
from flowkit.store.codec.chunks import ChunkReader, ChunkWriter, is_intact
from flowkit.store.codec.exact_json import from_json, to_exact_json

JSON, PICKLE = "json", "pickle"
_SHOWN_BYTES = 1 << 24
_INLINE_BYTES = 1 << 10
_LARGE_BYTES = 1 << 16

# Not `os.urandom`, which hands the interpreter to another thread at each call.
_names = Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_names.seed)


@dataclass(slots=True, eq=False, repr=False)
class Stored(ValueRef):
    """A saved value. A small one has no `key`: its `data` is kept beside the entry that names it.

    One with a key is in chunks, and has `data` only until it has been committed.
    """

    backend: Backend
    codec: str
    size: int
    checksum: int | Sequence[int]
    """A list only for several chunks: one for each value would keep the collector busy."""
    data: bytes | None
    summary: str | None = None
    key: str | None = None
    live: Any = ABSENT
    is_snapshot: bool = False
    is_cached: bool = False
    """The cache names it too, so its run may not delete it."""

    @property
    def sums(self) -> Sequence[int]:
        """The checksum of each chunk."""
        return (self.checksum,) if isinstance(self.checksum, int) else self.checksum

    def verify(self) -> None:
        """Raises `StoreError` if it is damaged."""
        deque(self._chunks(), maxlen=0)

    def load(self) -> Any:
        return from_json(b"".join(self._chunks())) if self.codec == JSON else self._unpickle()

    def _unpickle(self) -> Any:
        try:
            with io.BufferedReader(ChunkReader(self._chunks())) as file:
                return pickle.load(file)
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(
                f"A value in the store at {self.backend.location} cannot be unpickled "
                f"({type(error).__name__}: {error})."
            ) from error

    def _chunks(self) -> Iterator[bytes]:
        """Each is checked before it is given out, so damaged bytes are never unpickled."""
        data = self.data
        found = (
            [data] if data is not None else self.backend.read_chunks(self.key or "", len(self.sums))
        )
        for chunk, expected in zip(found, self.sums, strict=True):
            if not is_intact(chunk, expected):
                raise StoreError(
                    f"A value in the store at {self.backend.location} is damaged or missing. "
                    "Run its node again."
                )
            yield chunk

    def preview(self) -> str:
        try:
            return self.summary or preview(self.load())  # Only small JSON has no summary.
        except StoreError:
            return "(damaged)"

    def viewable(self) -> Any:
        if self.codec == JSON and self.live is ABSENT:
            with suppress(StoreError):
                return self.load()
        return ValueRef.viewable(self)  # A dataclass with slots cannot use a bare `super()`.

    def release(self) -> None:
        if self.size >= _LARGE_BYTES:
            self.live = ABSENT


class _Secret(Unsaved):
    """A value that holds a secret. It stays in memory, as it would with no store."""

    __slots__ = ()

    def release(self) -> None:
        pass


def save(backend: Backend, run_id: str, live: Any, *, shown: bool = True) -> ValueRef:
    """Encodes a value or its `Snapshot`, and stores it at once if it is more than a chunk.

    A pickle is several times quicker than JSON, and streams. But viewers never load one, so what is
    `shown` whole, as parameters are, stays JSON up to a much larger size.
    """
    value, masked = peek(live), live.secrets if type(live) is Snapshot else None
    data = to_exact_json(value, _SHOWN_BYTES if shown else _INLINE_BYTES)
    if data is not None and len(data) <= _INLINE_BYTES:
        summary = preview(value, masked) if masked else None
        return Stored(backend, JSON, len(data), crc32(data), data, summary, None, live)

    from flowkit.store import pickling  # Its imports are slow, and many runs need only JSON.

    key = f"{run_id}.{_names.getrandbits(64):016x}"
    writer = ChunkWriter(partial(backend.write_chunk, key))
    kept, is_plain = None, False
    try:
        if data is not None:
            writer.write(data)
        else:
            is_plain = pickling.dump(value, writer)
        tail = None if writer.sums else bytes(writer.tail)
        if tail is None:
            writer.flush()
        kept = Stored(
            backend,
            PICKLE if data is None else JSON,
            writer.size,
            writer.sums if tail is None else crc32(tail),
            tail,
            preview(value, masked),
            key if writer.size > _INLINE_BYTES else None,
            live,
        )
        kept.is_snapshot = is_plain and writer.size >= _LARGE_BYTES
        return kept
    except pickling.HoldsSecret as why:
        return _Secret(str(why), on_purpose=True, live=live)
    except pickling.Unpicklable as why:
        return Unsaved(str(why), on_purpose=False, live=live)
    finally:
        if kept is None and writer.sums:
            with suppress(StoreError):
                backend.delete_values([key])


def saver_of(key: str) -> str:
    """The id of the run that saved a value."""
    return key.rpartition(".")[0]
