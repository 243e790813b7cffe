"""A run's journal: the facts from which every record, picture and replay is derived.

Entries are only ever appended, but for those of a stream's elements (see `stages`). `at` is in
seconds since the epoch. `item` is the position of an item or an element, or `None` for the node
itself. A `value` is the value, a `ValueRef`, or `ABSENT`.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from flowkit.model.failure import ErrorRecord
from flowkit.model.intervals import Tick
from flowkit.model.status import NodeStatus, Resolution, RunStatus
from flowkit.model.values import ABSENT


@dataclass(slots=True)
class RunStarted:
    at: float


@dataclass(slots=True)
class RunEnded:
    at: float
    status: RunStatus
    error: ErrorRecord | None = None
    """A failure that is no node's: tracing the body, resolving the output, the store."""
    unset_state: Mapping[str, str] | None = None
    """For each state that an ok run has a `set` for and did not set, why not."""


@dataclass(slots=True)
class RunSuspended:
    """It has nothing to do until `until`, or until a signal comes."""

    at: float
    status: RunStatus
    """`running` if it sits out the delay of a retry or a poll, else `waiting`."""
    until: float | None
    holding: str | None
    """Why no other process could go on with it."""
    seconds: float
    """How much of its timeout it has used."""
    outcome: RunStatus
    """How it would end if all that is left completed."""


@dataclass(slots=True)
class RunResumed:
    at: float


@dataclass(slots=True)
class NodeEntry:
    at: float
    node: str
    item: int | None


@dataclass(slots=True)
class Started(NodeEntry):
    """An attempt began. Numbers start again for each page."""

    attempt: int


@dataclass(slots=True)
class LookedUp(NodeEntry):
    """The cache was asked for the call. A second one says why its value got no entry."""

    miss: str | None
    """Why it must be made; `None` for a hit."""


@dataclass(slots=True)
class Retrying(NodeEntry):
    """An attempt failed, and another follows after `delay`."""

    attempt: int
    delay: float
    error: ErrorRecord
    harmless: bool
    """The attempt is sure to have had no effect."""


@dataclass(slots=True)
class Ended(NodeEntry):
    """A node or an item ended. A store keeps a `CompositeValue` value as `ABSENT`."""

    status: NodeStatus
    value: Any = ABSENT
    error: ErrorRecord | None = None
    reason: str | None = None
    harmless: bool = False
    reused: bool = False


@dataclass(slots=True)
class Expanded(NodeEntry):
    """A mapped node's items are known. This replaces any items that it had before."""

    keys: Sequence[str]
    """One for each item, made from its arguments."""
    carried: bool = False
    """These are an earlier run's items."""
    previews: Sequence[str] = ()
    """Of each item's own arguments, unless they may not be recorded."""


@dataclass(slots=True)
class Paged(NodeEntry):
    """An attempt ended with a page of `rows` rows."""

    value: Any
    rows: int
    total: int | None = None


@dataclass(slots=True)
class Checkpointed(NodeEntry):
    """To spare memory, a live run drops the value at the next checkpoint, or on completion."""

    value: Any


@dataclass(slots=True)
class Spawned(NodeEntry):
    """An attempt started a child run."""

    child: str


@dataclass(slots=True)
class Logged(NodeEntry):
    level: int
    message: str
    attempt: int | None = None
    number: int = 0
    """Its place among all of the node's lines, kept or not, from 1; or else 0."""


@dataclass(slots=True)
class Received(NodeEntry):
    """An element, whose input is `value`, has reached a stage. `item` is its position there."""

    value: Any = ABSENT


@dataclass(slots=True)
class Keyed(NodeEntry):
    """An element of a stage whose calls may not be repeated has been named by its input."""

    key: str


@dataclass(slots=True)
class Delivered(NodeEntry):
    """An element has left its stage. Unless it is to be kept, only a count of it stays."""

    status: NodeStatus
    busy: float = 0
    keep: bool = False


@dataclass(slots=True)
class Advanced(NodeEntry):
    """Replaces a reduce's value so far, or a generator's checkpoint and what it has yielded."""

    value: Any
    yielded: int = 0
    since: int = 0
    """How many of them came after the checkpoint."""
    digest: str = ""
    """Of those."""


@dataclass(slots=True)
class Counted(NodeEntry):
    """Replaces a stage's totals; see `StageLog`."""

    received: int
    delivered: dict[str, int]
    busy: float
    detached: bool = False


@dataclass(slots=True)
class Awaiting(NodeEntry):
    """A pause began, or a signal was asked for with this `value` to show."""

    until: float | None
    question: str = ""
    """A digest of what is shown. An answer holds only for its own question."""
    value: Any = ABSENT


@dataclass(slots=True)
class Answered(NodeEntry):
    """A signal's value, as JSON. `at` is when it was sent."""

    text: str
    sender: str
    question: str


@dataclass(slots=True)
class Delayed(NodeEntry):
    """Its run was suspended before its next attempt or, with `polling`, its next poll."""

    until: float
    polling: bool
    poll_deadline: float | None


