"""Figures of `Curve` objects: ROC, precision-recall, DET and decision curves."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.curves.curve import Curve
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Floats
from distroc.plot import probit, style
from distroc.plot.traces import (
    MAX_TRACES,
    Curves,
    Trace,
    by_slice,
    checked_curves,
    pr_lines,
    roc_lines,
    summaries_of,
    traces_of,
)

_MODEL = "distroc-model"  # marks the lines of models, as against those of reference
_UNIT = (-0.02, 1.02)
_REFERENCE: dict[str, Any] = {"color": style.GREY, "linewidth": 1, "zorder": 2}


def draw_roc(curves: Curves, band: bool | str, ax: Axes | None) -> Axes:
    """Draw ROC curves, for `plot.roc_curve`."""
    models = checked_curves(curves, band)
    traces = []
    for name, curve in models.items():
        areas = summaries_of("AUC", curve.auc(), "{:.3f}".format)
        traces += traces_of(name, curve, roc_lines(curve), _band(curve, "roc", band), areas)
    traces, notes = _drawable(traces)

    ax = style.axes_for(ax, size_for(len(traces)))
    entries = _draw(ax, traces)
    ax.plot([0, 1], [0, 1], linestyle=":", **_REFERENCE)
    ax.set(xlim=_UNIT, ylim=_UNIT)
    notes = _interval_notes(models.values(), band) + notes
    _finish(ax, "false positive rate", "recall (true positive rate)", "ROC curve", notes, entries)
    return ax


def pr_curve(curves: Curves, *, band: bool | str = False, ax: Axes | None = None) -> Axes:
    """Draw precision against recall, as the steps whose area is the average precision (AP).

    A dotted line shows chance, which is the share of the positive class.

    Parameters
    ----------
    curves : Curve, or mapping of names to Curve
        One with dimensions gives a line for each slice. A figure takes up to 26 lines.
    band : bool or "simultaneous"
        Whether to shade each confidence band. With `True` it is pointwise.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.Curve.average_precision : The area.

    Examples
    --------
    >>> import distroc as dr
    >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], n_resamples=0)
    >>> [text.get_text() for text in dr.plot.pr_curve({"new": curve}).get_legend().get_texts()]
    ['new: AP 0.833', 'chance']
    """
    models = checked_curves(curves, band)
    traces = []
    for name, curve in models.items():
        areas = summaries_of("AP", curve.average_precision(), "{:.3f}".format)
        traces += traces_of(name, curve, pr_lines(curve), _band(curve, "pr", band), areas)
    traces, notes = _drawable(traces)

    ax = style.axes_for(ax, size_for(len(traces)))
    entries = _draw(ax, traces, drawstyle="steps-pre")
    levels = [np.array([[0, 1], [trace.prevalence] * 2]) for trace in traces]
    entries |= _draw_references(ax, "chance", levels, entries.values(), ":")
    ax.set(xlim=_UNIT, ylim=_UNIT)
    notes = _interval_notes(models.values(), band) + notes
    _finish(ax, "recall", "precision", "Precision-recall curve", notes, entries)
    return ax


def det_curve(curves: Curves, *, band: bool | str = False, ax: Axes | None = None) -> Axes:
    """Draw the miss rate against the false positive rate, on probit axes.

    Scores that are normal in each class give a straight line. A curve crosses the dotted diagonal
    at its equal error rate (EER). The axes reach down to the rate of one error, or to 0.01%.

    Parameters
    ----------
    curves : Curve, or mapping of names to Curve
        One with dimensions gives a line for each slice. A figure takes up to 26 lines.
    band : bool or "simultaneous"
        Whether to shade each confidence band. With `True` it is pointwise.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on. Their data and limits are plain rates, from 0 to 1.

    See Also
    --------
    distroc.Curve.eer : The equal error rate.

    Examples
    --------
    >>> import distroc as dr
    >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], n_resamples=0)
    >>> dr.plot.det_curve(curve).get_legend().get_texts()[0].get_text()
    'EER 50.0%'
    """
    models = checked_curves(curves, band)
    traces = []
    for name, curve in models.items():
        rates = summaries_of("EER", curve.eer(), _as_percent)
        lines = [np.array([fpr, 1 - tpr]) for fpr, tpr in roc_lines(curve)]
        traces += traces_of(name, curve, lines, _band(curve, "det", band), rates)
    traces, notes = _drawable(traces)

    earlier_limits = ax.get_xlim() if isinstance(ax, Axes) and _model_lines(ax) else None
    ax = style.axes_for(ax, size_for(len(traces)))
    entries = _draw(ax, traces)
    ax.plot([0, 1], [0, 1], linestyle=":", **_REFERENCE)
    probit.scale_axes(ax, _covering(_det_limits(traces), earlier_limits))
    notes = _interval_notes(models.values(), band) + notes
    _finish(ax, "false positive rate (%)", "miss rate (%)", "DET curve", notes, entries)
    return ax


def decision_curve(
    curves: Curves, *, thresholds: Any = None, band: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the net benefit of treating by each model's risk, beside treating all and none.

    The y axis ends a little below 0, since a model that is lower does harm.

    Parameters
    ----------
    curves : Curve, or mapping of names to Curve
        Their scores are probabilities. One with dimensions gives a line for each slice, and a
        figure takes up to 26 lines.
    thresholds : array-like, optional
        The risks at which one might treat. By default, those of `Curve.net_benefit`.
    band : bool
        Whether to shade each pointwise confidence band.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.Curve.net_benefit : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], n_resamples=0)
    >>> [text.get_text() for text in dr.plot.decision_curve(curve).get_legend().get_texts()]
    ['model', 'treat all', 'treat none']
    """
    if isinstance(band, str):
        raise InputError("a decision curve has only a pointwise band. Give band=True.")
    models = checked_curves(curves, band)
    traces = []
    for name, curve in models.items():
        table = curve.net_benefit(None if thresholds is None else np.unique(thresholds))
        lines = list(by_slice(table, curve, "value"))
        traces += traces_of(name, curve, lines, table if band else None, [""] * len(lines))
    traces, notes = _drawable(traces)

    earlier_limits = ax.get_ylim() if isinstance(ax, Axes) and _model_lines(ax) else None
    ax = style.axes_for(ax, size_for(len(traces)))
    entries = _draw(ax, traces)
    treat_all = [_treat_all(trace) for trace in traces]
    entries |= _draw_references(ax, "treat all", treat_all, entries.values(), "-.")
    entries["treat none"] = ax.axhline(0, linestyle=":", **_REFERENCE)
    highest = max(trace.prevalence for trace in traces)  # the net benefit of a perfect model
    for trace in traces:
        if trace.band is not None:
            highest = np.nanmax(trace.band[2], initial=highest)
    ax.set_ylim(_covering((-0.15 * highest, 1.05 * highest), earlier_limits))
    ax.margins(x=0)
    notes = _interval_notes(models.values(), band, has_summary=False) + notes
    _finish(ax, "threshold probability", "net benefit", "Decision curve", notes, entries)
    return ax


