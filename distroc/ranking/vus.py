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
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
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
class Volume:
    """The mean credit of tuples, where a tuple earns 1/k if k assignments tie with the true one."""

    mean: float
    variances: Floats  # (classes,): among a class's rows, of the mean credit of their tuples
    numerical_error: float = 0.0
    noise: Floats | float = 0.0  # the standard error of each of `variances`, if they are sampled

    def variance(self, factors: Floats) -> float:
        """Return the weighted sum of `variances`, or its noise where that is larger.

        Sampled ones can be negative. Clipping each at 0 would add up the noise of every class.
        """
        return max(float(self.variances @ factors), float(np.linalg.norm(self.noise * factors)))


def tuple_volume(kind: ScoreKind, sample: Sample, seed: int, has_sampling_weights: bool) -> Volume:
    """Return the mean credit of all tuples of the sample's rows, or if they are many of some."""
    logs = _floored_logs(kind, sample.rows.values)
    weights = sample.rows.frequencies
    # These lists have an array for each class, with an entry for each of its rows.
    shares = [weights[span] / weights[span].sum() for span in sample.spans]
    if has_sampling_weights:  # a row then enters the variance by its squared share
        emphases = [share / (share @ share) for share in shares]
    else:
        emphases = [np.ones(len(share)) for share in shares]

    # `members[k][t]` is the row of class k in tuple t.
    n_tuples = min(max(WORK // len(shares) ** 2, MIN_TUPLES), MAX_TUPLES)
    if math.prod(sample.sizes.tolist()) <= n_tuples:
        members = _all_tuples(sample.sizes)
        average = _average_all
    else:
        random = np.random.default_rng([seed, 1])
        members = [_draw(random, share, n_tuples) for share in shares]
        average = _average_drawn
    credits = _credits(logs, members, sample.spans, seed)
    volume = average(credits, members, shares, emphases)

    # Where the rows are a sample themselves, that too is numerical error.
    left_out = 1 - sample.sizes / sample.full_sizes
    from_rows = volume.variance(left_out * [(share**2).sum() for share in shares])
    error = math.sqrt(volume.numerical_error**2 + from_rows)
    return replace(volume, mean=min(volume.mean, 1.0), numerical_error=error)


def _all_tuples(sizes: Ints) -> list[Ints]:
    """Enumerate the tuples as `np.indices` would, which cannot take more than 64 classes."""
    n_tuples = math.prod(sizes.tolist())
    strides = n_tuples // sizes.cumprod()
    numbers = np.arange(n_tuples)
    return [numbers // stride % size for stride, size in zip(strides, sizes, strict=True)]


def _floored_logs(kind: ScoreKind, values: Floats) -> Floats:
    """Return log-probabilities, with log 0 as a finite value below any sum of the others."""
    logs = log_softmax(kind.logs(values))
    zeros = np.isneginf(logs)
    logs = np.maximum(logs, -1e290)
    return np.where(zeros, 2 * logs.shape[1] * logs.min(where=~zeros, initial=-1), logs)


def _draw(random: np.random.Generator, shares: Floats, n_tuples: int) -> Ints:
    """Draw one class's row for each tuple, with replacement."""
    rows = np.arange(len(shares), dtype=np.int32).repeat(random.multinomial(n_tuples, shares))
    return random.permutation(rows)


def _credits(logs: Floats, members: list[Ints], spans: list[slice], seed: int) -> Floats:
    """Solve each tuple's assignment problem, and return its credit."""
    from distroc.kernels.ranking.assignment import tuple_credits

    starts = np.array([span.start for span in spans], dtype=np.int32)
    tuples = np.stack(members, axis=1, dtype=np.int32) + starts
    batches = np.array_split(tuples, _N_BATCHES)
    logs = np.ascontiguousarray(logs)

    def solve(number: int) -> Floats:
        return tuple_credits(logs, batches[number], (seed + number) % 2**32)

    return np.concatenate(map_in_threads(solve, range(len(batches))))


def _average_all(
    credits: Floats, members: list[Ints], shares: list[Floats], emphases: list[Floats]
) -> Volume:
    """Average the credits of all tuples, each weighted by the product of its rows' shares."""
    weights = np.ones(len(credits))
    for member, share in zip(members, shares, strict=True):
        weights *= share[member]
    mean = float((credits * weights).sum() / weights.sum())
    deviations = (credits - mean) * weights
    variances = []
    for member, share, emphasis in zip(members, shares, emphases, strict=True):
        variances.append((np.bincount(member, deviations) ** 2 / share) @ emphasis)
    return Volume(mean, np.array(variances))


def _average_drawn(
    credits: Floats, members: list[Ints], shares: list[Floats], emphases: list[Floats]
) -> Volume:
    """Average the credits of tuples that were drawn in proportion to their rows' shares."""
    n = len(credits)
    mean = float(credits.mean())
    deviations = credits - mean
    variances = []
    for member, share, emphasis in zip(members, shares, emphases, strict=True):
        # Products of two tuples that share a row. A tuple's own square would add its noise.
        sums = np.bincount(member, deviations, len(share))
        squares = np.bincount(member, deviations**2, len(share))
        variances.append(((sums**2 - squares) / share) @ emphasis / (n * (n - 1)))
    spread = float((deviations**2).sum() / (n - 1))
    noise = spread * np.sqrt([2 * (emphasis @ emphasis) / (n * (n - 1)) for emphasis in emphases])
    # An error of 0 would claim that the value is exact, so allow for one tuple of the other sort.
    error = 1 / n if mean in (0, 1) else math.sqrt(spread / n)
    return Volume(mean, np.array(variances), error, noise)


def vus(scores: Scores, *, confidence: float = 0.95, random_state: Any = 0) -> Estimate:
    """Compute the volume under the complete ROC surface, with its confidence interval.

    It is the share of tuples, one row of each class, whose true assignment to the classes has
    the largest sum of log scores. A tuple with k best assignments, the true one among them,
    counts 1/k. So chance is 1/C!, and two classes give the AUC.

    It is exact for two classes, for a marker, and where tuples are few. Otherwise tuples are
    sampled, and `numerical_error` tells the error of that. The interval follows the `weight_type`
    of any sample weights.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores. Any slices, from `by` or `dim`, are pooled.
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
    rows = rows_of(scores)
    seed = as_seed(random_state)
    n_classes = len(rows.labels)
    if not has_volume(rows.labels, rows.class_sizes()):
        return undefined(confidence)
    effective = EffectiveRows.of(rows)
    if n_classes == 2:
        extract = partial(_two_class_column, rows.kind, rows.one_column, rows.has_sampling_weights)
        fewest = effective.fewest if effective.is_uneven else None
        return delong_estimate(Ranking(rows.data, extract), confidence, fewest)

    if not rows.kind.has_columns:
        sample = stratified_sample(rows, SAMPLE_ROWS, seed)
        volume = marker_volume(rows, sample)
    else:
        most_rows = max(min(SAMPLE_ROWS, SAMPLE_CELLS // n_classes), 2 * n_classes)
        sample = stratified_sample(rows, most_rows, seed)
        volume = tuple_volume(rows.kind, sample, seed, rows.has_sampling_weights)

    if (effective.sizes <= 1 + 1e-9).any():
        warn(TOO_FEW_ROWS)
        stderr = low = high = math.nan
    else:
        stderr = math.sqrt(volume.variance(1 / (effective.sizes - 1)))
        error = math.hypot(stderr, volume.numerical_error)
        # However good one row is, its tuples still need the other classes' rows in order.
        ceiling = min(max(n_classes * volume.mean, math.sqrt(volume.mean)), 1) or 1
        low, high = share_interval(volume.mean, error, effective.fewest, confidence, ceiling)
    return Estimate(
        value=volume.mean,
        low=low,
        high=high,
        confidence=confidence,
        stderr=stderr,
        numerical_error=volume.numerical_error,
    )


def has_volume(labels: Labels, support: Array) -> bool:
    """Tell whether every class has rows, and warn if not."""
    absent = [labels[code] for code in np.flatnonzero(support == 0)]
    if absent:
        warn(f"the volume is NaN, because no row has the class {listing(absent)}.")
    return not absent


def chance_volume(n_classes: int) -> float:
    return 1 / math.factorial(n_classes)


def _two_class_column(
    kind: ScoreKind, one_column: bool, sampling: bool, rows: Rows
) -> list[Column]:
    """Return the column whose AUC is the volume of two classes: the odds of the second."""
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


def marker_volume(rows: ScoredRows, sample: Sample) -> Volume:
    """Return the share of tuples whose markers rise along the classes, by dynamic programming.

    The mean is of all rows. The variances, which only the interval needs, are the sample's.
    """
    from distroc.kernels.ranking.ordered import advance, entry_credits

    n_classes = len(rows.labels)
    (column,) = _column(n_classes, sample.rows)
    values, codes, shares = _entries(column, column.totals())

    # `advance` updates its last argument, whose entry j is the share of ways to have placed j
    # classes in order. One pass from below and one from above give each entry's mean credit.
    from_below = np.eye(1, n_classes + 1)[0]
    before = advance(values, codes, shares, from_below)
    from_above = np.eye(1, n_classes + 1)[0]
    mirrored_codes = n_classes - 1 - codes[::-1]
    after = advance(values[::-1].copy(), mirrored_codes, shares[::-1].copy(), from_above)
    mean = from_below[-1]
    deviations = entry_credits(values, codes, shares, before, after[::-1].copy()) - mean

    rises = np.diff(codes)
    is_separated = (rises >= 0).all() and (values[1:] > values[:-1])[rises > 0].all()
    if is_separated:  # the shares add up to 1 only roughly
        mean = 1.0
        deviations = np.zeros(len(values))
    if not sample.is_whole:
        ranking = Ranking(rows.data, partial(_column, n_classes))
        (ranges,) = ranking.summarise(partial(_transfer, rows.class_sizes()))
        mean = reduce(np.matmul, ranges)[0, -1]
    if rows.has_sampling_weights:
        squared = replace(column, weights=sample.shares() ** 2)
        _, _, shares = _entries(squared, squared.totals())
    variances = np.bincount(codes, shares * deviations**2).astype(float)
    return Volume(min(float(mean), 1.0), variances)


def _column(n_classes: int, rows: Rows) -> list[Column]:
    return [Column(rows.values, rows.codes, rows.weights, n_classes)]


def _entries(column: Column, support: Array) -> tuple[Floats, Ints, Floats]:
    """Return the sorted distinct pairs of a value and a class, with their shares of that class."""
    distinct, places = np.unique(column.values, return_inverse=True)
    pairs, entries = np.unique(places * column.n_groups + column.codes, return_inverse=True)
    places, codes = np.divmod(pairs, column.n_groups)
    return distinct[places], codes, np.bincount(entries, column.weights) / support[codes]


def _transfer(support: Array, column: Column, run: Mapper) -> Floats:
    """Return the transfer matrix of one range of values, of shape (classes + 1, classes + 1).

    Its row j is what the range makes of the ways to have placed j classes below it.
    """
    from distroc.kernels.ranking.ordered import advance

    entries = _entries(column, support)
    matrix = np.eye(column.n_groups + 1)

    def advance_in_place(row: Floats) -> None:
        advance(*entries, row)

    run(advance_in_place, matrix)
    return matrix
