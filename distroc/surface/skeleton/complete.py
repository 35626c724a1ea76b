"""Every distinct point, where they are few enough: for two classes, and for a marker."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from distroc.inputs.rows import Rows
from distroc.inputs.scores import ScoredRows
from distroc.kernels.arrays import Floats
from distroc.kernels.rules import parameters_of
from distroc.kernels.softmax import log_scores
from distroc.surface.skeleton.spaces import cuts_between


def complete_points(rows: ScoredRows, most_points: int) -> Floats | None:
    width = len(rows.labels) - 1
    if rows.kind != "marker" and width > 1:
        return None
    merge = partial(_distinct, most_points + 2)
    ties = rows.shards.tally("ties", _ties, merge, rows.kind, merge).unwrap()
    cuts = cuts_between(ties)
    if math.comb(len(cuts) + width - 1, width) > most_points:
        return None
    if rows.kind == "marker":
        return np.array(list(combinations_with_replacement(cuts, width)))
    # Equal weights come first, in place of their gap's own cut.
    cuts = np.append(0, np.delete(cuts, ties.searchsorted(0, side="right")))
    return parameters_of(rows.kind, np.column_stack([cuts, np.zeros_like(cuts)]))


def _ties(rows: Rows, kind: str, distinct: Callable[[list[Floats]], Floats]) -> Floats:
    values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    if kind != "marker":
        logs = log_scores(kind, values)
        with np.errstate(invalid="ignore", over="ignore"):
            values = logs[:, 1] - logs[:, 0]
    return distinct([values[np.isfinite(values)]])


def _distinct(most: int, parts: list[Floats]) -> Floats:
    return np.unique(np.concatenate(parts))[:most]
