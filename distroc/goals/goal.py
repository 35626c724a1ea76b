"""`Goal`: what makes one operating point better than another."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from distroc.data.labels import DecisionSpace, Label, LabelIndex, Labels, as_actions, as_numbers
from distroc.data.scored_rows import ScoredRows
from distroc.errors import Arg, InputError, LimitError, Term, listing, suggestion, warn
from distroc.goals.conditions import Scenario, as_costs, as_priors, as_scenarios, filled_priors
from distroc.goals.confusion import Boxes, Confusions, Population, support_of, table_of
from distroc.goals.constraints import Constraint, is_cost, parse_constraints, parse_measure
from distroc.goals.keywords import KEYWORDS
from distroc.goals.measures import MEASURES, BalancedAccuracy
from distroc.goals.objectives import TOLERANCE, Cost, Objective, UserFunction
from distroc.goals.segments import InSegment, members_of
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_TABLE_CELLS

FEW_ROWS = 10  # a segment with fewer cannot be judged well
_MOST_LINES = 4
_BEYOND_SURFACES = ("abstain", "actions", "amount_costs")


class Rank(NamedTuple):
    """A rule's standing. The better rule misses the constraints by less, or else loses less."""

    miss: float
    loss: float

    def beats(self, other: "Rank") -> bool:
        if abs(self.miss - other.miss) > TOLERANCE * other.miss:
            return self.miss < other.miss
        return self.loss + _rounding(self.loss) < other.loss


def _rounding(loss: float) -> float:
    """Return how much a loss may be off by rounding. That is finite even if the loss is not."""
    return TOLERANCE * min(abs(loss), 1e300)


def first_best(misses: Floats, losses: Floats) -> tuple[int, Rank]:
    """Return the index and the rank of the first of the best points."""
    is_nearest = misses <= misses.min() * (1 + TOLERANCE)
    least = losses[is_nearest].min()
    is_best = is_nearest & (losses <= least + _rounding(least))
    best = int(is_best.argmax())
    return best, Rank(float(misses[best]), float(losses[best]))


