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
