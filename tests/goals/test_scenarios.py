import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import distroc as dr
from tests import oracles

LOW = np.array([[0, 1, 1], [1, 0, 1], [2, 1, 0]])
HIGH = np.array([[0, 1, 4], [3, 0, 1], [9, 5, 0]])
TRUTH, VALUES = oracles.noisy_scores(300, 3, seed=2)
SCORES = dr.Scores(TRUTH, VALUES)
SIZES = np.bincount(TRUTH)
RANGES = {
    "one": {0: (0.02, 0.6)},
    "two, cut by the simplex": {0: (0.1, 0.7), 1: (0.2, 0.6)},
    "one fixed": {0: (0.1, 0.5), 2: 0.3},
    "all": {0: (0.1, 0.5), 1: (0.2, 0.6), 2: (0.1, 0.4)},
}

pytestmark = pytest.mark.filterwarnings("ignore:the best point is on the edge")


@pytest.fixture(scope="module")
def surface():
    return dr.roc_grid(SCORES, axes=[np.geomspace(0.03, 30, 11)] * 2).persist()


def rates_of(surface):
    return surface.rates.values.reshape(3, 3, -1)


def lattice_of(ranges):
    """List all priors in the ranges whose named shares are multiples of 0.02."""
    named = list(ranges)
    others = [k for k in range(3) if k not in ranges]
    steps = [np.arange(round(50 * np.min(r)), round(50 * np.max(r)) + 1) for r in ranges.values()]
    found = []
    for shares in product(*steps):
        rest = 50 - sum(shares)
        if rest == 0 or (rest > 0 and others):
            priors = np.zeros(3)
            priors[named] = shares
            priors[others] = rest * SIZES[others] / SIZES[others].sum()
            found.append(priors / 50)
    return np.array(found)


@pytest.mark.parametrize("name", RANGES)
def test_the_corners_give_the_worst_case_and_regret_of_the_whole_ranges(surface, name):
    steps = [np.unique([a, (a + b) / 2, b]) for a, b in zip(LOW.flat, HIGH.flat, strict=True)]
    tables = np.reshape(list(product(*steps)), (-1, 3, 3))
    by_class = np.einsum("tij,ijm->tim", tables, rates_of(surface))
    costs = (lattice_of(RANGES[name]) @ by_class).reshape(-1, surface.n_points)
    regrets = costs - costs.min(axis=1, keepdims=True)

    ranges = dr.scenarios(costs=(LOW, HIGH), priors=RANGES[name])

    for across, dense in ("pooled", costs), ("worst", costs), ("regret", regrets):
        point = surface.best(scenarios=ranges, across=across)
        assert point.value == pytest.approx(dense.max(axis=0).min(), abs=1e-12)


def test_the_vertices_hold_the_optimum_of_every_linear_programme():
    random = np.random.default_rng(0)
    for _ in range(20):
        low = random.integers(0, 4, 5) / 20
        high = low + random.integers(0, 9, 5) / 20
        listed = dr.scenarios(priors=dict(enumerate(zip(low, high, strict=True))))
        vertices = np.array([list(scenario["priors"].values()) for scenario in listed])
        assert len(np.unique(vertices.round(9), axis=0)) == len(vertices)
        for slopes in random.normal(size=(4, 6)):
            bounds = [*zip(low, high, strict=True), (0, 1)]
            least = linprog(slopes, A_eq=np.ones((1, 6)), b_eq=[1], bounds=bounds).fun
            assert (vertices @ slopes).min() == pytest.approx(least)


def test_other_classes_share_the_rest_as_in_each_slice():
    half = np.arange(300) % 2
    sliced = dr.roc_grid(dr.Scores(TRUTH, VALUES, by={"half": half}), resolution=11)
    each = sliced.best_each(costs=HIGH, scenarios=dr.scenarios(priors={0: (0.1, 0.4)}))
    for number, (scenario, share) in product((0, 1), enumerate((0.1, 0.4))):
        others = np.bincount(TRUTH[half == number])[1:]
        priors = [share, *(1 - share) * others / others.sum()]
        expected = sliced.sel(half=number).best(costs=HIGH, priors=priors).value
        assert each.value.sel(half=number, scenario=scenario).item() == pytest.approx(expected)


