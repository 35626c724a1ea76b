"""A Zarr group that belongs to one job, and the fingerprint that names the job."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from distroc.errors import Arg, DistrocError, StorageError, StoreError
from distroc.kernels.arrays import Array
from distroc.storage.array import StoredArray
from distroc.storage.lease import Folder, Lease, taken_over
from distroc.storage.location import Location
from distroc.storage.tiling import Shape

FORMAT = 1
SLICED_FORMAT = 2  # of a surface with dimensions, which a reader of format 1 would misread

EARLIER = "earlier_"  # with a number, it names a copy of what the store held before
KEPT_SCORES = "kept_scores"  # a folder of a study, which lasts as long as those copies do
ROOT = "zarr.json"


def read_attributes(location: Location, retry_seconds: float = 0) -> dict[str, Any] | None:
    """Read the root attributes of a distroc store. Return `None` if no such store is there."""
    content = Folder(location, retry_seconds).read(ROOT)
    try:
        attributes: dict[str, Any] = json.loads(content or b"")["attributes"]
        version = attributes["distroc_format"]
    except (ValueError, KeyError, TypeError):
        return None
    known = SLICED_FORMAT if "dimensions" in attributes else FORMAT
    if version != known:
        raise StoreError(
            f"{location} has store format {version}, and this distroc knows format {known}. "
            "Upgrade distroc."
        )
    return attributes


def check_claim(location: Location, fingerprint: str | None, *, overwrite: bool) -> bool:
    """Refuse a place that the job may not write to. Return whether it holds this job already.

    Without a fingerprint, only what no job may write to is refused.
    """
    attributes = read_attributes(location) or _check_vacant(location)
    if attributes is None:
        return False
    owner = attributes["fingerprint"]
    if owner is None or fingerprint is None:  # a store that is being replaced has no owner
        return False
    if owner != fingerprint and not overwrite:
        raise StoreError(
            f"{location} holds a {attributes['content']} of other inputs or settings. Choose "
            "another path, or replace it with ",
            Arg("overwrite", True),
            ".",
        )
    return bool(owner == fingerprint)


def _check_vacant(location: Location) -> dict[str, Any] | None:
    """Refuse a place that holds anything but leases.

    If another run has made it a store just now, return that store's attributes instead.
    """
    parents = Path(location.url).parents if location.is_local else ()
    for parent in parents:
        if parent.is_file():
            raise StoreError(f"{parent} is a file, so it cannot hold a store. Choose another path.")
    if all(map(Lease.named, Folder(location).names())):
        return None
    attributes = read_attributes(location)
    if attributes:
        return attributes
    raise StoreError(
        f"{location} exists and is not a distroc store. distroc replaces nothing else, even with ",
        Arg("overwrite", True),
        ": choose another path.",
    )


@dataclass
class Store:
    """A handle that tasks carry. It opens nothing until it is used.

    Only the driver takes the lease, and tasks write under the one that they were sent with.
    """

    location: Location
    fingerprint: str
    _retry_seconds: float = field(init=False)
    _lease: Lease | None = None
    _claimed_attributes: dict[str, Any] | None = None  # if it was finished, and so needed no lease
    _shapes: Mapping[str, Shape] = field(default_factory=dict)  # see `with_shapes`

    def __post_init__(self) -> None:
        self._retry_seconds = self.location.retry_seconds

    @classmethod
    def claim(
        cls, location: Location, fingerprint: str, attributes: Mapping[str, Any], *, overwrite: bool
    ) -> "Store":
        """Take this job's store: as an earlier run left it, or new and unfinished."""
        store = cls(location, fingerprint)
        # A refused job must not stop a running one, and a finished store may need no write.
        if check_claim(location, fingerprint, overwrite=overwrite):
            found = store.attributes()
            if found["complete"] and not Lease.all_in(store.folder):
                return cls(location, fingerprint, _claimed_attributes=found)
        store._lease = Lease.take(store.folder)
        with store.released_if_refused():
            is_same_job = check_claim(location, fingerprint, overwrite=overwrite)
        if not is_same_job:
            store.reset(attributes, keep_earlier=not overwrite)
        return store

    @classmethod
    def take_over(
        cls, location: Location, fingerprint: str, seen: Mapping[str, Any], keys: Sequence[str]
    ) -> "Store":
        """Take the lease for work that was planned on the attributes `seen`.

        If another run has changed any of their `keys` since, the plan is void, and is refused.
        """
        store = cls(location, fingerprint)

        def check_unchanged() -> None:
            found = read_attributes(location, location.retry_seconds) or {}
            if any(found.get(key) != seen.get(key) for key in keys):
                raise StoreError(
                    f"another run has written to {location} just now, so this one stopped. Run "
                    "it again."
                )

        check_unchanged()  # a refused run must not stop a running one
        store._lease = Lease.take(store.folder)
        with store.released_if_refused():
            check_unchanged()
        return store

    def with_shapes(self, shapes: Mapping[str, Shape]) -> "Store":
        """Return a handle that sees some arrays in other shapes than their metadata gives."""
        return replace(self, _shapes=shapes)

    @contextmanager
    def released_if_refused(self) -> Iterator[None]:
        """Give up the lease on a `StoreError`, so that a refused run leaves nothing behind."""
        try:
            yield
        except StoreError:
            if self._lease:
                self._lease.revoke(self.folder)
            raise

    def hold(self) -> Lease:
        """Return the lease. A store that was claimed finished takes it at its first write."""
        if self._lease is None:
            if self.attributes() == self._claimed_attributes:
                self._lease = Lease.take(self.folder)
            if self._lease is None or self.attributes() != self._claimed_attributes:
                raise taken_over(self.folder)
        return self._lease

    def shut_out_earlier_tasks(self) -> None:
        """Renew the lease, since a worker that was given up for dead may yet write old data."""
        self._lease = self.hold().renewed(self.folder)

    def finish(self, **changes: Any) -> "Store":
        """Mark the store complete, and give up the lease. Return a handle for readers."""
        self.update(complete=True, **changes)
        if self._lease:
            self._lease.revoke(self.folder)
        return Store(self.location, self.fingerprint)

    def reset(self, attributes: Mapping[str, Any], *, keep_earlier: bool = False) -> None:
        """Make the place this job's, with nothing written."""
        earlier = read_attributes(self.location, self._retry_seconds)
        if earlier:
            # It is disowned first, so that no half of it can be opened.
            self._put(earlier | {"fingerprint": None, "complete": False})
            self.delete([name for name in self.folder.names() if name in earlier["members"]])
            if not keep_earlier:
                self.delete([KEPT_SCORES, *self.earlier_names()])
        self.describe(attributes)

    def describe(self, attributes: Mapping[str, Any]) -> None:
        """Mark the store as this job's, and unfinished, in one write. Its arrays stay."""
        identity = {"distroc_format": FORMAT, "fingerprint": self.fingerprint, "complete": False}
        self._put({**identity, **attributes})

    def earlier_names(self) -> list[str]:
        return sorted(name for name in self.folder.names() if re.fullmatch(rf"{EARLIER}\d+", name))

    def delete(self, keys: Sequence[str]) -> None:
        folder = self.folder
        lease = self.hold()
        for key in keys:
            lease.delete(folder, key)
            # S3 deletes in bulk, and does not raise for what it kept.
            if folder.files(key) and lease.is_held(folder):
                raise StorageError(f"{self.location}/{key} cannot be deleted. Check your rights.")

    def update(self, **changes: Any) -> None:
        """Change some root attributes. Nothing is written if they have these values already."""
        attributes = self.attributes()
        as_stored = json.loads(json.dumps(changes))  # in which tuples are lists
        if attributes | as_stored != attributes:
            self._put(attributes | changes)

    def _put(self, attributes: dict[str, Any]) -> None:
        # This drops any consolidated metadata that a user added, which would go stale.
        root = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
        self.hold().write(self.folder, ROOT, json.dumps(root, indent=2).encode())

    def attributes(self) -> dict[str, Any]:
        """Read the root attributes, and check that the place still holds this job."""
        attributes = read_attributes(self.location, self._retry_seconds)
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
        if self._lease and not self._lease.is_held(self.folder):
            raise taken_over(self.folder)
        return attributes

    def check_owner(self) -> None:
        """Make sure that what was read just now is this job's."""
        if not (self._lease and self._lease.is_held(self.folder)):
            self.attributes()

    def open(self, name: str) -> StoredArray:
        stored = StoredArray.open(self, name)
        return stored.with_shape(self._shapes[name]) if name in self._shapes else stored

    def holds(self, name: str) -> bool:
        """Tell whether an array of this name can be opened."""
        try:
            self.open(name)
        except StoreError:
            self.check_owner()
            return False
        return True

    def check_unchanged(self, coordinates: Mapping[str, tuple[Any, ...]], nested: str) -> None:
        """Refuse a copy that xarray wrote, which keeps the attributes but may be cut or reordered.

        Such a copy has other `coordinates`, or lacks the array `nested`, which is in a subgroup.
        """
        if not self.holds(nested) or any(
            tuple(self.open(dim).read().tolist()) != values for dim, values in coordinates.items()
        ):
            raise StoreError(
                f"{self.location} is not as distroc wrote it: another program changed or copied a "
                "part of it. Open the original, or make it again."
            )

    def require(
        self, name: str, dims: Sequence[str], shape: Sequence[int], dtype: Any, **options: Any
    ) -> StoredArray:
        """Return an array of this shape. One that an earlier run created is kept, or resized."""
        if self._has_metadata(name) and self.holds(name):
            stored = self.open(name)
            if stored.array.shape != tuple(shape):
                self.hold()
                stored.array.resize(tuple(shape))
            return stored
        self.delete([name])  # chunks without their metadata
        return StoredArray.create(self, name, dims, dtype, shape=tuple(shape), **options)

    def require_values(self, name: str, dims: Sequence[str], values: Array, **options: Any) -> None:
        """Write a small array, unless it holds these values already."""
        dtype = str if values.dtype == object else values.dtype
        is_new = not self._has_metadata(name)
        stored = self.require(name, dims, values.shape, dtype, **options)
        if is_new or not stored.has((), values):
            stored.write((), values)

    def _has_metadata(self, name: str) -> bool:
        """Tell whether an array was ever created, which is far quicker than trying to open it."""
        return self.folder.read(f"{name}/{ROOT}") is not None

    @property
    def folder(self) -> Folder:
        return Folder(self.location, self._retry_seconds)


def fingerprint(settings: Mapping[str, object], *arrays: Array) -> str:
    """Hash settings and arrays. Shapes and types count, so the labels 1 and "1" differ."""
    layouts = [[array.dtype.str, array.shape] for array in arrays]
    digest = hashlib.sha256(json.dumps([settings, layouts], sort_keys=True).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
