import json
from itertools import combinations_with_replacement

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distroc as dr
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(600, 4)
COSTS = np.array([[0, 1, 2, 1], [6, 0, 1, 3], [1, 9, 0, 1], [2, 2, 20, 0]])
METRICS = ["accuracy", "balanced_accuracy", "f1_macro", "mcc", "kappa", "gmean", "min_recall"]
METRICS += ["f1[0]", "precision[1]", lambda counts: np.sin(counts[:, 0, 1] + counts[:, 1, 1] / 3)]
CONSTRAINTS = ["recall[1] >= 0.7", "precision[0] >= 0.6", "specificity[1] > 0.5", "mcc >= 0.2"]
CONSTRAINTS += ["rate[0, 1] <= 0", "share[1] <= 0.3", "min_recall >= 0.5", "accuracy <= 0.5"]


@st.composite
def goals(draw, n_classes, random):
    def costs():
        return random.integers(-1, 9, (n_classes, n_classes))

    form = draw(st.sampled_from(["costs", "costs", "scenarios", "metric", "metric"]))
    goal = {
        "costs": costs(),
        "scenarios": [{"costs": costs()}, {"costs": costs(), "priors": [1] * n_classes}],
        "metric": draw(st.sampled_from(METRICS)),
    }
    priors = random.integers(1, 5, n_classes) if draw(st.booleans()) else None
    constraints = draw(st.lists(st.sampled_from(CONSTRAINTS), max_size=2))
    return {form: goal[form], "priors": priors, "constraints": constraints}


def check_against(counts, scores, goal, effort):
    """The measures have oracles of their own. Here they only rank the enumerated matrices."""
    parsed = Goal.parse(tuple(scores.labels), goal)
    at = parsed.confusions(table_of(counts), counts[..., 0].sum(axis=1))
    losses, sign = parsed.losses(at)[parsed.misses(at) == 0], 1 if parsed.scenarios else -1
    if not len(losses):
        with pytest.raises(dr.InfeasibleError, match="proven infeasible" if effort == 1 else None):
            dr.optimize(scores, rule="weights", effort=effort, **goal)
        return
    try:
        point = dr.optimize(scores, rule="weights", effort=effort, **goal)
    except (dr.InfeasibleError, dr.InputError) as error:
        excused = effort < 1 and "no point was found" in str(error)
        assert excused or (losses.min() == np.inf and "undefined" in str(error))  # noqa: PT017
        return
    assert point.proven or effort < 1
    assert point.bound is None or sign * point.bound <= losses.min() + 1e-11
    assert not point.proven or sign * point.value == pytest.approx(losses.min(), abs=1e-11)


@settings(max_examples=120)
@given(st.data(), st.integers(0, 2**32), st.sampled_from([2, 3, 3, 4]), st.booleans())
def test_the_result_equals_exhaustive_enumeration(data, seed, n_classes, weighted):
    random = np.random.default_rng(seed)
    truth = np.append(np.arange(n_classes), random.integers(n_classes, size=10))
    pool = [-np.inf, 0, 1, 1] if n_classes == 4 else [-np.inf, 0, 1, 2, 3, 4]
    logs = random.choice(pool, (len(truth), n_classes))
    weights = random.integers(1, 9, len(truth)) / 3 if weighted else None
    kind = data.draw(st.sampled_from(["probability", "logit", "distance"]))
    values = {"probability": 2**logs * 3, "logit": logs, "distance": -logs * 2.0**-40}[kind]
    scores = dr.Scores(truth, values, labels=range(n_classes), kind=kind, sample_weight=weights)
    goal, effort = data.draw(goals(n_classes, random)), data.draw(st.sampled_from([1, 1, 1e-6]))
    check_against(oracles.all_confusions(truth, logs, weights), scores, goal, effort)


@settings(max_examples=30)
@given(st.data(), st.integers(0, 2**32), st.sampled_from([2, 3, 4]))
def test_a_markers_thresholds_equal_exhaustive_enumeration(data, seed, n_classes):
    random = np.random.default_rng(seed)
    truth = np.append(np.arange(n_classes), random.integers(n_classes, size=20))
    marker = random.choice([-np.inf, np.inf, *range(9)], len(truth))
    points = np.array(list(combinations_with_replacement(np.arange(-1.0, 9), n_classes - 1)))
    counts = oracles.point_counts("marker", truth, marker, points)
    scores = dr.Scores(truth, marker, labels=range(n_classes), kind="marker")
    check_against(counts, scores, data.draw(goals(n_classes, random)), 1)


