import re

import pytest
from pydantic import SecretStr

from flowkit import DAG, Retry, Store, context, dag, node
from flowkit.model.values import Page
from flowkit.testing import virtual_time
from flowkit.views.text import duration
from tests.support.forking import forked_python
from tests.support.pictures import Html, wired
from tests.support.runs import Blocker, ended, fails, flaky, gives, until


def bars(run):
    """The tip of each bar in the timeline."""
    return re.findall(r"<title>((?:wait|failed|completed|running|cancelled), .*?)<", run.to_html())


def test_the_timeline_has_a_bar_for_each_attempt_and_each_wait():
    policy = Retry(3, delay=600, strategy="exponential", jitter=False)
    with virtual_time():
        run = flaky("fetch", 2, retry=policy).run()
    assert [tip.partition(",")[0] for tip in bars(run)] == ["failed", "wait"] * 2 + ["completed"]
    waits = [tag for name, tag in Html(run.to_html()).tags if tag.get("class") == "fk-wait"][-2:]
    ends = [float(wait[end][:-1]) for wait in waits for end in ("x1", "x2")]
    assert ends == pytest.approx([0, 33.3, 33.3, 100], abs=2)
    assert "ConnectionError: attempt 2 · then a wait of 20 min" in Html(run.to_html()).text


def test_an_error_comes_with_the_users_frames_and_none_of_ours():
    @node
    def load():
        return {}["price"]

    with DAG("shop") as shop:
        load() >> gives("report")
    run = ended(shop)
    text = Html(run.to_html()).text
    assert "KeyError: 'price'" in text
    assert 'return {}["price"]' in text
    assert "attempt.py" not in text
    assert "report ⊘ blocked load failed" in text
    assert " ".join(run.replay_hint.split()) in text


def test_a_replay_shows_what_it_reused():
    outcomes = [1, 0]
    pipeline = wired({"a": [], "b": ["a"]}, b=node(lambda: 1 / outcomes.pop(), id="b"))
    first = ended(pipeline)
    text = Html(pipeline.replay(first).to_html()).text
    assert f"Replay of {first.id}" in text
    assert "a ↺ reused" in text
    assert "b ✓ completed" in text


def test_a_childs_nodes_and_errors_are_shown_under_its_node():
    child = wired({"fine": [], "load": []}, load=fails("load"))
    with DAG("parent") as parent:
        child()
    text = Html(ended(parent).to_html()).text
    assert "✕ wired/load" in text
    assert "ValueError: load broke" in text
    assert "wired/fine" in text


def test_a_reused_child_is_not_shown_as_if_it_had_run():
    outcomes = [1, 0]
    with DAG("parent") as parent:
        wired({"inner": []})() >> node(lambda: 1 / outcomes.pop())
    replayed = parent.replay(ended(parent))
    assert "wired ↺ reused" in Html(replayed.to_html()).text
    assert len(bars(replayed)) == 1


def test_a_paginated_node_gives_its_rows_and_pages():
    @node
    def listing():
        number = context().checkpoint or 1
        return Page([0] * 10, number + 1, last=number == 3)

    run = listing.run()
    assert "30 rows, 3 pages" in Html(run.to_html()).text
    assert len(bars(run)) == 3


def test_a_run_under_way_and_then_cancelled_is_shown_as_it_stands():
    with Blocker() as blocker:
        run = wired({"slow": [], "next": ["slow"]}, slow=node(blocker, id="slow")).start()
        blocker.wait()
        assert "1 running ○ 1 pending" in Html(run._repr_html_()).text
        assert bars(run)[0].startswith("running")
        run.cancel()
        assert bars(run.wait())[0].startswith("cancelled")


def test_a_run_whose_process_died_shows_the_attempt_that_was_cut_off(tmp_path, sqlite_store):
    code = "import os, flowkit; flowkit.node(lambda: os._exit(3), id='die').run()"
    forked_python("-c", code, cwd=tmp_path, status=3, FLOWKIT_STORE=sqlite_store)
    text = Html(Store(sqlite_store).runs()[0].to_html()).text
    assert "✕ crashed" in text
    assert "die ■ cancelled" in text


