"""Points in format 3. Never write them again: every later release must open these."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr

SAMPLE = Path(__file__).with_name("format-3.zip")
EXPECTED = json.loads(zipfile.Path(SAMPLE, "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
def test_points_decide_as_they_did_and_keep_their_intervals(name, tmp_path):
    shutil.unpack_archive(SAMPLE, tmp_path)
    table = pd.read_csv(tmp_path / "scores.csv")
    point = dr.OperatingPoint.load(tmp_path / f"{name}.json")
    expected = EXPECTED[name]
    columns = {key: table[column] for key, column in expected["columns"].items()}
    weights = columns.pop("sample_weight", None)
    values = table[point.labels]
    assert point.predict(values, **columns).tolist() == table[name].tolist()
    evaluated = point.evaluate(dr.Scores(table.y, values, sample_weight=weights, **columns))
    assert evaluated.value == pytest.approx(point.value)
    assert point.constraints_met
    if "intervals" in expected:  # a stored point with amounts has none
        np.testing.assert_allclose(point.intervals()[["low", "high"]], expected["intervals"])


def test_points_keep_their_calibration_promise_and_regret(tmp_path):
    shutil.unpack_archive(SAMPLE.with_name("format-3-options.zip"), tmp_path)
    table = pd.read_csv(tmp_path / "scores.csv")
    expected = json.loads((tmp_path / "expected.json").read_bytes())
    values = table[["low", "mid", "high"]]
    points = {name: dr.OperatingPoint.load(tmp_path / f"{name}.json") for name in expected}
    for name, point in points.items():
        assert point.predict(values).tolist() == table[name].tolist()
        assert point.value == pytest.approx(expected[name]["value"])
    np.testing.assert_allclose(
        points["kappa"].predict_proba(values[:5]), expected["kappa"]["proba"]
    )
    accuracy = points["kappa"].monitor(values).expected.loc["accuracy", "value"]
    assert accuracy == pytest.approx(expected["kappa"]["expected_accuracy"])
    assert points["promise"].guaranteed_value == expected["promise"]["guaranteed_value"]
    assert "worst regret in cost 0.09355, at fold=0" in repr(points["regret"])
