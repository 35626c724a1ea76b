"""scikit-learn's `y_true` and `y_score`, as rows to rank."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.columns import hinted_class, is_generic, labels_in_column_order, match_columns
from distroc.data.containers import ScoreColumns, as_column, to_floats
from distroc.data.kinds import LOGIT
from distroc.data.labels import Label, LabelIndex, Labels, as_labels
from distroc.data.readers import MISSING, first_fault, weight_fault
from distroc.data.rows import Rows, check_lengths, encode, raise_first
from distroc.data.scores import arrange_columns, find_classes
from distroc.data.shards import Shards
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import is_lazy
from distroc.ranking.sorting import Column

Encoder = Callable[[Any], Array]


def to_rows(
    encoder: Encoder,
    target: Any,
    table: ScoreColumns,
    sample_weight: Any,
    argument: str = "y_score",
    drop: bool = False,
) -> Rows | Shards:
    """Checked rows. Those in memory are not copied, and lazy ones are checked in their tasks.

    With `drop`, a row weighs 0 if it lacks its label or a score, and else 1.
    """
    weights = None if sample_weight is None else as_column(sample_weight, "sample_weight")
    convert = partial(_convert, encoder, argument, drop)
    columns = {"y_true": target, argument: table.data, "sample_weight": weights}
    if any(map(is_lazy, columns.values())):
        return Shards.of_dask(convert, table.n_columns, **columns)
    return convert(**columns)


def _convert(encoder: Encoder, argument: str, drop: bool, /, **columns: Any) -> Rows:
    check_lengths(**columns)
    y_true = columns["y_true"]
    y_score = columns[argument]
    sample_weight = columns["sample_weight"]
    if drop:
        return _without_missing(encoder, argument, y_true, y_score)
    values = checked_scores(y_score, argument)
    weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
    raise_first([weight_fault(weights)])
    return Rows(encoder(y_true), values, weights)


def _without_missing(encoder: Encoder, argument: str, y_true: Any, y_score: Any) -> Rows:
    values = np.column_stack([to_floats(y_score, argument)])
    known = ~(np.asarray(pd.isna(y_true)) | np.isnan(values).any(axis=1))
    codes: Array = np.zeros(len(known), np.uint8)
    if known.any():
        codes = encoder(y_true.take(np.where(known, np.arange(len(known)), known.argmax())))
    return Rows(codes, np.where(known[:, None], values, 0), known.astype(np.float64))


def checked_scores(y_score: Any, argument: str) -> Floats:
    """Scores over (row, column)."""
    values = to_floats(y_score, argument)
    values = values[:, None] if values.ndim == 1 else values
    if values.size and np.isnan(values.min()):
        problem = f"has a missing score (NaN) in {argument}. Fill it in, or leave the row out."
        raise_first([first_fault(np.isnan(values).any(axis=1), argument, problem)])
    return values


def class_codes(labels: Labels, y_true: Any) -> Array:
    codes, stranger = encode(y_true, labels)
    unlabelled = first_fault(
        codes == MISSING, "y_true", "has no label. Give it one, or leave it out."
    )
    raise_first([stranger, unlabelled])
    return codes


def indicators(y_true: Any) -> Array:
    values = to_floats(y_true, "y_true")
    problem = "of y_true is not all 0 and 1. Give a label for each row, or a 0/1 column per label."
    raise_first([first_fault(((values != 0) & (values != 1)).any(axis=1), "y_true", problem)])
    return values.astype(np.uint8)


def two_classes(target: Any) -> tuple[Labels, Array | None]:
    """The classes, sorted; and for plain numbers of two classes, which rows have the second."""
    if not is_lazy(target) and isinstance(target.dtype, np.dtype) and target.dtype.kind in "biuf":
        values = np.asarray(target)
        if len(values) and np.isfinite(low := values.min()) and np.isfinite(high := values.max()):
            second = values == high
            n_at_ends = np.count_nonzero(second) + np.count_nonzero(values == low)
            if low < high and n_at_ends == len(values):
                return (low.item(), high.item()), second.view(np.uint8)
    if not (classes := find_classes(target)):
        raise InputError("y_true holds no labels. Give the true class of each row.")
    return classes, None


def _is_class(labels: Labels, position: int | None, y_true: Any) -> Array:
    if isinstance(y_true, np.ndarray) and y_true.dtype.kind in "biu" and position is not None:
        return np.asarray(y_true == labels[position]).view(np.uint8)
    return np.asarray(class_codes(labels, y_true) == position).view(np.uint8)


def binary_rows(
    target: Any,
    found: tuple[Labels, Array | None],
    positive: Label | None,
    table: ScoreColumns,
    sample_weight: Any,
    argument: str = "y_score",
    drop: bool = False,
) -> Rows | Shards:
    """Rows whose code is 1 for the class `positive`. `found` is from `two_classes`."""
    classes, second = found
    position = (
        LabelIndex(classes).of_value(positive)
        if positive not in classes
        else classes.index(positive)
    )
    if table.names and len(classes) == 2 and position is not None:
        other = classes[1 - position]
        if hinted_class(table.names[0], classes) == other:
            raise InputError(
                f"the column {table.names[0]!r} is named after the class {other!r}, but would be "
                f"taken to score {positive!r}. To score {other!r}, give y_true == {other!r}. To "
                f"score {positive!r}, rename the column."
            )
    in_memory = not is_lazy(table.data) and not is_lazy(sample_weight)
    if second is not None and position == 1 and in_memory:
        return to_rows(np.asarray, second, table, sample_weight, argument, drop)
    encoder = partial(_is_class, classes, position)
    return to_rows(encoder, target, table, sample_weight, argument, drop)


def greater_label_rows(
    target: Any,
    table: ScoreColumns,
    sample_weight: Any,
    labels: Iterable[Label] | None = None,
    argument: str = "y_score",
    drop: bool = False,
    pos_label: Label | None = None,
) -> Rows | Shards:
    """Two classes, of which the greater is the positive one, as in scikit-learn.

    Or else `pos_label`, or the class that a lone column is named after, against all others.
    """
    found = two_classes(target)
    classes = found[0]
    if pos_label is None:
        pos_label = named_class([table], classes)
    if pos_label is not None:
        positive = classes[LabelIndex(classes).require(pos_label, "pos_label")]
        table = _column_of(positive, classes, table, labels) if table.n_columns > 1 else table
        return binary_rows(target, found, positive, table, sample_weight, argument, drop)
    if len(classes) > 2:
        raise InputError(
            f"y_true has {len(classes)} classes ({listing(classes)}), but there is a score for "
            "only one. Give a column for each class to roc_auc_score, or select two classes."
        )
    if table.n_columns > 1:
        table = _column_of(classes[-1], classes, table, labels)
    elif labels is not None and len(classes) == 2 and as_labels(labels)[::-1] == classes:
        raise InputError(
            f"one column scores the greater label, {classes[1]!r}, as in scikit-learn, but ",
            Arg("labels"),
            f" lists {classes[0]!r} second. Leave it out, or give y_true == {classes[0]!r}.",
        )
    return binary_rows(target, found, classes[-1], table, sample_weight, argument, drop)


def named_class(tables: Iterable[ScoreColumns], classes: Labels) -> Label | None:
    """Return the class, of two, that the name of a lone column says that it scores."""
    for table in tables:
        if len(classes) == 2 and table.n_columns == 1 and table.names:
            label = hinted_class(table.names[0], classes)
            if label is not None and not is_generic(label):
                return label
    return None


def _column_of(
    positive: Label, found: Labels, table: ScoreColumns, labels: Iterable[Label] | None
) -> ScoreColumns:
    """Of a column for each class, so that their order alters nothing."""
    if labels is None and len(found) == 1:
        return table.take([1])  # the AUC is NaN whichever it is
    order = _column_classes(found, table, labels)
    table, index = arrange_columns(table, order, LOGIT, by_position=True), LabelIndex(order)
    places = [index.require(label, "y_true") for label in found]
    return ScoreColumns(table.take([places[found.index(positive)]]).data, None)


def _column_classes(found: Labels, table: ScoreColumns, labels: Iterable[Label] | None) -> Labels:
    if labels is not None:
        return as_labels(labels)
    if table.names is not None and match_columns(table.names, found).complete:
        return labels_in_column_order(table.names, found)
    return found


def multiclass_rows(
    target: Any,
    table: ScoreColumns,
    sample_weight: Any,
    labels: Iterable[Label] | None,
    argument: str = "y_score",
    drop: bool = False,
) -> tuple[Labels, Rows | Shards]:
    classes = _column_classes(find_classes(target) if labels is None else (), table, labels)
    table = arrange_columns(table, classes, LOGIT, by_position=True)
    encoder = partial(class_codes, classes)
    return classes, to_rows(encoder, target, table, sample_weight, argument, drop)


def label_columns(rows: Rows) -> list[Column]:
    """Each column against its own 0/1 labels."""
    codes = rows.codes[:, None] if rows.codes.ndim == 1 else rows.codes
    return [Column(*pair, rows.weights) for pair in zip(rows.values.T, codes.T, strict=True)]


def class_columns(rows: Rows) -> list[Column]:
    """Each class's column against every other class."""
    n_classes = rows.values.shape[1]
    return [
        Column(values, rows.codes, rows.weights, n_classes, focus)
        for focus, values in enumerate(rows.values.T)
    ]


def pooled_column(rows: Rows) -> list[Column]:
    """All cells as one column."""
    n_columns = rows.values.shape[1]
    codes = rows.codes[:, None] == np.arange(n_columns) if rows.codes.ndim == 1 else rows.codes
    weights = None if rows.weights is None else rows.weights.repeat(n_columns)
    return [Column(rows.values.ravel(), codes.view(np.uint8).ravel(), weights)]
