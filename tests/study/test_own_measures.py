"""The user's own measures, and the scores that a store keeps for later ones."""

import json
import sys
import threading
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import distroc as dr
from distroc.classifiers.solver import Solver
from distroc.cli.app import app
from distroc.study.cells import Cells
from distroc.study.measures import OwnMeasures, with_measures
from distroc.study.read_spec import parse_spec
from tests.study.test_extension import SMALL, SURFACES, THREE, TWO

COSTS = {"name": "cheap", "costs": [[0, 1], [5, 0]], "effort": 0.01}
DECISIONS = {
    "kind": "decisions",
    "folds": 2,
    "tuning_folds": 2,
    "rule": "argmax",
    "dataset": [TWO],
    "model": [{"name": "nb", "estimator": "naive_bayes"}],
    "goal": [COSTS],
}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_one_thread(folder):
    with dask.config.set(scheduler="sync"):
        yield


def hits(y_true, decisions, scores):
    return np.mean(y_true == decisions)


def margin(y_true, decisions, scores):
    return scores[y_true == "b", 1].mean() - (decisions == "a").mean()


def results(cube):
    return cube.drop_vars("fit_seconds", errors="ignore").load()


def first_split(name, n_folds):
    X = pd.read_csv(f"{name}.csv")
    y = X.pop("label").to_numpy(object)
    return X, y, list(StratifiedKFold(n_folds, shuffle=True, random_state=0).split(X, y))


@pytest.mark.parametrize("data", [TWO, pytest.param(THREE, marks=slow)])
def test_a_closed_form_cell_is_the_measure_of_a_fit_on_its_fold(data):
    spec = SMALL | {"dataset": [data], "criterion": ["lse", "auc"], "ridge": [1e-3, 30]}
    cube = dr.run_study(spec, "s.zarr", measures={"hits": hits, "margin": margin}).load()
    np.testing.assert_allclose(cube.hits, cube.accuracy)
    X, y, splits = first_split(data["name"], 2)
    X = StandardScaler().fit_transform(X)
    train, test = splits[1]
    model = dr.ClosedFormClassifier("auc", n_hidden=3, ridge=30, scale=False, random_state=0)
    scores = model.fit(X[train], y[train]).decision_function(X[test])
    if scores.ndim == 1:
        scores = np.column_stack([0 * scores, scores])
    expected = margin(y[test], model.predict(X[test]), scores)
    assert cube.margin.sel(criterion="auc", ridge=30, fold=1).item() == pytest.approx(expected)


def test_a_measure_of_decisions_sees_the_labels_the_actions_and_the_models_scores():
    def cost(y_true, decisions, scores):
        prices = {("a", "b"): 1, ("b", "a"): 5, ("a", "ask"): 0.3, ("b", "ask"): 0.3}
        return np.mean([prices.get(pair, 0) for pair in zip(y_true, decisions, strict=True)])

    goal = {"name": "asks", "costs": [[0, 1, 0.3], [5, 0, 0.3]], "abstain": "ask"}
    spec = DECISIONS | {"goal": [goal], "rule": ["bayes", "calibrated"]}
    measures = {"cost": cost, "ll": lambda y_true, _, scores: metrics.log_loss(y_true, scores)}
    cube = dr.run_study(spec, "s.zarr", measures=measures).load()
    np.testing.assert_allclose(cube.cost, cube.loss)
    np.testing.assert_allclose(cube.ll, cube.log_loss)


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_a_decision_function_of_two_classes_is_the_second_column_in_either_order(labels):
    def own_auc(y_true, decisions, scores):
        assert not scores[:, 0].any()
        return metrics.roc_auc_score(y_true == labels[1], scores[:, 1])

    model = {"name": "svm", "estimator": "svm"}
    spec = DECISIONS | {"dataset": [TWO | {"labels": labels}], "model": [model]}
    cube = dr.run_study(spec, "s.zarr", measures={"own_auc": own_auc}).load()
    np.testing.assert_allclose(cube.own_auc, cube.auc)


def test_the_rows_that_an_error_prints_are_not_stored():
    def scaled(y_true, decisions, scores):
        return StandardScaler().fit_transform(scores[:, 1]).max()

    with pytest.warns(dr.DistrocWarning, match="cells failed"):
        cube = dr.run_study(DECISIONS, "s.zarr", measures={"scaled": scaled})
    expected = "measures['scaled']: ValueError: Expected 2D array, got 1D array instead:"
    assert set(cube.error.values.ravel()) == {expected}


