"""Excel workbooks, whose worksheets calamine reads as tables of text."""

import io
import re
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from distroc.data.labels import tidy
from distroc.errors import Arg, InputError, LimitError, suggestion
from distroc.io.formats.arrow import ArrowTable, TableTest, choose_table
from distroc.io.formats.text import HEAD_ROWS, Cells, HeaderTest, find_header
from distroc.io.numbers import NumberFormat
from distroc.io.paths import Format, InputFile
from distroc.limits import MAX_SHEET_CELLS, MAX_UNPACKED_XLSX_BYTES, MAX_XLSX_BYTES

_LAST_CELL = re.compile(r'dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"')


def read_workbook(source: InputFile, is_header: HeaderTest, fits: TableTest) -> ArrowTable:
    """Read the sheet that the user named, or else the visible one that `fits`."""
    (content,) = source.contents(MAX_XLSX_BYTES)
    _check_unpacked_size(source, content)
    with source.reading(), CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in _sheet_names(source, workbook.sheets_metadata)
        }
    tables = {}
    for sheet, values in sheets.items():
        rows = _filled_rows(values)
        if rows:
            tables[sheet] = _to_table(f"{source.name}, sheet {sheet!r}", rows, is_header)
    if not tables:
        raise InputError(f"{source.name} is empty. It needs a header and rows below it.")
    with_header = {sheet: table for sheet, table in tables.items() if table.has_wanted_header}
    remedy = ("Name one of these sheets in ", Arg("sheet"), ".")
    return choose_table(source, with_header or tables, fits, *remedy)


def _sheet_names(source: InputFile, sheets: list[Any]) -> list[str]:
    worksheets = [sheet for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    wanted = source.dialect.sheet
    if wanted is None:
        return [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in worksheets]
    for position, name in enumerate(names):
        if wanted in (name, position):
            return [name]
    raise InputError(f"{source.name} has no sheet {wanted!r}. {suggestion(wanted, names)}")


def _check_unpacked_size(source: InputFile, content: bytes) -> None:
    """Refuse a huge sheet before calamine loads it, since that would end the process."""
    with source.reading(), ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_XLSX_BYTES:
            raise LimitError(
                f"{source.name} unpacks to more than {MAX_UNPACKED_XLSX_BYTES / 2**20:,.0f} MiB, "
                "the limit for xlsx files. Save large tables as Parquet, which has no such limit."
            )
        sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        heads = b"".join(archive.open(name).read(4096) for name in sheets)
    for letters, n_rows in _LAST_CELL.findall(heads.decode("latin-1")):
        n_columns = 0
        for letter in letters:
            n_columns = 26 * n_columns + ord(letter) - ord("A") + 1
        if n_columns * int(n_rows) > MAX_SHEET_CELLS:  # calamine holds the empty cells too
            raise LimitError(
                f"{source.name} has a sheet that reaches to the cell {letters}{n_rows}, and the "
                f"limit is {MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond its table."
            )


def _filled_rows(values: list[list[Any]]) -> dict[int, Cells]:
    """Return the text of the rows that are not empty, by their numbers in the sheet."""
    rows = {}
    for number, row in enumerate(values, start=1):
        if row.count("") < len(row):  # much quicker than to convert an empty row
            cells = [_to_text(value) for value in row]
            if "".join(cells).strip():
                rows[number] = cells
    return rows


def _to_text(value: Any) -> str:
    """Write a cell with all its digits. A workbook holds whole numbers as floats."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value) if is_whole else value)


def _to_table(name: str, rows_by_number: dict[int, Cells], is_header: HeaderTest) -> ArrowTable:
    numbers = list(rows_by_number)
    rows = list(rows_by_number.values())
    header, is_wanted = find_header(rows[:HEAD_ROWS], is_header)
    names = [tidy(cell) for cell in rows[header]]
    body = rows[header + 1 :]
    columns = [pa.array([row[index] for row in body], pa.string()) for index in range(len(names))]

    def place_of(row: int) -> str:
        return f"row {numbers[header + 1 + row]}"

    def find_empty_rows() -> list[int]:
        n_empty_above = np.diff(numbers[header:]) - 1
        return list(np.repeat(np.arange(len(body)), n_empty_above))

    return ArrowTable.of_text(
        name,
        pa.table(columns, names),
        place_of,
        NumberFormat(),
        find_empty_rows=find_empty_rows,
        has_wanted_header=is_wanted,
        above_header=rows[header - 1] if header else [],
    )


FORMAT = Format("xlsx", (".xlsx", ".xlsm"), read_workbook)
