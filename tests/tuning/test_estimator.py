import pickle
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, get_scorer, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    StratifiedGroupKFold,
    cross_val_predict,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import distroc as dr
from distroc.decision.point import record_of
from distroc.rules.rule import Rule

X, CODES = make_classification(300, 6, n_informative=3, n_classes=3, flip_y=0.2, random_state=0)
Y = np.take(["a", "b", "c"], CODES)
COSTS = pd.DataFrame([[0, 9, 9], [1, 0, 1], [1, 1, 0]], index=list("cab"), columns=list("cab"))
WEIGHTS = 1.0 + np.arange(300) % 4


@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
@parametrize_with_checks([dr.TunedWeightsClassifierCV(LogisticRegression(), cv=2, effort=0.01)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "method", "kind"),
    [
        (LogisticRegression(), "predict_proba", "probability"),
        (RidgeClassifier(), "decision_function", "logit"),
    ],
)
def test_it_tunes_on_out_of_fold_scores_in_a_pipeline(model, method, kind):
    pipeline = make_pipeline(StandardScaler(), model)
    tuned = dr.TunedWeightsClassifierCV(pipeline, costs=COSTS, rule="weights").fit(X, Y)
    scores = dr.Scores(Y, cross_val_predict(pipeline, X, Y, method=method), kind=kind)
    expected = dr.optimize(scores, costs=COSTS, rule="weights")
    assert tuned.operating_point_.value == expected.value
    decisions = expected.predict(getattr(pipeline.fit(X, Y), method)(X))
    np.testing.assert_array_equal(tuned.predict(X), decisions)


