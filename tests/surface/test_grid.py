from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(200, 3)


@pytest.mark.filterwarnings("ignore:the score columns may be")
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    n_classes=st.integers(2, 6),
    kind=st.sampled_from(["probability", "logit", "distance"]),
    weighted=st.booleans(),
    rows_per_chunk=st.sampled_from([None, 1, 13]),
    rows_per_shard=st.sampled_from([1, 9, 100]),
    points_per_block=st.sampled_from([10, 1000]),
)
def test_counts_are_those_of_argmax_however_the_work_is_cut(
    seed, n_classes, kind, weighted, rows_per_chunk, rows_per_shard, points_per_block
):
    random = np.random.default_rng(seed)
    truth, values = oracles.noisy_scores(25, n_classes, seed)
    values = values.round(1)
    if kind != "probability":
        values = np.log(values, out=np.full_like(values, -np.inf), where=values > 0)
    weights = random.random(25) if weighted else None
    axes = [np.unique(random.choice([0.25, 0.5, 1, 2, 3, 9], 8 - n_classes)) for _ in values.T[1:]]
    inputs = [
        array if array is None or not rows_per_chunk else da.from_array(array, rows_per_chunk)
        for array in (truth, values, weights)
    ]
    cells = points_per_block * n_classes**2
    with (
        patch("distroc.data.shards.SHARD_CELLS", rows_per_shard * n_classes),
        patch.multiple("distroc.storage.tiling", CHUNK_CELLS=cells // 3, BLOCK_CELLS=cells),
    ):
        scores = dr.Scores(*inputs[:2], labels=np.unique(truth), kind=kind, sample_weight=inputs[2])
        counts = dr.roc_grid(scores, axes=axes).counts
    expected = oracles.grid_counts(kind, truth, values, axes, weights)
    np.testing.assert_allclose(counts, expected, rtol=1e-13 if weighted else 0)


def test_building_a_graph_computes_nothing(no_compute):
    with no_compute():
        scores = dr.Scores(da.from_array(TRUTH, 50), da.from_array(SCORES, 50), labels=[0, 1, 2])
        assert "1023 × 1023" in dr.roc_grid(scores)._repr_html_()
        surface = dr.roc_grid(scores, log10_range=(-3, 3))
        arrays = [*surface.to_xarray().values(), surface.metric("mcc", priors=[1, 2, 3])]
        assert "1023 × 1023" in repr(surface)
    assert all(isinstance(array.data, da.Array) for array in arrays)


def test_the_arrays_are_labelled(small_tiles):
    axes = [np.geomspace(0.1, 10, 21), np.geomspace(0.5, 8, 17)]
    surface = dr.roc_grid(dr.Scores(np.take(["x", "y", "z"], TRUTH), SCORES), axes=axes)
    expected = oracles.grid_counts("probability", TRUTH, SCORES, axes)
    for version in (surface, surface.persist()):
        data = version.to_xarray().compute()
        assert data.counts.dims == ("true", "pred", "weight_1", "weight_2")
        assert data.counts.dtype == np.int64
        np.testing.assert_array_equal(data.counts, expected)
        np.testing.assert_array_equal(data.rates.sel(true="y"), expected[1] / np.sum(TRUTH == 1))
        at = data.isel(weight_1=20, weight_2=3)
        assert at.weights.sel(label=["x", "y", "z"]).values.tolist() == [1, 10, axes[1][3]]
        np.testing.assert_array_equal(at.offsets, np.log(at.weights))
        for index in ((20, 3), (-1, 3), 20 * 17 + 3, {"weight_2": 3, "weight_1": 20}):
            np.testing.assert_array_equal(version.point(index).counts, expected[..., 20, 3])
            np.testing.assert_array_equal(version.point(index).weights, at.weights)
    for index in (21 * 17, (21, 0), (0,), 1.5):
        with pytest.raises(dr.InputError, match="no point of this surface"):
            surface.point(index)


def test_every_odd_resolution_holds_exactly_one():
    scores = dr.Scores([0, 1], [0.2, 0.7])
    for resolution in (None, *range(3, 200, 2)):
        axis = dr.roc_grid(scores, resolution=resolution).counts.weight_1.values
        assert axis[len(axis) // 2] == 1


def test_a_square_array_is_not_mistaken_for_its_transpose():
    values = np.array([[0.9, 0.8], [0.1, 0.2]])
    grids = [dr.roc_grid(dr.Scores([0, 1], v), axes=[[2]]).counts.data for v in (values, values.T)]
    first, second = da.compute(*grids)
    assert (first[0, 0, 0], second[0, 0, 0]) == (0, 1)


def test_a_class_with_no_rows_has_no_rates_but_can_be_predicted():
    scores = dr.Scores([0, 0, 1, 1], np.eye(3)[[0, 2, 1, 1]], labels=[0, 1, 2])
    surface = dr.roc_grid(scores, axes=[[1], [1]])
    assert surface.rates.sel(true=2).isnull().all()
    assert surface.counts.sel(true=0, pred=2) == 1
    with pytest.warns(dr.DistrocWarning, match="balanced_accuracy leaves out 2"):
        assert surface.best().value == 0.75
    with pytest.raises(dr.InputError, match="no row has the class 2"):
        surface.best(constraints=["recall[2] >= 0.5"])
    with pytest.raises(dr.InputError, match="gives a share to 2"):
        surface.best(priors=[1, 1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 10**6}, "1,000,000,000,000 points.*Lower the resolution"),
        ({"resolution": 10**30}, "limits"),
        ({"resolution": 1}, "resolution=1"),
        ({"resolution": 5.5}, "resolution=5.5"),
        ({"log10_range": (3, -3)}, "log10_range"),
        ({"log10_range": (0, 1e-16)}, "too narrow"),
        ({"axes": [[1]]}, "2 list"),
        ({"axes": [[1], [1, np.inf]]}, r"axes\[1\]\[1\] is inf"),
        ({"axes": [[0, 1], [1]]}, "positive"),
        ({"axes": [[1, 1], [1]]}, "does not rise"),
        ({"axes": [[1], [1]], "resolution": 3}, "replaces"),
    ],
)
def test_a_bad_grid_is_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.roc_grid(dr.Scores(TRUTH, SCORES), **options)


@pytest.mark.parametrize(
    "scores",
    [
        dr.Scores([0, 1, 2], [1, 2, 3], kind="marker"),
        dr.Scores(range(15), np.eye(15)),
        dr.Scores(range(100), np.eye(100)),
    ],
)
def test_what_suits_no_grid_is_sent_to_the_skeleton(scores):
    with pytest.raises(dr.InputError, match="roc_skeleton"):
        dr.roc_grid(scores)


@pytest.mark.slow
def test_worker_processes_give_the_same_results(client, small_tiles, tmp_path):
    scores = dr.Scores(da.from_array(TRUTH, 30), da.from_array(SCORES, 70)).persist()
    surface = dr.roc_grid(scores, resolution=21)
    axes = [surface.counts.weight_1.values] * 2
    expected = oracles.grid_counts("probability", TRUTH, SCORES, axes)
    for version in (surface, surface.persist(), surface.save(tmp_path / "s.zarr")):
        np.testing.assert_array_equal(version.counts, expected)
        point = version.best(metric=lambda counts: np.einsum("mii->m", counts))
        assert point.value == expected.trace().max() == point.evaluate(scores).counts.trace()
