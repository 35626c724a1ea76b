"""Writes a point's decisions for a file of scores, a batch at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.labels import Label
from distroc.decision.point import OperatingPoint, record_of
from distroc.errors import InputError, RowError, warn
from distroc.io.read_scores import ScoreTable
from distroc.io.write_decisions import writer_for
from distroc.storage.location import Location

COLUMN = "decision"


def write_decisions(
    point: OperatingPoint, table: ScoreTable, order: list[int], out: Location, *, blank: bool
) -> Counter[Label | None]:
    """One row out for each row in. Returns how often each class was chosen.

    `order` gives the place of each of the point's classes among unnamed columns. With `blank`,
    a row that lacks a score gets no decision instead of an error.
    """
    write = writer_for(out, table.n_rows)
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
        write(batches(), file)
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
    return np.column_stack([first, record_of(point).rule.kind.other_column(first)])


def _decide(point: OperatingPoint, scores: Any, blank: bool) -> Any:
    if not blank:
        return point.predict(scores)
    gaps = np.isnan(np.asarray(scores))
    filled = scores.fillna(0) if isinstance(scores, pd.DataFrame) else np.where(gaps, 0, scores)
    return np.where(gaps.reshape(len(gaps), -1).any(axis=1), None, point.predict(filled))
