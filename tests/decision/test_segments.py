import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import distroc as dr
from distroc.decision.cells import Cells
from distroc.decision.intervals import interval
from distroc.goals.goal import Goal
from tests import oracles

SITES = ["St Mary", 'the "annex"', "west"]
COSTS = np.array([[0, 1], [2, 0]])
PLAIN = {"costs": COSTS, "calibration": "temperature"}


def rows(n_rows=3000, seed=0):
    random = np.random.default_rng(seed)
    site = random.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    truth = (random.random(n_rows) < 0.3).astype(int)
    logit = random.normal(truth * (2 - site / 2) - 1)
    return pd.DataFrame({"y": truth, "logit": logit, "site": np.take(SITES, site)})


def scores_of(table):
    return dr.Scores(table.y, table.logit, kind="logit", segment=table.site)


TABLE = rows()
SCORES = scores_of(TABLE)


def recalls(point, table=TABLE):
    found = pd.Series(point.predict(table.logit, segment=table.site))[table.y.to_numpy() == 1]
    return found.groupby(table.site[table.y == 1].to_numpy()).mean()


def test_a_floor_holds_in_each_segment_and_seeing_the_segment_is_cheaper():
    goal = PLAIN | {"constraints": "recall[1] >= 0.9 in each segment"}
    blind, seeing = (dr.optimize(SCORES, use_segment=use, **goal) for use in (False, True))
    assert recalls(blind).min() == pytest.approx(0.9, abs=0.01)
    assert recalls(blind).max() > 0.97
    assert recalls(seeing).between(0.9, 0.91).all()
    assert seeing.value < 0.9 * blind.value
    assert blind.predict([0.0]).tolist() == [1]
    assert seeing.goal["constraints"] == [goal["constraints"]]
    assert min(seeing.prices.values()) > 0


def test_a_constraint_can_name_one_segment():
    text = r'recall[1] >= 0.95 in "the \"annex\""'
    point = dr.optimize(SCORES, constraints=text, use_segment=True, **PLAIN)
    assert (recalls(point) >= 0.95).tolist() == [False, True, False]
    assert list(point.prices) == [text]


def test_a_gap_costs_what_a_linear_programme_says():
    random = np.random.default_rng(0)
    site = np.arange(1500) % 3
    q = random.beta(np.array([0.3, 1, 3])[site], np.array([0.8, 2, 7])[site])
    scores = dr.Scores(
        np.tile([0, 1], 1500),
        q.repeat(2),
        sample_weight=np.c_[1 - q, q].ravel(),
        weight_type="frequency",
        segment=site.repeat(2),
    )
    found = [np.outer(q * (site == s), [0, 1]) / q[site == s].sum() for s in range(3)]
    gaps = [a - b - 0.05 / 1500 for a in found for b in found if a is not b]
    best, prices = oracles.linear_programme(np.c_[1 - q, q] @ COSTS / 1500, gaps)
    point = dr.optimize(scores, constraints="gap(recall[1]) <= 0.05", use_segment=True, **PLAIN)
    assert np.ptp(point.by_segment()["recall[1]"]) <= 0.05
    assert best <= point.value <= 1.005 * best
    assert point.prices["gap(recall[1]) <= 0.05"] == pytest.approx(prices.sum(), rel=0.2)


def test_a_blind_rule_narrows_a_gap_as_the_best_threshold_does():
    point = dr.optimize(SCORES, constraints="gap(recall[1]) <= 0.1", **PLAIN)
    chosen = TABLE.logit.to_numpy() > np.sort(TABLE.logit)[:, None]
    found = np.array([chosen[:, (TABLE.y == 1) & (TABLE.site == s)].mean(axis=1) for s in SITES])
    costs = COSTS[TABLE.y.to_numpy(), chosen.astype(int)].mean(axis=1)
    assert point.value == pytest.approx(costs[np.ptp(found, axis=0) <= 0.1].min(), rel=0.01)


def test_results_by_segment_agree_with_pandas_also_for_lazy_rows():
    point = dr.optimize(SCORES, constraints="recall[1] >= 0.8 in each segment", **PLAIN)
    new = rows(seed=1)
    table = point.evaluate(scores_of(dd.from_pandas(new, 3))).by_segment()
    costs = pd.Series(COSTS[new.y, point.predict(new.logit)]).groupby(new.site)
    np.testing.assert_array_equal(table["rows"], costs.size())
    np.testing.assert_allclose(table["cost"], costs.mean())
    np.testing.assert_allclose(table["recall[1]"], recalls(point, new))
    n = ((new.site == "west") & (new.y == 1)).sum()
    ends = binomtest(round(table["recall[1]"]["west"] * n), n).proportion_ci()
    assert table.loc["west", ["recall[1] low", "recall[1] high"]].tolist() == pytest.approx(ends)
    assert table["constraints_met"].tolist() == (recalls(point, new) >= 0.8).tolist()


def test_priors_weigh_a_segments_rows_as_those_of_the_whole():
    goal = PLAIN | {"constraints": "precision[1] >= 0.3 in each segment"}
    point = dr.optimize(SCORES, priors=[0.9, 0.1], **goal)
    weights = (np.array([0.9, 0.1]) / np.bincount(TABLE.y))[TABLE.y] * point.predict(TABLE.logit)
    precisions = (TABLE.y * weights).groupby(TABLE.site).sum() / pd.Series(weights).groupby(
        TABLE.site
    ).sum()
    np.testing.assert_allclose(point.by_segment()["precision[1]"], precisions)


