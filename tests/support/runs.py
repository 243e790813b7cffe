"""Small nodes to build test DAGs from, and short ways to read a run."""

import threading
import time

import flowkit  # Not its `node`: a worker that comes for `until` need not import the engine.
from flowkit import RunFailed, context

PATIENCE = 60
"""How long a test waits for what should happen at once. Only a failing test waits so long."""


def gives(id, value=None, **options):
    """A node that ignores its inputs. Its value is its id, unless another is given."""
    return flowkit.node(lambda: id if value is None else value, id=id, **options)


def fails(id, error=None, **options):
    def fail():
        raise ValueError(f"{id} broke") if error is None else error

    return flowkit.node(fail, id=id, **options)


def flaky(id, failures, **options):
    """A node that fails so many times, and then gives the number of its attempt."""

    def attempt():
        if (number := context().attempt) <= failures:
            raise ConnectionError(f"attempt {number}")
        return number

    return flowkit.node(attempt, id=id, **options)


def gathers(id, **options):
    """A node whose value is the tuple of all that it is fed."""
    return flowkit.node(lambda *inputs: inputs, id=id, **options)


class Blocker:
    """A node's function that holds its thread until released, or until the `with` block ends."""

    def __init__(self):
        self.started = threading.Event()
        self.released = threading.Event()
        self.contexts = []

    def __call__(self):
        self.contexts.append(context())
        self.started.set()
        assert self.released.wait(PATIENCE)
        return "released"

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.released.set()

    def wait(self):
        assert self.started.wait(PATIENCE)


def ended(dag, *args, **params):
    """The run, whatever its status."""
    try:
        return dag.run(*args, **params)
    except RunFailed as failure:
        return failure.run


def statuses(run):
    return {id: str(node.status) for id, node in run.nodes.items()}


def starts(run):
    """The ids of nodes and items, once for each attempt, in the order in which those began."""
    return [event.node_id for event in run.events if event.kind == "node-started" and event.attempt]


def delays(node_run):
    return [attempt.retry_delay for attempt in node_run.attempts[:-1]]


def until(condition):
    """Waits for something that sets no event, and gives it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def pass_time(clock, seconds):
    """Moves a virtual clock on while nodes are at work, and waits for the timers that fall due."""
    fired = threading.Event()
    clock.skipped += seconds
    clock.after(0, fired.set)
    assert fired.wait(PATIENCE)
