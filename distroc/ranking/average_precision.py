"""`average_precision_score`: the exact average precision, with scikit-learn's arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from distroc.data.labels import Label
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Floats
from distroc.ranking import validation
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import warn_undefined
from distroc.ranking.precision import (
    AveragePrecision,
    average_precisions,
    sums_of_ranking,
    sums_of_slices,
)
from distroc.ranking.problem import Problem, Request
from distroc.ranking.row_areas import mean_over_rows
from distroc.ranking.sorting import SlicedColumn


def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    pos_label: Label = 1,
    sample_weight: Any = None,
    labels: Iterable[Label] | None = None,
    by: Any = None,
    dim: str | Iterable[str] | None = None,
    missing: str = "raise",
) -> Any:
    """Compute the exact average precision, with scikit-learn's signature and answers.

    It is the mean, over the positive rows, of the precision of `y_score >= that row's score`.
    Nothing is interpolated. Without positive rows it is 0, with a warning. Dask input may be
    larger than memory.

    With `by` or `dim`, each slice of the rows gets its own value. A slice with one class, or with
    no rows, is NaN, and gives no warning.

    Parameters
    ----------
    y_true : array-like of shape (N,) or (N, L)
        The true classes, or a 0/1 column for each of L labels.
    y_score : array-like of shape (N,) or (N, C)
        The score of `pos_label`, or a column for each label or each of three or more classes.
        Named columns are matched by name.
    average : {"macro", "weighted", "micro", "samples"} or None
        How to average over classes or labels. `None` gives an array, in column order.
    pos_label : label
        The positive one of two classes.
    sample_weight : array-like of shape (N,), optional
        How many times each row counts.
    labels : sequence, optional
        For three or more classes: the classes of the columns, in any order.
    by, dim, missing
        As in `roc_auc_score`. Incomplete rows are dropped without a warning, if at all.

    Returns
    -------
    float, ndarray or xarray.DataArray
        The average precision; with `average=None`, one for each class. With `by` or `dim` it is a
        DataArray, which is lazy if the input is, and `average=None` adds the dimension `label`.

    See Also
    --------
    precision_recall_curve : The curve that it sums up.
    roc_auc_score : The area under the ROC curve.

    References
    ----------
    Manning, Raghavan and Schütze, "Introduction to Information Retrieval", section 8.4, 2008.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.average_precision_score([1, 0, 0, 1], [0.2, 0.3, 0.4, 0.9])
    0.75
    >>> user = ["ann", "ann", "bob", "bob"]
    >>> each = dr.average_precision_score([1, 0, 0, 1], [0.2, 0.3, 0.4, 0.9], by={"user": user})
    >>> each.to_series().to_dict()
    {'ann': 0.5, 'bob': 1.0}
    """
    request = Request.read(
        y_true,
        y_score,
        average=average,
        sample_weight=sample_weight,
        labels=labels,
        by=by,
        dim=dim,
        missing=missing,
    )
    problem = _problem(request, average, pos_label, labels)
    if request.is_sliced:
        statistic = AveragePrecision(problem.average, problem.n_columns, problem.is_multiclass)
        return request.of_each_slice(problem, statistic, "average_precision")
    if problem.average == "samples":
        return _mean_over_samples(problem)
    return _mean_over_columns(problem)


def _problem(
    request: Request, average: str | None, pos_label: Label, labels: Iterable[Label] | None
) -> Problem:
    given = request.given
    n_columns = given.table.n_columns
    if not request.is_multilabel and n_columns < 3:
        classes, codes = validation.sorted_classes(given.target)
        if len(classes) > 2 or n_columns != 1:
            raise InputError(
                f"y_true has the classes {listing(classes)}, and y_score has {n_columns} "
                "column(s). For two classes, give the score of pos_label alone. For more, give a "
                "column for each class."
            )
        return Problem("binary", validation.rows_of_label(given, classes, codes, pos_label))
    if pos_label != 1:
        raise InputError(
            f"pos_label={pos_label!r} is for two classes. With several columns, each class or "
            "label is positive in turn. Leave it out."
        )
    if request.is_multilabel:
        return request.multilabel_problem(average)
    classes, rows = validation.multiclass_rows(given, labels)
    return Problem("ovr", rows, classes, average)


def _mean_over_columns(problem: Problem) -> Any:
    sums = sums_of_ranking(Ranking(problem.rows, problem.extract))
    if not sums.any():
        raise InputError(validation.NO_WEIGHT)
    values = average_precisions(sums)
    n_positives = sums[:, 1]
    if not n_positives.all():
        lacking = [label for label, n in zip(problem.labels, n_positives, strict=False) if n == 0]
        which = f" for {listing(lacking)}" if len(values) > 1 else ""
        warn_undefined(f"y_true has no positive rows{which}, so that average precision is 0.")
    if problem.average is None:
        return values
    if problem.average == "weighted" and n_positives.any():
        return float(np.average(values, weights=n_positives))
    return float(values.mean())


def _mean_over_samples(problem: Problem) -> float:
    mean, share_lacking = np.asarray(mean_over_rows(problem.rows, 1, _of_each_row))[0]
    if np.isnan(mean):
        raise InputError(validation.NO_WEIGHT)
    if share_lacking > 0:
        warn_undefined("some rows of y_true have no 1, so their average precision is 0.")
    return float(mean)


def _of_each_row(cells: SlicedColumn) -> Floats:
    """Return each row's average precision, and whether it lacks positives."""
    sums = sums_of_slices(cells)
    return np.column_stack([average_precisions(sums), sums[:, 1] == 0])
