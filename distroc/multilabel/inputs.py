"""Reads tables of truth and scores, each with a column for each label."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.alignment import CLASS_DIMS, align
from distroc.data.columns import one_hot_labels, select_columns
from distroc.data.containers import ScoreColumns, as_table, library_of, to_floats
from distroc.data.labels import Labels, as_labels
from distroc.errors import Arg, InputError, LimitError, RowError
from distroc.kernels.arrays import Array, Bools
from distroc.limits import MAX_CLASSES, MAX_LABEL_CELLS
from distroc.parallel import is_lazy


@dataclass(frozen=True)
class LabelledRows:
    """Checked truth and scores, both of shape (rows, labels)."""

    truth: Bools
    scores: Array
    labels: Labels
    score_columns: tuple[str, ...]  # in the order of the labels; empty if they had no names


def read_rows(
    y_true: Any, y_score: Any, labels: Any, kind: str, score_columns: tuple[str, ...] = ()
) -> LabelledRows:
    """Bring both tables into memory, with their rows aligned and their columns matched."""
    y_true, y_score = _in_memory(y_true, y_score)
    if _is_sparse(y_true):
        y_true = _dense_truth(y_true)
    y_true, y_score = _aligned(y_true, y_score)
    truth = _as_table(y_true, "y_true")
    scores = _as_table(y_score, "y_score")
    if len(truth.data) != len(scores.data) or len(truth.data) == 0:
        raise InputError(
            f"y_true has {len(truth.data):,} rows and y_score has {len(scores.data):,}. Give the "
            "same rows in both, and at least one."
        )

    labels = _labels_of(truth, scores) if labels is None else as_labels(labels)
    if not labels:
        raise InputError("there are no labels. Give a column for each label.")
    truth = _select(truth, labels, "y_true")
    scores = _select(scores, labels, "y_score", score_columns)
    names = scores.names or []
    return LabelledRows(
        truth=_checked_truth(truth.data, labels),
        scores=checked_scores(scores.data, labels, kind),
        labels=labels,
        score_columns=tuple(names) if all(isinstance(name, str) for name in names) else (),
    )


def read_scores(y_score: Any, labels: Labels, score_columns: tuple[str, ...]) -> Any:
    """Return the labels' columns, in order and not yet checked. Dask input stays lazy."""
    table = _as_table(_with_label_dim(y_score, like=y_score), "y_score")
    return _select(table, labels, "y_score", score_columns).data


def checked_scores(values: Any, labels: Labels, kind: str) -> Array:
    """Return scores as floats, and refuse any that is missing or not of its kind."""
    scores = _numbers(values, "y_score")
    if scores.dtype not in (np.float32, np.float64):
        scores = to_floats(scores, "y_score")
    # The least value is NaN if any is, so two quick passes find every fault.
    least = scores.min(initial=0)
    if np.isnan(least):
        refuse_first(np.isnan(scores), scores, labels, "y_score", "Give every score.")
    if kind == "probability" and (least < 0 or scores.max(initial=0) > 1):
        remedy = ("Probabilities lie between 0 and 1. Tune others with ", Arg("kind", "logit"), ".")
        refuse_first((scores < 0) | (scores > 1), scores, labels, "y_score", *remedy)
    return scores


def refuse_first(
    is_wrong: Bools, values: Array, labels: Labels, argument: str, *remedy: object
) -> None:
    """Raise an error about the first wrong cell, if there is one."""
    if is_wrong.any():
        row, column = divmod(int(is_wrong.argmax()), len(labels))
        problem = f"has {values[row, column]} in {argument}, for the label {labels[column]!r}. "
        raise RowError(row, problem, *remedy, argument=argument)


def _checked_truth(values: Any, labels: Labels) -> Bools:
    marks = _numbers(values, "y_true")
    if marks.dtype == bool:
        return marks
    truth: Bools = marks == 1
    if np.count_nonzero(truth) != np.count_nonzero(marks):
        remedy = "Give 1 where a row has the label, and 0 where it has not."
        refuse_first(~truth & (marks != 0), marks, labels, "y_true", remedy)
    return truth


def _numbers(values: Any, argument: str) -> Array:
    """Return an array of numbers. Plain ones keep their type, which spares a large copy."""
    dtypes = set(values.dtypes) if hasattr(values, "iloc") else {values.dtype}
    dtype = dtypes.pop()
    if not dtypes and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.asarray(values)
    return to_floats(values, argument)


def _is_sparse(values: Any) -> bool:
    return library_of(values) == "scipy"


