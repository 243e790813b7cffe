"""A replay asks when what a call depends on was edited, and only then."""

import logging
import os
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import reduce

import numpy
import pandas
import polars
import pyarrow
import pytest
from pydantic import SecretStr
from sqlalchemy import create_engine

from flowkit import ReplayError, context, dag, node
from flowkit.model.values import Page
from tests.support.replays import failed, questions

EDITED = "rerun or reuse"


@pytest.fixture
def failing(work, place):
    """Makes a DAG in which this body is followed by a failure, runs it, and mends the failure."""

    def run(body, **params):
        etl = dag(lambda **params: body(**params) >> work.node("last")(), id="etl", store=place)
        work.breaks("last")
        failed(etl.run, **params)
        work.mend()
        return etl

    return run


@node
def use(value):
    return 1


@dataclass
class Sale:
    id: int
    day: date


class Rule:
    def __init__(self, limit):
        self.limit, self.lock = limit, threading.Lock()


VALUES = {
    "array": lambda n: numpy.array([1, n]),
    "array of objects": lambda n: numpy.array(["a", n], dtype=object),
    "pandas": lambda n: pandas.DataFrame({"a": ["x", "y"], "b": [1, n]}),
    "pandas categories": lambda n: pandas.Series([f"c{n}"], dtype="category"),
    "pandas index": lambda n: pandas.Series([0], pandas.to_datetime([f"2027-01-0{n}"], utc=True)),
    "polars": lambda n: polars.DataFrame({"a": ["x", None], "b": [1, n]}),
    "arrow": lambda n: pyarrow.table({"a": ["x", None], "b": [1, n]}),
    "object with a lock": lambda n: [Rule(n)],
    "counter": lambda n: Counter(a=n),
    "keys": lambda n: {n: 1}.keys(),
    "items": lambda n: {1: n}.items(),
    "method of a dict": lambda n: [{1: n}.get],
    "rows": lambda n: [{"id": at, "tags": [n * (at == 40)]} for at in range(50)],
    "ragged rows": lambda n: [{f"c{n * (at == 40)}": at} for at in range(50)],
    "rows of other types": lambda n: [(at, 1 if n == 2 else True) for at in range(50)],
    "records": lambda n: [Sale(at, date(2027, 1, n if at == 40 else 1)) for at in range(50)],
    "long set": lambda n: {*range(10, 50), n},
    "lookup table": lambda n: {at: n * (at == 40) for at in range(50)},
    "shared parts": lambda n: reduce(lambda half, _: [half, half], range(60), [n] * 1024),
}


@pytest.mark.parametrize("route", ["argument", "closure"])
@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_a_value_counts_by_its_content(make, route, sqlite_store):
    def define(value):
        named = node(lambda: len(value), id="use")
        body = (lambda: use(value)) if route == "argument" else (lambda: named())
        return dag(body, id="etl", store=sqlite_store)

    first = define(make(2)).run()
    assert define(make(2)).plan_replay(first).problems == []
    assert questions(define(make(3)), first) == {"use": EDITED}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (numpy.ones((2, 3)), numpy.ones((2, 3), order="F")),
        (pandas.DataFrame({"a": [1], "b": [2]}), pandas.DataFrame({"a": [1]}).assign(b=2)),
        (polars.Series(["a", "b"]), polars.Series(["a"]).append(polars.Series(["b"]))),
        (pyarrow.chunked_array([[1, 2]]), pyarrow.chunked_array([[0, 1], [2]])[1:]),
        ([{"a": "x y", "b": 2}] * 50, [{"b": 2, "a": " ".join("xy")} for _ in range(50)]),
    ],
    ids=["numpy", "pandas", "polars", "arrow", "rows"],
)
def test_equal_tables_are_the_same_however_they_are_laid_out(one, other):
    first = dag(lambda: use(one), id="etl").run()
    assert dag(lambda: use(other), id="etl").plan_replay(first).problems == []


def test_data_that_was_edited_in_place_is_asked_about_by_name(failing):
    config = {"rate": 1}
    scale = node(lambda: config["rate"], id="scale")
    etl = failing(lambda: scale())
    config["rate"] = 2
    with pytest.raises(ReplayError, match="scale completed, but its variable config has changed"):
        etl.replay()
    assert etl.replay(changed="rerun")["scale"] == 2


