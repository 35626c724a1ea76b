"""The AUC within each row of multilabel input, which `average="samples"` averages."""

from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.kernels.arrays import Floats
from distroc.parallel import lazy
from distroc.ranking.slice_areas import AgainstRest
from distroc.ranking.sorting import SlicedColumn
from distroc.ranking.validation import pooled_column


def mean_over_rows(rows: Rows | Shards, n_slices: int, max_fpr: float | None) -> Any:
    """Return the weighted mean in each slice, with shape (slices,). Lazy rows give a Dask array."""
    if isinstance(rows, Rows):
        return _mean(ShardResult(_sums(rows, n_slices, max_fpr)))
    sums = rows.reduce("samples", _sums, add_arrays, n_slices, max_fpr)
    return lazy.to_array("samples", [lazy.call("mean", _mean, sums)], [[n_slices]], np.float64)


def _sums(rows: Rows, n_slices: int, max_fpr: float | None) -> Floats:
    """Return the sums of the weighted AUCs and of the weights, with shape (2, slices)."""
    rows = rows if rows.weights is None else rows[rows.weights > 0]
    (cells,) = pooled_column(Rows(rows.codes, rows.values, None))
    starts = np.arange(len(rows) + 1) * rows.values.shape[1]
    aucs = AgainstRest(max_fpr=max_fpr).of_slices(SlicedColumn(cells, starts))[:, 0]
    terms = (aucs * rows.frequencies, rows.frequencies)
    return np.array([np.bincount(rows.slices, term, n_slices) for term in terms], np.float64)


def _mean(sums: ShardResult) -> Floats:
    totals, weights = sums.unwrap()
    return np.asarray(totals / np.where(weights > 0, weights, np.nan))
