"""Under sampling weights, each row is one draw."""

import dask.array as da
import numpy as np
import pytest
from scipy.stats import norm

import distroc as dr
from tests import oracles


@pytest.mark.parametrize(("n_classes", "kind"), [(2, "marker"), (3, "marker"), (3, "probability")])
def test_weights_that_are_even_in_each_class_change_nothing(n_classes, kind):
    truth, scores = oracles.noisy_scores(90, n_classes)
    scores = scores if kind == "probability" else scores @ np.arange(n_classes)
    weighted = dr.vus(dr.Scores(truth, scores, kind=kind, sample_weight=100.0**truth))
    assert vars(weighted) == pytest.approx(vars(dr.vus(dr.Scores(truth, scores, kind=kind))))


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_the_standard_error_is_that_of_the_weighted_placements(wrap, small_ranges):
    truth, scores = oracles.noisy_scores(200, 2)
    values = scores[:, 1].round(1)
    weights = np.random.default_rng(0).lognormal(size=200)
    wins = (np.sign(values[truth == 1, None] - values[truth == 0]) + 1) / 2
    negative, positive = (weights[truth == k] / weights[truth == k].sum() for k in (0, 1))
    auc = positive @ wins @ negative
    variance = sum(
        shares**2 @ (placements - auc) ** 2 / (1 - shares @ shares)
        for shares, placements in ((positive, wins @ negative), (negative, positive @ wins))
    )
    found = dr.vus(dr.Scores(truth, wrap(values), kind="marker", sample_weight=weights))
    assert (found.value, found.stderr) == pytest.approx((auc, np.sqrt(variance)))


@pytest.mark.slow
@pytest.mark.parametrize("design", ["survey", "by score"])
@pytest.mark.parametrize(("n_classes", "gap"), [(2, 1.0), (2, 2.0), (3, 1.5)])
def test_intervals_cover(design, n_classes, gap):
    grid = np.linspace(-10, 10, 2001)
    in_order = norm.cdf(grid + gap) * (norm.sf(grid - gap) if n_classes == 3 else 1)
    volume = np.average(in_order, weights=norm.pdf(grid))
    random = np.random.default_rng(0)
    misses = 0
    for _ in range(300):
        truth = random.choice(n_classes, 4000, p=[0.8, 0.2] if n_classes == 2 else None)
        values = gap * truth + random.normal(size=4000)
        if design == "survey":
            weights = 100 * random.lognormal(size=4000)
            kept = np.arange(4000) < 500
        else:
            weights = np.take([25, 5, 1], np.quantile(values, [0.5, 0.8]).searchsorted(values))
            kept = random.random(4000) < 1 / weights
        options = {"labels": range(n_classes), "kind": "marker", "sample_weight": weights[kept]}
        found = dr.vus(dr.Scores(truth[kept], values[kept], **options))
        misses += not found.low <= volume <= found.high
    assert misses <= 23  # the 98.5% quantile of 300 draws that miss with a chance of 5%
