"""Tables over pairs of classes: a confusion matrix, and the pairwise AUCs."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from distroc.data.scores import Scores
from distroc.decision.point import OperatingPoint, record_of
from distroc.display import number, percent
from distroc.errors import InputError
from distroc.goals.confusion import rates_of
from distroc.kernels.arrays import Floats
from distroc.plot import style
from distroc.ranking import pairwise

_MOST_WRITTEN = 25  # classes, whose cells have room for a number
_MOST_NAMED = 50
_ROOMY = 6
_ACROSS = 36  # characters, in a row of cells
_WRAPPED = 4  # classes, whose names can stand level under their columns


def confusion(point: OperatingPoint, *, argmax: bool = False, ax: Axes | None = None) -> Axes:
    """A point's confusion matrix. Colours show shares of the true class, and numbers the counts.

    Parameters
    ----------
    point : OperatingPoint
        The rule, with its counts.
    argmax : bool
        Draw plain argmax's matrix on the same rows instead.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.OperatingPoint.counts : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> point = dr.roc_grid(dr.Scores(["a", "a", "b"], [0.1, 0.6, 0.7])).best()
    >>> dr.plot.confusion(point).get_title("left")
    'Chosen point'
    """
    if not isinstance(point, OperatingPoint):
        raise InputError(
            f"confusion takes an OperatingPoint, not a {type(point).__name__}. Get one from "
            "Surface.best or optimize."
        )
    record = record_of(point)
    if (outcome := record.argmax if argmax else record.outcome) is None:
        raise InputError("this point has no plain argmax. Leave out argmax=True.")
    counts = outcome.counts
    rates = rates_of(counts)
    fits = len(number(counts.max())) * counts.shape[1] <= _ACROSS

    def write(true: int, pred: int) -> str:
        count = counts[true, pred]
        if len(counts) <= _ROOMY:
            return f"{(number if fits else _brief)(count)}\n{percent(rates[true, pred], 0)}"
        return _brief(count) if count else ""

    ax = style.axes_for(ax, matrix_size(max(point.labels, point.actions, key=len)), exclusive=True)
    image = _draw_matrix(ax, rates, point.labels, point.actions, write, lowest=0)
    style.add_colour_bar(ax, image, "share of the true class", format=PercentFormatter(1))
    title = "Plain argmax" if argmax else "Chosen point"
    note = f"{style.shortened(record.goal.name, 48)}: {number(outcome.value)}"
    style.dress(
        ax,
        "predicted class" if record.goal.space.is_square else "action",
        "true class",
        title,
        [note],
    )
    return ax


def pairwise_auc(scores: Scores | xr.DataArray, *, ax: Axes | None = None) -> Axes:
    """How well each class is told from each other. Pale cells are the pairs that get confused.

    Parameters
    ----------
    scores : Scores, or what `distroc.pairwise_auc` gave
        The true classes and the scores.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.pairwise_auc : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> ax = dr.plot.pairwise_auc(dr.Scores(["a", "a", "b"], [0.1, 0.8, 0.7]))
    >>> [text.get_text() for text in ax.texts]
    ['0.500', '0.500']
    """
    table = scores if isinstance(scores, xr.DataArray) else pairwise.pairwise_auc(scores)
    if set(table.dims) != {"true", "other"} or not np.array_equal(table["true"], table["other"]):
        raise InputError(
            "the array must be over the same classes along 'true' and 'other'. Give Scores, or "
            "what distroc.pairwise_auc gives."
        )
    aucs, labels = table.transpose("true", "other").values, table["true"].values.tolist()

    def write(true: int, other: int) -> str:
        auc = aucs[true, other]
        return f"{auc:.3f}" if len(aucs) <= _ROOMY else f"{auc:.2f}".removeprefix("0")

    ax = style.axes_for(ax, matrix_size(labels), exclusive=True)
    image = _draw_matrix(
        ax, aucs, labels, labels, write, np.nanmin(np.append(aucs, 0.95)) // 0.05 * 0.05
    )
    style.add_colour_bar(ax, image, "AUC")
    style.dress(ax, "told from this class", "true class", "AUC of each pair of classes")
    return ax


def matrix_size(labels: Sequence[object]) -> tuple[float, float]:
    """In inches."""
    side = min(max(0.32 * len(labels), 2.9), 8)
    margin = 0.07 * max(map(len, style.short_names(labels)))
    return side + margin + 1.6, side + 0.7 * margin * _is_crowded(labels) + 1.2


def _is_crowded(labels: Sequence[object]) -> bool:
    n, longest = len(labels), max(map(len, style.short_names(labels)))
    return n > _WRAPPED and n * (longest + 1) > max(36, 3 * n)


def _brief(count: float) -> str:
    """Four characters or so."""
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.{2 if count < 99.5 * size else 3}g}{unit}"
    return f"{count:.0f}" if count >= 10 else f"{count:.2g}"


def _draw_matrix(
    ax: Axes,
    values: Floats,
    labels: Sequence[object],
    columns: Sequence[object],
    write: Callable[[int, int], str],
    lowest: float,
) -> AxesImage:
    n = max(values.shape)
    colours = style.RAMP.with_extremes(bad="#E4E4E4")
    image = ax.imshow(
        values, cmap=colours, vmin=lowest, vmax=1, aspect="auto", interpolation="none"
    )
    for axis, own in ((ax.yaxis, labels), (ax.xaxis, columns)):
        named = range(0, len(own), math.ceil(n / _MOST_NAMED))
        axis.set_ticks(
            named, [style.literal(name) for name in style.short_names(own)[:: named.step]]
        )
    if len(columns) <= _WRAPPED:
        ax.set_xticks(
            named,
            [
                style.literal(own, 38 // len(columns))
                for own in style.short_names(columns)[:: named.step]
            ],
        )
    elif _is_crowded(columns):
        for name in ax.get_xticklabels():
            name.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    if n <= _MOST_WRITTEN:
        for rule, (across, along) in ((ax.hlines, values.shape), (ax.vlines, values.shape[::-1])):
            width = 2 if n <= _ROOMY else 0.8
            rule(np.arange(1, across) - 0.5, -0.5, along - 0.5, colors="white", linewidth=width)
        size = 10 if n <= 4 else 8 if n <= 12 else 7
        for row, column in np.argwhere(~np.isnan(values)):
            ink = "white" if values[row, column] > lowest + 0.55 * (1 - lowest) else style.BLACK
            text = write(row, column)
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=size)
    return image
