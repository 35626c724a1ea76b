"""`Table`: an opened file of any format, and the one way in which its rows become arrays.

A format only supplies *blocks*: consecutive rows that can be read as Arrow columns. `Table.load`
and `Table.batches` convert the scores and the columns beside them, which are given as a mapping
from an argument in `ROW_COLUMNS` to a column's name, such as `{"target": "y", "amount": "bill"}`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from distroc.data.classes import find_classes
from distroc.data.containers import check_fits_float64
from distroc.data.labels import Label, Labels
from distroc.data.shards import read_runs, rows_per_task
from distroc.data.vectors import Vector, as_floats, is_numeric
from distroc.errors import InputError, LimitError, RowError
from distroc.io import row_columns
from distroc.io.formats.text import HEAD_ROWS, holds_words
from distroc.io.numbers import Columns, NumberFormat, parse_numbers
from distroc.io.row_columns import Content, content_of
from distroc.io.slice_keys import KeyType
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_FILE_COLUMNS
from distroc.parallel import is_lazy

SAMPLE_ROWS = 1_000  # from which a column's use is judged


class NotNumbersError(InputError):
    """A column that is read as numbers holds something else."""


class Block(Protocol):
    """Consecutive rows of a table, with all that a task needs to read them."""

    @property
    def n_rows(self) -> int: ...

    @property
    def types(self) -> Mapping[str, Any]:
        """The Arrow type of each column."""

    @property
    def file_name(self) -> str: ...

    def where(self, row: int, column: str | None = None) -> str:
        """Name the file and the row of a cell, for a message."""

    def split(self, max_rows: int) -> Sequence["Block"]:
        """Cut the block into blocks of at most `max_rows`, as far as the format allows."""

    def read(self, names: Sequence[str], batch_rows: int, coded: bool = False) -> Iterator[Columns]:
        """Yield the columns in batches. With `coded`, text may come dictionary-encoded."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """The rows below a file's header."""

    name: str
    names: list[str]  # of the columns; the first of two with one name is the one that is read
    blocks: Sequence[Block]
    index_names: Sequence[str] = ()  # a saved index, and partition keys
    untyped_names: Collection[str] = frozenset()  # columns that the format can only hold as text
    partitions: Mapping[str, Sequence[str | None]] = field(default_factory=dict)  # each file's keys
    number_format: NumberFormat | None = None  # if numbers are held as text too
    unnamed_scores: str | None = None  # the column of scores, in a format that names no columns
    is_streamed: bool = False  # whether the rows stay in the file until they are needed
    batch_cells: int | None = None  # how many a task decodes at a time; by default a whole block
    _samples: dict[tuple[str, ...], Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_rows(self) -> int:
        return sum(block.n_rows for block in self.blocks)

    @property
    def types(self) -> Mapping[str, Any]:
        return self.blocks[0].types

    @cached_property
    def vectors(self) -> Mapping[str, Vector]:
        """The columns that hold a list or a record of numbers in each cell."""
        if self.number_format:
            names = list(self.types)
        else:  # nested text or bytes may be large, and are not read
            names = [name for name in self.types if _nests_numbers(self.types[name])]
        is_typed_in_memory = not self.is_streamed and not self.number_format
        head = self.head(names, self.n_rows if is_typed_in_memory else HEAD_ROWS)
        found = {name: Vector.of(head[name]) for name in names}
        return {name: vector for name, vector in found.items() if vector}

    def where(self, row: int, column: str | None = None) -> str:
        """Name the file and the row of a cell, for a message."""
        for block in self.blocks[:-1]:
            if row < block.n_rows:
                return block.where(row, column)
            row -= block.n_rows
        return self.blocks[-1].where(row, column)

    def width(self, names: Sequence[str]) -> int:
        """Count the numbers that these columns hold in each row."""
        return sum(self.vectors[name].width if name in self.vectors else 1 for name in names)

    def head(self, names: Sequence[str], n_rows: int) -> Columns:
        """Read at most the first `n_rows` cells of some columns, as they are stored."""
        return next(self.blocks[0].read(names, n_rows)) if names else {}

    def sample(self, names: Sequence[str]) -> Floats:
        """Read the first rows of some columns as numbers of shape (rows, width).

        They are kept, since several checks ask for them and a remote page may hold megabytes.
        """
        key = tuple(names)
        if key not in self._samples:
            converter = self._converter(names, {}, None)
            cells = self.head(names, SAMPLE_ROWS)
            self._samples[key] = converter.convert(cells, self.blocks[0], 0)["y_score"]
        return self._samples[key]

    def may_hold_numbers(self, name: str) -> bool:
        if self.number_format and name in self.untyped_names:
            return name not in self.vectors and not holds_words(
                self.head([name], SAMPLE_ROWS)[name]
            )
        return is_numeric(self.types[name])

    def is_one_hot(self, name: str) -> bool:
        """Tell whether a target holds one-hot lists. In text, `[18, 30]` may be a label too."""
        if name not in self.vectors:
            return False
        return name not in self.untyped_names or is_zero_or_one(self.sample([name]))

    def classes(self, target: str) -> Labels:
        """Find the distinct labels in a column, sorted. A large file is read once, by tasks."""
        if self.is_one_hot(target):
            vector = self.vectors[target]
            return tuple(sorted(vector.labels or range(vector.width)))
        return find_classes(self.load([], {"target": target})["target"])

    def load(
        self, scores: Sequence[str], columns: Mapping[str, str], labels: Labels | None = None
    ) -> dict[str, Any]:
        """Read "y_score", of shape (rows, width), and each of `columns`, of shape (rows,).

        The arrays of a large streamed file are lazy, but for its names and ids, which are compared
        over all rows. The target is spelled as `labels` are.
        """
        self._check_columns(scores, columns)
        converter = self._converter(scores, columns, labels)
        keys = {key: name for key, name in columns.items() if _is_key(key)}
        row_cells = max(self.width(scores) + len(columns) - len(keys), 2)
        if not self.is_streamed or self.n_rows <= rows_per_task(row_cells):
            return self._load_now(converter)

        # All streams are cut alike, so one task reads every column of its rows.
        runs = self._runs(rows_per_task(row_cells))
        sizes = [sum(block.n_rows for block in run) for run in runs]
        loaded = self._load_now(replace(converter, scores=[], columns=keys)) if keys else {}
        if scores:
            read = self._stream_reader(replace(converter, columns={}), "y_score")
            loaded["y_score"] = read_runs(read, runs, sizes, row_cells, self.width(scores))
        for key, name in columns.items():
            if key not in keys:
                read = self._stream_reader(replace(converter, scores=[], columns={key: name}), key)
                dtype = np.float64 if content_of(key) is Content.NUMBERS else object
                loaded[key] = read_runs(read, runs, sizes, row_cells, dtype=dtype)
        return loaded

    def batches(
        self,
        scores: Sequence[str],
        keep: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """Yield what `load` gives for one batch of rows after another, and the columns to `keep`.

        A table in memory is one batch.
        """
        self._check_columns(scores, columns or {}, keep)
        yield from self._batches(self._converter(scores, columns or {}, labels), keep)

    def read_cells(self, names: Sequence[str]) -> Any:
        """Read whole columns as they are stored, as an Arrow table in memory."""
        self._check_columns([], {}, names)
        parts = []
        for block in self.blocks:
            for cells in block.read(names, block.n_rows):
                parts.append(pa.table({name: row_columns.decoded(cells[name]) for name in names}))
        try:
            return pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"the files of {self.name} differ: {error}.") from None

    def _batches(
        self, converter: "_Converter", keep: Sequence[str] = ()
    ) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        names = list(dict.fromkeys([*converter.names, *keep]))
        row_cells = self.width(converter.scores) + len(converter.columns) + len(keep)
        batch_rows = rows_per_task(row_cells) if self.is_streamed else self.n_rows
        for block in self.blocks:
            n_before = 0
            for cells in block.read(names, batch_rows):
                n_rows = len(cells[names[0]])
                kept = {
                    name: row_columns.as_stored(cells[name], name, block.file_name) for name in keep
                }
                yield converter.convert(cells, block, n_before), pd.DataFrame(kept, range(n_rows))
                n_before += n_rows

    def _load_now(self, converter: "_Converter") -> dict[str, Any]:
        batches = [values for values, _ in self._batches(converter)]
        loaded = {key: _concatenate([batch[key] for batch in batches]) for key in batches[0]}
        for key in converter.columns:
            if content_of(key) is Content.NAMES:
                loaded[key] = row_columns.merge_spellings(loaded[key])
        return loaded

    def _runs(self, max_rows: int) -> list[list[Block]]:
        """Gather neighbouring blocks, also of different files, up to the size of a shard."""
        runs: list[list[Block]] = []
        n_rows = 0
        for whole in self.blocks:
            for block in whole.split(max_rows):
                if not runs or n_rows + block.n_rows > max_rows:
                    runs.append([])
                    n_rows = 0
                runs[-1].append(block)
                n_rows += block.n_rows
        return runs

    def _stream_reader(self, converter: "_Converter", key: str) -> Callable[..., Iterator[Any]]:
        batch_rows = self.n_rows
        if self.batch_cells:
            min_rows = min(self.batch_cells, 1024)  # each batch has a cost for each column
            batch_rows = max(self.batch_cells // self.width(converter.names), min_rows)
        return partial(_read_run, converter, key, batch_rows)

    def _converter(
        self, scores: Sequence[str], columns: Mapping[str, str], labels: Labels | None
    ) -> "_Converter":
        vectors = {name: self.vectors[name] for name in scores if name in self.vectors}
        target = columns.get("target")
        if target is not None and self.is_one_hot(target):
            vectors[target] = self.vectors[target]
        untyped = {name for name in [*scores, *columns.values()] if name in self.untyped_names}
        key_types = {
            key: self._key_type(name)
            for key, name in columns.items()
            if content_of(key) is Content.COORDINATES
        }
        return _Converter(scores, columns, labels, vectors, untyped, self.number_format, key_types)

    def _key_type(self, name: str) -> KeyType:
        """Find the one type of a column of `by`. It reads no rows of a streamed file."""
        if name in self.partitions:
            return KeyType.of_texts(pa.array(self.partitions[name], pa.string()))
        if name in self.untyped_names:
            return KeyType.of_texts(self.read_cells([name])[name])
        return KeyType.of_stored((block.types[name] for block in self.blocks), name, self.name)

    def _check_columns(
        self, scores: Sequence[str], columns: Mapping[str, str], keep: Sequence[str] = ()
    ) -> None:
        """Refuse, before any row is read, a file that lacks a column or holds no numbers in it."""
        numeric = [] if self.number_format else [*scores, *_names_of_numbers(columns)]
        for block in self.blocks:
            types = block.types
            for name in [*scores, *columns.values(), *keep]:
                if name not in types:
                    raise InputError(
                        f"{block.file_name} has no column {name!r}. Give all files the same "
                        "columns, or select some files with a pattern."
                    )
            for name in numeric:
                if not (name in self.vectors and pa.types.is_nested(types[name])):
                    _check_numeric(types[name], name, block.file_name)


@dataclass(frozen=True)
class _Converter:
    """Converts one batch of cells. Unlike a table, it is small enough to go with every task."""

    scores: Sequence[str]
    columns: Mapping[str, str]
    labels: Labels | None
    vectors: Mapping[str, Vector] = field(repr=False)
    untyped_names: Collection[str]
    number_format: NumberFormat | None
    key_types: Mapping[str, KeyType]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.scores, *self.columns.values()]))

    def convert(self, cells: Columns, block: Block, n_before: int) -> dict[str, Any]:
        """Convert the cells of a batch, above which the block has `n_before` rows."""
        with placing_errors(block.where, n_before, NotNumbersError):
            values = self._convert_numbers(cells, block.file_name)
        for key, name in self.columns.items():
            if content_of(key) is not Content.NUMBERS:
                with placing_errors(partial(block.where, column=name), n_before):
                    values[key] = self._convert_other(key, cells[name], block.file_name)
        return values

    def _convert_numbers(self, cells: Columns, file_name: str) -> dict[str, Any]:
        """Convert all numbers at once, since in text one column may show another's decimal mark."""
        amount_names = _names_of_numbers(self.columns)
        is_vector = len(self.scores) == 1 and self.scores[0] in self.vectors
        plain_scores = [] if is_vector else self.scores
        plain = {name: cells[name] for name in [*plain_scores, *amount_names]}
        numbers = self._to_matrix(plain, amount_names, file_name) if plain else np.empty((0, 0))

        values = {}
        if is_vector:
            values["y_score"] = self._unpack(self.scores[0], cells[self.scores[0]], file_name)
        elif self.scores:
            values["y_score"] = numbers[:, : len(self.scores)]
        for key, name in self.columns.items():
            if content_of(key) is Content.NUMBERS:
                values[key] = numbers[:, list(plain).index(name)]
        return values

    def _to_matrix(self, columns: Columns, amount_names: list[str], file_name: str) -> Floats:
        texts = {}
        numbers = {}
        for name, column in columns.items():
            if self.number_format and name in self.untyped_names:
                texts[name] = column
            else:
                numbers[name] = _to_floats(column, name, file_name)
        if self.number_format and texts:
            parsed = parse_numbers(texts, self.number_format, amount_names)
            if not numbers:
                return parsed
            numbers.update(zip(texts, parsed.T, strict=True))
        return np.column_stack([numbers[name] for name in columns])

    def _unpack(self, name: str, column: Any, file_name: str) -> Floats:
        """Convert a column of vectors to shape (rows, width)."""
        vector = self.vectors[name]
        is_matrix = pa.types.is_fixed_size_list(column.type) and vector.labels is None
        if is_matrix and column.type.list_size == vector.width and not column.null_count:
            if isinstance(column, pa.ChunkedArray):
                column = column.combine_chunks()
            return _to_floats(column.flatten(), name, file_name).reshape(-1, vector.width)
        return vector.numbers(column, f"column {name!r}")

    def _convert_other(self, key: str, column: Any, file_name: str) -> Any:
        name = self.columns[key]
        content = content_of(key)
        if content is Content.CLASSES and name in self.vectors:
            one_hot = self._unpack(name, column, file_name)
            return row_columns.from_one_hot(one_hot, self.vectors[name].labels or self.labels)
        if content is Content.CLASSES:
            return row_columns.to_labels(column, self.labels)
        if content is Content.CATEGORIES:
            return row_columns.to_categories(column, is_untyped=name in self.untyped_names)
        if content is Content.COORDINATES:
            return self.key_types[key].convert(column, name)
        if content is Content.IDS:
            return row_columns.to_ids(column, name)
        return row_columns.as_stored(column, name, file_name)


