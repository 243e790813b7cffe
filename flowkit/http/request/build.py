"""A request, built once from a call's arguments and then sent unchanged."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from multidict import CIMultiDict

from flowkit.engine.runtime.host import off_loop
from flowkit.http.errors import InvalidRequest
from flowkit.http.request import fields, uploads
from flowkit.http.request.json_body import json_bytes
from flowkit.http.request.message import Request
from flowkit.http.request.routes import Route
from flowkit.model.context import context
from flowkit.replay.fingerprints.digest import digest

BODIES = ("json", "data", "files")
FIXED = {"params": "(params)", "headers": "(headers)"}
"""The arguments that carry what definitions fixed, as layers. Being arguments, they may hold
handles."""
FORM = "application/x-www-form-urlencoded"
_NO_HEADERS: CIMultiDict[str] = CIMultiDict()


def addressed(method: str, route: Route, placeholders: Mapping[str, Any]) -> Request:
    """A request that is only a URL."""
    secrets = route.base.secrets.copy()
    url, shown = route.fill(placeholders, {}, secrets) if placeholders else route.bare
    return Request(method, url, _NO_HEADERS, None, shown, secrets)


async def build(method: str, route: Route, arguments: Mapping[str, Any]) -> Request:
    secrets = route.base.secrets.copy()
    params: dict[str, Any] = {}
    headers: CIMultiDict[str] = CIMultiDict()
    for layer in _layers("params", arguments):
        params.update(layer)
    if params and method not in ("GET", "HEAD"):
        _check_filters(params)
    url, shown = route.fill(arguments, params, secrets)
    for layer in _layers("headers", arguments):
        set_headers(headers, layer, secrets)
    body = None
    if not arguments.keys().isdisjoint(BODIES) and (content := await _body(arguments, secrets)):
        body, kind = content
        if arguments.get("files") is not None:
            headers.pop("Content-Type", None)  # Only ours names the boundary.
        headers.setdefault("Content-Type", kind)
    return Request(method, url, headers, body, shown, secrets)


def set_headers(headers: CIMultiDict[str], given: Mapping[str, Any], secrets: list[str]) -> None:
    for name, value in given.items():
        if value is None:
            headers.pop(name, None)
        else:
            headers[fields.header_name(name)] = fields.header_value(name, value, secrets)


def layered(given: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """What is given, with its `params` and `headers` laid over those that are fixed."""
    changed = dict(given)
    for name, layers in FIXED.items():
        if (layer := changed.pop(name, None)) is not None:
            changed[layers] = (*fixed.get(layers, ()), layer)
    return changed


def without_params(layers: Iterable[object], names: Container[str]) -> tuple[object, ...]:
    """Fixed layers of params, less those that a path or a URL sets itself."""
    return tuple(
        {n: v for n, v in layer.items() if n not in names} if isinstance(layer, Mapping) else layer
        for layer in layers
    )


def _check_filters(params: Mapping[str, Any]) -> None:
    """An empty list leaves its name out, and a DELETE of no ids would become one of all."""
    for name, value in params.items():
        if fields.elements(field := f"params[{name!r}]", value) == []:
            raise InvalidRequest(
                f"{field} is empty, so this call would go without that filter. "
                "Skip the call, or give None if the name should be left out."
            )


def _layers(name: str, arguments: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    layers = *arguments.get(FIXED[name], ()), arguments.get(name)
    return [fields.named(name, layer) for layer in layers if layer is not None]


async def _body(
    arguments: Mapping[str, Any], secrets: list[str]
) -> tuple[bytes | uploads.SpooledBody, str] | None:
    """The body, with its content type."""
    json, data, files = map(arguments.get, BODIES)
    if json is not None:
        if data is not None or files is not None:
            raise InvalidRequest("json cannot go with data or files. Give one body.")
        return json_bytes(json, secrets), "application/json"
    if files is not None:
        # Not random, so that a replay sends the same bytes too.
        boundary = digest(["boundary", context().operation_key])
        form = fields.form({} if data is None else data)
        pieces = list(uploads.multipart(form, fields.named("files", files), boundary, secrets))
        return await off_loop(
            uploads.SpooledBody, pieces
        ), f"multipart/form-data; boundary={boundary}"
    if data is None:
        return None
    if isinstance(data, os.PathLike):
        path = Path(data)
        return await off_loop(uploads.SpooledBody, [path]), uploads.media_type(path.name)
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data), "application/octet-stream"
    if isinstance(data, str):
        return fields.utf8(data), "text/plain; charset=utf-8"
    if isinstance(data, Mapping | list | tuple):
        return fields.encoded("data", fields.form(data), secrets).encode(), FORM
    raise InvalidRequest(f"data is {fields.kind_of(data)}. Give a dict, text, bytes or a Path.")
