import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(200, 3)
LOGS = np.log(SCORES)
COSTS = np.array([[0, 1, 4], [2, 0, 1], [30, 9, 0]])
SCALES = {
    "extreme probabilities": ("probability", SCORES**60),
    "flat probabilities": ("probability", SCORES**1e-4),
    "zeros": ("probability", (SCORES**4).round(4)),
    "wide logits": ("logit", 500 * LOGS),
    "a favoured first class": ("logit", np.add(LOGS, [200, 0, 0])),
    "masked logits": ("logit", np.where(SCORES < 0.03, -1e30, 50 * LOGS)),
    "long distances": ("distance", -1e9 * LOGS),
    "short distances": ("distance", -1e-20 * LOGS),
}


def scores_of(name):
    kind, values = SCALES[name]
    return dr.Scores(TRUTH, values, kind=kind, labels=[0, 1, 2])


def as_stored_by_0_2(store, *, complete):
    root = json.loads((store / "zarr.json").read_text())
    del root["attributes"]["weight_type"]
    root["attributes"].pop("spans_scores", None)
    root["attributes"]["complete"] = complete
    (store / "zarr.json").write_text(json.dumps(root))


def test_ordinary_scores_get_the_standard_axes():
    scores = dr.Scores(TRUTH, SCORES)
    standard = dr.roc_grid(scores, resolution=9, log10_range=(-3, 3))
    assert dr.roc_grid(scores, resolution=9).counts.equals(standard.counts)


@pytest.mark.parametrize("name", SCALES)
def test_the_best_point_is_nearly_the_best_of_all_weights(name):
    scores = scores_of(name)
    surface = dr.roc_grid(scores, resolution=301).persist()
    best = dr.optimize(scores, costs=COSTS, rule="weights")
    point = surface.best(costs=COSTS)
    assert point.value <= 1.03 * best.value
    np.testing.assert_array_equal(point.evaluate(scores).counts, point.counts)
    assert (surface.offsets == 0).all("label").sum() == 1


def test_the_axes_reach_every_row():
    surface = dr.roc_grid(scores_of("wide logits"), resolution=5).persist()
    for k in range(3):
        assert surface.metric(f"share[{k}]").max() == 1


def test_naive_bayes_on_thyroid(data):
    features = pd.read_csv(data / "features/thyroid.csv.gz")
    truth = features.pop("label")
    model = GaussianNB().fit(features, truth)
    scores = dr.Scores(truth, model.predict_proba(features), labels=model.classes_)
    best = dr.optimize(scores, costs=COSTS, rule="weights")
    assert dr.roc_grid(scores).best(costs=COSTS).value <= 1.03 * best.value


def test_the_axes_ignore_order_sharding_and_repeats(monkeypatch):
    monkeypatch.setattr("distroc.surface.axes._SAMPLE_ROWS", 10)
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 150)
    values = SCORES**60
    order = np.random.default_rng(0).permutation(400) % 200
    other = dr.Scores(da.from_array(TRUTH[order], 70), da.from_array(values[order], 70))
    expected = dr.roc_grid(dr.Scores(TRUTH, values), resolution=9).weights
    np.testing.assert_array_equal(dr.roc_grid(other, resolution=9).weights, expected)


def test_a_stored_grid_of_wide_scores_is_found_again(tmp_path):
    store = tmp_path / "s.zarr"
    surface = dr.roc_grid(scores_of("long distances"), resolution=9)
    surface.save(store)
    stored = dr.roc_grid(scores_of("long distances"), resolution=9).save(store)
    assert stored.to_xarray().equals(surface.to_xarray())
    assert stored.best(metric="recall[1]").value == 1


def test_a_store_that_was_begun_on_the_standard_axes_is_finished_on_them(tmp_path):
    store = tmp_path / "s.zarr"
    scores = scores_of("wide logits")
    expected = dr.roc_grid(scores, resolution=9, log10_range=(-3, 3)).save(store).counts.compute()
    with pytest.raises(dr.StoreError, match="other inputs or settings"):
        dr.roc_grid(scores, resolution=9).save(store)
    as_stored_by_0_2(store, complete=False)
    assert dr.roc_grid(scores, resolution=9).save(store).counts.equals(expected)
    replaced = dr.roc_grid(scores, resolution=9).save(store, overwrite=True)
    assert replaced.offsets.max() > 1000


def test_many_classes_of_confident_scores_are_sent_to_the_skeleton():
    truth, values = oracles.noisy_scores(200, 8)
    with pytest.raises(dr.InputError, match=r"too few for such confident scores.*roc_skeleton"):
        dr.roc_grid(dr.Scores(truth, values**9)).best()


WEIGHTS = 1 + 99 * (np.arange(200) % 3)
MAKERS = [
    lambda scores, store, **options: dr.roc_grid(scores, resolution=5).save(store, **options),
    lambda scores, store, **options: dr.roc_skeleton(
        scores, n_points=5, method="base", store=store, **options
    ),
]


@pytest.mark.parametrize("make", MAKERS, ids=["grid", "skeleton"])
def test_a_surface_remembers_what_its_weights_mean(tmp_path, make):
    store = tmp_path / "s.zarr"
    sampled = dr.Scores(TRUTH, SCORES, sample_weight=WEIGHTS)
    repeated = dr.Scores(TRUTH, SCORES, sample_weight=WEIGHTS, weight_type="frequency")
    make(sampled, store)
    stored = dr.open_surface(store)
    for surface in (stored, stored.persist(), stored.where([]), stored.evaluate(sampled)):
        for result in (surface, surface.point(0)):
            with pytest.raises(dr.InputError, match="weight_type"):
                result.intervals()
    with pytest.raises(dr.StoreError, match="weight_type='sampling'"):
        make(repeated, store)

    rows = np.arange(200).repeat(WEIGHTS)
    expected = stored.evaluate(dr.Scores(TRUTH[rows], SCORES[rows])).intervals().low.values
    np.testing.assert_allclose(make(repeated, store, overwrite=True).intervals().low, expected)
    as_stored_by_0_2(store, complete=False)
    np.testing.assert_allclose(make(sampled, store).intervals().low, expected)
