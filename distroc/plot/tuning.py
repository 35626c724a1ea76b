"""Figures of a tuned rule: how its probabilities fit, and what a limit costs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.data.rows import Rows
from distroc.data.scores import Scores, rows_of
from distroc.data.summary import add_arrays
from distroc.decision.point import OperatingPoint, record_of
from distroc.errors import InputError
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, softmax
from distroc.plot import arguments, style
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator

_N_BINS = 10
_FEWEST = 10  # rows in a bin that is drawn


def reliability(scores: Scores, point: OperatingPoint, *, ax: Axes | None = None) -> Axes:
    """Draw the top class's accuracy against its probability, before and after calibration.

    Parameters
    ----------
    scores : Scores
        Rows that did not tune the point.
    point : OperatingPoint
        With a calibrated rule, which `optimize` gives by default.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.optimize : Fits the calibration.

    References
    ----------
    Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", ICML, 2017.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 0, 1, 1, 1, 1, 0] * 9, ([0.01] * 4 + [0.99] * 4) * 9)
    >>> point = dr.optimize(scores, costs=[[0, 1], [2, 0]], rule="calibrated")
    >>> dr.plot.reliability(scores, point).get_legend().get_texts()[0].get_text()
    'before: off by 0.240'
    """
    if not isinstance(point, OperatingPoint) or not record_of(point).rule.stage(Calibrator):
        raise InputError("point= must have calibrated scores. Tune it with rule='calibrated'.")
    rule = record_of(point).rule
    rows = rows_of(scores).matched(rule.space.classes, rule.kind)
    before, after = rows.shards.aggregate("reliability", _binned, add_arrays, rule).unwrap()

    ax = style.axes_for(ax, (style.SIZE[0], 5.2))
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=1, linestyle=":")
    colours = style.free_colours(ax, style.ORANGE)
    entries = _draw_reliability(ax, before, "before", next(colours), "s")
    entries |= _draw_reliability(ax, after, "after", next(colours), "o")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    note = "On the dotted line, probabilities mean what they say. Larger marks hold more rows."
    notes = [note, *arguments.pooling_note(rows.dimensions)]
    style.label_axes(
        ax, "probability of the likeliest class", "share that is right", "Reliability", notes
    )
    style.add_grid(ax)
    style.add_legend(ax, entries)
    return ax


def _draw_reliability(
    ax: Axes, sums: Floats, name: str, colour: str, marker: str
) -> dict[str, Artist]:
    """Draw one curve from `_binned`'s sums. Its legend gives the expected calibration error."""
    n_rows, weights, proba, correct = sums
    is_drawn = (n_rows >= min(_FEWEST, n_rows.max())) & (weights > 0)
    x = proba[is_drawn] / weights[is_drawn]
    y = correct[is_drawn] / weights[is_drawn]
    areas = 12 + 150 * weights[is_drawn] / weights.sum()
    (line,) = ax.plot(x, y, color=colour, linewidth=1.6)
    ax.scatter(x, y, areas, colour, marker=marker, zorder=3, clip_on=False)
    error = np.abs(proba - correct).sum() / weights.sum()
    return {f"{name}: off by {error:.3f}": line}


def _binned(rows: Rows, rule: Rule) -> Floats:
    """Sum the rows, weights, top probabilities and right predictions in each bin.

    The result has shape (2, 4, bin), with the sums before calibration first.
    """
    before = centred(rule.kind.finite_logs(rows.values))
    after = rule.utilities(rows, rule.stage(Calibrator))
    weights = rows.frequencies
    sums = []
    for logits in (before, after):
        proba = softmax(logits).max(axis=1)
        is_correct = logits.argmax(axis=1) == rows.codes
        bins = np.minimum(proba * _N_BINS, _N_BINS - 1).astype(int)
        summed = (None, weights, weights * proba, weights * is_correct)
        sums.append([np.bincount(bins, column, _N_BINS) for column in summed])
    return np.array(sums, np.float64)


def tradeoff_curve(
    curve: pd.DataFrame, *, point: OperatingPoint | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the goal's best value against the measure that was limited.

    Parameters
    ----------
    curve : DataFrame
        What `distroc.tradeoff_curve` gave.
    point : OperatingPoint, optional
        Marked, if it has the same goal and a constraint on that measure.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.tradeoff_curve : Computes the curve.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1, 0, 1] * 9, [0.1, 0.2, 0.8, 0.9, 0.5, 0.5] * 9)
    >>> curve = dr.tradeoff_curve(scores, "coverage", abstain="ask", metric="selective_accuracy")
    >>> dr.plot.tradeoff_curve(curve).get_xlabel()
    'coverage'
    """
    if not isinstance(curve, pd.DataFrame) or not {"value", "measure"} <= set(curve):
        raise InputError("curve must be the table that distroc.tradeoff_curve gives.")
    measure_name = curve.attrs.get("measure", "measure")
    goal_name = curve.attrs.get("goal", "goal")
    curve = curve.sort_index()

    ax = style.axes_for(ax)
    colour = next(style.free_colours(ax))
    look: dict[str, Any] = {"color": colour, "marker": "o", "ms": 4}
    # Hollow markers, since a legend's sample is too short to show dashes.
    counted, folded = curve.attrs.get("lines", ("on the tuning rows", "held out"))
    lines = ax.plot(curve["measure"], curve["value"], "--", label=counted, mfc="white", **look)
    if "held_out_value" in curve:
        lines += ax.plot(curve["held_out_measure"], curve["held_out_value"], label=folded, **look)
    notes = []
    if point is not None:
        x = _limited_value(point, measure_name, goal_name, curve.attrs)
        marker = style.tinted(style.CHOSEN, colour) if style.has_figure(ax) else style.CHOSEN
        if np.isnan(x):
            notes.append(
                f"The point's {measure_name} is not known. Evaluate it on rows to mark it."
            )
        else:
            lines += ax.plot(x, record_of(point).outcome.value, label="chosen point", **marker)
    n_missed = curve["value"].isna().sum()
    if n_missed:
        notes.append(f"{n_missed} of the {len(curve)} limits cannot be met.")
    style.label_axes(ax, measure_name, goal_name, "What each limit costs", notes)
    style.add_grid(ax)
    style.add_legend(ax, {str(line.get_label()): line for line in lines})
    return ax


def _limited_value(
    point: OperatingPoint, measure_name: str, goal_name: str, attrs: Mapping[Any, Any]
) -> float:
    """Return the point's value of the limited measure: its worst, if each segment has a limit."""
    record = record_of(point)
    goal = record.goal
    limits = [
        c for c in goal.constraints if measure_name in (c.measure.text, c.measure.pooled.text)
    ]
    if goal.name != goal_name or not limits:
        raise InputError(f"point= must have the goal {goal_name}, and a limit on {measure_name}.")
    # A loaded point has no sums of amounts, but it keeps the standing of a limit on the cost.
    values = pd.Series([record.outcome.standing(goal, limit).value for limit in limits])
    return float(values.min() if attrs["is_floor"] else values.max())
