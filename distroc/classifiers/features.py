"""Labelled features, in memory or in Dask collections, and their moments class by class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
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
    """Return the features as finite floats of shape (N, D). An array of floats is not copied."""
    is_floats = isinstance(X, np.ndarray) and X.dtype.kind == "f" and not np.ma.isMaskedArray(X)
    values = X if is_floats else to_floats(X, "X")
    # The extremes show any NaN or infinity, and need no mask as large as the features.
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        value = values[row, column]
        name = X.columns[column] if hasattr(X, "columns") else int(column)
        raise RowError(
            int(row),
            f"has {'NaN' if np.isnan(value) else value} in column {name!r} of X. Impute it, or "
            "leave the row out.",
            argument="X",
        )
    return values


@dataclass(frozen=True)
class Batch:
    """Checked rows in memory."""

    features: Array  # (N, D)
    codes: Ints  # (N,): the index of each row's class in `labels`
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
        for label in labels:
            if isinstance(label, float) and label % 1:
                raise InputError(f"y holds continuous values such as {label}. Give classes.")
        return cls(checked_features(X), codes, list(as_labels(labels, "y")), weights)

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        return self.features.nbytes

    def moments(self, projection: Projection, diagonal: bool, span: slice = slice(None)) -> ByClass:
        """Return each class's moments, in a span of the rows. Rows of weight 0 are left out."""
        if not diagonal:
            check_size(len(self.labels), projection.width)
        rows = np.arange(len(self))[span]
        if self.weights is not None:
            rows = rows[self.weights[span] > 0]
        rows = rows[np.argsort(self.codes[rows].astype(np.uint16), kind="stable")]  # a radix sort
        ends = np.bincount(self.codes[rows], minlength=len(self.labels)).cumsum()

        by_class = {}
        for label, members in zip(self.labels, np.split(rows, ends[:-1]), strict=False):
            if len(members):
                with np.errstate(over="ignore", invalid="ignore"):  # the solver reports overflow
                    by_class[label] = projection.moments(
                        self.features, members, self.weights, diagonal=diagonal
                    )
        return by_class

    def moments_in_threads(self, projection: Projection, diagonal: bool) -> ByClass:
        """Return each class's moments, from spans of the rows that are summed side by side."""
        # Each span holds moments of its own, so large ones get fewer spans.
        n_affordable = MAX_MOMENT_CELLS // max(len(self.labels) * projection.width**2, 1)
        n_spans = max(min(_N_SPANS, len(self) // _SPAN_ROWS, n_affordable), 1)
        cuts = [len(self) * index // n_spans for index in range(n_spans + 1)]
        spans = [slice(start, stop) for start, stop in pairwise(cuts)]
        return merge_classes(map_in_threads(partial(self.moments, projection, diagonal), spans))

    def hits(self, predict: Callable[[Array], Array], classes: list[Label]) -> Floats:
        """Return the weight of the rightly predicted rows, and that of all rows.

        `predict` gives indices into `classes`.
        """
        if self.labels and isinstance(self.labels[0], str) != isinstance(classes[0], str):
            raise InputError(
                f"y holds {listing(self.labels)}, and the classes are {listing(classes)}. Give "
                "labels of the same type."
            )
        index_of = {label: index for index, label in enumerate(classes)}
        truth = np.array([index_of.get(label, -1) for label in self.labels])[self.codes]
        weights = np.ones(len(self)) if self.weights is None else self.weights
        is_right = predict(self.features) == truth
        return np.array([weights[is_right].sum(), weights.sum()])


def check_size(n_classes: int, width: int) -> None:
    """Refuse a fit whose moments would take too much memory."""
    check_class_count(n_classes)
    if n_classes * width**2 > MAX_MOMENT_CELLS:
        raise LimitError(
            f"{n_classes:,} classes of {width:,} features need {n_classes * width**2:,} moments, "
            f"and the limit is {MAX_MOMENT_CELLS:,}. Use fewer hidden units (n_hidden=)."
        )


def merge_classes(parts: list[ByClass]) -> ByClass:
    """Add up the moments of several sets of rows, class by class."""
    merged: ByClass = {}
    for part in parts:
        for label, moments in part.items():
            merged[label] = merged[label] + moments if label in merged else moments
    return merged


class Features:
    """Labelled features, which are one batch in memory or the shards of Dask collections."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        table = feature_table(X, y)
        target = as_column(y, "y")
        weights = None if sample_weight is None else as_column(sample_weight, "sample_weight")
        self.n_features = table.n_columns
        self._data: Batch | Shards
        if any(map(is_lazy, (table.data, target, weights))):
            columns = {"X": table.data, "y": target, "sample_weight": weights}
            self._data = Shards.of_dask(Batch.of, self.n_features, **columns)
        else:
            self._data = Batch.of(table.data, target, weights)

    def moments(self, projection: Projection, *, diagonal: bool = False) -> ByClass:
        """Return the moments of each class's projected features, in one pass."""
        data = self._data
        by_class: ByClass
        with blas_on_one_thread():
            if isinstance(data, Shards):
                result = data.aggregate(
                    "moments", Batch.moments, merge_classes, projection, diagonal
                )
                by_class = result.unwrap()
            else:
                by_class = data.moments_in_threads(projection, diagonal)
        if not by_class:
            raise InputError(
                "there are no rows to fit: X is empty, or every sample weight is zero."
            )
        return by_class

    def standardising(self) -> Projection:
        """Return the projection that standardises the features, in one pass."""
        by_class = self.moments(Projection.identity(self.n_features), diagonal=True).values()
        overall = total(by_class)
        check_finite(overall.scatter)
        varies = np.ptp([moments.mean for moments in by_class], axis=0) > 0
        seems_constant = np.minimum(overall.scatter, overall.covariance) < np.finfo(np.float64).tiny
        underflowed = np.flatnonzero(varies & seems_constant)
        if underflowed.size:
            raise InputError(
                f"the squares of column {underflowed[0]} of X underflow. Multiply it, or the "
                "sample weights, by a constant."
            )
        return Projection.standardising(overall)

    def accuracy(self, predict: Callable[[Array], Array], classes: list[Label]) -> float:
        """Return the accuracy of a function that gives indices into `classes`."""
        data = self._data
        if isinstance(data, Shards):
            right, size = data.aggregate("hits", Batch.hits, add_arrays, predict, classes).unwrap()
        else:
            right, size = data.hits(predict, classes)
        if not size:
            raise InputError("there are no rows to score: X is empty, or every weight is zero.")
        return float(right / size)


def feature_table(X: Any, y: Any = None) -> ScoreColumns:
    """Open features in any container, and refuse those that have no columns."""
    table = as_table(X, "X", rows_like=y)
    if table.data.ndim != 2 or not table.n_columns:
        raise InputError("X must have a row for each sample, and a column for each feature.")
    return table


def pair_matrix(X: Any, y: Any, *, sample_weight: Any = None) -> Floats:
    """Average (x⁺ − x⁻)(x⁺ − x⁻)ᵀ over all pairs of a positive and a negative row.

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
