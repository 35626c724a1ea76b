"""Plans a surface's Zarr store, and writes or finishes it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from dask.utils import format_bytes

from distroc.data.shards import SHARD_CELLS
from distroc.errors import InputError, LimitError, StoreError
from distroc.parallel import lazy
from distroc.storage.array import REPAIR
from distroc.storage.location import Location
from distroc.storage.store import Store, check_claim, read_attributes
from distroc.storage.tiling import Region, Tiling
from distroc.surface.axes import SKELETON, SpanningGrid, standard_grid
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source
from distroc.surface.sources.counted import CountedSource
from distroc.surface.sources.layout import attributes_of, block_writer, claim, lay_out
from distroc.surface.sources.stored import StoredSource, read_grid

COMPRESSION = 8  # assumed; the real ratio is known only when the counts are


@dataclass(frozen=True)
class Plan:
    """The work, memory and disk that saving a surface is expected to take."""

    n_points: int
    n_blocks: int
    n_chunks: int
    n_tasks: int
    memory_per_thread: int
    raw_bytes: int
    disk_bytes: int

    @classmethod
    def of(cls, source: Source) -> "Plan":
        tiling = source.tiling
        itemsize = source.dtype.itemsize
        if source.dtype.kind == "u" and source.known_support() is None:
            itemsize = min(itemsize, 4)  # uncounted rows get a type that is wider than they need
        point_bytes = len(source.labels) ** 2 * itemsize
        raw_bytes = tiling.n_points * point_bytes
        block_bytes = math.prod(map(min, tiling.block, tiling.shape)) * point_bytes
        # A block and its copy on the way to disk, or the shards' tables that are being added;
        # and a shard of rows with the kernel's working copies.
        n_tables = min(source.tasks_per_block, 6) + 1
        return cls(
            n_points=tiling.n_points,
            n_blocks=tiling.n_blocks,
            n_chunks=tiling.n_chunks,
            n_tasks=tiling.n_blocks * (source.tasks_per_block + 1),
            memory_per_thread=n_tables * block_bytes + 4 * 8 * SHARD_CELLS,
            raw_bytes=raw_bytes,
            disk_bytes=raw_bytes // COMPRESSION,
        )


def check_disk(source: Source, location: Location) -> None:
    """Refuse a surface that is not expected to fit."""
    free = location.free_bytes()
    plan = Plan.of(source)
    if free is None or plan.disk_bytes <= free:
        return
    filesystem, path = location.filesystem()
    # A store that is there already is either finished or replaced.
    if not read_attributes(location) or plan.disk_bytes > free + filesystem.du(path):
        raise LimitError(
            f"the surface's {plan.n_points:,} points need about {format_bytes(plan.disk_bytes)} "
            f"({format_bytes(plan.raw_bytes)} before compression), but {format_bytes(free)} is "
            f"free at {location}. Use fewer points (",
            SKELETON,
            " needs far fewer than a grid), or choose a larger disk.",
        )


def check_place(source: Source, location: Location) -> None:
    """Refuse a place that is taken or too small. This makes no pass over lazy rows."""
    check_claim(location, None, overwrite=False)
    check_disk(source, location)


def check_not_read(source: Source, location: Location) -> None:
    if location.url in source.stores:
        raise StoreError(f"{location} is read for this very surface. Choose another path.")


def save(
    source: Source, location: Location, *, overwrite: bool, append_dim: str | None = None
) -> StoredSource:
    """Write a surface to a store, or finish it there. Every refusal precedes the first write."""
    if isinstance(source, StoredSource) and location.url in source.stores:
        if block_writer(source.store, source.tiling).unfinished():
            raise StoreError(f"{location} is damaged, and cannot be mended from itself. {REPAIR}")
        return source
    if not source.tiling.n_points:
        raise InputError("the surface has no points to save. Relax its constraints.")
    check_not_read(source, location)
    check_place(source, location)
    source = _on_stored_axes(source, location, overwrite=overwrite)
    metadata = source.metadata()
    store = claim(location, metadata, attributes_of(source, metadata), overwrite=overwrite)

    # An earlier run's tiling holds, should this release plan another.
    tiling = replace(Tiling.from_json(store.attributes()["tiling"]), shape=source.tiling.shape)
    lay_out(store, source, metadata, tiling)
    if not isinstance(source.points, Grid):
        store.update(tiling=vars(tiling), rounds=list(source.rounds or tiling.shape))
        _save_points(store, tiling.blocks(), source.points)
    writer = block_writer(store, tiling)
    writer.fill(writer.unfinished(), source.counts, "Counting")
    return StoredSource(store.finish())


def _on_stored_axes(source: Source, location: Location, *, overwrite: bool) -> Source:
    """Return the surface on the axes with which the same call began this store, if it did."""
    points = source.points
    attributes = read_attributes(location)
    if not (attributes and isinstance(source, CountedSource) and isinstance(points, Grid)):
        return source
    store = Store(location, attributes["fingerprint"])
    try:
        grid = read_grid(store, points.kind, len(source.labels))
    except StoreError:  # its axes are not written yet, or are lost
        grid = standard_grid(points.kind, points.shape)
    stored = source.with_points(grid, spans_scores=attributes.get("spans_scores", False))
    if grid.shape != points.shape or stored.metadata().fingerprint != store.fingerprint:
        return source
    # Stores that lack this attribute were begun when the default axes ignored the scores.
    may_predate = isinstance(points, SpanningGrid) and "spans_scores" not in attributes
    is_replaced = overwrite and attributes["complete"]
    if may_predate and not is_replaced and _is_same(grid, standard_grid(grid.kind, grid.shape)):
        return stored
    return stored if _is_same(grid, points) else source


def _is_same(grid: Grid, other: Grid) -> bool:
    """Allow for another processor, which may round a power or a log otherwise."""
    offsets = np.concatenate(grid.offsets)
    other_offsets = np.concatenate(other.offsets)
    return bool(np.allclose(offsets, other_offsets, rtol=1e-14, atol=1e-15))


def _save_points(store: Store, blocks: list[Region], points: Points) -> None:
    """Write the parameters of scattered points, in the blocks that do not hold them yet."""
    are_written = lazy.compute(
        lazy.call("points", _has_points, store, block, points.within(block)) for block in blocks
    )
    missing = [
        block for block, is_written in zip(blocks, are_written, strict=True) if not is_written
    ]
    if missing:
        store.update(complete=False)
        lazy.compute(
            lazy.call("points", write_points, store, block, points.within(block))
            for block in missing
        )


def _has_points(store: Store, region: Region, points: Points) -> bool:
    return store.open(points.kind.parameter_name).has(region, points.table().T)


def write_points(store: Store, region: Region, points: Points) -> None:
    store.open(points.kind.parameter_name).write(region, points.table().T)
