"""A point that is judged at other shares of the classes claims only what still holds there."""

import pytest

import distroc as dr
from tests import oracles

SCORES = dr.Scores(*oracles.noisy_scores(1000, 2, 1, separation=3))


@pytest.mark.parametrize(
    ("metric", "constraints", "keeps_constraints", "keeps_bound"),
    [
        ("recall[1]", "precision[1] >= 0.8", False, False),
        ("accuracy", (), False, False),
        ("accuracy", "min_recall >= 0.7", True, False),
        ("recall[0]", "recall[1] >= 0.8", True, True),
    ],
)
def test_only_guarantees_within_a_class_outlast_new_priors(
    metric, constraints, keeps_constraints, keeps_bound
):
    point = dr.optimize(SCORES, metric=metric, constraints=constraints, confidence=0.9)
    assert point.guaranteed_value is not None
    assert point.evaluate(SCORES, priors="observed").guaranteed_value == point.guaranteed_value

    shifted = point.evaluate(SCORES, priors=[0.999, 0.001])
    assert shifted.confidence == (0.9 if keeps_constraints else None)
    assert shifted.guaranteed_value == (point.guaranteed_value if keeps_bound else None)
