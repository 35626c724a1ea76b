import numpy as np
import pytest
from scipy.stats import norm, ttest_rel
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(400, 3)
COSTS = np.array([[0, 1, 2], [6, 0, 1], [1, 9, 0]])


@pytest.mark.slow
def test_a_guaranteed_floor_is_missed_at_most_as_often_as_stated(monkeypatch):
    monkeypatch.setattr("distroc.tuning.guarantee.STEP_EFFORT", 1e-5)
    random, truth = np.random.default_rng(0), np.repeat([0, 1], [40, 80])
    recalls = {0.95: [], None: []}
    for trial in range(150):
        scores = dr.Scores(truth, random.normal(size=120) + 1.5 * truth, kind="logit")
        for confidence in [0.95] + [None] * (trial < 30):
            goal = {"metric": "specificity[1]", "constraints": "recall[1] >= 0.8"}
            point = dr.optimize(scores, confidence=confidence, effort=0.01, **goal)
            recalls[confidence].append(norm.sf(point.thresholds[0], loc=1.5))
    assert np.mean(np.less(recalls[0.95], 0.8)) <= 0.05
    assert np.median(recalls[0.95]) < 0.95
    assert np.mean(np.less(recalls[None], 0.8)) > 0.3


def test_several_guarantees_hold_together():
    random, truth = np.random.default_rng(1), np.arange(60_000) % 3
    logits = random.normal(size=(len(truth), 3)) + 2 * np.eye(3)[truth]
    constraints = ["recall[0] >= 0.85", "rate[1, 2] <= 0.05"]
    scores = dr.Scores(truth[:1500], logits[:1500], kind="logit")
    point = dr.optimize(scores, costs=COSTS, constraints=constraints, confidence=0.95)
    rates = point.evaluate(dr.Scores(truth[1500:], logits[1500:], kind="logit")).rates
    assert point.confidence == 0.95
    assert 0.85 <= rates[0, 0] < 0.95
    assert rates[1, 2] <= 0.05


def test_too_few_rows_get_the_number_that_is_enough():
    def tune(n_rows):
        truth = np.repeat([0, 1], [50, n_rows])
        scores = dr.Scores(truth, np.random.default_rng(0).normal(truth), kind="logit")
        return dr.optimize(scores, constraints="recall[1] >= 0.95", confidence=0.95)

    with pytest.raises(dr.InputError, match="at least 59 rows of the class 1, and there are 58"):
        tune(58)
    for n_rows in (59, 79, 100):
        assert tune(n_rows).rates[1, 1] >= 0.95


def test_fractional_sample_weights_support_no_guarantee():
    scores = dr.Scores(TRUTH, SCORES, sample_weight=np.full(400, 1.5), weight_type="frequency")
    with pytest.raises(dr.InputError, match="whole numbers"):
        dr.optimize(scores, constraints="recall[1] >= 0.5", confidence=0.9)


def test_the_fixed_rules_are_scored_on_each_fold():
    labels = TRUTH.astype(float)
    labels[5] = np.nan
    with pytest.warns(dr.DistrocWarning, match="dropped 1"):
        scores = dr.Scores(labels, SCORES, missing="drop")
    folds = list(KFold(4).split(SCORES))
    table = dr.cross_validate(scores, cv=folds, costs=COSTS)
    assert list(table) == ["argmax", "bayes", "calibrated", "weights", "risk"]
    for name, decisions in [("argmax", SCORES.argmax(1)), ("bayes", (SCORES @ COSTS).argmin(1))]:
        expected = [COSTS[TRUTH, decisions][test[test != 5]].mean() for _, test in folds]
        np.testing.assert_allclose(table[name], expected)


@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_groups_keep_repeated_rows_from_leaking(cv):
    random = np.random.default_rng(0)
    groups = np.arange(60).repeat(8)
    scores = dr.Scores((np.arange(60) % 6)[groups], random.random((60, 6))[groups])
    leaky, honest = (
        dr.cross_validate(scores, metric="accuracy", **options)["weights"].mean()
        for options in ({}, {"cv": cv, "groups": groups})
    )
    assert honest < 0.27 < leaky
    with pytest.raises(dr.InputError, match="groups has 479 rows"):
        dr.cross_validate(scores, groups=groups[1:])


