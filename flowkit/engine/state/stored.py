"""A durable run's dealings with its states: it waits for its turn, and sets them as it ends."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from flowkit.engine.attempts.port import BrokeDown, Port, StoreLost
from flowkit.engine.run_request import RunRequest
from flowkit.engine.runtime.clock import REAL_CLOCK
from flowkit.engine.state.nodes import Root
from flowkit.engine.state.settings import settings_of
from flowkit.executors import threads
from flowkit.model.errors import StoreError
from flowkit.model.journal import Journal, RunEnded
from flowkit.model.record import RunRecord
from flowkit.model.state import StateName, StateTask
from flowkit.model.values import value_of
from flowkit.replay.fingerprints.values import digest_of
from flowkit.scheduler.events import RunBegan
from flowkit.store.state import turns
from flowkit.store.state.values import Encoded, encode

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from flowkit.store.database import Database

# For each run that is ahead, so that a long line asks the store little more than a short one.
_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 5.0


class StoredStates:
    """Making one raises if a state refuses this run."""

    def __init__(self, request: RunRequest, root: Root, tasks: list[StateTask]) -> None:
        header, database = request.header, root.database
        assert database is not None
        self._database = database
        self._is_root = header.parent is None
        uses = {}
        user = _user(request) if any(not task.key for task in tasks) else None
        for task in reversed(tasks):
            name = StateName(header.dag_id, task.state, task.key)
            uses[name] = turns.Use(encode(name, task.initial), None if task.key else user)
        if user:
            turns.check_users(database, uses)
        if uses and not self._is_root:
            # Two runs of one DAG would else each take some of their children's states, for ever.
            gate = StateName(root.header.dag_id, "", "")
            uses[gate] = turns.Use(encode(gate, None), None)
        inherits = self._is_root and header.replay_of is not None
        self._turn = None
        if uses or inherits:
            self._turn = turns.Turn(database, root.header.id, uses, inherits=inherits)

    def attach(self, port: Port) -> None:
        port.await_turn = self._await_turn
        if self._is_root and (lease := port.recorder.lease):
            lease.along_with_ok_end = partial(_changes, self._database, port.journal)

    def _await_turn(self, port: Port) -> None:
        """The wait holds no thread."""
        if self._turn is None:
            return port.events.post(RunBegan())
        return threads.submit(partial(_try_turn, self._turn, port))


def _try_turn(turn: turns.Turn, port: Port) -> None:
    events = port.events
    try:
        if port.flow.is_over:
            turn.leave()
        elif ahead := turn.take():
            again = partial(threads.submit, partial(_try_turn, turn, port))
            REAL_CLOCK.after(min(ahead * _POLL_SECONDS, _LONGEST_POLL_SECONDS), again)
        else:
            events.post(RunBegan())
    except StoreError as error:
        events.post(StoreLost(error))
    except Exception as error:
        events.post(BrokeDown(error))


def _user(request: RunRequest) -> Mapping[str, Any]:
    source, params = request.header.source, request.arguments or request.header.params
    digests = {name: digest_of(value_of(value)) for name, value in params.items()}
    return {"file": source and os.path.basename(source), "params": digests}


def _changes(
    database: Database, journal: Journal, end: RunEnded
) -> Callable[[Connection], None] | None:
    """What the commit of an ok end must do. That also writes into `end` what it did not set."""
    run = RunRecord(journal)
    if not turns.is_user(database, run.id):
        return None
    values: dict[StateName, Encoded] = {}
    unset: dict[StateName, str] = {}
    clashes = []
    for name, node, why_not in settings_of(run):
        if why_not:
            unset[name] = why_not
        elif values.setdefault(name, new := encode(name, node.value)) != new:
            clashes.append(name)
    unset |= dict.fromkeys(clashes, "two children gave it different values")
    values = {name: value for name, value in values.items() if name not in unset}

    def change(connection: Connection) -> None:
        if values and (why := turns.set_all(connection, run.id, values)):
            unset.update(dict.fromkeys(values, why))
        end.unset_state = {_label(run, name): why for name, why in unset.items()}

    return change


def _label(run: RunRecord, name: StateName) -> str:
    return str(name) if name.dag_id == run.dag_id else f"{name.dag_id}/{name}"
