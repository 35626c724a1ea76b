"""The variance of a two-class AUC on independent rows, by DeLong, DeLong and Clarke-Pearson (1988).

A row's *placement* is the share of the other class that it is ranked rightly against. The AUC is
the mean placement of either class, and its variance follows from theirs.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.errors import warn
from distroc.estimate import (
    Estimate,
    difference,
    normal_quantile,
    share_interval,
    undefined,
)
from distroc.kernels.arrays import Floats
from distroc.ranking.auc import ONE_CLASS
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.effective_rows import EffectiveRows, class_totals
from distroc.ranking.sorting import Column, Mapper, Steps, Wins, check_range

# With fewer rows of a class, or fewer errors, DeLong's normal interval is too narrow.
_NORMAL_ROWS = 30
_NORMAL_ERRORS = 17
TOO_FEW_ROWS = (
    "the interval is NaN, because it needs more than one row of each class. Frequency weights "
    "count as numbers of rows."
)


def paired_difference(first: Column, second: Column, confidence: float) -> Estimate:
    """Compare the AUCs of two scores of the same independent rows, which have both classes.

    Any weights are numbers of rows.
    """
    sizes = first.totals()
    placements_a = placements(first)
    placements_b = placements(second)
    negatives, positives = _spreads_by_class(placements_a - placements_b, first)
    stderr = _stderr(negatives, positives)
    # Scores that agree on these rows have no variance, but may disagree on the next.
    is_normal = (
        stderr > 0
        and _is_normal(*_spreads_by_class(placements_a, first))
        and _is_normal(*_spreads_by_class(placements_b, first))
    )
    step = 0.0 if is_normal else 0.5 / float(sizes.min())
    return difference(float(positives.mean / sizes[0]), stderr, confidence, step)


def _spreads_by_class(values: Floats, column: Column) -> tuple["_Spread", "_Spread"]:
    negatives, positives = (
        _Spread.of(values[rows], None if column.weights is None else column.weights[rows])
        for rows in (column.codes == 0, column.codes == 1)
    )
    return negatives, positives


def placements(column: Column) -> Floats:
    """Return each row's placement as a weight of rows, not yet divided by the other class's."""
    steps, places = Steps.with_places(column)
    return np.where(column.codes, steps.negatives_beaten()[places], steps.positives_above()[places])


@dataclass(frozen=True)
class _Spread:
    """The weight, mean and sum of squares of some values. Adding two pools their values."""

    size: float
    mean: float
    squares: float  # about the mean

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> "_Spread":
        weights = np.ones(len(values)) if weights is None else weights
        size = float(weights.sum())
        if size == 0:
            return cls(0.0, 0.0, 0.0)
        mean = float((values * weights).sum() / size)
        return cls(size, mean, float(((values - mean) ** 2 * weights).sum()))

    def shifted(self, amount: float) -> "_Spread":
        return replace(self, mean=self.mean + amount)

    def __add__(self, other: "_Spread") -> "_Spread":
        if not self.size or not other.size:
            return self if self.size else other
        size = self.size + other.size
        gap = other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.size * other.size / size
        return _Spread(size, self.mean + gap * other.size / size, squares)


@dataclass(frozen=True)
class _Placements:
    """The placements in one range of scores, against that range alone."""

    wins: Wins
    negatives: _Spread
    positives: _Spread
    # The same placements under the squares of sampling weights; empty without those.
    squared_negatives: _Spread
    squared_positives: _Spread

    @classmethod
    def of(cls, column: Column, run: Mapper) -> "_Placements":
        steps, places = Steps.with_places(column)
        above = steps.positives_above()
        beaten = steps.negatives_beaten()
        squared = [_Spread(0.0, 0.0, 0.0)] * 2
        if column.squared_weights is not None:
            cells = 2 * places + column.codes
            sums = np.bincount(cells, column.squared_weights, 2 * len(above)).astype(np.float64)
            squared = [_Spread.of(above, sums[0::2]), _Spread.of(beaten, sums[1::2])]
        return cls(
            Wins.of(column, run),  # so that the value is `roc_auc_score`'s, to the last bit
            _Spread.of(above, steps.negatives),
            _Spread.of(beaten, steps.positives),
            *squared,
        )

    def then(self, higher: "_Placements") -> "_Placements":
        """Join these placements with those of a range of scores that lies wholly above."""
        return _Placements(
            self.wins.then(higher.wins),
            self.negatives.shifted(higher.positives.size) + higher.negatives,
            self.positives + higher.positives.shifted(self.negatives.size),
            self.squared_negatives.shifted(higher.positives.size) + higher.squared_negatives,
            self.squared_positives + higher.squared_positives.shifted(self.negatives.size),
        )

    def unweighted(self) -> tuple[_Spread, _Spread]:
        """Return the spreads of plain rows that have the AUC and the variance of these.

        Under sampling weights w, a mean placement has the variance Σ w² (V − AUC)² / (Σ w)², and
        rests on Kish's effective number of rows, (Σ w)² / Σ w².
        """
        if not self.squared_negatives.size:
            return self.negatives, self.positives
        sides = [self.negatives, self.positives]
        squared = [self.squared_negatives, self.squared_positives]
        sizes = [side.size**2 / squares.size for side, squares in zip(sides, squared, strict=True)]
        spreads = []
        for code in (0, 1):
            scale = sizes[1 - code] / sides[1 - code].size  # placements count the other class
            gap = squared[code].mean - sides[code].mean
            mean_square = squared[code].squares / squared[code].size + gap**2
            squares = sizes[code] * mean_square * scale**2
            spreads.append(_Spread(sizes[code], sides[code].mean * scale, squares))
        return spreads[0], spreads[1]


def _variance(negatives: _Spread, positives: _Spread) -> float:
    """Return DeLong's variance of the AUC, from the placements of both classes."""
    return sum(
        side.squares / (side.size - 1) / side.size / other.size**2
        for side, other in ((negatives, positives), (positives, negatives))
    )


