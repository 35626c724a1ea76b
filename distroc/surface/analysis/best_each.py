"""Finds the best point of each slice under each scenario."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.labels import label_array
from distroc.errors import warn
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.tiling import Region
from distroc.surface.analysis.best import Candidate, Scanner, require_points, shortlist_of
from distroc.surface.analysis.cases import (
    Judge,
    batches_of,
    check_size,
    find_faults,
    name_slices,
    slices_with_rows,
    warn_of_averages,
)
from distroc.surface.points import Grid, Listed, Points
from distroc.surface.sources.base import Source
from distroc.surface.sources.layout import CELL_DIMS, parameter_dim

if TYPE_CHECKING:
    import xarray as xr

_POINTS_READ = 2**16  # the longest span of a store's points that is read at once

Shortlists = list[list[Candidate]]  # one for each slice and scenario, in C order
Variables = dict[str, tuple[Floats, tuple[str, ...]]]  # values, and their dimensions of classes


def best_of_each(source: Source, goal: Goal) -> xr.Dataset:
    """Tabulate the best points. Where there is none, all is NaN."""
    judge = Judge.of_every_scenario(goal)
    n_classes = len(source.labels)
    check_size(source, judge, (n_classes + 1) ** 2)
    support = source.slice_summary().support
    goal.check(support.sum(axis=0))
    require_points(source)
    is_judged = slices_with_rows(support)
    faults = find_faults(goal, support)
    for slices, _ in faults:
        is_judged[slices] = False
    if faults:
        slices, fault = faults[0]
        warn(f"the best point is NaN at {name_slices(source, slices)}: ", fault)
    goal.warn_of_absent_classes(support.sum(axis=0))
    warn_of_averages(source, goal, support, is_judged)

    shape = (len(support), judge.n_scenarios)
    losses = np.full(shape, np.nan)
    indices = np.full(shape, -1)
    counts = np.full((*shape, n_classes, n_classes), np.nan)
    batches = batches_of(source, is_judged)
    shared = lazy.given("judge", judge)
    results = lazy.compute(_search(source, shared, batch, support[batch]) for batch in batches)
    for batch, result in zip(batches, results, strict=True):
        for array, part in zip((losses, indices, counts), result, strict=True):
            array[batch] = part.reshape(len(batch), *array.shape[1:])
    variables = {
        "value": (goal.objective.sign * losses, ()),
        **_parameters(source, indices),
        "counts": (counts, CELL_DIMS),
    }
    return _as_dataset(source, judge, variables)


def _search(source: Source, judge: Lazy, slices: Ints, support: Array) -> Lazy:
    """Describe the search of all blocks in one batch of slices."""
    parts = []
    for block in source.tiling.blocks():
        counts = source.slice_counts(slices, block)
        points = source.points.within(block)
        parts.append(lazy.call("scan", _scan, judge, counts, support, block, points))
    return lazy.call("best", _winners, lazy.merged("best", _merge, parts), source.tiling.shape)


def _scan(judge: Judge, counts: Array, support: Array, block: Region, points: Points) -> Shortlists:
    if not isinstance(points, Grid):  # read stored points once, and not for each slice
        points = Listed(points.kind, points.table())
    goals = judge.goals()
    return [
        Scanner(goal, slice_support).scan(slice_counts, block, points)
        for slice_counts, slice_support in zip(counts, support, strict=True)
        for goal in goals
    ]


def _merge(*parts: Shortlists) -> Shortlists:
    return [shortlist_of(groups) for groups in zip(*parts, strict=True)]


def _winners(shortlists: Shortlists, shape: tuple[int, ...]) -> tuple[Floats, Ints, Floats]:
    """Return each winner's loss, flat index and counts. One that is no answer gets NaN and -1."""
    winners = [shortlist_of([candidates])[-1] for candidates in shortlists]
    is_answer = np.array([best.violation == 0 and best.loss < np.inf for best in winners])
    losses = np.array([best.loss for best in winners])
    indices = np.ravel_multi_index(tuple(np.transpose([best.index for best in winners])), shape)
    counts = np.array([best.counts for best in winners], np.float64)
    losses[~is_answer] = np.nan
    indices[~is_answer] = -1
    counts[~is_answer] = np.nan
    return losses, indices, counts


def _parameters(source: Source, indices: Ints) -> Variables:
    """Look up the weights, offsets and thresholds that the points have, at flat indices or -1."""
    kind = source.points.kind
    n_classes = len(source.labels)
    is_found = indices >= 0
    distinct, places = np.unique(indices[is_found], return_inverse=True)
    spans = np.split(distinct, np.flatnonzero(np.diff(distinct // _POINTS_READ)) + 1)
    tables = [source.points.take(span) for span in spans if len(span)]
    table = np.concatenate([np.empty((0, kind.n_parameters(n_classes))), *tables])

    names = ["weights", "offsets"] if kind.has_columns else []
    if n_classes == 2 or not kind.has_columns:
        names.append("thresholds")
    variables: Variables = {}
    for name in names:
        found = getattr(kind, name)(table)
        values = np.full((*indices.shape, found.shape[1]), np.nan)
        values[is_found] = found[places]
        variables[name] = (values, (parameter_dim(name),))
    return variables


def _as_dataset(source: Source, judge: Judge, variables: Variables) -> xr.Dataset:
    """Label arrays of shape (n_slices, K, *classes). Only `scenarios=` gives a `scenario`."""
    import xarray as xr  # slow to load, and queries do without it

    labels = label_array(source.labels)
    numbers = [scenario.number for scenario in judge.scenarios if scenario.number is not None]
    coords: dict[str, Any] = {"scenario": numbers} if numbers else {}
    leading_dims = (*source.dimensions.names, *coords)
    leading_shape = (*source.dimensions.shape, *map(len, coords.values()))
    data = {}
    for name, (values, dims) in variables.items():
        data[name] = ((*leading_dims, *dims), values.reshape(leading_shape + values.shape[2:]))
        coords |= {dim: labels[1:] if dim == "boundary" else labels for dim in dims}
    coords = source.dimensions.coords_beside([*coords, *data]) | coords
    measure = "cost" if judge.scenarios else judge.goal.name
    return xr.Dataset(data, coords, {"measure": measure, "kind": source.points.kind.name})
