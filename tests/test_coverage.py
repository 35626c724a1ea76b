"""Every kind of 95% interval covers the truth in 93% of samples or more, in its worst cases too."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom, norm

import distroc as dr
from distroc.data.rows import Rows
from distroc.decision.cells import Cells, Tally
from distroc.decision.comparison import gain_of
from distroc.decision.intervals import interval
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from tests import oracles

LEAST = 0.93


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 4)
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 400)


def check(values, lows, highs, truth, widest):
    """`widest` is in units of the range that holds 95% of the values."""
    lows, highs = np.array(lows), np.array(highs)
    covered = np.mean((lows <= truth) & (truth <= highs))
    width = np.mean(highs - lows) / (2 * 1.96 * np.std(values))
    print(f"covers {covered:.3f}, with the width {width:.2f}")
    assert covered >= LEAST
    assert width <= widest


def check_estimates(estimates, truth, widest):
    check(*zip(*((own.value, own.low, own.high) for own in estimates), strict=True), truth, widest)


def rates(n_classes, recall):
    return np.where(np.eye(n_classes), recall, (1 - recall) / (n_classes - 1))


def goal_of(n_classes, **keywords):
    return Goal.parse(tuple(range(n_classes)), keywords)


def value_of(goal, counts):
    return goal.value(table_of(counts))


def equal_scenarios(n_classes):
    """In each, only one class's errors cost."""
    errors = 1 - np.eye(n_classes)
    return [{"costs": errors * own[:, None]} for own in np.eye(n_classes)]


def skewed(n_classes):
    return np.arange(1, n_classes + 1) / (n_classes * (n_classes + 1) / 2)


@pytest.mark.parametrize("n_rows", [3, 10, 60])
def test_a_proportion(n_rows):
    goal, hits = goal_of(2, metric="recall[0]"), np.arange(n_rows + 1)
    tables = [np.array([[k, n_rows - k], [0, 1]]) for k in hits]
    ends = np.array(
        [interval(goal, Cells.of_frequencies(table_of(table)), 0.025) for table in tables]
    )
    truths = np.linspace(0, 1, 501)[:, None]
    covers = (ends[:, 0] <= truths) & (truths <= ends[:, 1])
    assert (binom.pmf(hits, n_rows, truths) * covers).sum(axis=1).min() >= 0.95


POINTS = {  # classes, rows of each, recall, goal, widest
    "equal recalls": (10, 200, 0.8, {"metric": "min_recall"}, 2.5),
    "equal recalls, small": (10, 10, 0.8, {"metric": "min_recall"}, 1.9),
    "equal scenarios": (4, 200, 0.8, {"scenarios": equal_scenarios(4)}, 2.1),
    "gmean": (10, 10, 0.8, {"metric": "gmean"}, 1.5),
    "gmean with recalls of 0": (10, 10, 0.25, {"metric": "gmean"}, 1),
    "balanced accuracy": (21, 3, 0.7, {"metric": "balanced_accuracy"}, 1.5),
    "lone rows": (21, 1, 0.7, {"metric": "balanced_accuracy"}, 1.6),
    "f1": (21, 4, 0.7, {"metric": "f1_macro"}, 1.5),
    "mcc": (21, 3, 0.7, {"metric": "mcc", "priors": skewed(21)}, 1.4),
    "kappa": (21, 3, 0.7, {"metric": "kappa"}, 1.5),
    "precision": (5, 10, 0.8, {"metric": "precision[0]", "priors": skewed(5)}, 1.1),
    "cost with priors": (21, 3, 0.7, {"costs": 1 - np.eye(21), "priors": skewed(21)}, 1.4),
    "a rare costly error": (2, 50, 0.97, {"costs": [[0, 1], [50, 0]]}, 1.4),
}


