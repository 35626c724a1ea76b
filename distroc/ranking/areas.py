"""Whole and partial areas under the ROC curves of a ranking's columns."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Floats
from distroc.ranking.distributed_sort import Cell, Ranking
from distroc.ranking.sorting import Steps, Wins


def count_wins(ranking: Ranking) -> list[Wins]:
    """Return the `Wins` of each whole column."""
    return [reduce(Wins.then, ranges) for ranges in ranking.summarise(Wins.of)]


def areas(ranking: Ranking, max_fpr: float | None = None) -> tuple[Floats, Floats]:
    """Return each column's AUC, NaN where it has none, and the weight of its positive rows."""
    wins_by_range = ranking.summarise(Wins.of)
    if max_fpr is None:
        return _whole_areas([reduce(Wins.then, ranges) for ranges in wins_by_range])
    partial = PartialAreas(wins_by_range, max_fpr)
    return partial.finish(ranking.summarise(Steps.of, only=partial.cuts()))


def _whole_areas(wins: list[Wins]) -> tuple[Floats, Floats]:
    aucs = np.array([column.against_rest() for column in wins])
    return aucs, np.array([column.totals[column.focus] for column in wins], dtype=np.float64)


@dataclass(frozen=True)
class PartialAreas:
    """Areas up to a false positive rate, after a first pass has counted each range's wins.

    Whole ranges count from the top. Only the one in which the limit falls is read again.
    """

    wins_by_range: list[list[Wins]]  # for each column
    max_fpr: float

    def _limit(self, column: int) -> tuple[float, int]:
        """Return the weight of negatives at which a column's area ends, and the range of that."""
        ranges = self.wins_by_range[column]
        n_negatives = self.max_fpr * sum(part.totals[0] for part in ranges)
        return n_negatives, _range_at_limit(ranges, n_negatives)

    def cuts(self) -> set[Cell]:
        """Return the ranges whose `Steps` are needed."""
        return {(column, self._limit(column)[1]) for column in range(len(self.wins_by_range))}

    def finish(self, cut_steps: list[list[Steps]]) -> tuple[Floats, Floats]:
        """Return what `areas` does."""
        wins = [reduce(Wins.then, ranges) for ranges in self.wins_by_range]
        aucs, sizes = _whole_areas(wins)
        for column in np.flatnonzero(~np.isnan(aucs)).tolist():
            n_negatives, cut = self._limit(column)
            ranges_above = self.wins_by_range[column][cut + 1 :]
            area = _partial_area(ranges_above, cut_steps[column][0], n_negatives)
            aucs[column] = standardised(area / wins[column].totals.prod(), self.max_fpr)
        return aucs, sizes


def _range_at_limit(ranges: list[Wins], n_negatives: float) -> int:
    """Return the range in which, counting from the top, so many negatives are passed."""
    passed = np.cumsum([part.totals[0] for part in ranges[::-1]])
    n_whole = int(np.sum(passed < n_negatives))
    return max(len(ranges) - 1 - n_whole, 0)


def _partial_area(ranges_above: list[Wins], cut: Steps, n_negatives: float) -> float:
    """Return the area under the curve of counts: over whole ranges, and then part of `cut`."""
    nothing = Wins(np.zeros(2, object), np.zeros(2, object), focus=1)
    above = reduce(Wins.then, ranges_above, nothing)
    negatives_above, positives_above = above.totals
    width = n_negatives - negatives_above
    return float(above.doubled[0] / 2 + width * positives_above + cut.area_up_to(width))


def standardised(area: Any, max_fpr: float) -> Any:
    """Put a partial area on McClish's scale, on which chance is 0.5 and the best is 1."""
    chance = max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2


def mean_of_known(aucs: Floats, weights: Array) -> Floats:
    """Average along the last axis, leaving out each NaN. If nothing is left, return NaN."""
    return mean_over_labels(aucs, np.where(np.isnan(aucs), 0, weights))


def mean_over_labels(aucs: Floats, weights: Array) -> Floats:
    """Average along the last axis. A NaN makes the mean NaN, unless its weight is 0."""
    total = weights.sum(axis=-1)
    sums = np.where(weights > 0, aucs * weights, 0).sum(axis=-1)
    return np.asarray(sums / np.where(total > 0, total, np.nan))
