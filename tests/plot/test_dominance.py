"""`plot.dominance`, against the cost of every point at every prior."""

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.plot.comparisons import CORNERS
from tests import oracles
from tests.plot.test_drawn_values import COSTS, marked, words

SHARES = np.linspace(0, 1, 1001)


@pytest.fixture(autouse=True)
def coarse_triangle(monkeypatch):
    monkeypatch.setattr("distroc.plot.comparisons.STEPS", 60)


def models(n_classes, resolution, weighted=False, n_models=3):
    """Surfaces of models that each know another class best, and their counts by the oracle."""
    random = np.random.default_rng(1)
    truth = random.choice(n_classes, 150, p=random.dirichlet(np.full(n_classes, 9)))
    weights = random.uniform(0.5, 2, 150) if weighted else None
    axes = [np.geomspace(1e-2, 1e2, resolution)] * (n_classes - 1)
    surfaces = {}
    counts = {}
    for index, name in enumerate("ABC"[:n_models]):
        skills = 1 + 2 * (np.arange(n_classes) == (index - 1) % n_classes)
        scores = np.exp(random.normal(size=(150, n_classes)) + np.diag(skills)[truth])
        scores /= scores.sum(axis=1, keepdims=True)
        surfaces[name] = dr.roc_grid(dr.Scores(truth, scores, sample_weight=weights), axes=axes)
        counts[name] = oracles.grid_counts("probability", truth, scores, axes, weights)
    return surfaces, counts


def least_cost(counts, priors):
    """The cost of the cheapest point, for each row of `priors`."""
    n = len(counts)
    rates = (counts / counts.sum(axis=1, keepdims=True)).reshape(n, n, -1)
    return (priors @ np.einsum("ij,ijp->ip", COSTS[:n, :n], rates)).min(axis=1)


def observed_priors(counts):
    support = counts.reshape(len(counts), len(counts), -1)[..., 0].sum(axis=1)
    return support / support.sum()


def moved(counts, classes, mixtures):
    """The observed priors, with the share of `classes` divided as in each mixture."""
    observed = observed_priors(counts)
    priors = np.tile(observed, (len(mixtures), 1))
    priors[:, classes] = mixtures * observed[classes].sum()
    return priors


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def in_strip(ax, name, shares):
    (strip,) = (drawn for drawn in ax.collections if drawn.get_label() == name)
    inside = np.zeros(len(shares), bool)
    for path in strip.get_paths():
        inside |= (path.vertices[:, 0].min() <= shares) & (shares <= path.vertices[:, 0].max())
    return inside


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    ("n_classes", "resolution", "classes", "weighted"),
    [(2, 901, None, False), (2, 101, None, True), (3, 21, [2, 0], False), (4, 6, [0, 3], True)],
)
def test_cost_curves_are_the_least_cost_of_any_point(ax, n_classes, resolution, classes, weighted):
    surfaces, counts = models(n_classes, resolution, weighted)
    assert dr.plot.dominance(surfaces, COSTS[:n_classes, :n_classes], classes, ax=ax) is ax

    classes = classes or [0, 1]
    priors = moved(counts["A"], classes, np.c_[1 - SHARES, SHARES])
    expected = np.array([least_cost(counts[name], priors) for name in surfaces])
    is_least = expected <= expected.min(axis=0) + 1e-12
    is_tied = is_least.sum(axis=0) > 1
    for name, costs, wins in zip(surfaces, expected, is_least & ~is_tied, strict=True):
        np.testing.assert_allclose(np.interp(SHARES, *marked(ax, name).T), costs, atol=1e-12)
        np.testing.assert_array_equal(in_strip(ax, name, SHARES)[~is_tied], wins[~is_tied])
    assert len(set(expected.argmin(axis=0))) > 1
    first, second = observed_priors(counts["A"])[classes]
    np.testing.assert_allclose(marked(ax, "observed priors")[:, 0], second / (first + second))
    assert ("observed share" in words(ax)) == (n_classes > 2)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    ("n_classes", "resolution", "classes", "weighted"),
    [(3, 25, None, False), (4, 7, [3, 0, 1], True)],
)
def test_a_triangle_shows_the_winner_and_its_lead(ax, n_classes, resolution, classes, weighted):
    surfaces, counts = models(n_classes, resolution, weighted)
    dr.plot.dominance(surfaces, COSTS[:n_classes, :n_classes], classes, ax=ax)

    classes = classes or [0, 1, 2]
    nodes = np.array([(i, j, 60 - i - j) for i in range(1, 59) for j in range(1, 60 - i)]) / 60
    priors = moved(counts["A"], classes, nodes)
    costs = np.array([least_cost(counts[name], priors) for name in surfaces])
    assert len(ax.collections) > 1
    for index, name in enumerate(surfaces):
        leads = np.delete(costs, index, axis=0).min(axis=0) - costs[index]
        (bands,) = (drawn for drawn in ax.collections if drawn.get_label() == name)
        assert bands.levels[0] == 0
        assert bands.levels[-1] >= leads.max()
        is_clear = abs(leads[:, None] - bands.levels).min(axis=1) > 1e-9
        for path, low, high in zip(bands.get_paths(), bands.levels, bands.levels[1:], strict=False):
            # A ring inside another is a hole.
            rings = [type(path)(ring) for ring in path.to_polygons(closed_only=False) or []]
            depth = sum((ring.contains_points(nodes @ CORNERS) for ring in rings), 0 * is_clear)
            expected = (low < leads) & (leads < high)
            np.testing.assert_array_equal((depth % 2 == 1)[is_clear], expected[is_clear])
        area = np.mean(leads > 1e-9)
        share = f"{area:.0%}" if area >= 0.01 else "under 1%"
        assert f"{name}: cheapest on {share} of the triangle" in legend(ax)
    observed = observed_priors(counts["A"])[classes]
    np.testing.assert_allclose(marked(ax, "observed priors"), [observed / observed.sum() @ CORNERS])


