"""Reads the columns of a Parquet table by row groups."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distroc.data.containers import check_fits_float64
from distroc.data.labels import Labels
from distroc.data.scores import find_classes
from distroc.data.shards import read_runs, rows_per_task
from distroc.errors import InputError
from distroc.io.formats.tables import ColumnSelection
from distroc.io.formats.text import SAMPLE_ROWS, NotNumbersError, check_width, to_coded_target
from distroc.io.paths import Format, InputFile
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import is_lazy

_BATCH_CELLS = 2**17  # decoded at a time, so that they fit the cache


@dataclass(frozen=True)
class _RowGroups:
    """Some row groups of one file: all that a task needs to read them."""

    file: InputFile
    sizes: dict[int, int]  # rows in each group
    keys: dict[str, str | None]  # the columns that the file's folders stand for

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    def batches(
        self, names: Sequence[str], n_rows: int, *, coded: bool = False
    ) -> Iterator[dict[str, Any]]:
        """With `coded`, text comes as a dictionary and indices into it."""
        stored = [name for name in dict.fromkeys(names) if name not in self.keys]
        with self.file.open() as file:
            # Without these options Arrow holds whole row groups, or the whole file, in memory.
            parquet = pq.ParquetFile(
                file, pre_buffer=False, buffer_size=2**20, read_dictionary=stored if coded else None
            )
            for batch in parquet.iter_batches(n_rows, list(self.sizes), stored, use_threads=False):
                yield {
                    name: self._key(name, batch.num_rows) if name in self.keys else batch[name]
                    for name in names
                }

    def _key(self, name: str, n_rows: int) -> Any:
        return pa.repeat(pa.scalar(self.keys[name], pa.string()), n_rows)


@dataclass(frozen=True)
class ParquetTable:
    name: str
    files: list[_RowGroups]
    schemas: list[Any]

    @classmethod
    def open(cls, source: InputFile, *_: object) -> "ParquetTable":
        with ThreadPoolExecutor() as threads:  # remote footers are slow one by one
            footers = [pair for pair in threads.map(_read_footer, source.split()) if pair[0].sizes]
        return cls(source.name, [file for file, _ in footers], [schema for _, schema in footers])

    @property
    def names(self) -> list[str]:
        return [*self.schemas[0].names, *self.files[0].keys]

    @property
    def index_names(self) -> list[str]:
        """The columns that pandas saved as its index, and the partition keys."""
        saved = (self.schemas[0].pandas_metadata or {}).get("index_columns", [])
        return [*(name for name in saved if isinstance(name, str)), *self.files[0].keys]

    @property
    def vector_names(self) -> list[str]:
        """The columns with several fractions in a cell: lists, structs, and Spark's vectors."""
        nested = (field for field in self.schemas[0] if pa.types.is_nested(field.type))
        return [field.name for field in nested if _holds_fractions(field.type)]

    @property
    def n_rows(self) -> int:
        return sum(file.n_rows for file in self.files)

    def where(self, row: int) -> str:
        for groups in self.files:
            if row < groups.n_rows:
                break
            row -= groups.n_rows
        return f"{groups.file.name}, row {row} (counting from 0)"

    def is_text_label(self, name: str) -> bool:
        """Whether the column's labels were stored with no type of their own."""
        return name in self.files[0].keys

    def may_hold_numbers(self, name: str) -> bool:
        return name not in self.files[0].keys and _is_numeric(self._type(self.schemas[0], name))

    def classes(self, target: str) -> Labels:
        self._check([], [target])
        read, row_cells = partial(_read_target, target, None), 2
        return find_classes(read_runs(read, *self._runs(row_cells), row_cells, dtype=object))

    def sample(self, names: Sequence[str]) -> Floats:
        return _as_matrix(next(self.files[0].batches(names, SAMPLE_ROWS)), names)

    def load(self, chosen: ColumnSelection) -> dict[str, Any]:
        """The arguments of `Scores`."""
        self._check(chosen.numeric, [name for name, _ in chosen.labelled.values()])
        row_cells = len(chosen.numeric) + len(chosen.labelled)
        runs = (*self._runs(row_cells), row_cells)
        scores = read_runs(partial(_read_numbers, chosen.scores), *runs, len(chosen.scores))
        loaded = {"y_score": _named(scores, chosen.scores)}
        for key, column in chosen.labelled.items():
            loaded[key] = read_runs(partial(_read_target, *column), *runs, dtype=object)
        for key, name in chosen.measured.items():
            loaded[key] = read_runs(partial(_read_column, name), *runs)
        return loaded

    def batches(self, scores: Sequence[str], keep: Sequence[str]) -> Iterator[tuple[Floats, Any]]:
        self._check(scores, keep)
        names = [*scores, *keep]
        for file in self.files:
            for batch in file.batches(names, rows_per_task(len(names))):
                numbers = (
                    _as_matrix(batch, scores) if scores else np.empty((len(batch[keep[0]]), 0))
                )
                others = {name: self._kept(name, batch[name]) for name in keep}
                yield numbers, pd.DataFrame(others, index=range(len(numbers)))

    def _kept(self, name: str, column: Any) -> Any:
        """In Arrow's types, since NumPy's would turn large ids into floats beside a null."""
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{self.name} holds {column.type} in column {name!r}. Name a column with one "
                "value in each row."
            )
        coded = pa.types.is_dictionary(column.type)
        return pd.arrays.ArrowExtensionArray(column.dictionary_decode() if coded else column)

    @staticmethod
    def _type(schema: Any, name: str) -> Any:
        return schema.field(schema.get_all_field_indices(name)[0]).type

    def _check(self, numeric: Sequence[str], others: Sequence[str]) -> None:
        for groups, schema in zip(self.files, self.schemas, strict=True):
            present = {*schema.names, *groups.keys}
            if absent := [name for name in (*numeric, *others) if name not in present]:
                raise InputError(
                    f"{groups.file.name} has no column {absent[0]!r}. Give all files the same "
                    "columns, or select some files with a pattern."
                )
            for name in numeric:
                held = pa.string() if name in groups.keys else self._type(schema, name)
                if not _is_numeric(held):
                    raise NotNumbersError(
                        f"{groups.file.name} holds {held} in column {name!r}. Save it as numbers, "
                        "with a column for each class."
                    )

    def _runs(self, row_cells: int) -> tuple[list[list[_RowGroups]], list[int]]:
        """Neighbouring row groups, also of different files, gathered up to a shard's size."""
        limit = rows_per_task(row_cells)
        runs: list[list[_RowGroups]] = []
        sizes: list[int] = []
        for file in self.files:
            for group, n_rows in file.sizes.items():
                if not runs or sizes[-1] + n_rows > limit:
                    runs.append([])
                    sizes.append(0)
                if not runs[-1] or runs[-1][-1].file is not file.file:
                    runs[-1].append(replace(file, sizes={}))
                runs[-1][-1].sizes[group] = n_rows
                sizes[-1] += n_rows
        return runs, sizes


