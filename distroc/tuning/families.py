"""The families of rules that `rule=` can name, and how each is tuned on rows in memory."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError, Message, check_choice
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Cost, UserFunction
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_PRICED_CELLS
from distroc.rules.calibration import Calibration
from distroc.rules.rule import Rule, count_rules, has_argmax
from distroc.rules.stages import Temperature
from distroc.tuning.budget import Budget
from distroc.tuning.calibrated import (
    CalibratedRows,
    Solution,
    bayes_costs,
    chow_rule,
    expected_gain,
)
from distroc.tuning.linearise import MAX_FUNCTION_CELLS, can_linearise, include_absent_classes
from distroc.tuning.recipe import Recipe
from distroc.tuning.search.local import Search
from distroc.tuning.search.problem import Problem

FAMILIES: dict[str, type["Family"]] = {}
_CLEAR_GAIN = 2.0  # in standard errors
_LARGE_GAIN = 0.05  # of a metric's value
_PUSHES = 1.25 ** np.arange(-24, 30)
_PROBE_EFFORT = 0.01


class Family(ABC):
    """Tunes rules of one form on some rows. A subclass with a `name` is offered to `rule=`."""

    name: ClassVar[str]
    title: ClassVar[str]
    needs_calibration: ClassVar[bool] = True
    is_provable: ClassVar[bool] = False
    can_use_segment: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.name] = cls

    def __init__(
        self, recipe: Recipe, rows: Rows, calibration: Calibration | None, start: Rule | None = None
    ) -> None:
        """Prepare to tune on `recipe.tuning_rows`. `start` is a rule that was found earlier."""
        self.recipe = recipe
        self.rows = rows
        self.calibration = calibration
        self.kind = recipe.kind
        self.space = recipe.goal.space

    @classmethod
    def on(cls, recipe: Recipe, rows: Rows) -> Self:
        """Prepare to tune on any rows, and calibrate them if the family needs that."""
        rows = recipe.tuning_rows(rows)
        return cls(recipe, rows, recipe.calibrate(rows) if cls.needs_calibration else None)

    @classmethod
    @abstractmethod
    def unsupported_reason(cls, kind: ScoreKind, goal: Goal) -> str | None:
        """Say what the family needs and this goal lacks; or return `None` if it suits."""

    @abstractmethod
    def solve(self, goal: Goal, budget: Budget) -> Solution:
        """Search for the best parameters. The goal may have other limits than the recipe's."""

    @abstractmethod
    def rule_of(self, solution: Solution) -> Rule:
        """Build the rule that has these parameters."""

    @abstractmethod
    def tune(self, goal: Goal, budget: Budget) -> tuple[Rule, Rank]:
        """Return the best rule, which may be an untuned one, and its rank on these rows."""

    @abstractmethod
    def more_cautious(self, solution: Solution, failures: Floats) -> list[Solution]:
        """Return solutions that go ever further to avoid some cells, of shape (C, A)."""

    def depends_on_counts(self, goal: Goal) -> bool:
        """Tell whether the rule is fitted to the very counts, so that a sample is not enough."""
        return True

    def with_offsets(self, offsets: Floats) -> Rule:
        """Return argmax of the log scores plus offsets, in this family's form."""
        costs = -self.space.is_hit.astype(float)
        return Rule.least_cost(self.space, self.kind, costs, Temperature(1.0, offsets))

    def _best_of(self, goal: Goal, rules: list[Rule]) -> tuple[Rule, Rank]:
        index, rank = goal.best_of(count_rules(self.rows, rules))
        return rules[index], rank

    def _uncalibrated_rules(self, goal: Goal) -> list[Rule]:
        """Return plain argmax and the plain Bayes rule, both as rules of least expected cost."""
        tables = []
        if has_argmax(self.space, self.kind):
            tables.append(-self.space.is_hit.astype(float))
        support = count_support(self.rows, len(goal.labels))
        costs = goal.bayes_costs(support)
        if costs is not None:
            include_absent_classes(costs, goal, support)
            tables.append(costs)
        return [Rule.least_cost(self.space, self.kind, table) for table in tables]


