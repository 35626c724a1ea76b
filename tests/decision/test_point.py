import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles

LABELS = ["cat", "dog", "é"]
CODES, SCORES = oracles.noisy_scores(300, 3)
TRUTH = np.take(LABELS, CODES)
GOAL = {
    "costs": [[0, 1, 1], [4, 0, 1], [2, 2, 0]],
    "priors": [1, 1, 1],
    "constraints": ["recall[é] >= 0.5"],
}


def values_of(kind):
    return {"probability": SCORES, "logit": np.log(SCORES), "distance": -np.log(SCORES)}[kind]


def best(kind="probability", **goal):
    return dr.roc_grid(dr.Scores(TRUTH, values_of(kind), kind=kind), resolution=31).best(**goal)


@pytest.mark.parametrize("kind", ["probability", "logit", "distance"])
def test_a_saved_point_decides_as_it_counted(kind, tmp_path):
    original = best(kind, **GOAL)
    original.save(tmp_path / "point.json")
    point = dr.OperatingPoint.load(tmp_path / "point.json")
    assert (point.goal, point.value, point.labels) == (original.goal, original.value, LABELS)

    document = json.loads((tmp_path / "point.json").read_text(), parse_constant=pytest.fail)
    parameters = np.array(document["stages"][-1]["parameters"])
    expected = oracles.decisions(kind, values_of(kind), parameters)
    np.testing.assert_array_equal(point.predict(values_of(kind)), np.take(LABELS, expected))
    np.testing.assert_array_equal(point.counts, oracles.confusion(CODES, expected, 3))
    np.testing.assert_allclose(point.offsets, np.log(point.weights), atol=1e-15)
    assert point.evaluate(dr.Scores(TRUTH, values_of(kind), kind=kind)).value == point.value
    assert best(kind, **point.goal).value == point.value


def test_named_columns_are_matched_by_name():
    point = best(**GOAL)
    frame = pd.DataFrame(SCORES, columns=LABELS).iloc[:, ::-1].add_prefix("p_")
    np.testing.assert_array_equal(point.predict(frame.assign(id=1)), point.predict(SCORES))
    np.testing.assert_array_equal(point.evaluate(dr.Scores(TRUTH, frame)).counts, point.counts)
    with pytest.raises(dr.InputError, match="no column is named after"):
        point.predict(frame.set_axis(["x", "y", "z"], axis=1))


def test_ties_follow_the_order_of_the_point_on_other_data():
    point = dr.roc_grid(dr.Scores(["a", "b"], np.eye(2)), axes=[[1]]).point(0)
    other = dr.Scores(["a", "b"], np.ones((2, 2)), labels=["b", "a"])
    assert point.evaluate(other).counts.tolist() == [[1, 0], [1, 0]]


def test_dask_input_gives_lazy_predictions(no_compute, small_tiles):
    point = best(**GOAL)
    inputs = da.from_array(SCORES, 17), dd.from_pandas(pd.DataFrame(SCORES, columns=LABELS), 4)
    with no_compute():
        predictions = [point.predict(lazy) for lazy in inputs]
    for lazy in predictions:
        np.testing.assert_array_equal(lazy.compute(), point.predict(SCORES))
    broken = np.where(np.arange(300)[:, None] == 250, np.nan, SCORES)
    with pytest.raises(dr.InputError, match="row 250 "):
        point.predict(da.from_array(broken, 17)).compute()


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_two_classes_have_a_threshold(kind):
    truth, scores = oracles.noisy_scores(200, 2)
    values = scores[:, 1] if kind == "probability" else np.log(scores[:, 1] / scores[:, 0])
    point = dr.roc_grid(dr.Scores(truth, values, kind=kind)).best(costs=[[0, 1], [5, 0]])
    np.testing.assert_array_equal(point.predict(values), values > point.thresholds[0])


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_a_calibrated_rule_for_two_classes_is_shown_as_its_threshold(kind):
    truth, scores = oracles.noisy_scores(200, 2)
    values = scores[:, 1] if kind == "probability" else np.log(scores[:, 1] / scores[:, 0])
    point = dr.optimize(dr.Scores(truth, values, kind=kind), costs=[[0, 1], [5, 0]])
    shown = float(repr(point).removesuffix(">").rpartition("is above ")[2])
    np.testing.assert_array_equal(point.predict(values), values > shown)
    assert f"is above {shown}" in point._repr_html_()


