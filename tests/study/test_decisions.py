"""Studies of the user's own models, against plain scikit-learn."""

import sys
from pathlib import Path
from types import ModuleType

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app
from distroc.study.models import unpacked
from distroc.study.run import identity_of, load_study

COSTS = np.array([[0, 1, 4], [6, 0, 1], [2, 9, 0]])
THREE = {"name": "three", "path": "three.csv", "target": "label"}


@pytest.fixture
def study(folder):
    pd.DataFrame(COSTS, list("abc"), list("abc")).iloc[::-1].to_csv("costs.csv")
    return {
        "kind": "decisions",
        "folds": 3,
        "rule": ["argmax", "calibrated"],
        "dataset": [THREE],
        "model": [{"name": "nb", "estimator": "naive_bayes"}],
        "goal": [{"name": "cheap", "costs": "costs.csv"}],
    }


class Counting(GaussianNB):
    sizes = []  # noqa: RUF012

    def fit(self, X, y):
        self.sizes.append(len(y))
        return super().fit(X, y)


def test_every_variable_equals_a_scikit_learn_loop(study):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    goals = [
        *study["goal"],
        {"name": "floor", "metric": "accuracy", "constraints": "recall[b] >= 0.8"},
    ]
    study |= {"rule": ["argmax", "bayes", "weights", "calibrated", "auto"], "seed": 3}
    study["goal"] = [goal | {"effort": 0.01} for goal in goals]
    del study["model"]
    cube = dr.run_study(study, "s.zarr", models={"mine": model}).load().squeeze()
    assert cube.loss.dims == ("goal", "rule", "fold")
    assert (cube.loss.lower_is_better, cube.auc.lower_is_better) == (True, False)
    X = pd.read_csv("three.csv")
    y, cv = X.pop("label"), StratifiedKFold(3, shuffle=True, random_state=3000)

    def cost(decide):
        return lambda fitted, X, y: COSTS[y.map("abc".index), decide(fitted, X)].mean()

    def tuner(rule, **goal):
        return dr.TunedWeightsClassifierCV(model, rule=rule, effort=0.01, random_state=3000, **goal)

    def check(found, estimator, scoring):
        np.testing.assert_allclose(found, cross_val_score(estimator, X, y, cv=cv, scoring=scoring))

    cheap, floor = cube.sel(goal="cheap"), cube.sel(goal="floor", rule="weights")
    bayes = cost(lambda fitted, X: (fitted.predict_proba(X) @ COSTS).argmin(axis=1))
    predicted = cost(lambda fitted, X: list(map("abc".index, fitted.predict(X))))
    check(cheap.loss.sel(rule="bayes"), model, bayes)
    for rule in ("weights", "calibrated", "auto"):
        check(cheap.loss.sel(rule=rule), tuner(rule, costs=COSTS), predicted)
    plain = cheap.sel(rule="argmax")
    check(plain.loss, model, predicted)
    for name in ("accuracy", "balanced_accuracy"):
        check(plain[name], model, name)
    check(plain.auc, model, "roc_auc_ovo")
    check(-plain.log_loss, model, "neg_log_loss")
    floored = tuner("weights", metric="accuracy", constraints="recall[b] >= 0.8")
    check(1 - floor.loss, floored, "accuracy")
    recall = metrics.make_scorer(lambda y, found: float((found[y == "b"] == "b").mean() >= 0.8))
    check(floor.constraints_met, floored, recall)


@pytest.mark.parametrize(("refit", "sizes"), [(True, [100] + [80] * 5), (False, [80])])
def test_all_goals_and_rules_share_the_fits(study, refit, sizes, monkeypatch):
    monkeypatch.setattr("distroc.study.kinds.decisions.unpacked", lambda *_: Counting())
    monkeypatch.setattr(Counting, "sizes", [])
    study["goal"].append({"name": "other", "costs": COSTS.T})
    dr.run_study(study | {"refit": refit, "rule": ["bayes", "calibrated", "argmax"]}, "s.zarr")
    assert sorted(Counting.sizes) == sorted(sizes * 3)


@pytest.mark.parametrize("grouped", [False, True])
def test_noise_gives_chance_though_the_model_learns_its_rows_by_heart(study, grouped):
    random, n = np.random.default_rng(0), 900
    table = pd.DataFrame(random.normal(size=(n, 2)), columns=["x", "z"])
    table["label"] = random.permutation(n) % 2
    data = {"name": "noise", "path": "noise.csv", "target": "label"}
    if grouped:  # a patient's rows are copies, which would give each other away
        table, data["group"] = (
            table.assign(patient=table.index).loc[table.index.repeat(3)],
            "patient",
        )
    table.to_csv("noise.csv", index=False)
    study |= {"dataset": [data], "goal": [{"name": "errors", "costs": [[0, 1], [1, 0]]}]}
    study["model"] = [{"name": "knn", "estimator": "knn", "params": {"n_neighbors": [1, 3]}}]
    cube = dr.run_study(study | {"rule": ["argmax", "weights", "auto"]}, "s.zarr")
    assert cube.model.values.tolist() == ["knn(n_neighbors=1)", "knn(n_neighbors=3)"]
    assert abs(cube.loss.mean("fold") - 0.5).max() < 3 * 0.5 / np.sqrt(n)


