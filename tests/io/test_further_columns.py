"""Weights, segments, amounts and groups beside the scores, and rows that are empty."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.data.kinds import PROBABILITY
from distroc.data.scores import rows_of
from distroc.io.read_scores import read_labelled
from distroc.io.read_unlabelled import read_score_table

FRAME = pd.DataFrame(
    {
        "y": list("abababab"),
        "p_b": [0.1, 0.9, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6],
        "w": np.arange(1.0, 9),
        "site": list("uuvvuuvv"),
        "bill": np.arange(10.5, 18),
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def save(frame, folder, extension):
    path = folder / f"scores.{extension}"
    WRITERS[extension](frame, path)
    return path


def inputs_of(path, **options):
    """Return what `distroc apply` hands to `predict` for a point of the classes a and b."""
    table = read_score_table(path, ("a", "b"), PROBABILITY, None, [], **options)
    [(inputs, _)] = table.batches()
    return inputs


@pytest.mark.parametrize("weight_type", ["sampling", "frequency"])
def test_the_type_of_the_weights_is_passed_on(tmp_path, weight_type):
    path = save(FRAME, tmp_path, "csv")
    options = {"columns": ["p_b"], "sample_weight": "w", "weight_type": weight_type}
    scores = dr.read_scores(path, target="y", **options)
    assert rows_of(scores).has_sampling_weights == (weight_type == "sampling")


@pytest.mark.parametrize("extension", WRITERS)
def test_a_row_that_is_empty_in_any_column_can_be_dropped(tmp_path, extension):
    path = save(FRAME.mask(np.eye(8, 5, dtype=bool)), tmp_path, extension)
    options = {"target": "y", "sample_weight": "w", "segment": "site", "amount": "bill"}
    with pytest.raises(dr.InputError, match="missing='drop'"):
        dr.read_scores(path, **options)
    with pytest.warns(dr.DistrocWarning, match="dropped 5 of 8"):
        rows = rows_of(dr.read_scores(path, missing="drop", **options))
    assert rows.segments == ("u", "v")
    assert rows.memory.weights.tolist() == [6, 7, 8]
    assert rows.memory.columns["amount"].tolist() == [15.5, 16.5, 17.5]


@pytest.mark.parametrize("extension", WRITERS)
def test_an_empty_segment_or_amount_is_missing_in_an_unlabelled_table(tmp_path, extension):
    path = save(FRAME.mask(np.eye(8, 5, dtype=bool)).drop(columns="w"), tmp_path, extension)
    inputs = inputs_of(path, segment="site", amount="bill")
    assert np.flatnonzero(pd.isna(inputs["segment"])).tolist() == [3]
    assert np.flatnonzero(np.isnan(inputs["amount"])).tolist() == [4]


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ('y,p_b,bill\na,0.25,"1,655.44"\nb,0.5,12.5\n', [1655.44, 12.5]),
        ('y,p_b,bill\na,0.25,"1,655"\nb,0.5,12\n', [1655, 12]),
        ('y,p_b,bill\na,0,"1,234,567"\nb,1,"1,65,544.50"\n', [1234567, 165544.5]),
        ("y,p_b,bill\na,0.25,1.655\nb,0.5,12\n", [1.655, 12]),
        ("y;p_b;bill\na;0,25;1.655,44\nb;0,5;2.000\n", [1655.44, 2000]),
        ("y;p_b;bill\na;0,25;1.655\nb;0,5;12\n", [1655, 12]),
        ("y;p_b;bill\na;0,25;1,655\nb;0,5;12\n", [1.655, 12]),
        ("y;p_b;bill\na;0,25;1\u202f655,44\nb;0,5;2 000\n", [1655.44, 2000]),
        ("y;p_b;bill\na;0.25;1'655.44\nb;0.5;12\n", [1655.44, 12]),
    ],
)
def test_amounts_with_thousands_marks(write, text, amounts):
    path = write(text)
    scores = dr.read_scores(path, target="y", amount="bill")
    assert rows_of(scores).memory.columns["amount"].tolist() == amounts
    assert inputs_of(path, amount="bill")["amount"].tolist() == amounts


@pytest.mark.parametrize(
    "text",
    [
        "y;p_b;bill\na;0;1.655\nb;1;12\n",
        'y,p_b,bill\na,0,"1,655"\nb,1,12\n',
        'y,p_b,bill\na,0.25,"1,655"\nb,0.5,"12,5"\n',
        "y;p_b;bill\na;0,25;1.655,44\nb;0,5;1,655.44\n",
        'y,p_b,bill\na,0.25,"16,55.44"\nb,0.5,12\n',
    ],
)
def test_amounts_whose_marks_are_ambiguous_are_refused_by_line(read, text):
    with pytest.raises(dr.InputError, match=r"line [23] has .* in column 'bill'"):
        read(text, amount="bill")


def test_an_amount_with_another_decimal_mark_than_the_scores_is_refused_as_such(read):
    with pytest.raises(dr.InputError, match=r"line 2 has '1\.655,44' .* another decimal mark"):
        read('y,p_b,bill\na,0.25,"1.655,44"\nb,0.5,12\n', amount="bill")


DAYS = pd.to_datetime(["2024-01-01", "2024-02-01"]).repeat(4)


@pytest.mark.parametrize(
    ("extension", "segments"),
    [
        *((extension, DAYS) for extension in ("csv", "xlsx", "parquet", "feather")),
        ("xlsx", DAYS + datetime.timedelta(hours=6)),
        ("parquet", DAYS.date),
        ("parquet", DAYS.tz_localize("UTC")),
        ("parquet", DAYS.to_period("M")),
        ("parquet", pd.IntervalIndex.from_breaks([5, 10, 20]).repeat(4)),
        ("csv", ["North East", "North\xa0East", "North East\xa0", "North East", *["West"] * 4]),
    ],
)
def test_a_file_s_segments_are_those_of_its_frame(tmp_path, extension, segments):
    frame = FRAME[["y", "p_b"]].assign(site=segments)
    path = save(frame, tmp_path, extension)
    expected = dr.Scores(frame.y, frame.p_b, segment=frame.site)
    rows = rows_of(dr.read_scores(path, target="y", segment="site"))
    assert rows.segments == rows_of(expected).segments
    assert rows.memory.segments.tolist() == [0] * 4 + [1] * 4
    unlabelled = dr.Scores(frame.y, frame.p_b, segment=inputs_of(path, segment="site")["segment"])
    assert rows_of(unlabelled).segments == rows.segments


@pytest.mark.parametrize(
    ("name", "text", "is_empty"),
    [
        ("s.csv", "a,b\n.9,.1\n,\n0,1\n", [False, True, False]),
        ("s.csv", "a,b\n,\n,\n.9,.1\n,\n\n", [True, True, False]),
        ("s.csv", "a;b\n\n0,9;0,1\n ; \n\n0;1\n", [False, True, False]),
        ("s.csv", "a,b\r\r\n.9,.1\r\r\n0,1\r\r\n", [False, False]),
        ("s.csv", 'p_b\n\n.9\n""\n.1\n\n\n', [True, False, True, False]),
        ("s.jsonl", "[0.9, 0.1]\n\n[0, 1]\n\n", [False, True, False]),
        ("s.jsonl", '{"p_b": 0.9}\n{}\n \n{"p_b": 0.1}\n', [False, True, True, False]),
    ],
)
def test_an_empty_row_above_others_is_a_row_without_scores(write, name, text, is_empty):
    values = np.asarray(inputs_of(write(text, name))["y_score"])
    assert np.isnan(values).all(axis=1).tolist() == is_empty


def test_empty_rows_of_worksheets_and_of_parts_are_rows(workbook, write, tmp_path):
    write("a,b\n,\n.9,.1\n,\n", "part-0.csv")
    write("a,b\n0,1\n,\n", "part-1.csv")
    book = workbook(new=[["Title"], [], ["a", "b"], [], [0.9, 0.1], [], [0, 1], [" "]])
    for source in (book, tmp_path / "part-*.csv"):
        assert inputs_of(source)["y_score"].a.isna().tolist() == [True, False, True, False]
        assert inputs_of(source, keep_empty_rows=False)["y_score"].a.tolist() == [0.9, 0]


def test_apply_writes_a_row_for_each_row_or_refuses(write, tmp_path):
    from typer.testing import CliRunner

    from distroc.cli.app import app

    point = tmp_path / "point.json"
    dr.roc_points(dr.Scores(list("abc"), np.eye(3)), [[1, 1, 1]]).point(0).save(point)
    out = tmp_path / "out.csv"
    source = write("id,a,b,c\n7,.9,.05,.05\n,,,\n8,0,0,1\n")
    command = ["apply", str(point), str(source), "--out", str(out), "--keep", "id"]
    refused = CliRunner().invoke(app, command)
    assert refused.exit_code == 2
    assert "the empty row above line 4" in " ".join(refused.output.split())
    assert CliRunner().invoke(app, [*command, "--missing", "drop"]).exit_code == 0
    assert out.read_text().splitlines() == ["id,decision", "7,a", ",", "8,c"]


def test_groups_come_from_the_sheet_that_has_the_scores(workbook):
    path = workbook(
        patients=[["patient", "age"], [3, 50], [2, 60], [1, 70]],
        scores=[["y", "patient", "s"], ["a", 1, 0.1], [], ["b", 1, 0.9], ["b", 2, 0.8]],
    )
    scores, groups = read_labelled(path, target="y", group="patient")
    assert rows_of(scores).memory.values[:, 1].tolist() == [0.1, 0.9, 0.8]
    assert groups.tolist() == ["1", "1", "2"]


def test_groups_in_a_truth_file_follow_the_rows_of_the_scores(write):
    truth = write("id,y,ward\n3,b,east\n1,a,west\n2,b,north\n", "truth.csv")
    path = write("id,s\n1,0.1\n2,0.9\n3,0.8\n")
    _, groups = read_labelled(path, truth=truth, on="id", group="ward")
    assert groups.tolist() == ["west", "north", "east"]


def test_records_may_have_any_two_fields(write):
    rows = [
        {"y": y, "out": [{"name": "b", "prob": p}, {"name": "a", "prob": 1 - p}]}
        for y, p in [("a", 0.25), ("b", 0.75)]
    ]
    path = write("\n".join(map(json.dumps, rows)), "s.jsonl")
    parquet = save(pd.DataFrame(rows), path.parent, "parquet")
    for source in (path, parquet):
        values = rows_of(dr.read_scores(source, target="y")).memory.values
        assert values.tolist() == [[0.75, 0.25], [0.25, 0.75]]
