"""Tables whose columns have types, held in memory. Feather files are read as such."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distroc.data.containers import check_fits_float64
from distroc.data.vectors import Vector, as_floats, as_records, is_list, is_numeric, ranked_lists
from distroc.errors import InputError, LimitError
from distroc.io.formats.text import NotNumbersError, TextTable, check_width
from distroc.io.paths import Format, InputFile
from distroc.kernels.arrays import Floats

MAX_BYTES = 2**30  # in the file, and unpacked

# pandas teaches Arrow its periods and bands on first use. Until then a period reads as a number.
pa.array(pd.array([], dtype="period[D]"))


def row_number(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(frozen=True)
class ArrowTable(TextTable):
    @classmethod
    def of(cls, name: str, cells: Any, place_of: Callable[[int], str] = row_number) -> "ArrowTable":
        check_width(cells.num_columns, name)
        if pair := ranked_lists(cells.schema):
            records = as_records(*cells.select(pair).columns)
            cells = cells.drop_columns(pair[1]).append_column(pair[1], records)
        return cls(name, cells.column_names, cells, place_of, index_names=saved_index(cells.schema))

    @cached_property
    def vectors(self) -> Mapping[str, Vector]:
        found = {name: Vector.of(self.column(name)) for name in nested_names(self.cells.schema)}
        return {name: vector for name, vector in found.items() if vector}

    def is_text_label(self, name: str) -> bool:
        return False

    def may_hold_numbers(self, name: str) -> bool:
        return is_numeric(self.column(name).type)

    def _plain_numbers(self, columns: Mapping[str, Any]) -> Floats:
        return as_matrix(columns, self.name)

    def _kept(self, name: str) -> Any:
        return kept_column(self.column(name), name, self.name)


def saved_index(schema: Any) -> list[str]:
    """The columns that pandas saved as its index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def nested_names(schema: Any) -> list[str]:
    return [field.name for field in schema if pa.types.is_nested(field.type)]


def check_numeric(held: Any, name: str, file: str) -> None:
    if not is_numeric(held):
        raise NotNumbersError(
            f"{file} holds {held} in column {name!r}. Save it as numbers, with a column or a "
            "place in a list for each class."
        )


def as_matrix(columns: Mapping[str, Any], file: str) -> Floats:
    for name, column in columns.items():
        check_numeric(column.type, name, file)
        if pa.types.is_integer(column.type):
            check_fits_float64(np.asarray(column.drop_null()), f"{file}, column {name!r}")
    return np.column_stack(list(map(as_floats, columns.values())))


def kept_column(column: Any, name: str, file: str) -> Any:
    """In Arrow's types, since NumPy's would turn large ids into floats beside a null."""
    if pa.types.is_nested(column.type):
        raise InputError(
            f"{file} holds {column.type} in column {name!r}. Name a column with one value in each "
            "row."
        )
    coded = pa.types.is_dictionary(column.type)
    return pd.arrays.ArrowExtensionArray(column.cast(column.type.value_type) if coded else column)


def check_unpacked(n_bytes: int, file: InputFile) -> None:
    if n_bytes > MAX_BYTES:
        raise LimitError(
            f"{file.name} unpacks to more than {MAX_BYTES / 2**20:,.0f} MiB, the limit for "
            f"{file.format} files, which are read into memory. Save large tables as Parquet."
        )


def read_feather(file: InputFile, *_: object) -> ArrowTable:
    """Also Arrow's streams, in which Hugging Face's datasets are kept."""
    (content,) = file.contents(MAX_BYTES)
    batches, n_bytes = [], 0
    with file.reading():
        if content.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(content)
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stored = reader = pa.ipc.open_stream(content)
        for batch in stored:
            check_unpacked(n_bytes := n_bytes + batch.get_total_buffer_size(), file)
            batches.append(batch)
        schema = pa.schema(map(_without_views, reader.schema), reader.schema.metadata)
        return ArrowTable.of(file.name, pa.Table.from_batches(batches, reader.schema).cast(schema))


def _without_views(field: Any) -> Any:
    """polars writes text as views, on which Arrow can compute little."""
    held = field.type
    if pa.types.is_struct(held):
        return field.with_type(pa.struct(map(_without_views, held)))
    if is_list(held):
        return field.with_type(pa.large_list(_without_views(held.value_field)))
    values = held.value_type if pa.types.is_dictionary(held) else held
    if not pa.types.is_string_view(values):
        return field
    text = pa.large_string()
    return field.with_type(text if values == held else pa.dictionary(held.index_type, text))


FORMAT = Format("feather", (".feather", ".arrow", ".ipc"), read_feather)
