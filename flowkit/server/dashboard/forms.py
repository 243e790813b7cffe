"""Makes a form's fields from JSON Schema, which describes both parameters and signals."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from flowkit.model.errors import ParamError
from flowkit.server.answers import parse_json

Schema = Mapping[str, Any]

_INPUTS = {"password": "password", "date": "date"}
_TYPES = {"string": "text", "integer": "whole number", "array": "list", "object": "JSON object"}
_FORMATS = {
    "date-time": "time, like 2027-01-31T09:30Z",
    "duration": "duration, like PT1H30M",
    "password": "secret",
}


class Field:
    def __init__(self, name: str, own: Schema, whole: Schema, required: bool, default: str) -> None:
        """`whole` is the schema that has the definitions to which its `own` refers."""
        self.name = name
        self.schema = _plain(own, whole.get("$defs", {}))
        self.required = required
        self.default = default
        """What holds if it is left empty, as text to show."""

    @property
    def options(self) -> Sequence[str]:
        if self.schema.get("type") == "boolean":
            return ["true", "false"]
        return [written(value) for value in self.schema.get("enum", ())]

    @property
    def control(self) -> str:
        """`select`, `textarea`, or the type of an `input`."""
        if self.options:
            return "select"
        if self.schema.get("type") in ("object", "array"):
            return "textarea"
        return _INPUTS.get(self.schema.get("format", ""), "text")

    def read(self, text: str) -> Any:
        """As a JSON value. What is not JSON stays text, for the model to convert or refuse."""
        for value in self.schema.get("enum", ()):
            if written(value) == text:
                return value
        if self.schema.get("type") != "string":
            with suppress(ParamError):
                return parse_json(text.encode(errors="surrogatepass"))
        return text

    @property
    def hint(self) -> str:
        kind, form = str(self.schema.get("type", "")), self.schema.get("format", "")
        words = str(_FORMATS.get(form, form)) if form else _TYPES.get(kind, kind)
        if keys := self.schema.get("properties"):
            words += f" with {', '.join(keys)}"
        parts = ["" if self.options else words, self.schema.get("description", "")]
        return " · ".join(filter(None, parts))


class ValueForm:
    """For one value: a field for each of its properties or, if it has none, one for all of it."""

    def __init__(self, whole: Schema) -> None:
        schema = _plain(whole, whole.get("$defs", {}))
        self._is_record = "properties" in schema
        parts = schema.get("properties", {"value": schema})
        required = schema.get("required", ()) if self._is_record else ["value"] * bool(whole)
        self.fields = [
            Field(name, part, whole, name in required, written(part.get("default", "")))
            for name, part in parts.items()
        ]

    def read(self, texts: Mapping[str, str]) -> Any:
        given = {it.name: it.read(texts[it.name]) for it in self.fields if it.name in texts}
        return given if self._is_record else given.get("value")


def written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _plain(schema: Schema, definitions: Schema) -> Schema:
    """Sees through a reference, and through `X | None`."""
    own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
    kinds = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if "$ref" in schema:
        return {**definitions.get(schema["$ref"].rpartition("/")[2], {}), **own}
    return {**_plain(kinds[0], definitions), **own} if len(kinds) == 1 else own
