"""Scale

The scores are those of "Grids and stores", with 4 classes and text labels. The Parquet input is one
file of 5×10⁶ rows in a single row group, linked many times, so it is read from the page cache.
Workers are processes of one thread, with [the commands' settings](../docs/scaling/index.md): they
reuse their memory, and an idle one soon takes a task from another. They have run each job once at a
small size.

- The grids have r=101, and the skeletons are `adaptive` with 1,000 points. Both are stored, and the
  times, of one run each, include opening the input. The large grid must be exactly
  ten times the small one. Worker memory is sampled ten times a second.
  *Busy* is the workers' share of the time in tasks.
- The 10⁹-point grid has 10⁵ rows and r=1,001. It is built and queried on Dask's threads, in a
  process of its own. The queries are a lowest cost, a constrained best recall, and one plane of
  counts. The NumPy loop checks the counts of both best points.
- A plan is every task of the count, built, cut into waves and pickled. Dask warns of a message
  above 10 MB. The same job is then started on two workers, and stopped after a few seconds of work.
- The scheduler's cost is the processor time of client and scheduler for 2,000 empty tasks.
"""

import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import numpy as np
import psutil
from distributed import get_task_stream

import distroc as dr
from benchmarks.harness import (
    GIB,
    Result,
    duration,
    in_new_process,
    memory,
    numpy_loop,
    random_costs,
    synthetic,
    workers,
)
from benchmarks.jobs import JOBS, LIMIT, Inputs, task_times, timed
from distroc.parallel import lazy
from distroc.parallel.graph import Graph
from distroc.surface.surface import source_of


def run() -> Iterator[Result]:
    with TemporaryDirectory() as place, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the points are chosen on a sample")
        inputs = Inputs(Path(place))
        for name in ("grid", "skeleton"):
            yield from many_rows(inputs, name)
        yield from many_points(inputs)
        yield from plans(inputs)
        yield from scheduler_cost()


@contextmanager
def _watching_children() -> Iterator[list[int]]:
    """Samples of the resident bytes of each child process."""
    samples, done, children = [], threading.Event(), psutil.Process().children()

    def watch() -> None:
        while not done.wait(0.1):
            samples.extend(child.memory_info().rss for child in children if child.is_running())

    with ThreadPoolExecutor() as threads:
        threads.submit(watch)
        try:
            yield samples
        finally:
            done.set()


def many_rows(inputs: Inputs, name: str) -> Iterator[Result]:
    job = getattr(inputs, name)
    with workers(2, LIMIT) as client:
        started = set(client.nthreads())
        job(*JOBS[name][1])
        few, short = timed(job, 10**7)
        with _watching_children() as resident, get_task_stream() as stream:
            many, long = timed(job, 10**8)
        if name == "grid":
            np.testing.assert_array_equal(many.counts, 10 * few.counts)
        assert (many.counts.sum(["true", "pred"]) == 10**8).all()
        restarted = set(client.nthreads()) != started
    yield Result(
        f"{name} from 10⁸ rows of Parquet, two workers of 1.5 GiB",
        f"{'a' if restarted else 'no'} restart; {long / short:.1f}× the time of 10⁷ rows "
        f"({duration(long)} against {duration(short)})",
        "no restart; ≤ 12×",
        not restarted and long <= 12 * short,
    )
    counting = task_times(stream, "count")
    yield Result(
        "the same",
        f"a worker peaks at {max(resident) / GIB:.2f} GiB; {len(stream.data):,} tasks, of which "
        f"{len(counting):,} count, for a mean {duration(np.mean(counting))}; busy "
        f"{sum(task_times(stream)) / 2 / long:.0%}",
        "",
        None,
    )


def _build_and_query(store: str) -> tuple[float, int]:
    truth, values = synthetic(10**5, 4)
    grid = dr.roc_grid(dr.Scores(truth, values), resolution=1001, log10_range=(-3, 3))
    start = time.process_time()
    grid.save(store)
    building, surface = time.process_time() - start, dr.open_surface(store)
    goals = [
        {"costs": random_costs(4, 0)},
        {"metric": "recall[0]", "constraints": ["recall[1] >= 0.9"]},
    ]
    for goal in goals:
        point = surface.best(**goal)
        weights = np.asarray(point.weights)[None]
        np.testing.assert_array_equal(point.counts, numpy_loop(truth, values, weights)[0])
    plane = surface.counts[:, :, 500].to_numpy()
    assert (plane.sum(axis=(0, 1)) == len(truth)).all()
    return building, source_of(grid).tiling.n_blocks


def many_points(inputs: Inputs) -> Iterator[Result]:
    (building, n_blocks), peak = in_new_process(_build_and_query, inputs.new_store())
    work = (
        f"10⁹ points: {n_blocks:,} blocks saved in {duration(building)} of processor time, then "
        "three queries"
    )
    yield memory(work, peak, 3)


def _plan(make: Callable[[], dr.Surface]) -> tuple[int, int]:
    """The number of tasks, and the bytes of the largest message."""
    sizes = []

    def rehearse(tasks: Any, keys: Any) -> Any:
        sizes.append((len(tasks), len(pickle.dumps(tasks))))
        return keys

    source = source_of(make())
    with dask.config.set(scheduler=rehearse):
        lazy.compute(map(source.counts, source.tiling.blocks()))
    return sum(n_tasks for n_tasks, _ in sizes), max(n_bytes for _, n_bytes in sizes)


def _start(make: Callable[[], dr.Surface]) -> tuple[float, bool]:
    """The time until a worker starts to count, and whether Dask warned of a large graph."""

    def count() -> None:
        source = source_of(make())
        lazy.compute(lazy.call("len", len, source.counts(at)) for at in source.tiling.blocks())

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor() as threads:
        warnings.simplefilter("always")
        with workers(2, LIMIT) as client:
            start, job = time.perf_counter(), threads.submit(count)
            while not (job.done() or any(client.processing().values())):
                time.sleep(0.05)
            waited = time.perf_counter() - start
            time.sleep(3)
            assert not job.done(), job.result()
    return waited, any("large graph" in str(warning.message) for warning in caught)


def plans(inputs: Inputs) -> Iterator[Result]:
    rows = dr.Scores(*synthetic(10**5, 4))
    surfaces = {
        "10¹¹ points": lambda: dr.roc_grid(rows, resolution=4643, log10_range=(-3, 3)),
        "10¹⁰ rows of Parquet": lambda: dr.roc_grid(
            inputs.scores(10**10), resolution=101, log10_range=(-3, 3)
        ),
    }
    for name, make in surfaces.items():
        (n_tasks, n_bytes), planning = timed(_plan, make)
        waited, warned = _start(make)
        yield Result(
            f"the plan for {name}",
            f"{n_tasks:,} tasks in {duration(planning)}, in messages of up to "
            f"{n_bytes / 1e6:.1f} MB; work starts after {duration(waited)}, with "
            f"{'a' if warned else 'no'} warning",
            "seconds, taken as ≤ 20 s; no warning",
            planning <= 20 and n_bytes < 10**7 and not warned,
        )


def scheduler_cost() -> Iterator[Result]:
    with workers(2, LIMIT):
        graph, before = Graph(), time.process_time()
        graph.compute([graph.merge_tree("max", max, [graph.call("int", int) for _ in range(1500)])])
        each = (time.process_time() - before) / len(graph.tasks)
    yield Result("the scheduler's cost", f"{duration(each)} for each task", "", None)
