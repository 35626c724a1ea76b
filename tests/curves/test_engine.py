"""The engine against NumPy and scikit-learn, with the very weights that it drew."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from distroc.curves import ranked as ranked_module
from distroc.curves import weighted
from distroc.curves.ranked import RankedRows
from distroc.curves.reading import read_rows
from distroc.errors import InputError, LimitError
from distroc.parallel.threads import inline
from distroc.ranking import distributed_sort

RATES = np.array([0, 0.013, 0.1, 0.25, 0.5, 0.77, 1])
THRESHOLDS = np.array([0.5, -np.inf, 9, -0.3, 1.0, 0.123, np.inf])


def rank(y, score, **options):
    return RankedRows(read_rows(y, score, **options))


def sample(n, decimals=1, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(n) < 0.4
    return y, (random.normal(size=n) + y).round(decimals), random


def results(curves):
    """Return all that the curves give, with shape (slices, results, resamples)."""
    areas = [curves.auc(), curves.auc(0.23), curves.average_precision(), curves.eer()]
    points = [curves.tpr_at(RATES), curves.fpr_at(RATES), curves.precision_at(RATES)]
    return np.hstack([np.stack(areas, axis=1), *points, *curves.counts(THRESHOLDS)])


def oracle(y, score, weights):
    cuts = np.unique(score)[::-1]
    fp = np.array([0, *(weights[~y & (score >= cut)].sum() for cut in cuts)])
    tp = np.array([0, *(weights[y & (score >= cut)].sum() for cut in cuts)])
    fpr = fp / fp[-1]
    tpr = tp / tp[-1]
    standardised = roc_auc_score(y, score, sample_weight=weights, max_fpr=0.23)
    least = 0.23**2 / 2
    areas = [
        roc_auc_score(y, score, sample_weight=weights),
        least + (2 * standardised - 1) * (0.23 - least),
        average_precision_score(y, score, sample_weight=weights),
        np.interp(1, fpr + tpr, fpr),
    ]
    reached = [np.flatnonzero((tpr >= rate) & (tp > 0))[0] for rate in RATES]
    return np.concatenate(
        [
            areas,
            np.interp(RATES, fpr, tpr),
            np.interp(-RATES, -tpr[::-1], fpr[::-1]),
            tp[reached] / (tp + fp)[reached],
            [weights[~y & (score >= cut)].sum() for cut in THRESHOLDS],
            [weights[y & (score >= cut)].sum() for cut in THRESHOLDS],
        ]
    )


def drawn_weights(y, n_resamples, seed=3, first=0, **options):
    """Return each row's weight in a comparison's resamples, from scores that list the rows."""
    listed = rank(y, -np.arange(len(y)), **options)
    fp, tp = (
        listed.paired_with(listed)[0].resample(n_resamples, seed, first).counts(-np.arange(len(y)))
    )
    return np.diff((fp + tp).sum(axis=0), axis=0, prepend=0)


def designs(n, random):
    weights = random.exponential(size=n)
    pair = (random.integers(12, size=n), random.integers(12, size=n))
    return {
        "plain": {},
        "sampling": {"sample_weight": weights},
        "frequency": {"sample_weight": random.integers(1, 40, n), "weight_type": "frequency"},
        "fractions": {"sample_weight": 1 + 3 * weights, "weight_type": "frequency"},
        "groups": {"groups": pair[0], "sample_weight": weights},
        "pairs": {"groups": pair},
    }


DESIGNS = list(designs(1, np.random.default_rng(0)))


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(distributed_sort, "RANGE_ROWS", 100)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("design", DESIGNS)
def test_values_and_resamples_are_exact(design, decimals):
    y, score, random = sample(150, decimals)
    options = designs(150, random)[design]
    ranked = rank(y, score, **options)
    own = np.asarray(options.get("sample_weight", np.ones(150)), float)
    assert_allclose(results(ranked.observed)[0, :, 0], oracle(y, score, own), atol=1e-11)

    found = results(ranked.paired_with(ranked)[0].resample(4, 3, first=254))[0]
    for b, weights in enumerate(drawn_weights(y, 4, first=254, **options).T):
        assert_allclose(found[:, b], oracle(y, score, weights), atol=1e-9)


def test_resamples_of_plain_rows_are_exact():
    y, score, _ = sample(300, 9)
    curves = rank(y, score).resample(3, 0)
    order = np.argsort(-score)
    weights = np.diff(sum(curves.counts(score[order]))[0], axis=0, prepend=0)
    for b in range(3):
        expected = oracle(y[order], score[order], weights[:, b])
        assert_allclose(results(curves)[0, :, b], expected, atol=1e-9)


@pytest.mark.parametrize("extras", [(9, 0, 0, 7), (0, 7, 9, 0), (30, 20, 25, 40)])
def test_extra_rows_are_rows_beyond_both_ends(extras):
    y, score, _ = sample(60)
    curves = rank(y, score).observed.with_extra_rows(top=extras[:2], bottom=extras[2:])
    weights = np.append(np.ones(60), extras)
    y = np.append(y, [False, True, False, True])
    score = np.append(score, [99, 99, -99, -99])
    expected = oracle(y[weights > 0], score[weights > 0], weights[weights > 0])
    assert_allclose(results(curves)[0, :25, 0], expected[:25], atol=1e-11)
    assert curves.counts([0.5])[0].item() == weights[~y & (score >= 0.5)].sum()


def test_each_slice_is_its_own_curve():
    y, score, random = sample(400)
    day = random.integers(4, size=400)
    site = random.integers(2, size=400) * (day > 0)  # one slice is empty
    y[(day == 3) & (site == 1)] = True  # and one has one class
    ranked = rank(y, score, by={"day": day, "site": site})
    found = results(ranked.observed)[..., 0]
    slices, thresholds, fp, tp = ranked.steps()
    for number in range(8):
        rows = 2 * day + site == number
        if number in (1, 7):
            assert np.isnan(found[number, :25]).all()
        else:
            assert_allclose(found[number], oracle(y[rows], score[rows], np.ones(rows.sum())))
        cuts = np.unique(score[rows])[::-1]
        assert_array_equal(thresholds[slices == number], cuts)
        assert_array_equal(fp[slices == number], (score[rows & ~y] >= cuts[:, None]).sum(axis=1))
        assert_array_equal(tp[slices == number], (score[rows & y] >= cuts[:, None]).sum(axis=1))
    dimensions, numbers = ranked.dimensions.select({"day": [2, 0]})
    chosen = ranked.select(dimensions, numbers)
    assert_array_equal(results(chosen.resample(5, 1)), results(ranked.resample(5, 1))[numbers])


@pytest.mark.parametrize("n", [1, 3, 0.25, 1000, 10**6])
def test_a_row_of_frequency_n_gets_a_gamma_weight(n):
    ranked = rank([0, 1], [0, 1], sample_weight=[n, n], weight_type="frequency")
    negatives, positives = ranked.resample(20_000, 0).totals
    assert stats.kstest(negatives[0], stats.gamma(n).cdf).pvalue > 0.01
    assert abs(stats.spearmanr(negatives[0], positives[0]).statistic) < 0.025


def test_a_pair_has_the_product_of_its_subjects_weights():
    pair = (["a", "b", "a", "b"], ["a", "b", "b", "a"])
    a, b, ab, ba = drawn_weights(np.array([0, 1, 0, 1]), 500, groups=pair)
    assert_allclose([ab, ba], [a * b, a * b], rtol=1e-6, atol=1e-12)
    assert stats.kstest(a, "expon").pvalue > 0.01


@pytest.mark.parametrize("n_rows", [30, 20_000])
def test_monte_carlo_error_is_that_of_independent_resamples(n_rows):
    y, score, _ = sample(n_rows, 9)
    ranked = rank(y, score)
    totals = np.array([ranked.resample(512, seed).totals[1][0] for seed in range(150)])
    z = (totals - y.sum()) / np.sqrt(y.sum())
    assert z.var() == pytest.approx(1, abs=0.02)
    assert z.mean(axis=1).std() * np.sqrt(512) == pytest.approx(1, abs=0.2)
    assert z.var(axis=1).std() / np.sqrt((2 + 6 / y.sum()) / 512) == pytest.approx(1, abs=0.2)


@pytest.mark.usefixtures("small_ranges")
@pytest.mark.parametrize("design", ["plain", "sampling", "frequency", "pairs"])
def test_dask_ranges_give_the_results_of_memory(design):
    y, score, random = sample(500)
    options = designs(500, random)[design] | {"by": random.integers(3, size=500)}
    in_memory = rank(y, score, **options)
    lazy = rank(da.from_array(y, 170), da.from_array(score, 170), **options)
    assert len(lazy.observed.trace.segments.ranges) == 5
    assert_allclose(results(lazy.observed), results(in_memory.observed), atol=1e-11)
    assert_allclose(lazy.steps(), in_memory.steps())
    assert_allclose([*vars(lazy.sizes).values()], [*vars(in_memory.sizes).values()])
    assert_allclose(results(lazy.resample(9, 1)), results(in_memory.resample(9, 1)), atol=1e-9)


@pytest.mark.usefixtures("small_ranges")
@pytest.mark.parametrize("design", ["plain", "sampling", "frequency", "groups"])
def test_a_common_score_travels_as_totals(design):
    y, score, random = sample(3000)
    score[random.random(3000) < 0.9] = 0.5
    options = designs(3000, random)[design]
    in_memory = rank(y, score, **options)
    lazy = rank(da.from_array(y, 1500), da.from_array(score, 1500), **options)
    assert lazy.observed.trace.segments.table["end"].max() < 1000
    assert_allclose(results(lazy.observed), results(in_memory.observed), atol=1e-9)
    spreads = [np.std(ranked.resample(4000, 0).totals, axis=2) for ranked in (lazy, in_memory)]
    assert_allclose(*spreads, rtol=0.06)


@pytest.mark.usefixtures("small_ranges")
def test_lazy_rows_pair_up_with_rows_in_memory():
    y, score, _ = sample(300)
    frame = dd.from_pandas(pd.DataFrame({"y": y, "score": -score}), npartitions=3)
    first, second = rank(y, score).paired_with(rank(frame["y"], frame["score"]))
    assert_allclose(first.resample(9, 0).auc() + second.resample(9, 0).auc(), 1)


@pytest.mark.slow
@pytest.mark.usefixtures("small_ranges")
def test_ranges_stay_on_a_cluster_and_survive_its_disk():
    y, score, random = sample(500)
    groups = random.integers(30, size=500)
    cluster = LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit="8GiB",
    )
    with cluster, Client(cluster):
        lazy = rank(da.from_array(y, 170), da.from_array(score, 170), groups=groups)
        (worker,) = cluster.workers.values()
        while worker.data.fast:
            worker.data.evict()
        assert len(worker.data.slow) >= 5
        found = results(lazy.resample(9, 1))
    assert_allclose(found, results(rank(y, score, groups=groups).resample(9, 1)), atol=1e-9)


def test_threads_and_batches_change_nothing(monkeypatch):
    y, score, _ = sample(20_000, 3)
    with inline(1):
        expected = results(rank(y, score).resample(600, 0))
    monkeypatch.setattr(weighted, "_BATCH_CELLS", 1000)
    with inline(3):
        assert_array_equal(results(rank(y, score).resample(500, 0, first=100)), expected[..., 100:])


def test_infinite_scores_and_no_rows():
    ranked = rank([0, 1, 0, 1], [-np.inf, np.inf, np.inf, 0])
    assert ranked.observed.auc().item() == 2.5 / 4
    assert ranked.score_range == (-np.inf, np.inf)
    empty = rank([0, 1], [0, 1], sample_weight=[0, 0], groups=[1, 2])
    assert np.isnan(results(empty.resample(3, 0))[0, :25]).all()
    assert not empty.sizes.groups.any()


def test_containers_are_aligned_and_incomplete_rows_dropped():
    y, score, random = sample(80)
    frame = pd.DataFrame({"y": np.where(y, "ill", "well"), "score": score}, np.arange(80) + 5)
    frame["group"] = random.choice(list("abcdefg"), 80)
    expected = rank(y[2:], score[2:], groups=frame["group"].to_numpy()[2:]).resample(5, 0).auc()
    frame.loc[5, "score"] = np.nan
    frame.loc[6, "group"] = None
    tables = [pl.from_pandas(frame), frame.to_xarray(), dd.from_pandas(frame, npartitions=3)]
    columns = [(table["y"], table["score"], table["group"]) for table in tables]
    columns.append(
        (frame["y"], frame["score"][::-1], frame["group"].sample(frac=1, random_state=0))
    )
    for truth, scores, groups in columns:
        ranked = rank(truth, scores, groups=groups, pos_label="ill", missing="drop")
        assert_allclose(ranked.resample(5, 0).auc(), expected)
    with pytest.raises(InputError, match="has no groups"):
        rank(y, score, groups=frame["group"])
    with pytest.raises(InputError, match="pair of arrays"):
        rank(y, score, groups=(y, y, y))


def test_a_group_has_one_weight_in_all_slices():
    y, score, random = sample(50)
    groups = xr.DataArray(random.integers(9, size=50), dims="row")
    truth = xr.DataArray([y, y], dims=("model", "row"))
    ranked = rank(truth, truth.copy(data=[score, -score]), groups=groups, dim="row")
    assert_allclose(ranked.resample(20, 0).auc().sum(axis=0), 1)


def test_sizes():
    pair = ([1, 1, 2, 3], [1, 2, 3, 3])
    sizes = rank([0, 0, 0, 1], [1, 2, 3, 4], sample_weight=[1, 3, 0, 2], groups=pair).sizes
    assert_allclose(sizes.totals, [[4, 2]])
    assert_allclose(sizes.effective_rows, [[16 / 10, 1]])
    assert_allclose(sizes.groups, [[2, 1]])
    assert_allclose(sizes.effective_groups, [[49 / 25, 1]])


def test_other_rows_cannot_be_paired():
    y = np.array([0, 0, 0, 1, 1, 1])
    score = np.arange(6.0)
    ranked = rank(y, np.where(score == 0, np.nan, score), missing="drop")
    others = [
        rank(y, np.where(score == 1, np.nan, score), missing="drop"),
        rank(y[::-1], score),
        rank(y, score, sample_weight=score),
        rank(y, score, sample_weight=score > 0, groups=score),
        rank(y, score, sample_weight=score > 0, by=y),
    ]
    for other in others:
        with pytest.raises(InputError, match="same rows"):
            ranked.paired_with(other)
    first, second = ranked.paired_with(rank(y, -score, sample_weight=score > 0))
    assert_allclose(first.resample(9, 0).totals, second.resample(9, 0).totals)


def test_limits(monkeypatch):
    ranked = rank(*sample(100)[:2])
    monkeypatch.setattr(ranked_module, "MAX_CURVE_STEPS", 10)
    with pytest.raises(LimitError, match="distinct scores"):
        ranked.steps()
    with pytest.raises(LimitError, match="n_resamples"):
        ranked.resample(10**5, 0).tpr_at(np.linspace(0, 1, 1000))
    with pytest.raises(LimitError, match="at most"):
        ranked.resample(10**7, 0)
    with pytest.raises(InputError, match="Rescale"):
        rank([0, 1], [0, 1], sample_weight=[1e200, 1e200])
