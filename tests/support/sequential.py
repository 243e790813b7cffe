"""What a scenario should come to, worked out the slow and obvious way.

It shares no code with flowkit. After each happening it looks over every node again.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

RUN_STATUSES = ["cancelled", "timed-out", "exhausted", "failed", "completed-with-errors"]


@dataclass
class Story:
    status: str
    statuses: dict[str, str]
    """Of every node, and of every item that started."""
    starts: list[str]
    """One for each attempt."""
    seconds: float = field(default=0, compare=False)

    @property
    def attempts(self):
        return Counter(self.starts)


@dataclass
class Work:
    """A node or an item that is free to start."""

    name: str
    step: object
    state: str = "ready"
    """`ready`, `calling`, `waiting`, or how it ended."""
    until: float = 0
    calls: int = 0
    attempts: int = 0
    polling: bool = False
    deadline: float = 0
    """Of its polls."""
    exhausted: bool = False

    @property
    def ended(self):
        return self.state not in ("ready", "calling", "waiting")


def predict(scenario):
    return Model(scenario).story()


def ending_of(step, name, calls):
    """The status and the duration of the child run that comes after so many others."""
    if step.child:
        step.child_story = story = step.child_story or predict(step.child)
        return story.status, story.seconds
    act = step.scripts[name][calls]
    return "completed" if act.outcome in ("ok", "skip") else "failed", act.seconds


class Model:
    def __init__(self, scenario):
        self.scenario = scenario
        self.steps = {step.id: step for step in scenario.steps}
        self.now = 0
        self.status = {}
        self.work = {}
        self.left_out = set()
        self.starts = []
        self.marks = set()
        self.stop = scenario.stop
        self.halted = self.cut = False
        self.cut_at = None
        self.ranks = {step.id: self.rank(step) for step in scenario.steps}

    def story(self):
        self.settle()
        while len(self.status) < len(self.steps):
            self.start_what_may()
            self.next_happening()
            self.settle()
        status = next((status for status in RUN_STATUSES if status in self.marks), "completed")
        started = {work.name: work.state for work in self.all_work() if work.attempts}
        return Story(status, started | self.status, self.starts, self.now)

    def all_work(self, *states):
        every = [work for id in self.steps for work in self.work.get(id, ())]
        return [work for work in every if not states or work.state in states]

    def successors(self, id):
        return [step.id for step in self.steps.values() if id in step.upstream]

    def reachable(self, ids):
        return set(ids).union(*(self.reachable(self.successors(id)) for id in ids))

    def path_length(self, id):
        return 1 + max(map(self.path_length, self.successors(id)), default=0)

    def depth(self, id):
        return 1 + max(map(self.depth, self.steps[id].upstream), default=0)

    def rank(self, step):
        return not step.is_child, -self.path_length(step.id), -self.depth(step.id)

    def start_what_may(self):
        ready = self.all_work("ready")
        ready.sort(key=lambda work: self.ranks[work.step.id])
        for work in ready:
            busy = [other for other in self.all_work("calling") if not other.step.is_child]
            if work.step.is_child:
                seconds = ending_of(work.step, work.name, work.calls)[1]
            elif len(busy) < self.scenario.concurrency:
                seconds = work.step.scripts[work.name][work.calls].seconds
            else:
                return
            if not work.polling:
                work.attempts += 1
                self.starts.append(work.name)
                if work.deadline <= self.now:
                    work.deadline = self.now + (work.step.poll_timeout or math.inf)
            work.state, work.until = "calling", self.now + seconds

    def next_happening(self):
        times = [work.until for work in self.all_work("calling", "waiting")]
        self.now = min(times + [at for at in (self.stop and self.stop[1], self.cut_at) if at])
        if self.stop and self.now == self.stop[1]:
            self.marks.add(self.stop[0])
            self.stop = None
            return self.halt()
        if self.now == self.cut_at:
            self.cut, self.cut_at = True, None
            for work in self.all_work("ready", "calling", "waiting"):
                work.state = "cancelled"
            return None
        work = next(w for w in self.all_work("calling", "waiting") if w.until == self.now)
        if work.state == "calling":
            return self.child_ended(work) if work.step.is_child else self.call_ended(work)
        if work.polling and work.deadline <= self.now:
            work.polling = False
            return self.attempt_failed(work)
        work.state = "ready"
        return None

    def halt(self):
        if self.halted:
            return
        self.halted, self.cut_at = True, self.now + 30
        for work in self.all_work("ready", "calling", "waiting"):
            if work.step.setups is not None:
                continue
            if work.step.is_child and work.state == "calling":
                work.until = self.now + work.step.unwinds_in
            else:
                work.state = "cancelled"

    def child_ended(self, work):
        status = ending_of(work.step, work.name, work.calls)[0]
        work.calls += 1
        if self.halted and work.step.setups is None:
            work.state = "cancelled"
        elif status.startswith("completed"):
            work.state = "completed"
            self.marks.add(status)
        else:
            self.attempt_failed(work)
            work.exhausted |= status == "exhausted"

    def call_ended(self, work):
        step = work.step
        act = step.scripts[work.name][work.calls]
        work.calls += 1
        work.polling = act.outcome == "unready"
        if act.outcome in ("ok", "skip"):
            work.state = "completed" if act.outcome == "ok" else "skipped"
        elif work.polling:
            wake = min(self.now + step.poll_every, max(self.now, work.deadline))
            work.state, work.until = "waiting", wake
        else:
            final = step.unsafe or act.outcome in ("fatal", "much later")
            self.attempt_failed(work, final, act.wait if act.outcome == "later" else 0)

    def attempt_failed(self, work, final=False, least_wait=0):
        policy = work.step if work.step.attempts or work.step.is_child else self.scenario
        if work.attempts == (policy.attempts or 1):
            work.state, work.exhausted = "failed", work.attempts > 1
        elif final:
            work.state = "failed"
        else:
            work.state, work.until = "waiting", self.now + max(policy.delay, least_wait)

    def settle(self):
        """Ends the nodes whose work has ended, then decides on those that they free."""
        while True:
            over = {*self.status}
            open_ = [step for step in self.steps.values() if step.id not in over]
            done = [s for s in open_ if s.id in self.work and all(w.ended for w in self.work[s.id])]
            freed = [s for s in open_ if s.id not in self.work and over.issuperset(s.upstream)]
            if done:
                self.conclude(done[0])
            elif not freed:
                return
            elif (verdict := self.verdict(step := freed[0])) == "run":
                self.work[step.id] = [Work(name, step) for name in self.names(step)]
            else:
                self.status[step.id] = verdict

    def names(self, step):
        return [step.id] if step.child else list(step.scripts)

    def conclude(self, step):
        states = [work.state for work in self.work[step.id]]
        if step.kind == "mapped":
            states = [state for state in ("cancelled", "failed") if state in states] + ["completed"]
        status = self.status[step.id] = states[0]
        if step.kind == "branch" and self.succeeded(step.id):
            chosen = step.choice if status == "completed" else []
            self.left_out |= self.reachable(self.successors(step.id)) - self.reachable(chosen)
        if status == "failed" and step.tolerated:
            self.marks.add("completed-with-errors")
        elif status == "failed":
            exhausted = any(work.exhausted for work in self.work[step.id])
            self.marks.add("exhausted" if exhausted else "failed")
            if self.scenario.fail_fast:
                self.halt()

    def succeeded(self, id):
        tolerated = self.status[id] == "failed" and self.steps[id].tolerated
        return tolerated or self.status[id] == "completed"

    def broke(self, id):
        return self.status[id] in ("failed", "blocked") and not self.succeeded(id)

    def verdict(self, step):
        verdict = self.verdict_by_upstreams(step)
        stopped = self.cut or (self.halted and step.setups is None)
        return "cancelled" if stopped and verdict != "blocked" else verdict

    def verdict_by_upstreams(self, step):
        if step.setups:
            made = [work.state for setup in step.setups for work in self.work.get(setup, ())]
            if "completed" in made + [self.status[setup] for setup in step.setups]:
                return "run"
            return "blocked" if any(map(self.broke, step.setups)) else "skipped"
        if step.id in self.left_out:
            return "skipped"
        if step.setups is not None or not step.upstream:
            return "run"
        ups = [
            up for up in step.upstream if up not in self.left_out or self.status[up] != "skipped"
        ]
        successes = [self.succeeded(up) for up in ups]
        failures = [self.status[up] in ("failed", "blocked") for up in ups]
        broken = any(map(self.broke, ups))
        holds = {
            "all_success": all(successes),
            "all_done": True,
            "all_failed": all(failures),
            "one_success": any(successes),
            "one_failed": any(failures),
            "none_failed": not broken,
            "none_failed_min_one_success": any(successes) and not broken,
        }
        if ups and holds[step.rule]:
            return "run"
        return "blocked" if broken and step.rule != "all_failed" else "skipped"
