"""`Goal`: what makes one operating point better than another."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex, Labels, as_actions
from distroc.data.scores import ScoredRows
from distroc.errors import Arg, InputError, LimitError, Term, listing, suggestion, warn
from distroc.goals.conditions import Scenario, as_costs, as_priors, as_scenarios
from distroc.goals.confusion import Boxes, Confusions, Population, support_of, table_of
from distroc.goals.constraints import Constraint, parse_constraints, parse_measure
from distroc.goals.keywords import KEYWORDS
from distroc.goals.measures import MEASURES
from distroc.goals.objectives import TOLERANCE, Cost, Objective, UserFunction
from distroc.goals.segments import members_of
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_TABLE_CELLS

FEW_ROWS = 10
_MOST_LINES = 4


class Rank(NamedTuple):
    """Of two points, the better misses the constraints by less, or else has the lower loss."""

    miss: float
    loss: float

    def beats(self, other: "Rank") -> bool:
        if abs(self.miss - other.miss) > TOLERANCE * other.miss:
            return self.miss < other.miss
        return self.loss + TOLERANCE * min(abs(self.loss), 1e300) < other.loss


def first_best(misses: Floats, losses: Floats) -> tuple[int, Rank]:
    """Return the index and the rank of the first of the best points."""
    is_nearest = misses <= misses.min() * (1 + TOLERANCE)
    least = losses[is_nearest].min()
    is_best = is_nearest & (losses <= least + TOLERANCE * min(abs(least), 1e300))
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
        """Without `segments`, not even an empty list of them, it is for a surface."""
        if unknown := [keyword for keyword in keywords if keyword not in KEYWORDS]:
            raise InputError(
                f"{unknown[0]}= is no part of a goal. {suggestion(unknown[0], KEYWORDS)}"
            )
        space = _as_space(labels, keywords, segments)
        priors = as_priors(keywords.get("priors"), LabelIndex(labels))
        cost, metric = _as_cost(space, priors, keywords), keywords.get("metric")
        if isinstance(texts := keywords.get("constraints"), str) or not isinstance(texts, Iterable):
            texts = [] if texts is None else [texts]
        constraints = tuple(own for text in texts for own in parse_constraints(text, space, cost))
        if cost and (metric is None or (isinstance(metric, str) and metric == "cost")):
            return cls(space, cost, priors, constraints)
        if metric is None and not space.is_square:
            raise InputError(
                "a goal with further actions needs ", Arg("costs"), " or ", Arg("metric"), "."
            )
        goal = cls(space, _as_objective(metric, space), priors, constraints)
        if cost and not goal.cost:
            raise InputError(
                "a goal has costs or a metric, not both. Put one of them in constraints, like "
                "'accuracy >= 0.9' or 'cost <= 0.5'."
            )
        return goal

    @classmethod
    def of(cls, rows: ScoredRows, keywords: Mapping[str, Any]) -> "Goal":
        goal = cls.parse(rows.labels, keywords, rows.segments)
        if goal.space.has_amounts and "amount" not in rows.further:
            raise InputError(
                "the goal's costs depend on each row's amount. Give the scores ", Arg("amount"), "."
            )
        return goal

    def keywords(self) -> dict[str, Any]:
        """The arguments that give this goal again, as plain lists and text."""
        scenarios = self.cost.scenarios if self.cost else ()
        listed = [{"costs": s.costs.tolist(), "priors": _listed(s.priors)} for s in scenarios]
        keywords: dict[str, Any] = {"priors": _listed(self.priors)}
        if isinstance(self.objective, UserFunction):
            keywords["metric"] = self.objective.function or self.objective
        elif not self.scenarios:
            keywords["metric"] = self.name
        if len(listed) == 1 and listed[0]["priors"] == keywords["priors"]:
            keywords["costs"] = listed[0]["costs"]
        elif listed:
            keywords["scenarios"] = listed
        keywords["constraints"] = [*dict.fromkeys(own.written for own in self.constraints)] or None
        if self.space.actions[:-1] == self.labels and not isinstance(self.space.actions[-1], bool):
            keywords["abstain"] = self.space.actions[-1]
        elif not self.space.is_square:
            keywords["actions"] = list(self.space.actions)
        if self.space.has_amounts:
            keywords["amount_costs"] = _listed(scenarios[0].amount_costs)
        return {name: keywords[name] for name in KEYWORDS if keywords.get(name) is not None}

    @property
    def cost(self) -> Cost | None:
        """Whether it is the objective, or is limited."""
        return next((m.pooled for m in self.measures if isinstance(m.pooled, Cost)), None)

    @property
    def needs_segments(self) -> bool:
        return any(map(members_of, self.measures))

    @property
    def labels(self) -> Labels:
        return self.space.classes

    @property
    def name(self) -> str:
        return self.objective.text

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        return self.objective.scenarios if isinstance(self.objective, Cost) else ()

    @property
    def measures(self) -> list[Objective]:
        return [self.objective, *(constraint.measure for constraint in self.constraints)]

    def seeking(self, objective: Objective) -> "Goal":
        """Another objective by itself, at the same priors."""
        return replace(self, objective=objective, constraints=())

    def with_priors(self, priors: Floats | None) -> "Goal":
        """The same goal at other shares of the classes, in every scenario."""
        keywords: dict[str, Any] = self.keywords() | {"priors": priors}
        for scenario in keywords.get("scenarios", ()):
            del scenario["priors"]
        return Goal.parse(self.labels, keywords, self.space.segments)

    def check_priors(self, support: Array) -> None:
        for priors in (
            self.priors,
            *(own.priors for own in (self.cost.scenarios if self.cost else ())),
        ):
            if priors is None:
                continue
            if (unknown := np.flatnonzero((priors > 0) & (support == 0))).size:
                raise InputError(
                    f"priors gives a share to {listing(self.labels[at] for at in unknown)}, but no "
                    "row tells how that class is predicted. Give it the prior 0, or add rows."
                )

    def check(self, support: Array) -> None:
        """Refuse a goal that these rows cannot judge."""
        self.check_priors(support)
        for measure in self.measures:
            if (needed := measure.pooled.class_needed) is not None and support[needed] == 0:
                raise InputError(
                    f"{measure.text} is undefined, because no row has the class "
                    f"{self.labels[needed]!r}. Add such rows, or use another measure."
                )

    def check_segments(self, support: Array, *, may_be_empty: bool = False) -> None:
        """Refuse segments that cannot be judged, and name those that barely can."""
        population = Population.of(support, self.priors)
        sizes = {m.text: m.n_rows(population) for own in self.measures for m in members_of(own)}
        if (empty := [text for text, size in sizes.items() if not size]) and not may_be_empty:
            raise InputError(
                f"there are no rows to judge {listing(empty, 4)}. Merge such a segment with "
                "another, or write a constraint for each of the others."
            )
        if small := [text for text, size in sizes.items() if size < FEW_ROWS]:
            warn(f"fewer than {FEW_ROWS} rows are too few to judge {listing(small, 4)}.")

    def warn_of_absent_classes(self, support: Array) -> None:
        absent = [self.labels[at] for at in np.flatnonzero(support == 0)]
        averages = [measure.text for measure in self.measures if measure.averages]
        if absent and averages:
            warn(f"{averages[0]} leaves out {listing(absent)}, for which there are no rows.")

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
        return float(self.objective(self.confusion(table))[0])

    def losses(self, at: Confusions) -> Floats:
        """The values, turned so that lower is better and an undefined one is worst."""
        values = self.objective(at)
        return np.where(np.isnan(values), np.inf, self.objective.sign * values)

    def misses(self, at: Confusions) -> Floats:
        """How far each point is from meeting the constraints: 0 where it does."""
        misses = (constraint.miss(constraint.measure(at)) for constraint in self.constraints)
        return sum(misses, np.zeros(at.counts.shape[2]))

    def best_of(self, tables: Array, support: Array | None = None) -> tuple[int, Rank]:
        """The first of the best points."""
        at = self.confusions(tables, support)
        return first_best(self.misses(at), self.losses(at))

    def describe_constraints(self, table: Array) -> list[str]:
        """A few lines on how one table does, the worst misses first."""
        at = self.confusion(table)
        judged = [(own, value := own.measure(at), own.miss(value)[0]) for own in self.constraints]
        if len(judged) > _MOST_LINES:
            judged = sorted((own for own in judged if own[2]), key=lambda own: -own[2])
        lines = [
            f"  {own.measure.text} = {value[0]:.6g}, which {'misses' if miss else 'meets'} "
            f"{own.operator} {own.limit!r}"
            for own, value, miss in judged
        ]
        more = [f"  and it misses {len(lines) - _MOST_LINES + 1:,} more"]
        return lines if len(lines) <= _MOST_LINES else lines[: _MOST_LINES - 1] + more

    def bounds(self, low: Array, high: Array, support: Array) -> tuple[Floats, Floats]:
        """Lower bounds on `misses` and `losses` in boxes with these extreme counts."""
        boxes = Boxes(*(self.confusions(table_of(end), support) for end in (low, high)))
        misses = (c.least_miss(*c.measure.bounds(boxes)) for c in self.constraints)
        return sum(misses, np.zeros(low.shape[2])), self.objective.least_loss(boxes)

    def loss_forms(self, support: Array) -> list[Floats]:
        """The forms whose greatest is the loss; none if it is not linear."""
        if not self.objective.is_linear:
            return []
        ratios = self.objective.ratios(Population.of(support, self.priors))
        return [self.objective.sign * ratio.numerator for ratio in ratios]

    def constraint_forms(self, support: Array) -> list[Sequence[Floats]]:
        population = Population.of(support, self.priors)
        return [constraint.forms(population) for constraint in self.constraints]

    def bayes_costs(self, support: Array) -> Floats | None:
        """What a row adds to a linear loss, priors included. Scenarios are averaged."""
        if len(self.scenarios) == 1 and (own := self.scenarios[0]).amount_costs is not None:
            weights = Population.of(support, own.priors).row_weight[:, None]
            return np.array([[own.costs * weights], [own.amount_costs * weights]])
        if len(self.scenarios) == 1 and self.scenarios[0].priors is None:
            return self.scenarios[0].costs
        if not self.scenarios and self.objective.parts(support)[1:]:
            return None
        forms = self.loss_forms(support)
        return np.asarray(np.mean(forms, axis=0) * support.sum()) if forms else None


def _as_space(
    labels: Labels, keywords: Mapping[str, Any], segments: Labels | None
) -> DecisionSpace:
    wider = [
        name for name in ("abstain", "actions", "amount_costs") if keywords.get(name) is not None
    ]
    actions = (
        as_actions(labels, keywords.get("actions"), keywords.get("abstain")) if wider else labels
    )
    space = DecisionSpace(labels, actions, segments or (), "amount_costs" in wider)
    if segments is None and (space.has_amounts or not space.is_square):
        raise InputError(
            "a surface counts only rows by their true and predicted classes. For a goal with ",
            Arg(wider[-1]),
            ", use ",
            Term("optimize", "distroc tune"),
            ".",
        )
    if (space.segments or space.has_amounts) and math.prod(space.shape) > MAX_TABLE_CELLS:
        raise LimitError(
            f"segments × classes × actions{' × 4, for amounts,' * space.has_amounts} is "
            f"{math.prod(space.shape):,}, and the limit is {MAX_TABLE_CELLS:,}. "
            "Merge some segments."
        )
    return space


def _as_cost(space: DecisionSpace, priors: Floats | None, given: Mapping[str, Any]) -> Cost | None:
    abstain = given.get("abstain")
    costs, amount_costs = (
        None if given.get(name) is None else as_costs(given[name], space, abstain, name)
        for name in ("costs", "amount_costs")
    )
    if given.get("scenarios") is not None:
        if space.has_amounts:
            raise InputError(Arg("amount_costs"), " goes with one table of costs, not scenarios.")
        return Cost(as_scenarios(given["scenarios"], costs, priors, space, abstain))
    if costs is None and amount_costs is not None:
        costs = np.zeros_like(amount_costs)
    return None if costs is None else Cost((Scenario(costs, priors, amount_costs),))


def _as_objective(metric: Any, space: DecisionSpace) -> Objective:
    if isinstance(metric, UserFunction):
        return metric
    if callable(metric):
        _check_function(metric)
        return UserFunction(str(getattr(metric, "__name__", "metric")), metric)
    return parse_measure("balanced_accuracy" if metric is None else str(metric), space)


def _check_function(metric: Callable[..., Any]) -> None:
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


def _listed(priors: Floats | None) -> list[float] | None:
    return None if priors is None else list(priors.tolist())
