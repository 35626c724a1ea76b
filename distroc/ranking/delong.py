"""Intervals and tests for AUCs, by DeLong, DeLong and Clarke-Pearson (1988).

A row's *placement* is the share of the other class that it is ranked rightly against. The AUC is
the mean placement of either class, and its variance follows from theirs.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from distroc.data.containers import as_column, as_table
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.errors import InputError, LimitError, warn
from distroc.estimate import (
    Estimate,
    check_confidence,
    difference,
    normal_quantile,
    share_interval,
    undefined,
)
from distroc.kernels.arrays import Floats
from distroc.ranking.auc import ONE_CLASS
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.sorting import Column, Mapper, Steps, Wins
from distroc.ranking.validation import greater_label_rows, label_columns

MAX_PAIRED_ROWS = 10**8
# With fewer rows of a class, or fewer errors, DeLong's normal interval is too narrow.
_NORMAL_ROWS, _NORMAL_ERRORS = 30, 17
TOO_FEW_ROWS = (
    "the interval is NaN, because it needs more than one row of each class. Any sample weights "
    "count as numbers of rows."
)


def auc_interval(y_true: Any, y_score: Any, *, confidence: float = 0.95) -> Estimate:
    """The exact AUC of two classes with DeLong's interval, at any size.

    With under 30 rows of a class, or an AUC so near 0 or 1 that errors are few, a normal interval
    covers too rarely. A wider one, from the same variance, then takes its place.

    Parameters
    ----------
    y_true, y_score : array-like of shape (N,)
        Two classes, and the score of the greater label, as in `roc_auc_score`.
    confidence : float
        The level of the interval.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    <Estimate: 0.8889; 95% interval 0.211 to 1>
    """
    check_confidence(confidence)
    return delong_estimate(Ranking(_rows(y_true, y_score, "y_score"), label_columns), confidence)


def compare_auc(y_true: Any, score_a: Any, score_b: Any, *, confidence: float = 0.95) -> Estimate:
    """The AUC of `score_a` less that of `score_b` on the same rows, with DeLong's paired test.

    Where `auc_interval` would widen either score's interval, this interval and test are more
    cautious too. The rows are held in memory together, so Dask input is limited to
    10⁸ rows.

    Parameters
    ----------
    y_true, score_a, score_b : array-like of shape (N,)
        Two classes, and two scores of the greater label.
    confidence : float
        The level of the interval.

    Returns
    -------
    Estimate
        With the test's `statistic` and two-sided `pvalue`.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.compare_auc([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    <Estimate: 0.3333; 95% interval -0.4588 to 1; p = 0.602>
    """
    check_confidence(confidence)
    scored = [_rows(y_true, score_a, "score_a"), _rows(y_true, score_b, "score_b")]
    first, second = (label_columns(_in_memory(rows))[0] for rows in scored)
    sizes = first.totals()
    if not sizes.all():
        warn(ONE_CLASS)
        return replace(undefined(confidence), statistic=math.nan, pvalue=math.nan)
    a, b = _placements(first), _placements(second)
    *singles, paired = (
        [_Spread.of(placements[first.codes == group]) for group in (0, 1)]
        for placements in (a, b, a - b)
    )
    step = 0.0 if all(_is_normal(*pair) for pair in singles) else 0.5 / float(sizes.min())
    found = difference(float(paired[1].mean / sizes[0]), _stderr(*paired), confidence, step)
    if found.low == found.high:
        warn("DeLong's variance is 0, as for equal scores, so the interval understates the doubt.")
    low, high = np.clip([found.low, found.high], -1, 1).tolist()
    return replace(found, low=low, high=high)


def _rows(y_true: Any, y_score: Any, argument: str) -> Rows | Shards:
    table = as_table(y_score, argument, rows_like=y_true)
    if table.n_columns > 2:
        raise InputError(f"{argument} has {table.n_columns} columns. For more classes, use vus.")
    return greater_label_rows(as_column(y_true, "y_true"), table, None, argument=argument)


def _in_memory(rows: Rows | Shards) -> Rows:
    if isinstance(rows, Rows):
        return rows
    n_rows = sum(rows.sizes) if rows.sizes else rows.aggregate("length", len, sum).unwrap()
    if n_rows > MAX_PAIRED_ROWS:
        raise LimitError(
            f"compare_auc holds its rows in memory, and {n_rows:,} are more than its limit of "
            f"{MAX_PAIRED_ROWS:,}. Compare on a sample, or use auc_interval on each score."
        )
    gathered: Rows = rows.aggregate("gather", lambda shard: shard, Rows.concatenate).unwrap()
    return gathered


def _placements(column: Column) -> Floats:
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
    placements = reduce(_Placements.then, ranges)
    value = placements.wins.against_rest()
    if math.isnan(value):
        warn(ONE_CLASS)
        return undefined(confidence)
    spreads = placements.negatives, placements.positives
    stderr = _stderr(*spreads)
    if math.isnan(stderr) or _is_normal(*spreads):
        reach = normal_quantile(confidence) * stderr
        low, high = np.clip([value - reach, value + reach], 0, 1).tolist()
    else:
        low, high = share_interval(
            value, stderr, min(spread.size for spread in spreads), confidence
        )
    return Estimate(value=value, low=low, high=high, confidence=confidence, stderr=stderr)
