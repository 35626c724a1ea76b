"""Writes a table as CSV, TSV, xlsx or Parquet, a batch at a time, so that text stays text."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distroc.errors import Arg, InputError, LimitError, check_choice
from distroc.io.formats.text import looks_numeric
from distroc.limits import MAX_SHEET_ROWS
from distroc.storage.location import Location

Writer: TypeAlias = Callable[[Iterator[pd.DataFrame], IO[bytes]], None]

_MAX_CELL_LENGTH = 32_767
# A sign or an @ before plain words, as in "-ve" or "@name", can call no function and no program.
_FORMULA = re.compile(r"\s*(=.|[-+@].*[^\w .-])", re.DOTALL)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def writer_for(out: Location, n_rows: int, formulas: str, sheet_name: str) -> Writer:
    """Choose a writer by the file's suffix. `formulas` is for text that a spreadsheet would run."""
    check_choice("formulas", formulas, ("raise", "escape", "keep"))
    writers: dict[str, Writer] = {
        "csv": partial(_write_text, separator=",", formulas=formulas),
        "tsv": partial(_write_text, separator="\t", formulas=formulas),
        "xlsx": partial(_write_workbook, sheet_name=sheet_name),
        "parquet": _write_parquet,
    }
    suffix = str(out).rpartition(".")[2].lower()
    if suffix not in writers:
        raise InputError(f"--out {out} must end in .csv, .tsv, .xlsx or .parquet.")
    if suffix == "xlsx" and n_rows > MAX_SHEET_ROWS:
        raise LimitError(
            f"--out {out} would have {n_rows:,} rows, and a worksheet holds {MAX_SHEET_ROWS:,}. "
            "Write a .csv or .parquet file."
        )
    return writers[suffix]


def _write_text(
    batches: Iterator[pd.DataFrame], file: IO[bytes], separator: str, formulas: str
) -> None:
    for number, batch in enumerate(batches):
        names = [name for name in batch if not pd.api.types.is_numeric_dtype(batch[name])]
        values = list(batch.columns)
        for name in names:
            values.extend(batch[name].unique())
        texts = [value for value in values if isinstance(value, str)]
        escaped = {text: f"'{text}" for text in texts if _is_formula(text)}
        if escaped and formulas == "raise":
            raise InputError(
                f"a spreadsheet would run the text {next(iter(escaped))[:80]!r} as a formula. "
                "Write an .xlsx or .parquet file; or put such text behind an apostrophe with ",
                Arg("formulas", "escape"),
                "; or write it as it is with ",
                Arg("formulas", "keep"),
                ".",
            )
        if escaped and formulas == "escape":
            for name in names:
                column = batch[name].astype(object)
                batch[name] = column.map(escaped).fillna(column)
            batch = batch.rename(columns=escaped)
        # Before Python 3.13, a carriage return is not quoted, and so would start a row.
        quoting = csv.QUOTE_ALL if "\r" in "".join(texts) else csv.QUOTE_MINIMAL
        batch.to_csv(file, sep=separator, index=False, header=number == 0, quoting=quoting)


def _is_formula(text: str) -> bool:
    return _FORMULA.match(text) is not None and not looks_numeric(text)


def _write_workbook(batches: Iterator[pd.DataFrame], file: IO[bytes], sheet_name: str) -> None:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.cell import WriteOnlyCell  # type: ignore[import-untyped]

    book = Workbook(write_only=True)
    sheet = book.create_sheet(sheet_name)

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        if isinstance(value, int | float) and abs(value) < 10**15:  # Excel shows 15 digits
            return value
        text = WriteOnlyCell(sheet, _cell_text(value))
        text.data_type = "s"
        text.number_format = "@"  # so that it is no formula, also after an edit
        return text

    try:
        for number, batch in enumerate(batches):
            if number == 0:
                sheet.append(list(map(cell, batch)))
            for row in zip(*(batch[name].tolist() for name in batch), strict=True):
                sheet.append(list(map(cell, row)))
    finally:
        book.save(file)  # which also removes openpyxl's temporary file


def _cell_text(value: object) -> str:
    text = str(value)
    if len(text) > _MAX_CELL_LENGTH or _NOT_IN_XML.search(text):
        raise InputError(
            f"a worksheet cannot hold the text {text[:80]!r}, which is too long or has a control "
            "character. Write a .csv or .parquet file."
        )
    return text


def _write_parquet(batches: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            schema = None if writer is None else writer.schema
            table = pa.Table.from_pandas(batch, schema, preserve_index=False)
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)
