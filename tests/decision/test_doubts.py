"""A rule that is used on other scores, or judged on other rows, than it was made for."""

import dask.array as da
import numpy as np
import pytest

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(600, 3)
BETTER = SCORES * np.exp(np.eye(3)[TRUTH]) * [1, 5, 25]
COSTS = np.array([[0, 1, 1], [4, 0, 1], [9, 2, 0]])


def tuned(values, kind="probability", truth=TRUTH, **goal):
    return dr.roc_grid(dr.Scores(truth, values, kind=kind), resolution=21).best(**goal)


@pytest.mark.parametrize("kind", ["logit", "distance"])
def test_probabilities_are_refused_where_other_scores_are_due(kind):
    values = np.log(SCORES) * (1 if kind == "logit" else -1)
    point = tuned(values, kind, costs=COSTS)
    point.predict(values)
    point.predict([[0, 1, 0]])
    lazy = da.from_array(SCORES, 100)
    for use in (
        lambda: point.predict(SCORES.round(2)),
        lambda: point.predict(SCORES[:1]),
        lambda: point.predict(lazy).compute(),
        lambda: point.evaluate(dr.Scores(TRUTH, lazy, kind=kind, labels=[0, 1, 2])),
        lambda: point.compare(dr.Scores(TRUTH, lazy, kind=kind, labels=[0, 1, 2])),
    ):
        with pytest.raises(dr.InputError, match=f"look like probabilities.*{kind}s"):
            use()


def test_one_column_of_probabilities_is_refused_unless_the_rule_was_tuned_on_such():
    truth, scores = oracles.noisy_scores(200, 2)
    logits = np.log(scores[:, 1] / scores[:, 0])
    with pytest.raises(dr.InputError, match=r"look like probabilities.*kind='logit'"):
        tuned(logits, "logit", truth).predict(scores[:, 1])
    tuned(logits, "logit", truth).predict(scores[:, 1], kind="logit")
    tuned(logits, "logit", truth).predict([0.2, 0.7, 0.4])
    tuned(scores[:, 1], "logit", truth).predict(scores[:, 1])


def test_a_rule_that_was_tuned_on_logits_that_look_like_probabilities_takes_them():
    scores = dr.Scores(TRUTH, SCORES, kind="logit")
    point = dr.optimize(scores, costs=COSTS)
    assert point.evaluate(scores).value == point.value


def test_a_point_whose_actions_are_no_classes_is_compared_with_the_bayes_rule():
    scores = dr.Scores(TRUTH, SCORES)
    point = dr.optimize(scores, actions=["wait", "treat"], costs=[[0, 1], [4, 0], [9, 0]])
    assert point.compare(scores) == point.compare(scores, "bayes")


def test_rows_far_from_the_priors_give_both_figures():
    point = tuned(SCORES, costs=COSTS, priors=[0.98, 0.01, 0.01])
    scores = dr.Scores(TRUTH, SCORES)
    observed = COSTS[TRUTH, point.predict(SCORES)].mean()
    with pytest.warns(
        dr.DistrocWarning, match=f"{point.value:.4g} at.*{observed:.4g} on.*observed"
    ):
        assert point.evaluate(scores).value == point.value
    assert point.evaluate(scores, priors="observed").value == pytest.approx(observed)
    assert point.evaluate(scores, priors=np.bincount(TRUTH)).value == pytest.approx(observed)


def test_priors_that_are_near_or_change_no_figure_give_no_warning():
    scores = dr.Scores(TRUTH, SCORES)
    tuned(SCORES, costs=COSTS, priors=np.bincount(TRUTH) + 20).evaluate(scores)
    tuned(SCORES, priors=[0.98, 0.01, 0.01]).evaluate(scores)


@pytest.mark.parametrize("lazy", [False, True])
def test_another_models_point_is_compared_on_its_own_scores(lazy, small_tiles):
    order = [2, 0, 1]
    logits = np.log(BETTER)[:, order]
    scores = dr.Scores(TRUTH, SCORES)
    other = dr.Scores(TRUTH, logits, labels=order, kind="logit")
    a, b = (dr.roc_grid(rows, resolution=21).best(metric="accuracy") for rows in (scores, other))
    if lazy:
        other = dr.Scores(TRUTH, da.from_array(logits, 77), labels=order, kind="logit")
    gains = (a.predict(SCORES) == TRUTH) * 1.0 - (b.predict(logits) == TRUTH)
    gain = a.compare(scores, b, baseline_scores=other)
    assert gain.value == pytest.approx(gains.mean())
    assert gain.stderr == pytest.approx(gains.std() / np.sqrt(len(gains)), rel=0.1)
    assert gain.high < 0
    plain = a.compare(scores, "argmax", baseline_scores=other).value
    assert plain == pytest.approx(a.value - np.mean(BETTER.argmax(axis=1) == TRUTH))


@pytest.mark.parametrize(
    "make", [tuned, lambda x, **goal: dr.optimize(dr.Scores(TRUTH, x), **goal)]
)
def test_a_baseline_from_other_scores_needs_them(make):
    point = make(SCORES, costs=COSTS)
    scores = dr.Scores(TRUTH[:300], SCORES[:300])
    point.evaluate(scores).compare(scores, make(SCORES))
    other = make(BETTER)
    for baseline in (other, other.evaluate(scores)):
        with pytest.raises(dr.InputError, match="baseline_scores=scores"):
            point.evaluate(scores).compare(scores, baseline)
    costs = [COSTS[TRUTH[:300], rule.predict(SCORES[:300])].mean() for rule in (point, other)]
    gain = point.compare(scores, other, baseline_scores=scores)
    assert gain.value == pytest.approx(costs[1] - costs[0])


@pytest.mark.parametrize(
    ("rows", "weights", "cause"),
    [
        (slice(1, None), None, "599 rows"),
        (slice(None, None, -1), None, "differ in their true"),
        (..., TRUTH, "differ in their weights"),
    ],
)
def test_baseline_scores_of_other_rows_are_refused(rows, weights, cause):
    other = dr.Scores(TRUTH[rows], SCORES[rows], sample_weight=weights)
    with pytest.raises(dr.InputError, match=cause):
        tuned(SCORES).compare(dr.Scores(TRUTH, SCORES), baseline_scores=other)


@pytest.fixture(scope="module")
def overconfident():
    """Return rows whose second class shows only in probabilities far below 1e-6, and a point."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=1500)
    logits = random.normal(size=(1500, 3)) + 4 * np.eye(3)[truth] - [0, 20, 0]
    proba = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return truth, proba, dr.optimize(dr.Scores(truth, proba), metric="accuracy")


def test_rounding_that_decides_is_refused(overconfident, tmp_path):
    truth, proba, tuned = overconfident
    tuned.save(tmp_path / "point.json")
    point = dr.OperatingPoint.load(tmp_path / "point.json")
    assert np.mean(point.predict(proba.astype(np.float32)) == truth) > 0.98
    rounded = proba.round(4)
    lazy = da.from_array(rounded, (500, 3))
    for call in (
        lambda: point.predict(rounded, kind="probability"),
        lambda: point.predict(lazy).compute(),
        lambda: point.evaluate(dr.Scores(truth, lazy)),
        lambda: point.compare(dr.Scores(truth, rounded)),
    ):
        with pytest.raises(dr.InputError, match="look rounded"):
            call()


def test_zeros_that_the_tuning_rows_had_too_are_taken(overconfident):
    truth, proba, _ = overconfident
    scores = dr.Scores(truth, proba.round(4))
    point = dr.optimize(scores, metric="accuracy")
    assert point.evaluate(scores).value == point.value
