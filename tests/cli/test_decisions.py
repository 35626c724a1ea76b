import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import distroc as dr
from distroc.io import write_table

LABELS = ["01", "1.0", "NA", "\xe9", "=1+1", "a\r=b", "../x", "#N/A"]


@pytest.fixture
def apply(run):
    """Decides each of the labels once, by a point that came through a store and a file."""
    scores = dr.Scores(LABELS, np.eye(len(LABELS)), labels=LABELS)
    dr.roc_points(scores, np.ones((1, len(LABELS)))).save("s.zarr")
    dr.open_surface("s.zarr").best().save("p.json")
    frame = pd.DataFrame(np.eye(len(LABELS)), columns=LABELS)
    others = {"id": pd.Categorical(LABELS), "n": range(len(LABELS)), "long": 2**60 + 1}
    frame.assign(**others, bell="\a", tags=[[1]] * len(LABELS)).to_parquet("new.parquet")
    return lambda flags, status=0: run(f"apply p.json new.parquet {flags}", status)


def test_labels_stay_text_in_a_store_a_point_and_parquet(apply):
    assert json.loads(apply("--out d.parquet --keep id --json").stdout)["labels"] == LABELS
    assert pd.read_parquet("d.parquet").to_dict("list") == {"id": LABELS, "decision": LABELS}
    assert dr.open_surface("s.zarr").counts.true.values.tolist() == LABELS
    assert not Path("x").exists()


@pytest.mark.parametrize(("name", "separator"), [("d.csv", ","), ("d.tsv", "\t")])
def test_no_cell_of_a_text_file_is_a_formula(apply, name, separator):
    assert "--formulas escape" in apply(f"--out {name}", 2).stderr
    assert not Path(name).exists()
    apply(f"--out {name} --formulas keep")
    assert pd.read_csv(name, dtype=str, keep_default_na=False).decision.tolist() == LABELS
    apply(f"--out {name} --keep id --formulas escape")
    written = pd.read_csv(name, sep=separator, dtype=str, keep_default_na=False)
    expected = ["'=1+1" if label == "=1+1" else label for label in LABELS]
    assert written.to_dict("list") == {"id": expected, "decision": expected}


def test_a_worksheet_holds_labels_and_long_numbers_as_text(apply):
    apply("--out d.xlsx --keep n,long")
    sheet = openpyxl.load_workbook("d.xlsx").active
    header, *rows = sheet.values
    assert header == ("n", "long", "decision")
    assert [row[:2] for row in rows] == [(at, str(2**60 + 1)) for at in range(len(LABELS))]
    assert [row[2].replace("\n", "\r") for row in rows] == LABELS  # XML has one line break
    assert {cell.data_type for cell in sheet["C"]} == {"s"}


def test_what_a_file_cannot_hold_is_refused(apply, monkeypatch):
    assert "control character" in apply("--out d.xlsx --keep bell", 2).stderr
    assert "one value in each row" in apply("--out d.csv --keep tags", 2).stderr
    monkeypatch.setattr(write_table, "MAX_SHEET_ROWS", 7)
    assert "8 rows, and a worksheet holds 7" in apply("--out d.xlsx", 2).stderr
    assert not list(Path().glob("d.*"))


def test_columns_are_matched_by_the_class_inside_their_names(run):
    dr.roc_grid(dr.Scores(["a", "b"], [0.2, 0.8])).best().save("p.json")
    Path("new.csv").write_text("id,P (y=a),P (y=b)\n1,0.9,0.1\n2,0.1,0.9\n")
    run('apply p.json new.csv --out d.csv --columns "P (y=b),P (y=a)"')
    assert pd.read_csv("d.csv").decision.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("-ve", 0),
        ("@name", 0),
        ("+44 20 7946", 0),
        ("@SUM(A1)", 2),
        ("-2+3+cmd|x!A0", 2),
        ("=A1", 2),
    ],
)
def test_only_text_that_could_run_is_refused(run, text, status):
    dr.roc_grid(dr.Scores(["a", "b"], [0.2, 0.8])).best().save("p.json")
    Path("new.csv").write_text(f"id,a,b\n{text},0.9,0.1\n")
    run("apply p.json new.csv --out d.csv --keep id", status)
    assert status == 2 or pd.read_csv("d.csv").id.tolist() == [text]
