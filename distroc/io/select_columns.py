"""Chooses a file's score columns, and pairs them with the classes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from distroc.data.columns import (
    EVERY_CLASS,
    NAME_LISTS,
    ColumnMatch,
    class_of_lone_column,
    hinted_columns,
    is_partly_named,
    is_unnamed,
    labels_for_lone_column,
    labels_in_column_order,
    match_columns,
)
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, Labels, folded, grouped
from distroc.data.vectors import is_text
from distroc.errors import Arg, InputError, Message, Term, listing
from distroc.io.classes import classes_among
from distroc.io.find_columns import IfPresent, find_columns, refuse_vectors
from distroc.io.formats.text import HEAD_ROWS, sorted_labels, typed_labels
from distroc.io.identifiers import is_identifier, may_be_decisions, may_identify_rows
from distroc.io.row_columns import to_labels
from distroc.io.table import Table, is_zero_or_one
from distroc.kernels.arrays import Floats

HOW_TO_COMPARE = Message(
    "To compare several models' columns, ",
    Term("read one at a time.", "give each to `distroc compare` with --model."),
)
_SCORE_NAME = re.compile(r"(?i)score|prob(?!lem|e)|logit|confidence|^p([\W_]|$)")
# Not the seconds of a time, nor a part of an IP address.
_FRACTION = re.compile(r"(?<!\d:)(?<![\d.])\d+\.0*[1-9]\d*(?![.\d])")


@dataclass(frozen=True)
class Selection:
    """A file's score columns, and their classes."""

    scores: list[str]
    labels: Labels
    header: (
        Sequence[Label] | None
    )  # the names that tie the scores to classes; else their order does


class _UnscoredClassError(InputError):
    """Most classes have a score column, but `label` has none, which is often a slip in one row."""

    label: Label


def are_given(columns: Sequence[str] | None) -> bool:
    """Tell whether the user named score columns, as against a point that remembers them."""
    return bool(columns) and not any(isinstance(name, IfPresent) for name in columns or ())


def select_for_labels(
    table: Table,
    columns: Sequence[str] | None,
    labels: Labels,
    kind: ScoreKind,
    taken: Sequence[str],
    aside: Collection[str] = (),
) -> Selection:
    """Choose the score columns of known classes, unless `columns` names them.

    A column that is `taken` is never a score, and one that is set `aside` only by its name.
    """
    scores = named_columns(table, columns, taken)
    # The columns that a point remembers may hold dummies of the truth in this file.
    is_remembered = len(scores) > 1 and not are_given(columns)
    if is_remembered and all(_may_be_dummy(table, name) for name in scores):
        scores = [] if _match(table, scores, labels).complete else scores
    if not scores:
        scores = _choose_score_columns(table, labels, kind, taken, aside)
    return Selection(scores, labels, _header_of(table, scores, labels))


def select_for_target(
    table: Table,
    columns: Sequence[str] | None,
    target: str,
    kind: ScoreKind,
    taken: Sequence[str],
    aside: Collection[str] = (),
) -> Selection:
    """Find the classes in the target, and then choose their columns as `select_for_labels` does."""
    scores = named_columns(table, columns, taken)
    labels = _find_classes(table, target, scores, kind, taken, aside)
    try:
        if not scores:
            scores = _choose_score_columns(table, labels, kind, taken, aside)
        labels = _in_column_order(table, scores, labels, kind)
    except _UnscoredClassError as error:
        raise _with_first_row(error, table, target) from None
    return Selection(scores, labels, _header_of(table, scores, labels))


