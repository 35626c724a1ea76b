from fractions import Fraction
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import distroc as dr
from distroc.data.containers import as_table
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.sorting import Column, Wins
from distroc.ranking.validation import RankingInput, label_columns, positive_class_rows
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(90, 4)
TIED = np.random.default_rng(0).multinomial(8, SCORES) / 8
WEIGHTS = np.random.default_rng(1).choice([0, 0.3, 1, 2.5], 90)
INDICATORS = np.random.default_rng(2).permuted(np.tile([1, 0, 1, 0], (90, 1)), axis=1)


def lazily(*arrays, rows=1):
    return [None if array is None else da.from_array(np.asarray(array), rows) for array in arrays]


@st.composite
def binary_problems(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.sampled_from([2, 7, 60]))
    positive = random.random(n_rows) < draw(st.sampled_from([0.02, 0.5, 0.98]))
    positive[:2] = False, True
    scores = (random.normal(size=n_rows) + positive).round(draw(st.sampled_from([0, 1, 9])))
    special = random.choice([0.0, -0.0, np.inf, -np.inf], n_rows)
    scores = np.where(random.random(n_rows) < draw(st.sampled_from([0, 0.7])), special, scores)
    weights = np.append([1, 2], random.choice([0, 0.3, 4], n_rows - 2))
    order = np.argsort(scores) if draw(st.booleans()) else random.permutation(n_rows)
    return positive[order], scores[order], weights[order] if draw(st.booleans()) else None


@settings(max_examples=300)
@given(binary_problems(), st.sampled_from([0, 1024]))
def test_the_auc_is_that_of_counting_pairs(problem, searched_rows):
    positive, scores, weights = problem
    with patch.multiple("distroc.ranking.sorting", _SEARCHED_ROWS=searched_rows, _SLICE_ROWS=5):
        auc = dr.roc_auc_score(positive, scores, sample_weight=weights)
    assert auc == pytest.approx(oracles.pair_auc(*problem), abs=0 if weights is None else 1e-14)


@settings(max_examples=15)
@given(binary_problems(), st.integers(1, 40), st.sampled_from([9, 100]), st.sampled_from([8, 25]))
def test_no_chunking_alters_the_auc(problem, chunk_rows, shard_rows, range_rows):
    positive, scores, weights = lazily(*problem, rows=chunk_rows)
    with (
        patch("distroc.data.shards.SHARD_CELLS", shard_rows),
        patch("distroc.ranking.distributed_sort.RANGE_ROWS", range_rows),
    ):
        auc = dr.roc_auc_score(positive, scores, sample_weight=weights)
    assert auc == pytest.approx(oracles.pair_auc(*problem), abs=0 if weights is None else 1e-14)


CALLS = [
    *((TRUTH == 1, TIED[:, 1], {"max_fpr": limit}) for limit in (None, 0.01, 0.3, 0.9, 1)),
    *(
        (TRUTH, TIED, {"multi_class": "ovr", "average": average})
        for average in ("macro", "weighted", "micro", None)
    ),
    *((TRUTH, TIED, {"multi_class": "ovo", "average": mean}) for mean in ("macro", "weighted")),
    *(
        (INDICATORS, TIED + INDICATORS / 8, {"average": average, "max_fpr": limit})
        for average in ("macro", "weighted", "micro", "samples", None)
        for limit in (None, 0.4)
    ),
]


@pytest.mark.parametrize(("truth", "scores", "options"), CALLS)
def test_every_average_is_scikit_learns(truth, scores, options, small_ranges):
    expected = metrics.roc_auc_score(truth, scores, **options)
    np.testing.assert_allclose(dr.roc_auc_score(truth, scores, **options), expected, rtol=1e-13)

    # scikit-learn has no weighted one-against-one, so the weights are spelled out as repeats.
    repeats = (WEIGHTS * 10).astype(int)
    expected = metrics.roc_auc_score(truth.repeat(repeats, 0), scores.repeat(repeats, 0), **options)
    for *inputs, weights in ((truth, scores, WEIGHTS), lazily(truth, scores, WEIGHTS, rows=40)):
        auc = dr.roc_auc_score(*inputs, sample_weight=weights, **options)
        np.testing.assert_allclose(auc, expected, rtol=1e-12)


