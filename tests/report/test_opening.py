"""The report's first half page, and the baseline that it compares the rule with."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import distroc as dr
from distroc.goals.measures import MEASURES
from distroc.report import decision, wording
from tests import oracles
from tests.report.test_reports import COSTS, read, run

pytestmark = pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")

TRUTH, PROBA = oracles.noisy_scores(1200, 3)
LABELS = ["low", "Mid", "high"]
NAMES = np.take(LABELS, TRUTH)
OWN, NEW = slice(600), slice(600, None)
WEIGHTS = [1, 1.5, 3]
ACTION_COSTS = np.array([[0, 1, 5], [4, 1, 2], [9, 3, 0]])
ACTIONS = ["auto", "Watch", "treat"]


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decision, "_pictures", lambda *_: [])


def scores(rows, proba=PROBA, **more):
    return dr.Scores(NAMES[rows], proba[rows], labels=LABELS, **more)


def weighted(weights=WEIGHTS, rows=OWN, **goal):
    return dr.roc_points(scores(rows), [weights]).point(0, costs=COSTS, **goal)


def opening(point, **options):
    dr.write_report(point, "r.html", **options)
    return read().partition("The rule in detail")[0]


def cost_of(decisions, costs=COSTS, weights=None):
    return np.average(costs[TRUTH[NEW], decisions], weights=weights)


def write_scores(path, proba=PROBA):
    pd.DataFrame(proba[NEW], columns=LABELS).assign(y=NAMES[NEW]).to_csv(path, index=False)


def test_a_constraint_is_met_or_missed_only_with_its_whole_interval():
    found = (PROBA[NEW] * WEIGHTS).argmax(axis=1)[TRUTH[NEW] == 2] == 2
    low, high = binomtest(found.sum(), len(found)).proportion_ci()
    limits = np.round([low - 0.002, low + 0.002, high - 0.002, high + 0.002], 3)
    floors = [f"recall[high] >= {limit}" for limit in limits]
    ceilings = [f"recall[high] <= {limit}" for limit in limits]
    expected = ["met", "not shown", "not shown", "missed"]
    expected += expected[::-1]
    point = weighted(constraints=floors + ceilings)

    text = opening(point, held_out=scores(NEW))
    assert re.findall(r"(\w+|Not shown) The share of 'high' cases", text) == [
        status.capitalize() for status in expected
    ]
    assert "It misses 2 of the 8 limits. It is not shown to meet 4 of the 8 limits." in text
    assert f"between {100 * low:.3g}% and {100 * high:.3g}%" in text
    assert "recall" not in text

    point.save("p.json")
    write_scores("new.csv")
    evaluated = run("evaluate p.json new.csv --target y").stdout
    for shown in (read().partition("On earlier rows")[0], evaluated):
        assert re.findall(r"recall\[high\] .= \S+ +\S+ \(([a-z ]+)\)", shown) == expected
    printed = json.loads(run("evaluate p.json new.csv --target y --json").stdout)
    assert list(printed["constraint_status"].values()) == expected


@pytest.mark.parametrize("given", ["point", "path", "text", "action", "argmax", "bayes"])
def test_each_form_of_baseline_gets_its_own_result(given):
    today = weighted([1, 4, 1])
    today.save("today.json")
    todays = (PROBA[NEW] * [1, 4, 1]).argmax(axis=1)
    baseline, decisions = {
        "point": (today, todays),
        "path": (Path("today.json"), todays),
        "text": ("today.json", todays),
        "action": ("Mid", 1),
        "argmax": ("argmax", PROBA[NEW].argmax(axis=1)),
        "bayes": ("bayes", (PROBA[NEW] @ COSTS).argmin(axis=1)),
    }[given]
    before = cost_of(decisions)
    after = cost_of((PROBA[NEW] * WEIGHTS).argmax(axis=1))
    text = opening(weighted(), held_out=scores(NEW), baseline=baseline)
    assert f"from {before:.4g} to {after:.4g}, on 600 held-out rows" in text
    noun = "gain" if after < before else "loss"
    assert f"a {noun} of {abs(before - after):.4g}, or {abs(1 - after / before):.0%} of" in text
    assert ("Always 'Mid' true" in read()) == (given == "action")


def test_the_gain_allows_for_groups_and_weights():
    weights = np.random.default_rng(0).uniform(0.2, 3, 600)
    held_out = scores(NEW, sample_weight=weights)
    groups = PROBA[NEW, 2].argsort().argsort() // 10
    point = weighted(constraints="recall[high] >= 0.99")
    today = weighted([1, 4, 1])
    gain = point.compare(held_out, today, groups=groups, confidence=0.9)
    assert gain.low < point.compare(held_out, today, confidence=0.9).low
    text = opening(point, held_out=held_out, baseline=today, groups=groups, confidence=0.9)
    before = cost_of((PROBA[NEW] * [1, 4, 1]).argmax(axis=1), weights=weights)
    assert f"and {before:.4g} with the baseline" in text
    assert f"{gain.high:.4g} (a 90% interval)" in text
    assert f"{gain.low:.4g} and" in text or f"loss of {-gain.low:.4g} and" in text
    assert "The baseline misses the limit." in text


@pytest.mark.parametrize("abstains", [False, True])
def test_further_actions_are_compared_with_the_bayes_rule(abstains):
    costs = np.column_stack([COSTS, [0.4] * 3]) if abstains else ACTION_COSTS
    actions = {"abstain": "review"} if abstains else {"actions": ACTIONS}
    point = dr.optimize(scores(OWN), costs=costs, rule="calibrated", **actions)
    text = opening(point, held_out=scores(NEW))
    bayes = cost_of((PROBA[NEW] @ costs).argmin(axis=1), costs)
    assert "The baseline is the Bayes rule" in text
    assert f"and {bayes:.4g} with the baseline" in text
    if not abstains:
        text = opening(point, held_out=scores(NEW), baseline="auto")
        assert f"and {cost_of(0, costs):.4g} with the baseline" in text


def test_a_marker_is_compared_with_the_best_single_action():
    marker = TRUTH + 3 * PROBA[:, 0]
    point = dr.optimize(scores(OWN, marker, kind="marker"), costs=COSTS)
    text = opening(point, held_out=scores(NEW, marker, kind="marker"))
    costs = [cost_of(action) for action in range(3)]
    assert f"Compared with always choosing {LABELS[np.argmin(costs)]!r}" in text
    assert f"from {min(costs):.4g} to" in text
    assert f"'high' above {point.thresholds[1]:.7g}, else 'Mid' above" in text


def test_without_held_out_rows_the_gain_is_cross_validated_or_not_known():
    point = dr.optimize(scores(OWN), costs=COSTS, rule="calibrated", cv=3)
    gain = point.held_out.gains["argmax"]
    text = opening(point)
    assert "in 3-fold cross-validation" in text
    assert f"between {gain.low:.4g} and {gain.high:.4g}" in text
    assert f"{point.value:.4g}" not in text
    for text in (opening(point, baseline="low"), opening(weighted())):
        assert "gain on new rows is not known" in text
        assert "a gain of" not in text


def test_a_guarantee_is_a_sentence():
    goal = {"metric": "coverage", "constraints": "selective_accuracy >= 0.8", "abstain": "review"}
    point = dr.optimize(scores(OWN), confidence=0.9, **goal)
    promise = "with 90% confidence, that the share of right answers among the cases that the rule"
    assert promise in opening(point)
    bound = re.search(r"settles itself is at least ([\d.]+)%\. This holds", opening(point))[1]
    assert 0 <= 100 * point.guaranteed_value - float(bound) < 0.01
    assert "It is guaranteed to meet the limit." in opening(point)
    assert "do not rely on it" in opening(point, held_out=scores(NEW, np.roll(PROBA, 1, axis=0)))


def test_a_limit_for_each_segment_is_one_sentence_on_the_weakest():
    site = np.take(["north", "<i>south"], np.arange(600) % 2)
    limit = "recall[high] >= 0.5 in each segment"
    point = dr.optimize(scores(OWN, segment=site), costs=COSTS, constraints=limit)
    blind = PROBA.copy()
    blind[1::2] = [0.98, 0.01, 0.01]
    text = opening(point, held_out=scores(NEW, blind, segment=site))
    assert text.count("must be at least 50%") == 1
    assert "That is met in 1 of 2 segments. The weakest is '<i>south', where it is 0%" in text


def test_the_command_takes_a_baseline_on_another_models_scores():
    old = np.roll(PROBA, 1, axis=1)
    write_scores("new.csv")
    write_scores("old.csv", old)
    weighted().save("p.json")
    weighted([1, 4, 1], slice(300)).save("today.json")
    line = "report p.json --held-out new.csv --target y --baseline today.json"
    assert "--baseline-scores" in run(f"{line} --out r.html", 2).stderr
    told = run(f"{line} --baseline-scores old.csv --out r.html").stdout
    assert "Compared with the rule in use today" in told
    assert f"from {cost_of((old[NEW] * [1, 4, 1]).argmax(axis=1)):.4g} to" in told
    assert "over an input" in run(f"{line} --out today.json --overwrite", 2).stderr


def test_a_baseline_that_does_not_fit_is_refused():
    other_classes = dr.roc_points(dr.Scores(TRUTH, PROBA), [WEIGHTS]).point(0)
    logits = dr.roc_points(scores(OWN, np.log(PROBA), kind="logit"), offsets=[WEIGHTS]).point(0)
    actions = dr.optimize(scores(OWN), costs=ACTION_COSTS, actions=ACTIONS, rule="calibrated")
    for baseline, message in [
        (other_classes, "for the classes 0, 1"),
        (logits, "for logit scores"),
        (actions, "can choose 'auto'"),
        ("hihg", "'hihg' is none of these"),
        (PROBA, "ndarray is none of these"),
    ]:
        with pytest.raises(dr.InputError, match=message):
            opening(weighted(), baseline=baseline)
    with pytest.raises(dr.InputError, match="argmax needs every class"):
        opening(actions, baseline="argmax")
    with pytest.raises(dr.InputError, match="needs the rule that decides on them"):
        opening(weighted(), held_out=scores(NEW), baseline_scores=scores(NEW))
    assert not Path("r.html").exists()


def test_every_measure_has_plain_words():
    assert set(MEASURES) <= set(wording._MEASURES)
