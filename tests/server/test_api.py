import asyncio
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from http.cookies import SimpleCookie
from pathlib import Path

import pytest
from pydantic import SecretStr

from flowkit import (
    DefinitionError,
    FlowkitError,
    Retry,
    Store,
    StoreError,
    aserve,
    dag,
    node,
    serve,
)
from flowkit.server import Server
from flowkit.triggers import Webhook
from tests.support.forking import forked_python
from tests.support.serving import api, ask, hook, served, until

unpickled = []


class Telltale:
    def __reduce__(self):
        return _note, ()


def _note():
    unpickled.append(True)


@pytest.fixture
def shop(store):
    """A DAG whose unsafe node fails the first time, and its failed run."""
    charges = []

    @node(retry=Retry(2, delay=0))
    def price(n):
        return 1 / n

    @node(idempotent=False)
    def charge():
        charges.append(1)
        assert len(charges) > 1, "declined"

    @dag(store=store)
    def shop(day: date = "2027-01-01", key: SecretStr = "hunter2", ratio=float("nan")):
        price.override(continue_on_error=True).expand(n=[1, 0]) >> charge

    shop.charges, shop.failed = charges, shop.start().wait(60)
    return shop


def test_runs_are_listed_newest_first_filtered_and_paged(store):
    good = dag(lambda: None, id="good", store=store)
    bad = dag(lambda: node(lambda: 1 / 0, id="n")(), id="bad", store=store)
    a, b, c = (each.start().wait(60).id for each in (good, bad, good))
    with served(store=store) as server:

        def ids(query):
            return [run["id"] for run in api(server, "GET", f"/runs?{query}").json]

        assert ids("") == ids("dag=&status=") == ids("status=failed,completed") == [c, b, a]
        assert (ids("dag=good"), ids("status=failed"), ids("dag=%00'")) == ([c, a], [b], [])
        assert (ids("limit=1"), ids(f"limit=1&before={c}")) == ([c], [b])
        for query in ("limit=0", "limit=1001", "limit=x", "status=faild", "dags=good"):
            assert api(server, "GET", f"/runs?{query}").status == 400
        assert api(server, "GET", "/runs/zz").status == 404


def test_a_run_is_shown_with_its_nodes_items_and_attempts(shop):
    with served(shop) as server:
        answer = api(server, "GET", f"/runs/{shop.failed.id[:8]}")
    run = answer.json
    assert (run["id"], run["status"], run["params"]["ratio"]) == (shop.failed.id, "failed", "nan")
    assert "2027" in run["params"]["day"]
    assert b"hunter2" not in answer.body
    charge, price = run["nodes"]["charge"], run["nodes"]["price"]
    assert (charge["in_doubt"], charge["error"]["type"]) == (True, "AssertionError")
    assert price["item_counts"] == {"completed": 1, "failed": 1}
    assert [attempt["number"] for attempt in price["items"]["price[1]"]["attempts"]] == [1, 2]


def test_viewing_a_run_unpickles_nothing(store):
    run = dag(lambda x: node(lambda: Telltale(), id="n")(), id="d", store=store).run(Telltale())
    unpickled.clear()
    with served(store=store) as server:
        shown = api(server, "GET", f"/runs/{run.id}").json
    assert "Telltale" in shown["params"]["x"]
    assert "Telltale" in shown["nodes"]["n"]["preview"]
    assert unpickled == []


def test_a_replay_asks_for_its_decisions_and_then_runs(shop, store):
    path, secret = f"/runs/{shop.failed.id}/replay", {"params": {"key": "hunter2"}}
    with served(shop) as server:
        refused = api(server, "POST", path, secret)
        assert (refused.status, refused.json["problems"][0]["node_id"]) == (409, "charge")
        plan = api(server, "POST", path, secret | {"rerun": ["charge"], "dry_run": True}).json
        assert (plan["problems"], shop.charges) == ([], [1])
        for bad in ([], {"reun": []}, {"rerun": 5}, {"assume": []}, b"{"):
            assert api(server, "POST", path, bad).status == 400
        started = api(server, "POST", path, secret | {"rerun": ["charge"]})
        run = Store(store).get(started.json["run_id"]).wait(60)
    assert (started.status, run.ok, run.replay_of) == (202, True, shop.failed.id)


@pytest.mark.parametrize("together", [False, True])
def test_decisions_sent_twice_do_not_repeat_an_unsafe_node(shop, store, together):
    body = {"params": {"key": "hunter2"}, "rerun": ["charge"]}
    with served(shop) as server, ThreadPoolExecutor(4 if together else 1) as clients:

        def send(run_id):
            answer = api(server, "POST", f"/runs/{run_id}/replay", body)
            Store(store).get(answer.json.get("run_id", run_id)).wait(60)
            return answer

        answers = sorted(clients.map(send, [shop.failed.id[:8]] * 4), key=lambda a: a.status)
        assert ([a.status for a in answers], shop.charges) == ([202, 409, 409, 409], [1, 1])
        newest = answers[0].json["run_id"]
        assert newest in send(shop.failed.id).json["error"]
        assert (send(newest).status, shop.charges) == (202, [1, 1, 1])


