"""AUC

The two-class scores are unit Gaussians, one apart, with equally common classes in random order.
Every time includes the checks of the input, and every answer is checked against the others.

- The NumPy baseline sorts each class, and calls `searchsorted` once for each side of a tie.
- The large input is two Zarr arrays, read by two worker processes of one thread and 1.5 GiB. Its
  scores are built so that the exact AUC is known: a shuffled range of integers, with a class that
  is a function of the score.
- The many-class cases have no baseline, since scikit-learn makes one call for each pair. The
  1,000 classes have 5 added to the true one, so that most tuples are right and are checked in full.
"""

import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import rapidstats.metrics
import scors
import zarr
from sklearn.metrics import average_precision_score, roc_auc_score

import distroc as dr
from benchmarks.harness import DATA, Result, duration, seconds, speedup, synthetic, workers

CHUNK_ROWS = 2 * 10**6


def run() -> Iterator[Result]:
    yield from _in_memory()
    yield from _average_precision()
    yield from _many_classes()
    yield from _larger_than_memory()


def _binary(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    truth = random.integers(2, size=n_rows)
    return truth, random.normal(size=n_rows) + truth


def _numpy_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = np.sort(scores[truth == 1]), np.sort(scores[truth == 0])
    doubled = sum(negatives.searchsorted(positives, side).sum() for side in ("left", "right"))
    return doubled / (2 * len(positives) * len(negatives))


def _time(expected: float, function, *arguments, repeats: int = 3, **options) -> float:
    np.testing.assert_allclose(function(*arguments, **options), expected, rtol=1e-9)
    return seconds(partial(function, *arguments, **options), repeats)


def _in_memory() -> Iterator[Result]:
    truth, scores = _binary(10**7)
    time_of = partial(_time, _numpy_auc(truth, scores))
    ours = time_of(dr.roc_auc_score, truth, scores, repeats=7)
    peers = {
        "rapidstats": time_of(rapidstats.metrics.roc_auc, truth.astype(bool), scores),
        "scors": time_of(scors.roc_auc, truth.astype(np.uint8), scores),
    }
    faster = min(peers, key=peers.get)
    theirs = time_of(roc_auc_score, truth, scores)
    yield speedup("binary, 10⁷ float64 rows", ours, theirs, "scikit-learn", 20)
    yield speedup(
        "the same", ours, peers[faster], f"{faster}, the faster of {' and '.join(peers)}", 4
    )
    yield speedup("the same", ours, time_of(_numpy_auc, truth, scores), "plain NumPy", 1)

    truth, scores = synthetic(10**6, 10)
    expected = dr.roc_auc_score(truth, scores, multi_class="ovo")
    times = [
        _time(expected, f, truth, scores, multi_class="ovo")
        for f in (dr.roc_auc_score, roc_auc_score)
    ]
    yield speedup("one-vs-one, 10⁶ × 10", *times, "scikit-learn", 12)

    truth, scores = _binary(1000)
    expected = _numpy_auc(truth, scores)
    times = [
        _time(expected, f, truth, scores, repeats=500) for f in (dr.roc_auc_score, roc_auc_score)
    ]
    yield speedup("binary, 1,000 rows", *times, "scikit-learn", 10)


def _average_precision(n_rows: int = 10**7) -> Iterator[Result]:
    truth, scores = _binary(n_rows)
    time_of = partial(_time, average_precision_score(truth, scores))
    ours = time_of(dr.average_precision_score, truth, scores, repeats=7)
    peers = {
        "rapidstats": time_of(rapidstats.metrics.average_precision, truth.astype(bool), scores),
        "scors": time_of(scors.average_precision, truth.astype(np.uint8), scores),
    }
    faster = min(peers, key=peers.get)
    yield speedup(
        "average precision, 10⁷ float64 rows",
        ours,
        peers[faster],
        f"{faster}, the faster of {' and '.join(peers)}",
        4,
    )


def _many_classes() -> Iterator[Result]:
    truth, scores = synthetic(50_000, 1000)
    logits = np.log(scores)
    logits[np.arange(len(truth)), truth] += 3  # else the volume is 0, and every tuple fails early
    cases = {"50,000 rows × 1,000 classes": (truth, logits)}
    if (folder := DATA / "scores" / "cifar100").is_dir():
        cases["CIFAR-100"] = (np.load(folder / "labels.npy"), np.load(folder / "scores.npy"))
    for name, inputs in cases.items():
        scores = dr.Scores(*inputs, kind="logit")
        times = [seconds(partial(f, scores), 3) for f in (dr.pairwise_auc, dr.vus)]
        yield Result(f"`pairwise_auc`; `vus`: {name}", "; ".join(map(duration, times)), "", None)


def _is_positive(ranks: np.ndarray, n_rows: int) -> np.ndarray:
    """A chance of being positive that rises with the rank."""
    return ranks * 2654435761 % n_rows < ranks


def _write(folder: Path, n_rows: int) -> float:
    """Returns the exact AUC, from the sum of the positives' ranks."""
    truth, scores = (
        zarr.create_array(
            folder / name, shape=n_rows, chunks=CHUNK_ROWS, dtype=dtype, overwrite=True
        )
        for name, dtype in (("truth", np.int8), ("scores", np.float64))
    )
    n_positives = rank_sum = 0
    for start in range(0, n_rows, CHUNK_ROWS):
        ranks = np.arange(start, start + CHUNK_ROWS) * 1_836_311_903 % n_rows  # a permutation
        positive = _is_positive(ranks, n_rows)
        truth[start : start + CHUNK_ROWS], scores[start : start + CHUNK_ROWS] = (
            positive,
            ranks / n_rows,
        )
        n_positives, rank_sum = (
            n_positives + int(positive.sum()),
            rank_sum + int(ranks[positive].sum()),
        )
    wins = rank_sum - n_positives * (n_positives - 1) // 2
    return float(Fraction(wins, n_positives * (n_rows - n_positives)))


def _larger_than_memory() -> Iterator[Result]:
    with workers(2, "1.5GiB") as client, TemporaryDirectory() as place:
        started, times, exact = set(client.nthreads()), {}, True
        for n_rows in (10**7, 5 * 10**7, 5 * 10**8):  # the first warms the workers up
            expected = _write(Path(place), n_rows)
            start = time.perf_counter()
            auc = dr.roc_auc_score(
                *(da.from_zarr(f"{place}/{name}") for name in ("truth", "scores"))
            )
            times[n_rows], exact = time.perf_counter() - start, exact and auc == expected
        restarted = set(client.nthreads()) != started
    small, large = times[5 * 10**7], times[5 * 10**8]
    yield Result(
        "5×10⁸ rows from Zarr, two workers of 1.5 GiB",
        f"{'exact' if exact else 'wrong'}; {'a' if restarted else 'no'} restart; "
        f"{large / small:.1f}× the time of 5×10⁷ rows "
        f"({duration(large)} against {duration(small)})",
        "exact; no restart; ≤ 13×",
        exact and not restarted and large <= 13 * small,
    )
