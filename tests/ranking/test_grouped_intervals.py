"""AUC intervals and tests with groups, more classes, other rows and missing values."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import distroc as dr

GROUPS = np.arange(60).repeat(10)


def patients(random, n_classes, one_class_each, shift=1.2):
    """Scores correlate by 0.5 within a patient's rows of one class."""
    truth = random.integers(n_classes, size=600)
    truth = truth[GROUPS] if one_class_each else truth
    shared = random.normal(size=(60, n_classes, n_classes))[GROUPS, truth]
    noise = (shared + random.normal(size=(600, n_classes))) / np.sqrt(2)
    return truth, noise + shift * np.eye(n_classes)[truth]


def options_for(n_classes, values, multi_class="ovo"):
    return (values[:, 1], {}) if n_classes == 2 else (values, {"multi_class": multi_class})


@pytest.mark.slow
@pytest.mark.parametrize("one_class_each", [True, False])
@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "raise"), (3, "ovo"), (4, "ovr")])
def test_clustered_intervals_cover(n_classes, multi_class, one_class_each):
    random, auc, covered = np.random.default_rng(0), norm.cdf(1.2 / np.sqrt(2)), []
    for _ in range(500):
        truth, values = patients(random, n_classes, one_class_each)
        values, options = options_for(n_classes, values, multi_class)
        found = dr.auc_interval(truth, values, groups=GROUPS, **options)
        covered.append(found.low <= auc <= found.high)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("design", ["grouped", "rows", "unpaired", "unpaired groups"])
def test_the_tests_hold_their_level(n_classes, design):
    random, pvalues = np.random.default_rng(1), []
    used = slice(None) if "group" in design else slice(None, None, 5)
    for _ in range(400):
        (truth, a), (other, b) = (patients(random, n_classes, "group" in design) for _ in "ab")
        if "unpaired" not in design:
            b = b + 1.2 * (np.eye(n_classes)[truth] - np.eye(n_classes)[other])
        if "group" not in design:
            a, b = (own + random.normal(0, 2, own.shape) for own in (a, b))  # hardly correlated
        (a, options), (b, _) = (options_for(n_classes, own[used]) for own in (a, b))
        options |= {"y_true_b": other[used]} if "unpaired" in design else {}
        options["groups"] = {"grouped": GROUPS, "unpaired groups": (GROUPS, GROUPS + 60)}.get(
            design
        )
        pvalues.append(dr.compare_auc(truth[used], a, b, **options).pvalue)
    assert 0.02 <= np.mean(np.less(pvalues, 0.05)) <= 0.07


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_the_value_is_scikit_learns_and_the_error_the_jackknifes(multi_class):
    truth, values = patients(np.random.default_rng(0), 3, False)
    values = np.exp(values.round(1))
    values /= values.sum(axis=1, keepdims=True)
    found = dr.auc_interval(truth, values, groups=GROUPS, multi_class=multi_class)
    assert found.value == pytest.approx(roc_auc_score(truth, values, multi_class=multi_class))
    others = (left != GROUPS for left in range(60))
    aucs = [dr.roc_auc_score(truth[own], values[own], multi_class=multi_class) for own in others]
    assert found.stderr == pytest.approx(np.sqrt(59) * np.std(aucs), rel=0.03)


def test_a_perfect_ranking_of_few_groups_leaves_doubt():
    found = dr.auc_interval(GROUPS > 29, GROUPS, groups=GROUPS)
    assert 0.8 < found.low < 0.92
    with pytest.warns(dr.DistrocWarning, match="more than one row, and group"):
        assert np.isnan(dr.auc_interval(GROUPS > 58, GROUPS, groups=GROUPS).low)


def test_the_unpaired_test_is_procs(data):
    table = pd.read_csv(data / "reference" / "aSAH.csv")
    men, women = (table[table.gender == own] for own in ("Male", "Female"))
    found = dr.compare_auc(men.outcome, men.s100b, women.s100b, y_true_b=women.outcome)
    assert found.pvalue == pytest.approx(0.6168, abs=5e-5)


@pytest.mark.parametrize("hold", [np.asarray, lambda values: da.from_array(values, 100)])
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_missing_rows_are_dropped_as_by_hand(hold, groups):
    truth, values = patients(np.random.default_rng(0), 2, False)
    truth, (a, b) = truth.astype(float), values.T
    truth[:100], a[150], b[151] = np.nan, np.nan, np.nan

    def check(function, *scores):
        kept = ~np.isnan([truth, *scores]).any(axis=0)
        given = [hold(own) for own in (truth, *scores)]
        found = function(*given, missing="drop", groups=groups, pos_label=0)
        clean = [own[kept] for own in (truth == 0, *scores)]
        expected = function(*clean, groups=None if groups is None else groups[kept])
        assert (found.value, found.low) == pytest.approx((expected.value, expected.low))

    check(dr.auc_interval, a)
    check(dr.compare_auc, a, b)


def test_pos_label_picks_its_column_by_name():
    truth, values = patients(np.random.default_rng(0), 3, False)
    frame = pd.DataFrame(values, columns=["x", "y", "z"])[["z", "x", "y"]]
    found = dr.auc_interval(np.take(["x", "y", "z"], truth), frame, pos_label="x")
    assert found == dr.auc_interval(truth == 0, values[:, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "groups has 2 rows"),
        ({"groups": [1, 2, None, 4]}, "missing values"),
        ({"pos_label": 7}, "pos_label"),
        ({"pos_label": 1, "multi_class": "ovo"}, "Give one"),
        ({"y_true_b": [0, 1, 0, 1], "groups": [1, 2, 3, 4]}, "must be a pair"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.compare_auc([0, 0, 1, 1], [1, 3, 2, 4], [1, 2, 3, 4], **options)
