"""Whole and partial areas under the ROC curves of a ranking's columns."""

from functools import reduce
from typing import Any

import numpy as np

from distroc.kernels.arrays import Floats
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.sorting import Steps, Wins


def count_wins(ranking: Ranking) -> list[Wins]:
    return [reduce(Wins.then, ranges) for ranges in ranking.summarise(Wins.of)]


def areas(ranking: Ranking, max_fpr: float | None = None) -> tuple[Floats, Floats]:
    """Each column's AUC against the rest, NaN where it has none; and the size of its focus."""
    by_range = ranking.summarise(Wins.of)
    wins = [reduce(Wins.then, ranges) for ranges in by_range]
    aucs = np.array([column.against_rest() for column in wins])
    sizes = np.array([column.totals[column.focus] for column in wins], dtype=np.float64)
    if max_fpr is None:
        return aucs, sizes

    # Whole ranges count from the top. Only the one in which the limit falls is read again.
    limits = [max_fpr * column.totals[0] for column in wins]
    cuts = []
    for ranges, limit in zip(by_range, limits, strict=True):
        passed = np.cumsum([part.totals[0] for part in ranges[::-1]])
        cuts.append(max(len(ranges) - 1 - int(np.sum(passed < limit)), 0))
    cut_ranges = ranking.summarise(Steps.of, only=set(enumerate(cuts)))
    for at in np.flatnonzero(~np.isnan(aucs)):
        nothing = Wins(np.zeros(2, object), np.zeros(2, object), focus=1)
        top = reduce(Wins.then, by_range[at][cuts[at] + 1 :], nothing)
        width = limits[at] - top.totals[0]
        area = top.doubled[0] / 2 + width * top.totals[1] + cut_ranges[at][0].area_up_to(width)
        aucs[at] = standardised(area / wins[at].totals.prod(), max_fpr)
    return aucs, sizes


def standardised(area: Any, max_fpr: float) -> Any:
    """McClish's scale for a partial area, on which chance is 0.5 and the best is 1."""
    chance = max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2
