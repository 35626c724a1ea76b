"""Decides whether new slices fit a store, and where they go. Nothing here writes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.dimensions import Dimensions
from distroc.errors import Arg, InputError, StoreError, listing
from distroc.kernels.arrays import Array, Ints
from distroc.storage.coordinates import converted
from distroc.storage.location import Location
from distroc.surface.points import Grid
from distroc.surface.sources.base import SliceSummary, Source
from distroc.surface.sources.slice_layout import SliceTable, as_variable, flat_values
from distroc.surface.sources.stored_points import is_same_grid, unwritten_points
from distroc.surface.sources.stored_slices import StoredSlices

NOWHERE = -1


@dataclass(frozen=True)
class Placement:
    """Where each slice of a store comes from. One that comes from nowhere has no rows."""

    table: SliceTable  # of all slices, once they are written
    in_source: Ints  # of the table's shape: the slice's number in the surface that is saved
    in_store: Ints  # the same, among the slices that are stored already


def check_fits(source: Source, stored: StoredSlices) -> None:
    """Refuse a surface whose counts do not mean what those of the store do."""
    location = stored.store.location
    if set(source.dimensions.names) != set(stored.dimensions.names):
        raise _mismatch(
            location,
            f"the dimensions {listing(stored.dimensions.names)}",
            listing(source.dimensions.names),
            "Give the scores the same ",
            Arg("by"),
        )
    if source.points.kind != stored.points.kind:
        raise _mismatch(
            location,
            f"scores of kind {stored.points.kind.name!r}",
            repr(source.points.kind.name),
            "Give scores of the store's kind",
        )
    if repr(list(source.labels)) != repr(list(stored.labels)):  # since True == 1
        raise _mismatch(
            location,
            f"the classes {listing(stored.labels)}",
            listing(source.labels),
            "Give the scores the store's classes, in that order, as ",
            Arg("labels"),
        )
    if not _has_same_points(source, stored):
        raise StoreError(
            f"the points differ from those in {location}, which holds {stored.points.describe()}. "
            "Count the new rows at the store's points. A grid without a range, axes or a "
            "resolution takes those of a stored grid, and in Python "
            "open_surface(store).evaluate(scores) takes those of any store."
        )
    weight_type = stored.metadata().weight_type
    if source.metadata().weight_type != weight_type:
        raise _mismatch(
            location,
            f"{weight_type} weights" if stored.dtype.kind == "f" else "rows without weights",
            f"{source.metadata().weight_type} weights" if source.dtype.kind == "f" else "none",
            "Give the same ",
            Arg("sample_weight"),
            " and ",
            Arg("weight_type"),
            " as for the stored slices",
        )
    if source.dtype.kind == "f" and stored.dtype.kind != "f":
        raise _mismatch(
            location,
            "whole counts of rows without weights",
            "weights",
            "Leave out ",
            Arg("sample_weight"),
        )


def _mismatch(location: Location, stored: str, given: str, *remedy: Any) -> StoreError:
    return StoreError(
        f"{location} has {stored}, but this surface has {given}. ",
        *remedy,
        ", or choose another path.",
    )


def _has_same_points(source: Source, stored: StoredSlices) -> bool:
    points = source.points
    if isinstance(points, Grid) and isinstance(stored.points, Grid):
        return is_same_grid(stored.points, points)
    if isinstance(points, Grid) or isinstance(stored.points, Grid):
        return False
    return points.shape == stored.points.shape and not unwritten_points(
        stored.store, stored.tiling.blocks(), points
    )


def place(source: Source, stored: StoredSlices) -> Placement:
    """Put new coordinates after the stored ones, and refuse a slice that would change."""
    location = stored.store.location
    old = stored.table.dimensions
    new = source.dimensions
    coordinates = {}
    positions = {}  # of the source's coordinates, among all
    for name, index in old.coordinates.items():
        given = converted(name, new.coordinates[name], index)
        if not (index.is_unique and given.is_unique):
            raise InputError(
                f"the coordinate {name!r} holds a value twice, so new slices cannot be matched "
                "with stored ones. Give each position a value of its own."
            )
        coordinates[name] = index.append(given[~given.isin(index)]).rename(name)
        positions[name] = coordinates[name].get_indexer_for(given)
    sizes = {name: len(index) for name, index in coordinates.items()}
    old_positions = {name: np.arange(len(index)) for name, index in old.coordinates.items()}
    in_source = _numbers(new.names, positions, sizes)
    in_store = _numbers(old.names, old_positions, sizes)

    old_summary = stored.table.summary
    new_summary = source.slice_summary()
    in_both = (in_source != NOWHERE) & (in_store != NOWHERE)
    new_numbers = in_source[in_both]
    old_numbers = in_store[in_both]
    differs = (new_summary.digests[new_numbers] != old_summary.digests[old_numbers]).any(axis=1)
    if differs.any():
        first = differs.argmax()
        raise StoreError(
            f"{location} holds the slice {new.name_of(new_numbers[first])} already, with other "
            f"rows ({old_summary.n_rows[old_numbers[first]]:,} there, and "
            f"{new_summary.n_rows[new_numbers[first]]:,} here). Appending changes no slice, not "
            "even an empty one. Leave that one out, or save all slices to a new store."
        )

    _check_same_attached(old, new, location)
    attached = {}
    for name, variable in old.attached.items():
        own_sizes = {str(dim): sizes[str(dim)] for dim in variable.dims}
        values = _joined_coordinate(
            name,
            flat_values(variable),
            _numbers(variable.dims, old_positions, own_sizes).ravel(),
            flat_values(new.attached[name]),
            _numbers(new.attached[name].dims, positions, own_sizes).ravel(),
        )
        attached[name] = as_variable(values, own_sizes)

    summary = _joined_summary(old_summary, in_store.ravel(), new_summary, in_source.ravel())
    # A stored slice without rows need not be read, so its chunk can be mended without it.
    is_kept = (in_source == NOWHERE) & (summary.n_rows.reshape(in_store.shape) > 0)
    table = SliceTable(Dimensions(coordinates, attached), summary)
    return Placement(table, in_source, np.where(is_kept, in_store, NOWHERE))


def _numbers(dims: tuple[Any, ...], positions: dict[str, Ints], sizes: dict[str, int]) -> Ints:
    """Number the elements of an array over `dims`, and put them at `positions` in a larger one."""
    shape = [len(positions[dim]) for dim in dims]
    own = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    numbers = np.full(list(sizes.values()), NOWHERE)
    numbers[np.ix_(*(positions[dim] for dim in sizes))] = own.transpose(
        list(map(dims.index, sizes))
    )
    return numbers


def _joined_summary(
    old: SliceSummary, in_old: Ints, new: SliceSummary, in_new: Ints
) -> SliceSummary:
    def join(old_values: Array, new_values: Array) -> Array:
        values = np.zeros((len(in_old), *old_values.shape[1:]), old_values.dtype)
        values[in_new != NOWHERE] = new_values[in_new[in_new != NOWHERE]]
        values[in_old != NOWHERE] = old_values
        return values

    argmax_counts = None
    if old.argmax_counts is not None and new.argmax_counts is not None:
        argmax_counts = join(old.argmax_counts, new.argmax_counts)
    return SliceSummary(
        n_rows=join(old.n_rows, new.n_rows),
        support=join(old.support, new.support),
        argmax_counts=argmax_counts,
        digests=join(old.digests, new.digests),
    )


def _check_same_attached(old: Dimensions, new: Dimensions, location: Location) -> None:
    old_dims = {name: set(variable.dims) for name, variable in old.attached.items()}
    new_dims = {name: set(variable.dims) for name, variable in new.attached.items()}
    for name in old_dims | new_dims:
        if old_dims.get(name) != new_dims.get(name):
            raise StoreError(
                f"the coordinate {name!r} must be both in {location} and on this surface, along "
                "the same dimensions. Give the scores the same coordinates as the stored ones."
            )


def _joined_coordinate(
    name: str, old: pd.Index, in_old: Ints, new: pd.Index, in_new: Ints
) -> pd.Index:
    """Join an attached coordinate's values, which must agree where both sides have one."""
    new = converted(name, new, old)
    in_both = (in_old != NOWHERE) & (in_new != NOWHERE)
    if not old.take(in_old[in_both]).equals(new.take(in_new[in_both])):
        raise StoreError(
            f"the coordinate {name!r} conflicts with the store's. Give it the stored values, or "
            "choose another path."
        )
    if ((in_old == NOWHERE) & (in_new == NOWHERE)).any():
        raise StoreError(
            f"the coordinate {name!r} would have no value for some slices, since the new ones do "
            "not line up with the stored ones. Give the stored coordinates along its other axes."
        )
    return old.append(new).take(np.where(in_old == NOWHERE, len(old) + in_new, in_old))
