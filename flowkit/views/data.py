"""Runs, letters and states as plain data, for the runs API and `--json`. Nothing is unpickled."""

from __future__ import annotations

import math
from datetime import date
from typing import TYPE_CHECKING, Any

from flowkit.model.errors import Problem
from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Header
from flowkit.model.noderun import Attempt, NodeRun, moment
from flowkit.model.record import RunRecord
from flowkit.model.report import dead_letter
from flowkit.model.status import COMPLETED
from flowkit.model.values import ABSENT, Unsaved, ValueRef
from flowkit.model.waits import Wait
from flowkit.views.text import preview

if TYPE_CHECKING:
    from flowkit.replay.plan import ReplayPlan
    from flowkit.store.state.values import StoredState

Data = dict[str, Any]

_ITEMS_LISTED = 100
_DEEPEST = 50


def run_summary(header: Header) -> Data:
    """What a list of runs says of each."""
    return {
        "id": header.id,
        "dag_id": header.dag_id,
        "status": header.status.value,
        "ok": header.status.ok,
        "trigger": header.trigger,
        "logical_time": header.logical_time.isoformat(),
        "interval": header.tick and [time.isoformat() for time in header.tick.interval],
        "created_at": _time(header.created_at),
        "started_at": _time(header.started_at),
        "ended_at": _time(header.ended_at),
        "replay_of": header.replay_of,
        "parent": header.parent,
    }


def run_details(run: RunRecord) -> Data:
    """The summary, with the parameters, the nodes, and an error that is no node's."""
    header = run.journal.header()
    nodes = {id: _node(node) for id, node in run.nodes.items()}
    return run_summary(header) | {
        "params": {name: _param(kept) for name, kept in header.params.items()},
        "error": _error(run.error),
        "unset_state": dict(run.unset_state),
        "nodes": nodes,
        "waits": list(map(_wait, run.waits)),
    }


def _wait(wait: Wait) -> Data:
    return {
        "name": wait.name,
        "kind": "signal" if wait.is_signal else "pause",
        "until": _plain(wait.until),
        "shown": _param(wait.shown),
        "schema": wait.schema,
    }


def _node(node: NodeRun) -> Data:
    """A node or an item. Of a node's items or elements, some that did not complete are listed."""
    kept = node.kept
    data = {
        "status": node.status.value,
        "upstream": list(node.info.upstream),
        "started_at": _plain(node.started_at),
        "ended_at": _plain(node.ended_at),
        "preview": None if kept is ABSENT else preview(kept),
        "error": _error(node.error),
        "reason": node.reason,
        "reused": node.reused,
        "in_doubt": node.in_doubt,
        "attempts": list(map(_attempt, node.attempts)),
        "child_run": node.child_id,
    }
    if node.info.signal and (answer := node.answer):
        data["signal"] = {"sender": answer.sender, "sent_at": _time(answer.at)}
    if (node.info.mapped or node.info.stage) and node.item is None:
        others = [item for item in node.lazy_items if item.status is not COMPLETED]
        others.sort(key=lambda item: item.error is None)
        data["item_counts"] = node.counts
        data["items"] = {item.id: _node(item) for item in others[:_ITEMS_LISTED]}
    return data


def letter_data(run: RunRecord) -> Data:
    letter = dead_letter(run)
    return run_summary(run.journal.header()) | {
        "resolved": letter.resolved,
        "summary": letter.summary,
        "in_doubt": list(letter.in_doubt),
    }


def state_data(state: StoredState) -> Data:
    return {
        "dag_id": state.name.dag_id,
        "name": state.name.name,
        "key": state.name.key or None,
        "value": state.viewable(),
        "set_at": _time(state.set_at),
        "set_by": state.set_by,
    }


def plan_data(plan: ReplayPlan) -> Data:
    return {
        "run_id": plan.run_id,
        "steps": [{"node_id": s.node_id, "action": s.action, "why": s.why} for s in plan.steps],
        "problems": list(map(problem_data, plan.problems)),
    }


def problem_data(problem: Problem) -> Data:
    return {"node_id": problem.node_id, "why": problem.why, "choices": list(problem.choices)}


def _attempt(attempt: Attempt) -> Data:
    return {
        "number": attempt.number,
        "page": attempt.page,
        "started_at": _plain(attempt.started_at),
        "ended_at": _plain(attempt.ended_at),
        "error": _error(attempt.error),
        "retry_delay": _plain(attempt.retry_delay),
    }


def _error(error: ErrorRecord | None) -> Data | None:
    if error is None:
        return None
    return {"type": error.type, "message": error.message, "traceback": error.traceback}


def _time(at: float | None) -> str | None:
    return None if at is None else moment(at).isoformat()


def _param(kept: Any) -> Any:
    if isinstance(kept, Unsaved):
        return kept.preview()
    return _plain(kept.viewable() if isinstance(kept, ValueRef) else kept)


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as strict JSON can hold it, with text for whatever it cannot."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, dict) and depth < _DEEPEST:
        return {str(key): _plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple) and depth < _DEEPEST:
        return [_plain(part, depth + 1) for part in value]
    return preview(value)
