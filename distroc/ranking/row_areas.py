"""A value for each row, from the order of its own scores, which `average="samples"` averages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.kernels.arrays import Floats
from distroc.parallel import lazy
from distroc.ranking.sorting import SlicedColumn
from distroc.ranking.validation import pooled_column

Summarise = Callable[[SlicedColumn], Floats]  # takes each row as a slice, and gives (rows, 2)


def mean_over_rows(rows: Rows | Shards, n_slices: int, summarise: Summarise) -> Any:
    """Return the weighted means in each slice, shaped (slices, 2). Lazy rows give a Dask array."""
    if isinstance(rows, Rows):
        return _means(ShardResult(_sums(rows, n_slices, summarise)))
    sums = rows.reduce("samples", _sums, add_arrays, n_slices, summarise)
    means = lazy.call("mean", _means, sums)
    return lazy.to_array("samples", [means], [[n_slices], [2]], np.float64)


def _sums(rows: Rows, n_slices: int, summarise: Summarise) -> Floats:
    """Return the sums of the weights and of the weighted summaries, with shape (3, slices)."""
    rows = rows if rows.weights is None else rows[rows.weights > 0]
    (cells,) = pooled_column(Rows(rows.codes, rows.values, None))
    starts = np.arange(len(rows) + 1) * rows.values.shape[1]
    summaries = summarise(SlicedColumn(cells, starts))
    terms = (rows.frequencies, *(summaries.T * rows.frequencies))
    return np.array([np.bincount(rows.slices, term, n_slices) for term in terms], np.float64)


def _means(sums: ShardResult) -> Floats:
    weights, *totals = sums.unwrap()
    return np.asarray(np.array(totals) / np.where(weights > 0, weights, np.nan)).T
