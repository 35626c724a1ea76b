"""The curves of counts under one set of weights, known at the ends of each segment.

One pass over the rows gives those points. Any other point is then a short walk from one of them.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from distroc.curves.draws import NO_DRAWS, Draws
from distroc.curves.segments import Segments
from distroc.curves.sorting import SortedRows
from distroc.kernels.arrays import Array, Floats, Ints

_LANES_PER_WALK = 16  # about so many resamples in a vector loop take as long as one on its own


@dataclass(frozen=True)
class Trace:
    """Each slice's curve through (false positives, true positives), for each resample."""

    segments: Segments
    draws: Draws | None  # None for the rows' own weights

    @property
    def n_resamples(self) -> int:
        return 1 if self.draws is None else self.draws.n_resamples

    @cached_property
    def _points(self) -> Floats:
        """(fp, tp, area) along the middle axis. Segment g of slice s begins at the point g + s."""
        from distroc.kernels.ranking.resampled import accumulate

        n_slices = self.segments.n_slices
        points = np.empty((n_slices + len(self.segments), 3, self.n_resamples))
        if self.draws is None:
            points[n_slices:] = self.segments.table["sums"]
        else:
            points.fill(0)  # `np.zeros` would be mapped twice: when it is read, and when written
            self._advance(points[n_slices:], for_precision=False)
        accumulate(points, self.segments.firsts)
        return points

    @property
    def _cost(self) -> float:
        return 1 + self.n_resamples / _LANES_PER_WALK

    def _advance(self, sums: Floats, *, for_precision: bool) -> None:
        work = partial(_sum_spans, self.draws, for_precision)
        self.segments.update(work, np.arange(len(sums)), sums, cost=self._cost)

    @cached_property
    def ends(self) -> Floats:
        """The negatives, the positives and the whole area, with shape (3, slices, resamples)."""
        last_points = self.segments.firsts[1:] + np.arange(self.segments.n_slices)
        return np.asarray(self._points[last_points].swapaxes(0, 1))

    def starts(self, segments: Ints) -> Floats:
        """Return (fp, tp, area) where some segments begin, with shape (segments, 3, resamples)."""
        return np.asarray(self._points[segments + self.segments.table["slice"][segments]])

    def sum_of_precisions(self, fp_above: Floats, tp_above: Floats) -> Floats:
        """Sum the positives' weights times their precisions, below some further rows.

        The arguments and the result have shape (slices, resamples).
        """
        slices = self.segments.table["slice"]
        sums = self.starts(np.arange(len(slices)))
        sums[:, 0] += fp_above[slices]
        sums[:, 1] += tp_above[slices]
        self._advance(sums, for_precision=True)
        return self.segments.sum_by_slice(sums[:, 2])

    def counts(self, thresholds: Floats) -> Floats:
        """Return fp and tp, with shape (2, slices, K, resamples), at thresholds (slices, K)."""
        from distroc.kernels.ranking.resampled import ends_at

        table = self.segments.table
        firsts = self.segments.firsts
        slices = np.arange(len(thresholds)).repeat(thresholds.shape[1])
        flat = thresholds.flatten()
        # The first segment that does not lie wholly at or above each threshold.
        segments = ends_at(table["lowest"].copy(), firsts[slices], firsts[slices + 1], flat)
        counts = self._points[segments + slices]
        within = np.flatnonzero(segments < firsts[slices + 1])
        within = within[table["highest"][segments[within]] >= flat[within]]
        sums = counts[within]
        work = partial(_sum_down_to, self.draws)
        self.segments.update(work, segments[within], flat[within], sums, cost=self._cost)
        counts[within] = sums
        by_slice: Floats = counts.reshape(*thresholds.shape, 3, self.n_resamples)
        return np.moveaxis(by_slice, 2, 0)[:2]

    def crossing_steps(self, slices: Ints, resamples: Ints, lines: Floats) -> Floats:
        """Find the first step at whose end a * fp + b * tp > c, for each row (a, b, c) of `lines`.

        Returns shape (lines, 5): fp, tp and area at the step's start, and its two weights.
        """
        from distroc.kernels.ranking.resampled import crossed_segments

        table = self.segments.table
        segments = crossed_segments(self._points, self.segments.firsts, slices, resamples, lines)
        steps = np.empty((len(lines), 5))
        steps[:, :3] = self._points[segments + slices, :, resamples]
        # A segment that is one step, as a common score's is, needs no walk.
        is_step = (table["highest"] == table["lowest"])[segments]
        ends = self._points[(segments + slices + 1)[is_step], :2, resamples[is_step]]
        steps[is_step, 3:] = ends - steps[is_step, :2]
        rest = np.flatnonzero(~is_step)
        found = steps.take(rest, axis=0)
        work = partial(_walk, self.draws)
        self.segments.update(work, segments[rest], resamples[rest], lines.take(rest, axis=0), found)
        steps[rest] = found
        return steps


def _sum_spans(
    draws: Draws | None,
    for_precision: bool,
    rows: SortedRows,
    first_rank: int,
    begins: Ints,
    ends: Ints,
    sums: Floats,
) -> None:
    from distroc.kernels.ranking.resampled import sum_observed, sum_resampled

    arrays = rows.for_kernels(first_rank)
    if draws is None:
        sum_observed(arrays, begins, ends, for_precision, sums)
    else:
        sum_resampled(arrays, draws.for_kernels(rows.shapes), begins, ends, for_precision, sums)


def _sum_down_to(
    draws: Draws | None,
    rows: SortedRows,
    first_rank: int,
    begins: Ints,
    ends: Ints,
    thresholds: Floats,
    sums: Floats,
) -> None:
    from distroc.kernels.ranking.resampled import ends_at

    ends = ends_at(rows.scores, begins, ends, thresholds)
    _sum_spans(draws, False, rows, first_rank, begins, ends, sums)


def _walk(draws: Draws | None, rows: SortedRows, first_rank: int, *arrays: Array) -> None:
    from distroc.kernels.ranking.resampled import walk_to_lines

    pools = NO_DRAWS if draws is None else draws.for_kernels(rows.shapes)
    walk_to_lines(rows.for_kernels(first_rank), pools, *arrays)
