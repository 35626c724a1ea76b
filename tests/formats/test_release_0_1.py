"""What release 0.1.0 stored. Never write the sample again: every later release must open it."""

import json
import shutil
import tomllib
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone

import distroc as dr
from tests import oracles

LABELS = ["a", "b", "é"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release-0.1.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return pd.read_csv("scores.csv")


def expected(name):
    return json.loads(Path("expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["linear", "hidden", "scaled", "tuned_weights", "tuned_risk"])
def test_pickled_estimators_decide_as_they_did(table, name):
    model, X = joblib.load(f"{name}.joblib"), table[[*LABELS, "marker"]].to_numpy()
    assert model.predict(X).tolist() == expected(name)["decisions"]
    np.testing.assert_allclose(model.decision_function(X), expected(name)["values"], atol=1e-9)
    if hasattr(model, "partial_fit"):
        fresh, more = clone(model).fit(X, table.y), (X[:30], table.y[:30])
        values = [own.partial_fit(*more).decision_function(X) for own in (model, fresh)]
        np.testing.assert_allclose(*values, atol=1e-6)
    else:
        assert model.set_params(cv=2).fit(X, table.y).operating_point_.counts.sum() == len(X)


@pytest.mark.parametrize("name", ["weights", "risk", "guaranteed", "thresholds", "function"])
def test_pickled_points_are_whole(table, name):
    point = joblib.load(f"point_{name}.joblib")
    decisions = point.predict(table["marker" if name == "thresholds" else LABELS])
    assert decisions.tolist() == expected(f"point_{name}")["decisions"]
    document = json.loads(Path(f"point_{name}.json").read_text())
    point.save("again.json")
    for loaded in (point, dr.OperatingPoint.load("again.json")):
        assert loaded.counts.tolist() == document["counts"]
        for key in ("labels", "kind", "rule", "value", "bound", "proven", "confidence"):
            assert getattr(loaded, key) == document[key], key


@pytest.mark.parametrize("name", ["grid", "skeleton"])
def test_unfinished_surfaces_resume(table, name):
    with pytest.raises(dr.StoreError):
        dr.open_surface(f"{name}.zarr")
    written = {path: path.stat().st_mtime_ns for path in Path("grid.zarr/counts").rglob("[0-9]")}
    scores = dr.Scores(table.y, table[LABELS])
    if name == "grid":
        surface = dr.roc_grid(scores, resolution=1400).save("grid.zarr")
        assert all(path.stat().st_mtime_ns == written[path] for path in written if path.is_file())
        some = {"weight_1": slice(None, None, 127), "weight_2": slice(None, None, 127)}
    else:
        surface = dr.roc_skeleton(scores, n_points=300, store="skeleton.zarr", random_state=1)
        assert surface.n_points > 71  # those that the release drew
        some = {}
    points = surface.weights.isel(some).values.reshape(3, -1).T
    counts = oracles.point_counts(
        "probability", table.y.map(LABELS.index), table[LABELS].values, points
    )
    np.testing.assert_array_equal(surface.counts.isel(some).values.reshape(3, 3, -1), counts)


@pytest.mark.usefixtures("table")
def test_an_unfinished_study_resumes():
    resumed, fresh = (dr.run_study("study.toml", store) for store in ("study.zarr", "fresh.zarr"))
    xr.testing.assert_allclose(resumed.drop_vars("error"), fresh.drop_vars("error"))
    assert resumed.attrs["n_failed"] == 0


@pytest.mark.usefixtures("table")
def test_a_study_extends():
    spec = tomllib.loads(Path("study.toml").read_text()) | {"repeats": 1, "ridge": [3.0, 1e-4]}
    stores = ("study.zarr", "fresh.zarr")
    grown, fresh = (dr.run_study(spec, store, extend=True) for store in stores)
    xr.testing.assert_allclose(grown.drop_vars("error"), fresh.drop_vars("error"))
