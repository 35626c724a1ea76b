"""What a point says of its rule must be what the rule does."""

import html
import re

import numpy as np
import pytest

import distroc as dr
from distroc.data.kinds import PROBABILITY
from distroc.data.labels import DecisionSpace
from distroc.decision import describe
from distroc.rules.rule import Rule
from distroc.rules.stages import Temperature
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(300, 3)
COSTS = np.array([[0.0, 1, 1], [4, 0, 1], [2, 2, 0]])


def text_of(point):
    return html.unescape(point._repr_html_())


@pytest.mark.parametrize("kind", ["probability", "logit", "distance"])
@pytest.mark.parametrize("source", ["surface", "weights"])
def test_two_weights_are_also_shown_as_their_threshold(kind, source):
    truth, proba = oracles.noisy_scores(200, 2)
    values = {"probability": proba, "logit": np.log(proba), "distance": -np.log(proba)}[kind]
    scores = dr.Scores(truth, values, kind=kind)
    costs = [[0, 1], [5, 0]]
    if source == "surface":
        point = dr.roc_grid(scores).best(costs=costs)
    else:
        point = dr.optimize(scores, costs=costs, rule="weights")

    shown = re.search(r"is above (\S+)>", repr(point))[1]
    score = proba[:, 1] if kind == "probability" else np.log(proba[:, 1] / proba[:, 0])
    np.testing.assert_array_equal(point.predict(values), score > float(shown))
    assert f"is above {shown}. That is the class with the largest" in text_of(point)


@pytest.mark.parametrize(
    ("costs", "calibrator", "sentence", "brief"),
    [
        (-np.eye(3), None, "the highest score (plain argmax).", "plain argmax"),
        (COSTS, None, "as they are, and take the action of least expected cost.", "least risk"),
        (COSTS, Temperature(2.0, np.zeros(3)), "the constraints' prices included.", "least risk"),
    ],
)
def test_only_a_tuned_rule_is_called_calibrated_and_priced(costs, calibrator, sentence, brief):
    space = DecisionSpace((0, 1, 2), (0, 1, 2))
    bayes = Rule.least_cost(space, PROBABILITY, costs, calibrator)
    rule = Rule(space, PROBABILITY, bayes.front, bayes.choice, {"recall[0] >= 0.9": 0.3})
    (text,) = describe.describe_rule(rule)
    assert text.endswith(sentence)
    assert ("calibrate" in text) == (calibrator is not None)
    assert describe.rule_in_brief(rule).startswith(brief)


def test_abstaining_below_a_cut_is_shown_as_that_cut():
    point = dr.optimize(
        dr.Scores(TRUTH.astype(str), SCORES),
        metric="selective_accuracy",
        abstain="review",
        constraints="coverage >= 0.8",
    )
    clause = re.search(
        r"but choose 'review' where the top probability is below (\S+)>", repr(point)
    )
    expected = np.where(SCORES.max(axis=1) < float(clause[1]), "review", SCORES.argmax(axis=1))
    # The cut lies just below one row's score, and is shown rounded.
    assert np.sum(point.predict(SCORES) != expected) <= 1
    assert clause[0].removesuffix(">") in text_of(point)
    assert "prices included" not in text_of(point)


def test_a_limit_on_a_cost_in_the_thousands_is_shown():
    scores = dr.Scores(TRUTH, SCORES)
    point = dr.roc_grid(scores, resolution=5).best(
        costs=1e5 * COSTS, metric="accuracy", constraints="cost <= 1e6"
    )
    cost = (1e5 * COSTS * point.counts).sum() / 300
    assert f"{cost:,.0f} (met)" in text_of(point)
