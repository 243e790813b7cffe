"""A stream stops at an element that fails, and a replay goes on where each stage stopped."""

import operator
import threading

import pytest

from flowkit import ReplayError, Retry, RunFailed, Store, context, dag, node, stream
from tests.support.replays import Work, failed, questions
from tests.support.runs import PATIENCE, statuses


@pytest.fixture
def work():
    return Work()


def stage(work, id, **options):
    """Gives its element on."""

    def call(element):
        work.do(f"{id}:{element}")
        return element

    return node(call, id=id, **options)


def calls(work, id):
    return [call.partition(":")[2] for call in work.calls if call.startswith(f"{id}:")]


def test_a_failure_stops_the_stream_and_what_came_before_it_finishes(work, place):
    @dag(store=place)
    def job():
        loaded = (
            stream(["a", "b", "c", "d", "e"]).map(stage(work, "parse")).map(stage(work, "load"))
        )
        loaded >> work.node("notify")
        return loaded.reduce(operator.add, "")

    work.breaks("parse:c")
    run = failed(job.run)
    assert (calls(work, "parse"), calls(work, "load")) == (list("abc"), list("ab"))
    assert [name for name, _ in run.failures()] == ["parse[2]"]
    assert run.node("parse[2]").input == "c"
    assert [statuses(run)[name] for name in ("load", "add", "notify")] == ["blocked"] * 3

    work.mend()
    assert job.replay().output == "abcde"
    assert (calls(work, "parse"), calls(work, "load")) == (list("cde"), list("cde"))
    assert work.calls[-1] == "notify"
    assert len(set(work.keys["parse:c"])) == 1


def test_calls_under_way_finish_and_are_kept(work, place):
    failing = threading.Barrier(3)

    def fetch(n):
        if work.broken:
            failing.wait(PATIENCE)
        return work.do(f"fetch:{n}")

    job = dag(lambda: stream(range(3)).map(fetch, concurrency=3).collect(), store=place)
    work.breaks("fetch:0")
    failed(job.run)
    work.mend()
    assert job.replay(changed="reuse").output == ["fetch:0", "fetch:1", "fetch:2"]
    assert work.calls == ["fetch:0"]


def test_elements_that_were_set_aside_come_late_in_a_replay(work, place):
    @dag(store=place)
    def job():
        chats = stream(range(30)).map(stage(work, "chat"), continue_on_error=True)
        saved = chats.batch(8).map(stage(work, "save")).flatten()
        return saved.collect(), saved.reduce(operator.add, 0)

    work.breaks("chat:3", "chat:17")
    run = job.run()
    assert run.status == "completed-with-errors"
    assert run.output == ([n for n in range(30) if n not in (3, 17)], 435 - 20)
    assert run.node("chat").counts == {"completed": 28, "failed": 2}
    aside = [item for item in run.node("chat").items if item.error]
    assert [(item.id, item.input) for item in aside] == [("chat[3]", 3), ("chat[17]", 17)]

    work.breaks("chat:17")
    assert job.replay(run).output[0][-1] == 3
    assert work.calls == ["chat:3", "chat:17", "save:[3]"]
    run = job.replay(run, assume={"chat[17]": 1000})
    assert (run.status, run.output[0][-2:], run.output[1]) == ("completed", [3, 1000], 1418)
    assert run.node("chat").counts == {"completed": 30}


def test_an_unsafe_element_that_failed_is_in_doubt(work, place):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: stream(range(6)).map(pay).collect(), store=place)
    work.breaks("pay:1", "pay:2", "pay:4")
    run = job.run()
    assert [item.id for item in run.node("pay").items if item.in_doubt] == [
        "pay[1]",
        "pay[2]",
        "pay[4]",
    ]
    work.mend()
    assert questions(job, run) == {f"pay[{n}]": "rerun or assume or reuse" for n in (1, 2, 4)}
    assert "Each of 3 calls (pay[1], pay[2], pay[4])" in str(job.plan_replay(run))
    assert "rerun=['pay[in_doubt]']" in str(job.plan_replay(run))
    run = job.replay(run, rerun=["pay[in_doubt]"], assume={"pay[2]": "paid"})
    assert (work.calls, run.output) == (["pay:1", "pay:4"], [0, 3, 5, 1, "paid", 4])