@dataclass(frozen=True)
class Goal:
    """The best value of an objective, under constraints."""

    space: DecisionSpace
    objective: Objective
    priors: Floats | None
    constraints: tuple[Constraint, ...]

    @classmethod
    def parse(
        cls, labels: Labels, keywords: Mapping[str, Any], segments: Labels | None = None
    ) -> "Goal":
        """Check the keywords that users give.

        `segments` is `None` for a surface, which cannot judge further actions or amounts.
        """
        for keyword in keywords:
            if keyword not in KEYWORDS:
                raise InputError(
                    f"{keyword}= is no part of a goal. {suggestion(keyword, KEYWORDS)}"
                )
        space = _as_space(labels, keywords, segments)
        priors = as_priors(keywords.get("priors"), LabelIndex(labels))
        cost = _as_cost(space, priors, keywords)
        constraints = _as_constraints(keywords.get("constraints"), space, cost)
        objective = _as_objective(keywords.get("metric"), space, cost)
        goal = cls(space, objective, priors, constraints)
        if cost is not None and goal.cost is None:
            raise InputError(
                "a goal has costs or a metric, not both. Put one of them in constraints, like "
                "'accuracy >= 0.9' or 'cost <= 0.5'."
            )
        return goal

    @classmethod
    def of(cls, rows: ScoredRows, keywords: Mapping[str, Any]) -> "Goal":
        """Check the keywords of a goal for these rows."""
        goal = cls.parse(rows.labels, keywords, rows.segments)
        goal.check_order(is_stated=rows.has_stated_order)
        if goal.space.has_amounts and "amount" not in rows.further:
            raise InputError(
                "the goal's costs depend on each row's amount. Give the scores ", Arg("amount"), "."
            )
        return goal

    def keywords(self) -> dict[str, Any]:
        """Return the arguments that give this goal again, as plain lists and text."""
        keywords = self._cost_keywords()
        keywords["priors"] = _as_list(self.priors)
        if isinstance(self.objective, UserFunction):
            keywords["metric"] = self.objective.function or self.objective
        elif not isinstance(self.objective, Cost):
            keywords["metric"] = self.name
        if self.constraints:
            keywords["constraints"] = self.written_constraints
        *first_actions, last_action = self.space.actions
        if tuple(first_actions) == self.labels and not isinstance(last_action, bool):
            keywords["abstain"] = last_action
        elif not self.space.is_square:
            keywords["actions"] = list(self.space.actions)
        return {name: keywords[name] for name in KEYWORDS if keywords.get(name) is not None}

    def _cost_keywords(self) -> dict[str, Any]:
        if self.cost is None:
            return {}
        first, *others = self.cost.listed
        has_own_priors = _as_list(first.priors) != _as_list(self.priors)
        if not (others or has_own_priors or first.is_worst_case_only):
            return {"costs": first.costs.tolist(), "amount_costs": _as_list(first.amount_costs)}
        return {"scenarios": [scenario.keywords() for scenario in self.cost.listed]}

    @property
    def written_constraints(self) -> list[str]:
        """The constraints as users write them, with one text for all of "in each segment"."""
        return list(dict.fromkeys(constraint.written for constraint in self.constraints))

    @property
    def cost(self) -> Cost | None:
        """The cost that is the objective, or that a constraint limits."""
        for measure in self.measures:
            if isinstance(measure.pooled, Cost):
                return measure.pooled
        return None

    @property
    def members(self) -> list[InSegment]:
        """All measures within single segments that the goal looks at."""
        return [member for measure in self.measures for member in members_of(measure)]

    @property
    def needs_segments(self) -> bool:
        return any(members_of(measure) for measure in self.measures)

    @property
    def labels(self) -> Labels:
        return self.space.classes

    @property
    def name(self) -> str:
        return self.objective.text

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        """The objective's scenarios that can be the worst; none if it is a metric."""
        return self.objective.scenarios if isinstance(self.objective, Cost) else ()

    @property
    def measures(self) -> list[Objective]:
        """The objective, and then each constraint's measure."""
        return [self.objective, *(constraint.measure for constraint in self.constraints)]

    def with_objective(self, objective: Objective) -> "Goal":
        """Return the goal of another objective, without constraints and at the same priors."""
        return replace(self, objective=objective, constraints=())

    def with_priors(self, priors: Floats | None) -> "Goal":
        """Return the same goal at other shares of the classes, in every scenario."""
        keywords: dict[str, Any] = self.keywords() | {"priors": priors}
        for scenario in keywords.get("scenarios", ()):
            del scenario["priors"]
        return Goal.parse(self.labels, keywords, self.space.segments)

    def check_order(self, *, is_stated: bool) -> None:
        """Refuse a measure of ordered grades, unless the labels are surely in the grades' order."""
        ordered = [measure.pooled.text for measure in self.measures if measure.pooled.needs_order]
        if not ordered or len(self.labels) < 3:
            return
        numbers = as_numbers(self.labels)
        if numbers is None and not is_stated:
            raise InputError(
                f"{ordered[0]} needs the order of the grades, and {listing(self.labels)} may be "
                "in any order. List them from lowest to highest in the scores' ",
                Arg("labels"),
                ", and let the score columns follow that list or bear the grades' names. For a "
                "scikit-learn model, which sorts its classes, code the grades as numbers.",
            )
        if numbers is not None and sorted(numbers) not in (numbers, numbers[::-1]):
            raise InputError(
                f"{ordered[0]} takes the labels as ordered, but {listing(self.labels)} are numbers "
                "out of order. List them from lowest to highest in the scores' ",
                Arg("labels"),
                ", and let the score columns follow that list or bear the grades' names.",
            )

    def check_priors(self, support: Array) -> None:
        """Refuse priors that give a share to a class without rows. `support` has the shape (C,)."""
        all_priors = [self.priors]
        if self.cost is not None:
            all_priors += [scenario.priors for scenario in self.cost.scenarios]
        for priors in all_priors:
            if priors is None:
                continue
            unknown = self._labels_where((filled_priors(priors, support) > 0) & (support == 0))
            if unknown:
                raise InputError(
                    f"priors gives a share to {listing(unknown)}, but no row tells how that class "
                    "is predicted. Give it the prior 0, or add rows."
                )

    def check(self, support: Array) -> None:
        """Refuse a goal that these rows cannot judge. `support` has the shape (C,)."""
        self.check_priors(support)
        for measure in self.measures:
            needed = measure.pooled.class_needed
            if needed is not None and support[needed] == 0:
                raise InputError(
                    f"{measure.text} is undefined, because no row has the class "
                    f"{self.labels[needed]!r}. Add such rows, or use another measure."
                )

    def check_averages(self, support: Array) -> None:
        """Refuse an average over the classes in a slice with one, where any rule may be perfect."""
        averages = [measure.text for measure in self.measures if measure.averages]
        if averages and np.count_nonzero(support) < 2:
            raise InputError(f"{averages[0]} needs rows of two or more classes.")

    def check_segments(self, support: Array, *, may_be_empty: bool = False) -> None:
        """Refuse segments that cannot be judged, and warn of those that barely can.

        `support` has the shape (S, C).
        """
        population = Population.of(support, self.priors)
        n_rows = {member.text: member.n_rows(population) for member in self.members}
        empty = [text for text in n_rows if n_rows[text] == 0]
        if empty and not may_be_empty:
            raise InputError(
                f"there are no rows to judge {listing(empty, 4)}. Merge such a segment with "
                "another, or write a constraint for each of the others."
            )
        small = [text for text in n_rows if n_rows[text] < FEW_ROWS]
        if small:
            warn(f"fewer than {FEW_ROWS} rows are too few to judge {listing(small, 4)}.")

    def warn_of_absent_classes(self, support: Array) -> None:
        """Say which classes an average over classes leaves out."""
        absent = self._labels_where(support == 0)
        averages = [measure.text for measure in self.measures if measure.averages]
        if absent and averages:
            warn(f"{averages[0]} leaves out {listing(absent)}, for which there are no rows.")

    def _labels_where(self, mask: Array) -> list[Label]:
        return [self.labels[true] for true in np.flatnonzero(mask)]

    def confusions(self, tables: Array, support: Array | None = None) -> Confusions:
        """Prepare tables of shape (P, S, C, A, M) to be measured, at the goal's priors.

        Without `support`, the first table tells the classes' sizes.
        """
        if support is None:
            support = support_of(tables[..., 0])
        return Confusions(self.space, tables, Population.of(support, self.priors))

    def confusion(self, table: Array) -> Confusions:
        """Prepare one table to be measured."""
        return self.confusions(table[..., None])

    def value(self, table: Array) -> float:
        """Return the objective's value for one table."""
        return float(self.objective(self.confusion(table))[0])

    def losses(self, confusions: Confusions) -> Floats:
        """Return the values, turned so that lower is better and an undefined one is worst."""
        values = self.objective(confusions)
        return np.where(np.isnan(values), np.inf, self.objective.sign * values)

    def misses(self, confusions: Confusions) -> Floats:
        """Return how far each rule is from meeting all constraints, which is 0 where it does."""
        misses = np.zeros(confusions.n_rules)
        for constraint in self.constraints:
            misses += constraint.miss(constraint.measure(confusions))
        return misses

    def best_of(self, tables: Array, support: Array | None = None) -> tuple[int, Rank]:
        """Return the index and the rank of the first of the best tables."""
        confusions = self.confusions(tables, support)
        return first_best(self.misses(confusions), self.losses(confusions))

    def describe_constraints(self, table: Array) -> list[str]:
        """Say in a few lines how one table does. Of many constraints, name the worst misses."""
        confusion = self.confusion(table)
        lines = []
        misses = []
        for constraint in self.constraints:
            value = constraint.measure(confusion)
            miss = constraint.miss(value)[0]
            misses.append(miss)
            lines.append(
                f"  {constraint.measure.text} = {value[0]:.6g}, which "
                f"{'misses' if miss else 'meets'} {constraint.operator} {constraint.limit!r}"
            )
        if len(lines) > _MOST_LINES:
            worst_first = np.argsort(-np.array(misses), kind="stable")
            lines = [lines[index] for index in worst_first if misses[index]]
        if len(lines) > _MOST_LINES:
            n_shown = _MOST_LINES - 1
            lines = [*lines[:n_shown], f"  and it misses {len(lines) - n_shown:,} more"]
        return lines

    def bounds(self, low: Array, high: Array, support: Array) -> tuple[Floats, Floats]:
        """Bound `misses` and `losses` from below, for counts between two of shape (C, A, M)."""
        boxes = Boxes(
            self.confusions(table_of(low), support), self.confusions(table_of(high), support)
        )
        misses = np.zeros(boxes.low.n_rules)
        for constraint in self.constraints:
            misses += constraint.least_miss(*constraint.measure.bounds(boxes))
        return misses, self.objective.least_loss(boxes)

    def loss_forms(self, support: Array) -> list[Floats]:
        """List the linear forms whose greatest is the loss; none if it is not linear."""
        if not self.objective.is_linear:
            return []
        ratios = self.objective.ratios(Population.of(support, self.priors))
        return [self.objective.sign * ratio.numerator for ratio in ratios]

    def constraint_forms(self, support: Array) -> list[Sequence[Floats]]:
        """List for each constraint the linear forms that are at most 0 where it holds."""
        population = Population.of(support, self.priors)
        return [constraint.forms(population) for constraint in self.constraints]

    def bayes_costs(self, support: Array) -> Floats | None:
        """Return the costs for the goal's Bayes rule, priors included; `None` if it has none.

        They have the shape (C, A), or (2, 1, C, A) with amounts. Scenarios are averaged.
        """
        if len(self.scenarios) == 1:
            scenario = self.scenarios[0]
            if scenario.amount_costs is not None:
                weights = Population.of(support, scenario.priors).row_weight[:, None]
                return np.array([[scenario.costs * weights], [scenario.amount_costs * weights]])
            if scenario.priors is None:
                return scenario.costs
        if not self.scenarios and len(self.objective.parts(support)) > 1:
            return None
        forms = self.loss_forms(support)
        if not forms:
            return None
        return np.asarray(np.mean(forms, axis=0) * support.sum())


