"""The first half page of a report: the rule, its gain and its constraints, in plain words."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from distroc.decision.record import HeldOut, Record
from distroc.decision.results import Status
from distroc.display import number, percent
from distroc.estimate import Estimate
from distroc.goals.constraints import Constraint
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import InSegment
from distroc.report import wording
from distroc.report.baselines import NamedBaseline
from distroc.report.evidence import Evidence, status_of
from distroc.report.page import Check, Topic

_MOST_CHECKS = 8
_MOST_ACTIONS = 5  # whose shares are given
_WORST_FIRST: list[Status] = ["missed", "not shown", "met"]


@dataclass(frozen=True)
class Opening:
    """What is known of a rule on rows that did not choose it."""

    record: Record  # on the held-out rows, if there are any
    rows: str  # the words for the record's rows
    baseline: NamedBaseline
    evidence: Evidence | None  # from held-out rows
    folds: HeldOut | None  # from cross-validation, which counts only without held-out rows
    confidence: float

    def headline(self) -> str:
        """State the result. The command prints only this, and some will read no more."""
        values = self._values()
        if values is None:
            result = f"This rule's gain on new rows is not known. {self._result_on_own_rows()}"
        else:
            change = _change(self._name(), *values)
            result = (
                f"Compared with {self.baseline.plain_title}, this rule {change}, {self._place}."
            )
            gain = self._gain()
            if gain is not None and gain.value != 0 and gain.low <= 0 <= gain.high:
                result += " That difference could be chance."
        return " ".join([result, *self._constraints_in_brief()])

    def topics(self) -> list[Topic]:
        """Give the paragraphs, each under its own word."""
        topics = [
            Topic("The rule", " ".join([wording.rule_in_words(self.record.rule), *self._shares()])),
            Topic("The baseline", f"The baseline is {self.baseline.explanation}."),
            Topic("The gain", " ".join(self._gain_in_words())),
        ]
        if self.record.goal.constraints:
            topics.append(Topic("The limits", self._how_limits_are_judged(), self._checks()))
        if self.record.certificate.confidence is not None:
            topics.append(Topic("The guarantee", self._guarantee()))
        return topics

    @property
    def _place(self) -> str:
        """Say where the results come from, and at which shares of the classes."""
        goal = self.record.goal
        place = f"on {self.rows}"
        if self.evidence is None and self.folds is not None and self._values() is not None:
            place = f"in {self.folds.folds}-fold cross-validation"
        if goal.priors is not None or any(s.priors is not None for s in goal.scenarios):
            place += ", at the assumed shares of the classes"
        return place

    def _name(self) -> str:
        goal = self.record.goal
        return _spaced(f"{goal.name} per row" if goal.cost is goal.objective else goal.name)

    def _values(self) -> tuple[float, float] | None:
        """Return the baseline's value and the rule's, on rows that did not choose the rule."""
        if self.evidence is not None:
            values = (self.evidence.baseline_outcome.value, self.record.outcome.value)
        elif self.folds is not None and self._gain() is not None:
            values = (self.folds.values[self.baseline.name], self.folds.values[self.folds.chosen])
        else:
            return None
        return values if np.isfinite(values).all() else None

    def _gain(self) -> Estimate | None:
        if self.evidence is not None:
            return self.evidence.gain
        return None if self.folds is None else self.folds.gains.get(self.baseline.name)

    def _result_on_own_rows(self) -> str:
        """Give the value that chose the point, beside argmax's if that is the baseline."""
        record = self.record
        across = record.across
        name = self._name()
        argmax_value = math.nan if record.argmax is None else record.argmax.value
        if across is not None and across.method != "pooled":
            name = _spaced(across.name(record.goal))
            if across.dimensions:
                name += f" over {across.dimensions}"
            argmax_value = math.nan if across.argmax_value is None else across.argmax_value
        if self.baseline.name == "argmax" and np.isfinite([record.value, argmax_value]).all():
            change = _change(name, argmax_value, record.value)
            return f"Compared with {self.baseline.plain_title}, it {change}, {self._place}."
        return f"Its {name} is {number(record.value)}, {self._place}."

    def _shares(self) -> list[str]:
        """Say how often each action is taken, which tells the work that the rule makes."""
        goal = self.record.goal
        taken = self.record.outcome.counts.sum(axis=0)
        # With priors, a limit on a share is about other figures than these.
        if len(taken) > _MOST_ACTIONS or goal.priors is not None:
            return []
        pairs = zip(goal.space.actions, taken / taken.sum(), strict=True)
        *first, last = [f"{action!r} for {percent(share)}" for action, share in pairs]
        return [f"On {self.rows}, it chooses {', '.join(first)} and {last}."]

    def _gain_in_words(self) -> list[str]:
        objective = self.record.goal.objective
        aim = "lower" if objective.sign > 0 else "higher"
        sentences = [f"Both are judged by {wording.measure_in_words(objective)}; {aim} is better."]
        values = self._values()
        if values is None:
            return [*sentences, f"The gain is not known, because {self._why_unknown()}."]

        before, after = (wording.figure(objective, value) for value in values)
        if self.evidence is None:
            sentences.append(
                "There were no held-out rows, so the rule was tuned again several times, and each "
                "time tested on the rows that were left out (cross-validation)."
            )
        sentences.append(f"The result is {after} with the rule, and {before} with the baseline.")
        gain = self._gain()
        if gain is None or math.isnan(gain.low):
            return [*sentences, "There is no interval to tell whether the difference is chance."]
        return [*sentences, _size_in_words(objective, gain, values[0]), self._verdict(gain)]

    def _why_unknown(self) -> str:
        if self.evidence is not None:
            return "the held-out rows cannot give that measure for both"
        if self.folds is not None:
            return "there were no held-out rows, and cross-validation did not compare the two"
        return "the rule has not been tested on cases that were set aside (held-out rows)"

    def _verdict(self, gain: Estimate) -> str:
        if gain.low > 0:
            verdict = "So the rule does better than the baseline"
        elif gain.high < 0:
            verdict = "So the rule does worse than the baseline"
        else:
            verdict = "So these rows do not show which of the two is better"
        if not self.record.goal.constraints:
            return f"{verdict}."
        verdict += " on this measure, which leaves the limits aside."
        n_missed = self._n_missed_by_baseline()
        if n_missed:
            verdict += f" The baseline misses {self._some_limits(n_missed)}."
        return verdict

    def _n_missed_by_baseline(self) -> int:
        if self.evidence is None:
            return 0
        outcome = self.evidence.baseline_outcome
        goal = self.record.goal
        return len({c.written for c in goal.constraints if outcome.status_of(goal, c) == "missed"})

    def _some_limits(self, count: int, every: str = "every limit") -> str:
        n_limits = len(self.record.goal.written_constraints)
        if n_limits == 1:
            return "the limit"
        return every if count == n_limits else f"{count} of the {n_limits} limits"

    def _constraints_in_brief(self) -> list[str]:
        counts = Counter(self._label(alike) for alike in self._as_written())
        sentences = []
        if counts["missed"]:
            sentences.append(f"It misses {self._some_limits(counts['missed'])}.")
        if counts["not shown"]:
            limits = self._some_limits(counts["not shown"], every="any of the limits")
            sentences.append(f"It is not shown to meet {limits}.")
        if counts and not sentences:
            verb = "is guaranteed to meet" if counts["guaranteed"] else "meets"
            sentences.append(f"It {verb} {self._some_limits(counts.total())}.")
        n_missed = self._n_missed_by_baseline()
        if n_missed:
            sentences.append(f"The baseline misses {self._some_limits(n_missed)}.")
        return sentences

    def _as_written(self) -> list[list[Constraint]]:
        """Group the constraints that were written once for all segments."""
        groups: dict[str, list[Constraint]] = {}
        for constraint in self.record.goal.constraints:
            groups.setdefault(constraint.written, []).append(constraint)
        return list(groups.values())

    def _status(self, constraint: Constraint) -> Status:
        if self.evidence is None or self.evidence.intervals is None:
            return "not shown"
        return status_of(constraint, self.evidence.intervals)

    def _label(self, alike: list[Constraint]) -> str:
        if self.evidence is None and all(map(self._is_guaranteed, alike)):
            return "guaranteed"
        return min(map(self._status, alike), key=_WORST_FIRST.index)

    def _is_guaranteed(self, constraint: Constraint) -> bool:
        covered = self.record.certificate.guaranteed or []
        return str(constraint) in covered or constraint.written in covered

    def _how_limits_are_judged(self) -> str:
        if self.evidence is None:
            return "Only held-out rows or a guarantee can show that a limit is met on new cases."
        return (
            f"A limit is met or missed only if the whole range that chance allows (the "
            f"{100 * self.confidence:g}% interval) lies on one side of it. Otherwise it is not "
            "shown, and more rows could settle it."
        )

    def _checks(self) -> list[Check]:
        groups = self._as_written()
        if len(groups) <= _MOST_CHECKS:
            return [self._check(alike) for alike in groups]
        order = [*_WORST_FIRST, "guaranteed"]
        groups.sort(key=lambda alike: order.index(self._label(alike)))
        checks = [self._check(alike) for alike in groups[:_MOST_CHECKS]]
        for label, count in Counter(map(self._label, groups[_MOST_CHECKS:])).items():
            checks.append(Check(label, f"{count:,} more, which the tables below list."))
        return checks

    def _check(self, alike: list[Constraint]) -> Check:
        """State one written constraint, and how it stands where it does worst."""
        worst = min(alike, key=self._rank)
        demand = f"{wording.subject_in_words(worst)} must be {wording.limit_in_words(worst)}"
        sentences = [wording.as_sentence(demand)]
        finding = self._finding(worst)
        if worst.in_each and isinstance(worst.measure, InSegment):
            if self.evidence is not None:
                n_met = sum(self._status(constraint) == "met" for constraint in alike)
                sentences.append(f"That is met in {n_met:,} of {len(alike):,} segments.")
            segment = worst.measure.segments[worst.measure.segment]
            finding = f"the weakest is {segment!r}, where {finding}"
        sentences.append(wording.as_sentence(finding))
        return Check(self._label(alike), " ".join(sentences))

    def _rank(self, constraint: Constraint) -> tuple[int, float]:
        """Order constraints by their status, and then by the room that they have to spare."""
        room = self._measured(constraint) - constraint.limit
        if not constraint.is_floor:
            room = -room
        return _WORST_FIRST.index(self._status(constraint)), -math.inf if math.isnan(room) else room

    def _is_cross_validated(self, constraint: Constraint) -> bool:
        if self.evidence is not None or self.folds is None:
            return False
        return str(constraint) in self.folds.measures

    def _measured(self, constraint: Constraint) -> float:
        if self.folds is not None and self._is_cross_validated(constraint):
            return self.folds.measures[str(constraint)]
        return self.record.outcome.standing(self.record.goal, constraint).value

    def _finding(self, constraint: Constraint) -> str:
        value = self._measured(constraint)
        if math.isnan(value):
            return "there is no row to test it"
        shown = wording.figure_beside_limit(constraint, value)
        if self._is_cross_validated(constraint):
            return f"it was {shown} in cross-validation, which gives no interval for it"
        if self.evidence is None:
            rows = "that chose the rule" if self.record.is_optimistic else "that were last counted"
            return f"it was {shown} on the rows {rows}"
        if self.evidence.intervals is None:
            return f"it is {shown}, with no interval"
        ends = self.evidence.intervals.loc[constraint.measure.text, ["low", "high"]]
        low, high = (wording.figure_beside_limit(constraint, end) for end in ends)
        return f"it is {shown}, and could truly lie between {low.split()[0]} and {high}"

    def _guarantee(self) -> str:
        certificate = self.record.certificate
        objective = self.record.goal.objective
        assert certificate.confidence is not None
        promises = [
            f"{wording.subject_in_words(first)} is {wording.limit_in_words(first)}"
            for first, *_ in self._as_written()
            if self._is_guaranteed(first)
        ]
        if len(promises) > _MOST_CHECKS:
            promises = [f"{len(promises):,} of the limits hold"]
        if certificate.guaranteed_value is not None:
            promises.append(wording.bound_in_words(objective, certificate.guaranteed_value))
        promised = ", and that ".join(promises or ["the limits on shares of a class hold"])
        sentences = [
            f"A test made during tuning guarantees, with {100 * certificate.confidence:g}% "
            f"confidence, that {promised}.",
            "This holds for new cases that resemble those that tuned the rule.",
        ]
        statuses = {self._status(c) for c in self.record.goal.constraints if self._is_guaranteed(c)}
        if certificate.guaranteed_value is not None:
            operator = "<=" if objective.sign > 0 else ">="
            statuses.add(
                self._status(Constraint(objective, operator, certificate.guaranteed_value))
            )
        if "missed" in statuses:
            sentences.append("The held-out rows contradict it, so do not rely on it for such rows.")
        elif "not shown" in statuses and self.evidence is not None:
            sentences.append("The held-out rows are too few to confirm all of it.")
        return " ".join(sentences)