def _dense_truth(matrix: Any) -> Array:
    """Expand a sparse matrix, to one byte a cell unless it has faults to report."""
    matrix = matrix.tocsr()
    is_binary = matrix.has_canonical_format and np.isin(matrix.data, [0, 1]).all()
    return np.asarray((matrix.astype(bool) if is_binary else matrix).toarray())


def _in_memory(*tables: Any) -> tuple[Any, ...]:
    """Refuse tables that are too large, and compute those that are lazy."""
    for table in tables:
        shape = getattr(table, "shape", ())
        if is_lazy(table) and hasattr(table, "iloc"):
            shape = (len(table), *shape[1:])
        _check_size(shape)
    if not any(map(is_lazy, tables)):
        return tables
    import dask

    # One computation keeps the rows of one shuffled frame in the same order in both tables.
    return tuple(dask.compute(*tables, traverse=False))


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_LABEL_CELLS:
        raise LimitError(
            f"there are {math.prod(shape):,} rows × labels, which are held in memory, and the "
            f"limit is {MAX_LABEL_CELLS:,}. Give a random sample of the rows."
        )


def _aligned(y_true: Any, y_score: Any) -> list[Any]:
    """Put the rows of both tables in one order, and leave their columns as they are."""
    y_score = _with_label_dim(y_score, like=y_true)
    y_true = _with_label_dim(y_true, like=y_true)
    if library_of(y_true) != "xarray" or "label" not in y_true.indexes:
        return align(y_true=y_true, y_score=y_score)[1]
    # `align` would demand the same order of labels, but those are matched by name later.
    names = y_true["label"].values
    along_labels = [key for key in y_true.coords if "label" in y_true[key].dims]
    y_true, y_score = align(y_true=y_true.drop_vars(along_labels), y_score=y_score)[1]
    return [y_true.assign_coords(label=names), y_score]


def _with_label_dim(values: Any, like: Any) -> Any:
    """Call a DataArray's dimension of labels `label`. By default it is the last one of `like`."""
    if library_of(values) != "xarray":
        return values
    if hasattr(values, "data_vars"):
        values = values.to_dataarray("label")
    if values.ndim < 2:
        return values
    like_dims = like.dims if hasattr(like, "ndim") and library_of(like) == "xarray" else ()
    candidates = [*CLASS_DIMS, *like_dims[-1:], values.dims[-1]]
    dim = next(dim for dim in candidates if dim in values.dims)
    return values.rename({dim: "label"}).transpose(..., "label")


def _as_table(values: Any, argument: str) -> ScoreColumns:
    if _is_sparse(values):
        raise InputError(f"{argument} is sparse. Give every score, as .toarray() does.")
    try:
        table = as_table(values, argument)
    except InputError as error:
        hint = " For lists of labels, use scikit-learn's MultiLabelBinarizer."
        raise InputError(error, hint if argument == "y_true" else "") from None
    if table.data.ndim != 2:
        raise InputError(
            f"{argument} has one dimension. Give a table with a row for each sample and a column "
            "for each label. If each row has exactly one class, use optimize."
        )
    return table


def _labels_of(truth: ScoreColumns, scores: ScoreColumns) -> Labels:
    """Name the labels after the truth's columns, or else the scores', or else number them."""
    if truth.n_columns > MAX_CLASSES:
        raise LimitError(
            f"y_true has {truth.n_columns:,} columns, and the limit is {MAX_CLASSES:,} labels. "
            "Check that its rows are the samples, or tune the labels in several groups."
        )
    if truth.names:
        return one_hot_labels(truth.names, scores.names)
    return as_labels(scores.names or range(truth.n_columns), "the columns")


def _select(
    table: ScoreColumns, labels: Labels, argument: str, known_names: tuple[str, ...] = ()
) -> ScoreColumns:
    """Return each label's column: by a name that tuned the rule, by the label, or by position."""
    names = table.names
    numbers = list(range(table.n_columns))
    has_numbered_columns = names is None and (table.numbered or hasattr(table.data, "iloc"))
    if has_numbered_columns and set(labels) <= set(numbers):
        names = numbers
    if names is None:
        if table.n_columns != len(labels):
            raise InputError(
                f"{argument} has {table.n_columns:,} columns, but there are {len(labels):,} "
                "labels. Give a column for each label."
            )
        return table

    places = {name: place for place, name in enumerate(names)}
    if known_names and len(places) == len(names) and set(known_names) <= set(places):
        return table.take([places[name] for name in known_names])
    if tuple(names) == labels:
        return table
    try:
        columns = select_columns(names, labels, by_position=True)
    except InputError as error:
        raise InputError(f"in {argument}, ", error) from None
    return table if columns is None else table.take(columns)
