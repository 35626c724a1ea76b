"""A surface as lazy, labelled arrays, and as a table with a row per point."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distroc.data.dimensions import Dimensions
from distroc.data.kinds import TAKING, ScoreKind
from distroc.data.labels import Labels, label_array
from distroc.decision.intervals import rate_bounds
from distroc.errors import Arg, InputError, LimitError
from distroc.goals.confusion import ratio, table_of
from distroc.goals.goal import Goal
from distroc.goals.measures import quote
from distroc.kernels.arrays import Array, Floats, Ints, flat_points, widen
from distroc.limits import MAX_FRAME_CELLS
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.lazy_array import array_of
from distroc.storage.tiling import (
    Region,
    Shape,
    Tiling,
    corner_of,
    count_tiles,
    shape_of,
    size_of,
    tile_at,
    tile_sizes,
)
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, members_by_group
from distroc.surface.sources.layout import CELL_DIMS, axis_attributes, parameter_dim

if TYPE_CHECKING:
    import xarray as xr


_LISTED_TASKS = 64  # a larger grid's tasks are made when it is known which blocks are used


def _from_blocks(
    source: Source,
    name: str,
    block_of: Callable[[Ints, Region], Lazy],
    class_dims: tuple[str, ...],
    dtype: Any,
    dimensions: Dimensions,
) -> xr.DataArray:
    """Build a lazy array over `dimensions`, `class_dims` and the points.

    `block_of(slices, block)` describes the values of a batch of slices at a block of points.
    """
    import dask.array as da
    import xarray as xr  # slow to load, and queries do without it

    points = source.points
    tiling = source.tiling
    labels = label_array(source.labels)
    coords: dict[str, Any] = {
        dim: labels[1:] if dim == "boundary" else labels for dim in class_dims
    }
    lengths = [len(classes) for classes in coords.values()]
    edges = source.slice_edges() if dimensions else ()
    chunks = tile_sizes(dimensions.shape, edges) + [(length,) for length in lengths]
    chunks += tile_sizes(tiling.shape, tiling.block)

    numbered = partial(_numbered, block_of, tiling, dimensions.shape, edges)
    n_blocks = math.prod(map(len, chunks))
    if isinstance(points, Grid) and n_blocks * source.tasks_per_block > _LISTED_TASKS:
        data = array_of(name, numbered, chunks, dtype)
    elif n_blocks:
        data = lazy.to_array(name, map(numbered, range(n_blocks)), chunks, dtype)
    else:
        data = da.empty((*dimensions.shape, *lengths, 0), dtype=dtype)
    if isinstance(points, Grid):
        coords |= _grid_coords(points, source.labels)
    coords |= dimensions.coords_beside([*coords, *points.dims])
    return xr.DataArray(data, coords, (*dimensions.names, *class_dims, *points.dims), name)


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


def _numbered(
    block_of: Callable[[Ints, Region], Lazy],
    tiling: Tiling,
    shape: Shape,
    edges: Shape,
    number: int,
) -> Lazy:
    """Describe one block of a lazy array, whose dimensions of this shape are cut at `edges`."""
    batch, block = divmod(number, tiling.n_blocks)
    index = np.unravel_index(batch, count_tiles(shape, edges))
    box = tile_at(list(map(int, index)), shape, edges)
    slices = np.ravel_multi_index(corner_of(box), shape) + np.arange(size_of(box))
    values = block_of(slices, tiling.block_at(block))
    return lazy.call("block", _unflatten, values, shape_of(box))


def _unflatten(values: Array, shape: Shape) -> Array:
    return values.reshape(shape + values.shape[1:])


def _map_counts(
    source: Source,
    name: str,
    function: Callable[[Array], Array],
    class_dims: tuple[str, ...],
    dtype: Any,
) -> xr.DataArray:
    """Build a lazy array by applying a function to counts of shape (slices, C, C, *block)."""
    block_of = partial(_mapped_block, source, name, function)
    return _from_blocks(source, name, block_of, class_dims, dtype, source.dimensions)


def _mapped_block(
    source: Source, name: str, function: Callable[[Array], Array], slices: Ints, block: Region
) -> Lazy:
    return lazy.call(name, function, source.slice_counts(slices, block))


def _in_each_slice(function: Callable[[Array], Array], counts: Array) -> Array:
    return np.stack([function(one_slice) for one_slice in counts])


def counts(source: Source) -> xr.DataArray:
    dtype = widen(np.empty(0, source.dtype)).dtype
    return _map_counts(source, "counts", widen, CELL_DIMS, dtype)


def rates(source: Source) -> xr.DataArray:
    return _map_counts(source, "rates", _rates, CELL_DIMS, np.float64)


def _rates(counts: Array) -> Floats:
    return ratio(counts, counts.sum(axis=2, keepdims=True))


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
    low = _map_counts(
        source, "low", partial(_in_each_slice, partial(bounds, end=0)), CELL_DIMS, np.float64
    )
    high = _map_counts(
        source, "high", partial(_in_each_slice, partial(bounds, end=1)), CELL_DIMS, np.float64
    )
    return low.to_dataset().assign(high=high).assign_attrs(confidence=confidence)


def parameters(source: Source, name: str) -> xr.DataArray:
    """Build the lazy array of the points' "weights", "offsets" or "thresholds"."""
    getattr(source.points.kind, name)(np.ones(len(source.labels)))  # refuses what the kind lacks
    block_of = partial(_parameter_block, source.points, name)
    return _from_blocks(source, name, block_of, (parameter_dim(name),), np.float64, Dimensions())


