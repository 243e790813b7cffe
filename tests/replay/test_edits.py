"""Which edits to a completed node's code a replay notices."""

import importlib.util
import linecache
import sys
from functools import partial
from textwrap import dedent
from unittest.mock import MagicMock

import pandas
import pytest
from pydantic import SecretStr

from flowkit import dag, node
from tests.support.replays import questions

PRELUDE = """
import dataclasses, enum, functools, logging, math, re, typing
from datetime import date
import pydantic
from flowkit import Retry, dag, node
"""
DAG = "\n@dag\ndef etl():\n    return work()\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a file and imports it afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text, name="pipeline", folder=tmp_path):
        path = folder / f"{name}.py"
        path.write_text(text)
        linecache.clearcache()  # Two edits within one tick of the file system's clock look alike.
        importlib.invalidate_caches()
        spec = importlib.util.spec_from_file_location(name, path)
        monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def asked(etl, run):
    return [problem.node_id for problem in etl.plan_replay(run).problems]


def versions(text):
    """`«old|new»` marks the edit."""
    head, rest = dedent(text).split("«")
    edit, tail = rest.split("»")
    return [PRELUDE + head + choice + tail + DAG for choice in edit.split("|")]


NOTICED = {
    "operator": "@node\ndef work(): return 3 «+|-» 1",
    "type of a literal": "@node\ndef work(): return «1|1.0»",
    "f-string": "@node\ndef work(): return f'{1:«>|<»{3}}'",
    "indentation": "@node\ndef work():\n  if 0:\n    pass\n  «  |»return 1",
    "global": "LIMIT = «1|2»\n@node\ndef work(): return LIMIT",
    "global in a comprehension": "N = «1|2»\n@node\ndef work(): return [N for _ in 'a']",
    "dict": "CONFIG = {'rate': «1|2»}\n@node\ndef work(): return CONFIG['rate']",
    "end of a long list": "N = [0] * 99 + [«1|2»]\n@node\ndef work(): return sum(N)",
    "deep in lists": "N = [[[[[[[[[[[«1|2»]]]]]]]]]]]\n@node\ndef work(): return N",
    "list in a closure": "def make(n): return lambda: n\nwork = node(make([«1|2»]), id='work')",
    "helper in a mixed table": "T = [1, lambda: «1|2»]\n@node\ndef work(): return T[1]()",
    "attribute of an object": """
        class Config:
            def __init__(self, rate): self.rate = rate
        CONFIG = Config(«1|2»)
        @node
        def work(): return CONFIG.rate""",
    "attribute whose name is assigned elsewhere": """
        class A: n = «1|2»
        class B: pass
        @node
        def work():
            B().n = A.n""",
    "nested tuple": "DAYS = (1, (date(2027, 1, «1|2»),))\n@node\ndef work(): return DAYS",
    "frozenset": "S = frozenset('a«b|c»')\n@node\ndef work(): return S",
    "pattern": "P = re.compile('«a|b»')\n@node\ndef work(): return P.match('')",
    "default": "N = «1|2»\n@node\ndef work(n=N): return n",
    "keyword default": "N = «1|2»\n@node\ndef work(*, n=N): return n",
    "mutable default": "@node\ndef work(n=[«1|2»]): return n",
    "closure": "def make(n): return lambda: n\nwork = node(make(«1|2»), id='work')",
    "helper": "def a(): return «1|2»\ndef b(): return a()\n@node\ndef work(): return b()",
    "recursion": """
        def odd(n): return n and even(n - «1|3»)
        def even(n): return n <= 0 or odd(n - 1)
        @node
        def work(): return even(4)""",
    "helpers that change places": """
        def times(n): return lambda: n
        a, b = map(times, «[2, 3]|[3, 2]»)
        @node
        def work(): return a() - b()""",
    "name in a query": "N = «1|2»\n@node\ndef work(): return 'x > @N'",
    "library's base class": "class A(«int|float»): pass\n@node\ndef work(): return A()",
    "library function": "from math import «floor|ceil» as f\n@node\ndef work(): return f(0.5)",
    "cached helper": "@functools.cache\ndef a(): return «1|2»\n@node\ndef work(): return a()",
    "helper in a tuple": "T = (lambda: «1|2»,)\n@node\ndef work(): return T[0]()",
    "helper in a table": "T = {'k': lambda: «1|2»}\n@node\ndef work(): return T['k']()",
    "helper as an argument": """
        def a(): return «1|2»
        work = node(lambda steps: steps[0](), id='work').partial(steps=[a])""",
    "other node": "@node\ndef a(): return «1|2»\n@node\ndef work(): return a()",
    "second lambda of a line": "a, work = lambda: 0, node(lambda: «1|2», id='work')",
    "inner lambda": "work = node((lambda: lambda: «1|2»)(), id='work')",
    "partial": "work = node(functools.partial(lambda a: a, [«1|2»]), id='work')",
    "decorator": """
        def twice(f):
            @functools.wraps(f)
            def wrapper(): return f() * «2|3»
            return wrapper
        @node
        @twice
        def work(): return 1""",
    "decorated": "@node\n@functools.lru_cache(1)\ndef work(): return «1|2»",
    "method": "class A:\n  def f(self): return «1|2»\n@node\ndef work(): return A().f()",
    "base class": "class A: n = «1|2»\nclass B(A): pass\n@node\ndef work(): return B.n",
    "property": """
        class A:
            @property
            def n(self): return «1|2»
        a = A()
        @node
        def work(): return a.n""",
    "bound method": """
        class A:
            def g(self): return «1|2»
            def work(self): return self.g()
        work = node(A().work)""",
    "callable object": """
        class Scale:
            def __init__(self, n): self.n = n
            def __call__(self): return self.n
        work = node(Scale(«1|2»), id='work')""",
    "enum": "class E(enum.Enum): A = «1|2»\n@node\ndef work(): return E.A.value",
    "frozen dataclass": """
        @dataclasses.dataclass(frozen=True)
        class Config: n: int
        CONFIG = Config(«1|2»)
        @node
        def work(): return CONFIG.n""",
    "nested model": """
        class Line(pydantic.BaseModel): n: «int|float» = 1
        class Order(pydantic.BaseModel): lines: list[Line] = []
        @node
        def work(): return Order()""",
    "model's constraint": """
        class Line(pydantic.BaseModel): n: int = pydantic.Field(1, gt=«0|-1»)
        @node
        def work(): return Line()""",
    "model's configuration": """
        class Line(pydantic.BaseModel):
            model_config = {"str_to_upper": «True|False»}
        @node
        def work(): return Line()""",
    "model's alias": """
        class Line(pydantic.BaseModel): n: int = pydantic.Field(1, serialization_alias="«a|b»")
        @node
        def work(): return Line()""",
    "validator's field": """
        class Line(pydantic.BaseModel):
            a: int = 1
            b: int = 1
            @pydantic.field_validator("«a|b»")
            def cents(cls, value): return 100 * value
        @node
        def work(): return Line()""",
    "overload": """
        @functools.singledispatch
        def size(value): return 0
        @size.register
        def _(value: list): return «1|2» + sum(map(size, value))
        @node
        def work(): return size([])""",
}

