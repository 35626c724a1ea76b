"""Reads the worksheets of an xlsx file as tables of text."""

import io
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from distroc.errors import InputError, listing
from distroc.inputs.files import InputFile
from distroc.inputs.labels import tidy
from distroc.inputs.text_tables import HEAD_ROWS, HeaderTest, TextTable, find_header

MAX_XLSX_BYTES = 32 * 2**20


def read_workbook(
    source: InputFile, is_header: HeaderTest, fits: Callable[[TextTable], bool]
) -> TextTable:
    """The one visible sheet with the wanted header. Among several, the one that `fits`."""
    content = io.BytesIO(source.read_bytes(MAX_XLSX_BYTES))
    with source.reading(), CalamineWorkbook.from_filelike(content) as workbook:
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    tables = {
        sheet: table
        for sheet, rows in sheets.items()
        if (table := _as_table(f"{source.name}, sheet {sheet!r}", rows, is_header))
    }
    if not tables:
        raise InputError(f"{source.name} is empty. It needs a header and rows below it.")
    wanted = [sheet for sheet in tables if tables[sheet].recognised] or list(tables)
    fitting = [sheet for sheet in wanted if len(wanted) > 1 and fits(tables[sheet])]
    if len(fitting) > 1:
        raise InputError(
            f"{source.name} has such a table on each of the sheets {listing(fitting)}. Hide the "
            "others, or save the one to read as a file of its own."
        )
    # If none fits, the caller's own checks will say what the likeliest lacks.
    return tables[max(fitting or wanted, key=lambda sheet: tables[sheet].n_rows)]


def _as_text(value: Any) -> str:
    """A workbook holds every number as a float. `str` keeps all its digits."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value) if whole else value)


def _as_table(name: str, values: list[list[Any]], is_header: HeaderTest) -> TextTable | None:
    texts = ([_as_text(value) for value in row] for row in values)
    numbered = {number: row for number, row in enumerate(texts, 1) if "".join(row).strip()}
    if not numbered:
        return None
    rows = list(numbered.values())
    at, recognised = find_header(rows[:HEAD_ROWS], is_header)
    names = [tidy(cell) for cell in rows[at]]
    body, numbers = rows[at + 1 :], list(numbered)[at + 1 :]
    columns = {str(c): pa.array([row[c] for row in body], pa.string()) for c in range(len(names))}
    n_skipped = numbers[-1] + 1 - numbers[0] - len(numbers) if numbers else 0
    return TextTable(
        name, names, pa.table(columns), lambda row: f"row {numbers[row]}", n_skipped, recognised
    )
