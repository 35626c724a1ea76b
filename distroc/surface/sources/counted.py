"""Surfaces that are counted from their rows whenever a region is asked for."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from distroc.data.dimensions import Dimensions
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import SHARD_CELLS, Shards
from distroc.data.summary import report_size
from distroc.errors import Arg, LimitError
from distroc.kernels.arrays import Array, Ints, flat_points
from distroc.limits import (
    MAX_SCATTERED_POINTS,
    MAX_SLICE_CELLS,
    MAX_SURFACE_COUNTS,
    MAX_SURFACE_SLICES,
)
from distroc.parallel import lazy
from distroc.parallel.cluster import n_threads
from distroc.parallel.lazy import Lazy
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Tiling, region_at, shape_of
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import SliceSummary, Source, SurfaceMetadata
from distroc.surface.sources.slice_counter import SliceCounter, Tally, add_counts
from distroc.surface.sources.slice_survey import SliceSurvey

BLOCK_POINTS = 2**14  # of scattered points, which cost far more than a grid's
HELD_BYTES = 2**30  # of lazy rows that stay in memory while their slices are counted
_CHECKED_POINTS = 16
_LEAST_ROWS_PER_CLASS = 16  # in a shard of rows in memory
_TASK_CELLS = 2**27  # points × scores


class CountedSource(Source):
    """Counts a region with a task for each batch of shards, and adds up their results."""

    state = "lazy"

    def __init__(self, rows: ScoredRows, points: Points, *, spans_scores: bool = False) -> None:
        self.labels = rows.labels
        self.has_stated_order = rows.has_stated_order
        self.points = points
        self.dimensions = rows.dimensions
        self.rows = rows
        self._shards = rows.shards
        self._spans_scores = spans_scores
        self._survey: SliceSurvey | None = None
        n_classes = len(rows.labels)
        if self.dimensions:
            check_slices(self.dimensions, math.prod(points.shape), n_classes)
            self.dimensions.check_free(["true", "pred", *points.dims])
        if isinstance(points, Grid):
            self.tiling = Tiling.plan(points.shape, n_classes**2)
        else:
            self.tiling = scattered_tiling(points.shape[0], n_classes)
            if rows.memory is not None:
                # With many classes, a usual shard's tables would be far larger than the shard.
                width = min(n_classes, SHARD_CELLS // (_LEAST_ROWS_PER_CLASS * n_classes))
                if width < n_classes:
                    self._shards = Shards.of_memory(rows.memory, width)
            self._shards = self._shards.transformed("arrange", Rows.counter, points.kind, n_classes)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the rows only once: the shards hold them already."""
        return vars(self) | {"rows": replace(self.rows, memory=None)}

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self.rows.count_dtype()

    @property
    def tasks_per_block(self) -> int:
        return self._shards.n_reduce_tasks + 1

    def with_points(self, points: Points, *, spans_scores: bool = False) -> "CountedSource":
        source = CountedSource(self.rows, points, spans_scores=spans_scores)
        source._survey = self._survey
        return source

    def known_support(self) -> Array | None:
        return self.rows.support

    @property
    def has_sampling_weights(self) -> bool:
        return self.rows.has_sampling_weights

    def metadata(self) -> SurfaceMetadata:
        metadata = self.metadata_for({"points": self.points.identity()})
        return replace(metadata, spans_scores=self._spans_scores)

    def metadata_for(self, settings: dict[str, object]) -> SurfaceMetadata:
        """Summarise the rows, with a fingerprint of them and of `settings` that give the points."""
        rows = self.rows
        identity: dict[str, object] = {"labels": rows.labels, "kind": rows.kind.name}
        if self.dimensions:
            summary = self._surveyed().pooled
            identity["slices"] = self._surveyed().identity
        else:
            summary = rows.summary()
        digest = fingerprint(identity | {"rows": summary.n_rows} | settings, summary.digest)
        return SurfaceMetadata(
            summary.n_rows,
            summary.support,
            summary.argmax_counts,
            digest,
            rows.has_sampling_weights,
        )

    def counts(self, region: Region) -> Lazy:
        dtype = self.dtype
        add = partial(add_counts, dtype=dtype)
        results = [
            self._shards.reduce("count", _count, add, self.points.within(part), dtype)
            for part in self._parts(region, self._shards)
        ]
        # Rows that no summary has seen are reported on by the first block.
        report = self.known_support() is None and all(span.start == 0 for span in region)
        return lazy.call("counts", _finish, dtype, report, *results)

    def slice_summary(self) -> SliceSummary:
        return self._surveyed().summary if self.dimensions else super().slice_summary()

    def _surveyed(self) -> SliceSurvey:
        if self._survey is None:
            self._survey = SliceSurvey.of(self.rows)
        return self._survey

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        if not self.dimensions:
            return super().slice_counts(slices, region)
        rising, order = np.unique(slices, return_inverse=True)
        parts = self._parts(region, self.rows.shards)
        shards = self.rows.shards
        # A key must never stand for two tasks, so each way to read the rows has its own name.
        name = "count"
        is_whole = len(rising) == self.dimensions.n_slices and shape_of(region) == self.tiling.shape
        if (len(parts) > 1 or not is_whole) and self._fits_memory():  # other tasks need them too
            shards = shards.reused()
            name += "-held"
        needed = None
        if self._survey is not None:
            needed = self._survey.shards_with(rising)
            name += "-some"

        # Rows that no summary has seen are reported on by the first block of the first slice.
        is_first = rising[0] == 0 and all(span.start == 0 for span in region)
        counts = []
        for part in parts:
            counter = SliceCounter(rising, self.points.within(part), len(self.labels), self.dtype)
            tally = shards.reduce(name, counter.of_rows, counter.merge, needed=needed)
            report = is_first and part is parts[0] and self.known_support() is None
            counts.append(lazy.call(f"finish-{name}", _finish_slices, counter, report, tally))
        return lazy.call("counts", _arrange, order, self.dtype, *counts)

    def _fits_memory(self) -> bool:
        """Tell whether the rows are known to take at most `HELD_BYTES`."""
        sizes = self.rows.shards.sizes if self._survey is None else [self._survey.pooled.n_rows]
        # A row has its scores, and a class, a slice and perhaps a weight in 16 bytes.
        return sizes is not None and sum(sizes) * (8 * len(self.labels) + 16) <= HELD_BYTES

    def _parts(self, region: Region, shards: Shards) -> list[Region]:
        """Split a region of scattered points, if the shards alone would leave threads idle."""
        if isinstance(self.points, Grid):
            return [region]
        (span,) = region
        n_points = span.stop - span.start
        shard_cells = max(shards.sizes) * len(self.labels) if shards.sizes else SHARD_CELLS
        tasks_per_thread = 1 if shards.reread else 4
        parts_for_threads = math.ceil(tasks_per_thread * n_threads() / len(shards.batch_lengths))
        parts_for_work = math.ceil(n_points * shard_cells / _TASK_CELLS)
        n_parts = max(min(parts_for_work, parts_for_threads, n_points), 1)
        edges = [*range(span.start, span.stop, math.ceil(n_points / n_parts)), span.stop]
        return [(slice(start, stop),) for start, stop in pairwise(edges)]


