"""The seam for executors that run a sync node somewhere other than the calling thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from flowkit.model.context import Context


class Invocation(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Supervisor(Protocol):
    """The engine's side of one attempt."""

    def context(self) -> Context:
        """What `context()` gives inside the node."""

    def shared(self) -> dict[Any, Any] | None:
        """For an item, scratch space common to its node's items, which goes when the node ends."""

    def copies(self) -> bool:
        """False if the node or its DAG says `copy=False`."""

    def begin(self) -> None:
        """Says that the function is starting now. The node's timeout counts from here."""

    def is_wanted(self) -> bool:
        """Whether a call that is still queued should start."""

    def on_stop(self, stop: Callable[[], object]) -> None:
        """Has `stop` called, on another thread, when the attempt is or has been given up."""


class Runner(ABC):
    """Runs attempts elsewhere: in a process, on an executor, on a cluster."""

    kills = False
    """Whether a stop ends the function."""
    copies_arguments = False
    """Whether the function gets copies anyway, so that the engine need make none."""

    @abstractmethod
    def call(self, call: Invocation, supervisor: Supervisor) -> Any:
        """Calls the function at most once, and returns or raises what it does.

        This blocks a thread of the engine, and must do so for as long as the function may be
        running, even after a stop: that is how attempts are kept from overlapping.
        """
