"""Percentile intervals from a curve's resamples, with two remedies for small samples.

No resample can show a kind of row that the sample lacks, such as a positive below all negatives.
So every other resample gets an extra row of each class at the wrong end of the ranking, and the
rest get them at the right end. For a proportion, a whole extra row gives the mid-p interval.

Resamples of few groups vary too little. So their percentiles move outwards, as far as Student's t
interval reaches beyond the normal one: the expanded percentile interval of Hesterberg (2015).

Resampled values, or *draws*, have the slices on their first axis and the resamples on their last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from distroc.curves.ranked import RankedRows
from distroc.curves.weighted import WeightedCurves
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.limits import MIN_GROUPS

# How much of an extra row a resample gets.
AT_A_POINT = 1.0  # for a rate at one point of the curve, which is a proportion
IN_A_SUMMARY = 0.5  # for a summary of the curve: an unseen row would on average lie halfway out
IN_A_DIFFERENCE = IN_A_SUMMARY / 2  # two rankings share that half row

Statistic: TypeAlias = Callable[[WeightedCurves], Floats]  # it gives the shape (S, …, B)


class Interval(NamedTuple):
    """Values with the ends of their intervals, in one shape whose first axis has the slices."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def around(cls, value: Floats, low: Floats, high: Floats) -> "Interval":
        """Widen the intervals where they would not hold their values."""
        return cls(value, np.minimum(low, value), np.maximum(high, value))

    @classmethod
    def unknown(cls, value: Floats) -> "Interval":
        """Return values without intervals."""
        return cls(value, np.full_like(value, np.nan), np.full_like(value, np.nan))


