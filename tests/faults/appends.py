"""Days to append to a store, and what the store must hold afterwards."""

import sys

import numpy as np
import xarray as xr

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(400, 3)
DAY = np.arange(400) % 4
AXES = [np.geomspace(0.01, 100, 5)] * 2


def append(store, days, storage_options=None):
    """Append some days. In a process of its own, an error ends it as it would end a command."""
    rows = np.isin(DAY, days)
    surface = dr.roc_grid(dr.Scores(TRUTH[rows], SCORES[rows], by={"day": DAY[rows]}), axes=AXES)
    try:
        surface.save(store, append_dim="day", storage_options=storage_options)
    except dr.DistrocError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def assert_holds(store, days, storage_options=None, *, in_xarray=True):
    expected = [
        oracles.grid_counts("probability", TRUTH[day == DAY], SCORES[day == DAY], AXES)
        for day in days
    ]
    found = [dr.open_surface(store, storage_options=storage_options).counts]
    if in_xarray:
        data = xr.open_zarr(str(store), consolidated=False, storage_options=storage_options)
        found.append(data.counts.sortby("day"))
    for counts in found:
        assert counts.day.values.tolist() == days
        np.testing.assert_array_equal(counts, expected)
