"""Paths and URLs, made absolute so that every worker means the same place."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias
from uuid import uuid4

import fsspec

from distroc.errors import InputError

PathOrUrl: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

# A URL's user and password, and its query, which may hold a signature.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/@\s]*:\S*@|[^/\s]*@)|\?\S*=[^\s'\"]*")


def without_credentials(text: str, url: str) -> str:
    if "://" not in url:
        return text
    for secret in _CREDENTIALS.findall(url):
        text = text.replace(secret, "")
    return _CREDENTIALS.sub("", text)


@dataclass(frozen=True)
class Location:
    url: str = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)  # may hold credentials

    @classmethod
    def of(cls, place: PathOrUrl, storage_options: StorageOptions = None) -> "Location":
        if not isinstance(place, str | os.PathLike) or not os.fspath(place):
            raise InputError(f"{place!r} is not a path or a URL.")
        url = os.fspath(place).removeprefix("file://")
        if "://" not in url:
            url = str(Path(url).expanduser().resolve())
        return cls(url, dict(storage_options or {}))

    def __str__(self) -> str:
        """The URL without a password or a signed query."""
        return without_credentials(self.url, self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def join(self, path: str) -> str:
        """A path that starts from this folder, unless it is absolute or a URL."""
        if "://" in path or path.startswith(("~", "/")) or Path(path).is_absolute():
            return Location.of(path).url
        return f"{self.url.rstrip('/')}/{path}"

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            filesystem, path = fsspec.url_to_fs(self.url, **self.options)
        except (ImportError, ValueError) as error:
            cause = without_credentials(str(error), self.url)
            raise InputError(f"{self} cannot be reached: {cause}") from None
        return filesystem, path.rstrip("/")

    def free_bytes(self) -> int | None:
        """Free space on the disk that holds this path. Object stores do not tell."""
        if not self.is_local:
            return None
        path = Path(self.url)
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """A file to write, which takes this place only when it is whole."""
        filesystem, path = self.filesystem()
        if self.is_local and not Path(path).parent.is_dir():
            raise InputError(f"the folder {Path(path).parent} does not exist. Create it first.")
        if filesystem.exists(path) and not filesystem.isfile(path):
            raise InputError(f"{self} exists and is not a file. Choose another path.")
        partial = f"{path}.{uuid4().hex}.partial"
        try:
            with filesystem.open(partial, "wb") as file:
                yield file
            filesystem.mv(partial, path)
        finally:
            if filesystem.exists(partial):
                filesystem.rm_file(partial)
