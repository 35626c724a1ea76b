"""Reduces a surface of any size to what a figure can show, a block at a time."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import TypeVar

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.cluster import n_threads
from distroc.surface.points import Points
from distroc.surface.sources.base import Source

Summary = TypeVar("Summary")

FRONT_POINTS = 4096
_BITS = 40
_BLOCKS_PER_THREAD = 8  # whose summaries wait to be merged
_MOST_BLOCKS = 256  # however large the cluster, since a summary may take 4 MiB


def reduce_blocks(
    source: Source,
    summarise: Callable[[Array, Points], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Summarise each block from its counts and its points, and merge the summaries."""
    n_blocks = source.tiling.n_blocks
    batch_size = min(_BLOCKS_PER_THREAD * n_threads(), _MOST_BLOCKS)

    def task(index: int) -> lazy.Lazy:
        block = source.tiling.block_at(index)
        return lazy.call("reduce", summarise, *source.counts_and_points(block))

    def summaries() -> Iterator[Summary]:
        for start in range(0, n_blocks, batch_size):
            yield from lazy.compute(map(task, range(start, min(start + batch_size, n_blocks))))

    return reduce(merge, summaries())


def bins_of(values: Floats, low: float, high: float, n_bins: int) -> Ints:
    """Return each value's bin among equal ones. A value beyond an end falls into that end's bin."""
    scale = n_bins / (high - low) if high > low else 0
    return ((values - low) * scale).clip(0, n_bins - 1).astype(np.intp)


def front_of(*parts: Floats) -> Floats:
    """Return the Pareto front of some points of shape (2, n), where more is better, by falling x.

    Further rows stay with their points, and of equal points the one that is least in those stays.
    A front that is too long to see is thinned, to within 1/4096 of its width and height.
    """
    points = np.hstack(parts)
    if points.shape[1] > FRONT_POINTS:
        points = _without_clearly_dominated(points)
    # Round, since equal weighted counts may differ in their last bits.
    fractions, powers = np.frexp(points[:2])
    points[:2] = np.ldexp(np.rint(fractions * 2**_BITS), powers - _BITS)
    x, y, *tie_breaks = points
    points = points[:, np.lexsort((*reversed(tie_breaks), -y, -x))]
    highest_before = np.maximum.accumulate(np.append(-np.inf, points[1]))[:-1]
    return thinned(points[:, points[1] > highest_before])


def _without_clearly_dominated(points: Floats) -> Floats:
    """Drop repeats, and points that one in a later bin of x beats. This needs no sort."""
    differs_from_previous = (points[:, 1:] != points[:, :-1]).any(axis=0)
    points = points.compress(np.append(True, differs_from_previous), axis=1)
    x, y = points[:2]
    bins = bins_of(x, x.min(), x.max(), FRONT_POINTS)
    highest_in_bin = np.full(FRONT_POINTS + 1, -np.inf)
    np.maximum.at(highest_in_bin, bins, y)
    highest_from_bin = np.maximum.accumulate(highest_in_bin[::-1])[::-1]
    return points.compress(y > highest_from_bin[bins + 1], axis=1)


def thinned(path: Floats) -> Floats:
    """Drop those points of a monotone path of shape (2, n) that would be drawn on a neighbour."""
    if path.shape[1] <= 4 * FRONT_POINTS:
        return path
    cells = np.array([bins_of(row, row.min(), row.max(), FRONT_POINTS) for row in path[:2]])
    moves = np.diff(cells).any(axis=0)
    return path[:, np.append(True, moves) | np.append(moves, True)]
