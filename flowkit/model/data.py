"""What counts as a record or a secret, for everything that looks into users' values.

All is decided by type, because `isinstance` would wake a lazy proxy, or fail on a dead one.
"""

import dataclasses
import sys
from collections.abc import Mapping
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar

T = TypeVar("T")
SCALARS: frozenset[type] = frozenset({int, float, str, bytes, bool, type(None)})


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields of a dataclass, an attrs object, a pydantic model or a `SimpleNamespace`.

    Anything else gives `None`. A field that was never set is left out, and so is any attribute
    that is no field, such as a cached property.
    """
    kind: type = type(value)
    if (names := field_names(kind)) is None:
        return None
    if issubclass(kind, SimpleNamespace):
        return dict(vars(value))
    fields = {}
    for name in names:
        try:
            fields[name] = object.__getattribute__(value, name)
        except AttributeError:
            continue
    if hasattr(kind, "__pydantic_fields_set__"):
        fields.update(getattr(value, "model_extra", None) or ())
    return fields


@lru_cache(maxsize=1024)
def field_names(kind: Any, *, shown: bool = False) -> tuple[str, ...] | None:
    """The fields that a record's class declares; with `shown`, only those that its `repr` has."""
    if dataclasses.is_dataclass(kind):
        declared: Any = {field.name: field for field in dataclasses.fields(kind)}
    elif hasattr(kind, "__attrs_attrs__"):
        declared = {field.name: field for field in kind.__attrs_attrs__}
    elif hasattr(kind, "__pydantic_fields_set__"):
        declared = kind.model_fields
    else:
        return () if issubclass(kind, SimpleNamespace) else None
    return tuple(name for name, field in declared.items() if field.repr or not shown)


def attributes_of(value: object) -> dict[str, Any]:
    """All that any object holds, fields or not, read without running any of its code."""
    kind: type = type(value)
    attributes = dict(dict_of(value) or ())
    for slot in slots_of(kind):
        try:
            attributes[slot.__name__] = slot.__get__(value)
        except AttributeError:
            continue
    return attributes


def dict_of(value: object) -> dict[str, Any] | None:
    """An object's own `__dict__`, if it has one."""
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None


@lru_cache(maxsize=1024)
def slots_of(kind: Any) -> tuple[MemberDescriptorType, ...]:
    return tuple(
        slot
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType and name not in ("__dict__", "__weakref__")
    )


def by_class_name(table: Mapping[tuple[str, str], T], kind: type) -> T | None:
    """The entry of its nearest class, by package and name, so that no library is imported."""
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next(filter(None, map(table.get, names)), None)


def is_secret(value: object) -> bool:
    """Whether it is pydantic's `SecretStr`, `SecretBytes` or `Secret`."""
    kind: type = type(value)
    return is_secret_type(kind)


@lru_cache(maxsize=1024)
def is_secret_type(kind: type) -> bool:
    return issubclass(kind, secret_types())


def secret_types() -> tuple[Any, ...]:
    types = sys.modules.get("pydantic.types")  # Slow to import, and no secret exists until it is.
    names = ("SecretStr", "SecretBytes", "Secret") if types else ()
    return tuple(getattr(types, name, ()) for name in names)