IGNORED = {
    "comment": "@node\ndef work():«| # Why.»\n  return 1",
    "docstring": "@node\ndef work():\n  «|'''What.'''»\n  return 1",
    "layout": "«|\n\n»@node\ndef work(): return 1",
    "brackets and quotes": "@node\ndef work(): return «['a',1]|[\n  (\"a\"),\n  0x1,\n]»",
    "policies": "@node«|(retry=Retry(3), timeout=5)»\ndef work(): return 1",
    "another function": "def other(): return «1|2»\n@node\ndef work(): return 1",
    "another lambda of its line": "a, work = lambda: «1|2», node(lambda: 0, id='work')",
    "global named like an attribute": "real = «1|2»\n@node\ndef work(): return (1).real",
    "another method": """
        class Job:
            @node
            def work(self): return 1
            @node
            def other(self): return «1|2»
        work = Job().work""",
    "class docstring": "class A:\n  «pass|'''What.'''»\n@node\ndef work(): return A",
    "secret": "T = pydantic.SecretStr('«a|b»')\n@node\ndef work(): return len(T)",
}


@pytest.mark.parametrize("text", NOTICED.values(), ids=NOTICED)
def test_an_edit_is_noticed(load, text):
    old, new = versions(text)
    first = load(old).etl.run()
    assert asked(load(old).etl, first) == []
    assert asked(load(new).etl, first) == ["work"]


