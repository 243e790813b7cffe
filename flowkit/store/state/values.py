"""The values of states: how they are encoded, listed, and set by hand."""

import io
import pickle
import sys
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date, datetime
from decimal import Decimal
from hashlib import blake2b
from typing import Any
from uuid import UUID

from sqlalchemy import Row, select

from flowkit.model.checks import checked, suggest
from flowkit.model.errors import ParamError, StoreError
from flowkit.model.previews import preview
from flowkit.model.state import StateName, checked_name
from flowkit.store.codec.exact_json import from_json, to_exact_json, to_json
from flowkit.store.database import Database
from flowkit.store.schema import states

_PICKLE = pickle.PROTO
_PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


@dataclass(frozen=True, slots=True)
class Encoded:
    """The fields are columns of `states`."""

    value: bytes
    preview: str
    kind: str


@dataclass(frozen=True, slots=True)
class StoredState:
    """What can be shown of a state without unpickling it."""

    name: StateName
    data: bytes | None
    """`None` if it is not set, so that a run gets its `initial`."""
    preview: str | None
    kind: str | None
    set_at: float | None
    set_by: str | None
    """A run's id; `None` if it was set by hand."""

    def viewable(self) -> Any:
        return (
            decode(self.data) if self.data and not self.data.startswith(_PICKLE) else self.preview
        )


def id_of(name: StateName) -> str:
    """A digest, since an index takes only short keys."""
    return blake2b(to_json(name), digest_size=16).hexdigest()


def encode(name: StateName, value: Any) -> Encoded:
    """As JSON where that is exact, else as a pickle. Raises `ParamError` if it cannot be kept."""
    if (data := to_exact_json(value, sys.maxsize)) is None:
        from flowkit.store import pickling  # Its imports are slow.

        try:
            pickling.dump(value, file := io.BytesIO())
        except pickling.HoldsSecret:
            raise ParamError(
                f"The state {name} cannot hold a secret, which no store may."
            ) from None
        except pickling.Unpicklable as why:
            raise ParamError(f"The state {name} needs plain data: {why}.") from None
        data = file.getvalue()
    return Encoded(data, preview(value), type(value).__name__)


def decode(data: bytes) -> Any:
    try:
        return pickle.loads(data) if data.startswith(_PICKLE) else from_json(data)
    except Exception as error:
        raise StoreError(
            f"A state's value cannot be loaded ({type(error).__name__}: {error}). "
            "Set it again, or reset it, with `flowkit state`."
        ) from error


def listed(
    database: Database, dag_id: str | None = None, key: str | None = None
) -> list[StoredState]:
    """Those that have been set, or that a run has used."""
    given = {"dag_id": dag_id, "key": key}
    query = select(states).filter_by(**{k: v for k, v in given.items() if v is not None})
    rows = database.read(query.where(states.c.name != ""))
    return sorted(map(_stored, rows), key=lambda state: state.name)


def find(database: Database, name: StateName) -> StoredState | None:
    return next(map(_stored, database.read(select(states).filter_by(id=id_of(name)))), None)


def assign(database: Database, name: StateName, value: Any) -> None:
    """Sets it by hand, or with `None` resets it. A run that has read it then sets nothing."""
    changes: dict[str, Any] = dict.fromkeys(("value", "preview", "set_at", "set_by", "user"))
    if value is not None:
        changes.update(asdict(encode(name, value)), set_at=time.time())
    row = database.insert(states).values(id=id_of(name), **name._asdict(), **changes)
    moved = {**changes, "version": states.c.version + 1}
    database.write(row.on_conflict_do_update(index_elements=["id"], set_=moved), sync=True)


def set_state(database: Database, name: StateName, value: Any) -> StoredState:
    """From JSON. It keeps the type that the state has, so that the DAG can still compare it."""
    try:
        checked_name(name.name)
    except ValueError as error:
        raise ParamError(f"A state's name is {error}.") from None
    if value is None:
        raise ParamError("A state cannot be set to null. Reset it instead.")
    old = find(database, name)
    assign(database, name, _as_kind(old, value) if old else value)
    return require(database, name)


def reset_state(database: Database, name: StateName) -> StoredState:
    require(database, name)
    assign(database, name, None)
    return require(database, name)


def require(database: Database, name: StateName) -> StoredState:
    if name.name and (state := find(database, name)):
        return state
    known = [str(state.name) for state in listed(database, name.dag_id)]
    raise ParamError(f"{name.dag_id} has no state {name}. {suggest(str(name), known)}".rstrip())


class StateValues(MutableMapping[str, Any]):
    """Those of one DAG and key that are set, by name. Each use goes to the store."""

    def __init__(self, database: Database, dag_id: str, key: str) -> None:
        self._database, self._dag_id, self._key = database, dag_id, key

    def __repr__(self) -> str:
        return repr(dict(self))

    def __getitem__(self, name: str) -> Any:
        found = find(self._database, StateName(self._dag_id, name, self._key))
        if found is None or found.data is None:
            raise KeyError(name)
        return decode(found.data)

    def __setitem__(self, name: str, value: Any) -> None:
        checked("state", "name", name, checked_name)
        assign(self._database, StateName(self._dag_id, name, self._key), value)

    def __delitem__(self, name: str) -> None:
        if name not in list(self):
            raise KeyError(name)
        self[name] = None

    def __iter__(self) -> Iterator[str]:
        found = listed(self._database, self._dag_id, self._key)
        return iter([state.name.name for state in found if state.data])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _as_kind(old: StoredState, value: Any) -> Any:
    if not (parse := _PARSERS.get(old.kind or "")):
        return value
    new = None
    if isinstance(value, str | int | float):
        with suppress(ValueError, ArithmeticError):
            new = parse(str(value))
    if new is None:
        raise ParamError(
            f"The state {old.name} is of type {old.kind}, and {value!r} is not. "
            "To change its type, set it from Python."
        )
    if type(new) is datetime and new.tzinfo is None and old.data:
        # A time with no zone could not be compared with those that the DAG has.
        new = new.replace(tzinfo=getattr(decode(old.data), "tzinfo", None))
    return new


def _stored(row: Row[Any]) -> StoredState:
    name = StateName(row.dag_id, row.name, row.key)
    return StoredState(name, row.value, row.preview, row.kind, row.set_at, row.set_by)
