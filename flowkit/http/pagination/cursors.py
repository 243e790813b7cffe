"""The paginators that follow what the server says: a link to the next page, or a cursor."""

from __future__ import annotations

from typing import Any, Never

from yarl import URL

from flowkit.http.errors import PaginationError
from flowkit.http.pagination.blanks import filled, with_blanks
from flowkit.http.pagination.claims import link_of
from flowkit.http.pagination.paginator import MAX_PAGES, Fetched, Location, Paginator
from flowkit.http.request import fields, urls
from flowkit.http.request.message import Request
from flowkit.http.response.places import Place, find, name_of
from flowkit.model import json_path
from flowkit.model.errors import DefinitionError
from flowkit.model.values import ABSENT


class NextLink(Paginator):
    """Follows each page's link to the next.

    Args:
        at: Where the body has that URL. By default it is in the `Link` header.
    """

    def __init__(
        self,
        at: Place | None = None,
        *,
        more: Place | None = None,
        total: Place | None = None,
        max_pages: int = MAX_PAGES,
        **unknown: Never,
    ) -> None:
        self._set(unknown, "more", at=at, more=more, total=total, max_pages=max_pages)

    def request_at(self, request: Request, position: Any) -> Request:
        if position is None:
            return request
        try:
            url = URL(filled(position, _private(request)), encoded=True)
        except IndexError:
            raise PaginationError(
                "the next link needs a secret that is gone. Use rerun=."
            ) from None
        # Checked at each use, since a secret base URL may have changed since the checkpoint.
        if urls.origin_of(url) != urls.origin_of(request.url):
            raise PaginationError("the next link is of another origin than the Api. Use rerun=.")
        return request.at(url)

    def after(self, page: Fetched) -> Any:
        exchange = page.exchange
        link = find(self.at, page.body) if self.at else link_of(page.response)
        if _is_nothing(link):
            return None
        if not isinstance(link, str) or not (url := urls.resolve(link, exchange.latest.url)):
            raise PaginationError(f"the next link is {fields.kind_of(link)} that is no URL.")
        if urls.origin_of(url) != urls.origin_of(exchange.request.url):
            raise PaginationError(
                f"the next link leads to another origin, {url.origin()}, which must not get "
                "this Api's credentials. Make that the base URL, or page with a Cursor."
            )
        url, secrets = exchange.credentials.taken_from(url), _private(page.first)
        return f"{url.origin()}{with_blanks(url.raw_path_qs, secrets)}" if secrets else str(url)

    @property
    def dead_end(self) -> str:
        return (
            f"there is no next link {f'at {name_of(self.at)}' if self.at else 'in a Link header'}"
        )


class Cursor(Paginator):
    """Sends back the cursor that each page gives.

    Args:
        param: The parameter that takes the cursor.
        at: Where the body has it. If it is missing, null or empty, that was the last page.
        more: Where the body says whether there is more, if it does. That then decides.
        header: The response header that has it, instead of `at`.
        location: Whether `param` is in the `"query"`, or is a dotted path in the `"json"` body.
    """

    param: str
    header = ""
    overlap = (
        "it has the last row of the page before it, so this server starts at the cursor, not "
        "after it. If cursors are unique, make `at` a function that gives the one after."
    )

    def __init__(
        self,
        param: str,
        at: Place | None = None,
        more: Place | None = None,
        *,
        header: str | None = None,
        location: Location = "query",
        total: Place | None = None,
        max_pages: int = MAX_PAGES,
        **unknown: Never,
    ) -> None:
        if (at is None) == (header is None):
            raise DefinitionError(
                'Cursor needs one place to find it: at="meta.next" or header="X-Next-Cursor".'
            )
        self._set(
            unknown, "header", param=param, at=at, more=more, header=header, location=location,
            total=total, max_pages=max_pages,
        )  # fmt: skip

    def request_at(self, request: Request, position: Any) -> Request:
        return request if position is None else self._asking(request, {self.param: position})

    def after(self, page: Fetched) -> Any:
        headers = page.response.headers
        cursor = find(self.at, page.body) if self.at else headers.get(self.header)
        return None if _is_nothing(cursor) else cursor

    @property
    def dead_end(self) -> str:
        where = f"at {name_of(self.at)}" if self.at else f"in the header {self.header}"
        return f"there is no cursor {where}"

    def may_overlap(self, rows: list[Any], following: Any) -> bool:
        # A cursor that is a row's id or time may mean "from here" as well as "after this".
        if isinstance(self.at, str):
            return "-1" in self.at and "-1" in json_path.steps(self.at)
        return bool(self.at) and isinstance(rows[-1], dict) and following in rows[-1].values()


def _private(request: Request) -> list[str]:
    """What a stored link must not hold. Any value in the query may be a key."""
    # Checkpoints name these by position.
    query = sorted(request.url.query.items(), key=lambda field: field[0])
    return [*request.secrets, *(value for _, value in query)]


def _is_nothing(value: Any) -> bool:
    return value is ABSENT or value is None or value is False or value in ("", [], {})
