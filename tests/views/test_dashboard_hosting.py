"""The dashboard as it is hosted: signing in, restarts, outages, and a proxy in front."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from flowkit import dag
from flowkit.triggers import Cron
from tests.support.browsing import press, see, shop, visit, wait_for_status
from tests.support.programs import reserved_port
from tests.support.runs import ended
from tests.support.serving import Process, served, until

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log access.log;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {
            proxy_pass %s;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }
    }
}
"""


def sign_in(page, token):
    page.get_by_label("Give the server's token").fill(token)
    with page.expect_navigation():
        press(page, "Sign in")


@contextmanager
def tls_proxy(folder, target):
    if (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
    certify = "openssl req -x509 -newkey rsa -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with reserved_port() as port:
        (folder / "nginx.conf").write_text(NGINX % (port, target))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                until(listening)
                yield f"https://127.0.0.1:{port}"
            finally:
                proxy.terminate()


def test_a_shared_link_leads_through_the_sign_in_to_its_page_and_query(page, sqlite_store):
    daily = dag(lambda: None, id="a&b ü", store=sqlite_store, triggers=Cron("@daily", "Asia/Tokyo"))
    daily.backfill("2026-03-04", "2026-03-05")
    query = "/runs?dag=a%26b+%C3%BC&status=completed"
    with served(store=sqlite_store) as server:
        page.goto(f"{server.url}/s/{'0' * 32}{query}")
        assert page.get_by_role("alert").count() == 0
        sign_in(page, "wrong")
        see(page, "That is not the server's token.")
        sign_in(page, server.token)
        see(page, "2026-03-04 00:00 JST")
        assert page.url.endswith(query)
        page.click("td a")
        see(page, "2026-03-03 00:00 to 2026-03-04 00:00 JST")


def test_a_mistyped_address_gets_a_page_that_leads_back(page, sqlite_store):
    with served([dag(lambda: None)], store=sqlite_store) as server:
        visit(page, server)
        home = page.url
        for path, status in (("rnus", 404), ("runs/x/cancel", 405)):
            assert page.goto(home + path).status == status
            page.click("text=Go to the dashboard")
            see(page, "Latest runs")


def test_open_pages_and_forms_tell_a_stopped_server_from_a_new_token(hurried_page, sqlite_store):
    page = hurried_page
    failed = ended(checkout := shop(sqlite_store, calls := []))
    form = page.context.new_page()
    with reserved_port() as port:
        with served([checkout], store=sqlite_store, port=port) as server:
            visit(form, server, f"/runs/{failed.id}/plan")
            visit(page, server, "/runs")
        press(form, "Start the replay")
        for tab in (form, page):
            see(tab, "The server does not answer.")
        with served([checkout], store=sqlite_store, port=port) as server:
            press(form, "Start the replay")
            for tab in (form, page):
                see(tab, "You are signed out")
            form.reload()
            sign_in(form, server.token)
            press(form, "Start the replay")
            wait_for_status(form, "completed")
    assert calls.count("pay") == 2


def test_pages_name_an_outage_of_postgresql_and_recover_by_themselves(
    page, postgres, postgres_store
):
    store = postgres_store
    failed = ended(checkout := shop(store, []))
    late = page.context.new_page()
    with served([checkout], store=store) as server:
        visit(page, server, "/runs")
        postgres.execute("CHECKPOINT")  # A crash may lose the last commits, and a replay then asks.
        postgres.stop(abruptly=True)
        assert visit(late, server, f"/runs/{failed.id}/plan").status == 503
        see(page, "This page is not updating.")
        assert "store at postgresql://" in page.inner_text("#stale")
        assert postgres.password not in page.content() + late.content()
        postgres.start()
        press(late, "Start the replay")
        wait_for_status(late, "completed")
        page.locator("#stale").wait_for(state="hidden")


def test_behind_a_tls_proxy_a_replay_works_and_the_token_is_in_no_log(page, sqlite_store, tmp_path):
    failed = ended(checkout := shop(sqlite_store, []))
    with served([checkout], store=sqlite_store) as server, tls_proxy(tmp_path, server.url) as url:
        page.goto(f"{url}/runs/{failed.id}/plan")
        sign_in(page, server.token)
        press(page, "Start the replay")
        wait_for_status(page, "completed")
        assert page.url.startswith(url)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    log = (tmp_path / "access.log").read_text()
    assert ("/sign-in" in log, server.token in log) == (True, False)


def test_pages_say_when_the_code_on_disk_is_no_longer_what_runs(
    hurried_page, sqlite_store, tmp_path
):
    page = hurried_page
    steps = tmp_path / "steps.py"
    steps.write_text("LIMIT = 1\n")
    (tmp_path / "pipelines.py").write_text(
        "import flowkit, steps\nDAGS = flowkit.dag(lambda: steps.LIMIT, id='sync')\n"
    )
    with Process(tmp_path, sqlite_store) as server:
        steps.write_text("LIMIT = 1\n")
        visit(page, server)
        assert "changed" not in page.inner_text("main")
        steps.write_text("LIMIT = 20\n")
        see(page, "steps.py has changed since the server started")
