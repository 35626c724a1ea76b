"""Finds the files behind a path, folder, glob or URL, and words what goes wrong in reading them.

fsspec lists and decompresses the files, and `pyarrow.dataset` parses their partition keys. Arrow's
own discovery of files is not used: it knows no patterns, and puts `part-10` before `part-2`.
"""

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
from typing import Any, NamedTuple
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
# Each file system has some. Not `created`, which on a disk also moves with a file's permissions.
_VERSION_KEYS = ("size", "mtime", "ETag", "etag", "generation", "Last-Modified")


@dataclass(frozen=True)
class Format:
    """A file format. A module of `formats/` registers one under the name `FORMAT`."""

    name: str
    suffixes: tuple[str, ...]
    open: Callable[..., Any]  # takes the file, a `HeaderTest` and a `TableTest`; gives a `Table`
    is_text: bool = False  # and so may be compressed
    is_streamed: bool = False  # whether opening it reads no rows


class _FileType(NamedTuple):
    format: str | None
    compression: str | None = None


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
    """Find the registered formats, by name."""
    package = import_module("distroc.io.formats")
    found = {}
    for entry in iter_modules(package.__path__):
        module = import_module(f"{package.__name__}.{entry.name}")
        if hasattr(module, "FORMAT"):
            found[module.FORMAT.name] = module.FORMAT
    return found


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
        """Return each file on its own, named so that a message tells it from the others."""
        if len(self.paths) == 1:
            return [self]
        start = len(posixpath.commonpath(self.paths))
        return [
            replace(self, name=f"{self.name} (file {path[start:].lstrip('/')})", paths=(path,))
            for path in self.paths
        ]

    def pinned(self) -> "InputFile":
        """Prepare a file to be read many times: it must stay as it is, and an outage is awaited."""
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
        """Restate any failure inside the context as a fault of the file, or of its storage."""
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
        """Open the file for random access, and check before and after that it is unchanged."""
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
        """Return the columns that folders such as `fold=1/` stand for, unless they are stored."""
        path = self.paths[0].removeprefix(self.root)
        folders = [folder for folder in path.split("/")[:-1] if "=" in folder]
        names = dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders)
        if not names:
            return {}

        import pyarrow as pa
        import pyarrow.dataset as ds

        # With inferred types, the classes `01` and `1` would be one.
        partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
        with self.reading():
            keys = ds.get_partition_keys(partitioning.parse(path))
        return {name: keys.get(name) for name in names if name not in stored}

    def contents(self, limit: int) -> list[bytes]:
        """Read each whole file, decompressed. The limit in bytes is for all of them together."""
        contents = []
        n_left = limit
        for part in self.split():
            content = part._read_up_to(n_left)
            if content is None:
                raise LimitError(
                    f"{self.name} holds more than {limit / 2**20:,.0f} MiB, the limit for "
                    f"{self.format} files, which are read into memory. Save large tables as "
                    "Parquet, which has no such limit."
                )
            contents.append(content)
            n_left -= len(content)
        return contents

    def to_utf8(self, content: bytes) -> bytes:
        """Decode text in the stated encoding, which is never guessed, and encode it as UTF-8."""
        encoding = self.dialect.encoding
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            before = content[: getattr(error, "start", 0)].decode(encoding, "replace")
            raise self._encoding_error(before) from None
        if "\0" in text:  # UTF-16 passes for UTF-8 with many of these
            raise self._encoding_error(text.partition("\0")[0])
        return text.removeprefix("\ufeff").encode()

    def _encoding_error(self, text_before: str) -> InputError:
        line = text_before.count("\n") + 1
        return InputError(
            f"{self.name}, line {line} is not {self.dialect.encoding.upper()} text. Give its "
            "encoding: ",
            Arg("encoding", "cp1252"),
            " for Excel's CSV in Western languages, or ",
            Arg("encoding", "utf-16"),
            " for its Unicode Text and for PowerShell. Or save the file as UTF-8.",
        )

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
        archive = ZipFile(file)  # fsspec would silently take the first member
        files = [member.filename for member in archive.infolist() if not member.is_dir()]
        members = [name for name in files if not _is_hidden(name)]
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
    """Find the file or the files of one table, and their format."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        given = "empty" if isinstance(source, str) else f"a {type(source).__name__}"
        raise InputError(f"{argument} is {given}. Give the path or URL of a file.")
    given = os.fspath(source)
    name = without_credentials(given, given)
    location = Location.of(given, storage_options)
    filesystem, path = location.filesystem()
    if "://" not in given:
        path = make_path_posix(given)  # a link's own name tells the format, whatever it leads to

    with _finding(name, location):
        root, matches = _find_matches(filesystem, path)
        paths = _list_files(filesystem, matches)
    files = {found: _type_of(without_credentials(found, given)) for found in paths}
    has_folder = any(map(_is_folder, matches.values()))
    if has_folder or len(matches) > 1:
        files = _select_parts(files, name, has_folder)

    file_format, compression = next(iter(files.values()))
    if file_format is None:
        raise InputError(
            f"{name} has no known extension. Save it as .csv, .tsv or .jsonl (plain, .gz, .bz2, "
            ".xz or .zip), .xlsx, .parquet, .feather, .npy or .npz."
        )
    if dialect.sheet is not None and file_format != "xlsx":
        raise InputError(f"{name} is no workbook. Leave ", Arg("sheet"), " out.")
    is_on_web = "://" in path  # a web server has no folders to look into
    if file_format == "parquet" and paths != [path] and not is_on_web:
        with _finding(name, location):
            _refuse_logged_table(_list_logs_above(filesystem, matches))
    return InputFile(
        name, location, filesystem, tuple(files), file_format, compression, root, dialect
    )


def _type_of(path: str) -> _FileType:
    """Tell a file's format and compression from its extensions."""
    format_of = {suffix: known.name for known in formats().values() for suffix in known.suffixes}
    file = PurePosixPath(path.lower())
    compression = "gzip" if file.suffix == ".gzip" else infer_compression(file.name)
    inner = format_of.get(PurePosixPath(file.stem).suffix or ".csv")
    if inner == "parquet" and (compression or file.suffix in _PARQUET_CODECS):
        return _FileType(inner)  # in `df.parquet.gzip`, the codec is the one inside the file
    if not compression:
        return _FileType(format_of.get(file.suffix))
    if inner and formats()[inner].is_text:
        return _FileType(inner, compression)
    return _FileType(None)