@pytest.mark.parametrize(
    ("answer", "calls", "output"),
    [
        ({"rerun": ["pay[in_doubt]"]}, [1, 2], [0, 1, 2, 3]),
        ({"rerun": ["pay[in_doubt]"], "reuse": ["*"]}, [1, 2], [0, 1, 2, 3]),
        ({"assume": {"pay[in_doubt]": 9, "pay[2]": 8}}, [], [0, 9, 8, 3]),
        ({"reuse": ["pay[in_doubt]"], "rerun": ["pay[2]"]}, [2], [0, None, 2, 3]),
        ({"reuse": ["pay[in_doubt]"], "rerun": ["pay"]}, [0, 3], [0, None, None, 3]),
    ],
)
def test_a_mapped_nodes_items_in_doubt_have_the_same_name(work, answer, calls, output):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: pay.expand(element=range(4)))
    work.breaks("pay:1", "pay:2")
    run = job.run()
    work.mend()
    assert "rerun=['pay[in_doubt]']" in str(job.plan_replay(run))
    assert job.replay(run, **answer).output == output
    assert sorted(work.calls) == [f"pay:{n}" for n in calls]


@pytest.mark.parametrize("rerun", [[], ["stream"], ["pay"]])
def test_elements_in_doubt_can_stay_set_aside_while_others_run(work, place, rerun):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: stream(range(4)).map(pay).collect(), store=place)
    work.breaks("pay:1", "pay:2")
    run = job.run()
    work.mend()
    run = job.replay(run, rerun=[*rerun, "pay[2]"], reuse=["pay[in_doubt]"])
    assert (run.status, sorted(run.output)) == ("completed-with-errors", [0, 2, 3])
    assert work.calls == (["pay:0", "pay:2", "pay:3"] if rerun == ["pay"] else ["pay:2"])
    assert list(questions(job, run)) == ["pay[1]"]
    assert sorted(job.replay(run, rerun=["pay[1]"]).output) == [0, 1, 2, 3]


def test_reuse_keeps_the_tolerated_failure_of_an_item_or_a_node_too(work, place):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: (pay.expand(element=[1, 2]), pay.override(id="tip")(3)), store=place)
    work.breaks("pay:1", "pay:2", "pay:3")
    run = job.run()
    work.mend()
    assert list(questions(job, run, reuse=["*"])) == ["pay[0]", "pay[1]", "tip"]
    run = job.replay(run, rerun=["pay[1]"], reuse=["pay[0]", "tip"])
    assert (run.status, run.output) == ("completed-with-errors", ([None, 2], None))
    assert work.calls == ["pay:2"]
    assert list(questions(job, run)) == ["pay[0]", "tip"]


def test_a_stage_that_starts_again_restarts_those_before_it_but_repeats_nothing_unsafe(work, place):
    @dag(store=place)
    def job():
        read = stream([1, 2, 2, 3]).map(stage(work, "read"))
        read.map(stage(work, "audit"))
        return read.map(stage(work, "pay", idempotent=False)).map(stage(work, "save")).collect()

    run = job.run()
    work.mend()
    assert job.replay(run, rerun=["save"]).output == [1, 2, 2, 3]
    assert {call.partition(":")[0] for call in work.calls} == {"read", "save"}

    work.mend()
    job.replay(run, rerun=["pay"])
    assert calls(work, "pay") == list("1223")


def test_a_new_element_among_those_that_were_paid_for_needs_the_users_word(work, place, tmp_path):
    listing = tmp_path / "customers"
    customers = node(lambda: (yield from listing.read_text().split()), id="customers")
    pay = stage(work, "pay", idempotent=False)
    job = dag(lambda: customers.stream().map(pay).collect(), store=place)
    listing.write_text("ann bob")
    run = job.run()

    work.mend()
    listing.write_text("bob ann cy")
    assert job.replay(run, rerun=["customers"]).output == ["bob", "ann", "cy"]
    assert work.calls == ["pay:cy"]

    work.mend()
    listing.write_text("bob Ann cy")
    refused = failed(job.replay, run, rerun=["customers"])
    assert "rerun=['pay[new]']" in str(refused.first_error)
    assert work.calls == []
    assert job.replay(run, rerun=["pay[new]"], changed="reuse").output == ["bob", "Ann", "cy"]
    assert work.calls == ["pay:Ann"]


