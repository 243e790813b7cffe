"""One attempt on the wire: a request, its redirects, the answer, and how a failure is told."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import AsyncGenerator, Awaitable, Container
from contextlib import aclosing, suppress
from contextvars import Context
from http import HTTPStatus
from ssl import SSLContext
from typing import Any, Literal

from aiohttp import ClientResponse
from multidict import CIMultiDict
from pydantic import SecretStr
from yarl import URL

from flowkit.engine.runtime import limits
from flowkit.http.errors import (
    HttpError,
    InvalidRequest,
    RedirectError,
    RequestTimeout,
    StatusError,
)
from flowkit.http.request import fields, uploads, urls
from flowkit.http.request.message import ANONYMOUS, Request, redirected
from flowkit.http.response import Response, advice
from flowkit.http.transport import environment
from flowkit.http.transport.body import body_at_hand, pieces
from flowkit.http.transport.connections import (
    FAILURES,
    Client,
    current_client,
    current_sender,
    translated,
)
from flowkit.http.transport.memory import Buffer
from flowkit.model.policies import Limit
from flowkit.model.secrets import MASK, Secrets
from flowkit.model.tracing import RequestTracer, TracedRequest, request_tracer

SUCCESSES = frozenset(range(200, 300))
_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504, 529})
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_MOST_REDIRECTS = 10
_ERROR_BYTES = 2**20
"""Of the body of an unexpected status, what `check` gets to see."""
_KEPT_BYTES = 4096
_WHOLE_RANGE = re.compile(r"\w* ?0-([0-9]{1,20})/([0-9]{1,20})")
_SHOWN_CHARACTERS = 2000
_EXPLAINED = (400, 403, 409, 422)
"""The statuses whose reason is only in the body."""
_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


class Settings:
    """The options that say how a request is sent and its answer judged."""

    max_bytes: int | None = 256 * 2**20
    """On the class, so that a stream can tell whether the user gave one."""

    def __init__(self) -> None:
        self.ssl: SSLContext | bool = True
        self.proxy: URL | Literal[False] | None = None
        self.request_timeout: float | None = 30.0
        self.expected_status: Container[int] = SUCCESSES
        self.retry_statuses: Container[int] = _TRANSIENT
        self.none_on: Container[int] = ()
        self.show_error_body = False
        self.hold: Limit | None = None
        """The `Api`'s private limit, which a spent quota pauses."""


