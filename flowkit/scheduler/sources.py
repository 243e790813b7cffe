"""The stages at which a stream begins."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flowkit.model.journal import Advanced
from flowkit.model.status import BLOCKED, CANCELLED
from flowkit.model.values import ABSENT
from flowkit.scheduler.events import PageReturned, Yielded
from flowkit.scheduler.job import Job
from flowkit.scheduler.stages import Element, Stage


class Pages(Stage):
    """A paginated node. Each page is an element, whose input is the checkpoint before it."""

    def open(self) -> None:
        super().open()
        self.closed = True
        if not self._received:
            self.receive(ABSENT)

    def _start(self, element: Element) -> None:
        element.checkpoint = element.input
        super()._start(element)

    def turned(self, element: Element, page: PageReturned) -> None:
        element.rows = page.count
        if not page.last:
            self.receive(page.checkpoint)

    def _send(self, element: Element) -> None:
        if element.rows or (element.prior and element.prior.value is element.value):
            super()._send(element)


class Generator(Stage):
    """Its node has ordinary attempts. One pauses, and holds no limit, while there is no room."""

    allowed = 0
    """Up to how many elements in all it may yield for now."""
    _is_paused = True

    def open(self) -> None:
        self.advanced = self._prior.advanced or Advanced(self._run.now, self._id, None, ABSENT)
        self._run.movable[self.node] = None

    def advance(self) -> None:
        run, node = self._run, self.node
        if node.status.ended:
            return None
        if self.stopped:
            status = CANCELLED if run.halted else BLOCKED
            return run.abandon(node, status, run.halted or self.stopped)
        room = self.room()
        self.allowed = self.advanced.yielded + room
        # Not for each place that comes free, since to wake its thread costs more than a call.
        if self._is_paused and room > 0 and all(map(_is_running_low, self.consumers)):
            self._is_paused = False
            run.ready.push(node)
        return None

    def under_way(self) -> list[Job]:
        return [] if self._is_paused else [self.node]

    def paused(self) -> None:
        self._run.vacate(self.node)
        self._is_paused = self.node.polling = True
        self._run.movable[self.node] = None

    def yielded(self, event: Yielded) -> None:
        if self.node.attempt > 1:  # As with pages, only failures in a row use up its attempts.
            self.node.attempt, self.node.delays = 1, None
        was = self.advanced
        self.advanced = advanced = Advanced(
            self._run.now, self._id, None, was.value, was.yielded + 1, was.since + 1, event.digest
        )
        self._entries.append(advanced)
        for consumer in self.consumers:
            consumer.receive(event.value)

    def checkpointed(self, value: Any) -> None:
        self.advanced = replace(self.advanced, at=self._run.now, value=value, since=0, digest="")
        self._entries.append(self.advanced)


def _is_running_low(stage: Stage) -> bool:
    return stage.spec.kind == "batch" or 2 * len(stage.queue) <= stage.spec.buffer
