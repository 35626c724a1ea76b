import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import distroc as dr
from distroc.decision.mixture import fit_mixture
from distroc.tuning import priors
from distroc.tuning.calibration import calibrate

SHARES = np.array([0.7, 0.25, 0.05])


def drawn(random, shares, n_rows):
    """Their logits are not calibrated."""
    truth = random.choice(3, n_rows, p=shares)
    return truth, 3 * random.normal(2 * np.eye(3)[truth]) + [0, 2, -1]


def labelled(random, n_rows=1500):
    return dr.Scores(*drawn(random, [0.2, 0.3, 0.5], n_rows), kind="logit")


def test_the_shares_are_found_in_memory_and_lazily_and_suit_a_goal():
    random = np.random.default_rng(0)
    scores, (_, new) = labelled(random), drawn(random, SHARES, 4000)
    found = dr.estimate_priors(scores, new)
    np.testing.assert_allclose(found["value"], SHARES, atol=0.03)
    assert ((found["low"] <= SHARES) & (found["high"] >= SHARES)).all()
    np.testing.assert_allclose(
        dr.estimate_priors(scores, da.from_array(new, 700)), found, atol=1e-9
    )
    point = dr.optimize(scores, costs=1 - np.eye(3), priors=found["value"], rule="calibrated")
    assert point.goal["priors"] == pytest.approx(found["value"].tolist())


def test_the_mixture_is_the_one_that_em_finds():
    random = np.random.default_rng(0)
    by_class = random.dirichlet(np.ones(12), 3)
    counts = random.multinomial(500, SHARES @ by_class)
    shares = np.full(3, 1 / 3)
    for _ in range(5000):
        shares *= by_class @ (counts / 500 / (shares @ by_class))
    np.testing.assert_allclose(fit_mixture(by_class, counts), shares, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("n_labelled", "n_new"), [(200, 5000), (1000, 150)])
def test_the_intervals_cover(n_labelled, n_new):
    random = np.random.default_rng(0)
    covered, widths, values = [], [], []
    for _ in range(60):
        truth, logits = drawn(random, [0.2, 0.3, 0.5], n_labelled)
        scores = dr.Scores(truth, logits, kind="logit")
        found = dr.estimate_priors(scores, drawn(random, SHARES, n_new)[1])
        covered.append((found["low"] <= SHARES) & (found["high"] >= SHARES))
        values.append(found["value"])
        # By design, each end allows for one more row in each sample. The rest is sampling error.
        one_more_row = (SHARES / np.bincount(truth)).max() + 1 / n_new
        widths.append(found["high"] - found["low"] - 2 * one_more_row)
    assert np.mean(covered) >= 0.92
    assert np.mean(widths) < 1.5 * 2 * 1.96 * np.std(values, axis=0).mean()


@pytest.mark.slow
def test_the_intervals_cover_with_sampling_weights_that_depend_on_the_score(monkeypatch):
    # The intervals hold under any calibrator, and this one is the quickest.
    monkeypatch.setattr(priors, "calibrate", lambda _, *given: calibrate("temperature", *given))
    random = np.random.default_rng(0)
    covered = []
    for _ in range(40):
        truth = random.random(6000) < 0.3
        logits = random.normal(2 * truth - 1)
        weights = np.select([logits > 1, logits > -0.5], [1, 5], 25)
        kept = random.random(6000) < 1 / weights
        scores = dr.Scores(truth[kept], logits[kept], kind="logit", sample_weight=weights[kept])
        found = dr.estimate_priors(scores, random.normal(2 * (random.random(3000) < 0.5) - 1))
        covered.append(found["low"].iloc[1] <= 0.5 <= found["high"].iloc[1])
    assert sum(covered) >= 35  # At 95%, fewer have a chance of 1.4%.


def test_the_weight_type_says_how_many_draws_a_row_is():
    random = np.random.default_rng(0)
    truth, logits = drawn(random, [0.2, 0.3, 0.5], 300)
    _, new = drawn(random, SHARES, 300)

    def estimate(**weights):
        return dr.estimate_priors(dr.Scores(truth, logits, kind="logit", **weights), new)

    plain = estimate()
    np.testing.assert_allclose(estimate(sample_weight=np.full(300, 100)), plain, atol=1e-6)
    counted = estimate(sample_weight=np.full(300, 2), weight_type="frequency")
    repeated = dr.Scores(truth.repeat(2), logits.repeat(2, axis=0), kind="logit")
    np.testing.assert_allclose(counted, dr.estimate_priors(repeated, new), atol=1e-6)
    assert (counted["high"] - counted["low"]).sum() < (plain["high"] - plain["low"]).sum()


