"""Summaries of small boxes of points."""

from collections.abc import Sequence

import numpy as np

from distroc.kernels.arrays import Array


def reduce_boxes(array: Array, box: Sequence[int], operation: np.ufunc) -> Array:
    """Reduce boxes over the last axes of `array`. The boxes at the far ends may be short."""
    for axis, edge in enumerate(box, start=array.ndim - len(box)):
        # Whole slices at a time, which vectorises; `reduceat` would go element by element.
        along = np.moveaxis(array, axis, 0)
        reduced = along[::edge].copy(order="K")
        for offset in range(1, min(edge, len(along))):
            part = along[offset::edge]
            operation(reduced[: len(part)], part, out=reduced[: len(part)])
        array = np.moveaxis(reduced, 0, axis)
    return array


def box_bounds(counts: Array, box: Sequence[int]) -> Array:
    """Find each cell's minimum and maximum by box, with shape (extreme, true, pred, box 1, …)."""
    return np.stack([reduce_boxes(counts, box, extreme) for extreme in (np.minimum, np.maximum)])
