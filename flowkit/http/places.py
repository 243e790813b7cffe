"""A place in a JSON body: a key, else a dotted path, or a function of the body."""

import re
from collections.abc import Callable
from typing import Any

from flowkit.http.errors import InvalidRequest, ResponseError
from flowkit.model.errors import FlowkitError
from flowkit.model.values import ABSENT

Place = str | Callable[[Any], Any]

_INDEX = re.compile(r"-?[0-9]{1,18}")


def check_place(value: object) -> Place:
    if callable(value) or (isinstance(value, str) and value):
        return value
    raise ValueError('a key, a dotted path like "data.items", or a function of the body')


def name_of(place: Place) -> str:
    return repr(place) if isinstance(place, str) else f"{getattr(place, '__name__', 'function')}()"


def find(place: Place, body: Any) -> Any:
    """What is at that place, or `ABSENT`."""
    if isinstance(place, str):
        return body[place] if type(body) is dict and place in body else _walk(place, body)
    try:
        return place(body)
    except FlowkitError:
        raise
    except Exception as error:
        # Not chained, since its message may quote the body.
        raise ResponseError(
            f"{name_of(place)} raised {type(error).__name__} on the body."
        ) from None


def _walk(path: str, value: Any) -> Any:
    # At each step the whole rest may be one key, as "@odata.nextLink" is.
    while not (isinstance(value, dict) and path in value):
        step, dot, path = path.partition(".")
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and _INDEX.fullmatch(step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else ABSENT
        else:
            return ABSENT
        if not dot:
            return value
    return value[path]


def put(path: str, body: Any, value: Any) -> dict[str, Any]:
    """A copy of the body with this value at that place."""
    if body is None:
        body = {}
    if not isinstance(body, dict):
        raise InvalidRequest(f"json has no object in which paginate could set {path!r}.")
    step, dot, rest = path.partition(".")
    if path in body or not dot:
        return {**body, path: value}
    return {**body, step: put(rest, body.get(step), value)}
