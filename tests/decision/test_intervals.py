import numpy as np
import pytest
from scipy.stats import binomtest

import distroc as dr


def point_with(counts, **goal):
    true, pred = np.divmod(np.arange(counts.size), len(counts))
    scores = dr.Scores(true, np.eye(len(counts))[pred], sample_weight=counts.ravel())
    return dr.roc_points(scores, np.ones(len(counts))).point(0, **goal)


COUNTS = np.array([[50, 6, 1], [4, 30, 7], [0, 0, 9]])


@pytest.mark.parametrize(
    ("measure", "hits", "trials"),
    [
        ("recall[1]", 30, 41),
        ("recall[2]", 9, 9),
        ("precision[2]", 9, 17),
        ("accuracy", 89, 107),
        ("rate[2, 0]", 0, 9),
        ("specificity[0]", 46, 50),
        ("share[1]", 36, 107),
    ],
)
def test_proportions_get_clopper_and_pearsons_interval(measure, hits, trials):
    table = point_with(COUNTS, constraints=[f"{measure} >= 0"]).intervals(0.9)
    expected = [hits / trials, *binomtest(hits, trials).proportion_ci(0.9)]
    np.testing.assert_allclose(table.loc[measure], expected)


def test_the_simulation_agrees_where_a_cost_is_a_proportion():
    table = point_with(COUNTS, costs=1 - np.eye(3)).intervals()
    np.testing.assert_allclose(
        table.loc["cost"][1:], binomtest(18, 107).proportion_ci(), atol=0.005
    )


def test_the_cost_interval_covers_though_the_dear_error_is_rarely_seen(monkeypatch):
    monkeypatch.setattr("distroc.decision.intervals.N_GROUPS", 40)
    shares, costs = np.array([[0.8, 0.1], [0.01, 0.09]]), np.array([[0, 1], [50, 0]])
    samples = np.random.default_rng(0).multinomial(100, shares.ravel(), 100).reshape(-1, 2, 2)
    rows = [point_with(counts, costs=costs).intervals().loc["cost"] for counts in samples]
    assert np.mean([row.low <= (shares * costs).sum() <= row.high for row in rows]) >= 0.95
