"""Binds a run's parameters to the DAG's signature, and converts the annotated ones."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, get_origin, get_type_hints

from flowkit.model import iterators
from flowkit.model.checks import complaints
from flowkit.model.errors import DefinitionError, ParamError
from flowkit.model.parameters import Parameters
from flowkit.model.values import LAZY, USED_UP, collected

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Signature:
    def __init__(self, name: str, body: Callable[..., Any] | None) -> None:
        self._name = name
        self._body = body
        self.parameters = Parameters.of(body) if body else Parameters((), (), {})
        if self.parameters.var_args or self.parameters.positional_only:
            raise DefinitionError(
                f"{name}: a DAG's parameters are kept by name, so it takes no *args and no "
                "positional-only ones. Take a list instead."
            )
        for parameter, default in self.parameters.defaults.items():
            if type(default).__module__ == "pydantic.fields":
                raise DefinitionError(
                    f"{name}: a Field goes in the annotation, as in "
                    f"{parameter}: Annotated[int, Field(gt=0)] = 1."
                )

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        bound: Mapping[str, Any],
        *,
        copy: bool = True,
    ) -> dict[str, Any]:
        """Parameters in `bound` were converted before, and are not converted again."""
        parameters = self.parameters
        if not (args or kwargs or bound or parameters.names):
            return {}
        try:
            missing = parameters.unbound(len(args), [*kwargs, *bound])
        except TypeError as problem:
            raise ParamError(f"{self._name} {problem}.") from None
        if missing and not parameters.wrapped:
            raise ParamError(f"{self._name} needs {' and '.join(map(repr, missing))}.")
        given = {**dict(zip(parameters.positional, args, strict=False)), **kwargs}
        # A replay traces the body again, with the same parameters.
        for name, value in given.items():
            if type(value) in LAZY and not _is_iterator(self._hints.get(name)):
                given[name] = self._listed(name, value, copy)
        names = (name for name in parameters.names if name not in missing)
        params = {**dict.fromkeys(names), **parameters.defaults, **bound, **given}
        problems: list[str] = []
        for name, adapter in self._adapters.items():
            if name in missing:
                continue  # Its decorator supplies it.
            if params[name] is None and parameters.defaults.get(name, ...) is None:
                continue  # As in `limit: int = None`.
            if name in given:
                params[name], found = _convert(adapter, name, given[name])
                problems += found
            elif name not in bound:
                # As in `day: date = "2027-01-01"`. A default that does not fit is left alone.
                params[name] = _convert(adapter, name, params[name])[0]
        if problems:
            raise ParamError(f"{self._name} was given bad parameters:\n  " + "\n  ".join(problems))
        return params

    def schemas(self) -> dict[str, dict[str, Any]]:
        """Each parameter's JSON Schema. It is empty if nothing is known of its type."""
        from pydantic import PydanticUserError

        schemas: dict[str, dict[str, Any]] = {name: {} for name in self.parameters.names}
        for name, default in self.parameters.defaults.items():
            if isinstance(default, bool):
                schemas[name] = {"type": "boolean"}
        for name, adapter in self._adapters.items():
            with suppress(PydanticUserError):
                schemas[name] = adapter.json_schema()
        return schemas

    def _listed(self, name: str, lazy: Any, copy: bool) -> list[Any]:
        if iterators.used_up(lazy):
            raise ParamError(f"{self._name} was given a lazy value for {name!r} that {USED_UP}.")
        return collected(lazy, bool, copy=copy)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        body: Any = inspect.unwrap(getattr(self._body, "func", self._body)) if self._body else None
        if callable(body) and not inspect.isroutine(body):  # Its own annotations are its fields'.
            body = inspect.unwrap(body.__call__)
        hints: dict[str, Any] = {}
        for name, annotation in getattr(body, "__annotations__", {}).items():
            if name in self.parameters.names:
                holder = SimpleNamespace(__annotations__={name: annotation})
                with suppress(NameError):  # A name imported only for type checking.
                    hints |= get_type_hints(holder, body.__globals__, include_extras=True)
        return hints

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        hints = ((name, hint) for name, hint in self._hints.items() if not _is_iterator(hint))
        return {name: adapter for name, hint in hints if (adapter := _adapter(hint))}


def _is_iterator(hint: Any) -> bool:
    """Such a parameter stays as it is given, for a stream to read lazily."""
    return (get_origin(hint) or hint) in (Iterator, Generator)


def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter  # Slow, and often unneeded.
    from pydantic_core import SchemaError

    for config in (None, ConfigDict(arbitrary_types_allowed=True)):
        try:
            if config is None or not isinstance(hint, type):
                return TypeAdapter(hint, config=config)
        except (PydanticUserError, SchemaError):
            continue
    return None  # A class that pydantic knows nothing of passes through.


def _convert(adapter: TypeAdapter[Any], name: str, value: Any) -> tuple[Any, list[str]]:
    """The converted value, or what is wrong with it."""
    from pydantic import ValidationError

    try:
        converted = adapter.validate_python(value)
        # For an Iterable, pydantic gives one that can be read only once.
        return list(converted) if type(converted).__name__ == "ValidatorIterator" else converted, []
    except ValidationError as error:
        return value, complaints(name, error)
