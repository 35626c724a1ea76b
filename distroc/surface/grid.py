"""`roc_grid`: the surface on a grid of class weights."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np

from distroc.decision.rule import check_parameters
from distroc.errors import Arg, InputError, LimitError, Message, Term, listing
from distroc.inputs.scores import ScoredRows, Scores, rows_of
from distroc.kernels.arrays import Floats
from distroc.surface.counted import MAX_COUNTS, CountedSource
from distroc.surface.plan import SKELETON
from distroc.surface.points import Grid
from distroc.surface.surface import Surface

MAX_CLASSES = 20
MAX_RESOLUTION = 10**6
DEFAULT_POINTS = 2**20
MAX_DEFAULT_RESOLUTION = 10_001
DEFAULT_RANGE = (-3, 3)
_SKELETON = Message(SKELETON, ", which samples the points that matter")


def roc_grid(
    scores: Scores,
    *,
    resolution: int | None = None,
    log10_range: tuple[float, float] = DEFAULT_RANGE,
    axes: Sequence[Iterable[float]] | None = None,
) -> Surface:
    """The confusion matrix at every point of a grid of class weights, lazily.

    Parameters
    ----------
    scores : Scores
        Probabilities, logits or distances.
    resolution : int, optional
        The number of weights for each class but the first, which keeps weight 1. An odd number
        on a symmetric range includes 1.0, and so plain argmax. The default is the largest odd
        one that gives about a million points, up to 10,001.
    log10_range : (float, float)
        The log10 of the lowest and the highest weight.
    axes : list of C−1 lists, optional
        Rising weights for each class but the first, in place of the two arguments above.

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
    if rows.kind == "marker":
        raise InputError(
            "a marker has no natural scale to lay a grid on. Use ",
            _SKELETON,
            " from its own values.",
        )
    if n_classes > MAX_CLASSES:
        raise LimitError(
            f"a grid for {n_classes:,} classes has 2^{n_classes - 1} points or more, and the limit "
            f"is {MAX_CLASSES} classes. Use ",
            _SKELETON,
            ".",
        )
    if axes is None:
        resolution = _default_resolution(n_classes) if resolution is None else resolution
        if not isinstance(resolution, Integral) or resolution < 2:
            raise InputError(Arg("resolution", resolution), " must be a whole number, 2 or more.")
        _check_size([int(resolution)] * (n_classes - 1))
        weights = [log_axis(int(resolution), log10_range)] * (n_classes - 1)
    elif resolution is not None or not np.array_equal(log10_range, DEFAULT_RANGE):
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


def _finest(n_classes: int, n_points: int) -> int:
    """The largest odd resolution that gives at most so many points."""
    resolution = int(n_points ** (1 / (n_classes - 1)) + 1e-9)
    return min(resolution, MAX_RESOLUTION) - 1 | 1


def _default_resolution(n_classes: int) -> int:
    resolution = min(_finest(n_classes, DEFAULT_POINTS), MAX_DEFAULT_RESOLUTION)
    if resolution < 3:
        raise LimitError(
            f"with {n_classes} classes, just 3 weights for each make {3 ** (n_classes - 1):,} "
            "points. Use ",
            _SKELETON,
            ", or ask for such a grid with ",
            Arg("resolution"),
            Term(" or axes=", ""),
            ".",
        )
    return resolution


def _check_size(lengths: list[int]) -> None:
    n_classes, n_points = len(lengths) + 1, math.prod(lengths)
    most_points = MAX_COUNTS // n_classes**2
    if n_points > most_points or max(lengths) > MAX_RESOLUTION:
        raise LimitError(
            f"the grid would have {n_points:,} points. The limits for {n_classes} classes are "
            f"{most_points:,} points, and {MAX_RESOLUTION:,} on an axis. Lower the resolution to "
            f"{_finest(n_classes, most_points):,} or less, or use ",
            _SKELETON,
            ".",
        )


def log_axis(resolution: int, log10_range: tuple[float, float]) -> Floats:
    try:
        low, high = map(float, log10_range)
    except (TypeError, ValueError):
        low = high = math.nan
    given = Term(f"log10_range={log10_range!r}", f"--log10-range {low:g} {high:g}", "log10_range")
    if not -300 <= low < high <= 300:
        raise InputError(given, " must be (low, high), with -300 <= low < high <= 300.")
    # In this form the middle of a symmetric range is exactly 0, which np.logspace can miss.
    steps = np.arange(resolution)
    axis: Floats = 10.0 ** ((low * steps[::-1] + high * steps) / (resolution - 1))
    if not (axis[1:] > axis[:-1]).all():
        raise InputError(given, f" is too narrow for {resolution:,} weights.")
    return axis


def _given_axes(axes: Sequence[Iterable[float]], rows: ScoredRows) -> list[Floats]:
    form = f"a list of rising weights for each class but the first: {listing(rows.labels[1:])}"
    try:
        weights = [np.array(axis, dtype=np.float64) for axis in axes]
    except (TypeError, ValueError):
        weights = []
    if len(weights) != len(rows.labels) - 1 or any(a.ndim != 1 or not a.size for a in weights):
        raise InputError(f"axes must hold {len(rows.labels) - 1} list(s): {form}.")
    for number, axis in enumerate(weights):
        check_parameters("probability", axis, f"axes[{number}]")
        if (flat := axis[1:] <= axis[:-1]).any():
            raise InputError(
                f"axes[{number}] does not rise after {axis[flat.argmax()]}. Sort it, and drop "
                "any repeats."
            )
    return weights
