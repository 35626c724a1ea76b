"""The weighted kappas and the error rate, against scikit-learn and plain counts."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

import distroc as dr

GRADES = np.array(["zero", "low", "mid", "high"])
QUADRATIC = {"metric": "quadratic_kappa"}


def drawn(n_rows, seed=0):
    random = np.random.default_rng(seed)
    truth = random.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])
    marker = random.normal(truth)
    return truth, marker, softmax(-((marker[:, None] - np.arange(4)) ** 2) / 2, axis=1)


@pytest.mark.parametrize("weights", ["linear", "quadratic"])
@pytest.mark.parametrize("rule", ["calibrated", "weights"])
def test_a_kappa_is_that_of_scikit_learn_and_beats_argmax(weights, rule):
    truth, _, proba = drawn(1500)
    proba *= [8, 4, 2, 1]  # a model that favours the low grades
    sizes = np.random.default_rng(0).integers(1, 4, 1500)
    scores = dr.Scores(GRADES[truth], proba, labels=GRADES, sample_weight=sizes)
    point = dr.optimize(scores, metric=f"{weights}_kappa", rule=rule, effort=0.02)
    options = {"labels": GRADES, "weights": weights, "sample_weight": sizes}
    assert point.value == pytest.approx(
        cohen_kappa_score(GRADES[truth], point.predict(proba), **options)
    )
    assert point.value > cohen_kappa_score(GRADES[truth], GRADES[proba.argmax(axis=1)], **options)


@pytest.mark.parametrize("weights", ["linear", "quadratic"])
def test_the_cuts_on_a_marker_are_the_best_of_all(weights):
    truth, marker, _ = drawn(200)
    marker = marker.round().clip(-1, 4)
    best = max(
        cohen_kappa_score(truth, np.searchsorted(cuts, marker), weights=weights)
        for cuts in combinations_with_replacement(np.arange(-1.5, 5), 3)
    )
    point = dr.optimize(dr.Scores(truth, marker, kind="marker"), metric=f"{weights}_kappa")
    assert point.value == pytest.approx(best)


def test_a_stored_surface_knows_whether_its_order_was_stated(tmp_path):
    truth, _, proba = drawn(300)
    frame = pd.DataFrame(proba, columns=GRADES)[sorted(GRADES)]
    dr.roc_grid(dr.Scores(GRADES[truth], frame, labels=GRADES), resolution=5).save(tmp_path / "a")
    stated = dr.open_surface(tmp_path / "a")
    point = stated.best(**QUADRATIC)
    kappa = cohen_kappa_score(
        GRADES[truth], point.predict(frame), labels=GRADES, weights="quadratic"
    )
    assert point.value == pytest.approx(kappa)
    assert float(stated.metric("quadratic_kappa").max()) == pytest.approx(kappa)

    unordered = dr.Scores(GRADES[truth], frame, segment=truth % 2)
    assert point.evaluate(unordered).value == pytest.approx(kappa)
    dr.roc_grid(dr.Scores(GRADES[truth], frame), resolution=5).save(tmp_path / "b")
    with pytest.raises(dr.InputError, match="order of the grades"):
        dr.open_surface(tmp_path / "b").best(**QUADRATIC)


def test_an_order_that_nobody_chose_is_refused(tmp_path):
    truth, marker, proba = drawn(300)
    text = GRADES[truth]
    frame = pd.DataFrame(proba, columns=GRADES)[sorted(GRADES)]
    frame.assign(y=text).to_csv(tmp_path / "s.csv", index=False)
    model = LogisticRegression().fit(marker[:, None], text)
    for scores in (
        dr.Scores(text, frame),
        dr.Scores(text, frame.to_numpy(), labels=model.classes_),
        dr.read_scores(tmp_path / "s.csv", target="y"),
    ):
        with pytest.raises(dr.InputError, match="order of the grades"):
            dr.optimize(scores, constraints="linear_kappa >= 0.1")
    with pytest.raises(dr.InputError, match="as numbers"):
        dr.make_scorer(**QUADRATIC)(model, marker[:, None], text)
    with pytest.raises(dr.InputError, match="as numbers"):
        dr.TunedWeightsClassifierCV(model, **QUADRATIC).fit(marker[:, None], text)
    shuffled = pd.DataFrame(proba).add_prefix("p_").iloc[:, [2, 0, 1, 3]]
    with pytest.raises(dr.InputError, match="numbers out of order"):
        dr.optimize(dr.Scores(truth, shuffled), **QUADRATIC)
    stated = dr.read_scores(tmp_path / "s.csv", target="y", labels=list(GRADES))
    assert dr.optimize(stated, **QUADRATIC).value > 0.6


def test_a_scorer_and_a_study_give_the_kappa(tmp_path):
    truth, marker, _ = drawn(300)
    model = LogisticRegression().fit(marker[:, None], truth)
    kappa = cohen_kappa_score(truth, model.predict(marker[:, None]), weights="quadratic")
    assert dr.make_scorer(**QUADRATIC)(model, marker[:, None], truth) == pytest.approx(kappa)

    def losses(name, grades, **options):
        path = tmp_path / f"{name}.csv"
        pd.DataFrame({"x": marker, "y": grades}).to_csv(path, index=False)
        spec = {
            "kind": "decisions",
            "folds": 2,
            "rule": ["argmax"],
            "dataset": [{"name": "d", "path": str(path), "target": "y", **options}],
            "model": [{"name": "nb", "estimator": "naive_bayes"}],
            "goal": [{"name": "k", **QUADRATIC}],
        }
        return dr.run_study(spec, tmp_path / f"{name}.zarr").loss.values

    stated = losses("stated", GRADES[truth], labels=GRADES.tolist())
    np.testing.assert_allclose(stated, losses("numbers", truth))
    with pytest.raises(dr.InputError, match="order of the grades"):
        losses("text", GRADES[truth])


@pytest.mark.slow
def test_the_interval_of_a_kappa_covers():
    def scores(n_rows, seed):
        return dr.Scores(*drawn(n_rows, seed)[:2], kind="marker", labels=range(4))

    point = dr.optimize(scores(300, 0), effort=0.02, **QUADRATIC)
    kappa = point.evaluate(scores(400_000, 1)).value
    ends = [point.intervals(scores=scores(200, seed)).iloc[0] for seed in range(2, 102)]
    assert np.mean([end.low <= kappa <= end.high for end in ends]) >= 0.92


def test_the_error_rate_is_minimised_and_an_abstention_is_no_error():
    truth, _, proba = drawn(600)
    scores = dr.Scores(truth, proba)
    surface = dr.roc_grid(scores, resolution=7)
    assert surface.best(metric="error_rate").value == pytest.approx(
        1 - surface.best(metric="accuracy").value
    )
    point = dr.optimize(scores, metric="error_rate", abstain=-1, constraints="coverage >= 0.7")
    decided = point.predict(proba)
    assert point.value == pytest.approx(np.mean((decided != truth) & (decided != -1)))
    assert point.value < 0.8 * np.mean(proba.argmax(axis=1) != truth)
