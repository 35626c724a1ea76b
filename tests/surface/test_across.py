import json
import pickle
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest

import distroc as dr
from distroc.surface.surface import source_of
from tests import oracles

COSTS = np.array([[0, 1, 4], [2, 0, 1], [9, 3, 0]])
SCENARIOS = [
    {"costs": COSTS},
    {"costs": COSTS.T, "priors": [0.6, 0.2, 0.2]},
    {"costs": np.minimum(COSTS, 1)},  # never the dearest, but it has its own regret
]
GOALS = {
    "costs": {"costs": COSTS},
    "gains": {"costs": COSTS - 3, "priors": [0.1, 0.6, 0.3]},
    "scenarios": {"scenarios": SCENARIOS},
    "metric": {"metric": "balanced_accuracy"},
    "priors": {"metric": "accuracy", "priors": [0.7, 0.2, 0.1]},
}
AXES = [np.geomspace(0.01, 100, 15)] * 2
N_FOLDS = 4
FLOOR = 0.85
SMALL_BLOCKS = {"BOX_POINTS": 9, "CHUNK_CELLS": 400, "BLOCK_CELLS": 900}

pytestmark = pytest.mark.filterwarnings("ignore:the best point is on the edge")

TRUTH, VALUES = oracles.noisy_scores(240, 3, seed=1)
FOLD = np.arange(240) // 60
WEIGHTS = 0.1 + np.arange(240) % 7 / 3
POINTS = np.array([[1, b, c] for b in AXES[0] for c in AXES[1]])
SPREADS = np.log(POINTS).var(axis=1).round(9)


def counts_by_fold(weights):
    """Count by brute force, to the shape (fold, point, true, pred)."""
    counts = np.zeros((N_FOLDS, len(POINTS), 3, 3))
    for index, point in enumerate(POINTS):
        np.add.at(counts[:, index], (FOLD, TRUTH, (VALUES * point).argmax(axis=1)), weights)
    return counts


def losses_of(counts, goal):
    """Return the losses over (fold, scenario, point)."""
    sizes = counts.sum(axis=-1)
    rates = counts / sizes[..., None]
    losses = []
    for scenario in goal.get("scenarios", [goal]):
        priors = np.array(scenario.get("priors", sizes / sizes.sum(axis=-1, keepdims=True)))
        if goal.get("metric") == "balanced_accuracy":
            priors = np.full(3, 1 / 3)
        costs = scenario.get("costs", -np.eye(3))
        losses.append((priors[..., None] * rates * costs).sum(axis=(-2, -1)))
    return np.stack(losses, axis=1)


def recalls_of(counts):
    return counts[..., 2, 2] / counts[..., 2, :].sum(axis=-1)


def first_best(losses):
    tied = np.flatnonzero(losses <= losses.min() + 1e-11)
    return tied[SPREADS[tied].argmin()]


@pytest.fixture(scope="module", params=["blocks", "weighted points", "dask", "stored"])
def counted(request, tmp_path_factory):
    """Give a surface over folds, and its counts by brute force."""
    weights = WEIGHTS if request.param == "weighted points" else None
    values = da.from_array(VALUES, (100, 3)) if request.param == "dask" else VALUES
    scores = dr.Scores(TRUTH, values, by={"fold": FOLD}, sample_weight=weights)
    counts = counts_by_fold(1 if weights is None else weights)
    if request.param == "weighted points":
        return dr.roc_points(scores, POINTS), counts
    if request.param == "stored":
        return dr.roc_points(scores, POINTS).save(tmp_path_factory.mktemp("s") / "s.zarr"), counts
    if request.param == "dask":
        return dr.roc_grid(scores, axes=AXES), counts
    with patch.multiple("distroc.storage.tiling", **SMALL_BLOCKS):
        surface = dr.roc_grid(scores, axes=AXES)
    source = source_of(surface)
    source.slice_batches = lambda: [np.array([0, 1, 2]), np.array([3])]
    assert source.tiling.n_blocks > 1
    return surface, counts


@pytest.fixture(scope="module")
def surface():
    return dr.roc_grid(dr.Scores(TRUTH, VALUES, by={"fold": FOLD}), axes=AXES)


@pytest.mark.parametrize("floor", [0, FLOOR])
@pytest.mark.parametrize("across", ["worst", "regret"])
@pytest.mark.parametrize("name", GOALS)
def test_the_best_point_is_that_of_brute_force(counted, name, across, floor):
    surface, counts = counted
    goal = GOALS[name]
    losses = losses_of(counts, goal)
    is_feasible = recalls_of(counts) >= floor
    if across == "regret":
        losses -= np.where(is_feasible[:, None], losses, np.inf).min(axis=2, keepdims=True)
    worst = np.where(is_feasible.all(axis=0), losses.max(axis=(0, 1)), np.inf)
    expected = first_best(worst)
    sign = -1 if across == "worst" and "metric" in goal else 1

    point = surface.best(across=across, constraints=f"recall[2] >= {floor}", **goal)

    assert point.value == pytest.approx(sign * worst[expected], abs=1e-12)
    np.testing.assert_allclose(point.weights, POINTS[expected])
    np.testing.assert_allclose(point.counts, counts[:, expected].sum(axis=0))
    cases = np.argwhere(losses[..., expected] >= worst[expected] - 1e-12)
    under = " under scenarios[{}]" if name == "scenarios" else ""
    assert any(f"at fold={fold}{under.format(k)};" in repr(point) for fold, k in cases)
    assert point.constraints_met
    assert point.optimistic


