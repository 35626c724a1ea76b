"""Goals as linear forms: matrices F of which Σ F · counts is wanted low."""

from dataclasses import dataclass

import numpy as np

from distroc.goals.goal import Goal
from distroc.goals.measures import Measure, Population
from distroc.kernels.arrays import Array, Floats

_FIXED_DIVISOR = (
    "accuracy",
    "balanced_accuracy",
    "min_recall",
    "recall",
    "specificity",
    "share",
    "rate",
)


@dataclass(frozen=True)
class Ratio:
    """A measure that is one form divided by another."""

    numerator: Floats
    divisor: Floats

    def shortfall(self, level: float) -> Floats:
        """A form that is at most 0 wherever the ratio is at least `level`."""
        return level * self.divisor - self.numerator


def ratios_of(measure: Measure, population: Population) -> list[Ratio]:
    """The ratios whose least is the measure; none if it has no such form.

    A divisor that no decision can change adds up to 1.
    """
    support, n = population.support, len(population.support)
    shares = np.outer(population.row_weight / population.total, np.ones(n))
    rates = np.outer(np.where(support > 0, 1 / np.where(support > 0, support, 1), 0), np.ones(n))
    eye, k = np.eye(n), measure.classes[0] if measure.classes else 0
    row, column = eye[:, [k]], eye[[k]]
    match measure.name:
        case "accuracy":
            return [Ratio(shares * eye, shares)]
        case "balanced_accuracy":
            return [Ratio(rates * eye / np.count_nonzero(support), shares)]
        case "min_recall":
            present = (eye[:, [true]] for true in np.flatnonzero(support))
            return [Ratio(rates * eye * own, rates * own) for own in present]
        case "kappa":
            return [Ratio(shares * (eye - population.priors), shares * (1 - population.priors))]
        case "recall" | "rate":
            return [Ratio(rates * row * eye[[measure.classes[-1]]], rates * row)]
        case "precision":
            return [Ratio(shares * row * column, shares * column)]
        case "f1":
            return [Ratio(2 * shares * row * column, shares * (row + column))]
        case "share":
            return [Ratio(shares * column, shares)]
        case "specificity" if (others := np.delete(population.priors, k).sum()) > 0:
            return [Ratio(shares * (1 - row) * (1 - column) / others, shares * (1 - row) / others)]
    return []


def loss_forms(goal: Goal, support: Array) -> list[Floats]:
    """The forms whose greatest is the goal's loss; none if it is not linear."""
    if isinstance(goal.metric, Measure) and goal.metric.name in _FIXED_DIVISOR:
        ratios = ratios_of(goal.metric, Population.of(support, goal.priors))
        return [-ratio.numerator for ratio in ratios]
    populations = (Population.of(support, scenario.priors) for scenario in goal.scenarios)
    return [
        scenario.costs * (population.row_weight / population.total)[:, None]
        for scenario, population in zip(goal.scenarios, populations, strict=True)
    ]


def constraint_forms(goal: Goal, support: Array) -> list[list[Floats]]:
    """For each constraint, forms that are at most 0 where it holds; none if it has no such form."""
    population, forms = Population.of(support, goal.priors), []
    for constraint in goal.constraints:
        ratios = ratios_of(constraint.measure, population)
        sign = 1 if constraint.is_floor else -1
        # A ceiling on the least of several ratios binds no single one.
        binding = ratios if constraint.is_floor or len(ratios) == 1 else []
        forms.append([sign * ratio.shortfall(constraint.limit) for ratio in binding])
    return forms
