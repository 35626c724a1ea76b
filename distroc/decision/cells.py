"""The sums over rows from which every interval and test of a rule is computed.

A *cell* holds the rows that share a segment, a true class, and the action of each rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.summary import report_size
from distroc.goals.confusion import support_of
from distroc.kernels.arrays import Array, Floats, Ints

# The rows of `Cells.sums`, for the weight w and the amount a. A sampling weight is one draw, which
# adds w² to the variance of a sum. A frequency is w draws of weight 1, which add w.
WEIGHT = 0  # Σ w
VARIANCE = 1  # Σ w²
AMOUNT = 2  # Σ w a
COVARIANCE = 3  # Σ w² a
AMOUNT_VARIANCE = 4  # Σ w² a²
FOURTH_MOMENT = 5  # Σ w⁴ a⁴
_WEIGHT_POWERS = np.array([1, 2, 1, 2, 2, 4])[:, None]
_AMOUNT_POWERS = np.array([0, 0, 1, 1, 2, 4])[:, None]
_STEPS_PER_DOUBLING = 8


class Decider(Protocol):
    """A rule, or a baseline that is compared with one."""

    def decide(self, rows: Rows) -> Ints:
        """Return the index of each row's action."""


@dataclass(frozen=True)
class Cells:
    """The cells that hold some weight."""

    places: Ints  # (2 + n_rules, n_cells): the segment, the true class, and each rule's action
    sums: Floats  # (6, n_cells)
    n_draws: Floats  # (n_segments, n_classes)
    extra_weights: Floats  # (n_segments, n_classes): how heavy one more draw could be
    unseen_amounts: Floats | float = 0.0  # the amount of such a draw, by class, if it has no rows

    @classmethod
    def of_frequencies(cls, table: Array) -> Cells:
        """Read the table of one rule, in which a count of 3 is three draws."""
        table = table.astype(np.float64)
        places = np.nonzero(table[0])
        sums = np.zeros((6, len(places[0])))
        sums[[WEIGHT, VARIANCE]] = table[0][places]
        has_amounts = len(table) > 1
        if has_amounts:
            sums[[AMOUNT, COVARIANCE]] = table[1][places]
            sums[AMOUNT_VARIANCE] = table[2][places]
            sums[FOURTH_MOMENT] = table[3][places]
        n_draws = support_of(table)
        return cls(np.array(places), sums, n_draws, np.ones_like(n_draws))

    @classmethod
    def of_effective_rows(
        cls, counts: Floats, effective_rows: Floats, n_draws: Floats, extra_weights: Floats
    ) -> Cells:
        """Read one rule's weights and Kish's effective sizes, over (segment, class, action)."""
        places = np.nonzero(counts)
        sums = np.zeros((6, len(places[0])))
        sums[WEIGHT] = counts[places]
        sums[VARIANCE] = counts[places] ** 2 / effective_rows[places]
        return cls(np.array(places), sums, n_draws, extra_weights)

    @property
    def classes(self) -> Ints:
        return np.asarray(self.places[1])

    @property
    def actions(self) -> Ints:
        """Each rule's action in each cell, of shape (n_rules, n_cells)."""
        return self.places[2:]

    @property
    def weights(self) -> Floats:
        return np.asarray(self.sums[WEIGHT])

    @property
    def effective_rows(self) -> Floats:
        """Kish's effective size of each cell: so many rows of equal weight tell as much."""
        return np.asarray(self.weights / self.sums[VARIANCE] * self.weights)

    @cached_property
    def support(self) -> Floats:
        """The weight of each class."""
        return self.sum_by_class(self.weights)

    @property
    def effective_support(self) -> Floats:
        """The effective size of each class."""
        return _divide(self.support**2, self.sum_by_class(self.sums[VARIANCE]))

    @property
    def extra_weight(self) -> Floats:
        """How heavy one more draw of each class could be."""
        return np.asarray(self.extra_weights.max(axis=0))

    @cached_property
    def extra_amount(self) -> Floats:
        """A large amount for one more draw of each class, since amounts have heavy tails."""
        fourth_moments = self.sum_by_class(self.sums[FOURTH_MOMENT])
        second_moments = self.sum_by_class(self.sums[AMOUNT_VARIANCE])
        large = _divide(np.sqrt(_divide(fourth_moments, second_moments)), self.extra_weight)
        mean = _divide(self.sum_by_class(self.sums[AMOUNT]), self.support)
        return np.where(self.support > 0, np.maximum(large, mean), self.unseen_amounts)

    @property
    def amount_dispersion(self) -> Floats:
        """The variance of each cell's mean amount, divided by the square of that mean."""
        mean = self.sums[AMOUNT] / self.weights
        variance = self.sums[VARIANCE]
        within = self.sums[AMOUNT_VARIANCE] - 2 * mean * self.sums[COVARIANCE] + mean**2 * variance
        # The bootstrap draws a cell's weight and its mean amount independently. If heavy rows have
        # large amounts, the two rise together, and the mean must vary more to make up for that.
        beyond_weight = self.sums[AMOUNT_VARIANCE] - mean**2 * variance
        dispersion = _divide(np.maximum(within, beyond_weight), self.sums[AMOUNT] ** 2)
        return np.asarray(dispersion * self.effective_rows / (self.effective_rows + 1))

    def counts(self, space: DecisionSpace) -> Floats:
        """Return the first rule's confusion matrix."""
        counts = np.zeros(space.is_hit.shape)
        np.add.at(counts, (self.classes, self.actions[0]), self.weights)
        return counts

    def sum_by_class(self, values: Floats) -> Floats:
        return np.bincount(self.classes, values, self.n_draws.shape[1]).astype(np.float64)

    def pooled(self) -> Cells:
        """Merge all segments into one."""
        if len(self.n_draws) == 1:
            return self
        places = self.places.copy()
        places[0] = 0
        places, sums = _add_by_place(places, self.sums)
        return Cells(places, sums, self.n_draws.sum(axis=0)[None], self.extra_weight[None])

    def within(self, segment: int) -> Cells:
        """Keep one segment's cells."""
        kept = self.places[0] == segment
        places = self.places[:, kept]
        places[0] = 0
        return Cells(
            places,
            self.sums[:, kept],
            self.n_draws[[segment]],
            self.extra_weights[[segment]],
            unseen_amounts=self.extra_amount,
        )

    def of_rule(self, rule: int) -> Cells:
        """Keep one rule's actions, and merge the cells that are then alike."""
        places, sums = _add_by_place(self.places[[0, 1, 2 + rule]], self.sums)
        return replace(self, places=places, sums=sums)

    def reweighted(self, factors: Floats) -> Cells:
        """Multiply the weight of each row by the factor of its class."""
        sums = self.sums * factors[self.classes] ** _WEIGHT_POWERS
        kept = sums[WEIGHT] > 0
        return replace(
            self,
            places=self.places[:, kept],
            sums=sums[:, kept],
            extra_weights=self.extra_weights * factors,
        )

    def with_design_effect(self, effect: float) -> Cells:
        """Hold the same weight in `effect` times fewer draws."""
        sums = self.sums * effect ** (_WEIGHT_POWERS - 1.0)
        return replace(self, sums=sums, extra_weights=self.extra_weights * effect)

    def with_rows(
        self, classes: Ints, actions: Ints, weights: Floats, amounts: Floats, n_draws: Floats | int
    ) -> Cells:
        """Add to one rule's pooled cells `n_draws` draws of each of these rows."""
        places = np.array([np.zeros_like(classes), classes, actions])
        sums = n_draws * weights**_WEIGHT_POWERS * amounts**_AMOUNT_POWERS
        return replace(
            self, places=np.hstack([self.places, places]), sums=np.hstack([self.sums, sums])
        )


