"""Tunes one family of rules on rows that are in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distroc.decision.goal import Goal
from distroc.decision.risk import Risk, bayes_costs
from distroc.decision.rule import Rule, count_rules
from distroc.errors import InputError, LimitError, check_choice, warn
from distroc.inputs.census import count_support
from distroc.inputs.rows import Rows
from distroc.inputs.sample import Sample, stratified_sample
from distroc.inputs.scores import ScoredRows
from distroc.kernels.arrays import Array
from distroc.tuning.budget import Budget
from distroc.tuning.calibration import calibrated_risk
from distroc.tuning.lines import Standing, best_of
from distroc.tuning.problem import Problem, merged
from distroc.tuning.search import Search

MAX_CLASSES = 1000
SAMPLE_ROWS = 2**18
SAMPLE_CELLS = 2**23
RULES = ("auto", "weights", "risk", "calibrated")


def families_of(kind: str, goal: Goal) -> list[str]:
    """Those that suit a goal, simplest first."""
    if kind == "marker" or not goal.scenarios:
        return ["weights"]
    return ["weights", "risk"] if goal.constraints else ["calibrated", "weights", "risk"]


def check_family(rule: str, kind: str, goal: Goal) -> None:
    check_choice("rule", rule, RULES)
    if rule not in ("auto", *families_of(kind, goal)):
        need = "scores for each class, not a marker" if kind == "marker" else "costs"
        need = need if kind == "marker" or not goal.scenarios else "a goal without constraints"
        raise InputError(f"rule={rule!r} needs {need}. Use rule='auto'.")


def take_sample(rows: ScoredRows, seed: int, purpose: str) -> Sample:
    """All rows, unless they are too many."""
    if len(rows.labels) > MAX_CLASSES:
        raise LimitError(f"tuning is limited to {MAX_CLASSES:,} classes, not {len(rows.labels):,}.")
    sample = stratified_sample(rows, min(SAMPLE_ROWS, SAMPLE_CELLS // len(rows.labels)), seed)
    if not sample.is_whole:
        warn(
            f"{purpose} on a sample of {sample.sizes.sum():,} of {sample.full_sizes.sum():,} rows."
        )
    return sample


def scaled_to(rows: Rows, support: Array) -> Rows:
    """The rows, weighted so that their classes have these sizes."""
    own = count_support(rows, len(support))
    factors = (support / np.where(own > 0, own, 1))[rows.codes]
    return replace(rows, weights=factors if rows.weights is None else factors * rows.weights)


def fixed_rules(kind: str, goal: Goal, support: Array) -> dict[str, Rule]:
    """The rules that need no tuning."""
    if kind == "marker":
        return {}
    rules = {"argmax": Rule.argmax(goal.labels, kind)}
    if (costs := bayes_costs(goal, support)) is not None:
        rules["bayes"] = Rule.of_risk(goal.labels, kind, Risk.plain(costs))
    return rules


class Tuner:
    def __init__(self, family: str, kind: str, goal: Goal, rows: Rows, seed: int) -> None:
        self.family, self._rows, risk = family, merged(rows), None
        support = count_support(self._rows, len(goal.labels))
        fixed = fixed_rules(kind, goal, support)
        self._fixed = [] if kind == "marker" else [fixed["argmax"]]
        if family != "weights":
            plain = fixed["bayes"].risk
            assert plain is not None
            risk = calibrated_risk(kind, self._rows, plain.costs)
            argmax = Rule.of_risk(goal.labels, kind, Risk.plain(-np.eye(len(support))))
            self._fixed = [argmax, fixed["bayes"]]
        self.search = Search(Problem(goal.labels, kind, self._rows, risk), seed)

    def improve(self, goal: Goal, budget: Budget) -> None:
        if self.family != "calibrated":
            self.search.improve(goal, budget)

    def finalists(self, goal: Goal) -> list[Rule]:
        """In order of preference among equals. The cell's middle may fail by rounding."""
        search = self.search
        best, _ = search.best(goal)
        points = [search.problem.plain] if search.problem.risk else []
        points += [] if self.family == "calibrated" else [search.centred(best), best]
        tuned = [search.problem.rule(point) for point in points]
        return (
            [*tuned[:1], *self._fixed, *tuned[1:]] if search.problem.risk else self._fixed + tuned
        )

    def winner(self, goal: Goal) -> tuple[Rule, Standing]:
        return first_best(goal, self.finalists(goal), self._rows)


def first_best(goal: Goal, rules: Sequence[Rule], rows: Rows) -> tuple[Rule, Standing]:
    counts = count_rules(rows, rules)
    index, standing = best_of(goal, counts, counts[..., 0].sum(axis=1))
    return rules[index], standing
