"""A surface as lazy, labelled arrays, and as a table with a row per point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distroc.data.kinds import TAKING, ScoreKind
from distroc.data.labels import Labels, label_array
from distroc.decision.intervals import rate_bounds
from distroc.errors import Arg, InputError, LimitError
from distroc.goals.confusion import rates_of, ratio, table_of
from distroc.goals.goal import Goal
from distroc.goals.measures import quote
from distroc.kernels.arrays import Array, Floats, Ints, flat_points, widen
from distroc.limits import MAX_FRAME_CELLS
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.lazy_array import array_of
from distroc.storage.tiling import Region, Shape, Tiling, tile_sizes
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source
from distroc.surface.sources.layout import CELL_DIMS, axis_attributes, parameter_dim

if TYPE_CHECKING:
    import xarray as xr


_LISTED_TASKS = 64  # a larger grid's tasks are made when it is known which blocks are used


def _from_blocks(
    source: Source,
    name: str,
    block_of: Callable[[Region], Lazy],
    class_dims: tuple[str, ...],
    dtype: Any,
) -> xr.DataArray:
    """Build a lazy array over `class_dims` and the points, from a lazy value for each block."""
    import dask.array as da
    import xarray as xr  # slow to load, and queries do without it

    points = source.points
    tiling = source.tiling
    labels = label_array(source.labels)
    coords: dict[str, Any] = {
        dim: labels[1:] if dim == "boundary" else labels for dim in class_dims
    }
    lengths = [len(classes) for classes in coords.values()]
    chunks = [(length,) for length in lengths] + tile_sizes(tiling.shape, tiling.block)
    if isinstance(points, Grid) and tiling.n_blocks * source.tasks_per_block > _LISTED_TASKS:
        data = array_of(name, partial(_numbered, block_of, tiling), chunks, dtype)
    elif tiling.n_blocks:
        data = lazy.to_array(name, map(block_of, tiling.blocks()), chunks, dtype)
    else:
        data = da.empty((*lengths, 0), dtype=dtype)
    if isinstance(points, Grid):
        coords |= _grid_coords(points, source.labels)
    return xr.DataArray(data, coords, (*class_dims, *points.dims), name)


def _grid_coords(grid: Grid, labels: Labels) -> dict[str, Any]:
    attributes = axis_attributes(labels)
    coords = {}
    for dim, weights in zip(grid.dims, grid.weights, strict=True):
        coords[dim] = (dim, weights, attributes[dim])
    if not grid.kind.multiplies:  # then the weights may overflow, or all round to 1
        for dim, offsets in zip(grid.dims, grid.offsets, strict=True):
            name = dim.replace("weight", "offset")
            coords[name] = (dim, offsets, attributes[name])
    return coords


def _numbered(block_of: Callable[[Region], Lazy], tiling: Tiling, number: int) -> Lazy:
    return block_of(tiling.block_at(number))


def _map_counts(
    source: Source,
    name: str,
    function: Callable[[Array], Array],
    class_dims: tuple[str, ...],
    dtype: Any,
) -> xr.DataArray:
    """Build a lazy array by applying a function to each block's counts."""
    block_of = partial(_mapped_block, source, name, function)
    return _from_blocks(source, name, block_of, class_dims, dtype)


def _mapped_block(
    source: Source, name: str, function: Callable[[Array], Array], block: Region
) -> Lazy:
    return lazy.call(name, function, source.counts(block))


def counts(source: Source) -> xr.DataArray:
    dtype = widen(np.empty(0, source.dtype)).dtype
    return _map_counts(source, "counts", widen, CELL_DIMS, dtype)


def rates(source: Source) -> xr.DataArray:
    return _map_counts(source, "rates", rates_of, CELL_DIMS, np.float64)


def intervals(source: Source, confidence: float) -> xr.Dataset:
    if source.has_sampling_weights:
        raise InputError(
            "a surface holds sums of weights, which give no intervals under ",
            Arg("weight_type", "sampling"),
            ". For one point, use point.intervals(scores=scores). If a row of weight 3 stands for "
            "three rows, give the scores ",
            Arg("weight_type", "frequency"),
            ".",
        )
    bounds = partial(rate_bounds, tail=(1 - confidence) / 2)
    low = _map_counts(source, "low", partial(bounds, end=0), CELL_DIMS, np.float64)
    high = _map_counts(source, "high", partial(bounds, end=1), CELL_DIMS, np.float64)
    return low.to_dataset().assign(high=high).assign_attrs(confidence=confidence)


