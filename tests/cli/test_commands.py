import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import roc_auc_score

import distroc as dr
from tests import oracles

GRID = "grid scores.csv --target y --out s.zarr --resolution 31 --workers 0"
DISTROC = [sys.executable, "-m", "distroc"]
TRUTH, SCORES = oracles.noisy_scores(300, 3)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "distroc", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"dask", "numba", "xarray", "sklearn", "numpy"}


def test_from_predictions_to_decisions(run):
    run(GRID)
    assert json.loads(run("info s.zarr --json").stdout)["support"] == np.bincount(TRUTH).tolist()
    best = "best s.zarr --costs costs.csv --require 'recall[b] >= 0.8' --out point.json"
    text = run(best).stdout
    point = json.loads(run(f"{best} --json").stdout)
    assert point == json.loads(Path("point.json").read_text())

    costs = np.array([[0, 1, 1], [2, 0, 1], [7, 3, 0]])
    decisions = (SCORES * dr.OperatingPoint.load("point.json").weights).argmax(axis=1)
    values = [costs[TRUTH, chosen].mean() for chosen in (decisions, SCORES.argmax(axis=1))]
    assert ["cost", *(f"{value:.4g}" for value in values)] in map(str.split, text.splitlines())
    assert "predict 'a' when the truth is 'c': it costs 7" in text
    evaluated = json.loads(run("evaluate point.json scores.csv --target y --json").stdout)
    assert {key: evaluated[key] for key in point} == point

    for name, read in {"d.csv": pd.read_csv, "d.parquet": pd.read_parquet}.items():
        run(f"apply point.json scores.csv --out {name} --keep id")
        assert read(name)["decision"].tolist() == np.take(list("abc"), decisions).tolist()
        assert read(name)["id"].astype(int).tolist() == list(range(300))
    np.save("reversed.npy", SCORES[:, ::-1])
    run("apply point.json reversed.npy --labels c,b,a --out d.tsv")
    assert Path("d.tsv").read_text().split()[1:] == np.take(list("abc"), decisions).tolist()


def test_goal_flags_mean_what_the_keywords_mean(run):
    run(GRID)
    surface, costs = dr.open_surface("s.zarr"), dr.read_costs("costs.csv")
    scenarios = [{"priors": [8, 1, 1]}, {"priors": [1, 1, 8]}]
    for flags, goal in {
        "--metric mcc --priors c=0.5,a=0.2,b=0.3": {"metric": "mcc", "priors": [0.2, 0.3, 0.5]},
        "--costs costs.csv --priors 8,1,1 --priors 1,1,8": {"costs": costs, "scenarios": scenarios},
    }.items():
        printed = json.loads(run(f"best s.zarr --json {flags}").stdout)
        assert printed["value"] == surface.best(**goal).value


