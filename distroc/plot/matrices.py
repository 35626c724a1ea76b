"""Tables over pairs of classes: a confusion matrix, and the pairwise AUCs."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from distroc.data.labels import Label
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import OperatingPoint, record_of
from distroc.display import number, percent
from distroc.errors import InputError, listing
from distroc.goals.confusion import rates_of
from distroc.kernels.arrays import Floats
from distroc.plot import arguments, style
from distroc.ranking import pairwise

_MOST_WRITTEN = 25  # classes, whose cells have room for a number
_MOST_NAMED = 50
_ROOMY = 6
_ACROSS = 36  # characters, in a row of cells
_WRAPPED = 4  # classes, whose names can stand level under their columns


def confusion(point: OperatingPoint, *, argmax: bool = False, ax: Axes | None = None) -> Axes:
    """Draw a point's confusion matrix: counts as numbers, shares of the true class as colours.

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
    outcome = record.argmax if argmax else record.outcome
    if outcome is None:
        raise InputError("this point has no plain argmax. Leave out argmax=True.")
    counts = outcome.counts
    rates = rates_of(counts)
    fits = len(number(counts.max())) * counts.shape[1] <= _ACROSS

    def write(true: int, pred: int) -> str:
        count = counts[true, pred]
        if len(counts) <= _ROOMY:
            shown = number(count) if fits else _brief(count)
            return f"{shown}\n{percent(rates[true, pred], 0)}"
        return _brief(count) if count else ""

    ax = style.axes_for(ax, matrix_size(max(point.labels, point.actions, key=len)), exclusive=True)
    image = _draw_matrix(ax, rates, point.labels, point.actions, write, lowest=0)
    style.add_colour_bar(ax, image, "share of the true class", format=PercentFormatter(1))
    title = "Plain argmax" if argmax else "Chosen point"
    note = f"{style.shortened(record.goal.name, 48)}: {number(outcome.value)}"
    if record.across is not None and record.across.dimensions:
        note += f", pooled over {style.shortened(record.across.dimensions, 48)}"
    style.label_axes(
        ax,
        "predicted class" if record.goal.space.is_square else "action",
        "true class",
        title,
        [note],
    )
    return ax


def pairwise_auc(scores: Scores | xr.DataArray, *, ax: Axes | None = None) -> Axes:
    """Draw how well each class is told from each other. Pale cells are the confused pairs.

    Parameters
    ----------
    scores : Scores, or what `distroc.pairwise_auc` gave
        The true classes and the scores, whose slices are pooled. An array holds one slice.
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
    if isinstance(scores, xr.DataArray):
        aucs, labels = _as_pairwise_matrix(scores)
        notes = []
    else:
        rows = rows_of(scores)
        aucs = pairwise.pairwise_matrix(rows)
        labels = list(rows.labels)
        notes = arguments.pooling_note(rows.dimensions)

    def write(true: int, other: int) -> str:
        auc = aucs[true, other]
        return f"{auc:.3f}" if len(aucs) <= _ROOMY else f"{auc:.2f}".removeprefix("0")

    ax = style.axes_for(ax, matrix_size(labels), exclusive=True)
    lowest = np.nanmin(np.append(aucs, 0.95)) // 0.05 * 0.05  # rounded down to a twentieth
    image = _draw_matrix(ax, aucs, labels, labels, write, lowest)
    style.add_colour_bar(ax, image, "AUC")
    style.label_axes(ax, "told from this class", "true class", "AUC of each pair of classes", notes)
    return ax


def _as_pairwise_matrix(table: xr.DataArray) -> tuple[Floats, list[Label]]:
    """Return the AUCs with a row for each true class, and the classes."""
    has_classes = {"true", "other"} <= set(table.dims)
    if not has_classes or not np.array_equal(table["true"], table["other"]):
        raise InputError(
            "the array must be over the same classes along 'true' and 'other'. Give Scores, or "
            "what distroc.pairwise_auc gives."
        )
    further = [dim for dim in table.dims if dim not in ("true", "other")]
    if further:
        raise InputError(
            f"the array also lies over {listing(further)}, and this plot shows one matrix. Select "
            f"a slice with .sel, average with .mean({further!r}), or give the Scores to pool them."
        )
    return table.transpose("true", "other").values, table["true"].values.tolist()


def matrix_size(labels: Sequence[object]) -> tuple[float, float]:
    """Return the figure's width and height, in inches."""
    side = min(max(0.32 * len(labels), 2.9), 8)
    margin = 0.07 * max(map(len, style.short_names(labels)))
    slanted_margin = 0.7 * margin if _is_crowded(labels) else 0
    return side + margin + 1.6, side + slanted_margin + 1.2


def _is_crowded(labels: Sequence[object]) -> bool:
    """Tell whether the names must be slanted to fit under their columns."""
    n = len(labels)
    longest = max(map(len, style.short_names(labels)))
    return n > _WRAPPED and n * (longest + 1) > max(36, 3 * n)


def _brief(count: float) -> str:
    """Write a count in about four characters, such as "12k"."""
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            digits = 2 if count < 99.5 * size else 3
            return f"{count / size:.{digits}g}{unit}"
    return f"{count:.0f}" if count >= 10 else f"{count:.2g}"


def _draw_matrix(
    ax: Axes,
    values: Floats,
    labels: Sequence[object],
    columns: Sequence[object],
    write: Callable[[int, int], str],
    lowest: float,
) -> AxesImage:
    """Colour the values from `lowest` to 1. Put `write(row, column)` in each cell, if it fits."""
    n_rows, n_columns = values.shape
    n = max(n_rows, n_columns)
    colours = style.RAMP.with_extremes(bad="#E4E4E4")
    image = ax.imshow(
        values, cmap=colours, vmin=lowest, vmax=1, aspect="auto", interpolation="none"
    )
    step = math.ceil(n / _MOST_NAMED)
    row_names = [style.literal(name) for name in style.short_names(labels)]
    if n_columns <= _WRAPPED:
        column_names = [style.literal(name, 38 // n_columns) for name in style.short_names(columns)]
    else:
        column_names = [style.literal(name) for name in style.short_names(columns)]
    ax.set_yticks(range(0, n_rows, step), row_names[::step])
    ax.set_xticks(range(0, n_columns, step), column_names[::step])
    if _is_crowded(columns):
        for name in ax.get_xticklabels():
            name.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    if n > _MOST_WRITTEN:
        return image

    width = 2 if n <= _ROOMY else 0.8
    ax.hlines(np.arange(1, n_rows) - 0.5, -0.5, n_columns - 0.5, colors="white", linewidth=width)
    ax.vlines(np.arange(1, n_columns) - 0.5, -0.5, n_rows - 0.5, colors="white", linewidth=width)
    for row, column in np.argwhere(~np.isnan(values)):
        is_dark = values[row, column] > lowest + 0.55 * (1 - lowest)
        ink = "white" if is_dark else style.BLACK
        text = write(row, column)
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=_font_size(n))
    return image


def _font_size(n_classes: int) -> int:
    if n_classes <= 4:
        return 10
    return 8 if n_classes <= 12 else 7
