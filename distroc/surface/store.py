"""Plans a surface's Zarr store, and writes or finishes it."""

import math
from dataclasses import dataclass, replace

from dask.utils import format_bytes

from distroc.data.shards import SHARD_CELLS
from distroc.errors import Arg, InputError, LimitError, StoreError
from distroc.parallel import lazy
from distroc.storage.array import REPAIR
from distroc.storage.location import Location
from distroc.storage.store import Store, check_claim, read_attributes
from distroc.storage.tiling import Tiling, count_tiles
from distroc.surface.axes import SKELETON, SpanningGrid, standard_grid
from distroc.surface.points import Grid
from distroc.surface.slice_store import save_slices
from distroc.surface.sources.base import Source
from distroc.surface.sources.counted import CountedSource
from distroc.surface.sources.layout import attributes_of, block_writer, claim, lay_out
from distroc.surface.sources.slice_layout import plan_tiling
from distroc.surface.sources.stored import StoredSource
from distroc.surface.sources.stored_points import (
    is_same_grid,
    read_grid,
    save_points,
    unwritten_points,
)
from distroc.surface.sources.stored_slices import StoredSlices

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
        raw_bytes = source.dimensions.n_slices * tiling.n_points * point_bytes
        block_points = math.prod(map(min, tiling.block, tiling.shape))
        block_bytes = math.prod(source.slice_edges()) * block_points * point_bytes
        n_blocks = (
            math.prod(count_tiles(source.dimensions.shape, source.slice_edges())) * tiling.n_blocks
        )
        is_sliced = source.dimensions and tiling.n_points
        # A block and its copy on the way to disk, or the shards' tables that are being added;
        # and a shard of rows with the kernel's working copies.
        n_tables = min(source.tasks_per_block, 6) + 1
        return cls(
            n_points=tiling.n_points,
            n_blocks=n_blocks,
            n_chunks=plan_tiling(source).n_chunks if is_sliced else tiling.n_chunks,
            n_tasks=n_blocks * (source.tasks_per_block + 1),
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
) -> Source:
    """Write a surface to a store, or finish it there. Every refusal precedes the first write."""
    if append_dim is not None:
        if isinstance(append_dim, str) and append_dim in source.dimensions.attached:
            raise InputError(
                f"{append_dim!r} is a coordinate of this surface, but not a dimension. Selecting "
                f"one value removes its dimension, and a list keeps it: .sel({append_dim}=[value])."
            )
        source.dimensions.require(append_dim, "append_dim")
        if overwrite:
            raise InputError(
                Arg("append_dim", flag="--append"),
                " keeps what a store holds, and ",
                Arg("overwrite", True),
                " replaces it. Give one of them.",
            )
    if isinstance(source, StoredSlices) and location.url in source.stores:
        # It cannot be mended from itself, but reading it names any chunk that is damaged.
        lazy.compute(map(source.counts, source.tiling.blocks()), keep=False)
        return source
    if isinstance(source, StoredSource) and location.url in source.stores:
        if block_writer(source.store, source.tiling).unfinished():
            raise StoreError(f"{location} is damaged, and cannot be mended from itself. {REPAIR}")
        return source
    if not source.tiling.n_points:
        raise InputError("the surface has no points to save. Relax its constraints.")
    if append_dim is None:  # an append changes nothing that the surface may read
        check_not_read(source, location)
    check_place(source, location)
    if source.dimensions:
        return save_slices(source, location, overwrite=overwrite, append_dim=append_dim)
    source = _on_stored_axes(source, location, overwrite=overwrite)
    metadata = source.metadata()
    store = claim(location, metadata, attributes_of(source, metadata), overwrite=overwrite)

    # An earlier run's tiling holds, should this release plan another.
    tiling = replace(Tiling.from_json(store.attributes()["tiling"]), shape=source.tiling.shape)
    lay_out(store, source, metadata, tiling)
    if not isinstance(source.points, Grid):
        store.update(tiling=vars(tiling), rounds=list(source.rounds or tiling.shape))
        missing = unwritten_points(store, tiling.blocks(), source.points)
        if missing:
            store.update(complete=False)
        save_points(store, missing, source.points)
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
    if may_predate and not is_replaced and is_same_grid(grid, standard_grid(grid.kind, grid.shape)):
        return stored
    return stored if is_same_grid(grid, points) else source
