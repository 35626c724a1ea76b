"""Surfaces in Zarr stores: format 1, which docs/formats.md describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from distroc.engine.blocks import RECORDS, BlockWriter, Parts, recorded_blocks, require_records
from distroc.engine.graph import Graph
from distroc.engine.location import Location
from distroc.engine.store import REPAIR, Store, check_claim, read_attributes
from distroc.engine.tiling import Region, Tiling, coarsen, count_tiles
from distroc.errors import StoreError
from distroc.inputs.labels import label_array
from distroc.kernels.arrays import Array
from distroc.kernels.boxes import box_bounds
from distroc.surface.plan import check_disk
from distroc.surface.points import Grid
from distroc.surface.source import Facts, Source

COUNTS = "counts"
BOUNDS = "boxes/bounds"
CELL_DIMS = ("true", "pred")


class StoredSource(Source):
    def __init__(self, location: Location) -> None:
        attributes = read_attributes(location)
        if attributes is None or attributes["content"] != "surface":
            raise StoreError(
                f"there is no distroc surface at {location}. Check the path, or make one with "
                "`distroc grid` or Surface.save."
            )
        self.store = store = Store(location, attributes["fingerprint"])
        self.state = f"stored at {location}"
        self.labels = tuple(attributes["labels"])
        self.tiling = Tiling.from_json(attributes["tiling"])
        if not attributes["complete"]:
            raise StoreError(
                f"the surface at {location} is unfinished: {len(recorded_blocks(store)):,} of "
                f"{self.tiling.n_blocks:,} blocks are written. {REPAIR}"
            )
        if attributes["layout"] != "grid":
            raise StoreError(
                f"{location} has the layout {attributes['layout']!r}. Upgrade distroc."
            )

        def read_axes(name: str) -> tuple[Array, ...]:
            return tuple(store.open(f"{name}_{k}").read() for k in range(1, len(self.labels)))

        self.points = Grid(attributes["kind"], read_axes("weight"), read_axes("offset"))
        self._dtype = store.open(COUNTS).array.dtype
        support, argmax_counts = (store.open(name).read() for name in ("support", "argmax_counts"))
        self._facts = Facts(attributes["n_rows"], support, argmax_counts, store.fingerprint)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def facts(self) -> Facts:
        return self._facts

    def counts(self, graph: Graph, region: Region) -> TaskRef:
        return graph.call("read", _read_counts, self.store, region)


def _read_counts(store: Store, region: Region) -> Array:
    return store.open(COUNTS).read(region)


def check_place(source: Source, location: Location) -> None:
    """The refusals that need no pass over lazy rows, and so are quick."""
    check_claim(location, None, overwrite=False)
    check_disk(source, location)


def save(source: Source, location: Location, *, overwrite: bool) -> StoredSource:
    """Every refusal comes before the first write."""
    check_place(source, location)
    store = Store.claim(
        location, source.facts().fingerprint, _attributes(source), overwrite=overwrite
    )

    # An earlier run's tiling holds, should this release plan another.
    tiling = Tiling.from_json(store.attributes()["tiling"])
    _lay_out(store, source, tiling)
    writer = BlockWriter(store, tiling, _block_parts, _block_values)
    blocks = writer.unfinished()
    writer.fill(blocks, source.counts, "Counting")
    return StoredSource(location)


def _block_parts(tiling: Tiling, block: Region) -> Parts:
    return [(COUNTS, block), (BOUNDS, coarsen(block, tiling.box))]


def _block_values(tiling: Tiling, counts: Array) -> Sequence[Array]:
    return counts, box_bounds(counts, tiling.box)


def _small_arrays(source: Source) -> dict[str, tuple[Sequence[str], Array]]:
    facts, points, labels = source.facts(), source.points, label_array(source.labels)
    arrays: dict[str, tuple[Sequence[str], Array]] = {dim: ([dim], labels) for dim in CELL_DIMS}
    arrays["support"] = (["true"], facts.support)
    if facts.argmax_counts is not None:
        arrays["argmax_counts"] = (CELL_DIMS, facts.argmax_counts)
    for dim, weights, offsets in zip(points.dims, points.weights, points.offsets, strict=True):
        arrays[dim] = ([dim], weights)
        arrays[dim.replace("weight", "offset")] = ([dim], offsets)
    return arrays


def _attributes(source: Source) -> dict[str, Any]:
    return {
        "content": "surface",
        "layout": "grid",
        "kind": source.points.kind,
        "labels": source.labels,
        "n_rows": source.facts().n_rows,
        "tiling": vars(source.tiling),
        "members": [*_small_arrays(source), COUNTS, BOUNDS.partition("/")[0], RECORDS],
    }


def _lay_out(store: Store, source: Source, tiling: Tiling) -> None:
    """Create the arrays, once and in the driver. What an earlier run left whole is kept."""
    dims, cells = source.points.dims, (len(source.labels),) * 2
    chunk = tuple(map(min, tiling.chunk, tiling.shape))
    # xarray warns if a Dataset's variables are cut differently along one dimension.
    offset_chunks = {f"offset_{k}": (edge,) for k, edge in enumerate(chunk, start=1)}
    for name, (own_dims, values) in _small_arrays(source).items():
        store.require_values(name, own_dims, values, chunks=offset_chunks.get(name, values.shape))
    store.require(
        COUNTS,
        (*CELL_DIMS, *dims),
        (*cells, *tiling.shape),
        source.dtype,
        chunks=(*cells, *chunk),
        attributes={"coordinates": " ".join(offset_chunks)},
    )
    store.require(
        BOUNDS,
        ("extreme", *CELL_DIMS, *(f"box_{k}" for k in range(1, len(dims) + 1))),
        (2, *cells, *count_tiles(tiling.shape, tiling.box)),
        source.dtype,
        chunks=(2, *cells, *count_tiles(tiling.block, tiling.box)),
    )
    require_records(store, tiling)
