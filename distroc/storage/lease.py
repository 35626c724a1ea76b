"""A store's folder, and the lease that lets one run at a time write to it.

A lease is a folder in the store, with a marker. A file is drafted there, the marker is checked,
and only then does the draft move to its place. A lease is revoked by deleting its marker and then
its drafts. So however long a writer stalls, at whichever step, nothing of it lands afterwards.
"""

import glob
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from distroc.errors import StorageError, StoreError
from distroc.storage.location import Location, Result, is_marker, retry

_NAME = re.compile(r"\.run-(\d+)-([0-9a-f]{32})-(\d+)")

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Folder:
    """The files of a store, by keys that are paths within it.

    A failure of the storage raises `StorageError`, and is never mistaken for a missing file.
    """

    def __init__(self, location: Location, retry_seconds: float = 0) -> None:
        self.location = location
        self._retry_seconds = retry_seconds  # for how long a request that fails is repeated
        self._filesystem, self._root = location.filesystem()

    def read(self, key: str) -> bytes | None:
        """Read a file, or return `None` if there is none."""
        with suppress(*_ABSENT):
            return bytes(self._ask(self._filesystem.cat_file, key))
        return None

    def names(self, key: str = "") -> list[str]:
        """List the entries of a folder. A file lists itself."""
        with suppress(*_ABSENT):
            paths = self._ask(lambda path: self._filesystem.ls(path, detail=False), key)
            folder_marker = f"{self._path(key)}/"
            entries = (path.rstrip("/") for path in paths if path != folder_marker)
            return [entry.rpartition("/")[2] for entry in entries if not is_marker(entry)]
        return []

    def files(self, key: str) -> list[str]:
        """List the keys of all files below a folder."""
        paths = self._ask(self._filesystem.find, key)
        return [path.removeprefix(self._root).lstrip("/") for path in paths if not is_marker(path)]

    def make_parent(self, key: str) -> None:
        if self.location.is_local:
            self._ask(lambda path: Path(path).parent.mkdir(parents=True, exist_ok=True), key)

    def write(self, key: str, content: Any) -> None:
        self._ask(lambda path: self._filesystem.pipe_file(path, bytes(content)), key)

    def move(self, draft: str, key: str) -> None:
        """Give a whole file its place, in one step. It fails if the draft is gone."""
        self._ask(partial(self.location.publish, self._filesystem, self._path(draft)), key)
        if not self.location.is_local:
            self.delete(draft)

    def delete(self, key: str) -> None:
        with suppress(*_ABSENT):
            self._ask(self._filesystem.rm_file, key)

    def delete_tree(self, key: str) -> None:
        with suppress(*_ABSENT):
            self._ask(self._remove, key)

    def _remove(self, path: str) -> None:
        if self.location.is_local or not glob.has_magic(path):
            self._filesystem.rm(path, recursive=True)
            return
        # A remote `rm` deletes in bulk, but would take this path for a pattern.
        for file in self._filesystem.find(path):
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(file)

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}" if key else self._root

    def _ask(self, request: Callable[[str], Result], key: str) -> Result:
        """Call `request(path)` for a key, and repeat it while the storage is down."""
        with self.location.reaching():
            try:
                return retry(self._retry_seconds, request, self._path(key))
            except IsADirectoryError:
                raise FileNotFoundError(key) from None


@dataclass(frozen=True, order=True)
class Lease:
    """The right to write to a store. Where two runs meet, the greater lease wins."""

    number: int  # higher than any that the run found
    run: str  # random, to break ties
    term: int = 0  # how often the run has renewed it

    @classmethod
    def named(cls, name: str) -> "Lease | None":
        """Parse the name of a lease's folder. Return `None` for any other name."""
        match = _NAME.fullmatch(name)
        if match is None:
            return None
        number, run, term = match.groups()
        return cls(int(number), run, int(term))

    @classmethod
    def all_in(cls, folder: Folder) -> list["Lease"]:
        leases = [cls.named(name) for name in folder.names()]
        return [lease for lease in leases if lease is not None]

    @classmethod
    def take(cls, folder: Folder) -> "Lease":
        """Take a lease that outranks and revokes those of earlier runs."""
        number = max((lease.number for lease in cls.all_in(folder)), default=0)
        return cls(number + 1, uuid4().hex)._begin(folder, None)

    def renewed(self, folder: Folder) -> "Lease":
        """Take the same run's next lease, which shuts out the run's earlier tasks."""
        return replace(self, term=self.term + 1)._begin(folder, self)

    def _begin(self, folder: Folder, previous: "Lease | None") -> "Lease":
        # Each run writes its marker before it looks for others, so of any two, one sees the other.
        try:
            folder.make_parent(self._marker)
            folder.write(self._marker, b"")
        except FileNotFoundError:
            if folder.names():
                raise taken_over(folder) from None
            raise StoreError(
                f"the bucket or folder of {folder.location} does not exist. Create it first."
            ) from None
        others = [lease for lease in self.all_in(folder) if lease != self]
        if any(lease > self for lease in others) or (previous and not previous.is_held(folder)):
            self.revoke(folder)
            raise taken_over(folder)
        for lease in others:
            lease.revoke(folder)
        return self

    def is_held(self, folder: Folder) -> bool:
        return folder.read(self._marker) is not None

    def revoke(self, folder: Folder) -> None:
        folder.delete(self._marker)
        # On a disk, a run that was killed as it deleted leaves a whole tree among its drafts.
        delete = folder.delete_tree if folder.location.is_local else folder.delete
        for draft in folder.names(self._name):
            delete(f"{self._name}/{draft}")
        with suppress(StorageError):  # a draft that comes now is never published
            folder.delete_tree(self._name)

    def write(self, folder: Folder, key: str, content: Any) -> None:
        """Write a file in one step, or raise `StoreError` if the lease was revoked."""
        draft = self._new_draft()
        try:
            folder.write(draft, content)
            if self.is_held(folder):
                folder.make_parent(key)
                folder.move(draft, key)
                return
        except FileNotFoundError:
            pass
        except StorageError:
            if folder.location.is_local:  # a full disk gets its space back
                folder.delete(draft)
            raise
        folder.delete(draft)
        raise taken_over(folder)

    def delete(self, folder: Folder, key: str) -> None:
        """Delete a file or a tree, or raise `StoreError` if the lease was revoked.

        On a disk it is first moved among the drafts, which fails once they are revoked. An object
        store cannot move a tree, so there the lease is only checked beforehand.
        """
        if not self.is_held(folder):
            raise taken_over(folder)
        if not folder.location.is_local:
            folder.delete_tree(key)
            return
        discarded = self._new_draft()
        with suppress(FileNotFoundError):  # either it is gone, or the lease's folder is
            folder.move(key, discarded)
        folder.delete_tree(discarded)
        if not self.is_held(folder):
            raise taken_over(folder)

    def _new_draft(self) -> str:
        return f"{self._name}/{uuid4().hex}"

    @property
    def _name(self) -> str:
        return f".run-{self.number}-{self.run}-{self.term}"

    @property
    def _marker(self) -> str:
        return f"{self._name}/held"


def taken_over(folder: Folder) -> StoreError:
    return StoreError(
        f"another run is writing to {folder.location}, so this one stopped. Let that one finish, "
        "or give each run its own path. If there is none, a worker sees only a copy of the store: "
        "use a shared file system or an object store."
    )