def test_a_prefit_model_is_left_as_it_is():
    model = LogisticRegression().fit(X[:100], Y[:100])
    tuned = dr.TunedWeightsClassifierCV(model, cv="prefit", costs=COSTS).fit(X[100:], Y[100:])
    assert tuned.estimator_ is model
    counts = pd.crosstab(Y[100:], tuned.predict(X[100:]))
    np.testing.assert_array_equal(counts, tuned.operating_point_.counts)
    np.testing.assert_array_equal(
        tuned.classes_[tuned.decision_function(X).argmax(1)], tuned.predict(X)
    )


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weights_and_groups_are_routed(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = LogisticRegression()
        model = model.set_fit_request(sample_weight=True) if routing else model
        tuned = dr.TunedWeightsClassifierCV(model, cv=GroupKFold(3))
        tuned.fit(X, Y, sample_weight=WEIGHTS, groups=np.arange(300) // 30)
    np.testing.assert_allclose(tuned.estimator_.coef_, model.fit(X, Y, WEIGHTS).coef_)
    assert tuned.operating_point_.counts.sum() == WEIGHTS.sum()


@pytest.mark.parametrize("routing", [False, True])
def test_a_number_of_folds_takes_groups_or_none(routing):
    def values(cv, **params):
        tuned = dr.TunedWeightsClassifierCV(LogisticRegression(), cv=cv).fit(X, Y, **params)
        return tuned.decision_function(X).tolist()

    groups = np.arange(300) // 30
    with sklearn.config_context(enable_metadata_routing=routing):
        assert values(np.int64(3), groups=groups) == values(StratifiedGroupKFold(3), groups=groups)
        assert values(3, groups=None) == values(3)


def test_a_prefit_model_need_not_request_sample_weights():
    tuned = dr.TunedWeightsClassifierCV(LogisticRegression().fit(X, Y), cv="prefit")
    with sklearn.config_context(enable_metadata_routing=True):
        assert tuned.fit(X, Y, WEIGHTS).operating_point_.counts.sum() == WEIGHTS.sum()


def test_scores_of_pairs_are_refused_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    with pytest.raises(dr.InputError, match="ovr"):
        dr.TunedWeightsClassifierCV(pipeline).fit(X, Y)


class Backwards(LogisticRegression):
    """Its classes are not sorted, as some libraries allow."""

    def fit(self, X, y):
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_[::-1]
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, ::-1]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cv", [3, "prefit"])
def test_an_estimators_classes_may_be_in_any_order(cv, n_classes):
    x, y = X[n_classes > CODES], Y[n_classes > CODES]
    plain, backwards = (
        dr.TunedWeightsClassifierCV(model.fit(x, y), cv=cv, rule="weights")
        .fit(x, y)
        .operating_point_
        for model in (LogisticRegression(), Backwards())
    )
    assert backwards.labels == plain.labels[::-1]
    assert backwards.value == pytest.approx(plain.value)


@pytest.mark.parametrize("argument", ["sample_weight", "groups"])
def test_weights_or_groups_of_other_rows_are_refused(argument):
    tuned = dr.TunedWeightsClassifierCV(LogisticRegression().fit(X, Y), cv="prefit")
    with pytest.raises(dr.InputError, match=argument):
        tuned.fit(X[100:], Y[100:], **{argument: WEIGHTS})


@pytest.mark.parametrize("rule", ["weights", "calibrated"])
def test_a_wrapper_gets_the_tuned_decisions(rule):
    tuner = dr.TunedWeightsClassifierCV(GaussianNB(), costs=[[0, 1], [10, 0]], rule=rule)
    y = (CODES == 0).astype(int)
    wrapped = OneVsRestClassifier(tuner).fit(X, y)
    np.testing.assert_array_equal(wrapped.predict(X), tuner.fit(X, y).predict(X))


@pytest.mark.parametrize("n_classes", [3, 4])
def test_scores_of_pairs_are_refused_in_any_wrapper(n_classes):
    x, y = make_classification(120, 6, n_informative=4, n_classes=n_classes, random_state=0)
    pairs = SVC(decision_function_shape="ovo", kernel="linear")
    for model in (RFE(pairs), FrozenEstimator(clone(pairs).fit(x, y))):
        with pytest.raises(dr.InputError, match="ovr"):
            dr.TunedWeightsClassifierCV(model).fit(x, y)
    for model in (OneVsRestClassifier(pairs), SVC()):
        assert dr.TunedWeightsClassifierCV(model, effort=0.01).fit(x, y).score(x, y) > 0.4


class Validated(GaussianNB):
    def fit(self, X, y, eval_set, margins):
        assert eval_set[0][0].shape == (7, 6)
        assert len(margins) == len(y)
        return super().fit(X, y)


def test_only_parameters_with_a_value_for_each_row_are_cut_to_the_fold():
    tuned = dr.TunedWeightsClassifierCV(Validated())
    tuned.fit(X, Y, eval_set=[(X[:7], Y[:7])], margins=list(WEIGHTS))
    assert tuned.operating_point_.counts.sum() == len(Y)


@pytest.mark.parametrize("metric", [f1_score, get_scorer("f1_macro")])
def test_a_metric_of_labels_is_refused_with_the_remedy(metric):
    with pytest.raises(dr.InputError, match=r"give a measure's name.*'f1_macro'"):
        dr.TunedWeightsClassifierCV(GaussianNB(), metric=metric).fit(X, Y)


def test_probabilities_that_appear_with_the_fit_are_offered():
    tuned = dr.TunedWeightsClassifierCV(StackingClassifier([("nb", GaussianNB())], cv=2), cv=2)
    likeliest = tuned.fit(X, Y).predict_proba(X).argmax(axis=1)
    np.testing.assert_array_equal(tuned.classes_[likeliest], tuned.predict(X))


def test_the_tuner_abstains_and_takes_segments_and_amounts():
    X, y = make_classification(400, flip_y=0.2, random_state=0)
    beside = {"segment": np.where(X[:, 0] > 0, "x", "y"), "amount": np.exp(X[:, 1])}
    model = dr.TunedWeightsClassifierCV(
        LogisticRegression(), abstain="ask", amount_costs=[[0, 1], [3, 0]], use_segment=True,
        constraints="share[ask] <= 0.2 in each segment",
    ).fit(X, y, **beside)  # fmt: skip
    expected = model.operating_point_.predict(model.estimator_.predict_proba(X), **beside)
    assert model.predict(X, **beside).tolist() == expected.tolist()
    assert model.score(X, y, **beside) == np.mean(expected == y.astype(object))
    is_class = expected != "ask"
    assert ((model.decision_function(X, **beside) > 0) == expected)[is_class].all()
    assert set(expected) == {0, 1, "ask"}
    with pytest.raises(dr.InputError, match="needs each row's amount"):
        model.predict(X)
    model.set_params(amount_costs=None, use_segment=False, costs=1 - np.eye(2))
    model.fit(X, y, segment=beside["segment"])
    assert model.score(X, y) == np.mean([a == b for a, b in zip(model.predict(X), y, strict=True)])


def draw(n_rows, seed, share=0.3):
    """One feature, which is normal around 0 in the class 0 and around 2 in the class 1."""
    random = np.random.default_rng(seed)
    y = (random.random(n_rows) < share).astype(int)
    return random.normal(2.0 * y)[:, None], y


@pytest.mark.parametrize(
    "goal",
    [
        {"metric": "balanced_accuracy", "rule": "weights"},
        {"costs": [[0, 1], [30, 0]], "rule": "risk"},
        {"costs": [[0, 1], [1, 0]], "priors": [0.5, 0.5]},
        {"constraints": "recall[1] >= 0.9 in each segment", "use_segment": True},
        {"constraints": ["recall[0] >= 0.6", "recall[1] >= 0.6"], "confidence": 0.9, "cv": 2},
    ],
    ids=lambda goal: "-".join(goal),
)
def test_probabilities_are_not_tilted_and_decision_values_are(goal):
    x, y = draw(4000, 0, share=0.03)
    sites = {"segment": np.arange(4000) % 2} if "use_segment" in goal else {}
    tuned = dr.TunedWeightsClassifierCV(LogisticRegression(), effort=0.01, **goal)
    proba = tuned.fit(x, y, **sites).predict_proba(x)
    true_proba = expit(2 * x[:, 0] - 2 + np.log(0.03 / 0.97))
    assert proba[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)
    assert log_loss(y, proba) < 1.05 * log_loss(y, true_proba)
    decided = tuned.predict(x, **sites)
    np.testing.assert_array_equal(tuned.decision_function(x, **sites) > 0, decided)


def test_decision_values_break_ties_as_predict_does():
    x, y = draw(300, 0)
    tuned = dr.TunedWeightsClassifierCV(
        KNeighborsClassifier(2), costs=[[1, 0], [0, 1]], actions=[1, 0]
    ).fit(x, y)
    record = record_of(tuned.operating_point_)
    plain = Rule.argmax(record.rule.space, record.rule.kind)
    tuned.operating_point_ = dr.OperatingPoint(replace(record, rule=plain))
    assert (tuned.estimator_.predict_proba(x) == 0.5).any()
    np.testing.assert_array_equal(tuned.decision_function(x) > 0, tuned.predict(x))


def true_recall(tuned):
    """Integrate the decisions over the distribution of the class 1."""
    quantiles = norm.ppf((np.arange(20_000) + 0.5) / 20_000, loc=2)
    return tuned.predict(quantiles[:, None]).mean()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["rows", "frequencies"])
