"""The commands that need only a store, such as `runs`, `show`, `state` and `prune`.

They read records, and so need not import the engine or networkx, as `Store` would.
"""

from __future__ import annotations

import json
import re
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from flowkit.cli.outcome import FAILED, Output, Refusal
from flowkit.model.errors import WaitTimeout
from flowkit.model.noderun import moment
from flowkit.model.record import RunRecord
from flowkit.model.report import dead_letter
from flowkit.model.state import StateName
from flowkit.store.backends import locations
from flowkit.store.database import Database
from flowkit.store.opening import open_database
from flowkit.store.prune import prune as prune_runs
from flowkit.store.state import values
from flowkit.views import data
from flowkit.views.text import amount, plain

# Longer than the time that teardowns have.
_CANCEL_SECONDS = 40


def runs(
    dag: str | None, status: str | None, limit: int, store: str | None, output: Output
) -> None:
    found = [journal.header() for journal in _open(store).runs(dag, status, limit)]
    if output.as_json:
        output.data(lambda: list(map(data.run_summary, found)))
    elif found:
        from flowkit.views import terminal

        terminal.show(terminal.run_table(found))
    else:
        output.text("No run matches." if dag or status else "The store has no runs.")


def show(run_id: str, store: str | None, output: Output) -> None:
    run = RunRecord(_open(store).journal(run_id))
    if output.as_json:
        output.data(lambda: data.run_details(run))
    else:
        from flowkit.views import terminal

        terminal.show(terminal.run_summary(run))


def letters(dag: str | None, resolved: bool, limit: int, store: str | None, output: Output) -> None:
    found = list(map(RunRecord, _open(store).letters(dag, limit, resolved=resolved)))
    if output.as_json:
        output.data(lambda: list(map(data.letter_data, found)))
    elif found:
        output.text("\n\n".join(map(_letter_text, found)))
    else:
        output.text("There is no dead letter." if resolved else "No dead letter is open.")


def dismiss(run_id: str, store: str | None, output: Output) -> None:
    database = _open(store)
    run = RunRecord(database.journal(database.dismiss(run_id)))
    output.text(f"The dead letter of run {run.id} is resolved.")
    output.data(lambda: data.letter_data(run))


def cancel(run_id: str, store: str | None, output: Output) -> None:
    from flowkit.authoring.run import Run

    run = Run(_open(store).journal(run_id))
    if run.status.ended:
        raise Refusal(f"Run {run.id} has already ended: it is {run.status}.")
    run.cancel()
    try:
        output.text(f"Run {run.wait(_CANCEL_SECONDS).id} has ended: it is {run.status}.")
    except WaitTimeout as error:
        output.text(f"{error} Its process has been asked to cancel it.")
    output.data(lambda: data.run_summary(run.journal.header()))
    raise click.exceptions.Exit(0 if run.status.ended else FAILED)


def report(run_id: str, path: str | None, store: str | None) -> None:
    from flowkit.views import pages

    run = RunRecord(_open(store).journal(run_id))
    page = pages.report(run).encode(errors="backslashreplace")
    if path == "-":
        sys.stdout.buffer.write(page)
        return
    path = path or re.sub(r"[^\w.]+", "_", run.dag_id[:100]) + f"-{run.id}.html"
    try:
        Path(path).write_bytes(page)
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None
    click.echo(path)


def prune(older_than: timedelta, store: str | None, output: Output) -> None:
    removed = prune_runs(_open(store), time.time() - older_than.total_seconds())
    output.text(f"Removed {amount(removed, 'run')}.")
    output.data(lambda: {"removed": removed})


def cache(clear: bool, limit: int | None, store: str | None, output: Output) -> None:
    from rich.filesize import decimal

    storage = _open(store).cache
    if clear:
        output.text(f"Removed {amount(storage.clear(), 'entry', 'entries')}.")
    if limit:
        storage.set_limit(limit)
    entries, size, limit = storage.usage()
    count = amount(entries, "entry", "entries")
    output.text(f"The cache has {count}: {decimal(size)} of at most {decimal(limit)}.")
    output.data(lambda: {"entries": entries, "size": size, "limit": limit})


def state(
    dag: str | None,
    name: str | None,
    key: str | None,
    value: str | None,
    reset: bool,
    store: str | None,
    output: Output,
) -> None:
    if (reset or value is not None) and not name:
        raise click.UsageError("Say which state: flowkit state DAG NAME.")
    if reset and value is not None:
        raise click.UsageError("Give --set or --reset, not both.")
    database = _open(store)
    which = StateName(dag or "", name or "", key or "")
    if reset:
        found = [values.reset_state(database, which)]
    elif value is not None:
        if not values.find(database, which):
            click.echo(f"No run of {dag} has used the state {which} yet.", err=True)
        found = [values.set_state(database, which, _state_value(value))]
    else:
        found = [it for it in values.listed(database, dag, key) if name in (None, it.name.name)]
        found = found or ([values.require(database, which)] if name else [])
    output.text("\n".join(map(_state_text, found)) or f"{dag or 'The store'} has no state.")
    output.data(lambda: list(map(data.state_data, found)))


def _open(store: str | None) -> Database:
    return open_database(store or locations.default(), create=False)


def _letter_text(run: RunRecord) -> str:
    letter = dead_letter(run)
    if letter.resolved:
        return plain(f"{letter.summary.splitlines()[0]} It was {letter.resolved}.")
    return plain(letter.summary)


def _state_text(state: values.StoredState) -> str:
    name = f"{state.name.dag_id}: {state.name}"
    if state.set_at is None:
        return plain(f"{name} is not set, so a run gets its initial value")
    by = f"by run {state.set_by}" if state.set_by else "by hand"
    return plain(
        f"{name} = {state.preview}  (set {moment(state.set_at):%Y-%m-%d %H:%M:%S %Z} {by})"
    )


def _state_value(text: str) -> Any:
    """JSON, or else the text itself, so that a date needs no quotes."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
