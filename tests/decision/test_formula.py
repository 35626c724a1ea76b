"""The manual's formula for shipping a rule, against `predict`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.ensemble import AdaBoostClassifier

import distroc as dr


@pytest.fixture(scope="module")
def decide():
    page = (Path(__file__).parents[2] / "docs/reference/formats.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"(import json\n.*?)\npoint = ", page, re.DOTALL)[1], names)
    return names["decide"]


def awkward_scores(random, kind, n_classes, scale, level, dtype):
    logs = level + scale * random.normal(size=(200, n_classes))
    logs[:20] = logs[:20].round()
    for mask in (-1e9, -1e30, -np.inf):
        logs[random.random(logs.shape) < 0.05] = mask
    logs[0] = -np.inf
    if kind == "probability":
        return np.exp(logs.clip(max=80)).astype(dtype)
    logs[random.random(logs.shape) < 0.01] = np.inf
    return {"logit": logs, "distance": -logs, "marker": logs[:, 0]}[kind].astype(dtype)


@settings(max_examples=300)
@given(
    kind=st.sampled_from(["probability", "logit", "distance", "marker"]),
    is_risk=st.booleans(),
    n=st.integers(2, 6),
    scale=st.sampled_from([1e-6, 1e-2, 1, 50, 1e6]),
    level=st.sampled_from([0, -120, 80, -700, 1e4]),
    sharpness=st.sampled_from([1e-6, 1, 698, 1e6]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**32),
)
def test_it_decides_as_predict_does(
    decide, tmp_path, kind, is_risk, n, scale, level, sharpness, dtype, seed
):
    random = np.random.default_rng(seed)
    offsets = random.normal(size=n)
    if kind == "marker":
        rule = {"rule": "thresholds", "thresholds": (level + np.sort(offsets[1:]).round()).tolist()}
    elif is_risk:
        risk = {"costs": random.random((n, n)).tolist(), "sharpness": sharpness}
        risk["shifts"] = (5 * random.normal(size=n)).tolist()
        rule = {"rule": "risk", "offsets": (offsets / 10).tolist(), "risk": risk}
    elif kind == "probability":
        rule = {"rule": "weights", "weights": np.exp(offsets).tolist()}
    else:
        rule = {"rule": "weights", "offsets": (scale * offsets).tolist()}
    document = {"distroc_format": 1, "content": "operating_point", "kind": kind, "goal": {}}
    document |= {"labels": list("abcdef"[:n]), "value": 0, "counts": [[1] * n] * n, "argmax": None}
    path = tmp_path / "point.json"
    path.write_text(json.dumps(document | rule))
    scores = awkward_scores(random, kind, n, scale, level, dtype)
    expected = dr.OperatingPoint.load(path).predict(scores, kind=kind)
    dr.OperatingPoint.load(path).save(path)
    assert decide(json.loads(path.read_text()), scores).tolist() == expected.tolist()


@pytest.mark.parametrize("calibration", ["temperature", "matrix"])
def test_it_holds_for_the_flat_probabilities_of_adaboost(decide, tmp_path, calibration):
    X, y = load_digits(return_X_y=True)
    scores = AdaBoostClassifier(n_estimators=30).fit(X[::2], y[::2]).predict_proba(X[1::2])
    point = dr.optimize(dr.Scores(y[1::2], scores), costs=1 - np.eye(10), calibration=calibration)
    point.save(tmp_path / "point.json")
    document = json.loads((tmp_path / "point.json").read_text())
    assert document["stages"][1]["sharpness"] > 300
    np.testing.assert_array_equal(decide(document, scores), point.predict(scores))
