"""Reports and the explorer, on results that have dimensions or many scenarios."""

from base64 import b64decode
from re import findall

import numpy as np
import pytest

import distroc as dr
from distroc.report.page import Picture
from tests import oracles
from tests.report.test_reports import AXES, COSTS, NEW, OWN, SCORES, TRUTH, cost, read

FOLD = np.arange(400) % 4


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.html"


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(Picture, "of", lambda draw, caption, *_: Picture("", caption, 1))


@pytest.fixture
def surface():
    return dr.roc_grid(dr.Scores(TRUTH[OWN], SCORES[OWN], by={"fold": FOLD[OWN]}), axes=AXES)


def costs_of(rows):
    """The cost of every point."""
    counts = oracles.grid_counts("probability", TRUTH[rows], SCORES[rows], AXES)
    return np.einsum("ij,ij...", COSTS, counts) / len(TRUTH[rows])


def test_a_report_pools_a_surface_and_says_so_in_each_figure(surface, path):
    dr.write_report(surface, path, costs=COSTS)
    best = costs_of(OWN).min()
    assert f"to {best:.4g}, on the 250 rows that chose it, pooled over fold (4)." in read(path)
    encoded = findall(r'base64,([^"]*)"', path.read_text(encoding="utf-8"))
    weight_map, tradeoff, relief = (b64decode(figure).decode() for figure in encoded)
    assert "Pooled over fold" in weight_map
    assert "lowest to highest over fold (4)" in tradeoff
    assert "Pooled over fold" in relief


@pytest.mark.usefixtures("no_pictures")
def test_held_out_rows_are_pooled_over_their_own_dimensions(surface, path):
    held_out = dr.Scores(TRUTH[NEW], SCORES[NEW], by={"<b>day": FOLD[NEW] % 2})
    point = surface.best(costs=COSTS, across="worst")
    dr.write_report(point, path, held_out=held_out)
    text = read(path)
    assert f"{cost(NEW, point.weights):.4g}, on 150 held-out rows, pooled over <b>day (2)." in text
    assert "Goal: the lowest worst cost over fold (4)." in text


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(("across", "name"), [("worst", "cost"), ("regret", "regret in cost")])
def test_a_report_leads_with_the_value_that_chose_the_point(surface, path, across, name):
    dr.write_report(surface.best(costs=COSTS, across=across), path)
    folds = np.array([costs_of(np.flatnonzero(FOLD[OWN] == k)) for k in range(4)])
    if across == "regret":
        folds -= folds.min(axis=(1, 2), keepdims=True)
    worst = folds.max(axis=0)
    text = read(path)
    assert f"worst {name} over fold (4) from {worst[10, 10]:.4g} to {worst.min():.4g}" in text
    assert "On the 250 rows that chose it, pooled over fold (4)." in text


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("high", [COSTS, 2 * COSTS])
def test_a_report_shows_the_shares_that_a_range_of_priors_stands_for(surface, path, high):
    scenarios = dr.scenarios(costs=(COSTS, high), priors={0: (0.1, 0.4)})
    dr.write_report(surface, path, scenarios=scenarios)
    support = np.bincount(TRUTH[OWN])
    shares = support[2] / support[1:].sum() * np.array([0.9, 0.6])
    text = read(path)
    assert all(f"{share:.1%}" in text for share in shares)
    assert text.count("Costs in scenario") == (2 if high is COSTS else 0)
    assert ("Highest costs in any scenario true" in text) == (high is not COSTS)


def test_the_explorer_pools_and_says_so(surface):
    pytest.importorskip("ipywidgets")
    explorer = surface.explore(costs=COSTS)
    assert explorer.point.value == pytest.approx(costs_of(OWN).min())
    assert "pooled over fold (4)" in explorer.children[1].value
    one = surface.sel(fold=1).explore(costs=COSTS)
    assert one.point.value == pytest.approx(costs_of(slice(1, 250, 4)).min())
    assert "pooled" not in one.children[1].value
