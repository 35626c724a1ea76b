"""Reduces a surface of any size to what a figure can show, a block at a time."""

from collections.abc import Callable
from functools import reduce
from itertools import chain, islice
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


def fold(
    source: Source,
    summarise: Callable[[Array, Points], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """`summarise` takes a block's counts and its points."""
    blocks = map(source.tiling.block_at, range(source.tiling.n_blocks))
    parts = (lazy.call("reduce", summarise, *source.counts_and_points(at)) for at in blocks)
    step = min(_BLOCKS_PER_THREAD * n_threads(), _MOST_BLOCKS)
    groups = iter(lambda: lazy.compute(islice(parts, step)), [])
    merged: Summary = reduce(merge, chain.from_iterable(groups))
    return merged


def bins_of(values: Floats, low: float, high: float, n_bins: int) -> Ints:
    """Values beyond an end fall into its bin."""
    scale = n_bins / (high - low) if high > low else 0
    return ((values - low) * scale).clip(0, n_bins - 1).astype(np.intp)


def front_of(*parts: Floats) -> Floats:
    """The undominated columns of some (2, n) arrays, where more is better, by falling first row.

    A front that is too long to see is thinned, to within 1/4096 of its width and height.
    """
    pairs = np.hstack(parts)
    if pairs.shape[1] > FRONT_POINTS:  # most points fall to cheaper tests than sorting
        pairs = pairs.compress(np.append(True, (pairs[:, 1:] != pairs[:, :-1]).any(axis=0)), axis=1)
        bins = bins_of(pairs[0], pairs[0].min(), pairs[0].max(), FRONT_POINTS)
        tops = np.full(FRONT_POINTS + 1, -np.inf)
        np.maximum.at(tops, bins, pairs[1])
        pairs = pairs.compress(pairs[1] > np.maximum.accumulate(tops[::-1])[::-1][bins + 1], axis=1)
    fractions, powers = np.frexp(pairs)  # equal weighted counts may differ in their last bits
    pairs = np.ldexp(np.rint(fractions * 2**_BITS), powers - _BITS)
    pairs = pairs[:, np.lexsort(pairs[::-1])[::-1]]
    pairs = pairs[:, pairs[1] > np.maximum.accumulate(np.append(-np.inf, pairs[1]))[:-1]]
    return thinned(pairs)


def thinned(path: Floats) -> Floats:
    """A monotone (2, n) path, less the points that would be drawn on top of their neighbours."""
    if path.shape[1] <= 4 * FRONT_POINTS:
        return path
    cells = np.array([bins_of(row, row.min(), row.max(), FRONT_POINTS) for row in path])
    moves = np.diff(cells).any(axis=0)
    return path[:, np.append(True, moves) | np.append(moves, True)]
