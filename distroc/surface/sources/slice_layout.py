"""The store of a surface with dimensions, which docs/reference/formats.md describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from distroc.data.dimensions import Dimensions
from distroc.errors import LimitError
from distroc.kernels.arrays import Array
from distroc.limits import MAX_STORED_CHUNKS
from distroc.storage import tiling as tilings
from distroc.storage.block_writer import RECORDS, BlockWriter, Parts, require_records
from distroc.storage.coordinates import check_names, decode, encode
from distroc.storage.store import Store, fingerprint
from distroc.storage.tiling import Region, Shape, Tiling, split
from distroc.surface.sources.base import SliceSummary, Source
from distroc.surface.sources.layout import CELL_DIMS, COUNTS, lay_out_points, point_members

DIGESTS = "slices/digests"
RIGHT_EDGES = "right_edges"

_MOST_SINGLE_STEPS = 2**11  # of a leading dimension, so five years of days have a chunk each
_LEADING_CHUNKS = 2**7  # along a longer one, if its slices are small
_SMALL_CHUNK_VALUES = 2**14  # of coordinates and summaries, whose last chunk an append rewrites
_MEMBERS = (COUNTS, "support", "argmax_counts", "n_rows", "slices", RIGHT_EDGES, RECORDS)


@dataclass(frozen=True)
class SmallArray:
    """An array over some of the user's dimensions, which the driver reads and writes whole."""

    dims: Sequence[str]
    values: Array
    options: dict[str, Any] = field(default_factory=dict)  # for `zarr.create_array`


@dataclass(frozen=True)
class SliceTable:
    """The coordinates and summaries of a store's slices, in the order in which they are stored."""

    dimensions: Dimensions
    summary: SliceSummary

    def arrays(self) -> dict[str, SmallArray]:
        """Return the arrays that hold the table, by name."""
        summary = self.summary
        per_slice = {
            "n_rows": ((), summary.n_rows.astype(np.int64)),
            "support": (("true",), _widened(summary.support)),
            DIGESTS: (("lane",), summary.digests),
        }
        if summary.argmax_counts is not None:
            per_slice["argmax_counts"] = (CELL_DIMS, _widened(summary.argmax_counts))
        arrays = {}
        for name, (own_dims, values) in per_slice.items():
            shaped = values.reshape(*self.dimensions.shape, *values.shape[1:])
            arrays[name] = SmallArray((*self.dimensions.names, *own_dims), shaped)

        for name, (dims, index) in flat_coordinates(self.dimensions).items():
            shape = [len(self.dimensions.coordinates[dim]) for dim in dims]
            encoded = encode(name, index)
            # Any value may be a coordinate. With this fill value, readers look for the files.
            fill = {"fill_value": "" if encoded.dtype == "text" else encoded.values.dtype.type(0)}
            options = fill | {"attributes": encoded.attributes}
            arrays[name] = SmallArray(dims, encoded.values.reshape(shape), options)
            if encoded.right_edges is not None:
                right_edges = encoded.right_edges.reshape(shape)
                arrays[f"{RIGHT_EDGES}/{name}"] = SmallArray(dims, right_edges, options)
        return arrays

    def attributes(self) -> dict[str, Any]:
        """Return the root attributes with which `read` finds the table."""
        coordinates = {
            name: {"dims": list(dims), "dtype": encode(name, index).dtype}
            for name, (dims, index) in flat_coordinates(self.dimensions).items()
        }
        sizes = zip(self.dimensions.names, self.dimensions.shape, strict=True)
        return {
            "dimensions": [list(pair) for pair in sizes],
            "coordinate_types": coordinates,
            "n_rows": int(self.summary.n_rows.sum()),
        }

    def fingerprint(self, settings: dict[str, object]) -> str:
        """Hash the table, with the `settings` that give its classes and points."""
        arrays = {name: array.values for name, array in self.arrays().items()}
        # Sums of weights depend on the order of the rows, and the digests cover them.
        del arrays["support"]
        arrays.pop("argmax_counts", None)
        texts = {name: values.tolist() for name, values in arrays.items() if values.dtype == object}
        numbers = [arrays[name] for name in sorted(arrays) if name not in texts]
        return fingerprint(settings | self.attributes() | {"texts": texts}, *numbers)

    @classmethod
    def read(cls, store: Store, attributes: dict[str, Any], *, has_argmax: bool) -> "SliceTable":
        """Read the slices that the root attributes count. The arrays may hold unfinished ones."""
        sizes = dict(attributes["dimensions"])
        n_classes = len(attributes["labels"])

        def read(name: str, dims: Sequence[str], *own_shape: int) -> Array:
            shape = [*(sizes[dim] for dim in dims), *own_shape]
            values = store.open(name).read(tuple(slice(0, size) for size in shape))
            return values.reshape(-1, *own_shape)

        coordinates = {}
        attached = {}
        for name, types in attributes["coordinate_types"].items():
            dims = types["dims"]
            is_interval = types["dtype"].startswith("interval")
            right_edges = read(f"{RIGHT_EDGES}/{name}", dims) if is_interval else None
            index = decode(types["dtype"], read(name, dims), right_edges)
            if name in sizes:
                coordinates[name] = index.rename(name)
            else:
                attached[name] = as_variable(index, {dim: sizes[dim] for dim in dims})

        names = list(sizes)
        summary = SliceSummary(
            n_rows=read("n_rows", names),
            support=read("support", names, n_classes),
            argmax_counts=read("argmax_counts", names, n_classes, n_classes)
            if has_argmax
            else None,
            digests=read(DIGESTS, names, 2),
        )
        return cls(Dimensions({name: coordinates[name] for name in names}, attached), summary)


