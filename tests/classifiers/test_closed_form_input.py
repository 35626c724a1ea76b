import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency
from sklearn.utils.validation import check_is_fitted

import distroc as dr

X, Y = make_classification(90, 4, n_redundant=0, class_sep=0.7, random_state=0)
FRAME = pd.DataFrame(X, columns=list("abcd"))
TEXT = np.array(["no", "yes"])[Y]


def model(*arguments, **options):
    return dr.ClosedFormClassifier(*arguments, **{"n_hidden": 8} | options)


@pytest.mark.parametrize("criterion", ["lse", "ter", "fld", "auc"])
@pytest.mark.parametrize("ridge", [0, 1e-40])
def test_without_a_ridge_a_huge_mean_changes_nothing(criterion, ridge):
    far = np.column_stack([X, X[:, 0], np.zeros(90)]) + 1e8
    raw = model(criterion, n_hidden=None, scale=False, ridge=ridge)
    expected = raw.fit(X, Y).decision_function(X)
    np.testing.assert_allclose(raw.fit(far, Y).decision_function(far), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (pd.Series(Y + 2**60, dtype="Int64"), "i"),
        (pd.Series(Y, dtype="boolean"), "b"),
        (pd.Series(Y, dtype=object), "i"),
        (pd.Series(TEXT, dtype="category"), "U"),
    ],
)
def test_labels_keep_their_type(y, kind):
    fitted = model().fit(X, y)
    plain = model().fit(X, Y)
    assert fitted.predict(X).dtype.kind == kind
    assert fitted.classes_.tolist() == sorted(set(y))
    assert fitted.score(X, y) == np.mean(plain.predict(X) == Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model().fit(X, [None, *TEXT[1:]]), "row 0 .* no label"),
        (lambda: model().fit(X, [*TEXT[1:], np.nan]), "row 89 .* no label"),
        (lambda: model().fit(X, ["a" if label else 1 for label in Y]), "mixes types"),
        (lambda: model().fit(X, np.ma.masked_array(Y, np.arange(90) == 5)), "row 5 .* no label"),
        (lambda: model().fit(np.ma.masked_equal(X, X[5, 1]), Y), "row 5 .* column 1"),
        (lambda: model().fit(FRAME.replace(X[5, 1], np.nan), Y), "row 5 .* column 'b'"),
        (lambda: model().fit(FRAME.assign(e=pd.Timestamp(0)), Y), "column 4"),
        (lambda: model().fit(X * [1, 1e-200, 1, 1], Y), "column 1 of X underflow"),
        (lambda: model().fit(X, Y, np.full(90, 1e-320)), "underflow"),
        (lambda: model().fit(X, Y, np.full(90, 1e307)), "sample weights"),
        (lambda: model().fit(X, Y).score(X, TEXT), "same type"),
        (lambda: model(n_hidden=True).fit(X, Y), "whole number"),
        (lambda: model(scale="no").fit(X, Y), "True or False"),
        (lambda: dr.pair_matrix(X * 1e200, Y), "overflow"),
    ],
)
def test_what_cannot_be_fitted_is_refused(call, message):
    with pytest.raises(dr.InputError, match=message):
        call()


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(X)])
@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 2)])
def test_reordered_columns_are_refused(frame, wrap):
    with pytest.raises(dr.InputError, match="same order"):
        model().fit(frame, Y).predict(wrap(frame.iloc[:, ::-1]))


def test_the_score_takes_parquet_frames_with_empty_partitions(tmp_path):
    weights = np.arange(90) % 4
    table = FRAME.assign(y=TEXT, w=weights, row=range(90))
    dd.from_pandas(table, 5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).query("row >= 40")
    fitted = model().fit(FRAME, TEXT)
    expected = np.average((fitted.predict(FRAME) == TEXT)[40:], weights=weights[40:])
    assert fitted.score(frame[list(FRAME)], frame.y, frame.w) == pytest.approx(expected)


def test_a_refused_call_leaves_the_model_as_it_was():
    fitted = model()
    with pytest.raises(dr.InputError):
        fitted.partial_fit(X, Y, classes=[0])
    with pytest.raises(NotFittedError):
        check_is_fitted(fitted)
    fitted.partial_fit(X, Y, classes=da.unique(da.from_array(Y)))
    before = pickle.dumps(fitted)
    for call, features, y in [(fitted.fit, FRAME[["a"]], 0 * Y), (fitted.partial_fit, X, TEXT)]:
        with pytest.raises(dr.InputError):
            call(features, y)
    assert pickle.dumps(fitted) == before


@pytest.mark.parametrize("change", [{"n_hidden": 5}, {"scale": False}, {"random_state": 1}])
def test_partial_fit_takes_a_new_ridge_but_no_new_projection(change):
    fitted = model().fit(X, Y).set_params(criterion="lse", ridge=2).partial_fit(X, Y)
    np.testing.assert_allclose(fitted.coef_, model("lse", ridge=1).fit(X, Y).coef_)
    with pytest.raises(dr.InputError, match="projected with"):
        fitted.set_params(**change).partial_fit(X, Y)


def test_wrong_names_are_reported_as_by_scikit_learn():
    check_dataframe_column_names_consistency("ClosedFormClassifier", model())
