"""The families of rules that can be tuned, on rows that are in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError, Message, check_choice
from distroc.goals.confusion import Population
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Cost
from distroc.goals.segments import Gap, members_of
from distroc.kernels.arrays import Array, Floats
from distroc.rules.rule import Rule, count_rules, has_argmax
from distroc.rules.stages import Temperature
from distroc.tuning.prices import Priced, Pricing
from distroc.tuning.recipe import Recipe, Setup
from distroc.tuning.search.local import Search
from distroc.tuning.search.problem import Budget, Problem

FAMILIES: dict[str, type["Family"]] = {}
MAX_PRICED_CELLS = 2**25  # prices × classes × actions
_PUSHES = 1.25 ** np.arange(-24, 30)
_BETWEEN = np.arange(1, 4) / 3


class Family(ABC):
    """A subclass with a `name` can be asked for, or chosen."""

    name: ClassVar[str]
    title: ClassVar[str]
    is_provable: ClassVar[bool] = False
    can_use_segment: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.name] = cls

    def __init__(self, setup: Setup, start: Rule | None = None) -> None:
        """`start` is a rule that it found on other rows."""
        self.setup, self.kind, self.space = setup, setup.recipe.kind, setup.recipe.goal.space

    @classmethod
    @abstractmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        """What it needs and does not have, if anything."""

    @abstractmethod
    def improve(self, goal: Goal, budget: Budget) -> None: ...

    @abstractmethod
    def finalists(self, goal: Goal) -> list[Rule]:
        """In order of preference among equals."""

    @abstractmethod
    def path(self, goals: Sequence[Goal], places: Sequence[int], budget: Budget) -> list[Rule]:
        """The best rules for ever stricter goals as far as there are any, with some between.

        Then come rules that go ever further to meet the constraints at `places`.
        """

    def fits_counts(self, goal: Goal) -> bool:
        """Whether the rule depends on the very rows, so that more rows would give a better one."""
        return True

    def winner(self, goal: Goal) -> tuple[Rule, Rank]:
        rules = self.finalists(goal)
        index, rank = goal.best_of(count_rules(self.setup.rows, rules))
        return rules[index], rank

    def shifted(self, offsets: Floats) -> Rule:
        """Argmax of the log scores plus offsets, in this family's form."""
        costs = -self.space.is_hit.astype(float)
        return Rule.least_cost(self.space, self.kind, costs, Temperature(1.0, offsets))

    def _uncalibrated(self, goal: Goal) -> list[Rule]:
        """Plain argmax and the Bayes rule, in the form of a risk rule."""
        tables = [-self.space.is_hit.astype(float)] * has_argmax(self.space, self.kind)
        costs = goal.bayes_costs(count_support(self.setup.rows, len(goal.labels)))
        tables += [] if costs is None else [costs]
        return [Rule.least_cost(self.space, self.kind, table) for table in tables]


