"""Writes decisions as CSV, TSV, xlsx or Parquet, a batch at a time, so that text stays text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distroc.data.labels import Label, Labels
from distroc.errors import InputError, LimitError, warn
from distroc.io.formats.text import looks_numeric
from distroc.io.read_scores import ScoreTable
from distroc.kernels.arrays import Array
from distroc.storage.location import Location

Writer: TypeAlias = Callable[[Iterator[pd.DataFrame], IO[bytes]], None]

COLUMN = "decision"
MAX_SHEET_ROWS = 2**20 - 1  # Excel's own limit, less the header
_MAX_CELL_LENGTH = 32_767
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_decisions(
    predict: Callable[..., Array], actions: Labels, table: ScoreTable, out: Location, blank: bool
) -> Counter[Label | None]:
    """Returns how often each action was chosen. With `blank`, a row without scores gets none."""
    write, is_mixed = _writer_for(out, table.n_rows), len(set(map(type, actions))) > 1
    dtype = "string" if is_mixed else pd.array(list(actions)).dtype
    totals: Counter[Label | None] = Counter()

    def decide(y_score: Any, **beside: Any) -> Array:
        if not blank:
            return predict(y_score, **beside)
        gaps, is_frame = np.isnan(np.asarray(y_score)), isinstance(y_score, pd.DataFrame)
        decisions = predict(y_score.fillna(0) if is_frame else np.where(gaps, 0, y_score), **beside)
        return np.where(gaps.reshape(len(gaps), -1).any(axis=1), np.array(None), decisions)

    def batches() -> Iterator[pd.DataFrame]:
        for inputs, kept in table.batches():
            if COLUMN in kept:
                raise InputError(f"the kept column {COLUMN!r} has the output's name. Rename it.")
            with table.placing_errors(totals.total()):
                decisions = decide(**inputs)
            totals.update(decisions.tolist())
            yield kept.assign(**{COLUMN: pd.array(decisions, dtype=dtype)})

    with out.replacing() as file:
        write(batches(), file)
    if totals[None]:
        warn(f"{totals[None]:,} of {totals.total():,} rows lack a score, and have no decision.")
    return totals


def _writer_for(out: Location, n_rows: int) -> Writer:
    writers: dict[str, Writer] = {
        "csv": partial(_write_text, separator=","),
        "tsv": partial(_write_text, separator="\t"),
        "xlsx": _write_workbook,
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


def _write_text(batches: Iterator[pd.DataFrame], file: IO[bytes], separator: str) -> None:
    example = None
    for number, batch in enumerate(batches):
        names = [name for name in batch if not pd.api.types.is_numeric_dtype(batch[name])]
        values = [*batch, *(value for name in names for value in batch[name].unique())]
        texts = [value for value in values if isinstance(value, str)]
        if defused := {text: f"'{text}" for text in texts if _is_formula(text)}:
            example = example or next(iter(defused))
            for name in names:
                column = batch[name].astype(object)
                batch[name] = column.map(defused).fillna(column)
            batch = batch.rename(columns=defused)
        # Before Python 3.13, a carriage return is not quoted, and so would start a row.
        quoting = csv.QUOTE_ALL if "\r" in "".join(texts) else csv.QUOTE_MINIMAL
        batch.to_csv(file, sep=separator, index=False, header=number == 0, quoting=quoting)
    if example:
        warn(
            f"a spreadsheet would run text such as {example!r} as a formula, so it is written "
            "behind an apostrophe. Write an .xlsx or .parquet file to keep it as it is."
        )


def _is_formula(text: str) -> bool:
    return re.match(r"\s*[-+=@].", text, re.DOTALL) is not None and not looks_numeric(text)


def _write_workbook(batches: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.cell import WriteOnlyCell  # type: ignore[import-untyped]

    book = Workbook(write_only=True)
    sheet = book.create_sheet("decisions")

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        if isinstance(value, int | float) and abs(value) < 10**15:  # Excel shows 15 digits
            return value
        text = WriteOnlyCell(sheet, _cell_text(value))
        text.data_type, text.number_format = "s", "@"  # no formula, also after an edit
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
            table = pa.Table.from_pandas(batch, writer and writer.schema, preserve_index=False)
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)