def test_a_guarantee_covers_the_model_that_ships(form):
    n_draws = 40
    n_missed = 0
    n_shipped = 0
    for seed in range(n_draws):
        x, y = draw(5000, seed)
        order = np.argsort(x[:, 0])  # an unshuffled split would fail on these
        x, y, weights = x[order], y[order], None
        if form == "frequencies":
            table, weights = np.unique(np.column_stack([x.round(1), y]), axis=0, return_counts=True)
            x, y = table[:, :1], table[:, 1].astype(int)
        tuned = dr.TunedWeightsClassifierCV(
            LogisticRegression(C=1e-3),
            constraints="recall[1] >= 0.9",
            confidence=0.95,
            calibration="temperature" if form == "frequencies" else "auto",
            weight_type="frequency",
            effort=0.01,
        )
        with suppress(dr.InfeasibleError):  # a refusal promises nothing
            tuned.fit(x, y, weights)
            if form == "frequencies":
                grid = np.arange(-50, 90) / 10
                shares = norm.cdf(grid + 0.05, 2) - norm.cdf(grid - 0.05, 2)
                n_missed += tuned.predict(grid[:, None]) @ shares < 0.9
            else:
                n_missed += true_recall(tuned) < 0.9
            n_shipped += 1
    assert n_shipped >= 0.9 * n_draws
    assert n_missed <= binom.ppf(0.99, n_draws, 0.05)


