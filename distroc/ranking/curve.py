"""`roc_curve`: the exact ROC curve of two classes, with scikit-learn's arguments."""

from typing import Any

import numpy as np

from distroc.data.alignment import align
from distroc.data.containers import as_column, as_table
from distroc.data.labels import Label, LabelIndex
from distroc.errors import InputError, listing, warn
from distroc.kernels.arrays import Floats
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.sorting import Steps
from distroc.ranking.validation import RankingInput, binary_rows, label_columns, sorted_classes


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
    _, (y_true, y_score, sample_weight) = align(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    target = as_column(y_true, "y_true")
    table = as_table(y_score, rows_like=y_true)
    if table.n_columns != 1:
        raise InputError(f"y_score has {table.n_columns} columns. Give the positive class's alone.")
    classes, codes = sorted_classes(target)
    if pos_label is None and not (set(classes) <= {0, 1} or set(classes) <= {-1, 1}):
        raise InputError(f"y_true has the classes {listing(classes)}. Name one as pos_label=.")
    if pos_label is not None and len(classes) > 1:
        pos_label = classes[LabelIndex(classes).require(pos_label, "pos_label")]
    positive = 1 if pos_label is None else pos_label
    rows = binary_rows(RankingInput(target, table, sample_weight), classes, codes, positive)

    (ranges,) = Ranking(rows, label_columns).summarise(Steps.of)
    negatives, positives, thresholds = Steps.concatenate(ranges).counts_from_top()
    kept = np.ones(len(thresholds), dtype=bool)
    if drop_intermediate:
        kept[1:-1] = (np.diff(negatives, 2) != 0) | (np.diff(positives, 2) != 0)
    fpr = _rates(negatives[kept], "negative")
    tpr = _rates(positives[kept], "positive")
    return fpr, tpr, np.append(np.inf, thresholds[kept])


def _rates(counts: Floats, side: str) -> Floats:
    counts = np.append(0, counts)
    if counts[-1] > 0:
        return np.asarray(counts / counts[-1])
    warn(f"y_true has no {side} rows, so their rate is NaN.")
    return np.full(len(counts), np.nan)
