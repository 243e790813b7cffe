"""Streams a body to a file, which has its final name only once it is whole."""

from __future__ import annotations

import math
import mimetypes
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import Any

from flowkit.engine.runtime.host import off_loop
from flowkit.http.call import HttpCall
from flowkit.http.errors import DownloadError, InvalidRequest
from flowkit.http.request.fields import kind_of
from flowkit.http.request.routes import Route
from flowkit.http.task import OPTIONAL, HttpTask
from flowkit.model.context import context
from flowkit.model.errors import InputError
from flowkit.model.values import value_of
from flowkit.replay.fingerprints.digest import digest

READING_OPTIONS = ("parse", "model", "items_at", "paginate")


class DownloadCall(HttpCall):
    async def value(self) -> Path | None:
        request = await self.request()
        if not isinstance(to := self.arguments["to"], str | os.PathLike):
            raise InvalidRequest(f"to is {kind_of(to)}. Give the path of a file.")
        target = Path(to).expanduser()
        # Named after the operation, so that a replay takes over what a crash left behind.
        partial = target.parent / f".flowkit-{context().operation_key}.part"
        with _writing(target):
            if target.is_dir() or str(to).endswith(("/", os.sep)):
                raise InvalidRequest(f"to is a folder, {target}. Give the path of a file.")
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)  # It may be read-only, like the target.
            file = partial.open("wb")
        try:
            with suppress(OSError):  # A private file stays so, as if it had been written over.
                shutil.copymode(target, partial)
            if not (exchange := await self.opened(request)):
                return None
            gzip_file = _is_gzip_file(target.name, request.url.name)
            body = exchange.rest(self.endpoint.max_bytes or math.inf, gzip_file=gzip_file)
            with _writing(target):
                async with aclosing(body):
                    async for piece in body:
                        file.write(piece)
                file.flush()
                await off_loop(os.fsync, file.fileno())
                file.close()
                with suppress(OSError):  # By our clock, by which a replay tells a later change.
                    os.utime(partial, (now := time.time(), now))
                partial.replace(target)
            return target
        finally:
            self.close()
            with suppress(OSError):
                file.close()
            partial.unlink(missing_ok=True)


class DownloadTask(HttpTask):
    call = DownloadCall
    max_bytes = None

    def __init__(self, name: str, method: str, route: Route | None) -> None:
        super().__init__(name, method, route)
        self.parse = "bytes"

    def _signature(self, names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return (*names, "to"), OPTIONAL

    def conflict(self) -> str | None:
        if self.parse != "bytes" or self.model or self.items_at or self.paginate:
            return "is a download, so it takes no parse, model, items_at or paginate."
        return super().conflict()

    def check_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        first: dict[str, Mapping[str, Any]] = {}
        for item in items:
            if isinstance(to := item.get("to"), str | os.PathLike):
                other = first.setdefault(os.path.abspath(os.path.expanduser(to)), item)
                if other is not item and digest({**other, "to": 0}) != digest({**item, "to": 0}):
                    raise InputError(f"several items would write to {to}. Give each its own file")

    def files(self, kept: Any) -> list[Path]:
        value = value_of(kept)
        return [p for p in (value if isinstance(value, list) else [value]) if isinstance(p, Path)]


def _is_gzip_file(*names: str) -> bool:
    """As the first of these names that tells its type says."""
    for kind, compression in map(mimetypes.guess_type, names):
        if compression or kind not in (None, "application/octet-stream"):
            return compression == "gzip"
    return False


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DownloadError(f"{target} cannot be written: {error.strerror}.") from None
