"""A Zarr group that belongs to one job, named by its fingerprint."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from distroc.engine.location import Location
from distroc.engine.tiling import Region, on_last_axes, tile_at, tiles_within
from distroc.errors import DistrocError, StoreError
from distroc.kernels.arrays import Array

FORMAT = 1
REPAIR = "Run the call or command that made it again, which redoes only what is missing."

# No chunk is ever all fill, and looking for such chunks takes time.
_CONFIG: Any = {"write_empty_chunks": True}
COMPRESSORS = (
    # Blosc's own block size at this level takes twice the time, and packs no better.
    BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=2**18),
    # Blosc alone would decode a truncated chunk into wrong numbers or a crash.
    Crc32cCodec(),
)


def read_attributes(location: Location) -> dict[str, Any] | None:
    """The root attributes of a distroc store, or `None` if something else or nothing is there."""
    filesystem, path = location.filesystem()
    try:
        attributes: dict[str, Any] = json.loads(filesystem.cat_file(f"{path}/zarr.json"))[
            "attributes"
        ]
        version = attributes["distroc_format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if version != FORMAT:
        raise StoreError(
            f"{location} has store format {version}, and this distroc knows format {FORMAT}. "
            "Upgrade distroc."
        )
    return attributes


def check_claim(location: Location, fingerprint: str | None, *, overwrite: bool) -> bool:
    """Refuse a place that the job may not write to. Returns whether it holds this very job.

    Without a fingerprint, only what no job may write to is refused.
    """
    attributes = read_attributes(location)
    if attributes is None:
        filesystem, path = location.filesystem()
        parents = Path(path).parents if location.is_local else ()
        if file := next((parent for parent in parents if parent.is_file()), None):
            raise StoreError(f"{file} is a file, so it cannot hold a store. Choose another path.")
        entries = filesystem.ls(path, detail=False) if filesystem.exists(path) else []
        if any(not _is_partial_root(entry) for entry in entries):
            raise StoreError(
                f"{location} exists and is not a distroc store. distroc replaces nothing else, "
                "even with overwrite=True: choose another path."
            )
        return False
    owner = attributes["fingerprint"]
    if None not in (owner, fingerprint) and owner != fingerprint and not overwrite:
        raise StoreError(
            f"{location} holds a {attributes['content']} of other inputs or settings. Choose "
            "another path, or replace it with overwrite=True."
        )
    return owner is not None and owner == fingerprint


def _is_partial_root(entry: str) -> bool:
    name = entry.rpartition("/")[2]
    return name.startswith("zarr.") and name.endswith(".partial")


def impossible_value(dtype: np.dtype[Any]) -> Any:
    """The fill value, by which a missing chunk is known."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.nan


