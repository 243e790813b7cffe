"""Decides, for one stage of a stream, whether it goes on where it stopped or starts again.

A stage can start again only if its feed does, and then so must that feed's unfinished consumers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flowkit.model.errors import Problem, ReplayError
from flowkit.model.failure import ErrorRecord
from flowkit.model.stages import SHARED_VALUE_CHANGED
from flowkit.model.status import COMPLETED, SKIPPED
from flowkit.model.values import ABSENT
from flowkit.replay.cases import Case
from flowkit.replay.history import is_finished
from flowkit.replay.plan import Verdict
from flowkit.replay.verdicts import Judge, is_outdated, merged, problems_of
from flowkit.scheduler.choices import ASSUME, IN_DOUBT, NEW, RERUN, REUSE
from flowkit.scheduler.prior import PriorStage, PriorState


class StageJudge(Judge):
    def node(self, case: Case, prior: PriorState) -> Verdict:
        if self._scope.waking and is_finished(prior):
            name = self._scope.prefix + case.info.id
            if case.rewound:  # A stage was added, which would otherwise find the stream empty.
                why = f"must run again: {self._why_drawn_in(case)}"
                return Verdict.reusing(prior, [Problem(name, why, (RERUN,))])
            return self._keep(name, case, prior)
        verdict = self._stage(case, prior)
        if prior.stage and not verdict.runs:
            detached = prior.stage.detached or case.missed or bool(case.feed and case.feed.runs)
            verdict.prior = replace(verdict.prior, stage=replace(prior.stage, detached=detached))
        return verdict

    def _stage(self, case: Case, prior: PriorState) -> Verdict:
        name = self._scope.prefix + case.info.id
        choice = self._scope.choice(name)
        about_new = self._scope.choices.about(name + NEW)
        self._scope.choices.about(name + IN_DOUBT)  # It is no mistake if none is.
        if choice == ASSUME:
            return self._unit(name, None, case, choice, prior)
        case, choice = self._answered(case, prior, choice)
        if choice == REUSE:
            case = case.waived()
        if prior.reason == SHARED_VALUE_CHANGED:
            case = replace(case, stale=SHARED_VALUE_CHANGED, new_data=True)
        asked = choice != RERUN and is_outdated(case, prior)
        edits = [self._edited(name, case, prior)] if asked else []

        reused = None
        if self._stands(case, prior, choice) and not case.rewound:
            reused = self._reuse(name, case, prior, choice)
            why = reused.why if reused.runs else None
        else:
            why = self._why_restart(case, prior, choice)
        past = {} if why else self._delivered(name, case, prior, choice)
        again = (f"{name}[{at}] is to be done again" for at, it in past.items() if it.invalidates)
        failures = [step for it in past.values() for step in it.steps if step.keeps_failure]
        if why := why or next(again, None) or (None if reused else self._why_drawn_in(case)):
            verdict = self._restart(name, case, prior, choice, why)
        elif reused:
            problems = edits or problems_of(list(past.values()))
            return Verdict.reusing(prior, [*problems, *reused.problems], failures)
        else:
            verdict = self._resume(name, case, prior, choice)
            verdict.problems = [*problems_of(list(past.values())), *verdict.problems]
            verdict.steps = [*failures, *verdict.steps]
        assert verdict.prior.stage is not None
        if verdict.prior.stage.spare and about_new != RERUN:
            verdict.prior.stage.refusal_of_new = _refusal_of_new(name)
        verdict.problems = edits or verdict.problems
        return verdict

    def _stands(self, case: Case, prior: PriorState, choice: str | None) -> bool:
        """Whether it has ended, and nothing calls that into question."""
        gets_more = _gets_more(case) and not (choice == REUSE and prior.status is COMPLETED)
        return self._is_settled(case, prior) and not (gets_more or case.stale or choice == RERUN)

    def _delivered(
        self, name: str, case: Case, prior: PriorState, choice: str | None
    ) -> dict[int, Verdict]:
        """By position, those of the results that have gone on which may not stand.

        They are those that the user names, and child runs, whose nodes may have failed or changed.
        """
        if prior.stage is None or case.info.stage != "map":
            return {}
        each, names = replace(case, feeds=False), self._scope.choices.names
        return {
            position: self._element(name, position, each, choice, element)
            for position, element in prior.stage.elements.items()
            if element.delivered and (element.child or names(f"{name}[{position}]"))
        }

    def _why_restart(self, case: Case, prior: PriorState, choice: str | None) -> str | None:
        info, past = case.info, prior.stage
        if past is None:
            return "it did not start" if case.old else "it is new"
        # As for a node, this is how a source that is in doubt is told to go on.
        is_in_doubt = info.is_guarded and prior.touched
        if choice == RERUN and not is_in_doubt:
            return self._why_rerun(self._scope.prefix + info.id)
        if case.stale:
            return case.stale
        if case.new_arguments or case.rewired:
            return "its arguments changed"
        if case.missed or past.detached:
            return "its feed has run without it"
        if prior.status is SKIPPED:
            return "it was skipped before"
        fault = next(filter(None, map(self._inspector.fault, _needed(case, past))), None)
        return fault and f"it cannot go on where it stopped: {fault}"

    def _why_drawn_in(self, case: Case) -> str | None:
        """Asked last, so that the stage which is the cause says its own reason."""
        if case.rewound:
            return f"{self._scope.prefix}{case.rewound} needs its elements again"
        restarts = case.feed and case.feed.restarts
        return f"{self._scope.prefix}{case.info.feed} starts again" if restarts else None

    def _restart(
        self, name: str, case: Case, prior: PriorState, choice: str | None, why: str
    ) -> Verdict:
        info, resumed = case.info, PriorState(stage=PriorStage())
        own = choice == RERUN or case.stale or case.new_arguments
        refreshes = prior.refresh or (prior.status is COMPLETED and self._is_settled(case, prior))
        invalidates = bool(own or not refreshes or _gets_more(case))
        verdicts, problems = {}, []
        if prior.stage and info.stage == "map" and (info.is_guarded or info.kind == "child"):
            stale = case.stale or ("its arguments changed" if case.new_arguments else None)
            each = replace(case, stale=stale)
            verdicts = {
                element.key or "": self._element(name, position, each, choice, element)
                for position, element in prior.stage.positions()
                if element.key
            }
            spare = {key: it.prior for key, it in verdicts.items()}
            resumed.stage = PriorStage(spare=spare)
            problems = merged(name, [], list(verdicts.values()))
            invalidates |= any(verdict.invalidates for verdict in verdicts.values())
        elif choice != RERUN and (case.renamed_from or self._is_spent(case, prior)):
            text = f"is unsafe and has acted, but must start again because {why}"
            if case.renamed_from:
                text = f"is new, but may be {case.renamed_from} under another id, which has acted"
            problems = [Problem(name, text, (RERUN,))]
        steps = [step for verdict in verdicts.values() for step in verdict.steps]
        why = f"from the start: {why}" if prior.stage else why
        verdict = Verdict.running(resumed, why, invalidates, problems, steps)
        verdict.restarts = True
        return verdict

    def _resume(self, name: str, case: Case, prior: PriorState, choice: str | None) -> Verdict:
        past = prior.stage
        assert past is not None
        if case.info.stage in ("generator", "values"):
            own = self._run(name, case, prior, choice if choice == RERUN else None, "")
            resumed, problems = own.prior, list(own.problems)
        else:
            resumed, problems = PriorState(origin=prior.origin), []
        resumed.stage = stage = replace(past, elements=dict(past.elements), spare={})
        verdicts = []
        for position, element in past.positions():
            if not element.delivered:
                verdicts.append(verdict := self._element(name, position, case, None, element))
                if position < 0:
                    stage.spare[element.key or ""] = verdict.prior
                else:
                    stage.elements[position] = verdict.prior
        waiting = sum(verdict.runs for verdict in verdicts)
        why = "from where it stopped" + (f", with {waiting:,} waiting" if waiting else "")
        invalidates = not prior.refresh or _gets_more(case)
        steps = [step for verdict in verdicts for step in verdict.steps]
        return Verdict.running(resumed, why, invalidates, problems + problems_of(verdicts), steps)

    def _element(
        self,
        name: str,
        position: int,
        case: Case,
        choice: str | None,
        prior: PriorState,
    ) -> Verdict:
        own = f"{name}[{position}]" if position >= 0 else name + IN_DOUBT
        said = self._said_of(own, prior) if position >= 0 else None
        each = replace(case, change=None, needed=case.feeds)
        verdict = self._member(name, own, position, each, said or choice, prior)
        verdict.prior = replace(verdict.prior, input=prior.input, key=prior.key, delivered=None)
        return verdict


def _gets_more(case: Case) -> bool:
    return case.missed or (case.feed is not None and case.feed.invalidates)


def _needed(case: Case, past: PriorStage) -> Iterator[object]:
    """The values without which a stage cannot go on."""
    if past.advanced and past.advanced.value is not ABSENT:
        yield past.advanced.value
    for element in past.elements.values():
        if not element.delivered:
            yield element.input
        elif case.info.stage == "collect":
            yield element.value


def _refusal_of_new(name: str) -> ErrorRecord:
    why = (
        "may repeat unsafe work: this element is new, while some that have acted have not come "
        "again. That is how it would be if they held now() or random ids"
    )
    problem = Problem(name + NEW, why, (RERUN,))
    return ErrorRecord.of(ReplayError("It was not started. Replay again, with:", [problem]))
