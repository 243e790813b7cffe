"""What a server does when it is stopped, killed, doubled or loses its database."""

import http.client
import json
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from flowkit import Store, dag
from flowkit.triggers import Cron
from tests.support.forking import forked_python
from tests.support.programs import reserved_port
from tests.support.serving import Process, api, ask, clock_at, hook, on_sqlite, served, until

PIPELINES = """
import json, os, time
from pathlib import Path
from flowkit import Retry, dag, logical_time, node
from flowkit.triggers import Cron, OnFailure, Webhook

def note(file, line):
    with open(file, "a") as notes:
        notes.write(json.dumps(line) + "\\n")

@node(idempotent=False)
def work(order):
    note("started", order["id"])
    while order.get("hold") and not os.path.exists("release"):
        time.sleep(0.02)

@node(retry=Retry(3, delay=0))
def refuse():
    raise ValueError("no")

@node
def tell(letter):
    attempts = {name: len(made) for name, made in letter.failures.items()}
    note("central", [letter.run_id, letter.status, attempts])

def own(letter):
    note("own", [letter.run_id, letter.status])

@dag(triggers=Webhook(None, dedup_key="{id}"))
def orders(order):
    work(order)

serial = orders.override(id="serial", max_active_runs=1, on_failure=own)

@node
def fetch():
    note("fetched", 1)
    return "x" * 3_000_000

@node(idempotent=False)
def charge(rows):
    note("charged", len(rows))
    assert os.path.exists("mended")

@dag(triggers=Webhook(None), max_active_runs=1)
def billing(order):
    return work(order) if order.get("hold") else charge(fetch())

@dag(triggers=Webhook(None), on_failure=own)
def failing():
    refuse()

@dag(triggers=OnFailure())
def central(letter):
    tell(letter)

@dag(triggers=OnFailure())
def broken_handler(letter):
    refuse()

@dag(triggers=Cron("@hourly", catchup="all", overlap=True))
def hourly():
    node(note)("ticks", logical_time().timestamp())

DAGS = [globals()[name] for name in os.environ["SERVED"].split()]
"""


@pytest.fixture
def launch(tmp_path, store):
    (tmp_path / "pipelines.py").write_text(PIPELINES)
    with ExitStack() as servers:
        yield lambda dags, **options: servers.enter_context(
            Process(tmp_path, store, SERVED=dags, **options)
        )


@pytest.fixture
def notes(tmp_path):
    def read(name, at_least=0):
        path = tmp_path / name
        path.touch()
        until(lambda: path.read_text().count("\n") >= at_least)
        return list(map(json.loads, path.read_text().splitlines()))

    return read


def send(server, dag_id, **body):
    answer = hook(server, dag_id, body)
    assert answer.status == 202, answer.body
    return answer.json["run_id"]


def is_listening(server):
    """It sends no request: one that is accepted just as the server stops would get no answer."""
    address = urlsplit(server.url)
    try:
        with socket.create_connection((address.hostname, address.port)):
            return True
    except OSError:
        return False


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@pytest.mark.timeout(900)
def test_each_accepted_webhook_has_one_run_through_kills(launch, store, notes, port):
    servers, answers = [launch("orders", port=port)], {}

    def deliver(n):
        def attempt():
            try:
                return hook(servers[-1], "orders", {"id": n})
            except (OSError, http.client.HTTPException):
                return None

        answers[n] = until(attempt)

    with ThreadPoolExecutor(16) as pool:
        sending = [pool.submit(deliver, n) for n in range(200)]
        for mark in (40, 120):
            until(lambda mark=mark: len(answers) >= mark, 300)
            servers[-1].kill()
            # The same port, so that a late delivery can reach nothing else.
            servers.append(launch("orders", port=port))
        for sent in sending:
            sent.result()
    history = Store(store)
    for unended in ("queued", "running"):
        until(lambda unended=unended: not history.runs(status=unended, limit=1), 600)
    runs = history.runs(limit=None)
    assert {answer.status for answer in answers.values()} <= {200, 202}
    assert len(runs) == 200
    assert {r.params["order"]["id"]: r.id for r in runs} == {
        n: a.json["run_id"] for n, a in answers.items()
    }
    statuses = Counter(run.status for run in runs)
    assert statuses["crashed"] == 200 - statuses["completed"] <= 16
    assert len(history.dead_letters()) == statuses["crashed"]
    started = Counter(notes("started"))
    assert set(started.values()) == {1}
    assert all(run.params["order"]["id"] in started for run in runs if run.ok)


def test_after_a_kill_queued_runs_start_and_the_one_in_flight_has_its_letter(launch, store, notes):
    server = launch("serial")
    flying, queued = send(server, "serial", id=1, hold=True), send(server, "serial", id=2)
    notes("started", 1)
    server.kill()
    launch("serial")
    assert Store(store).get(queued).wait(60).status == "completed"
    assert notes("own", 1) == [[flying, "crashed"]]
    assert notes("started") == [1, 2]