def scattered_tiling(n_points: int, n_classes: int) -> Tiling:
    most = min(MAX_SCATTERED_POINTS, MAX_SURFACE_COUNTS // n_classes**2)
    if n_points > most:
        raise LimitError(
            f"{n_points:,} scattered points are past the limit of {most:,} for {n_classes:,} "
            "classes. Ask for fewer."
        )
    return Tiling.plan((n_points,), n_classes**2, BLOCK_POINTS)


def was_counted_on(source: Source, rows: ScoredRows) -> bool:
    """Tell whether a surface's counts are those of these rows.

    Other scores may share the support and the argmax, so a few middle points are counted again.
    """
    rows = rows.matched(source.labels, source.points.kind)
    stored = source.metadata()
    given = rows.summary()
    middle = [size // 2 for size in source.tiling.shape]
    last_span = slice(max(middle[-1] - _CHECKED_POINTS, 0), middle[-1] + 1)
    region = (*region_at(middle[:-1]), last_span)
    pairs = [
        (stored.support, given.support),
        (source.read(region), CountedSource(rows, source.points).read(region)),
    ]
    if stored.argmax_counts is not None and given.argmax_counts is not None:
        pairs.append((stored.argmax_counts, given.argmax_counts))
    tolerance = 1e-9 * stored.support.max() if stored.support.dtype.kind == "f" else 0
    return all(np.allclose(first, second, rtol=0, atol=tolerance) for first, second in pairs)


def check_slices(dimensions: Dimensions, n_points: int, n_classes: int) -> None:
    """Refuse a surface that has too many slices for its points and classes."""
    most_slices = min(MAX_SURFACE_SLICES, MAX_SLICE_CELLS // n_classes**2)
    if dimensions.n_slices > most_slices:
        raise LimitError(
            f"{dimensions.describe()} gives {dimensions.n_slices:,} slices, and the limit for a "
            f"surface of {n_classes:,} classes is {most_slices:,}. Use fewer or coarser keys in ",
            Arg("by"),
            ", or a part of the rows.",
        )
    most_points = MAX_SURFACE_COUNTS // (dimensions.n_slices * n_classes**2)
    if n_points > most_points:
        raise LimitError(
            f"{n_points:,} points in each slice of {dimensions.describe()} are past the limit of "
            f"{MAX_SURFACE_COUNTS // n_classes**2:,} slices × points for {n_classes:,} classes. "
            f"Ask for {most_points:,} points or fewer, or use fewer slices."
        )


def _count(rows: Any, points: Points, dtype: np.dtype[Any]) -> Array:
    """Count one shard, to shape (C, C, *points.shape).

    It is `Rows` for a grid, and a `Counter` for scattered points.
    """
    if isinstance(points, Grid):
        from distroc.kernels.counting.grid import count_box

        values = points.kind.signed(rows.values)
        axes = points.parameter_axes()
        return count_box(rows.codes, values, rows.weights, axes, points.kind.multiplies)
    counts: Array = rows.count(points.table())
    return counts.astype(dtype) if dtype.itemsize < counts.itemsize else counts


def _finish_slices(counter: SliceCounter, report: bool, result: ShardResult) -> Array:
    """Finish the counts of some slices, and raise or report what reading the rows found."""
    tally: Tally = result.unwrap()
    if report:
        report_size(result.n_read, result.n_kept, tally.total_weight)
    return counter.finish(tally)


def _arrange(order: Ints, dtype: np.dtype[Any], *parts: Array) -> Array:
    """Join the counts of a region's parts, with their slices in the order that was asked for."""
    counts = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    if not np.array_equal(order, np.arange(len(counts))):
        counts = counts[order]
    return counts.astype(dtype, copy=False)


def _finish(dtype: np.dtype[Any], report: bool, first: ShardResult, *others: ShardResult) -> Array:
    """Join the counts of a region's parts, and raise or report what reading the rows found."""
    counts: Array = first.unwrap()
    if report:
        report_size(first.n_read, first.n_kept, flat_points(counts)[..., 0].sum())
    if others:
        counts = np.concatenate([counts, *(result.unwrap() for result in others)], axis=2)
    return counts.astype(dtype, copy=False)