def test_more_folds_than_rows_are_refused():
    with pytest.raises(dr.InputError, match="at most 2"):
        dr.cross_validate(dr.Scores([0, 0, 1, 1, 1], [0.1, 0.2, 0.6, 0.7, 0.8]))


@pytest.mark.parametrize("baseline", ["argmax", "bayes", "point"])
def test_compare_agrees_with_a_paired_t_test(baseline):
    scores = dr.Scores(TRUTH, SCORES)
    surface = dr.roc_points(scores, [[1, 3, 4], [2, 1, 1]])
    point = surface.point(0, costs=COSTS)
    merits = {"argmax": SCORES, "bayes": -SCORES @ COSTS, "point": SCORES * [2, 1, 1]}[baseline]
    theirs, ours = COSTS[TRUTH, merits.argmax(axis=1)], COSTS[TRUTH, point.predict(SCORES)]
    gain = point.compare(scores, surface.point(1) if baseline == "point" else baseline)
    assert gain.value == pytest.approx((theirs - ours).mean())
    assert gain.statistic == pytest.approx(ttest_rel(theirs, ours).statistic, rel=0.05)


@pytest.mark.parametrize("other", ["rate[0, 1] <= 0.06", "rate[1, 2] <= 0.1"])
def test_guarantees_that_do_not_conflict_are_always_met(other):
    random, truth = np.random.default_rng(0), np.arange(400) % 4
    for _ in range(4):
        scores = dr.Scores(truth, random.normal(2 * np.eye(4)[truth]), kind="logit")
        constraints = ["recall[0] >= 0.9", other]
        point = dr.optimize(scores, constraints=constraints, confidence=0.95, effort=0.01)
        assert point.rates[0, 0] >= 0.9


def test_folds_can_be_masks():
    scores, even = dr.Scores(TRUTH, SCORES), np.arange(400) % 2 == 0
    table = dr.cross_validate(scores, cv=[(even, ~even)], metric="accuracy")
    assert table["argmax"][0] == pytest.approx((SCORES.argmax(axis=1) == TRUTH)[~even].mean())
    with pytest.raises(dr.InputError, match="positions from 0"):
        dr.cross_validate(scores, cv=[([0, 1, 2], [3, -1])])
    with pytest.raises(dr.InputError, match="groups"):
        dr.cross_validate(scores, cv=GroupKFold())


@pytest.mark.parametrize(
    "cv",
    [
        list(KFold(2).split(range(500))),
        [(np.arange(300) < 150, np.arange(300) >= 150)],
        PredefinedSplit(np.arange(500) % 2),
    ],
)
def test_folds_of_other_rows_are_refused(cv):
    with pytest.raises(dr.InputError, match="400"):
        dr.cross_validate(dr.Scores(TRUTH, SCORES), cv=cv)


def test_no_more_folds_begin_when_time_is_up():
    point = dr.optimize(dr.Scores(TRUTH, SCORES), costs=COSTS, cv=5, time_limit=1e-9)
    assert point.held_out.folds == 1
    assert point.value <= COSTS[TRUTH, SCORES.argmax(axis=1)].mean()


def test_optimize_keeps_the_results_of_its_folds():
    scores, goal = dr.Scores(TRUTH, SCORES), {"costs": COSTS, "constraints": "recall[0] >= 0.9"}
    folds = list(KFold(4).split(SCORES))
    held_out = dr.optimize(scores, cv=folds, **goal).held_out
    table = dr.cross_validate(scores, cv=folds, **goal)
    assert held_out.values == pytest.approx(table.mean().to_dict())
    assert held_out.constraints_met == {
        k: sum(v) for k, v in table.attrs["constraints_met"].items()
    }
    gain = held_out.values["argmax"] - held_out.values[held_out.chosen]
    assert held_out.gains["argmax"].value == pytest.approx(gain)
