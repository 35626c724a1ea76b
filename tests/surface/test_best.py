from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

import distroc as dr
from distroc.storage.lease import Folder
from tests import oracles

COSTS = np.array([[0, 1, 4], [2, 0, 1], [9, 3, 0]])
METRICS = ["accuracy", "balanced_accuracy", "f1_macro", "mcc", "kappa", "gmean", "min_recall"]
METRICS += ["recall[1]", "f1[2]", "precision[0]", "specificity[1]", "share[2]", "rate[0, 1]"]
GOALS = [
    {"costs": COSTS},
    {"costs": COSTS - 3, "priors": [0.1, 0.6, 0.3]},
    {"scenarios": [{"costs": COSTS}, {"costs": COSTS.T, "priors": [0.6, 0.2, 0.2]}]},
    {"metric": lambda counts: counts[:, 0, 0] - counts[:, 1, 2] ** 2},
    {"metric": "f1_macro", "priors": [0.8, 0.1, 0.1]},
    *({"metric": name} for name in METRICS),
]
CONSTRAINTS = [
    [],
    [("recall[2]", ">=", 0.9)],
    [("precision[0]", ">=", 0.8), ("share[1]", "<=", 0.3)],
    [("specificity[1]", ">", 0.9), ("rate[2, 0]", "<", 0.1)],
]
COMPARE = {">=": np.greater_equal, "<=": np.less_equal, ">": np.greater, "<": np.less}


@pytest.fixture(scope="module", params=["plain", "tied and weighted"])
def stored(request, tmp_path_factory):
    truth, values = oracles.noisy_scores(150, 3, seed=1)
    scores = dr.Scores(truth, values)
    if request.param != "plain":
        scores = dr.Scores(truth, values.round(1), sample_weight=0.1 + np.arange(150) % 7 / 3)
    with patch.multiple("distroc.storage.tiling", BOX_POINTS=9, CHUNK_CELLS=400, BLOCK_CELLS=4000):
        return dr.roc_grid(scores, resolution=35).save(tmp_path_factory.mktemp("s") / "s.zarr")


@pytest.fixture(scope="module")
def in_memory(stored):
    return stored.persist()


@cache
def whole_arrays(surface):
    return surface.to_xarray().compute()


@cache
def whole_metric(surface, metric, priors):
    return surface.metric(metric, priors=priors).values


def scan(surface, goal, constraints):
    """The index and the value of the best point, from whole arrays."""
    data = whole_arrays(surface)
    priors = tuple(goal["priors"]) if "priors" in goal else None
    if "metric" in goal:
        values = whole_metric(surface, goal["metric"], priors)
    else:
        support = data.counts.sum("pred").values[:, 0, 0]
        costs = [
            np.einsum(
                "i,ij,ij...", s.get("priors", support / support.sum()), s["costs"], data.rates
            )
            for s in goal.get("scenarios", [goal])
        ]
        values = np.max(costs, axis=0)
    losses = np.nan_to_num(-values if "metric" in goal else values, nan=np.inf).round(11)
    for name, operator, limit in constraints:
        measured = whole_metric(surface, name, priors).round(11)
        losses[~COMPARE[operator](measured, limit)] = np.inf
    spreads = data.offsets.var("label").values.round(8)
    index = int(np.lexsort((spreads.ravel(), losses.ravel()))[0])
    return index, values.ravel()[index]


@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: str(goal.get("metric", [*goal]))[:20])
def test_skipping_finds_what_a_full_scan_finds(stored, in_memory, goal):
    for constraints in CONSTRAINTS:
        index, value = scan(in_memory, goal, constraints)
        texts = [f"{name} {operator} {limit}" for name, operator, limit in constraints]
        for surface in (stored, in_memory):
            point = surface.best(**goal, constraints=texts)
            assert point.value == pytest.approx(value, abs=1e-12)
            np.testing.assert_array_equal(point.weights, in_memory.point(index).weights)


