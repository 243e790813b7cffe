"""Decides, for one node of a replay, whether it is reused, runs, or needs the user's word."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from flowkit.model.errors import NoRetry, Problem
from flowkit.model.failure import ErrorRecord
from flowkit.model.journal import Journal
from flowkit.model.status import COMPLETED, FAILED, SKIPPED
from flowkit.model.values import ABSENT, CompositeValue, is_withheld
from flowkit.replay.cases import ARGUMENTS, UPSTREAMS, Case, Edit
from flowkit.replay.history import History, is_finished
from flowkit.replay.plan import ReplayPlan, Verdict
from flowkit.scheduler.choices import ASSUME, IN_DOUBT, NEW, RERUN, REUSE, Scope
from flowkit.scheduler.newcomers import Newcomers, look_alikes
from flowkit.scheduler.prior import Place, PriorState

_ENDINGS = {FAILED: "it failed before", SKIPPED: "it was skipped before"}


class Inspector(Protocol):
    """Answers the questions that take I/O or the user's code."""

    edits: Mapping[str, Edit]
    """By node, a change to its variables or files."""
    steady: frozenset[str | int] | None
    """The `Scope.steady` of its children."""

    def edited_items(self, node: str) -> Collection[str]:
        """The keys of a mapped node's items that name a file which has changed."""

    def has_hidden_items(self, node: str) -> bool:
        """Whether the body's list for this node has objects whose content cannot be seen."""

    def is_partly_hidden(self, node: str) -> bool:
        """Whether a secret or a resource reaches this node, or one whose value it takes."""

    def look_alikes(self, nodes: Collection[str]) -> list[list[str]]:
        """The sets of these nodes that cannot be told apart, but by their ids."""

    def is_key_expired(self, node: str, first_use: float) -> bool: ...

    def has_attempts_left(self, node: str, used: int) -> bool: ...

    def fault(self, kept: Any) -> str | None:
        """Why this value cannot be loaded, if it cannot."""

    def file_times(self, node: str, kept: Any) -> Sequence[float] | None:
        """When each file that this value stands for last changed; `None` if one is gone."""

    def item_keys(self, node: str, same_inputs: bool) -> Sequence[str] | None:
        """Those that a mapped node will have, if its list can be known in advance."""

    def newest(self, child: Journal) -> Journal:
        """The last replay of a child run."""

    def plan_child(
        self, node: str, item: int | None, run_id: str, scope: Scope, same_inputs: bool
    ) -> ReplayPlan: ...


