"""The example jobs, under the failures that they are written to survive."""

import os
import runpy
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from flowkit import Store
from flowkit.testing import virtual_time
from tests.support.forking import Forked, forked_python
from tests.support.wire import reply

EXAMPLES = Path(__file__).parents[2] / "examples"
SECRET = "planted-" + "s3cr3t"
BAD = {7, 450, 999}
ROWS = [
    {
        "id": n,
        "cents": -1 if n in BAD else n,
        "updated_at": f"2027-01-01T00:{n // 60:02}:{n % 60:02}+00:00",
    }
    for n in range(1000)
]

# Runs the job with every log on. If told to, it dies as soon as the orders are committed.
LAUNCHER = """
import logging, os, runpy, signal, sqlite3, sys

class Doomed(sqlite3.Connection):
    def __exit__(self, *error):
        super().__exit__(*error)
        if self.execute("SELECT count(*) FROM orders").fetchone()[0]:
            os.kill(os.getpid(), signal.SIGKILL)

connect = sqlite3.connect
if sys.argv[2] == "die":
    sqlite3.connect = lambda path, *args, **options: (
        connect(path, factory=Doomed) if path == "shop.db" else connect(path, *args, **options)
    )
logging.basicConfig(level=logging.DEBUG)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


class Shop:
    """200 pages. A token lasts 45 requests, and every 37th request gets a 429."""

    def __init__(self):
        self.requests = 0
        self.uses = {}
        self.served = Counter()
        self.refusals = Counter()
        self.victim = None

    def __call__(self, seen):
        if seen.path == "/token":
            self.uses[token := f"{SECRET}-token{len(self.uses)}"] = 45
            return reply({"access_token": token, "expires_in": 3600})
        self.requests += 1
        self.uses[token := seen.headers["Authorization"].removeprefix("Bearer ")] -= 1
        if status := 401 if self.uses[token] < 0 else 429 if self.requests % 37 == 0 else None:
            self.refusals[status] += 1
            return reply({"token": token}, status, Retry_After=0.01)
        page = int(seen.query.get("cursor", 1))
        if page == 120 and self.victim:
            self.victim.kill()
            return None
        self.served[page] += 1
        since = seen.query.get("updated_since", "")
        rows = [row for row in ROWS if row["updated_at"] >= since]
        following = page + 1 if page * 5 < len(rows) else None
        return reply({"orders": rows[page * 5 - 5 : page * 5], "next_cursor": following})


def test_nightly_sync_survives_being_killed_twice(wire, store, tmp_path):
    server, output = wire(shop := Shop()), []
    secrets = {"SHOP_CLIENT_ID": "me", "SHOP_CLIENT_SECRET": SECRET}
    environment = {**os.environ, **secrets, "SHOP_URL": server.url, "FLOWKIT_STORE": store}

    def sync(fate):
        command = "-c", LAUNCHER, EXAMPLES / "nightly_sync.py", fate
        with Forked(*command, cwd=tmp_path, env=environment) as job:
            shop.victim = job if fate == "be killed" else None
            output.append("".join(job.communicate()))
        assert job.returncode == (0 if fate == "live" else -signal.SIGKILL), output[-1]

    def column(query):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
            return [row[0] for row in db.execute(query)]

    def watermarks():
        return [time.isoformat() for time in Store(store).state("nightly_sync").values()]

    sync("be killed")
    assert max(shop.served) == 119
    assert 400 < len(column("SELECT id FROM orders")) < 600
    sync("die")
    assert watermarks() == []
    sync("live")

    assert column("SELECT id FROM orders ORDER BY id") == sorted(set(range(1000)) - BAD)
    assert set(column("SELECT json_extract(row, '$.id') FROM set_aside")) == BAD
    assert watermarks() == [ROWS[998]["updated_at"]]
    assert shop.served.keys() == set(range(1, 201))
    assert shop.served.total() <= 200 + 1  # One may have been under way at the second kill.
    assert min(shop.refusals[401], shop.refusals[429]) >= 3
    letters = Store(store).dead_letters(resolved=True)
    assert [letter.status for letter in letters] == ["crashed"] * 2
    assert all(f"ALERT: run {letter.run_id}" in "".join(output) for letter in letters)
    assert SECRET not in "".join(output)
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and SECRET.encode() in f.read_bytes()]

    sync("live")
    assert server.seen[-1].query["updated_since"] == ROWS[968]["updated_at"]


@pytest.mark.parametrize(
    ("state", "file_status", "status"),
    [
        ("ready", 200, "completed"),
        ("ready", 403, "failed"),
        ("failed", 200, "failed"),
        ("running", 200, "failed"),
    ],
)
def test_the_export_is_always_deleted(wire, tmp_path, monkeypatch, state, file_status, status):
    monkeypatch.setenv("SHOP_TOKEN", "token")
    files = wire(reply(b"a,b\n", file_status))
    polled = reply({"state": state, "url": f"{files.url}/a.csv"})
    api = wire(reply({"id": 7}, 202), reply({"state": "running"}), polled)
    export = runpy.run_path(str(EXAMPLES / "export.py"))["export_orders"]
    with virtual_time() as clock:
        if state == "running":
            api.answers = [api.answers[0], lambda seen: setattr(clock, "skipped", 700) or polled]
        run = export.start(api.url, tmp_path / "a.csv").wait()
    assert run.status == status
    assert [(s.method, s.path) for s in api.seen if s.method != "GET"] == [
        ("POST", "/exports"),
        ("DELETE", "/exports/7"),
    ]
    assert api.seen[-1].method == "DELETE"
    assert (tmp_path / "a.csv").exists() is (status == "completed")
    assert not any(seen.headers["Authorization"] for seen in files.seen)


def test_the_quick_start_retries_and_loads_the_paid_orders(tmp_path):
    output = forked_python(EXAMPLES / "quickstart.py", cwd=tmp_path).stdout
    assert output.count("Trying again") == 2
    assert output.endswith("(1, 'Green Tea', 4.5)\n  (3, 'Oat Biscuits', 2.75)\n")
