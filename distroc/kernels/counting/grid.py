"""The confusion matrix at every point of a box of the grid, without rows × points work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints, count_dtype
from distroc.kernels.compile import kernel
from distroc.kernels.counting.order import order_by
from distroc.kernels.counting.shift import Lattice, shift
from distroc.kernels.counting.walk import bisect, steady_winners, walk

# The time of each kind of work, in units of sliding one cell of the table.
_WALK_STEP = 30
_SHIFT_PAIR = 25


def count_box(
    codes: Ints,
    values: Floats,
    weights: Floats | None,
    axes: Sequence[Floats],
    multiply: bool,
    n_slices: int = 1,
) -> Array:
    """Return counts of shape (true, pred, axis 1, …), in a type just wide enough for the rows.

    `axes` holds each class's rising parameters. The first class has only one. Several slices are
    counted at once if each has its own true classes: a row's code is then `slice * C + class`.
    """
    n_classes = len(axes)
    n_codes = n_slices * n_classes
    lengths = np.array([len(axis) for axis in axes])
    strides = lengths.prod() // lengths.cumprod()
    corners = np.zeros((n_codes, n_classes, lengths.prod()), _table_dtype(codes, weights))

    lowest = np.array([axis[0] for axis in axes])
    highest = np.array([axis[-1] for axis in axes])
    winners = steady_winners(values, lowest, highest, multiply)
    moving = np.flatnonzero(winners < 0)
    # One class at a time, so that the planes in use fit the cache.
    moving = moving[order_by(codes[moving], n_codes)]

    def take(rows: Ints) -> tuple[Ints, Floats, Array]:
        amounts = np.ones(len(rows), corners.dtype) if weights is None else weights[rows]
        return codes[rows], values.take(rows, axis=0), amounts

    lattice = Lattice.fit(axes, multiply) if _shift_pays(len(moving), n_codes, lengths) else None
    if lattice is not None:
        classes, scores, amounts = take(moving)
        if multiply:
            with np.errstate(divide="ignore"):
                np.log(scores, out=scores)
        moving = moving[shift(corners, classes, scores, amounts, lattice, lengths, strides)]
    elif n_classes == 2:
        bisect(corners, *take(moving), axes[0][0], axes[1], multiply)
        moving = moving[:0]
    if len(moving):
        padded = np.array([np.resize(axis, lengths.max()) for axis in axes])
        scratch = (np.empty_like(lengths), np.empty(n_classes))
        walk(corners, *take(moving), padded, lengths, strides, multiply, *scratch)

    # Moving rows go to an extra predicted class, which is cut off.
    cells = codes.astype(np.intp) * (n_classes + 1) + winners % (n_classes + 1)
    steady = np.bincount(cells, weights, n_codes * (n_classes + 1)).reshape(n_codes, -1)
    steady = steady.astype(corners.dtype)
    for pred in range(n_classes):
        # A steady row has a corner at each index of its winner's axis, at the top of all others.
        down_from_top = corners[:, pred, :: -strides[pred]]
        down_from_top[:, : lengths[pred]] += steady[:, pred, None]
    _spread(corners.reshape(n_codes * n_classes, -1), lengths, strides)
    return corners.reshape(n_codes, n_classes, *lengths[1:])


def _table_dtype(codes: Ints, weights: Floats | None) -> np.dtype[Any]:
    # No uint8: each type costs a compilation.
    largest = np.bincount(codes, minlength=1).max()
    return np.promote_types(count_dtype(largest, weighted=weights is not None), np.uint16)


def _shift_pays(n_rows: int, n_codes: int, lengths: Ints) -> bool:
    """Estimate whether the shift table is faster than the walk."""
    n_pairs = len(lengths) * (len(lengths) - 1) // 2
    walking = n_rows * int(lengths.sum()) // 2 * _WALK_STEP
    return walking > n_rows * n_pairs * _SHIFT_PAIR + n_codes * len(lengths) * int(lengths.prod())


@kernel
def _spread(planes: Array, lengths: Ints, strides: Ints) -> None:
    """Turn corners into counts by suffix sums along every axis but the predicted class's.

    `planes` has shape (true × pred, point).
    """
    for number in range(len(planes)):
        plane = planes[number]
        for axis in range(1, len(lengths)):
            if axis == number % len(lengths) or lengths[axis] == 1:
                continue
            stride = strides[axis]
            span = lengths[axis] * stride
            for start in range(0, len(plane), span):
                if stride == 1:
                    total = plane[start + span - 1]
                    for point in range(start + span - 2, start - 1, -1):
                        total += plane[np.uint64(point)]
                        plane[np.uint64(point)] = total
                    continue
                for first in range(start + span - 2 * stride, start - 1, -stride):
                    # Unsigned indices spare the check for negative ones, so the loop vectorises.
                    target = np.uint64(first)
                    source = np.uint64(first + stride)
                    for i in range(np.uint64(stride)):
                        plane[target + i] += plane[source + i]
