"""Chooses a file's classes and its score columns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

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
from distroc.data.labels import Label, Labels, folded, grouped, spelling_key, tidy
from distroc.data.vectors import is_text
from distroc.errors import Arg, InputError, Message, Term, listing, suggestion
from distroc.io.formats.tables import ColumnSelection, FileTable
from distroc.io.formats.text import (
    NotNumbersError,
    TextTable,
    is_zero_or_one,
    looks_missing,
    sorted_labels,
    typed_labels,
)
from distroc.io.identifiers import is_identifier, may_be_decisions, may_identify_rows
from distroc.kernels.arrays import Floats

_TOTALS = ("total", "totals", "grand total", "sum")
_SCORE_NAME = re.compile(r"(?i)score|prob(?!lem|e)|logit|confidence|^p([\W_]|$)")
# Not the seconds of a time, nor a part of an IP address.
_FRACTION = re.compile(r"(?<!\d:)(?<![\d.])\d+\.0*[1-9]\d*(?![.\d])")
COMPARING = Message(
    "To compare several models' columns, ",
    Term("read one at a time.", "give each to `distroc compare` with --model."),
)


class UnscoredClassError(InputError):
    """Most classes have a score column, but `label` has none: often a slip in one row."""

    label: Label


class IfPresent(str):
    """The name of a column that a file need not have."""


def find_beside(table: FileTable, beside: Mapping[str, object]) -> dict[str, str]:
    """By argument, the columns that go beside the scores."""
    wanted = (
        (key, own)
        for key, own in beside.items()
        if not isinstance(own, IfPresent) or own in table.names
    )
    found = {argument: find_column(table, str(name), argument) for argument, name in wanted}
    refuse_vectors(table, [name for key, name in found.items() if key != "segment"])
    return found


def refuse_vectors(table: FileTable, names: Iterable[str]) -> None:
    if lists := [name for name in names if name in table.vectors]:
        raise NotNumbersError(
            f"{table.name} holds lists in {listing(lists)}, where a row needs one value."
        )


def find_column(table: FileTable, wanted: object, argument: str) -> str:
    """The column's name as the file spells it."""
    return find_columns(table, [wanted], argument)[0]


def find_columns(table: FileTable, wanted: Iterable[object], argument: str) -> list[str]:
    spellings: list[Callable[[object], str]] = [str, tidy, folded, _words_only]
    spelled = {spelling: grouped(table.names, spelling) for spelling in spellings}

    def find(name: object) -> str:
        matches = (names.get(spelling(name)) for spelling, names in spelled.items())
        found: list[str] = next(filter(None, matches), [])
        if len(found) > 1:
            raise InputError(
                f"{table.name} has more than one column that ",
                Arg(argument, name),
                f" may mean: {listing(found)}. Rename or remove the others.",
            )
        if not found:
            raise InputError(
                f"{table.name} has no column {name!r}, which ",
                Arg(argument),
                " names. ",
                suggestion(name, [name for name in table.names if name]),
            )
        return found[0]

    return list(map(find, wanted))


def _words_only(name: object) -> str:
    """R saves the column `true class` as `true.class`."""
    return re.sub(r"^# |[ ._]", "", folded(name))


def named_columns(table: FileTable, columns: Sequence[str] | None, taken: list[str]) -> list[str]:
    """The score columns that the user named, or those that tuned a point; else none."""
    if columns is None or any(isinstance(n, IfPresent) and n not in table.names for n in columns):
        return []
    found = find_columns(table, columns, "columns")
    refuse_vectors(table, found if found[1:] else ())
    if not found or len(set(found)) < len(found):
        raise InputError(Arg("columns", found), " must name each score column once.")
    if shared := [name for name in found if name in taken]:
        raise InputError(
            Arg("columns"),
            f" names {listing(shared)}, which holds the target or the sample weights, or the "
            "segments or amounts. Name the score columns only.",
        )
    return found


