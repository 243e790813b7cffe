"""Files and folders by their content."""

from __future__ import annotations

import glob
import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from flowkit.replay.fingerprints.bulk import file_hash
from flowkit.replay.fingerprints.dependencies import Dependencies
from flowkit.replay.fingerprints.digest import hashed

MISSING = ""
FOLDER = "folder"
_SETTLED_NS = 2 * 10**9
"""File systems round times by up to this, so a newer file may change again and keep its time."""
_FEW, _LONGEST_NAME = 32, 1024


@dataclass(frozen=True, slots=True)
class Files:
    states: Mapping[str, str]
    """That of each path, and of each file within those that are folders."""
    digest: str


NO_FILES = Files({}, "")


def read(paths: Iterable[str], store: str | None) -> Files:
    """The folder of the `store` is no part of any other."""
    states = {}
    for path in paths:
        states[path] = state_of(path)
        if states[path] == FOLDER:
            states.update((inner, state_of(inner)) for inner in _listing(path, store))
    return Files(states, hashed(repr(sorted(states.items())))) if states else NO_FILES


def _listing(top: str, store: str | None) -> Iterator[str]:
    seen = {store and os.path.realpath(store)}
    for folder, folders, files in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        # Tools keep their own state in these, as in `.git`.
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield folder
        yield from (os.path.join(folder, name) for name in files)


def state_of(path: str) -> str:
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            return FOLDER if stat.S_ISDIR(found.st_mode) else "special"
        is_settled = time.time_ns() - max(found.st_mtime_ns, found.st_ctime_ns) > _SETTLED_NS
        stamp = found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        content = _remembered(path, stamp) if is_settled else file_hash(path)
    except PermissionError:
        return "unreadable"
    except (OSError, ValueError):
        return MISSING
    # SQLite's latest commits are in a file beside the database.
    return content + state_of(log) if os.path.isfile(log := f"{path}-wal") else content


@lru_cache(maxsize=1 << 16)
def _remembered(path: str, stamp: object) -> str:
    return file_hash(path)


def named_by(value: Dependencies) -> list[str]:
    """Its paths, and the files that its texts name."""
    texts: Collection[str] = value.texts
    if len(texts) > _FEW:  # One listing of each folder is quicker than a look for each text.
        texts = list(_listed(texts))
    paths = (os.path.expanduser(t) if t[:1] == "~" else t for t in texts if len(t) < _LONGEST_NAME)
    return [*map(os.fspath, value.paths), *filter(os.path.isfile, paths)]


def _listed(texts: Iterable[str]) -> Iterator[str]:
    try:
        here = {".", "..", "", *map(str.casefold, os.listdir())}
    except OSError:
        here = {".", "..", ""}
    for text in texts:
        first = text.replace("\\", "/").partition("/")[0]
        if first.casefold() in here or first[:1] == "~" or first[1:] == ":":
            yield text


def matching(patterns: Iterable[str]) -> list[str]:
    paths = map(os.path.expanduser, patterns)
    return sorted({found for path in paths for found in glob.glob(path, recursive=True) or [path]})