@slow
def test_rules_that_need_segments_and_amounts_or_a_marker_are_measured_too():
    table = pd.read_csv("two.csv")
    table.assign(site=np.arange(150) % 2, size=table.x3.abs()).to_csv("more.csv", index=False)
    more = {"name": "more", "path": "more.csv", "target": "label"}
    goal = COSTS | {"amount_costs": [[0, 0], [1, 0]], "use_segment": True}
    spec = DECISIONS | {"goal": [goal], "rule": ["bayes", "calibrated"]}
    spec["dataset"] = [more | {"segment": "site", "amount": "size"}]
    cube = dr.run_study(spec, "s.zarr", measures={"hits": hits}).load()
    np.testing.assert_allclose(cube.hits, cube.accuracy, equal_nan=False)

    marker = {"name": "m", "scores": {"x": "two.csv"}, "target": "label", "columns": "x0"}
    spec = {"kind": "decisions", "folds": 2, "dataset": [marker | {"kind": "marker"}]}
    with pytest.warns(dr.DistrocWarning, match="does not suit"):
        cube = dr.run_study(spec, "m.zarr", measures={"hits": hits}, keep_scores=True).load()
    np.testing.assert_allclose(cube.hits, cube.accuracy)
    assert cube.hits.count() == 2


@slow
def test_a_measure_of_surfaces_is_that_of_the_best_point_on_the_held_out_part():
    spec = SURFACES | {"method": "grid", "costs": COSTS["costs"]}
    cube = dr.run_study(spec, "s.zarr", measures={"margin": margin})
    X, y, splits = first_split("two", 3)
    train, tuning, test = (rows for _, rows in splits)
    scores = LinearDiscriminantAnalysis().fit(X.iloc[train], y[train]).predict_proba(X)
    point = dr.roc_grid(dr.Scores(y[tuning], scores[tuning]), resolution=9).best(
        costs=COSTS["costs"]
    )
    expected = margin(y[test], point.predict(scores[test]), scores[test])
    np.testing.assert_allclose(cube.margin, expected)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda y, d, s: 1 / 0, "ZeroDivisionError"),
        (lambda y, d, s: sys.exit(3), "SystemExit"),
        (lambda y, d, s: None, "returned a NoneType"),
        (lambda y, d, s: "0.5", "returned a str"),
        (lambda y, d, s: s[0], "returned a ndarray"),
        (lambda y, d, s: np.nan, "returned nan"),
        (lambda y, d, s: -np.inf, "returned -inf"),
        (lambda y, d, s: y.sort() or 1, "changed its argument y_true"),
        (lambda y, d, s: s.fill(0) or 1, "changed its argument scores"),
        (lambda y, d: 1, "TypeError"),
    ],
)
def test_each_way_to_fail_is_named_and_harms_no_other_measure(function, cause):
    spec, packed = with_measures(parse_spec(SMALL), {"bad": function, "margin": margin}, None)
    cells = Cells.blank(spec)
    cell = (0, 0, 0, 1)
    y = np.array(["b", "a"], object)
    OwnMeasures(packed).fill(cells, cell, y, [y], np.array([[0.25, 0.75], [1, 0]]))
    assert cause in cells.measure_errors["bad"][cell]
    assert np.isnan(cells.values["bad"][cell])
    assert cells.values["margin"][cell] == 0.25


def test_a_measure_that_fails_on_a_fold_is_reported_and_mended():
    def fragile(y_true, decisions, scores):
        return 1 / int((y_true == "a").sum() % 2)

    def run(function):
        return dr.run_study(SMALL, "s.zarr", measures={"own": function, "hits": hits}).load()

    with pytest.warns(dr.DistrocWarning, match=r"1 of 2 cells.*fold=\d\): measures\['own'\]: Zero"):
        cube = run(fragile)
    assert (cube.own.count(), cube.hits.count(), cube.auc.count()) == (1, 2, 2)
    np.testing.assert_array_equal(cube.own.isnull(), cube.error != "")
    mended = run(margin)
    fresh = dr.run_study(SMALL, "fresh.zarr", measures={"own": margin, "hits": hits})
    xr.testing.assert_identical(mended, fresh.load())
    with pytest.raises(dr.StoreError, match=r"measures has changed 'own'.*extend=True"):
        run(hits)


