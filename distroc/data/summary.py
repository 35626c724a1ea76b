"""What one pass over all rows tells: class sizes, argmax's results, and a digest of the content."""

from dataclasses import dataclass

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.errors import InputError, Term, warn
from distroc.kernels.arrays import Array, confusion


@dataclass(frozen=True)
class RowSummary:
    n_rows: int
    support: Array
    argmax_counts: Array | None  # a marker has no argmax
    digest: Array  # two 64-bit sums that ignore the order and the sharding of the rows

    @classmethod
    def of_rows(cls, rows: Rows, kind: ScoreKind, n_classes: int) -> "RowSummary":
        from distroc.kernels.digest import digest_rows

        counts = argmax_counts(rows, kind, n_classes) if kind.has_columns else None
        digest = digest_rows(rows.codes, rows.values, rows.weights)
        return cls(len(rows), count_support(rows, n_classes), counts, digest)

    @classmethod
    def merge(cls, parts: list["RowSummary"]) -> "RowSummary":
        counts = [part.argmax_counts for part in parts if part.argmax_counts is not None]
        return cls(
            sum(part.n_rows for part in parts),
            add_arrays([part.support for part in parts]),
            add_arrays(counts) if counts else None,
            add_arrays([part.digest for part in parts]),
        )


def add_arrays(parts: list[Array]) -> Array:
    total: Array = np.sum(parts, axis=0)
    return total


def count_support(rows: Rows, n_classes: int) -> Array:
    """Return the number of rows in each class, or their weight, with shape (classes,)."""
    support = np.bincount(rows.codes, rows.weights, minlength=n_classes)
    return support if rows.weights is None else support.astype(np.float64)


def count_by_slice(rows: Rows, n_slices: int) -> Array:
    """Return the number of rows in each slice, with shape (slices,)."""
    return np.bincount(rows.slices, minlength=n_slices)


def argmax_counts(rows: Rows, kind: ScoreKind, n_classes: int) -> Array:
    """Return the confusion matrix of plain argmax, with shape (classes, classes)."""
    return confusion(rows.codes, kind.argmax(rows.values), rows.weights, n_classes)


def report_size(n_read: int, n_rows: int, total_weight: float) -> None:
    """Say how many rows were dropped, and refuse input that leaves nothing to count."""
    if n_rows == 0:
        cause = f"all {n_read:,} have a missing value" if n_read else "the input is empty"
        raise InputError(f"there are no rows to count: {cause}.")
    if not 0 < total_weight < np.inf:
        raise InputError(
            Term("sample_weight", "--sample-weight"),
            f" sums to {total_weight}. Its sum must be positive and finite.",
        )
    if n_rows < n_read:
        warn(f"dropped {n_read - n_rows:,} of {n_read:,} rows for a missing value.")
