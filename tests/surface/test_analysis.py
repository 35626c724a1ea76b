import math
from itertools import product

import dask
import numpy as np
import pytest
import xarray as xr
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

import distroc as dr
from distroc.cli.output.surfaces import measure
from distroc.surface.surface import source_of
from tests import oracles

pytestmark = pytest.mark.usefixtures("small_tiles")


def make(form, n_classes=3, folder=None, weights=None):
    truth, values = oracles.noisy_scores(60, n_classes, seed=n_classes)
    scores = dr.Scores(truth, values, sample_weight=weights)
    if "grid" in form:
        surface = dr.roc_grid(scores, resolution={2: 500, 3: 21, 4: 7}[n_classes])
    else:
        offsets = np.random.default_rng(0).normal(size=(250, n_classes))
        surface = dr.roc_points(scores, offsets=offsets)
    return surface.save(folder / "s.zarr") if "stored" in form else surface


def afresh(surface):
    """The same surface, which remembers no results."""
    return dr.Surface(source_of(surface))


def flat(array):
    """Over (point, …)."""
    n_own = 2 if "true" in array.dims else 1
    return np.moveaxis(array.values.reshape(*array.shape[:n_own], -1), -1, 0)


def recalls(surface):
    return flat(surface.rates).diagonal(axis1=1, axis2=2)


FORMS = ["grid", "stored grid", "points", "stored points"]


@pytest.mark.parametrize(("form", "n_classes"), list(zip(FORMS * 2, [2, 3, 4] * 3, strict=False)))
@pytest.mark.parametrize("space", ["recall", "errors"])
def test_fronts_equal_brute_force(form, n_classes, space, tmp_path):
    def merits(surface):
        counts, diagonal = flat(surface.counts), np.eye(n_classes, dtype=bool)
        return counts[:, diagonal] if space == "recall" else -counts[:, ~diagonal]

    surface = make(form, n_classes, tmp_path)
    front = surface.pareto(space)
    assert sorted(merits(front).tolist()) == oracles.front(merits(surface)).tolist()
    truth, values = oracles.noisy_scores(60, n_classes, seed=n_classes)
    expected = oracles.point_counts("probability", truth, values, flat(front.weights))
    np.testing.assert_array_equal(front.counts, expected)


def test_rounding_of_weighted_counts_makes_no_front_of_its_own():
    plain, weighted = make("grid").pareto(), make("grid", weights=np.full(60, 0.1)).pareto()
    np.testing.assert_array_equal(weighted.weights, plain.weights)


def test_the_front_keeps_the_point_that_best_chooses(client):
    surface = make("grid")
    np.testing.assert_array_equal(surface.pareto().best().weights, surface.best().weights)


@pytest.mark.parametrize("form", FORMS)
def test_where_selects_what_a_mask_selects(form, tmp_path):
    surface = make(form, folder=tmp_path)
    chosen = surface.where("recall[0] >= 0.5").where(["recall[2] > 0.6"])
    mask = (recalls(surface)[:, 0] >= 0.5) & (recalls(surface)[:, 2] > 0.6)
    assert 0 < chosen.n_points == mask.sum() < surface.n_points
    for result in (chosen, chosen.persist(), chosen.save(tmp_path / "chosen.zarr")):
        found, expected = (t.to_dataframe().values for t in (result, surface))
        assert sorted(found.tolist()) == sorted(expected[mask].tolist())
        np.testing.assert_array_equal(result.point(-1).weights, found[-1, :3])


def test_a_surface_may_have_no_points(tmp_path):
    empty = make("grid").where(["recall[0] >= 1", "recall[1] >= 1", "recall[2] >= 1"])
    assert (empty.n_points, empty.counts.values.shape, len(empty.to_dataframe())) == (
        0,
        (3, 3, 0),
        0,
    )
    assert (empty.pareto().persist().n_points, empty.volume().value) == (0, 0)
    with pytest.raises(dr.InfeasibleError, match="no points"):
        empty.best()
    with pytest.raises(dr.InputError, match="no points"):
        empty.save(tmp_path)


def test_a_store_is_not_replaced_by_what_reads_it(tmp_path):
    stored = make("stored points", folder=tmp_path)
    other = dr.Scores(*oracles.noisy_scores(40, 3))
    for derived in (stored.pareto(), stored.pareto().persist(), stored.evaluate(other)):
        with pytest.raises(dr.StoreError, match="is read for this very surface"):
            derived.save(tmp_path / "s.zarr", overwrite=True)
    np.testing.assert_array_equal(stored.counts, make("points").counts)


@pytest.mark.filterwarnings("ignore")
def test_a_copy_that_xarray_reordered_is_not_opened(tmp_path):
    make("stored grid", folder=tmp_path)
    data = xr.open_zarr(tmp_path / "s.zarr", consolidated=False).load().drop_encoding()
    data.sortby("true", ascending=False).to_zarr(tmp_path / "copy.zarr")
    with pytest.raises(dr.StoreError, match="not as distroc wrote it"):
        dr.open_surface(tmp_path / "copy.zarr")


@pytest.mark.parametrize("form", FORMS)
def test_evaluate_counts_the_same_points_on_other_rows(form, tmp_path, no_compute):
    surface, (truth, values) = make(form, folder=tmp_path), oracles.noisy_scores(90, 3, seed=9)
    with no_compute():
        other = surface.evaluate(dr.Scores(truth, values[:, [2, 0, 1]], labels=[2, 0, 1]))
    expected = oracles.point_counts("probability", truth, values, flat(surface.weights))
    np.testing.assert_array_equal(flat(other.counts), np.moveaxis(expected, -1, 0))
    with pytest.raises(dr.InputError, match="kind 'logit'"):
        surface.evaluate(dr.Scores(truth, values, kind="logit"))


