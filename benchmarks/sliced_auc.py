"""AUC in slices

The scores are the logistic function of unit Gaussians, one apart, with equally common classes.
Every time includes the checks of the input, and labelling the result.
Every answer is checked against the others.

- The SciPy baseline is `rankdata` along the axis, and a sum of the positives' ranks. The polars
  baseline is the same sum in a `group_by`, on both cores.
- xskillscore makes a pass for each threshold, and its exact mode takes every distinct score of all
  the cells as one. So it gets 101 even thresholds, and its answers need only be within 0.02.
- The Parquet rows are shuffled, so each group is spread over all the files. Two worker processes
  of one thread read them. Both sizes have 100 rows in a group. A group's scores are a range of
  integers, and its classes a function of the score and the group, so its exact AUC is known.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import xarray as xr
import xskillscore
from scipy.special import expit
from scipy.stats import rankdata
from scores.probability import roc_auc

import distroc as dr
from benchmarks.harness import Result, duration, seconds, speedup, workers

GROUP_ROWS = 100
FILE_ROWS = 10**6


def run() -> Iterator[Result]:
    yield from over_a_dimension(20_000)
    yield by_group(20_000)
    yield from_parquet(10**8)


def _time(
    work: Callable[[], object], expected: np.ndarray, repeats: int = 9, error: float = 1e-12
) -> float:
    np.testing.assert_allclose(work(), expected, rtol=0, atol=error)
    return seconds(work, repeats)


def _from_rank_sums(rank_sums, n_positives, n_rows):
    wins = rank_sums - n_positives * (n_positives + 1) / 2
    return wins / (n_positives * (n_rows - n_positives))


def over_a_dimension(n_cells: int) -> Iterator[Result]:
    random = np.random.default_rng(0)
    truth = random.integers(2, size=(n_cells, GROUP_ROWS))
    values = expit(random.normal(size=truth.shape) + truth)
    observed = xr.DataArray(truth, dims=("cell", "time"))
    forecast = xr.DataArray(values, dims=("cell", "time"))

    def with_scipy() -> np.ndarray:
        rank_sums = (rankdata(values, axis=1) * truth).sum(axis=1)
        return _from_rank_sums(rank_sums, truth.sum(axis=1), GROUP_ROWS)

    expected = with_scipy()
    ours = _time(lambda: dr.roc_auc_score(observed, forecast, dim="time"), expected)
    work = f"over a dimension, {n_cells:,} cells × {GROUP_ROWS}"
    yield speedup(work, ours, _time(with_scipy, expected), "SciPy's `rankdata`", 4)
    theirs = _time(lambda: roc_auc(forecast, observed, reduce_dims=["time"]), expected, repeats=3)
    yield speedup("the same", ours, theirs, "`scores`", None)
    edges = np.linspace(0, 1, 101)
    binned = partial(_binned_auc, observed, forecast, edges)
    theirs = _time(binned, expected, repeats=1, error=0.02)
    yield speedup("the same", ours, theirs, "xskillscore, which is not exact", None)


def _binned_auc(observed: xr.DataArray, forecast: xr.DataArray, edges: np.ndarray) -> xr.DataArray:
    # It applies each threshold to the truth too, so a positive must lie above them all.
    return xskillscore.roc(3 * observed - 1, forecast, edges, dim="time")


def by_group(n_groups: int) -> Result:
    random = np.random.default_rng(0)
    group = random.permutation(np.arange(n_groups).repeat(GROUP_ROWS))
    truth = random.integers(2, size=len(group))
    values = expit(random.normal(size=len(group)) + truth)
    frame = pl.DataFrame({"group": group, "y": truth, "score": values})

    def with_polars() -> pl.Series:
        y = pl.col("y")
        auc = _from_rank_sums((pl.col("score").rank() * y).sum(), y.sum(), pl.len())
        return frame.group_by("group").agg(auc=auc).sort("group")["auc"]

    expected = with_polars().to_numpy()
    ours = _time(lambda: dr.roc_auc_score(truth, values, by=group), expected)
    work = f"by group, {len(group):,} shuffled rows in {n_groups:,} groups"
    return speedup(work, ours, _time(with_polars, expected), "a rank sum in polars", 2)


def _is_positive(groups: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A chance of being positive that rises with the rank, and differs between groups."""
    return (groups * GROUP_ROWS + ranks) * 2654435761 % 1_000_003 % GROUP_ROWS < ranks


def _write(folder: Path, n_rows: int) -> np.ndarray:
    """Returns the exact AUC of each group."""
    folder.mkdir()
    n_groups = n_rows // GROUP_ROWS
    rank_sums = np.zeros(n_groups)
    n_positives = np.zeros(n_groups)
    for start in range(0, n_rows, FILE_ROWS):
        rows = np.arange(start, min(start + FILE_ROWS, n_rows))
        groups, ranks = np.divmod(rows * 1_836_311_903 % n_rows, GROUP_ROWS)  # a permutation
        positive = _is_positive(groups, ranks)
        columns = {"group": groups, "y": positive, "p": ranks / GROUP_ROWS}
        pl.DataFrame(columns).write_parquet(folder / f"{start}.parquet", row_group_size=FILE_ROWS)
        rank_sums += np.bincount(groups, positive * (ranks + 1), n_groups)
        n_positives += np.bincount(groups, positive, n_groups)
    return _from_rank_sums(rank_sums, n_positives, GROUP_ROWS)


def _parquet_auc(folder: Path) -> np.ndarray:
    scores = dr.read_scores(folder, target="y", columns=["p"], by=["group"])
    return dr.pairwise_auc(scores).sel(true=True, other=False).values


def from_parquet(n_rows: int) -> Result:
    times = []
    exact = True
    with workers(2, "1.5GiB") as client, TemporaryDirectory() as place:
        started = set(client.nthreads())
        for number, size in enumerate([n_rows // 10, n_rows // 10, n_rows]):  # the first warms up
            folder = Path(place, str(number))
            expected = _write(folder, size)
            start = time.perf_counter()
            aucs = _parquet_auc(folder)
            times.append(time.perf_counter() - start)
            exact = exact and np.array_equal(aucs, expected)
        restarted = set(client.nthreads()) != started
    _, small, large = times
    return Result(
        f"{n_rows // GROUP_ROWS:,} groups in {n_rows:,} Parquet rows, two workers of 1.5 GiB",
        f"{'exact' if exact else 'wrong'}; {'a' if restarted else 'no'} restart; "
        f"{large / small:.1f}× the time of a tenth ({duration(large)} against {duration(small)})",
        "exact; no restart; ≤ 12×",
        exact and not restarted and large <= 12 * small,
    )
