import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app
from distroc.report.page import Picture
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(400, 3)
COSTS = np.array([[0, 1, 1], [2, 0, 1], [7, 3, 0]])
OWN, NEW = slice(250), slice(250, None)
AXES = [np.geomspace(0.01, 100, 21)] * 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr(Picture, "of", lambda draw, caption, *_: Picture("", caption, 1))


@pytest.fixture
def surface():
    return dr.roc_grid(dr.Scores(TRUTH[OWN], SCORES[OWN]), axes=AXES).save("s.zarr")


def read(path="r.html"):
    """The page's text, with single spaces."""
    body = Path(path).read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", body)).split())


def run(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cost(rows, weights):
    return COSTS[TRUTH[rows], (SCORES[rows] * weights).argmax(axis=1)].mean()


def test_it_leads_with_the_gain_and_shows_what_a_constraint_costs(surface):
    counts = oracles.grid_counts("probability", TRUTH[OWN], SCORES[OWN], AXES)
    costs = np.einsum("ij,ij...", COSTS, counts) / 250
    best = costs[counts[0, 0] >= 0.9 * counts[0].sum(axis=0)].min()
    dr.write_report(surface, "r.html", costs=COSTS, constraints=["recall[0] >= 0.9"])
    text = read()
    verb = "lowers" if best < cost(OWN, 1) else "raises"
    assert f"{verb} the cost per row from {cost(OWN, 1):.4g} to {best:.4g}, on the 250" in text
    assert "It is not shown to meet the limit." in text
    assert "(within limit)" in text
    assert "(met)" not in text
    assert "they are optimistic" in text
    assert f"without recall[0] >= 0.9 {costs.min():.4g} " in text
    fewest = re.search(r"the fewest errors \S+ (\S+)", text)[1]
    assert fewest == f"{np.trace(counts).max() / 250:.1%}"
    assert "Costs true \\ predicted 0 1 2 0 0 1 1 1 2 0 1 2 7 3 0" in text
    page = Path("r.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/svg+xml') == 3
    assert str(Path.cwd()) not in page


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("subject", ["s.zarr --costs costs.csv", "p.json"])
def test_held_out_scores_give_what_evaluate_gives(surface, subject):
    pd.DataFrame(COSTS).to_csv("costs.csv")
    for name, rows in {"own": OWN, "new": NEW}.items():
        table = pd.DataFrame(SCORES[rows]).add_prefix("p_").assign(y=TRUTH[rows])
        table.to_csv(f"{name}.csv", index=False)
    run("best s.zarr --costs costs.csv --out p.json")
    weights = dr.OperatingPoint.load("p.json").weights
    told = run(f"report {subject} --held-out new.csv --target y --out r.html --json").stdout
    assert f"{cost(NEW, 1):.4g} to {cost(NEW, weights):.4g}, on 150 held-out" in told
    evaluated = run("evaluate p.json new.csv --target y").stdout
    assert " ".join(evaluated.splitlines()[-2:]) in read()
    assert "optimistic" not in read()

    again = run(f"report {subject} --held-out own.csv --target y --out r.html")
    assert "seem to be those rows" in again.stderr
    assert "seem to be those rows" in read()
    assert "Gain over" not in read()
    assert "they are optimistic" in read()


@pytest.mark.usefixtures("no_pictures")
def test_warnings_missed_constraints_and_scenarios_are_in_the_page():
    narrow = dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=3, log10_range=(-0.1, 0.1))
    scenarios = [{"priors": [0.1, 0.1, 0.8]}, {"priors": [0.2, 0.2, 0.6]}]
    goal = {"costs": COSTS, "scenarios": scenarios, "constraints": "recall[0] >= 0.3"}
    blind = dr.Scores(TRUTH, SCORES * [0, 1, 1])
    with pytest.warns(dr.DistrocWarning, match="edge of the grid"):
        dr.write_report(narrow, "r.html", held_out=blind, title="<i>Q3</i>", **goal)
    text = read()
    assert text.startswith("<i>Q3</i> Compared with")
    assert "Warning: the best point is on the edge of the grid" in text
    assert "Missed The share of class 0 cases that are found must be at least 30%. It is 0%" in text
    assert f"in scenarios[0] in scenarios[1] 0 {(TRUTH == 0).mean():.1%} 10.0% 20.0%" in text


@pytest.mark.usefixtures("no_pictures")
def test_the_headline_tells_of_constraints_and_priors(surface):
    point = surface.best(costs=COSTS, priors=[0.6, 0.3999, 0.0001], constraints="recall[2] >= 0.9")
    dr.write_report(point, "r.html")
    assert "at the assumed shares of the classes. It is not shown to meet the limit." in read()
    assert re.search(r" 2 [\d.]+% 0.01% ", read())
    assert "numbers are rounded here" in read()

    with pytest.warns(dr.DistrocWarning, match="far from its prior"):
        dr.write_report(point, "r.html", held_out=dr.Scores(TRUTH, SCORES * [1, 1, 0]))
    assert "It misses the limit." in read().partition("The rule ")[0]


@pytest.mark.usefixtures("no_pictures")
def test_a_constraint_on_a_class_with_no_held_out_rows_is_neither_met_nor_missed(surface):
    point, rows = surface.best(costs=COSTS, constraints="recall[2] >= 0.9"), TRUTH < 2
    lacking = dr.Scores(TRUTH[rows], SCORES[rows], labels=range(3))
    dr.write_report(point, "r.html", held_out=lacking)
    assert "must be at least 90%. There is no row to test it." in read()
    assert "misses" not in read()
    assert f"over plain argmax: {cost(rows, 1) - cost(rows, point.weights):.4g}," in read()

    point = surface.best(costs=COSTS, priors=[1, 1, 1], constraints="precision[2] >= 0.5")
    with pytest.warns(dr.DistrocWarning, match="priors gives a share"):
        dr.write_report(point, "r.html", held_out=lacking)
    assert "precision[2] >= 0.5 n/a (no rows)" in read()


@pytest.mark.usefixtures("no_pictures")
def test_a_proof_is_not_claimed_for_the_held_out_rows():
    point = dr.optimize(dr.Scores(TRUTH[OWN] == 1, SCORES[OWN, 1]), rule="weights")
    dr.write_report(point, "r.html", held_out=dr.Scores(TRUTH[NEW] == 1, SCORES[NEW, 1]))
    assert "Proven: no weights do better on the rows that chose it." in read()


@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
@pytest.mark.parametrize("case", ["marker", "two weighted", "absent"])
def test_other_kinds_of_surface_get_a_report(case):
    if case == "marker":
        scores = dr.Scores(TRUTH, TRUTH + 4 * SCORES[:, 0], labels=[0, 1, 2], kind="marker")
        surface = dr.roc_points(scores, thresholds=[[1, 2], [2, 3], [1.5, 3]])
    else:
        scores = dr.Scores(TRUTH == 1, SCORES[:, 1], sample_weight=SCORES[:, 0])
        if case == "absent":
            scores = dr.Scores(TRUTH.clip(0, 1), SCORES, labels=[0, 1, 2])
        surface = dr.roc_grid(scores, resolution=7)
    dr.write_report(surface, "r.html")
    assert f"{surface.best().value:.4g}" in read().partition(", on the")[0]


@pytest.mark.usefixtures("no_pictures")
def test_a_study_names_its_winner_and_its_failures(studied):
    store = studied("classifiers", n_hidden=[2, 8], folds=3)
    assert "cells failed" in run(f"report {store} --out r.html").stderr
    with pytest.warns(dr.DistrocWarning):
        aucs = dr.open_study(store).auc[:2].load()
    best = (aucs.sum("fold") - aucs).argmax("n_hidden")  # on the other folds
    means = aucs.isel(n_hidden=best).mean(["ridge", "repeat", "fold"])
    ranks = means.to_pandas().round(6).rank(axis=1, ascending=False).mean()
    text = read()
    assert f"{ranks.idxmin()} " in text.partition("first")[0]
    assert "$x$ <b> " + " ".join(f"{mean:.4f}" for mean in means.values[0]) in text
    assert "mean rank " + " ".join(f"{rank:.2f}" for rank in ranks) in text
    assert text.count(f"{ranks.idxmin()} less ") == 3
    assert "24 cell(s) of tiny failed: the class" in text
    assert str(store.parent) not in Path("r.html").read_text(encoding="utf-8")
    assert "takes a goal" in run(f"report {store} --metric mcc --out r.html", 2).stderr


@pytest.mark.usefixtures("no_pictures")
def test_a_url_in_a_failure_loses_its_credentials(studied):
    with pytest.warns(dr.DistrocWarning):
        cube = dr.open_study(studied("classifiers", n_hidden=[2, 8], folds=3)).load()
    cube["error"][2] = "ftp://me:hunter2@127.0.0.1/a.csv?token=hunter3 is gone"
    with pytest.warns(dr.DistrocWarning):
        dr.write_report(cube.sel(n_hidden=8), "r.html")
    assert "a.csv is gone" in read()
    assert "hunter" not in read()
    with pytest.raises(dr.InputError, match="its variables"):
        dr.write_report(cube[["auc"]], "r.html")


@pytest.mark.usefixtures("no_pictures", "surface")
def test_mistakes_are_refused_and_replace_nothing():
    Path("mine.html").write_text("<p>mine</p>")
    assert "not a distroc report" in run("report s.zarr --out mine.html", 2).stderr
    assert Path("mine.html").read_text() == "<p>mine</p>"
    assert "over an input" in run("report s.zarr --out s.zarr/r.html", 2).stderr
    assert "go together" in run("report s.zarr --held-out x.csv --out r.html", 2).stderr
    assert "no distroc surface" in run("report none.zarr --out r.html", 2).stderr
    assert "nearest miss" in run("report s.zarr --require accuracy>=1 --out r.html", 3).stderr
    assert not Path("r.html").exists()


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
def test_cubes_that_xarray_joined_or_wrote_get_a_report(studied):
    cube = dr.open_study(studied("classifiers", n_hidden=[2, 8], folds=3)).load()
    first = cube.isel(dataset=[0]).assign_attrs(n_failed=0)
    second = cube.isel(dataset=[1, 2]).assign_coords(dataset=["new", "small"])
    for attributes in ("drop", "override"):
        joined = xr.concat([first, second], "dataset", combine_attrs=attributes)
        dr.write_report(joined, "r.html")
        assert "on 2 data sets" in read()
        assert "24 cell(s) of small failed" in read()
    joined.to_zarr("copy.zarr", consolidated=False)
    xr.testing.assert_equal(dr.open_study("copy.zarr").auc, joined.auc)
    dr.write_report(dr.open_study("copy.zarr"), "r.html")
    assert "24 cell(s) of small failed" in read()
    with pytest.raises(dr.InputError, match="dataset repeats"):
        dr.write_report(xr.concat([first, first], "dataset"), "r.html")


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
def test_a_studys_tests_allow_for_picking_the_winner(studied):
    cube = dr.open_study(studied("classifiers", n_hidden=[2, 8], folds=3)).load()
    cube = cube.isel(dataset=[0], n_hidden=0, ridge=0)
    noise = np.random.default_rng(0).normal(0, 0.01, cube.auc.shape)
    means = xr.DataArray([0.8, 0.74, 0.7, 0.7], dims="criterion")
    cube["auc"] = cube.auc.copy(data=noise) + means
    dr.write_report(cube, "r.html")
    test = dr.paired_test(cube, *cube.criterion.values[:2]).iloc[0]
    n_pairs = 6  # of four criteria
    assert f"{test['high']:.4f} {n_pairs * test['holm']:.4f}" in read()
