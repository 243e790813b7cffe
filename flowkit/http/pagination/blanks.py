"""Keeps secrets out of a next link that a store keeps, and puts them back when it is followed."""

import re
from collections.abc import Sequence
from urllib.parse import unquote, unquote_plus

from flowkit.http.request.fields import telling
from flowkit.model.secrets import in_urls


def with_blanks(link: str, secrets: Sequence[str]) -> str:
    """A link, with a blank that `filled` understands wherever it echoes one of these secrets."""
    blanks = {
        form: f"{{{which}[{how}]}}"
        for which, secret in reversed(list(enumerate(secrets)))
        for how, form in reversed(list(enumerate(in_urls(secret))))
        if form
    }
    # A short one counts only as a whole segment or value.
    patterns = [
        re.escape(form) if telling([form]) else f"(?<=[/=]){re.escape(form)}(?![^/?&])"
        for form in sorted(blanks, key=len, reverse=True)
    ]
    if not blanks:
        return link

    def respelled(field: re.Match[str]) -> str:
        """A value that is a secret in some spelling of the server's own gets our first."""
        texts = {unquote(field[0]), unquote_plus(field[0])}.intersection(secrets)
        return in_urls(texts.pop())[0] if texts and field[0] not in blanks else field[0]

    link = re.sub("(?<==)[^&]+", respelled, link)
    return re.sub("|".join(patterns), lambda found: blanks[found[0]], link)


def filled(link: str, secrets: Sequence[str]) -> str:
    """With today's secrets, each spelled as the server spelled the one before it."""
    return link.format(*map(in_urls, secrets)) if "{" in link else link
