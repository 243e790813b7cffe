"""The commands `signal` and `wake`."""

import json
import os
import sys
from typing import Any

from flowkit.authoring import claiming, waking
from flowkit.authoring.running import caller_context
from flowkit.cli import endings
from flowkit.cli.loading import Source, source_and_store, users_code, with_store
from flowkit.cli.outcome import Output, Refusal
from flowkit.engine import api
from flowkit.model.long_numbers import parse_float


def signal(
    run_id: str,
    name: str,
    text: str,
    sender: str | None,
    file: str | None,
    store: str | None,
    output: Output,
) -> None:
    value = _parsed(text)
    source, found = source_and_store(file, store)
    journal = found.get(run_id).journal
    try:
        run_id = api.send_signal(journal, name, value, sender)
    except api.NeedsCode as error:
        header = journal.header()
        if not (source or (header.source and os.path.isfile(header.source))):
            raise Refusal(f"{error} Or say where its DAG is, with --file FILE[:DAG].") from None
        dag = (source or Source.load(header.source or "")).dag_for_replay(header.dag_id)
        with users_code(f"The body of {dag.id} raised an error. Nothing was sent."):
            run_id = claiming.send_signal(dag, journal, name, value, sender, caller_context())
    output.text(f"Run {run_id} has the signal {name}.")
    output.data(lambda: {"run_id": run_id, "signal": name})


def _parsed(text: str) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if text == "-" else text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        advice = """Write it like '{"approved": true}', and text as '"yes"'."""
        raise Refusal(f"The value is not JSON ({error}). {advice}") from None


def wake(target: str, store: str | None, output: Output) -> None:
    source = Source.load(target)
    dags = [with_store(dag, store) for dag in source.dags()]
    with endings.Batch(source, output) as batch:
        for dag in [dag for dag in dags if dag.store is not None] or dags:
            waking.wake(dag, batch.opened, batch.ended)
    batch.finish()
    batch.exit()
