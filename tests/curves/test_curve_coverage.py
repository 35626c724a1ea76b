"""A sample of the designs that `python -m benchmarks.coverage` measures in full."""

import pytest
from scipy import stats

from benchmarks.coverage import LEAST, MOST, coverage
from benchmarks.curve_designs import Design

pytestmark = pytest.mark.slow


def assert_covers(shares, n_samples):
    """Fail where a share is too far out to be the chance of so few samples."""
    least = stats.binom.ppf(0.005, n_samples, LEAST) / n_samples
    assert shares[shares < least].to_dict() == {}
    assert LEAST <= shares.mean() <= stats.binom.ppf(0.9, n_samples, MOST) / n_samples


@pytest.mark.parametrize(
    "design",
    [
        Design("rows", 20, 0.95),
        Design("ties", 20, 0.75),
        Design("weights", 40, 0.75),
        Design("groups", 100, 0.75, n_groups=20),
        Design("pairs", 100, 0.75, n_groups=30),
    ],
    ids=str,
)
def test_areas_differences_and_net_benefit_cover_the_truth(design):
    assert_covers(coverage(design, 200, 255, ["areas", "compare", "net benefit"]), 200)


def test_bands_cover_the_truth_also_at_their_ends():
    assert_covers(coverage(Design("rows", 20, 0.75), 200, 199, ["bands"]), 200)


def test_the_best_threshold_and_its_metric_cover_the_truth():
    assert_covers(coverage(Design("rows", 20, 0.95), 150, 79, ["best"]), 150)
