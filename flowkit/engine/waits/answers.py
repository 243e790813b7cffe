"""A signal's value on its way to the node: checked, kept as JSON, and taken."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from flowkit.engine.recording.journal import LiveJournal
from flowkit.model.checks import complaints
from flowkit.model.errors import SignalError
from flowkit.model.journal import Answered, Awaiting
from flowkit.model.long_numbers import holds_long_number
from flowkit.model.secrets import Secrets

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MOST_BYTES = 1 << 20


def adapter_for(model: Any) -> TypeAdapter[Any] | None:
    if model is None:
        return None
    from pydantic import TypeAdapter  # Slow to import, and often unneeded.

    return TypeAdapter(model)


def encode(name: str, adapter: TypeAdapter[Any] | None, value: Any) -> str:
    """The value as JSON that the model accepts. No message quotes it."""
    _refuse_secrets(name, value)
    try:
        text = _as_json(value) if adapter else _as_exact_json(value)
    except (TypeError, ValueError, RecursionError):
        what = "JSON or an instance of its model" if adapter else "plain JSON, as it has no model"
        raise SignalError(f"The value for {name} must be {what}.", invalid=True) from None
    if len(text) > MOST_BYTES:
        advice = "Send a reference to the data instead."
        raise SignalError(f"The value for {name} is over 1 MiB. {advice}", invalid=True)
    if adapter:
        _refuse_secrets(name, validated(name, adapter, text))
        if holds_long_number(value):  # From JSON, pydantic makes a `Decimal` by way of a float.
            return _as_json(_fitted(name, partial(adapter.validate_python, value, strict=False)))
    return text


def validated(name: str, adapter: TypeAdapter[Any], text: str) -> Any:
    return _fitted(name, partial(adapter.validate_json, text))


def _fitted(name: str, validate: Callable[[], Any]) -> Any:
    from pydantic import ValidationError

    try:
        return validate()
    except ValidationError as error:
        lines = complaints(name, error)
    raise SignalError("\n  ".join([f"The value does not fit {name}:", *lines]), invalid=True)


def take(journal: LiveJournal, awaiting: Awaiting, *, close: bool) -> Answered | None:
    """The answer, if one has come. With `close`, none can come afterwards."""
    key = awaiting.node, awaiting.question
    if close and journal.database:
        journal.database.close_signal(journal.header().id, *key)
    elif close:
        journal.own_answers.setdefault(key, None)
    return journal.answers().get(key)


def _as_json(value: Any) -> str:
    from pydantic_core import to_json

    return to_json(value, by_alias=True, round_trip=True).decode()


def _as_exact_json(value: Any) -> str:
    text = json.dumps(value, allow_nan=False)
    if json.loads(text) != value:  # Such as keys that are not text.
        raise ValueError
    return text


def _refuse_secrets(name: str, value: Any) -> None:
    (secrets := Secrets()).find(value)
    if secrets:
        text = f"The value for {name} holds a secret, and signals are recorded. Send its name."
        raise SignalError(text, invalid=True)
