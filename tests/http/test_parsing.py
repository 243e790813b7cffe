"""How a body becomes a value."""

import pickle
import zlib
from datetime import date
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict, Field

from flowkit import dag, node
from flowkit.http import Api, NextLink, ResponseError
from tests.support.calls import QUICK, error_of
from tests.support.wire import reply

URL = "http://127.0.0.1/"
get = Api(URL, retry=QUICK).get


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    id: int
    day: date


@pytest.mark.parametrize(
    ("body", "kind", "options", "value"),
    [
        (b'{"a": 1}', "application/json", {}, {"a": 1}),
        (b'{"a": 1}', "text/html", {}, {"a": 1}),
        (b'\xef\xbb\xbf["\xc3\xa9"]', "text/plain", {}, ["é"]),
        ('["é"]'.encode("utf-16"), "application/json", {}, ["é"]),
        (b"12345678901234567890123", "application/json", {}, 12345678901234567890123),
        (b'["\\ud83d"]', "application/json", {}, ["\ud83d"]),
        (b"\xef\xbb\xbf[1]", "application/json", {"model": list[int]}, [1]),
        (b"\xef\xbb\xbfid,name", "text/csv", {"parse": "text"}, "id,name"),
        (b"", "application/json", {}, None),
        (b" \r\n", "application/json", {}, None),
        (b"", "text/plain", {"parse": "text"}, ""),
        (b"", "image/png", {"parse": "bytes"}, b""),
        (b'["\xe9"]', "application/json; charset=ISO-8859-1", {}, ["é"]),
        (b'["\xc3\xa9"]', "application/json; charset=ISO-8859-1", {}, ["é"]),
        ('["表"]'.encode("sjis"), "text/json; charset=Shift_JIS", {"model": list[str]}, ["表"]),
        (b"", "application/json", {"model": Order}, None),
        (b" ", "application/json", {"model": Order}, None),
        (b"\xc3\xa9", "text/csv", {"parse": "text"}, "é"),
        (b"\xe9", 'text/csv; charset="ISO-8859-1"', {"parse": "text"}, "é"),
        (b"\xff\x00", "image/png", {"parse": "bytes"}, b"\xff\x00"),
        (b'{"data": {"rows": [1]}}', "application/json", {"items_at": "data.rows"}, [1]),
        (b'["1", 2]', "application/json", {"model": list[int]}, [1, 2]),
        (
            b'{"id": 1, "day": "2027-01-02"}',
            "application/json",
            {"model": Order},
            Order(id=1, day=date(2027, 1, 2)),
        ),
    ],
)
def test_a_body_gives_its_value(mocked, body, kind, options, value):
    mocked.get(URL, body=body, content_type=kind)
    assert get(**options).run().output == value


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        (b"<html>", {}, "is not JSON .*line 1, column 1"),
        (b"<html>", {"model": Order}, "is not JSON .*line 1, column 1"),
        (b'{"a": 1}{"a": 2}', {}, "Extra data"),
        (b'["\xe9"]', {}, "not JSON in UTF-8"),
        (b"[" * 1_000_000, {}, "nested too deeply"),
        (b"1" * 100_000, {}, "too many digits"),
        (b"\xe9", {"parse": "text"}, "not text"),
        (b'["31.01.2027"]', {"model": list[date]}, "0: Input should be a valid date[a-z ]*\\.$"),
        (b'{"data": 1}', {"items_at": "rows"}, "nothing at 'rows'"),
        (b'[{"id": "1"}]', {"model": list[Order]}, "0.id: .*integer; 0.day: Field required"),
        (
            b"[0, 0, 0, 0]",
            {"model": list[Annotated[int, Field(gt=0)]]},
            "greater than 0; and 1 more",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_named_and_not_retried(mocked, body, options, words):
    mocked.get(URL, body=body, repeat=True)
    with pytest.raises(ResponseError, match=words) as caught:
        raise error_of(get(**options))
    assert (caught.value.status, mocked.count()) == (200, 1)


def test_a_whole_response_can_be_kept(mocked):
    mocked.get(URL, status=201, body=b"[1]", headers={"ETag": "hidden"})
    response = get(parse="response").run().output
    assert (response.status, response.headers["etag"], response.body) == (201, "hidden", b"[1]")
    assert (response.json(), response.text) == ([1], "[1]")
    assert pickle.loads(pickle.dumps(response)) == response
    assert repr(response) == "<Response 201, 3 bytes>"


class Payment(BaseModel):
    model_config = ConfigDict(strict=True)
    amount: Decimal
    day: date
    rate: float
    extra: Any


LONG = "1234567890.123456789012"
PAYMENT = f'{{"amount": {LONG}, "day": "2027-01-02", "rate": {LONG}, "extra": {LONG}}}'


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (f"[{PAYMENT}]", {"model": list[Payment]}),
        (f'{{"rows": [{PAYMENT}]}}', {"model": list[Payment], "items_at": "rows"}),
        (f"[{PAYMENT}]", {"model": Payment, "paginate": NextLink()}),
        (PAYMENT, {"model": Payment, "parse": "ndjson"}),
    ],
    ids=range(4),
)
def test_a_decimal_keeps_all_its_digits(mocked, body, options):
    mocked.get(URL, body=body)
    [payment] = get(**options).run().output
    assert (str(payment.amount), payment.day) == (LONG, date(2027, 1, 2))
    assert payment.rate == payment.extra == float(LONG)
    assert b"flowkit" not in pickle.dumps(payment.extra)


