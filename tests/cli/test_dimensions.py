"""`--by`, `--append` and `--across`, and the commands that take a store with dimensions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import distroc as dr

COLUMNS = ["p_a", "p_b", "p_c"]
COSTS = np.array([[0, 1, 1], [2, 0, 1], [7, 3, 0]])
DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]
GRID = "grid log.csv --target y --by day --out s.zarr --resolution 7"


@pytest.fixture
def log(run):
    log = pd.read_csv("scores.csv").assign(day=DAYS * 100, site=["[red]n", "s\x1b[2J"] * 150)
    log.to_csv("log.csv", index=False)
    return log


def result_of(run, line):
    return json.loads(run(f"{line} --json").stdout)


def counts_at(rows, weights):
    decisions = np.take(list("abc"), (rows[COLUMNS].to_numpy() * weights).argmax(axis=1))
    return confusion_matrix(rows.y, decisions, labels=list("abc"))


def assert_counts_each_day(store, log):
    surface = dr.open_surface(store)
    assert surface.counts.indexes["day"].equals(pd.DatetimeIndex(DAYS))
    weights = surface.weights.stack(flat=surface.counts.dims[3:]).transpose("flat", ...).values
    for day, rows in log.groupby("day"):
        counts = surface.counts.sel(day=day).values.reshape(3, 3, -1)
        for point in (0, len(weights) // 3, -1):
            np.testing.assert_array_equal(counts[..., point], counts_at(rows, weights[point]))


def test_auc_of_each_slice(run, log):
    found = result_of(run, "auc log.csv --target y --by day,site")
    assert found == result_of(run, "auc log.csv --target y --by day --by site")
    assert found["dimensions"] == {"day": DAYS, "site": ["[red]n", "s\x1b[2J"]}
    text = run("auc log.csv --target y --by day,site").stdout
    assert "\x1b" not in text

    expected = []
    for entry, ((day, site), rows) in zip(
        found["slices"], log.groupby(["day", "site"]), strict=True
    ):
        expected.append(roc_auc_score(rows.y, rows[COLUMNS], multi_class="ovo"))
        assert entry["by"] == {"day": day, "site": site}
        assert entry["n_rows"] == 50
        assert entry["auc"] == pytest.approx(expected[-1])
        line = [day, repr(site)[1:-1], "50", f"{expected[-1]:.4f}"]
        assert line in map(str.split, text.splitlines())
    assert found["summary"]["mean"] == pytest.approx(np.mean(expected))


def test_many_slices_are_cut_short_and_those_without_an_auc_are_counted(run):
    rng = np.random.default_rng(0)
    clicks = pd.DataFrame({"y": rng.integers(0, 2, 800), "p": rng.random(800)})
    clicks["user"] = np.arange(800) // 8
    clicks.loc[clicks.user < 3, "y"] = 0
    clicks.to_parquet("clicks.parquet")
    expected = {
        user: roc_auc_score(rows.y, rows.p) if rows.y.nunique() == 2 else None
        for user, rows in clicks.groupby("user")
    }
    command = "auc clicks.parquet --target y --by user"
    found = {entry["by"]["user"]: entry["auc"] for entry in result_of(run, command)["slices"]}
    assert found == pytest.approx(expected)

    known = sorted(auc for auc in expected.values() if auc is not None)
    lines = run(command).stdout.splitlines()
    assert len(lines) < 30
    assert [line.split()[-1] for line in lines[2:23]] == [
        *(f"{auc:.4f}" for auc in known[:10]),
        "…",
        *(f"{auc:.4f}" for auc in known[-10:]),
    ]
    assert f"{100 - len(known)} of 100 slices have no AUC" in lines[-2]


def test_auc_tells_of_slices_that_lack_a_class_or_all_rows(run, log):
    lacks_a_class = (log.day == DAYS[0]) & (log.y == "c")
    is_empty = (log.day == DAYS[1]) & (log.site == "[red]n")
    log[~lacks_a_class & ~is_empty].to_csv("log.csv", index=False)
    text = run("auc log.csv --target y --by day,site").stdout
    assert "1 of 6 slices have no AUC: 0 with fewer than two classes, and 1 with no rows" in text
    assert "2 slice(s) lack a class" in text


def test_a_lazy_file_tells_of_missing_keys(run, log, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 500)
    log.loc[250, "day"] = None
    log.to_parquet("log.parquet", row_group_size=100)
    command = "auc log.parquet --target y --by day"
    assert "row 250" in run(command, status=2).stderr
    result = run(f"{command} --missing drop --json")
    assert result.stderr.count("dropped 1 of 300") == 1
    assert [entry["n_rows"] for entry in json.loads(result.stdout)["slices"]] == [100, 99, 100]


def test_a_skeleton_has_the_dimensions(run, log):
    run("skeleton log.csv --target y --by day --out s.zarr --points 30 --method tree")
    assert_counts_each_day("s.zarr", log)


def test_days_are_appended_from_any_format(run, log):
    log = log[(log.day != DAYS[2]) | (log.y != "b")]
    first, second, third = (rows for _, rows in log.groupby("day"))
    first.assign(day=pd.to_datetime(first.day)).to_parquet("first.parquet")
    second[["day", "y", *COLUMNS[::-1]]].to_csv("second.csv", index=False)
    third.to_parquet("third", partition_cols=["day"])
    append = "--target y --by day --out s.zarr --append"
    run(f"grid first.parquet {append} --resolution 7")
    assert result_of(run, f"grid second.csv {append} --dry-run")["shape"] == [7, 7]
    for name in ("second.csv", "third", "second.csv"):
        run(f"grid {name} {append}")
    assert_counts_each_day("s.zarr", log)

    second[1:].to_csv("second.csv", index=False)
    assert DAYS[1] in run(f"grid second.csv {append}", status=2).stderr
    assert_counts_each_day("s.zarr", log)


def test_best_across_slices(run, log):
    run(GRID)
    counts = dr.open_surface("s.zarr").counts.values.reshape(3, 3, 3, -1)
    costs = np.einsum("dtpk,tp->dk", counts, COSTS) / 100
    expected = {
        "pooled": costs.mean(axis=0).min(),
        "worst": costs.max(axis=0).min(),
        "regret": (costs - costs.min(axis=1, keepdims=True)).max(axis=0).min(),
    }
    best = "best s.zarr --costs costs.csv"
    for across, value in expected.items():
        assert result_of(run, f"{best} --across {across}")["value"] == pytest.approx(value)
    assert "pooled" in run(best).stdout
    assert "Goal: the lowest worst regret" in run(f"{best} --across regret").stdout
    assert "--across" in run(f"{best} --across mean", status=2).stderr


def test_info_names_the_dimensions_and_says_what_it_pools(run, log):
    assert result_of(run, f"{GRID} --dry-run")["dimensions"] == {"day": DAYS}
    run(GRID)
    found = result_of(run, "info s.zarr")
    assert found["dimensions"] == {"day": DAYS}
    assert found["distroc_format"] == 2
    text = run("info s.zarr --scores log.csv --target y").stdout
    assert "day (3: 2024-01-01 to 2024-01-03)" in text
    assert text.count("All slices pooled") == 2


@pytest.mark.slow
def test_a_report_says_that_it_pools(run, log):
    run(GRID)
    assert "pools the slices of day" in run("report s.zarr --out report.html").stdout
    assert "pooled" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("auc log.csv --target y --by day --confidence 0.9", "--confidence cannot go with --by"),
        ("auc log.csv --target y --by week", "no column 'week', which --by names"),
        ("auc log.csv --target y --by day,day", "--by must name"),
        ("grid log.csv --target y --out s.zarr --append", "--append needs --by"),
        (f"{GRID} --append --overwrite", "Give one"),
        ("tune log.csv --target y --by day", "No such option"),
    ],
)
def test_what_cannot_go_together_is_refused(run, log, line, message):
    assert message in run(line, status=2).stderr
    assert not Path("s.zarr").exists()
