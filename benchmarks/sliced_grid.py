"""Grids with dimensions

The scores are synthetic: the softmax of unit Gaussians, with 2 added to the true class. Times
include reading and checking the rows, and end with the counts in NumPy. Compilation is left out.

- The file has 3 classes in 100 slices, and the grid has 101 × 101 points. The baseline makes one
  call for each slice: PyArrow reads that slice's rows with a filter, and `roc_grid` counts them.
  In the sorted file, the filter skips all other row groups. Every count is compared, and 40 points
  of one slice are checked against a NumPy loop.
- The map has two classes. Its baseline compares all rows with one threshold at a time in NumPy,
  and checks every count.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import distroc as dr
from benchmarks.harness import Result, numpy_loop, seconds, speedup, synthetic

N_SLICES = 100
N_ROW_GROUPS = 100
GRID = {"resolution": 101, "log10_range": (-3, 3)}
COLUMNS = ["p_0", "p_1", "p_2"]


def run(n_rows: int = 10**7, n_cells: int = 10**5) -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "scores.parquet")
        yield _file(path, n_rows, is_sorted=False, target=3)
        yield _file(path, n_rows, is_sorted=True, target=None)
    yield _map(n_cells)


def _file(path: Path, n_rows: int, *, is_sorted: bool, target: float | None) -> Result:
    truth, scores = synthetic(n_rows, len(COLUMNS))
    days = np.random.default_rng(1).integers(N_SLICES, size=n_rows)
    if is_sorted:
        days.sort()
    table = pa.table({"y": truth, "day": days, **dict(zip(COLUMNS, scores.T, strict=True))})
    pq.write_table(table, path, row_group_size=n_rows // N_ROW_GROUPS)

    def at_once():
        rows = dr.read_scores(path, target="y", by=["day"])
        return dr.roc_grid(rows, **GRID).counts.compute()

    def one_slice(day):
        frame = pq.read_table(
            path, columns=["y", *COLUMNS], filters=[("day", "=", day)]
        ).to_pandas()
        return dr.roc_grid(dr.Scores(frame["y"], frame[COLUMNS]), **GRID).counts.values

    def one_by_one():
        return [one_slice(day) for day in range(N_SLICES)]

    counts = at_once()
    np.testing.assert_array_equal(counts, one_by_one())
    index = np.random.default_rng(0).integers(GRID["resolution"], size=(40, 2))
    weights = np.insert(counts["weight_1"].values[index], 0, 1, axis=1)
    expected = numpy_loop(truth[days == 7], scores[days == 7], weights)
    np.testing.assert_array_equal(counts.values[7][:, :, *index.T].transpose(2, 0, 1), expected)

    order = "sorted" if is_sorted else "shuffled"
    work = f"grid over {N_SLICES} slices of one Parquet file, {n_rows:,} {order} rows"
    return speedup(work, seconds(at_once, 3), seconds(one_by_one, 1), "100 filtered calls", target)


def _map(n_cells: int, n_times: int = 100, n_points: int = 100) -> Result:
    truth, scores = synthetic(n_cells * n_times, 2)
    observed = xr.DataArray(truth.reshape(n_cells, n_times), dims=("cell", "time"))
    forecast = observed.copy(data=scores[:, 1].reshape(observed.shape))
    weights = np.geomspace(1e-3, 1e3, n_points)

    def ours():
        rows = dr.Scores(observed, forecast, dim="time")
        return dr.roc_grid(rows, axes=[weights]).counts.values

    def loop():
        is_event = observed.values == 1
        complement = 1 - forecast.values
        positives = np.empty((n_cells, 2, n_points), int)
        for point, weight in enumerate(weights):
            is_alarm = forecast.values * weight > complement
            positives[:, 0, point] = np.count_nonzero(is_alarm & ~is_event, axis=1)
            positives[:, 1, point] = np.count_nonzero(is_alarm & is_event, axis=1)
        return positives

    counts = ours()
    np.testing.assert_array_equal(counts[:, :, 1], loop())
    assert (counts[:, 1].sum(axis=1) == observed.values.sum(axis=1, keepdims=True)).all()
    assert (counts.sum(axis=(1, 2)) == n_times).all()
    work = f"grid of {n_points} points on a map of {n_cells:,} cells × {n_times} rows"
    return speedup(work, seconds(ours, 3), seconds(loop, 1), "the NumPy loop", None)
