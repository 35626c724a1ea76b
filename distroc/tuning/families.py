"""The families of rules that can be tuned, on rows that are in memory."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError, check_choice
from distroc.goals.goal import Goal, Rank
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.calibration import fit_temperature
from distroc.tuning.search.local import Search
from distroc.tuning.search.problem import Budget, Problem, merged

FAMILIES: dict[str, type["Family"]] = {}


class Family(ABC):
    """Tunes the last stage of a rule. A subclass with a `name` can be asked for, or chosen."""

    name: ClassVar[str]
    title: ClassVar[str]
    is_provable: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.name] = cls

    def __init__(self, kind: ScoreKind, goal: Goal, rows: Rows, seed: int) -> None:
        self._rows = merged(rows)
        start, self._untuned = self.first_rules(kind, goal, self._rows)
        self.search = Search(Problem(start, self._rows), seed)

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        """What it needs and does not have, if anything."""
        return None

    @abstractmethod
    def first_rules(self, kind: ScoreKind, goal: Goal, rows: Rows) -> tuple[Rule, list[Rule]]:
        """The rule whose parameters are tuned, and those that are preferred if as good."""

    def improve(self, goal: Goal, budget: Budget) -> None:
        self.search.improve(goal, budget)

    def finalists(self, goal: Goal) -> list[Rule]:
        """In order of preference among equals. The cell's middle may fail by rounding."""
        best, _ = self.search.best(goal)
        return [*self._untuned, *map(self.search.problem.rule, (self.search.centred(best), best))]

    def winner(self, goal: Goal) -> tuple[Rule, Rank]:
        rules = self.finalists(goal)
        index, rank = goal.best_of(count_rules(self._rows, rules))
        return rules[index], rank


class Calibrated(Family):
    name, title = "calibrated", "calibrated Bayes"

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        return Risk.lacks(kind, goal) or ("a goal without constraints" * bool(goal.constraints))

    def first_rules(self, kind: ScoreKind, goal: Goal, rows: Rows) -> tuple[Rule, list[Rule]]:
        space, costs = goal.space, goal.bayes_costs(count_support(rows, len(goal.labels)))
        assert costs is not None
        rule = Rule.least_cost(space, kind, costs, fit_temperature(kind, rows))
        plain = (-np.eye(len(costs)), costs)
        return rule, [rule, *(Rule.least_cost(space, kind, table) for table in plain)]

    def improve(self, goal: Goal, budget: Budget) -> None:
        pass

    def finalists(self, goal: Goal) -> list[Rule]:
        return list(self._untuned)


class Weights(Family):
    name, title, is_provable = "weights", "tuned weights", True

    def first_rules(self, kind: ScoreKind, goal: Goal, rows: Rows) -> tuple[Rule, list[Rule]]:
        rule = Rule.weighted(goal.space, kind, kind.plain(kind.n_parameters(len(goal.labels))))
        return rule, [rule] * kind.has_columns


class Risk(Family):
    name, title = "risk", "tuned risk"
    first_rules = Calibrated.first_rules

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not kind.has_columns:
            return "scores for each class, not a marker"
        return None if goal.scenarios else "costs"


def families_for(kind: ScoreKind, goal: Goal) -> list[str]:
    """Those that suit a goal, simplest first."""
    return [name for name, family in FAMILIES.items() if not family.lacks(kind, goal)]


def check_family(rule: str, kind: ScoreKind, goal: Goal) -> None:
    check_choice("rule", rule, ["auto", *FAMILIES])
    if rule != "auto" and (need := FAMILIES[rule].lacks(kind, goal)):
        raise InputError(Arg("rule", rule), f" needs {need}. Use ", Arg("rule", "auto"), ".")


def fixed_rules(kind: ScoreKind, goal: Goal, support: Array) -> dict[str, Rule]:
    """The rules that need no tuning."""
    if not kind.has_columns:
        return {}
    rules = {"argmax": Rule.argmax(goal.space, kind)}
    if (costs := goal.bayes_costs(support)) is not None:
        rules["bayes"] = Rule.least_cost(goal.space, kind, costs)
    return rules


def title_of(name: str, kind: ScoreKind) -> str:
    """A family's or a fixed rule's name, for people."""
    if not kind.has_columns:
        return "tuned thresholds"
    return {"argmax": "plain argmax", "bayes": "the Bayes rule"}.get(name) or FAMILIES[name].title
