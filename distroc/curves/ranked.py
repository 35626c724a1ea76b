"""`RankedRows`: rows that were sorted once, for every curve, area and resample."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from distroc.curves import pairing
from distroc.curves.draws import Draws
from distroc.curves.reading import CurveRows
from distroc.curves.segments import Segments
from distroc.curves.sizes import ClassSizes
from distroc.curves.sorting import sort_in_memory, sort_lazily
from distroc.curves.trace import Trace
from distroc.curves.weighted import WeightedCurves
from distroc.data.dimensions import Dimensions
from distroc.data.rows import Rows
from distroc.errors import Arg, InputError, LimitError
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.limits import MAX_CURVE_STEPS, MAX_CURVE_SUMS, MAX_PAIRED_AUC_ROWS
from distroc.ranking.sorting import check_range

# About so many numbers are held for each resample, while a statistic is computed.
_SUMS_PER_SEGMENT = 6
_SUMS_PER_SLICE = 30


class _Sorted:
    """All slices of one input, with what is found about them on first use."""

    def __init__(self, rows: CurveRows) -> None:
        self.rows = rows
        ranges: list[Any]
        if isinstance(rows.table, Rows):
            ranges = [sort_in_memory(rows.table, rows.design)]
            self.n_rows = len(ranges[0])
        else:
            ranges, self.n_rows = sort_lazily(rows.table, rows.design)
        self.segments = Segments.of(ranges, self.n_rows, rows.dimensions.n_slices)
        self.observed = WeightedCurves(Trace(self.segments, None))
        self.totals = self.observed.trace.ends[:2, :, 0].T.copy()
        check_range(self.totals)

    @cached_property
    def sizes(self) -> ClassSizes:
        return ClassSizes.of(self.rows, self.totals)

    @cached_property
    def fingerprints(self) -> Array:
        return pairing.fingerprints(pairing.numbered(self.rows))

    @cached_property
    def with_shared_weights(self) -> "_Sorted":
        """The same rows, with random weights that do not depend on the scores."""
        if self.rows.n_subjects:
            return self
        return _Sorted(pairing.as_own_subjects(pairing.numbered(self.rows)))


class RankedRows:
    """The sorted rows of S slices. They give curves, under their own weights or resampled."""

    def __init__(self, rows: CurveRows) -> None:
        self.rows = rows
        self.dimensions = rows.dimensions
        self._all = _Sorted(rows)
        self._slices = np.arange(self.n_slices)  # their numbers in `_all`
        self.observed = self._all.observed

    @property
    def n_slices(self) -> int:
        return self.dimensions.n_slices

    @property
    def sizes(self) -> ClassSizes:
        return self._all.sizes.select(self._slices)

    @property
    def _segments(self) -> Segments:
        return self.observed.trace.segments

    @property
    def score_range(self) -> tuple[float, float]:
        """The least and the greatest score, of all slices."""
        table = self._segments.table
        return float(table["lowest"].min(initial=np.inf)), float(
            table["highest"].max(initial=-np.inf)
        )

    def resample(self, n_resamples: int, seed: int, first: int = 0) -> WeightedCurves:
        """Return the curves of so many resamples, from the number `first` of this seed's series."""
        most = MAX_CURVE_SUMS // (
            _SUMS_PER_SEGMENT * len(self._segments) + _SUMS_PER_SLICE * self.n_slices
        )
        if n_resamples > most:
            raise LimitError(
                Arg("n_resamples", n_resamples),
                f" would take too much memory. These rows, in {self.n_slices:,} slice(s), allow at "
                f"most {most:,}. Lower it, or select fewer slices. For values alone, use 0.",
            )
        return WeightedCurves(Trace(self._segments, Draws(int(n_resamples), seed, int(first))))

    def select(self, dimensions: Dimensions, slices: Ints) -> "RankedRows":
        """Keep some slices, as `Dimensions.select` gives them. Their resamples stay the same."""
        return self._view(self._all, dimensions, self._slices[slices])

    def _view(self, source: _Sorted, dimensions: Dimensions, slices: Ints) -> "RankedRows":
        view = copy(self)
        view.dimensions = dimensions
        view._all = source
        view._slices = slices
        view.observed = WeightedCurves(Trace(source.segments.select(slices), None))
        return view

    def paired_with(self, other: "RankedRows") -> tuple["RankedRows", "RankedRows"]:
        """Return both rankings, such that a row has one weight in their resamples of one seed."""
        if not self.rows.n_subjects and self._all.n_rows > MAX_PAIRED_AUC_ROWS:
            raise LimitError(
                f"a paired comparison is limited to {MAX_PAIRED_AUC_ROWS:,} rows, not "
                f"{self._all.n_rows:,}. Compare the curves of a random sample of the rows."
            )
        if not self._has_rows_of(other):
            raise InputError(
                "the two curves must be of the same rows, in one order: with the same classes, "
                "weights, groups and slices, and differing only in their scores. With ",
                Arg("missing", "drop"),
                ", leave out the rows that lack either score from both.",
            )
        return self._with_shared_weights(), other._with_shared_weights()

    def _with_shared_weights(self) -> "RankedRows":
        return self._view(self._all.with_shared_weights, self.dimensions, self._slices)

    def _has_rows_of(self, other: "RankedRows") -> bool:
        mine = self.dimensions.coordinates
        theirs = other.dimensions.coordinates
        return (
            list(mine) == list(theirs)
            and all(index.equals(theirs[name]) for name, index in mine.items())
            and self.rows.design.has_frequencies == other.rows.design.has_frequencies
            and np.array_equal(
                self._all.fingerprints[self._slices], other._all.fingerprints[other._slices]
            )
        )

    def steps(self) -> tuple[Ints, Floats, Floats, Floats]:
        """Return the slice, the score, and the false and true positives of each distinct score.

        All have shape (steps,). They are ordered by slice, and then by falling score.
        """
        from distroc.kernels.ranking.resampled import running_totals

        segments = self._segments
        n_steps = segments.count_steps()
        if n_steps.sum() > MAX_CURVE_STEPS:
            raise LimitError(
                f"there are {n_steps.sum():,} distinct scores, and the limit for listing them all "
                f"is {MAX_CURVE_STEPS:,}. Give ",
                Arg("thresholds"),
                ", select fewer slices, or round the scores.",
            )
        scores, negatives, positives = segments.list_steps(n_steps)
        slices = segments.table["slice"].repeat(n_steps)
        return slices, scores, running_totals(negatives, slices), running_totals(positives, slices)
