"""Areas and points of each slice's curve, for the observed rows or for many resamples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distroc.curves.trace import Trace
from distroc.errors import Arg, LimitError
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_CURVE_CELLS

# A rate times a total may miss, by rounding, the count that it stands for.
_ROUNDING = 1e-13
_BATCH_CELLS = 2**20  # slices × points × resamples, each of which needs some 30 numbers on the way


class _Crossing(NamedTuple):
    """Where curves meet lines. Each field has shape (slices, K, resamples)."""

    fp: Floats
    tp: Floats
    area: Floats  # under the curve of counts, up to there
    precision: Floats  # at the end of the step that holds the point


@dataclass(frozen=True)
class WeightedCurves:
    """A curve for each of S slices and B sets of weights. One that lacks a class gives NaN."""

    trace: Trace
    top: tuple[Any, Any] = (0.0, 0.0)  # the weights of an extra negative and an extra positive
    bottom: tuple[Any, Any] = (0.0, 0.0)

    def with_extra_rows(
        self, top: tuple[Any, Any] = (0.0, 0.0), bottom: tuple[Any, Any] = (0.0, 0.0)
    ) -> "WeightedCurves":
        """Add a (negative, positive) pair of weights above all scores, and one below them.

        Each weight broadcasts to (S, B). The two at one end are tied.
        """
        return replace(self, top=top, bottom=bottom)

    @cached_property
    def _extras(self) -> Floats:
        """The top's negative and positive, and the bottom's, with shape (4, S, B)."""
        shape = self.trace.ends.shape[1:]
        return np.array([np.broadcast_to(w, shape) for w in (*self.top, *self.bottom)], np.float64)

    @cached_property
    def totals(self) -> tuple[Floats, Floats]:
        """The weights of the negatives and of the positives, each of shape (S, B)."""
        negatives, positives = self.trace.ends[:2] + self._extras[:2] + self._extras[2:]
        return negatives, positives

    @cached_property
    def _divisors(self) -> tuple[Floats, Floats]:
        """The totals, or NaN where the slice's own rows lack a class."""
        has_both = (self.trace.ends[:2] > 0).all(axis=0)
        negatives, positives = np.where(has_both, self.totals, np.nan)
        return negatives, positives

    def auc(self, max_fpr: float | None = None) -> Floats:
        """Return the area under the ROC curve up to `max_fpr`, not standardised, as (S, B)."""
        negatives, positives = self._divisors
        if max_fpr is None:
            max_fpr = 1.0
            top_fp, top_tp, bottom_fp, bottom_tp = self._extras
            fp, _, area = self.trace.ends
            area = area + (top_fp / 2 + fp) * top_tp + bottom_fp * (positives - bottom_tp / 2)
        else:
            area = self._cross(1, 0, max_fpr * negatives[:, None]).area[:, 0]
        return np.asarray(np.minimum(area / (negatives * positives), max_fpr))

    def average_precision(self) -> Floats:
        """Return the mean over the positives of the precision at their score, as (S, B)."""
        negatives, positives = self._divisors
        top_fp, top_tp, _, bottom_tp = self._extras
        total = self.trace.sum_of_precisions(top_fp, top_tp)
        total += top_tp * _share(top_tp, top_fp + top_tp)
        total += bottom_tp * (positives / (negatives + positives))
        return np.minimum(total / positives, 1)

    def eer(self) -> Floats:
        """Return the rate at which the ROC curve's straight lines meet fpr = fnr, as (S, B)."""
        negatives, positives = self._divisors
        crossing = self._cross(1 / negatives[:, None], 1 / positives[:, None], 1)
        return np.minimum(crossing.fp[:, 0] / negatives, 1)

    def counts(self, thresholds: Any) -> tuple[Floats, Floats]:
        """Return the false and true positives of `score >= threshold`, each as (S, K, B).

        Like the rates of the other methods, `thresholds` has shape (K,) or (S, K).
        """
        fp, tp = self.trace.counts(self._by_slice(thresholds)) + self._extras[:2, :, None]
        return fp, tp

    def tpr_at(self, fpr: Any) -> Floats:
        """Return the highest true positive rate of the ROC curve at each rate, as (S, K, B)."""
        negatives, positives = self._divisors
        tp = self._in_batches(lambda fp: self._cross(1, 0, fp).tp, fpr, negatives)
        return np.minimum(tp / positives[:, None], 1)

    def fpr_at(self, tpr: Any) -> Floats:
        """Return the lowest false positive rate of the ROC curve at each rate, as (S, K, B)."""
        negatives, positives = self._divisors

        def fp_at(tp: Floats) -> Floats:
            return np.where(tp == 0, 0, self._cross(0, 1, tp, slack=-_ROUNDING).fp)

        return np.minimum(self._in_batches(fp_at, tpr, positives) / negatives[:, None], 1)

    def precision_at(self, recall: Any) -> Floats:
        """Return the precision of the highest threshold that reaches each recall, as (S, K, B).

        At a recall of 0, that is the threshold of the first positive.
        """

        def at(tp: Floats) -> Floats:
            return np.where(np.isnan(tp), np.nan, self._cross(0, 1, tp, slack=-_ROUNDING).precision)

        return self._in_batches(at, recall, self._divisors[1])

    def _in_batches(self, at: Callable[[Floats], Floats], rates: Any, totals: Floats) -> Floats:
        """Return `at(rates × totals)`, with shape (S, K, B), from a few rates at a time."""
        rates = self._by_slice(rates)
        size = max(_BATCH_CELLS // totals.size, 1)
        batches = np.split(rates, range(size, rates.shape[1], size), axis=1)
        return np.hstack([at(batch[..., None] * totals[:, None]) for batch in batches])

    def _by_slice(self, points: Any) -> Floats:
        points = np.atleast_1d(np.asarray(points, np.float64))
        n_slices = self.trace.segments.n_slices
        n_resamples = self.trace.n_resamples
        if n_slices * n_resamples * points.shape[-1] > MAX_CURVE_CELLS:
            raise LimitError(
                f"{n_slices:,} slice(s) × {n_resamples:,} resample(s) × {points.shape[-1]:,} "
                f"point(s) is past the limit of {MAX_CURVE_CELLS:,}. Select fewer slices or "
                "points, or lower ",
                Arg("n_resamples"),
                ".",
            )
        return np.broadcast_to(points, (n_slices, points.shape[-1]))

    def _cross(self, a: Any, b: Any, c: Any, slack: float = _ROUNDING) -> _Crossing:
        """Find where a * fp + b * tp = c. The arguments broadcast to (S, K, B).

        Where a curve runs along its line, a positive `slack` gives the last such point, and a
        negative one the first.
        """
        top_fp, top_tp, bottom_fp, bottom_tp = self._extras[:, :, None]
        all_fp, all_tp, all_area = self.trace.ends[:, :, None]
        beyond_top = c * (1 + slack) - (a * top_fp + b * top_tp)
        is_in_top = beyond_top < 0
        is_in_rows = ~is_in_top & (beyond_top < a * all_fp + b * all_tp)

        # The step that holds each point: fp, tp and area at its start, and its two weights.
        steps = np.empty((5, *beyond_top.shape))
        for field, bottom in enumerate([all_fp, all_tp, all_area, bottom_fp, bottom_tp]):
            steps[field] = bottom
        slices, _, resamples = np.nonzero(is_in_rows)
        lines = [np.broadcast_to(term, is_in_rows.shape)[is_in_rows] for term in (a, b, beyond_top)]
        steps[:, is_in_rows] = self.trace.crossing_steps(
            slices.copy(), resamples.copy(), np.stack(lines, axis=1, dtype=np.float64)
        ).T
        fp, tp, area, negatives, positives = steps
        area = np.where(is_in_top, 0, area + (top_fp / 2 + fp) * top_tp)
        fp = np.where(is_in_top, 0, fp + top_fp)
        tp = np.where(is_in_top, 0, tp + top_tp)
        negatives = np.where(is_in_top, top_fp, negatives)
        positives = np.where(is_in_top, top_tp, positives)

        part = _share(c - a * fp - b * tp, a * negatives + b * positives).clip(0, 1)
        return _Crossing(
            fp + part * negatives,
            tp + part * positives,
            area + part * negatives * (tp + part * positives / 2),
            _share(tp + positives, tp + positives + fp + negatives),
        )


def _share(part: Floats, whole: Floats) -> Floats:
    """Divide, and give 1 where the whole is 0."""
    return np.divide(part, whole, out=np.ones(part.shape), where=whole != 0)
