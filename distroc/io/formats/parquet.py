"""Reads the columns of a Parquet table by row groups."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distroc.data.labels import Labels
from distroc.data.scores import find_classes
from distroc.data.shards import read_runs, rows_per_task
from distroc.data.vectors import Vector, as_records, is_numeric, ranked_lists
from distroc.errors import InputError
from distroc.io.formats import arrow
from distroc.io.formats.tables import ColumnSelection
from distroc.io.formats.text import (
    HEAD_ROWS,
    SAMPLE_ROWS,
    check_width,
    is_date_or_band,
    placing_errors,
    to_coded_target,
    to_segments,
    with_header,
)
from distroc.io.paths import Format, InputFile
from distroc.kernels.arrays import Array, Floats

_BATCH_CELLS = 2**17  # decoded at a time, so that they fit the cache


@dataclass(frozen=True)
class _RowGroups:
    """Some row groups of one file: all that a task needs to read them."""

    file: InputFile
    sizes: dict[int, int]  # rows in each group
    keys: dict[str, str | None]  # the columns that the file's folders stand for
    pair: list[str]  # the columns of `ranked_lists`, if it has them
    start: int = 0  # the file's rows before these

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    def where(self, row: int) -> str:
        return f"{self.file.name}, {arrow.row_number(self.start + row)}"

    def read(
        self,
        convert: Callable[[dict[str, Any]], Any],
        names: Sequence[str],
        n_rows: int,
        *,
        coded: bool = False,
    ) -> Iterator[Any]:
        """Each batch of columns, converted. With `coded`, text comes as a dictionary and codes."""
        stored, n_read = [name for name in dict.fromkeys(names) if name not in self.keys], 0
        is_paired = bool(self.pair) and self.pair[1] in stored
        stored = list(dict.fromkeys([*stored, *self.pair[:is_paired]]))
        with self.file.open() as file:
            # Without these options Arrow holds whole row groups, or the whole file, in memory.
            parquet = pq.ParquetFile(
                file, pre_buffer=False, buffer_size=2**20, read_dictionary=stored if coded else None
            )
            for batch in parquet.iter_batches(n_rows, list(self.sizes), stored, use_threads=False):
                columns = {name: self._key(name, len(batch)) for name in names if name in self.keys}
                columns |= {name: batch[name] for name in stored}
                if is_paired:
                    columns[self.pair[1]] = as_records(*map(columns.get, self.pair))
                with placing_errors(self.where, n_read):
                    converted = convert(columns)
                yield converted
                n_read += len(batch)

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
        return [*arrow.saved_index(self.schemas[0]), *self.files[0].keys]

    @cached_property
    def vectors(self) -> dict[str, Vector]:
        """Nested columns of text or bytes, which may be large, are not read."""
        schema = self.schemas[0]
        names = [n for n in arrow.nested_names(schema) if _holds_numbers(self._type(schema, n))]
        head = next(self.files[0].read(dict, names, HEAD_ROWS)) if names else {}
        return {name: vector for name in names if (vector := Vector.of(head[name]))}

    @property
    def n_rows(self) -> int:
        return sum(file.n_rows for file in self.files)

    def where(self, row: int) -> str:
        for groups in self.files:
            if row < groups.n_rows:
                break
            row -= groups.n_rows
        return groups.where(row)

    def is_text_label(self, name: str) -> bool:
        """Whether the column's labels were stored with no type of their own."""
        return name in self.files[0].keys

    def may_hold_numbers(self, name: str) -> bool:
        return name not in self.files[0].keys and is_numeric(self._type(self.schemas[0], name))

    def classes(self, target: str) -> Labels:
        self._check([], [target])
        read, row_cells = self._target_reader(target, None), 2
        return find_classes(read_runs(read, *self._runs(row_cells), row_cells, dtype=object))

    def _target_reader(self, name: str, labels: Labels | None) -> Callable[..., Iterator[Array]]:
        return partial(_read_target, name, labels, name not in arrow.nested_names(self.schemas[0]))

    def sample(self, names: Sequence[str]) -> Floats:
        groups, convert = self.files[0], partial(_as_matrix, names, self.vectors.get(names[0]))
        first: Floats = next(groups.read(partial(convert, groups.file.name), names, SAMPLE_ROWS))
        return first

    def first_cells(self, name: str) -> list[Any]:
        return list(next(self.files[0].read(dict, [name], HEAD_ROWS))[name].to_pylist())

    def _width(self, names: Sequence[str]) -> int:
        return sum(self.vectors[name].width if name in self.vectors else 1 for name in names)

    def load(self, chosen: ColumnSelection) -> dict[str, Any]:
        """The arguments of `Scores`."""
        self._check(chosen.numeric, [name for name, _ in chosen.labelled.values()])
        row_cells = self._width(chosen.numeric) + len(chosen.labelled)
        runs = (*self._runs(row_cells), row_cells)
        read = partial(_read_numbers, chosen.scores, self.vectors.get(chosen.scores[0]))
        scores = read_runs(read, *runs, self._width(chosen.scores))
        loaded = {"y_score": with_header(scores, chosen.header)}
        for key, column in chosen.labelled.items():
            read_names = self._target_reader(*column)
            if key == "segment" and self._holds_dates_or_bands(column[0]):
                read_names = partial(_read_segments, column[0])
            loaded[key] = read_runs(read_names, *runs, dtype=object)
        for key, name in chosen.measured.items():
            loaded[key] = read_runs(partial(_read_column, name), *runs)
        return loaded

    def _holds_dates_or_bands(self, name: str) -> bool:
        return name not in self.files[0].keys and is_date_or_band(self._type(self.schemas[0], name))

    def batches(self, scores: Sequence[str], keep: Sequence[str]) -> Iterator[tuple[Floats, Any]]:
        self._check(scores, keep)
        vector = self.vectors.get(scores[0]) if scores else None

        def convert(file: str, batch: dict[str, Any]) -> tuple[Floats, Any]:
            others = {name: arrow.kept_column(batch[name], name, file) for name in keep}
            if not scores:
                return np.empty((len(batch[keep[0]]), 0)), pd.DataFrame(others)
            numbers = _as_matrix(scores, vector, file, batch)
            return numbers, pd.DataFrame(others, index=range(len(numbers)))

        n_rows = rows_per_task(self._width(scores) + len(keep))
        for groups in self.files:
            yield from groups.read(partial(convert, groups.file.name), [*scores, *keep], n_rows)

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
                if not (name in self.vectors and pa.types.is_nested(held)):
                    arrow.check_numeric(held, name, groups.file.name)

    def _runs(self, row_cells: int) -> tuple[list[list[_RowGroups]], list[int]]:
        """Neighbouring row groups, also of different files, gathered up to a shard's size."""
        limit = rows_per_task(row_cells)
        runs: list[list[_RowGroups]] = []
        sizes: list[int] = []
        for file in self.files:
            start = 0
            for group, n_rows in file.sizes.items():
                if not runs or sizes[-1] + n_rows > limit:
                    runs.append([])
                    sizes.append(0)
                if not runs[-1] or runs[-1][-1].file is not file.file:
                    runs[-1].append(replace(file, sizes={}, start=start))
                runs[-1][-1].sizes[group] = n_rows
                sizes[-1] += n_rows
                start += n_rows
        return runs, sizes


