"""Takes a pull from one page to the next, and makes sure that it ends with all of the rows."""

from __future__ import annotations

from typing import Any, NamedTuple

from flowkit.http.call import Endpoint, HttpCall
from flowkit.http.errors import PaginationError, StatusError
from flowkit.http.pagination.claims import claim_of_more, link_of, total_is_capped
from flowkit.http.pagination.paginator import Fetched, Paginator
from flowkit.http.request.fields import kind_of
from flowkit.http.request.message import Request
from flowkit.http.response import Response
from flowkit.http.response.places import Place, find, name_of
from flowkit.model.context import context
from flowkit.model.values import ABSENT, Page
from flowkit.replay.fingerprints.digest import hashed

_RECENT = 8
_ABOUT_THE_CALLER = (401, 403, 407, 408, 429)
_SAME_PAGE = "the next page is one that was already fetched. Check the parameter's name."
_SAME_ROWS = (
    "the rows are those of an earlier page. Check the parameter's name; if the server repeats "
    "its last page, give total=."
)


class Checkpoint(NamedTuple):
    """Where a pull stands before a page. Its size does not grow with the pull.

    Stores keep it as a list, so a new field goes last and has a default.
    """

    page: int
    position: Any
    rows: int = 0
    total: int | None = None
    recent: str = ""
    """The marks of the last few pages, so that a replay knows a repeat at once."""
    edge: str = ""
    """The mark of the last row, if this page could overlap the one before."""
    may_be_past_end: bool = False
    """All declared rows have come, and this page is fetched only to see whether there are more."""
    invalid: int = 0
    """How many rows went to `on_invalid`."""


