"""A point's probabilities, and what they expect of a batch, against the batch's hidden labels."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app

COSTS = np.array([[0, 1, 2], [4, 0, 1], [8, 3, 0]])
SHARES = np.array([0.6, 0.3, 0.1])


def drawn(n_rows, random, shares=SHARES):
    """Draw classes, overconfident logits, and the true probabilities at the usual shares."""
    truth = random.choice(3, n_rows, p=shares)
    evidence = 1.5 * random.normal(1.5 * np.eye(3)[truth])
    return truth, 2 * evidence, softmax(evidence + np.log(SHARES), axis=1)


def tuned(random, n_rows=3000, **goal):
    truth, logits, _ = drawn(n_rows, random)
    return dr.optimize(dr.Scores(truth, logits, kind="logit"), **(goal or {"costs": COSTS}))


def reloaded(point, folder):
    point.save(folder / "point.json")
    return dr.OperatingPoint.load(folder / "point.json")


@pytest.mark.parametrize(
    "goal",
    [
        {"costs": COSTS},
        {"costs": COSTS, "rule": "risk", "effort": 0.01},
        {"costs": COSTS, "priors": [0.1, 0.1, 0.8]},
        {"metric": "balanced_accuracy"},  # for which plain argmax is the best rule
        {"metric": "coverage", "abstain": "ask", "constraints": "error_rate <= 0.1"},
    ],
)
def test_the_probabilities_are_near_the_true_ones(goal, tmp_path):
    random = np.random.default_rng(0)
    point = tuned(random, **goal)
    _, logits, proba = drawn(500, random)
    found = point.predict_proba(logits)
    assert np.abs(found - proba).mean() < 0.015
    lazy = reloaded(point, tmp_path).predict_proba(da.from_array(logits, (200, 3)))
    np.testing.assert_allclose(lazy.compute(), found)
    np.testing.assert_allclose(point.predict_proba(pd.DataFrame(logits)[[2, 0, 1]]), found)


def test_a_rule_without_probabilities_says_so():
    random = np.random.default_rng(0)
    point = tuned(random, 300, costs=COSTS, rule="weights", effort=0.01)
    logits = drawn(100, random)[1]
    with pytest.raises(dr.InputError, match="rule='calibrated'"):
        point.predict_proba(logits)
    result = point.monitor(logits)
    with pytest.raises(dr.InputError, match="no calibrated probabilities"):
        _ = result.expected


def test_scores_of_another_kind_get_no_expectation():
    random = np.random.default_rng(0)
    result = tuned(random).monitor(drawn(500, random)[2])
    with pytest.raises(dr.InputError, match="another kind"):
        _ = result.expected


def test_scores_that_tell_little_show_no_new_shares():
    random = np.random.default_rng(0)
    truth, logits, _ = drawn(3000, random)
    flat = np.full((3000, 3), 1 / 3)
    point = dr.optimize(dr.Scores(truth, flat), costs=COSTS)
    cost = point.monitor(flat).expected.value["cost"]
    assert cost == pytest.approx(point.value, rel=0.01)
    assert tuned(random).monitor(logits[:1]).expected.attrs["assumption"] == "calibration"


def batch_of(case, n_rows, random):
    if case == "shares":
        return drawn(n_rows, random, [0.3, 0.3, 0.4])[:2]
    truth, logits, proba = drawn(n_rows, random)
    is_kept = (proba[:, 0] < 0.8) | (random.random(n_rows) < 0.2) | (case == "same")
    return truth[is_kept], logits[is_kept]


CASES = {"same": "calibration", "shares": "new shares", "riskier": "calibration"}


@pytest.mark.parametrize("case", CASES)
def test_it_tells_new_shares_from_other_rows(case):
    random = np.random.default_rng(0)
    point = tuned(random, 40_000, costs=COSTS, calibration="temperature")
    truth, logits = batch_of(case, 40_000, random)
    expected = point.monitor(logits).expected
    decided = point.predict(logits)
    assert expected.attrs["assumption"] == CASES[case]
    assert expected.value["cost"] == pytest.approx(COSTS[truth, decided].mean(), rel=0.06)
    assert expected.value["recall[2]"] == pytest.approx(np.mean(decided[truth == 2] == 2), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_intervals_cover_what_the_labels_would_show(case):
    random = np.random.default_rng(1)
    # With fewer rows, riskier ones often pass for new shares, as docs/methods/drift.md says.
    n_tuning = 3000 if case == "riskier" else 1000
    covered = []
    errors = []
    widths = []
    for _ in range(40):
        point = tuned(random, n_tuning, costs=COSTS, calibration="temperature")
        truth, logits = batch_of(case, 3000, random)
        expected = point.monitor(logits).expected
        decided = point.predict(logits)
        actual = [COSTS[truth, decided].mean(), np.mean(truth == decided)]
        actual += [np.mean(decided[truth == k] == k) for k in range(3)]
        actual += [np.mean(truth[decided == k] == k) for k in range(3)]
        covered.append((expected.low <= actual) & (actual <= expected.high))
        errors.append(expected.value["cost"] - actual[0])
        widths.append(expected.high["cost"] - expected.low["cost"])
    assert np.mean(covered) >= 0.93
    assert np.mean(covered, axis=0).min() >= 0.85
    assert np.mean(widths) < 2 * 3.92 * np.std(errors)


def test_amounts_segments_and_abstention_from_a_file_and_from_dask(tmp_path):
    random = np.random.default_rng(0)

    def rows():
        shop = random.integers(2, size=8000)
        logit = random.normal(-1, 1.5, 8000)
        proba = 1 / (1 + np.exp(-logit - shop))
        return (
            (random.random(8000) < proba).astype(int),
            logit,
            proba,
            shop,
            random.gamma(2, size=8000),
        )

    truth, logit, _, shop, bill = rows()
    point = dr.optimize(
        dr.Scores(truth, logit, kind="logit", segment=shop, amount=bill),
        costs=[[0, 1, 0.3], [0, 0, 0.3]],
        amount_costs=[[0, 0, 0], [1, 0, 0]],
        abstain=-1,
        constraints="recall[1] >= 0.4 in each segment",
        use_segment=True,
    )
    truth, logit, proba, shop, bill = rows()
    loaded = reloaded(point, tmp_path)
    assert np.abs(loaded.predict_proba(logit, segment=shop)[:, 1] - proba).mean() < 0.02
    with pytest.raises(dr.InputError, match="segment"):
        loaded.predict_proba(logit)

    expected = point.monitor(logit, segment=shop, amount=bill).expected
    judged = point.evaluate(dr.Scores(truth, logit, kind="logit", segment=shop, amount=bill))
    actual = judged.intervals().value
    assert set(expected.index) == {*actual.index, "accuracy"}
    np.testing.assert_allclose(expected.value[actual.index], actual, atol=0.03)
    assert expected.low["cost"] < actual["cost"] < expected.high["cost"]
    logit, shop, bill = (da.from_array(column, 3000) for column in (logit, shop, bill))
    lazy = loaded.monitor(logit, segment=shop, amount=bill).expected
    np.testing.assert_allclose(lazy, expected, atol=0.005)


def test_the_command_prints_the_table_or_the_reason(tmp_path):
    random = np.random.default_rng(0)
    logits = drawn(1000, random)[1]
    pd.DataFrame(logits).to_csv(tmp_path / "new.csv", index=False, header=["s_0", "s_1", "s_2"])

    def printed(*flags):
        files = [str(tmp_path / "point.json"), str(tmp_path / "new.csv")]
        return CliRunner().invoke(app, ["monitor", *files, *flags]).stdout

    expected = reloaded(tuned(random), tmp_path).monitor(logits).expected
    document = json.loads(printed("--json"))
    assert document["assumption"] == "calibration"
    np.testing.assert_allclose(pd.DataFrame(document["expected"]).set_index("measure"), expected)
    assert "trust the calibration" in printed()

    reloaded(tuned(random, 300, costs=COSTS, rule="weights", effort=0.01), tmp_path)
    document = json.loads(printed("--json"))
    assert document["expected"] is None
    assert "--rule calibrated" in document["explanation"]
