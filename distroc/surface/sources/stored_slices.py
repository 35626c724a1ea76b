"""A surface with dimensions that is read from its Zarr store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distroc.data.dimensions import Dimensions
from distroc.data.kinds import as_kind
from distroc.errors import StoreError
from distroc.kernels.arrays import Array, Ints, count_dtype
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.array import REPAIR
from distroc.storage.block_writer import recorded_blocks
from distroc.storage.store import Store
from distroc.storage.tiling import Region, Shape, Tiling, count_tiles, shape_of
from distroc.surface.sources.base import SliceSummary, Source, SurfaceMetadata, members_by_group
from distroc.surface.sources.layout import CELL_DIMS, COUNTS
from distroc.surface.sources.slice_layout import DIGESTS, SliceTable
from distroc.surface.sources.stored_points import read_points


class StoredSlices(Source):
    """The slices that a store held when it was opened. Later appends do not change them."""

    def __init__(self, store: Store, attributes: dict[str, Any]) -> None:
        self.store = store
        self.attributes = attributes
        self.state = f"stored at {store.location}"
        self.labels = tuple(attributes["labels"])
        self.has_stated_order = attributes.get("stated_order") is True
        self.stored_tiling = Tiling.from_json(attributes["tiling"])
        if not attributes["complete"]:
            raise StoreError(
                f"the surface at {store.location} is unfinished: {len(recorded_blocks(store)):,} "
                f"of {self.stored_tiling.n_blocks:,} blocks are written. {REPAIR}"
            )
        store.check_unchanged(dict.fromkeys(CELL_DIMS, self.labels), DIGESTS)
        self.tiling = Tiling.from_json(attributes["point_tiling"])
        self.rounds = attributes.get("rounds", ())
        self.points = read_points(store, attributes, self.tiling.shape)
        has_argmax = as_kind(attributes["kind"]).has_columns
        self.table = SliceTable.read(store, attributes, has_argmax=has_argmax)
        self.dimensions, self._numbers = _sorted(self.table.dimensions, attributes["sorted"])

        summary = self.table.summary
        support = summary.support.sum(axis=0)
        self.dtype = count_dtype(support.max(), weighted=support.dtype.kind == "f")
        self._metadata = SurfaceMetadata(
            attributes["n_rows"],
            support,
            None if summary.argmax_counts is None else summary.argmax_counts.sum(axis=0),
            attributes["contents"],
            has_sampling_weights=attributes["weight_type"] == "sampling",
            spans_scores=attributes["spans_scores"],
        )

    @property
    def stores(self) -> frozenset[str]:
        return frozenset([self.store.location.url])

    def slice_summary(self) -> SliceSummary:
        summary = self.table.summary
        argmax_counts = summary.argmax_counts
        return SliceSummary(
            n_rows=summary.n_rows[self._numbers],
            support=summary.support[self._numbers],
            argmax_counts=None if argmax_counts is None else argmax_counts[self._numbers],
            digests=summary.digests[self._numbers],
        )

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        numbers = self._numbers[slices]
        shape = self.table.dimensions.shape
        return lazy.call("read", read_slices, self.store, shape, numbers, region, self.dtype)

    def counts(self, region: Region) -> Lazy:
        return self.pooled_counts(np.arange(self.dimensions.n_slices), region)


def _sorted(stored: Dimensions, names: Sequence[str]) -> tuple[Dimensions, Ints]:
    """Sort some dimensions. Also return the stored number of each slice."""
    coordinates = dict(stored.coordinates)
    attached = dict(stored.attached)
    numbers = np.arange(stored.n_slices).reshape(stored.shape)
    for name in names:
        order = coordinates[name].argsort()
        coordinates[name] = coordinates[name].take(order)
        numbers = numbers.take(order, axis=stored.names.index(name))
        for key, variable in attached.items():
            attached[key] = variable.isel({name: order}, missing_dims="ignore")
    return Dimensions(coordinates, attached), numbers.ravel()


def read_slices(
    store: Store, shape: Shape, numbers: Ints, region: Region, dtype: np.dtype[Any]
) -> Array:
    """Read counts of shape (len(numbers), C, C, *region), from only the chunks that hold them.

    `numbers` count the stored slices in C order, within `shape`.
    """
    stored = store.open(COUNTS)
    n_dims = len(shape)
    cells = stored.array.shape[n_dims : n_dims + 2]
    edges = stored.array.chunks[:n_dims]
    positions = np.stack(np.unravel_index(numbers, shape), axis=1)
    chunks = np.ravel_multi_index(tuple((positions // edges).T), count_tiles(shape, edges))

    counts = np.empty((len(numbers), *cells, *shape_of(region)), dtype)
    for members in members_by_group(chunks):
        first = positions[members].min(axis=0)
        last = positions[members].max(axis=0)
        spans = map(slice, first.tolist(), (last + 1).tolist())
        box = stored.read((*spans, *(slice(0, size) for size in cells), *region))
        counts[members] = box[tuple((positions[members] - first).T)]
    return counts
