"""What a replay makes of HTTP nodes."""

from pathlib import Path
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretStr

from flowkit import ReplayError, Retry, RunFailed, dag, node
from flowkit.http import Api, Bearer, Cursor, NextLink, download
from tests.support.wire import drop, reply


def pipeline(operator, store, *, fails=False):
    """The operator, and then a node that fails or passes its value on."""

    @node
    def use(value):
        assert not fails
        return value

    return dag(lambda: operator >> use, id="job", store=store)


def first_run(job):
    with pytest.raises(RunFailed) as caught:
        job.run()
    return caught.value.run.id if job.store else caught.value.run


def numbered(seen):
    n = int(seen.query.get("c", 0))
    return reply({"rows": [n], "next": n + 1 if n < 4 else None})


def pull(server, token="old", max_pages=9, **options):
    api = Api(server.url, auth=Bearer(token), retry=Retry(1))
    return api.get(paginate=Cursor("c", "next", max_pages=max_pages), items_at="rows", **options)


def test_a_replay_goes_on_from_the_page_that_failed(wire, store):
    server = wire(numbered, numbered, reply(status=500), numbered)
    run = first_run(pipeline(pull(server), store))
    assert pipeline(pull(server, "new"), store).replay(run).output == [0, 1, 2, 3, 4]
    assert server.targets == ["/", "/?c=1", "/?c=2", "/?c=2", "/?c=3", "/?c=4"]


def test_raising_max_pages_keeps_the_pages_so_far(wire):
    server = wire(numbered)
    run = first_run(pipeline(pull(server, max_pages=3), None))
    assert pipeline(pull(server), None).replay(run).output == [0, 1, 2, 3, 4]
    assert server.targets.count("/") == 1


def test_a_changed_request_starts_from_the_first_page(wire, sqlite_store):
    server = wire(numbered, reply(status=500), numbered)
    run = first_run(pipeline(pull(server), sqlite_store))
    job = pipeline(pull(server, params={"q": 1}), sqlite_store)
    assert job.replay(run).output == [0, 1, 2, 3, 4]
    assert server.targets[2] == "/?q=1"


@pytest.mark.parametrize("cycle", [2, 30])
def test_a_cursor_that_repeats_is_caught_after_a_replay_too(wire, sqlite_store, cycle):
    def circling(seen):
        return reply({"rows": [0], "next": (int(seen.query.get("c", 0)) + 1) % cycle})

    server = wire(*[circling] * cycle, reply(status=500), circling)
    job = pipeline(pull(server, max_pages=1000), sqlite_store)
    with pytest.raises(RunFailed, match="already fetched"):
        job.replay(first_run(job))
    assert len(server.seen) == (4 if cycle == 2 else 2 * cycle + 2)


class Old(BaseModel):
    a: int


class New(BaseModel):
    a: float


def request(url, path="/a", secret="one", **options):
    api = Api(url, auth=Bearer(secret), headers={"X-Api-Key": secret, "X-B": SecretStr(secret)})
    return api.get(path, id="get", **{"model": list[Old], **options})


@pytest.mark.parametrize(
    "change",
    [{"path": "/b"}, {"params": {"q": 1}}, {"headers": {"X-A": "a"}}, {"model": list[New]},
     {"check": lambda response: None}, {"items_at": "a"}],
    ids=lambda change: next(iter(change)),
)  # fmt: skip
def test_a_completed_call_whose_request_changed_needs_a_decision(wire, sqlite_store, change):
    url = wire(reply([{"a": 1}])).url
    run = first_run(pipeline(request(url), sqlite_store, fails=True))
    with pytest.raises(ReplayError, match="get"):
        pipeline(request(url, **change), sqlite_store).replay(run)


def test_new_credentials_and_policies_are_no_change(wire, sqlite_store):
    server = wire(reply([{"a": 1}]))
    run = first_run(pipeline(request(server.url), sqlite_store, fails=True))
    again = request(server.url, secret="two", request_timeout=5, retry=Retry(9))
    assert pipeline(again, sqlite_store).replay(run).output == [Old(a=1)]
    assert len(server.seen) == 1


def test_a_post_in_doubt_is_repeated_only_when_told_and_then_identically(wire, sqlite_store):
    server = wire(drop, reply("made"))
    job = pipeline(Api(server.url).post(files={"f": b"x"}, idempotency_key=True), sqlite_store)
    run = first_run(job)
    with pytest.raises(ReplayError, match="post"):
        job.replay(run)
    assert job.replay(run, rerun=["post"]).output == "made"
    first, second = server.seen
    assert (first.body, str(first.headers)) == (second.body, str(second.headers))


def test_a_post_that_was_turned_away_is_replayed_without_a_question(wire, sqlite_store):
    job = pipeline(Api(wire(reply(status=422), reply("made")).url).post(json=1), sqlite_store)
    assert job.replay(first_run(job)).output == "made"


def test_a_keyed_call_whose_body_changed_is_in_doubt(wire):
    api = Api(wire(drop).url, retry=Retry(1), idempotency_key=True)
    run = first_run(pipeline(api.post(json=1, idempotent=True), None))
    with pytest.raises(ReplayError, match="post"):
        pipeline(api.post(json=2, idempotent=True), None).replay(run)


@pytest.mark.parametrize("gone", [False, True])
def test_a_replay_notices_that_a_downloaded_file_is_gone(wire, sqlite_store, tmp_path, gone):
    server, path = wire(reply(b"data")), tmp_path / "a.csv"
    fetch = download.partial(url=server.url, to=path)
    run = first_run(pipeline(fetch, sqlite_store, fails=True))
    if gone:
        path.unlink()
    assert pipeline(fetch, sqlite_store).replay(run).output.read_bytes() == b"data"
    assert len(server.seen) == 1 + gone


@pytest.mark.parametrize("old", ["old-token-123", "old/to+ken= 1", "pin42"])
def test_a_secret_that_a_next_link_echoes_is_not_stored_and_may_rotate(wire, sqlite_store, old):
    def first_page(seen):
        return reply({"rows": [1], "next": f"{seen.target}&page=2"})

    server = wire(first_page, reply(status=401), reply({"rows": [2]}))

    @dag(store=sqlite_store)
    def job(token: SecretStr):
        pull = Api(server.url).get("/{key}/rows", paginate=NextLink("next"), items_at="rows")
        return pull(key=token, params={"token": token})

    first = job.start(old).wait()
    assert server.targets[1] == f"{server.targets[0]}&page=2"
    stored = b"".join(file.read_bytes() for file in Path(sqlite_store).glob("*.db*"))
    assert b"page=2" in stored and quote(old, safe="").encode() not in stored
    assert job.replay(first.id, params={"token": "a&b"}).output == [1, 2]
    assert server.targets[2] == "/a%26b/rows?token=a%26b&page=2"
