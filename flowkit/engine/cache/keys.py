"""The keys of one node's calls."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain
from typing import Any

from flowkit.engine.attempts.port import Port
from flowkit.engine.cache import files
from flowkit.engine.cache.files import NO_FILES, Files
from flowkit.engine.cache.values import Values
from flowkit.model.arguments import Ref, fill
from flowkit.model.cache import NotCacheable
from flowkit.model.graph import Call
from flowkit.model.policies import Cache
from flowkit.model.values import ABSENT
from flowkit.replay.fingerprints.dependencies import Dependencies, DependencyReader
from flowkit.replay.fingerprints.owners import PYTHON_VERSION
from flowkit.scheduler.job import Job

_FORMAT = "1"
"""Goes up whenever equal calls could get other digests, or unequal ones the same."""
_MOST_FILES_BY_NAME = 16
_MOST_NAMED = 3
_PATIENCE, _QUICK_SECONDS = 20, 0.001

Inputs = dict[str, Dependencies]


@dataclass(slots=True)
class CallKey:
    key: str
    name: str
    """The same for the same node or item of the same DAG, whatever has been edited."""
    shared: Inputs
    own: Inputs
    files: tuple[Files, Files]
    """Those of `shared`, and of `own`."""


class Pace:
    """How often to look at what many calls share.

    A quick look is taken for each call, and a slow one for a twentieth of the time.
    """

    def __init__(self) -> None:
        self._began = self._due_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, error: object, *_: object) -> None:
        if not error and (took := time.monotonic() - self._began) > _QUICK_SECONDS:
            self._due_at = self._began + _PATIENCE * took


class NodeKeys:
    """What all the calls of a node share is read once, unless they turn out to change it.

    Args:
        after: The keys of the nodes that it follows without taking their values.
    """

    def __init__(
        self,
        port: Port,
        call: Call,
        policy: Cache,
        values: Values,
        salt: bytes,
        after: Mapping[str, str],
    ) -> None:
        self._port = port
        self._call = call
        self._policy = policy
        self._values = values
        self._salt = salt
        self._after = after
        self._has_many = bool(call.expand or call.stage)
        self._lock = threading.Lock()
        self._shared: Inputs | None = None
        self._is_steady = True
        self._shared_files, self._pace = NO_FILES, Pace()

    def of(self, job: Job) -> CallKey:
        """Raises `NotCacheable` if there is any doubt."""
        with self._lock:
            if (shared := self._shared) is None or not self._is_steady:
                shared = self._shared = self._read_shared(self._values.reader(self._policy.ignore))
        own = self._read_own(job, shared) if self._has_many else {}
        for each in (*shared.values(), *own.values()):
            if each.doubt:
                raise NotCacheable(each.doubt)
        apart = (each.parts[""] for each in own.values())
        return self._key(self._hashed(self._port.pipeline.id, self._call.id, *apart), shared, own)

    def again(self, before: CallKey) -> CallKey:
        """With its files as they are after the call."""
        return self._key(before.name, before.shared, before.own)

    def read_again(self) -> Inputs:
        """What its calls share, as it is now."""
        return self._read_shared(DependencyReader(self._values.own, self._policy.ignore))

    def check_unchanged(self, call: CallKey, now: Inputs) -> None:
        """Raises `NotCacheable` if what the call shared is no longer as its key says."""
        if _digests(call.shared) != _digests(now):
            self._is_steady = False
            raise NotCacheable(f"{what_changed(_parts(call.shared), _parts(now))} while it ran")

    def _key(self, name: str, shared: Inputs, own: Inputs) -> CallKey:
        if not self._has_many or self._pace.is_due():
            with self._pace:
                common = self._shared_files = self._files(shared, self._policy.files)
        else:
            common = self._shared_files
        apart = self._files(own, ())
        digests = _digests(shared | own)
        if not self._call.task.parameters.var_kwargs:
            digests.sort()
        words = [*chain.from_iterable(digests), *sorted([common.digest, apart.digest])]
        key = self._hashed(_FORMAT, PYTHON_VERSION, *words)
        return CallKey(key, name, shared, own, (common, apart))

    def _files(self, inputs: Inputs, globs: Sequence[str]) -> Files:
        paths = files.matching(globs) if globs else []
        for each in inputs.values():
            if each.paths or each.texts:
                paths += files.named_by(each)
        wanted = (path for path in paths if path not in self._policy.ignore)
        return files.read(wanted, self._port.journal.location) if paths else NO_FILES

    def _hashed(self, *words: str) -> str:
        data = "\0".join(words).encode(errors="surrogatepass")
        return blake2b(data, digest_size=16, key=self._salt).hexdigest()

    def _read_shared(self, reader: DependencyReader) -> Inputs:
        call, policy = self._call, self._policy
        inputs = {
            f"its {name}": reader.read(f"its {name}", value)
            for name, value in {**call.task.cache_inputs(), "version": policy.version}.items()
            if name not in policy.ignore and value is not None
        }
        inputs |= {f"node {id}": Dependencies(key, {"": key}) for id, key in self._after.items()}
        # A `reduce` is given its initial value only once.
        args = () if call.stage and call.stage.kind == "reduce" else call.args
        for name, template in self._named(args, call.kwargs):
            label = f"argument {name}"
            is_whole = type(template) is Ref and not template.path
            if is_whole and self._port.flow.kept(template.node) is not ABSENT:
                inputs[label] = self._values.of_node(template.node, label, reader)
                continue
            value = fill(template, self._port.lookup, ABSENT)
            value = call.task.parameters.defaults.get(name) if value is ABSENT else value
            inputs[label] = reader.read(label, value)
        return inputs | self._environment(inputs, reader) if _reads_environment(inputs) else inputs

    def _read_own(self, job: Job, shared: Inputs) -> Inputs:
        args, kwargs = self._port.arguments(job)
        reader = self._values.reader(self._policy.ignore)
        if self._call.expand:
            named = self._named((), self._port.source_of(job).own(job.item))
        else:
            named = (it for it in self._named(args, kwargs) if f"argument {it[0]}" not in shared)
        own = {f"argument {name}": reader.read(f"argument {name}", it) for name, it in named}
        if _reads_environment(inputs := shared | own):
            own |= {n: it for n, it in self._environment(inputs, reader).items() if n not in shared}
        return own

    def _environment(self, inputs: Inputs, reader: DependencyReader) -> Inputs:
        """Any of their texts may be the name that is looked up, as in `env("MODE")`."""
        defined = set(os.environ).difference(self._policy.ignore)
        named = sorted(name for each in inputs.values() for name in defined & each.texts)
        return {f"environment variable {n}": reader.read(n, os.environ.get(n)) for n in named}

    def _named(self, args: Any, kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        name_at = self._call.task.parameters.name_at
        named = [(name_at(at) or f"#{at + 1}", value) for at, value in enumerate(args)]
        return (pair for pair in (*named, *kwargs.items()) if pair[0] not in self._policy.ignore)

    def parts(self, call: CallKey) -> dict[str, str]:
        """What a later miss is compared with."""
        parts = {"the version of Python": PYTHON_VERSION} | _parts(call.shared | call.own)
        for found in call.files:
            if len(found.states) > _MOST_FILES_BY_NAME:
                parts[f"a file like {min(found.states)}"] = found.digest
            else:
                parts |= {f"file {path}": state for path, state in found.states.items()}
        secrets = self._port.recorder.secrets
        secrets.catch_up()
        return {secrets.mask(name): self._hashed(digest)[:8] for name, digest in parts.items()}


def _reads_environment(inputs: Inputs) -> bool:
    return any(each.reads_environment for each in inputs.values())


def _parts(inputs: Inputs) -> dict[str, str]:
    parts: dict[str, str] = {}
    for label, each in inputs.items():
        for name, digest in each.parts.items():
            parts[name or label] = parts.get(name or label, "") + digest
    return parts


def _digests(inputs: Inputs) -> list[tuple[str, str]]:
    return [(label, each.digest) for label, each in inputs.items()]


def what_changed(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    changed = [name for name, digest in now.items() if before.get(name, digest) != digest]
    if not (names := changed or sorted(before.keys() ^ now.keys())):
        return "its entry is gone, or its code changed"
    more = len(names) - _MOST_NAMED
    names = [*names[:_MOST_NAMED], *([f"{more:,} more"] if more > 0 else [])]
    return f"{' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))} changed"
