"""What seeing costs: live progress in a terminal, traces, and the pictures of very large runs.

Progress appears only after a second, and 100,000 trivial items may be over by then. So the run's
first node waits until the display is up, and the clock runs from that node's end to the run's: the
display is active for all of the time that is measured. Each run has a new process on a terminal of
its own, runs with and without the display take turns, and medians are compared. Opening the display
(importing rich) happens once, during that wait, and has its own row.
"""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import suppress

from harness import alternate, duration, row, versus
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from flowkit import DAG, Store, dag, node
from flowkit.otel import Tracing

ITEMS, NODES, TURNS = 100_000, 10_000, 9
OPENING_SECONDS = 1.6


@node
def work(number):
    return number


@dag
def mapped():
    return work.expand(number=range(ITEMS))


def layered():
    """A hundred layers of a hundred nodes, each after two of the layer before."""
    with DAG("layered") as made:
        layer = [work(number) for number in range(100)]
        for _ in range(NODES // 100 - 1):
            before, layer = layer, [work(handle) for handle in layer]
            for position, handle in enumerate(layer):
                before[position - 1] >> handle
    return made


def timed_run(progress):
    """Prints the seconds of the items, and the CPU seconds of the wait before them."""
    marks = {}

    @node
    def numbers():
        before = time.process_time()
        time.sleep(OPENING_SECONDS)
        print("items begin", flush=True)
        marks.update(opening=time.process_time() - before, began=time.perf_counter())
        return range(ITEMS)

    run = dag(lambda: work.expand(number=numbers()), id="mapped", progress=progress).run()
    took = time.perf_counter() - marks["began"]
    assert run.output == list(range(ITEMS))
    print(f"\n{took} {marks['opening']}")


def in_terminal(progress):
    """The two figures of `timed_run`, from a new process."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    command = [sys.executable, __file__, str(progress)]
    shown = b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    before, _, during = shown.partition(b"items begin")
    assert (b"of 2 nodes" in before) == (b"of 100,000 items" in during) == progress, shown
    return tuple(map(float, shown.split()[-2:]))


def live_progress():
    turns = [(*in_terminal(True), *in_terminal(False)) for _ in range(TURNS)]
    shown, opening, hidden, idle = map(statistics.median, zip(*turns, strict=True))
    cost = shown / hidden - 1
    beside = f"progress=False: {duration(hidden)}"
    work = f"{ITEMS:,} trivial items, with live progress throughout"
    row(work, duration(shown), beside, f"{cost:+.1%}", "under 5%", cost < 0.05)
    row("Opening live progress, once in a process", f"{duration(opening - idle)} of CPU")


def report(work, fresh, expected):
    """`fresh` gives a run that has not been looked at, so that reading it is counted."""
    times = []
    for _ in range(3):
        run = fresh()
        began = time.perf_counter()
        html = run.to_html()
        times.append(time.perf_counter() - began)
        assert expected in html
    took, size = statistics.median(times), len(html.encode())
    met = took < 1 and size < 1e6
    row(f"Report of {work}", duration(took), "", f"{size / 1e3:,.0f} kB", "1 s, 1 MB", met)


def traces():
    """Beside the SDK alone, making as many spans in a loop. Neither exports them."""
    provider, ended = TracerProvider(), []
    counting = SpanProcessor()
    counting.on_end = lambda span: ended.append(None)
    provider.add_span_processor(counting)
    tracer = provider.get_tracer("alone")
    traced = dag(lambda: work.expand(number=range(NODES - 1)), on_event=Tracing(provider))

    def alone():
        for number in range(NODES):
            attributes = {"run_id": "alone", "node_id": f"work[{number}]", "attempt": 1}
            with tracer.start_as_current_span("work", attributes=attributes) as span:
                span.set_attribute("status", "completed")

    def spans(make):
        ended.clear()
        make()
        return len(ended)

    both = {"ours": lambda: spans(traced.run), "alone": lambda: spans(alone)}
    times = alternate(both, expect=NODES, repeat=3)
    work_done = f"{NODES:,} spans of trivial items, with `Tracing`"
    versus(work_done, times["ours"], "the SDK alone", times["alone"], per=NODES, unit="an item")


def main():
    live_progress()
    traces()
    for pipeline, size in ((layered(), f"{NODES:,} nodes"), (mapped, f"{ITEMS:,} items")):
        report(size, pipeline.run, size)
        with tempfile.TemporaryDirectory() as folder:
            stored = pipeline.override(store=folder).run().id
            report(f"{size}, read from a store", lambda: Store(folder).get(stored), size)  # noqa: B023


if __name__ == "__main__":
    timed_run(sys.argv[1] == "True") if sys.argv[1:] else main()
