"""The words and numbers that all views share, and users' text made safe to show."""

import re
from datetime import UTC, datetime
from typing import Any

from flowkit.model import previews
from flowkit.model.record import RunRecord
from flowkit.model.values import ValueRef

ICONS = {
    "completed": "✓",
    "reused": "↺",
    "cached": "≡",
    "completed-with-errors": "!",
    "failed": "✕",
    "exhausted": "✕",
    "crashed": "✕",
    "timed-out": "✕",
    "blocked": "⊘",
    "cancelled": "■",
    "skipped": "»",
    "running": "●",
    "waiting": "‖",
    "pending": "○",
    "queued": "○",
}
"""For each look: a status, `reused` or `cached`."""

_MOST_IN_FULL = 20_000
# What would steer a terminal, reorder the text around it, or break XML or UTF-8.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    r"""The text with its control characters spelt out, as in `\x1b`. Lines and tabs stay."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return plain(text).replace("\n", r"\n").replace("\t", r"\t")


def clip(text: str, most: int) -> str:
    """Cuts out the middle, since names and tracebacks tell most at their ends."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def amount(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return "<1 ms" if seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (rest, "s")]
    first = next(position for position, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)


def when(at: float | datetime, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """A time in this machine's zone."""
    moment = at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)
    return moment.astimezone().strftime(form)


def preview(kept: Any) -> str:
    """A short description of a value as a record keeps it. Nothing is unpickled."""
    return kept.preview() if isinstance(kept, ValueRef) else previews.preview(kept)


def in_full(kept: Any) -> str:
    """A value at length, if its preview is cut short and it can be had without unpickling."""
    if len(short := preview(kept)) < previews.MOST_CHARACTERS:
        return ""
    value = kept.viewable() if isinstance(kept, ValueRef) else kept
    if isinstance(value, str):
        return "" if value == short else clip(value, _MOST_IN_FULL)
    return previews.preview(value, most=_MOST_IN_FULL)


def unset_lines(run: RunRecord) -> list[str]:
    return [plain(f"The state {name} was not set: {why}.") for name, why in run.unset_state.items()]