class Judge:
    def __init__(self, scope: Scope, inspector: Inspector, history: History) -> None:
        self._scope = scope
        self._inspector = inspector
        self._history = history

    def node(self, case: Case, prior: PriorState) -> Verdict:
        name = self._scope.prefix + case.info.id
        if self._scope.waking and is_finished(prior):
            return self._keep(name, case, prior)
        choice = self._scope.choice(name)
        was_mapped = case.old and case.old.mapped
        expanded = prior.items or (was_mapped and isinstance(prior.value, CompositeValue))
        if expanded and case.info.mapped and choice != ASSUME:
            return self._mapped(name, *self._answered(case, prior, choice), prior)
        if (expanded or prior.stage) and prior.status is not COMPLETED:
            prior = PriorState(touched=prior.has_acted(), touched_at=0.0)
        if case.new_sources:  # With no items to match, these are arguments like any other.
            case.change = case.change or ARGUMENTS
        return self._unit(name, None, *self._answered(case, prior, choice), prior)

    def _keep(self, name: str, case: Case, prior: PriorState) -> Verdict:
        """In a run that is woken, nothing that has ended runs again."""
        verdict = self._reuse(name, case, prior, REUSE if case.info.mapped else None)
        lost = [Problem(name, f"must run again: {verdict.why}", (RERUN,))] if verdict.runs else ()
        return Verdict.reusing(prior, lost or verdict.problems)

    def _answered(
        self, case: Case, prior: PriorState, choice: str | None
    ) -> tuple[Case, str | None]:
        """Applies `changed=`, if there is an edit to ask about and no other answer."""
        answer = self._scope.choices.changed
        if answer and not choice and is_outdated(case, prior) and not self._is_spent(case, prior):
            return (case, RERUN) if answer == RERUN else (case.unedited(), None)
        return case, choice

    def _why_rerun(self, name: str) -> str:
        return "named in rerun" if self._scope.choice(name) == RERUN else "it has changed"

    def _edited(self, name: str, case: Case, prior: PriorState) -> Problem:
        state = "completed" if prior.status is COMPLETED else "is partly done"
        why = f"{state}, but its {case.change} changed since"
        return Problem(name, why, (RERUN, REUSE), is_edit=not self._is_spent(case, prior))

    def _is_settled(self, case: Case, prior: PriorState) -> bool:
        """Whether its outcome stands, as long as nothing before it runs."""
        if prior.status is FAILED:
            return case.tolerated and not self._scope.retry_tolerated
        return prior.status is COMPLETED or (prior.status is SKIPPED and not case.change)

    def _mapped(self, name: str, unwaived: Case, choice: str | None, prior: PriorState) -> Verdict:
        case = unwaived.waived() if choice == REUSE else unwaived
        settled = self._is_settled(case, prior)
        outdated, problems = case.stale, []
        if is_outdated(case, prior) and choice != RERUN:
            problems.append(self._edited(name, case, prior))
        elif case.new_arguments:
            outdated = outdated or "its arguments changed"
        if settled and prior.status is SKIPPED and not (outdated or choice == RERUN):
            return Verdict.reusing(prior)

        # An edit is asked about once, above.
        each = replace(unwaived, stale=outdated or unwaived.stale, change=None)
        same_list = each.same_data and not (each.new_sources or each.new_data)
        same_list = same_list and prior.same_items
        hidden = not same_list or self._inspector.has_hidden_items(case.info.id)
        alike = look_alikes(prior.keys) if hidden else []
        verdicts = self._items(name, each, choice, prior, alike)
        problems = (
            merged(name, problems, verdicts) if outdated or problems else problems_of(verdicts)
        )
        steps = [step for verdict in verdicts for step in verdict.steps]

        outdated = self._why_rerun(name) if choice == RERUN else outdated
        about_new = self._about_newcomers(name)
        new_items = case.new_sources and not (settled and choice == REUSE)
        invalidates = bool(outdated or new_items or not (settled or prior.refresh))
        invalidates |= any(verdict.invalidates for verdict in verdicts)
        running = sum(verdict.runs for verdict in verdicts)
        if settled and not (invalidates or running):
            return Verdict.reusing(prior, problems, steps)
        resumed = PriorState(keys=prior.keys, items=[verdict.prior for verdict in verdicts])
        if not (prior.status is COMPLETED or each.new_arguments or each.new_data):
            resumed.origin = prior.origin
        confusable = self._confusable(case, prior, verdicts, alike)
        resumed.same_items = same_list and not confusable
        if not (resumed.same_items or choice == RERUN):
            acted = {key for key, item in resumed.by_key().items() if self._is_spent(case, item)}
            if acted:
                said = about_new == REUSE, about_new == RERUN
                resumed.newcomers = Newcomers(name + NEW, prior.keys, acted, *said, confusable)
        why = f"{running:,} of its {len(verdicts):,} items"
        why += ", and any new ones" if new_items else ""
        return Verdict.running(resumed, outdated or why, invalidates, problems, steps)

    def _items(
        self, name: str, each: Case, choice: str | None, prior: PriorState, alike: list[list[int]]
    ) -> list[Verdict]:
        edited = self._inspector.edited_items(each.info.id)
        with_new_file = replace(each, change="file has", new_variables=True)

        def judge(position: int, case: Case) -> Verdict:
            item_name, item = f"{name}[{position}]", prior.items[position]
            if self._scope.waking and is_finished(item):
                return self._keep(item_name, case, item)
            own = self._scope.choices.about(item_name) or choice
            return self._member(name, item_name, position, *self._answered(case, item, own), item)

        verdicts = [
            judge(position, with_new_file if key in edited else each)
            for position, key in enumerate(prior.keys)
        ]
        for positions in alike:
            # It cannot be known which of them is the one to run. Where that is safe, all do.
            is_safe = not any(self._is_spent(each, prior.items[at]) for at in positions)
            if is_safe and any(verdicts[at].runs for at in positions):
                for at in positions:
                    verdicts[at] = judge(at, replace(each, stale="it looks like another item"))
        return verdicts

    def _member(
        self, node: str, name: str, position: int, case: Case, choice: str | None, prior: PriorState
    ) -> Verdict:
        """Decides an item or an element, for which `node[in_doubt]` may answer."""
        verdict, group = self._unit(name, position, case, choice, prior), node + IN_DOUBT
        answer = self._scope.choices.about(group)
        if not prior.touched or prior.child:
            return verdict
        would_repeat = choice == RERUN and case.info.is_guarded
        has_own_answer = name != group and self._said_of(name, prior)
        if (verdict.problems or would_repeat) and answer and not has_own_answer:
            verdict = self._unit(group, position, case, answer, prior)
        verdict.problems = [replace(it, node_id=name, among=group) for it in verdict.problems]
        return verdict

    def _said_of(self, name: str, prior: PriorState) -> str | None:
        """A pattern in `reuse` says nothing about a call that has no result."""
        said = self._scope.choices.about(name)
        is_vague = not (self._scope.choices.names(name) or prior.status is COMPLETED)
        return None if said == REUSE and is_vague else said

    def _confusable(
        self, case: Case, prior: PriorState, verdicts: list[Verdict], alike: list[list[int]]
    ) -> list[str]:
        keys = []
        for positions in alike:
            if any(self._is_spent(case, verdicts[at].prior) for at in positions):
                keys += [prior.keys[at] for at in positions if verdicts[at].runs]
        return keys

    def _about_newcomers(self, name: str) -> str | None:
        """A pattern is too vague to say that new items are old ones."""
        choice = self._scope.choices.about(name + NEW)
        return choice if choice == RERUN or self._scope.choices.names(name + NEW) else None

    def _is_spent(self, case: Case, prior: PriorState) -> bool:
        return self._history.is_spent(case.info, prior)

    def _unit(
        self, name: str, item: int | None, case: Case, choice: str | None, prior: PriorState
    ) -> Verdict:
        """Decides a node that is not mapped, or an item."""
        if choice == ASSUME:
            value = self._scope.choices.assumed[name]
            return Verdict(PriorState(COMPLETED, value), "assumed done", invalidates=True)
        if choice == REUSE and _may_stay_failed(case, prior) and self._is_told_to_keep(name):
            return Verdict.reusing(_as_failed(prior))
        if choice == REUSE and (prior.status is COMPLETED or prior.pages or prior.child):
            case = case.waived()
        outdated = self._why_rerun(name) if choice == RERUN else case.stale
        settled = self._is_settled(case, prior) and not outdated
        if settled and prior.status is COMPLETED and case.change:
            return Verdict.reusing(prior, [self._edited(name, case, prior)])
        if case.info.kind == "child" and prior.child and (prior.status is COMPLETED or not settled):
            return self._child(name, item, case, prior, choice)
        if settled:
            return self._reuse(name, case, prior, choice)
        ending = _ENDINGS.get(prior.status, "it did not complete") if case.old else "it is new"
        verdict = self._run(name, case, prior, choice, outdated or ending)
        if prior.refresh and not (outdated or case.new_arguments):
            return Verdict.running(verdict.prior, verdict.why, False, verdict.problems)
        return verdict

    def _is_told_to_keep(self, name: str) -> bool:
        """A pattern, or the name of its node, only waives an edit."""
        return self._scope.choices.names(name) and self._scope.choices.about(name) == REUSE

    def _reuse(self, name: str, case: Case, prior: PriorState, choice: str | None) -> Verdict:
        if prior.status is not COMPLETED:
            return Verdict.reusing(prior)
        if case.needed and is_withheld(prior.value):
            return _refresh(name, case, "its value is needed, and was not kept")
        if case.needed and (fault := self._inspector.fault(prior.value)):
            problem = Problem(name, f"has a value that is needed, but {fault}", (RERUN,))
            return Verdict.reusing(prior, [problem])
        wanted = (case.needed or case.followed) and choice != REUSE
        changed = self._inspector.file_times(case.info.id, prior.value) if wanted else ()
        if changed is None:
            return _refresh(name, case, "what it made is gone")
        if changed and prior.made_at and max(changed) > prior.made_at:
            # Another run may have written over it, or the user may have mended it.
            case = replace(case, change="file has")
            if not self._scope.waking:
                case, choice = self._answered(case, prior, choice)
            if choice == RERUN:
                return self._run(name, case, prior, choice, "its file has changed")
            return Verdict.reusing(prior, [self._edited(name, case, prior)] if case.change else ())
        return Verdict.reusing(prior)

    def _run(
        self, name: str, case: Case, prior: PriorState, choice: str | None, why: str
    ) -> Verdict:
        resumed, damage = PriorState(), None
        expired = prior.touched and case.info.keyed
        expired = expired and self._inspector.is_key_expired(case.info.id, prior.touched_at or 0)
        if not (prior.status is COMPLETED or case.new_arguments or case.new_data):
            resumed.origin = prior.origin
            if prior.touched and not ((case.info.unsafe or expired) and choice == RERUN):
                resumed.touched, resumed.touched_at = True, prior.touched_at
            if not case.stale and prior.status is not SKIPPED:
                damage = self._keep_progress(case, prior, resumed, choice)
        if choice == RERUN:
            return Verdict.running(resumed, why, True)
        self._keep_place(case, prior, resumed)
        problem = _risk(name, case, prior, resumed, why)
        place = resumed.place if self._scope.choices.recovering else None
        if place and not (
            problem or self._inspector.has_attempts_left(case.info.id, place.attempt)
        ):
            text = "was under way, and has no attempts left (a Retry would give it more)"
            problem = Problem(name, text, (RERUN,))
        if expired and not problem:
            text = "is in doubt: it may have been sent, and the server may have forgotten its key"
            problem = Problem(name, text, (RERUN, ASSUME))
        if resumed.pages and is_outdated(case, prior) and not problem:
            problem = self._edited(name, case, prior)
        if damage and not problem:
            problem = Problem(name, f"has progress to resume, but {damage}", (RERUN,))
        if choice == REUSE and self._scope.choices.names(name) and not (problem or prior.pages):
            problem = Problem(name, "has no result to reuse", (RERUN, ASSUME))
        return Verdict.running(resumed, why, True, [problem] if problem else ())

    def _keep_place(self, case: Case, prior: PriorState, resumed: PriorState) -> None:
        """Passes on a signal's answer, the end of a pause, or a place among the attempts."""
        resumed.answer = None if case.void else prior.answer
        if (place := prior.place) is None:
            return
        if self._scope.waking:
            resumed.place = place
        elif place.awaiting:
            resumed.pause_end = None if case.stale else place.awaiting.until
        elif self._scope.choices.recovering:
            resumed.place = Place(place.attempt)

    def _keep_progress(
        self, case: Case, prior: PriorState, resumed: PriorState, choice: str | None
    ) -> str | None:
        """Passes on pages and checkpoint, or returns what is wrong with them."""
        if prior.pages and choice == RERUN and not case.info.unsafe:
            return None  # This is the way out of a cursor that has expired.
        values = [page.value for page in prior.pages] if case.needed else []
        if any(map(is_withheld, values)):
            return None
        if prior.checkpoint is not ABSENT:
            values.append(prior.checkpoint)
        if not (fault := next(filter(None, map(self._inspector.fault, values)), None)):
            resumed.pages, resumed.checkpoint = prior.pages, prior.checkpoint
        return fault

    def _child(
        self, name: str, item: int | None, case: Case, prior: PriorState, choice: str | None
    ) -> Verdict:
        """Its nodes are judged one by one, so even `rerun` repeats no unsafe one unasked."""
        assert prior.child is not None
        done = prior.status is COMPLETED
        stale = choice != REUSE and bool(choice == RERUN or case.stale or prior.stale)
        differs = stale or not (done or prior.refresh)
        lost = prior.refresh or bool(
            case.needed and not differs and self._inspector.fault(prior.value)
        )
        scope = replace(
            self._scope,
            prefix=f"{name}/",
            keeps_all=choice == REUSE,
            stale=stale,
            steady=self._inspector.steady,
            new_params=self._scope.new_params or case.new_arguments,
            new_arguments=case.new_arguments,
        )
        same = case.same_data and not (stale or case.new_sources)
        for needs_output in (differs or lost, True):
            scope = replace(scope, needs_output=needs_output)
            plan = self._inspector.plan_child(case.info.id, item, prior.child, scope, same)
            if needs_output or not plan.invalidates:
                break
        differs |= plan.invalidates
        if not (differs or lost):
            return Verdict.reusing(prior, plan.problems, plan.steps)
        why = self._why_rerun(name) if choice == RERUN else case.stale or "its child run is resumed"
        problems = plan.problems
        if done and stale and case.info.unsafe and choice != RERUN:
            problems = [_repeat(name, why), *problems]
        resumed = PriorState(child=prior.child, stale=stale, scope=scope)
        resumed.place = prior.place if self._scope.waking else None
        return Verdict.running(resumed, why, differs, problems, plan.steps)