@pytest.mark.parametrize("name", GOALS)
def test_each_best_point_is_that_of_brute_force(counted, name):
    surface, counts = counted
    goal = GOALS[name]
    losses = np.where(recalls_of(counts)[:, None] >= FLOOR, losses_of(counts, goal), np.inf)

    each = surface.best_each(constraints=f"recall[2] >= {FLOOR}", **goal)

    assert each.value.dims == (("fold", "scenario") if name == "scenarios" else ("fold",))
    if name != "scenarios":
        each = each.expand_dims("scenario", axis=1)
    for fold, scenario in np.ndindex(losses.shape[:2]):
        expected = first_best(losses[fold, scenario])
        found = each.isel(fold=fold, scenario=scenario)
        sign = -1 if "metric" in goal else 1
        assert found.value.item() == pytest.approx(sign * losses[fold, scenario, expected])
        np.testing.assert_allclose(found.weights, POINTS[expected])
        np.testing.assert_allclose(found.counts, counts[fold, expected])


def test_a_stored_surface_without_dimensions_has_regret_over_scenarios(tmp_path):
    stored = dr.roc_points(dr.Scores(TRUTH, VALUES), POINTS).save(tmp_path / "s.zarr")
    (losses,) = losses_of(counts_by_fold(1).sum(axis=0, keepdims=True), GOALS["scenarios"])
    regrets = (losses - losses.min(axis=1, keepdims=True)).max(axis=0)

    point = stored.best(scenarios=SCENARIOS, across="regret")
    assert point.value == pytest.approx(regrets.min())
    np.testing.assert_allclose(point.weights, POINTS[first_best(regrets)])
    each = stored.best_each(scenarios=SCENARIOS)
    np.testing.assert_allclose(each.value, losses.min(axis=1))
    np.testing.assert_allclose(each.weights, POINTS[[first_best(row) for row in losses]])

    pooled = stored.best(scenarios=SCENARIOS)
    worst = stored.best(scenarios=SCENARIOS, across="worst")
    assert worst.value == pytest.approx(pooled.value)
    np.testing.assert_array_equal(worst.weights, pooled.weights)


def test_one_case_has_no_regret_and_rounding_does_not_break_its_ties():
    # Three errors of 0.1 cost as much as one of 0.3, but not in floating point.
    scores = dr.Scores([0] * 4 + [1] * 2, [0.1, 0.6, 0.6, 0.6, 0.55, 0.9])
    surface = dr.roc_grid(scores, resolution=61)
    for costs in ([[0, 0.1], [0.3, 0]], [[0, 0.7], [2.1, 0]], [[0, 1.1], [3.3, 0]]):
        point = surface.best(costs=costs, across="regret")
        assert point.value == 0
        assert point.weights.tolist() == [1, 1]


def test_each_best_point_of_a_marker_has_thresholds():
    marker = [1, 2, 3, 4, 11, 12, 13, 14]
    scores = dr.Scores([0, 0, 1, 1] * 2, marker, kind="marker", by={"site": [*"aaaabbbb"]})
    surface = dr.roc_points(scores, thresholds=[[0], [2.5], [7], [12.5]])
    each = surface.best_each()
    assert set(each) == {"value", "thresholds", "counts"}
    assert each.thresholds.sel(boundary=1).to_series().to_dict() == {"a": 2.5, "b": 12.5}
    assert surface.best(across="worst").value == 0.5


@pytest.mark.parametrize("across", ["pooled", "worst", "regret"])
def test_a_point_says_what_its_value_is_and_keeps_that(surface, across, tmp_path):
    point = surface.best(scenarios=SCENARIOS, constraints="recall[2] >= 0.5", across=across)
    brief, long = {
        "pooled": (", pooled over fold (4);", "The slices of fold (4) are pooled"),
        "worst": ("<OperatingPoint: worst cost", "It meets the constraints in each slice."),
        "regret": ("<OperatingPoint: worst regret in cost", "worst cost, pooled"),
    }[across]
    assert brief in repr(point)
    assert long in point._repr_html_()

    point.save(tmp_path / "point.json")
    assert json.loads((tmp_path / "point.json").read_text())["value"] == point.value
    for copy in dr.OperatingPoint.load(tmp_path / "point.json"), pickle.loads(pickle.dumps(point)):
        assert copy.value == point.value
        assert repr(copy) == repr(point)
        assert copy._repr_html_() == point._repr_html_()


