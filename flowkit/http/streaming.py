"""An attempt that gives the records of an NDJSON or SSE answer as they arrive."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from flowkit.engine.runtime.host import off_loop
from flowkit.http.call import HttpCall
from flowkit.http.errors import ResponseError
from flowkit.http.request import fields
from flowkit.http.response.records import PARSERS
from flowkit.model.context import context
from flowkit.model.errors import FlowkitError

RECORD_BYTES = 16 * 2**20
"""A stream's default `max_bytes`, which bounds each record."""


class StreamCall(HttpCall):
    async def records(self) -> AsyncGenerator[Any]:
        endpoint, count = self.endpoint, 0
        try:
            request = await self.request()
            if endpoint.parse == "sse" and (checkpoint := context().checkpoint):
                last = fields.header_value("Last-Event-ID", checkpoint["last"], [])
                request = request.with_header("Last-Event-ID", last)
            if not (exchange := await self.opened(request)):
                return
            parse, model = PARSERS[endpoint.parse or ""], endpoint.model
            parse_float = model.parse_float if model else None
            async with (
                aclosing(exchange.rest(math.inf)) as body,
                aclosing(parse(body, parse_float, endpoint.max_bytes or math.inf)) as parsed,
                aclosing(_resumable(parsed) if endpoint.parse == "sse" else parsed) as records,
            ):
                async for record in records:
                    count += 1
                    for row in await self.validated([record], model, first=count):
                        yield row
            self.report_invalid(count)
        except FlowkitError as error:
            self.explain(error)
            raise
        finally:
            self.close()


async def _resumable(events: AsyncIterator[dict[str, Any]]) -> AsyncGenerator[dict[str, Any]]:
    """The events that follow the checkpoint, which then keeps up with their ids.

    It also holds the very first id, by which a server that ignores `Last-Event-ID` is known.
    """
    now = context()
    start = now.checkpoint or {"first": None, "last": None}
    first, last, is_repeating = start["first"], None, False
    async for event in events:
        id, is_new = event["id"], event["id"] != last
        is_repeating |= last is None and id is not None and id == start["first"]
        last = id
        if is_repeating:
            is_repeating = id != start["last"]
            continue
        if id is None:
            event["id"] = start["last"]  # As it was on the earlier connection.
        yield event
        if id and is_new:
            first = first or id
            await off_loop(now.save_checkpoint, {"first": first, "last": id})
    if is_repeating:
        raise ResponseError("the server began again, and ended before the last event that it gave.")
