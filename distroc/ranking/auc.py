"""`roc_auc_score`: the exact area under the ROC curve, with scikit-learn's arguments."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from distroc.data.alignment import RowLayout, align, align_multilabel
from distroc.data.columns import select_columns
from distroc.data.containers import ScoreColumns, as_table
from distroc.data.dimensions import Dimensions
from distroc.data.labels import Label, Labels, label_array
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.data.slices import Slicer, find_slices
from distroc.errors import InputError, check_choice, listing
from distroc.ranking import validation
from distroc.ranking.areas import areas, count_wins, mean_over_labels
from distroc.ranking.distributed_sort import Extract, Ranking
from distroc.ranking.pairwise import (
    mean_over_classes,
    mean_over_pairs,
    warn_of_left_out,
    warn_undefined,
)
from distroc.ranking.row_areas import mean_over_rows
from distroc.ranking.slice_areas import AgainstRest, MeanOverPairs
from distroc.ranking.slice_sort import SlicedRanking, SliceStatistic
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
        What to do with rows that lack a label, a score, their weight or a key.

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
    check_choice("missing", missing, ("raise", "drop"))
    if average is not None:
        check_choice("average", average, ("macro", "weighted", "micro", "samples"))
    if max_fpr is not None and not (isinstance(max_fpr, Real) and 0 < max_fpr <= 1):
        raise InputError(f"max_fpr={max_fpr!r} must be above 0, and at most 1.")
    max_fpr = None if max_fpr == 1 else max_fpr

    is_sliced = by is not None or dim is not None
    if is_sliced:
        layout, aligned = align(
            y_true=y_true, y_score=y_score, sample_weight=sample_weight, dim=dim
        )
        if dim is None:
            _check_not_tables(layout, y_true, y_score)
        slicer, keys = find_slices(by, layout)
    else:
        aligned = align_multilabel(y_true, y_score, sample_weight)
        slicer = Slicer()
        keys = {}
    y_true, y_score, sample_weight = aligned
    truth = as_table(y_true, "y_true")
    table = as_table(y_score, rows_like=y_true)
    target = truth.data if truth.n_columns > 1 else truth.column()
    if dim is not None and labels is None:
        validation.check_columns_are_classes(target, table)
    given = RankingInput(target, table, sample_weight, "y_score", missing, slicer, keys)

    if truth.n_columns > 1:
        names = tuple(truth.names or range(truth.n_columns))
        problem = _Problem("multilabel", _multilabel_rows(given, truth), names, average, max_fpr)
    elif table.n_columns == 1 or (table.n_columns == 2 and multi_class == "raise"):
        rows = validation.positive_class_rows(given, labels)
        problem = _Problem("binary", rows, (), "macro", max_fpr)
    else:
        _check_multiclass_options(table.n_columns, multi_class, average, max_fpr)
        classes, rows = validation.multiclass_rows(given, labels)
        problem = _Problem(multi_class, rows, classes, average, max_fpr)
    if is_sliced:
        return _of_each_slice(problem, slicer.dimensions, layout)
    return _of_all_rows(problem)


@dataclass(frozen=True)
class _Problem:
    """Checked rows, and which AUC of them is wanted."""

    kind: str  # "binary", "multilabel", "ovr" or "ovo"
    rows: Rows | Shards
    labels: Labels  # of the columns, if there are several
    average: str | None
    max_fpr: float | None

    @property
    def is_multiclass(self) -> bool:
        return self.kind in ("ovr", "ovo")

    @property
    def extract(self) -> Extract:
        if self.average == "micro":
            return validation.pooled_column
        return validation.class_columns if self.is_multiclass else validation.label_columns


def _check_not_tables(layout: RowLayout, y_true: Any, y_score: Any) -> None:
    """Refuse two DataArrays that would be multilabel without `by`, and are flattened with it."""
    if len(layout.sizes) == np.ndim(y_true) == np.ndim(y_score) == 2:
        dims = list(layout.sizes)
        raise InputError(
            f"y_true and y_score both lie along {listing(dims)}, so it is unclear what a row is. "
            f"If each cell is one, add dim={dims}. If they are multilabel, rename the dimension "
            "of the labels to 'label'."
        )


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


def _multilabel_rows(given: RankingInput, truth: ScoreColumns) -> Rows | Shards:
    table = given.table
    if truth.n_columns != table.n_columns:
        raise InputError(
            f"y_true has {truth.n_columns} columns and y_score has {table.n_columns}. Give a "
            "score for each label."
        )
    if truth.names and table.names:
        columns = select_columns(table.names, tuple(truth.names), by_position=True)
        table = table if columns is None else table.take(columns)
    return replace(given, table=table).to_rows(validation.indicators)


def _of_each_slice(problem: _Problem, dimensions: Dimensions, layout: RowLayout) -> Any:
    """Return a DataArray over the dimensions, and over `label` if there is no average."""
    if problem.average == "samples":
        means = mean_over_rows(problem.rows, dimensions.n_slices, problem.max_fpr)
        return dimensions.label(means, "auc")
    coords = {"label": label_array(problem.labels)} if problem.average is None else {}
    dimensions.check_free(coords)
    n_columns = max(len(problem.labels), 1)
    statistic: SliceStatistic
    if problem.kind == "ovo":
        statistic = MeanOverPairs(weighted=problem.average == "weighted")
    else:
        statistic = AgainstRest(problem.average, n_columns, problem.max_fpr, problem.is_multiclass)
    ranking = SlicedRanking(problem.rows, problem.extract, n_columns, dimensions, layout)
    return dimensions.label(ranking.summarise(statistic), "auc", **coords)


def _of_all_rows(problem: _Problem) -> Any:
    """Return a number, or an array if there is no average. Warn of each AUC that is NaN."""
    ranking = Ranking(problem.rows, problem.extract)
    if problem.average == "samples":
        auc = np.asarray(mean_over_rows(problem.rows, 1, problem.max_fpr)).item()
        reason = "the mean over samples is NaN, because some row does not have both a 0 and a 1."
    elif problem.kind == "binary" or problem.average == "micro":
        auc = float(areas(ranking, problem.max_fpr)[0][0])
        reason = ONE_CLASS
    elif problem.is_multiclass:
        return _multiclass(problem, ranking)
    else:
        return _multilabel(problem, ranking)
    if np.isnan(auc):
        warn_undefined(reason)
    return auc


def _multiclass(problem: _Problem, ranking: Ranking) -> Any:
    wins = count_wins(ranking)
    sizes = wins[0].totals.astype(np.float64)
    warn_of_left_out(problem.labels, sizes)
    weighted = problem.average == "weighted"
    if problem.kind == "ovo":
        matrix = np.array([column.against_each() for column in wins])
        return mean_over_pairs(matrix, sizes, weighted=weighted)
    aucs = np.array([column.against_rest() for column in wins])
    return aucs if problem.average is None else mean_over_classes(aucs, sizes, weighted=weighted)


def _multilabel(problem: _Problem, ranking: Ranking) -> Any:
    aucs, sizes = areas(ranking, problem.max_fpr)
    undefined = [problem.labels[column] for column in np.flatnonzero(np.isnan(aucs))]
    if undefined:
        warn_undefined(
            f"the AUC of y_true's column(s) {listing(undefined)} is NaN, since each has one class."
        )
    if problem.average is None:
        return aucs
    weights = sizes if problem.average == "weighted" else np.ones_like(sizes)
    return float(mean_over_labels(aucs, weights))
