"""`roc_grid` and `roc_points`: the surface on a grid of class weights, or at given points."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.columns import select_columns
from distroc.data.containers import as_table, to_floats
from distroc.data.kinds import PROBABILITY, TAKING, ScoreKind
from distroc.data.labels import Labels
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.errors import Arg, InputError, LimitError, Term, listing
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_GRID_CLASSES, MAX_GRID_RESOLUTION, MAX_SURFACE_COUNTS
from distroc.parallel import is_lazy
from distroc.surface.axes import USE_SKELETON, SpanningGrid, log_spaced
from distroc.surface.points import Grid, Listed
from distroc.surface.sources.counted import CountedSource
from distroc.surface.surface import Surface

DEFAULT_POINTS = 2**20
MAX_DEFAULT_RESOLUTION = 10_001


def roc_grid(
    scores: Scores,
    *,
    resolution: int | None = None,
    log10_range: tuple[float, float] | None = None,
    axes: Sequence[Iterable[float]] | None = None,
) -> Surface:
    """Count the confusion matrix at every point of a grid of class weights, lazily.

    Parameters
    ----------
    scores : Scores
        Probabilities, logits or distances. With `by` or `dim`, all slices share one grid.
    resolution : int, optional
        The number of weights for each class but the first, which keeps weight 1. An odd number
        on a symmetric range includes 1.0, and so plain argmax. The default is the largest odd
        one that gives about a million points, up to 10,001.
    log10_range : (float, float), optional
        The log10 of the lowest and the highest weight. By default it is (-3, 3) where that spans
        the scores, and otherwise the axes follow the scores. For lazy scores that takes one pass
        over the rows, when the axes are first needed.
    axes : list of C−1 lists, optional
        Rising weights for each class but the first, in place of the two arguments above.

    Returns
    -------
    Surface
        A lazy surface, over the scores' dimensions and one for each class but the first.

    See Also
    --------
    roc_skeleton : For many classes, and for a marker.
    roc_points : For points of your own.

    References
    ----------
    Landgrebe and Paclik, "The ROC skeleton for multiclass ROC estimation", Pattern Recognition
    Letters 31, 2010.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    >>> surface = dr.roc_grid(scores, axes=[[0.5, 1, 2]])
    >>> surface.metric("recall[1]").values
    array([0.5, 0.5, 1. ])
    """
    rows = rows_of(scores)
    n_classes = len(rows.labels)
    if not rows.kind.has_columns:
        raise InputError(
            "a marker has no natural scale to lay a grid on. Use ",
            USE_SKELETON,
            " from its own values.",
        )
    if n_classes > MAX_GRID_CLASSES:
        raise LimitError(
            f"a grid for {n_classes:,} classes has 2^{n_classes - 1} points or more, and the limit "
            f"is {MAX_GRID_CLASSES} classes. Use ",
            USE_SKELETON,
            ".",
        )
    if axes is None:
        is_default = resolution is None
        if resolution is None:
            resolution = _default_resolution(n_classes)
        if not isinstance(resolution, Integral) or resolution < 2:
            raise InputError(Arg("resolution", resolution), " must be a whole number, 2 or more.")
        _check_size([int(resolution)] * (n_classes - 1))
        if log10_range is None:
            grid = SpanningGrid(rows, int(resolution), is_default_resolution=is_default)
            return Surface(CountedSource(rows, grid, spans_scores=True))
        weights = [_axis_over(log10_range, int(resolution))] * (n_classes - 1)
    elif resolution is not None or log10_range is not None:
        raise InputError(
            "axes= replaces ",
            Arg("resolution"),
            " and ",
            Arg("log10_range"),
            ". Give one or the others.",
        )
    else:
        weights = _given_axes(axes, rows)
        _check_size([len(axis) for axis in weights])
    return Surface(CountedSource(rows, Grid.of_weights(rows.kind, weights)))


def _largest_resolution(n_classes: int, n_points: int) -> int:
    """Find the largest odd resolution that gives at most so many points."""
    resolution = int(n_points ** (1 / (n_classes - 1)) + 1e-9)
    resolution = min(resolution, MAX_GRID_RESOLUTION)
    return resolution if resolution % 2 == 1 else resolution - 1


def _default_resolution(n_classes: int) -> int:
    resolution = min(_largest_resolution(n_classes, DEFAULT_POINTS), MAX_DEFAULT_RESOLUTION)
    if resolution < 3:
        raise LimitError(
            f"with {n_classes} classes, just 3 weights for each make {3 ** (n_classes - 1):,} "
            "points. Use ",
            USE_SKELETON,
            ", or ask for such a grid with ",
            Arg("resolution"),
            Term(" or axes=", ""),
            ".",
        )
    return resolution


def _check_size(lengths: list[int]) -> None:
    n_classes = len(lengths) + 1
    n_points = math.prod(lengths)
    most_points = MAX_SURFACE_COUNTS // n_classes**2
    if n_points > most_points or max(lengths) > MAX_GRID_RESOLUTION:
        raise LimitError(
            f"the grid would have {n_points:,} points. The limits for {n_classes} classes are "
            f"{most_points:,} points, and {MAX_GRID_RESOLUTION:,} on an axis. "
            "Lower the resolution to "
            f"{_largest_resolution(n_classes, most_points):,} or less, or use ",
            USE_SKELETON,
            ".",
        )


def _axis_over(log10_range: tuple[float, float], resolution: int) -> Floats:
    try:
        low, high = map(float, log10_range)
    except (TypeError, ValueError):
        low = high = math.nan
    given = Term(f"log10_range={log10_range!r}", f"--log10-range {low:g} {high:g}", "log10_range")
    if not -300 <= low < high <= 300:
        raise InputError(given, " must be (low, high), with -300 <= low < high <= 300.")
    axis = log_spaced(resolution, low, high)
    if not (axis[1:] > axis[:-1]).all():
        raise InputError(given, f" is too narrow for {resolution:,} weights.")
    return axis


def _given_axes(axes: Sequence[Iterable[float]], rows: ScoredRows) -> list[Floats]:
    form = f"a list of rising weights for each class but the first: {listing(rows.labels[1:])}"
    try:
        weights = [np.array(axis, dtype=np.float64) for axis in axes]
    except (TypeError, ValueError):
        weights = []
    are_lists = all(axis.ndim == 1 and axis.size > 0 for axis in weights)
    if len(weights) != len(rows.labels) - 1 or not are_lists:
        raise InputError(f"axes must hold {len(rows.labels) - 1} list(s): {form}.")
    for number, axis in enumerate(weights):
        PROBABILITY.check(axis, f"axes[{number}]")
        fails_to_rise = axis[1:] <= axis[:-1]
        if fails_to_rise.any():
            raise InputError(
                f"axes[{number}] does not rise after {axis[fails_to_rise.argmax()]}. "
                "Sort it, and drop any repeats."
            )
    return weights


def roc_points(
    scores: Scores, weights: Any = None, *, offsets: Any = None, thresholds: Any = None
) -> Surface:
    """Count the confusion matrix at each of the given points, lazily.

    Give one of the three arguments. Each has a row per point; named columns are matched to
    classes by name.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    weights : array-like of shape (M, C) or (C,)
        Positive, finite class weights.
    offsets : array-like of shape (M, C) or (C,)
        Their logs.
    thresholds : array-like of shape (M, C−1) or (C−1,)
        For a marker, rising in each row. For two classes of any kind, M values will do.

    Returns
    -------
    Surface
        A lazy surface over the scores' dimensions and `point`.

    See Also
    --------
    roc_grid : For a grid of points, which is far faster.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    >>> dr.roc_points(scores, thresholds=[0.3, 0.5, 0.95]).metric("recall[1]").values
    array([1. , 0.5, 0. ])
    """
    rows = rows_of(scores)
    arguments = {"weights": weights, "offsets": offsets, "thresholds": thresholds}
    given = [name for name, values in arguments.items() if values is not None]
    if len(given) != 1:
        raise InputError("give exactly one of weights, offsets= and thresholds=.")
    (name,) = given
    if name == "thresholds" and rows.kind.has_columns and len(rows.labels) > 2:
        raise InputError(
            f"{len(rows.labels)} classes have no thresholds. Give weights or offsets=."
        )
    if name != "thresholds" and not rows.kind.has_columns:
        raise InputError(f"a marker's rule has no {name}. Give thresholds=.")
    values = _as_matrix(arguments[name], name, rows.labels)
    parameters = _rule_parameters(rows.kind, name, values)
    return Surface(CountedSource(rows, Listed(rows.kind, parameters)))


def _as_matrix(values: Any, argument: str, labels: Labels) -> Floats:
    """Convert a user's points to shape (n_points, width), with the columns in class order."""
    width = len(labels) - 1 if argument == "thresholds" else len(labels)
    if hasattr(values, "dims"):
        values = _with_classes_last(values)
    if isinstance(values, Real) or getattr(values, "ndim", None) == 0:
        values = [np.asarray(values).item()]
    if getattr(values, "ndim", 2) > 2:
        raise InputError(f"{argument} has {values.ndim} dimensions. Give a row for each point.")
    if isinstance(values, pd.Series) and width > 1 and not isinstance(values.index, pd.RangeIndex):
        values = values.to_frame().T  # one point, indexed by class

    table = as_table(values, argument)
    data = table.data.compute() if is_lazy(table.data) else table.data
    numbers = to_floats(data, argument)
    if numbers.ndim == 1:
        numbers = numbers[:, None] if width == 1 else numbers[None]
    elif argument != "thresholds":
        names = list(range(table.n_columns)) if table.numbered else table.names
        columns = None if names is None else select_columns(names, labels, by_position=True)
        if columns:
            numbers = numbers[:, columns]
    if numbers.shape[1] != width or len(numbers) == 0:
        raise InputError(
            f"{argument} has the shape {numbers.shape}. Give at least one point, with {width} "
            f"number(s) in each for the classes {listing(labels)}."
        )
    return np.array(numbers, order="C")