def flat_coordinates(dimensions: Dimensions) -> dict[str, tuple[tuple[Any, ...], pd.Index]]:
    """Map the name of each coordinate, attached or not, to its dimensions and its flat values."""
    flat: dict[str, tuple[tuple[Any, ...], pd.Index]] = {}
    for name, index in dimensions.coordinates.items():
        flat[name] = ((name,), index)
    for name, variable in dimensions.attached.items():
        flat[name] = (variable.dims, flat_values(variable))
    return flat


def flat_values(variable: xr.Variable) -> pd.Index:
    if variable.ndim == 1:  # which keeps pandas' own types, such as times with a zone
        return variable.to_index()
    return pd.Index(variable.values.ravel())


def as_variable(index: pd.Index, sizes: dict[str, int]) -> xr.Variable:
    """Undo `flat_values`."""
    if len(sizes) == 1:
        return xr.Variable(list(sizes), index).to_base_variable()
    return xr.Variable(list(sizes), index.to_numpy().reshape(list(sizes.values())))


def _widened(counts: Array) -> Array:
    return counts.astype(stored_dtype(counts.dtype))


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return a type that holds the counts of any later slice. Its zero bytes pack to nothing."""
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def members_of(source: Source) -> list[str]:
    """List the entries of a surface's store, or refuse a coordinate that cannot be one."""
    own = [*_MEMBERS, *point_members(source.points)]
    names = [*source.dimensions.names, *source.dimensions.attached]
    check_names(names, [*own, *source.points.dims, "lane"])
    return [*own, *names]


def plan_tiling(source: Source, append_dim: str | None = None) -> Tiling:
    """Cut the counts, of shape (*dimensions, C, C, *points), into chunks and blocks.

    Along the leading dimension, which is `append_dim` or the first, they are as thin as the number
    of files allows. A question about a few days then reads only those days.
    """
    shape = source.dimensions.shape
    cells = (len(source.labels),) * 2
    points = source.tiling
    point_chunk = tuple(map(min, points.chunk, points.shape))
    point_block = tuple(
        edge if edge < size else math.ceil(size / chunk) * chunk
        for edge, size, chunk in zip(points.block, points.shape, point_chunk, strict=True)
    )
    slices_per_chunk = max(tilings.CHUNK_CELLS // math.prod((*cells, *point_chunk)), 1)
    slices_per_block = max(tilings.BLOCK_CELLS // math.prod((*cells, *point_block)), 1)

    axis = source.dimensions.names.index(append_dim) if append_dim else 0
    edge = 1
    if append_dim is None and shape[axis] > _MOST_SINGLE_STEPS:
        most = max(slices_per_chunk * shape[axis] // math.prod(shape), 1)
        edge = min(math.ceil(shape[axis] / _LEADING_CHUNKS), most)
    layer = (*shape[:axis], edge, *shape[axis + 1 :])
    unit = tuple(edge if position == axis else 1 for position in range(len(shape)))
    slice_chunk = split(layer, unit, slices_per_chunk)
    slice_block = split(layer, slice_chunk, slices_per_block)
    chunk = (*slice_chunk, *cells, *point_chunk)
    block = (*slice_block, *cells, *point_block)
    return Tiling((*shape, *cells, *points.shape), chunk, chunk, block)


def check_chunks(tiling: Tiling) -> None:
    if tiling.n_chunks > MAX_STORED_CHUNKS:
        raise LimitError(
            f"the store would have {tiling.n_chunks:,} chunks, and the limit is "
            f"{MAX_STORED_CHUNKS:,}. Use fewer slices or points."
        )


def block_writer(store: Store, tiling: Tiling) -> BlockWriter:
    return BlockWriter(store, tiling, _block_parts, _block_values)


def _block_parts(_: Tiling, block: Region) -> Parts:
    return [(COUNTS, block)]


def _block_values(_: Tiling, counts: Array) -> Sequence[Array]:
    return [counts]


def lay_out(
    store: Store, source: Source, table: SliceTable, tiling: Tiling, append_dim: str | None
) -> None:
    """Create the arrays, in the driver. What an earlier run left whole is kept."""
    points = source.points
    point_chunk = tiling.chunk[-len(points.shape) :]
    beside = lay_out_points(store, source.labels, points, point_chunk)
    sizes = dict(zip(table.dimensions.names, table.dimensions.shape, strict=True))
    for name, array in table.arrays().items():
        chunks = _small_chunks(array, sizes, append_dim)
        store.require_values(name, array.dims, array.values, chunks=chunks, **array.options)

    # The attribute separates names by spaces.
    beside += [name for name in table.dimensions.attached if len(name.split()) == 1]
    store.require(
        COUNTS,
        (*table.dimensions.names, *CELL_DIMS, *points.dims),
        tiling.shape,
        stored_dtype(source.dtype),
        chunks=tiling.chunk,
        attributes={"coordinates": " ".join(beside)} if beside else {},
    )
    require_records(store, tiling)


def _small_chunks(array: SmallArray, sizes: dict[str, int], append_dim: str | None) -> Shape:
    """Choose large chunks, with room to grow along `append_dim`, or else the first dimension."""
    slice_shape = tuple(sizes[dim] for dim in array.dims if dim in sizes)
    own_shape = array.values.shape[len(slice_shape) :]
    if not slice_shape:
        return own_shape
    most = max(_SMALL_CHUNK_VALUES // math.prod(own_shape), 1)
    axis = array.dims.index(append_dim) if append_dim in array.dims else 0
    layer = (*slice_shape[:axis], 1, *slice_shape[axis + 1 :])
    edges = list(split(layer, (1,) * len(layer), most))
    edges[axis] = most // math.prod(edges)
    return (*edges, *own_shape)
