"""A path or URL with its options, whose credentials never reach a message."""

import errno
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import unquote
from uuid import uuid4

from distroc.errors import DistrocError, InputError, StorageError

# A URL's user and password, and its query, which may hold a signature.
_IN_URL = re.compile(r"(?<=://)(?:[^/@\s]*:\S*@|[^/\s]*@)|\?\S*=[^\s'\"]*")
_SECRET_NAME = re.compile(r"key|secret|token|password|credential|auth|connection", re.IGNORECASE)
_MIN_SECRET_LENGTH = 4  # a shorter value is a switch, and masking it would garble the text


def without_credentials(text: str, url: str) -> str:
    """Remove from a text the user, password and query of a URL."""
    if "://" not in url:
        return text
    for secret in _IN_URL.findall(url):
        text = text.replace(secret, "")
    return _IN_URL.sub("", text)


def cause_of(error: BaseException, url: str, options: Mapping[str, Any]) -> str:
    """Describe a file system's error, masking any keys that it quotes."""
    text = without_credentials(str(error), url)
    environment = {
        name: value for name, value in os.environ.items() if name.startswith(("AWS_", "FSSPEC_"))
    }
    secrets = [*_secrets(options), *_secrets(environment)]
    for secret in sorted(secrets, key=len, reverse=True):  # a long one may contain a short one
        text = text.replace(secret, "***")
    return text.strip().rstrip(".") or type(error).__name__


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield from (word for word in value.split() if len(word) >= _MIN_SECRET_LENGTH)


PathOrUrl: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None
Result = TypeVar("Result")

RETRY_SECONDS = 60.0  # for remote storage that answered before and now does not

_PAUSE = 1.0
# Waiting changes none of these. A web server that cannot send part of a file gives a ValueError.
_PERMANENT_ERRORS = (
    FileNotFoundError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
    ValueError,
)
_OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")
_IN_USE = (5, 32)  # Windows' codes for a file that a reader or a virus scanner has open
_RENAME_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
# What a file URL has before its path: this machine's name, and a slash before a drive.
_SLASH_BEFORE_DRIVE = "(/(?=.:))?" if os.name == "nt" else ""
_BEFORE_PATH = re.compile(r"^(file|local)://(localhost(?=/))?" + _SLASH_BEFORE_DRIVE)


