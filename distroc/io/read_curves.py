"""Reads a file in which each of some columns is one model's score, on any scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.columns import hinted_class, is_generic
from distroc.data.labels import Label, LabelIndex, Labels
from distroc.data.summary import report_size
from distroc.errors import Arg, InputError, listing
from distroc.io.find_columns import refuse_vectors
from distroc.io.formats.text import looks_missing
from distroc.io.open_table import OpenedTable
from distroc.io.read_scores import ScoreRequest
from distroc.io.row_columns import merge_spellings
from distroc.io.select_columns import Selection, numeric_candidates, offered_columns
from distroc.storage.location import PathOrUrl


@dataclass(frozen=True)
class ScoreColumns:
    """Several models' scores of the same rows. Each array has the shape (rows,)."""

    y_true: Any
    scores: dict[str, Any]  # by the name of the column
    labels: Labels
    row_columns: dict[str, Any]  # `sample_weight`, `groups` and `by`, as `Curve` takes them
    opened: OpenedTable

    def named_class(self) -> Label | None:
        """Return the class that columns such as `p_fraud` are named after, if there is one."""
        hints = {hinted_class(name, self.labels) for name in self.scores}
        named = [label for label in self.labels if label in hints and not is_generic(label)]
        if len(named) > 1:
            raise InputError(
                f"the columns are named after the classes {listing(named)}, and each must be a "
                "score of the same class. Name only those in ",
                Arg("columns"),
                ", or name that class in ",
                Arg("pos_label"),
                ".",
            )
        return named[0] if named else None


def read_score_columns(
    source: PathOrUrl, *, groups: Sequence[str] = (), **keywords: Any
) -> ScoreColumns:
    """Read the true classes, each model's column, and one column of groups or two of subjects.

    The `keywords` are those of `read_scores`. With `missing="drop"`, a row that lacks one model's
    score lacks them all, so that the models keep the same rows.
    """
    keywords["kind"] = "marker"
    request = ScoreRequest.parse(source, **keywords)
    group_keys = {f"group[{number}]": name for number, name in enumerate(groups)}
    opened = request.open(request.file, group_keys)
    selection = _select(request, opened)
    loaded = opened.cells.load(selection.scores, opened.columns, selection.labels)

    matrix = loaded["y_score"]
    group_columns = [loaded[key] for key in group_keys]
    if request.missing == "drop":
        _report_dropped(opened, selection, group_columns)
        matrix = np.where(np.isnan(matrix).any(axis=1, keepdims=True), np.nan, matrix)
    by = {name: loaded[key] for key, name in request.dimensions.items()}
    return ScoreColumns(
        y_true=loaded["target"],
        scores={name: matrix[:, number] for number, name in enumerate(selection.scores)},
        labels=selection.labels,
        row_columns={
            "sample_weight": loaded.get("sample_weight"),
            "groups": _as_groups(group_columns),
            "by": by or None,
        },
        opened=opened,
    )


def _select(request: ScoreRequest, opened: OpenedTable) -> Selection:
    """Find the classes and the columns. Unless they are named, only one may hold numbers."""
    table = opened.cells
    if not request.columns and not table.unnamed_scores:
        offered = offered_columns(table, list(opened.columns.values()))
        numeric = numeric_candidates(table, offered, ())
        if len(numeric) != 1:
            raise InputError(
                f"{table.name} offers the columns {listing(numeric or offered) or 'of no scores'}. "
                "Name each model's score in ",
                Arg("columns"),
                ".",
            )
    selection = request.select(opened)
    refuse_vectors(table, selection.scores)
    present = selection.labels if request.labels is None else _with_rows(opened, request.labels)
    if len(present) < 2:
        raise InputError(
            f"{table.name} has rows of only the class {listing(present)}, and a curve needs two. "
            "Add rows of the other."
        )
    return selection


def _with_rows(opened: OpenedTable, labels: Labels) -> Labels:
    """Return the `labels` that have rows. Refuse any other class, which would count as negative."""
    index = LabelIndex(labels)
    found = opened.cells.classes(opened.columns["target"])
    unknown = [name for name in found if index.of_name(name) is None and not looks_missing(name)]
    if unknown:
        raise InputError(
            f"{opened.cells.name} has the classes {listing(unknown)} too. List every class in ",
            Arg("labels"),
            ".",
        )
    positions = set(map(index.of_name, found))
    return tuple(label for position, label in enumerate(labels) if position in positions)


def _report_dropped(opened: OpenedTable, selection: Selection, groups: list[pd.Series]) -> None:
    """Say how many rows lack a value, reading a batch at a time."""
    masks = []
    for batch, _ in opened.cells.batches(selection.scores, (), opened.columns, selection.labels):
        lacks = [pd.DataFrame(pd.isna(values)).any(axis=1) for values in batch.values()]
        masks.append(np.any(lacks, axis=0))
    is_dropped = np.any([np.concatenate(masks), *(names.isna() for names in groups)], axis=0)
    n_kept = int(np.count_nonzero(~is_dropped))
    report_size(len(is_dropped), n_kept, n_kept)


def _as_groups(columns: list[pd.Series]) -> Any:
    """Return no groups, one column, or a pair in which a subject has one spelling."""
    if len(columns) < 2:
        return columns[0] if columns else None
    subjects = merge_spellings(pd.concat(columns, ignore_index=True))
    return tuple(np.split(subjects.to_numpy(), 2))
