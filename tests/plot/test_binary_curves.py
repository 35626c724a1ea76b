import dask.array as da
import numpy as np
import pytest
from scipy.special import expit, ndtri
from sklearn import metrics

import distroc as dr
from distroc.errors import InputError, LimitError

PLOTS = [dr.plot.roc_curve, dr.plot.pr_curve, dr.plot.det_curve, dr.plot.decision_curve]


def rows(n_rows=200, separation=1.0, share=0.3):
    random = np.random.default_rng(0)
    truth = random.random(n_rows) < share
    return truth, expit(random.normal(separation * truth))


def curve_of(*columns, n_resamples=100, **options):
    return dr.Curve(*columns, n_resamples=n_resamples, **options)


def models(ax):
    return [line for line in ax.lines if line.get_gid() == "distroc-model"]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def distance(points, line):
    """The farthest that any of the points is from the line's vertices."""
    from scipy.spatial import KDTree

    return KDTree(line).query(points, p=np.inf)[0].max()


@pytest.mark.parametrize("decimals", [1, 8])
def test_the_lines_are_scikit_learns_curves(ax, decimals):
    truth, scores = rows()
    scores = scores.round(decimals)
    curve = curve_of(truth, scores)
    fpr, tpr, _ = metrics.roc_curve(truth, scores)

    (line,) = models(dr.plot.roc_curve(curve, ax=ax))
    assert distance(np.column_stack([fpr, tpr]), line.get_xydata()) < 1 / 4000
    area = np.trapezoid(line.get_ydata(), line.get_xdata())
    assert area == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-5)

    ax.clear()
    (line,) = models(dr.plot.det_curve(curve, ax=ax))
    assert distance(np.column_stack([fpr, 1 - tpr]), line.get_xydata()) < 1 / 4000
    np.testing.assert_allclose(ax.xaxis.get_transform().transform([0.01, 0.3]), ndtri([0.01, 0.3]))
    np.testing.assert_allclose(ax.yaxis.get_transform().transform([0.01, 0.3]), ndtri([0.01, 0.3]))

    ax.clear()
    (line,) = models(dr.plot.pr_curve(curve, ax=ax))
    assert line.get_drawstyle() == "steps-pre"
    area = np.diff(line.get_xdata()) @ line.get_ydata()[1:]
    assert area == pytest.approx(metrics.average_precision_score(truth, scores), abs=3e-4)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), truth.mean())


def test_a_long_lazy_curve_is_thinned_and_keeps_its_tail(ax):
    truth, scores = rows(100_000, separation=4)
    curve = curve_of(da.from_array(truth, 30_000), da.from_array(scores, 30_000), n_resamples=0)
    (line,) = models(dr.plot.det_curve(curve, ax=ax))
    corners = np.column_stack(metrics.det_curve(truth, scores)[:2])
    corners = corners[((corners > 0) & (corners < 1)).all(axis=1)]
    assert len(line.get_xdata()) < 17_000
    assert distance(ndtri(corners), ndtri(line.get_xydata().clip(1e-12, 1 - 1e-12))) < 0.004


def test_a_decision_curve_is_the_net_benefit_beside_treating_all_and_none(ax):
    truth, scores = rows()
    thresholds = np.array([0.1, 0.3, 0.6])
    dr.plot.decision_curve(curve_of(truth, scores), thresholds=thresholds[::-1], ax=ax)
    worth = np.where(truth, 1, -(thresholds / (1 - thresholds))[:, None])
    treated = scores >= thresholds[:, None]
    model, _, treat_all, treat_none = ax.lines
    np.testing.assert_allclose(model.get_data(), [thresholds, (worth * treated).mean(axis=1)])
    np.testing.assert_allclose(treat_all.get_ydata(), worth.mean(axis=1))
    assert set(treat_none.get_ydata()) == {0}
    assert -0.1 < ax.get_ylim()[0] < 0 < truth.mean() < ax.get_ylim()[1] < 0.4


def test_the_legend_and_the_band_are_the_curves_own(ax):
    curve = curve_of(*rows(), confidence=0.9)
    dr.plot.roc_curve({"_$a$": curve}, band=True, ax=ax)
    auc = curve.auc()
    assert legend(ax) == [rf"_\$a\$: AUC {auc.value:.3f} ({auc.low:.3f} to {auc.high:.3f})"]
    assert "90%" in ax.texts[0].get_text()
    outline = ax.collections[0].get_paths()[0].vertices
    for end in ("low", "high"):
        assert distance(curve.band()[end].reset_index().to_numpy(), outline) == 0


@pytest.mark.parametrize("draw", PLOTS)
def test_models_on_shared_axes_keep_their_colours_and_entries(ax, draw):
    first, second, third = (curve_of(*rows(separation=apart)) for apart in (0.5, 1, 2))
    draw({"first": first, "second": second}, band=True, ax=ax)
    draw({"third": third}, ax=ax)
    assert len({line.get_color() for line in models(ax)}) == 3
    assert {"first", "second", "third"} <= {text.partition(":")[0] for text in legend(ax)}
    assert len(set(legend(ax))) <= 5  # the lines of reference are listed once
    assert len(ax.collections) == 2


@pytest.mark.parametrize("draw", PLOTS)
def test_each_slice_is_drawn_as_its_own_rows_would_be(ax, draw):
    truth, scores = rows(300)
    site = np.where(np.arange(300) % 2, "north", "south").astype(object)
    site[np.flatnonzero(truth)[:3]] = "east"
    draw(curve_of(truth, scores, by={"site": site}), band=True, ax=ax)
    assert [text.partition(":")[0] for text in legend(ax)[:2]] == ["site north", "site south"]
    assert "No curve for 'site east'" in ax.texts[0].get_text().replace("\n", " ")
    sliced = models(ax)[1].get_xydata()
    ax.clear()
    draw(curve_of(truth[site == "south"], scores[site == "south"]), ax=ax)
    np.testing.assert_allclose(sliced, models(ax)[0].get_xydata(), atol=1e-9)


def test_no_two_slices_look_alike_up_to_the_limit(ax):
    truth, scores = rows(1_000)
    curve = curve_of(truth, scores, by={"fold": np.arange(1_000) % 27}, n_resamples=0)
    with pytest.raises(LimitError, match="27 curves are past the limit of 26"):
        dr.plot.roc_curve(curve, ax=ax)
    dr.plot.roc_curve(curve.sel(fold=slice(1, None)), ax=ax)
    assert len({(line.get_color(), line.get_linestyle()) for line in models(ax)}) == 26
    assert len(legend(ax)) == 26


def test_what_cannot_be_drawn_is_refused(ax):
    curve = curve_of(*rows(), n_resamples=0)
    scores = dr.Scores(*rows())
    for message, draw in {
        "takes a Curve": lambda: dr.plot.pr_curve(scores, ax=ax),
        "mapping of names": lambda: dr.plot.roc_curve({}, ax=ax),
        "needs a Curve": lambda: dr.plot.roc_curve(scores, band=True, ax=ax),
        "needs resamples": lambda: dr.plot.det_curve(curve, band=True, ax=ax),
        "must be False": lambda: dr.plot.roc_curve(curve, band="fold", ax=ax),
        "are for Scores": lambda: dr.plot.roc_curve(curve, classes=[True], ax=ax),
    }.items():
        with pytest.raises(InputError, match=message):
            draw()
    assert not ax.lines
