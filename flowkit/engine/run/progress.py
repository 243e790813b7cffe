"""Reads a live run's progress, from any thread, at a cost that does not grow with its items."""

from collections import Counter
from dataclasses import replace
from typing import Literal

from flowkit.engine.attempts.port import Port
from flowkit.model.progress import NodeProgress, Progress
from flowkit.model.status import COMPLETED, FAILED, RUNNING, SKIPPED
from flowkit.scheduler.flow import Flow
from flowkit.scheduler.job import Job


def progress_of(port: Port) -> Progress:
    flow, header = port.flow, port.journal.header()
    nodes = []
    for job in flow.jobs.values():
        if job.status is RUNNING or (job.status is not COMPLETED and flow.parts_of(job)):
            nodes.append(_stage(port, job) if job in flow.stages else _node(flow, job))
        if child := port.child_progress.get(job):
            nodes += [replace(node, node_id=f"{job.id}/{node.node_id}") for node in child().nodes]
    counts = Counter(job.status for job in flow.jobs.values())
    return Progress(
        header.dag_id,
        header.started_at or header.created_at,
        port.clock.now(),
        len(flow.jobs),
        counts[COMPLETED] + counts[SKIPPED] + counts[FAILED],
        counts[FAILED],
        nodes,
        header.status,
    )


def _stage(port: Port, job: Job) -> NodeProgress:
    log, failed = port.journal.stages[job.id], len(port.flow.stages[job].errors)
    done, ended = sum(log.counts().values()) + failed, job.status.ended
    return NodeProgress(
        job.id, job.since, 0, False, "elements", done, failed, None, ended, log.busy
    )


def _node(flow: Flow, job: Job) -> NodeProgress:
    if items := flow.items.get(job):
        count = len(items.values)
        done, failed, ended = count - items.left, len(items.errors), job.status.ended
        return NodeProgress(job.id, job.since, 0, False, "items", done, failed, count, ended)
    unit: Literal["rows"] | None = "rows" if job.pages else None
    waiting = not job.calling
    return NodeProgress(job.id, job.since, job.attempt, waiting, unit, job.rows, 0, job.total_rows)