def test_one_element_that_was_paid_for_can_be_done_again(work, place):
    pay = stage(work, "pay", idempotent=False)
    job = dag(lambda: stream(range(9)).map(stage(work, "read")).map(pay).collect(), store=place)
    run = job.run()
    with pytest.raises(ReplayError, match=r"not on record.*rerun=\['read'\]"):
        job.replay(run, rerun=["read[2]"])
    whys = {step.node_id: step.why for step in job.plan_replay(run, rerun=["pay[2]"]).steps}
    assert whys["pay"] == "from the start: pay[2] is to be done again"
    work.mend()
    assert job.replay(run, rerun=["pay[2]"]).output == list(range(9))
    assert calls(work, "pay") == ["2"]


def test_an_element_that_was_set_aside_is_not_new_when_its_stage_starts_again(work, place):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: stream(range(4)).map(pay).collect(), store=place)
    work.breaks("pay:1")
    run = job.run()
    work.mend()
    assert job.replay(run, rerun=["stream", "pay[in_doubt]"]).output == [0, 1, 2, 3]
    assert work.calls == ["pay:1"]


def test_one_in_doubt_that_has_not_come_again_yet_is_still_answered_for(work):
    pay = stage(work, "pay", idempotent=False, continue_on_error=True)
    job = dag(lambda: stream(range(2)).map(stage(work, "read")).map(pay).collect())
    work.breaks("pay:1")
    run = job.run()
    work.breaks("read:0")
    with pytest.raises(RunFailed):
        job.replay(run, rerun=["read"], reuse=["pay[in_doubt]"])
    work.mend()
    assert job.replay(rerun=["pay"], reuse=["pay[in_doubt]"]).output == [0]
    assert calls(work, "pay") == ["0"]


def test_an_unsafe_stage_with_new_arguments_asks(work, place):
    @node(idempotent=False)
    def pay(customer, amount):
        return work.do(f"pay:{customer}:{amount}")

    job = dag(lambda amount: stream(["a", "b"]).map(pay.partial(amount=amount)).collect())
    job = job.override(store=place)
    run = job.run(1)
    assert questions(job, run, params={"amount": 2}) == {"pay": "rerun or reuse"}
    assert questions(job, run, params={"amount": 2}, changed="rerun") == {"pay": "rerun or reuse"}
    assert job.replay(run, params={"amount": 2}, rerun=["pay"]).output == ["pay:a:2", "pay:b:2"]


@pytest.mark.parametrize(
    ("choice", "result"), [("reuse", [1, 250, 300]), ("rerun", [100, 250, 300])]
)
def test_a_partly_done_stage_whose_code_has_changed_asks(place, choice, result):
    def job(convert):
        def body():
            return stream(["1", "2.5", "3"]).map(convert, id="convert").collect()

        return dag(body, id="job", store=place)

    def whole(text):
        return int(text)

    def cents(text):
        return int(float(text) * 100)

    run = failed(job(whole).run)
    assert questions(job(cents), run) == {"convert": "rerun or reuse"}
    assert job(cents).replay(run, changed=choice).output == result


def test_a_stage_whose_inputs_were_not_saved_starts_again(work, sqlite_store):
    @dag(store=sqlite_store)
    def job():
        private = stream(range(4)).map(stage(work, "decrypt"), save=False)
        return private.batch(2).map(stage(work, "count"), save=False).map(len).collect()

    work.breaks("count:[2, 3]")
    failed(job.run)
    work.mend()
    assert job.replay().output == [2, 2]
    assert calls(work, "decrypt") == list("0123")


