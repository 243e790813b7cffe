"""Streams a body to a file, which has its final name only once it is whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flowkit.http.attempt import HttpAttempt
from flowkit.http.blocking import off_loop
from flowkit.http.errors import DownloadError, InvalidRequest
from flowkit.http.fields import kind_of
from flowkit.http.request import Request
from flowkit.http.task import OPTIONAL, HttpTask
from flowkit.model.context import context
from flowkit.model.values import value_of

READING_OPTIONS = ("parse", "model", "items_at", "paginate")


class DownloadAttempt(HttpAttempt):
    async def value(self, request: Request) -> Path | None:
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

        def write(piece: bytes) -> None:
            with _writing(target):
                file.write(piece)

        try:
            with suppress(OSError):  # A private file stays so, as if it had been written over.
                shutil.copymode(target, partial)
            if await self.answer(request, write) is None:
                return None
            with _writing(target):
                file.flush()
                await off_loop(os.fsync, file.fileno())
                file.close()
                partial.replace(target)
            return target
        finally:
            with suppress(OSError):
                file.close()
            partial.unlink(missing_ok=True)


class DownloadTask(HttpTask):
    attempt = DownloadAttempt
    parse = "bytes"
    max_bytes = None

    def _signature(self, names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return (*names, "to"), OPTIONAL

    def conflict(self) -> str | None:
        if self.parse != "bytes" or self.model or self.items_at or self.paginate:
            return "is a download, so it takes no parse, model, items_at or paginate."
        return super().conflict()

    def is_intact(self, kept: Any) -> bool:
        value = value_of(kept)
        paths = value if isinstance(value, list) else [value]
        return all(path.is_file() for path in paths if isinstance(path, Path))


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DownloadError(f"{target} cannot be written: {error.strerror}.") from None