def select(
    table: FileTable,
    target: str,
    columns: Sequence[str] | None,
    labels: Labels | None,
    kind: ScoreKind,
    beside: Mapping[str, object],
    aside: Sequence[str] = (),
) -> ColumnSelection:
    """Choose the classes and their columns. One set `aside` is a score only by its name."""
    target = find_column(table, target, "target")
    others = find_beside(table, beside)
    for argument, name in others.items():
        if name == target:
            raise InputError(
                Arg("target"), " and ", Arg(argument), f" both name {target!r}. Name two columns."
            )
    taken = [target, *others.values()]
    named = named_columns(table, columns, taken)
    if labels is not None:
        scores = named or choose_score_columns(table, labels, kind, taken, aside)
        return ColumnSelection(target, scores, labels, others, header_of(table, scores, labels))

    offered = named or offered_columns(table, taken)
    numeric = named or _may_be_scores(table, [name for name in offered if name not in aside])
    names, n_scores = list[Label](offered), len(numeric)
    vectors = [table.vectors[name] for name in offered if name in table.vectors]
    if kind.has_columns and len(vectors) == 1 and n_scores <= 1:
        names, n_scores = vectors[0].labels or [], vectors[0].width
    place = f"{table.name}, column {target!r}"
    found = classes_among(table.classes(target), names, n_scores, kind, place)
    found = sorted_labels(typed_labels(found) if table.is_text_label(target) else found)
    scores = named or choose_score_columns(table, found, kind, taken, aside)
    if not kind.has_columns:
        _refuse_totals(found, place)
    elif scores[0] in table.vectors:
        if header := header_of(table, scores, found):
            found = labels_in_column_order(header, found)
    elif len(scores) == 1:
        found = labels_for_lone_column(scores[0], found)
    elif _match(table, scores, found).complete or hinted_columns(scores, found) is not None:
        found = labels_in_column_order(scores, found)
    else:
        raise _no_columns_error(table, scores, found)
    return ColumnSelection(target, scores, found, others, header_of(table, scores, found))


def _refuse_totals(labels: Labels, place: str) -> None:
    for label in labels:
        if folded(label) in _TOTALS:
            raise InputError(
                f"{place} holds {label!r}, which may be a class or a row of totals. Remove such a "
                "row, or list the classes in ",
                Arg("labels"),
                ".",
            )


def header_of(table: FileTable, scores: list[str], labels: Labels) -> Sequence[Label] | None:
    """The names by which the scores are paired with the classes; `None` to pair them in order."""
    if (vector := table.vectors.get(scores[0])) is None:
        is_listed = len(scores) == len(labels) and not _match(table, scores, labels).complete
        if is_listed and is_partly_named(scores, labels) and not hinted_columns(scores, labels):
            _refuse_misplaced(table, scores, labels)
            return None
        return scores
    if isinstance(table, TextTable) and vector.labels is None:
        vector = replace(vector, labels=_names_beside(table, scores[0]))
    place = f"{table.name} has {vector.width} score(s) in each cell of {scores[0]!r}"
    if vector.width < len(labels):
        raise InputError(
            f"{place}, and the classes {listing(labels)}. Correct any misspelt label. {EVERY_CLASS}"
        )
    if vector.labels and not match_columns(vector.labels, labels).complete:
        raise InputError(
            f"{table.name} has scores for {listing(vector.labels)} in {scores[0]!r}, and the "
            f"classes {listing(labels)}. Spell the true classes as the scores' labels are."
        )
    if vector.labels is None and vector.width > len(labels):
        raise InputError(
            f"{place}, but only the classes {listing(labels)}. List every class in ",
            Arg("labels"),
            ", in the order of the scores.",
        )
    return vector.labels


def _refuse_misplaced(table: FileTable, scores: list[str], labels: Labels) -> None:
    """Refuse to pair columns in order if one is named after another class than its own."""
    for place, column in enumerate(_match(table, scores, labels).positions):
        if column is not None and column != place:
            raise InputError(
                f"{table.name}: the column {scores[column]!r} is named after {labels[place]!r}, "
                f"but stands in the place of {labels[column]!r}. List ",
                Arg("columns"),
                " and ",
                Arg("labels"),
                " in the same order.",
            )


