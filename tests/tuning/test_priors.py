import dask.array as da
import numpy as np
import pytest

import distroc as dr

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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the new scores are")  # as a few draws seem, by chance
@pytest.mark.parametrize(("n_labelled", "n_new"), [(200, 5000), (1000, 150)])
def test_the_intervals_cover(n_labelled, n_new):
    random, covered, widths, values = np.random.default_rng(0), [], [], []
    for _ in range(60):
        found = dr.estimate_priors(labelled(random, n_labelled), drawn(random, SHARES, n_new)[1])
        covered.append((found["low"] <= SHARES) & (found["high"] >= SHARES))
        widths.append(found["high"] - found["low"])
        values.append(found["value"])
    assert np.mean(covered) >= 0.92
    assert np.mean(widths) < 1.8 * 2 * 1.96 * np.std(values, axis=0).mean()


def test_a_change_beyond_the_shares_is_pointed_out():
    random = np.random.default_rng(0)
    with pytest.warns(dr.DistrocWarning, match="flatter"):
        dr.estimate_priors(labelled(random), drawn(random, SHARES, 3000)[1] / 2)


def test_bad_input_is_refused():
    scores = dr.Scores([0, 0, 1, 1], np.eye(3)[[0, 0, 1, 1]], labels=[0, 1, 2])
    with pytest.raises(dr.InputError, match="fewer than two rows of 2"):
        dr.estimate_priors(scores, np.eye(3))
    with pytest.raises(dr.InputError, match="not a marker"):
        dr.estimate_priors(dr.Scores([0, 1], [1, 2], kind="marker"), [1])


@pytest.mark.filterwarnings("ignore:the score columns may")
def test_classes_that_the_scores_cannot_tell_apart_get_no_interval():
    random = np.random.default_rng(0)
    (truth, known), (_, new) = drawn(random, SHARES[::-1], 2000), drawn(random, [0.5, 0, 0.5], 2000)
    known, new = (np.eye(3)[own.argmax(axis=1).clip(max=1)] for own in (known, new))
    with pytest.warns(dr.DistrocWarning, match="hardly tell"):
        found = dr.estimate_priors(dr.Scores(truth, known), new)
    assert found.loc[2, ["low", "high"]].tolist() == [0, 1]