def _read_run(converter: _Converter, key: str, batch_rows: int, run: list[Block]) -> Iterator[Any]:
    """Yield one array of `Table.load` in batches, for the rows of one task."""
    coded = content_of(key) in (Content.CLASSES, Content.CATEGORIES)
    for block in run:
        n_before = 0
        for cells in block.read(converter.names, batch_rows, coded):
            values = converter.convert(cells, block, n_before)[key]
            yield values
            n_before += len(values)


def _is_key(key: str) -> bool:
    return content_of(key) in (Content.NAMES, Content.IDS)


def _names_of_numbers(columns: Mapping[str, str]) -> list[str]:
    return [name for key, name in columns.items() if content_of(key) is Content.NUMBERS]


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], pd.Series):
        return pd.concat(parts, ignore_index=True)
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


def _nests_numbers(arrow_type: Any) -> bool:
    inner = [arrow_type.field(index).type for index in range(arrow_type.num_fields)]
    return any(is_numeric(field_type) or _nests_numbers(field_type) for field_type in inner)


def _check_numeric(arrow_type: Any, name: str, file_name: str) -> None:
    if not is_numeric(arrow_type):
        raise NotNumbersError(
            f"{file_name} holds {arrow_type} in column {name!r}. Save it as numbers, with a "
            "column or a place in a list for each class."
        )