@pytest.mark.parametrize("case", POINTS)
@pytest.mark.slow
def test_a_points_value(case):
    n_classes, n_rows, recall, keywords, widest = POINTS[case]
    goal, truth = goal_of(n_classes, **keywords), rates(n_classes, recall)
    samples = np.random.default_rng(0).multinomial(n_rows, truth, (120, n_classes)).astype(float)
    ends = np.array(
        [interval(goal, Cells.of_frequencies(table_of(counts)), 0.025) for counts in samples]
    )
    check([value_of(goal, own) for own in samples], *ends.T, value_of(goal, truth), widest)


def paired_cells(goal, counts):
    """`counts` is over the class, and the pair of both rules' predictions."""
    classes, *decisions = np.indices([len(counts)] * 3).reshape(3, -1)
    rows = Rows(classes, classes, counts.ravel().astype(float))
    return Tally.of(goal.space, rows, decisions, has_sampling_weights=False).cells()


GAINS = {  # classes, rows of each, both recalls, the share decided apart, goal, widest
    "accuracy": (3, 200, 0.8, 0.7, 1, {"metric": "accuracy"}, 1.1),
    "few disagreements": (2, 40, 0.9, 0.5, 0.05, {"metric": "accuracy"}, 1.8),
    "a rare costly error": (2, 50, 0.97, 0.99, 1, {"costs": [[0, 1], [50, 0]]}, 1.9),
    "small classes": (21, 3, 0.8, 0.6, 1, {"metric": "f1_macro"}, 1.3),
    "gmean": (6, 10, 0.8, 0.3, 1, {"metric": "gmean"}, 1.5),
    "equal recalls": (10, 200, 0.8, [0.6] + [0.9] * 9, 1, {"metric": "min_recall"}, 2.2),
    "equal scenarios": (4, 200, 0.8, [0.6] + [0.9] * 3, 1, {"scenarios": equal_scenarios(4)}, 1.9),
}


@pytest.mark.parametrize("case", GAINS)
@pytest.mark.slow
def test_a_paired_gain(case):
    n_classes, n_rows, ours, theirs, apart, keywords, widest = GAINS[case]
    goal, own = goal_of(n_classes, **keywords), rates(n_classes, ours)
    other = rates(n_classes, np.reshape(theirs, (-1, 1)))
    joint = own[..., None] * (apart * other[:, None] + (1 - apart) * np.eye(n_classes))
    gain = value_of(goal, joint.sum(axis=2)) - value_of(goal, joint.sum(axis=1))
    random = np.random.default_rng(0)
    samples = random.multinomial(n_rows, joint.reshape(n_classes, -1), (120, n_classes))
    gains = [gain_of(goal, paired_cells(goal, counts), 0.95) for counts in samples]
    check_estimates(gains, -gain if goal.scenarios else gain, widest)
    assert all((own.pvalue < 0.05) == (own.low > 0 or own.high < 0) for own in gains)


def shift_for(auc):
    return np.sqrt(2) * norm.ppf(auc)


@pytest.mark.parametrize(
    ("sizes", "auc", "widest"),
    [((8, 8), 0.75, 1.4), ((200, 10), 0.9, 2.2), ((40, 40), 0.98, 2.4), ((150, 150), 0.8, 1.1)],
)
def test_an_auc(sizes, auc, widest):
    truth = np.arange(2).repeat(sizes)
    samples = np.random.default_rng(0).normal(shift_for(auc) * truth, size=(500, len(truth)))
    check_estimates([dr.auc_interval(truth, own) for own in samples], auc, widest)


@pytest.mark.parametrize("n_rows", [10, 40, 300])
def test_an_auc_whose_only_errors_are_positives_that_are_missed_entirely(n_rows):
    truth, missed = np.arange(2).repeat([500, n_rows]), np.arange(min(n_rows, 60) + 1)
    found = [dr.auc_interval(truth, np.r_[[0] * 500, [-1] * k, [1] * (n_rows - k)]) for k in missed]
    aucs = 1 - np.linspace(0, min(0.5, 35 / n_rows), 300)[:, None]
    covers = (aucs >= [own.low for own in found]) & (aucs <= [own.high for own in found])
    covered = (binom.pmf(missed, n_rows, 1 - aucs) * covers).sum(axis=1).min()
    print(f"covers {covered:.3f}")
    assert covered >= LEAST