def _read_footer(source: InputFile) -> tuple[_RowGroups, Any]:
    source = source.pinned()
    with source.open() as file:
        parquet = pq.ParquetFile(file)
        schema, metadata = parquet.schema_arrow, parquet.metadata
    counts = (metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))
    check_width(len(schema), source.name)
    keys = source.partition_keys(schema.names)
    sizes = {at: n for at, n in enumerate(counts) if n}
    return _RowGroups(source, sizes, keys, ranked_lists(schema)), schema


def _holds_numbers(held: Any) -> bool:
    inner = (held.field(at).type for at in range(held.num_fields))
    return is_numeric(held) or any(map(_holds_numbers, inner))


def _read_target(
    name: str, labels: Labels | None, coded: bool, run: list[_RowGroups]
) -> Iterator[Array]:
    def convert(batch: dict[str, Any]) -> Any:
        return to_coded_target(batch[name], labels)

    for groups in run:
        yield from groups.read(convert, [name], _BATCH_CELLS, coded=coded)


def _read_segments(name: str, run: list[_RowGroups]) -> Iterator[Array]:
    for groups in run:
        yield from groups.read(lambda batch: to_segments(batch[name]), [name], _BATCH_CELLS)


def _read_numbers(
    names: Sequence[str], vector: Vector | None, run: list[_RowGroups]
) -> Iterator[Floats]:
    n_rows = max(_BATCH_CELLS // (vector.width if vector else len(names)), 1024)
    for groups in run:
        yield from groups.read(partial(_as_matrix, names, vector, groups.file.name), names, n_rows)


def _read_column(name: str, run: list[_RowGroups]) -> Iterator[Floats]:
    return map(np.ravel, _read_numbers([name], None, run))


def _as_matrix(
    names: Sequence[str], vector: Vector | None, file: str, batch: dict[str, Any]
) -> Floats:
    """Only the first column may be a `vector`."""
    if vector is None:
        return arrow.as_matrix({name: batch[name] for name in names}, file)
    first = vector.numbers(batch[names[0]], f"column {names[0]!r}")
    return np.hstack([first, _as_matrix(names[1:], None, file, batch)]) if names[1:] else first


FORMAT = Format("parquet", (".parquet", ".parq", ".pq"), ParquetTable.open)