class Calibrated(Family):
    """The action of least expected cost, under calibrated probabilities and priced constraints."""

    name = "calibrated"
    title = "calibrated Bayes"
    can_use_segment = True

    def __init__(
        self, recipe: Recipe, rows: Rows, calibration: Calibration | None, start: Rule | None = None
    ) -> None:
        super().__init__(recipe, rows, calibration)
        assert calibration is not None
        self._bayes_rule = calibration.bayes_rule
        proba = calibration.proba(rows)
        self._rows_with_proba = CalibratedRows.of(recipe.goal, rows, proba, recipe.use_segment)

    @classmethod
    def unsupported_reason(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not kind.has_columns:
            return "scores for each class, not a marker"
        if not can_linearise(goal):
            return f"at most {MAX_FUNCTION_CELLS:,} classes × actions for a function"
        support = np.ones(len(goal.labels))
        n_limits = sum(len(measure.pooled.parts(support)) for measure in goal.measures)
        if n_limits * goal.space.is_hit.size > MAX_PRICED_CELLS:
            return f"constraints × classes × actions of at most {MAX_PRICED_CELLS:,}"
        return None

    def depends_on_counts(self, goal: Goal) -> bool:
        return bool(goal.constraints) or self._rows_with_proba.judge_of(goal).proba is None

    def solve(self, goal: Goal, budget: Budget) -> Solution:
        return bayes_costs(goal, self._rows_with_proba, budget)

    def rule_of(self, solution: Solution) -> Rule:
        rule = self._bayes_rule(self.space, solution.parameters)
        # The goal that was solved may have had other limits, or fewer constraints.
        texts = map(str, self.recipe.goal.constraints)
        return replace(rule, prices=dict(zip(texts, solution.prices.tolist(), strict=False)))

    def tune(self, goal: Goal, budget: Budget) -> tuple[Rule, Rank]:
        tuned = self.rule_of(self.solve(goal, budget))
        untuned = [replace(rule, prices=tuned.prices) for rule in self._uncalibrated_rules(goal)]
        rule, rank = self._best_of(goal, [tuned, *untuned])
        simple = self._simple_rule(goal)
        if simple is None:
            return rule, rank

        # With few errors to learn from, a tuned rule is likelier to lose to a simple one than to
        # beat it. So it must promise a gain that these rows are enough to show. A large gain in a
        # metric is taken anyway, since it may rest on a class that will always have few rows.
        simple, simple_rank = self._best_of(goal, [replace(simple, prices=tuned.prices)])
        if not rank.beats(simple_rank):
            return simple, simple_rank
        gain, error = self.expected_gain(goal, rule, simple)
        is_large = not goal.objective.is_linear and gain > _LARGE_GAIN * abs(rank.loss)
        if simple_rank.miss or gain > _CLEAR_GAIN * error or is_large:
            return rule, rank
        return simple, simple_rank

    def expected_gain(self, goal: Goal, rule: Rule, baseline: Rule) -> tuple[float, float]:
        """Return the gain that the calibrated probabilities expect, and its standard error."""
        return expected_gain(
            goal, self._rows_with_proba, rule, baseline, self.recipe.weight_per_draw
        )

    def _simple_rule(self, goal: Goal) -> Rule | None:
        """Return the rule that one would write by hand, where it competes with the tuned one.

        That is to abstain on the least confident rows; or else argmax, for a metric such as F1.
        Other goals say themselves how to depart from argmax: by costs, amounts or segments.
        """
        sees_more = self.space.has_amounts or self.recipe.use_segment
        if sees_more or not has_argmax(self.space, self.kind):
            return None
        argmax = Rule.least_cost(self.space, self.kind, -self.space.is_hit.astype(float))
        if not self.space.is_class.all():
            chow = chow_rule(goal, self._rows_with_proba, argmax)
            if chow.choice.parameters.any():
                return chow
        return None if goal.objective.is_linear else argmax

    def with_offsets(self, offsets: Floats) -> Rule:
        return replace(super().with_offsets(offsets), prices={})

    def more_cautious(self, solution: Solution, failures: Floats) -> list[Solution]:
        push = np.zeros_like(solution.parameters)
        push[0] = failures * np.ptp(solution.parameters)
        steps = np.append(_PUSHES[::2], [1e4, 1e6, 1e12])
        return [replace(solution, parameters=solution.parameters + step * push) for step in steps]


class Weights(Family):
    """The class with the highest weighted score, or a marker's thresholds."""

    name = "weights"
    title = "tuned weights"
    needs_calibration = False
    is_provable = True

    def __init__(
        self, recipe: Recipe, rows: Rows, calibration: Calibration | None, start: Rule | None = None
    ) -> None:
        super().__init__(recipe, rows, calibration)
        self.search = Search(Problem(self._first_rule(), rows), recipe.seed)
        if start and self.kind.has_columns:
            self.search.add(start.choice.kind.offsets(start.choice.parameters))

    @classmethod
    def unsupported_reason(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not goal.space.is_square:
            return "the classes as its actions"
        if goal.space.has_amounts or goal.needs_segments:
            return "a goal without amounts or segments"
        if any(isinstance(constraint.measure, Cost) for constraint in goal.constraints):
            return "a goal without a limit on the cost"
        return None

    def solve(self, goal: Goal, budget: Budget) -> Solution:
        self.search.improve(goal, budget)
        offsets, rank = self.search.best(goal)
        return Solution(self.search.centred(offsets), rank, np.empty(0))

    def rule_of(self, solution: Solution) -> Rule:
        return self.search.problem.rule(solution.parameters)

    def with_offsets(self, offsets: Floats) -> Rule:
        return self.search.problem.rule(offsets)

    def tune(self, goal: Goal, budget: Budget) -> tuple[Rule, Rank]:
        self.search.improve(goal, budget)
        return self.best_found(goal)

    def best_found(self, goal: Goal) -> tuple[Rule, Rank]:
        """Return the best rule so far. Among equals, an untuned one comes first."""
        offsets, _ = self.search.best(goal)
        # The middle of the best cell is safest on new rows, but rounding may put it outside.
        tuned = map(self.search.problem.rule, (self.search.centred(offsets), offsets))
        return self._best_of(goal, [*self._untuned_rules(goal), *tuned])

    def more_cautious(self, solution: Solution, failures: Floats) -> list[Solution]:
        # Offsets can only favour the actions that fail the least.
        push = -failures.max(axis=0)
        if not np.ptp(push):
            return []
        push = (push - push.min()) / np.ptp(push)
        widest = self.search.problem.widest_push()
        steps = self.search.problem.scale * _PUSHES
        steps = np.append(steps[steps < widest], widest)
        return [replace(solution, parameters=solution.parameters + step * push) for step in steps]

    def _first_rule(self) -> Rule:
        """Return the rule whose last stage's parameters are tuned."""
        plain = self.kind.plain(self.kind.n_parameters(len(self.space.classes)))
        return Rule.weighted(self.space, self.kind, plain)

    def _untuned_rules(self, goal: Goal) -> list[Rule]:
        return [self.search.problem.start] if self.kind.has_columns else []


class Risk(Weights):
    """The class whose calibrated expected cost, less a tuned offset, is lowest."""

    name = "risk"
    title = "tuned risk"
    needs_calibration = True
    is_provable = False

    @classmethod
    def unsupported_reason(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not kind.has_columns:
            return "scores for each class, not a marker"
        return super().unsupported_reason(kind, goal) if goal.scenarios else "costs"

    def with_offsets(self, offsets: Floats) -> Rule:
        # These offsets go on the log scores, whereas the tuned ones go on the expected costs.
        return Family.with_offsets(self, offsets)

    def _first_rule(self) -> Rule:
        assert self.calibration is not None
        costs = self.recipe.goal.bayes_costs(count_support(self.rows, len(self.space.classes)))
        return self.calibration.bayes_rule(self.space, np.asarray(costs))

    def _untuned_rules(self, goal: Goal) -> list[Rule]:
        return [self.search.problem.start, *self._uncalibrated_rules(goal)]


def families_for(recipe: Recipe) -> list[str]:
    """Return the names of the families that suit the goal, the preferred one first."""
    return [name for name in FAMILIES if _objection(name, recipe) is None]


def family_for(rule: str, recipe: Recipe) -> type[Family]:
    """Return the family that `rule=` asks for. `auto` is the first that suits the goal."""
    check_choice("rule", rule, ["auto", *FAMILIES])
    suited = families_for(recipe)
    if not suited:
        objections = _objection("calibrated", recipe), ", and ", _objection("weights", recipe)
        raise InputError("no rule suits this goal: ", *objections, ".")
    if rule != "auto" and rule not in suited:
        raise InputError(_objection(rule, recipe), ". Use ", Arg("rule", "auto"), ".")
    return FAMILIES[suited[0] if rule == "auto" else rule]


def _objection(name: str, recipe: Recipe) -> Message | None:
    if recipe.use_segment and not FAMILIES[name].can_use_segment:
        return Message(Arg("rule", name), " cannot use the segment")
    reason = FAMILIES[name].unsupported_reason(recipe.kind, recipe.goal)
    return None if reason is None else Message(Arg("rule", name), f" needs {reason}")


def fallback(tuner: Family, goal: Goal, rule: Rule, rank: Rank, budget: Budget) -> Weights | None:
    """Return the search for weights, if it suits a goal that the calibrated rule did not serve.

    That is so if the rule misses a constraint, since only branch and bound can prove that no
    weights meet it. It is also so if the user's function turns out not to be smooth: that is, if
    some weights clearly do better in expectation, or gain more than fitting noise could.
    """
    is_function = isinstance(goal.objective, UserFunction)
    if not isinstance(tuner, Calibrated) or not (rank.miss or is_function):
        return None
    if "weights" not in families_for(tuner.recipe):
        return None
    weights_tuner = Weights(tuner.recipe, tuner.rows, None)
    if rank.miss:
        return weights_tuner
    other, other_rank = weights_tuner.tune(goal, budget.share(_PROBE_EFFORT))
    expected, error = tuner.expected_gain(goal, other, rule)
    # Each weight can fit a little of the labels' noise.
    explicable = (3 + np.sqrt(len(goal.labels))) * error
    is_better = expected > _CLEAR_GAIN * error or rank.loss - other_rank.loss > explicable
    return weights_tuner if is_better and not other_rank.miss else None


def fixed_rules(kind: ScoreKind, goal: Goal, support: Array) -> dict[str, Rule]:
    """Return the rules that need no tuning, by name."""
    rules = {}
    if has_argmax(goal.space, kind):
        rules["argmax"] = Rule.argmax(goal.space, kind)
    costs = goal.bayes_costs(support) if kind.has_columns else None
    if costs is not None:
        rules["bayes"] = Rule.least_cost(goal.space, kind, costs)
    return rules


def title_of(name: str, kind: ScoreKind) -> str:
    """Return a family's or a fixed rule's name, for people."""
    if not kind.has_columns:
        return "tuned thresholds"
    return {"argmax": "plain argmax", "bayes": "the Bayes rule"}.get(name) or FAMILIES[name].title
