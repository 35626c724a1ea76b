"""Scattered points, fronts and volumes

- `roc_points` counts 10,000 random points on synthetic scores, on Dask's threads, with the checks
  of `Scores` included. The NumPy loop is timed on 40 of them, which also check the counts.
- The skeletons are `adaptive` and stored. Each size runs in a process of its own, whose peak memory
  includes the libraries.
- The grids and the xarray scan are those of "Grids and stores". `.pareto()` includes reading every
  count of its result. Each time is the median of three calls on a newly opened store, so that
  compilation does not count, and nothing is remembered.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import distroc as dr
from benchmarks.classifiers import published
from benchmarks.grid import xarray_scan
from benchmarks.harness import (
    DATA,
    GIB,
    Result,
    duration,
    in_new_process,
    memory,
    numpy_loop,
    random_costs,
    seconds,
    speedup,
    synthetic,
)
from distroc.surface.surface import source_of


def run() -> Iterator[Result]:
    yield _counting()
    with TemporaryDirectory() as folder:
        if DATA.is_dir():
            yield from _skeletons("cifar10", 10**5, Path(folder, "10.zarr"))
            yield from _skeletons("cifar100", 10**4, Path(folder, "100.zarr"))
        yield from _fronts("10⁷", 216, Path(folder, "small.zarr"), pareto_target=3)
        yield from _fronts("10⁸", 465, Path(folder, "large.zarr"), pareto_target=6)


def _fronts(size: str, resolution: int, store: Path, pareto_target: int) -> Iterator[Result]:
    scores = dr.Scores(*synthetic(10**5, 4))
    grid = dr.roc_grid(scores, resolution=resolution, log10_range=(-3, 3)).save(store)
    tiling = source_of(grid).tiling
    scan = partial(xarray_scan, store, random_costs(4, 0))
    scan_time = min(seconds(partial(scan, edges), 3) for edges in (tiling.chunk, tiling.block))
    for name, work, target in (("pareto", _pareto, pareto_target), ("volume", _volume, 3)):
        (found, time_s), peak = in_new_process(_median_of_three, work, store)
        ratio = time_s / scan_time
        yield Result(
            f"`.{name}()` on a stored {size}-point grid: {found}",
            f"{ratio:.1f}× the xarray scan ({duration(time_s)} against {duration(scan_time)})",
            f"≤ {target}×",
            ratio <= target,
        )
        yield memory("the same", peak, 1)


def _median_of_three(work, store: Path) -> tuple[str, float]:
    return work(store), seconds(partial(work, store), 3)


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
