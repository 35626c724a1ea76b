"""Reads files in which a row may have several labels, and has a score for each label."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from distroc.data.columns import match_columns, select_columns
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels, as_labels
from distroc.errors import Arg, InputError, check_choice, listing, warn
from distroc.io.find_columns import find_columns
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.text import header_with
from distroc.io.label_truth import (
    LabelTruth,
    holds_label_lists,
    read_label_lists,
    read_marks,
    read_numbers,
)
from distroc.io.open_table import OpenedTable, open_table
from distroc.io.paths import Dialect, InputFile, locate
from distroc.io.read_unlabelled import ScoreTable, header_of_scores
from distroc.io.select_columns import are_given, offered_columns, select_for_labels
from distroc.io.table import Table
from distroc.io.truth import NO_ROW, Truth, match_rows, open_truth
from distroc.kernels.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class MultilabelRows:
    """Complete rows, whose columns are in the order of the labels."""

    labels: Labels
    truth: Bools  # (rows, labels)
    scores: Floats  # (rows, labels)
    score_columns: list[str] | None  # if each label has a named column
    table: Table  # of the scores
    origins: Ints  # (rows,): each one's row in that table

    def where(self, row: int) -> str:
        return self.table.where(int(self.origins[row]))


def read_multilabel(
    source: str,
    *,
    targets: list[str] | None,
    columns: list[str] | None,
    labels: Labels | None,
    kind: ScoreKind,
    missing: str,
    truth: str | None,
    on: str | None,
    dialect: Dialect,
) -> MultilabelRows:
    """Read the truth that `targets` name, here or in the file `truth`, and its labels' scores."""
    check_choice("missing", missing, ("raise", "drop"))
    if (truth is None) != (on is None):
        raise InputError(Arg("truth"), " and ", Arg("on"), " go together: a file, and its ids.")
    file = locate(source, None, dialect=dialect)
    if truth is None:
        opened, targets = _open_with_targets(file, targets, columns)
        table = opened.cells
        taken = targets
        found = _read_truth(file, table, targets, labels, offered_columns(table, taken))
        marks = found.marks
    else:
        truth_file = locate(truth, None, "truth", Dialect(dialect.encoding))
        second = Truth(truth_file, str(on), targets, may_lack=missing == "drop")
        opened = open_table(file, {"on": on}, needs_names=True)
        table = opened.cells
        taken = [opened.columns["on"]]
        found, marks = _join_truth(opened, second, labels)

    names = _score_columns(table, columns, found.labels, kind, taken)
    scores = read_numbers(table, names.scores)[:, names.order]
    origins = _complete_rows(table, marks, scores, missing)
    ordered = [names.scores[place] for place in names.order] if len(names.scores) > 1 else None
    return MultilabelRows(
        found.labels, marks[origins] == 1, scores[origins], ordered, table, origins
    )


def open_label_scores(
    source: str,
    labels: Labels,
    kind: ScoreKind,
    columns: list[str] | None,
    keep: list[str],
    dialect: Dialect,
) -> ScoreTable:
    """Open scores without truth. They come as arrays whose columns follow the labels."""

    def select(opened: OpenedTable) -> _ScoreColumns:
        aside = find_columns(opened.cells, keep, "keep")
        return _score_columns(opened.cells, columns, labels, kind, [], aside)

    opened = open_table(
        locate(source, None, dialect=dialect),
        {},
        is_header=header_of_scores(labels, columns),
        check=select,
        needs_names=are_given(columns) or bool(keep),
    )
    names = select(opened)
    table = opened.cells
    kept = list(dict.fromkeys(find_columns(table, keep, "keep")))
    if isinstance(table, ArrowTable):
        table = table.with_empty_rows()
    return ScoreTable(table, names.scores, None, {}, kept, None, lambda x: x[:, names.order])


def _open_with_targets(
    file: InputFile, targets: list[str] | None, columns: list[str] | None
) -> tuple[OpenedTable, list[str]]:
    """Open a table that holds its own truth, and return the truth's columns as it spells them."""
    if not targets or (file.format == "npy" and len(targets) > 1):
        raise InputError(
            Arg("target"),
            " must name the truth: a column of 0 and 1 for each label, a column of lists, or an "
            "array with a column for each label.",
        )
    opened = open_table(
        file, {"target": targets[0]}, is_header=header_with(targets), needs_names=are_given(columns)
    )
    return opened, [opened.columns["target"], *find_columns(opened.cells, targets[1:], "target")]