def test_a_missed_gap_shows_in_the_segments_that_lie_too_far_apart():
    truth = np.tile([0, 1], 300)
    sites = np.repeat(SITES, 200)
    point = dr.optimize(SCORES, constraints="gap(recall[1]) <= 0.15", **PLAIN)
    logits = 40.0 * truth - 20
    logits[200:220] = -20  # the recalls are 1, 0.9 and 0.8
    logits[400:440] = -20
    table = point.by_segment(scores=dr.Scores(truth, logits, kind="logit", segment=sites))
    assert table["recall[1]"].tolist() == [1, 0.9, 0.8]
    assert table["constraints_met"].tolist() == [False, True, False]


@pytest.mark.parametrize("priors", [None, [0.9, 0.1]])
def test_a_segments_cost_covers_though_its_classes_shares_are_uncertain(priors, monkeypatch):
    """The costly class is so rare in the small segment that it often has no row there."""
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 10)
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 500)
    keywords = {"costs": [[0, 1], [50, 0]], "priors": priors, "constraints": "cost <= 1 in a"}
    goal = Goal.parse((0, 1), keywords, ("a", "b"))
    goal = goal.with_objective(goal.constraints[0].measure)
    shares = np.array([[0.92, 0.05, 0.025, 0.005], [0.7, 0.1, 0.05, 0.15]])
    sizes = np.array([40, 400])
    true = goal.value((shares * sizes[:, None]).reshape(1, 2, 2, 2))
    tables = np.random.default_rng(0).multinomial(sizes, shares, (100, 2)).reshape(-1, 1, 2, 2, 2)
    low, high = np.transpose([interval(goal, Cells.of_frequencies(t), 0.025) for t in tables])
    assert ((low <= true) & (true <= high)).mean() >= 0.93


def test_a_gaps_interval_covers():
    goal = Goal.parse((0, 1), {"constraints": "gap(recall[1]) <= 0.1"}, tuple("abcd"))
    goal = goal.with_objective(goal.constraints[0].measure)
    random = np.random.default_rng(0)
    for true in ([0.8] * 4, [0.6, 0.8, 0.8, 0.9]):
        hits = random.binomial(40, true, (150, 4))
        tables = [np.array([[[[9, 1], [40 - k, k]] for k in pair]], float) for pair in hits]
        low, high = np.array(
            [interval(goal, Cells.of_frequencies(table), 0.025) for table in tables]
        ).T
        assert ((low <= np.ptp(true)) & (np.ptp(true) <= high)).mean() >= 0.95


def test_a_segment_that_cannot_be_judged_is_named_and_never_passes():
    goal = PLAIN | {"constraints": "recall[1] >= 0.5 in each segment"}
    lacking = TABLE[(TABLE.site != "west") | (TABLE.y == 0)]
    with pytest.raises(dr.InputError, match=r'no rows to judge .recall.1. in "west"'):
        dr.optimize(scores_of(lacking), **goal)
    with pytest.warns(dr.DistrocWarning, match='too few to judge .recall.1. in "west"'):
        dr.optimize(scores_of(pd.concat([lacking, TABLE.drop(lacking.index)[:3]])), **goal)
    point = dr.optimize(SCORES, **goal)
    for table in (lacking, TABLE[TABLE.site != "west"]):
        with pytest.warns(dr.DistrocWarning, match="west"):
            judged = point.evaluate(scores_of(table))
        assert not judged.constraints_met
        assert judged.by_segment()["too_few_rows"].tolist() == [False, False, True]


def test_a_new_segment_is_judged_if_the_rule_is_blind_and_else_refused():
    goal = PLAIN | {"constraints": "recall[1] >= 0.5 in each segment"}
    new = pd.concat([TABLE, TABLE[:300].assign(site="new", logit=-9.0)])
    assert not dr.optimize(SCORES, **goal).evaluate(scores_of(new)).constraints_met
    seeing = dr.optimize(SCORES, use_segment=True, **goal)
    with pytest.raises(dr.InputError, match="not seen the segment 'new'"):
        seeing.evaluate(scores_of(new))
    with pytest.raises(dr.InputError, match=r"row 3000 .* the segment 'new'"):
        seeing.predict(new.logit, segment=new.site)
    with pytest.raises(dr.InputError, match="needs each row's segment"):
        seeing.predict(new.logit)
    with pytest.raises(dr.InputError, match="needs each row's segment"):
        dr.optimize(SCORES, **goal).evaluate(dr.Scores(new.y, new.logit, kind="logit"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recall[1] >= 0.5 in East", "not a segment"),
        ("gap(recall[1]) >= 0.1", "only a ceiling"),
        ("gap(recall[1] <= 0.1", "cannot be read"),
    ],
)
def test_bad_constraints_are_refused(text, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize(SCORES, constraints=text, **PLAIN)


def test_bad_segments_are_refused():
    with pytest.raises(dr.LimitError, match="1 to 100 segments"):
        scores_of(TABLE.assign(site=np.arange(3000) % 101))
    with pytest.raises(dr.InputError, match=r"row 7 .* has no segment"):
        scores_of(TABLE.assign(site=TABLE.site.mask(TABLE.index == 7)))
    with pytest.raises(dr.InputError, match="needs segments"):
        dr.optimize(dr.Scores([0, 1], [0.1, 0.9]), use_segment=True)
