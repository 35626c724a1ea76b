import math
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import distroc as dr
from tests import oracles

pytestmark = pytest.mark.filterwarnings(
    "ignore:the score columns may", "ignore:the marker is", "ignore:.*understates the doubt"
)


def stderr_of(credits):
    """DeLong's, for any number of classes, from the credit of every tuple."""
    axes = range(credits.ndim)
    means = [credits.mean(axis=tuple(set(axes) - {axis})) for axis in axes]
    return math.sqrt(sum(mean.var(ddof=1) / len(mean) for mean in means))


def test_delong_is_that_of_the_table_of_pairs(small_ranges):
    truth, scores = oracles.noisy_scores(120, 2)
    first, second = scores[:, 1].round(1), (scores[:, 1] + np.arange(120) % 3).round(2)
    tables = [np.sign(s[truth == 1, None] - s[truth == 0]) / 2 + 0.5 for s in (first, second)]
    for wrap in (np.asarray, lambda array: da.from_array(array, 50)):
        one = dr.auc_interval(wrap(truth), wrap(first), confidence=0.9)
        assert (float(one), one.stderr) == pytest.approx((tables[0].mean(), stderr_of(tables[0])))
        assert (one.low, one.high) == pytest.approx(norm.interval(0.9, one.value, one.stderr))
        gap, table = dr.compare_auc(wrap(truth), wrap(first), second), tables[0] - tables[1]
        assert (gap.value, gap.stderr) == pytest.approx((table.mean(), stderr_of(table)))
        assert gap.pvalue == pytest.approx(2 * norm.sf(abs(gap.value) / gap.stderr))
    for scored in (dr.Scores(truth, first), dr.Scores(truth, 7 * np.c_[1 - first, first])):
        assert dr.vus(scored, confidence=0.9) == dr.auc_interval(truth, first, confidence=0.9)


def test_degenerate_intervals_are_pointed_out():
    with pytest.warns(dr.DistrocWarning, match="variance is 0"):
        assert dr.compare_auc([0, 0, 1, 1], [1, 3, 2, 4], [1, 3, 2, 4]).pvalue == 1
    with pytest.warns(dr.DistrocWarning, match="more than one row"):
        assert math.isnan(dr.auc_interval([0, 1, 1], [2, 1, 3]).low)
    with pytest.warns(dr.DistrocWarning, match="no row has the class 2"):
        assert math.isnan(dr.vus(dr.Scores([0, 1], np.eye(3)[:2], labels=[0, 1, 2])).value)
    with pytest.raises(dr.InputError, match="confidence=95"):
        dr.auc_interval([0, 1], [0, 1], confidence=95)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_comparison_names_the_score_at_fault(wrap):
    for faulty in ([1.0, np.nan], [1.0]):
        with pytest.raises(dr.InputError, match="score_b"):
            dr.compare_auc([0, 1], [1, 2], wrap(np.array(faulty)))


def test_a_perfect_marker_has_a_volume_of_exactly_one():
    truth = np.arange(3).repeat([7, 10, 13])
    with pytest.warns(dr.DistrocWarning, match="every tuple counts 1"):
        assert dr.vus(dr.Scores(truth, np.arange(30), kind="marker")).value == 1


def test_a_sampled_volume_of_zero_does_not_pass_for_exact(monkeypatch):
    monkeypatch.setattr("distroc.ranking.tuples.MAX_TUPLES", 1000)
    scores = dr.Scores(np.arange(15).repeat(2), np.random.default_rng(0).random((30, 15)))
    with pytest.warns(dr.DistrocWarning, match="every sampled tuple counts 0"):
        volume = dr.vus(scores)
    assert volume.value == 0 < volume.numerical_error < volume.high


def test_many_classes_do_not_add_their_noise_to_the_standard_error(monkeypatch):
    monkeypatch.setattr("distroc.ranking.tuples.MAX_TUPLES", 150)
    truth = np.arange(100).repeat(40)
    logits = np.random.default_rng(0).normal(size=(4000, 100)) + 3.8 * np.eye(100)[truth]
    volume = dr.vus(dr.Scores(truth, logits, kind="logit"))
    # Hoeffding: the classes' variances add up to no more than that of a tuple's credit.
    assert 0 < volume.stderr < math.sqrt(volume.value * (1 - volume.value) / 39)