def retry(seconds: float, request: Callable[..., Result], *arguments: Any) -> Result:
    """Repeat a request for so many seconds, while the storage fails to answer it.

    The libraries' retries cannot replace this. s3fs does not repeat a refused connection, botocore
    counts attempts and not seconds, and fsspec repeats no request to a web server.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            return request(*arguments)
        except Exception as error:  # remote file systems share no narrower base
            if isinstance(error, _PERMANENT_ERRORS) or time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE)


def is_marker(key: str) -> bool:
    """Tell whether a file only stands for a folder, as the S3 console and Hadoop leave them."""
    return key.endswith(("/", "_$folder$"))


def _rename(source: str, target: str) -> None:
    """Replace a file, waiting a few seconds if Windows reports that it is in use."""
    for pause in (*_RENAME_PAUSES, None):
        try:
            Path(source).replace(target)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in _IN_USE:
                raise
        time.sleep(pause)


@contextmanager
def _open_like(draft: str, original: str) -> Iterator[IO[bytes]]:
    """Create a file with the owner, group, mode and access list of another."""
    status = Path(original).stat()

    def open_privately(path: str, flags: int) -> int:
        return os.open(path, flags, status.st_mode & 0o600)

    with open(draft, "xb", opener=open_privately) as file:
        # The draft stays private if it cannot have the group, whose rights would go to another.
        with suppress(OSError):
            if sys.platform != "win32":
                os.chown(draft, -1, status.st_gid)
            shutil.copystat(original, draft)
            os.utime(draft)
            if sys.platform != "win32":
                os.chown(draft, status.st_uid, -1)  # which only root may change
        yield file


def _check_copied(filesystem: Any, source: str, target: str) -> None:
    filesystem.invalidate_cache()
    if filesystem.size(target) != filesystem.size(source):
        raise TimeoutError("a copy within the storage did not finish")


def _path_of(file_url: str) -> str:
    """Decode a file URL, unless a file or a folder really has the percent signs in its name."""
    path = Path(_BEFORE_PATH.sub("", file_url)).expanduser()
    # An encoded name may be too long for the disk, and `Path.exists` would raise.
    is_literal = any(
        "%" in folder.name and os.path.lexists(folder) for folder in (path, *path.parents)
    )
    return str(path) if is_literal else unquote(str(path), errors="surrogateescape")


@dataclass(frozen=True)
class Location:
    """An absolute local path, or a URL with its options for fsspec. Build one with `of`."""

    url: str = field(repr=False)
    options: Mapping[str, Any] = field(repr=False)  # may hold credentials

    @classmethod
    def of(cls, place: PathOrUrl, storage_options: StorageOptions = None) -> "Location":
        if not isinstance(place, str | os.PathLike) or not os.fspath(place):
            raise InputError(f"{place!r} is not a path or a URL.")
        url = os.fspath(place)
        if url.startswith(("file://", "local://")):
            url = _path_of(url)
        if "://" not in url:
            return cls(str(Path(url).expanduser().resolve()), {})
        # A remembered listing would hide what other processes have written since.
        fresh = {"use_listings_cache": False} if url.startswith(_OBJECT_STORES) else {}
        return cls(url, fresh | dict(storage_options or {}))

    def __str__(self) -> str:
        """Show the URL without a password or a signed query."""
        return without_credentials(self.url, self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def retry_seconds(self) -> float:
        return 0 if self.is_local else RETRY_SECONDS

    def join(self, path: str) -> str:
        """Resolve a path relative to this folder, unless it is absolute or a URL."""
        if "://" in path or path.startswith(("~", "/")) or Path(path).is_absolute():
            return Location.of(path).url
        return f"{self.url.rstrip('/')}/{path}"

    def filesystem(self) -> tuple[Any, str]:
        """Return the fsspec file system, and the path within it."""
        import fsspec  # a process that only loads a local point does without it

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            filesystem, path = fsspec.url_to_fs(self.url, **self.options)
        except (ImportError, ValueError) as error:
            raise InputError(f"{self} cannot be reached: {self.cause_of(error)}.") from None
        return filesystem, path.rstrip("/")

    def publish(self, filesystem: Any, draft: str, path: str) -> None:
        """Give a whole file its place in one step. The caller deletes the draft, if it stays.

        fsspec's `mv` would take the paths for patterns.
        """
        if self.is_local:
            _rename(draft, path)
            return
        try:
            filesystem.cp_file(draft, path)
        except NotImplementedError:  # SFTP and its like have a true rename instead
            filesystem.mv(draft, path)
        if "abfs" in filesystem.protocol:  # adlfs only starts the copy, which is empty till done
            retry(RETRY_SECONDS, _check_copied, filesystem, draft, path)

    def cause_of(self, error: BaseException) -> str:
        return cause_of(error, self.url, self.options)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn a failure of the storage into a `StorageError`. A missing file is no failure.

        The original error is not chained, because its text may quote keys.
        """
        try:
            yield
        except (DistrocError, MemoryError, FileNotFoundError, NotADirectoryError):
            raise
        except Exception as error:  # remote file systems share no narrower base
            if self.is_local and not isinstance(error, OSError):
                raise
            raise StorageError(
                f"{self} cannot be used: {self.cause_of(error)}. {self._remedy(error)}, and run "
                "the same call or command again."
            ) from None

    def _remedy(self, error: Exception) -> str:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return "Free some space"
        if self.is_local:
            return "Check the disk and your permissions"
        return "Check that the storage is up, and the endpoint and keys here and on the workers"

    def read_bytes(self, most: int | None = None) -> bytes | None:
        """Read the file, or its first `most` bytes. Return `None` if no file is there."""
        if self.is_local:
            with self.reaching():
                if not Path(self.url).is_file():
                    return None
                with Path(self.url).open("rb") as file:
                    return file.read(most)
        filesystem, path = self.filesystem()
        # fsspec's `isfile` would take storage that is down for a missing file.
        with suppress(FileNotFoundError, NotADirectoryError), self.reaching():
            info = filesystem.info(path)
            if info["type"] != "file":
                return None
            if info["size"] == 0:
                return b""
            return bytes(filesystem.cat_file(path, end=most))
        return None

    def free_bytes(self) -> int | None:
        """Measure the free space on this path's disk. Return `None` for remote storage."""
        if not self.is_local:
            return None
        path = Path(self.url)
        existing = next(place for place in (path, *path.parents) if place.exists())
        return shutil.disk_usage(existing).free

    def check_writable(self) -> None:
        """Refuse a place where no file can be written."""
        if self.is_local and not Path(self.url).parent.is_dir():
            raise InputError(f"the folder {Path(self.url).parent} does not exist. Create it first.")
        filesystem, path = self.filesystem()
        with self.reaching():
            if filesystem.exists(path) and not filesystem.isfile(path):
                raise InputError(f"{self} exists and is not a file. Choose another path.")

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """Open a draft, which takes this place only when it is whole.

        On a disk, the draft has the permissions of the file that it replaces from the start.
        """
        self.check_writable()
        filesystem, path = self.filesystem()
        draft = f"{path}.{uuid4().hex}.partial"
        with self.reaching():
            try:
                is_replacement = self.is_local and Path(path).exists()
                opened = _open_like(draft, path) if is_replacement else filesystem.open(draft, "wb")
                with opened as file:
                    yield file
                self.publish(filesystem, draft, path)
            except FileNotFoundError:
                raise InputError(f"the bucket or folder of {self} does not exist.") from None
            finally:
                if filesystem.exists(draft):
                    filesystem.rm_file(draft)
