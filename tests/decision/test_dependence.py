"""A point's intervals and comparisons on rows that come in groups."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import beta, binomtest, norm, t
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
    return dr.roc_grid(scores, axes=[[np.exp(offset)] for offset in offsets[1:]]).point(0, **goal)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_intervals_cover_and_the_comparison_holds_its_level(n_classes, monkeypatch):
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 20)  # fewer draws, for speed
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 2000)
    random = np.random.default_rng(1)
    costs = 1 - np.eye(n_classes)
    point = point_at([0] * n_classes, costs=costs)
    one, other = (point_at(0.6 * (np.eye(n_classes)[k] - (k == 0)), costs=costs) for k in (0, 1))
    grid = np.linspace(-8, 8, 4001)
    recall = np.sum(norm.pdf(grid) * norm.cdf(grid + 1.2) ** (n_classes - 1)) * 0.004
    covered = []
    naive = []
    pvalues = []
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
    further = {name: column[rows] for name, column in further.items()}
    copies = dr.Scores(truth[rows], logits[rows], kind="logit", **further)
    alone = np.arange(600)  # as many groups, so that the variances have as many degrees of freedom
    for method in (point.intervals, point.by_segment):
        expected = method(scores=scores, groups=alone).filter(regex="low|high")
        found = method(scores=copies, groups=rows).filter(regex="low|high")
        np.testing.assert_allclose(found, expected, atol=1e-4)
    gain = point.compare(copies, groups=rows)
    assert gain.low == pytest.approx(point.compare(scores, groups=alone).low, abs=1e-4)


def test_groups_of_one_row_widen_an_interval_only_by_students_quantile():
    scores, truth, _ = patients(np.random.default_rng(0), 2)
    point = point_at([0, 0])
    n_rows = np.count_nonzero(truth == 1)
    effect = n_rows / (n_rows - 1) * (t.ppf(0.975, n_rows - 1) / norm.ppf(0.975)) ** 2
    misses, hits = point.evaluate(scores).counts[1] / effect
    found = point.intervals(scores=scores, groups=np.arange(600)).loc["recall[1]"]
    assert found["low"] == pytest.approx(beta.ppf(0.025, hits, misses + 1))
    assert found["high"] == pytest.approx(beta.ppf(0.975, hits + 1, misses))


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_within_segments_cover(weighted, monkeypatch):
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 10)
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 500)
    random = np.random.default_rng(0)
    segments = GROUPS % 2
    point = dr.optimize(
        patients(random, 2, segment=segments)[0],
        costs=1 - np.eye(2),
        constraints="recall[1] >= 0.1 in each segment",
        rule="calibrated",
    )
    # The difference of a row's logits is normal, with the variance 2.
    threshold = brentq(lambda logit: point.predict([logit])[0] - 0.5, -5, 5)
    recalls = norm.cdf((1.2 + np.array([threshold, -threshold])) / np.sqrt(2))
    truths = {"cost": 1 - recalls.mean(), "recall[1]": recalls[1]}
    covered = []
    for _ in range(150):
        weights = 100 * random.lognormal(0, 0.5, 60)[GROUPS] if weighted else None
        scores = patients(random, 2, segment=segments, sample_weight=weights)[0]
        table = point.by_segment(scores=scores, groups=GROUPS)
        covered.append(
            [
                (table[f"{name} low"] <= x) & (x <= table[f"{name} high"])
                for name, x in truths.items()
            ]
        )
    coverage = np.mean(covered, axis=(0, 2))
    assert (coverage >= 0.93).all()


def test_groups_and_baseline_scores_of_a_merged_dask_frame_stay_with_their_rows():
    random = np.random.default_rng(0)
    _, truth, logits = patients(random, 2)
    left = pd.DataFrame({"id": range(600), "y": truth, "a": logits @ [-1, 1], "g": GROUPS})
    right = pd.DataFrame({"id": range(600), "b": left.a + random.normal(size=600)}).sample(
        frac=1, random_state=0
    )
    point = point_at([0, 0.5])
    results = []
    lazy = dd.from_pandas(left, 8).merge(dd.from_pandas(right, 8), on="id")
    for frame in (left.merge(right, on="id"), lazy):
        a, b = (dr.Scores(frame.y, frame[name], kind="logit", labels=[0, 1]) for name in "ab")
        paired = point.compare(a, baseline_scores=b)
        grouped = point.compare(a, baseline_scores=b, groups=frame.g)
        low = point.intervals(scores=a, groups=frame.g).loc["recall[1]", "low"]
        results.append([paired.value, paired.low, grouped.low, low])
    assert results[1] == pytest.approx(results[0], rel=1e-6)


def test_without_errors_each_group_counts_as_one_row():
    scores = dr.Scores(GROUPS % 2, GROUPS % 2 * 0.8 + 0.1)
    found = dr.roc_grid(scores).best().intervals(scores=scores, groups=GROUPS)
    assert found.loc["recall[1]", "low"] == pytest.approx(binomtest(30, 30).proportion_ci().low)


def test_groups_need_their_rows():
    scores = patients(np.random.default_rng(0), 2)[0]
    point = point_at([0, 0])
    with pytest.raises(dr.InputError, match="scores="):
        point.intervals(groups=GROUPS)
    with pytest.raises(dr.InputError, match="599 rows"):
        point.compare(scores, groups=GROUPS[1:])
    with pytest.raises(dr.InputError, match="one group"):
        point.intervals(scores=scores, groups=GROUPS * 0)


def test_evaluate_takes_a_column_of_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (scores, truth, logits) = patients(np.random.default_rng(0), 2)
    point = point_at([0, 0.5])
    pd.DataFrame(logits).assign(y=truth, patient=GROUPS).to_csv("s.csv", index=False)
    point.save("p.json")
    flags = ["evaluate", "p.json", "s.csv", "--target", "y", "--group", "patient", "--json"]
    found = json.loads(CliRunner().invoke(app, flags).stdout)
    assert found["gain"]["low"] == pytest.approx(point.compare(scores, groups=GROUPS).low)


def test_a_surfaces_intervals_are_clopper_and_pearsons(no_compute):
    surface = dr.roc_grid(
        patients(np.random.default_rng(0), 3)[0], resolution=3, log10_range=(-3, 3)
    )
    with no_compute():
        found = surface.intervals(0.9)
    counts, low, high = (
        array.values.reshape(3, -1) for array in (surface.counts, found.low, found.high)
    )
    for true, at in np.ndindex(counts.shape):
        total = counts[true].sum() // 9
        expected = binomtest(counts[true, at], total).proportion_ci(0.9)
        assert (low[true, at], high[true, at]) == pytest.approx(tuple(expected), abs=1e-9)