def test_other_classes_follow_the_priors_of_the_goal(surface):
    point = surface.best(
        costs=HIGH, priors=[0.6, 0.3, 0.1], scenarios=dr.scenarios(priors={0: 0.2})
    )
    assert point.value == pytest.approx(surface.best(costs=HIGH, priors=[0.2, 0.6, 0.2]).value)


def test_a_scenario_keeps_its_position_where_others_cannot_add_up(surface):
    ranges = dr.scenarios(costs=HIGH, priors=RANGES["all"])
    each = surface.best_each(scenarios=ranges)
    assert 0 < each.sizes["scenario"] < len(ranges)
    for number, value in each.value.to_series().items():
        assert surface.best(scenarios=[ranges[number]]).value == pytest.approx(value)


def test_optimize_tunes_for_the_worst_case_and_the_point_keeps_its_goal(tmp_path):
    ranges = dr.scenarios(costs=(LOW, HIGH), priors=RANGES["one"])
    point = dr.optimize(SCORES, scenarios=ranges)
    worst = (lattice_of(RANGES["one"]) @ (point.rates * HIGH).sum(axis=1)).max()
    assert point.value == pytest.approx(worst)
    low, high = point.intervals().loc["worst cost", ["low", "high"]]
    assert low < worst < high
    assert "Priors in the scenarios: 0 2.0% to 60.0%." in point._repr_html_()

    point.save(tmp_path / "point.json")
    for copy in dr.OperatingPoint.load(tmp_path / "point.json"), pickle.loads(pickle.dumps(point)):
        assert copy.goal == point.goal
        assert copy.evaluate(SCORES).value == pytest.approx(worst)


def test_frames_are_matched_by_label(surface):
    low = pd.DataFrame(LOW, [0, 1, 2], [0, 1, 2]).iloc[[1, 2, 0]]
    high = pd.DataFrame(HIGH.T, [0, 1, 2], [0, 1, 2]).iloc[::-1]
    framed = dr.scenarios(costs=(low, high.rename_axis(index="pred", columns="true")))
    found = surface.best(scenarios=framed, across="regret")
    expected = surface.best(scenarios=dr.scenarios(costs=(LOW, HIGH)), across="regret")
    assert found.value == pytest.approx(expected.value)


def test_one_table_of_two_classes_is_no_range():
    (scenario,) = dr.scenarios(costs=[[0, 1], [5, 0]])
    assert scenario["costs"].tolist() == [[0, 1], [5, 0]]


def test_past_the_limit_the_worst_case_is_exact_and_regret_needs_samples():
    truth, values = oracles.noisy_scores(300, 4, seed=3)
    surface = dr.roc_grid(dr.Scores(truth, values), resolution=9).persist()
    low = 1 - np.eye(4)
    high = low * np.arange(2, 18).reshape(4, 4)
    given = {"costs": (low, high), "priors": {0: (0.1, 0.5)}}
    parts = [dr.scenarios(costs=(low, high), priors={0: share}) for share in (0.1, 0.5)]
    every_corner = parts[0] + parts[1]
    assert len(every_corner) == 2 * 4096

    ranges = dr.scenarios(**given)
    point = surface.best(scenarios=ranges)
    assert len(ranges) == 2
    assert point.value == pytest.approx(surface.best(scenarios=every_corner).value)
    for scenarios in ranges, [*ranges, {"costs": low}], point.goal["scenarios"]:
        with pytest.raises(dr.LimitError, match="n_samples="):
            surface.best(scenarios=scenarios, across="regret")

    sampled = dr.scenarios(**given, n_samples=300)
    exact = surface.best(scenarios=every_corner, across="regret").value
    assert 0.5 * exact < surface.best(scenarios=sampled, across="regret").value <= exact
    assert surface.best(scenarios=sampled).value == point.value
    assert repr(sampled) == repr(dr.scenarios(**given, n_samples=300))
    assert repr(sampled) != repr(dr.scenarios(**given, n_samples=300, random_state=1))


