"""A stream that is killed can be looked at, and goes on once its doubts are answered."""

import shlex
import signal

PAYMENTS = """
import time

@node(idempotent=False)
def pay(n):
    note(n)
    if n >= 20 and not os.path.exists("mended"):
        time.sleep(60)
    time.sleep(0.01)
    return 1

@dag(store=".flowkit")
def payments():
    return stream(range(40)).map(pay, concurrency=2).batch(7).map(sum).reduce(int.__add__, 0)
"""


def test_elements_in_doubt_are_shown_and_answered_together(flowkit):
    flowkit.write("pay.py", PAYMENTS)
    process = flowkit.start("run", "pay.py")
    for word in ("20", "21"):
        flowkit.await_note(word, process)
    process.send_signal(signal.SIGKILL)
    process.wait(60)
    flowkit.mend()

    [run] = flowkit.json("runs")
    shown = flowkit("show", run["id"]).stdout
    assert "pay[21]" in shown and "in doubt" in shown
    assert "at least <1 ms" not in shown  # Its elements were its last signs of life.
    assert "--rerun 'pay[in_doubt]'" in flowkit("replay", run["id"], status=2).stderr
    answers = "--rerun", "pay[in_doubt]", "--assume", "pay[20]=100"
    assert flowkit.json("replay", run["id"], *answers)["output"] == 139
    assert sorted(map(int, flowkit.notes)) == sorted([*range(40), 21])


def test_elements_that_a_kill_left_in_doubt_can_be_set_aside(flowkit):
    flowkit.write("pay.py", PAYMENTS.replace("=False", "=False, continue_on_error=True"))
    process = flowkit.start("run", "pay.py")
    for word in ("20", "21"):
        flowkit.await_note(word, process)
    process.send_signal(signal.SIGKILL)
    process.wait(60)
    flowkit.mend()

    first = flowkit("letters").stdout.splitlines()[1]
    assert first.endswith("and 1 more stopped part-way (2 may have taken effect)")
    [run] = flowkit.json("runs")
    assert "--reuse 'pay[in_doubt]'" in flowkit("replay", run["id"], status=2).stderr
    ended = flowkit.json("replay", run["id"], "--reuse", "pay[in_doubt]")
    assert (ended["status"], ended["output"]) == ("completed-with-errors", 38)
    assert sorted(map(int, flowkit.notes)) == list(range(40))
    assert "Each of 2 calls" in flowkit("replay", run["id"], status=2).stderr
    assert flowkit.json("replay", run["id"], "--rerun", "pay[in_doubt]")["output"] == 40


LABELS = """
@node(continue_on_error=True)
def label(n):
    if n % 3 == 0 and not os.path.exists("mended"):
        raise ValueError("no answer")
    return 1

@dag
def labels():
    count = stream(range(30)).map(label).reduce(int.__add__, 0)
    return count, wait_for_signal("approval", show=count)
"""


def test_elements_that_were_set_aside_are_counted_before_and_after_an_approval(flowkit):
    flowkit.write("labels.py", LABELS)
    failures = "label[0] and 9 more failed: ValueError: no answer"
    assert failures in flowkit("run", "labels.py", "--detach").stdout
    [run] = flowkit.json("runs")
    stage = flowkit.json("show", run["id"])["nodes"]["label"]
    assert stage["item_counts"] == {"completed": 20, "failed": 10}
    assert list(stage["items"]) == [f"label[{n}]" for n in range(0, 30, 3)]
    assert stage["items"]["label[27]"]["error"]["message"] == "no answer"
    flowkit("signal", run["id"], "approval", "true")
    ended = flowkit("wake", "labels.py").stdout
    assert failures in ended

    flowkit.mend()
    lead, _, command = ended.splitlines()[-1].partition(": flowkit ")
    assert lead == "Retry what failed with"
    again = flowkit(*shlex.split(command), "--detach").stdout
    assert "labels is waiting" in again and "shows 30" in again and "failed" not in again


def test_a_run_that_waits_in_its_process_says_how_to_answer(flowkit):
    flowkit.write("labels.py", LABELS)
    process = flowkit.start("run", "labels.py")
    asked = next(line for line in process.stderr if line.startswith("Answer it with: "))
    flowkit(*shlex.split(asked.replace("JSON", "true"))[4:])
    assert process.wait(60) == 0
