"""The items of a mapped node. Each becomes a job only when the one before it has started."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import Any

from flowkit.model.errors import InputError, ItemsFailed
from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Ended, Expanded, label
from flowkit.model.status import CANCELLED, COMPLETED, FAILED, SKIPPED
from flowkit.model.values import ABSENT, CompositeValue
from flowkit.scheduler.commands import Conclude
from flowkit.scheduler.events import Concluded, ItemsListed
from flowkit.scheduler.job import Job
from flowkit.scheduler.state import RunState


class Items:
    def __init__(self, listed: ItemsListed, run: RunState) -> None:
        self.keys = listed.keys
        self.source = listed.source
        self.values: list[Any] = [ABSENT] * len(listed.keys)
        self.errors: dict[int, ErrorRecord] = {}
        self.live: dict[Job, None] = {}
        self._node = listed.job
        self._priors = listed.priors
        self._run = run
        self._next: Job | None = None
        node, before, journal = self._node.call.id, self._node.prior, run.entries
        if not (before and before.is_recorded and list(before.keys) == list(listed.keys)):
            journal.append(Expanded(run.now, node, None, listed.keys, False, listed.previews))
            journal.extend(listed.carried)
        settled = {at: prior for at, prior in listed.priors.items() if prior.status.ended}
        for position, prior in settled.items():
            self.values[position] = prior.value
            if prior.error:
                self.errors[position] = prior.error
        gaps = set(listed.gaps).difference(settled)
        journal.extend(map(self._without_value, sorted(gaps)))
        self.left = len(self.values) - len(settled) - len(gaps)
        self._todo: Iterator[int] = filterfalse(
            gaps.union(settled).__contains__, range(len(self.values))
        )
        self._offer()
        if not self.live:
            self._end()

    def under_way(self) -> list[Job]:
        return list(self.live) or [self._node]

    def started(self, job: Job) -> None:
        if job is self._next:
            self._offer()

    def ended(self, job: Job) -> None:
        assert job.item is not None
        del self.live[job]
        if job is self._next:
            self._offer()
        if job.status is not CANCELLED:
            self.left -= 1
        self.values[job.item] = job.value
        if job.status is FAILED and job.error:
            self.errors[job.item] = job.error
            self._node.exhausted |= job.exhausted
        if not self.live:
            self._run.work_on(Conclude(self._node))

    def halt(self) -> None:
        self._todo = iter(())
        for job in self.live:
            self._run.cancel(job)

    def conclude(self, concluded: Concluded) -> None:
        run, node = self._run, self._node.call.id
        if error := concluded.error:
            for position in sorted(set(concluded.sharers) - self.errors.keys()):
                self.values[position], self.errors[position] = ABSENT, error
                run.entries.append(Ended(run.now, node, position, FAILED, error=error))
        self._end()

    def _end(self) -> None:
        self.source = None
        run, node, value = self._run, self._node, CompositeValue(self.values)
        if self.left:
            run.end(node, CANCELLED, value, reason=run.halted)
        elif self.errors:
            run.end(node, FAILED, value, summed_up(node.id, self.errors, len(self.values), "items"))
        else:
            run.end(node, COMPLETED, value)

    def _without_value(self, position: int) -> Ended:
        call, now = self._node.call, self._run.now
        if call.setups:
            return Ended(now, call.id, position, SKIPPED, reason="its setup did not complete")
        name = " or ".join(
            repr(name) for name in call.expand or () if name in call.task.needs_values
        )
        error = InputError(f"{name} needs a value, and its item has none")
        self.errors[position] = record = ErrorRecord.of(error)
        return Ended(now, call.id, position, FAILED, error=record)

    def _offer(self) -> None:
        self._next = None
        if (position := next(self._todo, None)) is None:
            return
        node = self._node
        job = self._next = Job(node.call, node.rank + 1 + position, node, position)
        if position in self._priors:
            job.resume(self._priors[position])
        self.live[job] = None
        self._run.ready.push(job)


def summed_up(node: str, errors: Mapping[int, ErrorRecord], count: int, unit: str) -> ErrorRecord:
    """The error of a node, from those of its items or elements."""
    first = min(errors)
    error = ItemsFailed(
        f"{len(errors):,} of {count:,} {unit} failed. "
        f"The first is {label(node, first)}, with {errors[first]}"
    )
    error.__cause__ = errors[first].exception
    return ErrorRecord.of(error)
