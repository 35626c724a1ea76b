"""The variance of a two-class AUC on independent rows, by DeLong, DeLong and Clarke-Pearson (1988).

A row's *placement* is the share of the other class that it is ranked rightly against. The AUC is
the mean placement of either class, and its variance follows from theirs.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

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
from distroc.ranking.sorting import Column, Mapper, Steps, Wins

# With fewer rows of a class, or fewer errors, DeLong's normal interval is too narrow.
_NORMAL_ROWS, _NORMAL_ERRORS = 30, 17
TOO_FEW_ROWS = (
    "the interval is NaN, because it needs more than one row of each class. Any sample weights "
    "count as numbers of rows."
)


def paired_difference(first: Column, second: Column, confidence: float) -> Estimate:
    """Of two scores of the same independent rows, which have both classes."""
    sizes, a, b = first.totals(), placements(first), placements(second)
    *singles, paired = (
        [_Spread.of(own[first.codes == group]) for group in (0, 1)] for own in (a, b, a - b)
    )
    step = 0.0 if all(_is_normal(*pair) for pair in singles) else 0.5 / float(sizes.min())
    return difference(float(paired[1].mean / sizes[0]), _stderr(*paired), confidence, step)


def placements(column: Column) -> Floats:
    """Each row's placement, as a number of rows."""
    steps, places = Steps.with_places(column)
    return np.where(column.codes, steps.negatives_beaten()[places], steps.positives_above()[places])


@dataclass(frozen=True)
class _Spread:
    size: float
    mean: float
    squares: float  # about the mean

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> "_Spread":
        weights = np.ones(len(values)) if weights is None else weights
        if not (size := float(weights.sum())):
            return cls(0.0, 0.0, 0.0)
        mean = float((values * weights).sum() / size)
        return cls(size, mean, float(((values - mean) ** 2 * weights).sum()))

    def shifted(self, amount: float) -> "_Spread":
        return replace(self, mean=self.mean + amount)

    def __add__(self, other: "_Spread") -> "_Spread":
        if not self.size or not other.size:
            return self if self.size else other
        size, gap = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.size * other.size / size
        return _Spread(size, self.mean + gap * other.size / size, squares)


@dataclass(frozen=True)
class _Placements:
    """Of one range of scores, against that range alone."""

    wins: Wins
    negatives: _Spread
    positives: _Spread

    @classmethod
    def of(cls, column: Column, run: Mapper) -> "_Placements":
        steps = Steps.of(column)
        return cls(
            Wins.of(column, run),  # so that the value is `roc_auc_score`'s, to the last bit
            _Spread.of(steps.positives_above(), steps.negatives),
            _Spread.of(steps.negatives_beaten(), steps.positives),
        )

    def then(self, higher: "_Placements") -> "_Placements":
        return _Placements(
            self.wins.then(higher.wins),
            self.negatives.shifted(higher.positives.size) + higher.negatives,
            self.positives + higher.positives.shifted(self.negatives.size),
        )


def _variance(negatives: _Spread, positives: _Spread) -> float:
    return sum(
        side.squares / (side.size - 1) / side.size / other.size**2
        for side, other in ((negatives, positives), (positives, negatives))
    )


def _stderr(negatives: _Spread, positives: _Spread) -> float:
    if min(negatives.size, positives.size) <= 1:
        warn(TOO_FEW_ROWS)
        return math.nan
    return math.sqrt(_variance(negatives, positives))


def _is_normal(negatives: _Spread, positives: _Spread) -> bool:
    """The errors are counted as those of a proportion with the AUC's value and variance."""
    if min(negatives.size, positives.size) < _NORMAL_ROWS:
        return False
    auc = positives.mean / negatives.size
    variance = _variance(negatives, positives)
    return 0 < _NORMAL_ERRORS * variance <= auc * (1 - auc) * min(auc, 1 - auc)


def delong_estimate(ranking: Ranking, confidence: float) -> Estimate:
    """For a ranking of one column of two groups."""
    (ranges,) = ranking.summarise(_Placements.of)
    whole = reduce(_Placements.then, ranges)
    value = whole.wins.against_rest()
    if math.isnan(value):
        warn(ONE_CLASS)
        return undefined(confidence)
    spreads = whole.negatives, whole.positives
    stderr = _stderr(*spreads)
    if math.isnan(stderr) or _is_normal(*spreads):
        reach = normal_quantile(confidence) * stderr
        low, high = np.clip([value - reach, value + reach], 0, 1).tolist()
    else:
        low, high = share_interval(
            value, stderr, min(spread.size for spread in spreads), confidence
        )
    return Estimate(value=value, low=low, high=high, confidence=confidence, stderr=stderr)
