"""Says why a run is not ok."""

from flowkit.model.errors import RunFailed
from flowkit.model.noderun import NodeRun
from flowkit.model.record import RunRecord
from flowkit.model.status import FAILED, RunStatus

_SHOWN = 5
_ENDINGS = {
    RunStatus.CRASHED: "crashed",
    RunStatus.CANCELLED: "was cancelled",
    RunStatus.TIMED_OUT: "timed out",
}


def run_failed(run: RunRecord) -> RunFailed:
    """The error for this run: which nodes failed, why, and how to resume."""
    failures = run.failures()
    lines = [f"{run.dag_id} {_ENDINGS.get(run.status, 'failed')} (run {run.id})."]
    if run.error:
        lines.append(f"  {run.error}")
    lines += [f"  {_failure(name, node)}" for name, node in failures[:_SHOWN]]
    if len(failures) > _SHOWN:
        lines.append(f"  ... and {len(failures) - _SHOWN:,} more")
    lines += _unretried_children(run, {name for name, _ in failures})
    if not failures and (stopped := [name for name, _ in run.setbacks(tolerated=False)]):
        more = ", ..." if len(stopped) > _SHOWN else ""
        lines.append(f"  Stopped part-way: {', '.join(stopped[:_SHOWN])}{more}")
    if run.journal.header().parent is None and run.journal.header().trigger != "node":
        lines.append(f"Resume it with: {run.replay_hint}")
    error = RunFailed("\n".join(lines), run)
    first = run.error or next((node.error for _, node in failures), None)
    error.__cause__ = first.exception if first else None
    return error


def _unretried_children(run: RunRecord, named: set[str]) -> list[str]:
    """One line for each reason. Their failures go by the names of the nodes within them."""
    lines: dict[str, str] = {}
    for node in run.nodes.values():
        if node.info.kind == "child" and not node.info.tolerated:
            for part in node.items or [node]:
                if part.status is FAILED and part.reason and part.id not in named:
                    lines.setdefault(part.reason, f"  {part.id} was {part.reason}")
    return list(lines.values())


def _failure(name: str, node: NodeRun) -> str:
    tries = attempts[-1].number if (attempts := node.attempts) else 0
    text = f"{name} failed{f' after {tries} attempts' if tries > 1 else ''}: {node.error}"
    if node.reason:
        text += f" ({node.reason})"
    return f"{text} (it may have taken effect)" if node.in_doubt else text
