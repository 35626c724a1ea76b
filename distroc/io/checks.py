"""Refuses columns of a file that hold something other than one model's score for each class."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from distroc.data.columns import (
    ColumnMatch,
    are_named,
    class_of_lone_column,
    label_like,
    match_columns,
)
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, LabelIndex, Labels
from distroc.errors import Arg, InputError, Message, listing
from distroc.io.formats.tables import ColumnSelection, FileTable
from distroc.io.identifiers import TELLING_ROWS, may_be_decisions
from distroc.io.select_columns import COMPARING, first_numbers, offered_columns
from distroc.kernels.arrays import Bools, Floats, Ints

_ROUNDING = 0.005  # of a score that is saved with two decimals
_PREDICTION_NAME = re.compile(r"(?i)label|class|pred|hat|decision|answer|output|result|top")
_CONFIDENCE_NAME = re.compile(r"(?i)(?<![a-z])(conf|confidence|certainty|max|top)(?![a-z])")
_MOST_ROWS = 20_000  # on which a check compares ranks


def refuse_surplus_scores(table: FileTable, header: Sequence[Label] | None, labels: Labels) -> None:
    """Refuse the scores of more classes than a rule has."""
    if header is not None and len(header) > len(labels):
        raise InputError(
            f"{table.name} has the scores {listing(header)}, but the point has only the classes "
            f"{listing(labels)}. Tune a point for all classes, or name only its columns in ",
            Arg("columns"),
            ".",
        )


def refuse_left_out_class(
    table: FileTable,
    scores: list[str],
    labels: Labels,
    kind: ScoreKind,
    taken: Sequence[str],
    *,
    is_for_rule: bool,
) -> None:
    """Refuse to pass over a column that looks like the score of one more class."""
    if len(scores) < 2:
        return
    offered = dict.fromkeys(offered_columns(table, [*scores, *taken]))
    others = [name for name in offered if table.may_hold_numbers(name)]
    if not others:
        return
    match = match_columns(scores, labels)
    suspects = [name for name in others if _has_pattern(name, match, labels)]
    if kind.multiplies:
        shortfall = 1 - table.sample(scores).sum(axis=1)
        if not (np.abs(shortfall) > _ROUNDING * len(scores)).any():
            suspects = []
        suspects = suspects or _completing_row_sums(table, shortfall, others)
    elif is_for_rule and not match.prefix + match.suffix:
        suspects = _logits_beside(table, scores, others)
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
    """Beside `p0` and `p1`, the column `p2` has their pattern, and `predict` only starts alike."""
    inside = match.inside(name)
    if inside is None or not match.prefix + match.suffix:
        return False
    return not match.prefix[-1:].isalpha() or label_like(labels[0], inside) is not None


def _completing_row_sums(table: FileTable, shortfall: Floats, others: list[str]) -> list[str]:
    """Find the columns that hold most of what the probabilities lack of summing to 1."""
    total = np.nansum(np.abs(shortfall))
    if not 1e-6 * len(shortfall) < total < np.inf:
        return []
    fitting = {}
    for name in others:
        values = first_numbers(table, name)
        if values is None or not np.any(values > 0):
            continue
        if not np.any((values < 0) | (values > shortfall + 2 * _ROUNDING)):
            fitting[name] = values
    for group in [*([name] for name in fitting), list(fitting)]:
        if np.nansum(np.abs(shortfall - sum(fitting[name] for name in group))) < total / 4:
            return group
    return []


def _logits_beside(table: FileTable, scores: list[str], others: list[str]) -> list[str]:
    """Find the columns of negative fractions that stand among the scores or next to them."""
    places = [table.names.index(name) for name in scores]
    neighbours = table.names[max(min(places) - 1, 0) : max(places) + 2]
    samples = {name: first_numbers(table, name) for name in others if name in neighbours}
    return [
        name
        for name, values in samples.items()
        if values is not None and (np.modf(values)[0] < 0).any()
    ]


def refuse_sorted_lists(table: FileTable, scores: list[str]) -> None:
    """Refuse lists without class names that fall in every row, as the top few scores do."""
    if scores[0] not in table.vectors or not _are_sorted(table.sample(scores)):
        return
    values, _ = next(table.batches(scores, []))
    if _are_sorted(values):
        raise InputError(
            f"{table.name}: the lists in {scores[0]!r} fall in every row, as if sorted by score. "
            "Put them in the order of the classes. If they are, name the column in ",
            Arg("columns"),
            ", and that order in ",
            Arg("labels"),
            ".",
        )


def _are_sorted(values: Floats) -> bool:
    return len(values) >= TELLING_ROWS and not (values[:, 1:] > values[:, :-1]).any()


def _labelled_rows(table: FileTable, chosen: ColumnSelection) -> tuple[Floats, Ints]:
    """Read the first complete rows: scores of shape (rows, columns), and each row's class."""
    assert chosen.target is not None
    values, _ = next(table.batches(chosen.scores, []))
    try:
        _, truth = next(table.batches([], [chosen.target]))
    except InputError:  # one-hot lists
        return values[:0], np.empty(0, dtype=np.intp)
    n_rows = min(len(values), len(truth))
    rows = np.arange(0, n_rows, n_rows // _MOST_ROWS | 1)  # odd, in case two classes alternate
    places, distinct = pd.factorize(truth[chosen.target].iloc[rows])
    index = LabelIndex(chosen.labels)
    classes = [index.of_name(label) for label in distinct]
    codes = np.array([-1 if code is None else code for code in [*classes, None]])[places]
    is_complete = (codes >= 0) & ~np.isnan(values[rows]).any(axis=1)
    return values[rows[is_complete]], codes[is_complete]


def refuse_one_hot_truth(table: FileTable, chosen: ColumnSelection) -> None:
    """Refuse scores of 0 and 1 that only repeat the target."""
    if not may_be_decisions(table.sample(chosen.scores)):
        return
    values, codes = _labelled_rows(table, chosen)
    pairs = np.unique(np.column_stack([codes, values]), axis=0)
    if 1 < len(pairs) == len(np.unique(codes)) == len(np.unique(values, axis=0)):
        raise InputError(
            f"{table.name}: {listing(chosen.scores)} only repeat the target as 0 and 1, like "
            "one-hot truth. Name the score columns in ",
            Arg("columns"),
            ".",
        )


def refuse_two_models(table: FileTable, scores: list[str], labels: Labels, kind: ScoreKind) -> None:
    """Refuse two probabilities that rise together, unless they are named after the classes."""
    if not kind.multiplies or len(scores) != 2 or are_named(scores, labels):
        return
    values = table.sample(scores)
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < TELLING_ROWS or (values > 1).any():
        return
    deviations = values - values.mean(axis=0)
    if (deviations.prod(axis=1).sum()) > 1e-12:
        raise _two_models_error(table, scores, labels)


def refuse_columns_that_rise_together(
    table: FileTable, chosen: ColumnSelection, kind: ScoreKind, *, is_named: bool
) -> None:
    """Refuse two columns that both favour one class, and tell less together than one alone.

    Likelihoods of two classes may rise together too, but their ratio beats either of them.
    """
    if len(chosen.scores) != 2 or len(chosen.labels) != 2:
        return
    if is_named and are_named(chosen.scores, chosen.labels):
        return
    first_rows = table.sample(chosen.scores)
    if kind.multiplies and not (np.abs(first_rows.sum(axis=1) - 1) > 2 * _ROUNDING).any():
        return
    values, codes = _labelled_rows(table, chosen)
    sizes = np.bincount(codes, minlength=2)
    if sizes.min() == 0:
        return
    is_second = codes == 1
    gains = np.array([_auc(column, is_second) - 0.5 for column in values.T])
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = kind.logs(values)
        margins = np.nan_to_num(logs[:, 1] - logs[:, 0])
    standard_error = np.sqrt((1 / sizes).sum() / 12)  # of the AUC of a useless score
    favour_one_class = gains.prod() > 0 and np.abs(gains).min() > 3 * standard_error
    if favour_one_class and abs(_auc(margins, is_second) - 0.5) < np.abs(gains).max():
        raise _two_models_error(table, chosen.scores, chosen.labels)


def _auc(values: Floats, is_positive: Bools) -> float:
    ranks = pd.Series(values).rank().to_numpy()
    return float(0.5 + (ranks[is_positive].mean() - ranks[~is_positive].mean()) / len(ranks))


def _two_models_error(table: FileTable, scores: list[str], labels: Labels) -> InputError:
    return InputError(
        f"{table.name}: {listing(scores)} rise together, like two models' scores of one class. "
        "Name just one in ",
        Arg("columns"),
        ". ",
        COMPARING,
        f" If they are one model's scores of {listing(labels)}, name them after these classes, "
        "and list both in ",
        Arg("columns"),
        ".",
    )


def refuse_top_label_score(
    table: FileTable, scores: list[str], labels: Labels, kind: ScoreKind, taken: Sequence[str]
) -> None:
    """Refuse the probability of the predicted class, which of two is never below a half."""
    name = scores[0]
    is_lone = len(scores) == 1 and name not in table.vectors
    if not kind.multiplies or not is_lone or class_of_lone_column(name, labels) is not None:
        return
    first = first_numbers(table, name)
    if first is None or (first < 0.5).any():
        return
    values = next(table.batches(scores, []))[0][:, 0]
    if (values < 0.5).any():
        return
    predictions = [
        other
        for other in offered_columns(table, [name, *taken])
        if _predicts_either_class(table, other, name, labels)
    ]
    if not predictions and not (_CONFIDENCE_NAME.search(name) and len(values) >= TELLING_ROWS):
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


def _predicts_either_class(table: FileTable, name: str, score: str, labels: Labels) -> bool:
    """Tell whether a column holds predictions that no threshold on the score explains."""
    try:
        scores, cells = next(table.batches([score], [name]))
    except InputError:  # nested values
        return False
    is_filled = (cells[name].notna() & (cells[name].astype(str) != "")).to_numpy(bool)
    is_filled = is_filled & ~np.isnan(scores[:, 0])
    codes, distinct = pd.factorize(cells[name][is_filled], sort=True)
    if not 1 <= len(distinct) <= 2:
        return False
    classes = list(map(LabelIndex(labels).of_name, distinct))
    # Any column of two values may hold 0 and 1, or a model's own names such as `LABEL_0`.
    holds_class_names = None not in classes and isinstance(labels[0], str)
    if not holds_class_names and not _PREDICTION_NAME.search(name):
        return False
    if None in classes:
        if len(distinct) < 2 or len(codes) < TELLING_ROWS:
            return False
        classes = [0, 1]
    is_second = np.array(classes)[codes] == 1
    values = scores[is_filled, 0]
    lowest_of_second = values[is_second].min() if is_second.any() else 0.5
    return bool(values[~is_second].max(initial=0) > lowest_of_second)
