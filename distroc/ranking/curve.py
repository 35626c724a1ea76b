"""The exact ROC, precision-recall and DET curves of two classes, with scikit-learn's arguments."""

from typing import Any, NamedTuple

import numpy as np

from distroc.data.alignment import align
from distroc.data.containers import as_column, as_table
from distroc.data.labels import Label, Labels
from distroc.errors import InputError, listing, warn
from distroc.kernels.arrays import Bools, Floats
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import warn_undefined
from distroc.ranking.sorting import Steps
from distroc.ranking.validation import (
    NO_WEIGHT,
    RankingInput,
    label_columns,
    rows_of_label,
    sorted_classes,
)


def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """Compute the ROC curve, as scikit-learn gives it.

    Dask input is ranked on the workers. The result is in memory, and grows with the number of
    distinct scores.

    Parameters
    ----------
    y_true, y_score : array-like of shape (N,)
        The true classes, and the score of the positive one.
    pos_label : label, optional
        The positive class. It is needed unless the classes are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (N,), optional
        How many times each row counts.
    drop_intermediate : bool
        Leave out thresholds between equal steps, which do not change the curve.

    Returns
    -------
    fpr, tpr, thresholds : arrays
        The rates when `y_score >= threshold` is called positive. The first point calls none.

    See Also
    --------
    roc_auc_score : The area under it.
    plot.roc_curve : Draw it.

    References
    ----------
    Fawcett, "An introduction to ROC analysis", Pattern Recognition Letters 27, 2006.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])[:2]
    (array([0. , 0. , 0.5, 0.5, 1. ]), array([0. , 0.5, 0.5, 1. , 1. ]))
    """
    negatives, positives, thresholds, _ = _count(y_true, y_score, pos_label, sample_weight)
    kept = np.ones(len(thresholds), dtype=bool)
    if drop_intermediate:
        kept[1:-1] = (np.diff(negatives, 2) != 0) | (np.diff(positives, 2) != 0)
    fpr = _rates(negatives[kept], "negative")
    tpr = _rates(positives[kept], "positive")
    return fpr, tpr, np.append(np.inf, thresholds[kept])


def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """Compute the precision and the recall at each threshold, as scikit-learn gives them.

    Dask input is ranked on the workers. The result is in memory, and grows with the number of
    distinct scores.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `roc_curve`.
    drop_intermediate : bool
        Keep only the first and the last threshold of each recall.

    Returns
    -------
    precision, recall : arrays of shape (T + 1,)
        Their values when `y_score >= threshold` is called positive. The last point calls none, and
        has the precision 1.
    thresholds : array of shape (T,)
        The distinct scores, rising.

    See Also
    --------
    average_precision_score : One number for the curve.
    roc_curve : The rates of both classes.

    References
    ----------
    Davis and Goadrich, "The relationship between precision-recall and ROC curves", ICML, 2006.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.precision_recall_curve([0, 1, 0, 1], [0.2, 0.2, 0.7, 0.9])[:2]
    (array([0.5, 0.5, 1. , 1. ]), array([1. , 0.5, 0.5, 0. ]))
    """
    negatives, positives, thresholds, _ = _count(y_true, y_score, pos_label, sample_weight)
    if not len(thresholds):
        raise InputError(NO_WEIGHT)
    precision = positives / (positives + negatives)
    if positives[-1] > 0:
        recall = positives / positives[-1]
    else:
        warn_undefined("y_true has no positive rows, so the recall is 1 at every threshold.")
        recall = np.ones(len(positives))
    kept = _ends_of_runs(positives) if drop_intermediate else slice(None)
    precision = np.append(precision[kept][::-1], 1)
    recall = np.append(recall[kept][::-1], 0)
    return precision, recall, thresholds[kept][::-1]


def det_curve(
    y_true: Any,
    y_score: Any,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """Compute the detection error tradeoff (DET) curve, as scikit-learn gives it.

    Dask input is ranked on the workers. The result is in memory, and grows with the number of
    distinct scores.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `roc_curve`. There must be exactly two classes.
    drop_intermediate : bool
        Keep only the first and the last threshold of each false negative rate.

    Returns
    -------
    fpr, fnr, thresholds : arrays
        The rates of false positives and false negatives when `y_score >= threshold` is called
        positive. The thresholds rise, from the last that misses no positive to the first that
        passes no negative, which may be infinite.

    See Also
    --------
    roc_curve : The same rates, with 1 - fnr.

    References
    ----------
    Martin, Doddington, Kamm, Ordowski and Przybocki, "The DET curve in assessment of detection task
    performance", Eurospeech, 1997.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.det_curve([0, 1, 0, 1], [0.1, 0.2, 0.7, 0.9])
    (array([0.5, 0.5, 0. ]), array([0. , 0.5, 0.5]), array([0.2, 0.7, 0.9]))
    """
    negatives, positives, thresholds, classes = _count(y_true, y_score, pos_label, sample_weight)
    if len(classes) > 2:
        raise InputError(
            f"y_true has the classes {listing(classes)}, and a DET curve is for two. For one "
            "against the rest, give y_true == that class."
        )
    if not (negatives.any() and positives.any()):
        raise InputError("a DET curve needs rows of both classes in y_true, with weights above 0.")
    negatives = np.append(0, negatives)
    positives = np.append(0, positives)
    thresholds = np.append(np.inf, thresholds)
    if drop_intermediate:
        kept = _ends_of_runs(positives)
        negatives = negatives[kept]
        positives = positives[kept]
        thresholds = thresholds[kept]
    last_without_false_positives = negatives.searchsorted(0, side="right") - 1
    first_without_misses = positives.searchsorted(positives[-1])
    span = slice(last_without_false_positives, first_without_misses + 1)
    fpr = negatives[span] / negatives[-1]
    fnr = (positives[-1] - positives[span]) / positives[-1]
    return fpr[::-1], fnr[::-1], thresholds[span][::-1]


class _Counts(NamedTuple):
    """The weight of each side at or above each of the falling thresholds."""

    negatives: Floats
    positives: Floats
    thresholds: Floats
    classes: Labels  # all that y_true has


def _count(y_true: Any, y_score: Any, pos_label: Label | None, sample_weight: Any) -> _Counts:
    _, (y_true, y_score, sample_weight) = align(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    target = as_column(y_true, "y_true")
    table = as_table(y_score, rows_like=y_true)
    if table.n_columns != 1:
        raise InputError(f"y_score has {table.n_columns} columns. Give the positive class's alone.")
    classes, codes = sorted_classes(target)
    rows = rows_of_label(RankingInput(target, table, sample_weight), classes, codes, pos_label)
    (ranges,) = Ranking(rows, label_columns).summarise(Steps.of)
    return _Counts(*Steps.concatenate(ranges).counts_from_top(), classes)


def _ends_of_runs(counts: Floats) -> Bools:
    """Mark the first and the last of each run of equal counts."""
    is_end = np.ones(len(counts), dtype=bool)
    is_end[1:-1] = counts[:-2] != counts[2:]
    return is_end


def _rates(counts: Floats, side: str) -> Floats:
    counts = np.append(0, counts)
    if counts[-1] > 0:
        return np.asarray(counts / counts[-1])
    warn(f"y_true has no {side} rows, so their rate is NaN.")
    return np.full(len(counts), np.nan)
