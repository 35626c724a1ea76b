"""What a goal means under `defaults_version = 1`. Release 0.2.0 gave the expected settings."""

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.study.migration import _best_family, keywords_of_version_1

COSTS = {"costs": [[0, 1], [4, 0]]}
ACCURACY = {"metric": "accuracy"}
FLOOR = {"constraints": ["recall[1] >= 0.6"]}
CALIBRATIONS = [
    (COSTS, "calibrated", "temperature"),
    (COSTS | FLOOR, "risk", "temperature"),
    (COSTS | FLOOR | {"confidence": 0.9}, "risk", "temperature"),
    (COSTS | FLOOR, "calibrated", "auto"),
    (COSTS | {"calibration": "matrix"}, "risk", "matrix"),
    (COSTS | {"constraints": ["share[1] <= 0.6"], "confidence": 0.9}, "risk", "auto"),
    (COSTS | {"constraints": ["min_precision >= 0.6"]}, "risk", "auto"),
    (COSTS | {"constraints": ["coverage >= 0.6"]}, "risk", "auto"),
    ({"costs": [[0, 1, 0.2], [4, 0, 0.2]], "abstain": "ask"}, "auto", "auto"),
    (ACCURACY, "calibrated", "auto"),
    (ACCURACY | COSTS | {"constraints": ["cost <= 1"]}, "auto", "auto"),
]


@pytest.fixture(scope="module")
def scores():
    truth = np.arange(40) % 2
    return dr.Scores(truth, np.random.default_rng(0).uniform(0, 0.7, 40) + 0.3 * truth)


@pytest.mark.parametrize(("goal", "rule", "calibration"), CALIBRATIONS)
def test_the_default_calibration(scores, goal, rule, calibration):
    keywords = keywords_of_version_1(scores, goal, rule, None, 0)
    assert keywords.get("calibration", "auto") == calibration


@pytest.mark.parametrize(
    "goal", [ACCURACY, ACCURACY | FLOOR, ACCURACY | FLOOR | {"confidence": 0.9}]
)
def test_auto_is_weights_for_a_metric(scores, goal):
    assert keywords_of_version_1(scores, goal, "auto", None, 0)["rule"] == "weights"


@pytest.mark.parametrize(
    ("gains", "n_met", "family"),
    [
        ([0.1, 0.2, 0.3], 3, "risk"),
        ([-0.2, 0.1, 0.4], 3, "calibrated"),
        ([0.1, 0.2, 0.3], 2, "calibrated"),
    ],
)
def test_a_search_must_beat_calibration_by_a_standard_error(gains, n_met, family):
    losses = pd.DataFrame({"calibrated": 1.0, "risk": 1 - np.array(gains)})
    assert _best_family(losses, pd.Series({"calibrated": 3, "risk": n_met})) == family
