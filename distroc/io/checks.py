"""Refuses columns of a file that hold something other than one model's score for each class.

These checks need a file's other columns, or work without the truth, as `distroc apply` must.
Those that compare the scores with the truth are in `data/plausibility.py`.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from distroc.data import plausibility
from distroc.data.columns import (
    ColumnMatch,
    are_named,
    class_of_lone_column,
    label_like,
    match_columns,
)
from distroc.data.kinds import ScoreKind
from distroc.data.labels import LabelIndex, Labels
from distroc.data.readers import MISSING
from distroc.data.rows import Rows, encode
from distroc.errors import Arg, InputError, Message, listing
from distroc.io.identifiers import MIN_ROWS_TO_JUDGE, may_be_decisions
from distroc.io.select_columns import HOW_TO_COMPARE, Selection, first_numbers, offered_columns
from distroc.io.table import Table
from distroc.kernels.arrays import Floats

_ROUNDING = 0.005  # of a score that is saved with two decimals
_PREDICTION_NAME = re.compile(r"(?i)label|class|pred|hat|decision|answer|output|result|top")
_CONFIDENCE_NAME = re.compile(r"(?i)(?<![a-z])(conf|confidence|certainty|max|top)(?![a-z])")


def refuse_surplus_scores(table: Table, selection: Selection) -> None:
    """Refuse the scores of more classes than a rule has."""
    header = selection.header
    if header is not None and len(header) > len(selection.labels):
        raise InputError(
            f"{table.name} has the scores {listing(header)}, but the point has only the classes "
            f"{listing(selection.labels)}. Tune a point for all classes, or name only its columns "
            "in ",
            Arg("columns"),
            ".",
        )


def refuse_left_out_class(
    table: Table, selection: Selection, kind: ScoreKind, taken: Sequence[str], *, is_for_rule: bool
) -> None:
    """Refuse to pass over a column that looks like the score of one more class."""
    scores = selection.scores
    if len(scores) < 2:
        return
    offered = dict.fromkeys(offered_columns(table, [*scores, *taken]))
    others = [name for name in offered if table.may_hold_numbers(name)]
    if not others:
        return

    match = match_columns(scores, selection.labels)
    suspects = [name for name in others if _has_pattern(name, match, selection.labels)]
    if kind.multiplies:
        proba = table.sample(scores)
        sum_to_one = not (np.abs(proba.sum(axis=1) - 1) > _ROUNDING * len(scores)).any()
        if sum_to_one or not suspects:
            suspects = _find_completing_columns(table, proba, others, kind)
    elif is_for_rule and not (match.prefix or match.suffix):
        suspects = _find_logits_beside(table, scores, others)
    if not suspects:
        return

    if is_for_rule:
        problem = Message("that the point lacks. Tune a point for all classes")
    else:
        problem = Message("with no rows. List the classes in ", Arg("labels"))
    raise InputError(
        f"{table.name}: {listing(suspects)} looks like the score of a class ",
        problem,
        ". If it is none, name the score columns in ",
        Arg("columns"),
        ".",
    )


def _has_pattern(name: str, match: ColumnMatch, labels: Labels) -> bool:
    """Tell whether a name has the scores' pattern: beside `p0`, `p2` has, and `predict` has not."""
    inside = match.inside(name)
    if inside is None or not (match.prefix or match.suffix):
        return False
    return not match.prefix[-1:].isalpha() or label_like(labels[0], inside) is not None


def _find_completing_columns(
    table: Table, proba: Floats, others: list[str], kind: ScoreKind
) -> list[str]:
    """Find one column, or else several, with which the probabilities sum to 1."""
    is_complete = np.isfinite(proba).all(axis=1)
    proba = proba[is_complete]
    if np.allclose(proba.sum(axis=1), 1, rtol=0, atol=1e-6):  # so the others need not be read
        return []
    columns = {}
    for name in others:
        values = first_numbers(table, name)
        if values is not None and np.any(values > 0):
            columns[name] = np.nan_to_num(values[is_complete])
    groups = [[name] for name in columns]
    if len(columns) > 1:
        groups.append(list(columns))
    for names in groups:
        beside = np.column_stack([columns[name] for name in names])
        found = plausibility.find_left_out_classes(proba, beside, names, [], kind)
        if found:
            return found
    return []


def _find_logits_beside(table: Table, scores: list[str], others: list[str]) -> list[str]:
    """Find the columns of negative fractions that stand among the scores or next to them."""
    positions = [table.names.index(name) for name in scores]
    neighbours = table.names[max(min(positions) - 1, 0) : max(positions) + 2]
    found = []
    for name in others:
        values = first_numbers(table, name) if name in neighbours else None
        if values is not None and (np.modf(values)[0] < 0).any():
            found.append(name)
    return found


def refuse_sorted_lists(table: Table, selection: Selection) -> None:
    """Refuse lists without class names that fall in every row, as the top few scores do."""
    scores = selection.scores
    if selection.header is not None or scores[0] not in table.vectors or table.unnamed_scores:
        return
    if _fall_in_every_row(table.sample(scores)) and _fall_in_every_row(_first_batch(table, scores)):
        raise InputError(
            f"{table.name}: the lists in {scores[0]!r} fall in every row, as if sorted by score. "
            "Put them in the order of the classes. If they are, name the column in ",
            Arg("columns"),
            ", and that order in ",
            Arg("labels"),
            ".",
        )


def _fall_in_every_row(values: Floats) -> bool:
    return len(values) >= MIN_ROWS_TO_JUDGE and not (values[:, 1:] > values[:, :-1]).any()


def _first_batch(table: Table, scores: list[str]) -> Floats:
    """Read many more rows than a sample has: all that are in memory, or else one shard."""
    values, _ = next(table.batches(scores))
    return np.asarray(values["y_score"])


