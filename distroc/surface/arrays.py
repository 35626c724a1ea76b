"""A surface's lazy, labelled arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.decision.goal import Goal
from distroc.decision.measures import ratio
from distroc.engine.graph import Graph
from distroc.engine.tiling import tile_sizes
from distroc.inputs.labels import label_array
from distroc.kernels.arrays import Array, Floats, widen
from distroc.surface.source import Source
from distroc.surface.stored import CELL_DIMS

if TYPE_CHECKING:
    import xarray as xr


def _labelled(source: Source, name: str, class_dims: tuple[str, ...], data: Any) -> xr.DataArray:
    import xarray as xr  # slow to load, and queries do without it

    points = source.points
    coords = dict.fromkeys(class_dims, label_array(source.labels))
    coords |= dict(zip(points.dims, points.weights, strict=True))
    return xr.DataArray(data, coords, (*class_dims, *points.dims), name)


def _map_blocks(
    source: Source,
    name: str,
    function: Callable[[Array], Array],
    class_dims: tuple[str, ...],
    dtype: Any,
) -> xr.DataArray:
    graph, tiling = Graph(), source.tiling
    refs = [graph.call(name, function, source.counts(graph, block)) for block in tiling.blocks()]
    chunks = [(len(source.labels),)] * len(class_dims) + tile_sizes(tiling.shape, tiling.block)
    return _labelled(source, name, class_dims, graph.to_array(name, refs, chunks, dtype))


def counts(source: Source) -> xr.DataArray:
    return _map_blocks(source, "counts", widen, CELL_DIMS, widen(np.empty(0, source.dtype)).dtype)


def rates(source: Source) -> xr.DataArray:
    return _map_blocks(source, "rates", _rates, CELL_DIMS, np.float64)


def _rates(counts: Array) -> Floats:
    return ratio(counts, counts.sum(axis=1, keepdims=True))


def parameters(source: Source, name: str) -> xr.DataArray:
    values = source.points.lazy_values(name, source.tiling.block)
    return _labelled(source, name, ("label",), values)


def metric(source: Source, goal: Goal) -> xr.DataArray:
    support = source.known_support()
    if support is not None:
        goal.check_priors(support)
        goal.warn_of_absent_classes(support)
    return _map_blocks(source, "metric", partial(_values, goal, support), (), np.float64).rename(
        goal.name
    )


def _values(goal: Goal, support: Array | None, counts: Array) -> Floats:
    cells = counts.reshape(*counts.shape[:2], -1)
    if support is None:  # lazy rows: any point's row sums tell
        support = cells[..., 0].sum(axis=1)
        goal.check_priors(support)
        goal.warn_of_absent_classes(support)
    return goal.values(goal.confusions(cells, support)).reshape(counts.shape[2:])
