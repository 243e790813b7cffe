"""JSON in and out, and the status that each error is answered with."""

import json
import math
from functools import partial
from itertools import chain
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from flowkit.model.errors import (
    FlowkitError,
    NoValue,
    ParamError,
    ReplayError,
    SignalError,
    StoreError,
    UnknownRun,
)
from flowkit.model.long_numbers import parse_float
from flowkit.server.browsers import is_browsing, notice
from flowkit.store.triggers.queue import Queued
from flowkit.views.data import problem_data

_DEEPEST = 100
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "5"},
}


class Refused(FlowkitError):
    """The server will not do what was asked. `status` is its answer."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


def accepted(run: Queued) -> web.Response:
    if run.duplicate:
        return web.json_response({"run_id": run.run_id, "deduplicated": True})
    return web.json_response({"run_id": run.run_id}, status=202)


def status_of(error: FlowkitError) -> int:
    match error:
        case Refused():
            return error.status
        case UnknownRun() | NoValue():
            return 404
        case ReplayError() | SignalError(invalid=False):
            return 409
        case StoreError():
            return 503
    return 400


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_HEADERS.get(status))


@web.middleware
async def answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    refuse = partial(notice, request) if is_browsing(request) else refusal
    try:
        return await handler(request)
    except web.HTTPClientError as error:  # The router's own, such as for an unknown path.
        answer = refuse(error.status, f"{error.reason}: {request.method} {request.path}")
        if allowed := error.headers.get("Allow"):
            answer.headers["Allow"] = allowed
        return answer
    except ReplayError as error:
        problems = list(map(problem_data, error.problems))
        return web.json_response({"error": str(error), "problems": problems}, status=409)
    except FlowkitError as error:
        return refuse(status_of(error), str(error))


def parse_json(raw: bytes) -> Any:
    """Raises a `ParamError`, which does not quote the text, unless it is strict JSON."""
    try:
        body = json.loads(raw, parse_constant=_finite, parse_float=_finite)
        if raw.count(b"[") + raw.count(b"{") > _DEEPEST:
            _check_depth(body)
        return body
    except json.JSONDecodeError as error:
        problem = str(error)
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    except RecursionError:
        problem = f"it is nested more than {_DEEPEST} deep"
    except ValueError:
        problem = "it holds NaN, or a number that is too large"
    raise ParamError(f"The body is not valid JSON: {problem}.")


def _check_depth(body: Any) -> None:
    level = [body]
    for _ in range(_DEEPEST + 1):
        nested = [v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)]
        if not nested:
            return
        level = list(chain.from_iterable(nested))
    raise RecursionError


def _finite(text: str) -> float:
    if not math.isfinite(number := parse_float(text)):
        raise ValueError(text)
    return number
