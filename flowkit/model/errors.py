"""Every error that flowkit raises or understands.

FlowkitError
├── DefinitionError      a mistake in a node, a DAG or their options
├── ParamError           a run's parameters do not fit its DAG
├── RunFailed            a run ended, and is not ok
├── ReplayError          a replay needs a decision first
├── SignalError          a signal was refused
├── StoreError           the store cannot be opened, read or written
├── UnknownRun           no run has that id
├── NoValue              a value was asked for and there is none
├── NodeTimeout          an attempt, a poll or a signal passed its deadline
├── WaitTimeout          run.wait() gave up; the run goes on
├── WorkerError          another process could not run an attempt
├── CommandError         a command's exit status does not mean success
├── MissingPackage       an extra's package is not installed
├── NoRetry              raised by a node: fail now
│   ├── InputError       a node's arguments could not be put together
│   └── ItemsFailed      some items of a mapped node failed
├── RetryLater           raised by a node: try again, but not yet
└── Skip                 raised by a node: there is nothing to do
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from flowkit.model.failure import format_error
from flowkit.model.sites import from_first_cell, user_site, with_cell_names


class FlowkitError(Exception):
    """The base of all of flowkit's errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with `args`, which suits few of the subclasses.
        state = {**vars(self), "args": self.args}
        if "run" in state:
            state["run"] = None  # A run holds code and locks, and stays in its process.
        return _blank, (type(self),), state

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the user's frames and none of ours."""
        text = format_error(self.with_traceback(from_first_cell(self.__traceback__)))
        return with_cell_names(text).replace(f"\n{__name__}.", "\n").splitlines()


def _blank(kind: type[FlowkitError]) -> FlowkitError:
    return kind.__new__(kind)


class DefinitionError(FlowkitError):
    """A mistake in a node, a DAG or their options. The message ends with the file and line."""

    def __init__(self, message: str, *, site: str | None = None) -> None:
        super().__init__(f"{message} {user_site() if site is None else site}".rstrip())


class ParamError(FlowkitError):
    """The parameters given for a run do not fit the DAG's signature."""


class RunFailed(FlowkitError):
    """A run ended and is not ok. `run` is that run."""

    def __init__(self, message: str, run: Any) -> None:
        super().__init__(message)
        self.run = run

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the failed node's own frames, then this message."""
        first = self.run and self.run.first_error
        frames = with_cell_names(first.traceback).splitlines() if first else ()
        return [*frames, "", f"RunFailed: {self}"]


ALLOW_STALE = "allow_stale"
_NAMED_IN_A_QUESTION = 5


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a replay cannot start, and which of `rerun`, `reuse` and `assume` would settle it.

    If `choices` is `allow_stale`, it is about the whole run, and `node_id` is the run's id.
    """

    node_id: str
    why: str
    choices: tuple[str, ...]
    is_edit: bool = False
    """`changed=` would settle it too."""
    among: str | None = None
    """A name that answers it together with its like, such as `pay[in_doubt]`."""

    def __str__(self) -> str:
        return questions([self])[0]


def _as_argument(option: str, value: str | None) -> str:
    if value is None:
        return f"{option}=True"
    forms = {"assume": f"{{{value!r}: value}}", "changed": repr(value)}
    return f"{option}={forms.get(option, f'[{value!r}]')}"


def questions(
    problems: Sequence[Problem],
    spell: Callable[[str, str | None], str] = _as_argument,
    verb: str = "Say",
) -> list[str]:
    """One for each set of like problems, with one remedy. `spell` writes an option."""
    alike: dict[object, list[Problem]] = {}
    for problem in problems:
        alike.setdefault((problem.why, problem.choices, problem.is_edit), []).append(problem)
    lines = []
    for first, *others in alike.values():
        subject, each = first.node_id, ""
        if others:
            names = [problem.node_id for problem in (first, *others)][:_NAMED_IN_A_QUESTION]
            more = ", ..." if len(others) >= len(names) else ""
            kind = "calls" if first.among else "items" if subject.endswith("]") else "nodes"
            subject = f"Each of {len(others) + 1:,} {kind} ({', '.join(names)}{more})"
            each = ", and likewise for each of the others"
        if first.choices == (ALLOW_STALE,):
            subject, forms = f"Run {subject}", [spell(ALLOW_STALE, None)]
        elif first.among and all(problem.among == first.among for problem in others) and others:
            forms, each = [spell(choice, first.among) for choice in first.choices], ""
        elif first.is_edit and others:
            forms, each = [spell("changed", choice) for choice in first.choices], ""
        else:
            forms = [spell(choice, first.node_id) for choice in first.choices]
        lines.append(f"{subject} {first.why}. {verb} {' or '.join(forms)}{each}.")
    return lines


class ReplayError(FlowkitError):
    """A replay did not start. `problems` lists the nodes that need a decision."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__("\n  ".join([message, *questions(problems)]))
        self.problems = tuple(problems)


class SignalError(FlowkitError):
    """A signal was refused. If it is `invalid`, its name or value is wrong; else its time."""

    def __init__(self, message: str, *, invalid: bool = False) -> None:
        super().__init__(message)
        self.invalid = invalid


class StoreError(FlowkitError):
    """The store cannot be opened, read or written. `run` is the run that this stopped, if any."""

    run: Any = None


class UnknownRun(FlowkitError, LookupError):
    """No run has this id, or several begin with it."""


class NoValue(FlowkitError, LookupError):
    """A node has no value: it is unknown, did not complete, or its value was not kept."""


class NodeTimeout(FlowkitError, TimeoutError):
    """An attempt passed its node's `timeout`, or a poll its deadline (then `polling` is true)."""

    polling = False


class WaitTimeout(FlowkitError, TimeoutError):
    """`run.wait(timeout)` gave up. The run goes on."""


class WorkerError(FlowkitError):
    """Another process could not run an attempt, or could not send back its outcome."""


class CommandError(FlowkitError):
    """A command failed. `status` is its exit status, and `stderr` the end of its standard error."""

    status: int
    stderr: str


class MissingPackage(FlowkitError, ModuleNotFoundError):
    """An extra's package is not installed."""


class NoRetry(FlowkitError):
    """Raise this in a node to fail at once, whatever its retry policy."""


class InputError(NoRetry):
    """A node's arguments could not be put together, so its function was not called."""


class ItemsFailed(NoRetry):
    """Some items of a mapped node failed. The first one's error is the cause."""


class RetryLater(FlowkitError):
    """Raise this in a node to use an attempt and wait at least `after` before the next.

    If `after` exceeds the policy's `max_delay`, the node fails instead of calling back early.

    It is retried whatever the policy's `on` says.
    """

    def __init__(self, message: str = "", *, after: float | timedelta = 0) -> None:
        if not isinstance(message, str):
            raise DefinitionError("RetryLater takes its wait by name: RetryLater(after=seconds).")
        self.after = after.total_seconds() if isinstance(after, timedelta) else float(after)
        if not self.after >= 0:
            raise DefinitionError(f"RetryLater: after must be zero or more, not {after!r}.")
        super().__init__(message or f"asked to be tried again in {self.after:g} s")


class Skip(FlowkitError):
    """Raise this in a node to skip it and, under the default rule, its descendants."""
