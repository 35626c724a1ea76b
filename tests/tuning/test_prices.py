import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles

N = 1500
TRUTH, SCORES, WEIGHTS = oracles.exact_scores(N, 3)
EXACT, Q = dr.Scores(TRUTH, SCORES, sample_weight=WEIGHTS), SCORES[::3]
COSTS = np.array([[0, 1, 2, 0.2], [6, 0, 1, 0.2], [1, 9, 0, 0.2]])
HIT, ANSWER, ASK = np.eye(3, 4), np.array([1.0, 1, 1, 0]), np.eye(4)[3]
PLAIN = {"abstain": "ask"}
NOISY = dr.Scores(*oracles.noisy_scores(600, 3))


def recall(k, floor):
    return f"recall[{k}] >= {floor}", Q[:, [k]] * (floor - HIT[k]) / Q[:, k].sum()


def cap(share):
    return f"share[ask] <= {share}", np.tile(ASK - share, (N, 1)) / N


def precision(k, floor):
    return f"precision[{k}] >= {floor}", (floor - Q[:, [k]]) * HIT[k] / N


def selective(floor):
    return f"selective_accuracy >= {floor}", (floor * ANSWER - Q @ HIT) / N


@pytest.mark.parametrize(
    "constraints",
    [
        [cap(0.1)],
        [cap(0.2), recall(0, 0.7)],
        [cap(0.05), recall(0, 0.62), recall(1, 0.62), recall(2, 0.62)],
        [cap(0.3), precision(1, 0.72), recall(1, 0.5)],
        [cap(0.45), selective(0.75), recall(2, 0.55)],
    ],
    ids=lambda constraints: ", ".join(text for text, _ in constraints),
)
def test_the_rule_and_its_prices_are_those_of_a_linear_programme(constraints):
    texts, forms = zip(*constraints, strict=True)
    best, multipliers = oracles.linear_programme(Q @ COSTS / N, forms)
    point = dr.optimize(EXACT, costs=COSTS, constraints=texts, **PLAIN)
    assert point.constraints_met
    assert best - 1e-9 <= point.value <= 1.01 * best
    shares = point.counts.sum(axis=0) / N
    divisors = {"precision": shares[1], "selective": 1 - shares[3]}
    expected = [m * divisors.get(text[:9], 1) for m, text in zip(multipliers, texts, strict=True)]
    np.testing.assert_allclose([point.prices[text] for text in texts], expected, 0.15, 0.03)


def test_metrics_that_are_ratios_or_the_worst_of_several_reach_their_optimum():
    tops = np.sort(Q.max(axis=1))[::-1]
    point = dr.optimize(EXACT, metric="selective_accuracy", constraints="coverage >= 0.6", **PLAIN)
    assert point.value == pytest.approx(tops[:900].mean(), abs=1e-3)
    point = dr.optimize(EXACT, metric="coverage", constraints="selective_accuracy >= 0.8", **PLAIN)
    assert point.value == pytest.approx(
        (tops.cumsum() >= 0.8 * np.arange(1, N + 1)).mean(), abs=2e-3
    )
    own = np.sort(Q[:, 1])[::-1].cumsum()
    best = (2 * own / (own[-1] + np.arange(1, N + 1))).max()
    assert dr.optimize(EXACT, metric="f1[1]", **PLAIN).value == pytest.approx(best, abs=1e-3)
    level = dr.optimize(EXACT, metric="min_recall", priors=[1, 2, 9], **PLAIN).value
    lead, _ = oracles.linear_programme(recall(0, 0)[1], [recall(k, level)[1] for k in (1, 2)])
    assert level <= -lead <= level + 0.01


def test_a_cost_can_be_limited_while_a_metric_is_sought():
    best, _ = oracles.linear_programme(-np.tile(ANSWER, (N, 1)) / N, [(Q @ COSTS - 0.3) / N])
    point = dr.optimize(EXACT, metric="coverage", costs=COSTS, constraints="cost <= 0.3", **PLAIN)
    assert (point.counts * COSTS).sum() / N <= 0.3
    assert point.value == pytest.approx(-best, abs=2e-3)
    assert dr.optimize(EXACT, **point.goal).value == point.value


def test_min_precision_leaves_out_a_class_that_is_never_predicted():
    scores = dr.Scores([0, 0, 1, 1, 2, 2], np.eye(3)[[0, 0, 1, 1, 1, 0]] + 0.1)
    point = dr.optimize(scores, metric="min_precision", rule="weights")
    assert (point.value, point.proven) == (pytest.approx(2 / 3), True)
    counts = dr.optimize(
        NOISY, metric="coverage", constraints="min_precision >= 0.9", **PLAIN
    ).counts
    assert (counts.diagonal() >= 0.9 * counts.sum(axis=0)[:3]).all()
    assert counts.trace() > 200


