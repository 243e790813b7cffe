"""The parsers that flowkit has of its own, by table and by seeded fuzzing."""

import json
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowkit.http import InvalidRequest, PaginationError, Response, ResponseError
from flowkit.http.pagination.claims import next_link
from flowkit.http.request.routes import Base, Route
from flowkit.http.request.urls import resolve
from flowkit.http.response.advice import retry_after
from flowkit.model.json_path import find, is_well_formed, put
from flowkit.model.values import ABSENT

NOW = datetime(2019, 6, 3, 11, tzinfo=UTC).timestamp()
BASE = Base("base_url", "http://127.0.0.1:81/v1")
fuzz = settings(derandomize=True, max_examples=300, deadline=None, database=None)
# The default alphabet, which by way of its codec would take Hypothesis over a second to work out.
ANY = st.characters(exclude_categories=["Cs"])


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(ANY, max_size=2), max_size=12).map("".join)


@pytest.fixture
def far_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 120 ", 120),
        ("0.5", 0.5),
        ("Mon, 03 Jun 2019 11:30:12 GMT", 1812),
        ("Monday, 03-Jun-19 11:30:12 GMT", 1812),
        ("Mon Jun  3 11:30:12 2019", 1812),
        ("Sun, 02 Jun 2019 11:30:12 GMT", 0),
        *[(junk, None) for junk in ("", "-1", "+1", "1_0", "1e3", "inf", "nan", "١٢", "1, 2")],
        ("Mon, 31 Feb 2019 11:30:12 GMT", None),
        ("Mon, 03 Jun 99999999999999999999 11:30:12 GMT", None),
    ],
)
def test_retry_after_is_read_in_any_zone(far_zone, header, seconds):
    assert retry_after(header, NOW) == seconds


@fuzz
@given(
    made_of("Mon, ", "03 ", "Jun ", "-", "2019 ", "9" * 30, "11:30", ":12 ", ".", "GMT", "+9999")
)
def test_any_retry_after_is_a_finite_wait_or_ignored(header):
    seconds = retry_after(header, NOW)
    assert seconds is None or 0 <= seconds < math.inf


@fuzz
@given(
    st.from_regex(
        r"-?[0-9]{1,25}(\.[0-9]{0,25})?([eE][+-]?[0-9]{1,3})?", fullmatch=True, alphabet=ANY
    )
)
def test_any_number_is_read_as_the_json_module_reads_it(number):
    def read(parse):
        with suppress(ValueError, ResponseError):
            return repr(parse())

    assert read(Response(200, {}, number.encode()).json) == read(lambda: json.loads(number))


PATH_PIECES = ("/", "\\", ".", "..", "%2e", "%2f", "%", "?", "#", "@", ":", "//", " ", "a", ";")


@fuzz
@given(made_of(*PATH_PIECES, "{x}", "{", "}", "{x!r}", "{0}"), made_of(*PATH_PIECES))
def test_no_template_and_no_value_leaves_the_base(template, value):
    with suppress(InvalidRequest):
        url, _ = Route(BASE, template).fill(
            {"x": value} | dict.fromkeys(_names(template), value), {}, []
        )
        assert str(url).startswith("http://127.0.0.1:81/v1")
        assert url.raw_parts[1] == "v1"
        assert ".." not in unquote(url.raw_path).replace("\\", "/").split("/")
        assert url.raw_path_qs.isascii() and not set(" #\r\n") & set(url.raw_path_qs)


def _names(template):
    return Route(BASE, template).names


@fuzz
@given(made_of(*PATH_PIECES))
def test_a_value_arrives_as_it_was_or_not_at_all(value):
    with suppress(InvalidRequest):
        url, _ = Route(BASE, "/{x}/end?q={x}").fill({"x": value}, {}, [])
        assert [unquote(part) for part in url.raw_parts[2:]] == [value, "end"]
        assert list(url.query.items()) == [("q", value)]


@fuzz
@given(made_of(*PATH_PIECES, "http:", "https://", "[", "]", "::1", ":99999", "\udcff", "\ud800"))
def test_any_link_is_a_clean_web_url_or_none(text):
    if url := resolve(text, BASE.url):
        assert url.scheme in ("http", "https") and url.raw_host and url.user is None
        assert url.port is not None and url.raw_path_qs.isascii()


@pytest.mark.parametrize(
    ("place", "body", "value"),
    [
        ("a.b", {"a.b": 1, "a": {"b": 2}}, 1),
        ("a.b", {"a": {"b": None}}, None),
        ("d.@odata.count", {"d": {"@odata.count": 3}}, 3),
        ("a.-1.id", {"a": [{"id": 1}, {"id": 2}]}, 2),
        ("a.-1.id", {"a": []}, ABSENT),
        ("a.0", {"a": "text"}, ABSENT),
        ("a.b", {"a": None}, ABSENT),
        ("a.", {"a": {"b": 1}}, ABSENT),
        ("²", [1, 2, 3], ABSENT),
        ("9" * 5000, [1], ABSENT),
    ],
    ids=range(10),
)
def test_a_place_is_a_key_or_else_a_dotted_path(place, body, value):
    assert find(place, body) == value


def test_a_position_may_be_written_in_brackets_unless_a_key_is_spelled_so():
    assert find("lines[-1].sku", {"lines": [{"sku": "a"}, {"sku": "b"}]}) == "b"
    assert find("[0][1]", [[1, 2]]) == 2
    assert find("a[0]", {"a[0]": "key", "a": ["position"]}) == "key"
    paths = ["a.b", "[0].a", "a[1]", "", "a..b", ".a", "a[x]", "a[0"]
    assert list(filter(is_well_formed, paths)) == paths[:3]


KEYS = st.sampled_from(["a", "b", "a.b", "0", "-1", ""])
BODIES = st.recursive(st.none(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=6)


@fuzz
@given(st.lists(KEYS, min_size=1, max_size=4).map(".".join), BODIES)
def test_what_is_put_in_a_place_is_found_there_and_the_body_is_untouched(place, body):
    before = repr(body), find(place, body)
    with suppress(TypeError):
        assert find(place, put(place, body, "here")) == "here"
    assert (repr(body), find(place, body)) == before


@pytest.mark.parametrize(
    ("header", "link"),
    [
        ('</1>; rel="prev", </3?a=1,2;b>; rel="next"', "/3?a=1,2;b"),
        ("</3>;REL=Next,</9>;rel=last", "/3"),
        ('</3>; title="a, <b>; rel=x"; rel="last next"', "/3"),
        ('</1>; title="; rel=next"; rel=prev', None),
        ('</1>; rel="nextish"', None),
        (r'</1>; title="a \"; rel=next, <b>"; rel=prev, </3>; crossorigin; rel=next', "/3"),
        ("</1>; rel=prev; rel=next", None),
        ('</1>; rel=next; anchor="#comments", </3>; rel = next', "/3"),
        ("", None),
    ],
)
def test_the_next_link_is_found_among_others(header, link):
    assert next_link(header) == link


@fuzz
@given(made_of("<", ">", "/a", ";", ",", '"', "rel=", "next", " "))
def test_any_link_header_gives_one_of_its_links_or_none(header):
    with suppress(PaginationError):
        assert (link := next_link(header)) is None or f"<{link}>" in header