def _as_space(
    labels: Labels, keywords: Mapping[str, Any], segments: Labels | None
) -> DecisionSpace:
    given = [name for name in _BEYOND_SURFACES if keywords.get(name) is not None]
    actions = labels
    if given:
        actions = as_actions(labels, keywords.get("actions"), keywords.get("abstain"))
    space = DecisionSpace(labels, actions, segments or (), has_amounts="amount_costs" in given)
    if segments is None and (space.has_amounts or not space.is_square):
        raise InputError(
            "a surface counts only rows by their true and predicted classes. For a goal with ",
            Arg(given[-1]),
            ", use ",
            Term("optimize", "distroc tune"),
            ".",
        )
    n_cells = math.prod(space.shape)
    if (space.segments or space.has_amounts) and n_cells > MAX_TABLE_CELLS:
        factors = "segments × classes × actions"
        if space.has_amounts:
            factors += " × 4, for amounts,"
        raise LimitError(
            f"{factors} is {n_cells:,}, and the limit is {MAX_TABLE_CELLS:,}. Merge some segments."
        )
    return space


def _as_cost(
    space: DecisionSpace, priors: Floats | None, keywords: Mapping[str, Any]
) -> Cost | None:
    abstain = keywords.get("abstain")
    costs = None
    if keywords.get("costs") is not None:
        costs = as_costs(keywords["costs"], space, abstain)
    amount_costs = None
    if space.has_amounts:
        amount_costs = as_costs(keywords["amount_costs"], space, abstain, "amount_costs")

    if keywords.get("scenarios") is not None:
        if space.has_amounts:
            raise InputError(Arg("amount_costs"), " goes with one table of costs, not scenarios.")
        return Cost(as_scenarios(keywords["scenarios"], costs, priors, space, abstain))
    if costs is None:
        if amount_costs is None:
            return None
        costs = np.zeros_like(amount_costs)
    return Cost((Scenario(costs, priors, amount_costs),))


