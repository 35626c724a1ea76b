"""What must hold of every registered measure and every family of rules, also of a new one."""

import pickle
from itertools import product

import dask.array as da
import numpy as np
import pytest

import distroc as dr
from distroc.data.kinds import KINDS
from distroc.data.labels import DecisionSpace
from distroc.goals.confusion import Boxes, Confusions, Population, table_of
from distroc.goals.constraints import parse_measure
from distroc.goals.goal import Goal
from distroc.goals.measures import MEASURES
from distroc.tuning.families import FAMILIES
from tests import oracles

CLASSES = ("a", "b, c", "d")
SPACES = [DecisionSpace(CLASSES, CLASSES), DecisionSpace(CLASSES, ("ask", *CLASSES))]
SUPPORT = np.array([30, 12, 7])
PRIORS = [None, np.array([0.2, 0.3, 0.5])]
COSTS = [[0, 1, 2], [3, 0, 1], [9, 4, 0]]


def tables(space, n=40):
    """Random matrices of one support."""
    random = np.random.default_rng(0)
    shares = np.ones(len(space.actions))
    rows = [random.multinomial(size, random.dirichlet(shares, n)).T for size in SUPPORT]
    return np.array(rows, float)


def at(space, counts, priors=None, support=SUPPORT):
    return Confusions(space, table_of(counts), Population.of(support, priors))


@pytest.fixture(params=MEASURES)
def measures(request):
    """One measure, with every choice of what it names, without an abstention and with one."""
    kind = MEASURES[request.param]
    return [
        kind(space, places)
        for space in SPACES
        for places in product(*(range(len(labels)) for labels in kind.choices(space)))
    ]


def test_a_measure_reads_back_from_its_text(measures):
    for measure in measures:
        assert parse_measure(measure.text, measure.space) == measure


def test_a_measure_ignores_the_order_of_classes_and_the_scale_of_counts(measures):
    for measure in measures:
        space = measure.space
        counts = tables(measure.space)
        turned = parse_measure(
            measure.text, DecisionSpace(space.classes[::-1], space.actions[::-1])
        )
        other = at(turned.space, 3 * counts[::-1, ::-1], support=3 * SUPPORT[::-1])
        np.testing.assert_allclose(turned(other), measure(at(space, counts)), atol=1e-12)


def test_priors_act_as_reweighted_rows(measures):
    factors = PRIORS[1] / SUPPORT
    for measure in measures:
        counts = tables(measure.space)
        weighted = at(measure.space, counts * factors[:, None, None], support=PRIORS[1])
        expected = measure(at(measure.space, counts, PRIORS[1]))
        np.testing.assert_allclose(measure(weighted), expected, atol=1e-12)


@pytest.mark.parametrize("priors", PRIORS)
def test_a_measures_forms_and_bounds_agree_with_its_value(measures, priors):
    for measure in measures:
        counts = tables(measure.space)
        each = at(measure.space, counts, priors)
        values = measure(each)
        defined = ~np.isnan(values)
        assert (measure.lowest <= values[defined]).all()
        assert (values[defined] <= 1 + 1e-12).all()
        ratios = measure.ratios(each.population)
        if ratios:
            sums = np.einsum("rfij,ijm->frm", [[r.numerator, r.divisor] for r in ratios], counts)
            with np.errstate(invalid="ignore"):
                least = np.fmin.reduce(sums[0] / sums[1])
            np.testing.assert_allclose(least[defined], values[defined], atol=1e-12)
        pairs = counts.reshape(*counts.shape[:2], -1, 2)
        ends = (at(measure.space, end, priors) for end in (pairs.min(axis=3), pairs.max(axis=3)))
        low, high = (bound.repeat(2) for bound in measure.bounds(Boxes(*ends)))
        assert ((low - 1e-12 <= values) & (values <= high + 1e-12))[defined].all()


@pytest.mark.parametrize("priors", PRIORS)
def test_a_measures_gradient_foretells_the_effect_of_moving_a_few_rows(measures, priors):
    for measure in measures:
        counts, other = np.split(tables(measure.space, 2) * 0.9 + 0.1 * uniform(measure), 2, axis=2)
        step = 1e-6 * (other - counts)
        before, after = (measure(at(measure.space, c, priors)) for c in (counts, counts + step))
        gradient = measure.gradient(at(measure.space, counts, priors))[0]
        assert (gradient * step[..., 0]).sum() == pytest.approx((after - before)[0], 1e-3, 1e-12)


def uniform(measure):
    return SUPPORT[:, None, None] / len(measure.space.actions)


def test_a_proportion_is_its_successes_over_its_trials(measures):
    for measure in measures:
        counts = tables(measure.space, 1) + 1
        value = measure(at(measure.space, counts, support=counts.sum(axis=(1, 2))))[0]
        wins, total = measure.trials(table_of(counts[..., 0])) or (value, 1)
        assert wins / total == pytest.approx(value)


def suits(family, kind):
    return not FAMILIES[family].unsupported_reason(
        KINDS[kind], Goal.parse((0, 1, 2), {"costs": COSTS})
    )


@pytest.mark.parametrize("calibration", ["temperature", "matrix"])
@pytest.mark.parametrize(("family", "kind"), [p for p in product(FAMILIES, KINDS) if suits(*p)])
def test_a_rule_depends_on_the_rows_alone_and_survives_its_file(
    family, kind, calibration, tmp_path
):
    calibration = "auto" if family == "weights" else calibration
    truth, values = oracles.noisy_scores(90, 3, 0)
    values = {"logit": np.log(values), "distance": 1 - values, "marker": values @ [0, 1, 2]}.get(
        kind, values
    )
    times = np.arange(90) % 3

    def tuned(*columns, **options):
        scores = dr.Scores(*columns, kind=kind, **options)
        return dr.optimize(scores, rule=family, costs=COSTS, effort=0.02, calibration=calibration)

    point = tuned(truth, values, sample_weight=times)
    decisions = point.predict(values)
    counts = np.zeros((3, 3))
    np.add.at(counts, (truth, decisions), times)
    np.testing.assert_array_equal(point.counts, counts)

    repeated = np.random.default_rng(0).permutation(np.arange(90).repeat(times))
    point.save(tmp_path / "point.json")
    for other in (
        tuned(truth[repeated], values[repeated]),
        tuned(da.from_array(truth, 25), da.from_array(values, 40), sample_weight=times),
        dr.OperatingPoint.load(tmp_path / "point.json"),
        pickle.loads(pickle.dumps(point)),
    ):
        np.testing.assert_array_equal(other.predict(values), decisions)
        assert other.value == pytest.approx(point.value)