def _join_truth(
    scores: OpenedTable, truth: Truth, labels: Labels | None
) -> tuple[LabelTruth, Floats]:
    """Read a second file's truth, and give its marks for each row of the scores too."""
    opened = open_truth(scores, truth)
    table = opened.cells
    if truth.targets:
        targets = find_columns(table, truth.targets, "target")
    else:
        targets = offered_columns(table, [opened.columns["on"]])
    if not targets:
        raise InputError(f"{table.name} has only the column {truth.on!r}. It needs the labels too.")
    score_names = offered_columns(scores.cells, [scores.columns["on"]])
    found = _read_truth(truth.file, table, targets, labels, score_names)
    rows = match_rows(scores, opened, truth)
    return found, np.where((rows == NO_ROW)[:, None], np.nan, found.marks[rows])


def _read_truth(
    file: InputFile, table: Table, targets: list[str], labels: Labels | None, score_names: list[str]
) -> LabelTruth:
    if len(set(targets)) < len(targets):
        raise InputError(Arg("target", targets), " must name each column once.")
    if holds_label_lists(table, targets):
        found = read_label_lists(table, targets[0], labels)
        if labels is None:
            _check_all_are_listed(table, found.labels, score_names)
        return found
    if labels is None and file.format == "npz" and len(targets) == 1:
        labels = _labels_in_archive(file, table.width(targets))
    return read_marks(table, targets, labels, score_names)


def _labels_in_archive(file: InputFile, n_labels: int) -> Labels | None:
    """Return the archive's array `labels`, if it has a name for each column."""
    with suppress(InputError):
        opened = open_table(file, {"target": "labels"})
        if opened.cells.n_rows == n_labels and not opened.cells.vectors:
            name = opened.columns["target"]
            return as_labels(opened.cells.read_cells([name])[name].to_pylist())
    return None


def _check_all_are_listed(table: Table, labels: Labels, score_names: list[str]) -> None:
    """Refuse labels that were gathered from lists, unless the score columns bear them out."""
    match = match_columns(score_names, labels)
    remedy = ("List every label in ", Arg("labels"), ", in the order of the scores.")
    if not match.complete:
        pairs = zip(labels, match.positions, strict=True)
        absent = [label for label, position in pairs if position is None]
        raise InputError(
            f"{table.name} lists the label {listing(absent)}, after which no score column is "
            "named. Separate labels by commas, semicolons or bars, and correct any slip. ",
            *remedy,
        )
    if match.prefix or match.suffix:
        found = {score_names[position] for position in match.found}
        others = [name for name in score_names if name not in found and match.inside(name)]
        if others:
            raise InputError(f"{listing(others)} may score a label that no row has. ", *remedy)


@dataclass(frozen=True)
class _ScoreColumns:
    scores: list[str]  # a column for each label, or one column of lists
    order: list[int]  # each label's place among their numbers


def _score_columns(
    table: Table,
    columns: list[str] | None,
    labels: Labels,
    kind: ScoreKind,
    taken: Sequence[str],
    aside: Sequence[str] = (),
) -> _ScoreColumns:
    selection = select_for_labels(table, columns, labels, kind, taken, aside)
    width = table.width(selection.scores)
    if width != len(labels):
        raise InputError(
            f"{table.name} has {width:,} score(s) in {listing(selection.scores)}, and each of "
            f"{listing(labels)} needs its own. Name the score columns in ",
            Arg("columns"),
            ".",
        )
    order = select_columns(selection.header, labels, by_position=True) if selection.header else None
    return _ScoreColumns(selection.scores, order or list(range(width)))


def _complete_rows(table: Table, marks: Floats, scores: Floats, missing: str) -> Ints:
    """Return the places of the rows that lack no value. Refuse others, unless they may go."""
    lacks_score = np.isnan(scores).any(axis=1)
    is_incomplete = lacks_score | np.isnan(marks).any(axis=1)
    if is_incomplete.all():
        raise InputError(f"every row of {table.name} lacks a score, or the truth of a label.")
    if is_incomplete.any():
        row = int(is_incomplete.argmax())
        if missing == "raise":
            value = "a score" if lacks_score[row] else "the truth of a label"
            raise InputError(
                f"{table.where(row)} lacks {value}. Fill it in, or leave such rows out with ",
                Arg("missing", "drop"),
                ".",
            )
        warn(f"{is_incomplete.sum():,} of {len(marks):,} rows lack a value, and are left out.")
    return np.flatnonzero(~is_incomplete)
