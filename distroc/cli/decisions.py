"""Writes a point's decisions for a file of scores, a batch at a time."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distroc.decision.point import OperatingPoint
from distroc.engine.location import Location
from distroc.errors import InputError, RowError, warn
from distroc.inputs.cells import looks_numeric
from distroc.inputs.labels import Label
from distroc.inputs.score_files import ScoreTable

COLUMN = "decision"
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_decisions(
    point: OperatingPoint, table: ScoreTable, order: list[int], out: Location, *, blank: bool
) -> Counter[Label | None]:
    """One row out for each row in. Returns how often each class was chosen.

    `order` gives the place of each of the point's classes among unnamed columns. With `blank`,
    a row that lacks a score gets no decision instead of an error.
    """
    suffix = "." + str(out).rpartition(".")[2].lower()
    if suffix not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"--out {out} must end in .csv, .tsv or .parquet.")
    totals: Counter[Label | None] = Counter()

    def batches() -> Iterator[pd.DataFrame]:
        for scores, kept in table.batches():
            if COLUMN in kept:
                raise InputError(f"the kept column {COLUMN!r} has the output's name. Rename it.")
            try:
                decisions = _decide(point, _in_order(point, scores, order), blank)
            except RowError as error:
                raise table.restate(error.after(totals.total())) from None
            totals.update(decisions.tolist())
            yield kept.assign(**{COLUMN: pd.array(decisions, dtype=pd.array(point.labels).dtype)})

    with out.replacing() as file:
        if suffix in _SEPARATORS:
            _write_text(batches(), file, _SEPARATORS[suffix])
        else:
            _write_parquet(batches(), file)
    if totals[None]:
        warn(f"{totals[None]:,} of {totals.total():,} rows lack a score, and have no decision.")
    return totals


def _in_order(point: OperatingPoint, scores: Any, order: list[int]) -> Any:
    if order == sorted(order):
        return scores
    if scores.shape[1:] == (len(order),):
        return scores[:, order] if isinstance(scores, np.ndarray) else scores
    # One column, which scores the point's first class.
    first = np.asarray(scores).reshape(-1)
    return np.column_stack(
        [first, 1 - first if point.kind == "probability" else np.zeros(len(first))]
    )


def _decide(point: OperatingPoint, scores: Any, blank: bool) -> Any:
    if not blank:
        return point.predict(scores)
    gaps = np.isnan(np.asarray(scores))
    filled = scores.fillna(0) if isinstance(scores, pd.DataFrame) else np.where(gaps, 0, scores)
    return np.where(gaps.reshape(len(gaps), -1).any(axis=1), None, point.predict(filled))


def _write_text(batches: Iterator[pd.DataFrame], file: IO[bytes], separator: str) -> None:
    defused: dict[str, str] = {}
    for number, batch in enumerate(batches):
        texts = [name for name in batch if not pd.api.types.is_numeric_dtype(batch[name])]
        for values in (batch.columns, *(batch[name].dropna().unique() for name in texts)):
            defused |= {text: f"'{text}" for text in values if _is_formula(text)}
        if defused:
            for name in texts:
                batch[name] = (
                    batch[name].astype(object).map(defused).fillna(batch[name].astype(object))
                )
            batch = batch.rename(columns=defused)
        batch.to_csv(file, sep=separator, index=False, header=number == 0)
    if defused:
        warn(
            f"a spreadsheet would run text such as {next(iter(defused))!r} as a formula, so it is "
            "written behind an apostrophe. Write a .parquet file to keep it as it is."
        )


def _is_formula(value: object) -> bool:
    if not isinstance(value, str) or not re.match(r"\s*[-+=@].", value, re.DOTALL):
        return False
    return not looks_numeric(value)


def _write_parquet(batches: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            table = pa.Table.from_pandas(batch, writer and writer.schema, preserve_index=False)
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)
