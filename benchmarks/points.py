"""Scattered points, fronts and volumes

- `roc_points` counts 10,000 random points on synthetic scores, on Dask's threads, with the checks
  of `Scores` included. The NumPy loop is timed on 40 of them, which also check the counts.
- The skeletons are `adaptive` and stored. Each size runs in a process of its own, whose peak memory
  includes the libraries.
- The grid is that of "Grids and stores". `.pareto()` includes reading every count of its result.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import distroc as dr
from benchmarks.classifiers import published
from benchmarks.harness import (
    DATA,
    GIB,
    Result,
    duration,
    in_new_process,
    memory,
    numpy_loop,
    seconds,
    speedup,
    synthetic,
)


def run() -> Iterator[Result]:
    yield _counting()
    with TemporaryDirectory() as folder:
        if DATA.is_dir():
            yield from _skeletons("cifar10", 10**5, Path(folder, "10.zarr"))
            yield from _skeletons("cifar100", 10**4, Path(folder, "100.zarr"))
        store = Path(folder, "grid.zarr")
        dr.roc_grid(dr.Scores(*synthetic(10**5, 4)), resolution=465, log10_range=(-3, 3)).save(
            store
        )
        for name, work in (("pareto", _pareto), ("volume", _volume)):
            (found, time_s), peak = in_new_process(_timed, work, store)
            title = f"`.{name}()` on a stored 10⁸-point grid: {found}, in {duration(time_s)}"
            yield memory(title, peak, 2)


def _counting() -> Result:
    truth, scores = synthetic(10**5, 6)
    weights = np.exp(np.random.default_rng(0).normal(size=(10_000, 6)))

    def ours():
        return dr.roc_points(dr.Scores(truth, scores), weights).counts.values

    expected = numpy_loop(truth, scores, weights[:40])
    np.testing.assert_array_equal(ours()[..., :40].transpose(2, 0, 1), expected)
    loop = seconds(lambda: numpy_loop(truth, scores, weights[:40])) / 40 * len(weights)
    return speedup("`roc_points`, 10⁵ rows, 6 classes", seconds(ours), loop, "the NumPy loop", 30)


def _timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def _skeleton(name: str, n_points: int, store: Path) -> tuple[int, float]:
    ((_, truth, values, kind),) = published(name)
    scores = dr.Scores(truth, values, kind=kind)
    dr.roc_skeleton(scores, n_points=4)
    return _timed(
        lambda: dr.roc_skeleton(scores, n_points=n_points, store=store, overwrite=True).n_points
    )


def _skeletons(name: str, n_points: int, store: Path) -> Iterator[Result]:
    (_, half_time), _ = in_new_process(_skeleton, name, n_points // 2, store)
    (n_kept, time_s), peak = in_new_process(_skeleton, name, n_points, store)
    yield Result(
        f"a skeleton of {n_kept:,} points on {name.upper().replace('R', 'R-')}",
        f"{peak / GIB:.2f} GiB at peak; {time_s / half_time:.2f}× the time of half as many "
        f"({duration(time_s)} against {duration(half_time)})",
        "≤ 2 GiB; linear, taken as ≤ 2.2×",
        peak <= 2 * GIB and time_s <= 2.2 * half_time and n_kept == n_points,
    )


def _pareto(store: Path) -> str:
    front = dr.open_surface(store).pareto()
    assert front.counts.sum() == front.n_points * 10**5
    return f"{front.n_points:,} points"


def _volume(store: Path) -> str:
    volume = dr.open_surface(store).volume()
    return f"{volume.value:.5f} ± {volume.numerical_error:.5f}"
