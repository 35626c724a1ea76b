"""What a user waits for

- Each command runs in a new process. `grid` and `skeleton` read the demo's file, and the others 300
  synthetic rows: of three classes, or of two for `curve`. A first run starts from an empty cache of
  compiled kernels. Each time is a median of three. "The imports" are those of dask.array, xarray,
  zarr and numba, timed in turn with each command.
- The large file has 50,000 rows of 1,000 classes. A NumPy pass loads it and applies Bayes' rule.
- `explore` works on the store of "Grids and stores", on Dask's threads. A time runs from setting a
  control to the finished HTML. There are 30 moves, of a random cost, prior or recall floor in turn,
  and each adds to those before it.
"""

import io
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd

import distroc as dr
from benchmarks.harness import (
    ROOT,
    Result,
    confident,
    duration,
    in_new_process,
    memory,
    random_costs,
    seconds,
    synthetic,
)

SCORES = "validation.csv --target progression"
COMMANDS = [
    "demo --out {new}",
    f"grid {SCORES} --out {{new}}",
    f"skeleton {SCORES} --points 1000 --out {{new}}",
    "tune three.csv --target truth --costs three_costs.csv",
    "auc three.csv --target truth",
    "curve two.csv --target truth",
]
IMPORTS = "import dask.array, xarray, zarr, numba"
MOST_IMPORTS = {"grid": 1.8, "skeleton": 2.3}
MOST_LATER_RUNS = {"demo": 2, "tune": 1.6, "auc": 1.6, "curve": 1.6}
ONE_ROW = "import distroc; distroc.OperatingPoint.load('tuned.json').predict([[0.2, 0.3, 0.5]])"


def run() -> Iterator[Result]:
    with TemporaryDirectory() as place:
        folder = Path(place)
        _distroc("demo --out .", folder)
        _write_small_files(folder)
        for command in COMMANDS:
            yield from _first_and_later(command, folder)
        one_row, plain = (
            seconds(partial(_python, folder, "-c", c), 9) for c in (ONE_ROW, "import numpy")
        )
        work = "a new process loads a point and predicts one row"
        yield _multiple(work, one_row, plain, "the import of NumPy", 3.5)
        yield from many_classes(folder)
        yield _exploring(folder / "large.zarr")


def _write_small_files(folder: Path) -> None:
    truth, values = synthetic(300, 2)
    pd.DataFrame({"truth": truth, "p_1": values[:, 1]}).to_csv(folder / "two.csv", index=False)
    truth, values = synthetic(300, 3)
    three = pd.DataFrame(values).add_prefix("p_").assign(truth=truth)
    three.to_csv(folder / "three.csv", index=False)
    pd.DataFrame(random_costs(3, 0)).to_csv(folder / "three_costs.csv")


def _python(folder: Path, *arguments: str, **env: str) -> None:
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""} | env
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=env, capture_output=True, check=True
    )


def _distroc(command: str, folder: Path, **env: str) -> None:
    words = [mkdtemp(dir=folder) if word == "{new}" else word for word in command.split()]
    _python(folder, "-m", "distroc", *words, **env)


def _multiple(work: str, ours: float, unit: float, name: str, most: float | None) -> Result:
    measured = f"{duration(ours)}, or {ours / unit:.1f}× {name}"
    return Result(work, measured, f"≤ {most}×" if most else "", most and ours <= most * unit)


def _first_and_later(command: str, folder: Path) -> Iterator[Result]:
    name = command.split()[0]
    firsts = []
    laters = []
    baselines = []
    for _ in range(3):
        once = partial(_distroc, command, folder, NUMBA_CACHE_DIR=mkdtemp(dir=folder))
        firsts.append(seconds(once, 1))
        laters.append(seconds(once, 1))
        baselines.append(seconds(partial(_python, folder, "-c", IMPORTS), 1))
    first = statistics.median(firsts)
    later = statistics.median(laters)
    imports = statistics.median(baselines)
    yield _multiple(f"`distroc {name}`", later, imports, "the imports", MOST_IMPORTS.get(name))
    yield _multiple("its first run", first, later, "the second", MOST_LATER_RUNS.get(name))


def _tune_in_place(folder: Path) -> None:
    from distroc.cli.app import app

    os.chdir(folder)
    with redirect_stdout(io.StringIO()):
        app(["tune", "s.npy", "--target", "y.npy", "--costs", "c.csv"], standalone_mode=False)


def many_classes(folder: Path) -> Iterator[Result]:
    truth, values = confident(50_000, 1000)
    np.save(folder / "s.npy", values)
    np.save(folder / "y.npy", truth)
    pd.DataFrame(costs := random_costs(1000, 0)).to_csv(folder / "c.csv")
    one_pass = seconds(lambda: (np.load(folder / "s.npy") @ costs).argmin(axis=1), 3)
    _, peak = in_new_process(_tune_in_place, folder)
    ours = seconds(partial(_distroc, "tune s.npy --target y.npy --costs c.csv", folder), 1)
    yield _multiple(
        "`distroc tune`, with costs, on the large file", ours, one_pass, "one NumPy pass", 16
    )
    yield memory("the same", peak, 2)


def _exploring(store: Path) -> Result:
    explorer = (
        dr.roc_grid(dr.Scores(*synthetic(10**5, 4)), resolution=465, log10_range=(-3, 3))
        .save(store)
        .explore()
    )
    rows = np.array(explorer.children[0].children, dtype=object).reshape(5, -1)[1:]
    random, times = np.random.default_rng(0), []
    for _ in range(10):
        true, pred = random.permutation(4)[:2]
        for column, value in [
            (3 + pred, random.uniform(1, 10)),
            (1, random.uniform(0.05, 0.5)),
            (2, random.uniform(0.6, 0.85)),
        ]:
            times.append(seconds(partial(setattr, rows[true, column], "value", value), 1))
    median = statistics.median(times)
    return Result(
        "a move in `.explore()`, on a stored 10⁸-point grid",
        f"a median {duration(median)}, and at most {duration(max(times))}",
        "about a second, taken as a median ≤ 1.2 s",
        median <= 1.2,
    )
