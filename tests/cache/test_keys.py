"""Whatever a function could tell apart is in its key, and nothing else is."""

import importlib
import os
import sqlite3
import sys
import threading
from collections import OrderedDict, defaultdict, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import polars
import pyarrow
import pytest
from pydantic import BaseModel

from flowkit import Cache, dag, node


class Scaler:
    def __init__(self, rate):
        self.rate = rate

    def scale(self, x):
        return x * self.rate


@dataclass
class Derived:
    size: int = 1

    def __post_init__(self):
        self.extra = None


@dataclass(init=False)
class Weight(int):
    unit: str = "kg"


Colour, Point = Enum("Colour", "RED BLUE"), namedtuple("Point", "x y")


class Settings(BaseModel):
    rate: int = 1


def derived(extra):
    (value := Derived()).extra = extra
    return value


def adder(n):
    return lambda x: x + n


def framed(**attrs):
    (frame := pandas.DataFrame({"a": [1]})).attrs.update(attrs)
    return frame


def only(run):
    [record] = run.nodes.values()
    return record


def estimators():
    from sklearn.linear_model import Lasso, Ridge  # Here, or every worker would spend a second.

    return Ridge(1), Ridge(2), Lasso(1), Ridge(1).predict, Ridge(2).predict


def bases():
    from sklearn.linear_model import Lasso, Ridge

    return type("Mine", (Ridge,), {}), type("Mine", (Lasso,), {})


def scorers():
    from sklearn.metrics import make_scorer, mean_pinball_loss

    return [make_scorer(mean_pinball_loss, alpha=a) for a in (0.1, 0.9)]


UNLIKE = {
    "numbers": lambda: (1, 1.0, True, Decimal(1), Decimal("1.0"), numpy.int32(1), numpy.int64(1)),
    "zeros": lambda: (0.0, -0.0),
    "order": lambda: ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "order in rows": lambda: ([{"a": 1, "b": 2}] * 40, [{"b": 2, "a": 1}] * 40),
    "mappings": lambda: ({}, OrderedDict(), defaultdict(int), defaultdict(list)),
    "sequences": lambda: ([1], (1,), {1}, frozenset({1}), b"1", bytearray(b"1"), "1"),
    "named tuples": lambda: (namedtuple("P", "x y")(1, 2), namedtuple("P", "y x")(1, 2)),
    "zones": lambda: [datetime(2027, 1, 1, tzinfo=z) for z in (UTC, ZoneInfo("Europe/London"))],
    "days": lambda: (date(2027, 1, 1), datetime(2027, 1, 1, tzinfo=UTC), None),
    "decimals": lambda: (Decimal(1), Decimal("1.0"), UUID(int=1)),
    "members": lambda: (Colour.RED, Colour.BLUE, None),
    "points": lambda: (Point(1, 2), Point(2, 1), (1, 2)),
    "numbers with fields": lambda: (Weight(1), Weight(2)),
    "long sets": lambda: (set(range(40)), set(range(1, 41)), frozenset(range(40))),
    "long keys": lambda: [{(n, last): 0 for n in range(40)} for last in "ab"],
    "enums": lambda: (Enum("E", {"A": 1}).A, Enum("E", {"A": 2}).A),
    "attributes": lambda: (derived(1), derived(2), Scaler(1), Scaler(2)),
    "models": lambda: (Settings(), Settings(rate=1), Settings(rate=2)),
    "methods": lambda: (Scaler(1).scale, Scaler(2).scale, {1: 1}.get, {1: 2}.get),
    "closures": lambda: ([adder(1), adder(2)], [adder(2), adder(1)], cache(adder(1))),
    "callables": lambda: (min, max, numpy.sin, itemgetter(0), itemgetter(1), partial(min, 1)),
    "estimators": estimators,
    "bases": bases,
    "scorers": scorers,
    "generators": lambda: [numpy.random.default_rng(seed) for seed in (1, 2)],
    "large integers": lambda: [pandas.Series([2**60 + n, None], dtype="Int64") for n in (0, 1)],
    "attrs": lambda: (framed(unit="m"), framed(unit="km")),
    "nanoseconds": lambda: [polars.Series([n], dtype=polars.Datetime("ns")) for n in (0, 1)],
    "metadata": lambda: [pyarrow.table({"a": [1]}, metadata={"u": unit}) for unit in "mk"],
}


@pytest.mark.parametrize("route", ["argument", "closure"])
@pytest.mark.parametrize("make", UNLIKE.values(), ids=UNLIKE)
def test_unlike_values_miss_and_equal_ones_hit(make, route):
    def run(value):
        if route == "argument":
            return only(node(lambda given: 1, cache=True).run(value))
        return only(node(lambda: value is None, cache=True).run())

    assert not any(run(value).cached for value in make())
    assert [run(value).reason for value in make()] == [None] * len(make())