def _stderr(negatives: _Spread, positives: _Spread) -> float:
    if min(negatives.size, positives.size) <= 1 + 1e-9:
        warn(TOO_FEW_ROWS)
        return math.nan
    return math.sqrt(_variance(negatives, positives))


def _is_normal(negatives: _Spread, positives: _Spread) -> bool:
    """Tell whether rows and errors are enough for a normal interval.

    The errors are counted as those of a proportion with the AUC's value and variance.
    """
    if min(negatives.size, positives.size) < _NORMAL_ROWS:
        return False
    auc = positives.mean / negatives.size
    variance = _variance(negatives, positives)
    return 0 < _NORMAL_ERRORS * variance <= auc * (1 - auc) * min(auc, 1 - auc)


def delong_estimate(ranking: Ranking, confidence: float, fewest: float | None = None) -> Estimate:
    """Return the AUC of a ranking of one column of two groups, with its interval.

    Uneven sampling weights skew the error, so the normal interval does not hold. Give `fewest`
    then, from `EffectiveRows`.
    """
    (ranges,) = ranking.summarise(_Placements.of)
    whole = reduce(_Placements.then, ranges)
    value = whole.wins.against_rest()
    if math.isnan(value):
        warn(ONE_CLASS)
        return undefined(confidence)
    spreads = whole.unweighted()
    stderr = _stderr(*spreads)
    if math.isnan(stderr) or (fewest is None and _is_normal(*spreads)):
        reach = normal_quantile(confidence) * stderr
        low, high = np.clip([value - reach, value + reach], 0, 1).tolist()
    else:
        n_rows = fewest or min(spread.size for spread in spreads)
        low, high = share_interval(value, stderr, n_rows, confidence)
    return Estimate(value=value, low=low, high=high, confidence=confidence, stderr=stderr)


def sampled_estimate(rows: Rows | Shards, confidence: float) -> Estimate:
    """Return `delong_estimate` of rows with one score, 0/1 codes and sampling weights."""
    totals = class_totals(rows, 2)
    check_range(totals)
    estimate = delong_estimate(Ranking(rows, _sampled_column), confidence)
    if estimate.stderr is None or math.isnan(estimate.stderr):
        return estimate
    effective = EffectiveRows.of_sampled(rows, totals)
    if not effective.is_uneven:
        return estimate
    low, high = uneven_interval(estimate.value, estimate.stderr, effective.fewest, confidence)
    return replace(estimate, low=low, high=high)


def uneven_interval(
    auc: float, stderr: float, n_effective: float, confidence: float
) -> tuple[float, float]:
    """Return the beta interval of an AUC under sampling weights that differ within a class.

    Its added row is a heavy one, and a whole such row covers too often. So the row shrinks to a
    third as the errors seen add up to the weight of one row.
    """
    n_errors = n_effective * min(auc, 1 - auc)
    return share_interval(auc, stderr, n_effective * min(1 + 2 * n_errors, 3), confidence)


def _sampled_column(rows: Rows) -> list[Column]:
    squares = rows.frequencies**2
    return [Column(rows.values[:, 0], rows.codes, rows.weights, squared_weights=squares)]
