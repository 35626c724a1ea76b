"""Counts some slices of a surface at a block of points, from shards that may hold any slices."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.kernels.arrays import Array, Ints
from distroc.surface.points import Grid, Points

# Counting one score takes about as long as filling so many cells of a table.
_GRID_CELLS_PER_SCORE = 4
_POINTS_PER_CELL = 8  # scattered points at which a score is weighed in the time of one cell


@dataclass(frozen=True)
class Tally:
    """The counts of some shards, and those of their rows that are not counted yet."""

    counts: Array | None  # of shape (slices × C, C, *points.shape)
    waiting: Rows  # their codes are `position of the slice * C + class`
    total_weight: float  # of all rows of these shards, in whichever slice

    def __sizeof__(self) -> int:
        return self.waiting.__sizeof__() + (0 if self.counts is None else self.counts.nbytes)


@dataclass(frozen=True)
class SliceCounter:
    """The summary of a shard, and the merge of summaries, that count these slices and points.

    A table costs its size in time and memory, however few rows it counts. So rows wait until they
    are worth a table, and a shard with few rows of these slices hands on just those rows.
    """

    slices: Ints  # rising, and without repeats
    points: Points
    n_classes: int
    dtype: np.dtype[Any]

    def of_rows(self, rows: Rows) -> Tally:
        total_weight = len(rows) if rows.weights is None else rows.weights.sum()
        return self.merge([Tally(None, self._select(rows), total_weight)])

    def merge(self, parts: list[Tally]) -> Tally:
        tables = [part.counts for part in parts if part.counts is not None]
        waiting = Rows.concatenate([part.waiting for part in parts])
        if self._is_worth_a_table(len(waiting)):
            tables.append(self._count(waiting))
            waiting = waiting[np.arange(0)]  # a view would keep the rows in memory
        counts = add_counts(tables, self.dtype) if tables else None
        return Tally(counts, waiting, sum(part.total_weight for part in parts))

    def finish(self, tally: Tally) -> Array:
        """Count the rows that still wait, and return all counts, of shape (slices, C, C, …)."""
        tables = [] if tally.counts is None else [tally.counts]
        if len(tally.waiting) or not tables:
            tables.append(self._count(tally.waiting))
        counts = add_counts(tables, self.dtype)
        return counts.reshape(len(self.slices), self.n_classes, *counts.shape[1:])

    def _select(self, rows: Rows) -> Rows:
        """Take the rows of these slices, and give each slice its own true classes."""
        first = self.slices[0]
        last = self.slices[-1]
        position_of = np.full(last - first + 1, -1, np.int32)
        position_of[self.slices - first] = np.arange(len(self.slices))
        kept = np.flatnonzero((rows.slices >= first) & (rows.slices <= last))
        positions = position_of[rows.slices[kept] - first]
        kept = kept[positions >= 0]
        codes = positions[positions >= 0] * self.n_classes + rows.codes[kept]
        weights = None if rows.weights is None else rows.weights[kept]
        return Rows(codes, rows.values.take(kept, axis=0), weights)

    def _is_worth_a_table(self, n_rows: int) -> bool:
        n_points = math.prod(self.points.shape)
        cells_per_score = _GRID_CELLS_PER_SCORE
        if not isinstance(self.points, Grid):
            cells_per_score = max(cells_per_score, n_points // _POINTS_PER_CELL)
        return n_rows * cells_per_score >= len(self.slices) * self.n_classes * n_points

    def _count(self, rows: Rows) -> Array:
        kind = self.points.kind
        n_slices = len(self.slices)
        if not isinstance(self.points, Grid):
            return rows.counter(kind, n_slices * self.n_classes).count(self.points.table())
        from distroc.kernels.counting.grid import count_box

        values = kind.signed(rows.values)
        axes = self.points.parameter_axes()
        return count_box(rows.codes, values, rows.weights, axes, kind.multiplies, n_slices)


def add_counts(tables: list[Array], dtype: np.dtype[Any]) -> Array:
    """Add tables in a type that holds their sum. None of them is changed."""
    if len(tables) == 1:
        return tables[0]
    total: Array = np.add(tables[0], tables[1], dtype=dtype, casting="unsafe")
    for table in tables[2:]:
        np.add(total, table, out=total, casting="unsafe")
    return total
