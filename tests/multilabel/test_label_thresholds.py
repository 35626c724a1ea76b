"""Thresholds for several labels, against scikit-learn and populations that are known exactly."""

import itertools
import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from scipy.special import expit
from scipy.stats import binom, norm
from sklearn import metrics

import distroc as dr

NAMES = ["spam", "news", "sport"]


def draw(n_rows, prevalence=(0.4, 0.2, 0.1), gap=2.0, seed=0):
    """Logits that are standard normal, and higher by `gap` in rows with the label."""
    random = np.random.default_rng(seed)
    truth = random.random((n_rows, len(prevalence))) < prevalence
    return truth, random.normal(size=truth.shape) + gap * truth


def population(thresholds, prevalence, gap=2.0):
    """The shares of all rows that are hits and false alarms."""
    prevalence = np.asarray(prevalence)
    return prevalence * norm.sf(thresholds - gap), (1 - prevalence) * norm.sf(thresholds)


TRUTH, LOGITS = draw(600)
PROBA = expit(LOGITS)
TWO_LABELS = {"y_true": TRUTH[:, :2], "y_score": PROBA[:, :2]}


@pytest.fixture(scope="module")
def rule():
    return dr.optimize_thresholds(TRUTH, PROBA, labels=NAMES)


def test_evaluate_agrees_with_scikit_learn(rule):
    truth, logits = draw(300, seed=1)
    truth[:, 2] = False
    decisions = rule.predict(expit(logits))
    assert (decisions == (expit(logits) >= rule.thresholds)).all()
    result = rule.evaluate(truth, expit(logits))
    for measure in ("f1", "precision", "recall"):
        score = getattr(metrics, f"{measure}_score")
        each = score(truth[:, :2], decisions[:, :2], average=None)
        assert result.by_label[measure].to_numpy()[:2] == pytest.approx(each)
        assert result.averages[f"{measure}_macro"] == pytest.approx(each.mean())
        micro = score(truth, decisions, average="micro")
        assert result.averages[f"{measure}_micro"] == pytest.approx(micro)
    assert result.value == result.averages["f1_macro"]
    pd.testing.assert_frame_equal(rule.tuning.by_label, rule.evaluate(TRUTH, PROBA).by_label)


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_f1_is_near_the_best_of_the_population(average):
    prevalence = np.array([0.4, 0.02])

    def f1(thresholds):
        hits, false_alarms = population(thresholds, prevalence)
        totals = hits + false_alarms + prevalence
        if average == "macro":
            return (2 * hits / totals).mean(axis=-1)
        return 2 * hits.sum(axis=-1) / totals.sum(axis=-1)

    best = f1(np.array(list(itertools.product(np.linspace(0, 4, 200), repeat=2)))).max()
    rule = dr.optimize_thresholds(*draw(30_000, prevalence), kind="logit", metric=f"f1_{average}")
    assert f1(rule.thresholds) > best - 0.001


def test_costs_give_the_bayes_thresholds():
    prevalence = np.array([0.4, 0.2, 0.1])
    truth, logits = draw(50_000)
    costs = {"sport": (1, 9), "spam": (4, 1), "news": (1, 1)}
    rule = dr.optimize_thresholds(truth, logits, labels=NAMES, kind="logit", costs=costs)
    odds = np.array([4, 1, 1 / 9]) * (1 - prevalence) / prevalence
    assert rule.thresholds == pytest.approx(1 + np.log(odds) / 2, abs=0.06)
    decisions = rule.predict(logits)
    paid = (decisions & ~truth) @ [4, 1, 1] + (~decisions & truth) @ [1, 1, 9]
    assert rule.tuning.value == pytest.approx(paid.mean())
    frame = pd.DataFrame(costs, index=["false_alarm", "miss"]).T[["miss", "false_alarm"]]
    assert dr.optimize_thresholds(TRUTH, PROBA, labels=NAMES, costs=frame).goal == rule.goal
    named = dr.optimize_thresholds(TRUTH, PROBA, costs=frame.loc["sport"])
    assert named.goal["costs"] == [[1, 9]] * 3


