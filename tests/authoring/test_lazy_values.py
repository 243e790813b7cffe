"""Generators and their like become lists, so that nothing finds them used up."""

import itertools

import pytest

from flowkit import Retry, context, dag, node
from tests.support.runs import ended


@node
def same(x):
    return x


@node(retry=Retry(2, delay=0))
def read_twice(rows):
    rows = list(rows)
    if context().attempt == 1:
        raise ConnectionError
    return rows


def output_of(body):
    return dag(body, id="job").run().output


LAZY = {
    "map": lambda: map(abs, [1, 2]),
    "filter": lambda: filter(None, [0, 1, 2]),
    "zip": lambda: zip([1], [2], strict=True),
    "enumerate": lambda: enumerate("ab"),
    "chain": lambda: itertools.chain([1], [2]),
    "generator": lambda: (x for x in [1, 2]),
}


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_lazy_result_is_whole_for_every_consumer_and_attempt(make):
    def body():
        rows = node(make, id="rows")()
        return read_twice(rows), read_twice(rows), same.expand(x=rows)

    assert output_of(body) == (list(make()),) * 3


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_lazy_argument_is_whole_for_every_attempt(make):
    assert read_twice.run(make()).output == list(make())
    assert output_of(lambda: same.expand(x=make())) == list(make())


@pytest.mark.parametrize(
    "calls",
    [
        lambda: (same(x) for x in range(3)),
        lambda: map(same, range(3)),
        lambda: {x: same(x) for x in range(3)}.values(),
    ],
    ids=["generator", "map", "values"],
)
def test_calls_in_a_generator_or_a_dicts_values_are_nodes_of_the_graph(calls):
    run = dag(lambda: node(sum)(calls()), id="job").run()
    assert (run.output, len(run.nodes)) == (3, 4)
    assert output_of(calls) == [0, 1, 2]


def test_a_generator_within_an_argument_may_call_the_node_that_takes_it():
    run = dag(lambda: same({"all": (same(x) for x in "ab")}), id="job").run()
    assert (run.output, list(run.nodes)) == ({"all": ["a", "b"]}, ["same", "same__1", "same__2"])


def test_a_lazy_parameter_is_whole_for_a_replay():
    answers = iter([0, 1])
    job = dag(lambda rows: node(lambda: 1 / next(answers))() >> same(rows), id="job")
    assert job.replay(ended(job, rows=map(abs, [1, 2]))).output == [1, 2]
