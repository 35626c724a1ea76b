"""Computes a statistic of the order of the scores within each slice, in memory or on Dask.

Rows are sorted by slice first, and by score second. A task takes a run of whole slices, and
handles them all at once. A slice that is too large for one task becomes columns of a `Ranking`,
which cuts them into ranges of scores.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, TypeAlias

import numpy as np

from distroc.data.alignment import RowLayout
from distroc.data.dimensions import Dimensions
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays, count_by_slice
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import map_in_threads, map_in_turn
from distroc.ranking import distributed_sort
from distroc.ranking.distributed_sort import Extract, Ranking
from distroc.ranking.routes import Route, each_rows, follow
from distroc.ranking.sorting import Column, Mapper, SlicedColumn

Piece: TypeAlias = tuple[Ints, Floats]  # the numbers of some slices, and the result of each

_THREAD_CELLS = 2**18  # of the run of slices that a thread takes at a time


class SliceStatistic(Protocol):
    """A result for each slice, which is combined from K numbers about each of its columns."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one slice's result."""

    def of_slices(self, column: SlicedColumn) -> Floats:
        """Summarise a column within each of many whole slices, with shape (slices, K)."""

    def of_ranking(self, ranking: Ranking) -> Route:
        """Plan to summarise each column of lazy rows from its ranges, with shape (columns, K)."""

    def combine(self, summaries: Floats) -> Floats:
        """Turn summaries of shape (slices, columns, K) into results of shape (slices, *shape)."""


