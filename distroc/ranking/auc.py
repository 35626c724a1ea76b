"""`roc_auc_score`: the exact area under the ROC curve, with scikit-learn's arguments."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from distroc.data.alignment import align_multilabel
from distroc.data.columns import select_columns
from distroc.data.containers import ScoreColumns, as_table
from distroc.data.labels import Label
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.errors import InputError, check_choice, listing
from distroc.kernels.arrays import Floats
from distroc.ranking import validation
from distroc.ranking.areas import areas, count_wins, standardised
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import (
    mean_over_classes,
    mean_over_pairs,
    warn_of_left_out,
    warn_undefined,
)
from distroc.ranking.sorting import Column, Steps
from distroc.ranking.validation import RankingInput

ONE_CLASS = (
    "the AUC is NaN, because y_true has only one class. It needs rows of both, with any weights "
    "above 0."
)


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Iterable[Label] | None = None,
) -> Any:
    """Compute the exact area under the ROC curve, with scikit-learn's signature and answers.

    Columns are ranked as they are, whatever their scale. Dask input may be larger than memory.
    DataArrays are aligned by their coordinates. Two of two dimensions are multilabel input, as
    their `.values` are. With more dimensions, those that they share are flattened.

    Parameters
    ----------
    y_true : array-like of shape (N,) or (N, L)
        The true classes, or a 0/1 column for each of L labels.
    y_score : array-like of shape (N,) or (N, C)
        The score of the greater of two labels, or a column for each class or label. Named
        columns are matched by name, so `fraud_prob` alone scores `fraud`.
    average : {"macro", "weighted", "micro", "samples"} or None
        How to average over classes or labels. `None` gives an array, in column order.
    sample_weight : array-like of shape (N,), optional
        How many times each row counts.
    max_fpr : float, optional
        For two classes or for labels: the standardised area up to this false positive rate.
    multi_class : {"raise", "ovr", "ovo"}
        For more than two classes: each against the rest, or the mean over pairs.
    labels : sequence, optional
        The classes of the columns, in any order.

    Returns
    -------
    float or ndarray
        The AUC; with `average=None`, one for each class.

    See Also
    --------
    auc_interval : With an interval.
    pairwise_auc : For each pair of classes.

    References
    ----------
    Fawcett, "An introduction to ROC analysis", Pattern Recognition Letters 27, 2006.

    Hand and Till, "A simple generalisation of the area under the ROC curve for multiple class
    classification problems", Machine Learning 45, 2001.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.roc_auc_score([1, 0, 0, 1], [0.4, 0.1, 0.4, 0.9])
    0.875
    """
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if average is not None:
        check_choice("average", average, ("macro", "weighted", "micro", "samples"))
    if max_fpr is not None and not (isinstance(max_fpr, Real) and 0 < max_fpr <= 1):
        raise InputError(f"max_fpr={max_fpr!r} must be above 0, and at most 1.")
    max_fpr = None if max_fpr == 1 else max_fpr

    y_true, y_score, sample_weight = align_multilabel(y_true, y_score, sample_weight)
    truth = as_table(y_true, "y_true")
    table = as_table(y_score, rows_like=y_true)
    if truth.n_columns > 1:
        return _multilabel(truth, table, sample_weight, average, max_fpr)
    given = RankingInput(truth.column(), table, sample_weight)
    if table.n_columns == 1 or (table.n_columns == 2 and multi_class == "raise"):
        rows = validation.positive_class_rows(given, labels)
        return _one_area(Ranking(rows, validation.label_columns), max_fpr)
    _check_multiclass_options(table.n_columns, multi_class, average, max_fpr)
    return _multiclass(given, labels, multi_class, average)


def _check_multiclass_options(
    n_columns: int, multi_class: str, average: str | None, max_fpr: float | None
) -> None:
    if n_columns == 0:
        raise InputError("y_score has no columns. Give a score, or one for each class.")
    if multi_class == "raise":
        raise InputError(
            f"y_score has {n_columns} columns. Choose multi_class='ovr' for each class "
            "against the rest, or 'ovo' for the mean over pairs."
        )
    if max_fpr is not None:
        raise InputError("max_fpr is for two classes or for 0/1 columns. Leave it out.")
    if average == "samples" or (multi_class == "ovo" and average not in ("macro", "weighted")):
        raise InputError(
            f"average={average!r} does not go with multi_class={multi_class!r}. Use 'macro' or "
            "'weighted', or pairwise_auc for every pair."
        )


def _multiclass(
    given: RankingInput, labels: Iterable[Label] | None, multi_class: str, average: str | None
) -> Any:
    classes, rows = validation.multiclass_rows(given, labels)
    if average == "micro":
        return _one_area(Ranking(rows, validation.pooled_column), None)
    wins = count_wins(Ranking(rows, validation.class_columns))
    sizes = wins[0].totals.astype(np.float64)
    warn_of_left_out(classes, sizes)
    if multi_class == "ovo":
        matrix = np.array([column.against_each() for column in wins])
        return mean_over_pairs(matrix, sizes, weighted=average == "weighted")
    aucs = np.array([column.against_rest() for column in wins])
    if average is None:
        return aucs
    return mean_over_classes(aucs, sizes, weighted=average == "weighted")


def _one_area(ranking: Ranking, max_fpr: float | None) -> float:
    auc = float(areas(ranking, max_fpr)[0][0])
    if np.isnan(auc):
        warn_undefined(ONE_CLASS)
    return auc


def _multilabel(
    truth: ScoreColumns,
    table: ScoreColumns,
    sample_weight: Any,
    average: str | None,
    max_fpr: float | None,
) -> Any:
    if truth.n_columns != table.n_columns:
        raise InputError(
            f"y_true has {truth.n_columns} columns and y_score has {table.n_columns}. Give a "
            "score for each label."
        )
    if truth.names and table.names:
        columns = select_columns(table.names, tuple(truth.names), by_position=True)
        table = table if columns is None else table.take(columns)
    rows = RankingInput(truth.data, table, sample_weight).to_rows(validation.indicators)
    if average == "micro":
        return _one_area(Ranking(rows, validation.pooled_column), max_fpr)
    if average == "samples":
        return _mean_over_samples(rows, max_fpr)

    aucs, sizes = areas(Ranking(rows, validation.label_columns), max_fpr)
    undefined = np.flatnonzero(np.isnan(aucs)).tolist()
    if undefined:
        names = [truth.names[column] for column in undefined] if truth.names else undefined
        warn_undefined(
            f"the AUC of y_true's column(s) {listing(names)} is NaN, since each has one class."
        )
    if average == "weighted" and sizes.any():
        return float(np.average(aucs[sizes > 0], weights=sizes[sizes > 0]))
    return aucs if average is None else float(aucs.mean())


def _mean_over_samples(rows: Rows | Shards, max_fpr: float | None) -> float:
    if isinstance(rows, Rows):
        total, weight = _sum_row_areas(rows, max_fpr)
    else:
        total, weight = rows.aggregate("samples", _sum_row_areas, add_arrays, max_fpr).unwrap()
    if np.isnan(total) or not weight:
        warn_undefined(
            "the mean over samples is NaN, because some row does not have both a 0 and a 1."
        )
        return np.nan
    return float(total / weight)


def _sum_row_areas(rows: Rows, max_fpr: float | None) -> Floats:
    """Return the weighted sum of the AUCs within each row, and the sum of the weights."""
    from scipy.stats import rankdata

    rows = rows if rows.weights is None else rows[rows.weights > 0]
    positives = rows.codes.sum(axis=1, dtype=np.float64)
    negatives = rows.codes.shape[1] - positives
    pairs = np.where(positives * negatives > 0, positives * negatives, np.nan)
    if max_fpr is None:
        rank_sums = (rankdata(rows.values, axis=1) * rows.codes).sum(axis=1)
        aucs = (rank_sums - positives * (positives + 1) / 2) / pairs
    else:
        partial_areas = [
            Steps.of(Column(values, codes, None)).area_up_to(max_fpr * n)
            for values, codes, n in zip(rows.values, rows.codes, negatives, strict=True)
        ]
        aucs = standardised(partial_areas / pairs, max_fpr)
    weights = rows.frequencies
    return np.array([(aucs * weights).sum(), weights.sum()])
