"""`tune --multilabel`, and the commands that take its file, against the same work in Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr

LABELS = ["spam", "ads", "très long"]
TARGET = '--target "spam,ads,très long"'
RANDOM = np.random.default_rng(0)
SCORES = (RANDOM.random((300, 3)) ** [1, 2, 3]).round(4)
TRUTH = (RANDOM.random((300, 3)) < SCORES) * 1
LISTS = [[label for label, mark in zip(LABELS, row, strict=True) if mark] for row in TRUTH]
MARKS = pd.DataFrame(TRUTH, columns=LABELS).assign(id=range(300))
PROBA = pd.DataFrame(SCORES, columns=LABELS).add_prefix("p_").iloc[:, ::-1].assign(id=range(300))
FRAME = MARKS.merge(PROBA)


def tuned(**goal):
    return dr.optimize_thresholds(TRUTH, SCORES, labels=LABELS, **goal)


def by_label(rule):
    return dict(zip(rule.labels, rule.thresholds, strict=True))


@pytest.fixture
def files(run):
    FRAME.to_csv("m.csv", index=False)
    FRAME.to_csv("german.csv", index=False, sep=";", decimal=",")
    FRAME.astype(dict.fromkeys(LABELS, bool)).to_parquet("m.parquet")
    FRAME.rename(columns={label: f"y_{label}" for label in LABELS}).to_csv("y.csv", index=False)
    PROBA.assign(tags=[";".join(row) for row in LISTS]).to_csv("joined.csv", index=False)
    PROBA.assign(tags=LISTS).to_csv("lists.csv", index=False)
    PROBA.assign(tags=LISTS).to_parquet("lists.parquet")
    PROBA.assign(tags=LISTS).to_json("lists.jsonl", orient="records", lines=True)
    PROBA.rename(columns=lambda name: name.removeprefix("p_")).to_csv("bare.csv", index=False)
    MARKS[::-1].to_csv("truth.csv", index=False)
    np.savez("m.npz", y=TRUTH, p=SCORES, labels=LABELS)
    np.savez("turned.npz", y=TRUTH[:, [1, 2, 0]], p=SCORES[:, [1, 2, 0]], labels=np.roll(LABELS, 2))
    np.save("p.npy", SCORES)
    np.save("y.npy", TRUTH.astype(bool))
    tuned().save("rule.json")


FORMS = [
    f"m.csv {TARGET}",
    f"german.csv {TARGET}",
    f"m.parquet {TARGET}",
    'y.csv --target "y_ads,y_spam,y_très long"',
    "joined.csv --target tags",
    "lists.csv --target tags",
    "lists.parquet --target tags",
    "lists.jsonl --target tags",
    "bare.csv --truth truth.csv --on id",
    "m.npz --target y",
    "turned.npz --target y",
    'p.npy --target y.npy --labels "spam,ads,très long"',
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_file_gives_the_rule_and_the_counts_of_python(run, files, form):
    run(f"tune {form} --multilabel --out new.json")
    assert by_label(dr.LabelThresholds.load("new.json")) == by_label(tuned())
    printed = json.loads(run(f"evaluate rule.json {form} --json").stdout)
    assert printed["by_label"]["hits"] == (tuned().predict(SCORES) * TRUTH).sum(axis=0).tolist()
    assert "--multilabel" in run(f"tune {form}", 2).stderr


@pytest.mark.parametrize(
    ("flags", "goal"),
    [
        ("--metric f1_micro", {"metric": "f1_micro"}),
        ("--costs 1,5", {"costs": (1, 5)}),
        ("--costs each.csv", {"costs": [(1, 9), (3, 1), (1, 1)]}),
        (
            '--require "precision >= 0.7" --confidence 0.9',
            {"constraints": "precision >= 0.7", "confidence": 0.9},
        ),
        ("--kind logit", {"kind": "logit"}),
    ],
)
def test_the_goal_is_that_of_python(run, files, flags, goal):
    Path("each.csv").write_text(
        "label,miss,False alarm\nads,1,3\ntrès long,1,1\nspam,9,1\n", "utf-8"
    )
    run(f"tune m.csv {TARGET} --multilabel {flags} --out new.json")
    rule = dr.LabelThresholds.load("new.json")
    assert (by_label(rule), rule.goal) == (by_label(tuned(**goal)), tuned(**goal).goal)


@pytest.mark.parametrize("form", ["m.csv", "bare.csv", "p.npy", "turned.npz --columns p"])
def test_apply_writes_a_column_for_each_label(run, files, form):
    run(f"apply rule.json {form} --out d.csv")
    written = pd.read_csv("d.csv")
    assert list(written) == [f"decision_{label}" for label in LABELS]
    assert np.array_equal(written, tuned().predict(SCORES))


def test_labels_that_are_numbers_keep_their_columns(run, files):
    lists = [np.flatnonzero(row).tolist() for row in TRUTH]
    frame = pd.DataFrame(SCORES).add_prefix("p_").assign(tags=lists)
    frame.to_parquet("n.parquet")
    frame.to_csv("n.csv", index=False)
    for name in ("n.parquet", "n.csv"):
        run(f"tune {name} --target tags --labels 2,0,1 --multilabel --out new.json")
        run(f"apply new.json {name} --out d.csv")
        assert np.array_equal(pd.read_csv("d.csv"), tuned().predict(SCORES)[:, [2, 0, 1]])


def test_marks_in_one_cell_are_not_taken_for_the_labels_0_and_1(run):
    marks = [";".join(map(str, row)) for row in TRUTH]
    pd.DataFrame(SCORES).add_prefix("p_").assign(y=marks).to_csv("n.csv", index=False)
    assert "a column" in run("tune n.csv --target y --labels 0,1,2 --multilabel", 2).stderr


def test_a_missing_score_is_refused_or_left_out(run, files):
    FRAME.assign(p_ads=FRAME.p_ads.where(FRAME.id != 4)).to_csv("gap.csv", index=False)
    assert "line 6" in run(f"tune gap.csv {TARGET} --multilabel", 2).stderr
    printed = run(f"tune gap.csv {TARGET} --multilabel --missing drop --json").stdout
    assert json.loads(printed)["n_rows"] == 299
    assert "line 6" in run("apply rule.json gap.csv --out d.csv", 2).stderr
    run("apply rule.json gap.csv --out d.csv --missing drop --keep id")
    assert pd.read_csv("d.csv", index_col="id").isna().all(axis=1).to_numpy().nonzero()[0] == [4]


def test_export_and_check_take_the_file(run, files):
    run(f'tune m.csv {TARGET} --multilabel --require "recall >= 0.9" --out new.json')
    rule = dr.LabelThresholds.load("new.json")
    for _ in range(2):  # an earlier export is replaced
        run("export new.json --out rule.sql --dialect duckdb")
        run("export new.json --out rule.py")
    assert Path("rule.sql").read_text("utf-8") == rule.export("sql", dialect="duckdb")
    run(f"evaluate new.json m.csv {TARGET} --check")
    FRAME.assign(p_spam=0.001).to_csv("low.csv", index=False)
    run(f"evaluate new.json low.csv {TARGET} --check", 4)


TUNE = f"tune m.csv {TARGET} --multilabel"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TUNE} --cv 3 --seed 0", "--cv, --seed cannot go"),
        (f"{TUNE} --sample-weight id", "--sample-weight cannot go"),
        (f"{TUNE} --abstain ask", "--abstain cannot go"),
        (f"{TUNE} --kind marker", "--kind"),
        (f"{TUNE} --costs 1,2,3", "two numbers"),
        (f"{TUNE} --costs costs.csv", "`false_alarm` and `miss`"),
        (f"{TUNE} --costs 1,2 --metric f1_macro", "not both"),
        (f"{TUNE} --out m.csv --overwrite", "input"),
        (f"{TUNE} --columns p_spam,p_ads", "needs its own"),
        ("tune m.csv --multilabel", "--target must name"),
        ("tune m.csv --multilabel --target spam,id", "line 4 has 2 in 'id'"),
        ("tune lists.csv --multilabel --target tags --labels spam,ads", "none of"),
        (f"evaluate rule.json m.csv {TARGET} --confidence 0.9", "--confidence cannot go"),
        ("evaluate rule.json m.csv --target spam,ads", "truth of 2 labels"),
        ("apply rule.json m.csv --out d.csv --kind logit", "kind 'probability'"),
        ("apply rule.json m.csv --out d.csv --segment id", "--segment cannot go"),
        ("export rule.json --out r.sql --dialect duckdb --amount a", "--amount cannot go"),
    ],
)
def test_bad_input_is_refused(run, files, line, message):
    assert message in run(line, 2).stderr
