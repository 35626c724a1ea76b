"""Each guarantee is judged on the whole population from which its rows were drawn."""

import numpy as np
import pytest
from scipy.stats import binom

import distroc as dr
from distroc.data.kinds import LOGIT
from distroc.data.rows import Rows
from distroc.tuning.order_statistics import safe_offsets
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(40_000, 3, 1, separation=2)
SITES = np.where(np.random.default_rng(0).random(40_000) < 0.3, "x", "y")
EVERYONE = dr.Scores(TRUTH, SCORES, segment=SITES)
COSTS = np.array([[0, 1, 2], [6, 0, 1], [1, 9, 0]])
ASK = {"abstain": "ask", "metric": "coverage"}
GOALS = {
    "selective accuracy": ASK | {"constraints": "selective_accuracy >= 0.93"},
    "precision": {"metric": "recall[0]", "constraints": "precision[0] >= 0.9"},
    "precision by weights": {
        "metric": "recall[0]",
        "constraints": "precision[0] >= 0.9",
        "rule": "weights",
    },
    "error rate": ASK | {"constraints": "error_rate <= 0.05"},
    "capacity": ASK | {"constraints": ["share[ask] <= 0.45", "selective_accuracy >= 0.91"]},
    "promise": ASK | {"metric": "selective_accuracy", "constraints": "share[ask] <= 0.2"},
    "no constraint": {"metric": "accuracy"},
    "share": {"abstain": "ask", "costs": COSTS, "constraints": "share[ask] <= 0.2"},
    "specificity and rate": {
        "costs": COSTS,
        "constraints": ["specificity[1] >= 0.95", "rate[2, 0] <= 0.1"],
    },
    "accuracy": {
        "costs": 20 * np.eye(3)[[2]].T * (1 - np.eye(3)) + COSTS,
        "constraints": "accuracy >= 0.8",
    },
    "two floors": {"costs": COSTS, "constraints": ["recall[0] >= 0.85", "recall[1] >= 0.85"]},
    "segments": {
        "costs": COSTS,
        "constraints": "recall[0] >= 0.85 in each segment",
        "use_segment": True,
    },
}


def trials(name, n_trials, n_rows=900):
    """Whether the constraints and the value's bound truly hold, for each draw that gave a rule."""
    random, goal = np.random.default_rng(0), {"rule": "calibrated"} | GOALS[name]
    for _ in range(n_trials):
        rows = random.integers(len(TRUTH), size=n_rows)
        scores = dr.Scores(
            TRUTH[rows], SCORES[rows], segment=SITES[rows] if name == "segments" else None
        )
        try:
            point = dr.optimize(scores, confidence=0.8, effort=0.01, **goal)
        except dr.InfeasibleError:
            continue
        judged = point.evaluate(EVERYONE)
        bound = point.guaranteed_value
        yield judged.constraints_met and (bound is None or judged.value >= bound)


