import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import distroc as dr

CURVE = "curve markers.csv --target y --n-resamples 100"
BOTH = f"{CURVE} --columns level,risk"


@pytest.fixture
def frame(run):
    random = np.random.default_rng(0)
    is_sick = random.random(240) < 0.4
    frame = pd.DataFrame(
        {
            "y": np.where(is_sick, "sick", "fit"),
            "level": (100 + 10 * random.normal(is_sick)).round(),
            "risk": expit(random.normal(2 * is_sick)).round(4),
            "w": random.integers(1, 4, 240),
            "site": np.tile(["north", "south"], 120),
            "left": random.integers(0, 60, 240),
            "right": random.integers(0, 60, 240),
        }
    )
    save(frame)
    return frame


def save(frame):
    frame.to_csv("markers.csv", index=False)


def result_of(run, line):
    return json.loads(run(f"{line} --json").stdout)


def test_the_areas_are_scikit_learns(run, frame):
    result = result_of(run, f"{BOTH} --sample-weight w --max-fpr 0.2")
    assert result["pos_label"] == "sick"
    for index, name in enumerate(["level", "risk"]):
        given = {"y_true": frame.y == "sick", "y_score": frame[name], "sample_weight": frame.w}
        for key, expected in {
            "auc": metrics.roc_auc_score(**given),
            "partial_auc": metrics.roc_auc_score(**given, max_fpr=0.2),
            "average_precision": metrics.average_precision_score(**given),
        }.items():
            assert result[key][index]["column"] == name
            assert result[key][index]["value"] == pytest.approx(expected)


@pytest.mark.parametrize("group", ["", "left", "left,right"])
def test_intervals_and_differences_are_the_librarys(run, frame, group):
    left = frame.left.astype(str)  # a text file's groups are names, and sort as such
    groups = {"": None, "left": left, "left,right": (left, frame.right.astype(str))}[group]
    options = {"groups": groups, "n_resamples": 100, "confidence": 0.8, "random_state": 3}
    level, risk = (
        dr.Curve(frame.y, frame[name], pos_label="sick", **options) for name in ("level", "risk")
    )
    line = f"{BOTH} --confidence 0.8 --seed 3" + (f" --group {group}" if group else "")
    result = result_of(run, line)
    assert result["eer"][1]["high"] == pytest.approx(risk.eer().high)
    expected = level.compare(risk)
    (difference,) = result["differences"]["auc"]
    assert difference["columns"] == ["level", "risk"]
    assert (difference["low"], difference["pvalue"]) == pytest.approx(
        (expected.low, expected.pvalue)
    )
    assert f"{expected.low:.4f} to {expected.high:.4f}" in run(line).stdout


def test_the_positive_class_is_said_and_a_doubtful_one_refused(run, frame):
    assert "'sick' is positive because it sorts last" in run(BOTH).stdout
    expected = result_of(run, BOTH)["auc"]
    frame["y"] = frame.y.replace("fit", "well")
    save(frame.assign(p_sick=frame.risk, p_well=1 - frame.risk))
    assert "--pos-label sick" in run(BOTH, 2).stderr
    assert result_of(run, f"{BOTH} --pos-label sick")["auc"] == expected
    assert result_of(run, f"{BOTH} --labels well,sick")["auc"] == expected
    assert "Positive: 'well'" in run(f"{BOTH} --pos-label well").stdout
    assert "a column is named after it" in run(f"{CURVE} --columns p_sick").stdout
    assert "the same class" in run(f"{CURVE} --columns p_sick,p_well", 2).stderr


@pytest.mark.parametrize("spelling", [("0", "1"), ("FALSE", "TRUE"), ("-1", "1"), ("2", "10")])
def test_numbers_and_booleans_as_classes(run, frame, spelling):
    expected = metrics.roc_auc_score(frame.y == "sick", frame.risk)
    save(frame[["risk"]].assign(y=np.take(spelling, frame.y == "sick")))
    assert result_of(run, CURVE)["auc"][0]["value"] == pytest.approx(expected)
    flipped = result_of(run, f"{CURVE} --pos-label={spelling[0]}")
    assert flipped["auc"][0]["value"] == pytest.approx(1 - expected)


