from fractions import Fraction

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import distroc as dr

NAMES = ["lse", "fld", "ter", "auc"]
X, Y = make_classification(90, 5, n_redundant=0, weights=[0.7], class_sep=0.7, random_state=0)
X3, Y3 = make_classification(300, 5, n_informative=3, n_classes=3, random_state=0)
WEIGHTS = np.arange(90) % 4


def fit(criterion="auc", X=X, y=Y, sample_weight=None, **options):
    options = {"n_hidden": 12, "ridge": 0.01} | options
    return dr.ClosedFormClassifier(criterion, **options).fit(X, y, sample_weight)


def with_constant(features):
    return np.column_stack([features, np.ones(len(features))])


@parametrize_with_checks([dr.ClosedFormClassifier(), dr.ClosedFormClassifier("lse", n_hidden=None)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_sigmoid_is_the_logistic_function():
    from distroc.kernels.sigmoid import sigmoid_in_place

    values = np.append(np.linspace(-50, 50, 10_000), [-1e300, 1e300]).reshape(-1, 3)
    expected = expit(values + [0, 1, -2])  # noqa: RUF005
    sigmoid_in_place(values, np.array([0.0, 1, -2]), np.zeros(3))
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    "criterion",
    [
        *map(dr.ScaledAUC.preset, NAMES),
        *dr.ScaledAUC.sample(2),
        dr.ScaledAUC([1, -2, 0.3], [0.5, 1, 0], [0.2, 0, -1], [1, 0.4, 2], [1, 3, 0.1]),
    ],
)
def test_the_solver_minimises_the_literal_sum_over_pairs(criterion):
    model = fit(criterion)
    features = with_constant(model.project(X))
    negatives = features[Y == 0]
    positives = features[Y == 1]
    sizes = {"negatives": len(negatives), "positives": len(positives)}
    rows = [np.sqrt(0.01) * np.eye(13)]
    targets = [np.zeros(13)]
    c = criterion
    for beta, gamma, u, v, weight in zip(c.beta, c.gamma, c.u, c.v, c.copy_weight, strict=True):
        shift = u * positives.mean(axis=0) + v * negatives.mean(axis=0)
        pairs = np.array([beta * n - gamma * p + shift for p in positives for n in negatives])
        root = np.sqrt(sizes.get(weight, weight) / len(pairs))
        rows.append(root * pairs)
        targets.append(np.full(len(pairs), -0.5 * root))
    scores = features @ np.linalg.lstsq(np.vstack(rows), np.concatenate(targets))[0]
    if criterion.threshold == "midpoint":
        scores -= (scores[Y == 0].mean() + scores[Y == 1].mean()) / 2
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-10)


@pytest.mark.parametrize("criterion", ["lse", "ter"])
def test_lse_is_ridge_regression_and_ter_its_class_weighted_form(criterion):
    model = fit(criterion)
    features = with_constant(model.project(X))
    weights = 1 / np.bincount(Y)[Y]
    ridge = Ridge(0.01, fit_intercept=False).fit(
        features, Y - 0.5, weights if criterion == "ter" else None
    )
    np.testing.assert_allclose(model.decision_function(X), ridge.predict(features), atol=1e-10)


def test_fld_is_linear_discriminant_analysis():
    ours = fit("fld", n_hidden=None, ridge=0).decision_function(X)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y).decision_function(X)
    theirs -= np.log(Y.mean() / (1 - Y.mean()))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-9)


@pytest.mark.parametrize("pair", [("auc", "ter"), ("lse", "fld")])
def test_without_a_ridge_the_criteria_rank_alike_in_pairs(pair):
    first, second = (fit(name, ridge=0).decision_function(X) for name in pair)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(1, abs=1e-9)


def test_sampled_members_score_the_positives_higher():
    members = dr.ScaledAUC.sample(30, random_state=1)
    assert len(set(members)) == 30
    assert min(dr.roc_auc_score(Y, fit(member).decision_function(X)) for member in members) > 0.7


def test_smaller_projections_are_nested():
    np.testing.assert_allclose(fit(n_hidden=5).project(X), fit().project(X)[:, :5], atol=1e-14)


