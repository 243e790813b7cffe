"""What a node does to its inputs reaches nobody else. This is all that the engine calls for that.

`snapshot` takes a value as a node returns it, and `Inputs` hands values to one call of a node.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from flowkit.model import iterators
from flowkit.model.copying import LARGE, Copier, is_flat_row
from flowkit.model.data import is_secret
from flowkit.model.errors import InputError, NoRetry
from flowkit.model.kinds import ITERATOR, OPAQUE, walk
from flowkit.model.secrets import Secrets
from flowkit.model.sharing import Sharing
from flowkit.model.values import Snapshot, peek

_NEVER_TEXT = frozenset({type(None), bool, int, float})
_TOO_DEEP = "has tuples nested too deep to be copied. Use lists, or say copy=False"


def snapshot(value: Any, secrets: Secrets, copy: bool) -> Any:
    """The value in the form in which a run keeps it: itself, if nothing in it can change."""
    if type(value) not in OPAQUE and copy:
        if is_flat_row(value):
            return Snapshot(value.copy(), secrets)
        copier = Copier()
        try:
            data = copier.copy(value)
        except RecursionError:
            raise NoRetry(f"the value {_TOO_DEEP}") from None
        if copier.noted:
            secrets.add(copier.noted)
        if data is not value:
            return Snapshot(data, secrets)
    if type(value) not in _NEVER_TEXT and (secrets.spellings or secrets.unread):
        return Snapshot(value, secrets, live=value)  # For its preview.
    return value


def needs_isolation(arguments: tuple[Collection[Any], dict[str, Any]]) -> bool:
    """Whether there is any work for `Inputs`. Most calls have none, and pay only for this."""
    args, kwargs = arguments
    for value in args:
        if type(value) not in OPAQUE:
            return True
    return bool(kwargs) and not OPAQUE.issuperset(map(type, kwargs.values()))


class Inputs:
    """The arguments of one call: copies of its data, and the iterators that it alone may read."""

    __slots__ = ("_copier", "_iterators", "_reader", "_secrets", "_sharing", "_upstream")

    def __init__(
        self,
        reader: iterators.Reader,
        upstream: Collection[str],
        secrets: Secrets,
        sharing: Sharing,
        copier: Copier | None,
    ) -> None:
        """With no `copier`, data passes by reference."""
        self._reader = reader
        self._upstream = upstream
        self._secrets = secrets
        self._sharing = sharing
        self._copier = copier
        self._iterators: list[tuple[str, Any]] = []

    def take(self, name: str | None, value: Any) -> Any:
        """What the function gets for this argument. Raises `InputError` if it may not have it."""
        if type(value) in OPAQUE:
            return value
        label = label_of(name)
        if self._copier is None:
            noted = self._sharing.noted_in(label, value)
        else:
            value, noted = self._copy(label, value, self._copier)
        if noted:
            self._secrets.add(noted)
            for iterator in noted:
                if not is_secret(iterator):
                    self._claim(label, iterator)
        return value

    def _copy(self, label: str, value: Any, copier: Copier) -> tuple[Any, list[Any]]:
        if self._sharing.changed:
            raise InputError(change_of(self._sharing.changed))
        copier.cost, copier.large, copier.noted = 0, [], []
        try:
            result = copier.copy(value)
        except RecursionError:
            raise InputError(f"{label} {_TOO_DEEP}") from None
        if copier.cost >= LARGE and not any(map(iterators.can_be_spent, copier.noted)):
            parts = [part for part in copier.large if part[0] is not value]
            self._sharing.copied(label, [*parts, (value, copier.cost)])
        return result, copier.noted

    def _claim(self, label: str, iterator: Any) -> None:
        if first := iterators.claim(iterator, self._reader, self._upstream):
            raise InputError(
                f"{label} is or holds an iterator that has gone to {first.name}, so "
                f"{self._reader.name} might get only the rest. Give it a list, or what it needs "
                "to open its own. For a replay, make the iterator anew, or rerun the node that did."
            )
        self._iterators.append((label, iterator))

    def spent(self, *, in_use: bool = False) -> str | None:
        """Names an argument of which another attempt might get only the rest."""
        spent = (label for label, it in self._iterators if iterators.is_spent(it, in_use=in_use))
        return next(spent, None)

    def close(self, node: str | None = None, kept: Any = None, *, is_run: bool = False) -> None:
        """Says that the call has ended, and what this node returned if it did.

        If it `is_run`, the nodes within it may have passed on iterators of their own.
        """
        self._reader.active = False
        if node and (self._iterators or is_run):
            iterators.pass_on(_iterators_in(peek(kept)), self._reader, node)


def label_of(parameter: str | None) -> str:
    return repr(parameter) if parameter else "an argument"


def change_of(label: str) -> str:
    return (
        f"an item changed {label}, which is so large that the items share one copy of it. "
        "Copy what you change inside the node, or say copy=False if all are meant to see it."
    )


def _iterators_in(value: Any) -> Iterator[Any]:
    return (part for kind, group in walk(value) if kind is ITERATOR for part in group)
