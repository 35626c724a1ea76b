"""Finds the files behind a path, folder, glob or URL, and words what goes wrong in reading them."""

import errno
import glob
import io
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from pathlib import PurePosixPath
from pkgutil import iter_modules
from typing import Any, TypeAlias
from urllib.parse import unquote
from zipfile import ZipFile

from fsspec.compression import compr
from fsspec.implementations.local import make_path_posix
from fsspec.utils import infer_compression

from distroc.errors import Arg, DistrocError, InputError, LimitError, check_choice, listing
from distroc.parallel import _compat
from distroc.storage.location import Location, PathOrUrl, StorageOptions, retry, without_credentials

_PARQUET_CODECS = (".snappy", ".zstd", ".zst", ".brotli", ".br", ".lz4")
_LOG_FOLDERS = ("_delta_log", "metadata", ".hoodie")
_TABLE_LOG = re.compile(
    r"/(?:(?P<Delta>_delta_log/)|(?P<Iceberg>metadata/[^/]*\.metadata\.json)|(?P<Hudi>\.hoodie/))"
)
_Format: TypeAlias = tuple[str | None, str | None]  # with its compression
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Each file system has some. Not `created`, which on a disk also moves with a file's permissions.
_VERSION_KEYS = ("size", "mtime", "ETag", "etag", "generation", "Last-Modified")


@dataclass(frozen=True)
class Format:
    """A module of `formats/` makes one known, by the name `FORMAT`."""

    name: str
    suffixes: tuple[str, ...]
    open: Callable[..., Any]  # from the file, a test of a header, and one of a worksheet
    is_text: bool = False  # and so may be compressed


