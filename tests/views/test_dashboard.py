import threading
from urllib.parse import urlencode

import pytest

from flowkit import Store, context, dag, node
from flowkit.triggers import Webhook
from tests.support.browsing import press, see, shop, visit, wait_for_status
from tests.support.pictures import MARKUP, full_of, wired
from tests.support.runs import PATIENCE, Blocker, ended, fails, gives
from tests.support.serving import ask, served, until


def test_a_failed_run_is_opened_read_replayed_and_seen_to_complete(page, store):
    checkout = shop(store, calls := [])
    failed = ended(checkout)
    with served([checkout], store=store) as server:
        visit(page, server)
        page.click(f"text={failed.id}")
        see(page, "ConnectionError: the bank hung up")
        see(page, 'raise ConnectionError("the bank hung up")')
        page.click("text=Replay…")
        see(page, "1 to run, 1 to reuse")
        assert calls == ["order", "pay"]
        page.click("text=Start the replay")
        wait_for_status(page, "completed")
        see(page, "↺ 1 reused")
        assert calls == ["order", "pay", "pay"]
        page.click("nav >> text=Dead letters")
        see(page, "No letter is open")
        visit(page, server, "/dead-letters?status=all")
        see(page, "the bank hung up")
        see(page, "Replayed as")


def test_a_run_updates_while_it_goes_keeps_what_is_open_and_can_be_cancelled(page, sqlite_store):
    go_on = threading.Event()

    def work():
        context().log.info("first line")
        assert go_on.wait(PATIENCE)
        context().log.warning("second line")
        blocker()

    slow = wired({"work": []}, work=node(work)).override(store=sqlite_store)
    with Blocker() as blocker, served([slow], store=sqlite_store) as server:
        run = slow.start()
        visit(page, server, f"/runs/{run.id}")
        page.click("summary >> text=work")
        see(page, "first line")
        page.get_by_label("Node or item").fill("half typed")
        go_on.set()
        see(page, "second line")
        assert page.evaluate("document.activeElement.name") == "name"
        assert page.get_by_label("Node or item").input_value() == "half typed"
        page.get_by_text("first line").evaluate("e => getSelection().selectAllChildren(e)")
        before = page.inner_text(".fk-facts")
        until(lambda: page.inner_text(".fk-facts") != before)
        assert "second line" in page.evaluate("String(getSelection())")
        press(page, "Cancel run")
        press(page, "Let it run")
        press(page, "Cancel run")
        assert run.status == "running"
        press(page, "Cancel it")
        wait_for_status(page, "cancelled")
        assert run.wait(PATIENCE).status == "cancelled"


def test_a_cancel_is_acknowledged_while_the_run_winds_down(page, sqlite_store):
    with Blocker() as working, Blocker() as tidying:

        @dag(store=sqlite_store)
        def job():
            (
                node(lambda: working(), id="work")()
                >> node(lambda: tidying(), id="tidy")().as_teardown()
            )

        with served([job], store=sqlite_store) as server:
            visit(page, server, f"/runs/{job.start().id}")
            press(page, "Cancel run")
            press(page, "Cancel it")
            see(page, "Cancelling: it has been asked to stop")
            assert page.get_by_text("Cancel run").count() == 0


def test_a_refresh_keeps_the_scroll_position_and_the_focused_link(hurried_page, sqlite_store):
    page = hurried_page
    quick = wired({"a": []}).override(store=sqlite_store)
    oldest, *_ = [quick.run() for _ in range(40)]
    with served(store=sqlite_store) as server:
        visit(page, server, "/runs")
        link = page.get_by_role("link", name=oldest.id)
        link.focus()
        place = link.bounding_box()
        page.get_by_role("link", name=quick.run().id).wait_for()
        assert page.evaluate("document.activeElement.textContent") == oldest.id
        assert page.evaluate("scrollY") > 0
        assert link.bounding_box()["y"] == pytest.approx(place["y"], abs=1)