@pytest.mark.parametrize("weights", [None, WEIGHTS * 10])
@pytest.mark.parametrize("drop", [False, True])
def test_the_curve_is_scikit_learns(weights, drop, small_ranges):
    truth, scores = np.take(list("abcd"), TRUTH), SCORES[:, 1].round(2)
    options = {"pos_label": "b", "drop_intermediate": drop}
    expected = metrics.roc_curve(truth, scores, sample_weight=weights, **options)
    for *inputs, own in ((truth, scores, weights), lazily(truth, scores, weights, rows=40)):
        np.testing.assert_allclose(dr.roc_curve(*inputs, sample_weight=own, **options), expected)


def test_large_input_takes_the_threaded_merge():
    truth, scores = oracles.noisy_scores(300_000, 3)
    tied = scores[:, 0].round(3)
    assert dr.roc_auc_score(truth == 0, tied) == pytest.approx(
        metrics.roc_auc_score(truth == 0, tied), abs=1e-14
    )
    assert dr.roc_auc_score(truth, scores, multi_class="ovo") == pytest.approx(
        metrics.roc_auc_score(truth, scores, multi_class="ovo"), abs=1e-14
    )


def test_labels_and_named_columns_may_come_in_any_order():
    expected = dr.roc_auc_score(TRUTH, SCORES, multi_class="ovr", average=None)
    order, truth = [2, 0, 3, 1], np.take(list("abcd"), TRUTH)
    frame = pd.DataFrame(SCORES[:, order], columns=["p_c", "p_a", "p_d", "p_b"])
    lazy = dd.from_pandas(frame.assign(y=truth), 3)
    for y, scores, labels in [
        (TRUTH, SCORES[:, order], order),
        (truth, frame, None),
        (lazy["y"], lazy[list(frame)], None),
        (truth, frame.iloc[:, ::-1], list("cadb")),
    ]:
        aucs = dr.roc_auc_score(y, scores, multi_class="ovr", average=None, labels=labels)
        np.testing.assert_array_equal(aucs, expected[order])


@pytest.mark.parametrize("max_fpr", [None, 0.2])
def test_of_two_columns_the_greater_labels_counts_wherever_it_stands(max_fpr):
    truth, frame = np.where(TRUTH == 1, "b", "a"), pd.DataFrame(SCORES[:, :2], columns=["a", "b"])
    expected = pytest.approx(metrics.roc_auc_score(truth, frame["b"], max_fpr=max_fpr))
    for scores, labels in [(frame, None), (frame[["b", "a"]], None), (SCORES[:, 1::-1], "ba")]:
        labels = labels and list(labels)
        assert dr.roc_auc_score(truth, scores, labels=labels, max_fpr=max_fpr) == expected


def test_two_columns_need_both_classes_and_no_other():
    with pytest.raises(dr.InputError, match="0, which is not a class"):
        dr.roc_auc_score([0, 1], np.eye(2), labels=[1, 2])
    for labels in (None, [0, 1]):
        with pytest.warns(dr.DistrocWarning, match="only one class"):
            assert np.isnan(dr.roc_auc_score([0, 0], np.eye(2), labels=labels))


def test_it_is_a_scorer():
    features, truth = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=500)
    scorer = metrics.make_scorer(
        dr.roc_auc_score, response_method="predict_proba", multi_class="ovo"
    )
    np.testing.assert_allclose(
        cross_val_score(model, features[:, :2], truth, scoring=scorer),
        cross_val_score(model, features[:, :2], truth, scoring="roc_auc_ovo"),
    )