def test_running_and_queued_runs_can_be_cancelled(store):
    @node
    async def wait():
        await asyncio.Event().wait()

    slow = dag(lambda: wait(), id="slow", triggers=Webhook(None), max_active_runs=1)
    with served(slow, store=store) as server:
        first, second = (Store(store).get(hook(server, "slow", {}).json["run_id"]) for _ in "12")
        until(lambda: first.status == "running")
        for run in (second, first):
            assert api(server, "POST", f"/runs/{run.id}/cancel").status == 202
            assert run.wait(60).status == "cancelled"
        assert api(server, "POST", f"/runs/{first.id}/cancel").status == 409
    assert second.started_at is None


def test_a_server_without_dags_changes_nothing(shop, store):
    with served(store=store) as server:
        for action in ("replay", "cancel"):
            assert api(server, "POST", f"/runs/{shop.failed.id}/{action}").status == 403
    with served(shop.override(id="other")) as server:
        assert "not served" in api(server, "POST", f"/runs/{shop.failed.id}/replay").json["error"]


def test_no_route_but_health_and_hooks_answers_without_the_token(sqlite_store):
    with served(dag(lambda: None), store=sqlite_store) as server:
        routes = [(r.method, r.resource.canonical) for r in server._runner.app.router.routes()]
        assert ("POST", "/api/runs/{id}/replay") in routes
        assert ("GET", "/") in routes
        for method, pattern in routes:
            path = pattern.replace("{session}", "a" * 32).replace("{", "").replace("}", "")
            expected = {"/healthz": 200, "/hooks/dag": 404}.get(path, 401)
            for headers in ({}, {"Authorization": "Bearer "}, {"Cookie": "flowkit="}):
                assert ask(server, method, f"{path}?token=", None, headers).status == expected, path


def test_an_unknown_path_or_method_is_refused_in_json_too(sqlite_store):
    with served(dag(lambda: None), store=sqlite_store) as server:
        lost, wrong = ask(server, "GET", "/nope"), ask(server, "GET", "/hooks/orders")
    assert (lost.status, lost.json) == (404, {"error": "Not Found: GET /nope"})
    assert (wrong.status, wrong.headers["Allow"], list(wrong.json)) == (405, "POST", ["error"])


def test_the_log_says_why_a_run_failed_on_one_line(sqlite_store, caplog):
    @node
    def check():
        raise ValueError("no\nrows")

    with served(dag(lambda: check(), id="d", triggers=Webhook(None)), store=sqlite_store) as server:
        Store(sqlite_store).get(hook(server, "d", {}).json["run_id"]).wait(60)
        until(lambda: "ended failed" in caplog.text)  # It follows the commit.
    [line] = [message for message in caplog.messages if "ended failed" in message]
    assert ("ValueError: no" in line, "\n" in line) == (True, False)


def sign_in(server):
    answer = ask(
        server, "GET", f"/api/runs?token={server.token}&limit=1", None, {"Accept": "text/html"}
    )
    assert answer.status == 303
    return answer.headers["Location"], SimpleCookie(answer.headers["Set-Cookie"])["flowkit"]


def test_a_browser_s_cookie_is_good_only_under_its_own_unguessable_path(sqlite_store):
    with served(dag(lambda: None), store=sqlite_store) as server:
        (location, cookie), (other, _) = sign_in(server), sign_in(server)
        assert location == f"{cookie['path']}api/runs?limit=1" != other
        assert cookie["httponly"]
        assert server.token not in cookie.value
        sent = {"Cookie": f"flowkit={cookie.value}"}
        page = ask(server, "GET", location, None, sent)
        assert (page.status, page.headers["Referrer-Policy"]) == (200, "same-origin")
        assert ask(server, "GET", location).status == 401
        assert ask(server, "GET", other, None, sent).status == 401
        assert ask(server, "GET", "/api/runs", None, sent).status == 401


@pytest.mark.parametrize("action", ["replay", "cancel"])
def test_a_page_on_another_origin_cannot_replay_or_cancel(sqlite_store, action):
    with served(dag(lambda: None), store=sqlite_store) as server:
        _, cookie = sign_in(server)

        def status(headers):
            path = f"{cookie['path']}api/runs/zz/{action}"
            return ask(
                server, "POST", path, None, {"Cookie": f"flowkit={cookie.value}"} | headers
            ).status

        assert status({"Origin": server.url}) == status({"Sec-Fetch-Site": "same-origin"}) == 404
        for origin in ("http://127.0.0.1:1", "https://other.test", "null"):
            assert status({"Origin": origin}) == 403
        assert status({"Sec-Fetch-Site": "same-site"}) == 403
        assert ask(server, "POST", f"/api/runs/zz/{action}?token={server.token}").status == 401