@pytest.mark.parametrize("make", UNLIKE.values(), ids=UNLIKE)
def test_so_they_do_at_the_end_of_a_list_that_is_read_in_bulk(make):
    def hits():
        use, values = node(lambda rows: 1, cache=True), make()
        return {only(use.run([values[0]] * 40 + [value])).cached for value in values}

    assert (hits(), hits()) == ({False}, {True})


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda db: db, "Connection"),
        (lambda db: [Scaler(db)], "Connection"),
        (lambda db: polars.LazyFrame({"a": [1]}), "LazyFrame"),
    ],
)
def test_what_cannot_be_hashed_is_a_miss_unless_it_is_ignored(make, kind):
    with closing(sqlite3.connect(":memory:")) as connection:
        db = make(connection)
    for label, function, given in [
        ("argument", lambda db: 1, [db]),
        ("variable", lambda: db is None, []),
    ]:
        use = node(function, cache=True)
        use.run(*given)
        reason = only(use.run(*given)).reason
        assert reason.startswith(f"not cached: {label} db is or holds a {kind}, which cannot be")
        use = use.override(cache=Cache(ignore=["db"]))
        assert [only(use.run(*given)).cached for _ in "12"] == [False, True]


def test_an_attribute_can_be_ignored():
    scaler = Scaler(2)
    scaler.busy = threading.local()
    use = node(scaler.scale, cache=Cache(ignore="busy"))
    assert [only(use.run(3)).cached for _ in "12"] == [False, True]
    scaler.rate = 3
    assert use.run(3).output == 9


def test_a_tally_counts_only_if_it_is_read():
    calls, lock = [], threading.Lock()

    @node(cache=True)
    def writes():
        with lock:
            calls.append(1)
        return 1

    @node(cache=True)
    def reads():
        calls.append(1)
        return len(calls)

    assert [only(writes.run()).cached for _ in "12"] == [False, True]
    assert [reads.run().output for _ in "12"] == [2, 3]


def test_a_variable_is_read_as_each_node_starts():
    config = {"rate": 1}
    before, after = (node(lambda: config["rate"], id=id, cache=True) for id in "ab")
    change = node(lambda: config.update(rate=2), id="change")
    assert dag(lambda: before() >> change() >> after(), id="job").run().output == 2


def test_an_object_that_another_node_has_changed_is_hashed_again():
    make = node(lambda: numpy.random.RandomState(0), id="make", cache=True)
    spend = node(lambda rng, n: rng.rand(n).size, id="spend")
    draw = node(lambda rng, _: rng.rand(), id="draw", cache=True)

    @dag
    def job(n):
        rng = make()
        return draw(rng, node(lambda size: 0)(spend(rng, n)))

    assert [job.run(n).output for n in (1, 2)] == list(numpy.random.RandomState(0).rand(3)[1:])


def test_the_class_of_an_upstream_value_counts():
    def run(step):
        class Box:
            padding = bytes(2**21)

            def open(self):
                return step

        make = node(lambda: Box(), id="make", cache=True)
        return dag(lambda: node(lambda box: box.open(), cache=True)(make()), id="job").run().output

    assert [run(step) for step in (1, 2, 1)] == [1, 2, 1]


def test_a_dag_that_it_runs_counts():
    def run(rate):
        inner = dag(lambda: node(lambda: rate)(), id="inner")
        return node(lambda: inner.run().output, cache=True).run()

    runs = [run(rate) for rate in (1, 2, 1)]
    assert [(it.output, only(it).cached) for it in runs] == [(1, False), (2, False), (1, True)]


def test_a_module_counts_whole_if_it_is_used_whole(monkeypatch):
    def importing(name):
        from lab import features as chosen

        return getattr(chosen, name)

    def importing_one():
        from lab.features import a

        return a

    lab, features = ModuleType("lab"), ModuleType("lab.features")
    lab.features, features.a, features.b = features, 1, 1
    monkeypatch.setitem(sys.modules, "lab", lab)
    monkeypatch.setitem(sys.modules, "lab.features", features)
    dotted = [lambda: features.a, lambda: lab.features.a, importing_one]
    picking = [
        lambda name: getattr(features, name),
        lambda name: getattr(lab.features, name),
        lambda name: getattr(importlib.import_module("lab.features"), name),
        importing,
    ]
    for n in (1, 2):
        features.b = n
        assert [only(node(it, cache=True).run()).cached for it in dotted] == [n == 2] * 3
        assert [node(it, cache=True).run("b").output for it in picking] == [n] * 4


