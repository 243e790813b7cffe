"""An `Api`'s base URL, and the path templates under it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydantic import AnyUrl, SecretStr
from yarl import URL

from flowkit.http.errors import InvalidRequest
from flowkit.http.request import fields, urls
from flowkit.model.secrets import MASK

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_ELSEWHERE = re.compile(r"\s*([a-z][a-z0-9+.-]*:)?[/\\]{2}", re.IGNORECASE)
_SEPARATOR = re.compile(r"[/\\]")


class Base:
    """A full URL, which may be a secret."""

    def __init__(self, what: str, given: object) -> None:
        self.is_secret = isinstance(given, SecretStr)
        text = given.get_secret_value() if isinstance(given, SecretStr) else given
        url = urls.resolve(str(text)) if isinstance(text, str | URL | AnyUrl) else None
        if url is None:
            raise InvalidRequest(f"{what} must be a full URL, like https://api.example.com/v1.")
        if "@" in re.split("[/?#]", str(text).partition("//")[2])[0]:
            raise InvalidRequest(
                f"{what} holds a user name. Give that as auth=Basic(user, password) instead."
            )
        self.url = url
        self.shown = MASK if self.is_secret else urls.without_query(url)
        self.secrets: list[str] = []
        if self.is_secret:
            parts = fields.telling([*url.parts, *url.query.values()])
            self.secrets = [url.host or "", url.path.strip("/"), *parts]

    def at(self, url: URL) -> Base:
        """Another URL of this origin, which is as secret as this one."""
        other = Base("url", SecretStr(str(url)) if self.is_secret else url)
        other.secrets += self.secrets
        return other


class Route:
    """A path with `{placeholders}`, and perhaps a query, under a base URL."""

    def __init__(self, base: Base, template: str) -> None:
        _check(template)
        path, _, query = template.partition("?")
        self.base = base
        self.template = template
        self.names = tuple(dict.fromkeys(_PLACEHOLDER.findall(template)))
        self.words = re.findall(r"[^\W_]+", path)
        self._root = base.url.raw_path.rstrip("/") if path else base.url.raw_path
        self._shown_root = base.shown.rstrip("/") if path else base.shown
        path = path and "/" + path.removeprefix("/")
        self._path, self._query = _form(path), _form(query)
        self.query_names = {name for name, _ in parse_qsl(query, keep_blank_values=True)}
        self._base_query = urls.merged(base.url.raw_query_string, self.query_names, "")
        self.shown = self._shown_root + path

    @cached_property
    def bare(self) -> tuple[URL, str]:
        """What `fill` gives when there is nothing to fill in."""
        return self.fill({}, {}, [])

    def fill(
        self, arguments: Mapping[str, Any], params: Mapping[str, Any], secrets: list[str]
    ) -> tuple[URL, str]:
        """The URL, and how a message shows it."""
        values = {}
        for name in self.names:
            value = arguments[name]
            values[name] = str(value) if type(value) is int else _segment(name, value, secrets)
        path = shown = self._path.format_map(values)
        if "." in path and _climbs(path):
            raise InvalidRequest("a placeholder's value has '.' or '..' as a part of the path.")
        if secrets:
            hidden = {name: MASK for name in values if isinstance(arguments[name], SecretStr)}
            shown = self._path.format_map(values | hidden)
        query = self._base_query
        if self._query:
            query = urls.merged(query, (), self._query.format_map(values))
        if params:
            query = urls.merged(query, params, fields.encoded("params", params, secrets))
        return urls.assembled(self.base.url, self._root + path, query), self._shown_root + shown


def _check(template: object) -> None:
    if not isinstance(template, str):
        raise InvalidRequest(f"the path must be text, not {fields.kind_of(template)}.")
    if _ELSEWHERE.match(template) or _climbs(template.partition("?")[0]):
        raise InvalidRequest(
            "the path leaves the base URL. Give only the part below it, like /orders/{day}, "
            "or make another Api."
        )
    if "#" in template or not template.isprintable():
        raise InvalidRequest("the path holds '#' or a control character. Write it as %XX.")
    stray = set("{}") & set(_PLACEHOLDER.sub("", template))
    if stray or not all(name.isidentifier() for name in _PLACEHOLDER.findall(template)):
        raise InvalidRequest(
            "a placeholder must be a name in braces, like {user_id}. "
            "Write a literal brace as %7B or %7D."
        )


def _form(template: str) -> str:
    """The template with all but its placeholders escaped."""
    parts = _PLACEHOLDER.split(template)
    return "".join(f"{{{p}}}" if i % 2 else urls.requoted(p) for i, p in enumerate(parts))


def _climbs(path: str) -> bool:
    # Decoded first, because many servers do that before they resolve dots.
    return any(part in (".", "..") for part in _SEPARATOR.split(unquote(path)))


def _segment(name: str, value: Any, secrets: list[str]) -> str:
    if text := fields.identifier(value, secrets):
        return fields.escaped(text)
    raise InvalidRequest(
        f"{{{name}}} is {'empty' if text == '' else fields.kind_of(value)}. "
        "A placeholder takes a non-empty string, an integer, a UUID or a date."
    )
