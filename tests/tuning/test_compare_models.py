"""`compare_models`, `distroc compare` and `make_scorer`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app

COSTS = np.array([[0, 1, 4], [6, 0, 1], [2, 9, 0]])


def logits(random, truth, shift, groups=None):
    noise = random.normal(size=(len(truth), truth.max() + 1))
    noise = noise if groups is None else (noise + random.normal(size=noise.shape)[groups]) / 2**0.5
    return shift * (noise + shift * np.eye(truth.max() + 1)[truth])


def test_the_value_is_that_of_plain_folds_and_the_best_comes_first():
    random = np.random.default_rng(0)
    truth, goal = random.integers(3, size=600), {"costs": COSTS, "abstain": "ask"}
    goal |= {"constraints": "share[ask] <= 0.1"}
    values = {"weak": logits(random, truth, 0.5), "strong": logits(random, truth, 2)}
    models = {name: dr.Scores(truth, own, kind="logit") for name, own in values.items()}
    chances = np.exp(values["weak"]) / np.exp(values["weak"]).sum(axis=1, keepdims=True)
    models["weak"] = dr.Scores(truth, chances[:, ::-1], labels=[2, 1, 0])
    splits = list(StratifiedKFold(3).split(truth, truth))
    found = dr.compare_models(dict(reversed(models.items())), cv=splits, **goal)
    assert found.index.tolist() == ["strong", "weak"]
    for name, own in values.items():
        parts = [[dr.Scores(truth[at], own[at], kind="logit") for at in split] for split in splits]
        by_hand = np.mean([dr.optimize(known, **goal).evaluate(new).value for known, new in parts])
        assert found.value[name] == pytest.approx(by_hand)
    weak = found.loc["weak"]
    assert 0 < weak.low < weak.difference == weak.value - found.value["strong"] < weak.high
    assert weak.auc == pytest.approx(roc_auc_score(truth, chances, multi_class="ovo"))


@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "groups"), [(2, None), (3, np.arange(60).repeat(10))])
def test_equal_models_are_told_apart_no_more_often_than_stated(n_classes, groups):
    random, pvalues = np.random.default_rng(0), []
    goal = {"costs": COSTS[:n_classes, :n_classes], "calibration": "temperature", "abstain": "ask"}
    goal["costs"] = np.c_[goal["costs"], [1.5] * n_classes]
    for _ in range(120):
        truth = random.integers(n_classes, size=600)
        truth = truth if groups is None else truth[groups]
        models = {
            n: dr.Scores(truth, logits(random, truth, 1.2, groups), kind="logit") for n in "abc"
        }
        pvalues.append(
            dr.compare_models(models, groups=groups, cv=3, confidence=0.9, **goal).pvalue.min()
        )
    assert 0 < np.mean(np.less(pvalues, 0.1)) <= 0.1 + 0.03


def test_other_rows_and_repeated_folds_are_refused():
    truth, values = np.arange(20) % 2, np.linspace(0, 1, 20)
    a = dr.Scores(truth, values)
    with pytest.raises(dr.InputError, match="differ in their true classes"):
        dr.compare_models({"a": a, "b": dr.Scores(1 - truth, values)})
    with pytest.raises(dr.InputError, match="two or more"):
        dr.compare_models({"a": a})
    with pytest.raises(dr.InputError, match="each row once"):
        dr.compare_models({"a": a, "b": a}, cv=[(range(10), range(10, 20))] * 2)


def test_the_command_compares_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, truth = np.random.default_rng(0), np.arange(200) % 2
    for name, shift in (("old", 0.3), ("new", 3)):
        table = pd.DataFrame(logits(random, truth, shift), columns=["a", "b"])
        table.assign(y=np.take(["a", "b"], truth), site=np.arange(200) // 4).to_csv(f"{name}.csv")
    flags = [
        "compare",
        "old.csv",
        "new.csv",
        "--target",
        "y",
        "--kind",
        "logit",
        "--metric",
        "accuracy",
        "--group",
        "site",
    ]
    assert "new.csv is clearly the best." in CliRunner().invoke(app, flags).stdout
    new, old = json.loads(CliRunner().invoke(app, [*flags, "--json"]).stdout)["models"]
    assert (new["model"], new["low"]) == ("new.csv", None)
    assert old["low"] < old["difference"] < old["high"] < 0


def test_a_grid_search_chooses_by_cost():
    X, y = make_classification(300, flip_y=0.3, random_state=0)
    y, weights = np.take(["ok", "sick"], y), [{"sick": 0.1}, None, {"sick": 10}]
    costs = pd.DataFrame([[0, 10], [1, 0]], ["sick", "ok"], ["sick", "ok"])
    grid = {"class_weight": weights}
    search = GridSearchCV(LogisticRegression(), grid, scoring=dr.make_scorer(costs=costs)).fit(X, y)
    assert search.best_params_["class_weight"] == {"sick": 10}
    found, by_row = search.predict(X), np.arange(300) % 3
    assert search.score(X, y) == -np.mean([costs.at[pair] for pair in zip(y, found, strict=True)])
    f1 = f1_score(y, found, average="macro", sample_weight=by_row)
    assert dr.make_scorer(metric="f1_macro")(search, X, y, by_row) == pytest.approx(f1)


def test_a_scorer_puts_a_missed_constraint_last_and_refuses_strange_decisions():
    X, y = [[0]] * 4, [0, 1, 1, 1]
    scorer = dr.make_scorer(metric="accuracy", constraints="recall[0] >= 0.5")
    always = [DummyClassifier(strategy="constant", constant=k).fit(X, y) for k in (0, 1)]
    assert scorer(always[1], X, y) < scorer(always[0], X, y) == 0.25
    always[0].predict = lambda X: ["ask"] * 4
    assert dr.make_scorer(metric="coverage", abstain="ask")(always[0], X, y) == 0
    with pytest.raises(dr.InputError, match="'ask'"):
        scorer(always[0], X, y)
    with pytest.raises(dr.InputError, match="Did you mean 'costs'"):
        dr.make_scorer(cost=1)