class Exchange:
    def __init__(self, request: Request, settings: Settings, keep_open: bool = False) -> None:
        """With `keep_open`, the body of a success is left for `rest`, until `close`."""
        self._keep_open = keep_open
        self.request = request
        self.latest = request
        """The request after any redirects."""
        self.settings = settings
        self.sent = self.may_connect = False
        self.redirects = 0
        self.at_home = True
        """No redirect has left the request's origin."""
        self.first_status: int | None = None
        self.response: Response | None = None
        self.retry_after: float | None = None
        self.over_quota = False
        """The answer is a 429, or a 403 that says when to come back."""
        self.credentials = ANONYMOUS
        self._open: ClientResponse | None = None

    @property
    def harmless(self) -> bool:
        if (status := self.first_status) is None:
            return not self.sent
        return 400 <= status < 500 and status not in (408, 409)

    @property
    def refused(self) -> bool:
        return self.first_status in (401, 403, 429) if self.sent else True

    def fetch(self) -> Awaitable[Response]:
        """The answer, of any status."""
        return self._traced(tracer) if (tracer := request_tracer.get()) else self._fetch()

    async def rest(self, limit: float, *, gzip_file: bool = False) -> AsyncGenerator[bytes]:
        """The body that was kept open. The timeout bounds each wait for more of it."""
        assert self._open is not None
        async with aclosing(pieces(self._open, limit, gzip_file=gzip_file)) as body:
            while True:
                try:
                    async with asyncio.timeout(self.settings.request_timeout) as timeout:
                        piece = await anext(body, None)
                except FAILURES as error:
                    raise self._failure(error, timeout, "nothing more came") from None
                if piece is None:
                    return
                yield piece

    def close(self) -> None:
        if self._open:
            self._open.release()

    def hold(self, seconds: float | None) -> None:
        """Holds back all requests of the `Api`."""
        if seconds and self.settings.hold and self.at_home:
            limits.pause(self.settings.hold, seconds)

    def is_partial(self, response: Response) -> bool:
        """Whether this is a 206, with less than everything, that nobody asked for."""
        if response.status != 206 or "Range" in self.request.headers:
            return False
        span = _WHOLE_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        is_whole = span and int(span[1]) + 1 == int(span[2])
        return not is_whole and self.settings.expected_status is SUCCESSES

    def status_error(self, response: Response) -> StatusError:
        status = response.status
        problem = f"the server answered {status}{_PHRASES.get(status, '')}"
        if not self.at_home:
            problem += ", after a redirect to another origin, which gets no credentials"
        statuses = self.settings.retry_statuses
        transient = status in statuses or (self.over_quota and 429 in statuses)
        if (advised := advice.should_retry(response.headers)) is not None:
            problem += ", and says not to try again" if transient and not advised else ""
            transient = advised
        error = StatusError(f"{problem}.", transient=transient)
        error.status = status
        return error

    def explain(self, error: HttpError, page: int | None = None) -> None:
        """Completes an error with what is known of this exchange, secrets aside."""
        request, response = self.request, self.response
        secrets = Secrets()
        secrets.add(map(SecretStr, [*request.secrets, *self.credentials.secrets]))
        problem = secrets.mask(str(error))
        if response:
            error.status, error.body = response.status, response.body[:_KEPT_BYTES]
            error.retry_after = self.retry_after
            if self.settings.show_error_body and response.body:
                sent = [*request.headers.values(), *request.url.query.values()]
                sent += " ".join(request.headers.values()).split()
                secrets.add(map(SecretStr, fields.telling(sent)))
                text = response.body[:_ERROR_BYTES].decode(errors="replace")
                text = secrets.clip(text, _SHOWN_CHARACTERS + secrets.longest())
                problem += f" Body: {_printable(text[:_SHOWN_CHARACTERS])}"
            elif response.body and isinstance(error, StatusError) and response.status in _EXPLAINED:
                problem += " To see what it said, set show_error_body=True."
        error.status = error.status or self.first_status
        locate(error, request.method, request.shown, problem, page)

    async def _traced(self, tracer: RequestTracer) -> Response:
        request, settings = self.request, self.settings
        is_secret = request.shown.startswith(MASK)
        server = None if is_secret else (request.url.host or "", request.url.port or 0)
        with tracer(traced := TracedRequest(request.method, request.shown, server)):
            if "traceparent" not in request.headers:
                # Like any header, these do not follow a redirect to another origin.
                for name, value in traced.headers.items():
                    self.latest = self.latest.with_header(name, value)
            try:
                return await self._fetch()
            finally:
                if self.response:
                    traced.status = status = self.response.status
                    traced.failed = not (
                        status in settings.expected_status or status in settings.none_on
                    )

    async def _fetch(self) -> Response:
        settings, client = self.settings, current_client()
        seconds = settings.request_timeout
        try:
            async with asyncio.Timeout(None) as timeout:
                if seconds is not None:
                    # A cancelled timer lingers, and its contextvars would keep the whole attempt.
                    Context().run(timeout.reschedule, client.time() + seconds)
                current_sender.set(self)
                answer = await self._send(client)
                self.sent, self.first_status = True, answer.status
                while answer.status in _REDIRECTS and self._follows(answer):
                    answer = await self._send(client)
                try:
                    response = self._heard(answer)
                    if self._keep_open and response.status in settings.expected_status:
                        self._open = answer
                    elif (body := body_at_hand(answer, settings.max_bytes)) is not None:
                        response.body = body
                    else:
                        response.body = await self._read(answer, timeout)
                    return response
                finally:
                    if not (answer.closed or self._open):
                        answer.release()
        except FAILURES as error:
            if self.response and self.response.status not in settings.expected_status:
                return self.response  # Its status says more than the loss of its body.
            what = "no complete answer came" if self.sent else "could not connect"
            raise self._failure(error, timeout, what) from None

    def _failure(self, error: Exception, timeout: asyncio.Timeout, what: str) -> HttpError:
        if not timeout.expired():
            return translated(error)
        seconds = self.settings.request_timeout
        return RequestTimeout(f"{what} within request_timeout of {seconds:g} s.")

    def _follows(self, answer: ClientResponse) -> bool:
        """Whether this redirect is to be followed. If so, `latest` is the next request."""
        status = answer.status
        if (
            status in self.settings.expected_status
            or status in self.settings.none_on
            or not (location := answer.headers.get("Location"))
        ):
            return False
        answer.release()
        self.redirects += 1
        if self.redirects > _MOST_REDIRECTS:
            raise RedirectError(f"there are more than {_MOST_REDIRECTS} redirects.")
        self.latest = following = redirected(self.latest, status, location)
        following.url = self.credentials.taken_from(following.url)
        self.at_home &= urls.origin_of(following.url) == urls.origin_of(self.request.url)
        return True

    def _send(self, client: Client) -> Awaitable[ClientResponse]:
        settings, request = self.settings, self.latest
        url, headers = request.url, request.headers
        self.may_connect = True
        if self.at_home and self.credentials is not ANONYMOUS:
            url, headers = self.credentials.added_to(url), headers.copy()
            for name, value in self.credentials.headers.items():
                if name in headers:
                    raise InvalidRequest(f"both auth and headers set {name}. Remove one.")
                headers[name] = value
        ssl, proxy = settings.ssl, settings.proxy
        data: Any = request.body
        if data is not None and (type(data) is not bytes or len(data) > uploads.CHUNK):
            headers = CIMultiDict(headers, **{"Content-Length": str(len(data))})
            data = uploads.chunks(data)
        return client.session.request(
            request.method,
            url,
            headers=headers,
            data=data,
            allow_redirects=False,
            # aiohttp would give an empty POST a content type, which some servers refuse.
            skip_auto_headers=None if request.method == "GET" else ("Content-Type",),
            ssl=environment.authorities() if ssl is True and url.scheme == "https" else ssl,
            proxy=client.proxy_for(url) if proxy is None else proxy or None,
        )

    def _heard(self, answer: ClientResponse) -> Response:
        """Notes the status and headers, which count even if the body is lost."""
        self.response = response = Response(answer.status, answer.headers.copy(), b"")
        if response.status >= 300 or response.status not in self.settings.expected_status:
            self.retry_after = advice.asked_wait(response.headers)
            if response.status in (403, 429):
                if self.retry_after is None:
                    self.retry_after = advice.quota_wait(response.headers)
                self.over_quota = response.status == 429 or self.retry_after is not None
                self.hold(self.retry_after)
        return response

    async def _read(self, answer: ClientResponse, timeout: asyncio.Timeout) -> bytes:
        is_success = answer.status in self.settings.expected_status
        limit = min(self.settings.max_bytes or math.inf, math.inf if is_success else _ERROR_BYTES)
        with Buffer() as buffer:
            with suppress(*() if is_success else (HttpError,)):
                async with aclosing(pieces(answer, limit, foresee=is_success)) as body:
                    async for piece in body:
                        while room := buffer.write(piece):
                            await _off_the_clock(room, timeout)
            return buffer.value()


async def _off_the_clock(wait: Awaitable[None], timeout: asyncio.Timeout) -> None:
    """A wait of our own making is no fault of the server's."""
    clock, deadline = asyncio.get_running_loop().time, timeout.when()
    began = clock()
    timeout.reschedule(None)
    await wait
    timeout.reschedule(deadline and deadline + clock() - began)


def locate(error: HttpError, method: str, url: str, problem: str, page: int | None = None) -> None:
    """Says in the error which request it is about."""
    error.method, error.url = method, url
    error.args = (f"{method} {url}{f', page {page}' if page else ''}: {problem}",)
    # Even a suppressed context stays within reach of error reporters, and may hold anything.
    error.__context__ = None


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
