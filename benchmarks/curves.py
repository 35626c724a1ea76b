"""Curves and their resamples

The scores are unit Gaussians, one apart, with equally common classes. Every time is that of the
public `Curve`, with the checks of the input, the sort and the interval. Values must agree with the
baseline's to 1e-9, and an interval's ends to a quarter of its width.

- rapidstats resamples the whole AUC, on both cores, since it has no partial one.
- The NumPy loop sorts once. For each resample it draws a weight for each group, spreads those over
  the rows, and takes cumulative sums.
- The Dask scores are made in their tasks. Each class's are a range of integers in a scrambled
  order, so the exact answers are known. Two worker processes of one thread sort them.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import dask.array as da
import numpy as np
import rapidstats
import scors

import distroc as dr
from benchmarks.harness import DATA, Result, duration, seconds, speedup, workers
from distroc.estimate import Estimate

MAX_FPR = 0.1
CHUNK_ROWS = 2 * 10**6


def run() -> Iterator[Result]:
    yield resampled_rows(25_000)
    yield resampled_groups(25_000, 1_000)
    yield average_precision(10**7)
    yield on_dask(2 * 10**8)
    yield from speakers(2_000)


def _scores(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    truth = random.random(n_rows) < 0.5
    return truth, random.normal(size=n_rows) + truth


def _check(found: Estimate, value: float, low: float, high: float) -> None:
    np.testing.assert_allclose(found.value, value, rtol=0, atol=1e-9)
    np.testing.assert_allclose([found.low, found.high], [low, high], rtol=0, atol=(high - low) / 4)


def _partial_auc(fpr: np.ndarray, tpr: np.ndarray) -> float:
    stop = fpr.searchsorted(MAX_FPR)
    last = np.interp(MAX_FPR, fpr[stop - 1 : stop + 1], tpr[stop - 1 : stop + 1])
    return np.trapezoid(np.r_[0, tpr[:stop], last], np.r_[0, fpr[:stop], MAX_FPR])


def _eer(fpr: np.ndarray, tpr: np.ndarray) -> float:
    return np.interp(1, fpr + tpr, fpr)


def _numpy_loop(
    statistic: Callable[[np.ndarray, np.ndarray], float],
    truth: np.ndarray,
    scores: np.ndarray,
    subjects: list[np.ndarray],
    n_resamples: int,
) -> tuple[float, float, float]:
    """Return the value and the percentile interval, for one or two subjects in each row."""
    random = np.random.default_rng(0)
    order = np.argsort(-scores)
    is_positive = truth[order].astype(float)
    step_ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    if len(step_ends) == len(order):
        step_ends = slice(None)
    n_subjects = max(column.max() for column in subjects) + 1
    first = subjects[0][order].astype(np.intp)
    # A row of one subject takes its second factor from a spare place, which holds 1.
    second = np.where(subjects[-1][order] == first, n_subjects, subjects[-1][order]).astype(np.intp)

    def of(drawn: np.ndarray) -> float:
        weights = drawn[first]
        if len(subjects) == 2:
            weights *= np.append(drawn, 1)[second]
        tp = (weights * is_positive).cumsum()[step_ends]
        fp = weights.cumsum()[step_ends] - tp
        return statistic(fp / fp[-1], tp / tp[-1])

    values = [of(random.exponential(size=n_subjects)) for _ in range(n_resamples)]
    return of(np.ones(n_subjects)), *np.quantile(values, [0.025, 0.975])


def resampled_rows(n_rows: int) -> Result:
    truth, scores = _scores(n_rows)

    def ours() -> Estimate:
        return dr.Curve(truth, scores, n_resamples=1000).auc(MAX_FPR, standardize=False)

    def theirs() -> tuple[float, float, float]:
        return rapidstats.Bootstrap(iterations=1000, seed=0).roc_auc(truth, scores)

    _check(ours(), *_numpy_loop(_partial_auc, truth, scores, [np.arange(n_rows)], 1000))
    low, _, high = theirs()
    _check(dr.Curve(truth, scores).auc(), rapidstats.metrics.roc_auc(truth, scores), low, high)
    work = f"1,000 resamples of a partial AUC, {n_rows:,} rows"
    return speedup(work, seconds(ours, 25), seconds(theirs, 3), "rapidstats' AUC", 50)


def resampled_groups(n_rows: int, n_groups: int) -> Result:
    truth, scores = _scores(n_rows)
    groups = np.random.default_rng(1).integers(n_groups, size=n_rows)

    def ours() -> Estimate:
        curve = dr.Curve(truth, scores, groups=groups, n_resamples=1000)
        return curve.auc(MAX_FPR, standardize=False)

    theirs = partial(_numpy_loop, _partial_auc, truth, scores, [groups], 1000)
    _check(ours(), *theirs())
    work = f"the same with {n_groups:,} groups"
    return speedup(work, seconds(ours, 25), seconds(theirs), "a NumPy loop that sorts once", 10)


def average_precision(n_rows: int) -> Result:
    truth, scores = _scores(n_rows)
    peers = {
        "scors": partial(scors.average_precision, truth, scores),
        "rapidstats": partial(rapidstats.metrics.average_precision, truth, scores),
    }

    def ours() -> float:
        return dr.Curve(truth, scores, n_resamples=0).average_precision().value

    for peer in peers.values():
        np.testing.assert_allclose(ours(), peer(), rtol=0, atol=1e-9)
    times = {name: seconds(peer, 3) for name, peer in peers.items()}
    fastest = min(times, key=times.get)
    work = f"`Curve.average_precision`, {n_rows:,} rows"
    return speedup(work, seconds(ours), times[fastest], f"{fastest}, the faster peer", 4)


def _integer_scores(rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Give the m even rows the scores 0 to m - 1, and the odd rows those plus 0.9 m."""
    per_class = n_rows // 2
    return (rows // 2 * 1_836_311_903 % per_class + rows % 2 * (9 * per_class // 10)).astype(float)


def _is_exact_on_dask(n_rows: int) -> bool:
    rows = da.arange(n_rows, chunks=CHUNK_ROWS)
    scores = rows.map_blocks(_integer_scores, n_rows, dtype=float)
    curve = dr.Curve(rows % 2 == 1, scores, n_resamples=0)
    miss_rate = curve.band("det").loc[1e-4, "value"]
    # Where the classes overlap, the two error rates add up to 0.1.
    return np.allclose([curve.eer().value, miss_rate], [0.05, 0.1 - 1e-4], rtol=0, atol=1e-12)


def on_dask(n_rows: int) -> Result:
    times = []
    exact = True
    with workers(2, "1.5GiB") as client:
        started = set(client.nthreads())
        for size in [n_rows // 10, n_rows // 10, n_rows]:  # the first warms up
            start = time.perf_counter()
            exact = _is_exact_on_dask(size) and exact
            times.append(time.perf_counter() - start)
        restarted = set(client.nthreads()) != started
    _, small, large = times
    return Result(
        f"EER, and misses at 10⁻⁴ false matches, {n_rows:,} Dask scores, two workers of 1.5 GiB",
        f"{'exact' if exact else 'wrong'}; {'a' if restarted else 'no'} restart; "
        f"{large / small:.1f}× the time of a tenth ({duration(large)} against {duration(small)})",
        "exact; no restart; ≤ 12×",
        exact and not restarted and large <= 12 * small,
    )


def speakers(n_resamples: int) -> Iterator[Result]:
    path = DATA / "scores" / "voxceleb1h.npz"
    if not path.exists():
        return
    data = np.load(path)
    truth = data["genuine"]
    scores = data["resnetse34v2"]
    pair = [data["enrol_speaker"], data["test_speaker"]]

    def ours() -> Estimate:
        return dr.Curve(truth, scores, groups=pair, n_resamples=n_resamples).eer()

    start = time.perf_counter()
    expected = _numpy_loop(_eer, truth, scores, pair, n_resamples)
    theirs = time.perf_counter() - start
    _check(ours(), *expected)
    work = f"voxceleb1h's EER, {n_resamples:,} resamples of its speakers"
    yield speedup(work, seconds(ours), theirs, "that NumPy loop", 10)
