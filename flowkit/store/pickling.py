"""Pickles that another process can load, even if their classes come from a script or a notebook.

Stored pickles name `find`, so its place and its signature are part of the store's format.
"""

import io
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache, reduce
from importlib import import_module
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import cloudpickle

from flowkit.model.data import is_secret
from flowkit.model.errors import StoreError

_PYTHON = sys.implementation.cache_tag
_definitions: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()
_classes: WeakValueDictionary[bytes, type] = WeakValueDictionary()
_with_data: WeakSet[Any] = WeakSet()


class Unpicklable(Exception):
    """Its text says why a value cannot be kept."""


class HoldsSecret(Unpicklable):
    """The value holds a `SecretStr` or the like, which no store may."""

    def __str__(self) -> str:
        return "secrets are never stored"


def dump(value: object, file: Any) -> bool:
    """Returns whether the pickle is plain. Raises `Unpicklable`, or the file's `StoreError`."""
    try:
        (pickler := Pickler(file)).dump(value)
    except (HoldsSecret, StoreError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Unpicklable(f"a {type(value).__name__} cannot be pickled ({cause})") from None
    return pickler.is_plain


class Pickler(pickle.Pickler):
    is_plain = True
    """Whether it has met only built-in containers, numbers and text."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)

    def reducer_override(self, obj: Any) -> Any:
        self.is_plain = False
        if isinstance(obj, type | FunctionType):
            return NotImplemented if obj is find else _reduce_definition(obj)
        if is_secret(obj):
            raise HoldsSecret
        return NotImplemented


def _reduce_definition(obj: Any) -> Any:
    module, name = obj.__module__, obj.__qualname__
    home = sys.modules.get(module)
    file = getattr(home, "__file__", None)
    if _named(home, name) is not obj:  # It is local, a lambda, or has since been redefined.
        return find, (None, None, name, _PYTHON, _definition(obj, _whole))
    if module == "__main__":
        spare = _definition(obj, _without_data)
        return find, (module, file and os.path.abspath(file), name, _PYTHON, spare)
    if file and _may_be_script(module, file):  # It is imported now, and may be run next time.
        return find, (module, file, name, _PYTHON, None)
    return NotImplemented


def _definition(obj: Any, dumps: Callable[[Any], bytes | None]) -> bytes | None:
    if definition := _definitions.get(obj):
        return definition
    definition = (pickled := dumps(obj)) and zlib.compress(pickled)
    if definition and isinstance(obj, type):  # A function's closure may change.
        _definitions[obj], _classes[definition] = definition, obj
    return definition


def find(
    module: str | None, file: str | None, name: str, python: str, definition: bytes | None
) -> Any:
    """The class or function as this process knows it, or else as it was when it was saved."""
    for home in _homes(module, file) if module else ():
        if (found := _named(home, name)) is not None:
            return found
    if definition is None or python != _PYTHON:  # Bytecode suits only the Python that made it.
        remedy = f"import {file}" if file else "define it" if module else f"use {python}"
        raise ImportError(f"{name} is not defined here; {remedy} first")
    # Unpickling a class that exists already would overwrite its methods with copies.
    if (found := _classes.get(definition)) is None:
        found = pickle.loads(zlib.decompress(definition))
        if isinstance(found, type):
            _classes[definition] = found
    return found


def _homes(module: str, file: str | None) -> Iterator[ModuleType | None]:
    """The modules that may stand for the one that was saved, likeliest first."""
    known = sys.modules.get(module)
    if not file or getattr(known, "__file__", None) == file:
        yield known
    namesakes = _namesakes(os.path.basename(file), len(sys.modules)) if file else {}
    yield from (sys.modules.get(name) for name, path in namesakes.items() if path == file)
    # The file may have moved, or this may be another machine.
    if module == "__main__":
        yield from map(sys.modules.get, namesakes)
        yield known
    else:
        yield known or (sys.modules["__main__"] if "__main__" in namesakes else None)
        yield import_module(module)


@lru_cache(maxsize=64)
def _namesakes(file_name: str, _modules_loaded: int) -> dict[str, str]:
    """The user's modules that were made from a file of this name, with their paths."""
    return {
        name: os.path.abspath(path)
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and (path := vars(module).get("__file__"))
        and path.endswith(file_name)
        and os.path.basename(path) == file_name
        and _may_be_script(name, path)
    }


def _may_be_script(module: str, file: str) -> bool:
    installed = "site-packages" in file or module.partition(".")[0] in sys.stdlib_module_names
    return module == "__main__" or not installed


def _named(module: ModuleType | None, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def _whole(obj: Any) -> bytes:
    _CodePickler(buffer := io.BytesIO()).dump(obj)
    return buffer.getvalue()


def _without_data(obj: Any) -> bytes | None:
    """A definition for readers that lack the script, unless it would take its variables along."""
    if obj not in _with_data:
        try:
            _CodeOnlyPickler(buffer := io.BytesIO()).dump(obj)
            return buffer.getvalue()
        except Exception:
            _with_data.add(obj)
    return None


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if is_secret(obj):
            raise HoldsSecret
        if isinstance(obj, io.TextIOWrapper):  # cloudpickle would put a StringIO in its place.
            raise TypeError("it uses an open file")
        return super().reducer_override(obj)


class _CodeOnlyPickler(_CodePickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and obj.__module__ == "__main__":
            harmless = type | FunctionType | BuiltinFunctionType | ModuleType | int | float | None
            if not all(isinstance(variable, harmless) for variable in _variables(obj)):
                raise HoldsSecret  # Perhaps: any of them may be a token.
        return super().reducer_override(obj)


def _variables(obj: type | FunctionType) -> Iterator[Any]:
    """What its definition would take along, but for the defaults of fields."""
    if isinstance(obj, FunctionType):
        names = (name for name in _names(obj.__code__) if not name.startswith("__"))
        yield from map(obj.__globals__.get, names)
        if obj.__code__.co_filename != "<string>":  # That is a dataclass's generated method.
            yield from (*(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values())
    elif not issubclass(obj, Enum | tuple):
        fields = {*getattr(obj, "__dataclass_fields__", ()), "model_config", "_abc_impl"}
        for name, value in vars(obj).items():
            if not (name in fields or name.startswith("__") or hasattr(value, "__get__")):
                yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
