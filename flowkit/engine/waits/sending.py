"""Sends a signal to a run, in whichever process that is, or in none."""

from __future__ import annotations

import base64
import getpass
import json
import pickle
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flowkit.engine import resume
from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.runtime.clock import current_clock
from flowkit.engine.waits import answers
from flowkit.engine.waits.tasks import SignalTask
from flowkit.model.checks import suggest
from flowkit.model.errors import NoValue, SignalError
from flowkit.model.graph import Graph
from flowkit.model.journal import Answered, Awaiting, Header, Journal
from flowkit.model.noderun import NodeRun, moment
from flowkit.model.record import RunRecord

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class NeedsCode(SignalError):
    """The value cannot be checked without the DAG's code."""


def send_signal(
    journal: Journal,
    name: str,
    value: Any,
    sender: str | None = None,
    trace: Callable[[Header], Graph] | None = None,
) -> str:
    """Returns the id of the run that has the signal: the newest in the line of replays.

    `trace` gives a run's graph, for when it is still queued or its model cannot be loaded.
    """
    if not isinstance(name, str) or not isinstance(sender, str | None):
        raise SignalError("A signal's name and sender are text.", invalid=True)
    root = resume.last_of_line(journal)
    if isinstance(journal, LiveJournal) and journal.header().id == root.header().id:
        root = journal
    home, inner = _home(RunRecord(root), name)
    graph = home.journal.graph if isinstance(home.journal, LiveJournal) else None
    nodes = home.nodes
    if not (nodes or home.started_at or home.status.ended):
        if trace is None:
            raise NeedsCode(f"Run {home.id} is still queued, so its signals are not yet known.")
        graph = trace(home.journal.header())
        nodes = {id: NodeRun(info, (), False) for id, info in graph.shape().items()}
    node = _node(home, nodes, inner)
    try:
        adapter = _adapter(node, graph)
    except NeedsCode:
        if trace is None or home.journal is not root:
            raise
        adapter = _adapter(node, trace(root.header()))
    text = answers.encode(name, adapter, value)
    awaiting = node.last(Awaiting)
    question = awaiting.question if awaiting else ""
    answer = Answered(0, node.id, None, text, sender or _whoever(), question)
    first = node.answer or home.journal.answers().get((node.id, question))
    if not first:
        _check_open(home, node, name, awaiting)
        first = _keep(home.journal, answer, awaiting.until if awaiting else None)
    if not first:
        raise SignalError(f"It is too late for {name}: its deadline has passed.")
    if _meaning(name, adapter, first.text) != _meaning(name, adapter, text):
        when = moment(first.at).isoformat(timespec="seconds")
        raise SignalError(f"{name} has another answer already, from {first.sender} at {when}.")
    return root.header().id


def _home(run: RunRecord, name: str) -> tuple[RunRecord, str]:
    """The run, perhaps a child, that has the node, and its name there."""
    path, _, inner = name.rpartition("/")
    if not path:
        return run, inner
    try:
        for part in path.split("/"):
            if not (child := run.child(run.node(part))):
                raise SignalError(f"{path} has started no child run, so it takes no signal yet.")
            run = child
    except NoValue as error:
        raise SignalError(str(error), invalid=True) from None
    return run, inner


def _node(run: RunRecord, nodes: Mapping[str, NodeRun], name: str) -> NodeRun:
    signals = {id: node.info.signal["name"] for id, node in nodes.items() if node.info.signal}
    found = [name] if name in signals else [id for id in signals if signals[id] == name]
    if len(found) == 1:
        return nodes[found[0]]
    known = found or [*signals, *(wait.name for wait in run.waits if wait.is_signal)]
    if found:
        text = f"Several signals of run {run.id} are named {name!r}. Say which: {', '.join(found)}."
    else:
        text = f"Run {run.id} has no signal {name!r}. {suggest(name, list(dict.fromkeys(known)))}"
    raise SignalError(text.rstrip(), invalid=True)


def _adapter(node: NodeRun, graph: Graph | None) -> TypeAdapter[Any] | None:
    if (
        graph
        and node.id in graph.calls
        and isinstance(task := graph.calls[node.id].task, SignalTask)
    ):
        return task.adapter
    if (model := (node.info.signal or {}).get("model")) is None:
        return None
    try:
        return answers.adapter_for(pickle.loads(base64.b64decode(model)))
    except Exception as error:
        why = f"cannot be loaded here ({error})" if model else "could not be stored"
        raise NeedsCode(
            f"The model of {node.id} {why}, so the value cannot be checked. Define it at the top "
            "of a module, and import that first."
        ) from None


def _check_open(run: RunRecord, node: NodeRun, name: str, awaiting: Awaiting | None) -> None:
    if node.error and awaiting:
        raise SignalError(f"It is too late for {name}: {node.error}.")
    if run.status.ended:
        raise SignalError(f"Run {run.id} has ended: it is {run.status}.")
    if node.status.ended:
        raise SignalError(f"{name} is not awaited: it is {node.status}.")
    if not awaiting and (node.info.signal or {})["shows"]:
        raise SignalError(f"{name} has something to show first. Answer it once the run waits.")


def _keep(journal: Journal, answer: Answered, deadline: float | None) -> Answered | None:
    """Returns the answer that stands, which may be an earlier one; `None` if it is too late."""
    now = current_clock.get().now
    if database := resume.database_holding(journal):
        return database.send_signal(journal.header().id, answer, deadline, now)
    assert isinstance(journal, LiveJournal)
    answer.at = now()
    is_late = deadline is not None and answer.at >= deadline
    first = journal.own_answers.setdefault(
        (answer.node, answer.question), None if is_late else answer
    )
    if first is answer and (on_answer := journal.on_answer):
        on_answer(answer.node)
    return first


def _meaning(name: str, adapter: TypeAdapter[Any] | None, text: str) -> object:
    """So that neither the order of keys nor a default that is spelled out makes a difference."""
    if adapter:
        with suppress(SignalError):  # The model has changed since.
            return adapter.dump_python(answers.validated(name, adapter, text), mode="json")
    return json.dumps(json.loads(text), sort_keys=True)


def _whoever() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's user may have no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
