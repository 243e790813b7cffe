"""All that an attempt may use of its run. It reads the run's state, and changes it by events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import Context as Variables
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flowkit.engine.attempts import inputs
from flowkit.engine.attempts.abandoned import Identity
from flowkit.engine.attempts.inputs import StageArguments
from flowkit.engine.attempts.node_log import NodeLog
from flowkit.engine.attempts.post_mortem import PostMortem
from flowkit.engine.attempts.shared_checks import SharedChecks
from flowkit.engine.attempts.tasks import Tasks
from flowkit.engine.recording.journal import LiveJournal
from flowkit.engine.recording.listeners import Wrapper
from flowkit.engine.recording.recorder import Recorder
from flowkit.engine.runtime.clock import Clock, Timer
from flowkit.engine.runtime.event_queue import EventQueue
from flowkit.engine.runtime.host import Host
from flowkit.model.arguments import refs_in
from flowkit.model.errors import StoreError
from flowkit.model.options import ExecutorOption
from flowkit.model.pipeline import Pipeline
from flowkit.model.policies import Retry
from flowkit.model.progress import Progress
from flowkit.model.sharing import Sharing
from flowkit.model.task import Task
from flowkit.model.values import ABSENT, ValueRef, peek
from flowkit.scheduler.choices import Choices
from flowkit.scheduler.events import Event, JobEvent
from flowkit.scheduler.flow import Flow
from flowkit.scheduler.job import Job
from flowkit.scheduler.stages import Element


@dataclass(slots=True)
class AfterCommit(Event):
    """Asks for a call, which must not block, once all that came before is committed."""

    action: Callable[[], object]
    after_callbacks: bool = False
    """It also waits until the listeners have heard of it."""


@dataclass(slots=True)
class DeadlinePassed(JobEvent):
    attempt: object
    polling: bool


@dataclass(slots=True)
class ChildLingers(JobEvent):
    """A child run has ended while some attempts that it gave up are alive."""

    when_clear: Callable[[Callable[[], object]], object]


@dataclass(slots=True)
class StoreLost(Event):
    error: BaseException


@dataclass(slots=True)
class BrokeDown(Event):
    """The run cannot go on, for a reason that is no node's failure."""

    error: BaseException


@dataclass(slots=True, eq=False)
class Port:
    pipeline: Pipeline
    journal: LiveJournal
    flow: Flow
    events: EventQueue
    recorder: Recorder
    clock: Clock
    host: Host
    tasks: Tasks
    variables: Variables
    """The contextvars that each attempt starts with."""
    wrappers: Sequence[Wrapper]
    post_mortem: PostMortem | None
    cache_value: Callable[[Job, Any, Any], str | None] | None = None
    """Gives the cache a job's value, and that as it is kept. It says why it makes no entry."""
    await_turn: Callable[[Port], None] | None = None
    """If it or its children may have stored states, has the run begin once it is its turn."""
    refresh: Sequence[tuple[Choices, str]] = ()
    sharing: Sharing | None = None
    checks: SharedChecks = field(default_factory=SharedChecks)
    memos: dict[Job, dict[Any, Any]] = field(default_factory=dict)
    """Scratch space that lasts through a job's attempts. A node's is for its items too."""
    stages: dict[Job, StageArguments] = field(default_factory=dict)
    logs: dict[Job, NodeLog] = field(default_factory=dict)
    earlier_lines: dict[tuple[str, int | None], int] = field(default_factory=dict)
    """By node and item, how many were logged before the run was woken."""
    child_progress: dict[Job, Callable[[], Progress]] = field(default_factory=dict)
    """For each node whose child run is under way, or did not end ok."""
    is_served: bool = False
    offloaded: set[object] = field(default_factory=set)
    """The work of `offload` that has not yet answered."""

    def policy(self, task: Task) -> Retry:
        return task.policy(self.pipeline.retry)

    def executor(self, task: Task) -> ExecutorOption | None:
        return None if task.is_async or task.is_child else task.executor or self.pipeline.executor

    def lookup(self, node: str) -> Any:
        """A node's value, uncopied, or `ABSENT`."""
        kept = job.value if (job := self.flow.jobs.get(node)) else ABSENT
        return peek(kept, hold=True) if isinstance(kept, ValueRef) else kept

    def source_of(self, job: Job) -> Any:
        """The `Expansion` of an item's node, or a stage's arguments, until that has ended."""
        if type(job) is Element:
            return self.stage_arguments(job.stage.node)
        return self.flow.items[job.parent].source if job.parent else None

    def sharing_of(self, job: Job) -> Sharing:
        if job.parent:
            sharing: Sharing = self.source_of(job).sharing
        else:  # If two threads each make one, the only loss is a copy.
            sharing = self.sharing = self.sharing or Sharing()
        return sharing

    def stage_arguments(self, node: Job) -> StageArguments:
        if known := self.stages.get(node):
            return known
        made = StageArguments(node.call, self.lookup, is_durable=bool(self.recorder.lease))
        return self.stages.setdefault(node, made)

    def arguments(self, job: Job) -> inputs.Arguments:
        """As they are kept, so not to be changed."""
        if job.parent is None:
            return inputs.arguments(job.call, self.lookup)
        if type(job) is Element:
            return self.stage_arguments(job.parent).arguments(job)
        arguments: inputs.Arguments = self.flow.items[job.parent].source.arguments(job.item)
        return arguments

    def identity(self, job: Job) -> Identity:
        """For an item, the first call may have to digest the arguments of all the items."""
        if type(job) is Element:
            return job.call.id, job.key or str(job.item)
        return job.call.id, self.flow.items[job.parent].keys[job.item or 0] if job.parent else ""

    def let_go(self) -> None:
        """Once the run has ended, releases what was held for its attempts and its output."""
        self.sharing = self.cache_value = None
        self.checks.clear()
        self.memos.clear()
        self.stages.clear()
        self.logs.clear()
        for ref in refs_in(self.flow.graph.output):
            if isinstance(kept := self.flow.kept(ref.node), ValueRef):
                kept.release()

    def post_after(self, seconds: float, event: Event) -> Timer:
        return self.clock.after(seconds, partial(self.events.post, event))

    def offload(self, work: Callable[..., Event], *args: Any) -> None:
        """From within a step, has a worker do something slow, and report its event."""

        def do() -> None:
            try:
                self.events.put(self.variables.copy().run(work, *args))
            except BaseException as error:
                self.events.put(BrokeDown(error))
            self.offloaded.discard(token)

        self.offloaded.add(token := object())
        self.events.submit(do)

    def await_commit(self) -> None:
        """Blocks until all that this thread has posted is in the store, if there is one."""
        if self.recorder.lease:
            committed = threading.Event()
            self.events.post(AfterCommit(committed.set))
            committed.wait()
            if self.recorder.error:
                raise StoreError(str(self.recorder.error))
