"""How many rows and groups each class has in each slice, and how many they are worth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from distroc.curves.reading import CurveRows, Design
from distroc.data.rows import Rows
from distroc.data.summary import add_arrays
from distroc.kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class ClassSizes:
    """Each field has shape (slices, 2), with the negatives first."""

    totals: Floats  # of the weights
    effective_rows: Floats  # Kish's (Σ w)² / Σ w²; the total, for frequency weights
    groups: Floats  # the distinct groups or subjects; without any, the rows
    effective_groups: Floats  # Kish's number for the groups' weights; or else `effective_rows`

    @classmethod
    def of(cls, rows: CurveRows, totals: Floats) -> "ClassSizes":
        """Measure rows whose totals are known. Lazy rows are read again only if they must be."""
        design = rows.design
        n_rows = totals
        effective_rows = totals
        if design.is_weighted and not design.has_frequencies:
            if isinstance(rows.table, Rows):
                n_rows, squares = _row_sums(rows.table, design, totals)
            else:
                sums = rows.table.aggregate("squares", _row_sums, add_arrays, design, totals)
                n_rows, squares = sums.unwrap()
            effective_rows = _inverse(squares)
        if not design.n_subjects:
            return cls(totals, effective_rows, n_rows, effective_rows)

        if isinstance(rows.table, Rows):
            weights = _group_weights(rows.table, design)
        else:
            weights = rows.table.aggregate("groups", _group_weights, _add_groups, design).unwrap()
        cells = weights.index.get_level_values(0).to_numpy()
        shares = weights.to_numpy() / np.bincount(cells, weights, totals.size)[cells]
        n_groups, squares = _count_and_squares(cells, shares, totals.size)
        return cls(totals, effective_rows, n_groups, _inverse(squares))

    def select(self, slices: Ints) -> "ClassSizes":
        return ClassSizes(*(sizes[slices] for sizes in vars(self).values()))


def _cells(rows: Rows) -> Ints:
    return 2 * rows.slices.astype(np.intp) + rows.codes


def _count_and_squares(cells: Ints, shares: Floats, n_cells: int) -> Floats:
    sums = [np.bincount(cells, terms, n_cells) for terms in (None, shares**2)]
    return np.array(sums, np.float64).reshape(2, -1, 2)


def _row_sums(rows: Rows, design: Design, totals: Floats) -> Floats:
    rows = design.counted(rows)
    cells = _cells(rows)
    return _count_and_squares(cells, rows.frequencies / totals.ravel()[cells], totals.size)


def _inverse(squares: Floats) -> Floats:
    return np.divide(1, squares, out=np.zeros(squares.shape), where=squares > 0)


def _group_weights(rows: Rows, design: Design) -> pd.Series:
    """Return the weight of the rows that each subject is in, by (slice and class, subject)."""
    rows = design.counted(rows)
    cells = _cells(rows)
    subjects = rows.columns["subjects"]
    parts = [pd.Series(rows.frequencies).groupby([cells, subjects[:, 0]], sort=False).sum()]
    if design.n_subjects == 2:
        differs = subjects[:, 0] != subjects[:, 1]
        keys = [cells[differs], subjects[differs, 1]]
        parts.append(pd.Series(rows.frequencies[differs]).groupby(keys, sort=False).sum())
    return _add_groups(parts)


def _add_groups(parts: list[pd.Series]) -> pd.Series:
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts).groupby(level=[0, 1], sort=False).sum()