def test_a_dry_run_writes_nothing(run):
    plan = json.loads(run(f"{GRID} --dry-run --json").stdout)
    assert (plan["n_points"], plan["raw_bytes"]) == (31**2, 31**2 * 9)
    assert {"points", "tasks", "memory", "disk"} <= set(run(f"{GRID} --dry-run").stdout.split())
    assert not Path("s.zarr").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("best s.zarr --require 'min_recall >= 0.99'", 3, "nearest miss"),
        ("best s.zarr --require 'recall[z] >= 0.9'", 2, "'z', which is not a class"),
        ("best s.zarr --priors a=1,2", 2, "--priors"),
        ("best s.zarr --costs costs.csv --out costs.csv", 2, "write over an input"),
        ("best s.zarr --out s.zarr/zarr.json", 2, "write over an input"),
        ("best s.zarr --out nowhere/point.json", 2, "does not exist"),
        ("best s.zarr --scheduler nowhere", 2, "neither a scheduler file"),
        ("best none.zarr", 2, "no distroc surface"),
        ("grid scores.csv --target why --out t.zarr", 2, "no column 'why', which --target names"),
        ("grid scores.csv --target y", 2, "--out"),
        ("grid scores.csv --target y --out t.zarr --resolution 9999999", 2, "points"),
        (GRID.replace("31", "33"), 2, "replace it with --overwrite"),
        ("apply costs.csv scores.csv --out d.csv", 2, "not an operating point"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(run, line, status, message):
    run(GRID)
    result = run(line, status)
    assert message in result.stderr
    assert not result.stdout


def test_a_bad_row_is_named_and_spares_the_old_output(run):
    run(GRID)
    run("best s.zarr --out point.json")
    Path("new.csv").write_text("p_a,p_b,p_c\n1,0,0\n0,,1\n0,0,1\n")
    Path("d.csv").write_text("earlier")
    assert "line 3" in run("apply point.json new.csv --out d.csv --overwrite", 2).stderr
    assert [path.read_text() for path in Path().glob("d.csv*")] == ["earlier"]
    assert (
        "1 of 3 rows"
        in run("apply point.json new.csv --out d.csv --missing drop --overwrite").stderr
    )
    assert pd.read_csv("d.csv")["decision"].fillna("").tolist() == ["a", "", "c"]


def test_labels_stay_text(run):
    labels = ["[red]x\x1b[2J", "=1+1", "-1"]
    pd.DataFrame(np.eye(3), columns=labels).assign(y=labels).to_csv("scores.csv", index=False)
    printed = run(GRID).stdout + run("best s.zarr --out point.json").stdout
    assert "[red]x\\x1b[2J" in printed
    assert "\x1b" not in printed
    run("apply point.json scores.csv --out d.csv --formulas escape")
    assert pd.read_csv("d.csv")["decision"].tolist() == [labels[0], "'=1+1", "-1"]


@pytest.mark.slow
def test_the_demo_lowers_the_held_out_cost(run):
    held_out = json.loads(run("demo --out demo --json").stdout)["held_out"]
    assert held_out["value"] < held_out["argmax"]["value"]
    *_, suggested, _, _, report = run("demo --out demo").stdout.splitlines()
    assert report.strip() == Path("demo/report.html").resolve().as_uri()
    assert f"to {held_out['value']:.4g}, on 221 held-out" in Path("demo/report.html").read_text(
        "utf-8"
    )
    assert "(met)" in run(shlex.split(suggested)[1:]).stdout
    assert "holds other files" in run("demo --out .", 2).stderr


def test_a_named_scheduler_does_the_work(run, client):
    client.write_scheduler_file("scheduler.json")
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    run(f"{GRID} --scheduler scheduler.json")
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(after.values()) > sum(before.values())


@pytest.mark.slow
def test_a_killed_run_on_the_local_cluster_is_finished_by_the_same_command(run):
    line = "grid scores.csv --target y --out s.zarr --resolution 4001 --workers 2"
    command = [*DISTROC, *shlex.split(line)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not any(Path("s.zarr/records/points/c").glob("*/[0-9]")):
            assert process.poll() is None
            time.sleep(0.01)
        family = [
            psutil.Process(process.pid),
            *psutil.Process(process.pid).children(recursive=True),
        ]
        sockets = [socket for member in family for socket in member.net_connections()]
        process.kill()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    _, alive = psutil.wait_procs(family[1:], timeout=10)
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)
    assert "unfinished" in run("best s.zarr", 2).stderr

    subprocess.run(command, check=True, capture_output=True)
    surface = dr.open_surface("s.zarr")
    for index in np.random.default_rng(0).integers(4001, size=(20, 2)):
        point = surface.point(index)
        expected = oracles.confusion(TRUTH, (SCORES * point.weights).argmax(axis=1), 3)
        np.testing.assert_array_equal(point.counts, expected)


def test_the_hpc_predictions(run, data):
    path = data / "reference" / "hpc_cv.csv"
    run(["grid", str(path), "--target", "obs", "--out", "hpc.zarr", "--workers", "0"])
    run("best hpc.zarr --require 'recall[L] >= 0.8' --out point.json")
    run(["apply", "point.json", str(path), "--out", "d.csv", "--keep", "obs"])
    labels, table = ["VF", "F", "M", "L"], pd.read_csv("d.csv")
    counts = pd.crosstab(table["obs"], table["decision"]).loc[labels, labels]
    np.testing.assert_array_equal(counts, dr.OperatingPoint.load("point.json").counts)
    assert counts.loc["L", "L"] >= 0.8 * 208


def test_auc_shows_the_matrix_its_averages_and_the_volume(run):
    printed = json.loads(run("auc scores.csv --target y --json").stdout)
    for name, value in printed["averages"].items():
        mode, average = name.split("_")
        assert value == pytest.approx(
            roc_auc_score(TRUTH, SCORES, multi_class=mode, average=average)
        )
    matrix = np.array(printed["pairwise"], dtype=float)
    assert printed["most_confused"][0]["auc"] == np.nanmin(matrix + matrix.T) / 2
    assert printed["vus"]["value"] == dr.vus(dr.Scores(TRUTH, SCORES)).value
    assert "Chance is 1/3! = 0.167" in run("auc scores.csv --target y").stdout

    pd.DataFrame({"y": TRUTH == 1, "score": SCORES[:, 1]}).to_csv("two.csv", index=False)
    expected = dr.auc_interval(TRUTH == 1, SCORES[:, 1])
    assert f"{expected.low:.4g} to {expected.high:.4g}" in run("auc two.csv --target y").stdout


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_apply_takes_a_lone_column_for_the_second_of_the_labels_given(run, kind):
    low, high = (0.1, 0.9) if kind == "probability" else (-2, 2)
    dr.roc_grid(dr.Scores(["a", "b"], [low, high], kind=kind)).best().save("p.json")
    Path("new.csv").write_text(f"score\n{high}\n{low}\n")
    run("apply p.json new.csv --labels b,a --out d.csv")
    assert Path("d.csv").read_text().split() == ["decision", "a", "b"]


def test_outputs_go_over_nothing_of_the_users(run):
    run("grid scores.csv --target y --out s.zarr --resolution 5 --workers 0")
    before = Path("scores.csv").read_bytes()
    assert "not an operating point" in run("best s.zarr --out scores.csv", 2).output
    assert "is a file" in run("grid scores.csv --target y --out costs.csv/s.zarr", 2).output
    run("grid scores.csv --target y --out costs.csv --dry-run", 2)
    assert Path("scores.csv").read_bytes() == before
    run("best s.zarr --out p.json")
    run("best s.zarr --out p.json")


def test_info_tells_when_a_surface_needs_refining(run):
    run("grid scores.csv --target y --out g.zarr --resolution 5 --workers 0")
    assert "may be missing" in run("info g.zarr --scores scores.csv --target y").stdout
    run("skeleton scores.csv --target y --out s.zarr --points 400 --start g.zarr --workers 0")
    assert "fine enough" in run("info s.zarr --scores scores.csv --target y").stdout
    facts = json.loads(run("info s.zarr --volume --json").stdout)
    assert (facts["n_points"], facts["layout"]) == (400, "points")
    assert facts["volume"]["value"] == dr.open_surface("s.zarr").volume().value
    pd.read_csv("scores.csv")[1:].to_csv("other.csv")
    assert "other rows" in run("info s.zarr --scores other.csv --target y", 2).output
    assert "--points 0" in run("skeleton scores.csv --target y --out t.zarr --points 0", 2).output


def test_tune_shows_held_out_results_and_evaluate_the_gain(run):
    text = run("tune scores.csv --target y --costs costs.csv --group id --out p.json").stdout
    assert all(name in text for name in ("plain argmax", "the Bayes rule", "tuned weights"))
    pd.read_csv("scores.csv")[::2].to_csv("new.csv", index=False)
    scores, point = dr.read_scores("new.csv", target="y"), dr.OperatingPoint.load("p.json")
    document = json.loads(run("evaluate p.json new.csv --target y --json").stdout)
    assert document["gain"]["value"] == point.compare(scores).value
    assert document["intervals"]["cost"]["low"] < document["value"]
    assert "Gain over plain argmax" in run("evaluate p.json new.csv --target y").stdout
    run("apply p.json scores.csv --out d.csv")
    assert pd.read_csv("d.csv").decision.value_counts().sort_index().tolist() == list(
        point.counts.sum(0)
    )
    document = json.loads(run("tune scores.csv --target y --rule weights --json").stdout)
    best = dr.optimize(dr.read_scores("scores.csv", target="y"), rule="weights")
    assert document["value"] == document["bound"] == best.value


def test_groups_are_read_from_parquet_and_npy(run):
    frame = pd.read_csv("scores.csv").assign(site=np.arange(300) % 3)
    frame.to_parquet("s.parquet")
    for name, values in {"s": frame.iloc[:, :3], "y": frame.y.tolist(), "g": frame.site}.items():
        np.save(name, values)
    lines = ["s.parquet --target y --group site", "s.npy --target y.npy --group g.npy"]
    first, second = (json.loads(run(f"tune {line} --json").stdout)["held_out"] for line in lines)
    assert first == second
    assert first["folds"] == 3


def test_tune_says_when_it_does_not_help_or_cannot(run):
    assert "does not clearly help" in run("tune scores.csv --target y --metric accuracy").stdout
    loose = "tune scores.csv --target y --metric accuracy --require 'recall[a] >= 0.2'"
    assert "argmax meets the constraints too" in run(loose).stdout
    line = "tune scores.csv --target y --cv 0 --require"
    assert "proven infeasible" in run(f"{line} 'min_recall >= 0.99'", 3).output
    assert "at least" in run(f"{line} 'recall[a] >= 0.99' --confidence 0.95", 2).output
