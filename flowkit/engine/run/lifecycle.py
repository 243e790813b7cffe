"""How a run's journal begins and ends, in memory or in its store."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from flowkit.engine import failed_runs, intervals, overlaps, resume
from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.run_request import RunRequest, Waking
from flowkit.model.errors import StoreError
from flowkit.model.journal import NodeInfo
from flowkit.model.secrets import current_secrets
from flowkit.model.status import RunStatus
from flowkit.replay.fingerprints.notes import NoteTaker

if TYPE_CHECKING:
    from flowkit.store.runs.lease import Lease


def journal_for(request: RunRequest) -> LiveJournal:
    before, save = request.before, request.pipeline.save
    taker = NoteTaker(request.graph, before.notes() if before else None, request.readings)
    taker.notes.save = request.save if save is None else save
    taker.notes.reads_time = request.header.reads_time
    journal = LiveJournal(request.header, request.graph, request.database, taker)
    journal.body = request.pipeline.body
    if waking := request.waking:
        journal.log += [*waking.entries, *waking.new]
    elif request.plan:
        journal.log.extend(request.plan.entries(request.header.created_at))
    if isinstance(before, LiveJournal):
        journal.children.update(before.children)
    return journal


def begin(request: RunRequest, journal: LiveJournal) -> Lease | None:
    """Makes the run known. With a store, it is this process's while the lease is open."""
    taker = journal.note_taker
    if request.database is None:
        taker.start_in_memory(request.pipeline.body, request.header.params)
        resume.register(journal, request.before)
        if not request.header.parent:
            overlaps.enter(journal)
        return None
    unseen = taker.start()
    if (secrets := request.context.get(current_secrets)) is not None:
        secrets.add(unseen)
    intervals.record_reads(request)
    if request.waking and request.lease:
        if not request.error:  # To fail it with no graph would lose what it has done.
            shape = _shape_on_waking(journal, request.waking)
            request.lease.describe(shape, request.graph.output, request.waking.new, taker.notes)
        return request.lease
    start = journal.fingerprints(), request.graph.output, journal.log, taker.notes
    if request.lease:
        request.lease.describe(*start)
        return request.lease
    lease = request.database.begin(request.header, *start)
    if request.allow_stale:
        from flowkit.store.state import turns  # SQLAlchemy is slow to import.

        with suppress(StoreError):  # The run then asks again, at its turn.
            turns.allow_stale(request.database, request.header.id)
    return lease


def _shape_on_waking(journal: LiveJournal, waking: Waking) -> Mapping[str, NodeInfo]:
    shape = journal.fingerprints()
    for node, old in waking.finished.items():
        new = shape[node]
        new.code, new.arguments, new.sources = old.code, old.arguments, old.sources
    return shape


def reserve(request: RunRequest) -> Lease:
    """Stores a durable run as queued. It is opened later, with this as its `lease`."""
    request.check_plan()
    lease = begin(request, journal_for(request))
    assert lease is not None
    return lease


def note_end_in_memory(journal: LiveJournal) -> None:
    """What is quick enough to be done for every run, as it ends."""
    if journal.database is None:
        header = journal.header()
        if header.status is RunStatus.COMPLETED or header.parent:
            journal.note_taker.put_off()
        if header.status.ok and not header.parent:
            overlaps.leave(journal)
            failed_runs.supersede(journal)


def note_end(journal: LiveJournal, lease: Lease | None) -> None:
    """Notes the variables as the run leaves them, now, before the user edits anything."""
    header = journal.header()
    if lease:
        had_read_time = journal.note_taker.notes.reads_time
        journal.note_taker.end()  # It may only have been let go.
        notes = journal.notes()
        if notes.end or notes.reads_time != had_read_time:
            with suppress(StoreError):  # Without them, a replay only asks more.
                lease.note(notes)
    elif not (journal.database or header.parent or header.status is RunStatus.COMPLETED):
        journal.seal()
        failed_runs.remember(journal)
        overlaps.leave(journal)  # Only now, so that no rival falls between the two.
