"""Figures of results that have dimensions."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import distroc as dr
from tests import oracles
from tests.plot.test_drawn_values import COSTS, cost_of, recall_of, words

TRUTH, SCORES = oracles.noisy_scores(240, 3)
KEYS = {"site": np.arange(240) // 120, "fold": np.random.default_rng(0).integers(4, size=240)}
AXES = [np.geomspace(0.05, 20, 19), np.geomspace(0.04, 30, 17)]
PLAIN = dr.Scores(TRUTH, SCORES)


def counts_of(rows, weights=None):
    weights = None if weights is None else weights[rows]
    counts = oracles.grid_counts("probability", TRUTH[rows], SCORES[rows], AXES, weights)
    return counts.reshape(3, 3, -1)


def front_points(gains, is_allowed=True):
    """The number of each point of the front. Of equal points, that with the shortest offsets."""
    offsets = np.log(np.stack(np.meshgrid(1, *AXES, indexing="ij"))).reshape(3, -1)
    gains = np.where(is_allowed, gains.round(12), -np.inf).T
    spreads = [
        np.where((gains == place).all(axis=1), offsets.var(axis=0), np.inf)
        for place in oracles.front(gains)
    ]
    return np.sort(np.argmin(spreads, axis=1))


def in_order(rows):
    return rows[np.lexsort(rows.round(9).T)]


def assert_band(ax, values):
    """Check each box against values of shape (slice, measure, point)."""
    boxes = [path.vertices for path in ax.collections[-1].get_paths()]
    drawn = np.array([[*box.min(axis=0), *box.max(axis=0)] for box in boxes])
    expected = np.vstack([np.nanmin(values, axis=0), np.nanmax(values, axis=0)]).T
    np.testing.assert_allclose(in_order(drawn), in_order(expected), atol=1e-12)


def recall_and_cost(counts):
    return np.array([recall_of(counts, 0), cost_of(counts)])


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["memory", "weighted", "dask", "stored"])
def test_a_band_is_the_range_of_the_pooled_fronts_points(ax, form, tmp_path):
    weights = np.random.default_rng(0).uniform(0.5, 2, 240) if form == "weighted" else None
    wrap = (lambda array: da.from_array(array, 100)) if form == "dask" else np.asarray
    scores = dr.Scores(wrap(TRUTH), wrap(SCORES), sample_weight=weights, by=KEYS)
    surface = dr.roc_grid(scores, axes=AXES)
    if form == "stored":
        surface = surface.save(tmp_path / "s.zarr")
    goal = {"costs": COSTS[:3, :3], "constraints": "recall[1] >= 0.4"}
    dr.plot.tradeoff(surface, "recall[0]", "cost", band="fold", ax=ax, **goal)

    pooled = counts_of(slice(None), weights)
    points = front_points(recall_and_cost(pooled) * [[1], [-1]], recall_of(pooled, 1) >= 0.4)
    assert len(points) > 5
    front = recall_and_cost(pooled)[:, points].T
    np.testing.assert_allclose(in_order(ax.lines[0].get_xydata()), in_order(front))
    folds = [recall_and_cost(counts_of(KEYS["fold"] == fold, weights)) for fold in range(4)]
    assert_band(ax, np.array(folds)[..., points])
    assert "lowest to highest over fold (4)" in ax.get_legend().get_texts()[-1].get_text()
    assert "Pooled over site. The dots and the front are pooled over fold." in words(ax)


def test_a_band_skips_a_slice_without_the_class_and_says_so(ax):
    folds = np.where((KEYS["fold"] == 3) & (TRUTH == 0), 0, KEYS["fold"])
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES, by={"fold": folds}), axes=AXES)
    dr.plot.tradeoff(surface, "recall[0]", "recall[2]", band="fold", ax=ax)

    def recalls(counts):
        with np.errstate(invalid="ignore"):
            return np.array([recall_of(counts, 0), recall_of(counts, 2)])

    points = front_points(recalls(counts_of(slice(None))))
    assert_band(ax, np.array([recalls(counts_of(folds == k)) for k in range(4)])[..., points])
    assert "skips undefined values: up to 1 " in words(ax)


def test_a_band_needs_a_dimension_of_the_surface(ax):
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES, by=KEYS), resolution=3)
    with pytest.raises(dr.InputError, match=r"band.*'day'.*only 'site', 'fold'"):
        dr.plot.tradeoff(surface, "recall[0]", "mcc", band="day", ax=ax)
    with pytest.raises(dr.InputError, match=r"band.*'fold', but there is none"):
        dr.plot.tradeoff(surface.sum(), "recall[0]", "mcc", band="fold", ax=ax)


def grid(scores):
    return dr.roc_grid(scores, axes=AXES)


DRAWINGS = {
    "curves of scores": lambda scores, ax: dr.plot.roc_curve(scores, ax=ax),
    "curves of a surface": lambda scores, ax: dr.plot.roc_curve(grid(scores), ax=ax),
    "dominance": lambda scores, ax: dr.plot.dominance(
        {"A": grid(scores), "B": dr.roc_grid(PLAIN, resolution=3)}, classes=[0, 1], ax=ax
    ),
    "pairwise_auc": lambda scores, ax: dr.plot.pairwise_auc(scores, ax=ax),
    "reliability": lambda scores, ax: dr.plot.reliability(
        scores, dr.optimize(PLAIN, costs=COSTS[:3, :3]), ax=ax
    ),
    "surface": lambda scores, ax: dr.plot.surface(grid(scores), ax=ax),
    "tradeoff": lambda scores, ax: dr.plot.tradeoff(grid(scores), "recall[0]", "mcc", ax=ax),
    "weight_map": lambda scores, ax: dr.plot.weight_map(grid(scores), ax=ax),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_other_figures_pool_the_slices_and_say_so(name):
    def drawn(scores):
        ax = Figure().add_subplot(projection="3d" if name == "surface" else None)
        DRAWINGS[name](scores, ax)
        values = [line.get_xydata() for line in ax.lines]
        values += [artist.get_array() for artist in [*ax.images, *ax.collections]]
        values += [artist.get_facecolor() for artist in ax.collections if name == "surface"]
        return values, words(ax)

    values, text = drawn(dr.Scores(TRUTH, SCORES, by=KEYS))
    expected, plain_text = drawn(PLAIN)
    np.testing.assert_equal(values, expected)
    assert "Pooled over site" in text
    assert "Pooled" not in plain_text


def test_pairwise_aucs_of_several_slices_are_refused(ax):
    table = dr.pairwise_auc(PLAIN)
    by_fold = xr.concat([table, 1 - table], "fold")
    with pytest.raises(dr.InputError, match=r"also lies over 'fold'.*\.sel"):
        dr.plot.pairwise_auc(by_fold, ax=ax)
    drawn = dr.plot.pairwise_auc(by_fold.isel(fold=1), ax=ax).images[0].get_array()
    np.testing.assert_allclose(drawn.filled(np.nan), 1 - table)


@pytest.mark.parametrize("across", ["pooled", "regret"])
def test_a_confusion_matrix_gives_the_value_of_its_pooled_counts(ax, across):
    point = grid(dr.Scores(TRUTH, SCORES, by=KEYS)).best(costs=COSTS[:3, :3], across=across)
    dr.plot.confusion(point, ax=ax)
    assert f"cost: {cost_of(point.counts):.4g}, pooled over site (2) × fold (4)" in words(ax)
