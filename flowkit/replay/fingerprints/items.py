"""The keys by which a replay knows a mapped node's items again. They are stored."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType
from typing import Any

from flowkit.replay.fingerprints.bindings import closure_of, defaults_of
from flowkit.replay.fingerprints.bulk import BulkDigester, bulk_hash
from flowkit.replay.fingerprints.digest import ContentDigester
from flowkit.replay.fingerprints.owners import library_of
from flowkit.replay.fingerprints.source import text_of


class ItemDigester(ContentDigester):
    """A function counts by its source and what it has captured, since lambdas share their name."""

    has_objects = False
    """Whether it has met anything that passes by reference, and so may be changed by a node."""

    def stand_in(self, value: Any) -> Any:
        self.has_objects = True
        if type(value) is not FunctionType:
            return super().stand_in(value)
        captured = list(closure_of(value).values())
        if "<locals>" in value.__qualname__ or value.__name__ == "<lambda>":
            captured += defaults_of(value).values()
        state = (self.met_before(value) or captured) if captured else value.__name__
        is_own = library_of(value.__code__.co_filename) is None
        return (text_of(value.__code__).digest, state) if is_own else state


class RunningDigest(ItemDigester, BulkDigester):
    """Of all the elements that a stream's source has given. Each must cost next to nothing."""

    digest = ""

    def add(self, element: Any) -> None:
        kind = type(element)
        if kind is bytes:
            word = bulk_hash(element)
        elif kind is str:
            word = f"'{bulk_hash(element.encode(errors='surrogatepass'))}"
        elif kind is int:
            word = hex(element)
        else:
            word = self.of(element)
            del self.unseen[:], self.paths[:]
        self.digest = bulk_hash(f"{self.digest} {word}".encode())

    def _spell(self, value: Any, write: Callable[[str], None]) -> Iterable[Any]:
        if type(value) is bytes:
            write(f"bytes {bulk_hash(value)}")
            return ()
        return super()._spell(value, write)


def paths_in(item: Any) -> list[Path]:
    (digester := ItemDigester()).of(item)
    return digester.paths


def keys_of(items: Iterable[Any]) -> list[str]:
    """Equal items are numbered in order. Those that only look equal are like `key.0/3`."""
    keys, unsure, digester = [], set(), ItemDigester()
    for item in items:
        keys.append(key := digester.of(item))
        if digester.unseen:
            unsure.add(key)
            digester.unseen.clear()
    totals, seen = Counter(keys), Counter[str]()
    for position, key in enumerate(keys if len(totals) < len(keys) else ()):
        if key in unsure and totals[key] > 1:
            # If one of them comes or goes, it cannot be told which.
            keys[position] = f"{key}.{seen[key]}/{totals[key]}"
        elif seen[key]:
            keys[position] = f"{key}.{seen[key]}"
        seen[key] += 1
    return keys
