import json
import random
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from flowkit import ParamError, dag
from flowkit.authoring.written_params import read_params
from flowkit.model.durations import parse_duration

NOTHING = object()


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    HIGH = 2


class Shop(BaseModel):
    name: str
    opened: date


def read(text, annotation=NOTHING, default=NOTHING):
    """What a DAG's body gets for `-p dry-run=TEXT`."""

    def body(dry_run):
        pass

    body.__annotations__ = {} if annotation is NOTHING else {"dry_run": annotation}
    body.__defaults__ = None if default is NOTHING else (default,)
    made = dag(body)
    return made.bind((), read_params(made, {"dry-run": text}))["dry_run"]


def assert_same(value, expected):
    assert (value, type(value)) == (expected, type(expected))


ANNOTATED = [
    (str, "007", "007"),
    (str, "null", "null"),
    (str, '["a", ', '["a", '),
    (str, "", ""),
    (str | None, "none", "none"),
    (int, "007", 7),
    (int, "-1_000", -1000),
    (int, "1e3", 1000),
    (int | None, "None", None),
    (int | None, "", None),
    (float, ".5", 0.5),
    (Decimal, "0.10", Decimal("0.10")),
    (bool, "False", False),
    (bool, "yes", True),
    (bool, "0", False),
    (date, "2027-01-31", date(2027, 1, 31)),
    (datetime, "2027-01-31 09:30Z", datetime(2027, 1, 31, 9, 30, tzinfo=UTC)),
    (timedelta, "90", timedelta(seconds=90)),
    (timedelta, "1h30m", timedelta(minutes=90)),
    (timedelta, "5m", timedelta(minutes=5)),
    (Path, "2027", Path("2027")),
    (Colour, "red", Colour.RED),
    (Level, "2", Level.HIGH),
    (Literal[1, 2], "2", 2),
    (SecretStr, "123", SecretStr("123")),
    (list[str], "007, b", ["007", "b"]),
    (list[str], "7", ["7"]),
    (list[str], '["a,b"]', ["a,b"]),
    (list[str], "['a', 'b']", ["a", "b"]),
    (list[int], "1,2", [1, 2]),
    (list[str], "a,b,", ["a", "b"]),
    (list[int], "", []),
    (list[int] | None, "null", None),
    (Sequence[str], "ab", ["ab"]),
    (tuple[int, date], "1,2027-01-31", (1, date(2027, 1, 31))),
    (set[int], "[1, 1]", {1}),
    (dict[str, int], ' {"a": 1}\r\n', {"a": 1}),
    (Shop, '{"name": "x", "opened": "2027-01-31"}', Shop(name="x", opened=date(2027, 1, 31))),
    (Any, "7", 7),
]


@pytest.mark.parametrize(("annotation", "text", "expected"), ANNOTATED)
def test_an_annotated_parameter_gets_its_type(annotation, text, expected):
    assert_same(read(text, annotation), expected)


def test_an_iterable_is_not_given_letters():
    assert list(read("ab,c", Iterable[str])) == ["ab", "c"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", 7),
        ("-2.5", -2.5),
        ("False", False),
        ("null", None),
        ('{"a": [1]}', {"a": [1]}),
        ('"7"', "7"),
        *[(text, text) for text in ("007", "2027-01-31", "a,b", "", "NaN", "1e999", "٣", '"a')],
    ],
)
def test_a_parameter_without_a_type_gets_json_or_else_text(text, expected):
    assert_same(read(text), expected)


@pytest.mark.parametrize(
    ("default", "text", "expected"),
    [
        ("3.9", "3.10", "3.10"),
        (True, "no", False),
        (date(2020, 1, 1), "2027-01-31", date(2027, 1, 31)),
        (Path("in"), "out", Path("out")),
        (["eu"], "us", ["us"]),
        ([1, 2], "3,4", [3, 4]),
        ((date.min,), "2027-01-31", (date(2027, 1, 31),)),
        ([1, "a"], "3,4", ["3", "4"]),
        (Colour.RED, "red", Colour.RED),
        (1, "2.5", 2.5),
        (1, "08", 8),
        (10, "none", None),
    ],
)
def test_a_default_stands_in_for_an_annotation(default, text, expected):
    assert_same(read(text, default=default), expected)


