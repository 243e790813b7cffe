"""What a running node can ask about itself."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Protocol

from flowkit.model.errors import FlowkitError
from flowkit.model.failure import ErrorRecord
from flowkit.model.policies import Retry
from flowkit.model.secrets import Secrets

NODE_LOGGERS = "flowkit.node."
_FORMATTER = logging.Formatter()


class Link(Protocol):
    """The part of a context that reaches back to the engine, perhaps from another process."""

    def is_cancelled(self) -> bool: ...
    def upstream_errors(self) -> Mapping[str, ErrorRecord]: ...
    def operation_key(self) -> str: ...
    def load_checkpoint(self) -> Any: ...
    def save_checkpoint(self, value: Any) -> None: ...
    def record_log(self, level: int, lines: Sequence[str]) -> None: ...


@dataclass(eq=False)
class Context:
    """The attempt that is running. Get it with `context()`."""

    run_id: str
    node_id: str
    attempt: int
    """Counts from 1, for each item and page."""
    item: int | None
    """The position of a mapped item."""
    retry: Retry
    """The policy in force."""
    link: Link = field(repr=False)
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Scratch space that lasts through this node's attempts and pages, in this process."""
    page: int = field(default=1, repr=False)
    idempotent: bool = field(default=True, repr=False)
    secrets: Secrets | None = field(default=None, repr=False)
    capture: Any = field(default=None, repr=False)
    """What takes its prints, once there are any."""

    def context(self) -> Context:
        return self

    @property
    def cancelled(self) -> bool:
        """True once this attempt has timed out or its run has stopped. A thread should return."""
        return self.link.is_cancelled()

    @property
    def errors(self) -> Mapping[str, ErrorRecord]:
        """The errors of the upstream nodes and items that failed, by id.

        It looks through blocked nodes to the cause.
        """
        return self.link.upstream_errors()

    @property
    def operation_key(self) -> str:
        """Names this piece of work, through retries and replays, for a server to deduplicate.

        It is a UUID that differs for each node, item, page and fresh run. It lasts through a fix to
        the node's code. It is new once the node's arguments change, once an upstream whose value it
        takes runs again, and when it runs again after it has completed.
        """
        return self.link.operation_key()

    @property
    def checkpoint(self) -> Any:
        """What an earlier attempt last gave to `save_checkpoint`, or `None`.

        It is dropped whenever `operation_key` is new, and also when an upstream that only orders
        the node runs again.
        """
        return self.link.load_checkpoint()

    def save_checkpoint(self, value: Any) -> None:
        """Records progress for the next attempt or a replay. Returns once it is committed.

        Keep it small, since a store keeps each one until the run is pruned.
        """
        self.link.save_checkpoint(value)

    @cached_property
    def log(self) -> logging.Logger:
        """A logger under `flowkit.node`. Lines at INFO and above are also kept with the run."""
        return _NodeLogger(self.node_id, self.link.record_log, self.secrets)


class _NodeLogger(logging.Logger):
    # Made directly, because getLogger would keep one for every node id for ever.
    def __init__(
        self, node_id: str, record: Callable[[int, Sequence[str]], None], secrets: Secrets | None
    ) -> None:
        super().__init__(NODE_LOGGERS + node_id)
        self.parent = logging.getLogger("flowkit.node")
        self._record = record
        self.addFilter(partial(mask_record, secrets))

    def isEnabledFor(self, level: int) -> bool:
        return level >= min(logging.INFO, self.getEffectiveLevel())

    def handle(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            self._record(record.levelno, [text_of(record)])
        if record.levelno >= self.getEffectiveLevel():
            super().handle(record)


def text_of(record: logging.LogRecord) -> str:
    """Its message and traceback."""
    try:
        return _FORMATTER.format(record)
    except Exception:  # Its arguments do not fit, which `logging` reports and does not raise.
        return str(record.msg)


def mask_record(secrets: Secrets | None, record: logging.LogRecord) -> bool:
    """A logging filter. A record that shows a secret becomes its masked text."""
    if secrets is not None:
        secrets.catch_up()
    if secrets and (masked := secrets.mask(text := text_of(record))) != text:
        record.msg = record.message = masked
        record.args = record.exc_info = record.exc_text = record.stack_info = None
    return True


class HasContext(Protocol):
    def context(self) -> Context: ...


# Holds the attempt, not its context, so that nodes that never ask do not pay for one.
current_attempt: ContextVar[HasContext | None] = ContextVar("flowkit_attempt", default=None)
plain_call: ContextVar[HasContext | None] = ContextVar("flowkit_plain_call", default=None)
current_logical_time: ContextVar[datetime | None] = ContextVar("flowkit_time", default=None)
on_time_read: ContextVar[Callable[[], object]] = ContextVar("flowkit_read", default=lambda: None)


def context() -> Context:
    """The context of the node that is running, or has been called as a plain function."""
    if (attempt := current_attempt.get() or plain_call.get()) is None:
        raise FlowkitError("context() works only inside a running node.")
    return attempt.context()


def logical_time() -> datetime:
    """The cron tick, or else the first run's start. It stays the same in replays."""
    if (time := current_logical_time.get()) is None:
        raise FlowkitError("logical_time() works only in a @dag body or a running node.")
    on_time_read.get()()
    return time
