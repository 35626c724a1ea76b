"""Tunes one family of rules on rows that are in memory."""

import numpy as np

from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError, check_choice
from distroc.goals.goal import Goal, Rank, best_of
from distroc.kernels.arrays import Array
from distroc.rules.base import Rule, count_rules
from distroc.rules.calibrators import calibrated_risk
from distroc.rules.expected_cost import Risk, bayes_costs
from distroc.tuning.search.local import Search
from distroc.tuning.search.problem import Budget, Problem, merged

RULES = ("auto", "weights", "risk", "calibrated")


def families_of(kind: str, goal: Goal) -> list[str]:
    """Those that suit a goal, simplest first."""
    if kind == "marker" or not goal.scenarios:
        return ["weights"]
    return ["weights", "risk"] if goal.constraints else ["calibrated", "weights", "risk"]


def check_family(rule: str, kind: str, goal: Goal) -> None:
    check_choice("rule", rule, RULES)
    if rule not in ("auto", *families_of(kind, goal)):
        need = "a goal without constraints" if goal.scenarios else "costs"
        need = "scores for each class, not a marker" if kind == "marker" else need
        raise InputError(Arg("rule", rule), f" needs {need}. Use ", Arg("rule", "auto"), ".")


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
        tuned = []
        if self.family != "calibrated":
            best, _ = search.best(goal)
            tuned = [search.problem.rule(point) for point in (search.centred(best), best)]
        untuned = [search.problem.rule(search.problem.plain)] if search.problem.risk else []
        return untuned + self._fixed + tuned

    def winner(self, goal: Goal) -> tuple[Rule, Rank]:
        rules = self.finalists(goal)
        index, standing = best_of(goal, count_rules(self._rows, rules))
        return rules[index], standing
