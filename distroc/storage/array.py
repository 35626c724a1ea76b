"""An array of a store, in which a missing or damaged chunk never passes for data."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from distroc.errors import DistrocError, StoreError
from distroc.kernels.arrays import Array
from distroc.storage import chunk_codec
from distroc.storage.lease import Folder, Lease
from distroc.storage.location import Location
from distroc.storage.tiling import (
    Region,
    Shape,
    on_last_axes,
    overlap,
    shape_of,
    tile_at,
    tiles_within,
)
from distroc.storage.zarr_files import ZarrFiles

REPAIR = "Run the call or command that made it again, which redoes only what is missing."

# No chunk is ever all fill, and looking for such chunks takes time.
_CONFIG: Any = {"write_empty_chunks": True}


def _impossible_value(dtype: np.dtype[Any]) -> Any:
    """Choose a fill value that no data has, so that a missing chunk can be recognised."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.nan


@lru_cache(maxsize=256)
def _parse_metadata(content: bytes) -> Any:
    """Parse an array's zarr.json. Every task opens its arrays, and most find the same text."""
    nowhere = StorePath(MemoryStore())
    return zarr.Array.from_dict(nowhere, json.loads(content)).metadata


class Owner(Protocol):
    """What an array needs of its store."""

    location: Location

    @property
    def folder(self) -> Folder: ...
    def hold(self) -> Lease: ...
    def check_owner(self) -> None: ...