@pytest.mark.parametrize("constraints", [[], ["recall[0] >= 0.8", "precision[2] >= 0.6"]])
def test_branching_alone_finds_the_best_point(constraints, monkeypatch):
    scores, goal = (
        dr.Scores(TRUTH[:150], SCORES[:150]),
        {"costs": COSTS, "constraints": constraints},
    )
    expected = dr.optimize(scores, rule="weights", **goal)
    monkeypatch.setattr("distroc.tuning.search.local.Search.improve", lambda *_: None)
    point = dr.optimize(scores, rule="weights", **goal)
    assert (point.proven, point.value) == (True, pytest.approx(expected.value))
    assert point.value <= dr.roc_grid(scores, resolution=61).best(**goal).value


def test_a_line_search_is_exact():
    from distroc.kernels.search.descent import _best_shift, _best_shift_in_numpy, _Line

    random = np.random.default_rng(0)
    line = _Line.of(300)
    for _ in range(200):
        ties = (random.standard_cauchy(300) * 10.0 ** random.integers(-3, 3)).round(2) + 1e-4
        changes = random.integers(-9, 10, 300) + np.sign(ties - random.normal()).astype(int)
        line.ties[:], line.changes[:] = ties, changes
        sums = [changes[ties < cut].sum() for cut in [*np.unique(ties), np.inf]]
        shift = _best_shift(line, 300, 1.0, 1e-9)
        assert changes[ties < shift].sum() == min(sums)
        assert _best_shift_in_numpy(line, 300, 1.0, 1e-9) == shift


def test_tuning_does_not_lose_to_argmax():
    point = dr.optimize(
        dr.Scores([0, 1, 2], 0.1 + 0.7 * np.eye(3)), metric="accuracy", rule="weights"
    )
    assert (point.value, point.bound, point.weights.tolist()) == (1, 1, [1, 1, 1])


@pytest.mark.parametrize("rule", ["weights", "risk", "calibrated", "auto"])
@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_predict_reproduces_the_value_after_save_and_load(rule, kind, tmp_path):
    values = SCORES.round(1) if kind == "probability" else np.log(SCORES) * 300
    scores = dr.Scores(TRUTH, values, kind=kind)
    tuned = dr.optimize(scores, rule=rule, costs=COSTS, effort=0.1)
    tuned.save(tmp_path / "point.json")
    point = dr.OperatingPoint.load(tmp_path / "point.json")
    assert (point.bound, point.proven) == (tuned.bound, tuned.proven)
    assert point.evaluate(scores).value == point.value == tuned.value
    assert not point.evaluate(scores).proven
    decisions = np.concatenate([point.predict(part) for part in np.array_split(values, 7)])
    np.testing.assert_array_equal(oracles.confusion(TRUTH, decisions, 4), point.counts)
    assert point.value <= COSTS[TRUTH, values.argmax(axis=1)].mean()


def test_the_risk_rule_is_its_documented_formula_and_beats_bayes(tmp_path):
    options = {"rule": "risk", "calibration": "temperature", "effort": 0.1}
    point = dr.optimize(dr.Scores(TRUTH, SCORES), costs=COSTS, **options)
    point.save(tmp_path / "point.json")
    document = json.loads((tmp_path / "point.json").read_text())
    _, temperature, risk, choice = document["stages"]
    q = SCORES ** temperature["sharpness"] * np.exp(temperature["shifts"])
    merits = choice["parameters"] - q / q.sum(axis=1, keepdims=True) @ risk["costs"]
    np.testing.assert_array_equal(point.predict(SCORES), merits.argmax(axis=1))
    assert point.value < COSTS[TRUTH, (SCORES @ COSTS).argmin(axis=1)].mean()
    assert (point.rule, point.bound, point.proven) == ("risk", None, False)
    with pytest.raises(dr.InputError, match="no weights"):
        _ = point.weights


def test_calibration_recovers_a_known_distortion(tmp_path):
    random = np.random.default_rng(0)
    true = random.dirichlet(np.ones(4), 20_000)
    truth = random.multinomial(1, true).argmax(axis=1)
    scores = dr.Scores(truth, 5 * (np.log(true) - [0, 1, -1, 0.5]), kind="logit")
    dr.optimize(scores, calibration="temperature", costs=COSTS).save(tmp_path / "point.json")
    risk = json.loads((tmp_path / "point.json").read_text())["stages"][0]
    np.testing.assert_allclose(
        [5 * risk["sharpness"], *risk["shifts"]], [1, 0, 1, -1, 0.5], atol=0.07
    )