class Calibrated(Family):
    name, title, can_use_segment = "calibrated", "calibrated Bayes", True

    def __init__(self, setup: Setup, start: Rule | None = None) -> None:
        super().__init__(setup)
        recipe = setup.recipe
        self._pricing = Pricing(recipe.goal, setup.rows, setup.chances(), recipe.use_segment)

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not kind.has_columns:
            return "scores for each class, not a marker"
        ones = np.ones(len(goal.labels))
        population, n_prices = Population.of(ones, None), 0
        worst_ways = [True] + [own.binds_each_part for own in goal.constraints]
        for measure, binds_all in zip(goal.measures, worst_ways, strict=True):
            parts = measure.pooled.parts(ones)
            if not parts[0].ratios(population):
                return f"measures that are sums of counts or ratios of such, unlike {measure.text}"
            if parts[1:] and (isinstance(measure, Gap) or not binds_all):
                return f"another limit on {measure.text}, which is the worst of several values"
            n_prices += len(parts) * (len(members_of(measure)) or 1)
        if n_prices * goal.space.is_hit.size > MAX_PRICED_CELLS:
            return f"constraints × classes × actions of at most {MAX_PRICED_CELLS:,}"
        return None

    def fits_counts(self, goal: Goal) -> bool:
        objective = goal.objective
        parts = objective.parts(np.ones(len(goal.labels)))
        return bool(goal.constraints or parts[1:] or not objective.is_linear)

    def improve(self, goal: Goal, budget: Budget) -> None:
        self._found = self._pricing.solve(goal, budget)

    def _rule(self, found: Priced, rule: Rule | None = None) -> Rule:
        texts = map(str, self.setup.recipe.goal.constraints)
        prices = dict(zip(texts, found.prices.tolist(), strict=True))
        return replace(rule or self.setup.least_cost(found.costs), prices=prices)

    def finalists(self, goal: Goal) -> list[Rule]:
        plain = [*self._uncalibrated(goal), *self._by_top_score(goal)]
        return [self._rule(self._found, rule) for rule in (None, *plain)]

    def _by_top_score(self, goal: Goal) -> list[Rule]:
        """Argmax, but the last action that is no class wherever the top score is low."""
        others = np.flatnonzero(~self.space.is_class)
        if not (others.size and has_argmax(self.space, self.kind)):
            return []
        rule, rows = Rule.argmax(self.space, self.kind), self.setup.rows
        tops, own = np.unique(rule.merits(rows).max(axis=1)), np.eye(len(self.space.actions))
        cuts = np.concatenate([[0], tops[:-1] / 2 + tops[1:] / 2, [2]])
        while True:  # coarse to fine
            tried = np.unique(np.linspace(0, len(cuts) - 1, 12).astype(int))
            rules = [rule.with_parameters(cut * own[others[-1]]) for cut in cuts[tried]]
            best, _ = goal.best_of(count_rules(rows, rules))
            if len(tried) == len(cuts):
                return [rules[best]]
            cuts = cuts[tried[max(best - 1, 0)] : tried[min(best + 1, len(tried) - 1)] + 1]

    def path(self, goals: Sequence[Goal], places: Sequence[int], budget: Budget) -> list[Rule]:
        found: list[Priced] = []
        for goal in goals:
            own = self._pricing.solve(goal, budget)
            if own.rank.miss and found:
                self._pricing.solve(goals[len(found) - 1], budget)
                break
            found.append(own)
        path = found[:1]
        for one, other in pairwise(found):
            if np.array_equal(one.costs, other.costs):
                continue
            scale = np.ptp(one.costs) / (np.ptp(other.costs) or 1)
            for share in _BETWEEN:
                costs = (1 - share) * one.costs + share * scale * other.costs
                prices = (1 - share) * one.prices + share * other.prices
                path.append(replace(other, costs=costs, prices=prices))
        steps = np.append(_PUSHES[4::2], [1e4, 1e6, 1e12])
        return list(map(self._rule, path + self._pricing.pushed(found[-1], places, steps)))


