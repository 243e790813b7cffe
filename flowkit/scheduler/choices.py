"""What the user said about a replay: `rerun`, `reuse`, `assume` and the rest."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flowkit.model.errors import ReplayError

RERUN, REUSE, ASSUME = "rerun", "reuse", "assume"
NEW = "[new]"
"""After a mapped node's id, names its new items."""
IN_DOUBT = "[in_doubt]"
"""After the id of a mapped node or a stage, names all of its calls that are in doubt."""


class Choices:
    """Matches names like `load`, `fetch[3]` and `child/load`. Only `*` is special."""

    def __init__(
        self,
        rerun: str | Iterable[str] = (),
        reuse: str | Iterable[str] = (),
        assume: Mapping[str, Any] | None = None,
        changed: str | None = None,
        allow_stale: bool = False,
        *,
        recovering: bool = False,
    ) -> None:
        self.recovering = recovering
        """Nobody asked for this replay, so the attempts that a crash cut short count."""
        if changed not in (None, RERUN, REUSE):
            raise ReplayError(f'changed takes "rerun" or "reuse", not {changed!r}.')
        if not isinstance(allow_stale, bool):
            raise ReplayError(f"allow_stale takes True or False, not {allow_stale!r}.")
        self.changed, self.allow_stale = changed, allow_stale
        if not isinstance(assume, Mapping | None):
            raise ReplayError("assume takes a dict of node ids and values, like {'load': None}.")
        self.assumed = dict(assume or {})
        self._said: dict[str, str] = {}
        for choice, names in ((RERUN, rerun), (REUSE, reuse), (ASSUME, self.assumed)):
            is_one = isinstance(names, str) or not isinstance(names, Iterable | None)
            for name in [names] if is_one else names or ():
                if not isinstance(name, str):
                    raise ReplayError(f"{choice} takes node ids, not {name!r}.")
                if choice == ASSUME and name.endswith(NEW):
                    raise ReplayError(f"{name!r} takes rerun or reuse. To assume, name one item.")
                if self._said.setdefault(name, choice) != choice:
                    raise ReplayError(f"{name!r} is in both {self._said[name]} and {choice}.")
        # The most specific pattern wins, and between equals the one that repeats nothing.
        patterns = [name for name, choice in self._said.items() if "*" in name and choice != ASSUME]
        patterns.sort(key=lambda name: (name.count("*") - len(name), self._said[name] == RERUN))
        self._patterns = [(name, _compiled(name)) for name in patterns]
        self._unmatched = dict(self._said)

    def about(self, name: str) -> str | None:
        if not self._said:
            return None
        matches = [name] if name in self._said else []
        matches += [text for text, pattern in self._patterns if pattern.fullmatch(name)]
        for text in matches:
            self._unmatched.pop(text, None)
        return self._said[matches[0]] if matches else None

    def names(self, name: str) -> bool:
        """Whether the user wrote this very name."""
        return name in self._said

    def unmatched(self) -> Mapping[str, str]:
        """The names and patterns, with their choice, that `about` has never matched."""
        return self._unmatched


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate("*".join(map(glob.escape, pattern.split("*")))))


@dataclass(frozen=True, slots=True)
class Scope:
    """What holds for a whole graph: the replayed DAG's, or a child's."""

    choices: Choices
    retry_tolerated: bool = False
    new_params: bool = False
    prefix: str = ""
    new_arguments: bool = False
    """This graph's own body is called with other arguments than before."""
    keeps_all: bool = False
    """The child's own node is named in `reuse`."""
    steady: frozenset[str | int] | None = frozenset()
    """What its parents found unedited. `None` for a child's retry, which compares no variables."""
    stale: bool = False
    """The child starts afresh."""
    needs_output: bool = True
    waking: bool = False
    """The run was suspended, so whatever has ended stands, and the rest goes on where it was."""

    def choice(self, name: str) -> str | None:
        return self.choices.about(name) or (REUSE if self.keeps_all else None)