def _band(curve: Curve, kind: str, band: bool | str) -> pd.DataFrame | None:
    return curve.band(kind, simultaneous=band == "simultaneous") if band else None


def _as_percent(rate: float) -> str:
    return f"{100 * rate:#.3g}".rstrip(".") + "%"


def _treat_all(trace: Trace) -> Floats:
    thresholds = trace.line[0]
    odds = thresholds / (1 - thresholds)
    return np.array([thresholds, trace.prevalence - (1 - trace.prevalence) * odds])


def _det_limits(traces: list[Trace]) -> tuple[float, float]:
    """Return the range of both axes: from the least rate of errors to well past each EER."""
    least = 0.1
    most = 0.5
    for trace in traces:
        least = min(least, 1 / trace.n_rows.max())
        equal_error_rate = trace.line.max(axis=0).min()
        most = max(most, min(3 * equal_error_rate, 0.95))
    return max(least, 1e-4), most


def _covering(
    limits: tuple[float, float], earlier: tuple[float, float] | None
) -> tuple[float, float]:
    """Widen an axis' limits, so that the curves of an earlier call stay in view."""
    if earlier is None:
        return limits
    return min(limits[0], earlier[0]), max(limits[1], earlier[1])


def _drawable(traces: list[Trace]) -> tuple[list[Trace], list[str]]:
    """Return the traces that have both classes, and a note on the others."""
    lacking = [trace.name for trace in traces if not trace.totals.all()]
    if len(lacking) == len(traces):
        raise InputError("no slice has rows of both classes, so there is no curve. Pool some.")
    notes = [f"No curve for {listing(lacking, 3)}: a class has no rows."] if lacking else []
    return [trace for trace in traces if trace.totals.all()], notes


def _interval_notes(
    curves: Iterable[Curve], band: bool | str, *, has_summary: bool = True
) -> list[str]:
    levels = sorted({curve.confidence for curve in curves if curve.n_resamples})
    level = " or ".join(f"{100 * confidence:g}%" for confidence in levels)
    notes = [f"Brackets give {level} intervals."] if levels and has_summary else []
    if band:
        notes.append(f"Bands are {level}, {'pointwise' if band is True else band}.")
    return notes


def size_for(n_traces: int) -> tuple[float, float]:
    """Return the size of a figure that has room for a line of the legend for each trace."""
    return style.SIZE[0], 6.1 + 0.2 * min(n_traces, MAX_TRACES)


def _model_lines(ax: Axes) -> list[Artist]:
    return [line for line in ax.lines if line.get_gid() == _MODEL]


def _draw(ax: Axes, traces: list[Trace], drawstyle: str = "default") -> dict[str, Any]:
    """Draw each trace with its band, and return the lines by their entries in the legend."""
    colours = style.free_colours(ax)
    entries: dict[str, Any] = {}
    for trace in traces:
        colour = next(colours)
        is_colour_reused = len(_model_lines(ax)) >= len(style.PALETTE)
        (line,) = ax.plot(
            *trace.line,
            color=colour,
            linestyle="--" if is_colour_reused else "-",
            linewidth=1.8,
            drawstyle=drawstyle,
            zorder=3,
            gid=_MODEL,
            label=style.literal(trace.label, 80),
        )
        if trace.band is not None:
            ax.fill_between(*trace.band, color=colour, alpha=0.15, linewidth=0)
        is_repeated = trace.label in entries  # as when two long keys were shortened alike
        entries[f"{trace.label} #{len(entries) + 1}" if is_repeated else trace.label] = line
    return entries


def _draw_references(
    ax: Axes, name: str, lines: list[Floats], models: Iterable[Any], linestyle: str
) -> dict[str, Artist]:
    """Draw one grey line if all models share it, and else each in its model's colour."""
    (sample,) = ax.plot([], [], linestyle=linestyle, **_REFERENCE)
    if all(np.allclose(line, lines[0]) for line in lines):
        ax.plot(*lines[0], linestyle=linestyle, **_REFERENCE)
    else:
        for line, model in zip(lines, models, strict=True):
            ax.plot(*line, linestyle=linestyle, **_REFERENCE | {"color": model.get_color()})
    return {name: sample}


def _finish(
    ax: Axes, x: str, y: str, title: str, notes: list[str], entries: Mapping[str, Artist]
) -> None:
    style.label_axes(ax, x, y, title, notes)
    style.add_grid(ax)
    style.add_legend(ax, entries)