def product_merit(votes):
    """Exact: fewer zeros first, then the product of the other normalised scores."""
    rows = [[Fraction(int(v), int(row.sum())) for v in row] for row in votes]

    def merit(members, assignment):
        chosen = [rows[row][k] for row, k in zip(members, assignment, strict=True)]
        return -chosen.count(0), math.prod(filter(None, chosen))

    return merit


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(3, 5), st.sampled_from([2, 4, 1000]), st.booleans())
def test_vus_is_that_of_trying_every_assignment(seed, n_classes, most_votes, as_logits):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(n_classes).repeat(2 if n_classes > 3 else 4))
    votes = random.integers(most_votes, size=(len(truth), n_classes))
    votes[np.arange(len(truth)), truth] += random.integers(most_votes, size=len(truth))
    votes[~votes.any(axis=1)] = 1
    with np.errstate(divide="ignore"):
        scores = (
            dr.Scores(truth, np.log(votes), kind="logit") if as_logits else dr.Scores(truth, votes)
        )
    credits, estimate = oracles.tuple_credits(truth, product_merit(votes)), dr.vus(scores)
    assert (estimate.value, estimate.stderr) == pytest.approx((credits.mean(), stderr_of(credits)))
    assert estimate.numerical_error == 0


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(2, 5), st.sampled_from([1, 3, 1000]))
def test_a_markers_vus_is_that_of_trying_every_order(seed, n_classes, n_values):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(n_classes).repeat(2 if n_classes > 3 else 4))
    values = random.integers(n_values, size=len(truth)) + truth * n_values // 3
    credits = oracles.tuple_credits(truth, lambda rows, order: int(values[list(rows)] @ order))
    estimate = dr.vus(dr.Scores(truth, values, kind="marker"))
    assert (estimate.value, estimate.stderr) == pytest.approx((credits.mean(), stderr_of(credits)))


@pytest.mark.parametrize("n_classes", [3, 7, 9])
def test_constant_scores_give_chance(n_classes):
    truth = np.arange(n_classes).repeat(2)
    volume = dr.vus(dr.Scores(truth, np.ones((len(truth), n_classes))))
    assert volume.value == pytest.approx(1 / math.factorial(n_classes), rel=1e-12)


@pytest.mark.parametrize("kind", ["probability", "marker"])
def test_weights_count_as_repeats(kind):
    truth, scores = oracles.noisy_scores(40, 3)
    scores = scores.round(1) if kind == "probability" else (scores @ [0, 1, 2]).round(1)
    repeats = np.arange(1, 41) % 4
    weighted = dr.vus(dr.Scores(truth, scores, kind=kind, sample_weight=repeats))
    repeated = dr.vus(dr.Scores(truth.repeat(repeats), scores.repeat(repeats, 0), kind=kind))
    assert vars(weighted) == pytest.approx(vars(repeated))


@pytest.mark.parametrize("kind", ["probability", "marker"])
def test_sampling_is_seeded_and_owns_up_to_its_error(kind, small_ranges, monkeypatch):
    truth, scores = oracles.noisy_scores(300, 3)
    scores = scores if kind == "probability" else (scores @ [0, 1, 2]).round(1)
    exact = dr.vus(dr.Scores(truth, scores, kind=kind))
    monkeypatch.setattr("distroc.ranking.tuples.MAX_TUPLES", 20_000)
    monkeypatch.setattr("distroc.ranking.volume.SAMPLE_ROWS", 200)
    runs = [dr.vus(dr.Scores(truth, scores, kind=kind), random_state=seed) for seed in range(60)]
    lazy = dr.vus(dr.Scores(da.from_array(truth, 11), da.from_array(scores, 70), kind=kind))
    assert vars(lazy) == pytest.approx(vars(runs[0]), abs=1e-13)
    error = math.sqrt(np.mean([(run.value - exact.value) ** 2 for run in runs]))
    assert error == pytest.approx(np.mean([run.numerical_error for run in runs]), rel=0.3)
    assert np.mean([run.stderr for run in runs]) == pytest.approx(exact.stderr, rel=0.05)


def test_the_intervals_cover_at_their_level(monkeypatch):
    monkeypatch.setattr("distroc.ranking.tuples.MAX_TUPLES", 5000)
    random, n_runs = np.random.default_rng(0), 600
    two, three = np.arange(2).repeat(80), np.arange(3).repeat(60)
    auc = norm.cdf(np.array([1, 0.5]) / math.sqrt(2))
    covered = []
    for _ in range(n_runs):
        noise = random.normal(size=(2, 160))
        marker = random.normal(three - 1)
        logits = -((marker[:, None] - [-1, 0, 1]) ** 2) / 2
        other = two / 2 + 0.6 * noise[0] + 0.8 * noise[1]
        estimates = [
            (dr.auc_interval(two, two + noise[0]), auc[0]),
            (dr.compare_auc(two, two + noise[0], other), auc[0] - auc[1]),
            (dr.vus(dr.Scores(three, marker, kind="marker")), 0.536152),
            (dr.vus(dr.Scores(three, logits, kind="logit")), 0.536152),
        ]
        covered.append([estimate.low <= truth <= estimate.high for estimate, truth in estimates])
    tolerance = 3 * math.sqrt(0.95 * 0.05 / n_runs)
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=tolerance)
