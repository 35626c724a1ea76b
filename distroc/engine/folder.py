"""A store's files, on a disk or in an object store, and the wait for storage that is down."""

import glob
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from distroc.engine.location import Location, Result, is_marker, patiently

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Folder:
    """Keys are paths within it. Storage that fails raises, and never passes for a missing file."""

    def __init__(self, location: Location, patience: float = 0) -> None:
        """`patience` is for how many seconds a request is repeated."""
        self.location, self._patience = location, patience
        self._filesystem, self._root = location.filesystem()

    def read(self, key: str) -> bytes | None:
        with suppress(*_ABSENT):
            return bytes(self._ask(self._filesystem.cat_file, key))
        return None

    def names(self, key: str = "") -> list[str]:
        """The entries of a folder. A file is its own entry."""
        with suppress(*_ABSENT):
            paths = self._ask(lambda path: self._filesystem.ls(path, detail=False), key)
            own_marker = f"{self._path(key)}/"
            entries = (path.rstrip("/") for path in paths if path != own_marker)
            return [entry.rpartition("/")[2] for entry in entries if not is_marker(entry)]
        return []

    def files(self, key: str) -> list[str]:
        """The keys of all files below a folder."""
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
        with self.location.reaching():
            try:
                return patiently(self._patience, request, self._path(key))
            except IsADirectoryError:
                raise FileNotFoundError(key) from None
