"""A secret reaches no store, and its text no error, log or preview."""

import json
import traceback
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from flowkit import NoValue, ReplayError, Retry, RunFailed, Skip, Store, context, dag, node
from flowkit.views.text import preview
from tests.support.runs import ended
from tests.support.stored import everything_in

TEXT = 'sesame/"ouvre"-toi'


def closure(secret):
    return lambda: secret


@pytest.mark.parametrize("hold", [lambda it: it, lambda it: {"token": [it]}, closure])
def test_a_value_that_holds_one_is_not_stored_and_is_made_again(hold, sqlite_store):
    answers = iter([0, 1])
    login = node(lambda: hold(SecretStr(TEXT)), id="login")
    use = node(lambda token: 1 / next(answers), id="use")
    job = dag(lambda: use(login()), id="job", store=sqlite_store)
    first = ended(job)
    assert type(first["login"]) is type(hold(SecretStr("")))
    with pytest.raises(NoValue, match="secrets are never stored"):
        Store(sqlite_store).get(first.id)["login"]
    assert not job.replay(first.id).nodes["login"].reused
    assert b"sesame" not in everything_in(sqlite_store)


def test_a_replay_asks_before_an_unsafe_node_makes_it_again(sqlite_store):
    login = node(lambda: [SecretStr(TEXT)], id="login", idempotent=False)
    job = dag(lambda: node(lambda token: 1 / 0)(login()), id="job", store=sqlite_store)
    with pytest.raises(ReplayError, match="login"):
        job.replay(ended(job).id)


def test_nor_is_a_checkpoint(sqlite_store):
    save = node(lambda: context().save_checkpoint([SecretStr(TEXT)]), id="save")
    with pytest.raises(RunFailed, match="secrets are never stored"):
        dag(lambda: save(), id="job", store=sqlite_store).run()
    assert b"sesame" not in everything_in(sqlite_store)


@node(retry=Retry(2, delay=0))
def tell(token):
    text = token if isinstance(token, str) else token.get_secret_value()
    context().log.warning("using %s", text)
    try:
        raise KeyError(text)
    except KeyError as error:
        raise ValueError(f"{text} or {quote(text)} or {json.dumps(text, default=repr)}") from error


@dag
def telling_child(text):
    tell(text)


WAYS = {
    "parameter": lambda given: tell(given["token"].get_secret_value()),
    "argument": lambda given: tell(SecretStr(f"{TEXT}2")),
    "bytes": lambda given: tell(SecretBytes(f"{TEXT[:6]}é".encode())),
    "value": lambda given: tell(node(lambda: SecretStr(TEXT[:7]))()),
    "item": lambda given: tell.expand(token=[given["token"]]),
    "process": lambda given: tell.override(executor="process")(SecretStr(TEXT[:7])),
    "child": lambda given: telling_child(given["token"].get_secret_value()),
}


@pytest.mark.parametrize("body", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
def test_its_text_is_masked_in_errors_and_logs(body, stored, sqlite_store, caplog):
    events = []
    job = dag(body, id="job", store=sqlite_store if stored else None, on_event=events.append)
    with pytest.raises(RunFailed, match=r"\*\*\*") as raised:
        job.run({"token": SecretStr(TEXT)})
    [(_, failed)] = raised.value.run.failures()
    shown = [
        *traceback.format_exception(raised.value),
        *(attempt.error.traceback for attempt in failed.attempts),
        *(line.message for line in failed.logs),
        *map(repr, events),
        caplog.text,
    ]
    assert caplog.text.count("using ") == 2
    assert len(failed.logs) == 2 and "KeyError" in failed.error.traceback
    assert "sesame" not in "".join(shown)
    assert not stored or b"sesame" not in everything_in(sqlite_store)


def test_it_is_masked_in_the_logged_error_of_a_callback(caplog):
    def renew(event):
        raise PermissionError(TEXT)

    with pytest.raises(RunFailed):
        tell.override(on_retry=renew).run(SecretStr(TEXT))
    assert "PermissionError: ***" in caplog.text and "sesame" not in caplog.text


TOKEN = SecretStr(TEXT)


class Client:
    def __init__(self):
        self.token = SecretStr(TEXT)

    def reveal(self):
        return self.token.get_secret_value()


class Settings(BaseModel):
    token: SecretStr = TOKEN


SETTINGS = Settings()
NAMED = {
    "global": lambda: TOKEN.get_secret_value(),
    "default": lambda token=TOKEN: token.get_secret_value(),
    "field": lambda: SETTINGS.token.get_secret_value(),
    "attribute": Client().reveal,
}


def fail(text):
    raise ValueError(text)


def skip(text):
    raise Skip(text)


SHOWN = {
    "error": (fail, lambda it: it.error.message),
    "reason": (skip, lambda it: it.reason),
    "log": (lambda text: context().log.info(text), lambda it: it.logs[0].message),
    "preview": (lambda text: text, lambda it: preview(it.kept)),
}


@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
@pytest.mark.parametrize("reveal", NAMED.values(), ids=NAMED)
@pytest.mark.parametrize(("use", "text_of"), SHOWN.values(), ids=SHOWN)
def test_so_is_one_that_the_code_names(use, text_of, reveal, stored, sqlite_store):
    task = node(lambda: use(reveal()), id="use")
    run = ended(dag(lambda: task(), id="job", store=sqlite_store if stored else None))
    assert text_of(run.nodes["use"]).strip("'") == "***"
    if use is not SHOWN["preview"][0]:  # A value is stored as it was returned.
        assert b"sesame" not in everything_in(sqlite_store)


def test_so_is_one_in_an_object_that_a_node_is_given():
    assert ended(node(lambda client: fail(client.reveal())), Client()).first_error.message == "***"


def test_so_is_one_that_a_child_or_a_run_within_a_node_names():
    task = node(lambda: fail(NAMED["global"]()), id="use")
    child = dag(lambda: task(), id="child")
    for body in (lambda: child(), lambda: node(lambda: child.run(), id="outer")()):
        message = ended(dag(body, id="job")).first_error.message
        assert "***" in message and "sesame" not in message


def test_one_that_is_replaced_after_the_run_stays_masked(monkeypatch):
    run = node(NAMED["global"], id="reveal").run()
    monkeypatch.setitem(globals(), "TOKEN", SecretStr("another"))
    assert preview(run.nodes["reveal"].kept) == "'***'"


def test_an_error_that_shows_none_keeps_its_exception():
    run = ended(dag(lambda token: node(lambda: 1 / 0)(), id="job"), SecretStr(TEXT))
    assert isinstance(run.first_error.exception, ZeroDivisionError)


def test_a_reason_is_masked_and_a_short_secret_only_as_a_word():
    @node
    def skip(token):
        raise Skip(f"some {token.get_secret_value()} message")

    assert skip.run(SecretStr("me")).nodes["skip"].reason == "some *** message"


@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
@pytest.mark.parametrize(
    "make", [str, lambda text: {"url": [text]}, lambda text: "x" * 175 + text * 500]
)
def test_a_preview_is_masked_and_the_value_is_not(make, stored, sqlite_store):
    reveal = node(lambda token: make(token.get_secret_value()), id="reveal")
    job = dag(lambda token: reveal(token), id="job", store=sqlite_store if stored else None)
    run = job.run(SecretStr(TEXT))
    run = Store(sqlite_store).get(run.id) if stored else run
    shown = preview(run.nodes["reveal"].kept)
    assert "***" in shown and "ses" not in shown
    assert run["reveal"] == make(TEXT)
