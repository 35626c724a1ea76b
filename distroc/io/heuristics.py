"""Tells when a file's columns seem to hold something other than they are read as."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distroc.data.columns import ColumnMatch, label_like, match_columns, names_class
from distroc.data.kinds import ScoreKind
from distroc.data.labels import LabelIndex, Labels
from distroc.errors import InputError, warn
from distroc.io.formats.tables import FileTable
from distroc.io.select_columns import first_numbers, offered_columns
from distroc.kernels.arrays import Floats

_TELLING_ROWS = 10  # fewer often hold two words by chance
_ROUNDING = 0.01  # scores are often saved with two decimals


def warn_of_confidence(
    table: FileTable, scores: Sequence[str], labels: Labels, kind: ScoreKind, taken: Sequence[str]
) -> None:
    """Of two classes, the predicted one never has less than a half."""
    is_lone = len(scores) == 1 and scores[0] not in table.vectors
    if not kind.multiplies or not is_lone or names_class(scores[0], labels[1]):
        return
    if (first := first_numbers(table, scores[0])) is None or (first < 0.5).any():
        return
    for name in offered_columns(table, [*scores, *taken]):
        try:
            values, others = next(table.batches(scores, [name]))
        except InputError:
            continue
        if (values < 0.5).any():
            return
        if _are_confidences(values[:, 0], others[name], labels):
            warn(
                f"{table.name}: {scores[0]!r} is taken for the probability of {labels[1]!r}, but "
                f"it is never below 0.5, like that of the predicted class in {name!r}. If so, "
                f"replace it by 1 minus itself where {labels[0]!r} is predicted. If not, rename "
                f"it 'p_{labels[1]}'."
            )
            return


def _are_confidences(values: Floats, predicted: pd.Series, labels: Labels) -> bool:
    """Whether the column may hold predictions that no threshold on the values explains."""
    filled = (predicted.notna() & (predicted.astype(str) != "")).to_numpy(bool) & ~np.isnan(values)
    codes, distinct = pd.factorize(predicted[filled], sort=True)
    if not 1 <= len(distinct) <= 2:
        return False
    classes = list(map(LabelIndex(labels).of_name, distinct))
    if None in classes:  # a model may have its own names, such as `LABEL_0`
        if len(distinct) < 2 or len(codes) < _TELLING_ROWS:
            return False
        classes = [0, 1]
    second, values = np.array(classes)[codes] == 1, values[filled]
    return bool(values[~second].max(initial=0) > (values[second].min() if second.any() else 0.5))


def ignored_classes(
    table: FileTable, scores: list[str], labels: Labels, kind: ScoreKind, taken: list[str]
) -> list[str]:
    """The other columns that have the scores' pattern, or that complete their sums."""
    if len(scores) < 2:
        return []
    offered = offered_columns(table, [*scores, *taken])
    ignored = [name for name in dict.fromkeys(offered) if table.may_hold_numbers(name)]
    match = match_columns(scores, labels)
    suspects = [name for name in ignored if _has_pattern(name, match, labels)]
    if not ignored or not kind.multiplies:
        return suspects
    shortfall = 1 - table.sample(scores).sum(axis=1)
    if not 1e-6 * len(shortfall) < np.nansum(np.abs(shortfall)) < np.inf:
        return []  # nothing is left for another class
    return suspects or _completing_row_sums(table, shortfall, ignored)


def _has_pattern(name: str, match: ColumnMatch, labels: Labels) -> bool:
    """Beside `p0` and `p1`, the column `p2` has their pattern, and `predict` only starts alike."""
    if not match.prefix + match.suffix or (inside := match.inside(name)) is None:
        return False
    return not match.prefix[-1:].isalpha() or label_like(labels[0], inside) is not None


def _completing_row_sums(table: FileTable, shortfall: Floats, ignored: list[str]) -> list[str]:
    total = np.nansum(np.abs(shortfall))
    fitting = {}
    for name in ignored:
        if (values := first_numbers(table, name)) is None:
            continue
        if np.any(values > 0) and not np.any((values < 0) | (values > shortfall + _ROUNDING)):
            fitting[name] = values
    for group in [*([name] for name in fitting), list(fitting)]:
        if np.nansum(np.abs(shortfall - sum(fitting[name] for name in group))) < total / 4:
            return group
    return []
