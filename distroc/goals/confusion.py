"""Confusion matrices, with the sums that measures share.

A rule's *table* has the shape (P, S, C, A) that `DecisionSpace` describes. The tables of M rules
stand side by side along one more axis, so that each cell is one contiguous vector.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.kernels.arrays import Array, Floats


def ratio(numerator: Array | float, denominator: Array | float) -> Floats:
    """Division in which 0/0 is NaN, silently."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Floats = np.divide(numerator, denominator)
    return quotient


def rates_of(counts: Array) -> Floats:
    """Each true class's counts as shares of its rows; NaN for a class with none."""
    return ratio(counts, counts.sum(axis=1, keepdims=True))


def table_of(matrix: Array) -> Array:
    """Return a confusion matrix of shape (C, A) as a table; or M matrices as M tables."""
    return matrix[None, None]


def pooled(table: Array) -> Array:
    """Return the confusion matrix of all segments together; or one for each of M tables."""
    counts = table[0]
    return np.asarray(counts[0] if len(counts) == 1 else counts.sum(axis=0))


def support_of(table: Array) -> Array:
    """Return the number of rows in each segment and class, of shape (S, C)."""
    return np.asarray(table[0].sum(axis=-1))


@dataclass(frozen=True)
class Population:
    """The classes as they were counted, and as they will occur."""

    support: Floats
    row_weight: Floats  # what a counted row of each class stands for; 1 without priors
    by_segment: Floats  # the support of the whole population, over (segment, class)

    @classmethod
    def of(cls, support: Array, priors: Floats | None) -> "Population":
        """`support` is over the classes, or over (segment, class)."""
        by_segment = np.atleast_2d(np.asarray(support, dtype=np.float64))
        whole = by_segment.sum(axis=0)
        if priors is None:
            return cls(whole, np.ones_like(whole), by_segment)
        return cls(whole, priors * whole.sum() / np.where(whole > 0, whole, 1), by_segment)

    def under(self, priors: Floats | None) -> "Population":
        return replace(self, row_weight=Population.of(self.by_segment, priors).row_weight)

    def within(self, segment: int) -> "Population":
        """Priors are shares of the whole, so a row keeps its weight."""
        return replace(self, support=self.by_segment[segment])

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
    """The tables of M rules on the same rows, and the sums that measures share."""

    space: DecisionSpace
    tables: Array  # of shape (P, S, C, A, M)
    population: Population

    @cached_property
    def counts(self) -> Array:
        """The confusion matrices, of shape (C, A, M)."""
        return pooled(self.tables)

    def with_counts(self, counts: Array) -> "Confusions":
        """Return other confusion matrices of the same population."""
        return replace(self, tables=table_of(counts))

    def within(self, segment: int) -> "Confusions":
        tables = self.tables[:, segment : segment + 1]
        return Confusions(self.space, tables, self.population.within(segment))

    def under(self, priors: Floats | None) -> "Confusions":
        return replace(self, population=self.population.under(priors))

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
            self.low.with_counts(np.where(marked, low, high)),
            self.low.with_counts(np.where(marked, high, low)),
        )

    @cached_property
    def worst_and_best(self) -> tuple[Confusions, Confusions]:
        return self.extremes(self.low.space.is_hit)
