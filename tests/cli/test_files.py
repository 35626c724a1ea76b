import json
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import csv

import distroc as dr

TUNE = "--costs costs.csv --rule calibrated --cv 0 --out point.json"


def decisions(run, name, flags=""):
    run(f"apply point.json {name} --out decided.csv {flags}")
    return pd.read_csv("decided.csv").decision.tolist()


@pytest.fixture
def clean(run):
    run(f"tune scores.csv --target y {TUNE}")
    return csv.read_csv("scores.csv").to_pandas(), decisions(run, "scores.csv")


def test_a_point_remembers_its_columns(run, clean):
    frame, expected = clean
    frame = frame.rename(columns={"p_a": "u", "p_b": "v", "p_c": "w"}).iloc[:, ::-1]
    frame = frame.assign(a=1.0, b=0.0, c=0.0)  # another model's
    frame.to_csv("odd.csv")
    run(f"tune odd.csv --target y --columns u,v,w --labels a,b,c {TUNE}")
    point = dr.OperatingPoint.load("point.json")
    assert decisions(run, "odd.csv") == point.predict(frame).tolist() == expected
    assert decisions(run, "scores.csv") == expected
    assert set(decisions(run, "odd.csv", "--columns a,b,c")) == {"a"}
    judged = json.loads(run("evaluate point.json odd.csv --target y --json").stdout)
    assert judged["counts"] == point.counts.tolist()
    run("monitor point.json odd.csv")


def test_lists_and_records(run, clean):
    frame, expected = clean
    lists = frame[["p_a", "p_b", "p_c"]].to_numpy().tolist()
    frame = frame[["y"]].assign(p=lists, other=[row[::-1] for row in lists])
    frame.to_parquet("lists.parquet")
    run(f"tune lists.parquet --target y --columns p {TUNE}")
    assert decisions(run, "lists.parquet") == expected
    assert dr.OperatingPoint.load("point.json").predict(frame).tolist() == expected
    rows = ([{"label": k, "score": p} for k, p in zip("abc", r, strict=True)][::-1] for r in lists)
    Path("bare.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert decisions(run, "bare.jsonl") == expected


def test_truth_in_a_second_file(run, clean):
    frame, expected = clean
    frame.drop(columns="y").to_csv("submission.csv", index=False)
    frame.drop(columns="y")[::-1].to_csv("reversed.csv", index=False)
    truth = pd.get_dummies(frame.y, dtype=int).assign(id=frame.id, site=frame.id // 3)
    truth[::-1].to_csv("truth.csv", index=False)
    joined = "--truth truth.csv --on id --target a,b,c"
    run(f"tune submission.csv {joined} --group site {TUNE}")
    assert decisions(run, "submission.csv") == expected
    assert run(f"auc submission.csv {joined}").stdout == run("auc scores.csv --target y").stdout
    assert "Sort them by id" in run(f"compare submission.csv reversed.csv {joined}", 2).stderr
    assert "--target must name" in run("auc submission.csv", 2).stderr


def test_scores_and_costs_each_have_their_encoding(run):
    for name, encoding in (("scores.csv", "utf-16"), ("costs.csv", "cp1252")):
        text = Path(name).read_text().replace("a", "é").replace(",", "\t")
        Path(name).write_text(text, encoding)
    tune = f"tune scores.csv --target y --sep tab {TUNE}"
    assert "--costs-encoding cp1252" in run(tune, 2).stderr
    assert "--encoding utf-16" in run(f"{tune} --costs-encoding cp1252", 2).stderr
    run(f"{tune} --costs-encoding cp1252 --encoding utf-16")
    assert "é" in decisions(run, "scores.csv", "--encoding utf-16")


def test_a_lone_column_is_remembered_only_if_it_was_named(run):
    frame = pd.DataFrame({"y": [0, 1] * 10, "score": [0.2, 0.8] * 10})
    frame.to_csv("lone.csv", index=False)
    both = frame.assign(p_0=frame.score, p_1=1 - frame.score)
    both.to_csv("both.csv", index=False)
    for flags, expected in (("", [1, 0] * 10), ("--columns score", [0, 1] * 10)):
        run(f"tune lone.csv --target y --cv 0 --out point.json {flags}")
        predicted = dr.OperatingPoint.load("point.json").predict(both).tolist()
        assert predicted == decisions(run, "both.csv") == expected


def test_lists_for_a_point_of_another_order_are_refused_until_named(run):
    run(f"tune scores.csv --target y --labels c,b,a {TUNE}")
    pd.DataFrame({"p": [[0.7, 0.2, 0.1]]}).to_parquet("lists.parquet")
    assert "--columns" in run("apply point.json lists.parquet --out decided.csv", 2).stderr
    assert decisions(run, "lists.parquet", "--columns p") == ["c"]