def _as_constraints(texts: Any, space: DecisionSpace, cost: Cost | None) -> tuple[Constraint, ...]:
    if texts is None:
        return ()
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    constraints: list[Constraint] = []
    for text in texts:
        constraints += parse_constraints(text, space, cost)
    return tuple(constraints)


def _as_objective(metric: Any, space: DecisionSpace, cost: Cost | None) -> Objective:
    if metric is None:
        if cost is not None:
            return cost
        if not space.is_square:
            raise InputError(
                "a goal with further actions needs ", Arg("costs"), " or ", Arg("metric"), "."
            )
        return BalancedAccuracy(space)
    if isinstance(metric, UserFunction):
        return metric
    if callable(metric):
        _check_function(metric)
        return UserFunction(str(getattr(metric, "__name__", "metric")), metric)
    if cost is not None and is_cost(metric):
        return cost
    return parse_measure(str(metric), space)


def _check_function(metric: Callable[..., Any]) -> None:
    """Refuse a function that takes other arguments, as scikit-learn's metrics do."""
    try:
        signature(metric).bind("counts")
    except ValueError:  # a compiled function need not show its signature
        pass
    except TypeError:
        raise InputError(
            Arg("metric"),
            f"{getattr(metric, '__name__', metric)} must take one argument: confusion matrices of "
            "the shape (M, C, C). In place of a scikit-learn metric or scorer, give a measure's "
            f"name. {suggestion(getattr(metric, '__name__', ''), MEASURES)}",
        ) from None


def _as_list(numbers: Floats | None) -> list[Any] | None:
    return None if numbers is None else list(numbers.tolist())
