"""Format 1 of label thresholds, whose sample must never be rewritten."""

from pathlib import Path

import pandas as pd

import distroc as dr


def test_the_sample_opens_and_decides_as_it_did():
    rule = dr.LabelThresholds.load(Path(__file__).with_name("label-thresholds-1.json"))
    assert rule.labels == ["news", "sport", "météo"]
    assert rule.switched_off == ["sport"]
    assert rule.confidence == 0.95
    assert rule.goal["constraints"] == ["precision >= 0.9"]
    assert rule.tuning.value == 2.5  # half the rows miss sport, at a cost of 5
    scores = pd.DataFrame({"p_météo": [0.25, 0.24], "p_news": [0.49, 0.5], "p_sport": [1.0, 1.0]})
    assert rule.predict(scores).tolist() == [[False, False, True], [True, False, False]]