def is_outdated(case: Case, prior: PriorState) -> bool:
    """Whether work would be kept that was done before an edit."""
    if not case.change or case.stale:
        return False
    if prior.status is COMPLETED:
        return True
    # New arguments start a partly done node again, and a new upstream only orders it.
    if case.new_arguments or case.change == UPSTREAMS:
        return False
    if prior.stage:
        return prior.stage.has_results()
    return bool(prior.pages) or any(item.status is COMPLETED or item.pages for item in prior.items)


def _may_stay_failed(case: Case, prior: PriorState) -> bool:
    """Whether `reuse` can keep its failure. Of pages or a child, it keeps the progress instead."""
    in_doubt = prior.touched and case.info.is_guarded and prior.status not in (COMPLETED, SKIPPED)
    has_progress = prior.pages or prior.child or prior.stage
    return case.tolerated and (prior.status is FAILED or in_doubt) and not has_progress


def _as_failed(prior: PriorState) -> PriorState:
    if prior.status is FAILED:
        return prior
    error = ErrorRecord.of(NoRetry("It was stopped part-way, and a replay left it so"))
    return replace(prior, status=FAILED, error=error, reason=None, place=None)


def _risk(
    name: str, case: Case, prior: PriorState, resumed: PriorState, why: str
) -> Problem | None:
    """What running this node might do a second time."""
    info = case.info
    if case.renamed_from:
        text = f"is new, but may be {case.renamed_from} under another id, and that has acted"
        return Problem(name, text, (RERUN, ASSUME))
    if info.kind == "child":
        # It was assumed done, so nothing is known of its nodes.
        return _repeat(name, why) if prior.status is COMPLETED else None
    if not info.is_guarded:
        return None
    if prior.status is COMPLETED:
        return _repeat(name, why)
    altered = case.new_arguments or case.new_data or case.new_variables
    if prior.touched and (info.unsafe or altered or case.new_sources):
        text = "is in doubt: it did not complete, and may have taken effect"
        text += "" if info.unsafe else " with other arguments"
        if _may_stay_failed(case, prior):
            return Problem(name, f"{text} (reuse leaves it failed)", (RERUN, ASSUME, REUSE))
        return Problem(name, text, (RERUN, ASSUME))
    if prior.pages and not resumed.pages:
        choices = (RERUN, REUSE) if altered or case.stale else (RERUN,)
        return Problem(name, "is unsafe, and would repeat the pages that it finished", choices)
    return None


def _refresh(name: str, case: Case, why: str) -> Verdict:
    """Runs a completed node only to get its value back."""
    problem = Problem(name, f"is unsafe and must run again: {why}", (RERUN,))
    return Verdict.running(PriorState(), why, False, [problem] if case.info.is_guarded else ())


def _repeat(name: str, why: str) -> Problem:
    text = f"is unsafe and completed, but would run again because {why}"
    return Problem(name, text, (RERUN, REUSE))


def problems_of(verdicts: list[Verdict]) -> list[Problem]:
    return [problem for verdict in verdicts for problem in verdict.problems]


def merged(name: str, own: list[Problem], verdicts: list[Verdict]) -> list[Problem]:
    """A question that is the same for each finished item is asked once, of their node."""
    problems = list(own)
    for problem in problems_of(verdicts):
        if problem.choices != (RERUN, REUSE) or "/" in problem.node_id[len(name) :]:
            problems.append(problem)
        elif not own:
            problems.append(replace(problem, node_id=name))
    return list(dict.fromkeys(problems))
