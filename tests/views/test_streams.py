import operator
import threading
import time

from flowkit import Store, dag, node, stream
from flowkit.model.progress import NodeProgress, Progress
from flowkit.views.progress import Tracker
from flowkit.views.terminal import run_summary
from tests.support.browsing import see, visit
from tests.support.pictures import Html, boxes, printed
from tests.support.runs import PATIENCE
from tests.support.serving import served


@node(continue_on_error=True)
def validate(row):
    if row % 10 == 7:
        raise ValueError("no price")
    return row


@node
def load(row):
    time.sleep(0.02)
    return row


@dag
def sync():
    return stream(range(20)).map(validate).map(load).reduce(operator.add, 0)


def test_every_view_gives_a_streams_counts_rates_and_slowest_stage(sqlite_store):
    live = sync.override(store=sqlite_store).run()
    for run in (live, Store(sqlite_store).get(live.id)):
        _, checked, loaded, _ = boxes(run.draw().to_svg())
        assert "20 elements, 2 failed" in checked
        assert (loaded[2], loaded[3][-2:]) == ("18 elements", "/s")
        assert loaded[4] == "holds the others back"
        for text in (printed(run_summary(run)), run.to_mermaid()):
            [line] = [line for line in text.splitlines() if "holds the others back" in line]
            assert "load" in line
        report = Html(run.to_html()).text
        assert all(words in report for words in ("validate[7] and 1 more", "input 17", "value 166"))


def test_a_stage_that_was_busy_but_soon_done_holds_nothing_back():
    def quick(began):
        time.sleep(0.1)
        return time.monotonic() - began

    slow = node(lambda took: time.sleep(2 * took), id="slow")
    run = dag(lambda: stream([time.monotonic()]).map(quick).map(slow).collect()).run()
    [line] = [line for line in run.to_mermaid().splitlines() if "holds the others back" in line]
    assert "slow" in line


def test_progress_names_the_stage_that_has_had_no_room_even_beyond_its_first_rows():
    def notes(*busy):
        stages = [
            NodeProgress(f"s{n}", 0, 0, False, "elements", 9, busy=each)
            for n, each in enumerate(busy)
        ]
        rows = Tracker().read(Progress("sync", 0, 10, len(busy), 0, 0, stages))
        return [row.name for row in rows if "holds the others back" in row.note]

    assert notes(0, 6, 1, 1, 1, 1, 9) == ["s6"]
    assert notes(0, 1, 2) == []


def test_a_streams_counts_move_on_a_live_page(page, sqlite_store):
    go_on = threading.Semaphore(0)

    @node
    def rows():
        for row in (6, 7, 8):
            yield row
            assert go_on.acquire(timeout=PATIENCE)

    trickle = dag(lambda: rows.stream().map(validate).collect(), id="trickle", store=sqlite_store)
    with served([trickle], store=sqlite_store) as server:
        run = trickle.start()
        visit(page, server, f"/runs/{run.id}")
        for text in ("1 element", "2 elements, 1 failed", "3 elements, 1 failed"):
            see(page, text)
            go_on.release()
        run.wait(PATIENCE)
        visit(page, server, f"/runs/{run.id}/node?name=validate")
        page.get_by_role("link", name="validate[1]").click()
        see(page, "ValueError: no price")
        see(page, "input 7")
