"""What each figure holds, against plain NumPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from mpl_toolkits.mplot3d import Axes3D
from scipy.stats import t
from sklearn import metrics

import distroc as dr
from distroc.plot.downsample import front_of
from tests import oracles

COSTS = np.array([[0, 1, 2, 1], [3, 0, 1, 2], [9, 4, 0, 1], [2, 5, 1, 0]])


def grid(n_classes, resolution=9, kind="probability", weighted=False):
    """A surface, its counts by the oracle, and the weights of each axis."""
    truth, scores = oracles.noisy_scores(120, n_classes)
    scores = scores if kind == "probability" else np.log(scores)
    weights = np.random.default_rng(0).uniform(0.5, 2, 120) if weighted else None
    axes = [np.geomspace(0.1, 10 + k, resolution + k) for k in range(n_classes - 1)]
    surface = dr.roc_grid(dr.Scores(truth, scores, kind=kind, sample_weight=weights), axes=axes)
    return surface.persist(), oracles.grid_counts(kind, truth, scores, axes, weights), axes


def cost_of(counts):
    n = len(counts)
    return np.einsum("ij,ij...", COSTS[:n, :n], counts) / counts.sum(axis=(0, 1))


def recall_of(counts, k):
    return counts[k, k] / counts[k].sum(axis=0)


def marked(ax, name):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_label() == name])


def words(ax):
    return " ".join(text.get_text() for text in ax.texts).replace("\n", " ")


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.filterwarnings("ignore:the best point is on the edge")
@pytest.mark.parametrize(("kind", "weighted"), [("probability", False), ("logit", True)])
def test_a_map_shows_the_best_allowed_point_over_the_other_weights(ax, kind, weighted):
    surface, counts, axes = grid(4, 5, kind, weighted)
    point = surface.best(costs=COSTS, constraints=["recall[3] >= 0.6"])
    assert dr.plot.weight_map(surface, classes=[3, 1], point=point, ax=ax) is ax

    allowed = np.where(recall_of(counts, 3) >= 0.6, cost_of(counts), np.inf).min(axis=1)
    assert 0 < np.isinf(allowed).mean() < 1
    mesh, veil = ax.collections
    expected = np.where(np.isinf(allowed), cost_of(counts).min(axis=1), allowed)
    np.testing.assert_allclose(mesh.get_array(), expected)
    scale = (lambda weights: weights) if kind == "probability" else np.log
    places = np.stack(np.meshgrid(scale(axes[2]), scale(axes[0])), axis=-1)
    corners = mesh.get_coordinates()
    assert (corners[:-1, :-1] < places).all()
    assert (places < corners[1:, 1:]).all()
    veiled = veil.get_paths()[0].contains_points(places.reshape(-1, 2))
    np.testing.assert_array_equal(veiled, np.isinf(allowed).ravel())
    np.testing.assert_allclose(marked(ax, "chosen point"), [scale(point.weights[[3, 1]])])
    np.testing.assert_allclose(marked(ax, "plain argmax"), [scale(np.ones(2))])
    assert "best over the other" in words(ax)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    ("name", "pred", "best"), [("recall[1]", 1, np.max), ("rate[1, 2]", 2, np.min)]
)
def test_a_large_grid_keeps_the_best_point_of_each_cell(ax, monkeypatch, name, pred, best):
    monkeypatch.setattr("distroc.plot.weight_maps.GRID_CELLS", 4)
    truth, scores = oracles.noisy_scores(120, 3)
    axes = [np.geomspace(0.1, 10, 24)] * 2
    dr.plot.weight_map(dr.roc_grid(dr.Scores(truth, scores), axes=axes), name, ax=ax)
    rates = oracles.grid_counts("probability", truth, scores, axes)[1, pred] / (truth == 1).sum()
    expected = best(rates.reshape(4, 6, 4, 6), axis=(1, 3))
    np.testing.assert_allclose(ax.collections[0].get_array(), expected.T)


def test_a_wide_grid_is_zoomed_to_where_the_value_changes(ax):
    truth, scores = oracles.noisy_scores(120, 2)
    surface = dr.roc_grid(dr.Scores(truth, scores), resolution=401, log10_range=(-20, 20))
    low, high = np.log10(dr.plot.weight_map(surface, ax=ax).get_xlim())
    flips = np.log10(scores[:, 0] / scores[:, 1])
    assert -4 < low < np.quantile(flips, 0.02) < np.quantile(flips, 0.98) < high < 4


def test_one_weight_is_a_line(ax):
    surface, counts, (weights,) = grid(2)
    dr.plot.weight_map(surface, costs=COSTS[:2, :2], ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [weights, cost_of(counts)])


def test_priors_replace_those_that_a_points_scenarios_took_from_its_goal(ax):
    surface, counts, _ = grid(2)
    costs = [COSTS[:2, :2], COSTS[:2, :2].T]
    point = surface.point(0, scenarios=[{"costs": own} for own in costs], priors=[0.5, 0.5])
    dr.plot.weight_map(surface, "cost", point=point, priors=[0.9, 0.1], ax=ax)
    each = np.einsum("i,sij,ijp->sp", [0.9, 0.1], costs, counts / counts.sum(1, keepdims=True))
    np.testing.assert_allclose(ax.lines[1].get_ydata(), each.max(axis=0))


@pytest.mark.parametrize("kind", ["probability", "marker"])
def test_scattered_points_are_dots_at_their_parameters(ax, kind):
    truth, scores = oracles.noisy_scores(120, 3)
    places = np.array([[1.0, 2.0], [1.5, 4.0], [2.0, 3.0], [2.5, 2.5]])
    parameters = np.c_[np.ones(4), places] * [[1], [2], [3], [4]]
    if kind == "marker":
        scores, parameters = truth + scores[:, 0] + 1.2, places
    given = {"thresholds" if kind == "marker" else "weights": parameters}
    surface = dr.roc_points(dr.Scores(truth, scores, labels=[0, 1, 2], kind=kind), **given)
    dots = dr.plot.weight_map(surface, costs=COSTS[:3, :3], ax=ax).collections[1]
    np.testing.assert_allclose(dots.get_offsets(), places, rtol=0.01)
    counts = oracles.point_counts(kind, truth, scores, parameters)
    np.testing.assert_allclose(dots.get_array(), cost_of(counts))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("weighted", [False, True])
def test_a_tradeoff_has_the_front_of_the_points_that_meet_the_other_constraints(ax, weighted):
    surface, counts, _ = grid(3, 21, weighted=weighted)
    constraints = ["recall[0] >= 0.5", "recall[1] >= 0.8"]
    point = surface.best(costs=COSTS[:3, :3], constraints=constraints)
    dr.plot.tradeoff(surface, "recall[1]", "cost", point=point, ax=ax)

    pairs = np.stack([recall_of(counts, 1), cost_of(counts)], axis=-1)[recall_of(counts, 0) >= 0.5]
    expected = oracles.front(pairs.round(12) * [1, -1])[::-1] * [1, -1]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    gaps = abs(ax.collections[0].get_offsets()[:, None] - pairs).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-12, "every dot is a point"
    assert gaps.min(axis=0).max() < COSTS.max() / 256, "every point is near a dot"
    own = [recall_of(point.counts, 1), cost_of(point.counts)]
    np.testing.assert_allclose(marked(ax, "chosen point"), [own])
    assert ax.lines[-1].get_xdata() == [0.8, 0.8]


@pytest.mark.filterwarnings("ignore:the best point is on the edge")
def test_a_share_is_a_gain_where_the_goal_wants_more_of_it(ax):
    surface, counts, _ = grid(3)
    point = surface.best(metric="share[1]", constraints="recall[0] >= 0.5")
    dr.plot.weight_map(surface, point=point, ax=ax)
    assert ax.collections[0].cmap.name == "YlGnBu"
    pairs = np.stack([recall_of(counts, 0), counts[:, 1].sum(axis=0) / 120], axis=-1).reshape(-1, 2)
    for given in ({"point": point}, {"constraints": "share[1] >= 0.5"}):
        ax.clear()
        dr.plot.tradeoff(surface, "recall[0]", "share[1]", ax=ax, **given)
        np.testing.assert_allclose(ax.lines[0].get_xydata(), oracles.front(pairs)[::-1])
        assert "higher" in ax.get_ylabel()


def test_a_front_of_many_points_is_exact_or_too_close_to_tell():
    random = np.random.default_rng(0)
    pairs = random.normal(size=(2, 6000)).round(1)
    np.testing.assert_allclose(front_of(pairs).T[::-1], oracles.front(pairs.T))
    x = np.sort(random.random(200_000))[::-1]
    thin = front_of(np.array([x, 1 - x**2]))
    assert thin.shape[1] <= 16_384
    assert abs(np.interp(x, *thin[:, ::-1]) - (1 - x**2)).max() < 1 / 4096


@pytest.mark.usefixtures("small_tiles")
def test_a_relief_is_as_high_as_the_best_point_beyond_each_place(solid, monkeypatch):
    drawn = []
    monkeypatch.setattr(Axes3D, "plot_surface", lambda _, *xyz, **__: drawn.extend(xyz))
    surface, counts, _ = grid(4, 5)
    point = surface.point(17)
    dr.plot.surface(surface, classes=[2, 0, 3], point=point, ax=solid)
    x, y, z = (recall_of(counts, k).ravel() for k in (2, 0, 3))
    beyond = (x >= drawn[0][..., None] - 1e-12) & (y >= drawn[1][..., None] - 1e-12)
    np.testing.assert_allclose(drawn[2], (beyond * z).max(axis=2))
    star = np.ravel(solid.lines[0].get_data_3d())
    np.testing.assert_allclose(star, point.rates.diagonal()[[2, 0, 3]])


@pytest.mark.parametrize("lazy", [False, True])
def test_the_curves_of_scores_are_scikit_learns(ax, monkeypatch, lazy):
    monkeypatch.setattr("distroc.ranking.distributed_sort.RANGE_ROWS", 50)
    truth, scores = oracles.noisy_scores(200, 3)
    scores, weights = scores.round(2), np.random.default_rng(0).uniform(0.5, 2, 200)
    wrap = (lambda array: da.from_array(array, 70)) if lazy else np.asarray
    given = dr.Scores(wrap(truth), wrap(scores), sample_weight=wrap(weights))
    dr.plot.roc_curve(given, ax=ax)
    curves = [line.get_xydata() for line in ax.lines if len(line.get_xdata()) > 2]
    argmax = oracles.confusion(truth, scores.argmax(axis=1), 3, weights)
    for k, curve in enumerate(curves):
        arguments = {"y_true": truth == k, "y_score": scores[:, k], "sample_weight": weights}
        expected = np.transpose(metrics.roc_curve(**arguments, drop_intermediate=False)[:2])
        np.testing.assert_allclose(np.unique(curve.round(9), axis=0), expected, atol=1e-8)
        name = ax.get_legend().get_texts()[k].get_text()
        assert name == f"{k} (AUC {metrics.roc_auc_score(**arguments):.3f})"
        others = np.delete(argmax, k, axis=0)
        ring = [others[:, k].sum() / others.sum(), recall_of(argmax, k)]
        np.testing.assert_allclose(marked(ax, "plain argmax")[k], ring)
    assert len(curves) == 3


def test_scores_are_matched_to_the_classes_of_a_point(ax):
    truth, scores = oracles.noisy_scores(120, 3)
    point = dr.roc_points(dr.Scores(truth, scores), [[1, 3, 0.5]]).point(0)
    dr.plot.roc_curve(dr.Scores(truth, scores[:, ::-1], labels=[2, 1, 0]), point=point, ax=ax)
    np.testing.assert_allclose(marked(ax, "chosen point")[:, 1], point.rates.diagonal())
    auc = oracles.pair_auc(truth == 0, scores[:, 0])
    assert ax.get_legend().get_texts()[0].get_text() == f"0 (AUC {auc:.3f})"


def test_a_marker_is_cut_below_each_class(ax):
    truth, _ = oracles.noisy_scores(200, 3)
    values = truth + np.random.default_rng(0).normal(size=200)
    dr.plot.roc_curve(dr.Scores(truth, values, labels=[0, 1, 2], kind="marker"), ax=ax)
    aucs = [oracles.pair_auc(truth >= k, values) for k in (1, 2)]
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [f"1 or above (AUC {aucs[0]:.3f})", f"2 (AUC {aucs[1]:.3f})"]


@pytest.mark.usefixtures("small_tiles")
def test_the_curve_of_a_surface_has_its_best_points_as_corners(ax):
    surface, counts, _ = grid(3, 21)
    dr.plot.roc_curve(surface, classes=[1], ax=ax)
    false = counts[[0, 2], 1].sum(axis=0) / counts[[0, 2]].sum(axis=(0, 1))
    front = oracles.front(np.c_[-false.ravel(), recall_of(counts, 1).ravel()])
    np.testing.assert_allclose(ax.lines[1].get_xydata()[::2], front[::-1] * [-1, 1])


@pytest.mark.parametrize("argmax", [False, True])
def test_a_confusion_matrix_has_a_row_per_true_class(ax, argmax):
    truth, scores = oracles.noisy_scores(120, 3)
    point = dr.roc_points(dr.Scores(truth, scores), [[1, 3, 0.5]]).point(0)
    dr.plot.confusion(point, argmax=argmax, ax=ax)
    counts = oracles.confusion(truth, (scores * (1 if argmax else [1, 3, 0.5])).argmax(axis=1), 3)
    np.testing.assert_allclose(ax.images[0].get_array(), counts / counts.sum(axis=1)[:, None])
    for text in ax.texts[:9]:
        assert int(text.get_text().split()[0]) == counts[text.get_position()[::-1]]
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("true class", "predicted class")


def test_pairwise_aucs_have_a_row_per_true_class(ax):
    truth, scores = oracles.noisy_scores(120, 3)
    table = dr.pairwise_auc(dr.Scores(truth, scores))
    drawn = dr.plot.pairwise_auc(table.T, ax=ax).images[0].get_array()
    for true, other in np.argwhere(~np.eye(3, dtype=bool)):
        rows = np.isin(truth, [true, other])
        expected = oracles.pair_auc(truth[rows] == true, scores[rows, true])
        assert drawn[true, other] == pytest.approx(expected)


def test_a_study_shows_means_and_corrected_intervals(ax):
    values = np.random.default_rng(0).random((3, 2, 4, 5))
    values[2, 0, 0, 0] = np.nan
    coords = {"dataset": list("xyz"), "criterion": ["lse", "auc"], "ridge": [1, 2, 3, 4]}
    cube = xr.DataArray(values, coords | {"fold": range(5)}).to_dataset(name="auc")

    dr.plot.study(cube, ax=ax)
    np.testing.assert_allclose([line.get_xdata() for line in ax.lines], values.mean((2, 3)).T)
    assert "failed cell" in words(ax)
    ax.clear()
    dr.plot.study(cube, along="ridge", ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], values.mean((0, 3)))
    ax.clear()
    dr.plot.study(cube, compare="auc", ax=ax)
    gaps = (values[0, 1] - values[0, 0]).mean(axis=0)
    reach = t.ppf(0.975, 4) * gaps.std(ddof=1) * np.sqrt(1 / 5 + 1 / 4)
    ends = ax.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(ends, [gaps.mean() - reach, gaps.mean() + reach])


def test_a_data_set_that_failed_throughout_leaves_the_means_of_the_others(ax):
    values = np.random.default_rng(0).random((3, 2, 4))
    values[1] = np.nan
    coords = {"dataset": list("xyz"), "criterion": ["lse", "auc"], "ridge": [1, 2, 3, 4]}
    dr.plot.study(xr.DataArray(values, coords).to_dataset(name="auc"), along="ridge", ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], values[::2].mean(0))
    assert "Without 'y'" in words(ax)


def test_workers_reduce_a_stored_surface(ax, client, tmp_path):
    surface, counts, _ = grid(3)
    stored = surface.save(tmp_path / "s.zarr")
    dr.plot.weight_map(stored, costs=COSTS[:3, :3], ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), cost_of(counts).T)


def test_a_loaded_point_is_marked_at_its_cost_of_amounts(ax, tmp_path):
    truth, proba = oracles.noisy_scores(300, 2)
    scores = dr.Scores(truth, proba, amount=np.arange(300) % 7 + 1.0)
    goal = {"metric": "accuracy", "amount_costs": [[0, 1], [3, 0]]}
    point = dr.optimize(scores, constraints=["cost <= 100"], **goal)
    point.save(tmp_path / "point.json")
    curve = pd.DataFrame({"measure": [1.0, 2.0], "value": [0.6, 0.7]})
    curve.attrs = {"measure": "cost", "goal": "accuracy", "is_floor": False}
    dr.plot.tradeoff_curve(curve, point=dr.OperatingPoint.load(tmp_path / "point.json"), ax=ax)

    amounts = np.arange(300) % 7 + 1.0
    decisions = point.predict(proba, amount=amounts)
    cost = np.mean(amounts * np.array(goal["amount_costs"])[truth, decisions])
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[cost, point.value]])
