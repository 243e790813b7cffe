"""Finds a later run, with equal parameters and ended ok, whose data a replay would overwrite."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from flowkit.engine.recording.journal import LiveJournal
from flowkit.model.errors import FlowkitError
from flowkit.model.journal import Header, Journal
from flowkit.model.values import value_of
from flowkit.replay.fingerprints.values import are_same


def rival_of(run: Journal, params: Mapping[str, Any], later: Iterable[Journal]) -> str | None:
    """The id of the first of the `later` runs that did the same work as a replay of `run` would."""
    ours, by_ticks = run.header(), works_by_ticks(run)
    for other in later:
        theirs = other.header()
        # A run may fail before it reads its tick. The other then shows how much of it counts.
        is_other_work = _tells_apart(run if by_ticks else other, ours, theirs)
        if not is_other_work and have_equal_values(params, theirs.params):
            return theirs.id
    return None


def tell_earlier(runs: Iterable[LiveJournal], ok: LiveJournal) -> list[LiveJournal]:
    """Makes it the rival of those runs in memory whose work it has done since, and returns them."""
    earlier = [run for run in runs if run.began_at < ok.began_at and not run.replayed_by]
    for run in earlier:
        run.rival = run.rival or rival_of(run, run.header().params, [ok])
    return [run for run in earlier if run.rival]


def _tells_apart(reader: Journal, one: Header, other: Header) -> bool:
    """Whether what this run has read of its tick differs between these two."""
    if one.logical_time == other.logical_time:
        return False
    if reader.header().reads_interval and one.tick and other.tick and not reader.reads_time():
        # Runs by hand start at different times, and may still share an interval.
        return one.tick.interval.end != other.tick.interval.end
    return works_by_ticks(reader)


def works_by_ticks(run: Journal) -> bool:
    return run.header().reads_interval or run.reads_time()


def have_equal_values(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """A parameter that only one of them has, or that was not kept, tells nothing."""
    return not any(differs(theirs[name], ours[name]) for name in ours.keys() & theirs.keys())


def differs(one: Any, other: Any) -> bool:
    try:
        return not are_same(value_of(one), value_of(other))
    except FlowkitError:
        return False
