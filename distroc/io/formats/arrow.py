"""Tables that are held in memory as Arrow columns, and Feather files, which are read as such."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from distroc.data.vectors import as_records, is_list, ranked_lists
from distroc.errors import InputError, LimitError, listing
from distroc.io.formats.text import Cells
from distroc.io.numbers import Columns, NumberFormat
from distroc.io.paths import Format, InputFile
from distroc.io.table import Table, check_width, row_number
from distroc.limits import MAX_ARROW_BYTES

TableTest: TypeAlias = Callable[[Table], bool]


# pandas teaches Arrow its periods and bands on first use. Until then a period reads as a number.
pa.array(pd.array([], dtype="period[D]"))


@dataclass(frozen=True)
class MemoryBlock:
    """All rows of a table in memory."""

    file_name: str
    cells: Any = field(repr=False)  # an Arrow table, whose names may repeat
    place_of: Callable[[int], str] = row_number  # gives a row as its user sees it: "line 7"

    @property
    def n_rows(self) -> int:
        return int(self.cells.num_rows)

    @cached_property
    def columns(self) -> Columns:
        columns: dict[str, Any] = {}
        for name, column in zip(self.cells.column_names, self.cells.columns, strict=True):
            columns.setdefault(name, column)
        return columns

    @cached_property
    def types(self) -> Mapping[str, Any]:
        return {name: column.type for name, column in self.columns.items()}

    def where(self, row: int, column: str | None = None) -> str:
        return f"{self.file_name}, {self.place_of(row)}"

    def split(self, max_rows: int) -> list["MemoryBlock"]:
        return [self]

    def read(self, names: Sequence[str], batch_rows: int, coded: bool = False) -> Iterator[Columns]:
        for start in range(0, self.n_rows, batch_rows):
            yield {name: self.columns[name].slice(start, batch_rows) for name in names}


@dataclass(frozen=True, kw_only=True)
class ArrowTable(Table):
    """A table in memory. Its empty rows are left out, until `with_empty_rows` puts them back."""

    blocks: Sequence[MemoryBlock]
    find_empty_rows: Callable[[], list[int]] = list  # gives the number of rows above each
    has_wanted_header: bool = True  # whether the header passed the reader's test
    above_header: Cells = field(default_factory=list)  # the row above the header, if any

    @classmethod
    def of(cls, name: str, cells: Any, place_of: Callable[[int], str] = row_number) -> "ArrowTable":
        """Wrap an Arrow table whose columns have their types."""
        check_width(cells.num_columns, name)
        ranked = ranked_lists(cells.schema)
        if ranked:
            records = as_records(*cells.select(ranked).columns)
            cells = cells.drop_columns(ranked[1]).append_column(ranked[1], records)
        return cls(
            name=name,
            names=cells.column_names,
            blocks=[MemoryBlock(name, cells, place_of)],
            index_names=saved_index(cells.schema),
        )

    @classmethod
    def of_text(
        cls,
        name: str,
        cells: Any,
        place_of: Callable[[int], str],
        number_format: NumberFormat,
        **details: Any,
    ) -> "ArrowTable":
        """Wrap an Arrow table in which all values, also the numbers, are text."""
        return cls(
            name=name,
            names=cells.column_names,
            blocks=[MemoryBlock(name, cells, place_of)],
            untyped_names=frozenset(cells.column_names),
            number_format=number_format,
            **details,
        )

    @property
    def cells(self) -> Any:
        return self.blocks[0].cells

    def column(self, name: str) -> Any:
        return self.blocks[0].columns[name]

    def place_of(self, row: int) -> str:
        return self.blocks[0].place_of(row)

    def with_empty_rows(self) -> "ArrowTable":
        """Put back the empty rows that lay above others. Those below the last one shift nothing."""
        gaps = [n_above for n_above in self.find_empty_rows() if n_above < self.n_rows]
        if not gaps:
            return self
        rows = np.insert(np.arange(self.n_rows), gaps, gaps)
        is_empty = np.insert(np.zeros(self.n_rows, dtype=bool), gaps, True)

        def place_of(row: int) -> str:
            place = self.place_of(int(rows[row]))
            return f"the empty row above {place}" if is_empty[row] else place

        cells = self.cells.take(pa.array(rows, mask=is_empty))
        return replace(self, blocks=[MemoryBlock(self.name, cells, place_of)], find_empty_rows=list)


def choose_table(
    file: InputFile, tables: Mapping[str, ArrowTable], fits: TableTest, *remedy: object
) -> ArrowTable:
    """Choose the one of a file's tables that fits, or else the largest, to say what it lacks."""
    fitting = list(tables)
    if len(tables) > 1:
        fitting = [name for name, table in tables.items() if fits(table)]
    if len(fitting) > 1:
        raise InputError(f"{file.name} has such a table in each of {listing(fitting)}. ", *remedy)
    if fitting:
        return tables[fitting[0]]
    return max(tables.values(), key=lambda table: table.n_rows)


def saved_index(schema: Any) -> list[str]:
    """List the columns that pandas saved as its index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def check_unpacked(n_bytes: int, file: InputFile) -> None:
    if n_bytes > MAX_ARROW_BYTES:
        raise LimitError(
            f"{file.name} unpacks to more than {MAX_ARROW_BYTES / 2**20:,.0f} MiB, the limit for "
            f"{file.format} files, which are read into memory. Save large tables as Parquet."
        )


def read_feather(file: InputFile, *_: object) -> ArrowTable:
    """Read a Feather file, or an Arrow stream such as Hugging Face's datasets are kept in."""
    (content,) = file.contents(MAX_ARROW_BYTES)
    with file.reading():
        if content.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(content)
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(content)
            stored = reader
        batches = []
        n_bytes = 0
        for batch in stored:
            n_bytes += batch.get_total_buffer_size()
            check_unpacked(n_bytes, file)
            batches.append(batch)
        cells = pa.Table.from_batches(batches, reader.schema)
        schema = pa.schema(map(_without_views, reader.schema), reader.schema.metadata)
        return ArrowTable.of(file.name, cells.cast(schema))


def _without_views(column: Any) -> Any:
    """Replace polars' string views in a field's type, since Arrow can compute little on them."""
    old = column.type
    if pa.types.is_struct(old):
        return column.with_type(pa.struct(map(_without_views, old)))
    if is_list(old):
        return column.with_type(pa.large_list(_without_views(old.value_field)))
    if pa.types.is_dictionary(old) and pa.types.is_string_view(old.value_type):
        return column.with_type(pa.dictionary(old.index_type, pa.large_string()))
    if pa.types.is_string_view(old):
        return column.with_type(pa.large_string())
    return column


FORMAT = Format("feather", (".feather", ".arrow", ".ipc"), read_feather)
