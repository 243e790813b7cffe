import dataclasses
import functools
import operator
import pickle

import numpy as np
import pydantic
import pytest

from flowkit import DAG, DefinitionError, Retry, RunFailed, dag, node


@node
def same(x=1):
    return x


def test_a_fixed_dag_takes_its_id_by_name():
    with DAG(id="fixed") as fixed:
        same()
    assert fixed.run().dag_id == "fixed"


@pytest.mark.parametrize(
    ("options", "message"), [({}, "id must be"), ({"dag_id": "x"}, "has no option 'dag_id'")]
)
def test_a_fixed_dag_without_an_id_is_a_mistake(options, message):
    with pytest.raises(DefinitionError, match=message):
        DAG(**options)


def test_expanding_over_a_bare_node_says_to_call_it():
    with pytest.raises(DefinitionError, match=r"Call it: same\(\)"):
        dag(lambda: same.expand(x=same)).run()


def test_a_failure_can_cross_to_another_process_without_its_run():
    with pytest.raises(RunFailed) as raised:
        node(lambda: 1 / 0).run()
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (type(copied), str(copied), copied.run) == (RunFailed, str(raised.value), None)


def test_a_node_is_pickled_by_its_name_as_a_function_is():
    assert pickle.loads(pickle.dumps(same)) is same


@pytest.mark.parametrize("slots", [False, True])
def test_a_handle_in_a_dataclass_does_not_become_the_output(slots):
    result = dataclasses.make_dataclass("Result", ["rows"], slots=slots)
    with pytest.raises(DefinitionError, match="returns a Result that holds handles"):
        dag(lambda: result([same(2)]), id="job").run()


@pytest.mark.parametrize("value", [1.5, int, pytest, np.ones(2), {1}, same.task], ids=type)
def test_a_body_may_return_any_plain_object(value):
    assert dag(lambda: value, id="job").run().output is value


def test_a_field_as_a_default_is_told_where_to_go():
    with pytest.raises(DefinitionError, match=r"size: Annotated\[int, Field"):

        @dag
        def job(size: int = pydantic.Field(3, gt=0)): ...


def test_none_is_taken_where_it_is_the_default():
    @dag
    def job(size: int = None):  # noqa: RUF013
        return same(size)

    assert job.run(**job.run().params).output is None


def test_the_parameters_of_a_partial_body_are_converted():
    def body(x: int, y: int):
        return same(x + y)

    assert dag(functools.partial(body, y=1)).run(x="2").output == 3


def test_a_numpy_duration_gives_no_warning():
    assert Retry(2, delay=np.float32(1)).delay == 1


def test_a_bare_node_can_be_a_teardown():
    broken, tidy = node(lambda: 1 / 0, id="broken"), node(lambda: "done", id="tidy")
    assert dag(lambda: broken >> tidy.as_teardown(), id="job").start().wait()["tidy"] == "done"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: same.expand([1, 2]), r"by name: expand\(x=items\)"),
        (lambda: -same(1), "Pass it to a node"),
        (lambda: 5 % same(1), "Pass it to a node"),
        (lambda: same(1) | same(2), "Pass it to a node"),
        (lambda: round(same(1)), "Pass it to a node"),
        (lambda: operator.setitem(same({}), "key", 1), "Pass it to a node"),
    ],
)
def test_a_slip_with_a_node_or_a_handle_gets_advice(mistake, advice):
    with pytest.raises(DefinitionError, match=advice):
        dag(mistake, id="job").run()
