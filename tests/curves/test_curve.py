import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn import metrics

import distroc as dr

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.random(600) < 0.3
RISKS = stats.norm.cdf(RANDOM.normal(size=600) + 1.3 * TRUTH - 1).round(2)
WEAKER = (RISKS + RANDOM.random(600) / 2) / 1.5
WEIGHTS = RANDOM.uniform(0.5, 2, 600)
GROUPS = RANDOM.integers(30, size=600)
SITES = RANDOM.choice(["north", "south"], 600)

MEMBERS = {
    "auc": lambda curve: curve.auc(0.2),
    "average_precision": lambda curve: curve.average_precision(),
    "eer": lambda curve: curve.eer(),
    "table": lambda curve: curve.table([0.2, 0.5]),
    "best": lambda curve: curve.best("youden"),
    "band": lambda curve: curve.band("pr", simultaneous=True),
    "net_benefit": lambda curve: curve.net_benefit([0.2, 0.5]),
}


def numbers(result, site=None):
    if isinstance(result, dr.Estimate):
        return np.array([result.value, result.low, result.high])
    if isinstance(result, xr.Dataset):
        return result.sel(site=site).to_dataarray().to_numpy()
    return (result if site is None else result.loc[site]).to_numpy()


@pytest.fixture(scope="module")
def curve():
    return dr.Curve(TRUTH, RISKS, n_resamples=400)


@pytest.fixture(scope="module")
def asah(data):
    return pd.read_csv(data / "reference" / "aSAH.csv")


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_areas_are_those_of_scikit_learn(weights):
    curve = dr.Curve(TRUTH, RISKS, sample_weight=weights, n_resamples=0)
    for max_fpr in (None, 0.1, 1):
        expected = metrics.roc_auc_score(TRUTH, RISKS, sample_weight=weights, max_fpr=max_fpr)
        assert curve.auc(max_fpr).value == pytest.approx(expected)
    expected = metrics.average_precision_score(TRUTH, RISKS, sample_weight=weights)
    assert curve.average_precision().value == pytest.approx(expected)
    fpr, tpr, _ = metrics.roc_curve(TRUTH, RISKS, sample_weight=weights)
    assert curve.eer().value == pytest.approx(np.interp(1, fpr + tpr, fpr))


def test_the_table_has_the_measures_of_scikit_learn():
    curve = dr.Curve(TRUTH, RISKS, sample_weight=WEIGHTS)
    whole = curve.table()
    assert whole.index.tolist() == sorted(set(RISKS), reverse=True)
    for threshold, row in curve.table([0.5, 0.123]).iterrows():
        given = {"y_true": TRUTH, "y_pred": threshold <= RISKS, "sample_weight": WEIGHTS}
        tn, fp, fn, tp = metrics.confusion_matrix(**given).ravel()
        expected = {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "fpr": fp / (fp + tn)}
        expected |= {
            "recall": metrics.recall_score(**given),
            "specificity": metrics.recall_score(**given, pos_label=False),
            "precision": metrics.precision_score(**given),
            "npv": metrics.precision_score(**given, pos_label=False),
            "f1": metrics.f1_score(**given),
            "accuracy": metrics.accuracy_score(**given),
            "youden": metrics.balanced_accuracy_score(**given, adjusted=True),
            "mcc": metrics.matthews_corrcoef(**given),
        }
        assert row.to_dict() == pytest.approx(expected)
        assert whole[whole.index >= threshold].iloc[-1].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "constraints"),
    [
        ("youden", []),
        ("mcc", []),
        ("f1", ["npv >= 0.9"]),
        ("recall", ["specificity >= 0.9"]),
        ("precision", ["fpr <= 2e-1", "recall > 0.3"]),
        ("fpr", ["recall >= 0.8"]),
    ],
)
def test_the_best_threshold_is_the_best_row_of_the_table(curve, metric, constraints):
    table = curve.table()
    values = table.query(" and ".join(constraints))[metric] if constraints else table[metric]
    threshold = values.idxmin() if metric == "fpr" else values.idxmax()
    best = curve.best(metric, constraints)
    assert best["value"].to_dict() == {"threshold": threshold, metric: values[threshold]}
    assert (best["low"] < best["value"]).all()
    assert (best["value"] <= best["high"]).all()


def test_the_correction_takes_off_most_of_what_choosing_gains_on_noise():
    random = np.random.default_rng(0)
    truth = np.arange(100) < 50
    found = [
        dr.Curve(truth, random.normal(size=100) + truth, n_resamples=50).best("youden").iloc[1]
        for _ in range(150)
    ]
    errors = pd.DataFrame(found).mean() - (2 * stats.norm.cdf(0.5) - 1)
    assert errors["value"] > 0.04
    assert abs(errors["corrected"]) < 0.02