def test_rare_labels_borrow_from_the_others():
    prevalence = np.full(100, 0.004)
    truth, logits = draw(600, prevalence, gap=3)
    assert not truth.any(axis=0).all()
    rule = dr.optimize_thresholds(truth, logits, kind="logit")

    def f1(thresholds):
        hits, false_alarms = population(thresholds, prevalence, gap=3)
        return np.mean(2 * hits / (hits + false_alarms + prevalence))

    assert not rule.switched_off
    assert f1(rule.thresholds) > 0.85 * max(map(f1, np.linspace(2, 4, 50)))


def test_many_rows_overrule_a_wrong_model():
    random = np.random.default_rng(0)
    scores = random.random((40_000, 1))
    truth = random.random(scores.shape) < np.where(scores > 0.7, 0.6, 0.1)
    assert dr.optimize_thresholds(truth, scores).thresholds == pytest.approx([0.7], abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_the_most_recall_under_a_precision_floor_is_found_exactly(seed):
    truth, logits = draw(3000, gap=1.2, seed=seed)
    logits = logits.round(seed + 1)
    rule = dr.optimize_thresholds(
        truth, logits, kind="logit", metric="recall_macro", constraints="precision >= 0.7"
    )
    assert rule.tuning.constraints_met
    for at, found in enumerate(rule.tuning.by_label.recall):
        precision, recall, _ = metrics.precision_recall_curve(truth[:, at], logits[:, at])
        assert found == pytest.approx(recall[precision >= 0.7].max())


@pytest.mark.parametrize("metric", ["precision_macro", "precision_micro", "f1_micro"])
def test_floors_bind_each_label_or_one(metric):
    constraints = ["recall >= 50%", "recall[news] >= 0.95", "specificity[spam] >= 0.95"]
    rule = dr.optimize_thresholds(
        TRUTH, PROBA, labels=NAMES, metric=metric, constraints=constraints
    )
    decisions = rule.predict(PROBA)
    recalls = metrics.recall_score(TRUTH, decisions, average=None)
    assert (recalls >= [0.5, 0.95, 0.5]).all()
    assert recalls[2] < 0.95
    assert decisions[~TRUTH[:, 0], 0].mean() <= 0.05
    assert not rule.evaluate(TRUTH, PROBA / 2).constraints_met


def test_a_hopeless_label_is_switched_off_or_refused():
    logits = LOGITS * [1, -1, 1]
    options = {"labels": NAMES, "kind": "logit"}
    rule = dr.optimize_thresholds(TRUTH, logits, **options, constraints="precision >= 0.8")
    assert rule.switched_off == ["news"]
    assert "switched off: 'news'" in repr(rule)
    assert rule.predict([[np.inf] * 3]).tolist() == [[True, False, True]]
    both = ["precision >= 0.8", "recall[news] >= 0.5"]
    with pytest.raises(dr.InfeasibleError, match=r"constraints of 'news'.*nearest threshold"):
        dr.optimize_thresholds(TRUTH, logits, **options, constraints=both)
    with pytest.raises(dr.InfeasibleError, match="'spam', 'news', 'sport'"):
        dr.optimize_thresholds(TRUTH, -LOGITS, **options, constraints="precision >= 0.8")
    with pytest.raises(dr.InfeasibleError, match="needs 299 rows"):
        dr.optimize_thresholds(
            TRUTH, LOGITS, **options, constraints="recall[sport] >= 0.99", confidence=0.95
        )


@pytest.mark.parametrize("measure", ["precision", "recall", "specificity"])
def test_all_labels_keep_their_guarantee_together(measure):
    prevalence = np.linspace(0.2, 0.5, 5)
    n_trials = 150
    values = []
    for seed in range(n_trials):
        rule = dr.optimize_thresholds(
            *draw(800, prevalence, seed=seed),
            kind="logit",
            costs=(50, 1) if measure == "recall" else (1, 50),  # which press against the floor
            constraints=f"{measure} >= 0.8",
            confidence=0.8,
        )
        hits, false_alarms = population(rule.thresholds, prevalence)
        with np.errstate(invalid="ignore"):
            measures = {
                "precision": hits / (hits + false_alarms),
                "recall": hits / prevalence,
                "specificity": 1 - false_alarms / (1 - prevalence),
            }
        values.append(measures[measure])
    assert (np.array(values) < 0.8).any(axis=1).sum() <= binom.ppf(0.99, n_trials, 0.2)
    assert (np.array(values) < 0.9).mean() > 0.6  # the guarantee is not bought by timidity


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0.0, -0.1])
def test_a_precision_just_below_its_floor_rarely_passes(slope):
    """Every threshold of the second label is wrong, so any that passes is an error."""
    n_trials = 200
    n_errors = 0
    for seed in range(n_trials):
        random = np.random.default_rng(seed)
        scores = random.random((500, 2))
        truth = random.random(scores.shape) < 0.799 + slope * (scores - 0.5)
        rule = dr.optimize_thresholds(
            truth, scores, constraints="precision[1] >= 0.8", confidence=0.8
        )
        n_errors += 1 not in rule.switched_off
    assert n_errors <= binom.ppf(0.99, n_trials, 0.2)


