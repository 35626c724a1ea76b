"""Scores get the meaning that their names give them, or are refused if their values deny it."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import distroc as dr
from distroc.data.columns import class_of_lone_column
from distroc.data.scores import rows_of
from tests import oracles

CODES, PROBA = oracles.noisy_scores(600, 3)
TRUTH = np.take(list("abc"), CODES)
RANDOM = np.random.default_rng(0)
P_FRAUD = RANDOM.beta(1, 2, 600)
OUTCOME = np.where(RANDOM.random(600) < P_FRAUD, "fraud", "ok")


@pytest.mark.parametrize(
    ("name", "labels", "meant"),
    [
        ("fraud_prob", ("fraud", "ok"), "fraud"),
        ("P(fraud)", ("fraud", "ok"), "fraud"),
        ("xgbFraudScore", ("fraud", "ok"), "fraud"),
        ("fraud_vs_ok", ("fraud", "ok"), "fraud"),
        ("p_not_fraud", ("fraud", "ok"), "ok"),
        ("not_spam_prob", ("not spam", "spam"), "not spam"),
        ("spam_prob", ("not spam", "spam"), "spam"),
        ("P(y=0)", (0, 1), 0),
        ("fold_0_score", (0, 1), None),
        ("no_show_prob", ("no", "yes"), None),
        ("score", ("fraud", "ok"), None),
    ],
)
def test_a_lone_column_s_name_tells_its_class(name, labels, meant):
    assert class_of_lone_column(name, labels) == meant


def test_a_lone_column_scores_the_class_that_it_mentions():
    column = pd.Series(P_FRAUD, name="fraud_prob")
    auc = oracles.pair_auc(OUTCOME == "fraud", P_FRAUD)
    assert dr.vus(dr.Scores(OUTCOME, column)).value == pytest.approx(auc)
    assert dr.roc_auc_score(OUTCOME, column) == pytest.approx(auc)
    assert dr.compare_auc(OUTCOME, P_FRAUD, column).value == 0
    both = np.column_stack([P_FRAUD, 1 - P_FRAUD])
    point = dr.optimize(dr.Scores(OUTCOME, both), rule="weights")
    np.testing.assert_array_equal(point.predict(column), point.predict(both))


def test_hinted_names_pair_columns_with_classes():
    truth = np.take(["cat", "dog", "fox"], CODES)
    frame = pd.DataFrame(PROBA, columns=["prob_of_cat", "dog_score", "P(fox)"]).iloc[:, ::-1]
    assert dr.Scores(truth, frame).labels == ["fox", "dog", "cat"]
    rows = rows_of(dr.Scores(truth, frame, labels=["cat", "dog", "fox"]))
    np.testing.assert_array_equal(rows.memory.values, PROBA)


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 100)])
@pytest.mark.parametrize(
    ("truth", "values", "kind", "labels"),
    [
        (TRUTH, PROBA[:, [1, 0, 2]], "probability", ["b", "a", "c"]),
        (TRUTH, np.log(PROBA[:, [2, 0, 1]]), "logit", ["c", "a", "b"]),
        (OUTCOME, P_FRAUD, "probability", ["ok", "fraud"]),
        (OUTCOME, P_FRAUD, "marker", ["ok", "fraud"]),
        (CODES, -PROBA @ [0, 1, 2], "marker", [2, 1, 0]),
    ],
)
def test_another_order_is_refused_unless_labels_are_given(wrap, truth, values, kind, labels):
    with pytest.raises(dr.InputError, match=f"{repr(labels)[1:-1]}.*labels="):
        dr.Scores(truth, wrap(values), kind=kind)
    assert dr.Scores(truth, wrap(values), kind=kind, labels=sorted(labels)).labels == sorted(labels)


def test_names_do_not_outweigh_what_the_values_show():
    with pytest.raises(dr.InputError, match="another order"):
        dr.Scores((OUTCOME == "fraud").astype(int), pd.Series(P_FRAUD, name="model_0"))
    distances = pd.DataFrame(-np.log(PROBA), columns=list("abc"))
    with pytest.raises(dr.InputError, match="kind="):
        dr.Scores(TRUTH, distances, kind="logit")


def test_a_poorly_calibrated_model_is_not_refused(data):
    table = pd.read_csv(data / "features" / "thyroid.csv.gz")
    truth = table.pop("label")
    proba = GaussianNB().fit(table, truth).predict_proba(table)
    assert dr.Scores(truth, proba).labels == sorted(set(truth))


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("truth", "values", "message"),
    [
        (TRUTH, -np.sort(-PROBA), "sorted by size"),
        (OUTCOME, np.column_stack([P_FRAUD, P_FRAUD**2]), "two models"),
        (OUTCOME == "fraud", np.maximum(P_FRAUD, 1 - P_FRAUD), "predicted class"),
    ],
)
def test_columns_that_are_no_class_s_scores_are_refused(wrap, truth, values, message):
    with pytest.raises(dr.InputError, match=message):
        dr.vus(dr.Scores(truth, wrap(values), labels=np.unique(truth)))


def test_a_model_that_never_predicts_the_rare_classes_is_not_refused():
    proba = RANDOM.dirichlet([900, 80, 20], 2000)
    truth = RANDOM.multinomial(1, proba).argmax(axis=1)
    assert dr.Scores(truth, proba).labels == [0, 1, 2]


def test_a_column_of_ids_is_no_class():
    frame = pd.DataFrame(PROBA, columns=list("abc")).assign(id=range(600))
    with pytest.raises(dr.InputError, match="no row has the class 'id'"):
        dr.Scores(TRUTH, frame)


@pytest.mark.parametrize(("kind", "prefix"), [("probability", ""), ("logit", "z_")])
def test_a_further_class_s_scores_are_refused(kind, prefix):
    names = [prefix + name for name in "abcd"]
    three = pd.DataFrame(PROBA, columns=names[:3])
    point = dr.optimize(dr.Scores(TRUTH, three, kind=kind), rule="weights")
    four = pd.DataFrame(oracles.noisy_scores(50, 4)[1], columns=names)
    for frame in (four, dd.from_pandas(four, npartitions=2)):
        with pytest.raises(dr.InputError, match=f"'{prefix}d' looks like"):
            np.asarray(point.predict(frame))
    assert len(point.predict(four[names[:3]])) == 50
    np.testing.assert_array_equal(point.predict(three.assign(age=0.5)), point.predict(three))


def test_records_may_have_any_field_names():
    records = [
        [{"cls": k, "conf": p} for k, p in zip("cba", row[::-1], strict=True)] for row in PROBA
    ]
    np.testing.assert_array_equal(rows_of(dr.Scores(TRUTH, records)).memory.values, PROBA)


@pytest.mark.parametrize("name", ["sample_weight", "segment", "amount"])
def test_a_row_that_lacks_any_column_is_dropped_or_refused(name):
    column = {name: np.where(np.arange(600) == 7, np.nan, 1)}
    with pytest.raises(dr.InputError, match=f"row 7 .*no {name}.*missing='drop'"):
        dr.Scores(TRUTH, PROBA, **column)
    with pytest.warns(dr.DistrocWarning, match="dropped 1 of 600"):
        rows = rows_of(dr.Scores(TRUTH, PROBA, missing="drop", **column))
    np.testing.assert_array_equal(rows.memory.values, np.delete(PROBA, 7, axis=0))


DAYS = pd.Series(pd.date_range("2024-01-31", periods=2).repeat(300))


@pytest.mark.parametrize(
    ("segment", "names"),
    [
        (pd.cut(pd.Series(np.arange(600)), [-1, 90, 600]), ("(-1, 90]", "(90, 600]")),
        (DAYS, ("2024-01-31", "2024-02-01")),
        (DAYS.to_numpy("datetime64[ns]"), ("2024-01-31", "2024-02-01")),
        (DAYS.dt.date, ("2024-01-31", "2024-02-01")),
        (DAYS.dt.to_period("M"), ("2024-01", "2024-02")),
        (["New York"] * 299 + ["New\xa0York"] + ["Ohio"] * 300, ("New York", "Ohio")),
    ],
)
def test_segments_of_any_type_reach_a_saved_point(segment, names, tmp_path):
    scores = dr.Scores(OUTCOME == "fraud", P_FRAUD, segment=segment)
    assert rows_of(scores).segments == names
    point = dr.optimize(
        scores,
        costs=[[0, 1], [1, 0]],
        use_segment=True,
        constraints=["recall[True] >= 0.8 in each segment"],
    )
    point.save(tmp_path / "point.json")
    loaded = dr.OperatingPoint.load(tmp_path / "point.json")
    as_text = np.take(names, rows_of(scores).memory.segments)
    np.testing.assert_array_equal(
        loaded.predict(P_FRAUD, segment=segment), point.predict(P_FRAUD, segment=as_text)
    )


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_predict_does_not_decide_from_one_hot_truth(dtype):
    frame = pd.DataFrame(PROBA, columns=list("abc"))
    point = dr.optimize(dr.Scores(TRUTH, frame), costs=1 - np.eye(3))
    dummies = pd.get_dummies(TRUTH).astype(dtype)
    with pytest.raises(dr.InputError, match="like one-hot truth"):
        point.predict(pd.concat([dummies, frame.add_suffix("_prob")], axis=1))
    np.testing.assert_array_equal(point.predict(dummies.assign(age=0.5)), TRUTH)


def test_a_marker_that_falls_along_given_labels_is_measured_but_not_tuned():
    scores = dr.Scores(TRUTH, -PROBA @ [0, 1, 2], kind="marker", labels=list("abc"))
    assert dr.vus(scores).value < 1 / 6
    with pytest.raises(dr.InputError, match="rises along 'c', 'b', 'a'"):
        dr.optimize(scores, metric="balanced_accuracy")
    scores = dr.Scores(OUTCOME, P_FRAUD, kind="marker", labels=["fraud", "ok"])
    with pytest.raises(dr.InputError, match="rises along 'ok', 'fraud'"):
        dr.optimize(scores, metric="balanced_accuracy")