@pytest.mark.parametrize("name", GOALS)
def test_a_guarantee_is_found(name):
    assert any(trials(name, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", GOALS)
def test_a_guarantee_is_missed_no_more_often_than_stated(name):
    n_trials = 30 if name in ("capacity", "promise") else 100  # these take longer to tune
    held = list(trials(name, n_trials))
    print(f"{len(held)} rules, of which {held.count(False)} miss")
    assert len(held) >= 0.8 * n_trials
    assert held.count(False) <= binom.ppf(0.95, n_trials, 0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the rule is counted")
@pytest.mark.parametrize("name", ["precision", "segments", "two floors"])
def test_a_guarantee_holds_where_only_a_sample_tunes(name, monkeypatch):
    monkeypatch.setattr("distroc.data.sampling.SAMPLE_ROWS", 450)
    held = list(trials(name, 60, 6000))
    assert len(held) >= 48
    assert held.count(False) <= binom.ppf(0.95, 60, 0.2)


def test_order_statistics_keep_each_floor_as_often_as_stated():
    random, logs, floors = np.random.default_rng(0), np.log(SCORES), {0: 0.8, 2: 0.75}
    recalls = []
    for _ in range(300):
        rows = random.integers(len(TRUTH), size=400)
        offsets = safe_offsets(LOGIT, Rows(TRUTH[rows], logs[rows], None), floors, 0.2)
        chosen = (logs + offsets).argmax(axis=1)
        recalls.append([(chosen[k == TRUTH] == k).mean() for k in floors])
    assert np.less(recalls, list(floors.values())).mean(axis=0).max() <= 0.2
    assert np.min(recalls, axis=1).mean() < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (GOALS["precision"] | {"priors": [1, 1, 1]}, "at other priors="),
        (GOALS["precision"] | {"groups": np.arange(600)}, "independent rows"),
        (ASK | {"constraints": "selective_accuracy >= 1"}, "no number of rows"),
        (ASK | {"constraints": "selective_accuracy >= 0.999"}, "at least 3,015 rows"),
        (ASK | {"constraints": "min_precision >= 0.9"}, "cannot guarantee 'min_precision"),
        ({"constraints": ["recall[0] >= 0.7", "f1[1] >= 0.5"]}, r"cannot guarantee 'f1\[1\]"),
        ({"constraints": ["recall[0] >= 0.7", "accuracy >= 0.4"], "priors": [1, 2, 3]}, "priors"),
    ],
)
def test_a_guarantee_that_cannot_be_valid_is_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize(dr.Scores(TRUTH[:600], SCORES[:600]), confidence=0.95, **options)


def test_a_gap_cannot_be_guaranteed():
    constraints = ["recall[0] >= 0.7", "gap(recall[0]) <= 0.2"]
    with pytest.raises(dr.InputError, match="cannot guarantee 'gap"):
        dr.optimize(EVERYONE, constraints=constraints, confidence=0.95)


def test_a_precision_out_of_reach_is_refused_beside_a_recall_that_is_not():
    scores = dr.Scores(TRUTH[:600], SCORES[:600])
    constraints = ["recall[0] >= 0.8", "precision[0] >= 0.97"]
    with pytest.raises(dr.InfeasibleError, match="no point was found that guarantees"):
        dr.optimize(scores, constraints=constraints, confidence=0.95)


@pytest.mark.parametrize("goal", [{"metric": "coverage"}, {"costs": COSTS}])
@pytest.mark.parametrize("step", [1, -1])
def test_the_error_names_the_constraint_that_is_out_of_reach(goal, step):
    scores = dr.Scores(TRUTH[:3000], SCORES[:3000])
    constraints = ["share[ask] <= 0.15", "selective_accuracy >= 0.99"][::step]
    with pytest.raises(dr.InfeasibleError, match=r"guarantees 'selective_accuracy >= 0.99'"):
        dr.optimize(scores, abstain="ask", constraints=constraints, confidence=0.95, **goal)


@pytest.mark.filterwarnings("ignore:the rule is counted")
@pytest.mark.parametrize(
    ("weight_type", "remedy"), [("frequency", "a row of its own"), ("sampling", "a random sample")]
)
def test_weights_are_refused_where_only_a_sample_could_tune(weight_type, remedy, monkeypatch):
    monkeypatch.setattr("distroc.data.sampling.SAMPLE_ROWS", 450)
    weights = 1 + np.arange(600) % 3
    scores = dr.Scores(TRUTH[:600], SCORES[:600], sample_weight=weights, weight_type=weight_type)
    with pytest.raises(dr.LimitError, match=remedy):
        dr.optimize(scores, constraints="recall[0] >= 0.8", confidence=0.95)


def test_the_order_and_the_repeats_of_rows_do_not_change_a_guaranteed_rule():
    times = 1 + np.arange(600) % 2
    repeated = np.random.default_rng(0).permutation(np.arange(600).repeat(times))
    goal = {"costs": COSTS, "constraints": "recall[0] >= 0.85", "confidence": 0.9}
    weighted = dr.Scores(TRUTH[:600], SCORES[:600], sample_weight=times, weight_type="frequency")
    first = dr.optimize(weighted, **goal)
    second = dr.optimize(dr.Scores(TRUTH[repeated], SCORES[repeated]), **goal)
    np.testing.assert_array_equal(first.predict(SCORES), second.predict(SCORES))


def test_held_out_results_are_those_of_guaranteed_rules():
    scores = dr.Scores(TRUTH[:1500], SCORES[:1500], sample_weight=np.ones(1500))
    goal = {"costs": COSTS, "constraints": "recall[0] >= 0.9", "cv": 3}
    plain = dr.optimize(scores, **goal).held_out
    guaranteed = dr.optimize(scores, confidence=0.99, **goal).held_out
    assert list(guaranteed.values) == ["argmax", "bayes", "calibrated"]
    assert guaranteed.measures["recall[0] >= 0.9"] > 0.93 > plain.measures["recall[0] >= 0.9"]
    assert guaranteed.values["calibrated"] > plain.values["calibrated"]