@pytest.mark.parametrize("form", ["grid", "stored points"])
def test_the_table_has_a_row_for_each_point(form, tmp_path):
    surface = make(form, folder=tmp_path)
    table = surface.to_dataframe()
    np.testing.assert_array_equal(table.filter(like="count"), flat(surface.counts).reshape(-1, 9))
    np.testing.assert_array_equal(table.filter(like="weight"), flat(surface.weights))
    np.testing.assert_array_equal(table["recall[1]"], recalls(surface)[:, 1])
    assert table.loc[77, "count[2, 0]"] == surface.point(77).counts[2, 0]
    assert surface.to_dataframe(lazy=True).compute().sort_index().equals(table)


def hull_volume(corners):
    n = corners.shape[1]
    shadows = [np.vstack([corners, np.eye(n)]) * kept for kept in product([0, 1], repeat=n)]
    return ConvexHull(np.unique(np.vstack(shadows), axis=0)).volume


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("hull", [False, True])
def test_volumes_are_exact_or_within_their_error(n_classes, hull, monkeypatch):
    surface = make("points", n_classes)
    expected = (hull_volume if hull else oracles.union_volume)(oracles.front(recalls(surface)))
    exact = surface.volume(hull=hull)
    assert (exact.value, exact.numerical_error) == (pytest.approx(expected, rel=1e-12), 0)

    monkeypatch.setattr("distroc.surface.analysis.volume.FRONT_CELLS", 0)
    with dask.config.set(scheduler="sync"):
        sampled = afresh(surface).volume(hull=hull)
    assert 0 < sampled.numerical_error < 0.003
    assert abs(sampled.value - expected) < 4 * sampled.numerical_error


@pytest.mark.parametrize("hull", [False, True])
def test_a_front_that_outgrows_its_limit_is_sampled_in_one_pass(hull, monkeypatch):
    surface = make("grid", 4).persist()
    exact = surface.volume(hull=hull)
    monkeypatch.setattr("distroc.surface.analysis.volume.MAX_EXACT_CLASSES", 0)
    monkeypatch.setattr("distroc.surface.analysis.hull.EXACT_CORNERS", {})
    monkeypatch.setattr("distroc.surface.analysis.volume._FIRST_WAVE", 1)
    whole = afresh(surface).volume(hull=hull)
    monkeypatch.setattr("distroc.surface.analysis.volume._most_gathered", lambda *_: 1)
    assert source_of(surface).tiling.n_blocks > 1
    assert afresh(surface).volume(hull=hull).value == pytest.approx(whole.value, rel=2e-5 * hull)
    assert abs(whole.value - exact.value) < 4 * whole.numerical_error


def test_info_refuses_another_marker_of_the_same_rows():
    truth, values = oracles.noisy_scores(60, 3)
    own, other = (dr.Scores(truth, truth + 3 * values[:, k], kind="marker") for k in (0, 1))
    surface = dr.roc_skeleton(own)
    assert set(measure(surface, own)) == {"volume", "vus"}
    with pytest.raises(dr.InputError, match="other rows"):
        measure(surface, other)


def test_a_tiny_volume_keeps_its_relative_precision(monkeypatch):
    truth, values = oracles.noisy_scores(2000, 20, separation=1)
    offsets = np.random.default_rng(0).normal(size=(12, 20)) / 3
    surface = dr.roc_points(dr.Scores(truth, values), offsets=offsets)
    exact = surface.volume()
    monkeypatch.setattr("distroc.surface.analysis.volume.MAX_EXACT_CLASSES", 0)
    sampled = afresh(surface).volume()
    assert exact.numerical_error == 0 < sampled.numerical_error < exact.value / 100 < 1e-12
    assert abs(sampled.value - exact.value) < 4 * sampled.numerical_error


def test_mixtures_reach_as_far_as_a_linear_programme_says():
    from distroc.kernels.geometry.mixtures import mixture_reach

    random = np.random.default_rng(0)
    points, rays = random.integers(5, size=(7, 40)) / 4, random.random((20, 7))
    columns = np.hstack([points, np.eye(7)])
    expected = [1 / linprog(np.ones(47), -columns, -ray).fun for ray in rays]
    np.testing.assert_allclose(mixture_reach(points, rays)[0], expected)


@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_perfect_is_one_and_chance_is_one_over_c_factorial(n_classes):
    truth, ones = np.arange(n_classes), np.ones(n_classes)
    perfect = dr.roc_points(dr.Scores(truth, np.eye(n_classes)), ones)
    useless = dr.roc_points(dr.Scores(truth, np.ones((n_classes, n_classes))), ones)
    assert (perfect.volume().value, useless.volume().value) == (1, 0)
    assert perfect.volume(hull=True).value == pytest.approx(1)
    assert useless.volume(hull=True).value == 1 / math.factorial(n_classes)


def test_a_class_with_no_rows_leaves_a_front_but_no_volume():
    surface = dr.roc_grid(dr.Scores([0, 1], np.eye(3)[:2] + 0.1, labels=[0, 1, 2]), resolution=5)
    assert surface.pareto().n_points == 1
    with pytest.warns(dr.DistrocWarning, match="no row has the class 2"):
        assert math.isnan(surface.volume().value)
