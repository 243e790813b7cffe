"""What ten times the size costs with a store: replays, children, failures and history.

Each case prepares a store, and returns the work to be timed, which gives back the size.
"""

import gc
import statistics
import tempfile
import time
from contextlib import suppress

from harness import duration, row

from flowkit import RunFailed, Store, dag, node


@node
def add_one(number):
    return number + 1


def gate():
    """A node, and the list that makes it fail until that is cleared."""
    shut = [True]

    @node(id="gate")
    def passing(number):
        if shut:
            raise ValueError("shut")
        return number

    return passing, shut


def failed_chain(store, size):
    last, shut = gate()

    @dag(store=store)
    def chain():
        number = 0
        for _ in range(size):
            number = add_one(number)
        return last(number)

    run_id = chain.start().wait().id
    shut.clear()
    return chain, run_id


def planning(store, size):
    chain, run_id = failed_chain(store, size)
    return lambda: len(chain.plan_replay(run_id).reused)


def replaying(store, size):
    chain, run_id = failed_chain(store, size)
    return lambda: chain.replay(run_id).output


def reading(store, size):
    _, run_id = failed_chain(store, size)
    return lambda: sum(n.status == "completed" for n in Store(store).get(run_id).nodes.values())


def children(store, size):
    child = dag(lambda number: add_one(number), id="child")
    parent = dag(lambda: child.expand(number=range(size)), id="parent", store=store)
    return lambda: parent.run().output[-1]


def failures(store, size):
    letters, (fail, _) = [], gate()
    flow = dag(lambda: fail.expand(number=range(size)), id="flow", store=store)
    flow = flow.override(on_failure=letters.append)
    return lambda: flow.start().wait() and len(letters[-1].failures)


def replays_in_a_line(store, size):
    fail, _ = gate()
    flow = dag(lambda: fail(add_one(0)), id="flow", store=store)
    first = flow.start().wait().id

    def work():
        for _ in range(size):
            with suppress(RunFailed):
                flow.replay(first)
        return len(Store(store).runs()) - 1

    return work


def failed_runs(store, size):
    fail, _ = gate()
    flow = dag(lambda: fail(0), id="flow", store=store)
    for _ in range(size):
        flow.start().wait()
    return Store(store)


def letters(store, size):
    history = failed_runs(store, size)
    return lambda: len(history.dead_letters())


def pruning(store, size):
    history = failed_runs(store, size)
    return lambda: history.prune(0)


CASES = [
    ("Plan the replay of {:,} stored nodes", planning, 20_000, "a node"),
    ("Replay {:,} stored nodes, all reused", replaying, 20_000, "a node"),
    ("Read a stored run of {:,} nodes", reading, 20_000, "a node"),
    ("Run {:,} durable child DAGs", children, 1000, "a child"),
    ("Store {:,} failed items, and deliver their letter", failures, 20_000, "an item"),
    ("Replay one run {:,} times over", replays_in_a_line, 300, "a replay"),
    ("Read {:,} dead letters", letters, 1000, "a letter"),
    ("Prune {:,} runs", pruning, 1000, "a run"),
]


def timed(case, folder, size):
    work = case(tempfile.mkdtemp(dir=folder), size)
    gc.collect()
    began = time.perf_counter()
    result = work()
    took = time.perf_counter() - began
    if result != size:
        raise SystemExit(f"{case.__name__} gave a wrong result: {result}")
    return took


def main(folder):
    for what, case, size, unit in CASES:
        turns = [(timed(case, folder, size // 10), timed(case, folder, size)) for _ in range(3)]
        tenth, whole = map(statistics.median, zip(*turns, strict=True))
        row(
            f"{what.format(size)}, on SQLite",
            f"{duration(whole / size)} {unit}",
            f"a tenth as many: {duration(tenth / (size // 10))}",
            f"{whole / tenth:.1f}x the time",
            "13x",
            whole / tenth <= 13,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
