"""An attempt that reads a stream's source, on one thread or task from its start to its end."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from types import CoroutineType
from typing import Any

from flowkit.engine.attempts.attempt import Attempt
from flowkit.engine.attempts.context import AttemptLink
from flowkit.engine.attempts.inputs import Arguments
from flowkit.engine.attempts.port import Port
from flowkit.engine.runtime.host import off_loop
from flowkit.engine.runtime.limits import Permit, held_permits
from flowkit.model.errors import NoRetry
from flowkit.model.runner import Runner
from flowkit.model.values import Unsaved, is_withheld
from flowkit.replay.fingerprints.items import RunningDigest
from flowkit.replay.fingerprints.values import digest_of
from flowkit.scheduler import sources
from flowkit.scheduler.events import Paused, SourceCheckpointed, Yielded
from flowkit.scheduler.job import Job


class _SourceLink(AttemptLink):
    """A source's checkpoint stands between two of its elements."""

    _attempt: GeneratorAttempt

    def _kept_checkpoint(self) -> Any:
        return self._attempt._begins_at.value

    def _post_checkpoint(self, kept: Any) -> None:
        attempt = self._attempt
        if attempt.stopped:  # The element before it may not have been sent.
            raise NoRetry(f"{self._job.id} was stopped, so its checkpoint is not saved.")
        if not attempt._to_pass:
            attempt._given.digest = ""
            self._port.events.post(SourceCheckpointed(self._job, kept))


class GeneratorAttempt(Attempt):
    """Its timeout bounds the wait for each element. It first passes over those already sent."""

    _link = _SourceLink

    def __init__(self, port: Port, job: Job, permit: Permit | None, runner: Runner | None) -> None:
        super().__init__(port, job, permit, None)
        stage = port.flow.stages[job]
        assert isinstance(stage, sources.Generator)
        self._stage = stage
        self._begins_at = stage.advanced
        self._yielded = stage.advanced.yielded
        self._to_pass = stage.advanced.since
        self._kept_as = job.task
        if stage.spec.kind == "values" and job.task.save is None:
            # It only takes a value apart, so it stores none that was not to be stored.
            is_private = any(is_withheld(port.flow.kept(node)) for node in job.call.inputs())
            self._kept_as = job.task.with_options({"save": False}) if is_private else job.task
        self._given = RunningDigest()
        """Of all the elements since the last checkpoint."""
        self._resumed: Future[None] | None = None

    # For the driver.

    def pause(self) -> None:
        self.is_paused = True
        self.release_permit()

    def resume(self, permit: Permit | None) -> None:
        self.is_paused, self.permit = False, permit
        self._wake()

    def is_stoppable(self) -> bool:
        return True  # As a rule: it is closed as soon as it yields.

    def _overran(self) -> str:
        return f"{self.job.id} gave no element within its timeout of {self.job.task.timeout:g} s"

    def _interrupt(self) -> None:
        super()._interrupt()
        self._wake()

    def _wake(self) -> None:
        if resumed := self._resumed:
            with suppress(InvalidStateError):
                resumed.set_result(None)

    # On its own thread or task.

    def _arguments(self) -> Arguments:
        given = self.port.arguments(self.job)
        # It does not read the iterators in a list, so they are left for the stages to claim.
        is_list = self._stage.spec.kind == "values" and type(given[0][0]) in (list, tuple)
        return given if is_list else super()._arguments()

    def _copies_arguments(self) -> bool:
        return self._stage.spec.kind != "values" and super()._copies_arguments()

    def _call(self) -> Any:
        if self.stopped:
            return None
        args, kwargs = self._arguments()
        self.begin()
        source = self.job.task.function(*args, **kwargs)
        if isinstance(source, AsyncIterable | CoroutineType):
            return self._read_async(source)
        elements = iter(self._checked(source))
        try:
            for value in elements:
                if not self.stopped:
                    self._send(value)
                if resumed := self._pause_if_full():
                    resumed.result()
                if not self._goes_on():
                    break
        finally:
            if isinstance(elements, Generator):
                elements.close()
        return self._check_passed()

    async def _read_async(self, source: Any) -> None:
        while type(source) is CoroutineType:
            source = await source
        is_async = isinstance(source, AsyncIterable)
        elements = aiter(source) if is_async else _asynchronously(self._checked(source))
        try:
            async for value in elements:
                if self.port.recorder.lease:  # Saving would block the loop.
                    await off_loop(self._send, value)
                elif not self.stopped:
                    self._send(value)
                if resumed := self._pause_if_full():
                    await asyncio.wrap_future(resumed)
                if not self._goes_on():
                    break
        finally:
            if self.stopped:  # A cancellation that is on its way must not cut its clean-up short.
                self._task = None
            if isinstance(elements, AsyncGenerator):
                await elements.aclose()
        self._check_passed()

    def _checked(self, source: Any) -> Iterable[Any]:
        if isinstance(source, set | frozenset):  # Its own order differs in the next process.
            try:
                return sorted(source)
            except TypeError:
                return sorted(source, key=digest_of)
        is_whole = isinstance(source, str | bytes | Mapping) or hasattr(source, "to_numpy")
        if isinstance(source, Iterable) and not (is_whole and getattr(source, "ndim", 0) != 1):
            return source
        what = "None" if source is None else f"a single {type(source).__name__}"
        raise NoRetry(
            f"{self.job.id} cannot make a stream of {what}. Yield the elements one by one, or "
            "give a list or an iterator of them."
        )

    def _send(self, value: Any) -> None:
        if self._timer:
            self._timer.cancel()
        self._given.add(value)
        if self._to_pass:
            self._to_pass -= 1
            if not self._to_pass and self._given.digest != self._begins_at.digest:
                raise self._differs("are not the same")
            return
        kept = self.port.recorder.keep(self._kept_as, value)
        if isinstance(kept, Unsaved) and not kept.on_purpose:
            raise NoRetry(
                f"element {self._yielded:,} of {self.job.id} cannot be stored: {kept.reason}. "
                "Yield plain data, or say save=False."
            )
        if not self.stopped:
            self._yielded += 1
            self.port.events.post(Yielded(self.job, kept, self._given.digest))

    def _pause_if_full(self) -> Future[None] | None:
        if self._yielded < self._stage.allowed or self._to_pass:
            return None
        self._resumed = resumed = Future[None]()
        if self.stopped:
            return None
        self.port.events.post(Paused(self.job))
        return resumed

    def _goes_on(self) -> bool:
        if self.stopped:
            return False
        if self.permit and self.permit not in (held := held_permits.get()):
            held_permits.set((*held[:-1], self.permit))
        self.begin()
        return True

    def _check_passed(self) -> None:
        if self._to_pass and not self.stopped:
            raise self._differs(f"now number only {self._begins_at.since - self._to_pass:,}")

    def _differs(self, how: str) -> NoRetry:
        return NoRetry(
            f"{self.job.id} cannot go on where it stopped: the {self._begins_at.since:,} elements "
            f"that it gave since its start or last checkpoint {how}. Have it yield in a fixed "
            f"order, or start the stream again with rerun=[{self.job.id!r}]."
        )


async def _asynchronously(elements: Iterable[Any]) -> AsyncGenerator[Any]:
    for element in elements:
        yield element