def _read_footer(source: InputFile) -> tuple[_RowGroups, Any]:
    source = source.pinned()
    with source.open() as file:
        parquet = pq.ParquetFile(file)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    counts = (metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))
    check_width(len(schema), source.name)
    keys = source.partition_keys(schema.names)
    return _RowGroups(source, {at: n for at, n in enumerate(counts) if n}, keys), schema


def _is_numeric(held: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return pa.types.is_null(held) or any(test(held) for test in tests)


def _holds_fractions(held: Any) -> bool:
    inner = (held.field(at).type for at in range(held.num_fields))
    return (
        pa.types.is_floating(held) or pa.types.is_decimal(held) or any(map(_holds_fractions, inner))
    )


def _read_target(name: str, labels: Labels | None, run: list[_RowGroups]) -> Iterator[Array]:
    for groups in run:
        with groups.file.reading():
            for batch in groups.batches([name], _BATCH_CELLS, coded=True):
                yield to_coded_target(batch[name], labels)


def _read_numbers(names: Sequence[str], run: list[_RowGroups]) -> Iterator[Floats]:
    for groups in run:
        for batch in groups.batches(names, max(_BATCH_CELLS // len(names), 1024)):
            for name, column in batch.items():
                if pa.types.is_integer(column.type):
                    place = f"{groups.file.name}, column {name!r}"
                    check_fits_float64(np.asarray(column.drop_null()), place)
            yield _as_matrix(batch, names)


def _read_column(name: str, run: list[_RowGroups]) -> Iterator[Floats]:
    return map(np.ravel, _read_numbers([name], run))


def _as_matrix(batch: dict[str, Any], names: Sequence[str]) -> Floats:
    return np.column_stack([_as_floats(batch[name]) for name in names])


def _as_floats(column: Any) -> Any:
    if pa.types.is_decimal(column.type):  # Arrow rounds text to the nearest float, but not these
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _named(scores: Any, names: list[str]) -> Any:
    if not is_lazy(scores):
        return pd.DataFrame(scores, columns=names, copy=False)
    import xarray as xr  # unlike a Dask frame, it keeps the lengths of the blocks

    return xr.DataArray(scores, dims=("row", "label"), coords={"label": names})


FORMAT = Format("parquet", (".parquet", ".parq", ".pq"), ParquetTable.open)