@pytest.mark.parametrize(
    ("truth", "scores", "options", "expected"),
    [
        ([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], {}, 0.75),
        ([1, 0, 0, 1], [0.4, 0.1, 0.4, 0.9], {}, 0.875),
        ([0, 0, 1, 1], np.float32([40, 41, 42, 43]), {}, 1),
        ([0, 1, 0, 1], [0.9, 0.95, -1, 2], {}, 1),
        ([0, 1, 0, 1], np.array([1, 3, 2, 4]) * 1e-12, {}, 1),
        (["1", "2", "10"], np.eye(3), {"labels": ["1", "2", "10"], "multi_class": "ovr"}, 1),
        ([0, 1, 2], 3 * np.eye(3) - 1, {"multi_class": "ovo"}, 1),
        (["a", "b"], [[0.9, 0.1], [0.2, 0.8]], {}, 1),
        ([0, 0, 1, 1], [0.9, 0.6, 0.7, 0.1], {}, 0.25),
        (np.arange(20, dtype=np.uint8), np.eye(20), {"multi_class": "ovo"}, 1),
    ],
)
def test_cases_that_other_tools_get_wrong(truth, scores, options, expected):
    assert dr.roc_auc_score(truth, scores, **options) == expected
    with patch("distroc.data.shards.SHARD_CELLS", 1):
        assert dr.roc_auc_score(*lazily(truth, scores), **options) == expected


def test_pair_counts_do_not_overflow():
    truth = np.repeat([0, 1], 70_000)
    assert dr.roc_auc_score(truth, truth) == dr.roc_auc_score(*lazily(truth, truth, rows=9000)) == 1

    def tie(negatives, positives):
        return Wins.of(
            Column(np.zeros(2), np.arange(2), np.array([negatives, positives]), tied=True)
        )

    n = 10**11
    assert tie(3 * n, n).then(tie(n, n + 1)).against_rest() == float(
        Fraction(3 * n * n + 6 * n * (n + 1) + n * (n + 1), 8 * n * (2 * n + 1))
    )


@pytest.mark.parametrize("wrap", [list, lambda arrays: lazily(*arrays)])
def test_absent_classes_give_nan_and_a_warning(wrap):
    with pytest.warns(dr.DistrocWarning, match="only one class"):
        assert np.isnan(dr.roc_auc_score(*wrap([[1, 1, 1], [0.1, 0.2, 0.3]])))
    inputs, options = wrap([[0, 0, 1, 1], np.eye(3)[[0, 2, 1, 1]]]), {"labels": [0, 1, 2]}
    with pytest.warns(dr.DistrocWarning, match=r"class 2: .* averages leave it out"):
        aucs = [
            dr.roc_auc_score(*inputs, multi_class=mode, average=average, **options)
            for mode, average in [("ovr", None), ("ovr", "macro"), ("ovo", "weighted")]
        ]
    np.testing.assert_array_equal(np.hstack(aucs), [0.75, 1, np.nan, 0.875, 0.875])


@pytest.mark.parametrize("wrap", [list, lambda arrays: lazily(*arrays)])
@pytest.mark.parametrize(
    ("truth", "scores", "weights", "message"),
    [
        ([0, 0, 1, 1], [0.1, np.nan, np.nan, 0.8], None, "row 1 .*NaN"),
        ([0, 1, 0], [0.2, 0.6, 0.9], [2, 1, -1], "row 2 .*sample_weight"),
        ([0, 1, 0], [0.2, 0.6, 0.9], [1e-161] * 3, "Rescale"),
        ([0, 1, 0], [0.2, 0.6, 0.9], [1e200] * 3, "Rescale"),
        ([0, 1, np.nan], [0.2, 0.6, 0.9], None, "row 2 .*no label"),
        ([0, 1, 0], [0.2, 0.6], None, "lengths differ"),
        ([0, 1, 2], [0.2, 0.6, 0.9], None, "3 classes"),
        ([0, 1], [2**60, 2**60 + 1], None, "beyond 2"),
        ([0, 1, 2], np.eye(3), None, "multi_class="),
        ([[0, 1], [1, 2]], np.eye(2), None, "row 1 .*not all 0 and 1"),
    ],
)
def test_bad_input_is_named(wrap, truth, scores, weights, message, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 1)
    truth, scores, weights = wrap([truth, scores, weights])
    with pytest.raises(dr.InputError, match=message):
        dr.roc_auc_score(truth, scores, sample_weight=weights)


def test_a_direction_that_looks_unmeant_is_refused():
    for scores, labels in [(pd.Series([0.9, 0.1], name="p_a"), None), ([0.9, 0.1], ["b", "a"])]:
        with pytest.raises(dr.InputError, match="y_true == 'a'"):
            dr.roc_auc_score(["a", "b"], scores, labels=labels)