@pytest.mark.parametrize("route", ["argument", "closure", "parameter", "child"])
def test_a_file_counts_by_its_size_and_time(failing, tmp_path, route):
    (path := tmp_path / "rates").write_text("1")
    named, child = node(lambda: path.name, id="use"), dag(lambda file: use(file), id="child")
    bodies = {
        "argument": lambda file: use({"all": [path]}),
        "closure": lambda file: named(),
        "parameter": lambda file: use(file),
        "child": lambda file: child(file),
    }
    etl = failing(bodies[route], file=path)
    assert etl.plan_replay().problems == []
    os.utime(path, (0, 0))
    assert list(questions(etl).values()) == [EDITED]
    path.unlink()
    assert etl.plan_replay().problems == []


def test_only_the_finished_item_whose_file_was_edited_is_asked_about(place, tmp_path):
    files = [tmp_path / name for name in "abc"]
    for file, text in zip(files, "12x", strict=True):
        file.write_text(text)
    read = node(lambda file: int(file.read_text()), id="read")
    etl = dag(lambda: read.expand(file=files), id="etl", store=place)
    failed(etl.run)
    files[2].write_text("33")
    assert etl.plan_replay().problems == []
    files[0].write_text("11")
    assert questions(etl) == {"read[0]": EDITED}
    run = etl.replay(changed="rerun")
    assert (run.output, run.node("read[1]").reused) == ([11, 2, 33], True)


def define_busy_job(work, place, database):
    """Each call stands for a new process, in which the counters are at their start."""
    calls, seen, lock, log = 0, [], threading.Lock(), logging.getLogger("job")
    rule, engine = Rule(0), create_engine("sqlite://")

    @node
    def write(path, rule, engine):
        nonlocal calls
        with lock, closing(sqlite3.connect(path)) as connection, connection:
            calls, rule.limit = calls + 1, rule.limit + 1
            seen.append(calls)
            log.info("call %s", calls)
            connection.execute(f"CREATE TABLE IF NOT EXISTS t{os.urandom(4).hex()} (n)")

    from sklearn.linear_model import Ridge  # Here, or every worker would spend a second.

    child = dag(lambda n: write(database, rule, engine), id="child")

    @dag(store=place)
    def etl(day=1):
        made = []
        fit = node(lambda model: made.append(model.fit([[0], [1]], [0, 1]).alpha), id="fit")
        work_done = [fit(Ridge()), write(database, rule, engine), child.expand(n=[1, 2])]
        work_done >> write.override(id="again")(database, rule, engine) >> work.node("last")()

    return etl


def test_what_the_run_itself_changed_is_no_edit(work, place, tmp_path):
    etl = define_busy_job(work, place, tmp_path / "db")
    work.breaks("last")
    failed(etl.run)
    failed(etl.replay, rerun=["child[0]/write"])
    if place:
        failed(define_busy_job(work, place, tmp_path / "db").replay)
        etl = define_busy_job(work, place, tmp_path / "db")
    work.mend()
    assert etl.plan_replay().to_run == ["last"]
    assert etl.replay().ok


def test_a_counter_that_other_runs_move_on_is_no_edit(work, store):
    calls = []
    count = node(lambda: calls.append(1), id="count")
    etl = dag(lambda day: count() >> work.node("last")(), id="etl", store=store)
    work.breaks("last")
    first = failed(etl.run, 1)
    work.mend()
    etl.run(2)
    assert etl.replay(first).nodes["count"].reused


def test_an_edit_is_remembered_for_a_node_that_a_replay_left_out(work, place):
    config = {"rate": 1}
    scale = node(lambda: config["rate"], id="scale")
    etl = dag(lambda: [scale(), work.node("other")()], id="etl", store=place)
    work.breaks("other")
    first = failed(etl.run)
    work.mend()
    config["rate"] = 2
    etl.override(targets=["other"]).replay(first)
    assert questions(etl, first) == {"scale": EDITED}


def test_a_resource_made_of_a_changed_parameter_is_asked_about(failing):
    etl = failing(lambda name: use(create_engine(f"sqlite:///{name}")), name="a")
    assert etl.plan_replay().problems == []
    assert questions(etl, params={"name": "b"}) == {"use": EDITED}