def test_priors_with_too_many_corners_are_refused_or_sampled_with_a_warning():
    priors = dict.fromkeys(range(200), (0.001, 0.02))
    with pytest.raises(dr.LimitError, match="4,096 corners"):
        dr.scenarios(priors=priors)
    with pytest.warns(dr.DistrocWarning, match="lower bound"):
        sampled = dr.scenarios(priors=priors, n_samples=20)
    shares = np.array([list(scenario["priors"].values()) for scenario in sampled])
    np.testing.assert_allclose(shares.sum(axis=1), np.ones(20))
    assert ((shares[:, :-1] >= 0.001) & (shares[:, :-1] <= 0.02)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs ranges"),
        ({"costs": (HIGH, LOW)}, "low cost 4 is above the high one, 1, in row 0 and column 2"),
        ({"costs": (LOW, HIGH[:2])}, "one shape"),
        ({"costs": (1, 5)}, "pair of tables"),
        ({"costs": (0, HIGH)}, "pair of tables"),
        ({"costs": "costs.csv"}, "pair of tables"),
        ({"costs": (LOW, HIGH + np.inf)}, "finite"),
        ({"costs": (LOW, pd.DataFrame(HIGH))}, "same labels"),
        ({"priors": (0.1, 0.5)}, "must map classes"),
        ({"priors": {"a": (0.5, 0.1)}}, r"priors\['a'\]"),
        ({"priors": {"a": (2, 15)}}, "between 0 and 1"),
        ({"priors": {"a": None}}, "between 0 and 1"),
        ({"priors": {"a": (0.6, 0.7), "b": 0.5}}, "add up to 1.1"),
        ({"priors": {"a": 0.5}, "n_samples": 0}, "n_samples=0"),
        ({"priors": {"a": 0.5}, "n_samples": 10**9}, "past the limit"),
    ],
)
def test_bad_ranges_are_refused(given, message):
    with pytest.raises(dr.InputError, match=message):
        dr.scenarios(**given)


@pytest.mark.parametrize(
    ("scenarios", "message"),
    [
        (dr.scenarios(priors={"x": (0.1, 0.2)}), "'x', which is not a class"),
        (dr.scenarios(priors=dict.fromkeys(range(3), (0.1, 0.2))), "none of them add up to 1"),
        (dr.scenarios(priors={0: 0.1, "0": 0.2}), "twice"),
        ([{"priors": {0: 0.2, ...: 0.5}}], "the rest is 0.8"),
        ([{"priors": [0.7, 0.7, None]}], "at most 1"),
        ([{"priors": {0: 0.2}}], "leaves out"),
    ],
)
def test_priors_that_do_not_fit_the_classes_are_refused(surface, scenarios, message):
    with pytest.raises(dr.InputError, match=message):
        surface.best(costs=HIGH, scenarios=scenarios)


def test_a_rest_needs_rows_of_some_other_class():
    ranges = dr.scenarios(costs=HIGH, priors={0: (0.1, 0.4)})
    two = dr.Scores(TRUTH[TRUTH < 2], VALUES[TRUTH < 2], labels=[0, 1, 2])
    point = dr.roc_grid(two, resolution=9).best(scenarios=ranges)
    by_class = (point.rates * HIGH).sum(axis=1)[:2]
    assert point.value == pytest.approx(max(by_class @ [0.1, 0.9], by_class @ [0.4, 0.6]))
    assert np.isfinite(point.intervals().loc["worst cost"]).all()

    one = dr.Scores(TRUTH[TRUTH == 0], VALUES[TRUTH == 0], labels=[0, 1, 2])
    with pytest.raises(dr.InputError, match="priors gives a share to 1, 2"):
        dr.roc_grid(one, resolution=9).best(scenarios=ranges)