@dataclass(slots=True)
class Carried(NodeEntry):
    """What a replay took over from the run before it, so that its own journal is whole.

    The fields are those of `PriorState`.
    """

    status: NodeStatus
    value: Any = ABSENT
    error: ErrorRecord | None = None
    reason: str | None = None
    origin: str | None = None
    touched: bool = False
    child: str | None = None
    stale: bool = False
    refresh: bool = False
    info: Sequence[Any] | None = None
    made_at: float | None = None
    touched_at: float | None = None


Entry = RunStarted | RunSuspended | RunResumed | RunEnded | NodeEntry
Answers = Mapping[tuple[str, str], Answered | None]
"""By node and question. `None` says that the deadline passed first."""


@dataclass(slots=True)
class NodeInfo:
    """What a run's records say of one node of its graph."""

    id: str
    upstream: Sequence[str]
    kind: Literal["node", "branch", "child"] = "node"
    mapped: bool = False
    unsafe: bool = False
    tolerated: bool = False
    setups: Sequence[str] | None = None
    """Not `None` for a teardown."""
    inputs: Sequence[str] = ()
    """The upstreams whose values it takes."""
    keyed: bool = False
    code: str = ""
    """With `arguments` and `sources` (of `expand`), a fingerprint; see `Journal.fingerprints`."""
    arguments: str = ""
    sources: str = ""
    stage: str | None = None
    """Its kind, if it is a stage of a stream."""
    feed: str | None = None
    """The stage whose elements it takes."""
    signal: Mapping[str, Any] | None = None
    """A signal's `name`, whether it `shows` anything, and its pickled `model` with its `schema`."""
    sets_state: Sequence[str] | None = None
    """The name and the key of the state that takes its value."""

    @property
    def is_guarded(self) -> bool:
        """Whether a completed call may not simply be made again. A key ends with its call."""
        return self.unsafe or self.keyed


@dataclass(slots=True)
class Header:
    """What is known of a run without reading its entries."""

    id: str
    dag_id: str
    source: str | None
    """The absolute path of the file that defines the DAG; `None` in a notebook."""
    params: dict[str, Any]
    """Each is the value or a `ValueRef`. A child run has none."""
    logical_time: datetime
    created_at: float
    status: RunStatus = RunStatus.QUEUED
    started_at: float | None = None
    ended_at: float | None = None
    replay_of: str | None = None
    parent: str | None = None
    """The run whose node started this one."""
    handles: str | None = None
    """The run whose dead letter this one was started for. Its own failure starts no handler."""
    trigger: str | None = None
    """What started it, such as `cron` or `webhook`."""
    targets: Sequence[str] | None = None
    reads_time: bool = False
    """Known only to the process that runs it. `Notes` keep it."""
    tick: Tick | None = None
    """`None` if its DAG has no schedule, and for a child."""
    reads_interval: bool = False
    """It asked for its interval, so it does the work of every tick in that."""
    resolved: Resolution | None = None
    """Of its dead letter, as the store had it when the run was read."""
    awaits_recovery: bool = False


@dataclass(slots=True)
class Notes:
    """What a replay must know of a run, beyond its nodes."""

    start: dict[str, str] = field(default_factory=dict)
    """By label, the digests of the variables and files that its nodes depend on."""
    end: dict[str, str] = field(default_factory=dict)
    """Those that were not the same as it ended."""
    save: bool = True
    reads_time: bool = False
    """It asked for its logical time, so its work is that tick's."""


class Journal(ABC):
    """One run's facts, from memory or from a store. They grow until the run has ended."""

    location: str | None = None
    """Where it is stored, fit to be shown: a URL has no password."""
    body: object = None
    """The function of its DAG, if this process ran it."""
    unended: Literal["queued", "suspended"] | None = None
    """How it really stands, if it reads as ended only so that the planner can go on from it."""

    @abstractmethod
    def header(self) -> Header: ...

    @abstractmethod
    def shape(self) -> Mapping[str, NodeInfo]:
        """The graph's nodes by id, upstreams first. Empty until the body has been traced."""

    def fingerprints(self) -> Mapping[str, NodeInfo]:
        """The shape with its fingerprints, which a run in memory works out only when asked."""
        return self.shape()

    def notes(self) -> Notes:
        return Notes()

    def answers(self) -> Answers:
        """The signals that it has been sent, whether or not its nodes have taken them."""
        return {}

    def reads_time(self) -> bool:
        return self.notes().reads_time

    @abstractmethod
    def entries(self) -> Sequence[Entry]: ...

    def stage_entries(self, node: str) -> Sequence[NodeEntry]:
        """Those that a stage's log has now. They are not among `entries`."""
        return ()

    @abstractmethod
    def output(self) -> Any:
        """What the body returned, as a template for `arguments.fill`. It may unpickle."""

    @abstractmethod
    def child(self, run_id: str) -> Journal:
        """The child run named by a `Spawned` or `Carried` entry."""


def label(node: str, item: int | None) -> str:
    return node if item is None else f"{node}[{item}]"


@lru_cache(maxsize=1024)
def base_name(node: str) -> str:
    """Its id without a group's prefix, or the number that tells calls in a loop apart."""
    return re.sub(r"__\d+$", "", node.rpartition(".")[2])
