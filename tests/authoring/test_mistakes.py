"""A mistake in a definition names the node, the fix, and the user's file and line."""

import math
from collections import deque
from dataclasses import make_dataclass
from datetime import timedelta

import pytest

from flowkit import (
    DAG,
    DefinitionError,
    Limit,
    Poll,
    Retry,
    RunFailed,
    branch,
    chain,
    dag,
    group,
    node,
)
from tests.support.runs import gives

a, b, c = map(gives, "abc")
child = dag(lambda: None, id="child")


def plain(rows):
    return rows


async def later():
    pass


def generates():
    yield


load = node(plain, id="load")
spread = node(lambda first, *rest: None, id="spread")
echo = node(plain)


def assert_refused(action, mistake, parts):
    with pytest.raises(DefinitionError) as caught:
        action()
    message = str(caught.value)
    assert [part for part in parts if part not in message] == [], message
    assert message.endswith(f" test_mistakes.py:{mistake.__code__.co_firstlineno}")


WIRING = [
    (lambda: load(), ["load needs 'rows'", "(rows=...)"]),
    (lambda: [a, b] >> load, ["load needs 'rows'", "(a, b)", "Say which"]),
    (lambda: a >> node(lambda x, y: None, id="f"), ["f needs 'x' and 'y'"]),
    (lambda: [echo(1), echo(2)] >> node(lambda plain: None), ["(plain, plain__1)", "Say which"]),
    (lambda: load(1, 2), ["load is given 2", "takes 1"]),
    (lambda: load(row=1), ["load has no parameter 'row'", "rows"]),
    (lambda: load(1, rows=1), ["load is given 'rows' twice"]),
    (lambda: a >> b >> c >> a, ["a >> b >> c >> a is a cycle"]),
    (lambda: a >> a, ["a >> a is a cycle"]),
    (lambda: [a(), a()], ["Two nodes have the id 'a'", ".override(id="]),
    (lambda: [echo(1), a >> echo], ["plain is used both bare", "Keep the handle"]),
    (lambda: [a >> echo, echo(1)], ["plain is used both bare", "Keep the handle"]),
    (lambda: a >> plain, ["not plain", "@node"]),
    (lambda: a >> [b, 3], ["not a", "int", "as arguments"]),
    (lambda: chain([a], [b, c]), ["1 and 2", "cross_downstream"]),
    (lambda: group("x/y").__enter__(), ["group", "without /"]),
    (lambda: load.expand(), ["load.expand", "expand(rows=items)"]),
    (lambda: load.expand(row=[1]), ["load has no parameter 'row'"]),
    (lambda: load.expand(rows="abc"), ["load cannot expand over a str"]),
    (lambda: load.expand(rows={1}), ["a set", "sorted"]),
    (lambda: load.expand(rows={1: 2}), ["a dict", "list of its keys"]),
    (lambda: load.expand(rows=None), ["over None", "give a list"]),
    (lambda: load.partial(rows=1).expand(rows=[1]), ["load is given 'rows' both"]),
    (lambda: a >> spread.expand(first=[1]), ["spread cannot both expand and take *args"]),
    (lambda: a >> spread.expand_kwargs([{"first": 1}]), ["spread cannot both expand"]),
    (lambda: branch(plain).expand(rows=[1]), ["plain is a branch"]),
    (lambda: child(1), ["child is given 1", "takes 0"]),
]


@pytest.mark.parametrize(("body", "parts"), WIRING, ids=[parts[0] for _, parts in WIRING])
def test_a_mistake_in_wiring_is_explained(body, parts):
    assert_refused(dag(body, id="d").run, body, parts)


