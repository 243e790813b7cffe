"""An attempt that runs a DAG as a child run."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from flowkit.engine import planning, resume
from flowkit.engine.attempts.attempt import Attempt
from flowkit.engine.attempts.port import AfterCommit, ChildLingers, Port
from flowkit.engine.run.handle import OpenRun, RunHandle
from flowkit.engine.run_request import RunRequest, new_run_id
from flowkit.engine.runtime.limits import Permit
from flowkit.engine.waits import waking
from flowkit.executors import threads
from flowkit.model import frames
from flowkit.model.arguments import refs_in
from flowkit.model.context import current_attempt
from flowkit.model.errors import NoRetry, ReplayError
from flowkit.model.journal import Header, RunSuspended
from flowkit.model.pipeline import ChildTask, Pipeline
from flowkit.model.policies import Limit
from flowkit.model.record import RunRecord
from flowkit.model.report import run_failed
from flowkit.model.values import ABSENT, Unsaved, is_withheld
from flowkit.scheduler.choices import Choices, Scope
from flowkit.scheduler.events import ChildReturned, ChildSpawned, ChildSuspended, WaitEnded
from flowkit.scheduler.job import Job

MAX_DEPTH = 50
_WIDE_RECURSION = 3


@dataclass(frozen=True, slots=True)
class _Ancestry:
    dag_ids: tuple[str, ...]
    too_deep: list[str]
    """Shared by the whole tree of runs, which starts no more children once this is filled."""


_ancestry: ContextVar[_Ancestry | None] = ContextVar("flowkit_ancestry", default=None)


class ChildAttempt(Attempt):
    _child: RunHandle | None = None
    _cancelled = False

    def __init__(self, open_run: OpenRun, port: Port, job: Job, permit: Permit | None) -> None:
        super().__init__(port, job, permit, None)
        self._open_run = open_run

    def is_waiting(self) -> bool:
        return self._child is not None and self._child.is_under_way

    def is_stoppable(self) -> bool:
        return True

    def cancel_child(self) -> None:
        self._cancelled = True
        if self._child:
            self._child.stop()

    def resume(self, permit: Permit | None) -> None:
        self.permit = permit
        if self._child:
            self.port.events.put(AfterCommit(self._child.resume))

    def let_child_go(self) -> Callable[[], object]:
        assert self._child is not None
        self._child.let_go()
        return partial(self._child.wait, None)

    def _child_stirred(self, suspension: RunSuspended | None) -> None:
        job = self.job
        self.port.events.post(ChildSuspended(job, suspension) if suspension else WaitEnded(job))

    def _interrupt(self) -> None:
        self.cancel_child()
        if self._child:
            self._child.cut_short()

    def run(self) -> None:
        current_attempt.set(self)
        port = self.port
        try:
            with self._wrapped():
                request = self._request()
            child = self._open_run(request, port.host)
        except BaseException as error:
            return self._raised(error, frames.frames_of(error))
        port.journal.children[child.header.id] = child.journal
        child.follow(self._child_stirred)
        if not request.waking:
            port.events.post(ChildSpawned(self.job, child.header.id))
        # On a worker, since saving the output may block and this may be the loop.
        child.when_done(lambda: threads.submit(lambda: self._child_ended(child)))
        self._child = child
        if self.job.item is None:
            port.child_progress[self.job] = child.progress
        try:
            # A replay must be able to find the child before any of its nodes can have run.
            port.await_commit()
        except Exception:
            self._cancelled = True
        return child.stop() if self._cancelled else child.begin()

    def _request(self) -> RunRequest:
        job, port = self.job, self.port
        assert isinstance(job.task, ChildTask)
        pipeline, parent = _followed(job.task.pipeline, port.pipeline), port.journal.header()
        depth = self._descend(pipeline)
        graph = pipeline.trace(arguments := pipeline.bind(*self._arguments()))
        header = Header(
            new_run_id(), pipeline.id, pipeline.source, {}, parent.logical_time, port.clock.now()
        )
        header.parent, header.handles = parent.id, parent.handles
        request = RunRequest(pipeline, header, graph, copy_context(), port.journal.database)
        request.context.run(current_attempt.set, None)
        request.save = port.recorder.save if job.task.save is None else job.task.save
        request.arguments = arguments
        request.readings = port.journal.note_taker.readings
        request.is_served = port.is_served
        request.refresh = tuple((names, f"{at}{job.id}/") for names, at in port.refresh)
        if depth > _WIDE_RECURSION:
            # Depth first from here, or a DAG that calls itself twice would fill memory long
            # before it got deep enough to be stopped.
            request.child_limit = Limit(concurrency=1)
        if self.number >= port.policy(job.task).max_attempts and not job.task.continue_on_error:
            request.post_mortem = port.post_mortem
        if job.child:
            # The user's choices were about the run before this one, so only a first attempt
            # may act on them.
            chosen = job.prior.scope if job.prior and job.prior.child == job.child else None
            scope = chosen or Scope(Choices(), prefix=f"{job.id}/", steady=None)
            before = port.journal.child(job.child)
            if job.prior and job.prior.place and not before.header().status.ended:
                return _woken(request, job.child, scope)
            plan = planning.plan(request, resume.newest(before), scope)
            if plan.problems:
                raise ReplayError(f"{job.id} cannot be resumed:", plan.problems)
        return request

    def _descend(self, pipeline: Pipeline) -> int:
        """Says how many times the DAG is then among its own ancestors, itself included."""
        above = _ancestry.get() or _Ancestry((self.port.pipeline.id,), [])
        if len(above.dag_ids) > MAX_DEPTH:
            above.too_deep.append(pipeline.id)
        if above.too_deep:
            raise NoRetry(
                f"child DAGs are nested more than {MAX_DEPTH} deep. "
                f"Does {above.too_deep[0]} call itself without end?"
            )
        _ancestry.set(_Ancestry((*above.dag_ids, pipeline.id), above.too_deep))
        return above.dag_ids.count(pipeline.id) + 1

    def _child_ended(self, child: RunHandle) -> None:
        port = self.port
        if child.was_let_go:
            return
        if child.lingers:
            port.events.put(ChildLingers(self.job, child.when_clear))
        try:
            if not child.header.status.ok:
                raise run_failed(RunRecord(child.journal))
            port.child_progress.pop(self.job, None)
            if self.job.call.stage and port.journal.database:  # The store has it.
                del port.journal.children[child.header.id]
            self._report(ChildReturned(self.job, self._output(child), child.header.status))
        except Exception as error:
            self._raised(error, [])
        port.events.handle_here()

    def _output(self, child: RunHandle) -> Any:
        value, child.journal.result = child.journal.result, ABSENT
        if any(is_withheld(child.kept(ref.node)) for ref in refs_in(child.journal.graph.output)):
            return Unsaved("save=False", on_purpose=True, live=value)
        return self.port.recorder.keep(self.job.task, value)


def _woken(request: RunRequest, run_id: str, scope: Scope) -> RunRequest:
    """Makes it the request of a child that was let go with its parent."""
    database = request.database
    assert database is not None
    before = database.as_if_ended(run_id)
    request.header = database.journal(run_id).header()
    planning.plan(request, before, scope)
    waking.resume_in_place(request, before)
    request.lease = database.claim(run_id)
    if request.lease is None:
        raise ReplayError(f"Run {run_id} has been cancelled, or another process has it.")
    return request


def _followed(child: Pipeline, parent: Pipeline) -> Pipeline:
    """The child, with those of its parent's listeners that say `follows_children`."""
    for listener in parent.on_event:
        if getattr(listener, "follows_children", False) and listener not in child.on_event:
            child = copy.copy(child)
            child.on_event += (listener,)
    return child
