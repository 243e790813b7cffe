"""With no store, tells the runs that are under way when a later one does their work and ends ok.

Should one of them then fail, its replay must know, and nothing keeps a run that ended ok.
"""

from __future__ import annotations

import os
import threading
from collections import OrderedDict, defaultdict

from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.rivals import tell_earlier
from flowkit.model.values import peek
from flowkit.replay.fingerprints.values import digest_of


class _UnderWay:
    """One DAG's runs. A run's parameters are read once, and only if runs end out of order."""

    def __init__(self) -> None:
        self.unread: OrderedDict[LiveJournal, None] = OrderedDict()
        self.digests: dict[LiveJournal, str] = {}
        self.alike: dict[str, set[LiveJournal]] = defaultdict(set)

    def remove(self, run: LiveJournal) -> None:
        self.unread.pop(run, None)
        if digest := self.digests.pop(run, None):
            self.alike[digest].discard(run)
            if not self.alike[digest]:
                del self.alike[digest]

    def overtaken_by(self, ok: LiveJournal) -> None:
        while self.unread and next(iter(self.unread)).began_at < ok.began_at:
            run = self.unread.popitem(last=False)[0]
            self.digests[run] = _digest(run)
            self.alike[self.digests[run]].add(run)
        if self.digests:
            for run in tell_earlier(self.alike.get(_digest(ok), ()), ok):
                self.remove(run)


_lock = threading.RLock()
_by_dag: dict[tuple[str, str | None], _UnderWay] = defaultdict(_UnderWay)


def enter(run: LiveJournal) -> None:
    header = run.header()
    with _lock:
        unread = _by_dag[header.dag_id, header.source].unread
        unread[run] = None
        if header.replay_of:  # It is as old as the run that it continues.
            unread.move_to_end(run, last=False)


def leave(run: LiveJournal) -> None:
    header = run.header()
    with _lock:
        others = _by_dag[header.dag_id, header.source]
        others.remove(run)
        if not (others.unread or others.digests):
            del _by_dag[header.dag_id, header.source]
        elif header.status.ok:
            others.overtaken_by(run)


def _digest(run: LiveJournal) -> str:
    return digest_of({name: peek(kept) for name, kept in run.header().params.items()})


def _forget() -> None:
    """A forked child has none of these runs, nor the thread that may have held the lock."""
    global _lock
    _lock = threading.RLock()
    _by_dag.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
