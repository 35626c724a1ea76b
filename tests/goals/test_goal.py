import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import distroc as dr
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from tests import oracles

LABELS = ("a", "b", "c")
TRUTH, SCORES = oracles.noisy_scores(200, 3)
COSTS = np.array([[0, 1, 2], [3, 0, 4], [5, 6, -1]])


def recalls(y, p, w):
    return metrics.recall_score(y, p, average=None, sample_weight=w)


ORACLES = {
    "accuracy": lambda y, p, w: metrics.accuracy_score(y, p, sample_weight=w),
    "balanced_accuracy": lambda y, p, w: metrics.balanced_accuracy_score(y, p, sample_weight=w),
    "f1_macro": lambda y, p, w: metrics.f1_score(y, p, average="macro", sample_weight=w),
    "mcc": lambda y, p, w: metrics.matthews_corrcoef(y, p, sample_weight=w),
    "kappa": lambda y, p, w: metrics.cohen_kappa_score(y, p, sample_weight=w),
    "gmean": lambda y, p, w: recalls(y, p, w).prod() ** (1 / 3),
    "min_recall": lambda y, p, w: recalls(y, p, w).min(),
    "youden": lambda y, p, w: metrics.balanced_accuracy_score(y, p, sample_weight=w, adjusted=True),
    "recall[b]": lambda y, p, w: recalls(y, p, w)[1],
    "f1[c]": lambda y, p, w: metrics.f1_score(y == 2, p == 2, sample_weight=w),
    "precision[a]": lambda y, p, w: metrics.precision_score(
        y == 0, p == 0, sample_weight=w, zero_division=np.nan
    ),
    "specificity[b]": lambda y, p, w: metrics.recall_score(y != 1, p != 1, sample_weight=w),
    "share[c]": lambda y, p, w: np.average(p == 2, weights=w),
    "rate[a, c]": lambda y, p, w: np.average(p[y == 0] == 2, weights=w[y == 0]),
}


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("priors", [None, [0.7, 0.2, 0.1]])
def test_measures_agree_with_scikit_learn(name, priors):
    weights = np.random.default_rng(0).random(200)
    axes = [[1e-9, 1, 1e9], [1e-9, 2]]
    scores = dr.Scores(np.take(LABELS, TRUTH), SCORES, sample_weight=weights)
    values = dr.roc_grid(scores, axes=axes).metric(name, priors=priors).values
    if priors:
        weights = weights * (priors / np.bincount(TRUTH, weights))[TRUTH]
    for i, j in np.ndindex(values.shape):
        predicted = (SCORES * [1, axes[0][i], axes[1][j]]).argmax(axis=1)
        np.testing.assert_allclose(
            values[i, j], ORACLES[name](TRUTH, predicted, weights), atol=1e-12
        )


def value_at_argmax(**goal):
    surface = dr.roc_grid(dr.Scores(np.take(LABELS, TRUTH), SCORES), axes=[[1], [1]])
    return surface.point(0, **goal).value


def test_cost_is_the_mean_over_rows_or_follows_the_priors():
    row_costs = COSTS[TRUTH, SCORES.argmax(axis=1)]
    per_class = np.array([row_costs[k == TRUTH].mean() for k in range(3)])
    assert value_at_argmax(costs=COSTS) == pytest.approx(row_costs.mean())
    for priors in ([0.5, 0.3, 0.2], [50, 30, 20], {"c": 0.2, "a": 0.5, "b": 0.3}):
        assert value_at_argmax(costs=COSTS, priors=priors) == pytest.approx(
            per_class @ [0.5, 0.3, 0.2]
        )
    scenarios = [{"priors": row} for row in np.eye(3)]
    assert value_at_argmax(costs=COSTS, scenarios=scenarios) == pytest.approx(per_class.max())


def test_labelled_costs_are_matched_by_label():
    frame = pd.DataFrame(COSTS, index=LABELS, columns=LABELS).iloc[[2, 0, 1], [1, 0, 2]]
    named = frame.rename_axis(index="true", columns="pred")
    for costs in (frame, named.T, frame.to_dict("index"), named.stack().to_xarray().T):
        assert value_at_argmax(costs=costs) == value_at_argmax(costs=COSTS)


def test_a_function_gets_a_stack_of_confusion_matrices():
    expected = np.sum((TRUTH == 0) & (SCORES.argmax(axis=1) == 2))
    assert value_at_argmax(metric=lambda counts: -counts[:, 0, 2]) == -expected


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32), name=st.sampled_from([*ORACLES, None]))
def test_bounds_hold_for_every_point_of_a_box(seed, name):
    random = np.random.default_rng(seed)
    support = random.integers(1, 30, 3)
    rates = random.dirichlet([0.3] * 3, 3)
    counts = np.moveaxis(random.multinomial(support, rates, (4, 3)), 0, -1)
    keywords = {"metric": name} if name else {"costs": random.normal(size=(3, 3))}
    limits = [f"{name or 'mcc'} {operator} {random.random():.1f}" for operator in (">=", "<")]
    goal = Goal.parse(
        LABELS, keywords | {"constraints": limits, "priors": random.dirichlet([1] * 3)}
    )
    miss, loss = goal.bounds(counts.min(-1, keepdims=True), counts.max(-1, keepdims=True), support)
    assert miss <= goal.misses(goal.confusions(table_of(counts), support)).min()
    assert loss <= goal.losses(goal.confusions(table_of(counts), support)).min()


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"cost": COSTS}, "Did you mean 'costs'"),
        ({"costs": COSTS, "metric": "mcc"}, "not both"),
        ({"costs": np.eye(2)}, r"shape \(2, 2\)"),
        ({"costs": "costs.csv"}, "read_costs"),
        ({"costs": np.where(COSTS == 4, np.nan, COSTS)}, "nan at 'b', 'c'"),
        ({"costs": pd.DataFrame(COSTS, index=list("abd"), columns=LABELS)}, "names 'd'"),
        ({"costs": pd.DataFrame(COSTS).rename_axis(index="response")}, "named 'response'"),
        ({"priors": [0.5, 0.6, 0.2]}, "adds up to 1.3"),
        ({"priors": [2, -1, 0]}, "negative"),
        ({"priors": {"a": 0.5, "b": 0.5}}, "leaves out 'c'"),
        ({"scenarios": []}, "at least one"),
        ({"scenarios": [{"priors": [1, 1, 1]}]}, r"scenarios\[0\] has no costs"),
        ({"metric": "f1"}, r"f1\[a\]"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": lambda counts: counts.sum()}, "to M values"),
        ({"metric": lambda counts: np.full(len(counts), np.nan)}, "undefined"),
        ({"constraints": ["recall[z] >= 0.5"]}, "'z', which is not a class"),
        ({"constraints": ["recall[a] >= 95"]}, "0.95"),
        ({"constraints": ["recall[a] >= 0.5 or 1"]}, "cannot be read"),
        ({"constraints": ["__import__('os').getcwd() >= 0"]}, "cannot be read"),
    ],
)
def test_a_bad_goal_is_named(goal, message):
    surface = dr.roc_grid(dr.Scores(np.take(LABELS, TRUTH), SCORES), resolution=3)
    with pytest.raises(dr.InputError, match=message):
        surface.best(**goal)