def _size_in_words(objective: Objective, gain: Estimate, baseline_value: float) -> str:
    """Give a gain and its interval, as a loss if it is below 0."""
    noun, opposite = "gain", "loss"
    figures = [gain.value, gain.low, gain.high]
    if gain.value < 0:
        noun, opposite = opposite, noun
        figures = [-gain.value, -gain.high, -gain.low]
    value, low, high = (wording.difference(objective, abs(figure)) for figure in figures)
    if isinstance(objective, Cost) and baseline_value > 0:
        value += f", or {percent(figures[0] / baseline_value, 0)} of the baseline's cost"
    span = f"the true {noun} lies between {low.split()[0]} and {high}"
    if figures[1] < 0:
        span = f"the truth lies between a {opposite} of {low} and a {noun} of {high}"
    return (
        f"That is a {noun} of {value}. Allowing for chance, {span} "
        f"(a {100 * gain.confidence:g}% interval)."
    )


def _spaced(name: str) -> str:
    """Write a measure's name as words, unless it holds a user's label."""
    return name if "[" in name else name.replace("_", " ")


def _change(name: str, before: float, after: float) -> str:
    if number(before) == number(after):
        return f"leaves the {name} at {number(after)}"
    verb = "lowers" if after < before else "raises"
    return f"{verb} the {name} from {number(before)} to {number(after)}"
