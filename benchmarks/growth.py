"""Every feature at two sizes, ten times apart: its cost, and how time and memory grow."""

import asyncio
import gc
import sys
import tempfile
import tracemalloc

from harness import alternate, duration, row

from flowkit import Limit, Poll, Retry, Skip, branch, chain, context, dag, group, node


@node
def one(*upstream):
    return 1


@node
def same(x):
    return x


@node
async def same_async(x):
    return x


@node
def fail(*upstream):
    raise ValueError


@node
def skip():
    raise Skip


@node(retry=Retry(2, delay=0))
def second_time(x):
    if context().attempt == 1:
        raise ValueError
    return x


@branch
def first(choice):
    return choice


@dag
def child(x):
    return same(same(x))


def chained(size, function=same):
    handle = 0
    for _ in range(size):
        handle = function(handle)
    return handle


def dense(size):
    side = round(size**0.5)
    sources = [one() for _ in range(side)]
    return [one(*sources) for _ in range(side)]


def diamonds(size):
    join = one()
    for _ in range(size // 4):
        left, right = one(), one()
        join = join >> first(left.node_id) >> [left, right] >> one()


def groups(size):
    made = []
    for number in range(size // 2):
        with group(f"g{number}") as members:
            one() >> same()
        made.append(members)
    chain(*made)


def teardowns(size):
    for _ in range(size // 3):
        setup = one()
        setup >> fail() >> one().as_teardown(setups=setup)


def mapped(function, **options):
    return lambda size: function.override(**options).expand(x=range(size))


def run(body, status="completed", **options):
    def prepare(size):
        flow = dag(lambda: body(size), id="growth", **options)
        return lambda: flow.start().wait().status == status

    return prepare


def arun(body):
    def prepare(size):
        flow = dag(lambda: body(size), id="growth")
        return lambda: asyncio.run(flow.arun()).ok

    return prepare


def plan(body, **options):
    def prepare(size):
        flow = dag(lambda: fail(body(size)), id="growth", **options)
        failed = flow.start().wait()
        return lambda: flow.plan_replay(failed.id).to_run == ["fail"]

    return prepare


def read(size):
    flow = dag(lambda: chained(size), id="growth")
    return lambda: all(node.attempts for node in flow.run().nodes.values())


def cases(store):
    """Each is a title, the smaller size, and a function from a size to the work to time."""
    wide = Limit(concurrency=4, rate=10**9)
    yield "Nodes in a chain", 10_000, run(chained)
    yield "Async nodes in a chain, `arun`", 10_000, arun(lambda n: chained(n, same_async))
    yield "Sync nodes in a chain, `arun`", 10_000, arun(chained)
    yield "Sync and async nodes by turns", 1000, run(lambda n: chained(n // 2, _by_turns))
    yield "Inline nodes", 1000, run(chained, executor="inline")
    yield "Edges of a dense graph", 10_000, run(dense)
    yield "Nodes in groups, wired with `>>`", 5000, run(groups)
    yield "Nodes in branch diamonds", 5000, run(diamonds)
    yield "Nodes with set-ups and teardowns", 3000, run(teardowns, "failed")
    yield "Items", 10_000, run(mapped(same))
    yield "Items with a timeout", 10_000, run(mapped(same, timeout=60))
    yield "Items under a limit", 5000, run(mapped(same, limit=wide))
    yield "Items that are polled", 10_000, run(mapped(same, poll=Poll(lambda x: x >= 0)))
    yield "Items that retry once", 2000, run(mapped(second_time))
    yield "Items with a listener", 10_000, run(mapped(same), on_event=lambda event: None)
    yield "Items with an async listener", 10_000, run(mapped(same), on_event=same_async.function)
    yield "Items, durable", 2000, run(mapped(same), store=store)
    yield "Nodes in a chain, durable", 1000, run(chained, store=store)
    yield "Child DAGs", 500, run(lambda n: child.expand(x=range(n)))
    yield "Child DAGs, durable", 100, run(lambda n: child.expand(x=range(n)), store=store)
    yield "Failed nodes", 5000, run(lambda n: [fail() for _ in range(n)], "failed")
    yield "Blocked nodes", 10_000, run(lambda n: chain(fail, *[one() for _ in range(n)]), "failed")
    yield "Skipped nodes", 10_000, run(lambda n: chain(skip, *[one() for _ in range(n)]))
    yield "Nodes run and their records read", 5000, read
    yield "Nodes in a replay's plan", 2000, plan(chained)
    yield "Items in a replay's plan, from a store", 2000, plan(mapped(same), store=store)


def _by_turns(handle):
    return same_async(same(handle))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_without_full_collections(small, large):
    """Python begins those only once a run has kept some 70,000 objects, as the larger ones do."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 10**9)
    times = alternate({"small": small, "large": large}, expect=True, repeat=3, warm_up=False)
    gc.set_threshold(*thresholds)
    return times["large"] / times["small"]


def main(only):
    with tempfile.TemporaryDirectory() as store:
        for title, size, prepare in cases(store):
            if only not in title:
                continue
            small, large = prepare(size), prepare(10 * size)
            times = alternate(
                {"small": small, "large": large}, expect=True, repeat=3, warm_up=False
            )
            time, memory = times["large"] / times["small"], peak_bytes(large) / peak_bytes(small)
            result = f"{time:.1f}x the time, {memory:.1f}x the memory"
            if time > 13:
                result += f"; {time_without_full_collections(small, large):.1f}x with no full gc"
            row(
                f"{title}: {size:,}, then {10 * size:,}",
                f"{duration(times['large'] / size / 10)} each",
                result=result,
                goal="13x, 11x",
                met=time <= 13 and memory <= 11,
            )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
