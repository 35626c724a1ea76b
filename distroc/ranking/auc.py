"""`roc_auc_score`: the exact area under the ROC curve, with scikit-learn's arguments."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from distroc.data.labels import Label
from distroc.errors import InputError, check_choice, listing
from distroc.ranking import validation
from distroc.ranking.areas import areas, count_wins, mean_over_labels
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import (
    mean_over_classes,
    mean_over_pairs,
    warn_of_left_out,
    warn_undefined,
)
from distroc.ranking.problem import Problem, Request
from distroc.ranking.row_areas import mean_over_rows
from distroc.ranking.slice_areas import AgainstRest, MeanOverPairs
from distroc.ranking.slice_sort import SliceStatistic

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
    by: Any = None,
    dim: str | Iterable[str] | None = None,
    missing: str = "raise",
) -> Any:
    """Compute the exact area under the ROC curve, with scikit-learn's signature and answers.

    Columns are ranked as they are, whatever their scale. Dask input may be larger than memory.
    DataArrays are aligned by their coordinates. Two of two dimensions are multilabel input, as
    their `.values` are. With more dimensions, those that they share are flattened.

    With `by` or `dim`, each slice of the rows gets its own AUC. The classes are those of all the
    rows. A slice with one class, or with no rows, is NaN, and gives no warning.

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
    by : array-like of shape (N,), frame or mapping of names to columns, optional
        Keys such as the user or the day. Each becomes a dimension of the result, with its sorted
        values as coordinates. For xarray input, it may also name coordinates of `y_true`.
    dim : str or sequence of str, optional
        For xarray input: the dimensions along which the rows of one slice lie. The result keeps
        the other dimensions of `y_true`. The classes lie along the one dimension that only
        `y_score` has, and weights are broadcast.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, their weight or a key. They are dropped
        without a warning.

    Returns
    -------
    float, ndarray or xarray.DataArray
        The AUC; with `average=None`, one for each class. With `by` or `dim` it is a DataArray,
        which is lazy if the input is, and `average=None` adds the dimension `label`.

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
    >>> user = ["ann", "ann", "bob", "bob"]
    >>> auc = dr.roc_auc_score([1, 0, 0, 1], [0.4, 0.1, 0.4, 0.4], by={"user": user})
    >>> auc.to_series().to_dict()
    {'ann': 1.0, 'bob': 0.5}
    """
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if max_fpr is not None and not (isinstance(max_fpr, Real) and 0 < max_fpr <= 1):
        raise InputError(f"max_fpr={max_fpr!r} must be above 0, and at most 1.")
    max_fpr = None if max_fpr == 1 else max_fpr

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

    n_columns = request.given.table.n_columns
    if request.is_multilabel:
        problem = request.multilabel_problem(average)
    elif n_columns == 1 or (n_columns == 2 and multi_class == "raise"):
        problem = Problem("binary", validation.positive_class_rows(request.given, labels))
    else:
        _check_multiclass_options(n_columns, multi_class, average, max_fpr)
        classes, rows = validation.multiclass_rows(request.given, labels)
        problem = Problem(multi_class, rows, classes, average)
    if request.is_sliced:
        return request.of_each_slice(problem, _statistic(problem, max_fpr), "auc")
    return _of_all_rows(problem, max_fpr)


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


def _statistic(problem: Problem, max_fpr: float | None) -> SliceStatistic:
    if problem.kind == "ovo":
        return MeanOverPairs(weighted=problem.average == "weighted")
    return AgainstRest(problem.average, problem.n_columns, problem.is_multiclass, max_fpr)


def _of_all_rows(problem: Problem, max_fpr: float | None) -> Any:
    """Return a number, or an array if there is no average. Warn of each AUC that is NaN."""
    ranking = Ranking(problem.rows, problem.extract)
    if problem.average == "samples":
        means = mean_over_rows(problem.rows, 1, _statistic(problem, max_fpr).of_slices)
        auc = float(np.asarray(means)[0, 0])
        reason = "the mean over samples is NaN, because some row does not have both a 0 and a 1."
    elif problem.kind == "binary" or problem.average == "micro":
        auc = float(areas(ranking, max_fpr)[0][0])
        reason = ONE_CLASS
    elif problem.is_multiclass:
        return _multiclass(problem, ranking)
    else:
        return _multilabel(problem, ranking, max_fpr)
    if np.isnan(auc):
        warn_undefined(reason)
    return auc


def _multiclass(problem: Problem, ranking: Ranking) -> Any:
    wins = count_wins(ranking)
    sizes = wins[0].totals.astype(np.float64)
    warn_of_left_out(problem.labels, sizes)
    weighted = problem.average == "weighted"
    if problem.kind == "ovo":
        matrix = np.array([column.against_each() for column in wins])
        return mean_over_pairs(matrix, sizes, weighted=weighted)
    aucs = np.array([column.against_rest() for column in wins])
    return aucs if problem.average is None else mean_over_classes(aucs, sizes, weighted=weighted)


def _multilabel(problem: Problem, ranking: Ranking, max_fpr: float | None) -> Any:
    aucs, sizes = areas(ranking, max_fpr)
    undefined = [problem.labels[column] for column in np.flatnonzero(np.isnan(aucs))]
    if undefined:
        warn_undefined(
            f"the AUC of y_true's column(s) {listing(undefined)} is NaN, since each has one class."
        )
    if problem.average is None:
        return aucs
    weights = sizes if problem.average == "weighted" else np.ones_like(sizes)
    return float(mean_over_labels(aucs, weights))
