"""The scheduler alone, on random scenarios, against the sequential model."""

from collections import Counter
from types import SimpleNamespace

import pytest

from flowkit import RunFailed, RunStatus
from flowkit.model.journal import Ended, Started, label
from flowkit.scheduler.job import Abandon, CancelChild, CutShort, Expand, Wake
from flowkit.scheduler.machine import Scheduler
from tests.support.scenarios import ERRORS, dag_of, random_scenario
from tests.support.sequential import Story, ending_of, predict

BATCHES, BATCH = 10, 200


class Simulation:
    """Plays the engine's part, in made-up time."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.steps = {step.id: step for step in scenario.steps}
        dag = dag_of(scenario)
        self.journal = []
        self.scheduler = Scheduler(
            dag.trace({}),
            self.journal,
            random=pytest.fail,
            concurrency=dag.concurrency,
            fail_fast=dag.fail_fast,
            retry=dag.retry,
        )
        self.now = 0
        self.due = {}
        self.calling = set()
        self.calls = Counter()

    def story(self):
        scheduler = self.scheduler
        if stop := self.scenario.stop:
            self.later("stop", stop[1], scheduler.stopped, RunStatus(stop[0]))
        scheduler.began(self.now)
        while self.obey():
            assert self.due, "the run is stuck"
            key = min(self.due, key=lambda key: self.due[key][0])
            self.now, event, args = self.due.pop(key)
            self.calling.discard(key)
            event(*args, self.now)
        starts = self.names(Started)
        ends = {label(e.node, e.item): e for e in self.journal if type(e) is Ended}
        statuses = {n: str(e.status) for n, e in ends.items() if e.item is None or n in starts}
        return Story(str(scheduler.status), statuses, starts, self.now)

    def later(self, key, seconds, event, *args):
        assert key not in self.due, f"{key} is doing two things at once"
        self.due[key] = self.now + seconds, event, args

    def obey(self):
        """Performs the commands and starts the ready jobs. Returns whether the run goes on."""
        scheduler = self.scheduler
        while True:
            if scheduler.commands:
                self.perform(scheduler.commands.pop(0))
            elif job := scheduler.ready.pop():
                self.start(job)
            else:
                self.check_invariants()
                return scheduler.unfinished

    def perform(self, command):
        scheduler = self.scheduler
        match command:
            case Wake(job, after):
                self.later(job, after, scheduler.woke, job)
            case Expand(job):
                scheduler.expanded(job, None, list(self.steps[job.id].scripts), {}, self.now)
            case Abandon(job):
                self.due.pop(job, None)
                self.calling.discard(job)
            case CancelChild(job):
                del self.due[job]
                self.child_ends(job, "cancelled", self.steps[job.call.id].unwinds_in)
            case CutShort(after):
                self.later("cut", after, scheduler.cut_short)

    def start(self, job):
        scheduler, step = self.scheduler, self.steps[job.call.id]
        assert all(scheduler.jobs[up].status.ended for up in step.upstream)
        assert not scheduler.halted or step.setups is not None
        scheduler.started(job, self.now)
        earlier = self.calls[job.id]
        self.calls[job.id] += 1
        if step.is_child:
            return self.child_ends(job, *ending_of(step, job.id, earlier))
        act = step.scripts[job.id][earlier]
        self.calling.add(job)
        if act.outcome == "ok":
            return self.later(job, act.seconds, scheduler.returned, job, step.choice)
        if act.outcome == "unready":
            return self.later(job, act.seconds, scheduler.unsatisfied, job, None)
        return self.later(job, act.seconds, scheduler.raised, job, ERRORS[act.outcome](act.wait))

    def child_ends(self, job, status, seconds):
        def report(now):
            if (ended := RunStatus(status)).ok:
                self.scheduler.noted(ended, now)
                self.scheduler.returned(job, None, now)
            else:
                self.scheduler.raised(job, RunFailed(status, SimpleNamespace(status=ended)), now)

        self.later(job, seconds, report)

    def names(self, kind):
        return [label(entry.node, entry.item) for entry in self.journal if type(entry) is kind]

    def check_invariants(self):
        scheduler, ends = self.scheduler, self.names(Ended)
        assert 0 <= scheduler.ready.free == self.scenario.concurrency - len(self.calling)
        assert len(ends) == len(set(ends)), "something ended twice"
        assert scheduler.unfinished == len(self.steps.keys() - ends)
        assert not {job.id for job in self.calling}.intersection(ends)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_order_statuses_attempts_and_duration_are_those_of_the_model(batch):
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        scenario = random_scenario(seed)
        told, expected = Simulation(scenario).story(), predict(scenario)
        assert told == expected, f"seed {seed}"
        assert told.seconds == pytest.approx(expected.seconds), f"seed {seed}"


def test_the_scenarios_reach_every_status():
    stories = [predict(random_scenario(seed)) for seed in range(BATCH)]
    assert len({story.status for story in stories}) == 6
    assert len({status for story in stories for status in story.statuses.values()}) == 5


def test_the_scenarios_retry_mapped_children_and_reach_the_deadlines_of_polls():
    retried_items = deadlines = 0
    for scenario in map(random_scenario, range(BATCH)):
        story = predict(scenario)
        for step in scenario.steps:
            retried_items += step.nested and story.attempts[f"{step.id}[0]"] > 1
            step.poll_timeout = None
        deadlines += predict(scenario) != story
    assert retried_items and deadlines