def containers():
    index = np.arange(600) + 7
    truth = pd.DataFrame(TRUTH.astype(int), index, NAMES)
    scores = pd.DataFrame(PROBA, index, NAMES)
    shuffled = scores.sample(frac=1, random_state=0)[NAMES[::-1]]
    array = xr.DataArray(truth, dims=("id", "topic"))
    shuffled_array = xr.DataArray(shuffled, dims=("id", "topic")).T
    return {
        "lists": (TRUTH.tolist(), PROBA.tolist()),
        "sparse matrix": (sparse.csr_matrix(TRUTH.astype(int)), scores),
        "sparse array": (sparse.coo_array(TRUTH), PROBA),
        "frames": (truth, shuffled.add_prefix("p_").assign(note="x")),
        "nullable": (truth.astype("Int64"), scores.astype("Float64")),
        "xarray": (array, shuffled_array),
        "lazy xarray": (array.chunk(id=100), shuffled_array.chunk(id=250)),
        "datasets": (array.to_dataset("topic"), shuffled_array.to_dataset("topic")),
        "dask arrays": (da.from_array(TRUTH, (100, 2)), da.from_array(PROBA, (250, 1))),
        "dask frames": (dd.from_pandas(truth, 3), dd.from_pandas(shuffled, 2, sort=False)),
    }


@pytest.mark.parametrize("name", containers())
def test_every_container_gives_the_same_rule(rule, name):
    truth, scores = containers()[name]
    found = dr.optimize_thresholds(truth, scores, labels=NAMES)
    assert found.thresholds.tolist() == rule.thresholds.tolist()
    assert rule.evaluate(truth, scores).value == rule.tuning.value
    if "xarray" not in name:  # alone, their last dimension holds the labels
        decisions = found.predict(scores)
        assert isinstance(decisions, da.Array) == name.startswith("dask")
        assert (np.asarray(decisions).sum(axis=0) == rule.predict(PROBA).sum(axis=0)).all()


def test_columns_are_matched_by_name(rule):
    numbered = pd.DataFrame(PROBA)
    found = dr.optimize_thresholds(pd.DataFrame(TRUTH), numbered[[2, 0, 1]])
    assert dict(zip(found.labels, found.thresholds, strict=True)) == dict(
        enumerate(rule.thresholds)
    )
    scores = pd.DataFrame(PROBA, columns=["x", "y", "z"])
    found = dr.optimize_thresholds(pd.DataFrame(TRUTH, columns=NAMES), scores)
    assert found.labels == NAMES
    assert (found.predict(scores[["z", "x", "y"]]) == rule.predict(PROBA)).all()
    with pytest.raises(dr.InputError, match="no column is named after 'sport'"):
        rule.predict(pd.DataFrame(PROBA, columns=["news", "spam", "other"]))