@pytest.mark.parametrize("criterion", NAMES)
def test_each_class_is_fitted_against_the_rest(criterion):
    values = fit(criterion, X3, Y3).decision_function(X3)
    expected = [fit(criterion, X3, k == Y3).decision_function(X3) for k in range(3)]
    np.testing.assert_allclose(values.T, expected, atol=1e-9)
    assert dr.vus(dr.Scores(Y3, values, kind="logit")).value > 0.4


@pytest.mark.slow
def test_any_chunking_agrees_and_predictions_are_lazy(client, no_compute, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 35)
    order = np.argsort(Y)
    expected = fit(X=X.repeat(WEIGHTS, 0), y=Y.repeat(WEIGHTS)).decision_function(X)
    table = pd.DataFrame(X[order]).add_prefix("x")
    frame = dd.from_pandas(table.assign(y=Y[order], w=WEIGHTS[order]), npartitions=9)
    for inputs, new in [
        ([da.from_array(part[order], 11) for part in (X, Y, WEIGHTS)], da.from_array(X[order], 20)),
        ([frame[list(table)], frame.y, frame.w], frame[list(table)]),
    ]:
        model = fit("auc", *inputs)
        with no_compute():
            values = model.decision_function(new)
            labels = model.predict(new)
        np.testing.assert_allclose(values.compute(), expected[order], atol=1e-10)
        np.testing.assert_array_equal(labels.compute(), expected[order] > 0)


def test_threads_and_tiles_agree(monkeypatch):
    expected = fit("lse", X3, Y3).decision_function(X3)
    monkeypatch.setattr("distroc.classifiers.features._SPAN_ROWS", 30)
    monkeypatch.setattr("distroc.classifiers.projection._TILE_CELLS", 1)
    monkeypatch.setattr("distroc.classifiers.projection._LEAST_TILE_ROWS", 27)
    monkeypatch.setattr("distroc.classifiers.projection._STRIP_ROWS", 1)
    np.testing.assert_allclose(fit("lse", X3, Y3).decision_function(X3), expected, atol=1e-10)


def test_partial_fit_keeps_the_scaling_of_its_first_batch():
    model = dr.ClosedFormClassifier(n_hidden=12, ridge=0.01).partial_fit(
        X3[Y3 == 2], Y3[Y3 == 2], [0, 1, 2]
    )
    with pytest.raises(dr.InputError, match="only one class"):
        model.predict(X3)
    assert set(model.partial_fit(X3[Y3 == 0], Y3[Y3 == 0]).predict(X3)) == {0, 2}
    with pytest.raises(dr.InputError, match="does not list"):
        model.partial_fit(X3[:1], [7])
    scaled = StandardScaler().fit(X3[Y3 == 2]).transform(X3)
    expected = fit("auc", scaled, Y3, scale=False).decision_function(scaled)
    np.testing.assert_allclose(
        model.partial_fit(X3[Y3 == 1], Y3[Y3 == 1]).decision_function(X3), expected, atol=1e-9
    )


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        ("lse", {}),
        ("auc", {}),
        *((name, {"n_hidden": None, "scale": False}) for name in ("auc", "fld")),
    ],
)
def test_a_mean_of_a_hundred_million_loses_no_accuracy(criterion, options):
    far = X + 1e8
    expected = fit(criterion, far - 1e8, **options).decision_function(far - 1e8)
    np.testing.assert_allclose(
        fit(criterion, far, **options).decision_function(far), expected, atol=1e-6
    )


def test_least_squares_on_huge_raw_features_equals_exact_arithmetic():
    far = X[:, :2] + 1e8
    exact = np.vectorize(Fraction, otypes=[object])(with_constant(far))
    system = np.column_stack(
        [exact.T @ exact + np.eye(3, dtype=int) * Fraction(0.01), exact.T @ (2 * Y - 1) / 2]
    )
    for k in range(3):
        pivot = system[k] / system[k, k]
        system = system - np.outer(system[:, k], pivot)
        system[k] = pivot
    ours = fit("lse", far, n_hidden=None, scale=False).decision_function(far)
    np.testing.assert_allclose(ours, (exact @ system[:, 3]).astype(float), atol=1e-6)