def test_no_row_is_positive_if_a_negative_leads_and_none_may_pass():
    best = dr.Curve([1, 1, 0], [1, 2, 3], n_resamples=99).best("recall", "fpr <= 0")
    assert best["value"].tolist() == [np.inf, 0]


def test_the_choice_is_exact_among_more_thresholds_than_resamples_try():
    random = np.random.default_rng(0)
    truth = random.random(20_000) < 0.5
    curve = dr.Curve(truth, random.normal(size=20_000) + truth, n_resamples=99)
    threshold = curve.best("youden").loc["threshold"]
    assert threshold["value"] == curve.table()["youden"].idxmax()
    assert 0.2 < threshold["low"] < 0.5 < threshold["high"] < 0.8


@pytest.mark.parametrize("options", [{}, {"groups": GROUPS}])
def test_the_interval_of_the_auc_is_near_that_of_auc_interval(options):
    expected = numbers(dr.auc_interval(TRUTH, RISKS, **options))
    assert numbers(dr.Curve(TRUTH, RISKS, **options).auc()) == pytest.approx(expected, abs=0.007)


def test_a_proportion_gets_the_mid_p_interval():
    truth = np.arange(10_020) < 20
    scores = np.where(truth, 1, 0)
    scores[:3] = -1
    found = dr.Curve(truth, scores, n_resamples=20_000).band().loc[0.5]
    for end, level in (("low", 0.975), ("high", 0.025)):
        successes = stats.binom(20, found[end])
        assert successes.cdf(16) + successes.pmf(17) / 2 == pytest.approx(level, abs=0.004)


def test_a_perfect_sample_leaves_doubt():
    curve = dr.Curve(np.arange(40) >= 20, np.arange(40))
    assert curve.auc().low < 0.97
    assert curve.eer().high > 0.05
    threshold = curve.best("youden").loc["threshold"]
    assert 10 < threshold["low"] < 19 < threshold["value"] < threshold["high"] < 30


def test_bands_are_nested_and_the_det_band_mirrors_the_roc_band(curve):
    for kind in ("roc", "pr", "det"):
        pointwise = curve.band(kind)
        whole = curve.band(kind, simultaneous=True)
        ordered = np.array([whole.low, pointwise.low, whole.value, pointwise.high, whole.high])
        assert (np.diff(ordered, axis=0) >= -1e-9).all()
        assert (whole.high - whole.low).sum() > 1.2 * (pointwise.high - pointwise.low).sum()
    mirrored = 1 - curve.band("roc").iloc[1:-1][["value", "high", "low"]].to_numpy()
    assert curve.band("det").to_numpy() == pytest.approx(mirrored)


@pytest.mark.parametrize("groups", [None, GROUPS])
@pytest.mark.parametrize("statistic", ["auc", "average_precision", "eer"])
def test_a_p_value_is_the_level_at_which_the_interval_leaves_out_zero(statistic, groups):
    def compare(confidence):
        options = {"groups": groups, "confidence": confidence, "n_resamples": 500}
        noisy = RISKS + np.random.default_rng(1).random(600) / 5
        return dr.Curve(TRUTH, RISKS, **options).compare(
            dr.Curve(TRUTH, noisy, **options), statistic
        )

    pvalue = compare(0.95).pvalue
    wider = compare(1 - pvalue * 0.999)
    narrower = compare(1 - pvalue * 1.001)
    assert wider.low <= 0 <= wider.high
    assert not narrower.low <= 0 <= narrower.high


def test_a_comparison_is_paired_and_takes_options(curve):
    other = dr.Curve(TRUTH, WEAKER)
    expected = dr.compare_auc(TRUTH, RISKS, WEAKER)
    assert numbers(curve.compare(other)) == pytest.approx(numbers(expected), abs=0.005)
    partial = curve.compare(other, max_fpr=0.2).value
    assert partial == pytest.approx(curve.auc(0.2).value - other.auc(0.2).value)
    assert curve.compare(curve).pvalue > 0.9


