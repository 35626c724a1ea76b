import numpy as np
import pytest

import distroc as dr
from distroc.data.rows import Rows
from distroc.data.sampling import thinned
from distroc.decision.point import record_of
from distroc.report import tradeoff
from distroc.tuning.splits import deal_into_folds

COSTS = [[0, 1, 1], [2, 0, 1], [300, 300, 0]]


def draw(n_rows, seed):
    """Three classes, of which the last is rare and dear."""
    random = np.random.default_rng(seed)
    shares = [0.7, 0.297, 0.003]
    truth = random.choice(3, n_rows, p=shares)
    return truth, 1.5 * (random.normal(size=(n_rows, 3)) + 1.5 * np.eye(3)[truth]) + np.log(shares)


@pytest.fixture(scope="module")
def point():
    scores = dr.Scores(*draw(4000, 0), kind="logit")
    return dr.optimize(scores, costs=COSTS, constraints="recall[0] >= 0.93")


def test_a_curve_from_a_sample_is_counted_on_all_rows_and_passes_by_the_point(point, monkeypatch):
    truth, logits = draw(12_000, 1)
    held_out = dr.Scores(truth, logits, kind="logit")
    whole, plain_caption = tradeoff.curve_around(record_of(point), held_out, None)
    monkeypatch.setattr(tradeoff, "_TUNING_ROWS", 2000)
    curve, caption = tradeoff.curve_around(record_of(point), held_out, None)
    assert "a sample of at most 2,000 rows" in caption
    assert "sample" not in plain_caption

    for column in ("measure", "held_out_measure"):
        n_found = curve[column] * np.count_nonzero(truth == 0)
        np.testing.assert_allclose(n_found, n_found.round(), atol=1e-6)
    # Each is a little noisy, since one row of the rare class adds 0.025 to the cost.
    assert curve.loc[0.93, "measure"] == pytest.approx(0.93, abs=0.003)
    assert curve.loc[0.93, "value"] == pytest.approx(whole.loc[0.93, "value"], abs=0.03)
    shown = point.evaluate(held_out)
    at_the_point = np.interp(shown.rates[0, 0], curve["measure"], curve["value"])
    assert at_the_point == pytest.approx(shown.value, abs=0.03)


def test_the_order_of_the_held_out_classes_has_no_say(point):
    truth, logits = draw(1500, 2)
    curves = [
        tradeoff.curve_around(record_of(point), scores, None)[0]
        for scores in (
            dr.Scores(truth, logits, kind="logit"),
            dr.Scores(truth, logits[:, ::-1], kind="logit", labels=[2, 1, 0]),
        )
    ]
    np.testing.assert_allclose(*curves)


def test_thinned_rows_keep_a_rare_class_and_the_weight_of_each_key():
    truth, logits = draw(20_000, 3)
    weights = np.random.default_rng(0).lognormal(sigma=2, size=len(truth))
    kept = thinned(Rows(truth, logits, weights), 1000, [logits.argmax(axis=1)])
    assert len(kept) <= 1000
    np.testing.assert_array_equal(kept.weights[kept.codes == 2], weights[truth == 2])
    exact = np.bincount(3 * truth + logits.argmax(axis=1), weights, 9).reshape(3, 3)
    found = np.bincount(3 * kept.codes + kept.values.argmax(axis=1), kept.weights, 9).reshape(3, 3)
    np.testing.assert_allclose(found.sum(axis=1), exact.sum(axis=1))
    assert (np.abs(found - exact) <= exact.sum(axis=1, keepdims=True) / 400).all()


@pytest.mark.parametrize("seed", range(5))
def test_dealt_folds_keep_groups_whole_and_each_has_the_rare_class(seed):
    truth = np.r_[np.arange(297) % 2, 2, 2, 2]
    groups = np.arange(300) % 100
    rows = Rows(truth, np.zeros((300, 3)), None).with_columns(group=groups)
    splits = deal_into_folds(rows, 3, seed)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(300))
    for train, test in splits:
        assert set(groups[train]).isdisjoint(groups[test])
        assert set(truth[test]) == {0, 1, 2}