def test_after_a_kill_a_waiting_replay_runs_once_with_its_decisions(launch, store, notes, tmp_path):
    server = launch("billing")
    failed = Store(store).get(send(server, "billing", id=1)).wait(60)
    flying = send(server, "billing", id=2, hold=True)
    notes("started", 1)
    answer = api(server, "POST", f"/runs/{failed.id}/replay", {"rerun": ["charge"]})
    replay = Store(store).get(answer.json["run_id"])
    assert (failed.status, answer.status, replay.status) == ("failed", 202, "queued")
    server.kill()
    (tmp_path / "mended").touch()
    launch("billing")
    assert replay.wait(60).status == "completed"
    assert (notes("fetched"), notes("charged")) == ([1], [3_000_000] * 2)
    assert [run.id for run in Store(store).runs(status="crashed")] == [flying]


@on_sqlite
def test_sigterm_stops_accepting_lets_work_finish_and_keeps_the_queue(
    launch, store, notes, tmp_path
):
    server = launch("serial", grace=120)
    flying, queued = send(server, "serial", id=1, hold=True), send(server, "serial", id=2)
    notes("started", 1)
    server.process.send_signal(signal.SIGTERM)
    until(lambda: not is_listening(server))
    (tmp_path / "release").touch()
    assert server.process.wait(90) == 0
    assert [Store(store).get(id).status for id in (flying, queued)] == ["completed", "queued"]
    assert server.log.read_text() == ""


@on_sqlite
def test_a_run_that_outlasts_the_grace_period_is_crashed(launch, store, notes):
    server = launch("serial", grace=0.2)
    flying = send(server, "serial", id=1, hold=True)
    notes("started", 1)
    assert server.terminate() == 0
    run = Store(store).get(flying)
    assert (run.status, run.nodes["work"].in_doubt) == ("crashed", True)
    launch("serial")
    assert notes("own", 1)[0] == [flying, "crashed"]


@on_sqlite
def test_a_second_ctrl_c_cuts_the_grace_period_short(launch, store, notes):
    server = launch("serial", grace=600)
    flying = send(server, "serial", id=1, hold=True)
    notes("started", 1)
    server.process.send_signal(signal.SIGINT)
    until(lambda: not is_listening(server))
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(90) == -signal.SIGINT
    assert Store(store).get(flying).status == "crashed"


def test_two_servers_fire_each_tick_and_deliver_each_letter_once(launch, store, notes):
    hourly = dag(lambda: None, id="hourly", triggers=Cron("@hourly"))
    with clock_at((datetime.now(UTC) - timedelta(days=1)).isoformat()), served(hourly, store=store):
        pass
    with ThreadPoolExecutor() as pool:
        servers = list(pool.map(launch, ["hourly failing central"] * 2))
    failed = sorted(send(servers[n % 2], "failing") for n in range(10))
    notes("ticks", 24), notes("own", 10), notes("central", 10)
    assert [server.terminate() for server in servers] == [0, 0]
    assert set(Counter(notes("ticks")).values()) == {1}
    assert sorted(line[0] for line in notes("own")) == failed
    assert sorted(line[0] for line in notes("central")) == failed


def test_one_handler_hears_of_served_dags_and_scripts_and_a_failing_one_makes_no_loop(
    launch, store, notes, tmp_path
):
    server = launch("failing central broken_handler")
    from_hook = send(server, "failing")
    notes("central", 1)  # Or the script's run might end first.
    script = "from pipelines import *; print(dag(lambda: refuse(), id='script').start().wait().id)"
    from_script = forked_python(
        "-c", script, cwd=tmp_path, FLOWKIT_STORE=store, SERVED=""
    ).stdout.strip()
    until(lambda: len(Store(store).runs(dag="broken_handler", status="exhausted")) >= 2)
    # Letters go in order, so any that the broken handler had made would come before this one.
    last = send(server, "failing")
    assert notes("central", 3) == [
        [id, "exhausted", {"refuse": 3}] for id in (from_hook, from_script, last)
    ]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_server_outlives_a_restart_of_its_database(launch, store, postgres, notes):
    server = launch("serial central")
    flying, queued = send(server, "serial", id=1, hold=True), send(server, "serial", id=2)
    notes("started", 1)
    postgres.stop()
    try:
        refused = hook(server, "serial", {"id": 3})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
        assert api(server, "GET", "/runs").status == 503
        assert ask(server, "GET", "/healthz").status == 200
    finally:
        postgres.start()
    later = send(server, "serial", id=3)
    assert [Store(store).get(id).wait(60).status for id in (flying, queued, later)] == [
        "crashed",
        "completed",
        "completed",
    ]
    assert notes("central", 1)[0][:2] == [flying, "crashed"]
    until(lambda: [flying, "crashed"] in notes("own"))
    assert notes("started") == [1, 2, 3]
    assert postgres.password not in server.banner + server.log.read_text()
