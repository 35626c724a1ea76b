"""Writes a surface with dimensions to a store, and appends slices to one.

The root attributes say which slices a store holds. An append writes all else first and changes no
value of those slices, so it takes effect in one step or not at all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from distroc.data.labels import Labels
from distroc.errors import Arg, StoreError
from distroc.kernels.arrays import Array, Ints
from distroc.kernels.counting.boxes import reduce_boxes
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import stage
from distroc.storage import tiling as tilings
from distroc.storage.block_writer import RECORDS_ARRAY, BlockWriter
from distroc.storage.lease import Folder, taken_over
from distroc.storage.location import Location
from distroc.storage.store import SLICED_FORMAT, Store, fingerprint, read_attributes
from distroc.storage.tiling import (
    Region,
    Shape,
    Tiling,
    corner_of,
    count_tiles,
    shape_of,
    size_of,
    tile_at,
    tiles,
)
from distroc.surface.appending import NOWHERE, Placement, check_fits, place
from distroc.surface.axes import SpanningGrid, check_spanned
from distroc.surface.points import Grid, Listed
from distroc.surface.sources.base import Source
from distroc.surface.sources.counted import CountedSource
from distroc.surface.sources.layout import COUNTS
from distroc.surface.sources.slice_layout import (
    SliceTable,
    block_writer,
    check_chunks,
    lay_out,
    members_of,
    plan_tiling,
)
from distroc.surface.sources.stored_points import (
    is_same_grid,
    read_grid,
    save_points,
    unwritten_points,
)
from distroc.surface.sources.stored_slices import StoredSlices, read_slices

_MOST_BLOCKS_PER_TASK = 512


def save_slices(
    source: Source, location: Location, *, overwrite: bool, append_dim: str | None
) -> StoredSlices:
    """Write a surface to a new store, finish it there, or add its slices to those of the store."""
    members_of(source)  # which refuses bad names before the rows are read
    earlier = read_attributes(location) or {}
    if append_dim and earlier.get("fingerprint"):
        _check_appendable(location, earlier)
    is_append = bool(append_dim and earlier.get("complete"))
    if earlier.get("distroc_format") == SLICED_FORMAT:
        source = _following(source, location, earlier, is_append=is_append)
    settings: dict[str, object] = {
        "labels": source.labels,
        "kind": source.points.kind.name,
        "points": source.points.identity(),
        "weight_type": source.metadata().weight_type,
    }
    table = SliceTable(source.dimensions, source.slice_summary())
    contents = table.fingerprint(settings)
    if is_append and contents != earlier["contents"]:
        stored = StoredSlices(Store(location, earlier["fingerprint"]), earlier)
        store = _append(source, stored, contents, str(append_dim))
    else:
        attributes = _attributes_of(source, table, contents, append_dim)
        claimed = _claim(location, earlier, attributes, overwrite=overwrite)
        store = _create(source, claimed, table, append_dim)
    return StoredSlices(store, store.attributes())


def _check_appendable(location: Location, attributes: dict[str, Any]) -> None:
    if attributes["distroc_format"] != SLICED_FORMAT:
        raise StoreError(
            f"{location} holds a {attributes['content']} without dimensions of yours, so no slices "
            "can be added to it. Choose another path."
        )
    if not attributes["complete"] and not attributes["sorted"]:
        raise StoreError(
            f"the surface at {location} is unfinished. Run the call or command that began it, "
            "without ",
            Arg("append_dim", flag="--append"),
            ", and then append.",
        )


def _following(
    source: Source, location: Location, attributes: dict[str, Any], *, is_append: bool
) -> Source:
    """Return a surface that is still to be counted in the store's classes and axes, if it may be.

    An append's default grid takes the stored axes. Any other grid takes them only where they
    differ by rounding.
    """
    if not isinstance(source, CountedSource) or attributes["kind"] != source.points.kind.name:
        return source
    if is_append:
        source = _in_order_of(source, tuple(attributes["labels"]))
    points = source.points
    if not isinstance(points, Grid) or attributes["layout"] != "grid":
        return source
    try:
        store = Store(location, attributes["fingerprint"])
        grid = read_grid(store, points.kind, len(attributes["labels"]))
    except StoreError:  # its axes are not written yet, or are lost
        return source
    is_default = isinstance(points, SpanningGrid)
    if isinstance(points, SpanningGrid) and is_append and len(grid.shape) == len(points.shape):
        follows = points.is_default_resolution or points.shape == grid.shape
        if follows and attributes["spans_scores"]:
            check_spanned(source.rows, grid)
    else:
        follows = is_same_grid(grid, points)
    return source.with_points(grid, spans_scores=is_default) if follows else source


def _in_order_of(source: CountedSource, labels: Labels) -> CountedSource:
    """Reorder the classes, if only their order differs and the points keep their meaning."""
    given = list(map(repr, source.labels))
    wanted = list(map(repr, labels))
    points = source.points
    if given == wanted or sorted(given) != sorted(wanted) or not points.kind.has_columns:
        return source
    rows = source.rows.matched(labels, points.kind)
    if isinstance(points, Listed):
        order = list(map(given.index, wanted))
        return CountedSource(rows, Listed(points.kind, points.parameters[:, order]))
    if isinstance(points, SpanningGrid) or (
        isinstance(points, Grid)
        and all(np.array_equal(axis, points.offsets[0]) for axis in points.offsets)
    ):
        return CountedSource(rows, points)
    return source


def _attributes_of(
    source: Source, table: SliceTable, contents: str, append_dim: str | None
) -> dict[str, Any]:
    tiling = plan_tiling(source, append_dim)
    check_chunks(tiling)
    is_grid = isinstance(source.points, Grid)
    metadata = source.metadata()
    return {
        "distroc_format": SLICED_FORMAT,
        "content": "surface",
        "layout": "grid" if is_grid else "points",
        "kind": source.points.kind.name,
        "labels": source.labels,
        "stated_order": source.has_stated_order,
        "weight_type": metadata.weight_type,
        "spans_scores": metadata.spans_scores,
        "rounds": [] if is_grid else list(source.rounds or source.points.shape),
        **table.attributes(),
        "sorted": [append_dim] if append_dim else [],
        "contents": contents,
        "appending": None,
        "tiling": vars(tiling),
        "point_tiling": vars(source.tiling),
        "members": members_of(source),
    }


def _claim(
    location: Location, earlier: dict[str, Any], attributes: dict[str, Any], *, overwrite: bool
) -> Store:
    """Claim the store for these contents: as an earlier run left it, or new and unfinished."""
    contents = attributes["contents"]
    is_same_job = bool(earlier.get("fingerprint")) and earlier.get("contents") == contents
    # A store keeps its fingerprint as it grows, so one that replaces it must get another.
    identity = fingerprint({"contents": contents, "replaces": earlier.get("fingerprint")})
    if is_same_job:
        identity = earlier["fingerprint"]
    elif earlier.get("complete") and earlier["distroc_format"] == SLICED_FORMAT and not overwrite:
        raise StoreError(
            f"{location} holds a surface of other inputs or settings. Add to it with ",
            Arg("append_dim", flag="--append"),
            ", choose another path, or replace it with ",
            Arg("overwrite", True),
            ".",
        )
    if earlier:
        _check_no_users_file(location, set(attributes["members"]) - set(earlier["members"]))

    if attributes["sorted"] and not earlier.get("complete"):
        # An append that began the store and died has added nothing, so any other may replace it.
        store = Store.take_over(location, identity, earlier, ["complete", "contents"])
        if not is_same_job:
            store.reset(attributes, keep_earlier=True)
        return store
    store = Store.claim(location, identity, attributes, overwrite=overwrite)
    with store.released_if_refused():
        if store.attributes()["contents"] != contents:  # another run has appended just now
            raise taken_over(store.folder)
    return store


def _check_no_users_file(location: Location, new_members: set[str]) -> None:
    """Refuse to write over a file that a user keeps in the store that is being replaced."""
    for name in Folder(location).names():
        if name in new_members:
            raise StoreError(
                f"{location}/{name} is not distroc's, and the surface needs that name. Move it, "
                "or choose another path."
            )


def _create(source: Source, store: Store, table: SliceTable, append_dim: str | None) -> Store:
    """Write what a claimed store lacks, and finish it."""
    # An earlier run's tiling holds, should this release plan another.
    attributes = store.attributes()
    tiling = Tiling.from_json(attributes["tiling"])
    lay_out(store, source, table, tiling, append_dim)
    if not isinstance(source.points, Grid):
        point_blocks = Tiling.from_json(attributes["point_tiling"]).blocks()
        save_points(store, unwritten_points(store, point_blocks, source.points), source.points)
    shape = table.dimensions.shape
    numbers = np.arange(table.dimensions.n_slices).reshape(shape)
    placement = Placement(table, numbers, np.full(shape, NOWHERE))
    writer = block_writer(store, tiling)
    _write_blocks(source, writer, writer.unfinished(), placement, shape, tiling.n_blocks)
    return store.finish()


def _append(source: Source, stored: StoredSlices, contents: str, append_dim: str) -> Store:
    """Add the slices that the store lacks, and mend those that it has."""
    check_fits(source, stored)
    placement = place(source, stored)
    table = placement.table
    shape = table.dimensions.shape
    old_shape = stored.table.dimensions.shape
    tiling = replace(
        stored.stored_tiling, shape=(*shape, *stored.stored_tiling.shape[len(shape) :])
    )
    check_chunks(tiling)
    is_touched = np.ones(shape, bool)
    is_touched[_whole(old_shape)] = False
    growing = _blocks_with(tiling, is_touched)
    is_touched |= placement.in_source != NOWHERE
    touched = _blocks_with(tiling, is_touched)
    if not growing and not block_writer(stored.store, tiling).unfinished(touched):
        return stored.store

    before = stored.attributes
    after = fingerprint({"before": before["contents"], "added": contents})
    store = Store.take_over(
        stored.store.location, stored.store.fingerprint, before, ["fingerprint", "contents"]
    )
    arrays = table.arrays()
    shapes = {name: array.values.shape for name, array in arrays.items()} | {COUNTS: tiling.shape}
    shapes[RECORDS_ARRAY] = count_tiles(tiling.shape, tiling.block)
    # Until the end, the arrays keep their shapes on disk, so that xarray sees no half slice.
    grown = store.with_shapes(shapes)
    writer = block_writer(grown, tiling)
    with store.released_if_refused():
        if store.attributes()["appending"] != after:
            _undo_unfinished_append(store, stored)
            writer.forget(growing)
            store.update(appending=after)
        _write_blocks(
            source, writer, writer.unfinished(touched), placement, old_shape, len(touched)
        )
    if not growing:
        return store.finish(appending=None)

    old_arrays = stored.table.arrays()
    for name, array in arrays.items():
        _extend(grown, name, array.values, old_arrays[name].values.shape)
    for name, new_shape in shapes.items():
        store.open(name).record_shape(new_shape)
    return store.finish(
        **table.attributes(),
        sorted=_dims_to_sort(stored, shape, append_dim),
        contents=after,
        appending=None,
        tiling=vars(tiling),
        spans_scores=before["spans_scores"] and source.metadata().spans_scores,
    )


def _undo_unfinished_append(store: Store, stored: StoredSlices) -> None:
    """Give the arrays their shapes back, if another append died while it enlarged them."""
    if store.attributes()["appending"] is None:
        return
    for name, array in stored.table.arrays().items():
        store.open(name).record_shape(array.values.shape)
    store.open(COUNTS).record_shape(stored.stored_tiling.shape)


def _dims_to_sort(stored: StoredSlices, shape: Shape, append_dim: str) -> list[str]:
    """List `append_dim`, and each dimension that was in rising order before it grew."""
    names = []
    for (name, index), size in zip(stored.dimensions.coordinates.items(), shape, strict=True):
        was_rising = size > len(index) and index.is_monotonic_increasing
        if name == append_dim or name in stored.attributes["sorted"] or was_rising:
            names.append(name)
    return names


def _whole(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def _extend(store: Store, name: str, values: Array, old_shape: Shape) -> None:
    """Write the chunks of a small array that reach beyond its old shape."""
    if values.shape == old_shape:
        return
    array = store.open(name)
    for chunk in tiles(values.shape, array.array.chunks):
        if any(span.stop > size for span, size in zip(chunk, old_shape, strict=True)):
            array.write(chunk, values[chunk])


def _blocks_with(tiling: Tiling, is_chosen: Array) -> list[Region]:
    """List the blocks that hold any chosen slice. `is_chosen` has the dimensions' shape."""
    n_dims = is_chosen.ndim
    edges = tiling.block[:n_dims]
    is_chosen_tile = reduce_boxes(is_chosen, edges, np.logical_or)
    slice_tiles = [
        tile_at(index, is_chosen.shape, edges) for index in np.argwhere(is_chosen_tile).tolist()
    ]
    point_tiles = tiles(tiling.shape[n_dims:], tiling.block[n_dims:])
    return [(*slices, *points) for slices in slice_tiles for points in point_tiles]


