"""Files that format 1 wrote. Never write them again: every later release must open these."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles

LABELS = ["a", "b", "é"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv("scores.csv")
    return table.assign(code=table.y.map(LABELS.index))


@pytest.mark.parametrize(("name", "n_points"), [("grid", 25), ("skeleton", 20), ("marker", 20)])
def test_surfaces_open_whole(table, name, n_points):
    surface = dr.open_surface(f"{name}.zarr")
    rule = surface.thresholds if name == "marker" else surface.weights
    values = table["marker" if name == "marker" else LABELS].to_numpy()
    points = rule.values.reshape(-1, n_points).T
    expected = oracles.point_counts(surface.kind, table.code, values, points)
    np.testing.assert_array_equal(surface.counts.values.reshape(3, 3, -1), expected)
    assert surface.labels == LABELS
    assert surface.best(metric="accuracy").counts.trace() == expected.trace().max()


@pytest.mark.parametrize("rule", ["weights", "risk", "thresholds"])
def test_points_decide_as_they_did(table, rule):
    point = dr.OperatingPoint.load(f"{rule}.json")
    decisions = point.predict(table["marker" if rule == "thresholds" else LABELS])
    counts = oracles.confusion(table.code, list(map(LABELS.index, decisions)), 3)
    np.testing.assert_array_equal(point.counts, counts)
    assert (point.rule, point.proven) == (rule, rule != "risk")


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("kind", ["classifiers", "surfaces"])
def test_studies_open_whole(kind):
    found = dr.open_study(f"{kind}.zarr").to_dataframe().reset_index()
    expected = pd.read_csv(f"{kind}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