@pytest.mark.parametrize(
    ("head", "given"),
    [
        ("class A:\n  pass", "A()"),
        ("@dataclasses.dataclass\nclass A:\n  n: int", "{'all': [A(1)]}"),
        ("class A(pydantic.BaseModel):\n  n: int", "A(n=1)"),
        ("class A(typing.NamedTuple):\n  n: int", "A(1)"),
        ("class A(enum.Enum):\n  X = 1", "A.X"),
    ],
    ids=["object", "dataclass", "model", "named tuple", "enum"],
)
def test_an_edit_to_the_class_of_an_argument_is_noticed(load, head, given):
    use = f"work = node(lambda given: 1, id='work').partial(given={given})"
    old, new = versions(f"{head}\n  def total(self): return «1|2»\n{use}")
    first = load(old).etl.run()
    assert asked(load(old).etl, first) == []
    assert asked(load(new).etl, first) == ["work"]


@pytest.mark.parametrize("text", IGNORED.values(), ids=IGNORED)
def test_what_is_not_its_code_is_ignored(load, text):
    old, new = versions(text)
    first = load(old).etl.run()
    assert asked(load(new).etl, first) == []


@pytest.mark.parametrize(
    "use",
    [
        "import shared\n@node\ndef work(): return shared.scale()",
        "from shared import scale\n@node\ndef work(): return scale()",
        "@node\ndef work():\n  from shared import scale\n  return scale()",
        "@node\ndef work():\n  import shared\n  return shared.scale()",
    ],
)
def test_the_users_other_modules_count_by_what_is_named(load, sqlite_store, use):
    def version(factor, unrelated):
        load(f"N = {factor}\nOTHER = {unrelated}\ndef scale(): return N", "shared")
        return load(PRELUDE + use + DAG).etl.override(store=sqlite_store)

    first = version(1, 1).run()
    assert asked(version(1, 2), first) == []
    assert asked(version(2, 1), first) == ["work"]


@pytest.mark.parametrize(
    "prices",
    [
        "import taxes\ndef price(): return taxes.RATES['eu']",
        "from taxes import RATES as R\ndef price(): return R['eu']",
        "from taxes import *\ndef price(): return RATES['eu']",
        "def price():\n  import prices, taxes\n  return taxes.RATES['eu']",
    ],
)
def test_a_module_imported_when_called_counts_with_what_it_imports(load, sqlite_store, prices):
    def version(rate, unrelated):
        load(f"RATES = {{}}\nRATES.update(eu={rate})\nOTHER = {unrelated}", "taxes")
        load(prices, "prices")
        use = "@node\ndef work():\n  import json, prices\n  return prices.price()"
        return load(PRELUDE + use + DAG).etl.override(store=sqlite_store)

    first = version(1, 1).run()
    assert asked(version(1, 2), first) == []
    assert asked(version(2, 1), first) == ["work"]


@pytest.mark.parametrize(
    "text",
    [
        "CALLS = []\n@node\ndef work(): CALLS.append(1)",
        "calls = 0\ndef count():\n  global calls\n  calls += 1\n@node\ndef work(): count()",
        "class A: n = 0\n@node\ndef work(): A.n += 1",
        "class A: pass\na = None\n@node\ndef work():\n  global a\n  a = a or A()",
        "import random\nR = random.Random()\n@node\ndef work(): return R.random()",
    ],
    ids=["list", "counter", "counter of a class", "lazy object", "library's object"],
)
def test_a_global_that_the_run_changed_is_no_edit(load, sqlite_store, text):
    etl = load(PRELUDE + text + DAG).etl
    assert asked(etl, etl.run()) == []
    first = load(PRELUDE + text + DAG).etl.override(store=sqlite_store).run()
    assert asked(sys.modules["pipeline"].etl, first) == []
    assert asked(load(PRELUDE + text + DAG).etl, first) == []


