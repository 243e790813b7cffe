"""A mapped node's items: their arguments, and the keys by which a replay knows them."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flowkit.engine.attempts.inputs import Arguments, arguments
from flowkit.engine.attempts.port import Port
from flowkit.model.arguments import Lookup, Nested, Ref, as_items, fill, refs_in
from flowkit.model.errors import InputError
from flowkit.model.failure import ErrorRecord
from flowkit.model.graph import Call
from flowkit.model.previews import preview_of_arguments
from flowkit.model.secrets import Secrets
from flowkit.model.sharing import Sharing
from flowkit.model.task import Task
from flowkit.model.values import ABSENT, CompositeValue, Packed, Snapshot, ValueRef, is_withheld
from flowkit.replay.fingerprints.items import keys_of
from flowkit.scheduler.events import ItemsListed, Refused
from flowkit.scheduler.job import Job

MAX_ITEMS = 50_000_000
_IN_MEMORY = (Snapshot, Packed)


def list_items(port: Port, job: Job) -> ItemsListed | Refused:
    """Performs the `Expand` command."""
    kept, recorder, prior = port.flow.kept, port.recorder, job.prior
    try:
        expansion = Expansion(job.call, port.lookup)
        job.task.check_items(expansion.keywords())
        keys = ItemKeys(expansion, recorder.secrets if _may_show(port, job) else None)
        # Keys that wait hold on to the source, which may be meant to leave memory.
        sources = map(kept, job.call.inputs())
        leaves = any(isinstance(it, ValueRef) and type(it) not in _IN_MEMORY for it in sources)
        if leaves or recorder.lease or prior or not (recorder.save and job.task.idempotent):
            keys.all()
        if prior:
            prior.admit(keys)
        priors, now = prior.matching(keys) if prior else {}, port.clock.now()
        carried = [e for at, each in priors.items() for e in each.entries(now, job.call.id, at)]
        return ItemsListed(
            job, keys, expansion, priors, carried, expansion.gaps(kept), _Previews(keys)
        )
    except Exception as error:
        return Refused(job, ErrorRecord.of(error))


def _may_show(port: Port, job: Job) -> bool:
    """A request's or a command's arguments may hold credentials, so they are never recorded."""
    task, sources = job.task, map(port.flow.kept, job.call.inputs())
    saves = port.recorder.save if task.save is None else task.save
    return saves and (type(task) is Task or task.is_child) and not any(map(is_withheld, sources))


class Expansion:
    """The arguments of each item of a mapped node. A product is never built in full."""

    def __init__(self, call: Call, lookup: Lookup) -> None:
        self._call = call
        self._fixed = arguments(call, lookup)
        self._sources: dict[str | None, Sequence[Any]] = {}
        for name, template in (call.expand or {}).items():
            try:
                self._sources[name] = as_items(fill(template, lookup))
            except TypeError as problem:
                raise InputError(f"{call.id} cannot expand over {problem}") from None
        self._first = next(iter(self._sources.items()))
        self.count = math.prod(map(len, self._sources.values()))
        if self.count > MAX_ITEMS:
            raise InputError(f"{call.id} has {self.count:,} items; the limit is {MAX_ITEMS:,}")
        self.sharing = Sharing(self.count)

    def _positions(self, item: int) -> dict[str | None, int]:
        positions = {}
        for name, source in reversed(self._sources.items()):
            item, positions[name] = divmod(item, len(source))
        return positions

    def given(self) -> list[Any]:
        """All that any item gets."""
        return [self._fixed, *self._sources.values()]

    def own(self, item: int) -> dict[Any, Any]:
        """The keyword arguments that set this item apart."""
        if len(self._sources) > 1:
            at = self._positions(item)
            return {name: source[at[name]] for name, source in self._sources.items()}
        name, source = self._first
        return source[item] if name is None else {name: source[item]}

    def arguments(self, item: int) -> Arguments:
        args, kwargs = self._fixed
        own = self.own(item)
        if None in self._sources:
            self._check(own)
        return args, {**kwargs, **own}

    def keywords(self) -> Iterator[Mapping[str, Any]]:
        """Those of each item. One that is no dict fails by itself, when it starts."""
        for own in map(self.own, range(self.count)):
            if isinstance(own, Mapping):
                yield {**self._fixed[1], **own}

    def _check(self, own: object) -> None:
        name = self._call.task.name
        if not isinstance(own, Mapping):
            raise InputError(f"{name}.expand_kwargs needs dicts, not a {type(own).__name__}")
        args, kwargs = self._fixed
        try:
            missing = self._call.task.parameters.unbound(len(args), [*kwargs, *own])
        except TypeError as problem:
            raise InputError(f"{name} {problem}") from None
        if missing:
            raise InputError(f"{name} needs {missing[0]!r}, which this item's dict lacks")

    def gaps(self, kept: Lookup) -> list[int]:
        """The items that lack a value which the node cannot do without, or that has no setup."""
        call = self._call
        gaps = {
            name: found
            for name, source in (call.expand or {}).items()
            if name in call.task.needs_values
            or any(ref.node in (call.setups or ()) for ref in refs_in(source))
            if (found := _gaps(source, kept))
        }
        items = range(self.count if gaps else 0)
        return [at for at in items if any(self._positions(at)[name] in gaps[name] for name in gaps)]


def _gaps(template: Any, kept: Lookup) -> set[int]:
    if type(template) is Nested:
        return {
            position
            for position, element in enumerate(template.container)
            if any(kept(ref.node) is ABSENT for ref in refs_in(element))
        }
    if type(template) is Ref and not template.path:
        source = kept(template.node)
        if isinstance(source, CompositeValue) and not source.flatten:
            return {position for position, part in enumerate(source.parts) if part is ABSENT}
    return set()


class ItemKeys(Sequence[str]):
    """A key for each item, from its arguments. A run in memory seldom needs them, so they wait."""

    def __init__(self, expansion: Expansion, secrets: Secrets | None = None) -> None:
        """With `secrets` to mask, `all` makes the items' `previews` too."""
        self.previews: list[str] = []
        self._secrets = secrets
        self._expansion: Expansion | None = copy.copy(expansion)
        self._expansion.sharing = Sharing()  # The keys outlive the node; its copies must not.
        self._count = expansion.count
        self._keys: list[str] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self.all()[index]

    def all(self) -> list[str]:
        with self._lock:
            if expansion := self._expansion:
                self._keys = keys_of(map(expansion.own, range(self._count)))
                if (secrets := self._secrets) is not None:
                    secrets.find(expansion.given())  # No item has been handed its own yet.
                    items = map(expansion.own, range(self._count))
                    self.previews = [preview_of_arguments(own, secrets) for own in items]
                self._expansion = None
        return self._keys


class _Previews(Sequence[str]):
    def __init__(self, keys: ItemKeys) -> None:
        self._keys = keys

    def __len__(self) -> int:
        return len(self._all())

    def __getitem__(self, index: Any) -> Any:
        return self._all()[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def _all(self) -> list[str]:
        self._keys.all()
        return self._keys.previews
