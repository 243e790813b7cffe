"""Notices that the code which a server runs is no longer the code on disk."""

import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from flowkit.replay.fingerprints.owners import library_of


class Sources:
    """The DAGs' files and the user's other modules, as they were when the server started."""

    def __init__(self, files: Iterable[str | None]) -> None:
        loaded = (
            getattr(module, "__dict__", {}).get("__file__")
            for module in sys.modules.copy().values()
        )
        own = [file for file in loaded if isinstance(file, str) and library_of(file) is None]
        paths = {os.path.abspath(file) for file in (*files, *own) if file and file.endswith(".py")}
        self._loaded = {path: _content(path, _stamp(path)) for path in sorted(paths)}

    def changed(self) -> list[str]:
        return [path for path, was in self._loaded.items() if _content(path, _stamp(path)) != was]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=4096)
def _content(path: str, stamp: object) -> bytes | None:
    """A file is read again only once it has another stamp."""
    try:
        return sha256(Path(path).read_bytes()).digest()
    except OSError:
        return None
