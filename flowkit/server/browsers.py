"""What sets a browser's request apart: its session, its origin, and that it wants a page."""

import re

from aiohttp import web

from flowkit.views.rendering import environment

SESSION = "[0-9a-f]{32}"
_BASE = re.compile(f"/s/{SESSION}(?![^/])")


def base_of(path: str) -> str:
    """The session's prefix, with which each link and redirect must begin; empty if it has none."""
    return found[0] if (found := _BASE.match(path)) else ""


def is_browsing(request: web.Request) -> bool:
    # Some senders, such as Java's, say that they accept HTML.
    is_delivery = request.method == "POST" and request.path.startswith("/hooks/")
    return not is_delivery and "text/html" in request.headers.get("Accept", "")


def is_foreign(request: web.Request) -> bool:
    """Whether a browser sent this for a page of another origin."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def notice(request: web.Request, status: int, message: str, destination: str = "") -> web.Response:
    """A refusal as a page. With a `destination`, it asks for the token and then goes there."""
    text = (
        environment(__package__)
        .get_template("notice.html")
        .render(message=message, destination=destination, home=f"{base_of(request.path)}/")
    )
    return web.Response(status=status, text=text, content_type="text/html")
