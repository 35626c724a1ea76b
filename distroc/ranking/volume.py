"""`vus`: the volume under the complete ROC surface, with no surface."""

import math
from functools import partial
from typing import Any

import numpy as np

from distroc.errors import listing, warn
from distroc.estimate import Estimate, check_confidence, share_interval, undefined
from distroc.inputs.labels import Labels
from distroc.inputs.rows import Rows
from distroc.inputs.sample import as_seed, stratified_sample
from distroc.inputs.scores import Scores, rows_of
from distroc.kernels.arrays import Array
from distroc.kernels.softmax import log_odds, log_scores
from distroc.ranking.column import Column
from distroc.ranking.delong import TOO_FEW_ROWS, delong_estimate
from distroc.ranking.marker_volume import marker_volume
from distroc.ranking.ranges import Ranking
from distroc.ranking.tuples import tuple_volume

SAMPLE_CELLS = 2**24
SAMPLE_ROWS = 10**6


def vus(scores: Scores, *, confidence: float = 0.95, random_state: Any = 0) -> Estimate:
    """The volume under the complete ROC surface, with its confidence interval.

    It is the share of tuples, one row of each class, whose true assignment to the classes has
    the largest sum of log scores. A tuple with k best assignments, the true one among them,
    counts 1/k. So chance is 1/C!, and two classes give the AUC.

    It is exact for two classes, for a marker, and where tuples are few. Otherwise tuples are
    sampled, and `numerical_error` tells the error of that.

    Parameters
    ----------
    scores : Scores
    confidence : float
        The level of the interval.
    random_state : int
        Fixes the sample.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1, 2, 2], [1, 3, 2, 5, 4, 6], kind="marker")
    >>> dr.vus(scores).value
    0.5
    """
    check_confidence(confidence)
    rows, seed = rows_of(scores), as_seed(random_state)
    n_classes, support = len(rows.labels), rows.class_sizes()
    if not has_volume(rows.labels, support):
        return undefined(confidence)
    if n_classes == 2:
        extract = partial(_two_class_column, rows.kind, rows.one_column)
        return delong_estimate(Ranking(rows.data, extract), confidence)

    if rows.kind == "marker":
        sample = stratified_sample(rows, SAMPLE_ROWS, seed)
        credit = marker_volume(rows, sample)
    else:
        most_rows = max(min(SAMPLE_ROWS, SAMPLE_CELLS // n_classes), 2 * n_classes)
        credit = tuple_volume(rows.kind, stratified_sample(rows, most_rows, seed), seed)

    if (support <= 1).any():
        warn(TOO_FEW_ROWS)
        stderr = low = high = math.nan
    else:
        stderr = math.sqrt(credit.variance(1 / (support - 1)))
        error = math.hypot(stderr, credit.numerical_error)
        # However good one row is, its tuples still need the other classes' rows in order.
        ceiling = min(max(n_classes * credit.mean, math.sqrt(credit.mean)), 1) or 1
        low, high = share_interval(credit.mean, error, float(support.min()), confidence, ceiling)
    return Estimate(
        value=credit.mean,
        low=low,
        high=high,
        confidence=confidence,
        stderr=stderr,
        numerical_error=credit.numerical_error,
    )


def has_volume(labels: Labels, support: Array) -> bool:
    """Whether every class has rows. If not, it warns."""
    if absent := [labels[at] for at in np.flatnonzero(support == 0)]:
        warn(f"the volume is NaN, because no row has the class {listing(absent)}.")
    return not absent


def chance_volume(n_classes: int) -> float:
    return 1 / math.factorial(n_classes)


def _two_class_column(kind: str, one_column: bool, rows: Rows) -> list[Column]:
    if kind == "marker":
        values = rows.values
    elif one_column:
        values = rows.values[:, 1]
    elif kind == "probability":
        # The odds themselves, since equal ratios can have unequal differences of logs.
        first, second = rows.values.T
        with np.errstate(all="ignore"):
            values = np.where(first == second, 1.0, second / np.abs(first))
    else:
        values = log_odds(log_scores(kind, rows.values))[:, 1]
    return [Column(values, rows.codes, rows.weights)]
