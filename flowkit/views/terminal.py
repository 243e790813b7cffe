"""Runs as rich renderables. Users' text goes in as `Text`, so it is never read as markup."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from textwrap import indent

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from flowkit.model.journal import Header
from flowkit.model.noderun import NodeRun
from flowkit.model.record import RunRecord
from flowkit.model.status import COMPLETED
from flowkit.views.node_summary import NodeSummary, RunSummary, seconds_of, tick_of
from flowkit.views.text import (
    ICONS,
    amount,
    clip,
    duration,
    one_line,
    plain,
    preview,
    unset_lines,
    when,
)
from flowkit.views.waits import answered

_STYLES = {
    "green": ("completed",),
    "cyan": ("reused", "cached"),
    "blue": ("running", "waiting"),
    "yellow": ("completed-with-errors", "blocked"),
    "red": ("failed", "exhausted", "crashed", "timed-out"),
}
_MOST_ROWS, _MOST_ITEMS, _MOST_TRACEBACKS = 200, 10, 3
_PIPE_COLUMNS = 200
_Named = tuple[str, NodeSummary]


def show(renderable: RenderableType) -> None:
    # In a pipe, rich would wrap at 80 columns, and break rows that someone is grepping.
    Console(width=None if sys.stdout.isatty() else _PIPE_COLUMNS).print(renderable)


def run_table(headers: Iterable[Header]) -> RenderableType:
    """A line for each run."""
    table = _table("Run", "DAG", "Status", "Started", "Took", "By")
    table.columns[0].no_wrap = table.columns[2].no_wrap = True
    for header in headers:
        table.add_row(
            header.id,
            Text(one_line(header.dag_id)),
            _badge(header.status),
            when(header.started_at or header.created_at, "%Y-%m-%d %H:%M:%S"),
            duration(seconds_of(header)),
            Text("replay" if header.replay_of else one_line(header.trigger or "")),
        )
    return table


def run_summary(run: RunRecord) -> RenderableType:
    """The run's nodes, why each that did not complete did not, its errors, and how to resume."""
    summary = RunSummary(run)
    parts: list[RenderableType] = [*_heading(summary)]
    if summary.nodes:
        parts += ["", *_nodes(summary)]
    if summary.ending:
        parts += ["", Text(summary.ending)]
    for it in summary.waits[:_MOST_ITEMS]:
        parts += ["", Text(one_line(f"{ICONS['waiting']} {it.wait.name} {it.state}."), "blue")]
        parts += [Text(indent(plain(shown), "  "))] if (shown := it.shown) else []
        parts += [Text(one_line(f"Answer it with: {it.hint}"))] if it.is_open else []
    if more := summary.waits[_MOST_ITEMS:]:
        parts += ["", Text(f"{amount(len(more), 'more wait')} left out.", "dim")]
    parts += map(Text, unset_lines(run))
    errors = [(run.dag_id, run.error)] if run.error else []
    for cause in summary.causes:
        typical, others = cause.variants[0], len(cause.members) - 1
        if typical.error:
            errors.append((typical.name + (f" and {others:,} more" * bool(others)), typical.error))
    for name, error in errors[:_MOST_TRACEBACKS]:
        trace = plain(clip(error.traceback or str(error), 8000)).rstrip()
        title = Text(f"{ICONS['failed']} {one_line(name)}", "bold red")
        parts += ["", title, Text(indent(trace, "  "))]
    if left_out := errors[_MOST_TRACEBACKS:]:
        parts += ["", Text(f"{amount(len(left_out), 'more kind')} of error left out.", "dim")]
    if summary.resumable:
        parts += ["", Text.assemble("Resume it with: ", (one_line(run.replay_hint), "bold"))]
    return Group(*parts)


def _heading(run: RunSummary) -> Iterator[Text]:
    header = run.header
    yield Text.assemble((one_line(header.dag_id), "bold"), "  ", _badge(run.status))
    facts = [f"run {header.id}", when(run.began), run.took]
    facts += [f"tick {tick}"] if (tick := tick_of(header)) else []
    facts += [f"replay of {header.replay_of}"] if header.replay_of else []
    facts += [f"letter resolved: {header.resolved}"] if header.resolved else []
    yield Text(" · ".join(filter(None, facts)), "dim")
    for name, kept in header.params.items():
        yield Text(one_line(f"{name} = {preview(kept)}"))


def _nodes(run: RunSummary) -> Iterator[RenderableType]:
    rows = list(_walk(run, ""))
    if len(rows) <= _MOST_ROWS:
        table = _table("Node", "Status", "Took", "Notes")
        table.columns[1].no_wrap = table.columns[2].no_wrap = True
        for name, summary in rows:
            notes = "; ".join(filter(None, [summary.tally, summary.pace, _why(summary.nodes[0])]))
            took = duration(summary.seconds)
            table.add_row(Text(one_line(name)), _badge(summary.look), took, Text(notes))
        yield table
        return
    # Too many for a table: the completed are counted, and the rest listed by their reason.
    counts = ", ".join(f"{count:,} {look}" for look, count in run.counts.items())
    yield Text(f"{amount(len(run.nodes), 'node')}: {counts}")
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, summary in rows:
        if summary.nodes[0].status is not COMPLETED:
            names[summary.look, _why(summary.nodes[0])].append(one_line(name))
    lines = (
        f"{ICONS[look]} {look}  {', '.join(named)}{': ' if why else ''}{why}"
        for (look, why), named in names.items()
    )
    yield Text("\n".join(lines))


def _walk(run: RunSummary, prefix: str) -> Iterator[_Named]:
    """Each node and, under one that did not complete, its child's nodes and its failed items."""
    for node in run.nodes.values():
        items = (item for item in node.lazy_items if item.status is not COMPLETED and item.entries)
        for part in (node, *islice(items, _MOST_ITEMS)):
            summary = run.summary_of((node.id,)) if part is node else NodeSummary([part], run.now)
            yield prefix + part.id, summary
            if part.status is not COMPLETED and (child := run.child(part)):
                yield from _walk(child, f"{prefix}{part.id}/")


def _why(node: NodeRun) -> str:
    said = [clip(str(node.error).partition("\n")[0], 300) if node.error else "", node.reason]
    said.append("in doubt: it may have taken effect" if node.in_doubt else "")
    said.append(answered(answer) if node.info.signal and (answer := node.answer) else "")
    said.append("tolerated" if node.error and node.info.tolerated else "")
    return one_line("; ".join(filter(None, said)))


def _table(*titles: str) -> Table:
    columns = (Column(title, overflow="fold") for title in titles)
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _badge(look: str) -> Text:
    style = next((style for style, looks in _STYLES.items() if look in looks), "dim")
    return Text(f"{ICONS[look]} {look}", style)