OPTIONS = [
    (lambda: node(plain, retries=3), ["plain has no option 'retries'", "'retry'"]),
    (lambda: load.override(timout=3), ["no option 'timout'", "'timeout'"]),
    (lambda: node(plain, retry=3), ["plain: retry", "Retry(max_attempts=3)"]),
    (lambda: node(plain, timeout=0), ["plain: timeout", "above zero"]),
    (lambda: node(plain, timeout=-1), ["plain: timeout", "not -1"]),
    (lambda: node(plain, timeout=math.nan), ["plain: timeout", "not nan"]),
    (lambda: node(plain, timeout=timedelta(-1)), ["plain: timeout"]),
    (lambda: node(plain, timeout="5"), ["plain: timeout", "seconds or a timedelta"]),
    (lambda: node(plain, timeout=True), ["plain: timeout", "not True"]),
    (lambda: node(plain, continue_on_error="no"), ["continue_on_error", "True or False"]),
    (lambda: node(plain, trigger_rule="always"), ["trigger_rule", '"all_done"']),
    (lambda: node(plain, executor="threads"), ["executor", '"thread"']),
    (lambda: node(plain, limit=3), ["limit must be a Limit"]),
    (lambda: node(plain, poll=5), ["poll must be a Poll"]),
    (lambda: node(plain, on_retry="log"), ["on_retry must be a function"]),
    (lambda: node(plain, id=""), ["plain: id"]),
    (lambda: node(plain, id="a[0]"), ["plain: id", "without"]),
    (lambda: node(plain, idempotent=False, retry=Retry(2)), ["plain is not idem", "effect"]),
    (lambda: node(plain, retry=Retry(2)).override(idempotent=False), ["cannot be retried"]),
    (lambda: node(plain, idempotent=False, poll=Poll()), ["plain", "cannot be polled"]),
    (lambda: node(plain, executor="inline", timeout=1), ["plain", "Remove timeout"]),
    (lambda: node(later, executor="thread"), ["later is async", "Remove executor"]),
    (lambda: node("name"), ["@node(id='name')"]),
    (lambda: node(load), ["already a node", ".override"]),
    (lambda: child.as_node(limit=Limit(1)), ["child is a child DAG and takes no limit"]),
    (lambda: a >> b, [">> works only while a DAG is being built"]),
    (lambda: load.expand(rows=[1]), ["load.expand works only while a DAG is being built"]),
    (lambda: dag(plain, concurency=2), ["plain has no option", "'concurrency'"]),
    (lambda: dag(concurrency=0), ["concurrency", "1 or more"]),
    (lambda: DAG("d", concurrency=1.5), ["d: concurrency", "whole number"]),
    (lambda: DAG("d", timeout=math.nan), ["d: timeout"]),
    (lambda: child.override(on_event=[print, 3]), ["child: on_event must be a function"]),
    (lambda: child.override(max_active_runs=0), ["child: max_active_runs"]),
    (lambda: dag("name"), ["@dag(id='name')"]),
    (lambda: dag(later), ["later", "plain def"]),
    (lambda: dag(generates), ["generates"]),
    (lambda: dag(lambda *days: None), ["no *args", "Take a list"]),
    (lambda: Retry(), ["Retry: max_attempts"]),
    (lambda: Retry(0), ["Retry: max_attempts", "1 or more"]),
    (lambda: Retry(retries=3), ["Retry has no option 'retries'", "max_attempts"]),
    (lambda: Retry(2, delay=-1), ["Retry: delay"]),
    (lambda: Retry(2, delay=math.inf), ["Retry: delay", "finite"]),
    (lambda: Retry(2, max_delay=math.nan), ["Retry: max_delay"]),
    (lambda: Retry(2, strategy="linear"), ["Retry: strategy", '"exponential"']),
    (lambda: Retry(2, jitter=0.5), ["Retry: jitter"]),
    (lambda: Retry(2, on=ValueError()), ["Retry: on", "exception types"]),
    (lambda: Retry(2, on=int), ["Retry: on", "not <class 'int'>"]),
    (lambda: Poll(until=True), ["Poll: until must be a", "function"]),
    (lambda: Poll(until=later), ["Poll: until", "async"]),
    (lambda: Retry(2, on=later), ["Retry: on", "async"]),
    (lambda: Poll(every=-1), ["Poll: every"]),
    (lambda: Poll(timeout=0), ["Poll: timeout"]),
    (lambda: Limit(concurrency=0), ["Limit: concurrency"]),
    (lambda: Limit(rate=0.5), ["Limit: rate"]),
    (lambda: Limit(rate=1, per=0), ["Limit: per"]),
]


@pytest.mark.parametrize(("define", "parts"), OPTIONS, ids=[parts[0] for _, parts in OPTIONS])
def test_a_mistake_in_options_is_explained_where_it_is_made(define, parts):
    assert_refused(define, define, parts)


def test_a_timeout_is_refused_when_the_dag_makes_its_node_inline():
    body = lambda: gives("slow", timeout=1)()  # noqa: E731
    assert_refused(dag(body, id="d", executor="inline").run, body, ["Remove timeout"])


def test_all_problems_are_reported_together_before_any_node_starts():
    with DAG("other"):
        foreign = c()
    calls = []

    @dag
    def d():
        node(calls.append)(1)
        a >> b >> a
        load()
        echo([foreign])

    with pytest.raises(DefinitionError) as caught:
        d.run()
    heading, *problems = str(caught.value).splitlines()
    assert heading == "d has 3 problems:"
    first = d.body.__code__.co_firstlineno
    for part, line in [("is a cycle", 3), ("load needs", 4), ("c is a handle of another DAG", 5)]:
        assert any(part in p and p.endswith(f".py:{first + line}") for p in problems), part
    assert calls == []


def test_a_handle_kept_from_an_earlier_run_is_refused():
    kept = []

    @dag
    def d():
        kept.append(a())
        kept[0] >> b

    d.run()
    with pytest.raises(DefinitionError, match="a is a handle of another DAG, or another run"):
        d.run()


def test_a_fixed_dag_is_checked_at_the_end_of_its_block():
    with pytest.raises(DefinitionError, match="load needs 'rows'"), DAG("d"):
        load()


def test_a_long_cycle_and_many_problems_are_reported_briefly():
    @dag
    def ring():
        handles = [echo(1) for _ in range(5000)]
        chain(*handles, handles[0])

    @dag
    def many():
        for _ in range(5000):
            echo()

    for broken, part in [(ring, "is a cycle"), (many, "5,000 problems")]:
        with pytest.raises(DefinitionError, match=part) as caught:
            broken.graph()
        assert len(str(caught.value)) < 5000


def test_a_handle_hidden_in_another_object_says_where_handles_are_found():
    with pytest.raises(RunFailed, match="list, tuple or dict"):
        dag(lambda: node(lambda handles: sum(handles))(deque([a()])), id="d").run()


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda box: box,
        lambda box: [box, b()],
        lambda box: {"boxes": [box]},
        lambda box: type(box)(box),
    ],
)
def test_a_dataclass_argument_that_holds_a_handle_is_refused(wrap, slots):
    box = make_dataclass("Box", ["content"], slots=slots)
    with pytest.raises(DefinitionError, match=r"A Box holds handles.*test_mistakes\.py"):
        dag(lambda: node(plain)(wrap(box([a()]))), id="d").graph()


def test_a_handle_given_to_a_library_is_reported_at_the_users_line():
    import pandas as pd

    with pytest.raises(DefinitionError, match=r"test_mistakes\.py:\d+"):
        dag(lambda: pd.DataFrame(a()), id="d").graph()
