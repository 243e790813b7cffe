"""Validates a body against the `model` option, with messages that quote nothing of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, core_schema, to_json

from flowkit.http.errors import ResponseError
from flowkit.http.response import Response
from flowkit.model import long_numbers

_SHOWN = 3
_STOCK = frozenset(get_args(core_schema.ErrorType))


class Model:
    """The `model` option: a type that pydantic validates."""

    def __init__(self, kind: Any) -> None:
        try:
            if isinstance(kind, str):
                raise TypeError
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        except (PydanticUserError, TypeError, AttributeError):
            raise ValueError("a type that pydantic can validate, like list[Order]") from None
        self.kind = kind

    @cached_property
    def parse_float(self) -> Callable[[str], float] | None:
        """How to read the numbers of JSON that is to be validated."""
        return long_numbers.parse_float if "'type': 'decimal'" in self._schema else None

    @cached_property
    def of_rows(self) -> "Model | None":
        """`Row`, if this is `list[Row]`."""
        return Model(*get_args(self.kind)) if get_origin(self.kind) is list else None

    def validate_body(self, response: Response) -> Any:
        """Straight from the bytes, which spares making the plain values first."""
        if self.parse_float:
            return self.validate(response.json(parse_float=self.parse_float), "the body")
        try:
            return self._adapter.validate_json(response.body)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
        if found[0]["type"] == "json_invalid":
            return self.validate(response.json(), "the body")
        raise self._misfit("the body", found)

    def validate(self, value: Any, what: str) -> Any:
        try:
            # As JSON, in which even a strict model takes a string for a date.
            validated = self._adapter.validate_json(to_json(value))
            if self.parse_float and long_numbers.holds_long_number(value):
                # From JSON, pydantic makes a `Decimal` by way of a float.
                return self._adapter.validate_python(value, strict=False)
            return validated
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
        except ValueError:
            raise ResponseError(
                f"{what} cannot be validated: it is too deep, has a lone surrogate, or is not JSON."
            ) from None
        raise self._misfit(what, found)

    def code(self) -> list[Any]:
        """The classes that the type is made of."""
        parts = [self.kind]
        for part in parts:
            parts.extend(get_args(part))
        return [get_origin(part) or part for part in parts]

    @cached_property
    def _schema(self) -> str:
        return repr(self._adapter.core_schema)

    def _misfit(self, what: str, found: list[ErrorDetails]) -> ResponseError:
        more = f"; and {len(found) - _SHOWN:,} more" if len(found) > _SHOWN else ""
        problems = "; ".join(map(self._problem, found[:_SHOWN]))
        return ResponseError(f"{what} does not fit the model: {problems}{more}.")

    def _problem(self, error: ErrorDetails) -> str:
        # A key that the model does not name is the body's, and so may be a message's details.
        steps = (s if isinstance(s, int) or repr(s) in self._schema else "*" for s in error["loc"])
        kind, why = error["type"], error["msg"]
        if kind in _STOCK and kind.endswith("_parsing"):
            why = why.partition(",")[0]  # What was expected comes before the details.
        elif kind not in _STOCK or {"error", "tag"} & set(error.get("ctx", ())):
            why = kind.replace("_", " ")
        return f"{'.'.join(map(str, steps))}: {why}".removeprefix(": ")