def test_a_write_that_is_answered_in_plain_text_completes_with_that_text(wire):
    broken = reply(b'{"id": ', Content_Type="application/json")
    api = Api(wire(reply(b"ok", Content_Type="text/html")).url)
    assert api.post().run({"text": "Hello"}).output == "ok"
    strict = [api.post(parse="json"), api.post(model=str), Api(wire(broken).url).post()]
    for call in [*(post.partial(json=1) for post in strict), api.get()]:
        assert "is not JSON" in str(error_of(call))


def test_a_206_passes_only_if_it_is_whole_or_was_asked_for(wire):
    part = Api(wire(reply(b"ab", 206, Content_Range="bytes 0-1/9")).url).get(parse="text")
    assert "only a part" in str(error_of(part))
    assert part.run(headers={"Range": "bytes=0-1"}).output == "ab"
    assert part.override(expected_status=206).run().output == "ab"
    whole = Api(wire(reply(b"ab", 206, Content_Range="bytes 0-1/2")).url).get(parse="text")
    assert whole.run().output == "ab"


@pytest.mark.parametrize("size", [1, 2**18, 2**18 + 1, 2**20])
@pytest.mark.parametrize("window", [15, -15], ids=["zlib", "raw"])
def test_deflate_is_undone_with_or_without_its_header(wire, window, size):
    server = wire(reply(zlib.compress(bytes(size), wbits=window), Content_Encoding="deflate"))
    assert Api(server.url).get(parse="bytes").run().output == bytes(size)


@pytest.mark.parametrize("hooked", [False, True])
def test_a_change_to_an_answer_reaches_nobody_else(wire, hooked):
    bodies = []
    place = (lambda body: bodies.append(body) or body["rows"]) if hooked else "rows"
    get = Api(wire(reply({"rows": [{"tags": ["new"]}]})).url).get(items_at=place)

    @node
    def spoil(rows):
        for each in (rows, *(body["rows"] for body in bodies)):
            each[0]["tags"].clear()

    @dag
    def job():
        spoil(rows := get())
        return rows

    run = job.run()
    assert run.output == [{"tags": ["new"]}]
    run.output.clear()
    assert run["get"] == [{"tags": ["new"]}]


@pytest.mark.parametrize("paginate", [None, NextLink()])
def test_each_reading_of_an_answer_is_the_readers_own(wire, paginate):
    rows = [{"tags": ["new"], "price": 1e-320, "id": 10**30, "name": "\ud83d"}]
    get = Api(wire(reply(rows)).url).get(paginate=paginate)
    run = dag(lambda: get(), id="job").run()
    for reading in (lambda: run.output, lambda: run["get"], lambda: run["get"]):
        value = reading()
        assert value == rows
        value[0]["tags"].clear()