def test_a_library_is_not_code_unless_the_dag_is_part_of_it(load, tmp_path):
    (installed := tmp_path / "site-packages").mkdir()
    uses = PRELUDE + "from vendor import f\n@node\ndef work(): return f()" + DAG

    def outside(n):
        load(f"def f(): return {n}", "vendor", installed)
        return load(uses).etl

    def inside(n):
        return load(f"{PRELUDE}@node\ndef work(): return {n}{DAG}", "vendor", installed).etl

    assert asked(outside(2), outside(1).run()) == []
    assert asked(inside(2), inside(1).run()) == ["work"]


def test_a_name_rebound_after_a_run_in_memory_is_noticed(load):
    module = load(f"{PRELUDE}N = 1\ndef f(): return N\n@node\ndef work(): return f(){DAG}")
    first = module.etl.run()
    module.N = 2
    assert asked(module.etl, first) == ["work"]
    module.N = 1
    assert asked(module.etl, first) == []
    module.f = lambda: 1
    assert asked(module.etl, first) == ["work"]


@pytest.mark.parametrize(("name", "expected"), [("operator", ["work"]), ("comment", [])])
def test_a_file_edited_after_its_import_counts_as_it_was(load, sqlite_store, name, expected):
    old, new = versions({**NOTICED, **IGNORED}[name])
    etl = load(old).etl.override(store=sqlite_store)
    edited = load(f"\n\n{new}").etl.override(store=sqlite_store)
    first = etl.run()
    assert asked(etl, first) == []
    assert asked(edited, first) == expected


def test_code_with_no_source_is_compared_by_its_bytecode():
    def define(text):
        exec(PRELUDE + text + DAG, namespace := {"__name__": "nowhere"})
        return namespace["etl"]

    first = define("@node\ndef work(n=0):\n  if n: n += 1\n  return n + 1").run()
    same = "\n@node\ndef work(n=0):\n  'Doc.'\n  if n:\n    n += 1\n  return (n\n + 1)"
    assert asked(define(same), first) == []
    assert asked(define(same.replace("+ 1", "- 1")), first) == ["work"]


def test_no_object_that_a_node_names_keeps_it_from_running(sqlite_store):
    class Proxy:
        @property
        def __dict__(self):
            raise RuntimeError("outside of a request")

        def __getattr__(self, name):
            raise RuntimeError("outside of a request")

    class Looped:
        def __init__(self):
            self.__wrapped__ = self
            self.node = node(self.method)

        def method(self):
            return self.node and 1

    endless = []
    endless.append(endless)
    proxy, looped, mock, frame = Proxy(), Looped(), MagicMock(), pandas.DataFrame({"a": [1]})

    @dag(store=sqlite_store)
    def etl():
        looped.node()
        return node(partial(lambda a, b: len([proxy, looped, mock, frame]), endless))(endless)

    run = etl.run()
    assert (run.output, asked(etl, run)) == (4, [])


def test_no_fingerprint_depends_on_a_secret():
    def recorded(text):
        secret = SecretStr(text)
        use = node(lambda fixed, each: len(secret), id="use")
        run = dag(lambda: use.partial(fixed=[secret]).expand(each=[secret])).run()
        keys = [list(e.keys) for e in run.journal.entries() if hasattr(e, "keys")]
        return run.journal.fingerprints(), keys

    assert recorded("one") == recorded("two")


def test_fixing_the_failed_node_asks_nothing_and_editing_its_ancestor_does(load, sqlite_store):
    def version(a, b):
        text = f"""{PRELUDE}
@node
def a(): return {a}
@node
def b(n): return n / {b}
@dag(store={sqlite_store!r})
def etl(): return a >> b
"""
        return load(text).etl

    version(6, 0).start().wait()
    assert questions(version(8, 2)) == {"a": "rerun or reuse"}
    run = version(6, 2).replay()
    assert (run.output, run.nodes["a"].reused) == (3, True)