def test_the_token_is_in_no_log_even_for_a_malformed_request(sqlite_store, caplog):
    caplog.set_level(logging.DEBUG)
    with served(dag(lambda: None), store=sqlite_store) as server:
        assert ask(server, "GET", f"/api/runs?token={server.token}").status == 200
        assert (
            api(server, "GET", "/runs", None, {"Authorization": f"Bearer {server.token}\1"}).status
            == 400
        )
    assert server.token not in caplog.text


def test_only_a_random_token_is_printed(sqlite_store, monkeypatch):
    monkeypatch.setenv("FLOWKIT_TOKEN", "")
    with served(dag(lambda: None), store=sqlite_store) as server:
        assert len(server.token) >= 32
        assert server.banner.endswith(f"{server.url}/?token={server.token}")
    monkeypatch.setenv("FLOWKIT_TOKEN", "chosen")
    with served(store=sqlite_store) as server:
        assert (server.token, "chosen" in server.banner) == ("chosen", False)


def test_mistakes_are_named_before_anything_is_served(tmp_path):
    one = dag(lambda: None, id="one", store=tmp_path / "a")
    with pytest.raises(DefinitionError, match="Two DAGs have the id 'one'"):
        serve([one, one.override(timeout=1)])
    with pytest.raises(DefinitionError, match="different stores"):
        serve([one, one.override(id="two", store=tmp_path / "b")])
    for wrong in ({"dags": "one.py"}, {"port": "80"}, {"host": ""}, {"token": ""}, {"grace": -1}):
        with pytest.raises(DefinitionError, match=f"{next(iter(wrong))} must be"):
            Server(**wrong)
    with pytest.raises(StoreError, match="no store"):
        serve(store=tmp_path / "typo", port=0)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(FlowkitError, match="Cannot listen"),
    ):
        serve(one, port=taken.getsockname()[1])


def test_the_store_is_the_given_one_else_the_dags_else_the_variable_s_else_dot_flowkit(
    tmp_path, monkeypatch
):
    def folder(dags, *store):
        async def main():
            async with Server(dags, "127.0.0.1", 0, *store) as server:
                return server.deployment.database.location

        return Path(asyncio.run(main())).relative_to(tmp_path).name

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLOWKIT_STORE", raising=False)
    plain, own = dag(lambda: None, id="plain"), dag(lambda: None, id="own", store="named")
    assert folder([plain]) == ".flowkit"
    monkeypatch.setenv("FLOWKIT_STORE", "variable")
    assert (folder([plain]), folder([plain, own])) == ("variable", "named")
    assert folder([plain, own], ".flowkit") == ".flowkit"


async def test_aserve_shares_a_loop_and_lets_runs_finish_when_it_is_cancelled(store, capsys):
    started, release = threading.Event(), threading.Event()

    @node
    def hold():
        started.set()
        release.wait(120)

    class client:
        url = ""

    task = asyncio.create_task(
        aserve(dag(lambda: hold(), id="d", triggers=Webhook(None)), port=0, store=store)
    )
    while "http://" not in (printed := capsys.readouterr().out):
        assert not (await asyncio.wait([task], timeout=0.02))[0]
    client.url = printed.split()[-1].rpartition("/")[0]
    answer = await asyncio.to_thread(hook, client, "d", {})
    await asyncio.to_thread(started.wait, 60)
    task.cancel()
    assert not (await asyncio.wait([task], timeout=0.2))[0]
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert Store(store).get(answer.json["run_id"]).status == "completed"


def test_a_run_whose_body_hangs_can_be_cancelled_or_is_queued_again_at_a_stop(store):
    entered, release = threading.Semaphore(0), threading.Event()

    @dag(triggers=Webhook(None), max_active_runs=1)
    def stuck():
        entered.release()
        release.wait(120)

    with served(stuck, store=store) as server:
        first, second = (Store(store).get(hook(server, "stuck", {}).json["run_id"]) for _ in "12")
        assert entered.acquire(timeout=60)
        api(server, "POST", f"/runs/{first.id}/cancel")
        assert first.wait(60).status == "cancelled"
        assert entered.acquire(timeout=60)
    release.set()
    with served(stuck, store=store):
        assert second.wait(60).status == "completed"


def test_a_replay_does_not_wait_behind_the_whole_queue(store):
    release, order = threading.Event(), []

    @node
    def work(n):
        order.append(n)
        assert len(order) > 1
        release.wait(120)

    serial = dag(lambda n: work(n[0]), id="serial", triggers=Webhook(None), max_active_runs=1)
    with served(serial, store=store) as server:
        ids = [hook(server, "serial", [n]).json["run_id"] for n in range(4)]
        until(lambda: order == [0, 1])
        assert api(server, "POST", f"/runs/{ids[0]}/replay").status == 202
        release.set()
        until(lambda: len(order) == 5)
    assert order == [0, 1, 0, 2, 3]


def test_a_file_that_serves_as_it_is_loaded_is_told_to_guard_that(tmp_path):
    (tmp_path / "etl.py").write_text("import flowkit\nflowkit.serve(port=0)")
    refused = forked_python("-m", "flowkit", "run", "etl.py", cwd=tmp_path, status=2)
    assert "__main__" in refused.stderr
