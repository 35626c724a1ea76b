"""Confusion matrices, with the sums that measures share.

Counts are laid out as (class, action, point), so that each cell is one contiguous vector.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.kernels.arrays import Array, Floats


def ratio(numerator: Array, denominator: Array | float) -> Floats:
    """Division in which 0/0 is NaN, silently."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Floats = np.divide(numerator, denominator)
    return quotient


def rates_of(counts: Array) -> Floats:
    """Each true class's counts as shares of its rows; NaN for a class with none."""
    return ratio(counts, counts.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Population:
    """The classes as they were counted, and as they will occur."""

    support: Floats
    row_weight: Floats  # what a counted row of each class stands for; 1 without priors

    @classmethod
    def of(cls, support: Array, priors: Floats | None) -> "Population":
        support = np.asarray(support, dtype=np.float64)
        if priors is None:
            return cls(support, np.ones_like(support))
        return cls(support, priors * support.sum() / np.where(support > 0, support, 1))

    @cached_property
    def sizes(self) -> Floats:
        return self.support * self.row_weight

    @cached_property
    def total(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def priors(self) -> Floats:
        return self.sizes / self.total

    @cached_property
    def row_share(self) -> Floats:
        """A counted row's share of the whole, as a column over the classes."""
        return (self.row_weight / self.total)[:, None]

    @cached_property
    def row_rate(self) -> Floats:
        """A counted row's share of its class, likewise."""
        return ((self.support > 0) / np.where(self.support > 0, self.support, 1))[:, None]


@dataclass(frozen=True)
class Confusions:
    space: DecisionSpace
    counts: Array
    population: Population

    def under(self, priors: Floats | None) -> "Confusions":
        return replace(self, population=Population.of(self.population.support, priors))

    @cached_property
    def found(self) -> Floats:
        """Each class's rows that got its own action."""
        actions = self.space.own_actions
        return np.asarray(
            self.counts[np.arange(len(actions)), actions] * (actions >= 0)[:, None], np.float64
        )

    @cached_property
    def hits(self) -> Floats:
        return self.found * self.population.row_weight[:, None]

    @cached_property
    def false_alarms(self) -> Floats:
        """By action. Summed, since subtracting the hits would lose small weights to rounding."""
        weights = self.population.row_weight[:, None] * ~self.space.is_hit
        return np.asarray(np.einsum("ij,ijm->jm", weights, self.counts))

    @cached_property
    def shares(self) -> Floats:
        """Of each action."""
        taken, actions = self.false_alarms.copy(), self.space.own_actions
        taken[actions[actions >= 0]] += self.hits[actions >= 0]
        return taken / self.population.total

    @cached_property
    def recalls(self) -> Floats:
        """Of the classes that have rows."""
        present = self.population.support > 0
        return self.found[present] / self.population.support[present, None]

    @cached_property
    def f1s(self) -> Floats:
        sizes = np.where(self.population.sizes > 0, self.population.sizes, np.nan)
        alarms = self.false_alarms[self.space.own_actions]
        return 2 * self.hits / (sizes[:, None] + self.hits + alarms)


@dataclass(frozen=True)
class Boxes:
    """Each cell's least and greatest count in each box of points."""

    low: Confusions
    high: Confusions

    def extremes(self, cells: Array) -> tuple[Confusions, Confusions]:
        """With these cells at their least and the others at their greatest; and the reverse."""
        low, high, marked = self.low.counts, self.high.counts, cells[..., None]
        return (
            replace(self.low, counts=np.where(marked, low, high)),
            replace(self.low, counts=np.where(marked, high, low)),
        )

    @cached_property
    def worst_and_best(self) -> tuple[Confusions, Confusions]:
        return self.extremes(self.low.space.is_hit)
