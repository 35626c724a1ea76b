"""Files whose columns are easy to mistake give the right scores, or are refused."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

import distroc as dr
from distroc.data.kinds import PROBABILITY
from distroc.io.find_columns import IfPresent
from distroc.io.read_scores import read_labelled
from distroc.io.read_unlabelled import read_score_table

rng = np.random.default_rng(0)
CODES = rng.integers(3, size=300)
CLASSES = np.array(list("abc"))[CODES]
LOGITS = rng.normal(size=(300, 3)) + 2 * np.eye(3)[CODES]
PROBA = pd.DataFrame(softmax(LOGITS, axis=1), columns=list("abc"))
IS_FRAUD = rng.integers(2, size=300)
OUTCOMES = np.where(IS_FRAUD, "fraud", "ok")
P_FRAUD = expit(rng.normal(size=300) + 2 * IS_FRAUD - 1)
P_OTHER_MODEL = expit(rng.normal(size=300) + 2 * IS_FRAUD - 1)
AGES = rng.integers(20, 70, size=300)


@pytest.fixture(params=["csv", "parquet"])
def save(tmp_path, request):
    def save(columns):
        path = tmp_path / f"scores.{request.param}"
        getattr(pd.DataFrame(columns), f"to_{request.param}")(path, index=False)
        return path

    return save


def argmax_accuracy(scores):
    counts = dr.roc_points(scores, [[1] * len(scores.labels)]).point(0).counts
    return np.trace(counts) / np.sum(counts)


@pytest.mark.parametrize("dummies", ["{}", "is_{}", "{}_true"])
@pytest.mark.parametrize("scores", ["{}_prob", "p_{}"])
def test_dummies_of_the_truth_are_never_the_scores(save, dummies, scores):
    hot = pd.get_dummies(CLASSES, dtype=int).rename(columns=dummies.format)
    path = save({"y": CLASSES, **hot, **PROBA.rename(columns=scores.format)})
    expected = np.mean(LOGITS.argmax(axis=1) == CODES)
    assert argmax_accuracy(dr.read_scores(path, target="y")) == pytest.approx(expected)


def test_dummies_under_the_names_that_a_point_remembers_are_not_the_scores(save):
    path = save({"y": CLASSES, **pd.get_dummies(CLASSES, dtype=int), **PROBA.add_suffix("_prob")})
    remembered = [IfPresent(name) for name in "abc"]
    table = read_score_table(path, tuple("abc"), PROBABILITY, remembered, [])
    np.testing.assert_array_equal(table.load()["y_score"], PROBA)
    scores, _ = read_labelled(path, target="y", columns=remembered, rule_labels=list("abc"))
    assert argmax_accuracy(scores) == pytest.approx(np.mean(LOGITS.argmax(axis=1) == CODES))


@pytest.mark.parametrize("others", [{}, {"risk": P_FRAUD}])
def test_dummies_without_other_columns_of_the_classes_are_refused(save, others):
    path = save({"y": OUTCOMES, **pd.get_dummies(OUTCOMES), **others})
    with pytest.raises(dr.InputError, match=r"like one-hot truth.* columns="):
        dr.read_scores(path, target="y")


def test_a_tree_s_scores_of_0_and_1_are_read(save):
    predicted = np.array(list("abc"))[LOGITS.argmax(axis=1)]
    path = save({"y": CLASSES, "age": AGES, **pd.get_dummies(predicted, prefix="p", dtype=float)})
    expected = np.mean(predicted == CLASSES)
    assert argmax_accuracy(dr.read_scores(path, target="y")) == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "scale"), [("probability", np.asarray), ("logit", logit)])
def test_two_models_are_not_two_classes(save, kind, scale):
    path = save({"y": IS_FRAUD, "A": scale(P_FRAUD), "B": scale(P_OTHER_MODEL)})
    with pytest.raises(dr.InputError, match="one that is the score in columns=") as caught:
        dr.read_scores(path, target="y", kind=kind)
    assert "`distroc compare` with --model" in caught.value.for_command_line()
    with pytest.raises(dr.InputError, match="two models"):
        dr.read_scores(path, target="y", kind=kind, columns=["A", "B"], labels=[0, 1])


def test_numbered_models_are_not_the_classes_0_and_1(save):
    path = save({"y": IS_FRAUD, "model_0": P_FRAUD, "model_1": P_OTHER_MODEL})
    with pytest.raises(dr.InputError, match="two models"):
        dr.read_scores(path, target="y")


def test_two_classes_log_likelihoods_may_rise_together(save):
    shared = 5 * rng.normal(size=300) + 5 * IS_FRAUD
    margin = logit(P_FRAUD)
    path = save({"y": IS_FRAUD, "ll_0": shared, "ll_1": shared + margin})
    auc = dr.pairwise_auc(dr.read_scores(path, target="y", kind="logit"))
    assert np.nanmax(auc) == pytest.approx(roc_auc_score(IS_FRAUD, margin))


@pytest.mark.parametrize(
    "unreadable",
    [
        {"output": [json.dumps({"fraud": p, "ok": 1 - p}) for p in P_FRAUD]},
        {"output": [f"tensor({p:.4f})" for p in P_FRAUD]},
        {"output": [np.float32(p).tobytes() for p in P_FRAUD], "score": "see output"},
        {"probability": np.where(P_FRAUD > 0.5, "high", "low")},
    ],
)
def test_another_number_is_not_scored_in_place_of_unreadable_scores(save, unreadable):
    path = save({"y": OUTCOMES, **unreadable, "x": AGES / 100})
    with pytest.raises(dr.InputError, match=r"'x' may be the score, but the scores may be in"):
        dr.read_scores(path, target="y")


def test_nested_records_that_are_not_read_may_be_the_scores(tmp_path):
    output = [{"model": "m", "result": {"p": p}} for p in P_FRAUD]
    frame = pd.DataFrame({"y": OUTCOMES, "output": output, "x": AGES / 100})
    frame.to_json(tmp_path / "s.jsonl", orient="records", lines=True)
    with pytest.raises(dr.InputError, match="the scores may be in 'output'"):
        dr.read_scores(tmp_path / "s.jsonl", target="y")


def test_ordinary_text_beside_a_lone_score_raises_no_doubt(save):
    times = pd.date_range("2024-01-01", periods=300, freq="1234ms")
    text = {"at": times, "model": "v1.2", "host": [f"10.0.{n}.1" for n in AGES], "note": "fine"}
    scores = dr.read_scores(save({"y": IS_FRAUD, **text, "x": P_FRAUD}), target="y")
    assert argmax_accuracy(scores) == pytest.approx(np.mean((P_FRAUD > 0.5) == IS_FRAUD))


@pytest.mark.parametrize("name", ["fraud_prob", "P(fraud)", "p_fraud", "prob_not_ok"])
def test_a_lone_column_scores_the_class_in_its_name(save, name):
    scores = dr.read_scores(save({"y": OUTCOMES, name: P_FRAUD}), target="y")
    assert argmax_accuracy(scores) == pytest.approx(np.mean((P_FRAUD > 0.5) == IS_FRAUD))


def test_a_class_s_probability_is_found_beside_other_numbers_but_no_other_score(save):
    columns = {"y": OUTCOMES, "age": AGES, "p_fraud": P_FRAUD, "ok_count": AGES // 10}
    scores = dr.read_scores(save(columns), target="y")
    assert argmax_accuracy(scores) == pytest.approx(np.mean((P_FRAUD > 0.5) == IS_FRAUD))
    with pytest.raises(dr.InputError, match="columns="):
        dr.read_scores(save({**columns, "new_score": P_OTHER_MODEL}), target="y")


def test_a_lone_model_0_is_not_silently_the_score_of_the_class_0(save):
    with pytest.raises(dr.InputError, match="another order"):
        dr.read_scores(save({"y": IS_FRAUD, "model_0": P_FRAUD}), target="y")


TOP_LABEL = np.where(P_FRAUD > 0.5, "fraud", "ok")
TOP_SCORE = np.maximum(P_FRAUD, 1 - P_FRAUD)


@pytest.mark.parametrize(
    "columns", [{"label": TOP_LABEL, "score": TOP_SCORE}, {"confidence": TOP_SCORE}]
)
def test_the_top_label_s_score_is_refused(save, columns):
    with pytest.raises(dr.InputError, match=r"never below 0\.5"):
        dr.read_scores(save({"y": OUTCOMES, **columns}), target="y")


def test_the_top_label_is_seen_behind_a_truth_of_the_same_name(save, tmp_path):
    pd.DataFrame({"label": OUTCOMES}).to_csv(tmp_path / "truth.csv", index_label="id")
    path = save({"id": range(300), "label": TOP_LABEL, "score": TOP_SCORE})
    with pytest.raises(dr.InputError, match=r"never below 0\.5"):
        dr.read_scores(path, truth=tmp_path / "truth.csv", on="id")


def test_high_scores_beside_an_unrelated_flag_are_read(save):
    path = save({"y": IS_FRAUD, "sex": rng.choice(["f", "m"], 300), "s": 0.5 + P_FRAUD / 2})
    auc = dr.pairwise_auc(dr.read_scores(path, target="y"))
    assert np.nanmax(auc) == pytest.approx(roc_auc_score(IS_FRAUD, P_FRAUD))


@pytest.mark.parametrize("options", [{}, {"columns": ["p"]}, {"labels": list("abc")}])
def test_lists_that_are_sorted_by_score_are_refused(save, options):
    path = save({"y": CLASSES, "p": np.sort(PROBA)[:, ::-1].tolist()})
    with pytest.raises(dr.InputError, match="sorted by score"):
        dr.read_scores(path, target="y", **options)


def test_a_rare_class_s_falling_lists_are_read_once_their_order_is_given(save):
    path = save({"y": IS_FRAUD, "p": [[1 - p / 2, p / 2] for p in P_FRAUD]})
    auc = dr.pairwise_auc(dr.read_scores(path, target="y", columns=["p"], labels=[0, 1]))
    assert np.nanmax(auc) == pytest.approx(roc_auc_score(IS_FRAUD, P_FRAUD))


@pytest.mark.parametrize("pattern", ["{}", "p_{}"])
@pytest.mark.parametrize(("kind", "values"), [("probability", PROBA), ("logit", LOGITS)])
def test_a_rule_for_fewer_classes_takes_no_scores_of_more(save, pattern, kind, values):
    frame = pd.DataFrame(np.asarray(values), columns=list(map(pattern.format, "abc")))
    path = save(frame.assign(y=CLASSES)[CLASSES != "c"])
    with pytest.raises(dr.InputError, match=r"c' looks like the score of a class that the point"):
        read_labelled(path, target="y", kind=kind, rule_labels=["a", "b"])
    with pytest.raises(dr.InputError, match="the point has only the classes 'a', 'b'"):
        read_labelled(path, target="y", kind=kind, rule_labels=["a", "b"], columns=list(frame))


def test_rounded_probabilities_leave_no_room_for_another_class(save):
    rounded = PROBA.round(2).add_prefix("p_")
    path = save({"y": CLASSES, **rounded, "p_max": rounded.max(axis=1)})
    assert dr.read_scores(path, target="y").labels == list("abc")


def test_labels_that_the_reader_inferred_do_not_settle_an_order(save, tmp_path):
    np.save(tmp_path / "y.npy", CLASSES)
    np.save(tmp_path / "p.npy", PROBA[["c", "a", "b"]])
    lists = save({"y": CLASSES, "p": PROBA[["c", "a", "b"]].to_numpy().tolist()})
    for source, target in {lists: "y", tmp_path / "p.npy": tmp_path / "y.npy"}.items():
        with pytest.raises(dr.InputError, match="labels="):
            dr.read_scores(source, target=target)
        scores = dr.read_scores(source, target=target, labels=list("cab"))
        assert argmax_accuracy(scores) == pytest.approx(np.mean(LOGITS.argmax(axis=1) == CODES))


def test_labels_that_the_reader_inferred_do_not_settle_a_marker_s_direction(save):
    path = save({"y": OUTCOMES, "risk": P_FRAUD})
    with pytest.raises(dr.InputError, match="labels="):
        dr.read_scores(path, target="y", kind="marker")
    assert dr.read_scores(path, target="y", kind="marker", labels=["ok", "fraud"]).labels[0] == "ok"
