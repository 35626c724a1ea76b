"""Makes a `Curve` of each column that `distroc curve` has read, and settles the positive class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.curves.curve import Curve, ranked_of
from distroc.data.columns import is_generic
from distroc.data.labels import Label, LabelIndex
from distroc.errors import Arg, InputError, LimitError, RowError, collecting, listing, warn
from distroc.io.read_curves import ScoreColumns
from distroc.io.read_scores import place_of
from distroc.limits import MAX_CURVE_MODELS


@dataclass(frozen=True)
class Models:
    curves: dict[str, Curve]  # by the name of the column
    positive: Label
    negatives: list[Label]
    reason: str  # why that class is positive, if the user did not say so


def build(
    columns: ScoreColumns, pos_label: str | None, *, has_order: bool, **options: Any
) -> Models:
    """Make the curves. `has_order` says that the user listed the classes, the positive last."""
    if len(columns.scores) > MAX_CURVE_MODELS:
        raise LimitError(
            f"{len(columns.scores):,} columns are past the limit of {MAX_CURVE_MODELS}. Name "
            "fewer in ",
            Arg("columns"),
            ".",
        )
    positive, reason = _positive_class(columns, pos_label, has_order)
    with collecting() as warnings:
        curves = {name: _curve_of(columns, name, positive, options) for name in columns.scores}
    for warning in {str(warning): warning for warning in warnings}.values():
        warn(warning)  # once, since all columns have the same rows

    negatives = [label for label in columns.labels if label != positive]
    if reason and not is_generic(positive) and all(map(_ranks_backwards, curves.values())):
        raise InputError(
            f"{positive!r} would be the positive class, as {reason}, but the scores are higher "
            f"for {negatives[0]!r}. Name the positive class, as in ",
            Arg("pos_label", negatives[0]),
            ".",
        )
    return Models(curves, positive, negatives, reason)


def _positive_class(
    columns: ScoreColumns, pos_label: str | None, has_order: bool
) -> tuple[Label, str]:
    """Return the positive class, and the reason for it unless the user named it."""
    labels = columns.labels
    if pos_label is not None:
        return labels[LabelIndex(labels).require(pos_label, "pos_label")], ""
    if len(labels) > 2:
        raise InputError(
            f"the target has the classes {listing(labels)}. Name the one that stands against the "
            "others in ",
            Arg("pos_label"),
            ", or use `distroc auc`.",
        )
    if has_order:
        return labels[1], ""
    named = columns.named_class()
    if named is not None:
        return named, "a column is named after it"
    return labels[1], "it sorts last"


def _curve_of(columns: ScoreColumns, name: str, positive: Label, options: dict[str, Any]) -> Curve:
    try:
        return Curve(
            columns.y_true,
            columns.scores[name],
            pos_label=positive,
            **columns.row_columns,
            **options,
        )
    except RowError as error:
        place = place_of(columns.opened, error.row, error.argument)
        if error.argument == "y_score":
            place += f", column {name!r}"
        raise InputError(f"{place} ", error.problem) from None


def _ranks_backwards(curve: Curve) -> bool:
    areas = ranked_of(curve).observed.auc()
    return bool(np.nansum(areas - 0.5) < 0)