@pytest.mark.parametrize(
    ("annotation", "text", "complaint"),
    [
        (int, "true", "valid integer"),
        (int, "1,000", "valid integer"),
        (float, "1,5", "valid number"),
        (bool, "maybe", "valid boolean"),
        (date, "01/02/2027", "Write a date like"),
        (datetime, "20270131", "Write a date like"),
        (datetime, "2027013109", "Write a date like"),
        (datetime, "20270131093000", "Write a date like"),
        (list[datetime], "2027,2028", "Write a date like"),
        (list[str], "[a,b]", "is not JSON"),
        (list[str], "[1, 2]", "valid string"),
        (list[int], "1,x", r"dry_run\.1: .*valid integer"),
        (Shop, '{"name": "x"}', "opened: Field required"),
        (NOTHING, "{a: 1}", "is not JSON"),
        (NOTHING, "[draft] Hello", "annotate dry_run as a str"),
        pytest.param(list, "[" * 100_000, "is not JSON", id="deep"),
        pytest.param(int, "9" * 100_000, "integer", id="long"),
    ],
)
def test_a_value_that_could_be_misread_is_refused(annotation, text, complaint):
    with pytest.raises(ParamError, match=complaint):
        read(text, annotation)


@pytest.mark.parametrize("annotation", [int, list[int], dict[str, SecretStr], Shop])
@pytest.mark.parametrize("text", ["hunter2", "[hunter2", '["hunter2"]'])
def test_a_refusal_does_not_quote_the_value(annotation, text):
    with pytest.raises(ParamError) as refusal:
        read(text, annotation)
    assert "hunter2" not in str(refusal.value)


def fuzz(seed, rounds):
    draw = random.Random(seed)
    pieces = [*"[]{}(),:'\"\\ .-+eE_\n\0\udc80٣é", "9" * 30, "null", "1", "0", "d", "T", "1j"]
    for _ in range(rounds):
        annotation, _, _ = draw.choice([*ANNOTATED, *[(NOTHING, "", "")] * 8])
        default = draw.choice(
            [NOTHING, "", 1, True, [], [1], {}, date.min, timedelta(), Colour.RED]
        )
        text = list(draw.choice(ANNOTATED)[1])
        for _ in range(draw.randrange(5)):
            at = draw.randrange(len(text) + 1)
            text[at : at + draw.randrange(3)] = draw.choice(pieces)
        yield "".join(text), annotation, default


@pytest.mark.parametrize("seed", range(3))
def test_any_text_is_read_or_refused(seed):
    for text, annotation, default in fuzz(seed, 500):
        try:
            value = read(text, annotation, default)
        except ParamError as refusal:
            assert "dry_run" in str(refusal)
        else:
            assert annotation is not str or value == text


# The default alphabet, which by way of its codec would take Hypothesis over a second to work out.
TEXT = st.text(st.characters(exclude_categories=["Cs"]))


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | TEXT | st.floats(-1e300, 1e300),
        lambda values: st.lists(values) | st.dictionaries(TEXT, values),
        max_leaves=5,
    )
)
def test_json_reaches_a_parameter_without_a_type_unchanged(value):
    assert_same(read(json.dumps(value)), value)


WORDS = st.text("abé07_-", min_size=1)
SCALARS = {
    int: st.integers(),
    float: st.floats(allow_nan=False),
    bool: st.booleans(),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    date: st.dates(),
    datetime: st.datetimes(timezones=st.sampled_from([None, UTC])),
    str: WORDS,
}


@settings(derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(list(SCALARS)))
def test_a_typed_value_is_read_back_as_python_prints_it_alone_or_between_commas(data, kind):
    values = data.draw(st.lists(SCALARS[kind], min_size=1, max_size=4))
    assert_same(read(str(values[0]), kind), values[0])
    assert read(",".join(map(str, values)), list[kind]) == values


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30d", 2_592_000), ("1h 30m", 5400), ("2 weeks", 1_209_600), ("1.5min", 90), ("0s", 0)],
)
def test_a_duration_is_a_number_and_a_unit(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["30", "-1d", "1M", "1mo", "1ms", "d", "", "999999999w"])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(ValueError, match="a number and a unit"):
        parse_duration(text)


def test_a_number_that_is_sent_to_a_decimal_signal_keeps_every_digit(flowkit):
    code = """
        from decimal import Decimal

        @dag(detach=True)
        def quote():
            return wait_for_signal("prices", list[Decimal])
    """
    flowkit.write("quote.py", code)
    run = flowkit.json("run", "quote.py")
    flowkit("signal", run["id"], "prices", "[1234567890.123456789012]")
    assert flowkit.json("wake", "quote.py")[0]["output"] == ["1234567890.123456789012"]
