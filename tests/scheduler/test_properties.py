"""The scheduler alone, on random scenarios, against the sequential model."""

from collections import Counter
from types import SimpleNamespace

import pytest

from flowkit import RunFailed, RunStatus, Skip
from flowkit.engine.attempts.outcomes import diagnose, poll_timeout
from flowkit.model.journal import Ended, Started, label
from flowkit.scheduler import commands, events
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
        self.retry = dag.retry
        self.scheduler = Scheduler(
            dag.trace({}),
            random=pytest.fail,
            concurrency=dag.concurrency,
            fail_fast=dag.fail_fast,
            retry=dag.retry,
        )
        self.flow, self.journal = self.scheduler.flow, self.scheduler.entries
        self.status = None
        self.now = 0
        self.due = {}
        self.calling = set()
        self.calls = Counter()

    def story(self):
        if stop := self.scenario.stop:
            self.later("stop", stop[1], events.RunStopped(RunStatus(stop[0])))
        self.tell(events.RunBegan())
        while not self.obey():
            assert self.due, "the run is stuck"
            key = min(self.due, key=lambda key: self.due[key][0])
            self.now, event = self.due.pop(key)
            self.calling.discard(key)
            self.tell(event)
        starts = self.names(Started)
        ends = {label(e.node, e.item): e for e in self.journal if type(e) is Ended}
        statuses = {n: str(e.status) for n, e in ends.items() if e.item is None or n in starts}
        return Story(str(self.status), statuses, starts, self.now)

    def tell(self, event):
        self.scheduler.handle(event, self.now)

    def later(self, key, seconds, event):
        assert key not in self.due, f"{key} is doing two things at once"
        self.due[key] = self.now + seconds, event

    def obey(self):
        """Performs the commands. Gives the run's status, if it has ended."""
        while command := self.scheduler.next_command():
            self.perform(command)
        self.check_invariants()
        return self.status

    def perform(self, command):
        match command:
            case commands.Start(job):
                self.start(job)
            case commands.Wait(job, seconds):
                self.later(job, seconds, events.WaitEnded(job))
            case commands.TimeOutPoll(job):
                self.tell(self.raised(job, poll_timeout(job)))
            case commands.Expand(job):
                self.tell(events.ItemsListed(job, [*self.steps[job.id].scripts], None, {}, (), ()))
            case commands.Conclude(job):
                self.tell(events.Concluded(job, None))
            case commands.Abandon(job):
                self.due.pop(job, None)
                self.calling.discard(job)
            case commands.CancelChild(job):
                del self.due[job]
                self.child_ends(job, "cancelled", self.steps[job.call.id].unwinds_in)
            case commands.GrantGrace(seconds):
                self.later("cut", seconds, events.GraceEnded())
            case commands.Finish(status):
                self.status = status

    def start(self, job):
        step = self.steps[job.call.id]
        assert all(self.flow.jobs[up].status.ended for up in step.upstream)
        assert not self.flow.run.halted or step.setups is not None
        self.tell(events.Admitted(job))
        earlier = self.calls[job.id]
        self.calls[job.id] += 1
        if step.is_child:
            return self.child_ends(job, *ending_of(step, job.id, earlier))
        act = step.scripts[job.id][earlier]
        self.calling.add(job)
        if act.outcome == "ok":
            return self.later(job, act.seconds, events.Returned(job, step.choice))
        if act.outcome == "unready":
            return self.later(job, act.seconds, events.PollUnsatisfied(job))
        return self.later(job, act.seconds, self.raised(job, ERRORS[act.outcome](act.wait)))

    def raised(self, job, error):
        if isinstance(error, Skip):
            return events.SkipRaised(job, "")
        return events.Raised(job, diagnose(job, error, job.task.policy(self.retry)))

    def child_ends(self, job, status, seconds):
        if RunStatus(status).ok:
            return self.later(job, seconds, events.ChildReturned(job, None, RunStatus(status)))
        error = RunFailed(status, SimpleNamespace(status=RunStatus(status)))
        return self.later(job, seconds, self.raised(job, error))

    def names(self, kind):
        return [label(entry.node, entry.item) for entry in self.journal if type(entry) is kind]

    def check_invariants(self):
        flow, ends = self.flow, self.names(Ended)
        assert 0 <= flow.run.ready.free == self.scenario.concurrency - len(self.calling)
        assert len(ends) == len(set(ends)), "something ended twice"
        assert flow.unfinished == len(self.steps.keys() - ends)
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
