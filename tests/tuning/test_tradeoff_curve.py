import numpy as np
import pytest
from sklearn.model_selection import KFold

import distroc as dr
from tests import oracles

TRUTH, VALUES = oracles.noisy_scores(500, 3)
SCORES = dr.Scores(TRUTH, VALUES)
GOAL = {"abstain": "ask", "costs": 1 - np.eye(3)}


def test_each_row_is_what_optimize_gives_at_that_limit():
    folds = list(KFold(2).split(VALUES))
    curve = dr.tradeoff_curve(SCORES, "share[ask]", limits=[0.1, 0.3], cv=folds, **GOAL)
    for limit, row in curve.iterrows():
        goal = GOAL | {"constraints": f"share[ask] <= {limit}"}
        assert row["value"] == dr.optimize(SCORES, **goal).value
        counts = sum(
            dr.optimize(dr.Scores(TRUTH[a], VALUES[a]), **goal)
            .evaluate(dr.Scores(TRUTH[b], VALUES[b]))
            .counts
            for a, b in folds
        )
        assert row["held_out_measure"] == pytest.approx(counts[:, 3].sum() / 500)
        assert row["held_out_value"] == pytest.approx((counts[:, :3].sum() - counts.trace()) / 500)


def test_the_limits_span_the_measure_and_replace_the_goals_own():
    curve = dr.tradeoff_curve(SCORES, "coverage", cv=None, constraints="coverage >= 0.9", **GOAL)
    assert (curve.index[0], curve.index[-1], list(curve)) == (0, 1, ["value", "measure"])
    assert curve["value"].is_monotonic_increasing
    assert (curve["measure"] >= curve.index).all()


def test_a_limit_out_of_reach_is_nan_and_the_figure_says_so():
    goal = GOAL | {"constraints": "share[ask] <= 0.2"}
    curve = dr.tradeoff_curve(SCORES, "selective_accuracy", limits=[0.7, 0.999], cv=2, **goal)
    assert curve.isna().all(axis=1).tolist() == [False, True]
    ax = dr.plot.tradeoff_curve(curve)
    assert "1 of the 2 limits" in ax.texts[0].get_text()
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), curve["held_out_value"])


def test_a_marker_has_a_curve_and_a_floor_can_be_asked_for():
    scores = dr.Scores(TRUTH, VALUES @ [0, 1, 2], kind="marker")
    curve = dr.tradeoff_curve(scores, "share[1] >=", limits=[0.8], cv=None, metric="accuracy")
    assert 0.8 <= curve["measure"].item() < 0.85


@pytest.mark.parametrize(
    ("measure", "limits", "message"),
    [("covrage", None, "Did you mean"), ("coverage", [95], "0 to 1")],
)
def test_bad_input_is_refused(measure, limits, message):
    with pytest.raises(dr.InputError, match=message):
        dr.tradeoff_curve(SCORES, measure, limits=limits, **GOAL)
