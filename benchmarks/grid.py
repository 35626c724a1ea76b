"""Grids and stores

The scores are synthetic: the softmax of unit Gaussians, with 2 added to the true class. The
tied case rounds them to steps of 1/15, as 15 nearest neighbours would.

- distroc's time includes `Scores`, with its checks, and runs on Dask's threads. Compilation is
  left out. In memory, it ends with one int64 NumPy array, `.counts.values`.
- The NumPy loop is `bincount(y*C + (f*w).argmax(1))` for each point, on one core. It is timed on a
  sample of 40 points and scaled to the whole grid. Those points also check distroc's counts.
- The Zarr baseline writes counts that are already in memory, with the same chunks and codecs, a
  block at a time on as many threads. Its time is the better of that and one single write.
- The xarray scan weighs the stored counts with `xarray.dot` and takes `argmin`, on Dask's threads,
  with whichever is faster of the stored chunks and distroc's blocks as Dask chunks. The figures
  are over five random cost matrices, and every answer is checked against the scan's.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import cpu_count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import xarray as xr
import zarr

import distroc as dr
from benchmarks.harness import (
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
from distroc.storage.lease import Folder
from distroc.surface.surface import source_of

SAMPLED_POINTS = 40


def run() -> Iterator[Result]:
    yield _in_memory("10⁶ rows, 4 classes, r=101", *synthetic(10**6, 4), 101, 20_000)
    yield _in_memory("10⁵ rows, 6 classes, r=15", *synthetic(10**5, 6), 15, 5_000)
    truth, scores = synthetic(10**6, 4)
    yield _in_memory(
        "10⁶ tied rows, 4 classes, r=101", truth, np.round(scores * 15) / 15, 101, None
    )
    with TemporaryDirectory() as folder:
        store = Path(folder, "surface.zarr")
        yield from _saving(store)
        yield from _querying(store)
    yield _help()


def _in_memory(name, truth, scores, resolution, target) -> Result:
    def ours():
        return dr.roc_grid(
            dr.Scores(truth, scores), resolution=resolution, log10_range=(-3, 3)
        ).counts.compute()

    counts = ours()
    n_classes = scores.shape[1]
    index = np.random.default_rng(0).integers(resolution, size=(SAMPLED_POINTS, n_classes - 1))
    weights = np.insert(counts["weight_1"].values[index], 0, 1, axis=1)
    expected = numpy_loop(truth, scores, weights)
    np.testing.assert_array_equal(counts.values[:, :, *index.T].transpose(2, 0, 1), expected)
    del counts
    per_point = seconds(lambda: numpy_loop(truth, scores, weights), 3) / SAMPLED_POINTS
    loop = per_point * resolution ** (n_classes - 1)
    return speedup(f"grid in memory, {name}", seconds(ours), loop, "the NumPy loop", target)


def _save(store: Path) -> float:
    truth, scores = synthetic(10**5, 4)
    dr.roc_grid(dr.Scores(truth, scores), resolution=101, log10_range=(-3, 3)).save(store)

    def save():
        dr.roc_grid(dr.Scores(truth, scores), resolution=465, log10_range=(-3, 3)).save(store)

    times = []
    for _ in range(3):
        shutil.rmtree(store)
        times.append(seconds(save, 1))
    return statistics.median(times)


def _saving(store: Path) -> Iterator[Result]:
    ours, peak = in_new_process(_save, store)
    stored = zarr.open_array(store / "counts", mode="r")
    counts, blocks = stored[...], source_of(dr.open_surface(store)).tiling.blocks()

    def write(regions) -> float:
        copy = zarr.create_array(
            store.with_name("copy.zarr"),
            shape=stored.shape,
            dtype=stored.dtype,
            chunks=stored.chunks,
            compressors=stored.compressors,
            fill_value=stored.fill_value,
            config={"write_empty_chunks": True},
            overwrite=True,
        )
        start = time.perf_counter()
        with ThreadPoolExecutor(cpu_count()) as pool:
            list(pool.map(lambda at: copy.__setitem__((..., *at), counts[..., *at]), regions))
        return time.perf_counter() - start

    baseline = min(statistics.median(write(blocks) for _ in range(3)), write([()]))
    work = "10⁸ points saved, 10⁵ rows, 4 classes, r=465"
    measured = (
        f"{ours / baseline:.2f}× Zarr's time ({duration(ours)} against {duration(baseline)}); "
        f"compressed {stored.nbytes / stored.nbytes_stored():.1f}-fold"
    )
    yield Result(work, measured, "≤ 3×", ours <= 3 * baseline)
    yield memory("the same", peak, 2)


def xarray_scan(store: Path, costs: np.ndarray, edges: tuple[int, ...]) -> int:
    chunks = dict(zip(["weight_1", "weight_2", "weight_3"], edges, strict=True))
    data = xr.open_zarr(store, consolidated=False, chunks=chunks)
    weights = xr.DataArray(costs / float(data.support.sum()), dims=("true", "pred"))
    cost = xr.dot(data.counts, weights, dim=("true", "pred"))
    return int(cost.data.argmin().compute())


def _querying(store: Path) -> Iterator[Result]:
    tiling = source_of(dr.open_surface(store)).tiling
    scan = partial(xarray_scan, store)

    def best(costs):
        return dr.open_surface(store).best(costs=costs)

    trial = {
        e: seconds(partial(scan, random_costs(4, 0), e), 1) for e in (tiling.chunk, tiling.block)
    }
    edges = min(trial, key=trial.get)
    ours, scans, shares = [], [], []
    for seed in range(5):
        costs = random_costs(4, seed)
        start = time.perf_counter()
        index = scan(costs, edges)
        scans.append(time.perf_counter() - start)
        ours.append(seconds(partial(best, costs), 3))
        with patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as get:
            value = best(costs).value
        n_read = sum(call.args[1].startswith("counts/c/") for call in get.call_args_list)
        shares.append(n_read / tiling.n_chunks)
        np.testing.assert_allclose(value, dr.open_surface(store).point(index, costs=costs).value)

    work = "`.best(costs=…)` on that store"
    yield speedup(work, statistics.median(ours), statistics.median(scans), "the xarray scan", 10)
    measured = f"reads {min(shares):.1%} to {max(shares):.1%} of {tiling.n_chunks:,} chunks"
    yield Result("the same", measured, "≤ 10%", 0 < max(shares) <= 0.1)


def _help() -> Result:
    command = [sys.executable, "-m", "distroc", "--help"]
    traced = subprocess.run(
        [command[0], "-X", "importtime", *command[1:]], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    heavy = sorted(loaded & {"dask", "numba", "xarray", "sklearn"})
    time_s = seconds(lambda: subprocess.run(command, capture_output=True, check=True))
    return Result(
        "`distroc --help`",
        f"{duration(time_s)}; loads {', '.join(heavy) or 'no heavy library'}",
        "none of dask, numba, xarray, scikit-learn",
        not heavy,
    )
