"""Random pipelines as plain data, with a script for every call, and the DAGs that act them out."""

import asyncio
import random
from dataclasses import dataclass, field

from flowkit import (
    DAG,
    NodeTimeout,
    NoRetry,
    Poll,
    Retry,
    RetryLater,
    Skip,
    TriggerRule,
    branch,
    dag,
    node,
)

MAX_DELAY = 1e9
ERRORS = {
    "error": lambda wait: ConnectionError(),
    "timeout": lambda wait: NodeTimeout("too slow"),
    "fatal": lambda wait: NoRetry(),
    "skip": lambda wait: Skip(),
    "later": lambda wait: RetryLater(after=wait),
    "much later": lambda wait: RetryLater(after=2 * MAX_DELAY),
}


@dataclass
class Act:
    """What one call does: `ok`, `unready` (of a poll), or one of `ERRORS`."""

    outcome: str
    seconds: float
    wait: float = 0


@dataclass
class Step:
    id: str
    upstream: list[str]
    kind: str
    """`node`, `branch`, `mapped` or `child`."""
    rule: str
    tolerated: bool
    unsafe: bool = False
    attempts: int | None = None
    """`None` inherits the DAG's policy."""
    delay: float = 0
    poll_every: float | None = None
    poll_timeout: float | None = None
    setups: list[str] | None = None
    choice: list[str] = field(default_factory=list)
    scripts: dict[str, list[Act]] = field(default_factory=dict)
    """For the node itself, or for each item."""
    child: "Scenario | None" = None
    child_story: object = None
    """What the sequential model has predicted for it, once that was needed."""
    nested: bool = False
    """Whether each call is made by a small child DAG, which the step retries and maps."""
    unwinds_in: float = 0
    """How long a child takes to end once it is cancelled."""

    @property
    def is_child(self):
        return bool(self.child or self.nested)


@dataclass
class Scenario:
    steps: list[Step]
    concurrency: int
    attempts: int
    delay: float
    fail_fast: bool = False
    stop: tuple[str, float] | None = None
    """`cancelled` or `timed-out`, and when."""


def random_scenario(
    seed, *, call=(0.1, 10), wait=(0.1, 25), children=True, halts=True, deadlines=True
):
    """`call` and `wait` are the ranges of those durations. No two come out the same."""
    rng = random.Random(seed)
    trouble, density = rng.choice([0.1, 0.3, 0.6]), rng.uniform(0.5, 2.5)

    def script(step):
        acts = []
        for _ in range(4):
            while step.poll_every and rng.random() < 0.5:
                acts.append(Act("unready", rng.uniform(*call)))
            outcome = rng.choice([*ERRORS, "error"]) if rng.random() < trouble else "ok"
            acts.append(Act(outcome, rng.uniform(*call), rng.uniform(*wait)))
        return acts

    def random_step(id, earlier):
        upstream = [up.id for up in earlier if rng.random() < density / len(earlier)]
        kind = rng.choices(["node", "branch", "mapped", "child"], [6, 2, 2, children])[0]
        rule = rng.choice(list(TriggerRule)) if rng.random() < 0.4 else "all_success"
        step = Step(id, upstream, kind, str(rule), tolerated=rng.random() < 0.2)
        if rng.random() < 0.15:
            step.setups = rng.sample(upstream, rng.randint(0, len(upstream)))
        step.unwinds_in = rng.uniform(0, 40)
        if kind == "child":
            step.child = random_scenario(
                rng.random(), call=call, wait=wait, halts=False, children=0, deadlines=deadlines
            )
            return step
        step.nested = children and kind != "branch" and rng.random() < 0.15
        step.unsafe = not step.nested and rng.random() < 0.1
        if not step.unsafe:
            step.attempts, step.delay = rng.choice([None, 1, 2, 3, 4]), rng.uniform(*wait)
        if not (step.unsafe or step.nested) and rng.random() < 0.2:
            step.poll_every = rng.uniform(*wait)
            # Items that start together would reach their deadlines in no certain order.
            if deadlines and kind != "mapped" and rng.random() < 0.7:
                step.poll_timeout = rng.uniform(*wait)
        items = [f"{id}[{item}]" for item in range(rng.randint(0, 4))]
        step.scripts = {name: script(step) for name in (items if kind == "mapped" else [id])}
        return step

    steps = []
    for number in range(rng.randint(1, 14)):
        steps.append(random_step(f"n{number}", steps))
    for step in steps:
        if step.kind == "branch":
            step.choice = [s.id for s in steps if step.id in s.upstream and rng.random() < 0.5]
    scenario = Scenario(steps, rng.choice([1, 2, 3, 16]), rng.choice([1, 3]), rng.uniform(*wait))
    if halts:
        scenario.fail_fast = rng.random() < 0.25
        if rng.random() < 0.35:
            scenario.stop = rng.choice(["cancelled", "timed-out"]), rng.uniform(*wait)
    return scenario


def dag_of(scenario, options_for=lambda step: {}):
    """A DAG, good for one run. `options_for` may add node options, and `sync=False`."""
    retry = Retry(scenario.attempts, scenario.delay, max_delay=MAX_DELAY)
    handles = {}
    with DAG(
        "random", concurrency=scenario.concurrency, retry=retry, fail_fast=scenario.fail_fast
    ) as built:
        for step in scenario.steps:
            options = {
                "id": step.id,
                "trigger_rule": step.rule,
                "continue_on_error": step.tolerated,
            }
            if step.attempts:
                options["retry"] = Retry(step.attempts, step.delay, max_delay=MAX_DELAY)
            if step.child:
                made = dag_of(step.child, options_for).as_node(**options)
            elif step.nested:
                made = _child_of(step).as_node(**options)
            else:
                made = _node_of(step, **options, **options_for(step))
            mapped = step.kind == "mapped"
            handle = handles[step.id] = made.expand(x=list(step.scripts)) if mapped else made()
            [handles[up] for up in step.upstream] >> handle
            if step.setups is not None:
                handle.as_teardown([handles[setup] for setup in step.setups])
    return built


def _actor(step):
    """A function that does the next thing in the script of this node or item."""
    # Not the step itself, all of which each run that fails would fingerprint.
    scripts, choice = {name: iter(acts) for name, acts in step.scripts.items()}, step.choice

    def act(x=step.id):
        scripted = next(scripts[x])
        if scripted.outcome in ERRORS:
            raise ERRORS[scripted.outcome](scripted.wait)
        return choice if scripted.outcome == "ok" else "unready"

    return act


def _node_of(step, *, sync=True, **options):
    act, seconds = _actor(step), 3600 if "timeout" in options else 0

    async def act_later(x=step.id):
        await asyncio.sleep(seconds)
        return act(x)

    if step.poll_every:
        options["poll"] = Poll(lambda value: value != "unready", step.poll_every, step.poll_timeout)
    make = branch if step.kind == "branch" else node
    return make(act if sync else act_later, idempotent=not step.unsafe, **options)


def _child_of(step):
    """Its first node fails if it is run twice, as it would be if a retry did not resume."""
    unprepared, act = set(step.scripts), node(_actor(step))
    prepare = node(lambda x: unprepared.remove(x), id="prepare")
    return dag(lambda x=step.id: prepare(x) >> act(x), id="nested")
