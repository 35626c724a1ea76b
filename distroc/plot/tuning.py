"""Figures of a tuned rule: how its probabilities fit, and what a limit costs."""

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
from distroc.plot import style
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator

_N_BINS = 10
_FEWEST = 10  # rows in a bin that is drawn


def reliability(scores: Scores, point: OperatingPoint, *, ax: Axes | None = None) -> Axes:
    """How often the likeliest class is right, by its probability: before and after calibration.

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
    sums = rows.shards.aggregate("reliability", _binned, add_arrays, rule).unwrap()
    ax, entries = style.axes_for(ax, (style.SIZE[0], 5.2)), dict[str, Artist]()
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=1, linestyle=":")
    colours = style.free_colours(ax, style.ORANGE)
    looks = ("before", next(colours), "s"), ("after", next(colours), "o")
    for (n_rows, sizes, said, right), (name, colour, shape) in zip(sums, looks, strict=True):
        drawn = (n_rows >= min(_FEWEST, n_rows.max())) & (sizes > 0)
        x, y = said[drawn] / sizes[drawn], right[drawn] / sizes[drawn]
        error = np.abs(said - right).sum() / sizes.sum()
        (entries[f"{name}: off by {error:.3f}"],) = ax.plot(x, y, color=colour, linewidth=1.6)
        ax.scatter(
            x,
            y,
            12 + 150 * sizes[drawn] / sizes.sum(),
            colour,
            marker=shape,
            zorder=3,
            clip_on=False,
        )
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    note = "On the dotted line, probabilities mean what they say. Larger marks hold more rows."
    style.dress(
        ax, "probability of the likeliest class", "share that is right", "Reliability", [note]
    )
    style.add_grid(ax)
    style.add_legend(ax, entries)
    return ax


def _binned(rows: Rows, rule: Rule) -> Floats:
    """Over (before or after, sum, bin): of rows, weights, probabilities and right predictions."""
    before, after = (
        centred(rule.kind.finite_logs(rows.values)),
        rule.merits(rows, rule.stage(Calibrator)),
    )
    sums, weights = [], rows.frequencies
    for logits in (before, after):
        top, right = softmax(logits).max(axis=1), logits.argmax(axis=1) == rows.codes
        bins = np.minimum(top * _N_BINS, _N_BINS - 1).astype(int)
        sums.append(
            [np.bincount(bins, w, _N_BINS) for w in (None, weights, weights * top, weights * right)]
        )
    return np.array(sums, np.float64)


def tradeoff_curve(
    curve: pd.DataFrame, *, point: OperatingPoint | None = None, ax: Axes | None = None
) -> Axes:
    """The goal's best value against the measure that was limited.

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
    names = [curve.attrs.get(name, name) for name in ("measure", "goal")]
    ax, entries, curve = style.axes_for(ax), dict[str, Artist](), curve.sort_index()
    colour = next(style.free_colours(ax))
    for prefix, name, dashes in (("", "on the tuning rows", "--"), ("held_out_", "held out", "-")):
        if f"{prefix}value" in curve:
            x, y = curve[f"{prefix}measure"], curve[f"{prefix}value"]
            (entries[name],) = ax.plot(x, y, dashes, color=colour, marker="o", ms=4, label=name)
    if point is not None:
        goal, table = record_of(point).goal, record_of(point).outcome.table
        limited = [
            c.measure
            for c in goal.constraints
            if names[0] in (c.measure.text, c.measure.pooled.text)
        ]
        if goal.name != names[1] or not limited:
            raise InputError(f"point= must have the goal {names[1]}, and a limit on {names[0]}.")
        values = [own(goal.confusion(table))[0] for own in limited]
        x = min(values) if curve.attrs["is_floor"] else max(values)
        marker = style.tinted(style.CHOSEN, colour) if style.is_dressed(ax) else style.CHOSEN
        (entries["chosen point"],) = ax.plot(x, point.value, label="chosen point", **marker)
    n_missed = curve["value"].isna().sum()
    notes = [f"{n_missed} of the {len(curve)} limits cannot be met."] * bool(n_missed)
    style.dress(ax, names[0], names[1], "What each limit costs", notes)
    style.add_grid(ax)
    style.add_legend(ax, entries)
    return ax