def test_actions_need_not_be_classes():
    costs = pd.DataFrame([[5, 0, 1], [0, 9, 1], [2, 2, 1]], columns=["block", "allow", "review"])
    point = dr.optimize(EXACT, actions=["allow", "review", "block"], costs=costs)
    expected = (Q @ costs).idxmin(axis=1)
    assert (point.predict(Q) == expected).mean() > 0.995
    assert point.counts.shape == point.rates.shape == (3, 3)
    assert point.actions == ["allow", "review", "block"]
    assert point.compare(EXACT, "bayes").value == pytest.approx(0, abs=1e-3)


def test_labels_keep_their_type_beside_an_abstention():
    point = dr.optimize(NOISY, costs=COSTS[:, :3], constraints="share[ask] <= 0.2", **PLAIN)
    lazy = point.predict(da.from_array(Q, 400)).compute()
    assert set(point.predict(Q).tolist()) == set(lazy.tolist()) == {0, 1, 2, "ask"}
    assert point.goal["costs"] == (COSTS * ANSWER).tolist()


def test_tied_scores_do_no_worse_than_one_threshold_on_the_top_score():
    truth, values = oracles.noisy_scores(120, 3, 4)
    values = values.round(1)
    goal = {"metric": "coverage", "constraints": "selective_accuracy >= 0.85", "abstain": "ask"}
    point, right = dr.optimize(dr.Scores(truth, values), **goal), values.argmax(axis=1) == truth
    tops = (values / values.sum(axis=1, keepdims=True)).max(axis=1)
    assert point.value >= max((tops >= t).mean() for t in tops if right[tops >= t].mean() >= 0.85)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"costs": COSTS[:, :3], "constraints": "recall[0] >= 0.9"}, "calibrated"),
        ({"metric": "accuracy"}, "calibrated"),
        ({"metric": "f1_macro", "abstain": "ask"}, "calibrated"),
        ({"costs": COSTS[:, :3], "rule": "risk", "calibration": "matrix"}, "risk"),
        ({"costs": COSTS, "abstain": "ask", "calibration": "temperature"}, "calibrated"),
        ({"metric": "min_precision", "rule": "weights"}, "weights"),
    ],
)
def test_a_point_keeps_its_kind_of_rule_and_its_prices(options, rule, tmp_path):
    point = dr.optimize(NOISY, effort=0.01, **options)
    assert point.rule == rule
    point.save(tmp_path / "point.json")
    again = dr.OperatingPoint.load(tmp_path / "point.json")
    assert (again.prices, again.goal, again.rule) == (point.prices, point.goal, point.rule)
    np.testing.assert_array_equal(again.evaluate(NOISY).counts, point.counts)


def test_an_infeasible_goal_names_the_nearest_limit_that_would_do():
    def tune(share):
        texts = ["selective_accuracy >= 0.9", f"share[ask] <= {share}"]
        return dr.optimize(EXACT, costs=COSTS, constraints=texts, **PLAIN)

    with pytest.raises(dr.InfeasibleError, match="would do") as raised:
        tune(0.1)
    share = float(re.search(r"'share\[ask\] <= ([\d.]+)'", str(raised.value))[1])
    tops = np.sort(Q.max(axis=1))[::-1]
    assert share == pytest.approx((tops.cumsum() < 0.9 * np.arange(1, N + 1)).mean(), abs=0.011)
    assert tune(share).constraints_met


