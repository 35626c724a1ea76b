"""Opens a file with named columns, whatever its format."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from distroc.data.labels import folded
from distroc.errors import InputError, collecting
from distroc.io.formats.csv import read_text
from distroc.io.formats.parquet import ParquetTable
from distroc.io.formats.text import HeaderTest, TextTable
from distroc.io.formats.xlsx import read_workbook
from distroc.io.paths import InputFile

FileTable: TypeAlias = TextTable | ParquetTable


def header_with(names: Iterable[str]) -> HeaderTest:
    wanted = set(map(folded, names))
    return lambda cells, _: wanted <= set(map(folded, cells))


def open_table(
    file: InputFile | ParquetTable, is_header: HeaderTest, select: Callable[[TextTable], object]
) -> FileTable:
    """Of several worksheets, the one in which `select` finds its columns."""

    def fits(sheet: TextTable) -> bool:
        try:
            with collecting():
                select(sheet)
        except InputError:
            return False
        return True

    table: FileTable
    if isinstance(file, ParquetTable):
        table = file
    elif file.format == "parquet":
        table = ParquetTable.open(file)
    elif file.format == "xlsx":
        table = read_workbook(file, is_header, fits)
    else:
        table = read_text(file, is_header)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of data. It needs a row for each sample.")
    return table
