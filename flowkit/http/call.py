"""One attempt of an HTTP node, from its arguments to its value."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from types import CoroutineType
from typing import Any

from flowkit.http.auth.schemes import Auth
from flowkit.http.errors import HttpError, InvalidRequest, ResponseError, RetryAfterTooLong
from flowkit.http.request import fields, uploads, urls
from flowkit.http.request.build import addressed, build
from flowkit.http.request.message import Request
from flowkit.http.request.routes import Base, Route
from flowkit.http.response import Response, advice, places
from flowkit.http.response.places import Place
from flowkit.http.response.records import PARSERS
from flowkit.http.response.validation import Model
from flowkit.http.transport.exchange import SUCCESSES, Exchange, Settings, locate
from flowkit.model.context import context
from flowkit.model.errors import FlowkitError, NoRetry, RetryLater, Skip
from flowkit.model.plain_calls import started_within
from flowkit.model.policies import Poll
from flowkit.model.values import ABSENT

_HINT = "It had no effect: say retry_refusals=True to have such a call retried."


class Endpoint(Settings):
    """What a node calls, and the options that say how the answer is read."""

    idempotent: bool
    poll: Poll | None

    def __init__(self, method: str, route: Route | None) -> None:
        Settings.__init__(self)
        self.method = method
        self.route = route
        self.is_read = method in ("GET", "HEAD")
        self.auth: Auth | None = None
        self.check: Callable[[Response], object] | None = None
        self.parse: str | None = None
        self.model: Model | None = None
        self.items_at: Place | None = None
        self.token_at: Place | None = None
        self.on_invalid: Callable[[Any, ResponseError], object] | None = None
        self.retry_refusals = False

    @property
    def shown(self) -> str:
        return self.route.shown if self.route else "{url}"

    def request(self, arguments: Mapping[str, Any]) -> Awaitable[Request]:
        return build(self.method, self.route or Route(Base("url", arguments["url"]), ""), arguments)


class HttpCall:
    def __init__(self, endpoint: Endpoint, arguments: dict[str, Any]) -> None:
        self.endpoint = endpoint
        self.arguments = arguments
        self.exchange: Exchange | None = None
        self.page: int | None = None
        self.invalid = 0
        """How many rows have gone to `on_invalid`."""

    async def make(self) -> Any:
        try:
            return await self.value()
        except FlowkitError as error:
            self.explain(error)
            raise

    async def value(self) -> Any:
        endpoint, arguments = self.endpoint, self.arguments
        if (route := endpoint.route) and len(arguments) == len(route.names):
            # Placeholders alone cannot change, so there is nothing to keep for a retry.
            request = addressed(endpoint.method, route, arguments)
        else:
            request = await self.request()
        response = await self.answer(request)
        value = response and self.parsed(response)
        return await value if type(value) is CoroutineType else value

    async def request(self) -> Request:
        """The same for each of the node's attempts."""
        if "request" not in (memo := context().memo):
            memo["request"] = await self.endpoint.request(self.arguments)
        request: Request = memo["request"]
        return request

    async def answer(self, request: Request, keep_open: bool = False) -> Response | None:
        """A successful response, or `None` for a status in `none_on`."""
        endpoint, auth = self.endpoint, self.endpoint.auth
        if endpoint.parse == "sse":
            request = request.with_default("Accept", "text/event-stream")
        if (key := self.arguments.get("idempotency_key")) is not None and key is not False:
            request = self._keyed(request, key)
        self.exchange = exchange = Exchange(request, endpoint, keep_open)
        if auth:
            exchange.credentials = await auth.credentials(endpoint)
        response = await exchange.fetch()
        status = response.status
        renews = auth is not None and self._renews(exchange, response)
        if not exchange.over_quota and (wait := advice.quota_wait(response.headers)):
            # Only a wait that can be sat out, since other paths may have quotas of their own.
            exchange.hold(wait if wait <= context().retry.max_delay else None)
        if endpoint.check:
            await self._check(exchange, response)
        if status in endpoint.none_on and not (status == 403 and exchange.over_quota):
            return None
        if status in endpoint.expected_status:
            # Some APIs give each page the status 206.
            if status == 206 and not self.page and exchange.is_partial(response):
                raise ResponseError("the server answered 206, with only a part of what was asked.")
            return response
        error = exchange.status_error(response)
        error.transient |= renews
        wait, ceiling = exchange.retry_after or 0, context().retry.max_delay
        if error.transient and wait > ceiling:
            raise RetryAfterTooLong(
                f"{error} It asks for a wait of {wait:,.1f} s, more than max_delay of "
                f"{ceiling:g} s. Replay later, or raise that."
            )
        raise error

    async def opened(self, request: Request) -> Exchange | None:
        """Like `answer`, but it leaves the body to the exchange's `rest`. Call `close` after it."""
        if (response := await self.answer(request, keep_open=True)) is None:
            return None
        if response.status == 202 and self.endpoint.expected_status is SUCCESSES:
            raise ResponseError("the server answered 202: it is not ready. Poll for it first.")
        return self.exchange

    def close(self) -> None:
        if self.exchange:
            self.exchange.close()

    def parsed(self, response: Response) -> Any:
        """The value, or a coroutine for it if rows may have to be handed to `on_invalid`."""
        endpoint = self.endpoint
        model, place = endpoint.model, endpoint.items_at
        match endpoint.parse:
            case None | "json":
                pass
            case "response":
                return response
            case "text":
                return response.text
            case "bytes":
                return response.body
            case "location":
                return self._location(response)
            case name:
                return self._records(PARSERS[name], response.body)
        if not (model or place):
            return response.json() if endpoint.parse or endpoint.is_read else _receipt(response)
        if not response.body or response.body.isspace():
            return None
        if model and not (place or endpoint.on_invalid):
            return model.validate_body(response)
        value = places.find(place, self.json(response)) if place else self.json(response)
        if place and value is ABSENT:
            raise ResponseError(f"the body has nothing at {places.name_of(place)}.")
        if model and endpoint.on_invalid and isinstance(value, list):
            return self._all_validated(value, model.of_rows)
        return model.validate(value, "the body") if model else value

    def json(self, response: Response) -> Any:
        model = self.endpoint.model
        return response.json(parse_float=model.parse_float if model else None)

    async def validated(self, rows: list[Any], model: Model | None, first: int = 1) -> list[Any]:
        """The rows as the model makes them, less those that go to `on_invalid`."""
        if model is None:
            return rows
        valid, on_invalid = [], self.endpoint.on_invalid
        for number, row in enumerate(rows, first):
            try:
                valid.append(model.validate(row, f"row {number}"))
            except ResponseError as error:
                if on_invalid is None:
                    raise
                self.invalid += 1
                if inspect.isawaitable(handled := on_invalid(row, error.with_traceback(None))):
                    await handled
        return valid

    def report_invalid(self, rows: int) -> None:
        if self.invalid:
            text = "%s of %s rows did not fit the model, and went to on_invalid."
            context().log.warning(text, f"{self.invalid:,}", f"{rows:,}")

    async def _records(self, parse: Callable[..., AsyncIterator[Any]], body: bytes) -> list[Any]:
        model = self.endpoint.model
        records = parse(uploads.chunks(body), model.parse_float if model else None)
        return await self._all_validated([record async for record in records], model)

    async def _all_validated(self, rows: list[Any], model: Model | None) -> list[Any]:
        valid = await self.validated(rows, model)
        self.report_invalid(len(rows))
        return valid

    def _location(self, response: Response) -> str:
        assert self.exchange is not None
        header = response.headers.get("Location") or response.headers.get("Operation-Location")
        if not (header and (url := urls.resolve(header, self.exchange.latest.url))):
            raise ResponseError(f"the {response.status} has no URL in a Location header.")
        return str(self.exchange.credentials.taken_from(url))

    def _keyed(self, request: Request, key: Any) -> Request:
        if key is True:
            if outer := started_within.get():
                raise InvalidRequest(
                    f"it was run within {outer}, and a retry or a replay of that would send it "
                    "with another key. Wire it into the DAG, or give it a key of your own, such as "
                    "context().operation_key."
                )
            text = context().operation_key
        elif not (text := fields.header_value("Idempotency-Key", key, request.secrets)):
            raise InvalidRequest("idempotency_key is empty.")
        elif self.page and self.page > 1:
            text += f"-{self.page}"  # Else the server would give the first page's answer again.
        return request.with_header("Idempotency-Key", text)

    def _renews(self, exchange: Exchange, response: Response) -> bool:
        """Whether this is a 401 that a new token may cure. The second in a row is not."""
        memo, auth = context().memo, self.endpoint.auth
        was_rejected = memo.pop("rejected", False)
        if response.status != 401 or not (auth and exchange.at_home):
            return False
        memo["rejected"] = True
        return auth.rejected(exchange.credentials) and not was_rejected

    async def _check(self, exchange: Exchange, response: Response) -> None:
        assert self.endpoint.check is not None
        succeeded = response.status in self.endpoint.expected_status
        try:
            verdict = self.endpoint.check(response)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except RetryLater as asked:
            exchange.hold(asked.after)
            raise
        except (NoRetry, Skip):
            raise
        except Exception:
            # A check that trips over a gateway's error page must not hide its status.
            if succeeded:
                raise
        else:
            if verdict is False and succeeded:
                raise ResponseError("check returned False for the response.")

    def explain(self, error: FlowkitError) -> None:
        exchange, endpoint = self.exchange, self.endpoint
        refused = exchange is None or exchange.refused
        if isinstance(error, HttpError) and not error.method:
            if refused and error.transient and not (endpoint.idempotent or endpoint.retry_refusals):
                error.args = (f"{error} {_HINT}",)
            if exchange is None:
                locate(error, endpoint.method, endpoint.shown, str(error), self.page)
            else:
                exchange.explain(error, self.page)
        # What `check` raises is marked too, since its answer may show that nothing was done.
        vars(error).update(harmless=exchange is None or exchange.harmless, refused=refused)


def _receipt(response: Response) -> Any:
    """A write has succeeded even if all that its answer says is "ok"."""
    try:
        return response.json()
    except ResponseError:
        is_declared = "json" in response.headers.get("Content-Type", "")
        if is_declared and response.body.lstrip().startswith((b"{", b"[")):
            raise
    return response.text
