"""Each guarantee is judged on the whole population from which its rows were drawn."""

import numpy as np
import pytest
from scipy.stats import binom

import distroc as dr
from distroc.data.kinds import LOGIT
from distroc.data.rows import Rows
from distroc.tuning.tolerance import safe_offsets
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
    """Whether the constraints truly hold, for each draw that gave a rule."""
    random, goal = np.random.default_rng(0), {"rule": "calibrated"} | GOALS[name]
    for _ in range(n_trials):
        rows = random.integers(len(TRUTH), size=n_rows)
        scores = dr.Scores(
            TRUTH[rows], SCORES[rows], segment=SITES[rows] if name == "segments" else None
        )
        try:
            point = dr.optimize(
                scores, confidence=0.8, calibration="temperature", effort=0.01, **goal
            )
        except dr.InfeasibleError:
            continue
        yield point.evaluate(EVERYONE).constraints_met


@pytest.mark.parametrize("name", GOALS)
def test_a_guarantee_is_found(name):
    assert any(trials(name, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", GOALS)
def test_a_guarantee_is_missed_no_more_often_than_stated(name):
    held = list(trials(name, 100))
    print(f"{len(held)} rules, of which {held.count(False)} miss")
    assert len(held) >= 80
    assert held.count(False) <= binom.ppf(0.95, 100, 0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the rule is settled")
@pytest.mark.parametrize("name", ["precision", "segments"])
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
        (ASK | {"constraints": "selective_accuracy >= 0.999"}, "at least 3,994 rows"),
        (ASK | {"constraints": "min_precision >= 0.9"}, "there is none"),
    ],
)
def test_a_guarantee_that_cannot_be_valid_is_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize(dr.Scores(TRUTH[:600], SCORES[:600]), confidence=0.95, **options)


def test_what_the_release_only_warned_of_still_gives_a_rule():
    constraints = ["recall[0] >= 0.7", "precision[0] >= 0.4"]
    scores = dr.Scores(TRUTH[:600], SCORES[:600])
    with pytest.warns(dr.DistrocWarning, match="does not cover 'precision"):
        point = dr.optimize(
            scores, constraints=constraints, priors=[1, 1, 1], confidence=0.9, effort=0.01
        )
    assert point.rule == "weights"


def test_a_call_of_the_release_keeps_its_guarantee_where_more_is_out_of_reach():
    scores, accuracy = (
        dr.Scores(TRUTH[:600], SCORES[:600]),
        (SCORES.argmax(axis=1) == TRUTH)[:600].mean(),
    )
    constraints = ["recall[0] >= 0.7", f"accuracy >= {accuracy - 0.025:.3f}"]
    with pytest.warns(dr.DistrocWarning, match="does not cover 'accuracy"):
        point = dr.optimize(scores, costs=1 - np.eye(3), constraints=constraints, confidence=0.95)
    assert point.constraints_met