@dataclass(frozen=True)
class Tally:
    """The sums over some rows, in a form that can be merged over shards."""

    places: Ints
    sums: Floats
    moments: Floats  # (4, n_segments, n_classes): the sums over draws of w⁰, w¹, w² and w³
    lightest: Floats  # (n_segments, n_classes)

    @classmethod
    def of(
        cls, space: DecisionSpace, rows: Rows, decisions: list[Ints], has_sampling_weights: bool
    ) -> Tally:
        """Sum up rows, given each rule's decisions on them."""
        _, n_segments, n_classes, _ = space.shape
        kept = rows.frequencies > 0
        segments = rows.segments if space.segments else np.zeros(len(rows), int)
        places = np.array([segments, rows.codes, *decisions], np.intp)[:, kept]
        frequencies = rows.frequencies[kept]
        ones = np.ones_like(frequencies)
        weights = frequencies if has_sampling_weights else ones
        draws = ones if has_sampling_weights else frequencies

        n_sums = 6 if space.has_amounts else 2
        terms = draws * weights ** _WEIGHT_POWERS[:n_sums]
        if space.has_amounts:
            terms *= rows.columns["amount"][kept] ** _AMOUNT_POWERS
        distinct, sums = _add_by_place(places, terms)

        strata = (places[0], places[1])
        moments = np.zeros((4, n_segments, n_classes))
        for power, moment in enumerate(moments):
            np.add.at(moment, strata, draws * weights**power)
        lightest = np.full((n_segments, n_classes), np.inf)
        np.minimum.at(lightest, strata, weights)
        return cls(distinct, np.pad(sums, ((0, 6 - n_sums), (0, 0))), moments, lightest)

    @classmethod
    def merge(cls, parts: list[Tally]) -> Tally:
        places, sums = _add_by_place(
            np.hstack([part.places for part in parts]), np.hstack([part.sums for part in parts])
        )
        return cls(
            places,
            sums,
            np.sum([part.moments for part in parts], axis=0),
            np.min([part.lightest for part in parts], axis=0),
        )

    @property
    def n_draws(self) -> Floats:
        return np.asarray(self.moments[0])

    def cells(self) -> Cells:
        return Cells(self.places, self.sums, self.n_draws, self._extra_weights())

    def _extra_weights(self) -> Floats:
        """Estimate how heavy a row of each segment and class could be.

        A heavy weight is Σ w³ / Σ w², that of the rows which make most of the variance. If weights
        depend on the score, a class may lack its heavy rows by chance. So its weights are taken to
        range as widely as those of any class do, up to the heavy weight of all rows together. If
        they depend only on the class and the segment, each keeps its own weight.
        """
        is_seen = self.n_draws > 0
        if not is_seen.any():
            return np.ones_like(self.n_draws)
        n_draws, totals, squares, cubes = self.moments[:, is_seen]
        lightest = self.lightest[is_seen]
        heavy = cubes / squares
        widest_range = (heavy / lightest).max()
        possible = np.maximum(
            heavy, np.minimum(lightest * widest_range, cubes.sum() / squares.sum())
        )

        # A point stores the result, so round it up: it must not be a real row's weight.
        means = totals / n_draws
        steps = np.ceil(_STEPS_PER_DOUBLING * np.log2(possible / means) - 1e-6)
        weights = np.zeros_like(self.n_draws)
        weights[is_seen] = means * 2 ** (steps / _STEPS_PER_DOUBLING)

        # A class that one segment lacks is as heavy as in the others; one that all lack, as any.
        of_class = np.where(is_seen.any(axis=0), weights.max(axis=0), weights.max())
        return np.where(is_seen, weights, of_class)


def count_cells(rows: ScoredRows, space: DecisionSpace, deciders: Sequence[Decider]) -> Cells:
    """Sum up all rows by the decisions of one or two rules, in one pass."""
    result = rows.shards.aggregate(
        "cells", _tally, Tally.merge, space, deciders, rows.has_sampling_weights
    )
    tally: Tally = result.unwrap()
    report_size(result.n_read, result.n_kept, tally.n_draws.sum())
    return tally.cells()


def _tally(
    rows: Rows, space: DecisionSpace, deciders: Sequence[Decider], has_sampling_weights: bool
) -> Tally:
    decisions = [decider.decide(rows) for decider in deciders]
    return Tally.of(space, rows, decisions, has_sampling_weights)


def _add_by_place(places: Ints, terms: Floats) -> tuple[Ints, Floats]:
    """Add up the columns of `terms` that have the same column in `places`."""
    shape = tuple(places.max(axis=1, initial=0) + 1)
    keys, inverse = np.unique(np.ravel_multi_index(tuple(places), shape), return_inverse=True)
    sums = np.array([np.bincount(inverse, row) for row in terms], np.float64)
    return np.array(np.unravel_index(keys, shape)), sums


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, with the result 0 where there is nothing to divide by."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
