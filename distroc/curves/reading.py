"""Reads the arguments of a `Curve` into one table of rows."""

from dataclasses import dataclass, replace
from typing import Any

from distroc.data.alignment import RowLayout, align
from distroc.data.classes import find_classes
from distroc.data.columns import match_columns
from distroc.data.containers import ScoreColumns, as_column, as_table
from distroc.data.dimensions import Dimensions
from distroc.data.labels import Label
from distroc.data.rows import Rows
from distroc.data.scores import WEIGHT_TYPES
from distroc.data.shards import Shards
from distroc.data.slices import find_slices
from distroc.errors import Arg, InputError, check_choice, listing
from distroc.ranking import validation
from distroc.ranking.validation import RankingInput


@dataclass(frozen=True)
class Design:
    """How the rows were sampled, which tells how to resample them."""

    is_weighted: bool
    weight_type: str
    n_subjects: int  # of a row: 0 without groups, 1 with groups, and 2 with pairs

    @property
    def has_frequencies(self) -> bool:
        return self.is_weighted and self.weight_type == "frequency"

    def counted(self, rows: Rows) -> Rows:
        """Leave out the rows of weight 0, which include those that lack a value."""
        if rows.weights is None:
            return rows
        has_weight = rows.weights > 0
        if not self.is_weighted:
            rows = replace(rows, weights=None)
        return rows if has_weight.all() else rows[has_weight]


@dataclass(frozen=True)
class CurveRows:
    """Checked rows whose code is 1 for a positive. Their columns may be "slice" and "subjects".

    With `missing="drop"`, an incomplete row stays with the weight 0, so that rows still pair up.
    """

    table: Rows | Shards
    labels: tuple[Label, Label]  # the negative class and the positive one
    dimensions: Dimensions
    design: Design
    repeats_rows: bool = False  # whether all slices hold the same rows, as those of `dim` do

    @property
    def n_subjects(self) -> int:
        return self.design.n_subjects

    @property
    def weight_type(self) -> str:
        return self.design.weight_type


def read_rows(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    weight_type: str = "sampling",
    groups: Any = None,
    by: Any = None,
    dim: Any = None,
    missing: str = "raise",
) -> CurveRows:
    """Align and check the arguments. Lazy rows are checked when they are first read."""
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    check_choice("missing", missing, ("raise", "drop"))
    layout, aligned = align(y_true=y_true, y_score=y_score, sample_weight=sample_weight, dim=dim)
    y_true, y_score, sample_weight = aligned
    slicer, keys = find_slices(by, layout)
    target = as_column(y_true, "y_true")
    scores = as_table(y_score, rows_like=y_true)
    _check_columns(target, scores)
    subjects = _subject_columns(groups, layout)
    missing = "weigh_out" if missing == "drop" else missing
    given = RankingInput(target, scores, sample_weight, "y_score", missing, slicer, keys | subjects)
    classes, positive, table = validation.find_positive_class(
        given, pos_label=pos_label, takes_greater=False
    )
    others = [label for label in classes if label != positive]
    negative = others[0] if len(others) == 1 else f"not {positive}"
    if isinstance(table, Rows):  # copied, since the user may change an array after this
        weights = None if table.weights is None else table.weights.copy()
        table = replace(table, values=table.values.copy(), weights=weights)
    design = Design(sample_weight is not None, weight_type, len(subjects))
    repeats_rows = bool(layout.kept) and slicer.dimensions.names == layout.kept.names
    return CurveRows(table, (negative, positive), slicer.dimensions, design, repeats_rows)


def _check_columns(target: Any, scores: ScoreColumns) -> None:
    """Refuse several columns of scores, unless there is one for each class."""
    if scores.n_columns == 1:
        return
    classes = find_classes(target)
    is_named_otherwise = scores.names and not match_columns(scores.names, classes).complete
    if is_named_otherwise or scores.n_columns != len(classes):
        names = f" ({listing(scores.names)})" if scores.names else ""
        raise InputError(
            f"y_score has {scores.n_columns} columns{names}, which are not one for each of the "
            f"classes {listing(classes)}. Give the positive class's score alone. For a curve of "
            "each column of a DataArray, give y_true.broadcast_like(y_score), and the rows' "
            "dimension as ",
            Arg("dim"),
            ".",
        )


def _subject_columns(groups: Any, layout: RowLayout) -> dict[str, Any]:
    """Return no column, the column of the groups, or the two columns of a pair."""
    if groups is None:
        return {}
    is_nested = isinstance(groups, list | tuple) and len(groups) > 0 and _is_column(groups[0])
    is_table = not layout.sizes and len(getattr(groups, "shape", ())) == 2 and groups.shape[1] > 1
    if is_table or (is_nested and (len(groups) != 2 or not _is_column(groups[1]))):
        raise InputError(
            Arg("groups"),
            " must be one array, or a pair of arrays that name the two subjects of each row, as "
            "in (first, second).",
        )
    names = validation.GROUP_COLUMNS[1:] if is_nested else validation.GROUP_COLUMNS[:1]
    columns = zip(names, groups if is_nested else [groups], strict=True)
    return {name: as_column(layout.arrange(column, name), name) for name, column in columns}


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))