@dataclass(frozen=True)
class SlicedRanking:
    """Columns to rank within each slice, taken from rows that have the column "slice"."""

    rows: Rows | Shards
    extract: Extract
    n_columns: int  # of the rows' scores
    dimensions: Dimensions
    layout: RowLayout

    def summarise(self, statistic: SliceStatistic) -> Any:
        """Return the statistic with shape (slices, *shape), and NaN where a slice has no rows.

        Lazy rows give a Dask array. Before it is computed, they are read only to count the rows
        of each slice, unless `dim` tells that, and to sample the scores of very large slices.
        """
        shape = (self.dimensions.n_slices, *statistic.shape)
        if isinstance(self.rows, Rows):
            return _fill(
                shape, _of_whole_slices(self.rows, self.extract, statistic, map_in_threads)
            )
        batches = self._batches_of_whole_slices(self.rows)
        if batches is None:
            pieces = self._shuffled(self.rows, statistic)
        else:
            task = _Task(self.extract, statistic)
            shards = each_rows(self.rows)
            pieces = [lazy.call("slices", task.of_shards, *shards[batch]) for batch in batches]
        result = lazy.call("fill", _fill, shape, *pieces)
        return lazy.to_array("slices", [result], [[size] for size in shape], np.float64)

    @property
    def _most_rows(self) -> int:
        """The number of rows that one task should take."""
        return max(distributed_sort.RANGE_ROWS // self.n_columns, 1)

    def _slice_size(self, shards: Shards) -> int | None:
        """Return the number of rows that each slice was given, if `dim` alone made the slices."""
        n_cells = math.prod(self.layout.sizes.values())
        if self.dimensions.names != self.layout.kept.names or sum(shards.sizes or ()) != n_cells:
            return None
        return n_cells // self.dimensions.n_slices if n_cells else None

    def _batches_of_whole_slices(self, shards: Shards) -> list[slice] | None:
        """Return runs of shards that share no slice, or `None` if rows must be shuffled."""
        if shards.sizes is None:
            return None
        if sum(shards.sizes) <= self._most_rows:
            return [slice(None)]
        slice_size = self._slice_size(shards)
        kept = self.layout.kept.names
        is_cut = any(len(sizes) > 1 for dim, sizes in self.layout.chunks.items() if dim not in kept)
        if slice_size is None or is_cut or not self.layout.chunks:
            return None
        # Each of Dask's blocks holds whole slices, but may have been cut into several shards.
        ends = np.flatnonzero(np.cumsum(shards.sizes) % slice_size == 0) + 1
        return [slice(*span) for span in pairwise([0, *ends])]

    def _shuffled(self, shards: Shards, statistic: SliceStatistic) -> list[Lazy]:
        """Send runs of whole slices to a task each, and rank the large slices in ranges."""
        n_slices = self.dimensions.n_slices
        slice_size = self._slice_size(shards)
        if slice_size is None:
            sizes = shards.aggregate("slice-sizes", count_by_slice, add_arrays, n_slices).unwrap()
        else:
            sizes = np.full(n_slices, slice_size)
        is_large = sizes > self._most_rows

        routes = []
        if is_large.any():
            large = np.flatnonzero(is_large)
            route = statistic.of_ranking(Ranking(shards, _ColumnsOfSlices(self.extract, large)))
            gather = partial(_gather_large_slices, route.gather, statistic, large)
            routes.append(replace(route, gather=gather))
        small_sizes = np.where(is_large, 0, sizes)
        if small_sizes.any():
            n_runs = math.ceil(small_sizes.sum() / self._most_rows)
            runs = np.minimum((small_sizes.cumsum() - small_sizes) // self._most_rows, n_runs - 1)
            runs[is_large] = n_runs  # which no task receives
            send = partial(_send, runs.astype(np.min_scalar_type(n_runs)), n_runs)
            routes.append(Route(send, n_runs, _Task(self.extract, statistic).of_parcels, _chain))
        return follow(shards, routes) if routes else []


@dataclass(frozen=True)
class _Task:
    """What a task does with all the rows of some slices."""

    extract: Extract
    statistic: SliceStatistic

    def of_shards(self, *parts: Rows) -> list[Piece]:
        return self.of_parcels(list(parts))

    def of_parcels(self, parts: list[Rows]) -> list[Piece]:
        if not parts:
            return []
        rows = parts[0] if len(parts) == 1 else Rows.concatenate(parts)
        parts.clear()  # frees them
        return _of_whole_slices(rows, self.extract, self.statistic, map_in_turn)


def _of_whole_slices(
    rows: Rows, extract: Extract, statistic: SliceStatistic, run: Mapper
) -> list[Piece]:
    """Return the result of each slice that has rows."""
    if not len(rows):
        return []
    slices = rows.slices
    first = slices.min()
    keys = slices - first if first else slices
    rows, all_starts = _sorted_by(replace(rows, columns={}), keys, int(keys.max()) + 1, run)
    filled = np.flatnonzero(np.diff(all_starts))
    starts = np.append(all_starts[filled], len(rows))

    def of_run(span: tuple[int, int]) -> Piece:
        begin, end = span
        part = rows[starts[begin] : starts[end]]
        part_starts = starts[begin : end + 1] - starts[begin]
        summaries = []
        for column in extract(part):
            values_per_row = len(column.values) // len(part)  # a micro average has several
            summaries.append(
                statistic.of_slices(SlicedColumn(column, part_starts * values_per_row))
            )
        return first + filled[begin:end], statistic.combine(np.stack(summaries, axis=1))

    step = max(_THREAD_CELLS * len(rows) // rows.values.size, 1)
    edges = np.unique(starts.searchsorted([*range(0, len(rows), step), len(rows)]))
    return run(of_run, pairwise(edges))


def _sorted_by(
    rows: Rows, keys: Array, n_keys: int, run: Mapper = map_in_turn
) -> tuple[Rows, Ints]:
    """Sort rows by keys below `n_keys`, stably and in linear time. Also return each key's start."""
    from distroc.kernels.ranking.sliced import key_starts, place_by_key

    if (keys[:-1] <= keys[1:]).all():
        # Of the keys' own type, since NumPy would else convert all of them.
        starts = keys.searchsorted(np.arange(n_keys, dtype=keys.dtype))
        return rows, np.append(starts, len(keys))
    starts = key_starts(keys, n_keys)

    def place(array: Array | None) -> Array | None:
        if array is None:
            return None
        table = np.ascontiguousarray(array).reshape(len(array), -1)
        placed = np.empty_like(table)
        place_by_key(table, keys, starts, placed)
        return placed.reshape(array.shape)

    arrays = [rows.values, rows.codes, rows.weights, *rows.columns.values()]
    values, codes, weights, *columns = run(place, arrays)
    return Rows(codes, values, weights, dict(zip(rows.columns, columns, strict=True))), starts


def _send(run_of_slice: Array, n_runs: int, rows: Rows) -> dict[int, Rows]:
    """Return a shard's rows by the run of slices that they belong to."""
    rows = replace(rows, columns={"slice": rows.slices})
    rows, starts = _sorted_by(rows, run_of_slice.take(rows.slices), n_runs + 1)
    filled = np.flatnonzero(np.diff(starts[: n_runs + 1])).tolist()
    return {run: rows[starts[run] : starts[run + 1]] for run in filled}


@dataclass(frozen=True)
class _ColumnsOfSlices:
    """Extracts all the columns of one slice, then those of the next, and so on."""

    extract: Extract
    numbers: Ints  # of those slices, rising

    def __call__(self, rows: Rows) -> Sequence[Column]:
        n_slices = len(self.numbers)
        keys = self.numbers.searchsorted(rows.slices)
        keys[self.numbers.take(keys, mode="clip") != rows.slices] = n_slices
        rows, starts = _sorted_by(replace(rows, columns={}), keys, n_slices + 1)
        spans = pairwise(starts[: n_slices + 1])
        return [column for start, stop in spans for column in self.extract(rows[start:stop])]


def _gather_large_slices(
    gather: Callable[..., Floats], statistic: SliceStatistic, numbers: Ints, *received: Any
) -> list[Piece]:
    summaries = gather(*received)
    by_slice = summaries.reshape(len(numbers), -1, summaries.shape[1])
    return [(numbers, statistic.combine(by_slice))]


def _chain(*pieces_by_task: list[Piece]) -> list[Piece]:
    return [piece for pieces in pieces_by_task for piece in pieces]


def _fill(shape: tuple[int, ...], *pieces_by_task: list[Piece]) -> Floats:
    results = np.full(shape, np.nan)
    for numbers, values in _chain(*pieces_by_task):
        results[numbers] = values
    return results
