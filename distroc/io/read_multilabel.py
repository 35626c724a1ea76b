"""Reads files in which a row may have several labels, and has a score for each label."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from distroc.data.columns import match_columns, select_columns
from distroc.data.kinds import ScoreKind
from distroc.data.labels import LabelIndex, Labels, as_labels
from distroc.errors import Arg, InputError, LimitError, check_choice, listing, warn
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
    rule_labels: Labels | None,
    kind: ScoreKind,
    missing: str,
    truth: str | None,
    on: str | None,
    dialect: Dialect,
    max_rows: int | None = None,
) -> MultilabelRows:
    """Read the truth that `targets` name, here or in the file `truth`, and its labels' scores.

    `labels` give the order of unnamed columns. The result follows `rule_labels`, if there are any.
    """
    check_choice("missing", missing, ("raise", "drop"))
    if (truth is None) != (on is None):
        raise InputError(Arg("truth"), " and ", Arg("on"), " go together: a file, and its ids.")
    file = locate(source, None, dialect=dialect)
    if truth is None:
        opened, taken = _open_with_targets(file, targets, columns)
    else:
        opened = open_table(file, {"on": on}, needs_names=True)
        taken = [opened.columns["on"]]
    table = opened.cells
    if max_rows is not None and table.n_rows > max_rows:
        raise LimitError(f"{table.name} has more than {max_rows:,} rows.")

    labels = labels or _labels_in_archive(file, table) or rule_labels
    score_names = columns if columns and are_given(columns) else offered_columns(table, taken)
    if truth is None:
        found = _read_truth(table, taken, labels, score_names)
    else:
        truth_file = locate(truth, None, "truth", Dialect(dialect.encoding))
        second = Truth(truth_file, str(on), targets, may_lack=missing == "drop")
        found = _join_truth(opened, second, labels, score_names)

    names = _score_columns(table, columns, found.labels, kind, taken)
    order = _order_for_rule(found.labels, rule_labels, table)
    places = [names.order[place] for place in order]
    scores = read_numbers(table, names.scores)[:, places]
    origins = _complete_rows(table, found.marks, scores, missing)
    return MultilabelRows(
        labels=rule_labels or found.labels,
        truth=(found.marks == 1)[origins][:, order],
        scores=scores[origins],
        score_columns=[names.scores[place] for place in places] if len(names.scores) > 1 else None,
        table=table,
        origins=origins,
    )


def open_label_scores(
    source: str,
    keep: list[str],
    *,
    columns: list[str] | None,
    labels: Labels | None,
    rule_labels: Labels,
    kind: ScoreKind,
    dialect: Dialect,
) -> ScoreTable:
    """Open scores without truth. They come as arrays whose columns follow `rule_labels`."""

    def select(table: Table, labels: Labels) -> _ScoreColumns:
        return _score_columns(table, columns, labels, kind, [], find_columns(table, keep, "keep"))

    file = locate(source, None, dialect=dialect)
    table = open_table(
        file,
        {},
        is_header=header_of_scores(labels or rule_labels, columns),
        check=lambda sheet: select(sheet.cells, labels or rule_labels),
        needs_names=are_given(columns) or bool(keep),
    ).cells
    file_labels = labels or _labels_in_archive(file, table) or rule_labels
    names = select(table, file_labels)
    places = [names.order[place] for place in _order_for_rule(file_labels, rule_labels, table)]
    kept = list(dict.fromkeys(find_columns(table, keep, "keep")))
    if isinstance(table, ArrowTable):
        table = table.with_empty_rows()
    return ScoreTable(table, names.scores, None, {}, kept, None, lambda scores: scores[:, places])


def _order_for_rule(labels: Labels, rule_labels: Labels | None, table: Table) -> list[int]:
    """Return the place of each of the rule's labels among the file's."""
    if rule_labels is None:
        return list(range(len(labels)))
    return list(LabelIndex(rule_labels, "label").order_of(labels, f"the labels of {table.name}"))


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
    scores: OpenedTable, truth: Truth, labels: Labels | None, score_names: list[str]
) -> LabelTruth:
    """Read a second file's truth, in the order of the scores' rows."""
    opened = open_truth(scores, truth)
    table = opened.cells
    if truth.targets:
        targets = find_columns(table, truth.targets, "target")
    else:
        targets = offered_columns(table, [opened.columns["on"]])
    if not targets:
        raise InputError(f"{table.name} has only the column {truth.on!r}. It needs the labels too.")
    found = _read_truth(table, targets, labels, score_names)
    rows = match_rows(scores, opened, truth)
    return LabelTruth(found.labels, np.where((rows == NO_ROW)[:, None], np.nan, found.marks[rows]))


def _read_truth(
    table: Table, targets: list[str], labels: Labels | None, score_names: list[str]
) -> LabelTruth:
    if len(set(targets)) < len(targets):
        raise InputError(Arg("target", targets), " must name each column once.")
    if holds_label_lists(table, targets):
        found = read_label_lists(table, targets[0], labels)
        if labels is None:
            _check_all_are_listed(table, found.labels, score_names)
        return found
    return read_marks(table, targets, labels, score_names)


def _labels_in_archive(file: InputFile, table: Table) -> Labels | None:
    """Return a .npz file's array `labels`, if it has a name for each column of the matrices."""
    if file.format != "npz":
        return None
    widths = {vector.width for vector in table.vectors.values()}
    with suppress(InputError):
        opened = open_table(file, {"target": "labels"})
        name = opened.columns["target"]
        if opened.cells.n_rows in widths and name not in opened.cells.vectors:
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
    lacks_score = np.asarray(np.isnan(scores).any(axis=1))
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