class Weights(Family):
    name, title, is_provable = "weights", "tuned weights", True

    def __init__(self, setup: Setup, start: Rule | None = None) -> None:
        super().__init__(setup)
        first, self._untuned = self._first_rules(setup.recipe.goal)
        self.search = Search(Problem(first, setup.rows), setup.recipe.seed)
        if start and self.kind.has_columns:
            self.search.add(start.choice.kind.offsets(start.choice.parameters))

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not goal.space.is_square:
            return "the classes as its actions"
        if goal.space.has_amounts or goal.needs_segments:
            return "a goal without amounts or segments"
        if any(isinstance(own.measure, Cost) for own in goal.constraints):
            return "a goal without a limit on the cost"
        return None

    def _first_rules(self, goal: Goal) -> tuple[Rule, list[Rule]]:
        """The rule whose parameters are tuned, and those that are preferred if as good."""
        plain = self.kind.plain(self.kind.n_parameters(len(goal.labels)))
        rule = Rule.weighted(self.space, self.kind, plain)
        return rule, [rule] * self.kind.has_columns

    def shifted(self, offsets: Floats) -> Rule:
        return self.search.problem.rule(offsets)

    def improve(self, goal: Goal, budget: Budget) -> None:
        self.search.improve(goal, budget)

    def finalists(self, goal: Goal) -> list[Rule]:
        """The cell's middle may fail by rounding."""
        best, _ = self.search.best(goal)
        return [*self._untuned, *map(self.search.problem.rule, (self.search.centred(best), best))]

    def path(self, goals: Sequence[Goal], places: Sequence[int], budget: Budget) -> list[Rule]:
        search, problem, found = self.search, self.search.problem, list[Floats]()
        for goal in goals:
            before, (miss, _) = search.best(goal)
            if miss or not found or not np.array_equal(before, found[-1]):
                self.improve(goal, budget)
            best, (miss, _) = search.best(goal)
            if miss and found:
                break
            found.append(best)
        ends = [search.centred(point) for point in {p.tobytes(): p for p in found}.values()]
        points = ends[:1] + [a + share * (b - a) for a, b in pairwise(ends) for share in _BETWEEN]
        # Towards the actions that can fail none of the constraints.
        population, push = Population.of(problem.support, None), np.zeros(len(problem.support))
        for own in (goals[0].constraints[at] for at in places):
            for form in replace(own, limit=float(own.is_floor)).forms(population):
                push += ~(form > 0).any(axis=0)
        if np.ptp(push):
            widest, steps = problem.widest_push(), problem.scale * _PUSHES
            push = (push - push.min()) / np.ptp(push)
            points += [ends[-1] + step * push for step in (*steps[steps < widest], widest)]
        return list(map(problem.rule, points))


class Risk(Weights):
    name, title, is_provable = "risk", "tuned risk", False
    shifted = Family.shifted

    @classmethod
    def lacks(cls, kind: ScoreKind, goal: Goal) -> str | None:
        if not kind.has_columns:
            return "scores for each class, not a marker"
        return super().lacks(kind, goal) if goal.scenarios else "costs"

    def _first_rules(self, goal: Goal) -> tuple[Rule, list[Rule]]:
        costs = goal.bayes_costs(count_support(self.setup.rows, len(goal.labels)))
        rule = self.setup.least_cost(np.asarray(costs))
        return rule, [rule, *self._uncalibrated(goal)]


def _lack(name: str, recipe: Recipe) -> Message | None:
    if recipe.use_segment and not FAMILIES[name].can_use_segment:
        return Message(Arg("rule", name), " cannot use the segment")
    need = FAMILIES[name].lacks(recipe.kind, recipe.goal)
    return Message(Arg("rule", name), f" needs {need}") if need else None


def families_for(recipe: Recipe) -> list[str]:
    """Those that suit, simplest first."""
    return [name for name in FAMILIES if not _lack(name, recipe)]


def family_for(rule: str, recipe: Recipe) -> str:
    """Return the family that `rule=` asks for. `auto` is the first that suits the goal."""
    check_choice("rule", rule, ["auto", *FAMILIES])
    suited = families_for(recipe)
    if not suited:
        lacks = _lack("calibrated", recipe), ", and ", _lack("weights", recipe)
        raise InputError("no rule suits this goal: ", *lacks, ".")
    if rule == "auto":
        return suited[0]
    if rule not in suited:
        raise InputError(_lack(rule, recipe), ". Use ", Arg("rule", "auto"), ".")
    return rule


def fixed_rules(kind: ScoreKind, goal: Goal, support: Array) -> dict[str, Rule]:
    """The rules that need no tuning."""
    rules = {"argmax": Rule.argmax(goal.space, kind)} if has_argmax(goal.space, kind) else {}
    if kind.has_columns and (costs := goal.bayes_costs(support)) is not None:
        rules["bayes"] = Rule.least_cost(goal.space, kind, costs)
    return rules


def title_of(name: str, kind: ScoreKind) -> str:
    """A family's or a fixed rule's name, for people."""
    if not kind.has_columns:
        return "tuned thresholds"
    return {"argmax": "plain argmax", "bayes": "the Bayes rule"}.get(name) or FAMILIES[name].title