def test_asah_has_the_values_that_proc_publishes(asah, data):
    published = pd.read_csv(data / "reference" / "published_values.csv")
    published = published.set_index("statistic")["published"]
    curves = {
        name: dr.Curve(asah.outcome, asah[name], pos_label="Poor") for name in asah.columns[4:]
    }
    for name, curve in curves.items():
        auc = curve.auc()
        assert auc.value == pytest.approx(
            float(published[f"AUC {name} (Poor positive, higher = Poor)"])
        )
        assert auc.stderr == pytest.approx(
            float(published[f"DeLong variance {name}"]) ** 0.5, rel=0.08
        )
    for name in ("wfns", "ndka"):
        expected = published[f"partial AUC {name}, specificity 0.9 to 1, unstandardised"]
        assert curves[name].auc(0.1, standardize=False).value == pytest.approx(float(expected))
    for name in ("s100b", "ndka"):
        gain = curves["wfns"].compare(curves[name])
        ends = published[
            [f"paired DeLong wfns - {name}: 95% CI {end}" for end in ("lower", "upper")]
        ]
        assert [gain.low, gain.high] == pytest.approx(ends.astype(float).tolist(), abs=0.02)


def test_net_benefit_is_that_of_dcurves(asah):
    risks = asah.wfns.map({1: 0.1, 2: 0.3, 3: 0.5, 4: 0.7, 5: 0.9})
    found = dr.Curve(asah.outcome, risks, pos_label="Poor").net_benefit([0.1, 0.2, 0.3, 0.75])
    # From `dca` of dcurves 1.1.7.
    model = [0.292035398230089, 0.267699115044248, 0.212389380530973, 0.053097345132743]
    everyone = [0.292035398230089, 0.203539823008850, 0.089759797724399, -1.548672566371681]
    assert found["value"].tolist() == pytest.approx(model, abs=1e-12)
    assert found["treat_all"].tolist() == pytest.approx(everyone, abs=1e-12)
    assert (found["treat_none"] == 0).all()


@pytest.mark.parametrize("member", MEMBERS.values(), ids=MEMBERS)
def test_a_slice_has_the_results_of_its_own_rows(member):
    sites = np.where(~TRUTH & (GROUPS == 0), "healthy", SITES)
    sliced = dr.Curve(TRUTH, RISKS, by={"site": sites}, n_resamples=99)
    result = member(sliced)
    assert numbers(result, "south") == pytest.approx(numbers(member(sliced.sel(site="south"))))
    is_south = sites == "south"
    alone = member(dr.Curve(TRUTH[is_south], RISKS[is_south], n_resamples=0))
    assert numbers(result, "south").T[0] == pytest.approx(numbers(alone).T[0])
    assert np.isnan(numbers(result, "healthy").T[:3]).all()


@pytest.mark.parametrize("member", MEMBERS.values(), ids=MEMBERS)
def test_dask_gives_the_results_of_memory(member):
    columns = [TRUTH, RISKS, GROUPS]
    results = [
        member(dr.Curve(truth, risks, groups=groups, n_resamples=199))
        for truth, risks, groups in (columns, [da.from_array(own, 250) for own in columns])
    ]
    assert numbers(results[1]) == pytest.approx(numbers(results[0]), rel=1e-5)


def test_without_resamples_there_are_only_values():
    curve = dr.Curve(TRUTH, RISKS, groups=GROUPS % 2, n_resamples=0)
    results = [member(curve) for name, member in MEMBERS.items() if name != "table"]
    for result in [*results, curve.compare(curve)]:
        assert np.isfinite(result.value).all()
        assert np.isnan([result.low, result.high]).all()


def test_a_slice_with_too_few_groups_has_no_interval():
    groups = np.where(SITES == "north", GROUPS % 3, GROUPS)
    first, second = (
        dr.Curve(TRUTH, scores, groups=groups, by={"site": SITES}) for scores in (RISKS, WEAKER)
    )
    gain = first.compare(second).to_dataframe().notna()
    assert gain.loc["north"].to_dict() == {"value": 1, "low": 0, "high": 0, "pvalue": 0}
    assert gain.loc["south"].all()


def test_results_repeat_for_a_seed(curve):
    assert dr.Curve(TRUTH, RISKS, n_resamples=400).auc() == curve.auc()
    assert pickle.loads(pickle.dumps(curve)).auc() == curve.auc()
    assert dr.Curve(TRUTH, RISKS, n_resamples=400, random_state=1).auc() != curve.auc()


