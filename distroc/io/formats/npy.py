"""NumPy's .npy files, of scores, labels or weights."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from distroc.data.containers import to_floats
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.data.scores import Scores, find_classes
from distroc.data.shards import read_runs, rows_per_task
from distroc.errors import Arg, InputError, RowError
from distroc.io.formats.arrow import row_number
from distroc.io.formats.text import from_one_hot, placing_errors, to_target
from distroc.io.paths import Format, InputFile, locate
from distroc.io.select_columns import IfPresent, classes_among
from distroc.kernels.arrays import Array, Floats
from distroc.storage.location import PathOrUrl, StorageOptions


@dataclass(frozen=True)
class NpyFile:
    source: InputFile
    n_rows: int
    n_columns: int
    dtype: np.dtype[Any]
    column_major: bool
    offset: int

    @classmethod
    def open(cls, source: InputFile, *, text_allowed: bool = False) -> "NpyFile":
        if source.format != "npy":
            raise InputError(f"{source.name} must be a .npy file, since the scores are in one.")
        source = source.pinned()
        with source.open() as file:
            short = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
            shape, column_major, dtype = read_header(file)
            offset = file.tell()
            size = source.filesystem.size(source.paths[0])
        if dtype.kind not in ("biufUS" if text_allowed else "biuf"):
            wanted = "numbers, or as text with .astype(str)" if text_allowed else "numbers"
            raise InputError(f"{source.name} holds values of type {dtype}. Save them as {wanted}.")
        if len(shape) not in (1, 2) or 0 in shape:
            raise InputError(
                f"{source.name} has the shape {shape}. Save a value, or a row of values, for each "
                "sample."
            )
        if size is not None and size < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{source.name} is cut short. Copy or save it again.")
        return cls(source, shape[0], math.prod(shape[1:]), dtype, column_major, offset)

    @property
    def name(self) -> str:
        return self.source.name

    def where(self, row: int) -> str:
        return f"{self.name}, {row_number(row)}"

    def target(self, labels: Labels | None, row_cells: int) -> Any:
        read = partial(self._read_target, labels)
        is_plain = self.dtype.kind in "biuf" and self.n_columns == 1
        dtype = self.dtype.newbyteorder("=") if is_plain else object
        return read_runs(read, *self._runs(row_cells), row_cells, dtype=dtype)

    def numbers(self, row_cells: int) -> Any:
        n_columns = None if self.n_columns == 1 else self.n_columns
        return read_runs(self._read_numbers, *self._runs(row_cells), row_cells, n_columns)

    def values(self) -> Array:
        """All rows in memory, as they are stored."""
        return self._read(range(self.n_rows)).astype(self.dtype.newbyteorder("="))

    def batches(self) -> Iterator[Floats]:
        return chain.from_iterable(map(self._read_numbers, self._runs(self.n_columns)[0]))

    def _runs(self, row_cells: int) -> tuple[list[range], list[int]]:
        rows, step = range(self.n_rows), rows_per_task(row_cells)
        runs = [rows[start : start + step] for start in rows[::step]]
        return runs, [len(run) for run in runs]

    def _read_target(self, labels: Labels | None, rows: range) -> list[Array]:
        values = self._read(rows).astype(self.dtype.newbyteorder("="), copy=False)
        with self.source.reading(), placing_errors(self.where, rows.start):
            if self.n_columns > 1:
                return [from_one_hot(values.astype(np.float64), labels)]
            return [to_target(pa.array(values), labels)]

    def _read_numbers(self, rows: range) -> list[Floats]:
        return [to_floats(self._read(rows), self.name)]

    def _read(self, rows: range) -> Array:
        with self.source.open() as file:

            def cells(start: int, count: int) -> Array:
                file.seek(self.offset + start * self.dtype.itemsize)
                return np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype, count)

            if self.n_columns == 1:
                return cells(rows.start, len(rows))
            if self.column_major:
                starts = range(rows.start, self.n_rows * self.n_columns, self.n_rows)
                return np.column_stack([cells(start, len(rows)) for start in starts])
            flat = cells(rows.start * self.n_columns, len(rows) * self.n_columns)
            return flat.reshape(len(rows), self.n_columns)


def open_scores(file: InputFile, names: list[str] | None) -> NpyFile:
    if names:
        raise InputError(
            f"{file.name} has no named columns, so {names} cannot be taken from it. Leave the "
            "names out: its columns stand for the labels, in order."
        )
    return NpyFile.open(file)


def read_arrays(
    scores: NpyFile,
    truth: NpyFile,
    beside: dict[str, NpyFile],
    labels: Labels | None,
    kind: ScoreKind,
    build: Callable[..., Scores],
) -> Scores:
    row_cells = scores.n_columns + 1 + len(beside)
    if labels is None:
        is_one_hot = truth.n_columns > 1
        found = find_classes(
            np.arange(truth.n_columns) if is_one_hot else truth.target(None, row_cells)
        )
        labels = classes_among(found, [], scores.n_columns, kind, truth.name)
    try:
        return build(
            truth.target(labels, row_cells),
            scores.numbers(row_cells),
            labels=labels,
            **read_beside(beside, row_cells),
        )
    except RowError as error:
        faulty = {"y_true": truth, **beside}.get(error.argument, scores)
        raise InputError(f"{faulty.where(error.row)} ", error.problem) from None


def open_all_beside(
    scores: NpyFile, paths: Mapping[str, PathOrUrl], storage_options: StorageOptions
) -> dict[str, NpyFile]:
    given = ((key, path) for key, path in paths.items() if not isinstance(path, IfPresent))
    return {key: open_beside(scores, path, key, storage_options) for key, path in given}


def read_beside(beside: dict[str, NpyFile], row_cells: int) -> dict[str, Any]:
    return {
        name: file.target(None, row_cells) if name == "segment" else file.numbers(row_cells)
        for name, file in beside.items()
    }


def open_beside(
    scores: NpyFile, path: PathOrUrl, argument: str, storage_options: StorageOptions
) -> NpyFile:
    """A `.npy` file with one value for each row of the scores."""
    if ".npy" not in str(path).lower():
        raise InputError(
            f"{scores.name} has no named columns. Give a .npy file as ", Arg(argument), "."
        )
    source = locate(path, storage_options, argument)
    file = NpyFile.open(source, text_allowed=argument not in ("sample_weight", "amount"))
    if file.n_rows != scores.n_rows or (file.n_columns > 1 and argument != "target"):
        raise InputError(
            f"{file.name} has {file.n_rows:,} rows of {file.n_columns} value(s). ",
            Arg(argument),
            f" needs one value for each of the {scores.n_rows:,} rows of {scores.name}.",
        )
    return file


FORMAT = Format("npy", (".npy",), NpyFile.open)
