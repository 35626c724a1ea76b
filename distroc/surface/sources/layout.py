"""A stored surface's arrays and attributes, which docs/reference/formats.md describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distroc.data.labels import Labels, label_array
from distroc.errors import Arg, StoreError
from distroc.kernels.arrays import Array
from distroc.kernels.counting.boxes import box_bounds
from distroc.storage.block_writer import RECORDS, BlockWriter, Parts, require_records
from distroc.storage.location import Location
from distroc.storage.store import Store, read_attributes
from distroc.storage.tiling import Region, Shape, Tiling, coarsen, count_tiles
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, SurfaceMetadata

COUNTS = "counts"
BOUNDS = "boxes/bounds"
CELL_DIMS = ("true", "pred")


def parameter_dim(name: str) -> str:
    return "boundary" if name == "thresholds" else "label"


def axis_attributes(labels: Labels) -> dict[str, dict[str, str]]:
    """Name the class of each axis of a grid, as text, which netCDF can hold."""
    return {
        f"{name}_{k}": {"label": str(label), "long_name": f"{name} of {label}"}
        for name in ("weight", "offset")
        for k, label in enumerate(labels[1:], start=1)
    }


def block_writer(store: Store, tiling: Tiling) -> BlockWriter:
    return BlockWriter(store, tiling, _block_parts, _block_values)


def _block_parts(tiling: Tiling, block: Region) -> Parts:
    return [(COUNTS, block), (BOUNDS, coarsen(block, tiling.box))]


def _block_values(tiling: Tiling, counts: Array) -> Sequence[Array]:
    return counts, box_bounds(counts, tiling.box)


def _point_arrays(labels: Labels, points: Points) -> dict[str, tuple[Sequence[str], Array]]:
    """Map the name of each coordinate of the classes and points to its dimensions and values."""
    classes = label_array(labels)
    arrays: dict[str, tuple[Sequence[str], Array]] = {dim: ([dim], classes) for dim in CELL_DIMS}
    if isinstance(points, Grid):
        for dim, weights, offsets in zip(points.dims, points.weights, points.offsets, strict=True):
            arrays[dim] = ([dim], weights)
            arrays[dim.replace("weight", "offset")] = ([dim], offsets)
    elif not points.kind.has_columns:
        arrays["boundary"] = (["boundary"], classes[1:])
    else:
        arrays["label"] = (["label"], classes)
    return arrays


def point_members(points: Points) -> list[str]:
    """Name the arrays that `lay_out_points` creates. This does not compute a grid's axes."""
    if isinstance(points, Grid):
        offsets = [dim.replace("weight", "offset") for dim in points.dims]
        return [*CELL_DIMS, *points.dims, *offsets]
    name = points.kind.parameter_name
    return [*CELL_DIMS, parameter_dim(name), name]


def _summary_arrays(metadata: SurfaceMetadata) -> dict[str, tuple[Sequence[str], Array]]:
    arrays: dict[str, tuple[Sequence[str], Array]] = {"support": (["true"], metadata.support)}
    if metadata.argmax_counts is not None:
        arrays["argmax_counts"] = (CELL_DIMS, metadata.argmax_counts)
    return arrays


def attributes_of(source: Source, metadata: SurfaceMetadata) -> dict[str, Any]:
    points = source.points
    members = [*point_members(points), *_summary_arrays(metadata), COUNTS, BOUNDS.partition("/")[0]]
    attributes = {
        "content": "surface",
        "layout": "grid",
        "kind": points.kind.name,
        "labels": source.labels,
        "stated_order": source.has_stated_order,
        "n_rows": metadata.n_rows,
        "weight_type": metadata.weight_type,
        "tiling": vars(source.tiling),
        "members": [*members, RECORDS],
    }
    if isinstance(points, Grid):
        return attributes | {"spans_scores": metadata.spans_scores}
    return attributes | {
        "layout": "points",
        "rounds": list(source.rounds or points.shape),
    }


def claim(
    location: Location, metadata: SurfaceMetadata, attributes: dict[str, Any], *, overwrite: bool
) -> Store:
    """Claim the store of this surface, and record what its sample weights mean.

    The counts do not depend on `weight_type`, so the fingerprint leaves it out. A store that does
    not name one holds frequencies, and keeps that meaning when it is finished or mended.
    """
    earlier = read_attributes(location) or {}
    is_same_job = earlier.get("fingerprint") == metadata.fingerprint
    stored_type = earlier.get("weight_type", metadata.weight_type)
    if is_same_job and stored_type != metadata.weight_type and not overwrite:
        raise StoreError(
            f"{location} holds this surface with ",
            Arg("weight_type", stored_type),
            ". Give that, choose another path, or replace it with ",
            Arg("overwrite", True),
            ".",
        )
    store = Store.claim(location, metadata.fingerprint, attributes, overwrite=overwrite)
    if is_same_job and overwrite and (earlier["complete"] or "weight_type" in earlier):
        store.update(weight_type=metadata.weight_type)
    return store


def lay_out_points(store: Store, labels: Labels, points: Points, chunk: Shape) -> list[str]:
    """Create the arrays of the classes and the points. Return the names of a grid's offsets."""
    offset_chunks = {}
    if isinstance(points, Grid):
        # xarray warns if a Dataset's variables are cut differently along one dimension.
        offset_chunks = {f"offset_{k}": (edge,) for k, edge in enumerate(chunk, start=1)}
    else:
        name = points.kind.parameter_name
        width = points.kind.n_parameters(len(labels))
        store.require(
            name,
            (parameter_dim(name), *points.dims),
            (width, *points.shape),
            np.float64,
            chunks=(width, *chunk),
        )

    attributes = axis_attributes(labels)
    for name, (dims, values) in _point_arrays(labels, points).items():
        chunks = offset_chunks.get(name, values.shape)
        store.require_values(name, dims, values, chunks=chunks, attributes=attributes.get(name))
    return list(offset_chunks)


def lay_out(store: Store, source: Source, metadata: SurfaceMetadata, tiling: Tiling) -> None:
    """Create or resize the arrays, in the driver. What an earlier run left whole is kept."""
    points = source.points
    n_classes = len(source.labels)
    cell_shape = (n_classes, n_classes)
    chunk = (
        tuple(map(min, tiling.chunk, tiling.shape)) if isinstance(points, Grid) else tiling.chunk
    )
    offsets = lay_out_points(store, source.labels, points, chunk)
    for name, (dims, values) in _summary_arrays(metadata).items():
        store.require_values(name, dims, values, chunks=values.shape)

    store.require(
        COUNTS,
        (*CELL_DIMS, *points.dims),
        (*cell_shape, *tiling.shape),
        source.dtype,
        chunks=(*cell_shape, *chunk),
        attributes={"coordinates": " ".join(offsets)} if offsets else {},
    )
    box_dims = [f"box_{k}" for k in range(1, len(points.dims) + 1)]
    store.require(
        BOUNDS,
        ("extreme", *CELL_DIMS, *box_dims),
        (2, *cell_shape, *count_tiles(tiling.shape, tiling.box)),
        source.dtype,
        chunks=(2, *cell_shape, *count_tiles(tiling.block, tiling.box)),
    )
    require_records(store, tiling)