@pytest.mark.parametrize("metric", ["f1_macro", "f1_micro"])
def test_degenerate_scores_are_tuned(metric):
    for scores in (TRUTH, TRUTH * 1e-300, np.where(TRUTH, np.nextafter(0.5, 1), 0.5)):
        assert dr.optimize_thresholds(TRUTH, scores, metric=metric).tuning.value == 1
    separable = draw(5000, gap=20)
    assert dr.optimize_thresholds(*separable, kind="logit", metric=metric).tuning.value == 1
    assert dr.optimize_thresholds([[1]], [[0.3]], metric=metric).tuning.value == 1
    assert dr.optimize_thresholds(TRUTH, 0 * PROBA, metric=metric).tuning.value > 0.3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_true": TRUTH * 2}, "has 2 in y_true"),
        ({"y_true": sparse.csr_array(TRUTH * 2)}, "has 2 in y_true"),
        ({"y_true": np.where(TRUTH, 1, np.nan)}, "has nan in y_true"),
        ({"y_true": TRUTH[:, 0]}, "one dimension"),
        ({"y_true": TRUTH[1:]}, "599 rows"),
        ({"y_true": TRUTH & False}, "no 1"),
        ({"y_score": PROBA[:, :2]}, "2 columns"),
        ({"y_score": LOGITS}, "kind='logit'"),
        ({"y_score": np.where(TRUTH, np.nan, PROBA)}, "has nan in y_score"),
        ({"y_score": np.where(TRUTH, np.inf, 0), "kind": "logit"}, "Clip"),
        ({"y_score": sparse.csr_array(PROBA)}, "is sparse"),
        ({"y_score": da.zeros((10**9, 3))}, "limit is 536,870,912"),
        ({"kind": "distance"}, "not known"),
        ({"metric": "f1"}, "f1_m"),
        ({"metric": "recall_macro"}, "Add constraints"),
        ({"metric": "f1_micro", "costs": (1, 2)}, "not both"),
        ({"costs": (1, 2, 3)}, "one pair"),
        ({"costs": (1, -2)}, "not negative"),
        ({"costs": {"spam": (1, 2)}}, "leaves out"),
        ({"costs": {"spam": 1, "news": 2}, "labels": NAMES[:2], **TWO_LABELS}, "one pair"),
        ({"y_true": [["spam"], ["spam", "news"]]}, "MultiLabelBinarizer"),
        ({"constraints": "precision[spa] >= 0.9"}, "Did you mean 'spam'"),
        ({"constraints": "precision <= 0.9"}, "Write a floor"),
        ({"constraints": "precision >= 90"}, "between 0 and 1"),
        ({"constraints": "accuracy >= 0.9"}, "no measure"),
        ({"confidence": 0.9}, "guarantees constraints"),
        ({"confidence": 95, "constraints": "recall >= 0.5"}, "between 0 and 1"),
        ({"confidence": 0.9, "constraints": "f1 >= 0.5"}, "cannot guarantee F1"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize_thresholds(**{"y_true": TRUTH, "y_score": PROBA, "labels": NAMES, **changes})


def test_scores_points_to_optimize_thresholds():
    with pytest.raises(dr.InputError, match="optimize_thresholds"):
        dr.optimize(dr.Scores(TRUTH, PROBA))
    with pytest.raises(dr.InputError, match="optimize_thresholds"):
        dr.Scores(sparse.csr_array(TRUTH), PROBA)
    with pytest.raises(dr.InputError, match="optimize_thresholds"):
        dr.Scores([[0, 1], [1], [2]], np.eye(3))
    with pytest.raises(dr.InputError, match="optimize_thresholds"):
        dr.Scores(pd.Series([["a", "b"], ["b"], ["c"]]), np.eye(3))


def test_files_keep_the_rule_and_replace_only_their_own_kind(rule, tmp_path):
    path = tmp_path / "rule.json"
    rule.save(path)
    rule.save(path)
    for copy in (dr.LabelThresholds.load(path), pickle.loads(pickle.dumps(rule))):
        assert copy.thresholds.tolist() == rule.thresholds.tolist()
        assert copy._repr_html_() == rule._repr_html_()

    point = dr.roc_points(dr.Scores([0, 1], [0.1, 0.3]), weights=[[1, 1]]).best()
    point.save(tmp_path / "point.json")
    with pytest.raises(dr.InputError, match="overwrite"):
        rule.save(tmp_path / "point.json")
    with pytest.raises(dr.InputError, match="overwrite"):
        point.save(path)
    with pytest.raises(dr.InputError, match=r"OperatingPoint\.load"):
        dr.LabelThresholds.load(tmp_path / "point.json")
    with pytest.raises(dr.InputError, match=r"LabelThresholds\.load"):
        dr.OperatingPoint.load(path)

    document = json.loads(path.read_text())
    for key, value in (("distroc_format", 2), ("thresholds", [1]), ("thresholds", [np.nan] * 3)):
        path.write_text(json.dumps(document | {key: value}))
        with pytest.raises(dr.InputError, match=r"Upgrade|not a JSON file of label"):
            dr.LabelThresholds.load(path)


def test_a_label_stays_text_in_the_view():
    rule = dr.optimize_thresholds(TRUTH, PROBA, labels=["<script>", "b", "c"])
    for html in (rule._repr_html_(), rule.tuning._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