@pytest.mark.parametrize(
    ("sizes", "aucs", "widest"),
    [
        ((8, 8), (0.9, 0.7), 1.8),
        ((200, 10), (0.95, 0.85), 2),
        ((40, 40), (0.995, 0.96), 1.9),
        ((150, 150), (0.8, 0.75), 1.1),
    ],
)
def test_a_difference_of_aucs(sizes, aucs, widest):
    truth = np.arange(2).repeat(sizes)
    one, two = np.random.default_rng(0).normal(size=(2, 500, len(truth)))
    a, b = shift_for(aucs[0]) * truth + one, shift_for(aucs[1]) * truth + 0.6 * one + 0.8 * two
    gaps = [dr.compare_auc(truth, *pair) for pair in zip(a, b, strict=True)]
    check_estimates(gaps, aucs[0] - aucs[1], widest)


@pytest.mark.filterwarnings("ignore:the score columns may", "ignore:the marker is")
@pytest.mark.parametrize(
    ("kind", "n_classes", "n_rows", "gap", "widest"),
    [
        ("marker", 3, 6, 1, 1.4),
        ("marker", 3, 15, 3.5, 5),
        ("marker", 5, 6, 0.2, 3),
        ("logit", 3, 8, 2.5, 2.2),
        ("logit", 3, 60, 1, 1.2),
    ],
)
def test_a_volume(kind, n_classes, n_rows, gap, widest, monkeypatch):
    monkeypatch.setattr("distroc.ranking.vus.MAX_TUPLES", 1000)
    monkeypatch.setattr("distroc.ranking.vus._N_BATCHES", 1)
    random, means = np.random.default_rng(0), gap * np.arange(n_classes)
    volume = (np.diff(random.normal(means, size=(400_000, n_classes))) > 0).all(axis=1).mean()
    truth = np.arange(n_classes).repeat(n_rows)
    samples = random.normal(means[truth], size=(200, len(truth)))
    if kind == "logit":
        samples = -((samples[..., None] - means) ** 2) / 2
    check_estimates([dr.vus(dr.Scores(truth, own, kind=kind)) for own in samples], volume, widest)


@pytest.mark.slow
def test_a_surfaces_sampled_volume(monkeypatch):
    surface = dr.roc_grid(dr.Scores(*oracles.noisy_scores(100, 3)), resolution=7).persist()
    exact = surface.volume().value
    monkeypatch.setattr("distroc.surface.analysis.volume._exact_volume", lambda front: None)
    monkeypatch.setattr("distroc.surface.analysis.volume.SET_RAYS", 8)
    check_estimates([surface.volume(random_state=seed) for seed in range(100)], exact, 1.2)


@pytest.mark.parametrize(("n_rows", "n_folds"), [(20, 5), (100, 10)])
def test_a_studys_paired_test(n_rows, n_folds):
    """Two learners put a threshold between the classes' means, each on its own feature."""
    shifts = np.array([2.0, 1.0])[:, None, None, None]
    shape = (2, 1000, 2, n_folds, n_rows // n_folds)  # learner, data set, class, fold, row
    x = np.random.default_rng(0).normal(size=shape) + shifts[..., None] * [[[0]], [[1]]]
    folds = x.mean(axis=(2, 4), keepdims=True)
    cuts = (folds.sum(axis=3, keepdims=True) - folds) / (n_folds - 1)
    accuracy = ((x > cuts) == [[[False]], [[True]]]).mean(axis=(2, 4))
    expected = (norm.cdf(cuts) + norm.sf(cuts - shifts[..., None])).mean(axis=(1, 2, 3, 4)) / 2
    dims = ("criterion", "dataset", "fold")
    cube = xr.Dataset({"accuracy": (dims, accuracy)}, {"criterion": ["a", "b"]})
    table = dr.paired_test(cube, "a", "b", "accuracy")
    check(table.difference, table.low, table.high, expected[0] - expected[1], 2.2)
