"""How elements go through one stage of a stream. It starts a call only if the next has room."""

from __future__ import annotations

from collections import deque
from typing import Any

from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Delivered, Expanded, Received
from flowkit.model.stages import SHARED_VALUE_CHANGED
from flowkit.model.status import BLOCKED, CANCELLED, COMPLETED, FAILED, RUNNING, SKIPPED
from flowkit.scheduler.commands import Abandon, Conclude
from flowkit.scheduler.events import Concluded
from flowkit.scheduler.items import summed_up
from flowkit.scheduler.job import Job
from flowkit.scheduler.prior import PriorStage
from flowkit.scheduler.state import RunState

_MOST_ROOM = 1024
"""Even with nothing to hold it back, a source must let the run catch up."""


class Element(Job):
    """One call of a stage."""

    __slots__ = ("input", "stage")

    key: str | None = None
    """In a stage whose calls may not be repeated, it names the input."""
    members: list[Element] | None = None
    """The others of its batch."""
    taken_at = 0.0
    """Since when it has had its place in the stage, also while it waits for a limit."""
    seconds = 0.0

    def __init__(self, stage: Stage, position: int, input: Any) -> None:
        node = stage.node
        Job.__init__(self, node.call, node.rank + 1 + position, node, position)
        self.takes_slot = False
        self.stage = stage
        self.input = input
        """As it is kept."""


class Stage:
    """A `map`, and the base of the other kinds."""

    def __init__(self, node: Job, run: RunState, feed: Stage | None) -> None:
        assert node.call.stage is not None
        self.node = node
        node.takes_slot = False
        self.spec = node.call.stage
        self.consumers: list[Stage] = []
        self.feed = feed
        if feed:
            feed.consumers.append(self)
        self.queue: deque[Element] = deque()
        """The elements that wait for it."""
        self.live: dict[Element, None] = {}
        self.errors: dict[int, ErrorRecord] = {}
        self.closed = False
        """No more elements will come."""
        self.stopped: str | None = None
        """Why it starts no more calls."""
        self._id = node.call.id
        self._run = run
        self._entries = run.entries
        self._prior = (node.prior and node.prior.stage) or PriorStage()
        self._received = self._prior.received
        self._window: deque[Element] = deque()
        """In an ordered stage, those that have started and are not yet delivered."""
        self._capacity = self.spec.buffer
        self._concluding = False
        self._keeps = False

    def open(self) -> None:
        """Begins, or goes on from where an earlier run left it."""
        self.node.status, self.node.since = RUNNING, self._run.now
        self._entries.append(Expanded(self._run.now, self._id, None, ()))
        for position, prior in self._prior.elements.items():
            if prior.status is FAILED:
                assert prior.error is not None
                self.errors[position] = prior.error
            elif not prior.delivered:
                element = Element(self, position, prior.input)
                element.resume(prior)
                element.key = prior.key
                self.queue.append(element)
        self._run.movable[self.node] = None

    def room(self) -> int:
        """For how many more elements all the stages that it feeds have room."""
        room = _MOST_ROOM
        for consumer in self.consumers:
            if (free := consumer._capacity - len(consumer.queue)) < room:
                room = free
        return room

    def under_way(self) -> list[Job]:
        """With none, it only waits for other stages."""
        return [self.node] if self._concluding else list(self.live)

    def receive(self, value: Any) -> None:
        position = self._received
        self._received = position + 1
        self._entries.append(Received(self._run.now, self._id, position, value))
        self.queue.append(Element(self, position, value))
        self._run.movable[self.node] = None

    def advance(self) -> None:
        """Does whatever has become possible."""
        queue, live, spec = self.queue, self.live, self.spec
        if queue and not self.stopped and len(live) < spec.concurrency and self.room() > 0:
            most = spec.concurrency + spec.buffer
            while queue and len(live) < spec.concurrency and len(self._window) < most:
                if (element := self._next()) is None:
                    break
                live[element], element.taken_at = None, self._run.now
                if spec.ordered:
                    self._window.append(element)
                self._start(element)
            if self.feed:
                self._run.movable[self.feed.node] = None
        if self.closed and not live and (self.stopped or not queue) and not self._concluding:
            self._concluding = True
            self._run.commands.append(Conclude(self.node))

    def _next(self) -> Element | None:
        return self.queue.popleft()

    def _start(self, element: Element) -> None:
        if element.is_reused:
            self._run.reuse(element)
        else:
            self._run.ready.push(element)

    def woke(self) -> None:
        """A `Wait` of its node has ended."""
        self._run.ready.push(self.node)

    def ended(self, element: Element) -> None:
        del self.live[element]
        self._run.movable[self.node] = None
        if element.since:
            element.seconds = (self._run.now - element.taken_at) / self.spec.concurrency
        if element.status is FAILED:
            self._failed(element)
        if not self.spec.ordered:
            return self._deliver(element)
        window = self._window
        while window and window[0] not in self.live and _is_settled(window[0]):
            self._deliver(window.popleft())
        return None

    def _failed(self, element: Element) -> None:
        assert element.item is not None and element.error is not None
        self.errors[element.item] = element.error
        self.node.exhausted |= element.exhausted
        if not element.task.continue_on_error:
            self.stop(f"{element.id} failed", after=element.item)

    def _deliver(self, element: Element) -> None:
        status = element.status
        if status is COMPLETED:
            self._send(element)
        elif status is not SKIPPED:
            return
        self._entries.append(
            Delivered(self._run.now, self._id, element.item, status, element.seconds, self._keeps)
        )

    def _send(self, element: Element) -> None:
        for consumer in self.consumers:
            consumer.receive(element.value)

    def stop(self, why: str, after: float = -1) -> None:
        """Has it, and those that feed it, start no later call. Those under way may finish."""
        stage: Stage | None = self
        while stage:
            stage._stop(why, after)
            stage, after = stage.feed, -1

    def _stop(self, why: str, after: float) -> None:
        self.stopped = self.stopped or why
        self._run.movable[self.node] = None
        for element in list(self.live):
            if not (element.attempt or element.status.ended) and (element.item or 0) > after:
                element.status = CANCELLED  # With no entry: it only goes back to waiting.
                del self.live[element]
                self._run.commands.append(Abandon(element))

    def halt(self) -> None:
        self._stop(self._run.halted or "", -1)
        for element in self.live:
            self._run.cancel(element)

    def conclude(self, concluded: Concluded) -> None:
        run, node = self._run, self.node
        error = None
        if self.errors:
            error = summed_up(self._id, self.errors, self._received, "elements")
        if concluded.error:
            run.end(node, FAILED, error=concluded.error, reason=SHARED_VALUE_CHANGED)
        elif error and not node.task.continue_on_error:
            run.end(node, FAILED, error=error)
        elif run.halted:
            run.end(node, CANCELLED, reason=run.halted)
        elif self.stopped or (self.feed and not _is_settled(self.feed.node)):
            run.end(node, BLOCKED, reason=self._why_stopped())
        else:
            run.end(node, FAILED if error else COMPLETED, self._value(concluded), error)

    def _why_stopped(self) -> str:
        stage = self
        while not stage.stopped and stage.node.status is not FAILED and stage.feed:
            stage = stage.feed
        return stage.stopped or f"{stage._id} failed"

    def _value(self, concluded: Concluded) -> Any:
        return None


def _is_settled(job: Job) -> bool:
    """Whether it has ended in a way that lets what comes after it go ahead."""
    status = job.status
    is_tolerated = status is FAILED and job.task.continue_on_error
    return status is COMPLETED or status is SKIPPED or is_tolerated