@pytest.mark.parametrize(("factor", "word"), [(0.5, "flatter"), (2, "sharper")])
def test_scores_on_another_scale_are_refused(factor, word):
    random = np.random.default_rng(0)
    with pytest.raises(dr.InputError, match=f"no mix .* {word}.*priors"):
        dr.estimate_priors(labelled(random), factor * drawn(random, SHARES, 3000)[1])


def test_rows_that_were_chosen_by_a_calibrated_score_are_refused():
    random = np.random.default_rng(0)
    proba = expit(random.normal(-1.5, 1, 8000))
    scores = dr.Scores(random.random(4000) < proba[:4000], proba[:4000])
    new = proba[4000:]
    with pytest.raises(dr.InputError, match="chosen by their score"):
        dr.estimate_priors(scores, new[random.random(4000) < new])


@pytest.mark.parametrize("model", ["boosting", "logistic"])
def test_credit_is_refused_if_chosen_by_score_but_not_if_chosen_by_class(data, model):
    table = pd.read_csv(data / "scores/credit.csv.gz")
    known, new = table[::2], table[1::2]
    scores = dr.Scores(known.outcome == "default", known[model].to_numpy())
    proba = new[model].to_numpy()
    chance = np.random.default_rng(0).random(len(new))
    with pytest.raises(dr.InputError, match="no mix"):
        dr.estimate_priors(scores, proba[chance < proba])
    kept = (new.outcome == "default") | (chance < 0.4)
    found = dr.estimate_priors(scores, proba[kept]).iloc[1]
    assert found["low"] <= (new.outcome[kept] == "default").mean() <= found["high"]


def test_a_batch_of_one_class_that_is_easily_recognised_is_estimated():
    random = np.random.default_rng(0)
    truth = np.arange(1000) % 2
    scores = dr.Scores(truth, 4 * random.normal(4 * truth - 2), kind="logit")
    assert dr.estimate_priors(scores, 4 * random.normal(2, 1, 500))["value"][1] > 0.98


def test_rounded_and_missing_scores():
    random = np.random.default_rng(0)
    truth, logits = drawn(random, [0.2, 0.3, 0.5], 1500)
    scores = dr.Scores(truth, softmax(logits, axis=1))
    new = softmax(drawn(random, SHARES, 3000)[1], axis=1).round(4)
    new[:5] = np.nan
    with pytest.raises(dr.InputError, match="missing score"):
        dr.estimate_priors(scores, new)
    with pytest.warns(dr.DistrocWarning, match="dropped 5"):
        found = dr.estimate_priors(scores, da.from_array(new, 1000), missing="drop")
    np.testing.assert_allclose(found["value"], SHARES, atol=0.04)


def test_bad_input_is_refused():
    scores = dr.Scores([0, 0, 1, 1], np.eye(3)[[0, 0, 1, 1]], labels=[0, 1, 2])
    with pytest.raises(dr.InputError, match="fewer than two rows of 2"):
        dr.estimate_priors(scores, np.eye(3))
    with pytest.raises(dr.InputError, match="not a marker"):
        dr.estimate_priors(dr.Scores([0, 1], [1, 2], kind="marker"), [1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_discrete", [False, True])
def test_classes_that_the_scores_cannot_tell_apart_are_refused(seed, is_discrete):
    random = np.random.default_rng(seed)

    def scored(truth):
        logits = random.normal(np.array([[3, 0, 0], [0, 2, 2], [0, 2, 2]])[truth])
        return 5 * np.eye(3)[logits.argmax(axis=1).clip(max=1)] if is_discrete else logits

    truth = np.arange(900) % 3
    scores = dr.Scores(truth, scored(truth), kind="logit", labels=[0, 1, 2])
    with pytest.raises(dr.InputError, match="1, 2 cannot be estimated"):
        dr.estimate_priors(scores, scored(random.choice(3, 1000, p=[0.7, 0.3, 0])))