def _names_beside(table: TextTable, scores: str) -> list[Label] | None:
    """The class names that a column of text lists for the scores, alike in every row."""
    for column in (table.column(name) for name in NAME_LISTS if name in table.names):
        if not (is_text(column.type) and re.match(r"\[['\"]", first := str(column[0]))):
            continue
        if len(column.unique()) > 1:
            raise InputError(
                f"{table.name} has lists of class names beside {scores!r}, whose order may differ "
                "by row. Save it as JSON Lines or Parquet, where they are paired with the scores."
            )
        names = [name for _, name in re.findall(r"(['\"])(.*?)\1", first)]
        if len(names) == table.vectors[scores].width:
            return names
    return None


def choose_score_columns(
    table: FileTable,
    labels: Labels,
    kind: ScoreKind,
    taken: Sequence[str],
    aside: Sequence[str] = (),
) -> list[str]:
    """The columns named after the classes, in the file's order; or the only one there can be.

    A column that is `taken` is never chosen, and one set `aside` only by its name.
    """
    offered = offered_columns(table, taken)
    if len(labels) < 2:
        raise InputError(
            f"{table.name} has only the class {listing(labels)}, and a decision needs two or "
            "more. List every class in ",
            Arg("labels"),
            ", also those with no rows.",
        )
    if kind.has_columns:
        try:
            named = _columns_named_after(table, offered, labels)
        except InputError:  # several sets are named after the classes, and one may be dummies
            graded = [name for name in offered if not _may_be_dummy(table, name)]
            named = _columns_named_after(table, graded, labels)
            if not named:
                raise
        if named:
            named = _rather_than_dummies(table, named, offered, labels, aside)
            _refuse_twins(table, named, offered)
            return named
    numeric = [name for name in _may_be_scores(table, offered) if name not in aside]
    if kind.has_columns and len(labels) == 2:
        scorelike = list(filter(is_score_name, numeric))
        if len(scorelike) == 1 and class_of_lone_column(scorelike[0], labels) is not None:
            numeric = scorelike  # `p_fraud` says what it is, also beside other numbers
    is_lone = len(numeric) == 1 and (not kind.has_columns or len(labels) == 2)
    if kind.has_columns:
        has_rival = is_lone and not _may_be_dummy(table, numeric[0])
        vector = _choose_vector(table, offered, labels, kind, has_rival)
        if vector:
            return [vector]
    if is_lone:
        others = [name for name in table.names if name not in {*taken, *aside, *numeric}]
        _check_lone_score(table, numeric[0], others)
        return numeric
    if not kind.has_columns:
        raise InputError(
            Arg("kind", "marker"),
            f" takes one column, and {table.name} has {len(numeric)} that may be it. "
            f"Name one of {listing(numeric or offered)} in ",
            Arg("columns"),
            ".",
        )
    if len(labels) == 2 and len(numeric) > 1 and not _match(table, offered, labels).complete:
        raise InputError(
            f"{table.name} has no score column for each of {listing(labels)}; it offers "
            f"{listing(numeric)}. Name the one that is the score in ",
            Arg("columns"),
            ". If one model wrote a column for each class, list both there, and their classes in ",
            Arg("labels"),
            ". ",
            COMPARING,
        )
    raise _no_columns_error(table, offered, labels)


def _columns_named_after(table: FileTable, offered: Sequence[str], labels: Labels) -> list[str]:
    """Find a column for each class by its name, in the file's order; or none at all."""
    names = offered
    if not _match(table, offered, labels, only_at_end=True).complete:
        names = [name for name in offered if table.may_hold_numbers(name)]
    match = _match(table, names, labels)
    named = [names[at] for at in sorted(match.found)]
    # `level_0` and `level_1` may be pandas' index, and no scores of the classes 0 and 1.
    if not match.complete or all(identifies(table, name) for name in named):
        return []
    return named


