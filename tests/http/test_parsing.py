"""How a body becomes a value."""

import gc
import pickle
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field

from flowkit.http import Api, ResponseError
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
        (b"", "text/plain", {"parse": "text"}, None),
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


def test_a_large_body_leaves_the_collector_running_even_if_it_is_bad(wire):
    server = wire(reply(["x" * 2**20]))
    assert Api(server.url).get().run().output == ["x" * 2**20]
    assert type(error_of(Api(server.url).get(model=int))) is ResponseError
    assert gc.isenabled()


def test_a_whole_response_can_be_kept(mocked):
    mocked.get(URL, status=201, body=b"[1]", headers={"ETag": "hidden"})
    response = get(parse="response").run().output
    assert (response.status, response.headers["etag"], response.body) == (201, "hidden", b"[1]")
    assert (response.json(), response.text) == ([1], "[1]")
    assert pickle.loads(pickle.dumps(response)) == response
    assert repr(response) == "<Response 201, 3 bytes>"
