"""Finds columns that were left out, but seem to score one more class."""

import numpy as np

from distroc.inputs.columns import label_like, match_columns
from distroc.inputs.labels import Labels, folded
from distroc.inputs.score_columns import NamedColumns, first_numbers, offered_columns
from distroc.kernels.arrays import Floats

_ROUNDING = 0.01  # scores are often saved with two decimals


def ignored_classes(
    table: NamedColumns, scores: list[str], labels: Labels, kind: str, taken: list[str]
) -> list[str]:
    """The other columns that have the scores' prefix, or that complete their sums."""
    if len(scores) < 2:
        return []
    offered = offered_columns(table, [*scores, *taken])
    ignored = [name for name in dict.fromkeys(offered) if table.may_hold_numbers(name)]
    prefix = match_columns(scores, labels).prefix.casefold()
    suspects = [name for name in ignored if _has_prefix(folded(name), prefix, labels)]
    if not ignored or kind != "probability":
        return suspects
    shortfall = 1 - table.sample(scores).sum(axis=1)
    if not 1e-6 * len(shortfall) < np.nansum(np.abs(shortfall)) < np.inf:
        return []  # nothing is left for another class
    return suspects or _completing_row_sums(table, shortfall, ignored)


def _has_prefix(name: str, prefix: str, labels: Labels) -> bool:
    """Beside `p0` and `p1`, the column `p2` has their prefix, and `predict` only starts alike."""
    if not prefix or not name.startswith(prefix):
        return False
    return not prefix[-1].isalpha() or label_like(labels[0], name[len(prefix) :]) is not None


def _completing_row_sums(table: NamedColumns, shortfall: Floats, ignored: list[str]) -> list[str]:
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
