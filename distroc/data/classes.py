"""Finds the classes and segments of the input, and puts score columns in the classes' order."""

from collections.abc import Iterable
from typing import Any

from distroc.data.columns import (
    check_lone_column,
    labels_for_lone_column,
    labels_in_column_order,
    match_columns,
    one_hot_labels,
    select_columns,
)
from distroc.data.containers import ScoreColumns
from distroc.data.deferred import shards_class
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, Labels, as_labels, grouped, spelling_key
from distroc.data.readers import factorize
from distroc.data.segments import segment_names
from distroc.errors import Arg, InputError, LimitError, Message, listing, warn
from distroc.limits import MAX_CLASSES, MAX_SEGMENTS
from distroc.parallel import is_lazy


def read_truth(
    truth: ScoreColumns, table: ScoreColumns, labels: Iterable[Label] | None, kind: ScoreKind
) -> tuple[Labels, Any, list[int]]:
    """Return the classes, the true column, and the classes that only a score column's name gave.

    The true column has shape (rows,), or (rows, classes) if it is one-hot.
    """
    if truth.n_columns > 1:
        classes = _one_hot_classes(truth, table, kind) if labels is None else as_labels(labels)
        return classes, _one_hot_columns(truth, classes), []
    target = truth.column()
    if labels is not None:
        return as_labels(labels), target, []
    found = find_classes(target)
    classes = as_labels(_default_labels(found, table, kind))
    without_rows = [code for code, label in enumerate(classes) if label not in found]
    return classes, target, without_rows


def find_classes(target: Any) -> Labels:
    """Return the distinct labels in a column, sorted. A lazy column is read once."""
    return tuple(sorted(as_labels(_find_distinct(target), "y_true")))


def find_segments(column: Any) -> Labels:
    """Return the names of the distinct segments in a column. A lazy column is read once."""
    found = _find_distinct(column)
    if not 0 < len(found) <= MAX_SEGMENTS:
        or_more = " or more" if len(found) > MAX_CLASSES else ""
        raise LimitError(
            Arg("segment"),
            f" has {len(found):,} distinct values{or_more}, and "
            f"there may be 1 to {MAX_SEGMENTS} segments. Merge the small ones, or cut numbers "
            "into bands.",
        )
    segments = segment_names(found)
    for alike in grouped(segments, spelling_key).values():
        if len(alike) > 1:
            warn(f"{listing(alike)} are taken for different segments. If they are one, respell it.")
    return segments


def _find_distinct(column: Any) -> list[Any]:
    """Return a column's distinct values, but at most one more than the limit on classes."""
    if not is_lazy(column):
        return _distinct(column)
    shards = shards_class().of_dask(_distinct, 1, y_true=column)
    return list(shards.aggregate("labels", list, _union).unwrap())


def _distinct(y_true: Any) -> list[Any]:
    return factorize(y_true)[1][: MAX_CLASSES + 1]


def _union(parts: list[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(value for part in parts for value in part))[: MAX_CLASSES + 1]


def _default_labels(found: Labels, table: ScoreColumns, kind: ScoreKind) -> Labels:
    """Order the classes `found` in the truth as the names of the score columns do."""
    if not found:
        raise InputError("y_true holds no labels. Give the true class of at least one row.")
    if table.names is None or not kind.has_columns:
        return found
    if table.n_columns > 1:
        return labels_in_column_order(table.names, found)
    return labels_for_lone_column(table.names[0], found)


def _one_hot_classes(truth: ScoreColumns, table: ScoreColumns, kind: ScoreKind) -> Labels:
    """Name the classes of one-hot truth after its columns, or else after the score columns."""
    score_names = table.names if table.n_columns > 1 else None
    if truth.names:
        classes = one_hot_labels(truth.names, score_names)
        if table.n_columns == 1 and table.names and kind.has_columns:
            return labels_for_lone_column(table.names[0], classes)
        return classes
    numbers = tuple(range(truth.n_columns))
    if score_names and not match_columns(score_names, numbers).complete:
        return as_labels(score_names, "the columns")
    return numbers


def _one_hot_columns(truth: ScoreColumns, classes: Labels) -> Any:
    """Return one-hot truth of shape (rows, classes), with its columns in the classes' order."""
    if truth.names:
        columns = select_columns(truth.names, classes, by_position=True)
        if columns is not None:
            truth = truth.take(columns)
    elif truth.numbered and set(classes) == set(range(truth.n_columns)):
        truth = truth.take([int(label) for label in classes])
    if truth.n_columns != len(classes):
        raise InputError(
            f"y_true has {truth.n_columns} columns, and there are {len(classes)} classes. Give a "
            "label for each row, or a one-hot column for each class."
        )
    return truth.data


def arrange_columns(
    table: ScoreColumns, labels: Labels, kind: ScoreKind, *, by_position: bool
) -> ScoreColumns:
    """Return the score columns in the order of `labels`, or the one column that is allowed.

    With `by_position`, columns whose names say nothing of the classes are taken as they stand.
    """
    if len(labels) < 2:
        raise InputError(
            f"there is only the class {listing(labels)}, and a decision needs two or more. List "
            "every class in ",
            Arg("labels"),
            ", also those with no rows.",
        )
    if not kind.has_columns:
        if table.n_columns != 1:
            raise InputError(
                Arg("kind", "marker"),
                f" takes one value for each row, but y_score has {table.n_columns} "
                "columns. Select one column, or use another kind.",
            )
        return table
    if table.n_columns == 1 and len(labels) == 2 and not kind.negated:
        check_lone_column(table.names[0] if table.names else None, labels)
        return table
    if table.numbered and set(labels) == set(range(table.n_columns)):
        return table.take([int(label) for label in labels])
    if table.names is not None and table.n_columns > 1:
        columns = select_columns(table.names, labels, by_position=by_position and table.is_ordered)
        return table if columns is None else table.take(columns)
    if table.n_columns != len(labels):
        if table.n_columns == 1:
            remedy = Message(
                "Give a column per class, or use ",
                Arg("kind", "marker"),
                " for a value that rises along them.",
            )
        else:
            remedy = Message(
                "List the class of every column in ", Arg("labels"), ", also those with no rows."
            )
        raise InputError(
            f"y_score has {table.n_columns} column(s), but there are {len(labels)} classes: "
            f"{listing(labels)}. ",
            remedy,
        )
    return table
