import numpy as np
import pytest
from scipy.stats import binomtest

import distroc as dr


def point_with(counts, **goal):
    true, pred = np.divmod(np.arange(counts.size), len(counts))
    values = np.eye(len(counts))[pred]
    scores = dr.Scores(true, values, sample_weight=counts.ravel(), weight_type="frequency")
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


def test_the_least_recall_is_bounded_by_its_classes_exact_intervals():
    row = point_with(COUNTS, metric="min_recall").intervals().loc["min_recall"]
    tests = [binomtest(hits, n) for hits, n in [(50, 57), (30, 41), (9, 9)]]
    low = min(test.proportion_ci(0.95).low for test in tests)
    high = min(test.proportion_ci(1 - 0.05 / 3).high for test in tests)
    np.testing.assert_allclose(row, [30 / 41, low, high])


def test_a_rule_gains_exactly_nothing_on_itself():
    scores = dr.Scores([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    point = dr.roc_points(scores, [1, 1]).point(0)
    gain = point.compare(scores)
    assert (gain.low, gain.high, gain.pvalue) == (0, 0, 1)


def test_measures_at_priors_are_nan_without_rows_of_a_class():
    point = point_with(COUNTS, costs=1 - np.eye(3), priors=[0.5, 0.3, 0.2])
    scores = dr.Scores([0, 1] * 20, np.eye(3)[[0, 1] * 20], labels=[0, 1, 2])
    with pytest.warns(dr.DistrocWarning, match="value is NaN"):
        table = point.intervals(scores=scores)
    assert table.dropna(how="all").index.tolist() == ["recall[0]", "recall[1]"]
