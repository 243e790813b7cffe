"""Against servers that others wrote: httpbin, Datasette and nginx."""

import csv
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest
from pydantic import BaseModel

from flowkit import Limit, Retry, dag, node
from flowkit.http import Api, ApiKey, Basic, Bearer, Cursor, NextLink, Offset, download
from tests.support.calls import QUICK, error_of, failed, free_port
from tests.support.programs import tool


@contextmanager
def serving(port, *command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        try:
            while True:
                assert process.poll() is None, f"{command} did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def httpbin_url():
    port = free_port()
    code = f"import httpbin; httpbin.app.run('127.0.0.1', {port})"
    with serving(port, sys.executable, "-c", code) as url:
        yield url


@pytest.fixture
def httpbin(httpbin_url):
    return Api(httpbin_url, retry=QUICK)


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (418, 1), (429, 4), (503, 4)])
def test_httpbin_statuses(httpbin, status, attempts):
    get = failed(httpbin.get("/status/{code}"), status)
    assert (get.error.exception.status, len(get.attempts)) == (status, attempts)
    assert len(failed(httpbin.post("/status/{code}"), status, {}).attempts) == 1


def test_httpbin_empty_answers(httpbin):
    assert httpbin.delete("/status/204").run().output is None
    assert httpbin.head("/gzip").run().output is None


@pytest.mark.parametrize("path", ["/delay/10", "/drip?duration=10&numbytes=100&delay=0"])
def test_httpbin_slow_answers_time_out(httpbin, path):
    get = httpbin.get(path, request_timeout=0.4, retry=Retry(1), parse="bytes")
    assert failed(get).error.type == "RequestTimeout"


def test_httpbin_bodies_come_whole(httpbin, httpbin_url, tmp_path):
    drip = httpbin.get("/drip?duration=0.2&numbytes=5&delay=0", parse="text")
    assert drip.run().output == "*****"
    assert httpbin.get("/gzip").run().output["gzipped"]
    assert httpbin.get("/deflate").run().output["deflated"]
    path = download.run(f"{httpbin_url}/stream-bytes/50000?seed=1", tmp_path / "a").output
    assert path.read_bytes() == httpbin.get("/bytes/50000?seed=1", parse="bytes").run().output


@pytest.mark.parametrize("kind", ["relative-redirect", "absolute-redirect"])
def test_httpbin_redirects(httpbin, kind):
    get = httpbin.get(f"/{kind}/{{n}}")
    assert get.run(10).output["url"].endswith("/get")
    assert failed(get, 11).error.type == "RedirectError"


def test_httpbin_auth(httpbin):
    basic = httpbin.get("/basic-auth/me/pässword")
    assert basic.override(auth=Basic("me", "pässword")).run().output["authenticated"]
    assert error_of(basic.override(auth=Basic("me", "wrong"))).status == 401
    assert httpbin.get("/bearer", auth=Bearer("t0ken")).run().output["token"] == "t0ken"
    assert httpbin.get("/get", auth=ApiKey("a&b", query="k")).run().output["args"] == {"k": "a&b"}


def test_httpbin_reads_our_bodies(httpbin, tmp_path):
    (path := tmp_path / "é.csv").write_text("a,b\n")
    post = httpbin.post("/post")
    assert post.run({"a": "é"}).output["json"] == {"a": "é"}
    assert post.run(data={"a": ["é", "1+1"]}).output["form"] == {"a": ["é", "1+1"]}
    echo = post.run(files={"f": path}, data={"n": 1}).output
    assert (echo["files"], echo["form"]) == ({"f": "a,b\n"}, {"n": "1"})


class Airport(BaseModel):
    iata: str
    name: str
    latitude: float


@pytest.fixture(scope="module")
def airports():
    [package] = find_spec("vega_datasets").submodule_search_locations
    with Path(package, "_data", "airports.csv").open(newline="") as file:
        return sorted((a["iata"], a["name"], float(a["latitude"])) for a in csv.DictReader(file))


def write_airports(rows, path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE airports (iata TEXT PRIMARY KEY, name TEXT, latitude REAL)")
        db.executemany("INSERT INTO airports VALUES (?, ?, ?)", rows)


@pytest.fixture(scope="module")
def datasette(airports, tmp_path_factory):
    write_airports(airports, path := tmp_path_factory.mktemp("datasette") / "vega.db")
    port = free_port()
    with serving(port, sys.executable, *tool("datasette"), path, "-p", port) as url:
        yield Api(url, params={"_shape": "objects"}, items_at="rows", model=Airport)


@pytest.mark.parametrize(
    "style",
    [NextLink(), NextLink("next_url"), Cursor("_next", "next", total="filtered_table_rows_count")],
    ids=["Link header", "next URL", "cursor"],
)
def test_every_airport_goes_from_datasette_into_sqlite(datasette, airports, tmp_path, style):
    get = datasette.get("/vega/airports.json", params={"_size": 250}, paginate=style)
    as_rows = node(lambda found: [(a.iata, a.name, a.latitude) for a in found])
    dag(lambda: get >> as_rows >> node(write_airports).partial(path=tmp_path / "a.db")).run()
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        assert db.execute("SELECT * FROM airports ORDER BY iata").fetchall() == airports
    assert len(airports) == 3376


def test_offsets_survive_datasettes_cap_on_page_size(datasette, airports):
    sql = "SELECT * FROM airports ORDER BY iata LIMIT :take OFFSET :skip"
    get = datasette.get("/vega.json", params={"sql": sql}, paginate=Offset("skip", "take", 3000))
    assert [airport.iata for airport in get.run().output] == [row[0] for row in airports]


NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    limit_req_zone $arg_client zone=api:1m rate=20r/s;
    limit_req_status 429;
    server {
        listen 127.0.0.1:PORT;
        location / { limit_req zone=api burst=40 nodelay; empty_gif; }
    }
}
"""


def test_a_matching_limit_keeps_nginx_from_rejecting_anything(tmp_path):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))

    def rejected(client, count, limit):
        api = Api(url, params={"client": client}, limit=limit, retry=Retry(1), none_on=429)
        get = api.get("/{n}", parse="bytes")
        return dag(lambda: get.expand(n=range(count))).run().output.count(None)

    with serving(port, nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr") as url:
        assert rejected("limited", 80, Limit(rate=20)) == 0
        assert rejected("unlimited", 300, None) > 0