def test_raw_features_of_very_different_sizes_all_count():
    uneven = X * [1e9, 1, 1e-6, 1, 1e4]
    expected = fit("lse", n_hidden=None, ridge=0).decision_function(X)
    values = fit("lse", uneven, n_hidden=None, ridge=0, scale=False).decision_function(uneven)
    np.testing.assert_allclose(values, expected, atol=1e-7)


@pytest.mark.parametrize("criterion", NAMES)
def test_degenerate_features_work_without_a_ridge(criterion):
    padded = np.column_stack([X, X[:, 0], np.full(90, 0.1)])
    expected = fit(criterion, n_hidden=None, ridge=0).decision_function(X)
    values = fit(criterion, padded, n_hidden=None, ridge=0).decision_function(padded)
    np.testing.assert_allclose(values, expected, atol=1e-7)
    assert fit(criterion, n_hidden=300, ridge=0).score(X, Y) == 1
    assert fit(criterion, Y[:, None] * 1.0, n_hidden=None, ridge=0).score(Y[:, None], Y) == 1
    assert np.isfinite(fit(criterion, np.ones((90, 2)), ridge=0).decision_function(X[:, :2])).all()


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 7)])
def test_bad_rows_get_a_clear_error(wrap, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 35)
    holed = np.where(X[41, 3] == X, np.nan, X)
    with pytest.raises(dr.InputError, match=r"row 41 .* NaN in column 3"):
        fit(X=wrap(holed), y=wrap(Y))
    with pytest.raises(dr.InputError, match=r"row 41 .* NaN in column 3"):
        np.asarray(fit().predict(wrap(holed)))
    with pytest.raises(dr.InputError, match="only one class"):
        fit(X=wrap(X), y=wrap(0 * Y))
    with pytest.raises(dr.InputError, match="overflow"):
        fit(X=wrap(X * 1e200))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit("AUC"), "Choose from"),
        (lambda: fit(ridge=-1), "0 or more"),
        (lambda: fit(n_hidden=10**6), "the limit is"),
        (lambda: dr.ScaledAUC([1, 2], [1, 2, 3]), "one for each copy"),
        (lambda: dr.ScaledAUC(copy_weight=0), "above 0"),
        (lambda: dr.ScaledAUC(1, 1, 1, -1), "every score would be 0"),
        (lambda: dr.pair_matrix(X3, Y3), "two classes"),
        (lambda: dr.binary_measures(Y, X[:, 0], skew=0), "above 0"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(dr.InputError, match=message):
        call()


@pytest.mark.parametrize("shift", [0, 1e8])
def test_the_pair_matrix_is_the_mean_over_pairs(shift, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 35)
    far = X + shift
    gaps = (far[Y == 1, None] - far[Y == 0]).reshape(-1, 5)
    ours = dr.pair_matrix(da.from_array(far, 13), da.from_array(Y, 8))
    np.testing.assert_allclose(ours, gaps.T @ gaps / len(gaps), atol=1e-12 + 1e-15 * shift)


@pytest.mark.parametrize("skew", [None, 1, 7.5])
def test_the_papers_measures_follow_its_table(skew):
    scores = fit().decision_function(X)
    (_, fpr), (_, tpr) = metrics.confusion_matrix(Y, scores > 0.1, normalize="true")
    s = skew or (Y == 0).sum() / Y.sum()
    assert dr.binary_measures(Y, scores, threshold=0.1, skew=skew) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(Y, scores),
            "accuracy": (tpr + s * (1 - fpr)) / (1 + s),
            "precision": tpr / (tpr + s * fpr),
            "recall": tpr,
            "specificity": 1 - fpr,
            "f_measure": 2 * tpr / (tpr + s * fpr + 1),
            "total_error_rate": fpr + 1 - tpr,
        }
    )


def test_lazy_scores_of_a_parquet_frame_pair_with_its_labels(tmp_path):
    table = pd.DataFrame(X).add_prefix("x")
    table.assign(y=Y).to_parquet(tmp_path / "t.parquet", row_group_size=18)
    frame = dd.read_parquet(tmp_path / "t.parquet", split_row_groups=True)
    model = fit(X=table)
    expected = metrics.roc_auc_score(Y, model.decision_function(table))
    values = model.decision_function(frame[list(table)])
    assert dr.vus(dr.Scores(frame.y, values, kind="logit")).value == pytest.approx(expected)