def _parameter_block(points: Points, name: str, _: Ints, block: Region) -> Lazy:
    return lazy.call(name, _parameters, points.within(block), name)


def _parameters(points: Points, name: str) -> Floats:
    if isinstance(points, Grid) and name != "thresholds":  # exactly the axes, whatever the kind
        points = replace(points, kind=TAKING[name])
    values: Floats = getattr(points.kind, name)(points.table())
    return values.T.reshape(1, -1, *points.shape)


def metric(source: Source, goal: Goal) -> xr.DataArray:
    support = source.known_support()
    if support is not None:
        goal.check_priors(support)
    if source.dimensions:
        measure = partial(_slice_values, goal)
    else:
        if support is not None:
            goal.warn_of_absent_classes(support)
        measure = partial(_values, goal, support)
    return _map_counts(source, "metric", measure, (), np.float64).rename(goal.name)


def _values(goal: Goal, support: Array | None, counts: Array) -> Floats:
    """Measure the counts of a surface's only slice, of shape (1, C, C, *block)."""
    cells = flat_points(counts[0])
    if support is None:  # lazy rows: any point's row sums tell
        support = cells[..., 0].sum(axis=1)
        goal.check_priors(support)
        goal.warn_of_absent_classes(support)
    confusions = goal.confusions(table_of(cells), support)
    return goal.objective(confusions).reshape(1, *counts.shape[3:])


def _slice_values(goal: Goal, counts: Array) -> Floats:
    """Measure counts of shape (slices, C, C, *block). A slice that cannot be judged is NaN."""
    cells = counts.reshape(*counts.shape[:3], -1)
    values = np.full((len(cells), cells.shape[-1]), np.nan)
    # Small slices often have the same classes' sizes, and are then measured together.
    supports, kinds = np.unique(cells[..., 0].sum(axis=2), axis=0, return_inverse=True)
    for support, members in zip(supports, members_by_group(kinds.ravel()), strict=True):
        if _can_judge(goal, support):
            tables = table_of(flat_points(np.moveaxis(cells[members], 0, 2)))
            values[members] = goal.objective(goal.confusions(tables, support)).reshape(
                len(members), -1
            )
    return values.reshape(len(counts), *counts.shape[3:])


def _can_judge(goal: Goal, support: Array) -> bool:
    """Tell whether a slice has the classes that the goal needs."""
    try:
        goal.check_priors(support)
        goal.check_averages(support)
    except InputError:
        return False
    return bool(support.any())


def to_dataframe(source: Source, *, in_memory: bool) -> Any:
    labels = source.labels
    kind = source.points.kind
    dimensions = source.dimensions
    dimensions.check_free(["point"])
    n_rows = dimensions.n_slices * source.tiling.n_points
    n_columns = len(labels) * (len(labels) + 2)
    if in_memory and n_rows * n_columns > MAX_FRAME_CELLS:
        raise LimitError(
            f"the table would have {n_rows:,} rows of {n_columns:,} columns, and the limit is "
            f"{MAX_FRAME_CELLS:,} cells. Give lazy=True for a Dask frame, "
            "or select points first with "
            ".where or .pareto."
        )
    no_counts = np.empty((len(labels), len(labels), 0), source.dtype)
    no_points = np.empty((0, kind.n_parameters(len(labels))))
    empty = _frame(labels, kind, no_points, no_counts, np.arange(0))
    empty = _with_keys(empty, dimensions.keys_of(np.arange(0)))

    parts = []
    for slices in source.slice_batches():
        keys = dimensions.keys_of(slices)
        for block in source.tiling.blocks():
            counts = source.slice_counts(slices, block)
            points = source.points.within(block)
            arguments = (labels, source.tiling.shape, block, keys, counts, points)
            parts.append(lazy.call("frame", _block_frame, *arguments))
    if not in_memory:
        return lazy.to_frame(parts or [lazy.given("frame", empty)], empty)
    frame = pd.concat(lazy.compute(parts) or [empty]).sort_index(kind="stable")
    return frame.set_index(list(dimensions.names), append=True) if dimensions else frame


def _block_frame(
    labels: Labels, shape: Shape, block: Region, keys: dict[str, Any], counts: Array, points: Points
) -> pd.DataFrame:
    """Tabulate counts of shape (slices, C, C, *block). `keys` has the slices' coordinates."""
    ranges = [range(span.start, span.stop) for span in block]
    index = np.ravel_multi_index(np.ix_(*ranges), shape).ravel()
    n_slices = len(counts)
    cells = flat_points(np.moveaxis(counts, 0, 2))
    parameters = np.tile(points.table(), (n_slices, 1))
    frame = _frame(labels, points.kind, parameters, cells, np.tile(index, n_slices))
    return _with_keys(frame, {name: key.repeat(len(index)) for name, key in keys.items()})


def _with_keys(frame: pd.DataFrame, keys: dict[str, Any]) -> pd.DataFrame:
    for position, (name, key) in enumerate(keys.items()):
        frame.insert(position, name, key.to_flat_index())
    return frame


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
