"""NumPy's .npy files, which are streamed. Each file is one column of a table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from distroc.data.containers import check_fits_float64, to_floats
from distroc.errors import Arg, InputError
from distroc.io.numbers import Columns
from distroc.io.paths import Format, InputFile
from distroc.io.row_columns import Content, argument_of, content_of
from distroc.io.table import Table, row_number
from distroc.kernels.arrays import Array

_SCORES = "scores"  # the name of their column


@dataclass(frozen=True)
class NpyFile:
    """An array of shape (rows,) or (rows, columns). NumPy can map only local ones into memory."""

    source: InputFile
    n_rows: int
    n_columns: int
    dtype: np.dtype[Any]
    is_column_major: bool
    offset: int  # of the first value, in bytes
    holds_names: bool  # such as classes, whose type is kept; else it holds measurements

    @classmethod
    def open(cls, source: InputFile, content: Content | None) -> "NpyFile":
        """Read and check the header."""
        if source.format != "npy":
            raise InputError(f"{source.name} must be a .npy file, since the scores are in one.")
        source = source.pinned()
        with source.open() as file:
            if npy_format.read_magic(file) == (1, 0):
                shape, is_column_major, dtype = npy_format.read_array_header_1_0(file)
            else:
                shape, is_column_major, dtype = npy_format.read_array_header_2_0(file)
            offset = file.tell()
            size = source.filesystem.size(source.paths[0])
        holds_names = content is not Content.NUMBERS
        holds_dates = content is Content.COORDINATES and dtype.kind == "M"
        if dtype.kind not in ("biufUS" if holds_names else "biuf") and not holds_dates:
            wanted = "numbers, or as text with .astype(str)" if holds_names else "numbers"
            raise InputError(f"{source.name} holds values of type {dtype}. Save them as {wanted}.")
        if len(shape) not in (1, 2) or 0 in shape:
            raise InputError(
                f"{source.name} has the shape {shape}. Save a value, or a row of values, for each "
                "sample."
            )
        if size is not None and size < offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{source.name} is cut short. Copy or save it again.")
        n_columns = math.prod(shape[1:])
        return cls(source, shape[0], n_columns, dtype, is_column_major, offset, holds_names)

    def read(self, rows: range) -> Any:
        """Read some rows as an Arrow column."""
        with self.source.open() as file:
            if self.is_column_major and self.n_columns > 1:
                starts = range(rows.start, self.n_rows * self.n_columns, self.n_rows)
                values = np.column_stack([self._values(file, start, len(rows)) for start in starts])
            else:
                values = self._values(file, rows.start * self.n_columns, len(rows) * self.n_columns)
        if not self.holds_names:
            values = to_floats(values, self.source.name)
        with self.source.reading():
            return to_arrow(values.reshape(len(rows), self.n_columns), self.source.name)

    def _values(self, file: Any, start: int, count: int) -> Array:
        file.seek(self.offset + start * self.dtype.itemsize)
        return np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype, count)


@dataclass(frozen=True)
class NpyRows:
    """The same range of rows in several files."""

    files: Mapping[str, NpyFile]  # by the name of the column
    rows: range

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def file_name(self) -> str:
        return self.files[_SCORES].source.name

    @property
    def types(self) -> Mapping[str, Any]:
        return {
            name: to_arrow(np.zeros((1, file.n_columns), file.dtype), file.source.name).type
            for name, file in self.files.items()
        }

    def where(self, row: int, column: str | None = None) -> str:
        return f"{self.files[column or _SCORES].source.name}, {row_number(self.rows[row])}"

    def split(self, max_rows: int) -> list["NpyRows"]:
        starts = range(0, self.n_rows, max_rows)
        return [replace(self, rows=self.rows[start : start + max_rows]) for start in starts]

    def read(self, names: Sequence[str], batch_rows: int, coded: bool = False) -> Iterator[Columns]:
        for start in range(0, self.n_rows, batch_rows):
            rows = self.rows[start : start + batch_rows]
            yield {name: self.files[name].read(rows) for name in names}


def open_scores(source: InputFile, *_: object) -> Table:
    """Open an array as a table that has only the scores."""
    scores = NpyFile.open(source, Content.NUMBERS)
    return Table(
        name=source.name,
        names=[_SCORES],
        blocks=[NpyRows({_SCORES: scores}, range(scores.n_rows))],
        unnamed_scores=_SCORES,
        is_streamed=True,
    )


def with_array(table: Table, key: str, source: InputFile) -> Table:
    """Add a file to such a table, as the column that is named after its argument's key."""
    content = content_of(key)
    file = NpyFile.open(source, content)
    is_too_wide = file.n_columns > 1 and content is not Content.CLASSES
    if file.n_rows != table.n_rows or is_too_wide:
        raise InputError(
            f"{source.name} has {file.n_rows:,} rows of {file.n_columns} value(s). ",
            Arg(argument_of(key)),
            f" needs one value for each of the {table.n_rows:,} rows of {table.name}.",
        )
    (block,) = table.blocks
    assert isinstance(block, NpyRows)
    files = {**block.files, key: file}
    return replace(table, names=list(files), blocks=[replace(block, files=files)])


def to_arrow(array: Array, file_name: str) -> Any:
    """Convert an array to an Arrow column, which holds lists if the array has several columns."""
    values = array.astype(array.dtype.newbyteorder("="), copy=False).ravel()
    if values.dtype.kind == "f" and values.itemsize not in (4, 8):  # Arrow computes on no others
        check_fits_float64(values, file_name)
        values = values.astype(np.float64)
    if values.dtype.kind == "M":  # Arrow knows no months, hours or minutes
        values = values.astype(np.promote_types(values.dtype, "datetime64[s]"))
    column = pa.array(values)
    width = array.size // len(array)
    return pa.FixedSizeListArray.from_arrays(column, width) if width > 1 else column


FORMAT = Format("npy", (".npy",), open_scores, is_streamed=True)
