"""Random DAGs whose nodes change their inputs and fail give one result, however they are run."""

import copy
import random

import pytest

from flowkit import Retry, dag, node
from tests.support.runs import ended
from tests.support.spoiling import make, step


def plan(seed):
    """The caller's value, and each node's upstreams, items and whether it fails."""
    draw = random.Random(seed)
    nodes = [
        (
            draw.sample(range(salt + 1), draw.randint(1, min(2, salt + 1))),
            [make(draw) for _ in range(draw.choice([1, 1, 3]))],
            salt == 3 or draw.random() < 0.4,
        )
        for salt in range(6)
    ]
    return make(draw), nodes


def expected(given, nodes):
    values = [given]
    for salt, (upstream, items, _) in enumerate(nodes):
        inputs = [values[at] for at in upstream]
        made = [
            step(salt, [*map(copy.deepcopy, inputs)], copy.deepcopy(own), 0, 0) for own in items
        ]
        values.append(made if len(items) > 1 else made[0])
    return values


def build(nodes, flaky=False, broken=None, **options):
    def body(given):
        values = [given]
        for salt, (upstream, items, fails) in enumerate(nodes):
            call = node(step).partial(salt=salt, inputs=[values[at] for at in upstream])
            call = call.partial(flaky=fails and flaky, broken=fails and broken)
            values.append(call.expand(own=items) if len(items) > 1 else call(own=items[0]))
        return values

    return dag(body, id="random", **options)


@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
@pytest.mark.parametrize(("executor", "seeds"), [("thread", 20), ("process", 4)])
def test_straight_retried_and_replayed_runs_agree(executor, seeds, stored, sqlite_store, tmp_path):
    options = {"executor": executor, "store": sqlite_store if stored else None}
    (folder := tmp_path / "flags").mkdir()
    for seed in range(seeds):
        given, nodes = plan(seed)
        right = expected(*plan(seed))
        straight = build(nodes, **options).run(given)
        retried = build(nodes, flaky=True, retry=Retry(2, delay=0), **options).run(given)
        (flag := folder / "broken").touch()
        first = ended(job := build(nodes, broken=flag, **options), given)
        flag.unlink()
        assert not first.ok
        for run in (straight, retried, job.replay(first.id if stored else first)):
            assert run.output == right, seed
            assert [each.value for each in map(run.nodes.get, ids(nodes))] == right[1:], seed
        assert (given, nodes) == plan(seed)


def ids(nodes):
    return ["step", *(f"step__{n}" for n in range(1, len(nodes)))]