def test_many_missed_constraints_take_a_few_lines():
    scores = dr.Scores(*oracles.noisy_scores(400, 12))
    floors = [f"recall[{k}] >= 0.9" for k in range(12)]
    with pytest.raises(dr.InfeasibleError) as raised:
        dr.optimize(scores, constraints=floors, rule="calibrated")
    assert len(str(raised.value).splitlines()) <= 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"abstain": "ask"}, "needs costs= or metric="),
        ({"abstain": 1, "metric": "coverage"}, "is a class"),
        ({"abstain": True, "metric": "coverage"}, "must name the action"),
        ({"actions": "abc", "metric": "coverage"}, "must be a list"),
        ({"actions": ["x", "x"], "metric": "coverage"}, "each once"),
        ({"costs": pd.DataFrame(COSTS, columns=[0, 1, 2, "ask"])}, "'ask', which is not a class"),
        ({"costs": pd.DataFrame(COSTS, columns=[0, 1, 2, "aks"]), "abstain": "ask"}, "'aks'"),
        ({"costs": COSTS, "actions": list("xyz")}, r"need the shape \(3, 3\)"),
        ({"costs": COSTS, "abstain": "ask", "constraints": "share[x] <= 1"}, "not an action"),
        ({"costs": COSTS, "actions": list("wxyz"), "constraints": "recall[0] > 0"}, "undefined"),
        ({"metric": "coverage", "actions": list("xy")}, "undefined"),
        ({"costs": COSTS[:, :3], "abstain": "ask"}, "'ask' is free and nothing limits it"),
        ({"metric": "selective_accuracy", "abstain": "ask"}, "'ask' is free"),
        ({"costs": COSTS[:, :3], "abstain": "ask", "constraints": "share[0] <= 0.5"}, "is free"),
        ({"costs": COSTS, "abstain": "ask", "rule": "weights"}, "the classes as its actions"),
        ({"constraints": "cost <= 1"}, "needs costs="),
        ({"costs": COSTS[:, :3], "metric": "accuracy"}, "not both"),
        ({"calibration": "matrx"}, "Did you mean 'matrix'"),
    ],
)
def test_bad_goals_are_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize(NOISY, **options)


def test_a_surface_sends_such_goals_to_optimize():
    surface = dr.roc_grid(NOISY, resolution=3)
    for goal in (
        {"abstain": "ask"},
        {"amount_costs": COSTS[:, :3]},
        {"constraints": "gap(accuracy) <= 0"},
    ):
        with pytest.raises(dr.InputError, match="optimize"):
            surface.best(**goal)


def test_a_free_abstention_is_fine_where_a_right_answer_gains():
    point = dr.optimize(NOISY, costs=COSTS[:, :3] - np.eye(3), **PLAIN)
    assert point.value < 0 < point.counts[:, 3].sum()


@pytest.mark.filterwarnings("ignore:the rule is counted")
@pytest.mark.parametrize("rule", ["calibrated", "weights"])
def test_a_rule_is_refitted_on_all_rows_however_they_are_sharded(rule, monkeypatch):
    random = np.random.default_rng(0)
    truth = (random.random(60_000) < 0.01).astype(int)
    logits = random.normal(3 * truth)
    monkeypatch.setattr("distroc.data.sampling.SAMPLE_ROWS", 1500)
    goal = {
        "metric": "recall[1]",
        "constraints": "precision[1] >= 0.8",
        "rule": rule,
        "effort": 0.02,
    }
    points = [
        dr.optimize(dr.Scores(*given, kind="logit"), **goal)
        for given in ((truth, logits), (da.from_array(truth, 7000), da.from_array(logits, 7000)))
    ]
    hits = truth[np.argsort(-logits)].cumsum()
    best = hits[hits >= 0.8 * np.arange(1, len(hits) + 1)].max()
    assert points[0].counts[1, 1] == best
    np.testing.assert_array_equal(points[0].counts, points[1].counts)


@pytest.mark.filterwarnings("ignore:the rule is counted")
def test_prices_on_a_sample_hold_exactly_on_all_rows(monkeypatch):
    truth, values = oracles.noisy_scores(30_000, 3)
    random = np.random.default_rng(0)
    beside = {
        "segment": random.choice(["a", "b"], 30_000, p=[0.97, 0.03]),
        "amount": random.exponential(size=30_000),
    }
    scores = dr.Scores(truth, values, **beside)
    constraints = ["share[ask] <= 0.1", "recall[1] >= 0.85 in each segment"]
    goal = {"costs": COSTS, "amount_costs": COSTS, "constraints": constraints, "use_segment": True}
    whole = dr.optimize(scores, **goal, **PLAIN)
    monkeypatch.setattr("distroc.data.sampling.SAMPLE_ROWS", 3000)
    point = dr.optimize(scores, **goal, **PLAIN)
    assert 2990 <= (point.predict(values, **beside) == "ask").sum() <= 3000
    assert point.constraints_met
    assert point.value == pytest.approx(whole.value, rel=0.02)


@pytest.mark.slow
def test_weights_balance_the_recalls_of_many_classes(data):
    truth, logits = (np.load(data / "scores/cifar100" / f"{n}.npy") for n in ("labels", "scores"))
    scores = dr.Scores(truth, logits, kind="logit")
    point = dr.optimize(scores, metric="min_recall", rule="weights", effort=0.1)
    assert point.value >= 0.53
