"""Parquet files, which are streamed by row groups.

They are read with `ParquetFile.iter_batches`, which decodes one batch at a time from a file that
`InputFile.open` guards against outages and changes.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distroc.data.vectors import as_records, ranked_lists
from distroc.io.formats.arrow import saved_index
from distroc.io.numbers import Columns
from distroc.io.paths import Format, InputFile
from distroc.io.table import Table, check_width, row_number

_BATCH_CELLS = 2**17  # decoded at a time, so that they fit the cache


@dataclass(frozen=True)
class RowGroups:
    """Neighbouring row groups of one file."""

    file: InputFile
    sizes: Mapping[int, int]  # the number of rows, by row group
    keys: Mapping[str, str | None]  # the columns that the file's folders stand for
    ranked: list[str]  # a column with lists of class names and one with their scores, if any
    schema: Any = field(default=None, repr=False)  # a task does without it
    start: int = 0  # the number of the file's rows before these

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    @property
    def file_name(self) -> str:
        return self.file.name

    @property
    def types(self) -> Mapping[str, Any]:
        types: dict[str, Any] = {}
        for name, arrow_type in zip(self.schema.names, self.schema.types, strict=True):
            types.setdefault(name, arrow_type)
        return types | dict.fromkeys(self.keys, pa.string())

    def where(self, row: int, column: str | None = None) -> str:
        return f"{self.file.name}, {row_number(self.start + row)}"

    def split(self, max_rows: int) -> list["RowGroups"]:
        """Gather row groups up to `max_rows`. A larger one stays whole, and is read in batches."""
        parts: list[dict[int, int]] = []
        n_rows = 0
        for group, size in self.sizes.items():
            if not parts or n_rows + size > max_rows:
                parts.append({})
                n_rows = 0
            parts[-1][group] = size
            n_rows += size

        blocks = []
        start = self.start
        for sizes in parts:
            blocks.append(replace(self, sizes=sizes, schema=None, start=start))
            start += sum(sizes.values())
        return blocks

    def read(self, names: Sequence[str], batch_rows: int, coded: bool = False) -> Iterator[Columns]:
        stored = [name for name in names if name not in self.keys]
        is_ranked = bool(self.ranked) and self.ranked[1] in stored
        if is_ranked and self.ranked[0] not in stored:
            stored.append(self.ranked[0])
        with self.file.open() as file:
            # Without these options Arrow holds whole row groups, or the whole file, in memory.
            parquet = pq.ParquetFile(
                file, pre_buffer=False, buffer_size=2**20, read_dictionary=stored if coded else None
            )
            groups = list(self.sizes)
            for batch in parquet.iter_batches(batch_rows, groups, stored, use_threads=False):
                columns = {name: batch[name] for name in stored}
                for name in self.keys.keys() & set(names):
                    columns[name] = pa.repeat(pa.scalar(self.keys[name], pa.string()), len(batch))
                if is_ranked:
                    classes, scores = self.ranked
                    columns[scores] = as_records(columns[classes], columns[scores])
                yield columns


def open_parquet(source: InputFile, *_: object) -> Table:
    """Read the footer of each file, and no rows."""
    with ThreadPoolExecutor() as threads:  # remote footers are slow one by one
        files = list(threads.map(_read_footer, source.split()))
    blocks = [block for block in files if block.sizes] or files
    first = blocks[0]
    return Table(
        name=source.name,
        names=[*first.schema.names, *first.keys],
        blocks=blocks,
        index_names=[*saved_index(first.schema), *first.keys],
        untyped_names=frozenset(first.keys),
        partitions={name: [block.keys.get(name) for block in blocks] for name in first.keys},
        is_streamed=True,
        batch_cells=_BATCH_CELLS,
    )


def _read_footer(source: InputFile) -> RowGroups:
    source = source.pinned()
    with source.open() as file:
        parquet = pq.ParquetFile(file)
        schema = parquet.schema_arrow
        metadata = parquet.metadata
    check_width(len(schema), source.name)
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    sizes = {group: count for group, count in enumerate(counts) if count}
    keys = source.partition_keys(schema.names)
    return RowGroups(source, sizes, keys, ranked_lists(schema), schema)


FORMAT = Format("parquet", (".parquet", ".parq", ".pq"), open_parquet, is_streamed=True)