def test_a_wait_that_is_under_way_is_shown():
    run = wired({"a": []}, a=flaky("a", 1, retry=Retry(2, delay=3600))).start()
    until(lambda: run.events and run.events[-1].kind == "node-retrying")
    assert bars(run)[-1].startswith("wait")
    run.cancel()
    run.wait()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a view unpickled a value",)


def test_a_stored_run_is_shown_without_unpickling_and_without_its_secrets(sqlite_store):
    @dag(store=sqlite_store)
    def stored(thing, token: SecretStr):
        node(lambda token: [Trap()], id="one")(token)
        node(lambda n: Trap(), id="many").expand(n=[1, 2])

    live = stored.run(Trap(), "hunter2")
    for run in (live, Store(sqlite_store).get(live.id)):
        assert "value [<Trap>]" in Html(run.to_html()).text
        assert "hunter2" not in run.to_html()


def test_ten_thousand_nodes_are_summarised_and_the_failure_is_still_there():
    graph = {f"load{n}": [] for n in range(10_000)}
    html = ended(wired(graph, load9876=fails("load9876"))).to_html()
    assert len(html.encode()) < 1_000_000
    assert "10,000 nodes, 1 failed" in html
    assert "load9876 ✕ failed" in Html(html).text


def test_many_failed_items_do_not_hide_another_nodes_error():
    with DAG("wide") as wide:
        node(lambda n: 1 / (n % 2), id="invert").expand(n=range(5000))
        fails("other")()
    html = ended(wide).to_html()
    assert len(html.encode()) < 100_000
    assert "5,000 items, 2,500 failed" in html
    assert "ValueError: other broke" in html


def test_long_logs_errors_and_values_keep_a_report_small():
    def talk():
        for line in range(30):
            context().log.info("line %d %s", line, "x" * 300)
        if context().attempt < 5:
            raise ValueError("y" * 20_000)
        return "z" * 20_000

    with DAG("chatty", retry=Retry(5, delay=0)) as chatty:
        for _ in range(400):
            node(talk)()
    html = chatty.run().to_html()
    assert len(html.encode()) < 1_000_000
    assert "earlier lines" in html
    assert "line 29" in html


def test_a_large_graph_opens_at_its_failure(page):
    chain = {"x" * n: ["x" * (n - 1)] if n > 1 else [] for n in range(1, 21)}
    page.set_content(ended(wired(chain, **{"x" * 18: fails("x" * 18)})).to_html())
    page.wait_for_function("() => document.querySelector('.fk-canvas').scrollLeft > 0")
    assert 0 < page.locator(".is-failed .fk-box:visible").bounding_box()["x"] < 1100


def test_the_report_needs_no_other_file_and_is_light_or_dark(own_page, tmp_path):
    page = own_page
    (report := tmp_path / "report.html").write_text(gives("a").run().to_html(), "utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert requests == [report.as_uri()]
    grounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        grounds.append(int(re.search(r"\d+", colour)[0]))
    assert grounds[0] > 200 > 50 > grounds[1] > 0


def test_clicking_a_box_opens_its_attempts_and_value(page, tmp_path):
    (report := tmp_path / "report.html").write_text(gives("a", 12345).run().to_html(), "utf-8")
    page.goto(report.as_uri())
    assert not page.get_by_text("12345").is_visible()
    page.click(".fk-node")
    page.get_by_text("12345").wait_for()


def test_on_a_phone_the_graph_runs_downward_at_full_size_and_no_name_is_cut(own_page):
    page = own_page
    names = [f"publish_the_monthly_{word}" for word in ("a", "b", "c", "d", "e", "f", "invoices")]
    chain = {name: names[n - 1 : n] for n, name in enumerate(names)}
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(ended(wired(chain, **{names[-1]: fails(names[-1])})).to_html())
    drawn = [box.bounding_box() for box in page.locator(".fk-box:visible").all()]
    assert len(drawn) == 7
    assert all(0 < box["x"] < 390 - box["width"] < 240 for box in drawn)
    overflows = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).length"
    assert page.eval_on_selector_all("html, .fk-row > .fk-mono", overflows) == 0


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "<1 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (12.34, "12.3 s"),
        (59.99, "1 min"),
        (3725, "1 h 2 min"),
        (90_000, "1 d 1 h"),
    ],
)
def test_durations_are_rounded_for_reading(seconds, text):
    assert duration(seconds) == text