@pytest.mark.parametrize("shape", ["sorted", "one value", "a few values", "one class"])
def test_no_task_holds_more_than_a_few_ranges(shape, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 5000)
    monkeypatch.setattr("distroc.ranking.distributed_sort.RANGE_ROWS", 5000)
    random = np.random.default_rng(0)
    truth = random.random(100_000) < (1e-4 if shape == "one class" else 0.5)
    scores = {
        "sorted": np.arange(1e5),
        "one value": np.where(random.random(100_000) < 0.6, 0.5, random.random(100_000)),
        "a few values": random.integers(3, size=100_000) + truth,
        "one class": random.random(100_000),
    }[shape]
    lazy_truth, lazy_scores = lazily(truth, scores, rows=7000)
    ranking = Ranking(
        positive_class_rows(RankingInput(lazy_truth, as_table(lazy_scores))), label_columns
    )
    assert max(ranking.summarise(lambda column, _: len(column.values))[0]) < 2 * 5000
    assert dr.roc_auc_score(lazy_truth, lazy_scores) == dr.roc_auc_score(truth, scores)


@pytest.mark.parametrize("kind", ["probability", "logit", "distance", "marker"])
def test_the_pairwise_matrix_is_that_of_counting_pairs(kind, small_ranges):
    logits = np.log(SCORES) + 10 * WEIGHTS[:, None]
    marker = (TRUTH + 20 * SCORES[:, 0] % 4).round()
    values, ranked = {
        "probability": (TIED, TIED),
        "logit": (logits, softmax(logits, axis=1)),
        "distance": (-logits, softmax(logits, axis=1)),
        "marker": (marker, None),
    }[kind]
    expected = np.full((4, 4), np.nan)
    for i, j in np.argwhere(np.eye(4) == 0):
        rows, column = np.isin(TRUTH, [i, j]), marker * (i - j) if ranked is None else ranked[:, i]
        expected[i, j] = oracles.pair_auc(TRUTH[rows] == i, column[rows], WEIGHTS[rows])
    for *inputs, weights in ((TRUTH, values, WEIGHTS), lazily(TRUTH, values, WEIGHTS, rows=40)):
        matrix = dr.pairwise_auc(dr.Scores(*inputs, kind=kind, sample_weight=weights))
        np.testing.assert_allclose(matrix.transpose("true", "other"), expected)


@pytest.mark.filterwarnings("ignore:the score columns may be")
def test_saturation_makes_no_ties():
    logits = [[900, 0, 0], [800, 0, -np.inf], [-np.inf, np.inf, 0], [700, 0, 9]]
    matrix = dr.pairwise_auc(dr.Scores([0, 1, 1, 2], logits, kind="logit"))
    assert matrix.sel(true=0, other=[1, 2]).values.tolist() == [1, 1]
    assert dr.pairwise_auc(dr.Scores([0, 1], [1e-30, 1e-20])).sum() == 2


def test_a_hundred_classes(data):
    truth, logits = (
        np.load(data / "scores/cifar100" / f"{name}.npy") for name in ("labels", "scores")
    )
    matrix = dr.pairwise_auc(dr.Scores(truth, logits, kind="logit"))
    expected = metrics.roc_auc_score(truth, softmax(logits.astype(float), 1), multi_class="ovr")
    assert float(matrix.mean()) == pytest.approx(
        expected, abs=1e-9
    )  # the classes are equally large


def test_worker_processes_give_the_same_results(client, small_ranges):
    truth, scores = lazily(TRUTH, TIED, rows=20)
    expected = dr.pairwise_auc(dr.Scores(TRUTH, TIED))
    np.testing.assert_array_equal(dr.pairwise_auc(dr.Scores(truth, scores).persist()), expected)
    assert dr.roc_auc_score(truth == 1, scores[:, 1]) == oracles.pair_auc(TRUTH == 1, TIED[:, 1])
    with pytest.raises(dr.InputError, match=r"row 0 .*NaN"):
        dr.roc_auc_score(truth == 1, scores[:, 1] * np.nan)
