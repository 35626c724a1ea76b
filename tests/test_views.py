"""The HTML that a notebook shows for each result."""

from html.parser import HTMLParser

import numpy as np
import pytest

import distroc as dr
from tests import oracles

AWKWARD = ['<b onclick="x">&amp;', "$a$ {{ 1 }}", "01"]
TRUTH, SCORES = oracles.noisy_scores(300, 3)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.rows = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        self._in_cell = tag in ("td", "span")

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        self.texts.append(data)
        if getattr(self, "_in_cell", False):
            self.rows[-1].append(data)


def scores(labels=AWKWARD):
    return dr.Scores(np.take(labels, TRUTH), SCORES, labels=labels)


def test_scores_and_a_lazy_surface_show_their_classes_and_compute_nothing(no_compute):
    with no_compute():
        pages = [Page(result._repr_html_()) for result in (scores(), dr.roc_grid(scores()))]
    for page in pages:
        shown = [row[:2] for row in page.rows[1:]]
        assert shown == [
            [name, str(n)] for name, n in zip(AWKWARD, np.bincount(TRUTH), strict=True)
        ]


def test_a_point_shows_its_counts_beside_argmax_and_labels_stay_text():
    point = dr.roc_grid(scores(), resolution=21).best(costs=[[0, 1, 1], [9, 0, 9], [1, 1, 0]])
    page = Page(point._repr_html_())
    matrices = [[int(n) for n in row[1:4]] for row in page.rows if row[0] in AWKWARD]
    expected = oracles.confusion(TRUTH, (SCORES * point.weights).argmax(1), 3)
    assert matrices == [*expected.tolist(), *oracles.confusion(TRUTH, SCORES.argmax(1), 3).tolist()]
    assert not any("onclick" in text and AWKWARD[0] not in text for text in page.texts)
    assert "Operating point" in page.texts


def test_rounding_hides_no_miss_and_no_error():
    counts = [89_996, 10_004, 1, 99_999]
    rows = dr.Scores([0, 0, 1, 1], [0.1, 0.9, 0.1, 0.9], sample_weight=counts)
    point = dr.roc_points(rows, [[1, 1]]).point(0, constraints="recall[0] >= 0.9")
    shown = Page(point._repr_html_()).rows
    assert ["recall[0] >= 0.9", "0.89996 (missed)", "0.89996 (missed)"] in shown
    assert ["1", "1", "99,999", "99.999%"] in shown


def test_a_point_tells_its_priors_and_a_markers_whole_threshold():
    marker = dr.Scores([0, 1], [12_345, 12_346], kind="marker")
    point = dr.roc_points(marker, thresholds=[[12_345.5]]).point(
        0, costs=[[0, 2], [2, 0]], priors=[3, 1]
    )
    page = Page(point._repr_html_())
    assert ["threshold", "12345.5"] in page.rows
    assert {"Every error costs 2.", "Priors: 0 75.0%, 1 25.0%."} <= set(page.texts)


def test_many_classes_are_cut_short():
    many = dr.Scores(*oracles.noisy_scores(2000, 200))
    surface = dr.roc_points(many, np.ones((1, 200)))
    for result in (many, surface, surface.point(0)):
        html = result._repr_html_()
        assert "of 200 classes" in html
        assert len(html) < 200_000


def test_an_estimate_shows_what_is_known():
    gain = dr.compare_auc(TRUTH == 0, SCORES[:, 0], SCORES[:, 1])
    texts = Page(gain._repr_html_()).texts
    assert texts[texts.index("95% interval") + 1] == f"{gain.low:.4g} to {gain.high:.4g}"
    assert "numerical error" not in texts


def controls(explorer):
    """For each class: its prior, its floor and its costs."""
    cells = explorer.children[0].children
    width = len(cells) // (len(explorer.point.labels) + 1)
    return [cells[start + 1 : start + width] for start in range(width, len(cells), width)]


def least_cost(surface, costs, priors, floors):
    rates = surface.rates.values.reshape(len(costs), len(costs), -1)
    allowed = (np.einsum("iip->pi", rates) >= floors).all(axis=1)
    return np.einsum("i,ij,ijp->p", priors, costs, rates)[allowed].min()


def test_the_explorer_follows_costs_priors_and_floors(tmp_path):
    surface = dr.roc_grid(scores(), resolution=31).save(tmp_path / "s.zarr")
    explorer = surface.explore(constraints=["recall[01] >= 0.8"])
    rows = controls(explorer)
    costs = 1 - np.eye(3)
    shares = np.bincount(TRUTH) / len(TRUTH)
    assert rows[2][1].value == 0.8
    assert explorer.point.value == pytest.approx(least_cost(surface, costs, shares, [0, 0, 0.8]))

    rows[0][3].value = costs[0, 1] = 7
    rows[1][0].value = shares[1] = 0.9
    rows[0][1].value = 0.85
    expected = least_cost(surface, costs, shares / shares.sum(), [0.85, 0, 0.8])
    assert explorer.point.value == pytest.approx(expected)
    matrix = [row for row in Page(explorer.children[1].value).rows if row[0] in AWKWARD][:3]
    assert [[int(n) for n in row[1:4]] for row in matrix] == explorer.point.counts.tolist()

    rows[1][1].value = 1
    assert explorer.point is None
    assert "nearest miss" in explorer.children[1].value


def test_with_many_classes_a_box_scales_the_costs_of_its_class():
    surface = dr.roc_skeleton(dr.Scores(*oracles.noisy_scores(300, 9)), n_points=20, method="base")
    costs = np.random.default_rng(0).integers(1, 9, (9, 9)) * (1 - np.eye(9))
    explorer = surface.explore(costs=costs, priors=np.full(9, 1 / 9))
    controls(explorer)[4][2].value = 5
    costs[4] *= 5
    assert explorer.point.value == pytest.approx(least_cost(surface, costs, np.full(9, 1 / 9), 0))


def test_a_large_lazy_surface_is_refused_at_once(no_compute):
    with no_compute(), pytest.raises(dr.LimitError, match=r"\.save"):
        dr.roc_grid(scores(), resolution=20_001).explore()
