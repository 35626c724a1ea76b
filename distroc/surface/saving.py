"""Writes a surface to a Zarr store, or finishes one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from distroc.engine.graph import compute_in_waves
from distroc.engine.location import Location
from distroc.engine.store import Store, check_claim, read_attributes
from distroc.engine.stored_array import REPAIR
from distroc.engine.tiling import Region, Tiling
from distroc.errors import InputError, StoreError
from distroc.kernels.rules import PARAMETER_NAMES
from distroc.surface.counted import CountedSource
from distroc.surface.layout import attributes_of, block_writer, lay_out
from distroc.surface.plan import check_disk
from distroc.surface.points import Grid, Points
from distroc.surface.source import Source
from distroc.surface.stored import StoredSource, read_grid


def check_place(source: Source, location: Location) -> None:
    """The refusals that need no pass over lazy rows, and so are quick."""
    check_claim(location, None, overwrite=False)
    check_disk(source, location)


def check_not_read(source: Source, location: Location) -> None:
    if location.url in source.stores:
        raise StoreError(f"{location} is read for this very surface. Choose another path.")


def save(source: Source, location: Location, *, overwrite: bool) -> StoredSource:
    """Every refusal comes before the first write."""
    if isinstance(source, StoredSource) and location.url in source.stores:
        if block_writer(source.store, source.tiling).unfinished():
            raise StoreError(f"{location} is damaged, and cannot be mended from itself. {REPAIR}")
        return source
    if not source.tiling.n_points:
        raise InputError("the surface has no points to save. Relax its constraints.")
    check_not_read(source, location)
    check_place(source, location)
    source = _on_stored_axes(source, location)
    facts = source.facts()
    store = Store.claim(
        location, facts.fingerprint, attributes_of(source, facts), overwrite=overwrite
    )

    # An earlier run's tiling holds, should this release plan another.
    tiling = replace(Tiling.from_json(store.attributes()["tiling"]), shape=source.tiling.shape)
    lay_out(store, source, facts, tiling)
    if not isinstance(source.points, Grid):
        store.update(tiling=vars(tiling), rounds=list(source.rounds or tiling.shape))
        _save_points(store, tiling.blocks(), source.points)
    writer = block_writer(store, tiling)
    writer.fill(writer.unfinished(), source.counts, "Counting")
    return StoredSource(store.finish())


def _on_stored_axes(source: Source, location: Location) -> Source:
    """Another processor may round a power or a log otherwise. The grid is the same."""
    points, attributes = source.points, read_attributes(location)
    if attributes and isinstance(source, CountedSource) and isinstance(points, Grid):
        store = Store(location, attributes["fingerprint"])
        with suppress(StoreError):
            stored = source.at(grid := read_grid(store, points.kind, len(source.labels)))
            if grid.shape == points.shape and stored.facts().fingerprint == store.fingerprint:
                ratios = np.concatenate(grid.weights) / np.concatenate(points.weights)
                return stored if abs(ratios - 1).max() < 1e-15 else source
    return source


def _save_points(store: Store, blocks: list[Region], points: Points) -> None:
    def on_each(blocks: list[Region], task: Callable[[Store, Region, Points], Any]) -> list[Any]:
        return compute_in_waves(
            blocks,
            lambda graph, block: graph.call("points", task, store, block, points.within(block)),
        )

    found = on_each(blocks, _has_points)
    if lacking := [block for block, is_there in zip(blocks, found, strict=True) if not is_there]:
        store.update(complete=False)
        on_each(lacking, write_points)


def _has_points(store: Store, region: Region, points: Points) -> bool:
    return store.open(PARAMETER_NAMES[points.kind]).has(region, points.table().T)


def write_points(store: Store, region: Region, points: Points) -> None:
    store.open(PARAMETER_NAMES[points.kind]).write(region, points.table().T)