def named_columns(table: Table, columns: Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """Find the score columns that the user, a point or the format names. There may be none."""
    if table.unnamed_scores:
        return [table.unnamed_scores]
    if columns is None:
        return []
    if any(isinstance(name, IfPresent) and name not in table.names for name in columns):
        return []
    found = find_columns(table, columns, "columns")
    if len(found) > 1:
        refuse_vectors(table, found)
    if not found or len(set(found)) < len(found):
        raise InputError(Arg("columns", found), " must name each score column once.")
    shared = [name for name in found if name in taken]
    if shared:
        raise InputError(
            Arg("columns"),
            f" names {listing(shared)}, which holds the target or the sample weights, or the "
            "segments, amounts or keys of slices. Name the score columns only.",
        )
    return found


def offered_columns(table: Table, taken: Sequence[str]) -> list[str]:
    """List the columns that may be scores or features without being named by the user."""
    others = {*taken, *table.index_names}
    return [name for name in table.names if name not in others and not is_unnamed(name)]


def first_numbers(table: Table, name: str) -> Floats | None:
    """Read a column's first values, of shape (rows,). Return `None` if they are no numbers."""
    if not table.may_hold_numbers(name):
        return None
    try:
        return table.sample([name])[:, 0]
    except InputError:  # it is reported if the column is read
        return None


def identifies(table: Table, name: str) -> bool:
    """Tell whether a column is named like an identifier, and unlike `id_score` has no fractions."""
    if not is_identifier(name):
        return False
    values = first_numbers(table, name)
    return values is None or not np.any(np.abs(np.modf(values)[0]) > 0)


def _find_classes(
    table: Table,
    target: str,
    named: list[str],
    kind: ScoreKind,
    taken: Sequence[str],
    aside: Collection[str],
) -> Labels:
    """Find the classes in the target, sorted. The possible scores settle doubtful labels."""
    offered = named or offered_columns(table, taken)
    score_names: Sequence[Label] = offered
    n_scores = len(named or numeric_candidates(table, offered, aside))
    vectors = [table.vectors[name] for name in offered if name in table.vectors]
    if kind.has_columns and len(vectors) == 1 and n_scores <= 1:
        score_names = vectors[0].labels or []
        n_scores = vectors[0].width
    place = f"{table.name}, column {target!r}"
    classes = classes_among(table.classes(target), score_names, n_scores, kind, place)
    return sorted_labels(typed_labels(classes) if target in table.untyped_names else classes)


def _in_column_order(table: Table, scores: list[str], labels: Labels, kind: ScoreKind) -> Labels:
    """Put the classes in the order of the columns, where those are named after them."""
    if not kind.has_columns or table.unnamed_scores:
        return labels
    if scores[0] in table.vectors:
        header = _header_of(table, scores, labels)
        return labels_in_column_order(header, labels) if header else labels
    if len(scores) == 1:
        return labels_for_lone_column(scores[0], labels)
    if _match(table, scores, labels).complete or hinted_columns(scores, labels) is not None:
        return labels_in_column_order(scores, labels)
    raise _no_columns_error(table, scores, labels)


def _header_of(table: Table, scores: list[str], labels: Labels) -> Sequence[Label] | None:
    """Return the names that pair the scores with the classes, or `None` to pair them in order."""
    if table.unnamed_scores:
        return None
    if scores[0] in table.vectors:
        return _header_of_vector(table, scores[0], labels)
    if len(scores) != len(labels):
        return scores
    match = _match(table, scores, labels)
    if match.complete or not is_partly_named(scores, labels) or hinted_columns(scores, labels):
        return scores

    # Only some columns are named after a class, so each of those must stand in its place.
    for expected, position in enumerate(match.positions):
        if position not in (None, expected):
            raise InputError(
                f"{table.name}: the column {scores[position]!r} is named after "
                f"{labels[expected]!r}, but stands in the place of {labels[position]!r}. List ",
                Arg("columns"),
                " and ",
                Arg("labels"),
                " in the same order.",
            )
    return None


def _header_of_vector(table: Table, name: str, labels: Labels) -> Sequence[Label] | None:
    width = table.vectors[name].width
    header = table.vectors[name].labels or _class_names_beside(table, name)
    place = f"{table.name} has {width} score(s) in each cell of {name!r}"
    if width < len(labels):
        raise InputError(
            f"{place}, and the classes {listing(labels)}. Correct any misspelt label. {EVERY_CLASS}"
        )
    if header and not match_columns(header, labels).complete:
        raise InputError(
            f"{table.name} has scores for {listing(header)} in {name!r}, and the classes "
            f"{listing(labels)}. Spell the true classes as the scores' labels are."
        )
    if header is None and width > len(labels):
        raise InputError(
            f"{place}, but only the classes {listing(labels)}. List every class in ",
            Arg("labels"),
            ", in the order of the scores.",
        )
    return header


def _class_names_beside(table: Table, scores: str) -> list[Label] | None:
    """Find the class names that text such as `['cat', 'dog']` gives to the scores in every row."""
    for name in NAME_LISTS:
        if name not in table.types or not is_text(table.types[name]):
            continue
        first = str(table.head([name], 1)[name][0])
        if not first.startswith(("['", '["')):
            continue
        if len(table.read_cells([name])[name].unique()) > 1:
            raise InputError(
                f"{table.name} has lists of class names beside {scores!r}, whose order may differ "
                "by row. Save it as JSON Lines or Parquet, where they are paired with the scores."
            )
        names = [text for _, text in re.findall(r"(['\"])(.*?)\1", first)]
        if len(names) == table.vectors[scores].width:
            return names
    return None


def _choose_score_columns(
    table: Table, labels: Labels, kind: ScoreKind, taken: Sequence[str], aside: Collection[str]
) -> list[str]:
    """Choose the columns named after the classes; else a column of lists; else the only number."""
    if len(labels) < 2:
        raise InputError(
            f"{table.name} has only the class {listing(labels)}, and a decision needs two or "
            "more. List every class in ",
            Arg("labels"),
            ", also those with no rows.",
        )
    offered = offered_columns(table, taken)
    if kind.has_columns:
        class_columns = _choose_class_columns(table, offered, labels, aside)
        if class_columns:
            _refuse_twins(table, class_columns, offered)
            return class_columns

    numeric = numeric_candidates(table, offered, aside)
    is_binary = kind.has_columns and len(labels) == 2
    if is_binary:
        named_as_scores = list(filter(_is_score_name, numeric))
        is_one = len(named_as_scores) == 1
        if is_one and class_of_lone_column(named_as_scores[0], labels) is not None:
            numeric = named_as_scores  # `p_fraud` says what it is, also beside other numbers
    has_lone_score = len(numeric) == 1 and (is_binary or not kind.has_columns)

    if kind.has_columns:
        has_rival = has_lone_score and not _may_be_dummy(table, numeric[0])
        vector = _choose_vector(table, offered, labels, kind, has_rival)
        if vector:
            return [vector]
    if has_lone_score:
        in_use = {*taken, *aside, *numeric, *table.index_names}
        _check_lone_score(table, numeric[0], [name for name in table.names if name not in in_use])
        return numeric

    if not kind.has_columns:
        raise InputError(
            Arg("kind", "marker"),
            f" takes one column, and {table.name} has {len(numeric)} that may be it. "
            f"Name one of {listing(numeric or offered)} in ",
            Arg("columns"),
            ".",
        )
    if is_binary and len(numeric) > 1 and not _match(table, offered, labels).complete:
        raise InputError(
            f"{table.name} has no score column for each of {listing(labels)}; it offers "
            f"{listing(numeric)}. Name the one that is the score in ",
            Arg("columns"),
            ". If one model wrote a column for each class, list both there, and their classes in ",
            Arg("labels"),
            ". ",
            HOW_TO_COMPARE,
        )
    raise _no_columns_error(table, offered, labels)


def numeric_candidates(table: Table, offered: Sequence[str], aside: Collection[str]) -> list[str]:
    numeric = [name for name in offered if name not in aside and table.may_hold_numbers(name)]
    return [name for name in numeric if not identifies(table, name)]


def _choose_class_columns(
    table: Table, offered: Sequence[str], labels: Labels, aside: Collection[str]
) -> list[str]:
    """Choose a column for each class by its name, and pass over dummies of the truth."""
    try:
        found = _columns_named_after(table, offered, labels)
    except InputError:  # several sets are named after the classes, and one may be dummies
        not_dummies = [name for name in offered if not _may_be_dummy(table, name)]
        found = _columns_named_after(table, not_dummies, labels)
        if not found:
            raise

    others = list(offered)
    while found and all(_may_be_dummy(table, name) for name in found):
        others = [name for name in others if name not in found]
        next_set = _columns_named_after(table, others, labels)
        if not next_set or not all(map(table.may_hold_numbers, next_set)):
            _refuse_rivals(table, found, [name for name in others if name not in aside])
            break
        found = next_set
    return found


def _columns_named_after(table: Table, names: Sequence[str], labels: Labels) -> list[str]:
    """Find a column for each class, in the file's order; or none at all."""
    if not _match(table, names, labels, only_at_end=True).complete:
        names = [name for name in names if table.may_hold_numbers(name)]
    match = _match(table, names, labels)
    found = [names[position] for position in sorted(match.found)]
    # `level_0` and `level_1` may be pandas' index, and no scores of the classes 0 and 1.
    if not match.complete or all(identifies(table, name) for name in found):
        return []
    return found


def _may_be_dummy(table: Table, name: str) -> bool:
    values = first_numbers(table, name)
    return values is not None and is_zero_or_one(values)


def _refuse_rivals(table: Table, dummies: list[str], others: list[str]) -> None:
    """Refuse to score columns of 0 and 1 while any of the `others` looks like a score."""
    rivals = [name for name in others if _looks_like_scores(table, name)]
    if rivals:
        raise InputError(
            f"{table.name}: {listing(dummies)} are named after the classes, but like one-hot truth "
            f"they hold only 0 and 1, and the scores may be in {listing(rivals)}. Name the score "
            "columns in ",
            Arg("columns"),
            ".",
        )


def _looks_like_scores(table: Table, name: str) -> bool:
    if name in table.vectors or _is_score_name(name):
        return True
    values = first_numbers(table, name)
    if values is None or is_zero_or_one(values):
        return False
    return not ((values < 0) | (values > 1)).any()


def _refuse_twins(table: Table, chosen: Sequence[str], offered: Sequence[str]) -> None:
    """Refuse to take one of the columns `a` and `A`, since both classes' rows would be merged."""
    chosen_names = set(chosen)
    for alike in grouped(offered, folded).values():
        if 0 < len(chosen_names.intersection(alike)) < len(set(alike)):
            raise InputError(
                f"{table.name} has the columns {listing(alike)}, and not all are classes. List "
                "each class in ",
                Arg("labels"),
                ". If these spellings are one class, name its column in ",
                Arg("columns"),
                ".",
            )


def _choose_vector(
    table: Table, offered: Sequence[str], labels: Labels, kind: ScoreKind, has_rival: bool
) -> str | None:
    """Choose a column of lists. Only lists that sum to 1 come before a lone number, the rival."""
    vectors = [name for name in offered if name in table.vectors]
    fitting = [name for name in vectors if table.vectors[name].width == len(labels)]
    found = [name for name in fitting if kind.multiplies and _holds_probabilities(table, name)]
    if not found and not has_rival:
        found = fitting or vectors
    if len(found) > 1:
        raise InputError(
            f"{table.name} has lists that may be the scores in {listing(found)}. Name one in ",
            Arg("columns"),
            ".",
        )
    return found[0] if found else None


def _holds_probabilities(table: Table, name: str) -> bool:
    """Tell whether a column's lists sum to 1, and are not one-hot."""
    values = table.sample([name])
    return not (np.abs(values.sum(axis=1) - 1) > 0.02).any() and not may_be_decisions(values)


def _check_lone_score(table: Table, name: str, others: Sequence[str]) -> None:
    """Refuse the only numeric column if it looks like no score, or one of the `others` does."""
    values = first_numbers(table, name)
    if values is None:
        return
    rivals = [other for other in others if _may_hide_scores(table, other, name)]
    if may_identify_rows(values):
        doubt = "like an identifier it has another whole number in each row"
    elif may_be_decisions(values):
        doubt = "like a column of classes it holds only 0 and 1"
    elif rivals:
        doubt = f"the scores may be in {listing(rivals)}"
    else:
        return
    raise InputError(
        f"{table.name}: {name!r} may be the score, but {doubt}. Name the score's column in ",
        Arg("columns"),
        ".",
    )


def _may_hide_scores(table: Table, name: str, chosen: str) -> bool:
    """Tell whether a column that was passed over may hold the scores rather than `chosen`."""
    if name in table.vectors or (_is_score_name(name) and not is_identifier(name)):
        return True
    if _is_score_name(chosen):
        return False
    first_cells = table.head([name], HEAD_ROWS)[name].to_pylist()
    cells = [cell for cell in first_cells if cell not in (None, "")]
    n_distinct = len(set(map(str, cells)))
    if is_identifier(name):
        # Unlike row numbers, a score in whole points such as `risk_idx` repeats.
        is_index = folded(name).endswith("_idx") and table.may_hold_numbers(name)
        return is_index and n_distinct < len(cells)
    n_numeric = sum(isinstance(cell, bytes) or bool(_FRACTION.search(str(cell))) for cell in cells)
    return n_numeric > len(cells) / 2 and n_distinct > 1


def _is_score_name(name: str) -> bool:
    return _SCORE_NAME.search(name) is not None


def _match(
    table: Table, names: Sequence[str], labels: Labels, *, only_at_end: bool = False
) -> ColumnMatch:
    try:
        return match_columns(names, labels, only_at_end=only_at_end)
    except InputError as error:
        raise InputError(f"in {table.name}, ", error) from None


def _no_columns_error(table: Table, names: Sequence[str], labels: Labels) -> InputError:
    match = match_columns(names, labels)
    if match.complete:
        found = [names[position] for position in match.found]
        return InputError(
            f"{table.name}: {listing(found)} may be an index or the scores. Name the score "
            "columns in ",
            Arg("columns"),
            ".",
        )
    positions = dict(zip(labels, match.positions, strict=True))
    absent = [label for label in labels if positions[label] is None]
    message = Message(
        f"{table.name} has no score column named after {listing(absent)}; it offers "
        f"{listing(names) or 'none'}. Name the columns after the classes, or list them in ",
        Arg("columns"),
        " and their classes, in the same order, in ",
        Arg("labels"),
        ".",
    )
    if match.n_found < 2:
        return InputError(message)
    error = _UnscoredClassError(message)
    error.label = absent[0]
    return error


def _with_first_row(error: _UnscoredClassError, table: Table, target: str) -> InputError:
    """Add the place of the label that has no column, if the rows are in memory."""
    if not table.is_streamed and target not in table.vectors:
        labels = to_labels(table.read_cells([target])[target])
        rows = np.flatnonzero(labels.astype(str) == str(error.label))
        if rows.size:
            place = table.where(int(rows[0])).removeprefix(f"{table.name}, ")
            return InputError(error, f" If {error.label!r} is a slip, correct it on {place}.")
    return InputError(error)