@dataclass(frozen=True)
class Store:
    """A handle that tasks carry. It opens nothing until it is used."""

    location: Location
    fingerprint: str

    @classmethod
    def claim(
        cls, location: Location, fingerprint: str, attributes: Mapping[str, Any], *, overwrite: bool
    ) -> "Store":
        """The store of this job: as an earlier run left it, or new and unfinished."""
        store = cls(location, fingerprint)
        if check_claim(location, fingerprint, overwrite=overwrite):
            return store
        store.reset(attributes)
        return store

    def reset(self, attributes: Mapping[str, Any]) -> None:
        """Make the place this job's, with nothing written."""
        own = {"distroc_format": FORMAT, "fingerprint": self.fingerprint, "complete": False}
        if earlier := read_attributes(self.location):
            self._clear(earlier)
            self._put({**own, **attributes})
        else:
            zarr.create_group(self._zarr(write=True), attributes={**own, **attributes})

    def _clear(self, earlier: dict[str, Any]) -> None:
        """Delete what distroc wrote. It is disowned first, so that no half of it can be opened."""
        self._put(earlier | {"fingerprint": None, "complete": False})
        filesystem, path = self.location.filesystem()
        for entry in filesystem.ls(path, detail=False):
            if (name := entry.rstrip("/").rpartition("/")[2]) in earlier["members"]:
                sync(self._zarr(write=True).delete_dir(name))

    def update(self, **changes: Any) -> None:
        attributes = self.attributes()
        if attributes | json.loads(json.dumps(changes)) != attributes:
            self._put(attributes | changes)

    def _put(self, attributes: dict[str, Any]) -> None:
        # This drops any consolidated metadata that a user added, which would go stale.
        group = zarr.open_group(
            self._zarr(write=True), mode="r+", zarr_format=3, use_consolidated=False
        )
        group.attrs.put(attributes)

    def attributes(self) -> dict[str, Any]:
        """The root attributes, once it is sure that the place still holds this job."""
        attributes = read_attributes(self.location)
        if attributes is None:
            raise DistrocError(
                f"the store {self.location} is not there for this process. Unless it was "
                "deleted, a worker cannot see it: use a shared file system or an object store."
            )
        if attributes["fingerprint"] != self.fingerprint:
            raise StoreError(
                f"{self.location} was replaced by another run while in use. Open it again, or "
                "give each run its own path."
            )
        return attributes

    def open(self, name: str, *, write: bool = False) -> "StoredArray":
        self.attributes()
        try:
            array = zarr.open_array(
                self._zarr(write=write), path=name, mode="r+" if write else "r", zarr_format=3
            )
        except (FileNotFoundError, ValueError):
            raise StoreError(f"{self.location}/{name}/zarr.json is damaged. {REPAIR}") from None
        return StoredArray(array.with_config(_CONFIG), self.location)

    def holds(self, name: str) -> bool:
        try:
            self.open(name)
        except StoreError:
            self.attributes()
            return False
        return True

    def check_unchanged(self, coordinates: Mapping[str, tuple[Any, ...]], nested: str) -> None:
        """A copy that xarray wrote keeps the attributes, though it may be cut or reordered."""
        if not self.holds(nested) or any(
            tuple(self.open(dim).read().tolist()) != values for dim, values in coordinates.items()
        ):
            raise StoreError(
                f"{self.location} is not as distroc wrote it: another program changed or copied a "
                "part of it. Open the original, or make it again."
            )

    def require(
        self, name: str, dims: Sequence[str], shape: Sequence[int], dtype: Any, **options: Any
    ) -> "StoredArray":
        """An array of this shape, created unless an earlier run did so."""
        try:
            stored = self.open(name, write=True)
        except StoreError:
            self.attributes()
        else:
            if stored.array.shape != tuple(shape):
                stored.array.resize(tuple(shape))
            return stored
        if dtype is not str and np.dtype(dtype).kind != "b":
            options.setdefault("fill_value", impossible_value(np.dtype(dtype)))
        array = zarr.create_array(
            self._zarr(write=True),
            name=name,
            shape=tuple(shape),
            dtype=dtype,
            dimension_names=dims,
            compressors=COMPRESSORS,
            overwrite=True,
            config=_CONFIG,
            **options,
        )
        return StoredArray(array, self.location)

    def require_values(self, name: str, dims: Sequence[str], values: Array, **options: Any) -> None:
        """A small array, written unless it is there and whole."""
        dtype = str if values.dtype == object else values.dtype
        self.require(name, dims, values.shape, dtype, **options).ensure((), values)

    def _zarr(self, *, write: bool) -> LocalStore | FsspecStore:
        if self.location.is_local:
            return LocalStore(self.location.url, read_only=not write)
        options = dict(self.location.options)
        return FsspecStore.from_url(self.location.url, options, read_only=not write)


@dataclass(frozen=True)
class StoredArray:
    """A Zarr array whose missing or damaged chunks are errors. Regions index its last axes."""

    array: zarr.Array[Any]
    location: Location

    def write(self, region: Region, values: Any) -> None:
        self.array[on_last_axes(region)] = values

    def ensure(self, region: Region, values: Array) -> None:
        """Write the values, unless they are there and whole."""
        found = self.try_read(self._on_all_axes(region))
        if found is None or not np.array_equal(found, values):
            self.write(region, values)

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
                key = self.array.metadata.encode_chunk_key(index)
                raise StoreError(
                    f"the chunk {self.location}/{self.array.path}/{key} is missing or damaged. "
                    f"{REPAIR}"
                )
        raise StoreError(f"{self.location} changed while it was read. Open it again.")

    def stored_chunks(self) -> list[tuple[int, ...]]:
        """The indices of the chunks that have a file."""
        filesystem, path = self.location.filesystem()
        filesystem.invalidate_cache()
        files = filesystem.find(f"{path}/{self.array.path}/c")
        indices = (file.split("/")[-self.array.ndim :] for file in files)
        return [tuple(map(int, index)) for index in indices if all(map(str.isdigit, index))]

    def try_read(self, region: Region) -> Array | None:
        try:
            values = np.asarray(self.array[region])
        except (ValueError, RuntimeError):  # from the checksum, or from the decompressor
            return None
        # A missing chunk is all fill, so one value of each chunk tells.
        edges = zip(values.shape, self.array.chunks, strict=True)
        probes = values[np.ix_(*([*range(0, size, edge), size - 1] for size, edge in edges))]
        fill = self.array.fill_value  # labels that are text or booleans have no impossible one
        absent = np.isnan(probes) if fill != fill else probes == fill
        return None if fill and absent.any() else values