@dataclass(frozen=True)
class Bootstrap:
    """Resamples ranked rows, and turns the draws into intervals and p-values."""

    ranked: RankedRows
    confidence: float
    n_resamples: int
    seed: int

    def check(self) -> None:
        """Refuse too few resamples; and too few groups, unless other slices may have enough."""
        if not self.n_resamples:
            return
        needed = int(np.ceil(2 / (1 - self.confidence) - 1e-9)) - 1
        if self.n_resamples < needed:
            raise InputError(
                Arg("n_resamples", self.n_resamples),
                f" is too few for a {100 * self.confidence:g}% interval. Use at least {needed:,}, "
                "or 0 for values alone.",
            )
        if self.ranked.dimensions or self.has_interval.all():
            return
        n_groups = self.ranked.sizes.groups.min()
        if n_groups < MIN_GROUPS:
            raise InputError(
                Arg("groups"),
                f" has too few groups: one class occurs in only {n_groups:.0f}, and an interval "
                f"needs {MIN_GROUPS}. For values alone, use ",
                Arg("n_resamples", 0),
                ".",
            )
        raise InputError(
            Arg("groups"),
            f" has too few groups for {self.n_resamples:,} resamples: by their sizes, those of one "
            f"class are worth {self._n_groups[0]:.1f} equal ones. Raise ",
            Arg("n_resamples"),
            ", or use 0 for values alone.",
        )

    @cached_property
    def _plain(self) -> WeightedCurves:
        return self.ranked.resample(self.n_resamples, self.seed)

    def curves(self, fraction: float, *, opposite: bool = False) -> WeightedCurves:
        """Return all resamples, with this fraction of an extra row in each class.

        With `opposite`, the same extra rows stand at the other end of the ranking.
        """
        return self._with_extra_rows(self._plain, slice(None), fraction, opposite)

    def batch(self, numbers: slice, fraction: float) -> WeightedCurves:
        """Return some of the resamples that `curves` gives."""
        first, stop, _ = numbers.indices(self.n_resamples)
        if stop - first == self.n_resamples:
            return self.curves(fraction)
        plain = self.ranked.resample(stop - first, self.seed, first)
        return self._with_extra_rows(plain, numbers, fraction, opposite=False)

    def _with_extra_rows(
        self, plain: WeightedCurves, numbers: slice, fraction: float, opposite: bool
    ) -> WeightedCurves:
        sizes = self.ranked.sizes
        has_rows = sizes.totals > 0
        typical_weights = sizes.totals / np.where(has_rows, sizes.effective_rows, 1)
        draws = np.random.default_rng(self.seed).gamma(fraction, size=(2, 1, self.n_resamples))
        negative, positive = typical_weights.T[:, :, None] * draws[..., numbers]
        is_wrong = np.arange(self.n_resamples)[numbers] % 2 == opposite
        return plain.with_extra_rows(
            top=(negative * is_wrong, positive * ~is_wrong),
            bottom=(negative * ~is_wrong, positive * is_wrong),
        )

    @cached_property
    def _n_groups(self) -> Floats:
        """The effective number of groups in each slice, in the class that has fewer."""
        n_groups = np.nan_to_num(self.ranked.sizes.effective_groups.min(axis=1))
        return np.asarray(np.maximum(n_groups, 2.0))  # fewer get no interval anyway

    @cached_property
    def _shortfall(self) -> Floats:
        """The true standard error over that of the draws, in each slice."""
        if not self.ranked.rows.n_subjects:
            return np.ones(self.ranked.n_slices)
        return np.sqrt((self._n_groups + 1) / (self._n_groups - 1))

    @cached_property
    def tail(self) -> Floats:
        """The share of the draws that lies beyond each end of an interval, in each slice."""
        nominal = (1 - self.confidence) / 2
        if not self.ranked.rows.n_subjects:
            return np.full(self.ranked.n_slices, nominal)
        return np.asarray(ndtr(stdtrit(self._n_groups - 1, nominal) * self._shortfall))

    @cached_property
    def _ranks(self) -> Ints:
        """The rank of each slice's low end among its draws, counted from 1."""
        return np.floor(self.tail * (self.n_resamples + 1) + 1e-9).astype(np.int64)

    @cached_property
    def has_interval(self) -> Bools:
        """Whether each slice has both classes, and enough groups and resamples."""
        sizes = self.ranked.sizes
        is_enough = (self._ranks > 0) & (sizes.totals > 0).all(axis=1)
        if self.ranked.rows.n_subjects:
            is_enough &= sizes.groups.min(axis=1) >= MIN_GROUPS
        return np.asarray(is_enough)

    def ends(self, draws: Floats) -> tuple[Floats, Floats]:
        """Return the low and the high percentile of draws of shape (S, …, B), in that of (S, …)."""
        ordered = np.sort(draws, axis=-1)
        ranks = by_slice(np.maximum(self._ranks, 1), draws)
        low = np.take_along_axis(ordered, ranks - 1, axis=-1)[..., 0]
        high = np.take_along_axis(ordered, self.n_resamples - ranks, axis=-1)[..., 0]
        is_known = by_slice(self.has_interval, low)
        return np.where(is_known, low, np.nan), np.where(is_known, high, np.nan)

    def interval(self, statistic: Statistic, fraction: float) -> Interval:
        """Return a statistic with its percentile interval."""
        value = statistic(self.ranked.observed)[..., 0]
        if not self.n_resamples:
            return Interval.unknown(value)
        return Interval.around(value, *self.ends(statistic(self.curves(fraction))))

    def stderr(self, draws: Floats) -> Floats:
        """Return each slice's standard error, from draws of shape (S, B)."""
        return np.asarray(draws.std(axis=-1, ddof=1) * self._shortfall)

    def pvalue(self, draws: Floats) -> Floats:
        """Return 1 less the highest confidence whose interval leaves out 0, for each slice."""
        n_beyond = np.minimum((draws <= 0).sum(axis=-1), (draws >= 0).sum(axis=-1))
        tail = np.minimum((n_beyond + 1) / (self.n_resamples + 1), 0.5)
        if self.ranked.rows.n_subjects:
            tail = stdtr(self._n_groups - 1, ndtri(tail) / self._shortfall)
        return np.where(self.has_interval, 2 * tail, np.nan)


def by_slice(values: Array, other: Array) -> Array:
    """Shape one value for each slice so that it broadcasts along the first axis of `other`."""
    return values.reshape(-1, *[1] * (other.ndim - 1))
