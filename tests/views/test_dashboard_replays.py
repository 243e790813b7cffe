from collections import Counter

import pytest
from pydantic import SecretStr

from flowkit import Store, dag, node, stream
from tests.support.browsing import press, see, shop, visit, wait_for_status
from tests.support.runs import ended, fails
from tests.support.serving import served


@pytest.mark.parametrize(
    ("choice", "output", "payments"), [("Run it again", "paid", 2), ("Count it as done", [7], 1)]
)
def test_a_replay_asks_about_a_node_in_doubt(page, sqlite_store, choice, output, payments):
    checkout = shop(sqlite_store, calls := [], idempotent=False)
    ended(checkout)
    with served([checkout], store=sqlite_store) as server:
        visit(page, server, "/dead-letters")
        page.click("text=Replay…")
        see(page, "pay is in doubt")
        assert page.get_by_text("Start the replay").count() == 0
        page.get_by_label(choice).check()
        if choice == "Count it as done":
            page.get_by_label("Value of pay").fill("[7")
            press(page, "Update the plan")
            see(page, "The value for pay is not JSON")
            page.get_by_label("Value of pay").fill("[7]")
            press(page, "Update the plan")
        press(page, "Start the replay")
        wait_for_status(page, "completed")
    assert Store(sqlite_store).runs()[0].output == output
    assert calls.count("pay") == payments


def test_a_form_sent_twice_does_not_repeat_an_unsafe_node(page, sqlite_store):
    checkout = shop(sqlite_store, calls := [], idempotent=False)
    failed = ended(checkout)
    tabs = [page, page.context.new_page()]
    with served([checkout], store=sqlite_store) as server:
        for tab in tabs:
            visit(tab, server, f"/runs/{failed.id}/plan")
            tab.get_by_label("Run it again").check()
            see(tab, "Start the replay")
        press(tabs[0], "Start the replay")
        wait_for_status(tabs[0], "completed")
        press(tabs[1], "Start the replay")
        see(tabs[1], "Nothing was started")
    assert calls.count("pay") == 2


def posting(store, calls):
    @dag(store=store)
    def posts():
        node(lambda: calls.append("post"), id="post", idempotent=False)() >> fails("check")

    return posts


def test_a_tick_changes_the_plan_at_once_and_can_be_taken_back(page, sqlite_store):
    failed = ended(posts := posting(sqlite_store, calls := []))
    with served([posts], store=sqlite_store) as server:
        visit(page, server, f"/runs/{failed.id}")
        page.click("text=Replay…")
        assert "unsafe to repeat" in page.inner_text("tr[data-key=post]")
        page.get_by_label("run again").check()
        see(page, "It makes unsafe calls: post.")
        page.get_by_label("run again").uncheck()
        see(page, "1 to run, 1 to reuse")
        page.get_by_label("run again").check()
        see(page, "2 to run, 0 to reuse")
        press(page, "Start the replay")
        see(page, "Replay of")
        wait_for_status(page, "failed")
        page.go_back()
        see(page, "A replay is a new run")
        page.go_back()
        see(page, "Replayed as")
    assert calls == ["post", "post"]


def test_only_the_plan_that_is_shown_is_started(own_page, sqlite_store):
    page = own_page
    failed = ended(posts := posting(sqlite_store, calls := []))
    page.route("**/dashboard.js", lambda route: route.abort())  # So that the page falls behind.
    with served([posts], store=sqlite_store) as server:
        visit(page, server, f"/runs/{failed.id}/plan")
        page.get_by_label("run again").check()
        press(page, "Start the replay")
        see(page, "the plan is no longer the one that was shown")
        see(page, "2 to run, 0 to reuse")
        assert len(Store(sqlite_store).runs()) == 1
        press(page, "Start the replay")
        see(page, "Replay of")
        assert Store(sqlite_store).runs()[0].wait(60).status == "failed"
    assert calls == ["post", "post"]


def test_like_questions_take_one_answer_with_exceptions_and_it_can_change(page, sqlite_store):
    calls = Counter()

    @node(idempotent=False)
    def charge(n):
        calls[n] += 1
        if calls[n] == 1:
            raise ConnectionError("no answer")
        return n

    billing = dag(lambda: charge.expand(n=range(250)), id="billing", store=sqlite_store)
    failed = ended(billing)
    with served([billing], store=sqlite_store) as server:
        visit(page, server, f"/runs/{failed.id}/plan")
        see(page, "For all 250")
        assert page.locator("fieldset").count() == 1
        page.get_by_role("radio", name="Run it again").check()
        see(page, "250 of its 250 items")
        page.get_by_role("radio", name="Count it as done").check()
        page.click("text=Make exceptions")
        page.get_by_label("Choice for charge[249]").select_option("rerun")
        see(page, "1 of its 250 items")
        press(page, "Start the replay")
        wait_for_status(page, "completed")
    assert Store(sqlite_store).runs()[0].output == [None] * 249 + [249]
    assert calls.total() == 251


def test_a_streams_elements_in_doubt_take_one_answer(page, sqlite_store):
    calls = Counter()

    @node(idempotent=False, continue_on_error=True)
    def send(n):
        calls[n] += 1
        if n % 2 and calls[n] == 1:
            raise ConnectionError("no answer")
        return n

    mail = dag(lambda: stream(range(6)).map(send).collect(), id="mail", store=sqlite_store)
    first = ended(mail)
    with served([mail], store=sqlite_store) as server:
        visit(page, server, f"/runs/{first.id}/plan")
        page.get_by_role("radio", name="Run it again").check()
        press(page, "Start the replay")
        wait_for_status(page, "completed")
    assert calls == {0: 1, 1: 2, 2: 1, 3: 2, 4: 1, 5: 2}


def test_a_replay_asks_once_for_a_secret_and_never_shows_it(page, sqlite_store):
    @dag(store=sqlite_store)
    def login(key: SecretStr):
        node(lambda key: 1 / (key.get_secret_value() == "hunter2"), id="check")(key)

    failed = ended(login, "wrong")
    with served([login], store=sqlite_store) as server:
        visit(page, server, f"/runs/{failed.id}/plan")
        page.get_by_label("was not stored").fill("hunter2")
        press(page, "Update the plan")
        see(page, "Start the replay")
        assert "hunter2" not in page.content()
        press(page, "Start the replay")
        wait_for_status(page, "completed")
