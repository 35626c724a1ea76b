"""Labelled features, in memory or in Dask collections, and their moments class by class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from distroc.classifiers.moments import Moments, check_finite, total
from distroc.classifiers.projection import Projection
from distroc.data.alignment import align
from distroc.data.containers import ScoreColumns, as_column, as_table, to_floats
from distroc.data.labels import Label, as_labels, check_class_count
from distroc.data.readers import MISSING, factorize, first_fault, weight_fault
from distroc.data.rows import check_lengths, raise_first
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.errors import InputError, LimitError, RowError, listing
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.limits import MAX_MOMENT_CELLS
from distroc.parallel import is_lazy
from distroc.parallel.threads import blas_on_one_thread, map_in_threads

_N_SPANS = 8  # of rows in memory. Fixed, so that the number of threads cannot alter the rounding
_SPAN_ROWS = 2**13

ByClass = dict[Label, Moments]


def checked_features(X: Any) -> Array:
    """Finite numbers over (row, feature). An array of floats is not copied."""
    floats = isinstance(X, np.ndarray) and X.dtype.kind == "f"
    table = X if floats and not np.ma.isMaskedArray(X) else to_floats(X, "X")
    if table.size and not np.isfinite([table.min(), table.max()]).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        value, name = table[row, column], getattr(X, "columns", range(column + 1))[column]
        raise RowError(
            int(row),
            f"has {'NaN' if np.isnan(value) else value} in column {name!r} of X. Impute it, or "
            "leave the row out.",
            argument="X",
        )
    return table


@dataclass(frozen=True)
class Batch:
    features: Array
    codes: Ints
    labels: list[Label]
    weights: Floats | None

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any) -> "Batch":
        check_lengths(X=X, y=y, sample_weight=sample_weight)
        codes, labels = factorize(y)
        weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
        unlabelled = first_fault(
            codes == MISSING, "y", "has no label. Give it one, or leave it out."
        )
        raise_first([unlabelled, weight_fault(weights)])
        if fractions := [label for label in labels if isinstance(label, float) and label % 1]:
            raise InputError(f"y holds continuous values such as {fractions[0]}. Give classes.")
        return cls(checked_features(X), codes, list(as_labels(labels, "y")), weights)

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        return self.features.nbytes

    def moments(self, projection: Projection, diagonal: bool, span: slice = slice(None)) -> ByClass:
        """Rows of weight 0 count as absent, and so does a class that has no others."""
        if not diagonal:
            check_size(len(self.labels), projection.width)
        rows = np.arange(len(self))[span]
        rows = rows if self.weights is None else rows[self.weights[span] > 0]
        rows = rows[np.argsort(self.codes[rows].astype(np.uint16), kind="stable")]
        ends = np.bincount(self.codes[rows], minlength=len(self.labels)).cumsum()
        with np.errstate(over="ignore", invalid="ignore"):  # the solver reports overflow
            return {
                label: projection.moments(self.features, part, self.weights, diagonal=diagonal)
                for label, part in zip(self.labels, np.split(rows, ends[:-1]), strict=False)
                if len(part)
            }

    def hits(self, predict: Callable[[Array], Array], classes: list[Label]) -> Floats:
        """The weight of the rows whose place in `classes` is predicted, and that of all rows."""
        if self.labels and isinstance(self.labels[0], str) != isinstance(classes[0], str):
            raise InputError(
                f"y holds {listing(self.labels)}, and the classes are {listing(classes)}. Give "
                "labels of the same type."
            )
        places = np.array(
            [classes.index(known) if known in classes else -1 for known in self.labels]
        )
        weights = np.ones(len(self)) if self.weights is None else self.weights
        right = predict(self.features) == places[self.codes]
        return np.array([weights[right].sum(), weights.sum()])


def check_size(n_classes: int, width: int) -> None:
    check_class_count(n_classes)
    if n_classes * width**2 > MAX_MOMENT_CELLS:
        raise LimitError(
            f"{n_classes:,} classes of {width:,} features need {n_classes * width**2:,} moments, "
            f"and the limit is {MAX_MOMENT_CELLS:,}. Use fewer hidden units (n_hidden=)."
        )


def merge_classes(parts: list[ByClass]) -> ByClass:
    labels = dict.fromkeys(label for part in parts for label in part)
    return {label: total(part[label] for part in parts if label in part) for label in labels}


class Features:
    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        table, target = feature_table(X, y), as_column(y, "y")
        weights = None if sample_weight is None else as_column(sample_weight, "sample_weight")
        self.n_features = table.n_columns
        self._data: Batch | Shards
        if any(map(is_lazy, (table.data, target, weights))):
            columns = {"X": table.data, "y": target, "sample_weight": weights}
            self._data = Shards.of_dask(Batch.of, self.n_features, **columns)
        else:
            self._data = Batch.of(table.data, target, weights)

    def moments(self, projection: Projection, *, diagonal: bool = False) -> ByClass:
        """One pass: a summary of each shard, and a tree of merges."""
        data = self._data
        with blas_on_one_thread():
            if isinstance(data, Shards):
                found: ByClass = data.aggregate(
                    "moments", Batch.moments, merge_classes, projection, diagonal
                ).unwrap()
            else:
                # Each span holds moments of its own, so large ones get fewer spans.
                most = MAX_MOMENT_CELLS // max(len(data.labels) * projection.width**2, 1)
                n_spans = max(min(_N_SPANS, len(data) // _SPAN_ROWS, most), 1)
                cuts = [len(data) * at // n_spans for at in range(n_spans + 1)]
                summarise = partial(data.moments, projection, diagonal)
                found = merge_classes(map_in_threads(summarise, starmap(slice, pairwise(cuts))))
        if not found:
            raise InputError(
                "there are no rows to fit: X is empty, or every sample weight is zero."
            )
        return found

    def standardising(self) -> Projection:
        classes = self.moments(Projection.identity(self.n_features), diagonal=True).values()
        spread = total(classes)
        check_finite(spread.scatter)
        varies = np.ptp([part.mean for part in classes], axis=0) > 0
        lost = np.minimum(spread.scatter, spread.covariance) < np.finfo(np.float64).tiny
        if (columns := np.flatnonzero(varies & lost)).size:
            raise InputError(
                f"the squares of column {columns[0]} of X underflow. Multiply it, or the sample "
                "weights, by a constant."
            )
        return Projection.standardising(spread)

    def accuracy(self, predict: Callable[[Array], Array], classes: list[Label]) -> float:
        data = self._data
        if isinstance(data, Shards):
            right, size = data.aggregate("hits", Batch.hits, add_arrays, predict, classes).unwrap()
        else:
            right, size = data.hits(predict, classes)
        if not size:
            raise InputError("there are no rows to score: X is empty, or every weight is zero.")
        return float(right / size)


def feature_table(X: Any, y: Any = None) -> ScoreColumns:
    table = as_table(X, "X", rows_like=y)
    if table.data.ndim != 2 or not table.n_columns:
        raise InputError("X must have a row for each sample, and a column for each feature.")
    return table


def pair_matrix(X: Any, y: Any, *, sample_weight: Any = None) -> Floats:
    """The mean of (x⁺ − x⁻)(x⁺ − x⁻)ᵀ over all pairs of a positive and a negative row.

    It takes one pass, in memory or over Dask collections, and no loop over pairs.

    Parameters
    ----------
    X : array-like of shape (N, D)
        The features.
    y : array-like of shape (N,)
        Two classes. Which is the positive one does not matter.
    sample_weight : array-like of shape (N,), optional
        How many times each row counts.

    Returns
    -------
    ndarray of shape (D, D)
        The mean over pairs.

    See Also
    --------
    ClosedFormClassifier : Solves with it.

    References
    ----------
    Toh and Tan, "Exploiting the relationships among several binary classifiers via data
    transformation", Pattern Recognition 47, 2014.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.pair_matrix([[0.0], [1.0], [3.0]], [0, 0, 1])
    array([[6.5]])
    """
    _, (X, y, sample_weight) = align(X=X, y=y, sample_weight=sample_weight)
    features = Features(X, y, sample_weight)
    classes = features.moments(Projection.identity(features.n_features))
    if len(classes) != 2:
        raise InputError(f"pairs need two classes, and y has {len(classes):,}: {listing(classes)}.")
    first, second = classes.values()
    gap = first.mean - second.mean
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = first.covariance + second.covariance + np.outer(gap, gap)
    check_finite(matrix)
    return matrix
