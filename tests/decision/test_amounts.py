import dask.array as da
import numpy as np
import pytest

import distroc as dr
from tests import oracles

ACTIONS = ["allow", "review", "block"]
FIXED = np.array([[0, 2, 1], [0, 2, 0.0]])
PER_AMOUNT = np.array([[0, 0, 0.1], [1, 0, 0]])
GOAL = {
    "actions": ACTIONS,
    "costs": FIXED,
    "amount_costs": PER_AMOUNT,
    "calibration": "temperature",
}


def drawn(n_rows, random, spread=1.0):
    proba = random.beta(0.3, 2.5, n_rows)
    return (random.random(n_rows) < proba) * 1, proba, random.lognormal(3, spread, n_rows)


def row_costs(point, truth, proba, amounts):
    chosen = np.searchsorted(sorted(ACTIONS), point.predict(proba, amount=amounts).astype(str))
    chosen = np.argsort(ACTIONS)[chosen]
    return FIXED[truth, chosen] + amounts * PER_AMOUNT[truth, chosen]


def test_the_cost_is_that_of_a_linear_programme():
    _, q, amounts = drawn(1500, np.random.default_rng(0))
    both = np.c_[1 - q, q]
    scores = dr.Scores(
        np.tile([0, 1], 1500), q.repeat(2), sample_weight=both.ravel(), amount=amounts.repeat(2)
    )
    losses = (both @ FIXED + amounts[:, None] * (both @ PER_AMOUNT)) / 1500
    best, (price,) = oracles.linear_programme(
        losses, [np.tile([-0.02, 0.98, -0.02], (1500, 1)) / 1500]
    )
    point = dr.optimize(scores, constraints="share[review] <= 0.02", **GOAL)
    assert point.value == pytest.approx(best, rel=1e-3)
    assert point.prices["share[review] <= 0.02"] == pytest.approx(price, rel=0.1)


@pytest.mark.parametrize("priors", [None, [0.5, 0.5]])
def test_values_and_gains_are_means_over_the_rows(priors):
    truth, proba, amounts = rows = drawn(800, np.random.default_rng(0))
    scores = dr.Scores(truth, proba, amount=amounts)
    point, other = (
        dr.optimize(scores, priors=priors, constraints=c, **GOAL) for c in ([], "share[block] <= 0")
    )
    weights = None if priors is None else 1 / np.bincount(truth)[truth]
    cost, other_cost = (np.average(row_costs(p, *rows), weights=weights) for p in (point, other))
    assert point.value == pytest.approx(cost)
    assert point.counts.dtype == np.int64
    lazy = dr.Scores(*(da.from_array(a, 300) for a in rows[:2]), amount=da.from_array(amounts, 300))
    assert point.compare(lazy, other).value == pytest.approx(other_cost - cost)


@pytest.mark.parametrize(("spread", "n_rows"), [(0.5, 200), (1.5, 300), (2, 2000)])
@pytest.mark.slow
def test_intervals_cover_with_heavy_tails(spread, n_rows, monkeypatch):
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 30)
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 600)
    random = np.random.default_rng(0)
    truth, proba, amounts = everyone = drawn(10**6, random, spread)
    known = dr.Scores(truth[:3000], proba[:3000], amount=amounts[:3000])
    point = dr.optimize(known, constraints="share[review] <= 0.02", **GOAL)
    other = dr.optimize(known, constraints=["share[review] <= 0", "share[block] <= 0.1"], **GOAL)
    costs = row_costs(point, *everyone)
    per_row = np.array([costs, row_costs(other, *everyone) - costs])
    # The most that one row can cost, with its own class and amount.
    stakes = FIXED.max(axis=1)[truth] + amounts * PER_AMOUNT.max(axis=1)[truth]
    ends = []
    widest = []
    for rows in random.integers(10**6, size=(120, n_rows)):
        scores = dr.Scores(truth[rows], proba[rows], amount=amounts[rows])
        gain = point.compare(scores, other)
        ends.append([point.intervals(scores=scores).loc["cost"][1:], (gain.low, gain.high)])
        # An end lies at most `step + z * hypot(stderr, step)` away, where the extra row moves the
        # mean by `step`. With heavy tails, that row makes most of the width.
        step = stakes[rows].max() / n_rows
        stderr = per_row[:, rows].std(axis=1) / np.sqrt(n_rows)
        widest.append(2 * (step + 1.96 * np.hypot(stderr, step)))
    lows, highs = np.array(ends).transpose(2, 0, 1)
    true = per_row.mean(axis=1)
    assert ((lows <= true) & (true <= highs)).mean(axis=0).min() >= 0.93
    assert np.median((highs - lows) / widest, axis=0).max() <= 1


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_a_bad_amount_is_an_error_that_names_its_row(bad):
    truth, proba, amounts = drawn(200, np.random.default_rng(0))
    point = dr.optimize(dr.Scores(truth, proba, amount=amounts), **GOAL)
    amounts[150] = bad
    for call in (
        lambda: dr.Scores(truth, proba, amount=amounts),
        lambda: point.evaluate(dr.Scores(truth, proba, amount=da.from_array(amounts, 60))),
        lambda: point.predict(proba, amount=amounts),
    ):
        with pytest.raises(dr.InputError, match=r"row 150 .* amount"):
            call()


def test_a_goal_with_amounts_needs_them():
    with pytest.raises(dr.InputError, match="Give the scores amount="):
        dr.optimize(dr.Scores([0, 1], [0.1, 0.9]), **GOAL)
