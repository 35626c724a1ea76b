"""`Goal`: what makes one operating point better than another."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np

from distroc.data.labels import LabelIndex, Labels
from distroc.errors import Arg, InputError, listing, suggestion, warn
from distroc.goals.conditions import Scenario, as_costs, as_priors, as_scenarios
from distroc.goals.constraints import TOLERANCE, Constraint, parse_constraint, parse_measure
from distroc.goals.measures import (
    DEFINITIONS,
    Boxes,
    Confusions,
    Measure,
    Population,
    expected_cost,
    least_cost,
)
from distroc.kernels.arrays import Array, Floats, widen

KEYWORDS = ("costs", "priors", "scenarios", "metric", "constraints")


@dataclass(frozen=True)
class Goal:
    """The worst cost over `scenarios` if there are any, else `metric`; under constraints.

    Counts are laid out as (true, pred, point).
    """

    labels: Labels
    scenarios: tuple[Scenario, ...]
    metric: Measure | Callable[[Array], Any] | None
    priors: Floats | None
    constraints: tuple[Constraint, ...]

    @classmethod
    def parse(cls, labels: Labels, keywords: Mapping[str, Any]) -> "Goal":
        for keyword in keywords:
            if keyword not in KEYWORDS:
                raise InputError(
                    f"{keyword}= is no part of a goal. {suggestion(keyword, KEYWORDS)}"
                )
        costs, priors, scenarios, metric, constraints = map(keywords.get, KEYWORDS)
        classes = LabelIndex(labels)
        priors = as_priors(priors, classes)
        costs = None if costs is None else as_costs(costs, classes)
        if scenarios is not None:
            scenarios = as_scenarios(scenarios, costs, priors, classes)
        else:
            scenarios = () if costs is None else (Scenario(costs, priors),)

        if scenarios and metric is not None:
            raise InputError(
                "a goal has costs or a metric, not both. To keep a metric above a floor, put it "
                "in constraints, like 'accuracy >= 0.9'."
            )
        if callable(metric):
            _check_function(metric)
        elif not scenarios:
            metric = parse_measure("balanced_accuracy" if metric is None else str(metric), classes)

        if isinstance(constraints, str) or not isinstance(constraints, Iterable):
            constraints = [] if constraints is None else [constraints]
        parsed = tuple(parse_constraint(text, classes) for text in constraints)
        return cls(labels, scenarios, metric, priors, parsed)

    def keywords(self) -> dict[str, Any]:
        """The arguments that give this goal again, as plain lists and text."""
        scenarios = [
            {"costs": s.costs.tolist(), "priors": _listed(s.priors)} for s in self.scenarios
        ]
        keywords: dict[str, Any] = {"priors": _listed(self.priors)}
        if not scenarios:
            keywords["metric"] = self.name if isinstance(self.metric, Measure) else self.metric
        elif len(scenarios) == 1 and scenarios[0]["priors"] == keywords["priors"]:
            keywords["costs"] = scenarios[0]["costs"]
        else:
            keywords["scenarios"] = scenarios
        keywords["constraints"] = [str(constraint) for constraint in self.constraints]
        return {keyword: keywords[keyword] for keyword in KEYWORDS if keywords.get(keyword)}

    def with_priors(self, priors: Floats | None) -> "Goal":
        """The same goal at other shares of the classes, in every scenario."""
        scenarios = tuple(replace(scenario, priors=priors) for scenario in self.scenarios)
        return replace(self, scenarios=scenarios, priors=priors)

    @property
    def name(self) -> str:
        if self.scenarios:
            return "worst cost" if len(self.scenarios) > 1 else "cost"
        if isinstance(self.metric, Measure):
            return self.metric.text
        return str(getattr(self.metric, "__name__", "metric"))

    @property
    def measures(self) -> list[Measure]:
        own = [self.metric] if isinstance(self.metric, Measure) else []
        return own + [constraint.measure for constraint in self.constraints]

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
            if measure.definition.needs_rows and support[measure.classes[0]] == 0:
                raise InputError(
                    f"{measure.text} is undefined, because no row has the class "
                    f"{self.labels[measure.classes[0]]!r}. Add such rows, or use another measure."
                )

    def warn_of_absent_classes(self, support: Array) -> None:
        absent = [self.labels[at] for at in np.flatnonzero(support == 0)]
        averages = [measure.text for measure in self.measures if measure.definition.averages]
        if absent and averages:
            warn(f"{averages[0]} leaves out {listing(absent)}, for which there are no rows.")

    def confusions(self, counts: Array, support: Array | None = None) -> Confusions:
        """Without `support`, the first matrix's rows tell the classes' sizes."""
        support = counts[..., 0].sum(axis=1) if support is None else support
        return Confusions(counts, Population.of(support, self.priors))

    def confusion(self, counts: Array) -> Confusions:
        """Of one matrix."""
        return self.confusions(counts[..., None])

    def values(self, at: Confusions) -> Floats:
        """The cost or the metric at each point."""
        if isinstance(self.metric, Measure):
            return self.metric(at)
        if self.metric is not None:
            return self._call_metric(self.metric, at)
        costs = [expected_cost(s.costs, _under(s, at)) for s in self.scenarios]
        return np.asarray(np.max(costs, axis=0))

    def losses(self, at: Confusions) -> Floats:
        """The values, turned so that lower is better and an undefined one is worst."""
        values = self.values(at)
        return np.where(np.isnan(values), np.inf, values if self.scenarios else -values)

    def misses(self, at: Confusions) -> Floats:
        """How far each point is from meeting the constraints: 0 where it does."""
        misses = (constraint.miss(constraint.measure(at)) for constraint in self.constraints)
        return sum(misses, np.zeros(at.counts.shape[2]))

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
        zeros = np.zeros(low.shape[2])
        misses = sum((c.least_miss(*c.measure.range(boxes)) for c in self.constraints), zeros)
        if isinstance(self.metric, Measure):
            return misses, -self.metric.range(boxes)[1] - TOLERANCE
        if self.metric is not None:
            return misses, zeros - np.inf
        costs = [
            least_cost(s.costs, Boxes(_under(s, boxes.low), _under(s, boxes.high)))
            - TOLERANCE * np.abs(s.costs).max()
            for s in self.scenarios
        ]
        return misses, np.max(costs, axis=0)

    def _call_metric(self, function: Callable[[Array], Any], at: Confusions) -> Floats:
        counts = at.counts
        if self.priors is not None:
            counts = counts * at.population.row_weight[:, None, None]
        values = np.asarray(function(widen(counts).transpose(2, 0, 1).copy()), dtype=np.float64)
        if values.shape != counts.shape[2:]:
            raise InputError(
                f"the metric {self.name} returned the shape {values.shape} for "
                f"{counts.shape[2]} confusion matrices. It must map (M, C, C) counts to M values."
            )
        return values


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
            f"name. {suggestion(getattr(metric, '__name__', ''), DEFINITIONS)}",
        ) from None


def _under(scenario: Scenario, at: Confusions) -> Confusions:
    return Confusions(at.counts, Population.of(at.population.support, scenario.priors))


def _listed(priors: Floats | None) -> list[float] | None:
    return None if priors is None else list(priors.tolist())


Rank = tuple[float, float]  # the miss and the loss


def best_of(goal: Goal, counts: Array, support: Array | None = None) -> tuple[int, Rank]:
    """The first of the best points."""
    at = goal.confusions(counts, support)
    misses, losses = goal.misses(at), goal.losses(at)
    nearest = misses <= misses.min() * (1 + TOLERANCE)
    least = losses[nearest].min()
    best = int((nearest & (losses <= least + TOLERANCE * min(abs(least), 1e300))).argmax())
    return best, (float(misses[best]), float(losses[best]))


def beats(one: Rank, other: Rank) -> bool:
    if abs(one[0] - other[0]) > TOLERANCE * other[0]:
        return one[0] < other[0]
    return one[1] + TOLERANCE * min(abs(one[1]), 1e300) < other[1]
