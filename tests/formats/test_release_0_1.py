"""What release 0.1.0 offered and wrote. Never write its two samples again."""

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
from tests.formats import interface

LABELS = ["a", "b", "é"]
RELEASED = json.loads(Path(__file__).with_name("interface-0.1.0.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture
def table(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release-0.1.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return pd.read_csv("scores.csv")


def expected(name):
    return json.loads(Path("expected.json").read_text())[name]


def broken_calls(then, now):
    """The released parameters that are gone, moved or changed, and new ones without a default."""
    variadic = [own for own in now if own[1].startswith("VAR")]
    positional = [own for own in then if own[1] in POSITIONAL]
    kept = [*now, *([*own[:2], None] for own in now)]  # one that was required may get a default
    return [
        *(own for own, new in zip(positional, now, strict=False) if own != new),
        *(own for own in then if own not in kept and own[:2] != ["goal", "VAR_KEYWORD"]),
        *(own for own in now if own not in then + variadic and own[2] is None),
    ]


def test_the_public_signatures_stay():
    now = interface.signatures()
    assert RELEASED["signatures"].keys() <= now.keys()
    for name, then in RELEASED["signatures"].items():
        assert set(then.get("bases", [])) <= set(now[name].get("bases", [])), name
        if "parameters" in then:
            assert not broken_calls(then["parameters"], now[name]["parameters"]), name


def test_the_goals_keywords_stay_where_they_were_taken():
    now = interface.signatures()
    for name, then in RELEASED["signatures"].items():
        if ["goal", "VAR_KEYWORD", None] in then.get("parameters", []):
            taken = {own[0] for own in now[name]["parameters"]}
            assert taken >= {"costs", "priors", "scenarios", "metric", "constraints"}, name


def test_the_flags_stay():
    now = interface.flags()
    for command, then in RELEASED["flags"].items():
        for flag, released in then.items():
            relaxed = {"required": True, "default": None} if released["required"] else {}
            assert now[command][flag] | relaxed == released, (command, flag)
        assert not [flag for flag in now[command].keys() - then if now[command][flag]["required"]]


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
    point.save("again.json")
    assert Path("again.json").read_text() == Path(f"point_{name}.json").read_text()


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
