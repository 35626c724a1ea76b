import numpy as np
import pytest

import distroc as dr
from tests import oracles

MODELS = [dr.Scores(*oracles.noisy_scores(200, 3, separation=own)) for own in (1, 2, 3)]
BINARY = [dr.Scores(*oracles.noisy_scores(200, 2, separation=own)) for own in (1, 2, 3)]


def grid(scores):
    return dr.roc_grid(scores, resolution=21)


def calibrated(scores):
    return dr.optimize(scores, costs=[[0, 1], [3, 0]])


@pytest.mark.parametrize(
    ("draw", "models", "n_curves"),
    [
        (dr.plot.roc_curve, MODELS, 3),
        (dr.plot.roc_curve, BINARY[:1] * 3, 1),
        (lambda scores, ax: dr.plot.roc_curve(grid(scores), ax=ax), BINARY, 1),
        (lambda scores, ax: dr.plot.weight_map(grid(scores), ax=ax), BINARY, 1),
        (lambda scores, ax: dr.plot.tradeoff(grid(scores), "mcc", "recall[1]", ax=ax), BINARY, 1),
        (lambda scores, ax: dr.plot.reliability(scores, calibrated(scores), ax=ax), BINARY, 2),
    ],
)
def test_each_call_keeps_its_colours_and_its_entries(ax, draw, models, n_curves):
    for scores in models:
        draw(scores, ax=ax)
    lines = [line for line in ax.get_legend().get_lines() if line.get_linestyle() == "-"]
    assert len({line.get_color() for line in lines}) == len(lines) == 3 * n_curves
    assert len(ax.texts) <= 1


def test_a_matrix_replaces_the_one_before(ax):
    for scores in MODELS:
        dr.plot.pairwise_auc(scores, ax=ax)
    assert (len(ax.images), len(ax.texts), len(ax.child_axes)) == (1, 6, 1)


def test_a_calibrated_rule_is_marked_where_it_has_weights(ax):
    point = dr.optimize(MODELS[0], costs=1 - np.eye(3))
    dr.plot.weight_map(grid(MODELS[0]), point=point, ax=ax)
    assert "no weights to mark" in ax.texts[0].get_text()
    point = calibrated(BINARY[0])
    ax.clear()
    dr.plot.weight_map(grid(BINARY[0]), point=point, ax=ax)
    (star,) = (line for line in ax.lines if line.get_label() == "chosen point")
    weights = np.asarray(point.weights)
    np.testing.assert_allclose(star.get_xydata(), [[weights[1] / weights[0], point.value]])