@slow
def test_a_retry_fills_only_the_gaps():
    def priced(y_true, decisions, scores):
        return float(Path(f"price-{(y_true == 'a').sum() % 2}").read_text())

    Path("price-0").write_text("1")
    with pytest.warns(dr.DistrocWarning, match="FileNotFoundError"):
        dr.run_study(SMALL, "s.zarr", measures={"priced": priced})
    Path("price-0").unlink()
    Path("price-1").write_text("2")
    cube = dr.run_study(SMALL, "s.zarr", measures={"priced": priced})
    assert sorted(cube.priced.values.flat) == [1, 2]


@slow
def test_two_versions_are_never_mixed_and_a_dropped_one_comes_back():
    def run(spec, **measures):
        return dr.run_study(spec, "s.zarr", measures=measures, extend=True).load()

    both = SMALL | {"dataset": [TWO, THREE]}
    run(SMALL, own=lambda *_: 1)
    assert (run(both, own=lambda *_: 2).own == 2).all()
    assert "own" not in run(both)
    with patch.object(Solver, "solve", side_effect=AssertionError):
        assert (run(SMALL, own=lambda *_: 1).own == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": [hits]}, "must map names to functions"),
        ({"measures": {"a": 3}}, "'a' does not"),
        *(({"measures": {name: hits}}, "Use up to 64") for name in ("../a", "", "a.", 1)),
        *(
            ({"measures": {name: hits}}, "uses already")
            for name in ("AUC", "fold", "error", "loss")
        ),
        ({"measures": {"a": hits, "A": hits}}, "uses already"),
        ({"measures": {"a": partial(hits, threading.Lock())}}, "cannot be sent"),
        ({"measures": {"a": hits}, "lower_is_better": True}, "True or False"),
        ({"measures": {"hits": hits}, "lower_is_better": {"hit": True}}, "Did you mean 'hits'"),
        ({"keep_scores": "no"}, "True or False"),
    ],
)
def test_wrong_arguments_are_refused_before_any_work(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.run_study(SMALL, "s.zarr", **options)
    assert not Path("s.zarr").exists()


def test_a_direction_is_never_guessed_and_may_come_later():
    spec = SMALL | {"criterion": ["lse", "auc"], "ridge": 30}
    measures = {"log_loss": margin}
    cube = dr.run_study(spec, "s.zarr", measures=measures)
    with pytest.raises(dr.InputError, match="which way 'log_loss' is better"):
        dr.mean_ranks(cube, "log_loss")
    with patch.object(Solver, "solve", side_effect=AssertionError):
        dr.run_study(spec, "s.zarr", measures=measures, lower_is_better={"log_loss": False})
    ranks = dr.mean_ranks(dr.open_study("s.zarr"), "log_loss")
    assert ranks["mean_rank"].idxmin() == ranks["mean"].idxmax() != ranks["mean"].idxmin()
    assert xr.open_zarr("s.zarr", consolidated=False).log_loss.lower_is_better == 0


LATER_DECISIONS = {"rule": ["calibrated", "argmax"], "goal": [{"name": "b", "effort": 0.01}, COSTS]}


@pytest.mark.parametrize(
    ("spec", "later", "fit"),
    [
        (DECISIONS, LATER_DECISIONS, (GaussianNB, "fit")),
        pytest.param(SMALL | {"ridge": [1, 2]}, {"ridge": [2, 1]}, (Solver, "solve"), marks=slow),
        pytest.param(
            DECISIONS | {"refit": False}, LATER_DECISIONS, (GaussianNB, "fit"), marks=slow
        ),
        pytest.param(
            SMALL | {"criterion": ["scaled"], "dataset": [THREE]}, {}, (Solver, "solve"), marks=slow
        ),
        pytest.param(
            SURFACES | {"method": "grid"},
            {"n_points": [9, 15], "costs": COSTS["costs"]},
            (LinearDiscriminantAnalysis, "fit"),
            marks=slow,
        ),
    ],
)
def test_with_kept_scores_nothing_is_fitted_again(spec, later, fit):
    with patch.object(*fit, autospec=True, side_effect=getattr(*fit)) as spy:
        dr.run_study(spec, "s.zarr", keep_scores=True)
        n_fits = spy.call_count
        cube = dr.run_study(spec | later, "s.zarr", measures={"margin": margin}, extend=True)
        assert spy.call_count == n_fits > 0
    fresh = dr.run_study(spec | later, "fresh.zarr", measures={"margin": margin})
    xr.testing.assert_identical(results(cube), results(fresh))
    assert not Path("fresh.zarr/kept_scores").exists()


@slow
@pytest.mark.parametrize(
    ("spec", "fit"), [(DECISIONS, (GaussianNB, "fit")), (SMALL, (Solver, "solve"))]
)
def test_scores_are_kept_later_mended_never_stale_and_removed(spec, fit):
    def count_fits(**options):
        with patch.object(*fit, autospec=True, side_effect=getattr(*fit)) as spy:
            dr.run_study(spec, "s.zarr", **options)
        return spy.call_count

    before = dr.run_study(spec, "s.zarr").load()
    assert count_fits(keep_scores=True) > 0
    xr.testing.assert_identical(dr.open_study("s.zarr").load(), before)
    assert count_fits(keep_scores=True, measures={"a": margin}, extend=True) == 0

    file = next(Path("s.zarr/kept_scores").glob("*.npz"))
    file.write_bytes(file.read_bytes()[:-50])
    assert count_fits(keep_scores=True, measures={"b": margin}, extend=True) > 0
    assert count_fits(measures={"c": margin}, extend=True) == 0

    table = pd.read_csv("two.csv")
    table.assign(x0=table.x0[::-1].to_numpy()).to_csv("two.csv", index=False)
    assert count_fits(measures={"c": margin}, extend=True) > 0
    count_fits(measures={"c": margin}, overwrite=True)
    assert not Path("s.zarr/kept_scores").exists()


def test_too_many_scores_to_keep_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("distroc.study.kept_scores.MAX_DATA_SET_CELLS", 299)
    with pytest.raises(dr.LimitError, match="300 scores of 'two'"):
        dr.run_study(SMALL | {"ridge": [1, 2]}, "s.zarr", keep_scores=True)


@slow
def test_the_command_and_the_report_show_measures_and_no_kept_score(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    functions = "{'hits': lambda y, d, s: (y == d).mean(), 'n': lambda y, d, s: len(y), 'bad': len}"
    Path("my_own.py").write_text(f"MEASURES = {functions}")
    dataset = '[[dataset]]\nname = "two"\npath = "two.csv"\ntarget = "label"'
    Path("s.toml").write_text(f'kind = "classifiers"\nn_hidden = 3\nfolds = 2\n{dataset}')
    line = "run s.toml --out s.zarr --keep-scores --measures my_own:MEASURES --json"
    line += " --higher-is-better hits --lower-is-better bad"
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 1
    printed = json.loads(result.stdout)
    ranks = {summary["variable"]: summary["mean_ranks"] for summary in printed["summaries"]}
    assert (len(ranks["hits"]), ranks["n"]) == (4, None)
    assert printed["failures"][0]["first_cell"]["criterion"] == "lse"

    with pytest.warns(dr.DistrocWarning):
        cube = dr.open_study("s.zarr")
    with pytest.warns(dr.DistrocWarning, match="the ranks leave out"):
        dr.write_report(cube, "s.html")
    page = Path("s.html").read_text()
    assert "Mean hits of each criterion" in page
    assert "first at criterion lse" in page
    assert "Higher is better" in dr.study_table(cube, "hits")
    assert len(dr.paired_test(cube, "lse", "auc", "hits")) == 1
    assert "hits" in dr.plot.study(cube, "hits").get_xlabel()
    assert list(Path("s.zarr/kept_scores").glob("*.npz"))
    for exported in (cube, xr.open_zarr("s.zarr", consolidated=False)):
        assert max(exported.sizes.values()) == 4  # nothing runs along rows


@slow
def test_lambdas_and_notebook_functions_reach_the_workers(client):
    cell = {"__name__": "__main__"}
    exec("import os\nSIGN = -1\ndef pid(y, d, s): return SIGN * os.getpid()", cell)
    measures = {"pid": cell["pid"], "hits": lambda y, d, s: hits(y, d, s)}
    with dask.config.set(scheduler=client):
        cube = dr.run_study(SMALL, "s.zarr", measures=measures, keep_scores=True).load()
    assert (cube.pid < 0).all()
    assert (cube.pid != cell["pid"](0, 0, 0)).all()
    np.testing.assert_allclose(cube.hits, cube.accuracy)