def test_the_overview_has_next_ticks_and_results_and_says_when_it_is_stale(
    hurried_page, sqlite_store
):
    page = hurried_page
    yearly = wired({"a": []}).override(id="yearly", schedule="0 0 1 7 *", store=sqlite_store)
    hooked = dag(lambda body: None, id="hooked", triggers=[Webhook(auth=None)])
    with served([yearly, hooked], store=sqlite_store) as server:
        visit(page, server)
        ((_, tick),) = server.deployment.schedules("yearly")
        see(page, f"{tick.astimezone():%Y-%m-%d %H:%M}")
        see(page, "Webhook")
        yearly.run()
        page.locator(".fk-chips .is-completed").wait_for()
    page.get_by_text("not updating").wait_for()


def test_runs_are_filtered_and_paged(page, sqlite_store):
    good = wired({"a": []}).override(id="good & <fine>", store=sqlite_store)
    oldest, *_ = [good.run() for _ in range(52)]
    failed = ended(wired({"a": []}, a=fails("a")).override(store=sqlite_store))
    ids = page.locator("td:first-child")
    with served(store=sqlite_store) as server:
        visit(page, server, "/runs")
        page.get_by_label("Status").select_option("failed")
        with page.expect_navigation():
            page.click("text=Filter")
        assert ids.all_inner_texts() == [failed.id]
        page.get_by_label("Status").select_option("")
        page.get_by_label("DAG").select_option("good & <fine>")
        with page.expect_navigation():
            page.click("text=Filter")
        assert ids.count() == 50
        with page.expect_navigation():
            page.click("text=Older")
        assert ids.all_inner_texts()[1:] == [oldest.id]


def test_a_store_alone_is_shown_read_only(page, sqlite_store):
    failed = ended(shop(sqlite_store, []))
    with served(store=sqlite_store) as server:
        visit(page, server)
        see(page, "not served here")
        page.click(f"text={failed.id}")
        see(page, "the bank hung up")
        assert page.get_by_text("read-only").is_visible()
        assert page.get_by_text("Replay…").count() == 0
        for action in ("cancel", "replay"):
            bearer = {"Authorization": f"Bearer {server.token}"}
            assert ask(server, "POST", f"/runs/{failed.id}/{action}", b"", bearer).status == 403
    assert len(Store(sqlite_store).runs()) == 1


def test_any_item_and_any_childs_node_has_a_page(page, sqlite_store):
    @dag(store=sqlite_store)
    def parent():
        node(lambda n: 100 / n, id="invert").expand(n=range(50))
        wired({"a": []}, a=gives("a", "from the child"))()

    run = ended(parent)
    found = {
        "invert[40]": "2.5",
        "invert": "invert[0]",
        "wired/a": "from the child",
        "x": "no node",
    }
    with served(store=sqlite_store) as server:
        for name, text in found.items():
            visit(page, server, f"/runs/{run.id}")
            page.get_by_label("Node or item").fill(name)
            with page.expect_navigation():
                page.click("text=Find a node")
            see(page, text)
        assert visit(page, server, "/runs/nothing").status == 404


def test_markup_stays_text_on_every_page_under_a_strict_policy(page, sqlite_store):
    awkward = full_of(MARKUP, MARKUP).override(store=sqlite_store)
    run = ended(awkward, MARKUP)
    with served([awkward], store=sqlite_store) as server:
        query = urlencode({"dag": awkward.id})
        lists = ("/", "/runs", "/dead-letters", f"/dag?{query}", f"/dag/start?{query}")
        for path in (*lists, f"/runs/{run.id}", f"/runs/{run.id}/plan"):
            policy = visit(page, server, path).headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy
            assert f"dag {MARKUP}" in page.inner_text("main")
            assert page.locator("img").count() == 0
        page.get_by_label("Run it again").check()
        page.click("text=Start the replay")
        wait_for_status(page, "failed")
        see(page, "Replay of")
