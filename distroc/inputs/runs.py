"""Runs of rows in a file, read now if they are few and by tasks if they are many."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from distroc.engine.graph import Graph
from distroc.inputs import shards
from distroc.kernels.arrays import Array

Run = TypeVar("Run")


def rows_per_task(row_cells: int) -> int:
    return max(1, shards.SHARD_CELLS // row_cells)


def read_runs(
    read: Callable[[Run], Array],
    runs: Sequence[Run],
    sizes: Sequence[int],
    row_cells: int,
    n_columns: int | None = None,
    dtype: Any = np.float64,
) -> Any:
    """The results of `read`, joined: a NumPy array, or a Dask array with a block for each run.

    `row_cells` counts all columns in use, so that the target and the scores are lazy together.
    """
    if sum(sizes) <= rows_per_task(row_cells):
        return np.concatenate([read(run) for run in runs])
    graph = Graph()
    refs = [graph.call("read", _read_as, dtype, read, run) for run in runs]
    chunks = [sizes] if n_columns is None else [sizes, [n_columns]]
    return graph.to_array("file", refs, chunks, dtype)


def _read_as(dtype: Any, read: Callable[[Run], Array], run: Run) -> Array:
    """Dask joins blocks in the first one's type, which may have no room for a missing label."""
    return read(run).astype(dtype, copy=False)
