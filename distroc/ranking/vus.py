"""`vus`: the volume under the complete ROC surface, with no surface."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.data.rows import Rows
from distroc.data.sampling import Sample, as_seed, stratified_sample
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.errors import listing, warn
from distroc.estimate import Estimate, check_confidence, share_interval, undefined
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import log_odds, log_softmax
from distroc.parallel.threads import map_in_threads
from distroc.ranking.delong import TOO_FEW_ROWS, delong_estimate
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.effective_rows import EffectiveRows
from distroc.ranking.sorting import Column, Mapper

MAX_TUPLES = 2 * 10**6
MIN_TUPLES = 1000
WORK = 10**9  # tuples × classes²
_N_BATCHES = 32  # fixed, so that the threads do not alter what a seed gives
SAMPLE_CELLS = 2**24
SAMPLE_ROWS = 10**6


@dataclass(frozen=True)
class Credit:
    mean: float
    variances: Floats  # for each class: of its rows' own mean credits
    numerical_error: float = 0.0
    n_sampled: int = 0
    noise: Floats | float = 0.0  # the standard error of each of `variances`, if they are sampled

    def variance(self, factors: Floats) -> float:
        """The weighted sum of `variances`, or its noise where that is larger.

        Sampled ones can be negative. Clipping each at 0 would add up the noise of every class.
        """
        return max(float(self.variances @ factors), float(np.linalg.norm(self.noise * factors)))


def tuple_volume(kind: ScoreKind, sample: Sample, seed: int, sampling: bool) -> Credit:
    """Return the mean credit of tuples. With `sampling` weights, variances weigh their squares."""
    logs, spans = _floored_logs(kind, sample.rows.values), sample.spans
    weights = np.ones(len(logs)) if sample.rows.weights is None else sample.rows.weights
    shares = [weights[span] / weights[span].sum() for span in spans]
    emphases = [share / (share @ share) if sampling else np.ones(len(share)) for share in shares]
    n_tuples = min(max(WORK // len(spans) ** 2, MIN_TUPLES), MAX_TUPLES)
    n_all = math.prod(sample.sizes.tolist())
    if n_all <= n_tuples:
        strides = n_all // sample.sizes.cumprod()
        places = [
            np.arange(n_all) // stride % size
            for stride, size in zip(strides, sample.sizes, strict=True)
        ]
        credit = _weigh_all(_credits(logs, places, spans, seed), places, shares, emphases)
    else:
        random = np.random.default_rng([seed, 1])
        places = [_draw(random, share, n_tuples) for share in shares]
        credit = _weigh_drawn(_credits(logs, places, spans, seed), places, shares, emphases)

    # Where the rows are a sample themselves, that too is numerical error.
    left_out = 1 - sample.sizes / sample.full_sizes
    from_rows = credit.variance(left_out * [(share**2).sum() for share in shares])
    error = math.sqrt(credit.numerical_error**2 + from_rows)
    return replace(credit, mean=min(credit.mean, 1.0), numerical_error=error)


def _floored_logs(kind: ScoreKind, values: Floats) -> Floats:
    """Normalised logs, with every zero as one value below any that sums of the others reach."""
    logs = log_softmax(kind.logs(values))
    zeros = np.isneginf(logs)
    logs = np.maximum(logs, -1e290)
    return np.where(zeros, 2 * logs.shape[1] * logs.min(where=~zeros, initial=-1), logs)


def _draw(random: np.random.Generator, shares: Floats, n_tuples: int) -> Ints:
    rows = np.arange(len(shares), dtype=np.int32).repeat(random.multinomial(n_tuples, shares))
    return random.permutation(rows)


def _credits(logs: Floats, places: list[Ints], spans: list[slice], seed: int) -> Floats:
    from distroc.kernels.ranking.assignment import tuple_credits

    starts = np.array([span.start for span in spans], dtype=np.int32)
    tuples = np.stack(places, axis=1, dtype=np.int32) + starts
    batches = enumerate(np.array_split(tuples, _N_BATCHES))
    logs = np.ascontiguousarray(logs)
    return np.concatenate(
        map_in_threads(
            lambda batch: tuple_credits(logs, batch[1], (seed + batch[0]) % 2**32), batches
        )
    )


def _weigh_all(
    credits: Floats, places: list[Ints], shares: list[Floats], emphases: list[Floats]
) -> Credit:
    chances = np.ones(len(credits))
    for place, share in zip(places, shares, strict=True):
        chances *= share[place]
    mean = float((credits * chances).sum() / chances.sum())
    variances = [
        (np.bincount(place, (credits - mean) * chances) ** 2 / share) @ emphasis
        for place, share, emphasis in zip(places, shares, emphases, strict=True)
    ]
    return Credit(mean, np.array(variances))


def _weigh_drawn(
    credits: Floats, places: list[Ints], shares: list[Floats], emphases: list[Floats]
) -> Credit:
    n, mean = len(credits), float(credits.mean())
    deviations = credits - mean
    variances = []
    for place, share, emphasis in zip(places, shares, emphases, strict=True):
        # Products of two tuples that share a row. A tuple's own square would add its noise.
        sums, squares = (np.bincount(place, deviations**power, len(share)) for power in (1, 2))
        variances.append(((sums**2 - squares) / share) @ emphasis / (n * (n - 1)))
    spread = float((deviations**2).sum() / (n - 1))
    noise = spread * np.sqrt([2 * (emphasis @ emphasis) / (n * (n - 1)) for emphasis in emphases])
    # An error of 0 would claim that the value is exact, so allow for one tuple of the other sort.
    error = 1 / n if mean in (0, 1) else math.sqrt(spread / n)
    return Credit(mean, np.array(variances), error, n, noise)


def vus(scores: Scores, *, confidence: float = 0.95, random_state: Any = 0) -> Estimate:
    """The volume under the complete ROC surface, with its confidence interval.

    It is the share of tuples, one row of each class, whose true assignment to the classes has
    the largest sum of log scores. A tuple with k best assignments, the true one among them,
    counts 1/k. So chance is 1/C!, and two classes give the AUC.

    It is exact for two classes, for a marker, and where tuples are few. Otherwise tuples are
    sampled, and `numerical_error` tells the error of that. The interval follows the `weight_type`
    of any sample weights.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    confidence : float
        The level of the interval.
    random_state : int
        Fixes the sample.

    Returns
    -------
    Estimate
        The volume, with its interval.

    See Also
    --------
    pairwise_auc : The AUC of each pair.
    Surface.volume : The volume of the points at hand.

    References
    ----------
    Mossman, "Three-way ROCs", Medical Decision Making 19, 1999.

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
    effective = EffectiveRows.of(rows)
    if n_classes == 2:
        extract = partial(_two_class_column, rows.kind, rows.one_column, rows.has_sampling_weights)
        fewest = effective.fewest if effective.is_uneven else None
        return delong_estimate(Ranking(rows.data, extract), confidence, fewest)

    if not rows.kind.has_columns:
        sample = stratified_sample(rows, SAMPLE_ROWS, seed)
        credit = marker_volume(rows, sample)
    else:
        most_rows = max(min(SAMPLE_ROWS, SAMPLE_CELLS // n_classes), 2 * n_classes)
        sample = stratified_sample(rows, most_rows, seed)
        credit = tuple_volume(rows.kind, sample, seed, rows.has_sampling_weights)

    if (effective.sizes <= 1 + 1e-9).any():
        warn(TOO_FEW_ROWS)
        stderr = low = high = math.nan
    else:
        stderr = math.sqrt(credit.variance(1 / (effective.sizes - 1)))
        error = math.hypot(stderr, credit.numerical_error)
        # However good one row is, its tuples still need the other classes' rows in order.
        ceiling = min(max(n_classes * credit.mean, math.sqrt(credit.mean)), 1) or 1
        low, high = share_interval(credit.mean, error, effective.fewest, confidence, ceiling)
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


def _two_class_column(
    kind: ScoreKind, one_column: bool, sampling: bool, rows: Rows
) -> list[Column]:
    if not kind.has_columns:
        values = rows.values
    elif one_column:
        values = rows.values[:, 1]
    elif kind.multiplies:
        # The odds themselves, since equal ratios can have unequal differences of logs.
        first, second = rows.values.T
        with np.errstate(all="ignore"):
            values = np.where(first == second, 1.0, second / np.abs(first))
    else:
        values = log_odds(kind.logs(rows.values))[:, 1]
    squared_weights = rows.frequencies**2 if sampling else None
    return [Column(values, rows.codes, rows.weights, squared_weights=squared_weights)]


def marker_volume(rows: ScoredRows, sample: Sample) -> Credit:
    """The mean is of all rows. The variances, which only the interval needs, are the sample's."""
    from distroc.kernels.ranking.ordered import advance, entry_credits

    n_classes = len(rows.labels)
    (column,) = _column(n_classes, sample.rows)
    values, codes, shares = _entries(column, column.totals())
    forward, backward = np.eye(1, n_classes + 1)[0], np.eye(1, n_classes + 1)[0]
    before = advance(values, codes, shares, forward)
    mirrored = (values[::-1].copy(), n_classes - 1 - codes[::-1], shares[::-1].copy())
    after = advance(*mirrored, backward)[::-1].copy()
    mean = forward[-1]
    deviations = entry_credits(values, codes, shares, before, after) - mean
    rises = np.diff(codes)
    if (rises >= 0).all() and (values[1:] > values[:-1])[rises > 0].all():
        mean, deviations = 1.0, np.zeros(len(values))  # the shares add up to 1 only roughly
    if not sample.is_whole:
        ranking = Ranking(rows.data, partial(_column, n_classes))
        (ranges,) = ranking.summarise(partial(_transfer, rows.class_sizes()))
        mean = reduce(np.matmul, ranges)[0, -1]
    if rows.has_sampling_weights:
        squared = replace(column, weights=sample.shares() ** 2)
        _, _, shares = _entries(squared, squared.totals())
    return Credit(min(float(mean), 1.0), np.bincount(codes, shares * deviations**2).astype(float))


def _column(n_classes: int, rows: Rows) -> list[Column]:
    return [Column(rows.values, rows.codes, rows.weights, n_classes)]


def _entries(column: Column, support: Array) -> tuple[Floats, Ints, Floats]:
    """Each class's share at each value, by value and then by class."""
    distinct, places = np.unique(column.values, return_inverse=True)
    pairs, entries = np.unique(places * column.n_groups + column.codes, return_inverse=True)
    places, codes = np.divmod(pairs, column.n_groups)
    return distinct[places], codes, np.bincount(entries, column.weights) / support[codes]


def _transfer(support: Array, column: Column, run: Mapper) -> Floats:
    """Row j: what one range of values makes of the ways to have placed j classes below it."""
    from distroc.kernels.ranking.ordered import advance

    entries, matrix = _entries(column, support), np.eye(column.n_groups + 1)
    run(lambda placed: advance(*entries, placed)[:0].copy(), matrix)
    return matrix