def _with_classes_last(array: Any) -> Any:
    """Move a DataArray's dimension of classes to the end, and flatten a grid's other ones."""
    class_dims = {"label", "boundary"} & set(array.dims)
    array = array.transpose(..., *class_dims)
    if array.ndim > 2 and class_dims:
        return array.stack(_flat=array.dims[:-1], create_index=False).T
    return array.to_pandas() if array.ndim == 1 else array


def _rule_parameters(kind: ScoreKind, argument: str, values: Floats) -> Floats:
    """Convert weights, offsets or thresholds to whichever of them this kind's rule takes."""
    TAKING[argument].check(values, argument)
    if argument == kind.parameter_name:
        return values
    if argument == "weights":
        return np.log(values)
    if not kind.multiplies:  # from the threshold of two classes to their offsets
        return np.hstack([values, np.zeros_like(values)])

    if argument == "thresholds":
        weights = np.hstack([values, 1 - values])
        valid_range = "strictly between 0 and 1"
    else:
        with np.errstate(over="ignore"):
            weights = np.exp(values)
        valid_range = "within ±700"
    is_invalid = ((weights <= 0) | np.isinf(weights)).any(axis=1)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"{argument}[{row}] is {values[row].tolist()}, which gives no positive, finite "
            f"weights. For probabilities, keep {argument} {valid_range}."
        )
    return weights
