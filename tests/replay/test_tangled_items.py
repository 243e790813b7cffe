"""Items that are cyclic, or very deep, are still told apart by their arguments."""

from dataclasses import dataclass, field

import pytest

from flowkit import dag, node


@dataclass(eq=False)
class Table:
    schema: object = field(repr=False)
    title: str


def in_a_list(titles):
    for title in titles:
        table = Table([], title)
        table.schema.append(table)
        yield table


def in_a_set(titles):
    for title in titles:
        schema = set()
        schema.update(Table(schema, other) for other in "xyz")
        yield Table(schema, title)


def far_down(titles):
    for title in titles:
        schema = []
        for _ in range(5000):
            schema = [schema]
        yield Table(schema, title)


@pytest.mark.parametrize("tables", [in_a_list, in_a_set, far_down])
def test_a_replay_gives_each_item_its_own_result(tables):
    @node
    def title_of(table):
        return table.title

    @dag
    def etl(titles):
        return title_of.expand(table=list(tables(titles)))

    run = etl.replay(etl.run("ab"), params={"titles": "cba"})
    assert run.output == ["c", "b", "a"]
    assert [item.reused for item in run.nodes["title_of"].items] == [False, True, True]
