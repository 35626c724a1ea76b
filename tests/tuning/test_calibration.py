import dask.config
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import distroc as dr
from distroc.data.kinds import KINDS, LOGIT, PROBABILITY
from distroc.data.rows import Rows
from distroc.data.sampling import merged
from distroc.rules.stages import MatrixScaling, Temperature
from distroc.tuning.calibration import calibrate


def drawn(n_rows, n_classes, seed=0):
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.ones(n_classes), n_rows)
    return random.multinomial(1, chances).argmax(axis=1), chances


def fitted(name, kind, truth, values, weights=None):
    calibrator = calibrate(name, kind, merged(Rows(truth, values, weights)))
    return calibrator, softmax(calibrator(kind.logs(values)), axis=1)


@pytest.mark.parametrize("kind", ["probability", "logit", "distance"])
def test_a_matrix_undoes_a_mixing_that_a_temperature_cannot(kind):
    truth, chances = drawn(8000, 3)
    logits = np.log(chances) @ [[1, 0.6, 0], [0, 1, 0], [-0.5, 0, 2]]
    values = {"probability": softmax(logits, axis=1), "logit": 300 * logits, "distance": -logits}[
        kind
    ]
    matrix, by_matrix = fitted("auto", KINDS[kind], truth, values)
    _, by_temperature = fitted("temperature", KINDS[kind], truth, values)
    assert isinstance(matrix, MatrixScaling)
    assert np.abs(by_matrix - chances).mean() < 0.4 * np.abs(by_temperature - chances).mean()


