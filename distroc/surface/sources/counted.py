"""Surfaces that are counted from their rows whenever a region is asked for."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import SHARD_CELLS, Shards
from distroc.data.summary import RowSummary, report_size
from distroc.errors import LimitError
from distroc.kernels.arrays import Array, Ints, flat_points
from distroc.limits import MAX_SCATTERED_POINTS, MAX_SURFACE_COUNTS
from distroc.parallel import lazy
from distroc.parallel.cluster import n_threads
from distroc.parallel.lazy import Lazy
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Tiling, region_at
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import SliceSummary, Source, SurfaceMetadata

BLOCK_POINTS = 2**14  # of scattered points, which cost far more than a grid's
_CHECKED_POINTS = 16
_LEAST_ROWS_PER_CLASS = 16  # in a shard of rows in memory
_TASK_CELLS = 2**27  # points × scores


class CountedSource(Source):
    """Counts a region with a task for each batch of shards, and adds up their results."""

    state = "lazy"

    def __init__(self, rows: ScoredRows, points: Points, *, spans_scores: bool = False) -> None:
        self.labels = rows.labels
        self.points = points
        self.dimensions = rows.dimensions
        self._rows = rows
        self._shards = rows.shards
        self._spans_scores = spans_scores
        n_classes = len(rows.labels)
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
        return vars(self) | {"_rows": replace(self._rows, memory=None)}

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._rows.count_dtype()

    @property
    def tasks_per_block(self) -> int:
        return self._shards.n_reduce_tasks + 1

    def with_points(self, points: Points, *, spans_scores: bool = False) -> "CountedSource":
        return CountedSource(self._rows, points, spans_scores=spans_scores)

    def known_support(self) -> Array | None:
        return self._rows.support

    @property
    def has_sampling_weights(self) -> bool:
        return self._rows.has_sampling_weights

    def metadata(self) -> SurfaceMetadata:
        metadata = metadata_of(self._rows, {"points": self.points.identity()})
        return replace(metadata, spans_scores=self._spans_scores)

    def counts(self, region: Region) -> Lazy:
        dtype = self.dtype
        add = partial(_add, dtype=dtype)
        results = [
            self._shards.reduce("count", _count, add, self.points.within(part), dtype)
            for part in self._parts(region)
        ]
        # Rows that no summary has seen are reported on by the first block.
        report = self.known_support() is None and all(span.start == 0 for span in region)
        return lazy.call("counts", _finish, dtype, report, *results)

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        if not self.dimensions:
            return super().slice_counts(slices, region)
        add = partial(_add, dtype=self.dtype)
        points = self.points.within(region)
        arguments = (slices, points, len(self.labels), self.dtype)
        result = self._rows.shards.reduce("count", _count_slices, add, *arguments)
        return lazy.call("counts", ShardResult.unwrap, result)

    def slice_summary(self) -> SliceSummary:
        if not self.dimensions:
            return super().slice_summary()
        rows, _ = self._rows.shards.gather()
        parts = [
            RowSummary.of_rows(rows[rows.slices == k], self._rows.kind, len(self.labels))
            for k in range(self.dimensions.n_slices)
        ]
        has_argmax = self._rows.kind.has_columns
        return SliceSummary(
            np.array([part.n_rows for part in parts]),
            np.array([part.support for part in parts]),
            np.array([part.argmax_counts for part in parts]) if has_argmax else None,
            np.array([part.digest for part in parts]),
        )

    def _parts(self, region: Region) -> list[Region]:
        """Split a region of scattered points, if the shards alone would leave threads idle."""
        if isinstance(self.points, Grid):
            return [region]
        shards = self._shards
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


def metadata_of(rows: ScoredRows, settings: dict[str, object]) -> SurfaceMetadata:
    """Summarise the rows. The fingerprint covers them and the `settings` that give the points."""
    summary = rows.summary()
    identity = {"labels": rows.labels, "kind": rows.kind.name, "rows": summary.n_rows}
    if rows.dimensions:
        identity["dimensions"] = rows.dimensions.names
    digest = fingerprint(identity | settings, summary.digest)
    return SurfaceMetadata(
        summary.n_rows, summary.support, summary.argmax_counts, digest, rows.has_sampling_weights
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


def _count_slices(rows: Rows, slices: Ints, points: Points, n_classes: int, dtype: Any) -> Array:
    counts = np.zeros((len(slices), n_classes, n_classes, *points.shape), dtype)
    for place, number in enumerate(slices):
        part: Any = rows[rows.slices == number]
        if len(part):
            part = part if isinstance(points, Grid) else part.counter(points.kind, n_classes)
            counts[place] = _count(part, points, dtype)
    return counts


def _add(parts: list[Array], dtype: np.dtype[Any]) -> Array:
    total: Array = np.add(parts[0], parts[1], dtype=dtype, casting="unsafe")
    for part in parts[2:]:
        np.add(total, part, out=total, casting="unsafe")
    return total


def _finish(dtype: np.dtype[Any], report: bool, first: ShardResult, *others: ShardResult) -> Array:
    """Join the counts of a region's parts, and raise or report what reading the rows found."""
    counts: Array = first.unwrap()
    if report:
        report_size(first.n_read, first.n_kept, flat_points(counts)[..., 0].sum())
    if others:
        counts = np.concatenate([counts, *(result.unwrap() for result in others)], axis=2)
    return counts.astype(dtype, copy=False)
