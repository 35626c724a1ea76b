"""What release 0.2.0 wrote. Never write them again: every later release must open these."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import distroc as dr


@pytest.mark.parametrize("name", ["matrix", "abstaining", "segments", "weights"])
def test_points_decide_as_they_did(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    table, path = pd.read_csv(tmp_path / "scores.csv"), tmp_path / f"{name}.json"
    point, document = dr.OperatingPoint.load(path), json.loads(path.read_bytes())
    values, beside = table[point.labels], {"segment": table.site, "amount": table.bill}
    assert point.predict(values, **beside).tolist() == table[name].tolist()
    judged = point.evaluate(dr.Scores(table.y, values, **beside))
    assert (judged.value, judged.constraints_met) == (pytest.approx(document["value"]), True)
    assert not point.monitor(values, **beside).drifted
    assert point.counts.tolist() == document["counts"]


def test_a_study_of_decisions_opens_whole_and_extends(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("decisions.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    expected = pd.read_csv("decisions.csv", keep_default_na=False)
    for cube in (
        dr.open_study("decisions.zarr").load(),
        dr.run_study("study.toml", "decisions.zarr", extend=True),  # or its times would differ
    ):
        pd.testing.assert_frame_equal(
            cube.to_dataframe().reset_index(), expected, check_dtype=False
        )
