"""Reads scores without true labels, for a rule to decide or for a monitor to compare."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.alignment import align
from distroc.data.classes import arrange_columns
from distroc.data.columns import class_of_lone_column, hinted_class, label_like, match_columns
from distroc.data.containers import (
    ScoreColumns,
    as_column,
    as_table,
    by_position,
    cells_of,
    library_of,
    to_floats,
)
from distroc.data.deferred import shards_class
from distroc.data.labels import Labels
from distroc.data.plausibility import find_left_out_classes
from distroc.data.rows import RowFormat, Rows
from distroc.data.summary import report_size
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Floats
from distroc.parallel import is_lazy

if TYPE_CHECKING:
    from distroc.data.shards import Shards

_FEW_ROWS = 30
_CHECKED_ROWS = 1000  # of each shard, for the scores of a class that the rule lacks


def unlabelled(
    row_format: RowFormat, y_score: Any, segment: Any = None, amount: Any = None
) -> Rows | Shards:
    """Return checked rows without labels, which are lazy if any of the input is."""
    given = {"segment": segment, "amount": amount}
    _, (y_score, *aligned) = align(y_score=y_score, **given)
    if row_format.names is not None and len(row_format.names) == 1:
        y_score = cells_of(y_score, str(row_format.names[0]))
    table = as_table(y_score)
    _refuse_single_row(y_score, table, row_format)

    scores_first = _scores_first_class(table, row_format)
    chosen = table if scores_first else _choose_columns(table, row_format)
    row_format = replace(row_format, names=chosen.names, scores_first=scores_first)
    columns = {"y_score": chosen.data}
    for name, column in zip(given, aligned, strict=True):
        if column is not None:
            columns[name] = as_column(column, name)

    convert = row_format.convert_scores
    others = _other_numbers(table, chosen)
    if others is not None:
        all_are_classes = not table.is_ordered or library_of(y_score) == "xarray"
        alike = others.names if all_are_classes else _named_alike(others, chosen, row_format.labels)
        convert = partial(_convert_all_classes, row_format, others.names, alike)
        columns["others"] = others.data

    if any(map(is_lazy, columns.values())):
        return shards_class().of_dask(convert, len(row_format.labels), **columns)
    rows = convert(**columns)
    if len(rows) < len(chosen.data):  # shards that are made of these rows could not tell
        report_size(len(chosen.data), len(rows), len(rows))
    return rows


def _refuse_single_row(y_score: Any, table: ScoreColumns, row_format: RowFormat) -> None:
    """Refuse one score for each class, of shape (classes,), in place of a table."""
    labels = row_format.labels
    if not row_format.kind.has_columns or is_lazy(table.data) or table.data.shape != (len(labels),):
        return
    # With two classes, two plain numbers are two rows. Two that are indexed by class are one.
    if hasattr(y_score, "indexes"):
        index = [name for names in y_score.indexes.values() for name in names]
    else:
        index = list(getattr(table.data, "index", ()))
    names = [name for name in index if isinstance(name, str)]
    if len(labels) > 2 or match_columns(names, labels).complete:
        raise InputError(
            "y_score looks like one row, with a score for each class. Give a table of "
            "rows, such as [row] or row.to_frame().T."
        )


def _scores_first_class(table: ScoreColumns, row_format: RowFormat) -> bool:
    """Tell whether the table is a lone column that is named after the first of two classes."""
    labels = row_format.labels
    if not table.names or len(table.names) != 1 or len(labels) != 2:
        return False
    if not row_format.kind.has_columns or row_format.kind.negated:
        return False
    return class_of_lone_column(table.names[0], labels) == labels[0]


def _choose_columns(table: ScoreColumns, row_format: RowFormat) -> ScoreColumns:
    """Return the columns that tuned the rule if all are there, or else those of its classes."""
    tuned = list(row_format.names or ())
    names = table.names or []
    if len(tuned) > 1 and set(tuned) <= set(names) and len(set(names)) == len(names):
        return table.take([names.index(name) for name in tuned])
    return arrange_columns(table, row_format.labels, row_format.kind, by_position=False)


def _other_numbers(table: ScoreColumns, chosen: ScoreColumns) -> ScoreColumns | None:
    """Return the columns of floats that were not chosen, if there are any."""
    if not table.names or not chosen.names or table.n_columns == chosen.n_columns:
        return None
    is_frame = hasattr(table.data, "dtypes")
    dtypes = list(table.data.dtypes) if is_frame else [table.data.dtype] * table.n_columns
    taken = set(chosen.names)
    places = [
        place
        for place, name in enumerate(table.names)
        if name not in taken and dtypes[place].kind == "f"
    ]
    return table.take(places) if places else None


def _named_alike(others: ScoreColumns, chosen: ScoreColumns, labels: Labels) -> list[Any]:
    """Return the other names that have the scores' pattern, as `p_d` has beside `p_a` and `p_b`."""
    match = match_columns(chosen.names or (), labels)
    is_bare = not match.prefix + match.suffix
    if not match.complete or (is_bare and isinstance(labels[0], str)):
        return []
    insides = {name: match.inside(name) for name in others.names or ()}
    return [
        name
        for name, inside in insides.items()
        if inside is not None and label_like(labels[0], inside) is not None
    ]


def _convert_all_classes(
    row_format: RowFormat, names: Any, alike: Any, y_score: Any, others: Any, **columns: Any
) -> Rows:
    """Convert the scores, unless the `others` columns hold those of a further class."""
    rows = row_format.convert_scores(y_score, **columns)
    head = rows[:_CHECKED_ROWS]
    other_values = to_floats(by_position(others)[head.origins], "y_score")
    _refuse_one_hot_truth(y_score, head.values, names, row_format)
    left_out = find_left_out_classes(head.values, other_values, names, alike, row_format.kind)
    if left_out:
        raise InputError(
            f"the column {listing(left_out)} looks like the score of a class that the rule never "
            "predicts. Tune a rule for all classes, or select only the rule's score columns (",
            Arg("columns"),
            ").",
        )
    return rows


def _refuse_one_hot_truth(y_score: Any, values: Floats, others: Any, row_format: RowFormat) -> None:
    """Refuse columns of 0 and 1, as `get_dummies` makes, beside others that name the classes."""
    if not len(values) or not np.isin(values, [0, 1]).all():
        return
    dtypes = np.ravel(y_score.dtypes) if hasattr(y_score, "dtypes") else [y_score.dtype]
    are_floats = all(dtype.kind == "f" for dtype in dtypes)
    if are_floats and len(values) < _FEW_ROWS:  # a tree's probabilities may all be 0 or 1
        return
    scores = [name for name in others if hinted_class(name, row_format.labels) is not None]
    if scores:
        raise InputError(
            f"the columns {listing(row_format.names or ())} hold only 0 and 1, like one-hot truth, "
            f"and {listing(scores)} may be the scores. Select the score columns (",
            Arg("columns"),
            ").",
        )