def test_finished_scores_stand_beside_fitted_models(study):
    table = pd.read_csv("three.csv")
    truth = table.pop("label")
    logits = pd.DataFrame(GaussianNB().fit(table, truth).predict_log_proba(table), columns=[*"abc"])
    logits.assign(label=truth)[["c", "label", "a", "b"]].to_parquet("net.parquet")
    given = {
        "name": "given",
        "target": "label",
        "kind": "logit",
        "scores": {"net": Path("net.parquet")},
    }
    cube = dr.run_study(study | {"dataset": [THREE, given]}, "s.zarr").load()
    assert cube.n_failed == 0
    assert cube.loss.isnull().all(["goal", "rule", "repeat", "fold"]).values.tolist() == [
        [0, 1],
        [1, 0],
    ]
    found = cube.loss.sel(dataset="given", model="net", rule="calibrated").squeeze()
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(logits, truth)
    for fold, parts in enumerate(folds):
        known, new = (dr.Scores(truth[own], logits.iloc[own], kind="logit") for own in parts)
        assert found[fold] == dr.optimize(known, costs=COSTS, rule="calibrated").evaluate(new).value

    logits.assign(label=truth)[::-1].to_parquet("other.parquet")
    given["scores"]["other"] = "other.parquet"
    with pytest.raises(dr.InputError, match="'net' and 'other' differ in their true classes"):
        dr.run_study(study | {"dataset": [given]}, "t.zarr")


@pytest.mark.parametrize("key", ["amount", "segment", "group"])
def test_files_whose_rows_differ_within_a_class_are_refused(study, key):
    table = pd.DataFrame({"label": [0] * 6 + [1] * 6, "p": np.linspace(0.1, 0.9, 12)})
    table["extra"] = [1, 1, 2, 3, 3, 3] * 2
    table.to_csv("one.csv", index=False)
    table[::-1].sort_values("label", kind="stable").to_csv("other.csv", index=False)
    data = {"name": "given", "target": "label", "columns": "p", key: "extra"}
    data["scores"] = {"one": "one.csv", "other": "other.csv"}
    with pytest.raises(dr.InputError, match=f"'one' and 'other' differ in their {key}s"):
        dr.run_study(study | {"dataset": [data]}, "s.zarr")


def test_a_pipeline_gets_named_columns_with_text_and_gaps_and_a_goal_gets_segments(study):
    table = pd.read_csv("three.csv")
    table = table.assign(colour=table.label.str.upper(), site=["St Mary", "North"] * 75, bill=2.0)
    table.assign(x0=table.x0.where(table.index > 9)).to_csv("rich.csv", index=False)
    steps = make_column_transformer((OneHotEncoder(), ["colour"]), (SimpleImputer(), ["x0"]))
    data = {"path": "rich.csv", "categorical": ["colour"], "segment": "site", "amount": "bill"}
    goal = {"name": "g", "amount_costs": {"three": COSTS + 1}, "abstain": "ask"}
    goal["constraints"] = ['recall[a] >= 0.9 in "St Mary"', "share[ask] <= 0"]
    study |= {"dataset": [THREE | data], "goal": [goal], "rule": ["argmax", "auto", "weights"]}
    del study["model"]
    with pytest.warns(dr.DistrocWarning, match="'weights' does not suit the goal 'g'"):
        cube = dr.run_study(study, "s.zarr", models={"p": make_pipeline(steps, LinearSVC())})
    np.testing.assert_allclose(cube.loss.mean("fold").squeeze(), [2, 2, np.nan])


def test_a_failed_model_is_recorded_and_the_others_stand(study):
    with pytest.warns(dr.DistrocWarning, match="6 of 12 cells failed"):
        cube = dr.run_study(study, "s.zarr", models={"bad": KNeighborsClassifier(-1)}).load()
    assert "n_neighbors" in cube.error.sel(model="bad").values.flat[0]
    assert cube.loss.sel(model="nb").notnull().all()


def test_a_worker_that_lacks_a_package_says_so(folder, monkeypatch):
    Path("private_models.py").write_text("class Mine: pass")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        packed = cloudpickle.dumps(__import__("private_models").Mine())
    del sys.modules["private_models"]
    with pytest.raises(dr.InputError, match="a worker lacks the package 'private_models'"):
        unpacked(packed, 0)


@pytest.mark.slow
def test_workers_and_a_seed_give_the_same_cube(study, client):
    study["model"] = [{"name": "f", "estimator": "forest", "params": {"n_estimators": 3}}]
    models = {"own": make_pipeline(FunctionTransformer(lambda X: X * 2), GaussianNB())}
    far = dr.run_study(study, "far.zarr", models=models).load()
    with dask.config.set(scheduler="threads"):
        near = dr.run_study(study, "near.zarr", models=models).load()
    xr.testing.assert_equal(far.drop_vars("fit_seconds"), near.drop_vars("fit_seconds"))


