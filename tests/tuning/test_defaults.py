"""What someone gets who gives `optimize` a goal, and nothing else."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import distroc as dr
from tests import oracles

TRUTH, VALUES = oracles.noisy_scores(300, 3)
NEW = oracles.noisy_scores(3000, 3, 1)[1]
COSTS = np.array([[0, 1, 2], [6, 0, 1], [1, 9, 0]])
GOALS = [
    {"costs": COSTS},
    {"metric": "f1_macro"},
    {"costs": COSTS, "constraints": "recall[0] >= 0.9"},
    {"costs": COSTS, "abstain": "ask", "constraints": "share[ask] <= 0.2"},
]


def published(data, name):
    truth = np.load(data / "scores" / name / "labels.npy").astype(int)
    return truth, np.load(data / "scores" / name / "scores.npy").astype(float)


@pytest.mark.parametrize("goal", GOALS)
def test_the_order_of_rows_and_unused_columns_do_not_change_the_rule(goal):
    random = np.random.default_rng(0)
    order = random.permutation(300)
    unused = {"segment": random.choice(["x", "y"], 300), "amount": random.random(300)}
    point = dr.optimize(dr.Scores(TRUTH, VALUES), **goal)
    other = dr.optimize(dr.Scores(TRUTH[order], VALUES[order], **unused), **goal)
    assert point.rule == other.rule == "calibrated"
    np.testing.assert_array_equal(other.predict(NEW), point.predict(NEW))
    assert other.by_segment()["rows"].sum() == 300


@pytest.mark.parametrize("kind", ["probability", "logit", "distance"])
@pytest.mark.parametrize(
    "goal",
    [{"costs": [[0, 1], [3, 0]]}, {"metric": "mcc"}, {"constraints": "precision[1] >= 0.8"}],
)
def test_a_rule_for_two_classes_is_one_threshold(kind, goal):
    def as_scores(log_odds):
        columns = np.column_stack([np.zeros_like(log_odds), log_odds])
        return {"probability": expit(log_odds), "logit": log_odds, "distance": -columns}[kind]

    random = np.random.default_rng(0)
    log_odds = random.normal(scale=3, size=1500)
    # The true chance falls again at the lowest scores, which a free matrix would follow.
    truth = random.random(1500) < expit(np.where(log_odds < -4, -4 - log_odds, log_odds))
    scores = dr.Scores(truth.astype(int), as_scores(log_odds), kind=kind)
    point = dr.optimize(scores, calibration="matrix", **goal)
    probes = np.linspace(-30, 30, 6001)
    on_scale = expit(probes) if kind == "probability" else probes
    assert point.rule == "calibrated"
    np.testing.assert_array_equal(point.predict(as_scores(probes)), on_scale > point.thresholds[0])
    by_weights = np.log(point.weights[1] / point.weights[0]) + probes > 0
    np.testing.assert_array_equal(point.predict(as_scores(probes)), by_weights)


def test_a_calibrated_rule_for_more_classes_has_no_weights():
    point = dr.optimize(dr.Scores(TRUTH, VALUES), metric="f1_macro")
    for name in ("weights", "offsets", "thresholds"):
        with pytest.raises(dr.InputError, match="rule='weights'"):
            getattr(point, name)


@pytest.mark.filterwarnings("ignore:.* leaves out 2")
@pytest.mark.parametrize("goal", [{"costs": COSTS}, {}, {"metric": "f1_macro"}])
@pytest.mark.parametrize("third", [1e-3, None])
def test_a_class_without_rows_keeps_the_say_of_its_scores(goal, third):
    values = VALUES[TRUTH < 2].copy()
    values[:, 2] = third or values[:, 2]
    scores = dr.Scores(TRUTH[TRUTH < 2], values / values.sum(axis=1)[:, None], labels=[0, 1, 2])
    point = dr.optimize(scores, **goal)
    assert point.predict(0.001 + 0.997 * np.eye(3)).tolist() == [0, 1, 2]
    assert point.counts[:, 2].sum() < 0.15 * len(values)


@pytest.mark.parametrize(
    "goal",
    [
        {"metric": "specificity[8]"},
        {"costs": np.outer(np.arange(9) != 8, np.arange(9) == 8)},
    ],
)
def test_what_the_goal_leaves_free_stays_accurate(goal, data):
    truth, logits = published(data, "pathmnist")
    known = dr.Scores(truth[::4], logits[::4], kind="logit")
    point = dr.optimize(known, constraints="recall[8] >= 0.97", **goal)
    decisions = point.predict(logits[1::2])
    assert (decisions == truth[1::2]).mean() >= (logits.argmax(axis=1) == truth)[1::2].mean()


@pytest.mark.parametrize("n_rows", [150, 400])
def test_with_few_errors_reviews_cost_no_more_than_those_of_the_least_confident(n_rows, data):
    truth, logits = published(data, "cifar10")
    tops = softmax(logits, axis=1).max(axis=1)
    totals = np.zeros(2)
    for seed in range(4):
        random = np.random.default_rng(seed)
        known, new = np.split(random.permutation(len(truth)), [n_rows])
        costs = 30 ** random.random((10, 10)) * (1 - np.eye(10))
        goal = {"costs": costs, "abstain": "ask", "constraints": "share[ask] <= 0.2"}
        point = dr.optimize(dr.Scores(truth[known], logits[known], kind="logit"), **goal)
        is_sure = tops[new] >= np.quantile(tops[known], 0.2)
        totals[0] += point.evaluate(dr.Scores(truth[new], logits[new], kind="logit")).value
        totals[1] += (costs[truth[new], logits[new].argmax(axis=1)] * is_sure).mean()
    assert totals[0] <= 1.05 * totals[1]


def macro_f2(counts):
    hits = counts.diagonal(axis1=1, axis2=2)
    return (5 * hits / (4 * counts.sum(axis=2) + counts.sum(axis=1))).mean(axis=1)


@pytest.mark.parametrize("metric", ["f1_macro", "mcc", "kappa", "gmean", macro_f2])
def test_a_smooth_metric_reaches_the_best_weights_value_on_exact_probabilities(metric):
    truth, values, weights = oracles.exact_scores(400, 3)
    weights = 1000 * weights * np.array([1, 0.3, 0.1])[truth]
    values = values * [1, 0.3, 0.1]
    scores = dr.Scores(
        truth, values, sample_weight=weights, weight_type="frequency", labels=[0, 1, 2]
    )
    point = dr.optimize(scores, metric=metric)
    assert point.rule == "calibrated"
    best = dr.roc_grid(scores, resolution=201, log10_range=(-2, 2)).best(metric=metric)
    assert point.value >= best.value - 1e-3


def test_a_function_that_is_not_smooth_gets_weights():
    def accuracy_or_nothing(counts):
        recall = counts[:, 0, 0] / counts[:, 0].sum(axis=1)
        return np.where(recall >= 0.97, counts.trace(axis1=1, axis2=2) / 300, 0)

    point = dr.optimize(dr.Scores(TRUTH, VALUES), metric=accuracy_or_nothing, effort=0.05)
    assert point.rule == "weights"
    assert point.rates[0, 0] >= 0.97


def test_a_limit_on_a_smooth_measure_is_priced_too():
    scores = dr.Scores(TRUTH, VALUES)
    costs = COSTS * [[1], [10], [1]]
    limit = round(dr.optimize(scores, metric="mcc").value - 0.05, 2)
    point = dr.optimize(scores, costs=costs, constraints=f"mcc >= {limit}")
    assert point.rule == "calibrated"
    assert point.constraints_met
    assert point.prices[f"mcc >= {limit}"] > 0


@pytest.mark.parametrize(
    ("values", "negatives", "positives", "cost_of_miss"),
    [
        ([0.1, 0.2, 0.3], [7984, 1470, 200], [16, 30, 300], 20),
        ([0.01, 0.02, 0.99], [7992, 1425, 50], [8, 75, 450], 100),
        ([0.0, 1.0], [760, 60], [40, 140], 100),
        ([0.0, 1.0], [19, 2], [2, 7], 100),
    ],
)
def test_scores_with_few_values_get_the_cheapest_action_for_each(
    values, negatives, positives, cost_of_miss
):
    scores = np.repeat(values * 2, negatives + positives)
    truth = np.repeat([0, 1], [sum(negatives), sum(positives)])
    point = dr.optimize(dr.Scores(truth, scores), costs=[[0, 1], [cost_of_miss, 0]])
    least = np.minimum(negatives, cost_of_miss * np.array(positives)).sum() / len(truth)
    assert point.value == pytest.approx(least)


def imbalanced(seed):
    random = np.random.default_rng(seed)
    priors = np.array([0.7, 0.2, 0.1])
    truth = random.choice(3, 3000, p=priors)
    logits = 1.5 * random.normal(1.5 * np.eye(3)[truth]) + np.log(priors)
    return dr.Scores(truth, logits, kind="logit")


@pytest.mark.parametrize("seed", range(4))
def test_a_looser_floor_gives_no_lower_precision(seed):
    loose, strict = (
        dr.optimize(imbalanced(seed), metric="precision[2]", constraints=f"recall[2] >= {floor}")
        for floor in (0.1, 0.4)
    )
    assert loose.value >= strict.value


def test_a_function_for_the_least_recall_does_as_well_as_the_named_measure():
    def least_recall(counts):
        return (counts.diagonal(axis1=1, axis2=2) / counts.sum(axis=2)).min(axis=1)

    named = dr.optimize(imbalanced(0), metric="min_recall")
    assert dr.optimize(imbalanced(0), metric=least_recall, effort=0.05).value >= named.value - 0.02


def test_a_curve_meets_each_limit_that_optimize_meets():
    goal = {"metric": "recall[2]"}
    curve = dr.tradeoff_curve(imbalanced(0), "precision[2]", limits=[0.95, 1], cv=None, **goal)
    assert (curve["measure"] >= curve.index).all()