def _to_floats(column: Any, name: str, file_name: str) -> Floats:
    _check_numeric(column.type, name, file_name)
    if pa.types.is_integer(column.type):
        check_fits_float64(np.asarray(column.drop_null()), f"{file_name}, column {name!r}")
    return as_floats(column)


def is_zero_or_one(values: Floats) -> bool:
    """Tell whether every value that is not missing is 0 or 1."""
    return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())


def with_header(scores: Any, header: Sequence[Label] | None) -> Any:
    """Give names to the columns of an array of shape (rows, columns), if there is a header."""
    if header is None:
        return scores
    if not is_lazy(scores):
        return pd.DataFrame(scores, columns=list(header), copy=False)
    import xarray as xr  # unlike a Dask frame, it keeps the lengths of the blocks

    return xr.DataArray(scores, dims=("row", "label"), coords={"label": list(header)})


def row_number(row: int) -> str:
    return f"row {row} (counting from 0)"


def check_width(n_columns: int, file_name: str) -> None:
    if n_columns > MAX_FILE_COLUMNS:
        raise LimitError(
            f"{file_name} has {n_columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. "
            "Check that it has a row for each sample, and leave out the columns that are not "
            "needed."
        )


@contextmanager
def placing_errors(
    where: Callable[[int], str], n_before: int = 0, error_type: type[InputError] = InputError
) -> Iterator[None]:
    """Restate a row's error with its place in the file, where `n_before` rows came earlier."""
    try:
        yield
    except RowError as error:
        raise error_type(f"{where(n_before + error.row)} ", error.problem) from None
