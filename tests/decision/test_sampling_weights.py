"""Intervals and comparisons where each row is one draw, whatever its weight."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import distroc as dr

COSTS = np.array([[0, 1], [8, 0]])
GOALS = {
    "costs": {"costs": COSTS},
    "priors": {"costs": COSTS, "priors": [0.6, 0.4]},
    "amounts": {"costs": [[0, 1], [0, 0]], "amount_costs": [[0, 0], [1, 0]]},
}


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("distroc.decision.bootstrap.N_BATCHES", 20)
    monkeypatch.setattr("distroc.decision.bootstrap.N_DRAWS", 600)


def population(n_rows, random):
    proba = random.beta(0.6, 3, n_rows)
    rows = pd.DataFrame({"y": (random.random(n_rows) < proba) * 1, "score": proba**1.5})
    return rows.assign(
        site=random.integers(2, size=n_rows), amount=random.lognormal(2, 0.7, n_rows)
    )


def scores_of(rows, weights=None, **keywords):
    columns = {"segment": rows.site, "amount": rows.amount, "sample_weight": weights}
    return dr.Scores(rows.y, rows.score, labels=[0, 1], **columns, **keywords)


def survey(random):
    return population(500, random), 100 * random.lognormal(-0.32, 0.8, 500)


def by_score(random):
    """Low scores are seldom labelled, so a sample often lacks the heaviest missed positives."""
    rows = population(3000, random)
    weights = np.select([rows.score > 0.2, rows.score > 0.03], [1, 5], 25)
    is_labelled = random.random(3000) < 1 / weights
    return rows[is_labelled], weights[is_labelled]


def by_amount(random):
    """Rows with large amounts are the heavy ones, and all weights are below 1."""
    rows = population(2000, random)
    weights = np.where(rows.amount > 12, 10, 3)
    is_labelled = random.random(2000) < 1 / weights
    return rows[is_labelled], weights[is_labelled] / 1000


def tuned(goal):
    scores = scores_of(population(2000, np.random.default_rng(1)))
    return dr.optimize(scores, constraints="recall[1] >= 0.95 in each segment", **GOALS[goal])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the .* at the point's priors", "ignore:fewer than 10 rows")
@pytest.mark.parametrize(
    ("design", "goal"),
    [(survey, "costs"), (by_score, "costs"), (by_score, "priors"), (by_amount, "amounts")],
)
def test_intervals_cover(design, goal):
    def results(scores):
        judged = point.evaluate(scores)
        gain = point.compare(scores)
        site = judged.by_segment().loc[0, ["cost", "cost low", "cost high"]]
        table = judged.intervals().loc[["cost", "recall[1]", "precision[1]"]]
        return np.array([*table.to_numpy(), site, [gain.value, gain.low, gain.high]], float)

    point = tuned(goal)
    random = np.random.default_rng(0)
    truth = results(scores_of(population(10**6, random)))[:, 0]
    samples = [design(random) for _ in range(100)]
    values, lows, highs = np.transpose([results(scores_of(*rows)) for rows in samples], (2, 0, 1))
    assert ((lows <= truth) & (truth <= highs)).mean(axis=0).min() >= 0.93

    widest = 3 * 2 * 1.96 * values.std(axis=0)
    if goal == "amounts":
        # A cost's upper end allows for one more missed row with a large amount, however little
        # the values vary. The bootstrap draws that row's weight from an exponential distribution.
        step = np.mean([(w * rows.y * rows.amount).max() / w.sum() for rows, w in samples])
        allowance = -np.log(0.025) * step * np.array([1, 2])  # a site has half of the rows
        widest[[0, 3]] = 2 * 1.96 * values.std(axis=0)[[0, 3]] + allowance
    assert ((highs - lows).mean(axis=0) <= widest).all()


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.filterwarnings("ignore:the .* at the point's priors")
def test_the_scale_of_the_weights_does_not_matter(goal):
    point = tuned(goal)
    rows, weights = survey(np.random.default_rng(0))
    for first, second in [(weights, weights / 1e5), (None, np.full(500, 0.01))]:
        results = []
        for scores in (scores_of(rows, first), scores_of(rows, second)):
            gain = point.compare(scores)
            segments = point.by_segment(scores=scores).drop(columns="rows").to_numpy(float)
            results.append([*point.intervals(scores=scores).values.flat, *segments.flat, gain.low])
        assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_weights_that_depend_only_on_the_class_leave_the_recalls_intervals():
    point = tuned("costs")
    rows = population(500, np.random.default_rng(0))
    weighted = point.intervals(scores=scores_of(rows, np.where(rows.y, 1, 100)))
    plain = point.intervals(scores=scores_of(rows))
    np.testing.assert_allclose(
        weighted.filter(regex="^recall", axis=0), plain.filter(regex="^recall", axis=0)
    )


def test_frequencies_count_as_repeated_rows():
    point = tuned("costs")
    rows = population(200, np.random.default_rng(0))
    weighted = scores_of(rows, np.full(200, 3), weight_type="frequency")
    repeated = scores_of(pd.concat([rows] * 3))
    pd.testing.assert_frame_equal(
        point.intervals(scores=weighted), point.intervals(scores=repeated)
    )


def test_intervals_are_the_same_when_stored_and_for_lazy_rows(tmp_path, small_tiles):
    rows, weights = survey(np.random.default_rng(0))
    point = dr.optimize(scores_of(rows, weights), costs=COSTS)
    point.save(tmp_path / "point.json")
    columns = (da.from_array(np.array(column), 70) for column in (rows.y, rows.score, rows.site))
    truth, values, sites = columns
    lazy = dr.Scores(truth, values, segment=sites, sample_weight=da.from_array(weights, 70))
    for other in (
        dr.OperatingPoint.load(tmp_path / "point.json"),
        pickle.loads(pickle.dumps(point)),
        point.evaluate(lazy),
    ):
        pd.testing.assert_frame_equal(other.intervals(), point.intervals())
        pd.testing.assert_frame_equal(other.by_segment(), point.by_segment())


def test_a_point_from_a_surface_needs_the_rows():
    rows, weights = survey(np.random.default_rng(0))
    scores = dr.Scores(rows.y, rows.score, sample_weight=weights)
    point = pickle.loads(pickle.dumps(dr.roc_grid(scores).best()))
    with pytest.raises(dr.InputError, match=r"scores=.*weight_type="):
        point.intervals()
    assert point.intervals(scores=scores)["value"].iloc[0] == pytest.approx(point.value)


def test_too_few_rows_are_counted_as_draws():
    rows = population(400, np.random.default_rng(0))
    rows = rows.drop(rows.index[(rows.site == 1) & (rows.y == 1)][3:])
    scores = scores_of(rows, np.where(rows.site, 1000, 0.001))
    with pytest.warns(dr.DistrocWarning, match="too few to judge"):
        table = tuned("costs").by_segment(scores=scores)
    assert table["too_few_rows"].tolist() == [False, True]