def test_a_module_that_is_imported_when_called_counts_as_it_is_loaded(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    @node(cache=True)
    def price():
        import late_prices

        return late_prices.RATE

    Path("late_prices.py").write_text("RATE = 1")
    try:
        assert [only(price.run()).cached for _ in "12"] == [False, True]
        Path("late_prices.py").write_text("RATE = 22")
        assert price.run().output == 1
        del sys.modules["late_prices"]
        assert price.run().output == 22
    finally:
        del sys.modules["late_prices"]


LIMIT = 0


def test_names_within_text(monkeypatch):
    count = node(lambda: len(pandas.DataFrame({"x": [1, 2]}).query("x > @LIMIT")), cache=True)
    mode = node(lambda: os.environ["MODE"], cache=True)
    for n in (0, 1):
        monkeypatch.setitem(globals(), "LIMIT", n)
        monkeypatch.setenv("MODE", str(n))
        assert (count.run().output, mode.run().output) == (2 - n, str(n))
    assert "uses globals" in only(node(lambda: globals()["LIMIT"], cache=True).run()).reason


def test_an_environment_variable_counts_wherever_its_name_is_written(monkeypatch):
    def env(name):
        return os.getenv(name)

    key, look_up = "MODE", node(env, cache=True)
    users = [node(it, cache=True) for it in (lambda: env("MODE"), lambda: os.environ[key])]
    job = dag(lambda: [*(it() for it in users), look_up(key), look_up.expand(name=[key])])
    for mode in "aba":
        monkeypatch.setenv("MODE", mode)
        assert (run := job.run()).output == [mode, mode, mode, [mode]]
    assert all(it.cached for it in run.nodes.values())


NAME = "data/sales.csv"
READERS = {
    "a path": (lambda path: path.read_text(), [Path(NAME)], True),
    "text": (lambda name: Path(name).read_text(), [NAME], True),
    "text in rows": (lambda rows: Path(rows[0]["f"]).read_text(), [[{"f": NAME}] * 40], True),
    "a literal": (lambda: Path("data/sales.csv").read_text(), [], True),
    "a constant": (lambda: Path(NAME).read_text(), [], True),
    "a folder": (lambda folder: (folder / "sales.csv").read_text(), [Path("data")], True),
    "a glob": (lambda: Path("data", "sales.csv").read_text(), [], Cache(files="data/*.csv")),
}


@pytest.mark.parametrize(("read", "given", "policy"), READERS.values(), ids=READERS)
def test_a_file_counts_by_its_content(read, given, policy):
    use, path = node(read, cache=policy), Path(NAME)
    path.parent.mkdir()
    path.write_text("1")
    was = path.stat()
    assert use.run(*given).output == "1"
    path.write_text("2")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert only(run := use.run(*given)).reason == f"file {path} changed" and run.output == "2"
    path.write_text("1")
    assert only(run := use.run(*given)).cached and run.output == "1"


def test_a_folder_counts_by_its_listing_but_for_the_store():
    count = node(lambda folder: len(list(folder.glob("*.csv"))), id="count", cache=True)
    job = dag(lambda: count(Path()), id="job", store="runs")
    assert [only(job.run()).cached for _ in "12"] == [False, True]
    Path("new.csv").touch()
    assert job.run().output == 1


def test_a_database_counts_with_its_log():
    @node(cache=True)
    def count():
        with closing(sqlite3.connect("shop.db")) as db:
            return db.execute("select count(*) from t").fetchone()[0]

    with closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.executescript("pragma journal_mode=wal; create table t (x)")
        assert count.run().output == 0
        db.execute("insert into t values (1)")
        assert count.run().output == 1


@pytest.mark.parametrize("returns", [True, False])
def test_a_file_that_it_wrote_must_still_be_as_it_was_left(returns):
    @node(cache=True)
    def save(path):
        path.write_text("result")
        return path if returns else 1

    path = Path("out.txt")
    assert [only(save.run(path)).cached for _ in "12"] == [False, True]
    for spoil in (path.unlink, lambda: path.write_text("other")):
        spoil()
        assert not only(save.run(path)).cached and path.read_text() == "result"


def test_an_input_that_is_edited_during_the_call_makes_no_entry():
    @node(cache=True)
    def read(path):
        text = path.read_text()
        path.write_text("new")
        return text

    (path := Path("in.txt")).write_text("old")
    assert only(read.run(path)).reason == "not cached: file in.txt changed while it ran"
    assert read.run(path).output == "new"
