import copy
import dataclasses
import gc
import weakref

import pytest

from flowkit import DefinitionError, dag, node


def output_of(body):
    return dag(body, id="job").run().output


@dataclasses.dataclass
class Job:
    factor: int

    @node
    def scale(self, x):
        return x * self.factor


def test_a_method_that_is_a_node_follows_its_own_instance_and_leaves_it_alone():
    job = Job(2)
    assert job.scale(1) == 2
    other = copy.copy(job)
    other.factor = 3
    assert other.scale(1) == 3
    assert vars(job) == {"factor": 2}


def test_a_method_that_is_a_node_can_be_overridden_and_reached_with_super():
    class Bigger(Job):
        @node
        def scale(self, x):
            return super().scale(x) + 1

    job = Bigger(2)
    assert [job.scale(1), job.scale(1)] == [3, 3]


def test_static_and_class_methods_can_be_nodes():
    class Steps:
        @node
        @staticmethod
        def static(x):
            return x

        @classmethod
        @node
        def classy(cls, x):
            return x

    assert output_of(lambda: [Steps.static(1), Steps().static(2), Steps.classy(3)]) == [1, 2, 3]


def test_a_class_method_below_the_decorator_is_told_where_to_go():
    with pytest.raises(DefinitionError, match="Put @classmethod above @node"):
        node(classmethod(abs))


def test_a_bare_method_is_one_node_for_each_instance():
    two, three, source = Job(2), Job(3), node(lambda: 1)

    @dag
    def job():
        source >> two.scale
        two.scale >> three.scale

    run = job.run()
    assert (len(run.nodes), run[two.scale], run[three.scale]) == (3, 2, 6)


def test_a_method_that_is_a_node_does_not_keep_its_instance():
    job = Job(2)
    job.scale(1)
    reference = weakref.ref(job)
    del job
    gc.collect()
    assert reference() is None


def test_a_callable_object_as_a_body_has_its_parameters_converted():
    @dataclasses.dataclass
    class Body:
        x: str

        def __call__(self, x: int, y: int):
            return node(max)(x, y)

    assert dag(Body("a field")).run(x="9", y="10").output == 10
