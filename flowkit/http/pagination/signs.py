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
_ABOUT_PAGES = re.compile("(response)?meta(data)?|pag(e|es|ing|ination)(info)?|data|results?")
_CURSORS = {"after", "bookmark", "cursor", "marker", "offset", "page", "start", "token"}
_STEP = re.compile(r"[^./$\[\]]+")  # Also of a JSONPath or a JSON Pointer, which are no places.
_PUNCTUATION = re.compile(r"[\W_]+")
_NOWHERE = ("0", "-1", -1)


def sign_of_more(body: Any, place: str = "") -> str | None:
    """A key that points on: one with a usual name for that, or what `place` misspells."""
    steps = [_word(step) for step in _STEP.findall(place)]
    sign, denied = None, False
    found: list[tuple[list[str], Any]] = [([], body)]
    for path, holder in found:
        if isinstance(holder, list) and holder and "-1" in place:
            found.append(([*path, "1"], holder[-1]))
        for key, value in holder.items() if isinstance(holder, dict) else ():
            words, in_row = [*path, word := _word(key)], "1" in path
            if isinstance(value, bool) and _MORE.fullmatch(word) and not in_row:
                if value:
                    return str(key)
                denied = True
            elif sign is None and _leads_on(value):
                is_usual = _NEXT.fullmatch(word) and not in_row
                sign = str(key) if is_usual or (steps and _ends_like(words, steps)) else None
            found.append((words, value))
    return None if denied else sign


def flag_of_more(body: Any, place: str = "") -> str | None:
    """A true key like `has_more` that is about the rows, and not about a facet, say."""
    steps, holders = {_word(step) for step in _STEP.findall(place)}, [body]
    for holder in holders:
        for key, value in holder.items() if isinstance(holder, dict) else ():
            if value is True and _MORE.fullmatch(_word(key)):
                return str(key)
            if _word(key) in steps or _ABOUT_PAGES.fullmatch(_word(key)):
                holders.append(value)
    return None


def _leads_on(value: Any) -> bool:
    if isinstance(value, dict):  # Not a link like {"href": null}.
        return any(value.values())
    is_rows = isinstance(value, list) and any(isinstance(part, dict) for part in value[:1])
    return bool(value) and value not in _NOWHERE and not is_rows


def _word(key: str) -> str:
    return _PUNCTUATION.sub("", key).lower()


def _ends_like(words: list[str], steps: list[str]) -> bool:
    return len(words) >= len(steps) and all(map(_is_meant, words[-len(steps) :], steps))


def _is_meant(word: str, step: str) -> bool:
    if step in _CURSORS or _NEXT.fullmatch(step):  # "next" is no slip of the finger for "net".
        return word == step
    # The first letter tells one from prev_page_id beside next_page_id.
    return word[:1] == step[:1] and SequenceMatcher(None, word, step).ratio() >= 0.8