def _write_blocks(
    source: Source,
    writer: BlockWriter,
    blocks: Sequence[Region],
    placement: Placement,
    old_shape: Shape,
    n_blocks: int,
) -> None:
    """Count and write some of `n_blocks` blocks, of which the others are done."""
    n_dims = len(old_shape)

    def write(batch: list[Region]) -> Lazy:
        in_source = [placement.in_source[block[:n_dims]] for block in batch]
        in_store = [placement.in_store[block[:n_dims]] for block in batch]
        numbers = np.concatenate([own[own != NOWHERE] for own in in_source])
        region = batch[0][n_dims + 2 :]
        counts = source.slice_counts(numbers, region) if len(numbers) else None
        is_counted = [own != NOWHERE for own in in_source]
        return lazy.call(
            "write", _write_batch, writer, batch, is_counted, in_store, old_shape, counts
        )

    if blocks:
        writer.store.hold()
    batches = list(_batches(blocks, n_dims))
    n_done = len(batches) * (n_blocks - len(blocks)) // max(len(blocks), 1)
    progress = stage("Counting", n_done + len(batches), n_done)
    lazy.compute(map(write, batches), progress, keep=False)


def _batches(blocks: Sequence[Region], n_dims: int) -> Iterator[list[Region]]:
    """Group thin blocks of the same points, since each request for counts may read all rows."""

    def points_of(block: Region) -> Shape:
        return corner_of(block[n_dims:])

    for _, group in groupby(sorted(blocks, key=points_of), key=points_of):
        alike = list(group)
        length = tilings.BLOCK_CELLS // max(map(size_of, alike))
        length = min(max(length, 1), _MOST_BLOCKS_PER_TASK)
        for start in range(0, len(alike), length):
            yield alike[start : start + length]


def _write_batch(
    writer: BlockWriter,
    blocks: list[Region],
    is_counted: list[Array],
    in_store: list[Ints],
    old_shape: Shape,
    counts: Array | None,
) -> None:
    """Write blocks whole: with the new `counts`, the stored slices that they hold, and zeros."""
    dtype = writer.store.open(COUNTS).array.dtype
    start = 0
    for block, is_new, numbers in zip(blocks, is_counted, in_store, strict=True):
        values = np.zeros(shape_of(block), dtype)
        stop = start + int(is_new.sum())
        if counts is not None:
            values[is_new] = counts[start:stop]
        start = stop
        is_kept = numbers != NOWHERE
        if is_kept.any():
            region = block[len(old_shape) + 2 :]
            values[is_kept] = read_slices(writer.store, old_shape, numbers[is_kept], region, dtype)
        writer.write(block, values)