def test_an_estimator_is_known_by_its_class_and_all_its_parameters(study):
    X, y = np.arange(8.0)[:, None], np.arange(8) % 2
    variants = [
        LogisticRegression(),
        LogisticRegression(C=2),
        LinearSVC(C=2),
        LogisticRegression(class_weight={1: 2}),
        LogisticRegression(class_weight={"1": 2}),
        *(GaussianNB(priors=np.r_[np.ones(2000), last]) for last in (1, 2)),
        *(make_pipeline(StandardScaler(with_mean=own), GaussianNB()) for own in (True, False)),
        make_pipeline(FunctionTransformer(lambda X: X + 1), GaussianNB()),
        make_pipeline(FunctionTransformer(lambda X: X + 2), GaussianNB()),
        *(FrozenEstimator(GaussianNB().fit(X * scale, y)) for scale in (1, 2)),
    ]

    def identity(model):
        return identity_of(load_study(study, {"m": model}, None)[0])

    assert len(set(map(identity, variants))) == len(variants)
    assert [identity(clone(own)) for own in variants] == list(map(identity, variants))
    assert identity(LogisticRegression().fit(X, y)) == identity(variants[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": [{"name": "m", "estimator": "os.system"}]}, "not known.*models="),
        ({"model": [{"name": "m", "estimator": "svm", "params": {"c": 1}}]}, "no parameter 'c'"),
        ({"model": [{"name": "m", "estimator": "svm", "params": {"C": []}}]}, "0 combinations"),
        ({"model": [{"name": "m", "estimater": "svm"}]}, "Did you mean 'estimator'"),
        ({"goal": [{"name": "g", "cost": "costs.csv"}]}, "Did you mean 'costs'"),
        ({"goal": [{"name": "g", "costs": {"two": "costs.csv"}}]}, "but not this data set"),
        ({"goal": [{"name": "g", "metric": "recall[z]"}]}, "'three': the goal 'g'"),
        ({"goal": [{"name": "g", "metric": len}]}, "only text, numbers"),
        ({"rule": "baye"}, "Did you mean 'bayes'"),
        ({"dataset": [THREE | {"scores": {"a": "a.csv"}}]}, "either a path"),
        ({"dataset": [THREE | {"group": "patient"}]}, "patient"),
    ],
)
def test_a_wrong_spec_is_named_before_any_work(study, change, message):
    with pytest.raises(dr.InputError, match=message):
        dr.run_study(study | change, "s.zarr")
    assert not Path("s.zarr").exists()


def test_the_command_takes_models_from_a_module_and_extends(study, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_models.py").write_text("from sklearn.svm import SVC\nMODELS = {'svm': SVC()}")
    Path("s.toml").write_text(
        'kind = "decisions"\nfolds = 2\nrule = ["argmax", "bayes"]\n'
        '[[dataset]]\nname = "three"\npath = "three.csv"\ntarget = "label"\n'
        '[[model]]\nname = "nb"\nestimator = "naive_bayes"\n'
        '[[goal]]\nname = "cheap"\ncosts = "costs.csv"'
    )

    def run(*flags):
        return CliRunner().invoke(
            app, ["run", "s.toml", "--out", "s.zarr", "--workers", "0", *flags]
        )

    assert "Mean loss of each rule, for goal cheap" in run().stdout
    refused = run("--models", "my_models:MODELS")
    assert refused.exit_code == 2
    assert "model gains 'svm'. Keep the cells that still hold with --extend" in refused.stderr
    extended = run("--models", "my_models:MODELS", "--extend").stdout
    assert "Each fold has the rule that did best on the others." in extended
    assert "cannot be loaded" in run("--models", "my_models:OTHER").stderr


EDITED = """
from sklearn.naive_bayes import GaussianNB

fits = []

class Mine(GaussianNB):
    n_fits = 0

    def fit(self, X, y):
        fits.append(len(y))
        Mine.n_fits += 1
        return super().fit(X, y)

    def predict_proba(self, X):
        return super().predict_proba(X) ** POWER
"""


def test_an_edit_to_a_models_code_is_noticed_and_its_counters_are_not(study, monkeypatch):
    def define(power):
        module = ModuleType("mine")
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(EDITED.replace("POWER", power), vars(module))
        return module

    def run(module, store, **options):
        return dr.run_study(study, store, models={"mine": module.Mine()}, **options).load()

    study["rule"] = ["argmax"]
    del study["model"]
    first = define("1")
    before = run(first, "s.zarr")
    n_fits = len(first.fits)
    run(first, "s.zarr")
    assert len(first.fits) == n_fits > 0

    edited = define("0")
    with pytest.raises(dr.StoreError, match="model has changed 'mine'"):
        run(edited, "s.zarr")
    after = run(edited, "s.zarr", overwrite=True)
    assert (before.auc > 0.6).all()
    assert (after.auc == 0.5).all()