def _first_labelled_rows(table: Table, selection: Selection, target: str) -> Rows:
    """Read the complete rows of the first batch, with their classes."""
    batch, _ = next(table.batches(selection.scores, (), {"target": target}, selection.labels))
    codes, _ = encode(np.asarray(batch["target"]), selection.labels)
    values = batch["y_score"]
    is_complete = (codes != MISSING) & ~np.isnan(values).any(axis=1)
    return plausibility.thinned(Rows(codes, values, None)[is_complete])


def refuse_one_hot_truth(table: Table, selection: Selection, target: str) -> None:
    """Refuse scores of 0 and 1 that only repeat the target."""
    first = first_numbers(table, selection.scores[0])
    if first is not None and not may_be_decisions(first):  # so the others need not be read
        return
    if table.unnamed_scores or not may_be_decisions(table.sample(selection.scores)):
        return
    rows = _first_labelled_rows(table, selection, target)
    n_pairs = len(np.unique(np.column_stack([rows.codes, rows.values]), axis=0))
    n_classes = len(np.unique(rows.codes))
    n_patterns = len(np.unique(rows.values, axis=0))
    if 1 < n_pairs == n_classes == n_patterns:
        raise InputError(
            f"{table.name}: {listing(selection.scores)} only repeat the target as 0 and 1, like "
            "one-hot truth. Name the score columns in ",
            Arg("columns"),
            ".",
        )


def refuse_two_probabilities(table: Table, selection: Selection, kind: ScoreKind) -> None:
    """Refuse two probabilities that rise together, unless they are named after the classes."""
    scores = selection.scores
    if not kind.multiplies or len(scores) != 2 or are_named(scores, selection.labels):
        return
    values = table.sample(scores)
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < MIN_ROWS_TO_JUDGE or (values > 1).any():
        return
    deviations = values - values.mean(axis=0)
    if deviations.prod(axis=1).sum() > 1e-12:
        raise InputError(
            f"{table.name}: {listing(scores)} rise together, like two models' scores of one "
            "class. Name just one in ",
            Arg("columns"),
            ". ",
            _two_models_advice(selection.labels),
        )


def refuse_two_models(table: Table, selection: Selection, kind: ScoreKind, target: str) -> None:
    """Judge two columns as if they had no names, since `model_0` and `model_1` fit by chance."""
    if len(selection.scores) != 2 or len(selection.labels) != 2:
        return
    row_sums = table.sample(selection.scores).sum(axis=1)
    if kind.multiplies and not (np.abs(row_sums - 1) > 2 * _ROUNDING).any():
        return
    rows = _first_labelled_rows(table, selection, target)
    try:
        plausibility.check_unnamed(rows, selection.labels, kind, one_column=False)
    except InputError as error:
        place = f"{table.name}, columns {listing(selection.scores)}: "
        raise InputError(place, error, " ", _two_models_advice(selection.labels)) from None


def _two_models_advice(labels: Labels) -> Message:
    return Message(
        HOW_TO_COMPARE,
        f" If they are one model's scores of {listing(labels)}, name them after these classes, "
        "and list both in ",
        Arg("columns"),
        ".",
    )


def refuse_top_label_score(
    table: Table, selection: Selection, kind: ScoreKind, taken: Sequence[str]
) -> None:
    """Refuse the probability of the predicted class, which of two is never below a half."""
    name = selection.scores[0]
    labels = selection.labels
    if len(selection.scores) > 1 or not kind.multiplies or table.unnamed_scores:
        return
    if class_of_lone_column(name, labels) is not None:
        return
    first = first_numbers(table, name)
    if first is None or (first < 0.5).any():
        return
    values = _first_batch(table, [name])[:, 0]
    if (values < 0.5).any():
        return

    others = offered_columns(table, [name, *taken])
    predictions = [other for other in others if _predicts_either_class(table, other, name, labels)]
    is_named_so = _CONFIDENCE_NAME.search(name) and len(values) >= MIN_ROWS_TO_JUDGE
    if not predictions and not is_named_so:
        return
    place = f" in {predictions[0]!r}" if predictions else ""
    raise InputError(
        f"{table.name}: {name!r} is never below 0.5, like the probability of the predicted "
        f"class{place}, and a lone column must be that of {labels[1]!r}. Replace it by 1 minus "
        f"itself where {labels[0]!r} is predicted. If it is right as it is, rename it ",
        f"'p_{labels[1]}', and name that in ",
        Arg("columns"),
        ".",
    )


def _predicts_either_class(table: Table, name: str, score: str, labels: Labels) -> bool:
    """Tell whether a column holds predictions that no threshold on the score explains."""
    try:
        batch, kept = next(table.batches([score], [name]))
    except InputError:  # nested values
        return False
    scores = batch["y_score"][:, 0]
    cells = kept[name]
    is_filled = (cells.notna() & (cells.astype(str) != "")).to_numpy(bool) & ~np.isnan(scores)
    codes, distinct = pd.factorize(cells[is_filled], sort=True)
    if len(distinct) not in (1, 2):
        return False

    # Any column of two values may hold 0 and 1, or a model's own names such as `LABEL_0`.
    classes = list(map(LabelIndex(labels).of_name, distinct))
    holds_class_names = None not in classes and isinstance(labels[0], str)
    if not holds_class_names and not _PREDICTION_NAME.search(name):
        return False
    if None in classes:
        if len(distinct) < 2 or len(codes) < MIN_ROWS_TO_JUDGE:
            return False
        classes = [0, 1]

    scores = scores[is_filled]
    is_second = np.array(classes)[codes] == 1
    lowest_of_second = scores[is_second].min() if is_second.any() else 0.5
    return bool(scores[~is_second].max(initial=0) > lowest_of_second)
