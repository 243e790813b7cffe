"""What a store keeps, as users read and manage it: runs, dead letters, states and the cache."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, MutableMapping
from typing import TYPE_CHECKING, Any

from flowkit.authoring.run import Run
from flowkit.engine.api import IN_PROCESS
from flowkit.model import checks
from flowkit.model.cache import CacheStorage
from flowkit.model.checks import Duration, checked, instance_of, optional, several
from flowkit.model.options import DagOptions, HasLocation
from flowkit.model.pipeline import Pipeline
from flowkit.model.record import DeadLetter
from flowkit.model.report import dead_letter
from flowkit.model.state import Key, key_text
from flowkit.model.status import RunStatus
from flowkit.store.backends import locations

if TYPE_CHECKING:
    from flowkit.authoring.dag import DAG
    from flowkit.store.database import Database


class Store(HasLocation):
    """A folder or a PostgreSQL database of runs. It may be given as a DAG's `store`.

    A value of 64 KiB or more leaves memory when its consumers are done, and is loaded again on
    demand. Reading `run.params`, `run.output` or `run[id]` may unpickle.

    A class is stored by name. One from a script is found again whether that file is later run or
    imported, and one from a notebook once its cell has run. A process that lacks it gets a saved
    copy, if it runs the same version of Python. No copy is saved of a class that uses variables of
    its script, since one may be a token. A lambda, or a class defined within a function, is stored
    whole, with the variables that it uses.

    A folder that was new or empty is made private, and gets a `.gitignore`. A node's `os.chdir`
    does not move it.

    On PostgreSQL a process uses two connections, however many runs it has. One holds its lock and
    carries its commits, so a process that loses it can commit nothing more: its runs are `crashed`,
    and its later runs connect again. A machine that vanishes is noticed in about half a minute. The
    end of a run survives a crash of the server. A URL with no password takes that of
    `FLOWKIT_STORE`, if that is otherwise the same URL.

    Args:
        location: A folder or a `postgresql://` URL; by default `FLOWKIT_STORE`, else `.flowkit`.
        create: False makes a missing store a `StoreError`, where it would otherwise be set up.
    """

    def __init__(
        self, location: str | os.PathLike[str] | Store | None = None, *, create: bool = True
    ) -> None:
        if location is None:
            location = locations.default()
        given = checks.checked_options("Store", DagOptions, {"store": location})["store"]
        self._place = locations.parse(given)
        self._create = create
        self.location = given if self._place.is_url else self._place.shown
        """What reopens it, from any working folder. A URL has its password."""
        self._database()

    def __repr__(self) -> str:
        return f"Store({self._place.shown!r})"

    def _database(self) -> Database:
        from flowkit.store.opening import open_database  # SQLAlchemy is slow to import.

        return open_database(self.location, create=self._create)

    def runs(
        self,
        dag: str | DAG | None = None,
        status: str | Iterable[str] | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """Runs, newest first: of one DAG, with one of some statuses, or all. Children are left out.

        Only their headers are read until more is asked for.
        """
        if isinstance(status, Iterable) and not isinstance(status, str):
            status = list(status)
        statuses = checked("runs", "status", status, optional(several(checks.one_of(*RunStatus))))
        dag_id, limit = _dag_id("runs", dag), _limit("runs", limit)
        return [Run(journal) for journal in self._database().runs(dag_id, statuses, limit)]

    def get(self, run_id: str) -> Run:
        """The run with this id, or the only one whose id begins so.

        Raises:
            UnknownRun: There is none, or there are several.
        """
        checked("get", "run_id", run_id, instance_of(str, "text, such as run.id"))
        return Run(self._database().journal(run_id))

    def dead_letters(
        self, dag: str | DAG | None = None, limit: int | None = None, *, resolved: bool = False
    ) -> list[DeadLetter]:
        """The open letters of runs that were exhausted, failed, timed out or crashed, newest first.

        With `resolved`, also those whose run has been replayed to an ok end, or dismissed.
        """
        dag_id, limit = _dag_id("dead_letters", dag), _limit("dead_letters", limit)
        found = self._database().letters(dag_id, limit, resolved=resolved)
        return [dead_letter(Run(journal)) for journal in found]

    def dismiss(self, letter: DeadLetter | Run | str) -> None:
        """Resolves a dead letter, given as itself, its run or its run's id, without a replay."""
        run_id = letter.id if isinstance(letter, Run) else getattr(letter, "run_id", letter)
        text = instance_of(str, "a dead letter, a run or a run's id")
        self._database().dismiss(checked("dismiss", "letter", run_id, text))

    @property
    def cache(self) -> CacheContents:
        """Its cache's `entries`, `size` and `limit`, and `clear()`."""
        return CacheContents(self._database().cache)

    def state(self, dag: str | DAG, key: Key | None = None) -> MutableMapping[str, Any]:
        """The values of a DAG's states, by name. Assign to set one, and use `del` to reset it.

        A run that has read a state which is then changed here sets nothing.
        """
        from flowkit.store.state.values import StateValues  # SQLAlchemy is slow to import.

        dag_id = checked("state", "dag", _dag_id("state", dag), instance_of(str, "a DAG or its id"))
        return StateValues(self._database(), dag_id, checked("state", "key", key, key_text))

    def prune(self, older_than: Duration) -> int:
        """Removes the runs that ended longer ago than this, with their values, and counts them.

        States stay, and so does whatever a kept replay still uses.

        So do the runs that have not ended, their children, and the replays of a run that stays.
        """
        from flowkit.store.prune import prune  # SQLAlchemy is slow to import.

        age = checked("prune", "older_than", older_than, checks.finite_seconds)
        return prune(self._database(), time.time() - age)


class CacheContents:
    """The cache of a store, as `Store.cache`, or of this process, as `memory_cache`."""

    def __init__(self, storage: CacheStorage) -> None:
        self._storage = storage

    def __repr__(self) -> str:
        entries, size, limit = self._storage.usage()
        return f"<Cache of {entries:,} entries, {size:,} of {limit:,} bytes>"

    @property
    def entries(self) -> int:
        return self._storage.usage()[0]

    @property
    def size(self) -> int:
        """In bytes."""
        return self._storage.usage()[1]

    @property
    def limit(self) -> int:
        """In bytes. Past it, the entries that were used longest ago go. A store remembers it."""
        return self._storage.usage()[2]

    @limit.setter
    def limit(self, limit: int) -> None:
        most = checked("A cache", "limit", limit, checks.count)
        self._storage.set_limit(min(most, 2**62))

    def clear(self) -> int:
        """Removes all the entries, and counts them. Runs keep their values."""
        return self._storage.clear()


memory_cache = CacheContents(IN_PROCESS)
"""The cache of the runs that have no store."""


def _dag_id(method: str, dag: str | DAG | None) -> str | None:
    dag_id = dag.id if isinstance(dag, Pipeline) else dag
    checked(method, "dag", dag_id, optional(instance_of(str, "a DAG or its id")))
    return dag_id


def _limit(method: str, limit: int | None) -> int | None:
    limit = limit if limit == 0 else checked(method, "limit", limit, optional(checks.count))
    return limit and min(limit, sys.maxsize)
