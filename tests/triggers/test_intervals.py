"""Intervals tile time: each moment belongs to exactly one run."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from flowkit import DefinitionError, RunFailed, Store, dag, interval, logical_time, node
from flowkit.triggers import Cron
from tests.support.serving import clock_at, on_sqlite, served, until


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@node
def window():
    return interval()


def windowed(store, cron, body=lambda: window()):
    return dag(body, id="job", store=store, triggers=cron)


def windows(store):
    done = [run.output for run in Store(store).runs(status="completed")]
    return sorted((start.astimezone(UTC), end.astimezone(UTC)) for start, end in done)


def await_tick(store, tick):
    runs = Store(store).runs
    until(lambda: tick in (run.interval.end.astimezone(UTC) for run in runs(status="completed")))


def assert_tiles(found, start, end):
    assert (found[0][0], found[-1][1]) == (start, end)
    assert [(a, b) for a, b in pairwise(found) if a[1] != b[0]] == []


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("fields", ["@hourly", "30 2 * * *", "*/20 1-3 * * *", "0 0 * * *"])
def test_the_tick_before_each_tick_is_the_one_that_came_before_it(zone, fields):
    cron = Cron(fields, tz=zone)
    for change in (
        "2018-02-18",
        "2018-03-25",
        "2018-04-01",
        "2018-10-07",
        "2018-10-28",
        "2018-11-04",
    ):
        ticks = cron.ticks(utc(change) - timedelta(days=2), utc(change) + timedelta(days=2))
        assert [cron.before(tick) for tick in ticks[1:]] == ticks[:-1]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_day_with_a_change_of_the_clocks_is_one_whole_interval(day, hours):
    job = windowed(None, Cron("@daily", tz="Europe/Paris"))
    [run] = job.backfill(f"{day}T12:00", utc(day) + timedelta(days=1))
    start, end = run.interval
    assert (run.output, start.hour, end.hour) == (run.interval, 0, 0)
    assert end.timestamp() - start.timestamp() == hours * 3600


@pytest.mark.parametrize("catchup", ["latest", "all", "none"])
@pytest.mark.parametrize("night", ["2026-03-28T20:00", "2026-10-24T20:00"])
def test_intervals_tile_through_clock_changes_downtime_and_backfills(store, night, catchup):
    job = windowed(store, Cron("@hourly", tz="Europe/Paris", catchup=catchup))
    chance, hour, first = random.Random(night + catchup), timedelta(hours=1), utc(night)
    with clock_at(first.isoformat()) as clock:
        with served(job, store=store):
            clock.move_to((now := first + hour).isoformat())
            await_tick(store, now)
        for _ in range(3):
            now += chance.randint(2, 5) * hour
            clock.move_to(now.isoformat())
            some = now - chance.randint(1, 2) * hour
            job.backfill(some, some + hour, concurrency=2)
            with served(job, store=store), served(job, store=store):
                await_tick(store, now)
        assert job.backfill(first + hour) == []
        assert len(job.backfill(first - 2 * hour, concurrency=3)) == 3
    assert_tiles(windows(store), first - 3 * hour, now)


def after_downtime(job, store):
    """Its server misses the ticks of 2 and 3 January, and runs that of the 4th."""
    with clock_at("2026-01-01T12:00Z") as clock, served(job, store=store):
        clock.move_to("2026-01-04T12:00Z")
        return until(lambda: Store(store).runs())[0].wait(60)


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("pruned", [False, True])
@on_sqlite
def test_dropped_ticks_are_the_next_run_s_only_if_it_read_its_interval(store, executor, pruned):
    child = dag(lambda: window.override(executor=executor)(), id="child")
    job = windowed(store, Cron("@daily"), lambda: child())
    assert after_downtime(job, store).output == (utc("2026-01-01"), utc("2026-01-04"))
    assert Store(store).prune(0 if pruned else 10**9) == pruned
    assert job.backfill("2026-01-02", "2026-01-05") == []

    by_day = windowed(store + "2", Cron("@daily"), lambda: logical_time().day)
    assert after_downtime(by_day, store + "2").output == 4
    Store(store + "2").prune(0 if pruned else 10**9)
    assert [run.output for run in by_day.backfill("2026-01-02", "2026-01-05")] == [2, 3]


def test_a_failed_run_is_resumed_once_for_all_the_ticks_that_it_covers(store):
    broken = [True]

    @node
    def load(window):
        assert not broken
        return window

    job = windowed(store, Cron("@daily"), lambda: load(window()))
    failed = after_downtime(job, store)
    with pytest.raises(RunFailed):
        job.backfill("2026-01-02", "2026-01-05")
    broken.clear()
    [run] = job.backfill("2026-01-02", "2026-01-03")
    assert (len(Store(store).runs()), run.output) == (3, failed.interval)
    assert len(job.backfill("2026-01-02", "2026-01-05", rerun=["load"])) == 1


@on_sqlite
def test_a_changed_schedule_goes_on_from_the_old_one_s_last_interval(store):
    after_downtime(windowed(store, Cron("@daily")), store)
    changed = windowed(store, Cron("0 15 * * *"))
    with clock_at("2026-01-04T13:00Z") as clock, served(changed, store=store):
        clock.move_to("2026-01-04T15:00Z")
        await_tick(store, utc("2026-01-04T15:00"))
    assert_tiles(windows(store), utc("2026-01-01"), utc("2026-01-04T15:00"))
    assert changed.backfill("2026-01-02", "2026-01-05") == []


def test_a_run_by_hand_gets_the_last_whole_interval_and_counts_as_its_tick_s(store):
    job = windowed(store, Cron("30 2 * * *"), lambda table="orders": window())
    with clock_at("2026-01-03T02:30:01Z") as clock:
        assert job.run().output == (utc("2026-01-02T02:30"), utc("2026-01-03T02:30"))
        clock.move_to("2026-01-05T02:29Z")
        assert job.run(table="scratch").interval.end == utc("2026-01-04T02:30")
        assert [run.interval.end.day for run in job.backfill("2026-01-02")] == [2, 4]


def test_a_replay_has_the_interval_of_its_run(store):
    job = windowed(store, Cron("@hourly", tz="Asia/Kolkata"))
    with clock_at("2026-01-03T02:45Z") as clock:
        first = job.run()
        clock.move_to("2026-02-01T00:00Z")
        job.run()
        replay = job.replay(first.id, rerun=["window"])
    assert repr(replay.output) == repr(first.output) == repr(Store(store).get(replay.id).interval)


def test_a_dag_with_no_schedule_is_told_that_it_needs_one():
    with pytest.raises(DefinitionError, match="needs a schedule"):
        dag(lambda: interval()).run()
