"""Stores that grow by the day

Each day has 3,000 synthetic rows of three classes at three sites, counted on a grid of 51 × 51
points. The days are small on purpose, so that any cost that grows with the store shows.

- An append is timed from `Scores` to the end of `save`, each time with another new day. The store
  of one day is made anew for each. The two stores take turns, and the figures are medians.
- A question opens the store, selects three days and finds their best point. It is compiled first.
- Every appended day is checked against NumPy's counts at 40 points, and each best point against
  that of the three days' rows without a store.
"""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import distroc as dr
from benchmarks.harness import Result, duration, numpy_loop, seconds, synthetic

ROWS_PER_DAY = 3_000
SITES = np.array(["east", "north", "west"])
AXIS = np.geomspace(1e-3, 1e3, 51)
FIRST_DAY = pd.Timestamp("2024-01-01")
REPEATS = 9
SAMPLED_POINTS = 40


def run(n_days: int = 365) -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        year = Path(folder, "year.zarr")
        _append(year, [_day(number) for number in range(n_days)])
        yield _asking(year, n_days)
        yield _appending(year, n_days)


def _date(number: int) -> pd.Timestamp:
    return FIRST_DAY + pd.Timedelta(days=number)


def _day(number: int) -> pd.DataFrame:
    truth, scores = synthetic(ROWS_PER_DAY, 3, seed=number)
    return pd.DataFrame(scores).assign(
        y=truth, day=_date(number), site=np.resize(SITES, len(truth))
    )


def _grid(days: list[pd.DataFrame], *, sliced: bool = True) -> dr.Surface:
    table = pd.concat(days, ignore_index=True)
    by = table[["day", "site"]] if sliced else None
    return dr.roc_grid(dr.Scores(table.y, table[[0, 1, 2]].to_numpy(), by=by), axes=[AXIS, AXIS])


def _append(store: Path, days: list[pd.DataFrame]) -> None:
    _grid(days).save(store, append_dim="day")


def _asking(year: Path, n_days: int) -> Result:
    first = n_days // 2
    days = [_day(number) for number in range(first, first + 3)]
    few = year.with_name("few.zarr")
    _append(few, days)
    expected = _grid(days, sliced=False).best()

    def ask(store: Path) -> None:
        point = dr.open_surface(store).sel(day=slice(_date(first), _date(first + 2))).best()
        np.testing.assert_array_equal(point.counts, expected.counts)

    ask(few)
    times = [[seconds(partial(ask, store), 1) for store in (year, few)] for _ in range(REPEATS)]
    return _ratio(f"`best` over 3 of {n_days} stored days", times, "a store of those 3", 2)


def _appending(year: Path, n_days: int) -> Result:
    times = []
    for number in range(n_days, n_days + REPEATS):
        small = year.with_name(f"{number}.zarr")
        _append(small, [_day(0)])
        day = _day(number)
        times.append([seconds(partial(_append, store, [day]), 1) for store in (year, small)])
        for store in (year, small):
            _check(store, day)
    return _ratio(f"appending one day to a store of {n_days}", times, "a store of one", 1.5)


def _check(store: Path, day: pd.DataFrame) -> None:
    first, second = np.random.default_rng(0).integers(len(AXIS), size=(2, SAMPLED_POINTS))
    weights = np.column_stack([np.ones(SAMPLED_POINTS), AXIS[first], AXIS[second]])
    expected = numpy_loop(day.y.to_numpy(), day[[0, 1, 2]].to_numpy(), weights)
    counts = dr.open_surface(store).sel(day=day.day[0]).sum().counts.values
    np.testing.assert_array_equal(np.moveaxis(counts[:, :, first, second], -1, 0), expected)


def _ratio(work: str, times: list[list[float]], name: str, most: float) -> Result:
    large, small = map(statistics.median, zip(*times, strict=True))
    measured = f"{large / small:.2f}× {name} ({duration(large)} against {duration(small)})"
    return Result(work, measured, f"≤ {most:g}×", large / small <= most)