@dataclass(frozen=True)
class Dialect:
    """How a text file or a workbook was saved. `None` leaves it to the file's content."""

    encoding: str = "utf-8"
    sep: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, TypeError):
            raise InputError(
                Arg("encoding", self.encoding), " is not known. Try cp1252, utf-16 or utf-8."
            ) from None
        if self.sep is not None and not re.fullmatch(r"[\t\x01\x1f -!#-~]", str(self.sep)):
            raise InputError(Arg("sep", self.sep), " must be one ASCII character, such as ';'.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))


PLAIN = Dialect()


@cache
def formats() -> dict[str, Format]:
    package = import_module("distroc.io.formats")
    modules = (
        import_module(f"{package.__name__}.{m.name}") for m in iter_modules(package.__path__)
    )
    return {module.FORMAT.name: module.FORMAT for module in modules if hasattr(module, "FORMAT")}


@dataclass(frozen=True)
class InputFile:
    """One file, or the files of one table. Its paths are absolute, so tasks can take it."""

    name: str
    location: Location
    filesystem: Any = field(repr=False)
    paths: tuple[str, ...] = field(repr=False)
    format: str
    compression: str | None = None
    root: str = field(default="", repr=False)  # the folder that holds what the user named
    dialect: Dialect = field(default=PLAIN, repr=False)
    version: tuple[Any, ...] | None = field(default=None, repr=False)
    retry_seconds: float = field(default=0, repr=False)

    @property
    def is_remote(self) -> bool:
        """Whether any machine can reach it, as none can another process's memory."""
        return not self.location.is_local and not self.location.url.startswith("memory://")

    def split(self) -> list["InputFile"]:
        """Each file on its own, named so that a message tells it from the others."""
        if len(self.paths) == 1:
            return [self]
        start = len(posixpath.commonpath(self.paths))
        return [
            replace(self, name=f"{self.name} (file {path[start:].lstrip('/')})", paths=(path,))
            for path in self.paths
        ]

    def pinned(self) -> "InputFile":
        """For a file that is read many times: it must stay as it is, and an outage is awaited."""
        return replace(
            self, version=self._current_version(0), retry_seconds=self.location.retry_seconds
        )

    def _current_version(self, retry_seconds: float) -> tuple[Any, ...]:
        with _finding(self.name, self.location):
            self.filesystem.invalidate_cache(self.paths[0])
            info = retry(retry_seconds, _info, self.filesystem, self.paths[0])
        return tuple(map(info.get, _VERSION_KEYS))

    def _check_unchanged(self, retry_seconds: float) -> None:
        if self.version not in (self._current_version(retry_seconds), None):
            raise InputError(
                f"{self.name} has changed since it was opened, or a worker sees another copy of "
                "it. Read it anew, from a place that all workers share."
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A context in which any failure is put down to the file, or to its storage."""
        try:
            yield
        except (DistrocError, MemoryError):
            raise
        except Exception as error:  # file systems, codecs and parsers share no narrower base
            cause = self.location.cause_of(error)
        else:
            return
        self._check_unchanged(0)
        raise InputError(
            f"{self.name} cannot be read: {cause}. Check that you have access to it, that it is "
            "complete, and that it has the format that its extension says."
        ) from None

    @contextmanager
    def open(self) -> Iterator[Any]:
        # A tar's members share one position, so each reader needs the archive to itself.
        is_tar = self.filesystem.protocol == "tar"
        filesystem = self.location.filesystem()[0] if is_tar else self.filesystem
        # Reading ahead would fetch 50 MiB of other tasks' rows with every column.
        start = partial(filesystem.open, self.paths[0], "rb", cache_type="none")
        self._check_unchanged(self.retry_seconds)
        with self.reading(), retry(self.retry_seconds, start) as file:
            if self.is_remote:
                file.read = partial(retry, self.retry_seconds, self._read, file.read)
            # memory:// gives all threads one object, and so one position.
            yield io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file
        self._check_unchanged(self.retry_seconds)

    def _read(self, read: Callable[..., bytes], *size: int) -> bytes:
        try:
            return read(*size)
        except OSError as error:
            if error.errno == errno.EBUSY:  # s3fs says so of a replaced file too
                self._check_unchanged(0)
            raise

    def partition_keys(self, stored: Collection[str]) -> dict[str, str | None]:
        """The columns that folders such as `fold=1/` stand for, but for those that are stored."""
        # Arrow would infer the keys' types, and so take the classes `01` and `1` for one.
        inner = self.paths[0].removeprefix(self.root)
        folders = (folder.partition("=") for folder in inner.split("/")[:-1])
        return {
            unquote(key): None if value == _NULL_PARTITION else unquote(value)
            for key, equals, value in folders
            if equals and unquote(key) not in stored
        }

    def contents(self, limit: int) -> list[bytes]:
        """Each whole file, decompressed. The limit is for all of them together."""
        contents, left = [], limit
        for part in self.split():
            if (content := part._read_up_to(left)) is None:
                raise LimitError(
                    f"{self.name} holds more than {limit / 2**20:,.0f} MiB, the limit for "
                    f"{self.format} files, which are read into memory. Save large tables as "
                    "Parquet, which has no such limit."
                )
            contents.append(content)
            left -= len(content)
        return contents

    def to_utf8(self, content: bytes) -> bytes:
        encoding = self.dialect.encoding
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            text = content[: getattr(error, "start", 0)].decode(encoding, "replace") + "\0"
        if (wrong := text.find("\0")) >= 0:
            line = text.count("\n", 0, wrong) + 1
            raise InputError(
                f"{self.name}, line {line} is not {encoding.upper()} text. Give its encoding: ",
                Arg("encoding", "cp1252"),
                " for Excel's CSV in Western languages, or ",
                Arg("encoding", "utf-16"),
                " for its Unicode Text and for PowerShell. Or save the file as UTF-8.",
            )
        return text.removeprefix("\ufeff").encode()

    def _read_up_to(self, limit: int) -> bytes | None:
        with self.reading():
            if (self.filesystem.size(self.paths[0]) or 0) > limit:
                return None
            file = io.BytesIO(self.filesystem.cat_file(self.paths[0]))
            content: bytes = self._decompressed(file).read(limit + 1)
        return content if len(content) <= limit else None

    def _decompressed(self, file: Any) -> Any:
        if self.compression != "zip":
            return compr[self.compression](file, mode="rb")
        archive = ZipFile(file)
        members = [name for name in archive.namelist() if name[-1] != "/" and not _hidden(name)]
        if len(members) != 1:
            raise InputError(
                f"{self.name} holds {len(members)} files: {listing(members)}. Extract the one "
                "to read."
            )
        return archive.open(members[0])


def locate(
    source: PathOrUrl,
    storage_options: StorageOptions,
    argument: str = "source",
    dialect: Dialect = PLAIN,
) -> InputFile:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        given = "empty" if isinstance(source, str) else f"a {type(source).__name__}"
        raise InputError(f"{argument} is {given}. Give the path or URL of a file.")
    given = os.fspath(source)
    name, location = without_credentials(given, given), Location.of(given, storage_options)
    filesystem, path = location.filesystem()
    if "://" not in given:
        path = make_path_posix(given)  # a link's own name tells the format, whatever it leads to
    with _finding(name, location):
        root, found = _matches(filesystem, path)
        paths, in_folder = _expand(filesystem, found)
    files = {path: _format_of(without_credentials(path, given)) for path in paths}
    if in_folder or len(found) > 1:
        files = _parts(files, name, in_folder)
    file_format, compression = next(iter(files.values()))
    if file_format is None:
        raise InputError(
            f"{name} has no known extension. Save it as .csv, .tsv or .jsonl (plain, .gz, .bz2, "
            ".xz or .zip), .xlsx, .parquet, .feather, .npy or .npz."
        )
    if dialect.sheet is not None and file_format != "xlsx":
        raise InputError(f"{name} is no workbook. Leave ", Arg("sheet"), " out.")
    # A web server has no folders to look into.
    if file_format == "parquet" and paths != [path] and "://" not in path:
        with _finding(name, location):
            _refuse_logged_table(_logs_above(filesystem, found))
    return InputFile(
        name, location, filesystem, tuple(files), file_format, compression, root, dialect
    )


def _format_of(path: str) -> _Format:
    file_name = PurePosixPath(path.lower())
    compression = "gzip" if file_name.suffix == ".gzip" else infer_compression(file_name.name)
    known = {suffix: f.name for f in formats().values() for suffix in f.suffixes}
    inner = known.get(PurePosixPath(file_name.stem).suffix or ".csv")
    # In `df.parquet.gzip`, the last extension names the codec inside the file.
    if inner == "parquet" and (compression or file_name.suffix in _PARQUET_CODECS):
        return inner, None
    if compression:
        return inner if inner and formats()[inner].is_text else None, compression
    return known.get(file_name.suffix), None


def _info(filesystem: Any, path: str) -> Any:
    try:
        return filesystem.info(path)
    except FileNotFoundError as error:
        # fsspec calls a file missing when its web server is down, or denies access.
        cause = error.__cause__
        if cause and (isinstance(cause, OSError) or getattr(cause, "status", 404) != 404):
            raise cause from None
        raise


def _matches(filesystem: Any, path: str) -> tuple[str, dict[str, Any]]:
    """The folder that holds all that a path stands for, and the details of each of those."""
    try:
        return posixpath.dirname(path), {path: _info(filesystem, path)}
    except FileNotFoundError:
        # Only what does not exist is a pattern: a real folder may be called `run[1]`.
        if not glob.has_magic(path):
            raise
    root = posixpath.dirname(path)
    while glob.has_magic(root) and not filesystem.exists(root):
        root = posixpath.dirname(root)
    found = filesystem.glob(glob.escape(root) + path[len(root) :], detail=True)
    if not (
        found := {name: info for name, info in found.items() if not _hidden(name[len(root) :])}
    ):
        raise FileNotFoundError(path)
    return root, found


def _expand(filesystem: Any, found: dict[str, Any]) -> tuple[list[str], bool]:
    """The files among those found or below them, and whether a folder was searched."""
    folders = [name for name, info in found.items() if info["type"] == "directory"]
    files = {name: info for name, info in found.items() if info["type"] != "directory"}
    for folder in folders:
        inside = filesystem.find(folder, detail=True)
        _refuse_logged_table(inside)
        files |= {name: info for name, info in inside.items() if not _hidden(name[len(folder) :])}
    if folders or len(files) > 1:
        # Object stores have no folders, so writers mark them with empty keys: `a/`, `a_$folder$`.
        parents = set(map(posixpath.dirname, files))
        for name in [name for name, info in files.items() if info.get("size") == 0]:
            if name.endswith("/") or name in parents or not _format_of(name)[0]:
                del files[name]
    return sorted(files, key=_compat.natural_sort_key), bool(folders)


def _logs_above(filesystem: Any, found: Collection[str]) -> Iterator[str]:
    """The files of any table's log that a pattern or a subfolder would pass by."""
    above = {str(folder) for name in found for folder in PurePosixPath(name).parents[:-1]}
    for folder in above:
        if "=" not in posixpath.basename(folder):  # partitions are many, and hold no log
            for log in _LOG_FOLDERS:
                with suppress(Exception):  # absent or not to be listed, in each store's own words
                    yield from filesystem.ls(f"{folder}/{log}", detail=False)


def _refuse_logged_table(paths: Iterable[str]) -> None:
    for log in filter(None, map(_TABLE_LOG.search, paths)):
        raise InputError(
            f"the {log.lastgroup} table {posixpath.basename(log.string[: log.start()])} has files "
            "that may hold deleted rows. Export it as plain Parquet, to a folder outside it."
        )


def _hidden(relative_path: str) -> bool:
    """Whether it is a writer's bookkeeping, such as `_SUCCESS`, `_temporary/` or a `.crc` file."""
    return any(part.startswith((".", "_")) and "=" not in part for part in relative_path.split("/"))


def _parts(files: dict[str, _Format], name: str, in_folder: bool) -> dict[str, _Format]:
    """The files of one table, among those found."""
    # Hive names its files without an extension.
    if parquet := [
        path for path in files if files[path][0] == "parquet" or not PurePosixPath(path).suffix
    ]:
        return dict.fromkeys(parquet, ("parquet", None))
    # A folder of other text files is more likely to hold `train.csv` and `test.csv` than one table.
    text = {
        path: found
        for path, found in files.items()
        if found[0] == "text" and (not in_folder or PurePosixPath(path).name.startswith("part-"))
    }
    if not text:
        raise InputError(
            f"{name} is a folder or pattern with no Parquet files, and no text files such as "
            "part-0.csv. Name one file, or select a table's text files with a pattern: *.csv."
        )
    if len(set(text.values())) > 1:
        raise InputError(f"{name} mixes ways of compressing. Select one with a pattern: *.csv.")
    return text


@contextmanager
def _finding(name: str, location: Location) -> Iterator[None]:
    try:
        with location.reaching():
            yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{name} does not exist. Check the path, and on a cluster that the workers see it too."
        ) from None
