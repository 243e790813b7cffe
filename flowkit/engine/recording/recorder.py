"""Puts a run's values and journal where they are kept: in memory, in its store, or nowhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from flowkit.model.errors import StoreError
from flowkit.model.isolation import snapshot
from flowkit.model.journal import Checkpointed, Ended, Entry, Logged, LookedUp
from flowkit.model.kinds import OPAQUE
from flowkit.model.secrets import Secrets
from flowkit.model.status import COMPLETED, SKIPPED
from flowkit.model.task import Task
from flowkit.model.values import ABSENT, Packed, Snapshot, Unsaved

if TYPE_CHECKING:
    from flowkit.store.runs.lease import Lease

_SETTLED = (COMPLETED, SKIPPED)


class Recorder:
    def __init__(self, lease: Lease | None, secrets: Secrets, *, save: bool, copy: bool) -> None:
        self.lease = lease
        self.secrets = secrets
        self.save = save
        """The default of the nodes' `save`."""
        self.error: BaseException | None = None
        """Why the store can no longer be written. Nothing is committed once this is set."""
        self.on_error: Callable[[StoreError], object] | None = None
        self.has_checkpoints = False
        self._copy = copy
        self._checkpoints: dict[tuple[str, int | None], Checkpointed] = {}

    def copies(self, task: Task) -> bool:
        return self._copy if task.copy is None else task.copy

    def keep(self, task: Task, value: Any) -> Any:
        """A node's value in the form in which the run keeps it. Any thread may call this."""
        copy = self._copy if task.copy is None else task.copy
        if not (self.save if task.save is None else task.save):
            live = snapshot(value, self.secrets, copy)
            return Unsaved("save=False", on_purpose=True, live=live)
        if not self.lease:
            if copy and task.gives_fresh_data and type(value) in (list, dict):
                try:
                    return Packed(value, self.secrets)
                except ValueError:  # It is nested thousands deep.
                    return Snapshot(value, self.secrets)
            return snapshot(value, self.secrets, copy)
        if not (copy and type(value) in (list, dict, tuple)):
            return self._stored(snapshot(value, self.secrets, copy))
        # Saved first, since what is saved may spare the copy.
        kept = self._stored(Snapshot(value, self.secrets))
        if kept.is_snapshot:
            kept.live = ABSENT
        elif not task.gives_fresh_data:
            kept.live = snapshot(value, self.secrets, copy)
        return kept

    def keep_unchanging(self, value: Any, *, save: bool) -> Any:
        """Like `keep`, for a value that is made of what the run already keeps."""
        needs_guard = self.secrets.spellings or (self._copy and type(value) not in OPAQUE)
        live = Snapshot(value, self.secrets) if needs_guard else value
        return self._stored(live) if save else Unsaved("save=False", on_purpose=True, live=live)

    def keep_checkpoint(self, value: Any) -> Any:
        """Whatever `save` says, since a replay cannot do without it."""
        self.has_checkpoints = True
        return self._stored(value)

    def _stored(self, value: Any) -> Any:
        try:
            return self.lease.save(value) if self.lease else value
        except StoreError as error:
            if on_error := self.on_error:
                on_error(error)
            return value

    def mask(self, entries: Sequence[Entry]) -> None:
        """Takes the run's secrets out of new entries, before they are stored or announced."""
        for entry in entries:
            if error := getattr(entry, "error", None):
                error.mask(self.secrets)
            if type(entry) is Logged:
                entry.message = self.secrets.mask(entry.message)
            elif type(entry) is LookedUp and entry.miss:
                entry.miss = self.secrets.mask(entry.miss)
            elif type(entry) is Ended and entry.reason:
                entry.reason = self.secrets.mask(entry.reason)

    def drop_superseded(self, committed: Sequence[Entry]) -> None:
        """Keeps only a node's latest checkpoint in memory, and none once it cannot be resumed."""
        latest = self._checkpoints
        for entry in committed:
            if type(entry) is Checkpointed or (type(entry) is Ended and entry.status in _SETTLED):
                if earlier := latest.pop((entry.node, entry.item), None):
                    earlier.value = ABSENT
                if type(entry) is Checkpointed:
                    latest[entry.node, entry.item] = entry
