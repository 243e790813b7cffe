"""What the engine does for a stream's stages, beyond making ordinary attempts."""

from __future__ import annotations

from typing import Any

from flowkit.engine.attempts.attempt import Attempt
from flowkit.engine.attempts.generator import GeneratorAttempt
from flowkit.model.arguments import as_items
from flowkit.model.errors import InputError
from flowkit.model.failure import ErrorRecord
from flowkit.model.values import CompositeValue, is_withheld, peek
from flowkit.replay.fingerprints.items import ItemDigester
from flowkit.scheduler.events import Identified, Refused, Returned
from flowkit.scheduler.stages import Element


def identify(element: Element) -> Identified | Refused:
    """Performs the `Identify` command."""
    digester = ItemDigester()
    try:
        return Identified(element, digester.of(peek(element.input)), sure=not digester.unseen)
    except Exception as error:
        return Refused(element, ErrorRecord.of(error))


class _BatchAttempt(Attempt):
    """It only regroups values that nobody can change, so it copies nothing."""

    job: Element

    def _call(self) -> Any:
        return self._kept(peek(self.job.input))

    def _kept(self, value: Any) -> Any:
        return self.port.recorder.keep_unchanging(value, save=not is_withheld(self.job.input))

    def _returned(self, value: Any) -> None:
        self._report(None if self.stopped else Returned(self.job, value))


class _FlattenAttempt(_BatchAttempt):
    def _call(self) -> Any:
        try:
            parts = as_items(peek(self.job.input))
        except TypeError as problem:
            raise InputError(f"{self.job.id} cannot flatten {problem}") from None
        return CompositeValue(list(map(self._kept, parts)))


ATTEMPTS: dict[str, type[Attempt]] = {
    "generator": GeneratorAttempt,
    "values": GeneratorAttempt,
    "batch": _BatchAttempt,
    "flatten": _FlattenAttempt,
}
"""By kind of stage, where it is not an ordinary one."""
