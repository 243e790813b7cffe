"""Why a run is not ok: its setbacks, grouped by kind so that a thousand alike hide no other."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from flowkit.model.failure import ErrorRecord
from flowkit.model.noderun import NodeRun
from flowkit.model.record import RunRecord

_NUMBER = re.compile(r"(__)?\d+")
_TELLING_CHARACTERS = 300


@dataclass(frozen=True)
class Cause:
    """Nodes or items of one name that failed with one class of error, or were stopped part-way."""

    members: list[tuple[str, NodeRun]]
    """By name, earliest first."""
    tolerated: bool

    @property
    def name(self) -> str:
        return self.members[0][0]

    @property
    def node(self) -> NodeRun:
        return self.members[0][1]

    @property
    def error(self) -> ErrorRecord | None:
        """None if they were stopped."""
        return self.node.error

    @cached_property
    def in_doubt(self) -> int:
        return sum(node.in_doubt for _, node in self.members)

    @cached_property
    def variants(self) -> list[Cause]:
        """Split by the wording of their messages, the most common first."""
        alike = defaultdict(list)
        for name, node in self.members:
            alike[_wording(node.error.message if node.error else "")].append((name, node))
        return [
            Cause(each, self.tolerated) for each in sorted(alike.values(), key=len, reverse=True)
        ]


def causes_of(run: RunRecord) -> list[Cause]:
    """What failed the run, what it stopped, and then what it tolerated; the most common first."""
    decisive = {name for name, _ in run.setbacks(tolerated=False)}
    alike = defaultdict(list)
    for name, node in sorted(run.setbacks(), key=lambda pair: pair[1].entries[-1].at):
        tolerated = name not in decisive and node.error is not None
        alike[tolerated, stem(name), node.error and node.error.type].append((name, node))
    causes = [Cause(members, tolerated) for (tolerated, _, _), members in alike.items()]
    return sorted(causes, key=_rank)


def _rank(cause: Cause) -> tuple[bool, bool, bool, int]:
    """Of those that were stopped, the ones in doubt matter most."""
    harmless = not (cause.error or cause.in_doubt)
    return cause.tolerated, not cause.error, harmless, -len(cause.members)


def stem(name: str) -> str:
    """What `fetch[3]` shares with `fetch[4]`, and `load_1` with `load_2`."""
    return _NUMBER.sub("", name)


def _wording(message: str) -> str:
    """Its plain words, without the ids, numbers, paths and quoted values that vary by item."""
    words = (word.strip("()[].,:;") for word in message[:_TELLING_CHARACTERS].split())
    return " ".join(filter(str.isalpha, words))
