"""Reads the worksheets of an xlsx file as tables of text."""

import io
import re
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from distroc.data.labels import tidy
from distroc.errors import Arg, InputError, LimitError, suggestion
from distroc.io.formats.tables import HeaderTest, TableTest, fitting_table
from distroc.io.formats.text import HEAD_ROWS, TextTable, find_header
from distroc.io.paths import Format, InputFile

MAX_XLSX_BYTES = 32 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_SHEET_CELLS = 2**25  # from A1 to the last one in use


def read_workbook(source: InputFile, is_header: HeaderTest, fits: TableTest) -> TextTable:
    """The sheet that is asked for; or the visible one with the wanted header, which `fits`."""
    (content,) = source.contents(MAX_XLSX_BYTES)
    _check_unpacked_size(source, content)
    with source.reading(), CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in _sheet_names(source, workbook.sheets_metadata)
        }
    tables = {
        sheet: table
        for sheet, rows in sheets.items()
        if (table := _as_table(f"{source.name}, sheet {sheet!r}", rows, is_header))
    }
    if not tables:
        raise InputError(f"{source.name} is empty. It needs a header and rows below it.")
    wanted = {sheet: table for sheet, table in tables.items() if table.recognised} or tables
    return fitting_table(source, wanted, fits, "Name one of these sheets in ", Arg("sheet"), ".")


def _sheet_names(source: InputFile, sheets: list[Any]) -> list[str]:
    sheets = [sheet for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    if (wanted := source.dialect.sheet) is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for at, name in enumerate(names) if wanted in (name, at)]:
        return found
    raise InputError(f"{source.name} has no sheet {wanted!r}. {suggestion(wanted, names)}")


def _check_unpacked_size(source: InputFile, content: bytes) -> None:
    """calamine holds a sheet's empty cells too, and ends the process if memory runs out."""
    with source.reading(), ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"{source.name} unpacks to more than {MAX_UNPACKED_BYTES / 2**20:,.0f} MiB, the "
                "limit for xlsx files. Save large tables as Parquet, which has no such limit."
            )
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        heads = b"".join(archive.open(name).read(4096) for name in sheets).decode("latin-1")
    for letters, row in re.findall(r'dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"', heads):
        column = sum(26**at * (ord(letter) - 64) for at, letter in enumerate(letters[::-1]))
        if column * int(row) > MAX_SHEET_CELLS:
            raise LimitError(
                f"{source.name} has a sheet that reaches to the cell {letters}{row}, and the limit "
                f"is {MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond its table."
            )


def _as_text(value: Any) -> str:
    """A workbook holds every number as a float. `str` keeps all its digits."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value) if whole else value)


def _as_table(name: str, values: list[list[Any]], is_header: HeaderTest) -> TextTable | None:
    used = (pair for pair in enumerate(values, 1) if pair[1].count("") < len(pair[1]))
    texts = ((number, [_as_text(value) for value in row]) for number, row in used)
    numbered = {number: row for number, row in texts if "".join(row).strip()}
    if not numbered:
        return None
    rows = list(numbered.values())
    at, recognised = find_header(rows[:HEAD_ROWS], is_header)
    names = [tidy(cell) for cell in rows[at]]
    body, numbers = rows[at + 1 :], list(numbered)[at + 1 :]
    columns = {str(c): pa.array([row[c] for row in body], pa.string()) for c in range(len(names))}
    header_number = list(numbered)[at]

    def find_empty_rows() -> list[int]:
        n_empty_above = np.diff([header_number, *numbers]) - 1
        return list(np.repeat(np.arange(len(numbers)), n_empty_above))

    return TextTable(
        name,
        names,
        pa.table(columns),
        lambda row: f"row {numbers[row]}",
        find_empty_rows=find_empty_rows,
        recognised=recognised,
        above=rows[at - 1] if at else [],
    )


FORMAT = Format("xlsx", (".xlsx", ".xlsm"), read_workbook)
