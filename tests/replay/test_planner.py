"""The planner alone: a journal and a graph's shape in, a plan out. No engine and no user code."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from flowkit.model.journal import Ended, Expanded, Header, Journal, NodeInfo, Paged, Started
from flowkit.model.record import RunRecord
from flowkit.model.status import COMPLETED, FAILED, SKIPPED, RunStatus
from flowkit.model.values import Unsaved
from flowkit.replay.cases import Edit
from flowkit.replay.fingerprints.code import VERSION
from flowkit.replay.planner import plan_replay
from flowkit.scheduler.choices import Choices, Scope


class Written(Journal):
    def __init__(self, shape, entries):
        self._shape, self._entries = shape, entries

    def header(self):
        return Header("old", "etl", None, {}, datetime.fromtimestamp(0, UTC), 0, RunStatus.FAILED)

    def shape(self):
        return self._shape

    def entries(self):
        return self._entries

    def output(self):
        return None

    def child(self, run_id):
        raise LookupError(run_id)


class Facts:
    """What the engine would find out."""

    steady = frozenset()

    def __init__(self, edits=(), expired=False, damage=None):
        self.edits = dict.fromkeys(edits, Edit("variable RATE has", is_data=True))
        self.is_key_expired = lambda node, first_use: expired
        self.fault = lambda kept: damage
        self.edited_items = self.look_alikes = self.file_times = lambda *_: ()
        self.has_hidden_items = self.item_keys = self.newest = lambda *_: None


def done(node, item=None, value=1):
    return [Started(1, node, item, 1), Ended(2, node, item, COMPLETED, value)]


def broke(node, item=None, harmless=False):
    return [Started(1, node, item, 1), Ended(2, node, item, FAILED, harmless=harmless)]


PASTS = {
    "done": done("a"),
    "failed": broke("a"),
    "refused": broke("a", harmless=True),
    "killed": [Started(1, "a", None, 1)],
    "unstarted": [],
    "skipped": [Ended(2, "a", None, SKIPPED)],
    "unsaved": done("a", value=Unsaved("save=False", on_purpose=True)),
    "paged": [Started(1, "a", None, 1), Paged(2, "a", None, [1], 1), *broke("a")],
    "items": [Expanded(1, "a", None, ["x", "y"]), *done("a", 0), *broke("a", 1)],
}
UNSAFE, KEYED, MAPPED = {"unsafe": True}, {"keyed": True}, {"mapped": True}
CODE, ARGUMENTS = {"code": VERSION + "new"}, {"arguments": "new"}
EDITED, IN_DOUBT = "rerun or reuse", "rerun or assume"


def plan(past, kind, edit, facts, said):
    """Of `a >> b`, where `b` has not run. Gives the question about `a`, or else its action."""
    a = NodeInfo("a", [], code=VERSION, **kind)
    b = NodeInfo("b", ["a"], inputs=["a"], code=VERSION)
    before = RunRecord(Written({"a": a, "b": b}, PASTS[past]))
    shape = {"a": replace(a, **edit), "b": b}
    made = plan_replay(shape, (), before, Scope(Choices(**said), False), Facts(**facts))
    assert made.steps[-1].action == "run"
    return ", ".join(" or ".join(it.choices) for it in made.problems) or made.steps[0].action


@pytest.mark.parametrize(
    ("past", "kind", "edit", "facts", "said", "expected"),
    [
        ("done", {}, {}, {}, {}, "reuse"),
        ("done", {}, {}, {}, {"rerun": "a"}, "run"),
        ("done", {}, {}, {"damage": "it is damaged"}, {}, "rerun"),
        ("done", {}, CODE, {}, {}, EDITED),
        ("done", {}, ARGUMENTS, {}, {}, EDITED),
        ("done", {}, {}, {"edits": "a"}, {}, EDITED),
        ("done", {}, CODE, {}, {"changed": "rerun"}, "run"),
        ("done", {}, CODE, {}, {"changed": "reuse"}, "reuse"),
        ("done", {}, CODE, {}, {"changed": "rerun", "reuse": "a"}, "reuse"),
        ("done", UNSAFE, CODE, {}, {"changed": "rerun"}, EDITED),
        ("done", UNSAFE, CODE, {}, {"changed": "reuse"}, EDITED),
        ("done", KEYED, CODE, {}, {"changed": "rerun"}, EDITED),
        ("failed", {}, CODE, {}, {}, "run"),
        ("failed", UNSAFE, {}, {}, {}, IN_DOUBT),
        ("failed", UNSAFE, CODE, {}, {"changed": "rerun"}, IN_DOUBT),
        ("failed", UNSAFE, {}, {}, {"rerun": "a"}, "run"),
        ("failed", UNSAFE, {}, {}, {"assume": {"a": 1}}, "reuse"),
        ("failed", KEYED, {}, {}, {}, "run"),
        ("failed", KEYED, ARGUMENTS, {}, {}, IN_DOUBT),
        ("failed", KEYED, {}, {"edits": "a"}, {}, IN_DOUBT),
        ("failed", KEYED, {}, {"expired": True}, {}, IN_DOUBT),
        ("refused", KEYED, {}, {"expired": True}, {}, "run"),
        ("refused", UNSAFE, {}, {}, {}, "run"),
        ("killed", {}, {}, {}, {}, "run"),
        ("killed", UNSAFE, {}, {}, {}, IN_DOUBT),
        ("unstarted", UNSAFE, CODE, {}, {}, "run"),
        ("skipped", {}, {}, {}, {}, "reuse"),
        ("skipped", {}, CODE, {}, {}, "run"),
        ("unsaved", {}, {}, {}, {}, "run"),
        ("unsaved", UNSAFE, {}, {}, {}, "rerun"),
        ("paged", {}, {}, {}, {}, "run"),
        ("paged", {}, CODE, {}, {}, EDITED),
        ("paged", {}, ARGUMENTS, {}, {}, "run"),
        ("items", MAPPED, {}, {}, {}, "run"),
        ("items", MAPPED, CODE, {}, {}, EDITED),
        ("items", MAPPED, CODE, {}, {"changed": "reuse"}, "run"),
        ("items", MAPPED | UNSAFE, {}, {}, {}, IN_DOUBT),
        ("items", MAPPED | UNSAFE, {}, {}, {"rerun": "a[1]"}, "run"),
    ],
)
def test_the_verdict(past, kind, edit, facts, said, expected):
    assert plan(past, kind, edit, facts, said) == expected
