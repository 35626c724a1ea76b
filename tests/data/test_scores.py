import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import distroc as dr
from tests import oracles

CODES, SCORES = oracles.noisy_scores(60, 3)
LABELS = ["a", "b", "c"]
TRUTH = np.take(LABELS, CODES)
FRAME = pd.DataFrame(SCORES, columns=LABELS)
EXPECTED = oracles.confusion(CODES, SCORES.argmax(axis=1), 3)


def argmax_counts(scores):
    counts = dr.roc_grid(scores, axes=[[1]] * (len(scores.labels) - 1)).counts
    return counts.squeeze(counts.dims[2:], drop=True).compute()


def lazy_frame(frame, truth=TRUTH):
    frame = dd.from_pandas(frame.assign(truth=truth), npartitions=7)
    return frame["truth"], frame.drop(columns="truth")


CONTAINERS = {
    "lists": lambda: (TRUTH.tolist(), SCORES.tolist()),
    "column vector": lambda: (TRUTH[:, None], np.asfortranarray(SCORES)),
    "pandas": lambda: (pd.Series(TRUTH, dtype="category"), FRAME.astype("Float64")),
    "pandas, unnamed": lambda: (pd.DataFrame(TRUTH), pd.DataFrame(SCORES)),
    "shuffled names": lambda: (TRUTH, FRAME[["c", "a", "b"]]),
    "prefix and case": lambda: (TRUTH, FRAME.rename(columns=lambda name: f".pred_{name.upper()}")),
    "polars": lambda: (pl.Series(TRUTH), pl.from_pandas(FRAME[["b", "c", "a"]])),
    "xarray": lambda: (
        xr.DataArray(TRUTH, dims="row"),
        xr.DataArray(SCORES.T[::-1], {"class": LABELS[::-1]}, ("class", "row")),
    ),
    "dask arrays": lambda: (da.from_array(TRUTH, 1), da.from_array(SCORES, (7, 2))),
    "dask and numpy": lambda: (TRUTH, da.from_array(SCORES, 1)),
    "dask frame": lambda: lazy_frame(FRAME[["c", "b", "a"]]),
    "unknown chunk sizes": lambda: tuple(part.values for part in lazy_frame(FRAME)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_counts(container, small_tiles):
    scores = dr.Scores(*CONTAINERS[container]())
    for version in (scores, scores.persist()):
        np.testing.assert_array_equal(
            argmax_counts(version).sel(true=LABELS, pred=LABELS), EXPECTED
        )


def test_labels_follow_named_columns_unless_given():
    frame = FRAME[["c", "a", "b"]]
    assert dr.Scores(TRUTH, frame).labels == ["c", "a", "b"]
    given = dr.Scores(TRUTH, frame.assign(id=-1), labels=LABELS)
    np.testing.assert_array_equal(argmax_counts(given), EXPECTED)


@pytest.mark.parametrize("container", ["dask arrays", "dask frame"])
def test_dask_input_with_labels_computes_nothing(container, no_compute):
    inputs = CONTAINERS[container]()
    with no_compute():
        assert dr.Scores(*inputs, labels=LABELS).labels == LABELS


def test_later_changes_to_the_input_have_no_effect():
    values = SCORES.copy()
    scores = dr.Scores(CODES, values)
    values[:] = 0
    np.testing.assert_array_equal(argmax_counts(scores), EXPECTED)


@pytest.mark.parametrize(
    ("kind", "values"), [("probability", [0.2, 0.5, 0.51]), ("logit", [-3, 0, 1e-300])]
)
def test_one_column_scores_the_second_label(kind, values):
    counts = argmax_counts(dr.Scores(["no", "no", "yes"], values, kind=kind))
    assert counts.values.tolist() == [[2, 0], [0, 1]]


def test_one_column_that_is_named_after_a_class_scores_that_class():
    column = pd.Series([0.9, 0.2], name="p_a")
    scores = dr.Scores(["a", "b"], column)
    assert scores.labels == ["b", "a"]
    assert argmax_counts(scores).values.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(dr.InputError, match="named after the class 'a'"):
        dr.Scores(["a", "b"], column, labels=["a", "b"])


def test_text_order_does_not_override_the_labels():
    labels = ["1", "2", "10"]
    np.testing.assert_array_equal(
        argmax_counts(dr.Scores(labels, np.eye(3), labels=labels)), np.eye(3)
    )
    with pytest.raises(dr.InputError, match=r"as '1', '2', '10'.*labels="):
        dr.Scores(labels * 10, np.tile(np.eye(3), (10, 1)))


def test_published_scores_raise_no_false_alarm(data):
    for folder in (path.parent for path in data.glob("scores/*/scores.npy")):
        values = np.load(folder / "scores.npy")
        scores = dr.Scores(np.load(folder / "labels.npy"), values, kind="logit")
        assert scores.labels == list(range(values.shape[1]))


def test_narrow_label_types_do_not_wrap():
    scores = dr.Scores(np.array([19], np.uint8), np.eye(20)[[19]], labels=range(20))
    assert argmax_counts(scores).sel(true=19, pred=19) == 1


def test_a_column_with_no_rows_is_a_class():
    with pytest.warns(dr.DistrocWarning, match="class with no rows"):
        assert dr.Scores(TRUTH, FRAME.assign(d=0.0)).labels == [*LABELS, "d"]


@pytest.mark.parametrize("lazy", [False, True])
def test_dropped_rows_are_counted(lazy, small_tiles):
    frame, truth = FRAME.copy(), TRUTH.astype(object)
    frame.loc[[3, 50], "b"] = np.nan
    truth[[3, 20]] = None
    inputs = lazy_frame(frame, truth) if lazy else (truth, frame)
    with pytest.warns(dr.DistrocWarning, match="dropped 3 of 60 rows"):
        counts = argmax_counts(dr.Scores(*inputs, missing="drop"))
    kept = np.delete(np.arange(60), [3, 20, 50])
    np.testing.assert_array_equal(counts, oracles.confusion(CODES[kept], SCORES[kept].argmax(1), 3))


def test_the_first_bad_row_is_named_in_any_partitioning():
    frame = FRAME.copy()
    frame.loc[[41, 58], "b"] = np.nan
    scores = dr.Scores(*lazy_frame(frame))
    for compute in (scores.persist, lambda: argmax_counts(scores)):
        with pytest.raises(dr.InputError, match=r"row 41 .* column 'b'.*missing='drop'"):
            compute()


@pytest.mark.parametrize(
    ("y_true", "y_score", "options", "message"),
    [
        ([0, 0, 1, 1], [0.1, np.nan, np.nan, 0.8], {}, "row 1 .*missing score"),
        ([0, 1], np.ma.masked_array([0.1, 0.9], [0, 1]), {}, "row 1 .*missing score"),
        (["a", np.nan, "b"], [0.1, 0.2, 0.9], {}, "row 1 .*no label"),
        ([0, 1, 2], 3 * np.eye(3) - 1, {}, "row 0 .*column 1.*kind=.logit"),
        ([0, 1], [0.2, 1.5], {}, "row 1 .*kind=.logit"),
        ([0, 1], [[1, 0], [0, np.inf]], {}, "row 1 .*not a probability"),
        ([0, 1], [[1, 0], [0, "high"]], {}, "row 1 .*'high'"),
        ([0, 1, 0], [0.2, 0.6, 0.9], {"sample_weight": [2, 1, -1]}, "row 2 .*sample_weight -1"),
        ([0, 1], [0.2, 0.6], {"sample_weight": [0, 0]}, "sample_weight sums to 0"),
        ([0, 1], [0.2, 0.6], {"sample_weight": [1]}, "sample_weight has 1 rows"),
        ([0, 1, 1], [0.2, 0.6], {}, "y_true has 3 rows, y_score has 2"),
        ([0, 1, 5], [0.2, 0.6, 0.7], {"labels": [0, 1]}, "row 2 .*label 5"),
        ([0, 1], np.eye(3)[:2], {}, "3 column.*2 classes.*labels="),
        ([1, 1], [0.2, 0.6], {}, "only the class 1"),
        ([0, 1], [0.2, 0.6], {"labels": [0, 0]}, "repeats 0"),
        ([0, "a"], [0.2, 0.6], {}, "mixes types"),
        ([0, 1], [0.2, 0.6], {"kind": "logits"}, "Did you mean 'logit'"),
        ([0, 1], [0.2, 0.6], {"kind": "distance"}, "column per class"),
        ([0, 1], np.eye(2), {"kind": "marker"}, "one value for each row"),
        ([0, 1], [[1, 0], [1]], {}, "differ in length"),
        ([0, 1], np.ones((2, 2, 2)), {}, "3 dimensions"),
        (np.ones((2, 2)), np.eye(2), {}, "row 0 .* has the one-hot truth"),
        ([], [], {"labels": [0, 1]}, "no rows"),
        (["a", "b"], pd.DataFrame(np.eye(2), columns=["a", "x"]), {}, "named after 'b'"),
        (np.arange(6000) / 7, np.zeros(6000), {}, "limit is 5,000 classes"),
        (TRUTH, lazy_frame(FRAME)[1], {}, "cannot be paired"),
    ],
)
def test_bad_input_is_named(y_true, y_score, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        dr.Scores(y_true, y_score, **options)
    assert isinstance(caught.value, dr.DistrocError)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame, folder: frame.shuffle("key"),
        lambda frame, folder: frame.sort_values("key"),
        lambda frame, folder: frame.merge(dd.from_dict({"key": range(5)}, 2), on="key"),
        lambda frame, folder: frame.loc[0:59],
        lambda frame, folder: frame.to_parquet(folder) or dd.read_parquet(folder),
    ],
)
def test_columns_of_a_reordered_dask_frame_stay_paired(change, tmp_path):
    frame = FRAME.assign(truth=TRUTH, key=np.arange(60) * 7 % 5, weight=np.arange(60.0))
    frame = change(dd.from_pandas(frame, npartitions=7), tmp_path)
    scores = dr.Scores(frame["truth"], frame[LABELS], sample_weight=frame["weight"])
    expected = oracles.confusion(CODES, SCORES.argmax(axis=1), 3, np.arange(60.0))
    np.testing.assert_array_equal(argmax_counts(scores), expected)


def test_dask_rows_that_may_not_belong_together_are_refused():
    truth, scores = lazy_frame(FRAME)
    with pytest.raises(dr.InputError, match="different indexes"):
        argmax_counts(dr.Scores(truth, scores.map_partitions(lambda part: part[::-1])))
    frame = scores.assign(truth=truth).shuffle("truth")
    with pytest.raises(dr.InputError, match="no fixed order"):
        dr.Scores(frame["truth"], frame[LABELS].values)
