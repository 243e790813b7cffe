"""Keeps the text of a run's secrets out of what it records."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from string import ascii_lowercase, ascii_uppercase
from typing import Any
from urllib.parse import quote, quote_plus
from weakref import WeakMethod

from flowkit.model.data import is_secret, secret_types
from flowkit.model.kinds import OPAQUE, SECRET, walk

MASK = "***"
_FEW = 50
"""Up to so many of one length, a search for each quickly clears most text."""
_SHORT = 4
"""One no longer than this is masked only as a word, or it would garble all text."""
_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
"""Hosts and escapes are written in either case. Unlike `str.lower`, this keeps a text's length."""
Named = Callable[[], Iterable[Any]]
"""A method that gives the secrets which a run's code names, among other things."""


class Secrets:
    """The secrets that a run has met so far. It is false while there are none."""

    __slots__ = ("_lock", "spellings", "unread")

    def __init__(self) -> None:
        self.spellings: dict[int, set[str]] = {}
        """By length, so that masking takes no longer for a run whose items have one each."""
        self.unread: WeakMethod[Named] | None = None
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self.spellings)

    def add(self, values: Iterable[Any]) -> None:
        """Takes note of those among the values that are secrets."""
        for secret in filter(is_secret, values):
            with self._lock:
                for text in filter(None, _spellings(secret.get_secret_value())):
                    self.spellings.setdefault(len(text), set()).add(text.translate(_LOWER))

    def find(self, value: Any) -> None:
        """Takes note of those anywhere in data."""
        for kind, group in walk(value):
            if kind is SECRET:
                self.add(group)

    def catch_up(self) -> None:
        """Call this before any text is masked. It may be slow, so never under the scheduler."""
        if self.unread:
            with self._lock:
                if self.unread and (named := self.unread()):
                    self.add(named())
                self.unread = None

    def longest(self) -> int:
        return max(list(self.spellings), default=0)

    def clip(self, text: str, most: int) -> str:
        """Masked, and no longer than this. The start of a secret that is cut in two goes too."""
        self.catch_up()
        if len(text) <= most:
            return self.mask(text)
        masked = self.mask(text[: most - 1])
        return masked[: max(0, len(masked) - self.longest())] + "…"

    def mask(self, text: str) -> str:
        lower = text.translate(_LOWER)
        spans = sorted(
            (start, start + length)
            for length, texts in list(self.spellings.items())
            if len(texts) > _FEW or any(secret in lower for secret in list(texts))
            for start in range(len(text) - length + 1)
            if lower[start : start + length] in texts
            and (length > _SHORT or _is_word(text, start, start + length))
        )
        pieces: list[str] = []
        shown_from = 0
        for start, end in spans:
            if start >= shown_from:
                pieces += text[shown_from:start], MASK
            shown_from = max(shown_from, end)
        return "".join(pieces) + text[shown_from:]


current_secrets: ContextVar[Secrets | None] = ContextVar("flowkit_secrets", default=None)


def secrets_of_run(context: Context, params: Iterable[Any], named: Named | None) -> Secrets:
    """For a run whose nodes get this context. One that starts within another shares its secrets.

    `named` is left to `catch_up`, so that a run that shows no text never reads its globals.
    """
    if (secrets := context.get(current_secrets)) is None:
        context.run(current_secrets.set, secrets := Secrets())
        if named and secret_types():
            secrets.unread = WeakMethod(named)
    for value in params:
        if type(value) not in OPAQUE:
            secrets.find(value)
    return secrets


def _is_word(text: str, start: int, end: int) -> bool:
    return not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())


def _spellings(secret: object) -> set[str]:
    """As it is, and as `repr`, JSON and URLs write it."""
    if isinstance(secret, bytes):
        raw, text = secret, secret.decode(errors="replace")
    else:
        text = str(secret)
        raw = text.encode(errors="replace")
    written = {repr(text)[1:-1], repr(f'"{text}')[2:-1], repr(raw)[2:-1], json.dumps(text)[1:-1]}
    written |= {json.dumps(once)[1:-1] for once in written}  # As in a message about a message.
    written.add(json.dumps(text)[1:-1].replace("/", "\\/"))  # As PHP writes JSON.
    # A log is kept line by line.
    written |= {line for line in map(str.strip, text.splitlines()) if len(line) > _SHORT}
    return {text, text.strip(), *written, *in_urls(raw)}


def in_urls(secret: str | bytes) -> tuple[str, ...]:
    """Checkpoints name these by position. The first is right for any secret in any place."""
    raw = secret.encode(errors="replace") if isinstance(secret, str) else secret
    return quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="/:@!$'()*+,;=")
