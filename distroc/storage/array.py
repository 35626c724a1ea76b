"""An array of a store, in which a missing or damaged chunk never passes for data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from distroc.errors import DistrocError, StoreError
from distroc.kernels.arrays import Array
from distroc.storage.lease import Folder, Lease
from distroc.storage.location import Location
from distroc.storage.tiling import Region, on_last_axes, shape_of, tile_at, tiles_within
from distroc.storage.zarr_files import ZarrFiles

REPAIR = "Run the call or command that made it again, which redoes only what is missing."

# No chunk is ever all fill, and looking for such chunks takes time.
_CONFIG: Any = {"write_empty_chunks": True}
_COMPRESSORS = (
    # Blosc's own block size at this level takes twice the time, and packs no better.
    BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=2**18),
    # Blosc alone would decode a truncated chunk into wrong numbers or a crash.
    Crc32cCodec(),
)


def _impossible_value(dtype: np.dtype[Any]) -> Any:
    """The fill value, by which a missing chunk is known."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.nan


class Owner(Protocol):
    """What an array needs of its store."""

    location: Location

    @property
    def folder(self) -> Folder: ...
    def hold(self) -> Lease: ...
    def check_owner(self) -> None: ...


@dataclass(frozen=True)
class StoredArray:
    """Regions index its last axes."""

    array: zarr.Array[Any]
    store: Owner

    @classmethod
    def open(cls, store: Owner, name: str) -> StoredArray:
        files = ZarrFiles(store.folder, store.hold)
        try:
            array = zarr.open_array(files, path=name, mode="r+", zarr_format=3)
        except (FileNotFoundError, ValueError):
            store.check_owner()
            raise StoreError(f"{store.location}/{name}/zarr.json is damaged. {REPAIR}") from None
        store.check_owner()
        return cls(array.with_config(_CONFIG), store)

    @classmethod
    def create(
        cls, store: Owner, name: str, dims: Sequence[str], dtype: Any, **options: Any
    ) -> StoredArray:
        files = ZarrFiles(store.folder, store.hold)
        if group := name.rpartition("/")[0]:  # Zarr would write it last, or never if killed
            zarr.open_group(files, path=group, mode="a", zarr_format=3)
        if dtype is not str and np.dtype(dtype).kind != "b":
            options.setdefault("fill_value", _impossible_value(np.dtype(dtype)))
        array = zarr.create_array(
            files,
            name=name,
            dtype=dtype,
            dimension_names=dims,
            compressors=_COMPRESSORS,
            config=_CONFIG,
            **options,
        )
        return cls(array, store)

    def write(self, region: Region, values: Any) -> None:
        self.store.hold()
        try:
            self.array[on_last_axes(region)] = values
        except DistrocError:
            raise
        except (ValueError, RuntimeError):  # a chunk that is written in part is read first
            self.read(region)
            raise

    def has(self, region: Region, values: Array) -> bool:
        found = self.try_read(self._on_all_axes(region))
        return found is not None and np.array_equal(found, values)

    def _on_all_axes(self, region: Region) -> Region:
        shape = self.array.shape
        return (*(slice(0, size) for size in shape[: len(shape) - len(region)]), *region)

    def read(self, region: Region = ()) -> Array:
        shape, chunks = self.array.shape, self.array.chunks
        whole = self._on_all_axes(region)
        values = self.try_read(whole)
        if values is not None:
            return values
        for index in tiles_within(whole, chunks):
            if self.try_read(tile_at(index, shape, chunks)) is None:
                raise StoreError(
                    f"the chunk {self.store.location}/{self.key_of(index)} is missing or damaged. "
                    f"{REPAIR}"
                )
        raise StoreError(f"{self.store.location} changed while it was read. Open it again.")

    def key_of(self, index: tuple[int, ...]) -> str:
        return f"{self.array.path}/{self.array.metadata.encode_chunk_key(index)}"

    def stored_chunks(self) -> list[tuple[int, ...]]:
        """The indices of the chunks that have a file."""
        files = self.store.folder.files(f"{self.array.path}/c")
        indices = (file.split("/")[-self.array.ndim :] for file in files)
        return [tuple(map(int, index)) for index in indices if all(map(str.isdigit, index))]

    def try_read(self, region: Region) -> Array | None:
        try:
            values = np.asarray(self.array[region])
            if values.dtype.kind == "T":  # NumPy 2.0 corrupts long texts that it indexes by arrays
                values = values.astype(object)
        except (ValueError, RuntimeError):  # from the checksum, or from the decompressor
            values = None
        self.store.check_owner()
        if values is None or values.shape != shape_of(region) or self._has_gap(region, values):
            return None
        return values

    def _has_gap(self, region: Region, values: Array) -> bool:
        fill, chunks = self.array.fill_value, self.array.chunks
        if not fill:  # labels that are text or booleans have no impossible value
            keys = map(self.key_of, tiles_within(region, chunks))
            return fill in values and any(self.store.folder.read(key) is None for key in keys)
        # A missing chunk is all fill, and one from an earlier round ends in it.
        ends = (
            [*range(edge - 1 - span.start % edge, size, edge), size - 1]
            for span, size, edge in zip(region, values.shape, chunks, strict=True)
        )
        probes = values[np.ix_(*ends)]
        return bool((np.isnan(probes) if fill != fill else probes == fill).any())
