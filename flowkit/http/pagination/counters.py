"""The paginators that count for themselves: rows so far, or pages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Never

from flowkit.http.errors import InvalidRequest
from flowkit.http.pagination.paginator import MAX_PAGES, Fetched, Location, Paginator, json_of
from flowkit.http.request.message import Request
from flowkit.http.response.places import Place, find
from flowkit.model.values import ABSENT


class _Counter(Paginator):
    """Goes on until a page is empty: a server may cap both its pages and its `total`."""

    param: str
    counts = True
    dead_end = "this page is empty"
    constants: Mapping[str, Any] = {}
    """What else each page is asked for with."""

    def request_at(self, request: Request, position: Any) -> Request:
        if position == self.first:
            name, in_query = self.param, self.location == "query"
            given = request.url.query.get(name) if in_query else find(name, json_of(request))
            if given not in (None, ABSENT, position, str(position)):
                raise InvalidRequest(f"{name!r} is set by paginate. Leave it out.")
        return self._asking(request, {self.param: position, **self.constants})


class Offset(_Counter):
    """Skips the rows so far, until a page is empty, or `more` is false.

    Args:
        param: The parameter that says how many rows to skip.
        size_param: The parameter that says how many to give.
        size: How many to ask for. The server may give fewer.
        start: The offset of the first row.
        location: Whether they are in the `"query"`, or are dotted paths in the `"json"` body.
    """

    size_param: str
    size: int
    overlap = (
        "it has a row of the page before it, so offsets do not count this server's rows. If the "
        "server counts from 1, say start=1. If it merely caps its pages, set size to that cap."
    )

    def __init__(
        self,
        param: str,
        size_param: str,
        size: int,
        *,
        start: int = 0,
        location: Location = "query",
        more: Place | None = None,
        total: Place | None = None,
        max_pages: int = MAX_PAGES,
        **unknown: Never,
    ) -> None:
        self._set(
            unknown, "more", param=param, size_param=size_param, size=size, start=start,
            location=location, more=more, total=total, max_pages=max_pages,
        )  # fmt: skip
        self.first = self.options["start"]
        self.constants = {self.size_param: self.size}

    def may_overlap(self, rows: list[Any], following: Any) -> bool:
        # A short page may be capped, or filtered after it was cut. Only the first is safe.
        if len(rows) < self.size:
            return True
        # A server that counts from 1 takes 0 for that, and is then one row behind.
        is_first = following == len(rows)
        return bool(is_first) and len(set(map(repr, rows))) == len(rows)

    def repeatable(self, rows: list[Any], page: int, so_far: int) -> list[Any]:
        return rows[:1] if page == 2 and so_far >= self.size else rows

    def after(self, page: Fetched) -> Any:
        return page.position + len(page.rows) if page.rows else None


class Pages(_Counter):
    """Numbers the pages, until one is empty, or `more` is false.

    Args:
        param: The parameter that takes the page's number.
        start: The first page's number.
        location: Whether `param` is in the `"query"`, or is a dotted path in the `"json"` body.
    """

    def __init__(
        self,
        param: str,
        start: int = 1,
        *,
        location: Location = "query",
        more: Place | None = None,
        total: Place | None = None,
        max_pages: int = MAX_PAGES,
        **unknown: Never,
    ) -> None:
        self._set(
            unknown, "more", param=param, start=start, location=location, more=more, total=total,
            max_pages=max_pages,
        )  # fmt: skip
        self.first = self.options["start"]

    def after(self, page: Fetched) -> Any:
        return page.position + 1 if page.rows or self.more else None