def test_with_confidence_the_model_is_fitted_without_the_tested_rows():
    x, y = draw(2000, 0)
    train, test = np.arange(1000), np.arange(1000, 2000)
    goal = {"constraints": "recall[1] >= 0.8", "confidence": 0.9, "effort": 0.01}
    tuned = dr.TunedWeightsClassifierCV(LogisticRegression(), cv=[(train, test)], **goal).fit(x, y)
    model = LogisticRegression().fit(x[train], y[train])
    np.testing.assert_array_equal(tuned.estimator_.coef_, model.coef_)
    counts = pd.crosstab(y[test], tuned.predict(x[test]))
    np.testing.assert_array_equal(counts, tuned.operating_point_.counts)
    assert tuned.set_params(cv=5).fit(x, y).operating_point_.counts.sum() == 400
    with pytest.raises(dr.InputError, match="not train on it"):
        tuned.set_params(cv=[(np.arange(1500), test)]).fit(x, y)
    with pytest.raises(dr.InputError, match="groups"):
        tuned.set_params(cv=5).fit(x, y, groups=np.arange(2000) // 10)


@pytest.mark.parametrize("weight_type", ["sampling", "frequency"])
def test_a_pipeline_gets_the_weights(weight_type):
    weights = np.where(Y == "a", 20.0, 1.0)
    pipeline = make_pipeline(StandardScaler(), make_pipeline(LogisticRegression()))
    tuned = dr.TunedWeightsClassifierCV(pipeline, weight_type=weight_type)
    tuned.fit(X, Y, weights, groups=np.arange(300) // 10)
    expected = LogisticRegression().fit(StandardScaler().fit_transform(X), Y, weights)
    np.testing.assert_allclose(tuned.estimator_[-1][-1].coef_, expected.coef_)


def test_an_estimator_that_cannot_take_the_weights_is_refused():
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    with pytest.raises(dr.InputError, match="takes no sample_weight"):
        dr.TunedWeightsClassifierCV(pipeline).fit(X, Y, WEIGHTS)


def test_a_pickle_without_a_weight_type_had_frequencies():
    tuner = dr.TunedWeightsClassifierCV(GaussianNB())
    assert pickle.loads(pickle.dumps(tuner)).weight_type == "sampling"
    del tuner.weight_type
    assert pickle.loads(pickle.dumps(tuner)).weight_type == "frequency"


def test_weights_reach_a_wrapped_pipeline_or_are_refused():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1.0]}, cv=2)
    tuner = dr.TunedWeightsClassifierCV(search, cv=2).fit(X, Y, sample_weight=WEIGHTS)
    pipeline.fit(X, Y, logisticregression__sample_weight=WEIGHTS)
    np.testing.assert_allclose(tuner.estimator_.predict_proba(X), pipeline.predict_proba(X))
    with pytest.raises(dr.InputError, match="last step"):
        dr.TunedWeightsClassifierCV(OneVsRestClassifier(pipeline)).fit(X, Y, sample_weight=WEIGHTS)