def test_most_chunks_are_never_read(stored):
    with patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as read:
        stored.best(costs=COSTS)
    n_read = sum(call.args[1].startswith("counts/c/") for call in read.call_args_list)
    assert 0 < n_read <= 36 / 4


def test_the_nearest_miss_is_shown(stored):
    recalls = [stored.metric(f"recall[{k}]").values for k in range(3)]
    least = sum(np.maximum(0.99 - recall, 0) for recall in recalls).min()
    for surface in (stored, stored.persist()):
        with pytest.raises(dr.InfeasibleError, match="nearest miss") as caught:
            surface.best(constraints=[f"recall[{k}] >= 0.99" for k in range(3)])
        shown = [float(part.partition(",")[0]) for part in str(caught.value).split(" = ")[1:]]
        assert np.maximum(0.99 - np.array(shown), 0).sum() == pytest.approx(least, abs=1e-5)


def test_tuning_does_not_lose_to_argmax():
    point = dr.roc_grid(dr.Scores([0, 1, 2], 0.1 + 0.7 * np.eye(3))).best(metric="accuracy")
    assert (point.value, point.weights.tolist()) == (1, [1, 1, 1])


def test_a_floor_that_is_met_exactly_counts_as_met():
    surface = dr.roc_grid(dr.Scores([0] + [1] * 10, [0.1] + [0.9] * 7 + [0.2] * 3), axes=[[1]])
    assert surface.best(constraints="recall[1] >= 0.7").rates[1, 1] == 0.7
    with pytest.raises(dr.InfeasibleError):
        surface.best(constraints="recall[1] > 0.7")


def test_a_huge_cost_does_not_blur_the_small_ones():
    truth, values = oracles.noisy_scores(200, 3)
    surface = dr.roc_grid(dr.Scores(truth, values), resolution=41, log10_range=(-5, 5))
    forbidding = surface.best(costs=np.where(COSTS == 9, 1e15, COSTS))
    assert forbidding.value == surface.best(costs=COSTS, constraints="rate[2, 0] <= 0").value


def test_a_range_that_holds_the_point_back_is_reported():
    truth, values = oracles.noisy_scores(500, 2)
    scores = dr.Scores(truth, values * [1, 1e-4])
    assert dr.roc_grid(scores, resolution=13).best().value > 0.8
    surface = dr.roc_grid(scores, resolution=13, log10_range=(-3, 3))
    with pytest.warns(dr.DistrocWarning, match=r"highest weight of 1 \(1e\+03\)"):
        surface.best()


@pytest.mark.parametrize("limit", ["mcc <= 0", "kappa <= 0", "mcc >= 0"])
def test_rounding_does_not_decide_a_limit_of_zero(limit):
    scores = dr.Scores([0, 0, 0, 1, 1, 1], [0.2, 0.6, 0.9, 0.3, 0.5, 0.8])
    surface = dr.roc_points(scores, [[1, 1.5], [1, 0.8]]).persist()  # at chance, and below it
    for prior in np.arange(1, 20) / 20:
        assert surface.best(metric="kappa", constraints=limit, priors=[prior, 1 - prior]).value == 0


def test_the_cost_is_a_measure_and_a_limit(stored):
    priors = [0.2, 0.3, 0.5]
    expected = np.einsum("i,ij,ij...", priors, COSTS, stored.rates.values)
    np.testing.assert_allclose(stored.metric("cost", costs=COSTS, priors=priors), expected)
    cheap = stored.where("cost <= 0.9", costs=COSTS, priors=priors)
    assert 0 < cheap.n_points == (expected <= 0.9).sum()
    for call in (lambda: stored.metric("cost"), lambda: stored.where("cost <= 0.9")):
        with pytest.raises(dr.InputError, match="needs costs="):
            call()
    with pytest.raises(dr.InputError, match="goes with the measure 'cost'"):
        stored.metric("mcc", costs=COSTS)
