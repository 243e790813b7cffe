import threading
from datetime import UTC, date

import pytest
from pydantic import SecretStr

from flowkit import Store, dag, logical_time, node
from flowkit.store.triggers import ticks
from flowkit.triggers import Cron, Webhook
from tests.support.serving import api, clock_at, hook, on_sqlite, served, until


@node
def when():
    return f"{logical_time().astimezone(UTC):%m-%d %H:%M}"


def nightly(id="nightly", body=lambda: when(), **options):
    return dag(body, id=id, triggers=Cron("30 2 * * *", **options))


def outputs(store, count, dag="nightly"):
    """Of all the DAG's runs, oldest first, once this many have completed."""
    until(lambda: len(Store(store).runs(dag=dag, status="completed")) >= count)
    return [run.wait(60).output for run in reversed(Store(store).runs(dag=dag))]


def first_served(dags, store, at):
    with clock_at(at), served(dags, store=store):
        pass


def dropped(server):
    stretches = ticks.dropped(server.deployment.database, "nightly", 20)
    return [(f"{d.first:%d}", f"{d.last:%d}", d.count) for d in stretches]


def test_a_first_start_does_not_run_the_past(store):
    with clock_at("2027-01-10T02:31Z") as clock, served(nightly(catchup="all"), store=store) as s:
        [(_, following)] = s.deployment.schedules("nightly")
        clock.move_to(following.isoformat())
        assert outputs(store, 1) == ["01-11 02:30"]


@pytest.mark.parametrize(
    ("start", "moves", "expected"),
    [
        ("03-27T12:00", ["03-28T01:00", "03-29T00:30"], ["03-28 01:00", "03-29 00:30"]),
        ("10-30T12:00", ["10-31T00:30", "11-01T01:30"], ["10-31 00:30", "11-01 01:30"]),
    ],
)
@on_sqlite
def test_half_past_two_in_paris_runs_once_on_daylight_saving_days(store, start, moves, expected):
    paris = nightly(tz="Europe/Paris", catchup="all")
    with clock_at(f"2027-{start}Z") as clock, served(paris, store=store):
        for count, moment in enumerate(moves, 1):
            clock.move_to(f"2027-{moment}Z")
            assert outputs(store, count) == expected[:count]


@on_sqlite
def test_a_slightly_late_tick_still_runs(store):
    first_served(nightly(catchup="none"), store, "2027-01-01T02:00Z")
    with clock_at("2027-01-01T02:31:30Z"), served(nightly(catchup="none"), store=store):
        assert outputs(store, 1) == ["01-01 02:30"]


@pytest.mark.parametrize(
    ("catchup", "days", "drops"),
    [("none", [], [("02", "04", 3)]), ("latest", [4], [("02", "03", 2)]), ("all", [2, 3, 4], [])],
)
def test_catchup_decides_which_of_three_missed_nights_run(store, catchup, days, drops):
    first_served(nightly(catchup=catchup), store, "2027-01-01T12:00Z")
    with clock_at("2027-01-04T12:00Z") as clock, served(nightly(catchup=catchup), store=store) as s:
        until(lambda: dropped(s) == drops)
        outputs(store, len(days))
        clock.move_to("2027-01-05T02:30Z")
        assert outputs(store, len(days) + 1) == [f"01-0{day} 02:30" for day in [*days, 5]]
        assert dropped(s) == drops


def test_a_clock_that_goes_back_repeats_no_tick(store):
    with clock_at("2027-01-01T00:00Z") as clock, served(nightly(catchup="all"), store=store):
        clock.move_to("2027-01-01T02:30Z")
        outputs(store, 1)
    with clock_at("2027-01-01T02:00Z") as clock, served(nightly(catchup="all"), store=store):
        clock.move_to("2027-01-02T02:30Z")
        assert outputs(store, 2) == ["01-01 02:30", "01-02 02:30"]


def test_a_schedule_that_is_put_back_does_not_catch_up_on_its_absence(store):
    first_served(nightly(catchup="all"), store, "2027-01-01T00:00Z")
    first_served(dag(lambda: None, id="nightly"), store, "2027-01-01T01:00Z")
    with clock_at("2027-01-09T12:00Z") as clock, served(nightly(catchup="all"), store=store):
        clock.move_to("2027-01-10T02:30Z")
        assert outputs(store, 1) == ["01-10 02:30"]


def test_catching_up_leaves_out_what_a_backfill_has_run(store):
    daily = nightly(catchup="all").override(store=store)
    first_served(daily, store, "2027-01-01T00:00Z")
    with clock_at("2027-01-02T12:00Z"):
        daily.backfill("2027-01-01", "2027-01-02")
        with served(daily):
            assert outputs(store, 2) == ["01-01 02:30", "01-02 02:30"]
        assert daily.backfill("2027-01-01", "2027-01-03") == []


@pytest.fixture
def gate():
    yield (event := threading.Event())
    event.set()


def test_ticks_wait_for_the_run_before_and_only_the_latest_then_runs(store, gate):
    hold = node(lambda: gate.wait(120), id="hold")
    slow = nightly(body=lambda: hold() >> when)
    with clock_at("2027-01-01T00:00Z") as clock, served(slow, store=store) as server:
        clock.move_to("2027-01-01T02:30Z")
        [first] = until(lambda: Store(store).runs(status="running"))
        clock.move_to("2027-01-03T02:30Z")
        [stretch] = until(lambda: ticks.dropped(server.deployment.database, "nightly", 20))
        assert f"run {first.id} was still going" in stretch.reason
        gate.set()
        assert outputs(store, 2) == ["01-01 02:30", "01-03 02:30"]