def test_workers_row_order_and_repeats_change_nothing(client):
    scores = dr.Scores(TRUTH, SCORES, sample_weight=np.full(600, 2))
    repeated = (da.from_array(np.concatenate([a, a[::-1]]), 333) for a in (TRUTH, SCORES))
    point = dr.optimize(dr.Scores(*repeated), rule="weights", costs=COSTS)
    with dask.config.set(scheduler="sync"):
        local = dr.optimize(scores, rule="weights", costs=COSTS)
    assert point.proven
    np.testing.assert_array_equal(point.weights, local.weights)


@pytest.mark.parametrize("constraints", [[], ["recall[3] >= 0.9"]])
def test_a_sample_proves_nothing_and_is_counted_on_all_rows(constraints, monkeypatch):
    monkeypatch.setattr("distroc.data.sampling.SAMPLE_ROWS", 300)
    scores = dr.Scores(da.from_array(TRUTH, 70), da.from_array(SCORES, 70))
    with pytest.warns(dr.DistrocWarning, match="sample of 300 of 600 rows"):
        point = dr.optimize(
            scores, rule="weights", costs=COSTS, constraints=constraints, effort=0.1
        )
    assert (point.proven, point.bound) == (False, None)
    np.testing.assert_array_equal(point.counts, oracles.confusion(TRUTH, point.predict(SCORES), 4))
    assert point.rates[3, 3] >= 0.9 or not constraints


def test_many_classes_get_a_bound_and_no_claim():
    scores = dr.Scores(*oracles.noisy_scores(900, 30))
    point = dr.optimize(scores, metric="accuracy", rule="weights", effort=0.02)
    assert not point.proven
    assert point.value < point.bound < 1
    with pytest.raises(dr.InfeasibleError, match="no point was found"):
        dr.optimize(scores, constraints=["f1_macro >= 0.9"], time_limit=0.3)


def test_infeasibility_is_proven_at_a_real_size():
    with pytest.raises(dr.InfeasibleError, match=r"(?s)proven infeasible.*recall\[0\] = "):
        dr.optimize(
            dr.Scores(TRUTH, SCORES), constraints=[f"recall[{k}] >= 0.85" for k in range(3)]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "risk"}, "needs costs"),
        ({"rule": "weight"}, "Did you mean 'weights'"),
        ({"effort": 0}, "above 0"),
        ({"time_limit": -1}, "seconds"),
        ({"cost": COSTS}, "Did you mean 'costs'"),
        ({"confidence": 0.9}, "there is none"),
        ({"confidence": 95, "constraints": "recall[0] >= 0.5"}, "between 0 and 1"),
        ({"confidence": 0.9, "constraints": "recall[0] >= 1"}, "no number of rows"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.optimize(dr.Scores(TRUTH, SCORES), **options)


@pytest.mark.parametrize("mask", [-1e9, -1e30, np.finfo(float).min])
@pytest.mark.parametrize("rule", ["weights", "calibrated"])
def test_a_mask_does_as_well_as_minus_infinity(rule, mask):
    def tune(value):
        logits = np.log(SCORES)
        logits[:400] = np.where(np.eye(4)[TRUTH[:400]], logits[:400], value)
        logits[400:410, 1] = value
        logits[:5] = value if value < -1e9 else -np.inf
        return dr.optimize(dr.Scores(TRUTH, logits, kind="logit"), rule=rule, costs=COSTS)

    point, expected = tune(mask), tune(-np.inf)
    assert (point.value, point.proven) == (pytest.approx(expected.value), rule == "weights")


@pytest.mark.parametrize("seed", range(4))
def test_a_huge_cost_does_not_drown_the_others(seed, monkeypatch):
    def tune(never):
        costs = np.where(COSTS == 20, never, COSTS)
        return dr.optimize(scores, rule="weights", costs=costs)

    scores = dr.Scores(TRUTH[seed::4], SCORES[seed::4])
    expected = tune(1e4).value
    monkeypatch.setattr("distroc.tuning.search.local.KICKS", 0)
    point = tune(1e18)
    assert (point.value, point.proven) == (pytest.approx(expected), True)


def test_soaring_multipliers_do_not_spoil_a_proof(monkeypatch):
    from distroc.tuning.search.local import Multipliers

    def soar(self, goal, budget):
        self.multipliers = Multipliers(np.ones(1), np.array([1e40]))

    scores = dr.Scores(TRUTH[:150], SCORES[:150])
    goal = {"costs": COSTS, "constraints": "recall[0] >= 1"}
    expected = dr.optimize(scores, rule="weights", **goal).value
    monkeypatch.setattr("distroc.tuning.search.local.Search._follow_prices", soar)
    monkeypatch.setattr("distroc.tuning.search.local.Search._improve_any", lambda *_: None)
    point = dr.optimize(scores, rule="weights", **goal)
    assert (point.value, point.proven) == (pytest.approx(expected), True)
