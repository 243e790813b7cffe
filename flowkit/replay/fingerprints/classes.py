"""What counts of one of the user's classes."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType
from typing import Any

from flowkit.replay.fingerprints.bindings import vars_of
from flowkit.replay.fingerprints.owners import PYTHON, Ownership, library_of
from flowkit.replay.fingerprints.source import text_of

_FIELD_OPTIONS = (
    "annotation", "default", "default_factory", "validation_alias", "serialization_alias",
    "exclude", "metadata",
)  # fmt: skip
_HOOKS = ("field_validators", "field_serializers", "model_validators", "model_serializers")
_MAKERS = ("__init__", "__post_init__")


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """Libraries add members that differ between versions, so only those written count."""
    is_enum = issubclass(cls, Enum)
    for name, member in list(vars(cls).items()):
        is_special = name[:1] == "_" == name[-1] or name in ("_is_protocol", "_abc_impl")
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if type(function) is FunctionType:
            if not is_special or _is_written(function):
                yield name, function
        elif type(member) is property or not (is_special or is_enum):
            yield name, member


def named_by_method(function: Any, instance: Any, own: Ownership) -> dict[str, Any]:
    """What a method names of its object, so that fixing one method spares the others."""
    if type(function) is BuiltinFunctionType:  # Such as `rates.get`.
        return {"self": instance}
    members: dict[str, Any] = {}
    for cls in (instance if issubclass(type(instance), type) else type(instance)).__mro__:
        if own.has_class(cls):
            members = {**vars(cls), **members}
    named = {name: members[name] for name in _MAKERS if _is_written(members.get(name))}
    todo = [function] if members else []
    for member in todo:
        if type(member) is FunctionType:
            names = [name for name in text_of(member.__code__).names if name not in named]
            found = {name: members[name] for name in names if name in members}
            todo += found.values()
            named |= found | state_of(instance, names)
        elif inner := _within(member):
            todo += [] if any(inner is other for other in todo) else [inner]
    return named


def state_of(instance: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of an object's own attributes and slots that have these names."""
    state, kind = dict(vars_of(instance)), type(instance)
    for name in names:
        if type(getattr(kind, name, None)) is MemberDescriptorType:
            state[name] = getattr(instance, name, None)
    return {name: state[name] for name in names if name in state and name[:2] != "__"}


def _within(member: Any) -> Any:
    if type(member) is property:
        return member.fget
    if type(member) in (staticmethod, classmethod):
        return member.__func__
    attributes = vars_of(member)
    return attributes.get("__wrapped__") or attributes.get("func")


def declaration_of(cls: type) -> Any:
    """Its bases and its fields."""
    declared = vars(cls)
    fields = declared.get("__pydantic_fields__") or declared.get("__dataclass_fields__") or {}
    members: Mapping[str, Enum] = cls.__members__ if issubclass(cls, Enum) else {}
    decorators = declared.get("__pydantic_decorators__")
    return [
        cls.__bases__,
        list(_annotations(cls).items()),
        [[getattr(field, key, None) for key in _FIELD_OPTIONS] for field in fields.values()],
        [(name, member.value) for name, member in members.items()],
        declared.get("model_config"),
        {
            name: (getattr(hook.info, "fields", None), hook.info.mode)
            for kind in (_HOOKS if decorators else ())
            for name, hook in getattr(decorators, kind).items()
        },
    ]


def _annotations(cls: type) -> Mapping[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)
    return vars(cls).get("__annotations__") or {}


def _is_written(function: Any) -> bool:
    """False for a special method that the compiler, a dataclass or a named tuple generates."""
    code = getattr(function, "__code__", None)
    if code is None or library_of(code.co_filename) == PYTHON:
        return False
    return not ("__create_fn__" in code.co_qualname or code.co_name in ("<lambda>", "__annotate__"))
