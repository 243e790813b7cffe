"""Nothing that flowkit writes about a failure holds a secret."""

import logging
import pickle
import traceback
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from flowkit import Retry, RunFailed, dag
from flowkit.http import Api, ApiKey, Basic, Bearer, HttpError, NextLink, OAuth2
from tests.support.calls import error_of
from tests.support.wire import cut, drop, reply, stall

PLANTED = "hush" + "hush1"


class Row(BaseModel):
    kind: Literal["a"]
    tags: dict[str, int]
    name: str

    @field_validator("name")
    @classmethod
    def refuse(cls, name):
        raise ValueError(name)


def echo(seen):
    return f"{seen.target} {seen.headers} {seen.body}".encode()


FAILURES = {
    "status": (lambda seen: reply(echo(seen), 500, X_Echo=PLANTED), {}),
    "dropped": (drop, {}),
    "not HTTP": (cut(PLANTED.encode() + b"\r\n\r\n"), {}),
    "bad chunk": (
        cut(f"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n{PLANTED}".encode()),
        {},
    ),
    "timeout": (stall(), {"request_timeout": 0.05}),
    "not JSON": (lambda seen: reply(echo(seen)), {"parse": "json"}),
    "model": (reply({"kind": PLANTED, "tags": {PLANTED: "x"}, "name": PLANTED}), {"model": Row}),
    "place": (reply(PLANTED), {"items_at": int}),
    "redirect": (lambda seen: reply(status=301, Location=seen.target), {}),
    "link": (reply([1], Link=f"<?k={PLANTED}>; rel=next"), {"paginate": NextLink()}),
    "shown body": (lambda seen: reply(echo(seen), 400), {"show_error_body": True}),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_no_secret_is_in_an_error_an_event_a_log_or_the_store(wire, sqlite_store, caplog, failure):
    answer, options = FAILURES[failure]
    caplog.set_level(logging.DEBUG)
    api = Api(
        SecretStr(f"{wire(answer).url}/{PLANTED}a"),
        auth=ApiKey(f"{PLANTED}b", query="key"),
        headers={"X-Team": f"{PLANTED}c"},
        retry=Retry(2, delay=0),
    )
    put = api.put("/{n}", params={"q": f"{PLANTED}d"}, json=[SecretStr(PLANTED)], **options)
    events = []
    with pytest.raises(RunFailed) as caught:
        dag(lambda: put(SecretStr(f"{PLANTED}e")), store=sqlite_store, on_event=events.append).run()
    run, error = caught.value.run, caught.value.__cause__
    assert isinstance(error, HttpError)
    assert error.__context__ is error.__cause__ is None
    records = [a.error.traceback for a in run.nodes[put.id].attempts if a.error]
    shown = [*traceback.format_exception(caught.value), error, error.url, api, put, run, events]
    assert PLANTED not in f"{shown} {records} {caplog.text}"
    stored = b"".join(f.read_bytes() for f in Path(sqlite_store).rglob("*") if f.is_file())
    assert PLANTED.encode() not in stored


@pytest.mark.parametrize(
    "auth", [Bearer(PLANTED), Basic("me", PLANTED), ApiKey("a/b c", query="k")]
)
def test_a_shown_body_is_cut_short_and_has_credentials_masked(wire, auth):
    server = wire(lambda seen: reply(b"No such day\x1b. " + echo(seen) + bytes(9999), 400))
    message = str(error_of(Api(server.url, auth=auth, show_error_body=True).get()))
    assert "Body: No such day ." in message
    assert not any(form in message for form in (PLANTED, "bWU6", "a%2Fb"))
    assert len(message) < 2200


def test_a_shown_body_is_masked_in_the_server_s_own_spelling(wire):
    server = wire(reply(rb"ab\/cd:ef ab%2fcd%3aef AB/CD:EF", 400))
    message = str(error_of(Api(server.url, auth=Bearer("ab/cd:ef"), show_error_body=True).get()))
    assert message.endswith("Body: *** *** ***")


def test_a_secret_host_is_not_named_by_a_certificate_error(wire, authority):
    url = wire(reply(1), tls=authority.tls).url.replace("127.0.0.1", "localhost")
    assert "localhost" not in str(error_of(Api(SecretStr(url), ssl=authority.file).get()))


def test_no_auth_shows_its_secret():
    auths = [Bearer(PLANTED), Basic(PLANTED, PLANTED), OAuth2("http://127.0.0.1", "a", PLANTED)]
    assert PLANTED not in repr([auths, [vars(auth) for auth in auths]])


def test_an_error_survives_pickling(wire):
    error = error_of(Api(wire(reply(b"busy", 429, Retry_After=99)).url).get())
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert (copy.status, copy.body, copy.retry_after) == (429, b"busy", 99)
