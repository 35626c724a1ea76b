"""`Goal`: what makes one operating point better than another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex, Labels
from distroc.errors import Arg, InputError, listing, suggestion, warn
from distroc.goals.conditions import Scenario, as_costs, as_priors, as_scenarios
from distroc.goals.confusion import Boxes, Confusions, Population
from distroc.goals.constraints import Constraint, parse_constraint, parse_measure
from distroc.goals.keywords import KEYWORDS
from distroc.goals.measures import MEASURES
from distroc.goals.objectives import TOLERANCE, Cost, Objective, UserFunction
from distroc.kernels.arrays import Array, Floats


class Rank(NamedTuple):
    """Of two points, the better misses the constraints by less, or else has the lower loss."""

    miss: float
    loss: float

    def beats(self, other: "Rank") -> bool:
        if abs(self.miss - other.miss) > TOLERANCE * other.miss:
            return self.miss < other.miss
        return self.loss + TOLERANCE * min(abs(self.loss), 1e300) < other.loss


@dataclass(frozen=True)
class Goal:
    """The best value of an objective, under constraints."""

    space: DecisionSpace
    objective: Objective
    priors: Floats | None
    constraints: tuple[Constraint, ...]

    @classmethod
    def parse(cls, labels: Labels, keywords: Mapping[str, Any]) -> "Goal":
        if unknown := [keyword for keyword in keywords if keyword not in KEYWORDS]:
            raise InputError(
                f"{unknown[0]}= is no part of a goal. {suggestion(unknown[0], KEYWORDS)}"
            )
        costs, priors, scenarios, metric, constraints = map(keywords.get, KEYWORDS)
        space, classes = DecisionSpace(labels, labels), LabelIndex(labels)
        priors = as_priors(priors, classes)
        costs = None if costs is None else as_costs(costs, classes)
        if scenarios is not None:
            scenarios = as_scenarios(scenarios, costs, priors, classes)
        elif costs is not None:
            scenarios = (Scenario(costs, priors),)
        if scenarios and metric is not None:
            raise InputError(
                "a goal has costs or a metric, not both. To keep a metric above a floor, put it "
                "in constraints, like 'accuracy >= 0.9'."
            )
        objective = Cost(scenarios) if scenarios else _as_objective(metric, space)
        if isinstance(constraints, str) or not isinstance(constraints, Iterable):
            constraints = [] if constraints is None else [constraints]
        parsed = tuple(parse_constraint(text, space) for text in constraints)
        return cls(space, objective, priors, parsed)

    def keywords(self) -> dict[str, Any]:
        """The arguments that give this goal again, as plain lists and text."""
        scenarios = [
            {"costs": s.costs.tolist(), "priors": _listed(s.priors)} for s in self.scenarios
        ]
        keywords: dict[str, Any] = {"priors": _listed(self.priors)}
        if isinstance(self.objective, UserFunction):
            keywords["metric"] = self.objective.function or self.objective
        elif not scenarios:
            keywords["metric"] = self.name
        elif len(scenarios) == 1 and scenarios[0]["priors"] == keywords["priors"]:
            keywords["costs"] = scenarios[0]["costs"]
        else:
            keywords["scenarios"] = scenarios
        keywords["constraints"] = [str(constraint) for constraint in self.constraints]
        return {keyword: keywords[keyword] for keyword in KEYWORDS if keywords.get(keyword)}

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
        scenarios = tuple(replace(scenario, priors=priors) for scenario in self.scenarios)
        objective = Cost(scenarios) if scenarios else self.objective
        return replace(self, objective=objective, priors=priors)

    def check_priors(self, support: Array) -> None:
        for priors in (self.priors, *(scenario.priors for scenario in self.scenarios)):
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
            if (needed := measure.class_needed) is not None and support[needed] == 0:
                raise InputError(
                    f"{measure.text} is undefined, because no row has the class "
                    f"{self.labels[needed]!r}. Add such rows, or use another measure."
                )

    def warn_of_absent_classes(self, support: Array) -> None:
        absent = [self.labels[at] for at in np.flatnonzero(support == 0)]
        averages = [measure.text for measure in self.measures if measure.averages]
        if absent and averages:
            warn(f"{averages[0]} leaves out {listing(absent)}, for which there are no rows.")

    def confusions(self, counts: Array, support: Array | None = None) -> Confusions:
        """Without `support`, the first matrix's rows tell the classes' sizes."""
        support = counts[..., 0].sum(axis=1) if support is None else support
        return Confusions(self.space, counts, Population.of(support, self.priors))

    def confusion(self, counts: Array) -> Confusions:
        """Of one matrix."""
        return self.confusions(counts[..., None])

    def value(self, counts: Array) -> float:
        """Of one matrix."""
        return float(self.objective(self.confusion(counts))[0])

    def losses(self, at: Confusions) -> Floats:
        """The values, turned so that lower is better and an undefined one is worst."""
        values = self.objective(at)
        return np.where(np.isnan(values), np.inf, self.objective.sign * values)

    def misses(self, at: Confusions) -> Floats:
        """How far each point is from meeting the constraints: 0 where it does."""
        misses = (constraint.miss(constraint.measure(at)) for constraint in self.constraints)
        return sum(misses, np.zeros(at.counts.shape[2]))

    def best_of(self, counts: Array, support: Array | None = None) -> tuple[int, Rank]:
        """The first of the best points."""
        at = self.confusions(counts, support)
        misses, losses = self.misses(at), self.losses(at)
        nearest = misses <= misses.min() * (1 + TOLERANCE)
        least = losses[nearest].min()
        best = int((nearest & (losses <= least + TOLERANCE * min(abs(least), 1e300))).argmax())
        return best, Rank(float(misses[best]), float(losses[best]))

    def describe_constraints(self, counts: Array) -> list[str]:
        """A line for each, on how one confusion matrix does."""
        at, lines = self.confusion(counts), []
        for constraint in self.constraints:
            value = constraint.measure(at)
            verdict = "misses" if constraint.miss(value)[0] else "meets"
            lines.append(
                f"  {constraint.measure.text} = {value[0]:.6g}, which {verdict} "
                f"{constraint.operator} {constraint.limit!r}"
            )
        return lines

    def bounds(self, low: Array, high: Array, support: Array) -> tuple[Floats, Floats]:
        """Lower bounds on `misses` and `losses` in boxes with these extreme counts."""
        boxes = Boxes(self.confusions(low, support), self.confusions(high, support))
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
        if len(self.scenarios) == 1 and self.scenarios[0].priors is None:
            return self.scenarios[0].costs
        if not self.scenarios and self.objective.parts(support)[1:]:
            return None
        forms = self.loss_forms(support)
        return np.asarray(np.mean(forms, axis=0) * support.sum()) if forms else None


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
