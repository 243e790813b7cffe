"""A value that a DAG carries from one run to the next."""

from __future__ import annotations

from functools import partial
from typing import Any

from flowkit.authoring.handle import Handle
from flowkit.authoring.node import Node
from flowkit.authoring.searching import Search
from flowkit.authoring.trace import current_trace
from flowkit.engine.api import get_state, set_state
from flowkit.model.checks import checked
from flowkit.model.errors import DefinitionError
from flowkit.model.state import Key, StateTask, checked_name, key_text


class State:
    """A value, such as a watermark, that a DAG's store keeps from one run to the next.

    Runs that share a state take turns, and each reads it at its turn.

    Replays go first, and a run keeps its turn while it waits for a signal. A child's state is set
    when its root run ends ok, and runs of one DAG whose children use states take turns too. With no
    key, a run from a file of another name is refused.

    Args:
        name: Its name within the DAG that uses it.
        initial: Its value until a run has set it.
        key: Gives each tenant, table or the like a state of its own. With no key, a run with
            other parameters than the one that set it is refused.
    """

    def __init__(self, name: str, initial: Any = None, key: Key | None = None) -> None:
        if Search().finds([initial, key], Handle):
            raise DefinitionError(
                "A State's initial and key must be known before the run starts, and a handle is "
                "not. Put the state in a child DAG, and pass the handle to that."
            )
        self.name = checked("State", "name", name, checked_name)
        self.initial = initial
        self.key = key
        self._key = checked("State", "key", key, key_text)

    def __repr__(self) -> str:
        return f"State({self.name!r}{f', key={self.key!r}' if self._key else ''})"

    def get(self) -> Handle[Any]:
        """A handle to its value, which is the same through a run's retries and replays."""
        return self._node(get_state, sets=False)

    def set(self, value: Any) -> Handle[Any]:
        """Gives it this value in the commit that ends the run ok.

        It stays as it is if the value is `None`, or if anything upstream has failed, even if that
        was tolerated. `run.unset_state` then says why.
        """
        return self._node(set_state, value, sets=True)

    def _node(self, function: Any, *args: Any, sets: bool) -> Handle[Any]:
        if (trace := current_trace.get()) is None:
            raise DefinitionError(
                f"{self!r} is read and set in a @dag body. Pass its get() to the nodes that need "
                "it. Outside a run, use Store(...).state(dag)."
            )
        task = StateTask(function, self.name, self._key, self.initial, sets=sets)
        # A graph's gets of one state are one node.
        first = trace.bare((self.name, self._key, sets), partial(Node(task), *args))
        if sets and first._call.task is not task:
            raise DefinitionError(f"{trace.dag_id} sets {self!r} twice. Set it once, at the end.")
        return first
