"""What release 0.2.0 stored. Never write the sample again: every later release must open it.

`scores.csv` is simulated. `expected.json` and `decisions.csv` hold what the release itself gave.
The pickles hold no class of scikit-learn or pandas, so they load beside any version of those.
"""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles

SAMPLE = Path(__file__).with_name("release-0.2.0.zip")
EXPECTED = json.loads(zipfile.Path(SAMPLE, "expected.json").read_bytes())
LABELS = ["a", "b", "é"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(SAMPLE, folder)
    return folder


@pytest.fixture(scope="module")
def table(sample):
    return pd.read_csv(sample / "scores.csv")


@pytest.fixture(scope="module")
def decisions(sample):
    return pd.read_csv(sample / "decisions.csv")


def extra_columns(table, inputs):
    return {key: table[inputs[key]] for key in ("segment", "amount") if key in inputs}


def scores_of(table, inputs):
    truth = table[inputs["target"]]
    options = extra_columns(table, inputs)
    if "sample_weight" in inputs:
        options |= {"sample_weight": table[inputs["sample_weight"]], "weight_type": "frequency"}
    values = table[inputs["columns"]].to_numpy()
    return dr.Scores(truth, values, labels=sorted(set(truth)), kind=inputs["kind"], **options)


def assert_frame_holds(frame, stored, *, has_amounts=False):
    """Check the stored columns. A later release may add others."""
    expected = pd.DataFrame(**stored)
    found = frame.reset_index()[expected.columns]
    if has_amounts:
        # These costs' bounds are bootstrapped anew. Quantiles of 4,000 and of 8,000 draws differ
        # with a standard error of 1.3% of the interval's width, and three of those are allowed.
        is_by_measure = "measure" in expected
        rows = expected["measure"] == "cost" if is_by_measure else expected.index
        columns = ["low", "high"] if is_by_measure else ["cost low", "cost high"]
        bounds = expected.loc[rows, columns].to_numpy()
        errors = abs(found.loc[rows, columns].to_numpy() - bounds)
        assert (errors <= 0.04 * np.diff(bounds)).all()
        found.loc[rows, columns] = bounds
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_names=False)


def load_point(sample, name, suffix):
    path = sample / "points" / f"{name}.{suffix}"
    return joblib.load(path) if suffix == "joblib" else dr.OperatingPoint.load(path)


@pytest.mark.filterwarnings("ignore:.*at the point's priors")
@pytest.mark.parametrize("name", EXPECTED["points"])
def test_points_open_whole_and_decide_as_they_did(sample, table, decisions, name, tmp_path):
    expected = EXPECTED["points"][name]
    values = table[expected["inputs"]["columns"]].to_numpy()
    columns = extra_columns(table, expected["inputs"])
    points = [load_point(sample, name, suffix) for suffix in ("json", "joblib")]
    points[0].save(tmp_path / "again.json")
    points.append(dr.OperatingPoint.load(tmp_path / "again.json"))
    for point in points:
        assert point.predict(values, **columns).tolist() == decisions[name].tolist()
        assert point.counts.tolist() == expected["counts"]
        for key in ("value", "goal", "bound", "proven", "prices", "constraints_met"):
            assert getattr(point, key) == expected[key], key
        if point.rule != "calibrated":  # which the release called a risk rule
            assert point.rule == expected["rule"]
            for key, parameters in expected["parameters"].items():
                np.testing.assert_allclose(getattr(point, key), parameters, err_msg=key)
        assert point.confidence == expected["confidence"]
        if "drifted" in expected and "priors" not in expected["goal"]:
            assert not point.monitor(values, **columns).drifted
    evaluated = points[0].evaluate(scores_of(table, expected["inputs"]))
    assert evaluated.value == pytest.approx(expected["value"])


@pytest.mark.parametrize("name", EXPECTED["points"])
def test_points_keep_their_intervals(sample, name):
    """Their weights were frequencies."""
    expected = EXPECTED["points"][name]
    has_amounts = "amount" in expected["inputs"]
    for suffix in ("json", "joblib"):
        point = load_point(sample, name, suffix)
        assert_frame_holds(point.intervals(), expected["intervals"], has_amounts=has_amounts)
        if "by_segment" in expected:
            assert_frame_holds(point.by_segment(), expected["by_segment"], has_amounts=has_amounts)


@pytest.mark.parametrize("name", ["default_costs", "matrix"])
def test_pickled_points_keep_their_held_out_results(sample, name):
    found = dataclasses.asdict(load_point(sample, name, "joblib").held_out)
    expected = EXPECTED["points"][name]["held_out"]
    for key in ("folds", "chosen", "values", "constraints_met", "measures"):
        assert found[key] == expected[key], key
    for baseline, gain in expected["gains"].items():
        assert found["gains"][baseline].items() >= gain.items()


@pytest.mark.parametrize("name", EXPECTED["estimators"])
def test_pickled_estimators_decide_as_they_did_and_fit_again(sample, table, decisions, name):
    expected = EXPECTED["estimators"][name]
    model = joblib.load(sample / f"{name}.joblib")
    X = table[["x0", "x1", "x2"]].to_numpy()
    assert model.predict(X).tolist() == decisions[name].tolist()
    np.testing.assert_allclose(model.decision_function(X[:20]), expected["values"], atol=1e-9)
    if "intervals" in expected:
        assert_frame_holds(model.operating_point_.intervals(), expected["intervals"])
        model.set_params(cv=2, effort=0.01, confidence=None)
    assert model.fit(X, table.y).score(X, table.y) > 0.6


def assert_surface_holds(surface, table, expected):
    inputs = expected["inputs"]
    rows = table.loc[table.index.repeat(table.times if "sample_weight" in inputs else 1)]
    points = surface.weights.values.reshape(3, -1).T
    codes = rows.y.map(LABELS.index)
    counts = oracles.point_counts("probability", codes, rows[LABELS].to_numpy(), points)
    np.testing.assert_array_equal(surface.counts.values.reshape(3, 3, -1), counts)
    assert surface.n_points == expected["n_points"]
    assert surface.volume().value == pytest.approx(expected["volume"])
    best = surface.best(costs=EXPECTED["costs"])
    assert best.value == pytest.approx(expected["value"])
    assert_frame_holds(best.intervals(), expected["intervals"])


@pytest.mark.parametrize("name", EXPECTED["surfaces"])
def test_surfaces_open_whole(sample, table, name):
    surface = dr.open_surface(sample / f"{name}.zarr")
    assert_surface_holds(surface, table, EXPECTED["surfaces"][name])


@pytest.mark.parametrize("name", EXPECTED["surfaces"])
def test_unfinished_surfaces_resume(sample, table, name, tmp_path):
    expected = EXPECTED["surfaces"][name]
    store = shutil.copytree(sample / f"unfinished_{name}.zarr", tmp_path / "store.zarr")
    with pytest.raises(dr.StoreError, match="unfinished"):
        dr.open_surface(store)
    scores = scores_of(table, expected["inputs"])
    if name.endswith("grid"):
        dr.roc_grid(scores, resolution=7).save(store)
    else:
        dr.roc_skeleton(scores, n_points=40, store=store)
    assert_surface_holds(dr.open_surface(store), table, expected)