def test_a_new_stage_gets_all_the_elements_and_its_finished_siblings_stand(work, place):
    def job(*names):
        def body():
            numbers = stream(range(3))
            return [
                numbers.map(stage(work, name)).reduce(max, 0, id=f"{name}_max") for name in names
            ]

        return dag(body, id="job", store=place)

    run = job("old").run()
    work.mend()
    assert job("old", "new").replay(run).output == [2, 2]
    assert work.calls == ["new:0", "new:1", "new:2"]


def test_what_a_stage_paid_for_outlasts_a_replay_that_left_it_out(work, place):
    pay = stage(work, "pay", idempotent=False)
    job = dag(lambda: stream(range(3)).map(stage(work, "read")).map(pay).collect(), store=place)
    run = job.run()
    job.override(targets=["read"]).replay(run, rerun=["read"])
    work.mend()
    assert job.replay(run).output == [0, 1, 2]
    assert calls(work, "pay") == []


def test_a_dag_as_a_stage_is_resumed_for_the_element_that_failed(work, place):
    @dag
    def order(n):
        return stage(work, "ship")(stage(work, "pay", idempotent=False)(n))

    job = dag(lambda: stream(range(3)).map(order).collect(), store=place)
    work.breaks("ship:1")
    run = failed(job.run)
    work.mend()
    assert job.replay(run).output == [0, 1, 2]
    assert work.calls == ["ship:1", "pay:2", "ship:2"]
    work.mend()
    job.replay(run, rerun=["stream"])
    assert work.calls == []


def test_a_replay_mends_what_a_dag_stage_tolerated(work, place):
    @dag
    def order(n):
        return stage(work, "ship", continue_on_error=True)(stage(work, "pay", idempotent=False)(n))

    job = dag(lambda: stream(range(6)).map(order).collect(), store=place)
    work.breaks("ship:1")
    run = job.run()
    assert (run.status, run.output) == ("completed-with-errors", [0, None, 2, 3, 4, 5])
    work.mend()
    run = job.replay(run)
    assert (run.status, run.output, work.calls) == ("completed", list(range(6)), ["ship:1"])


@pytest.mark.parametrize(
    "call",
    [
        lambda order: order(1),
        lambda order: order.expand(n=range(6)),
        lambda order: stream(range(6)).map(order).collect(),
    ],
    ids=["child", "mapped", "stage"],
)
def test_a_replay_that_reuses_a_child_with_errors_has_errors(work, place, call):
    order = dag(lambda n: stage(work, "ship", continue_on_error=True)(n), id="order")
    job = dag(lambda: work.node("report")(call(order)), store=place)
    work.breaks("ship:1", "report")
    run = failed(job.run)
    work.mend()
    assert (job.replay(run).status, work.calls) == ("completed-with-errors", ["report"])
    work.mend()
    assert (job.replay(run).status, work.calls) == ("completed", ["ship:1", "report"])


def test_a_childs_retry_goes_on_with_its_stream(work):
    def flaky(n):
        if work.do(f"flaky:{n}") == "flaky:2" and len(work.calls) == 3:
            raise OSError
        return n

    child = dag(lambda: stream(range(4)).map(flaky).collect(), id="child")
    assert dag(lambda: child.as_node(retry=Retry(2, delay=0))()).run().output == [0, 1, 2, 3]
    assert calls(work, "flaky") == list("01223")


def test_an_element_keeps_its_checkpoint(work, place):
    def upload(n):
        part = context().checkpoint
        context().save_checkpoint(f"half of {n}")
        return work.do(f"upload:{n}"), part

    job = dag(lambda: stream([0, 1]).map(upload).collect(), store=place)
    work.breaks("upload:1")
    failed(job.run)
    work.mend()
    assert job.replay().output == [("upload:0", None), ("upload:1", "half of 1")]


def test_the_store_keeps_only_what_a_replay_could_need(store):
    from flowkit.store.opening import open_database

    def body():
        return stream(bytes([n]) * 300_000 for n in range(60)).batch(2).map(len).reduce(max, 0)

    assert dag(body, store=store).run().output == 2
    backend = open_database(store).backend
    assert len(backend.value_keys()) <= 3 * 3
    Store(store).prune(older_than=0)
    assert backend.value_keys() == []