@on_sqlite
def test_with_overlap_a_tick_does_not_wait(store):
    together = threading.Barrier(2)
    meet = node(lambda: together.wait(60), id="meet")
    both = nightly(body=lambda: meet(), overlap=True, catchup="all")
    with clock_at("2027-01-01T00:00Z") as clock, served(both, store=store):
        clock.move_to("2027-01-02T02:30Z")
        assert sorted(outputs(store, 2)) == [0, 1]


def test_params_get_the_tick_and_may_give_a_secret_that_is_never_stored(store):
    def body(day: date, key: SecretStr):
        return node(lambda key: (day.day, len(key.get_secret_value())), id="use")(key)

    cron = {"tz": "Asia/Tokyo", "params": lambda tick: {"day": tick.date(), "key": "hunter2"}}
    with (
        clock_at("2027-01-01T00:00Z") as clock,
        served(nightly(body=body, **cron), store=store) as s,
    ):
        clock.move_to("2027-01-01T17:30Z")
        assert outputs(store, 1) == [(2, 7)]
        [run] = Store(store).runs()
        assert run.params == {"day": date(2027, 1, 2)}
        assert b"hunter2" not in api(s, "GET", f"/runs/{run.id}").body


@pytest.mark.parametrize("regions", [("eu", "us"), ("eu", "eu")])
@on_sqlite
def test_schedules_that_share_a_tick_get_their_own_secrets_or_fail_saying_why(store, regions):
    def body(region, key: SecretStr):
        return node(lambda key: (region, key.get_secret_value()), id="use")(key)

    given = [{"region": region, "key": key} for region, key in zip(regions, "ab", strict=True)]
    crons = [Cron("@daily", params=lambda tick, params=params: params) for params in given]
    with clock_at("2027-01-01T12:00Z") as clock, served(dag(body, triggers=crons), store=store):
        clock.move_to("2027-01-02T00:00Z")
        until(lambda: len(Store(store).runs()) == 2)
        runs = [run.wait(60) for run in Store(store).runs()]
    if regions == ("eu", "us"):
        assert sorted(run.output for run in runs) == [("eu", "a"), ("us", "b")]
    else:
        assert all("cannot be told apart" in run.error.message for run in runs)


@pytest.mark.parametrize(
    ("body", "params", "error"),
    [
        (lambda: 1 / 0, None, "ZeroDivisionError"),
        (lambda: __import__("sys").exit(3), None, "SystemExit"),
        (lambda day=1: None, lambda tick: {"day": 1 / 0}, "ZeroDivisionError"),
        (lambda: None, lambda tick: {"day": 1}, "ParamError"),
    ],
)
@on_sqlite
def test_a_tick_that_cannot_be_traced_is_a_failed_run_with_a_letter(store, body, params, error):
    letters = []
    broken = nightly(body=body, params=params).override(on_failure=letters.append)
    with clock_at("2027-01-01T00:00Z") as clock, served(broken, store=store):
        clock.move_to("2027-01-01T02:30Z")
        [letter] = until(lambda: letters)
    assert (letter.status, letter.error.type) == ("failed", error)


def test_two_servers_fire_each_tick_once(store):
    often = dag(lambda: when(), id="nightly", triggers=Cron("@hourly", catchup="all", overlap=True))
    with (
        clock_at("2027-01-01T00:00Z") as clock,
        served(often, store=store),
        served(often, store=store),
    ):
        clock.move_to("2027-01-02T00:00Z")
        outputs(store, 24)
    assert outputs(store, 24) == [f"01-01 {hour:02}:00" for hour in range(1, 24)] + ["01-02 00:00"]


def test_dags_that_hang_fail_or_flood_do_not_delay_another_s_ticks(store, gate):
    entered = threading.Semaphore(0)

    def hang(*given):
        entered.release()
        gate.wait(120)
        return {}

    async def block_loop():
        hang()

    flood = dag(lambda: node(hang)(), id="flood", triggers=Webhook(None), max_active_runs=1)
    bad = [
        nightly("in_node", lambda: node(hang)()),
        nightly("on_loop", lambda: node(block_loop)()),
        nightly("in_body", lambda: hang()),
        nightly("in_params", params=hang),
        nightly("untraceable", lambda: 1 / 0),
        flood,
    ]
    with clock_at("2027-01-01T00:00Z") as clock, served([*bad, nightly()], store=store) as server:
        for _ in range(100):
            assert hook(server, "flood", {}).status == 202
        clock.move_to("2027-01-01T02:30Z")
        assert all(entered.acquire(timeout=60) for _ in range(5))
        outputs(store, 1)
        clock.move_to("2027-01-02T02:30Z")
        assert outputs(store, 2) == ["01-01 02:30", "01-02 02:30"]
        server.deployment.stop_starting()
        gate.set()


def test_a_server_without_the_schedule_costs_the_one_that_has_it_no_tick(store):
    with clock_at("2027-01-01T00:00Z") as clock, served(nightly(), store=store):
        with served(dag(lambda: None, id="nightly"), store=store):
            pass
        clock.move_to("2027-01-01T02:31Z")
        assert outputs(store, 1) == ["01-01 02:30"]