def test_a_fix_to_a_partly_paged_node_asks(work, place):
    def define(size):
        def fetch():
            page = context().checkpoint or 1
            return Page([work.do(page) * size], page + 1, last=page == 2)

        return dag(lambda: node(fetch)(), id="etl", store=place)

    work.breaks(2)
    failed(define(1).run)
    work.mend()
    assert questions(define(10)) == {"fetch": EDITED}
    assert define(10).replay(changed="rerun").output == [10, 20]


@pytest.mark.parametrize("changed", ["rerun", "reuse"])
def test_changed_answers_like_questions_but_none_about_an_unsafe_call(failing, work, changed):
    config = {"rate": 1}

    @node
    def scale(n):
        return config["rate"]

    post = scale.override(id="post", idempotent=False)
    etl = failing(lambda: [scale(n) for n in range(7)] >> node(lambda: 0, id="join")() >> post(0))
    config["rate"] = 2
    with pytest.raises(ReplayError) as raised:
        etl.replay()
    assert str(raised.value).splitlines()[1:] == [
        "  Each of 7 nodes (scale, scale__1, scale__2, scale__3, scale__4, ...) completed, but its "
        "variable config has changed since. Say changed='rerun' or changed='reuse'.",
        "  post completed, but its variable config has changed since. "
        "Say rerun=['post'] or reuse=['post'].",
    ]
    assert questions(etl, changed=changed) == {"post": EDITED}
    run = etl.replay(changed=changed, reuse=["post"])
    assert (run["scale__6"], run["post"]) == (2 if changed == "rerun" else 1, 1)
    with pytest.raises(ReplayError, match='changed takes "rerun" or "reuse"'):
        etl.replay(run, changed="yes")


class Customer:
    def __init__(self, name):
        self.name = name


def name_of(customer):
    return customer.name if isinstance(customer, Customer) else customer.get_secret_value()


@pytest.fixture
def billing(work, place):
    """`ann` is charged, and the check of `bob` fails. Returns the DAG and its list."""

    def run(make, names=("ann", "bob"), *, passes_on=False):
        customers = [make(name) for name in names]

        @node(save=not passes_on)
        def check(customer):
            return work.do(f"check {name_of(customer)}") and customer

        @node(idempotent=False)
        def charge(customer):
            return work.do(name_of(customer))

        @dag(store=place)
        def etl():
            for customer in customers:
                checked = check(customer)
                charge(checked) if passes_on else checked >> charge(customer)

        work.breaks("check bob")
        failed(etl.run)
        work.mend()
        return etl, customers

    return run


@pytest.mark.parametrize("passes_on", [False, True])
@pytest.mark.parametrize("make", [Customer, SecretStr])
def test_calls_in_a_loop_are_not_matched_by_position(billing, work, make, passes_on):
    etl, customers = billing(make, passes_on=passes_on)
    if make is Customer:
        assert etl.plan_replay().problems == []
    customers.reverse()
    for said in ({}, {"changed": "reuse"}, {"changed": "rerun"}, {"reuse": ["*"]}):
        assert questions(etl, **said)["charge__1"] == "rerun or assume"
    etl.replay(rerun=["check", "charge"], assume={"charge__1": "ann"})
    assert [call for call in work.ran if "check" not in call] == ["bob"]


def test_a_call_that_takes_the_id_of_one_that_left_the_loop_is_asked_about(billing):
    etl, customers = billing(Customer, ("bob", "ann"))
    del customers[0]
    assert questions(etl) == {"charge": "rerun or assume"}


@pytest.mark.parametrize("idempotent", [True, False])
def test_items_that_look_alike_are_not_matched_by_position(work, place, idempotent):
    urls = [SecretStr("a"), SecretStr("b")]
    send = node(lambda url: work.do(url.get_secret_value()), id="send", idempotent=idempotent)
    etl = dag(lambda: send.expand(url=urls), id="etl", store=place)
    work.breaks("b")
    failed(etl.run)
    work.mend()
    if idempotent:
        urls.reverse()
        assert etl.replay().output == ["b", "a"]
    else:
        assert questions(etl, rerun=["send[1]", "send[new]"]) == {"send[new]": "reuse"}
        assert etl.replay(rerun=["send[1]"], reuse=["send[new]"]).output == ["a", "b"]
        assert work.ran == ["b"]