def _rather_than_dummies(
    table: FileTable, named: list[str], offered: Sequence[str], labels: Labels, aside: Sequence[str]
) -> list[str]:
    """Pass over columns of only 0 and 1, which may be one-hot truth, for others of the classes."""
    if not all(_may_be_dummy(table, name) for name in named):
        return named
    others = [name for name in offered if name not in named]
    second_set = _columns_named_after(table, others, labels)
    if second_set and all(map(table.may_hold_numbers, second_set)):
        return _rather_than_dummies(table, second_set, others, labels, aside)
    rivals = [name for name in others if name not in aside and _looks_like_scores(table, name)]
    if rivals:
        raise InputError(
            f"{table.name}: {listing(named)} are named after the classes, but like one-hot truth "
            f"they hold only 0 and 1, and the scores may be in {listing(rivals)}. Name the score "
            "columns in ",
            Arg("columns"),
            ".",
        )
    return named


def _may_be_dummy(table: FileTable, name: str) -> bool:
    values = first_numbers(table, name) if table.may_hold_numbers(name) else None
    return values is not None and is_zero_or_one(values)


def _looks_like_scores(table: FileTable, name: str) -> bool:
    if name in table.vectors or is_score_name(name):
        return True
    values = first_numbers(table, name) if table.may_hold_numbers(name) else None
    if values is None:
        return False
    return not is_zero_or_one(values) and not ((values < 0) | (values > 1)).any()


def _choose_vector(
    table: FileTable, offered: Sequence[str], labels: Labels, kind: ScoreKind, has_rival: bool
) -> str | None:
    """Only cells whose scores sum to 1 are likelier to be the scores than a lone number."""
    vectors = {name: table.vectors[name] for name in offered if name in table.vectors}
    fitting = [name for name, own in vectors.items() if own.width == len(labels)]
    heads = {name: table.sample([name]) for name in fitting}
    likely = [
        name
        for name in fitting
        if kind.multiplies
        and not (np.abs(heads[name].sum(axis=1) - 1) > 0.02).any()
        and not may_be_decisions(heads[name])  # one-hot truth
    ]
    if not (found := likely or ([] if has_rival else fitting or list(vectors))):
        return None
    if found[1:]:
        raise InputError(
            f"{table.name} has lists that may be the scores in {listing(found)}. Name one in ",
            Arg("columns"),
            ".",
        )
    return found[0]


def offered_columns(table: FileTable, taken: Sequence[str]) -> list[str]:
    """Those that may be scores or features without being asked for by name."""
    others = {*taken, *table.index_names}
    return [name for name in table.names if name not in others and not is_unnamed(name)]


def _refuse_twins(table: FileTable, chosen: Sequence[str], offered: Sequence[str]) -> None:
    """Refuse to take one of the columns `a` and `A`, since both classes' rows would be merged."""
    for alike in grouped(offered, folded).values():
        if 0 < len(set(alike) & set(chosen)) < len(set(alike)):
            raise InputError(
                f"{table.name} has the columns {listing(alike)}, and not all are classes. List "
                "each class in ",
                Arg("labels"),
                ". If these spellings are one class, name its column in ",
                Arg("columns"),
                ".",
            )


def first_numbers(table: FileTable, name: str) -> Floats | None:
    """A column's first values, unless one is no number. That is reported if the column is read."""
    try:
        return table.sample([name])[:, 0]
    except InputError:
        return None


def _check_lone_score(table: FileTable, name: str, others: Sequence[str]) -> None:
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