class PageCall(HttpCall):
    """One attempt at one page."""

    def __init__(self, endpoint: Endpoint, arguments: dict[str, Any], paginator: Paginator) -> None:
        super().__init__(endpoint, arguments)
        self.paginator = paginator

    async def value(self) -> Any:
        request, now, paginator = await self.request(), context(), self.paginator
        self.memo = now.memo
        # Quicker than the checkpoint, but ahead of it if the last attempt timed out at its end.
        known = self.memo.get("checkpoint") if now.attempt == 1 else None
        self.before = before = Checkpoint(*known or now.checkpoint or (1, paginator.first))
        self.page, self.invalid = before.page, before.invalid
        try:
            response = await self.answer(paginator.request_at(request, before.position))
        except StatusError as error:
            if before.may_be_past_end and _is_no_such_page(error):
                return self._last([])
            raise
        if response is None:
            if before.may_be_past_end:
                return self._last([])
            if self.page == 1:
                return None
            raise PaginationError("its status is in none_on, but earlier pages had rows.")
        may_be_empty = self.page == 1 or paginator.counts
        if response.status == 204 and may_be_empty and not link_of(response):
            return self._last([])
        return await self._turn(request, response)

    async def _turn(self, request: Request, response: Response) -> Page:
        endpoint, paginator, before = self.endpoint, self.paginator, self.before
        assert self.exchange is not None
        body = self.json(response)
        rows = body if endpoint.items_at is None else find(endpoint.items_at, body)
        if not isinstance(rows, list):
            if before.may_be_past_end:
                return self._last([])
            raise _no_list(endpoint.items_at, body, rows)
        page = Fetched(request, self.exchange, response, before.position, body, rows)
        count, total = before.rows + len(rows), _total(paginator.total, body, before.total)
        position = self._following(page)

        # A counted position never repeats, but a server that ignores it repeats its rows.
        marked = rows if paginator.counts else position
        mark = _mark(marked)
        is_repeat = marked not in (None, []) and self._is_repeat(mark)
        if before.may_be_past_end and rows and (is_repeat or _mark(rows[-1]) == before.edge):
            return self._last([])  # Past their end, some servers give the last rows again.
        if is_repeat:
            raise PaginationError(_SAME_ROWS if paginator.counts else _SAME_PAGE)
        repeatable = paginator.repeatable(rows, before.page, before.rows) if before.edge else ()
        if paginator.overlap and before.edge in map(_mark, repeatable):
            raise PaginationError(paginator.overlap)
        if position is None:
            _check_count(count, total)  # Before any row goes to `on_invalid`.
            token = find(endpoint.token_at, body) if endpoint.token_at else ABSENT
            self.before = before._replace(rows=count, total=total)
            return self._last(await self.validated(rows, endpoint.model), token)

        at_total = paginator.counts and count == total and not self._expects_more(page)
        if before.page >= paginator.max_pages + at_total:
            raise PaginationError(f"there are more pages than max_pages ({paginator.max_pages:,}).")
        recent = f"{mark} {before.recent}"[: _RECENT * (len(mark) + 1)]
        edge = _edge(rows) if rows and (at_total or paginator.may_overlap(rows, position)) else ""
        rows = await self.validated(rows, endpoint.model)
        after = [before.page + 1, position, count, total, recent, edge, at_total, self.invalid]
        self.memo["checkpoint"] = after
        return Page(rows, after, total=total)

    def _following(self, page: Fetched) -> Any:
        """The next position. No pull ends on a page that says there is more."""
        paginator = self.paginator
        if paginator.more is not None:
            if (more := find(paginator.more, page.body)) not in (True, False):
                raise PaginationError(f"there is no true or false at {name_of(paginator.more)}.")
            if more and (position := paginator.after(page)) is None:
                raise PaginationError(f"there is more, but {paginator.dead_end}.")
            return position if more else None
        if (position := paginator.after(page)) is not None:
            return position
        claim = claim_of_more(page.response, page.body, self._places())
        if self.page == 1 and page.rows and page.exchange.is_partial(page.response):
            claim = claim or "the status is 206"
        if claim:
            raise PaginationError(
                f"{claim}, which points to more rows, but {paginator.dead_end}. Check the "
                "paginator, or give it more= to say where the server tells if there are more."
            )
        if self.page == 1 and not paginator.counts:
            context().log.info("The first page was the only one: %s.", paginator.dead_end)
        return None

    def _places(self) -> list[Place | None]:
        return [self.endpoint.items_at, self.paginator.at, self.paginator.total]

    def _expects_more(self, page: Fetched) -> bool:
        """Whether the server, whatever its total, has said that this page is not the last."""
        places = self._places()
        return bool(
            self.paginator.more
            or claim_of_more(page.response, page.body, places)
            or total_is_capped(page.body, places)
        )

    def _is_repeat(self, mark: str) -> bool:
        seen, before = self.memo.setdefault("seen", {}), self.before
        return mark in before.recent or seen.setdefault(mark, before.page) != before.page

    def _last(self, rows: list[Any], token: Any = ABSENT) -> Page:
        count, total, token_at = self.before.rows, self.before.total, self.endpoint.token_at
        _check_count(count, total)
        if token_at:
            if token is ABSENT or token is None:
                raise PaginationError(f"the last page has no token at {name_of(token_at)}.")
            rows = [*rows, token]  # `with_token` parts them again.
        self.report_invalid(count)
        return Page(rows, last=True, total=total)


def _is_no_such_page(error: StatusError) -> bool:
    status = error.status or 0
    return 400 <= status < 500 and status not in _ABOUT_THE_CALLER and not error.transient


def _mark(value: Any) -> str:
    return hashed(repr(value))


def _edge(rows: list[Any]) -> str:
    """The last row's mark, unless the page itself shows that equal values are ordinary."""
    is_record = isinstance(rows[-1], dict)
    return _mark(rows[-1]) if is_record or len(set(map(repr, rows))) == len(rows) else ""


def _check_count(count: int, total: int | None) -> None:
    if total is not None and count < total:
        raise PaginationError(f"the pages ended after {count:,} of the {total:,} rows declared.")


def _no_list(items_at: Place | None, body: Any, found: Any) -> PaginationError:
    if body is None:
        return PaginationError("the body is empty, where a list should be.")
    if items_at is None:
        return PaginationError(f"the body is {kind_of(body)}. Say where its list is: items_at=.")
    what = "nothing" if found is ABSENT else kind_of(found)
    return PaginationError(f"the body has {what} at {name_of(items_at)}, where a list should be.")


def _total(place: Place | None, body: Any, so_far: int | None) -> int | None:
    """The highest that any page declared. If it shrinks, rows have shifted and some were missed."""
    if place is None:
        return None
    declared = find(place, body)
    if so_far is not None and (declared is ABSENT or declared is None):
        return so_far
    text = str(declared).removesuffix(".0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise PaginationError(f"there is no count at {name_of(place)}, where total should be.")
    return max(int(text), so_far or 0)
