"""`make_scorer` inside scikit-learn's searches and estimators, against scikit-learn's scorers."""

import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer, make_scorer, recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB

import distroc as dr

X, Y = make_classification(300, 6, n_informative=3, n_classes=3, flip_y=0.2, random_state=0)
WEIGHTS = 1.0 + 9 * (X[:, 0] > 0)


@pytest.mark.parametrize("request_", [True, False, "score_weight"])
def test_routing_passes_the_weights_that_are_requested(request_):
    params = {"score_weight" if request_ == "score_weight" else "sample_weight": WEIGHTS}
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        scorers = {"ours": dr.make_scorer(metric="f1_macro"), "theirs": get_scorer("f1_macro")}
        for scorer in scorers.values():
            scorer.set_score_request(sample_weight=request_)
        results = cross_validate(model, X, Y, scoring=scorers, params=params)
        alone = cross_val_score(model, X, Y, scoring=scorers["ours"], params=params)
    np.testing.assert_allclose(results["test_ours"], results["test_theirs"])
    np.testing.assert_allclose(alone, results["test_theirs"])


def test_routing_refuses_weights_about_which_nothing_was_said():
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        with pytest.raises(UnsetMetadataPassedError):
            GridSearchCV(model, {}, scoring=dr.make_scorer()).fit(X, Y, sample_weight=WEIGHTS)


def test_without_routing_a_search_weights_it_as_it_does_its_own_scorers():
    scorers = {"ours": dr.make_scorer(metric="f1_macro"), "theirs": "f1_macro"}
    search = GridSearchCV(GaussianNB(), {}, scoring=scorers, refit=False)
    results = search.fit(X, Y, sample_weight=WEIGHTS).cv_results_
    np.testing.assert_allclose(results["mean_test_ours"], results["mean_test_theirs"])


@pytest.mark.parametrize("labels", [["x", "y", "z"], [1, 2, 3]])
def test_it_stops_boosting_early(labels):
    def scores(scorer):
        model = HistGradientBoostingClassifier(
            scoring=scorer, early_stopping=True, max_iter=6, random_state=0
        )
        model.fit(X, np.take(labels, Y), sample_weight=WEIGHTS)
        return [model.train_score_, model.validation_score_]

    ours = dr.make_scorer(metric=f"recall[{labels[1]}]")
    theirs = make_scorer(recall_score, labels=[labels[1]], average="macro", pos_label=None)
    np.testing.assert_allclose(scores(ours), scores(theirs))