def test_evaluation_and_intervals_are_of_the_pooled_cost(surface):
    point = surface.best(costs=COSTS, across="regret")
    cost = (point.counts * COSTS).sum() / len(TRUTH)

    intervals = point.intervals()
    assert intervals.loc["cost", "value"] == pytest.approx(cost)
    assert intervals.columns.name.startswith("pooled")
    evaluated = point.evaluate(dr.Scores(TRUTH, VALUES))
    assert evaluated.value == pytest.approx(cost)
    assert repr(evaluated).startswith(f"<OperatingPoint: cost {cost:.4g};")
    assert "pooled over" in repr(point.evaluate(dr.Scores(TRUTH, VALUES, by={"fold": FOLD})))


def test_argmax_is_judged_as_the_point_is(surface):
    losses = losses_of(counts_by_fold(1), GOALS["costs"])
    regret = (losses - losses.min(axis=2, keepdims=True))[..., SPREADS.argmin()].max()
    document = surface.best(costs=COSTS, across="regret").__getstate__()["document"]
    assert document["across"]["argmax_value"] == pytest.approx(regret)


@pytest.fixture(scope="module")
def uneven():
    """Give a surface whose site "c" has no rows on day 2, and only the class 0 on day 1."""
    truth = [0, 0, 1, 1, 0, 0, 1, 1, 0, 0]
    values = [0.1, 0.2, 0.7, 0.8, 0.1, 0.6, 0.4, 0.9, 0.1, 0.3]
    by = {"site": [*"aaaaaaaacc"], "day": [1] * 4 + [2] * 4 + [1] * 2}
    return dr.roc_grid(dr.Scores(truth, values, by=by), resolution=61)


def test_slices_without_rows_are_left_out(uneven):
    point = uneven.best(metric="accuracy", across="worst")
    assert point.value == 0.75
    assert "Slices without rows are left out: 1." in point._repr_html_()
    each = uneven.best_each(metric="accuracy")
    np.testing.assert_array_equal(each.value, [[1, 0.75], [1, np.nan]])
    assert each.counts.sel(site="c", day=2).isnull().all()


@pytest.mark.parametrize("goal", [{"constraints": "recall[1] >= 0.5"}, {"priors": [0.5, 0.5]}])
def test_a_slice_without_a_needed_class_is_refused_or_nan(uneven, goal):
    for across in ("worst", "regret"):
        with pytest.raises(dr.InputError, match="cannot be judged at site='c', day=1"):
            uneven.best(metric="accuracy", across=across, **goal)
    with pytest.warns(dr.DistrocWarning, match="NaN at site='c', day=1"):
        each = uneven.best_each(metric="accuracy", **goal)
    np.testing.assert_array_equal(each.value, [[1, 0.75], [np.nan, np.nan]])


def test_an_average_says_where_it_leaves_out_a_class():
    truth = [0, 1, 2, 0, 2]
    scores = dr.Scores(truth, 0.1 + 0.7 * np.eye(3)[truth], by={"day": [1, 1, 1, 2, 2]})
    surface = dr.roc_grid(scores, resolution=5)
    for call in surface.best_each, lambda: surface.best(across="worst"):
        with pytest.warns(dr.DistrocWarning, match="leaves out 1 .* day=2"):
            call()


def test_the_slice_that_misses_a_constraint_is_named(uneven):
    goal = {"metric": "accuracy", "constraints": "accuracy >= 0.9"}
    assert uneven.best(**goal).constraints_met
    for across in ("worst", "regret"):
        with pytest.raises(dr.InfeasibleError, match=r"(?s)site='a', day=2.*accuracy = 0\.75"):
            uneven.best(across=across, **goal)
    each = uneven.best_each(**goal)
    assert each.weights.isnull().all("label").values.tolist() == [[False, True], [False, True]]


def test_a_metric_that_is_undefined_in_a_slice_is_refused(uneven):
    for across in ("worst", "regret"):
        with pytest.raises(dr.InputError, match=r"undefined .* site='c', day=1"):
            uneven.best(metric="specificity[0]", across=across)


def test_bad_arguments_are_refused(surface):
    with pytest.raises(dr.InputError, match="Did you mean 'regret'"):
        surface.best(across="regrets")
    named = dr.roc_grid(dr.Scores(TRUTH, VALUES, by={"scenario": FOLD}), axes=AXES)
    with pytest.raises(dr.InputError, match=r"'scenario' .* Rename it"):
        named.best_each(scenarios=SCENARIOS)


@pytest.mark.parametrize(("across", "n_passes"), [("worst", 1), ("regret", 2)])
def test_counts_are_read_as_seldom_as_can_be(surface, across, n_passes):
    source = source_of(surface)
    with (
        patch.object(source, "slice_counts", wraps=source.slice_counts) as slice_counts,
        patch.object(source, "counts", wraps=source.counts) as counts,
    ):
        surface.best(scenarios=SCENARIOS, across=across)
    assert slice_counts.call_count + counts.call_count == n_passes
