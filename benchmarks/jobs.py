"""The inputs and jobs that are run on worker processes."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import key_split

import distroc as dr
from benchmarks.fitting import CHUNK_ROWS, synthetic_rows
from benchmarks.harness import (
    numpy_loop,
    synthetic,
)
from benchmarks.study import RIDGES, dataset
from distroc.parallel.graph import Graph

LABELS = ["a", "b", "c", "d"]
PART_ROWS = 5 * 10**6
LIMIT = "1.5GiB"
JOBS = {  # for each method of Inputs: its title, its arguments to warm up, and its timed size
    "grid": ("grid, 6×10⁷ rows", [10**7], 6 * 10**7),
    "skeleton": ("skeleton, 4×10⁷ rows", [10**7, 2], 4 * 10**7),
    "fit": ("fit, 5×10⁶ rows", [10**6], PART_ROWS),
    "study": ("study", [4], 48),
    "loops": ("plain NumPy loops", [4], 16),
    "products": ("plain matrix products", [4], 16),
}


class Inputs:
    """The files, and the jobs on them by their size."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._part = folder, folder / "part.parquet"
        truth, scores = synthetic(PART_ROWS, len(LABELS))
        columns = {"y": pa.array(LABELS).take(truth), **dict(zip(LABELS, scores.T, strict=True))}
        pq.write_table(pa.table(columns), self._part, row_group_size=PART_ROWS)
        self._table = dataset(folder, 20_000, 0)
        for name, values in zip("Xy", synthetic_rows(PART_ROWS), strict=True):
            chunks = (CHUNK_ROWS, *values.shape[1:])
            da.from_array(values, chunks, name=False).to_zarr(folder / name)

    def new_store(self) -> str:
        return mkdtemp(dir=self._folder)

    def scores(self, n_rows: int) -> dr.Scores:
        folder = self._folder / f"{n_rows}-rows"
        if not folder.exists():
            folder.mkdir()
            for number in range(n_rows // PART_ROWS):
                os.link(self._part, folder / f"part-{number}.parquet")
        return dr.read_scores(folder, target="y", labels=LABELS)

    def grid(self, n_rows: int) -> dr.Surface:
        return dr.roc_grid(self.scores(n_rows), resolution=101, log10_range=(-3, 3)).save(
            self.new_store()
        )

    def skeleton(self, n_rows: int, n_points: int = 1000) -> dr.Surface:
        return dr.roc_skeleton(self.scores(n_rows), n_points=n_points, store=self.new_store())

    def fit(self, n_rows: int) -> None:
        arrays = (da.from_zarr(self._folder / name)[:n_rows] for name in "Xy")
        dr.ClosedFormClassifier().fit(*arrays)

    def study(self, n_repeats: int) -> None:
        spec = {"kind": "classifiers", "criterion": ["lse", "ter"], "n_hidden": 200}
        spec |= {"ridge": RIDGES, "repeats": n_repeats, "dataset": [self._table]}
        dr.run_study(spec, self.new_store())

    def loops(self, n_tasks: int) -> None:
        _repeat(_loop, n_tasks)

    def products(self, n_tasks: int) -> None:
        _repeat(_product, n_tasks)


def _repeat(task: Callable[[], None], n_tasks: int) -> None:
    graph = Graph()
    graph.compute([graph.call("control", task) for _ in range(n_tasks)])


def _product() -> None:
    units, moments = np.ones((2000, 200)), np.empty((200, 200))
    for _ in range(400):
        np.matmul(units.T, units, out=moments)


def _loop() -> None:
    numpy_loop(*synthetic(10**6, 4), np.ones((20, 4)))


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def task_times(stream: Any, name: str | None = None) -> list[float]:
    return [
        step["stop"] - step["start"]
        for task in stream.data
        for step in task["startstops"]
        if name in (None, key_split(task["key"])) and step["action"] == "compute"
    ]
