"""The stages that do more than `map`."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from flowkit.model.journal import Advanced, Delivered, Ended, Keyed, Received
from flowkit.model.status import COMPLETED, FAILED
from flowkit.model.values import ABSENT, CompositeValue
from flowkit.scheduler.commands import Identify, Wait
from flowkit.scheduler.events import Concluded, Identified
from flowkit.scheduler.job import Job
from flowkit.scheduler.sources import Generator, Pages
from flowkit.scheduler.stages import Element, Stage


class Guarded(Stage):
    """A `map` whose calls may not be repeated. Each is known by its input, and its result kept."""

    def open(self) -> None:
        super().open()
        self._keeps = True
        self._spare = dict(self._prior.spare)
        self._unclaimed = sum(prior.has_acted() for prior in self._spare.values())
        self._reused: set[str] = set()
        self._seen = Counter[str]()
        for prior in self._prior.elements.values():
            digest, _, number = (prior.key or ".0").partition(".")
            self._seen[digest] = max(self._seen[digest], int(number) + 1)

    def _start(self, element: Element) -> None:
        if element.key or element.is_reused:
            super()._start(element)
        else:
            self._run.commands.append(Identify(element))

    def identified(self, element: Element, found: Identified) -> None:
        digest = found.digest
        key = f"{digest}.{self._seen[digest]}"
        looks_alike = not found.sure and digest in self._reused
        is_known = key in self._spare and (found.sure or self._spare[key].has_acted())
        if looks_alike or (self._unclaimed and not is_known):
            if refusal := self._prior.refusal_of_new:
                self._run.end(element, FAILED, error=refusal).harmless = True
                return
            self._spare.pop(key, None)
        self._seen[digest] += 1
        element.key = key
        self._entries.append(Keyed(self._run.now, self._id, element.item, key))
        if prior := self._spare.pop(key, None):
            element.resume(prior)
            self._entries += prior.entries(self._run.now, self._id, element.item)
            if prior.has_acted():
                self._unclaimed -= 1
                self._reused.add(digest)
        super()._start(element)


class Flatten(Stage):
    def _send(self, element: Element) -> None:
        for consumer in self.consumers:
            for part in element.value.parts:
                consumer.receive(part)


class Batch(Stage):
    """Its call makes the list, which is thus committed before anything uses it."""

    _due: float | None = None
    _is_timed = False

    def open(self) -> None:
        self._capacity = self.spec.size
        super().open()

    def under_way(self) -> list[Job]:
        return [self.node] if self._is_timed and self.queue else super().under_way()

    def woke(self) -> None:
        self._is_timed = False
        self._run.movable[self.node] = None

    def advance(self) -> None:
        super().advance()
        if self.queue and self.spec.within is not None and not self.stopped:
            now = self._run.now
            self._due = self._due or now + self.spec.within
            if not self._is_timed and now < self._due:
                self._is_timed = True
                self._run.commands.append(Wait(self.node, self._due - now))

    def _next(self) -> Element | None:
        queue, size = self.queue, self.spec.size
        if len(queue) < size and not self.closed and self._run.now < (self._due or math.inf):
            return None
        first, *others = members = [queue.popleft() for _ in range(min(size, len(queue)))]
        first.input, first.members = CompositeValue([each.input for each in members]), others
        self._due = None
        return first

    def _send(self, element: Element) -> None:
        for member in element.members or ():
            self._entries.append(Delivered(self._run.now, self._id, member.item, COMPLETED))
        super()._send(element)


class Reduce(Stage):
    so_far: Any = ABSENT

    def open(self) -> None:
        if self._prior.advanced:
            self.so_far = self._prior.advanced.value
        super().open()

    def _send(self, element: Element) -> None:
        self.so_far = element.value
        self._entries.append(Advanced(self._run.now, self._id, None, element.value))

    def _value(self, concluded: Concluded) -> Any:
        return concluded.initial if self.so_far is ABSENT else self.so_far


class Collect(Stage):
    """It makes no calls: the elements are kept as they come."""

    def open(self) -> None:
        super().open()
        self._parts = [prior.value for prior in self._prior.elements.values()]

    def receive(self, value: Any) -> None:
        now, position = self._run.now, len(self._parts)
        self._parts.append(value)
        self._entries += (
            Received(now, self._id, position),
            Ended(now, self._id, position, COMPLETED, value),
            Delivered(now, self._id, position, COMPLETED, keep=True),
        )

    def _value(self, concluded: Concluded) -> Any:
        return CompositeValue(self._parts)


_KINDS: dict[str, type[Stage]] = {
    "generator": Generator,
    "values": Generator,
    "pages": Pages,
    "map": Stage,
    "flatten": Flatten,
    "batch": Batch,
    "reduce": Reduce,
    "collect": Collect,
}


def kind_of(job: Job) -> type[Stage]:
    call, task = job.call, job.task
    assert call.stage is not None
    if call.stage.kind == "map" and (task.is_child or not task.idempotent or call.is_keyed()):
        return Guarded
    return _KINDS[call.stage.kind]
