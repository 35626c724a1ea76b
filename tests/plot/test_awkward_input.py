import subprocess
import sys
from io import StringIO
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import distroc as dr
from distroc.plot.matrices import matrix_size
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(90, 3)


def shown_text(ax):
    """What a viewer reads. Mathematics would come as one span for each glyph."""
    file = StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    root = ElementTree.fromstring(file.getvalue())
    return "\n".join(node.text or "" for node in root.iter("{http://www.w3.org/2000/svg}text"))


@pytest.mark.parametrize(
    "name", ["confusion", "pairwise_auc", "roc_curve", "surface", "weight_map"]
)
def test_labels_stay_text_and_no_setting_changes(name, ax, solid):
    labels = ["_a<b>", r"$\x$", "é\a\\$"]
    scores = dr.Scores(np.take(labels, TRUTH), SCORES, labels=labels)
    surface, before = (
        dr.roc_points(scores, [[1, 2, 3], [3, 1, 2]]),
        dict(matplotlib.rcParams.copy()),
    )
    result = {"confusion": surface.point(0), "pairwise_auc": scores}.get(name, surface)
    text = shown_text(getattr(dr.plot, name)(result, ax=solid if name == "surface" else ax))
    assert all(label in text for label in ["_a<b>", r"$\x$", "é\\x07\\$"])
    assert dict(matplotlib.rcParams.copy()) == before


def test_many_long_labels_stay_apart_and_inside_the_figure():
    labels = [
        f"a long beginning that is shared, {k}, and a long end that is too" for k in range(20)
    ]
    truth, scores = oracles.noisy_scores(200, 20)
    given = dr.Scores(np.take(labels, truth), scores, labels=labels)
    figure = Figure(matrix_size(labels), layout="constrained")
    ax = dr.plot.confusion(dr.roc_points(given, np.ones((1, 20))).point(0), ax=figure.subplots())
    assert len({text.get_text() for text in ax.get_yticklabels()}) == 20
    figure.draw_without_rendering()
    assert all(figure.bbox.padded(1).contains(*at) for at in ax.get_tightbbox().corners())


@pytest.mark.filterwarnings("ignore::distroc.DistrocWarning")
def test_a_class_with_no_rows_is_left_blank_or_named(ax, solid):
    scores = dr.Scores(TRUTH, np.c_[SCORES, np.full(90, 0.01)], labels=range(4))
    surface = dr.roc_grid(scores, resolution=5)
    point = surface.best()
    assert dr.plot.confusion(point, ax=ax).images[0].get_array().mask[3].all()
    ax.clear()
    assert "No curve for '3'" in dr.plot.roc_curve(surface, point=point, ax=ax).texts[0].get_text()
    assert dr.plot.surface(surface, point=point, ax=solid).get_zlabel() == "recall of 2"
    with pytest.raises(dr.InputError, match="no row has the class 3"):
        dr.plot.tradeoff(surface, "recall[3]", "accuracy", ax=ax)


@pytest.mark.filterwarnings("ignore:the score columns may be")
def test_a_point_from_other_rows_or_with_no_weights_says_so(ax):
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=5)
    point = surface.point(7).evaluate(dr.Scores(TRUTH, SCORES[::-1]))  # of equal class sizes
    dr.plot.tradeoff(surface, "recall[0]", "recall[1]", point=point, ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "chosen point, on other rows"
    ax.clear()
    risky = dr.optimize(dr.Scores(TRUTH, SCORES), rule="risk", costs=1 - np.eye(3), effort=0.01)
    assert "no weights" in dr.plot.weight_map(surface, point=risky, ax=ax).texts[0].get_text()


@pytest.mark.parametrize("weights", [[[1, 2, 3]], [[1, 1e-300, 1e300], [1e-300, 1e300, 1]]])
def test_a_lone_point_and_extreme_weights_are_drawn(ax, weights):
    dr.plot.weight_map(dr.roc_points(dr.Scores(TRUTH, SCORES), weights), ax=ax)
    ax.figure.draw_without_rendering()
    assert len(ax.collections[1].get_offsets()) == len(weights)


def test_thresholds_far_from_zero_are_ticked_in_full(ax):
    marker = dr.Scores(TRUTH, 12_000 + TRUTH + SCORES[:, 0], labels=range(3), kind="marker")
    surface = dr.roc_points(marker, thresholds=[[12_001, 12_002], [12_002, 12_003]])
    assert "12001.0" in shown_text(dr.plot.weight_map(surface, ax=ax))


def test_what_cannot_be_drawn_is_refused(ax, solid):
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=5)
    two = dr.roc_grid(dr.Scores([0, 1], [0.2, 0.7]), resolution=5)
    empty = surface.where("accuracy >= 1")
    for message, draw in {
        "takes a Surface": lambda: dr.plot.weight_map(dr.Scores(TRUTH, SCORES), ax=ax),
        "takes an OperatingPoint": lambda: dr.plot.confusion(surface, ax=ax),
        "has no points": lambda: dr.plot.roc_curve(empty, ax=ax),
        "does not belong": lambda: dr.plot.weight_map(surface, point=two.point(0), ax=ax),
        "other than the first": lambda: dr.plot.weight_map(surface, classes=[0, 1], ax=ax),
        "not a class": lambda: dr.plot.roc_curve(surface, classes=["dog"], ax=ax),
        "Use plot.roc_curve": lambda: dr.plot.surface(two, ax=solid),
        "projection='3d'": lambda: dr.plot.surface(surface, ax=ax),
        "needs costs": lambda: dr.plot.tradeoff(surface, "accuracy", "cost", ax=ax),
        "no point meets": lambda: dr.plot.tradeoff(
            surface, "mcc", "kappa", constraints="accuracy >= 1", ax=ax
        ),
    }.items():
        with pytest.raises(dr.InputError, match=message):
            draw()


@pytest.mark.slow
def test_matplotlib_is_loaded_only_for_a_plot():
    code = (
        "import sys, distroc, distroc.cli.app; assert 'matplotlib' not in sys.modules; "
        "distroc.plot.confusion; assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