def test_the_scales_of_a_triangle_give_each_class_its_prior(ax):
    dr.plot.dominance(models(3, 5)[0], ax=ax)
    for k in range(3):
        *ticks, name = ax.texts[5 * k : 5 * k + 5]
        assert name.get_text() == f"prior of {k}"
        for tick in ticks:
            priors = np.linalg.solve(np.c_[CORNERS, np.ones(3)].T, [*tick.xy, 1])
            assert priors[k] == pytest.approx(float(tick.get_text()))


def test_classes_are_matched_by_label_and_equal_models_tie(ax):
    truth, scores = oracles.noisy_scores(120, 3)
    labels = np.array(["x", "y", "z"])
    weights = np.exp(np.random.default_rng(0).normal(size=(40, 3)))
    order = [1, 2, 0]
    plain = dr.Scores(labels[truth], scores, labels=labels)
    turned = dr.Scores(labels[truth], scores[:, order], labels=labels[order])
    surfaces = {"A": dr.roc_points(plain, weights), "B": dr.roc_points(turned, weights[:, order])}
    costs = pd.DataFrame(COSTS[:3, :3], labels, labels).iloc[::-1]

    dr.plot.dominance(surfaces, costs, ax=ax)
    assert "tie: 100%" in legend(ax)
    assert "differ" not in words(ax)
    dr.plot.dominance(surfaces, costs, ["x", "z"], ax=ax)
    counts = oracles.point_counts("probability", truth, scores, weights)
    expected = least_cost(counts, moved(counts, [0, 2], np.c_[1 - SHARES, SHARES]))
    np.testing.assert_allclose(np.interp(SHARES, *marked(ax, "B").T), expected)
    assert in_strip(ax, "tie", SHARES).all()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_single_points_and_costs_of_any_size_can_be_drawn(ax, n_classes, scale):
    truth = np.arange(30) % n_classes
    right = dr.Scores(truth, 0.1 + 0.7 * np.eye(n_classes)[truth], kind="logit")
    wrong = dr.Scores(truth, np.ones((30, 1)) * np.arange(n_classes), kind="logit")
    surfaces = {
        r"$\x$": dr.roc_points(right, offsets=np.zeros((1, n_classes))),
        "_b": dr.roc_points(wrong, offsets=np.zeros((1, n_classes))),
    }
    dr.plot.dominance(surfaces, scale * (1 - np.eye(n_classes)), ax=ax)
    ax.figure.draw_without_rendering()
    assert ("never" in legend(ax)[0]) == (scale == 0)
    assert legend(ax)[1] == "_b: never the cheapest alone"


@pytest.mark.slow
def test_workers_reduce_stored_surfaces(ax, client, tmp_path):
    surfaces, counts = models(2, 51, n_models=2)
    stored = {name: surface.save(tmp_path / name) for name, surface in surfaces.items()}
    dr.plot.dominance(stored, COSTS[:2, :2], ax=ax)
    expected = least_cost(counts["B"], np.c_[1 - SHARES, SHARES])
    np.testing.assert_allclose(np.interp(SHARES, *marked(ax, "B").T), expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
def test_what_cannot_be_compared_is_refused(ax):
    two, three, four = (models(n, 3, n_models=2)[0] for n in (2, 3, 4))
    renamed = dr.roc_grid(dr.Scores(["a", "b"], [0.2, 0.7]))
    lacking = dr.roc_grid(dr.Scores([0, 1], [[5, 3, 2], [1, 5, 4]], labels=[0, 1, 2]), resolution=3)
    refusals = [
        (list(two.values()), {}, "must map two or more"),
        ({"A": two["A"]}, {}, "must map two or more"),
        (dict.fromkeys(range(13), two["A"]), {}, "limit of 12"),
        (two | {"C": 1}, {}, "takes a Surface"),
        (two | {"C": three["A"]}, {}, "'C' has the classes"),
        (three | {"C": two["A"]}, {}, "'C' has the classes"),
        (two | {"C": renamed}, {}, "'C' has the classes"),
        (three | {"C": lacking}, {"classes": [0, 1]}, "'C' has no rows of 2"),
        ({"C": lacking} | three, {"classes": [0, 2]}, "'C' has no rows of 2"),
        (four, {}, "Name two or three"),
        (four, {"classes": [0]}, "must name two or three"),
        (four, {"classes": [0, 7]}, "not a class"),
        (two, {"costs": COSTS}, "costs"),
    ]
    for surfaces, options, message in refusals:
        with pytest.raises(dr.InputError, match=message):
            dr.plot.dominance(surfaces, **options, ax=ax)
