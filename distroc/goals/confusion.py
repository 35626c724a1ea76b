"""Tables of counts and confusion matrices, with the sums that measures share.

A rule's *table* has the shape (P, S, C, A) that `DecisionSpace` describes. Its *counts* are the
confusion matrix of all segments together, of shape (C, A). The tables of M rules stand side by side
along one more axis, so that each cell is one contiguous vector.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.goals.conditions import filled_priors
from distroc.kernels.arrays import Array, Bools, Floats


def ratio(numerator: Array | float, denominator: Array | float) -> Floats:
    """Divide, and give NaN for 0/0 without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Floats = np.divide(numerator, denominator)
    return quotient


def rates_of(counts: Array) -> Floats:
    """Divide each true class's counts by their sum. A class without rows gets NaN."""
    return ratio(counts, counts.sum(axis=1, keepdims=True))


def table_of(counts: Array) -> Array:
    """Return a confusion matrix of shape (C, A) as a table; or M matrices as M tables."""
    return counts[None, None]


def pooled(table: Array) -> Array:
    """Return the confusion matrix of all segments together; or one for each of M tables."""
    by_segment = table[0]
    if len(by_segment) == 1:  # a sum would copy the counts, and widen their type
        return np.asarray(by_segment[0])
    return np.asarray(by_segment.sum(axis=0))


def support_of(table: Array) -> Array:
    """Return the number of rows in each segment and class, of shape (S, C)."""
    return np.asarray(table[0].sum(axis=-1))


@dataclass(frozen=True)
class Population:
    """The classes as they were counted, and as they will occur at some priors."""

    support: Floats  # (C,): the counted rows of each class
    row_weight: Floats  # (C,): how many rows a counted row stands for; 1 without priors
    by_segment: Floats  # (S, C): the support in every segment

    @classmethod
    def of(cls, support: Array, priors: Floats | None) -> "Population":
        """Weigh the classes by the priors. `support` has the shape (S, C), or (C,) if S is 1."""
        by_segment = np.atleast_2d(np.asarray(support, dtype=np.float64))
        by_class = by_segment.sum(axis=0)
        if priors is None:
            row_weight = np.ones_like(by_class)
        else:
            priors = filled_priors(priors, by_class)
            row_weight = priors * by_class.sum() / np.where(by_class > 0, by_class, 1)
        return cls(by_class, row_weight, by_segment)

    def under(self, priors: Floats | None) -> "Population":
        """Weigh the same rows by other priors."""
        return replace(self, row_weight=Population.of(self.by_segment, priors).row_weight)

    def within(self, segment: int) -> "Population":
        """Keep one segment's rows. Priors are shares of the whole, so a row keeps its weight."""
        return replace(self, support=self.by_segment[segment])

    @cached_property
    def sizes(self) -> Floats:
        """The size of each class at the priors, of shape (C,)."""
        return self.support * self.row_weight

    @cached_property
    def total(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def priors(self) -> Floats:
        return self.sizes / self.total

    @cached_property
    def row_share(self) -> Floats:
        """A counted row's share of the whole, of shape (C, 1)."""
        return (self.row_weight / self.total)[:, None]

    @cached_property
    def row_rate(self) -> Floats:
        """A counted row's share of its class, of shape (C, 1); 0 for a class without rows."""
        return 1 / np.where(self.support > 0, self.support, np.inf)[:, None]


@dataclass(frozen=True)
class Confusions:
    """The tables of M rules on the same rows, and the sums that measures share."""

    space: DecisionSpace
    tables: Array  # (P, S, C, A, M)
    population: Population
    # (C, M): for resampled tables, each of which divides the population's total in its own way.
    # Only a measure that `takes_own_supports` can read those.
    own_supports: Floats | None = None

    @property
    def n_rules(self) -> int:
        return int(self.tables.shape[-1])

    @cached_property
    def counts(self) -> Array:
        """The confusion matrices, of shape (C, A, M)."""
        return pooled(self.tables)

    def with_counts(self, counts: Array) -> "Confusions":
        """Return other confusion matrices of the same population."""
        return replace(self, tables=table_of(counts))

    def within(self, segment: int) -> "Confusions":
        """Keep one segment's rows."""
        tables = self.tables[:, segment : segment + 1]
        return Confusions(self.space, tables, self.population.within(segment))

    def under(self, priors: Floats | None) -> "Confusions":
        """Weigh the same rows by other priors."""
        return replace(self, population=self.population.under(priors))

    @property
    def supports(self) -> Floats:
        """The counted rows of each class, of shape (C, 1) or (C, M)."""
        return self.population.support[:, None] if self.own_supports is None else self.own_supports

    @property
    def sizes(self) -> Floats:
        """The size of each class at the priors, of shape (C, 1) or (C, M)."""
        return self.supports * self.population.row_weight[:, None]

    @property
    def priors(self) -> Floats:
        """The share of each class, of shape (C, 1) or (C, M)."""
        return self.sizes / self.population.total

    @cached_property
    def counted_hits(self) -> Floats:
        """The rows of each class that were predicted as that class, of shape (C, M)."""
        actions = self.space.own_actions
        hits = self.counts[np.arange(len(actions)), actions]
        is_predictable = actions[:, None] >= 0
        return np.asarray(hits * is_predictable, np.float64)

    @cached_property
    def hits(self) -> Floats:
        """The true positives at the priors, of shape (C, M)."""
        return self.counted_hits * self.population.row_weight[:, None]

    @cached_property
    def false_alarms(self) -> Floats:
        """The false positives of each action at the priors, of shape (A, M)."""
        # To subtract the hits from the total would lose small weights to rounding.
        weights = self.population.row_weight[:, None] * ~self.space.is_hit
        return np.asarray(np.einsum("ij,ijm->jm", weights, self.counts))

    @cached_property
    def shares(self) -> Floats:
        """The share of the rows that get each action, of shape (A, M)."""
        actions = self.space.own_actions
        is_predictable = actions >= 0
        taken = self.false_alarms.copy()
        taken[actions[is_predictable]] += self.hits[is_predictable]
        return taken / self.population.total

    @cached_property
    def recalls(self) -> Floats:
        """The recalls of the classes that have rows, of shape (n_present, M)."""
        is_present = self.population.support > 0
        return self.counted_hits[is_present] / self.supports[is_present]

    @cached_property
    def f1s(self) -> Floats:
        """The F1 scores, of shape (C, M); NaN for a class without rows."""
        sizes = np.where(self.sizes > 0, self.sizes, np.nan)
        false_alarms = self.false_alarms[self.space.own_actions]
        return 2 * self.hits / (sizes + self.hits + false_alarms)


@dataclass(frozen=True)
class Boxes:
    """Each cell's least and greatest count in each of M sets of rules, which proofs bound."""

    low: Confusions
    high: Confusions

    def extremes(self, cells: Bools) -> tuple[Confusions, Confusions]:
        """Set these cells to their least and the others to their greatest; and then the reverse."""
        is_marked = cells[..., None]
        least = np.where(is_marked, self.low.counts, self.high.counts)
        greatest = np.where(is_marked, self.high.counts, self.low.counts)
        return self.low.with_counts(least), self.low.with_counts(greatest)

    @cached_property
    def worst_and_best(self) -> tuple[Confusions, Confusions]:
        """The fewest hits with the most errors, and the most hits with the fewest errors."""
        return self.extremes(self.low.space.is_hit)
