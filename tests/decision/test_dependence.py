"""A point's intervals and comparisons on rows that come in groups."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app

GROUPS = np.arange(60).repeat(10)


def patients(random, n_classes, **further):
    truth = random.integers(n_classes, size=60)[GROUPS]
    noise = random.normal(size=(60, n_classes))[GROUPS] + random.normal(size=(600, n_classes))
    logits = noise / np.sqrt(2) + 1.2 * np.eye(n_classes)[truth]
    return dr.Scores(truth, logits, kind="logit", labels=range(n_classes), **further), truth, logits


def point_at(offsets, **goal):
    scores = patients(np.random.default_rng(0), len(offsets))[0]
    return dr.roc_grid(scores, axes=[[np.exp(own)] for own in offsets[1:]]).point(0, **goal)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_intervals_cover_and_the_comparison_holds_its_level(n_classes, monkeypatch):
    monkeypatch.setattr("distroc.decision.intervals.N_GROUPS", 20)  # fewer draws, for speed
    monkeypatch.setattr("distroc.decision.intervals.N_DRAWS", 2000)
    random, costs = np.random.default_rng(1), 1 - np.eye(n_classes)
    point = point_at([0] * n_classes, costs=costs)
    one, other = (point_at(0.6 * (np.eye(n_classes)[k] - (k == 0)), costs=costs) for k in (0, 1))
    grid = np.linspace(-8, 8, 4001)
    recall = np.sum(norm.pdf(grid) * norm.cdf(grid + 1.2) ** (n_classes - 1)) * 0.004
    covered, naive, pvalues = [], [], []
    for _ in range(400):
        scores = patients(random, n_classes)[0]
        found = point.intervals(scores=scores, groups=GROUPS).loc[
            ["cost", "recall[1]", "precision[0]"]
        ]
        truth = np.array([1 - recall, recall, recall])
        covered.append((found.low <= truth) & (truth <= found.high))
        pvalues.append(one.compare(scores, other, baseline_scores=scores, groups=GROUPS).pvalue)
        naive.append(one.compare(scores, other, baseline_scores=scores).pvalue)
    assert (abs(np.mean(covered, axis=0) - 0.95) <= 0.03).all()
    assert 0.01 <= np.mean(np.less(pvalues, 0.05)) <= 0.06 < np.mean(np.less(naive, 0.05))


def test_copies_of_rows_in_one_group_tell_no_more_than_the_rows():
    random = np.random.default_rng(0)
    further = {"segment": random.integers(2, size=600), "amount": random.exponential(size=600)}
    scores, truth, logits = patients(random, 3, **further)
    goal = {"amount_costs": 1 - np.eye(3), "priors": [0.2, 0.3, 0.5], "rule": "calibrated"}
    point = dr.optimize(scores, constraints="gap(recall[0]) <= 0.9", **goal)
    rows = np.arange(600).repeat(5)
    further = {name: own[rows] for name, own in further.items()}
    copies = dr.Scores(truth[rows], logits[rows], kind="logit", **further)
    expected = point.intervals(scores=scores)
    pd.testing.assert_frame_equal(point.intervals(scores=copies, groups=rows), expected, atol=6e-3)
    assert point.compare(copies, groups=rows).low == pytest.approx(
        point.compare(scores).low, abs=6e-3
    )


def test_without_errors_each_group_counts_as_one_row():
    scores = dr.Scores(GROUPS % 2, GROUPS % 2 * 0.8 + 0.1)
    found = dr.roc_grid(scores).best().intervals(scores=scores, groups=GROUPS)
    assert found.loc["recall[1]", "low"] == pytest.approx(binomtest(30, 30).proportion_ci().low)


def test_groups_need_their_rows():
    scores, point = patients(np.random.default_rng(0), 2)[0], point_at([0, 0])
    with pytest.raises(dr.InputError, match="scores="):
        point.intervals(groups=GROUPS)
    with pytest.raises(dr.InputError, match="599 rows"):
        point.compare(scores, groups=GROUPS[1:])
    with pytest.raises(dr.InputError, match="one group"):
        point.intervals(scores=scores, groups=GROUPS * 0)


def test_evaluate_takes_a_column_of_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (scores, truth, logits), point = patients(np.random.default_rng(0), 2), point_at([0, 0.5])
    pd.DataFrame(logits).assign(y=truth, patient=GROUPS).to_csv("s.csv", index=False)
    point.save("p.json")
    flags = ["evaluate", "p.json", "s.csv", "--target", "y", "--group", "patient", "--json"]
    found = json.loads(CliRunner().invoke(app, flags).stdout)
    assert found["gain"]["low"] == pytest.approx(point.compare(scores, groups=GROUPS).low)


def test_a_surfaces_intervals_are_clopper_and_pearsons(no_compute):
    surface = dr.roc_grid(patients(np.random.default_rng(0), 3)[0], resolution=3)
    with no_compute():
        found = surface.intervals(0.9)
    counts, low, high = (
        own.values.reshape(3, -1) for own in (surface.counts, found.low, found.high)
    )
    for true, at in np.ndindex(counts.shape):
        total = counts[true].sum() // 9
        expected = binomtest(counts[true, at], total).proportion_ci(0.9)
        assert (low[true, at], high[true, at]) == pytest.approx(tuple(expected), abs=1e-9)
