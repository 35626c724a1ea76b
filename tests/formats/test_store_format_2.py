"""Stores of format 2. Never write them again: every later release must open these."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles

LABELS = ["a", "b", "é"]
AXES = [[0.2, 1, 5], [0.5, 2]]


@pytest.fixture
def table(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("store-format-2.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv("scores.csv", parse_dates=["day"])
    return table.assign(code=table.y.map(LABELS.index))


def assert_holds(surface, table):
    counts = surface.counts.compute()
    assert list(counts.get_index("day")) == sorted(set(table.day))
    assert counts.site.values.tolist() == ["east", "west"]
    assert counts.sum() == len(table) * 6
    for (day, site), rows in table.groupby(["day", "site"]):
        expected = oracles.grid_counts("probability", rows.code, rows[LABELS].to_numpy(), AXES)
        np.testing.assert_array_equal(counts.sel(day=day, site=site), expected)


def test_days_that_came_out_of_order_open_sorted(table):
    assert_holds(dr.open_surface("days.zarr"), table)


def test_stored_days_are_recognised_and_new_ones_added(table):
    earlier = table.assign(day=table.day - pd.Timedelta(days=7))
    table = pd.concat([table, earlier], ignore_index=True)
    scores = dr.Scores(table.y, table[LABELS], by=table[["day", "site"]])
    assert_holds(dr.roc_grid(scores).save("days.zarr", append_dim="day"), table)


def test_periods_intervals_zones_and_weights_open_whole(table):
    counts = dr.open_surface("weighted.zarr").counts.compute()
    keys = [
        table.day.dt.to_period("M"),
        pd.cut(table.age, [0, 30, 70]),
        table.day.dt.tz_localize("Europe/Paris"),
    ]
    assert counts.dims == ("month", "age", "start", "true", "pred", "point")
    assert counts.sum() == 2 * table.w.sum()
    for key, rows in table.groupby(keys, observed=True):
        indexes = map(counts.get_index, counts.dims)
        position = tuple(
            list(index).index(value) for value, index in zip(key, indexes, strict=False)
        )
        expected = np.zeros((3, 3))
        decisions = (rows[LABELS].to_numpy() * [1, 3, 0.5]).argmax(axis=1)
        np.add.at(expected, (rows.code, decisions), rows.w)
        np.testing.assert_array_equal(counts.values[position][..., 1], expected)