def test_views_describe_the_rows_and_escape_labels():
    labels = np.where(TRUTH, "<b>ill", "well")
    curve = dr.Curve(labels, RISKS, pos_label="<b>ill", groups=GROUPS)
    assert f"{TRUTH.sum()} positives ('<b>ill')" in repr(curve)
    assert "resamples of groups" in repr(curve)
    assert f"{curve.auc():.4g}" in curve._repr_html_()
    assert "<b>ill" not in curve._repr_html_()
    sliced = dr.Curve(TRUTH, RISKS, by={"site": SITES})
    assert sliced.sizes == {"site": 2}
    assert "site (2)" in sliced._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: dr.Curve([1, 1, 1], [1, 2, 3]), "two classes"),
        (lambda _: dr.Curve([0, 1], [1, 2], sample_weight=[1, 0]), "have the class 0"),
        (lambda _: dr.Curve(TRUTH, RISKS, groups=GROUPS % 5), "too few groups.* only 5"),
        (lambda _: dr.Curve(TRUTH, RISKS, groups=GROUPS % 9, n_resamples=50), "Raise n_resamples"),
        (lambda _: dr.Curve(TRUTH, RISKS, n_resamples=38), "at least 39"),
        (lambda _: dr.Curve(TRUTH, RISKS, n_resamples=-1), "whole number"),
        (lambda _: dr.Curve(TRUTH, RISKS, confidence=95), "between 0 and 1"),
        (lambda _: dr.Curve(TRUTH, RISKS + 0.5).net_benefit(), "needs probabilities"),
        (lambda _: dr.Curve(TRUTH, RISKS - 0.5).net_benefit(), "needs probabilities"),
        (lambda _: dr.Curve(TRUTH, RISKS, n_resamples=2**21).best("f1"), "limit"),
        (lambda curve: curve.net_benefit([20]), "Write 20% as 0.2"),
        (lambda curve: curve.table([np.nan]), "one or more numbers"),
        (lambda curve: curve.auc(max_fpr=0), "max_fpr"),
        (lambda curve: curve.band("lift"), "kind"),
        (lambda curve: curve.best("yuden"), "youden"),
        (lambda curve: curve.best("recall", "specificity >= 90"), "between 0 and 1"),
        (lambda curve: curve.compare(RISKS), "must be a Curve"),
        (lambda curve: curve.compare(curve, "f1"), "statistic"),
        (lambda curve: curve.compare(curve, "eer", max_fpr=0.1), "no option of 'eer'"),
        (lambda curve: curve.compare(dr.Curve(TRUTH[::-1], RISKS)), "same rows"),
        (lambda curve: curve.compare(dr.Curve(TRUTH, RISKS, groups=GROUPS)), "same rows"),
    ],
)
def test_bad_input_is_refused(curve, call, message):
    with pytest.raises(dr.InputError, match=message):
        call(curve)


def test_constraints_that_no_threshold_meets_show_the_nearest_miss(curve):
    with pytest.raises(dr.InfeasibleError, match=r"misses >= 0\.99"):
        curve.best("f1", ["recall >= 0.99", "specificity >= 0.99"])


def test_the_positive_class_is_not_guessed():
    labels = np.where(TRUTH, "sick", "well")
    with pytest.raises(dr.InputError, match="Name one as pos_label="):
        dr.Curve(labels, RISKS)
    assert dr.Curve(labels, pd.Series(RISKS, name="p_sick")).pos_label == "sick"


@pytest.mark.parametrize(
    "scores", [pd.DataFrame({"old": WEAKER, "new": RISKS}), np.column_stack([RISKS] * 3)]
)
def test_columns_that_are_not_the_classes_are_refused(scores):
    with pytest.raises(dr.InputError, match="positive class's score alone"):
        dr.Curve(TRUTH, scores)


def test_a_table_of_subjects_is_told_to_be_a_pair():
    with pytest.raises(dr.InputError, match=r"\(first, second\)"):
        dr.Curve(TRUTH, RISKS, groups=np.column_stack([GROUPS, GROUPS]))


@pytest.mark.parametrize("chunks", [None, {"row": 250}, {"row": 250, "model": 1}])
def test_slices_of_a_dimension_are_compared_as_the_same_rows(chunks):
    scores = xr.DataArray(np.column_stack([RISKS, WEAKER]), {"model": ["u", "v"]}, ("row", "model"))
    truth = xr.DataArray(TRUTH, dims="row").broadcast_like(scores)
    both = dr.Curve(truth, scores.chunk(chunks) if chunks else scores, dim="row")
    found = both.sel(model="u").compare(both.sel(model="v"))
    expected = dr.Curve(TRUTH, RISKS).compare(dr.Curve(TRUTH, WEAKER))
    assert numbers(found) == pytest.approx(numbers(expected))


def test_slices_of_a_key_are_other_rows_even_with_the_same_classes():
    both = dr.Curve(np.tile(TRUTH, 2), np.append(RISKS, WEAKER), by={"day": np.repeat([1, 2], 600)})
    with pytest.raises(dr.InputError, match="same rows"):
        both.sel(day=1).compare(both.sel(day=2))
