"""Signs that a body has a next page, although the place that should name it is missing.

Many APIs leave the cursor out of their last page, so a missing one cannot be an error in itself.
"""

import re
from difflib import SequenceMatcher
from typing import Any

# Not "after" or "endCursor", which last pages have too. Being fixed, these give nothing away.
_NEXT = re.compile(
    "(odata)?next(page|records|results)?(cursor|token|link|url|uri|href|offset|marker|key|start)?"
    "|continuation(token)?"
)
_MORE = re.compile("has(more|next)(page|results|items)?|more|istruncated")
_STEP = re.compile(r"[^./$\[\]]+")  # Also of a JSONPath or a JSON Pointer, which are no places.
_PUNCTUATION = re.compile(r"[\W_]+")


def sign_of_more(body: Any, place: str = "") -> str | None:
    """A key that points on: one with a usual name for that, or what `place` misspells."""
    steps = [_word(step) for step in _STEP.findall(place)]
    found: list[tuple[list[str], Any]] = [([], body)]
    for path, holder in found:
        if isinstance(holder, list) and holder and "-1" in place:
            found.append(([*path, "1"], holder[-1]))
        for key, value in holder.items() if isinstance(holder, dict) else ():
            if not value or value == "0":
                continue
            words = [*path, word := _word(key)]
            is_usual = _NEXT.fullmatch(word) or (value is True and _MORE.fullmatch(word))
            if (is_usual and "1" not in path) or (steps and _ends_like(words, steps)):
                return str(key)
            found.append((words, value))
    return None


def _word(key: str) -> str:
    return _PUNCTUATION.sub("", key).lower()


def _ends_like(words: list[str], steps: list[str]) -> bool:
    # The first letter tells a slip of the finger from prev_page_cursor beside next_page_cursor.
    return len(words) >= len(steps) and all(
        word[:1] == step[:1] and SequenceMatcher(None, word, step).ratio() >= 0.8
        for word, step in zip(words[-len(steps) :], steps, strict=True)
    )