def test_one_class_of_several_stands_against_the_rest(run):
    line = "curve scores.csv --target y --columns p_b --n-resamples 0"
    assert "--pos-label" in run(line, 2).stderr
    assert "'c' too" in run(f"{line} --labels a,b", 2).stderr
    rows = pd.read_csv("scores.csv")
    (auc,) = result_of(run, f"{line} --pos-label b")["auc"]
    assert auc["value"] == pytest.approx(metrics.roc_auc_score(rows.y == "b", rows.p_b))
    assert auc["low"] is None


@pytest.mark.parametrize("flags", ["", "--labels fit,sick"])
def test_one_class_is_refused(run, frame, flags):
    save(frame[frame.y == "fit"])
    assert "only the class 'fit'" in run(f"{BOTH} {flags}", 2).stderr


def test_all_columns_drop_the_same_rows(run, frame):
    frame.loc[3, "risk"] = np.nan
    frame.loc[5, "y"] = None
    save(frame)
    assert "line" in run(BOTH, 2).stderr
    result = run(f"{BOTH} --missing drop --json")
    kept = frame.dropna()
    expected = metrics.roc_auc_score(kept.y == "sick", kept.level)
    assert json.loads(result.stdout)["auc"][0]["value"] == pytest.approx(expected)
    assert result.stderr.count("dropped 2 of 240 rows") == 1


def test_slices_and_their_table(run, frame):
    result = result_of(run, f"{BOTH} --by site --out table.csv")
    south = frame[frame.site == "south"]
    assert result["auc"][1]["by"] == {"site": "south"}
    expected = metrics.roc_auc_score(south.y == "sick", south.level)
    assert result["auc"][1]["value"] == pytest.approx(expected)
    table = pd.read_csv("table.csv").set_index(["score_column", "site"]).sort_index()
    rows = table.loc["level", "south"]
    sick = south.level[south.y == "sick"]
    assert rows.tp.tolist() == [(sick >= threshold).sum() for threshold in rows.threshold]
    assert set(south.level) <= set(rows.threshold)


def test_outputs_replace_only_earlier_output(run, frame):
    assert "input" in run(f"{BOTH} --out markers.csv --overwrite", 2).stderr
    Path("mine.png").write_text("mine")
    assert "--overwrite" in run(f"{BOTH} --plot mine.png", 2).stderr
    for _ in range(2):
        run(f"{BOTH} --out table.xlsx --plot curves.svg --panels det")
    assert "DET curve" in Path("curves.svg").read_text()
    run("tune markers.csv --target y --columns risk --labels fit,sick --out rule.json")
    run("apply rule.json markers.csv --out decisions.csv")
    assert "--overwrite" in run(f"{BOTH} --out decisions.csv", 2).stderr
    # A level is no probability, so the figure is refused after the table was made.
    run(f"{BOTH} --out table.csv --plot curves.png --panels decision", 2)
    assert not Path("table.csv").exists()
    assert not Path("curves.png").exists()


def test_names_stay_text(run, frame):
    save(frame.rename(columns={"risk": "=1+1"}))
    line = f"{CURVE} --columns =1+1 --out table.csv"
    assert "--formulas" in run(line, 2).stderr
    run(f"{line} --formulas escape")
    assert set(pd.read_csv("table.csv").score_column) == {"'=1+1"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--columns"),
        ("--columns level,site", "north"),
        ("--columns risk --pos-label ill", "'sick'"),
        ("--columns risk --kind distance", "--pos-label"),
        ("--columns risk --group left,right,w", "--group"),
        ("--columns risk --max-fpr 2", "--max-fpr"),
        ("--columns risk --plot a.gif", ".png"),
        ("--columns risk --plot a.png --panels lift", "--panels"),
        ("--columns risk --out a.txt", ".csv"),
    ],
)
def test_bad_flags_are_refused(run, frame, flags, message):
    assert message in run(f"{CURVE} {flags}", 2).stderr