@dataclass(frozen=True)
class StoredArray:
    """A Zarr array whose reads are checked. A region indexes its last axes."""

    array: zarr.Array[Any]
    store: Owner

    @classmethod
    def open(cls, store: Owner, name: str) -> StoredArray:
        """Open an array, or raise `StoreError` if its metadata is missing or damaged."""
        folder = store.folder
        content = folder.read(f"{name}/zarr.json")
        store.check_owner()
        try:
            metadata = _parse_metadata(content or b"")
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{store.location}/{name}/zarr.json is damaged. {REPAIR}") from None
        path = StorePath(ZarrFiles(folder, store.hold), name)
        return cls(zarr.Array(zarr.AsyncArray(metadata, path, config=_CONFIG)), store)

    @classmethod
    def create(
        cls, store: Owner, name: str, dims: Sequence[str], dtype: Any, **options: Any
    ) -> StoredArray:
        """Create an empty array. `options` go to `zarr.create_array`."""
        group = posixpath.dirname(name)
        if group:
            files = ZarrFiles(store.folder, store.hold)
            zarr.open_group(files, path=group, mode="a", zarr_format=3)
        if dtype is not str and np.dtype(dtype).kind != "b":
            options.setdefault("fill_value", _impossible_value(np.dtype(dtype)))
        # In the store itself, Zarr would first look for several files that are not there.
        drafts: dict[str, Any] = {}
        zarr.create_array(
            MemoryStore(drafts),
            zarr_format=3,
            dtype=dtype,
            dimension_names=dims,
            compressors=chunk_codec.COMPRESSORS,
            **options,
        )
        store.hold().write(store.folder, f"{name}/zarr.json", drafts["zarr.json"].to_bytes())
        return cls.open(store, name)

    def with_shape(self, shape: Shape) -> StoredArray:
        """View the same chunks as an array of another shape. This writes nothing."""
        metadata: Any = self.array.metadata.update_shape(shape)
        array = zarr.AsyncArray(metadata, self.array.store_path, config=_CONFIG)
        return StoredArray(zarr.Array(array), self.store)

    def record_shape(self, shape: Shape) -> None:
        """Change the shape in the metadata. Unlike Zarr's `resize`, this deletes no chunk."""
        if self.array.shape != shape:
            self.with_shape(shape).array.update_attributes({})

    def write(self, region: Region, values: Any) -> None:
        lease = self.store.hold()
        whole = self._on_all_axes(region)
        index = self._lone_chunk(whole)
        if index is not None and whole == self._region_of(index):
            chunk = np.full(self.array.chunks, self.array.fill_value, self.array.dtype)
            chunk[overlap(whole, whole)] = values  # one at the array's edge is padded
            lease.write(self.store.folder, self.key_of(index), chunk_codec.encode(chunk))
            return
        try:
            self.array[on_last_axes(region)] = values
        except DistrocError:
            raise
        except (ValueError, RuntimeError):  # a chunk that is written in part is read first
            self.read(region)
            raise

    def has(self, region: Region, values: Array) -> bool:
        """Tell whether a region is readable and holds exactly these values."""
        found = self.try_read(self._on_all_axes(region))
        may_be_nan = values.dtype.kind == "f"
        return found is not None and np.array_equal(found, values, equal_nan=may_be_nan)

    def _on_all_axes(self, region: Region) -> Region:
        """Extend a region by the whole of the leading axes that it leaves out."""
        n_leading = self.array.ndim - len(region)
        leading = [slice(0, size) for size in self.array.shape[:n_leading]]
        return (*leading, *region)

    def _region_of(self, index: Shape) -> Region:
        return tile_at(index, self.array.shape, self.array.chunks)

    def _lone_chunk(self, region: Region) -> Shape | None:
        """Return the index of the one chunk that holds a region, if `chunk_codec` can read it."""
        if not region or not chunk_codec.has_own_codecs(self.array):
            return None
        indices = tiles_within(region, self.array.chunks)
        return indices[0] if len(indices) == 1 else None

    def read(self, region: Region = ()) -> Array:
        """Read a region, or raise a `StoreError` that names the first bad chunk."""
        whole = self._on_all_axes(region)
        values = self.try_read(whole)
        if values is not None:
            return values
        for index in tiles_within(whole, self.array.chunks):
            if self.try_read(self._region_of(index)) is None:
                raise StoreError(
                    f"the chunk {self.store.location}/{self.key_of(index)} is missing or damaged. "
                    f"{REPAIR}"
                )
        raise StoreError(f"{self.store.location} changed while it was read. Open it again.")

    def key_of(self, index: tuple[int, ...]) -> str:
        return f"{self.array.path}/{self.array.metadata.encode_chunk_key(index)}"

    def stored_chunks(self) -> list[tuple[int, ...]]:
        """List the indices of the chunks that have a file."""
        indices = []
        for key in self.store.folder.files(f"{self.array.path}/c"):
            parts = key.split("/")[-self.array.ndim :]
            if all(part.isdigit() for part in parts):
                indices.append(tuple(int(part) for part in parts))
        return indices

    def try_read(self, region: Region) -> Array | None:
        """Read a region of all axes. Return `None` if a chunk is missing or damaged."""
        try:
            values = self._read_unchecked(region)
            if values.dtype.kind == "T":  # NumPy 2.0 corrupts long texts that it indexes by arrays
                values = values.astype(object)
        except (ValueError, RuntimeError):  # from the checksum, or from the decompressor
            values = None
        self.store.check_owner()
        if values is None or values.shape != shape_of(region) or self._has_gap(region, values):
            return None
        return values

    def _read_unchecked(self, region: Region) -> Array:
        index = self._lone_chunk(region)
        if index is None:
            return np.asarray(self.array[region])
        content = self.store.folder.read(self.key_of(index)) or b""
        chunk = chunk_codec.decode(content, self.array.dtype).reshape(self.array.chunks)
        return chunk[overlap(region, self._region_of(index))].copy()

    def _has_gap(self, region: Region, values: Array) -> bool:
        """Tell whether Zarr made up some of these values, because no chunk holds them."""
        fill = self.array.fill_value
        chunks = self.array.chunks
        if not fill:
            # The fill values "" and False may be real labels, so look for the files themselves.
            keys = map(self.key_of, tiles_within(region, chunks))
            return fill in values and any(self.store.folder.read(key) is None for key in keys)

        # A missing chunk is all fill, and one that was written before the array grew ends in it.
        # So it is enough to look at the last value of each chunk.
        chunk_ends = []
        for span, size, edge in zip(region, values.shape, chunks, strict=True):
            first_end = edge - 1 - span.start % edge
            chunk_ends.append([*range(first_end, size, edge), size - 1])
        last_values = values[np.ix_(*chunk_ends)]
        if values.dtype.kind == "f" and np.isnan(fill):
            return bool(np.isnan(last_values).any())
        return bool((last_values == fill).any())