def _may_hide_scores(table: FileTable, name: str, chosen: str) -> bool:
    """Tell whether a column that was passed over may hold the scores rather than `chosen`."""
    if name in table.index_names:
        return False
    if name in table.vectors or (is_score_name(name) and not is_identifier(name)):
        return True
    if is_score_name(chosen):
        return False
    cells = [cell for cell in table.first_cells(name) if cell not in (None, "")]
    n_distinct = len(set(map(str, cells)))
    if is_identifier(name):
        # Unlike row numbers, a score in whole points such as `risk_idx` repeats.
        is_index = folded(name).endswith("_idx") and table.may_hold_numbers(name)
        return is_index and n_distinct < len(cells)
    n_numeric = sum(isinstance(cell, bytes) or bool(_FRACTION.search(str(cell))) for cell in cells)
    return n_numeric > len(cells) / 2 and n_distinct > 1


def is_score_name(name: str) -> bool:
    return _SCORE_NAME.search(name) is not None


def _may_be_scores(table: FileTable, names: Sequence[str]) -> list[str]:
    return [name for name in names if table.may_hold_numbers(name) and not identifies(table, name)]


def identifies(table: FileTable, name: str) -> bool:
    """By its name, unless it holds fractions, as `id_score` may."""
    if not is_identifier(name):
        return False
    values = first_numbers(table, name) if table.may_hold_numbers(name) else None
    return values is None or not np.any(np.abs(np.modf(values)[0]) > 0)


def _match(table: FileTable, names: Sequence[str], labels: Labels, **options: bool) -> ColumnMatch:
    try:
        return match_columns(names, labels, **options)
    except InputError as error:
        raise InputError(f"in {table.name}, ", error) from None


def _no_columns_error(table: FileTable, names: Sequence[str], labels: Labels) -> InputError:
    match = match_columns(names, labels)
    absent = [label for label, at in zip(labels, match.positions, strict=True) if at is None]
    if not absent:
        return InputError(
            f"{table.name}: {listing(names[at] for at in match.found)} may be an index or the "
            "scores. Name the score columns in ",
            Arg("columns"),
            ".",
        )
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
    error = UnscoredClassError(message)
    error.label = absent[0]
    return error


def classes_among(
    found: Labels, names: Sequence[Label], n_scores: int, kind: ScoreKind, place: str
) -> Labels:
    """A label such as `NA`, or `Cat` beside `cat`, is a class if it has a score column.

    Without the columns' `names`, their number may tell.
    """
    doubtful = [label for label in found if looks_missing(label)]
    classes = [label for label in found if label not in doubtful]
    scored: set[Label] = set()
    if kind.has_columns and n_scores > 1 and names:
        if doubtful or _spelled_alike(classes):
            positions = match_columns(names, found).positions
            scored = {label for label, at in zip(found, positions, strict=True) if at is not None}
        classes = [label for label in found if label in scored or label not in doubtful]
    elif doubtful and (not kind.has_columns or len(classes) != max(n_scores, 2)):
        raise InputError(
            f"{place} holds {listing(doubtful)}, which may be a class or a missing label. List "
            "the classes in ",
            Arg("labels"),
            ", and if it is not one, leave its rows out with ",
            Arg("missing", "drop"),
            ".",
        )
    elif kind.has_columns and len(classes) == n_scores:
        scored = set(classes)
    if not classes:
        raise InputError(f"{place} holds no labels. Give the true class of each row.")
    return without_respellings(classes, scored, place)


def without_respellings(found: Sequence[Label], scored: set[Label], place: str) -> Labels:
    """Drop the other spellings of each label that is `scored`, which means it has a column."""
    respelled = set()
    for alike in _spelled_alike(found):
        meant = [label for label in alike if label in scored]
        if len(meant) == 1:
            respelled |= set(alike) - scored
        elif not meant:
            raise InputError(
                f"{place} holds {listing(alike)}, which may be one class or several. List the "
                "classes in ",
                Arg("labels"),
                ": with only one of these spellings, if they are one class.",
            )
    return tuple(label for label in found if label not in respelled)


def _spelled_alike(labels: Sequence[Label]) -> list[list[Label]]:
    return [alike for alike in grouped(labels, spelling_key).values() if len(alike) > 1]
