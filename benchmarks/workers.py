"""Two workers against one

The inputs and workers are those of "Scale". The fit has 20 features in Zarr and 100 units.
The study has 20,000 rows, 200 units, 10 folds, 20 ridges and 48 repeats. Dask moves waiting tasks
to an idle worker every 100 ms, as it does for the commands.

- The client and the scheduler share the two cores with the workers. The plain NumPy tasks, which
  need neither, show what the machine allows. The target is nine tenths of the plain loops' gain.
- Runs on two workers and on one alternate. A time is the median of three, and the range is that of
  the three pairs' ratios.
- The client chooses the skeleton's points while the workers wait, so a second worker gains less.
"""

import statistics
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import get_task_stream

from benchmarks.harness import Result, speedup, workers
from benchmarks.jobs import JOBS, LIMIT, Inputs, task_times, timed


def run() -> Iterator[Result]:
    with TemporaryDirectory() as place, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the points are chosen on a sample")
        inputs = Inputs(Path(place))
        plain, result = _two_against_one(inputs, "loops", None)
        yield result
        for name in JOBS:
            if name != "loops":
                least = None if name == "products" else round(0.9 * plain, 2)
                yield _two_against_one(inputs, name, least)[1]


def _once(inputs: Inputs, name: str, n_workers: int) -> tuple[float, float]:
    """The job's time, and the workers' share of it in tasks."""
    (_, small, large), job = JOBS[name], getattr(inputs, name)
    with workers(n_workers, LIMIT):
        job(*small)
        with get_task_stream() as stream:
            _, time_s = timed(job, large)
    return time_s, sum(task_times(stream)) / n_workers / time_s


def _two_against_one(inputs: Inputs, name: str, target: float | None) -> tuple[float, Result]:
    pairs = [(_once(inputs, name, 2), _once(inputs, name, 1)) for _ in range(3)]
    (two, busy_two), (one, busy_one) = map(statistics.median_low, zip(*pairs, strict=True))
    result = speedup(JOBS[name][0], two, one, "one worker", target)
    ratios = sorted(slow[0] / fast[0] for fast, slow in pairs)
    spread = f"; range {ratios[0]:.2f} to {ratios[-1]:.2f}"
    busy = f"; busy {busy_two:.0%} against {busy_one:.0%}"
    return one / two, replace(result, measured=result.measured + spread + busy)
