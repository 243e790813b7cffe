"""Mapped items and pages are reused one by one."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

from flowkit import dag, node
from tests.support.replays import failed, questions
from tests.support.runs import PATIENCE


@pytest.fixture
def fetching(work, place):
    def define(**options):
        @dag(store=place)
        def etl(items, setting=1):
            return work.mapped("m", **options).partial(setting=setting).expand(item=items)

        return etl

    return define


def test_only_the_failed_items_run(fetching, work):
    etl = fetching()
    work.breaks("m:b", "m:c")
    failed(etl.run, list("abcd"))
    work.breaks("m:c")
    failed(etl.replay)
    assert work.ran == ["m:b", "m:c"]
    work.mend()
    run = etl.replay()
    assert (run.output, work.ran) == (["m:a", "m:b", "m:c", "m:d"], ["m:c"])
    assert [item.reused for item in run.nodes["m"].items] == [True, True, False, True]


@pytest.mark.parametrize(
    ("before", "after", "ran"), [("abc", "dcab", "d"), ("aab", "aaba", "a"), ("", "ab", "ab")]
)
def test_items_are_matched_by_their_arguments(fetching, work, before, after, ran):
    etl = fetching(idempotent=False)
    first = etl.run(list(before))
    work.mend()
    assert etl.replay(first, params={"items": list(after)}).output == [f"m:{i}" for i in after]
    assert work.ran == [f"m:{item}" for item in ran]


class Order:
    def __init__(self, number, tags):
        self.number, self.tags, self.itself = number, tags, self

    def __str__(self):
        return str(self.number)


def test_objects_are_matched_by_their_state(work, place):
    def define(*orders):
        post = work.mapped("m", idempotent=False)
        return dag(lambda: post.expand(item=orders), id="etl", store=place)

    word = "urgent"
    first = define(Order(1, [word, word]), Order(2, [])).run()
    work.mend()
    define(Order(3, []), Order(2, []), Order(1, [word, "".join(["ur", "gent"])])).replay(first)
    assert work.ran == ["m:3"]


def test_items_that_differ_only_deep_within_sets_are_told_apart(work, place):
    def define(*numbers):
        items = list(numbers)
        for _ in range(5):
            items = [frozenset({item}) for item in items]
        return dag(lambda: node(repr_of).expand(item=items), id="etl", store=place)

    def repr_of(item):
        return repr(item)

    first = define(1, 2).run()
    assert define(2, 1).replay(first).output == first.output[::-1]


@dataclass(eq=False)
class City:
    name: str
    roads: object = None


@pytest.mark.parametrize("roads", [set, dict.fromkeys])
def test_items_may_refer_to_each_other_through_sets_and_keys(roads):
    visited = []

    def define():
        cities = [City(name) for name in "abcd"]
        for city in cities:
            city.roads = roads(cities)
        return dag(lambda: visit.expand(city=cities), id="etl")

    @node(idempotent=False)
    def visit(city):
        visited.append(city.name)

    define().replay(define().run())
    assert sorted(visited) == list("abcd")


def test_an_unsafe_item_that_left_the_list_and_came_back_is_not_repeated(fetching, work):
    etl = fetching(idempotent=False)
    first = etl.run(list("ab"))
    for items in ("bc", "", "d"):
        etl.replay(first, params={"items": list(items)}, rerun=["m[new]"])
    etl.replay(first)
    assert etl.replay(first, params={"items": list("abcd")}).output[:2] == ["m:a", "m:b"]
    assert work.ran == ["m:a", "m:b", "m:c", "m:d"]


def test_one_item_can_be_rerun_or_assumed(fetching, work):
    etl = fetching()
    work.breaks("m:c")
    failed(etl.run, list("abc"))
    work.mend()
    assert etl.replay(rerun=["m[0]"], assume={"m[2]": "given"}).output == ["m:a", "m:b", "given"]
    assert work.ran == ["m:a"]


@pytest.mark.parametrize(("changed", "output"), [("rerun", [100, 250]), ("reuse", [1, 250])])
def test_a_fix_to_a_partly_done_node_asks_about_its_finished_items(place, changed, output):
    def define(function):
        return dag(lambda: node(function, id="m").expand(x=["1", "2.5"]), id="etl", store=place)

    failed(define(lambda x: int(x)).run)
    fixed = define(lambda x: int(float(x) * 100))
    assert questions(fixed) == {"m": "rerun or reuse"}
    assert fixed.replay(changed=changed).output == output


def test_a_new_fixed_argument_makes_every_item_run(fetching, work):
    etl = fetching()
    work.breaks("m:b")
    failed(etl.run, list("ab"))
    work.mend()
    etl.replay(params={"setting": 2})
    assert work.ran == ["m:a", "m:b"]


def test_a_new_upstream_that_only_orders_keeps_finished_items(work, place):
    @dag(store=place)
    def etl(guarded=False):
        items = work.mapped("m").expand(item=["a", "b"])
        if guarded:
            work.node("guard")() >> items

    work.breaks("m:b")
    failed(etl.run)
    work.mend()
    etl.replay(params={"guarded": True})
    assert work.ran == ["guard", "m:b"]


@pytest.mark.parametrize("idempotent", [True, False])
def test_items_follow_an_upstream_that_runs_unless_reused(work, place, idempotent):
    lists = [list("cba"), list("ab")]

    @dag(store=place)
    def etl():
        items = node(lambda: lists.pop(), id="items")()
        return work.mapped("m", idempotent=idempotent).expand(item=items)

    work.breaks("m:b")
    failed(etl.run)
    work.mend()
    if idempotent:
        etl.replay(rerun=["items"])
        assert work.ran == ["m:a", "m:b", "m:c"]
    else:
        assert questions(etl, rerun=["items"]) == {"m": "rerun or reuse", "m[1]": "rerun or assume"}
        assert etl.replay(rerun=["items", "m[1]"], reuse=["m"]).output == ["m:c", "m:b", "m:a"]
        assert work.ran == ["m:b", "m:c"]


def test_items_outlast_a_replay_that_never_reaches_them(work, place):
    @dag(store=place)
    def etl():
        setting = work.node("connect", save=False)()
        return work.mapped("m").partial(setting=setting).expand(item=["a", "b"])

    work.breaks("m:b")
    failed(etl.run)
    work.breaks("connect")
    assert failed(etl.replay).nodes["m"].status == "blocked"
    work.mend()
    assert etl.replay().output == ["m:a", "m:b"]
    assert work.ran == ["connect", "m:b"]


def test_a_replay_that_is_cancelled_part_way_loses_no_item(work, place):
    stuck = threading.Event()

    @node
    async def fetch(item):
        if item == "c" and not work.broken and not stuck.is_set():
            stuck.set()
            await asyncio.Event().wait()
        return work.do(item)

    async def cancel_a_replay():
        replay = asyncio.create_task(etl.areplay(changed="reuse"))
        await asyncio.to_thread(stuck.wait, PATIENCE)
        replay.cancel()
        await asyncio.wait([replay])

    etl = dag(lambda: fetch.expand(item=list("abcd")), id="etl", store=place, concurrency=1)
    work.breaks("b", "c", "d")
    failed(etl.run)
    work.mend()
    asyncio.run(cancel_a_replay())
    assert etl.replay().output == ["a", "b", "c", "d"]
    assert work.calls == ["b", "c", "d"]


def test_tolerated_items_run_once_they_are_all_that_is_left(fetching, work):
    etl = fetching(continue_on_error=True)
    work.breaks("m:b")
    first = etl.run(list("ab"))
    assert first.output == ["m:a", None]
    work.mend()
    assert (etl.replay(first).output, work.ran) == (["m:a", "m:b"], ["m:b"])


@pytest.fixture
def listing(work, place):
    def define(**options):
        @dag(store=place)
        def etl(setting=1):
            return work.paged("p", 4, **options)(setting)

        work.breaks("p:3")
        failed(etl.run)
        work.mend()
        return etl

    return define


def test_pages_go_on_from_the_one_that_failed(listing, work):
    etl = listing()
    work.breaks("p:4")
    failed(etl.replay)
    assert work.ran == ["p:3", "p:4"]
    work.mend()
    assert etl.replay().output == ["p:1", "p:2", "p:3", "p:4"]
    assert etl.replay().output == ["p:1", "p:2", "p:3", "p:4"]
    assert work.ran == ["p:4"]


@pytest.mark.parametrize(
    ("options", "choices"),
    [({}, {"rerun": ["p"]}), ({}, {"params": {"setting": 2}}), ({"save": False}, {})],
)
def test_pages_start_again_when_they_must(listing, work, options, choices):
    assert listing(**options).replay(**choices).output == ["p:1", "p:2", "p:3", "p:4"]
    assert work.ran == ["p:1", "p:2", "p:3", "p:4"]


def test_rerun_repeats_only_the_doubtful_page_of_an_unsafe_node(listing, work):
    etl = listing(idempotent=False)
    assert questions(etl) == {"p": "rerun or assume"}
    assert len(etl.replay(rerun=["p"]).output) == 4
    assert work.ran == ["p:3", "p:4"]