def _info(filesystem: Any, path: str) -> Any:
    try:
        return filesystem.info(path)
    except FileNotFoundError as error:
        # fsspec calls a file missing when its web server is down, or denies access.
        cause = error.__cause__
        if cause and (isinstance(cause, OSError) or getattr(cause, "status", 404) != 404):
            raise cause from None
        raise


def _is_folder(info: Any) -> bool:
    return bool(info["type"] == "directory")


def _find_matches(filesystem: Any, path: str) -> tuple[str, dict[str, Any]]:
    """Return the folder that holds all that a path or pattern matches, and the info of each."""
    root = posixpath.dirname(path)
    try:
        return root, {path: _info(filesystem, path)}
    except FileNotFoundError:
        # Only what does not exist is a pattern: a real folder may be called `run[1]`.
        if not glob.has_magic(path):
            raise
    while glob.has_magic(root) and not filesystem.exists(root):
        root = posixpath.dirname(root)
    found = filesystem.glob(glob.escape(root) + path[len(root) :], detail=True)
    matches = _without_hidden(found, root)
    if not matches:
        raise FileNotFoundError(path)
    return root, matches


def _list_files(filesystem: Any, matches: dict[str, Any]) -> list[str]:
    """List the files among the matches and below them, with `part-2` before `part-10`."""
    files: dict[str, Any] = {}
    for path, info in matches.items():
        if _is_folder(info):
            inside = filesystem.find(path, detail=True)
            _refuse_logged_table(inside)
            files |= _without_hidden(inside, path)
        else:
            files[path] = info
    if len(matches) == 1 and files == matches:
        return list(files)

    # Object stores have no folders, so writers mark them with empty keys: `a/`, `a_$folder$`.
    parents = set(map(posixpath.dirname, files))
    empty = [path for path, info in files.items() if info.get("size") == 0]
    for path in empty:
        if path.endswith("/") or path in parents or not _type_of(path).format:
            del files[path]
    return sorted(files, key=_compat.natural_sort_key)


def _without_hidden(infos: dict[str, Any], folder: str) -> dict[str, Any]:
    return {path: info for path, info in infos.items() if not _is_hidden(path[len(folder) :])}


def _is_hidden(relative_path: str) -> bool:
    """Tell whether it is a writer's bookkeeping, such as `_SUCCESS` or a `.crc` file."""
    return any(part.startswith((".", "_")) and "=" not in part for part in relative_path.split("/"))


def _list_logs_above(filesystem: Any, paths: Iterable[str]) -> Iterator[str]:
    """Yield the files of any table's log that a pattern or a subfolder would pass by."""
    folders: set[str] = set()
    for path in paths:
        folders.update(map(str, PurePosixPath(path).parents[:-1]))
    for folder in folders:
        if "=" in posixpath.basename(folder):  # partitions are many, and hold no log
            continue
        for log in _LOG_FOLDERS:
            with suppress(Exception):  # absent or not to be listed, in each store's own words
                yield from filesystem.ls(f"{folder}/{log}", detail=False)


def _refuse_logged_table(paths: Iterable[str]) -> None:
    for path in paths:
        log = _TABLE_LOG.search(path)
        if log:
            raise InputError(
                f"the {log.lastgroup} table {posixpath.basename(path[: log.start()])} has files "
                "that may hold deleted rows. Export it as plain Parquet, to a folder outside it."
            )


def _select_parts(files: dict[str, _FileType], name: str, has_folder: bool) -> dict[str, _FileType]:
    """Select the files of one table: the Parquet files, or else the text files."""
    parquet = {}
    text = {}
    for path, file_type in files.items():
        file = PurePosixPath(path)
        if file_type.format == "parquet" or not file.suffix:  # Hive's files have no extension
            parquet[path] = _FileType("parquet")
        # A folder's other text files are likelier to be `train.csv` and `test.csv` than one table.
        elif file_type.format == "text" and (file.name.startswith("part-") or not has_folder):
            text[path] = file_type
    if parquet:
        return parquet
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