def test_a_marker_takes_the_label_above_its_thresholds(tmp_path):
    path = tmp_path / "point.json"
    best().save(path)
    marker = {"kind": "marker", "rule": "thresholds", "thresholds": [1, 2], "argmax": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | marker))
    point = dr.OperatingPoint.load(path)
    assert point.predict([-np.inf, 1, 1.5, 2, 9]).tolist() == ["cat", "cat", "dog", "dog", "é"]
    assert point.evaluate(dr.Scores(LABELS, [0, 2, 3], kind="marker")).value == 1
    assert "thresholds 'dog': 1, 'é': 2" in repr(point)
    with pytest.raises(dr.InputError, match="thresholds"):
        _ = point.weights


def test_a_function_is_saved_by_name_and_the_rule_still_works(tmp_path):
    def hits(counts):
        return np.einsum("mii->m", counts)

    original = best(metric=hits)
    original.save(tmp_path / "point.json")
    point = dr.OperatingPoint.load(tmp_path / "point.json")
    assert point.value == original.counts.trace()
    with pytest.warns(dr.DistrocWarning, match="function hits"):
        again = point.evaluate(dr.Scores(TRUTH, SCORES))
    assert np.isnan(again.value)
    np.testing.assert_array_equal(again.counts, original.counts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"distroc_format": 4}, "format 4"),
        ({"weights": [1, float("inf"), float("inf")]}, r"weights\[1\] is inf"),
        ({"weights": [1, 0, 1]}, "positive"),
        ({"weights": [1, 1]}, "3 numbers"),
        ({"kind": "logit"}, "lacks 'offsets'"),
        ({"rule": "other"}, "rule 'other'"),
        ({"counts": [1, 2]}, "counts"),
    ],
)
def test_a_bad_file_is_refused(change, message, tmp_path):
    path = tmp_path / "point.json"
    best().save(path)
    format_1 = {"distroc_format": 1, "rule": "weights", "weights": [1, 1, 1]}
    path.write_text(json.dumps(json.loads(path.read_text()) | format_1 | change))
    with pytest.raises(dr.InputError, match=message):
        dr.OperatingPoint.load(path)


def test_other_kinds_and_classes_are_refused():
    with pytest.raises(dr.InputError, match="kind 'logit'"):
        best().evaluate(dr.Scores(TRUTH, SCORES, kind="logit"))
    with pytest.raises(dr.InputError, match="not a class"):
        best().evaluate(dr.Scores(CODES, SCORES))


def test_columns_numbered_on_purpose_are_matched_by_name():
    order = [2, 0, 1]
    point = dr.roc_grid(dr.Scores(CODES, SCORES[:, order], labels=order), resolution=5).best()
    expected = point.predict(SCORES[:, order])
    np.testing.assert_array_equal(point.predict(pd.DataFrame(SCORES, columns=[0, 1, 2])), expected)
    np.testing.assert_array_equal(point.predict(pd.DataFrame(SCORES[:, order])), expected)


def test_one_row_is_not_mistaken_for_several():
    point = dr.roc_grid(dr.Scores(["a", "b"], [0.2, 0.7])).best()
    assert point.predict({"b": 0.9, "a": 0.1}).tolist() == ["b"]
    for rule, row in [(point, pd.Series({"a": 0.1, "b": 0.9})), (best(), [0.1, 0.2, 0.7])]:
        with pytest.raises(dr.InputError, match="looks like one row"):
            rule.predict(row)
