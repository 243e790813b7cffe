"""Finds the run that a replay continues, in a store or in this process's memory."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

from flowkit.engine import failed_runs
from flowkit.engine.recording.journal import LiveJournal
from flowkit.model.errors import ReplayError, UnknownRun
from flowkit.model.journal import Journal
from flowkit.model.pipeline import Pipeline

if TYPE_CHECKING:
    from flowkit.store.database import Database

_IN_MEMORY = (
    "this process. It keeps only a DAG's latest failure, and a large one for only "
    f"{failed_runs.KEEP_LARGE_SECONDS // 60} minutes. To keep runs, hold them or give it a store"
)
_lock = threading.Lock()
_in_memory: WeakValueDictionary[str, LiveJournal] = WeakValueDictionary()
_earlier_ids: WeakKeyDictionary[LiveJournal, tuple[str, ...]] = WeakKeyDictionary()


def register(journal: LiveJournal, before: Journal | None) -> None:
    """Makes a run with no store findable by id, and the only replay of the one before it."""
    journal.began_at = journal.header().created_at
    if isinstance(before, LiveJournal):
        journal.began_at, journal.rival = before.began_at, before.rival
        with _lock:
            if before.replayed_by:
                raise ReplayError(f"A replay of run {before.header().id} has just begun.")
            before.replayed_by = journal
            # The id in an old error message should work for as long as the newest replay is kept.
            ids = _earlier_ids[journal] = (*_earlier_ids.pop(before, ()), before.header().id)
            _in_memory.update(dict.fromkeys(ids, journal))
    _in_memory[journal.header().id] = journal


def find(pipeline: Pipeline, run: Journal | str | None, database: Database | None) -> Journal:
    """The newest run in the line of replays of the one that the user means."""
    found: Journal | None
    if isinstance(run, Journal):
        found = run
    elif run is None and database:
        found = database.latest(pipeline.id, pipeline.source)
    elif run is None:
        found = failed_runs.latest(pipeline.id, pipeline.source)
    elif (found := _in_memory.get(run)) is None and database:
        try:
            found = database.journal(run)
        except UnknownRun as error:
            raise ReplayError(str(error)) from None
    if found is None:
        what = f"There is no run {run!r}" if run else f"{pipeline.id} has no run to replay"
        where = database.location if database else _IN_MEMORY
        raise ReplayError(f"{what} in {where}.")
    header = found.header()
    if header.parent:
        raise ReplayError(f"Run {header.id} is a child. Replay its parent, {header.parent}.")
    if header.dag_id != pipeline.id:
        raise ReplayError(f"Run {header.id} is of {header.dag_id}, not of {pipeline.id}.")
    return newest(found)


def last_of_line(journal: Journal) -> Journal:
    if database := database_holding(journal):
        journal = database.newest(journal.header().id)
    while isinstance(journal, LiveJournal) and journal.replayed_by:
        journal = journal.replayed_by
    return journal


def newest(journal: Journal) -> Journal:
    """The last of its line, which must have ended."""
    if journal.unended:
        return journal
    journal = last_of_line(journal)
    if not (header := journal.header()).status.ended:
        raise ReplayError(f"Run {header.id} is still {header.status}. Wait for it, or cancel it.")
    return journal


def database_holding(journal: Journal) -> Database | None:
    return getattr(journal, "database", None)