def parameters(source: Source, name: str) -> xr.DataArray:
    """Build the lazy array of the points' "weights", "offsets" or "thresholds"."""
    getattr(source.points.kind, name)(np.ones(len(source.labels)))  # refuses what the kind lacks
    block_of = partial(_parameter_block, source.points, name)
    return _from_blocks(source, name, block_of, (parameter_dim(name),), np.float64)


def _parameter_block(points: Points, name: str, block: Region) -> Lazy:
    return lazy.call(name, _parameters, points.within(block), name)


def _parameters(points: Points, name: str) -> Floats:
    if isinstance(points, Grid) and name != "thresholds":  # exactly the axes, whatever the kind
        points = replace(points, kind=TAKING[name])
    values: Floats = getattr(points.kind, name)(points.table())
    return values.T.reshape(-1, *points.shape)


def metric(source: Source, goal: Goal) -> xr.DataArray:
    support = source.known_support()
    if support is not None:
        goal.check_priors(support)
        goal.warn_of_absent_classes(support)
    values = _map_counts(source, "metric", partial(_values, goal, support), (), np.float64)
    return values.rename(goal.name)


def _values(goal: Goal, support: Array | None, counts: Array) -> Floats:
    cells = flat_points(counts)
    if support is None:  # lazy rows: any point's row sums tell
        support = cells[..., 0].sum(axis=1)
        goal.check_priors(support)
        goal.warn_of_absent_classes(support)
    confusions = goal.confusions(table_of(cells), support)
    return goal.objective(confusions).reshape(counts.shape[2:])


def to_dataframe(source: Source, *, in_memory: bool) -> Any:
    labels = source.labels
    kind = source.points.kind
    shape = source.tiling.shape
    n_points = source.tiling.n_points
    n_columns = len(labels) * (len(labels) + 2)
    if in_memory and n_points * n_columns > MAX_FRAME_CELLS:
        raise LimitError(
            f"the table would have {n_points:,} rows of {n_columns:,} columns, and the limit is "
            f"{MAX_FRAME_CELLS:,} cells. Give lazy=True for a Dask frame, "
            "or select points first with "
            ".where or .pareto."
        )
    no_counts = np.empty((len(labels), len(labels), 0), source.dtype)
    no_points = np.empty((0, kind.n_parameters(len(labels))))
    empty = _frame(labels, kind, no_points, no_counts, np.arange(0))
    parts = [
        lazy.call("frame", _block_frame, labels, shape, block, *source.counts_and_points(block))
        for block in source.tiling.blocks()
    ]
    if in_memory:
        return pd.concat(lazy.compute(parts) or [empty]).sort_index()
    return lazy.to_frame(parts or [lazy.given("frame", empty)], empty)


def _block_frame(
    labels: Labels, shape: Shape, block: Region, counts: Array, points: Points
) -> pd.DataFrame:
    ranges = [range(span.start, span.stop) for span in block]
    index = np.ravel_multi_index(np.ix_(*ranges), shape).ravel()
    return _frame(labels, points.kind, points.table(), flat_points(counts), index)


def _frame(
    labels: Labels, kind: ScoreKind, parameters: Floats, counts: Array, index: Ints
) -> pd.DataFrame:
    """Tabulate parameters of shape (n_points, n_parameters) and counts (C, C, n_points)."""
    names = [quote(label) for label in labels]
    n_parameters = parameters.shape[1]  # a marker has none for the first class
    parameter_columns = [f"{kind.parameter}[{name}]" for name in names[-n_parameters:]]
    recall_columns = [f"recall[{name}]" for name in names]
    count_columns = [f"count[{true}, {pred}]" for true in names for pred in names]

    recalls = ratio(counts.diagonal(), counts.sum(axis=1).T)
    cells = widen(counts).reshape(len(count_columns), len(index)).T
    frames = [
        pd.DataFrame(parameters, columns=parameter_columns),
        pd.DataFrame(recalls, columns=recall_columns),
        pd.DataFrame(cells, columns=count_columns),
    ]
    return pd.concat(frames, axis=1).set_axis(pd.Index(index, name="point"))