@pytest.mark.parametrize("most_coupled", [3, 2], ids=["coupled", "diagonal"])
def test_blocks_of_rows_fit_the_same_matrix_on_any_number_of_threads(monkeypatch, most_coupled):
    monkeypatch.setattr("distroc.tuning.matrix_scaling.MAX_COUPLED_CLASSES", most_coupled)
    truth, chances = drawn(1000, 3)
    values = softmax(np.log(chances) @ [[1, 0.6, 0], [0, 1, 0], [-0.5, 0, 2]], axis=1)
    weights = np.linspace(0.2, 3, 1000)
    _, whole = fitted("matrix", PROBABILITY, truth, values, weights)
    monkeypatch.setattr("distroc.tuning.matrix_scaling._BLOCK_CELLS", 900)
    with dask.config.set(num_workers=1):
        _, in_turn = fitted("matrix", PROBABILITY, truth, values, weights)
    with dask.config.set(num_workers=3):
        _, side_by_side = fitted("matrix", PROBABILITY, truth, values, weights)
    # A fit stops once a step gains less than 1e-5 of the loss, so only the losses must agree.
    losses = [log_loss(truth, proba, sample_weight=weights) for proba in (in_turn, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    np.testing.assert_array_equal(side_by_side, in_turn)


@pytest.mark.parametrize("name", ["temperature", "matrix", "auto"])
@pytest.mark.parametrize("kind", [PROBABILITY, LOGIT], ids=["probability", "logit"])
def test_repeats_that_differ_in_their_last_bit_calibrate_as_weights_do(name, kind):
    truth, chances = drawn(60, 3)
    values = chances if kind is PROBABILITY else np.log(chances)
    _, weighted = fitted(name, kind, truth, values, np.full(60, 2.0))
    rounded_otherwise = np.nextafter(values, [0, 1, -np.inf])
    _, repeated = fitted(name, kind, np.tile(truth, 2), np.vstack([values, rounded_otherwise]))
    np.testing.assert_allclose(repeated[:60], weighted, rtol=1e-7)


def test_dense_scores_are_not_taken_for_repeats():
    random = np.random.default_rng(0)
    log_odds = random.normal(size=20_000)
    truth = random.binomial(1, expit(log_odds))
    logits = np.column_stack([np.zeros(20_000), log_odds])
    _, expected = fitted("temperature", LOGIT, truth, logits)
    _, found = fitted("temperature", LOGIT, truth, 1 + 1e-10 * logits)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_few_rows_cost_a_matrix_little():
    truth, chances = drawn(150, 6)
    _, found = fitted("matrix", PROBABILITY, truth, chances)
    assert np.abs(found - chances).mean() < 0.045
    assert isinstance(fitted("auto", PROBABILITY, np.arange(6), chances[:6])[0], Temperature)


def test_a_rounded_zero_keeps_a_chance_and_a_true_mask_does_not():
    truth, chances = drawn(4000, 4)
    rounded = chances.round(1)
    _, found = fitted("auto", PROBABILITY, truth, rounded)
    assert found[rounded == 0].mean() == pytest.approx(chances[rounded == 0].mean(), rel=0.3)
    masked = (np.arange(4000)[:, None] % 4 == np.arange(4)) & (truth[:, None] != np.arange(4))
    _, found = fitted("matrix", LOGIT, truth, np.where(masked, -1e9, np.log(chances)))
    assert found[masked].mean() < 1e-3


def test_sample_weights_move_the_probabilities():
    truth, chances = drawn(6000, 3)
    _, found = fitted("matrix", PROBABILITY, truth, chances, np.array([1, 1, 5.0])[truth])
    expected = chances * [1, 1, 5]
    assert np.abs(found - expected / expected.sum(axis=1, keepdims=True)).mean() < 0.02


@pytest.mark.parametrize("n_classes", [2, 140, pytest.param(1000, marks=pytest.mark.slow)])
def test_any_number_of_classes_is_calibrated(n_classes):
    random, truth = np.random.default_rng(0), np.arange(3000) % n_classes
    logits = random.normal(size=(3000, n_classes)) + 3 * np.eye(n_classes)[truth]
    scores = dr.Scores(truth, logits, kind="logit")
    point = dr.optimize(scores, metric="accuracy", rule="calibrated", calibration="matrix")
    assert point.value >= (logits.argmax(axis=1) == truth).mean()
    assert (point.predict(logits) == truth).mean() == pytest.approx(point.value)


@pytest.mark.parametrize(
    "values",
    [np.full((40, 3), 0.2), np.zeros((40, 3)), np.eye(3)[np.arange(40) % 2]],
    ids=["equal", "zeros", "hard"],
)
def test_scores_with_little_in_them_are_calibrated(values):
    scores = dr.Scores(np.arange(40) % 2, values, labels=[0, 1, 2])
    point = dr.optimize(scores, costs=1 - np.eye(3), rule="calibrated", calibration="matrix")
    assert point.value == (0 if values.max() == 1 else 0.5)


def test_a_rule_with_amounts_follows_a_risk_that_falls_and_rises():
    random = np.random.default_rng(0)
    score = random.uniform(0.01, 0.99, 8000)
    risk = 0.1 + 3.2 * (score - 0.5) ** 2
    scores = dr.Scores(random.random(8000) < risk, score, amount=np.ones(8000))
    costs = [[0, 1], [1, 0]]
    with_amounts = dr.optimize(scores, amount_costs=costs)
    # The risk is above a half where the score is outside 0.5 ± 0.354.
    decisions = with_amounts.predict([0.05, 0.5, 0.95], amount=np.ones(3))
    assert decisions.tolist() == [True, False, True]
    assert dr.optimize(scores, costs=costs).thresholds.shape == (1,)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_temperature_of_many_classes_finds_the_true_sharpness(mask):
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((3000, 150))
    is_masked = random.random(logits.shape) < 0.3
    logits[is_masked] = mask
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    calibrator = calibrate("temperature", LOGIT, Rows(truth, 40 * logits, np.ones(3000), {}))
    assert calibrator.sharpness == pytest.approx(1 / 40, rel=0.05)
    assert not softmax(calibrator(40 * logits), axis=1)[is_masked].any()
