"""The points that no other dominates: within each block first, then between blocks."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from distroc.kernels.arrays import Array, Bools, flat_points
from distroc.kernels.geometry.fronts import INDEX_BITS, front_indices, ranks_of
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import stage
from distroc.storage.tiling import Region, size_of
from distroc.surface.points import Points
from distroc.surface.sources.base import Source
from distroc.surface.sources.subset import PointMask, SubsetSource

if TYPE_CHECKING:
    from distroc.kernels.geometry.dominance import Tree

SPACES = ("recall", "errors")
_WEIGHTED_STEPS = 2.0**40  # weighted rates closer than this differ by rounding alone
_RIVALS_PER_TASK = 4


def pareto_front(source: Source, space: str) -> SubsetSource:
    """Select the distinct points that no other dominates in a space of `SPACES`."""
    support = source.metadata().support
    blocks = source.tiling.blocks()
    starts = list(accumulate(map(size_of, blocks), initial=0))
    block_fronts = (
        lazy.call("front", _block_front, *source.counts_and_points(block), support, space, start)
        for block, start in zip(blocks, starts, strict=False)
    )
    fronts = lazy.persist(block_fronts, stage("Finding fronts", len(blocks)))
    corners = np.array(lazy.compute(lazy.call("corners", _corners, front) for front in fronts))

    def undominated(number: int) -> Lazy:
        # Another front can dominate only if its highest corner reaches this one's lowest.
        may_dominate = (corners[:, 1] >= corners[number, 0]).all(axis=1)
        rivals = [fronts[other] for other in np.flatnonzero(may_dominate) if other != number]
        front = fronts[number]
        steps = [
            (front, *rivals[first : first + _RIVALS_PER_TASK])
            for first in range(0, len(rivals), _RIVALS_PER_TASK)
        ]
        is_dominated = lazy.chained("strike", _mark_dominated, steps)
        return lazy.call("select", _select, front, is_dominated, blocks[number], starts[number])

    masks = lazy.compute(map(undominated, range(len(blocks))), stage("Comparing", len(blocks)))
    return SubsetSource(source, masks)


def _dominance_keys(counts: Array, support: Array, space: str) -> Array:
    """Convert counts to unsigned integers of shape (n_keys, n_points), where more is better."""
    cells = flat_points(counts)
    diagonal = np.eye(len(cells), dtype=bool)
    true, pred = np.nonzero(diagonal if space == "recall" else ~diagonal)
    keys = cells[true, pred]
    if keys.dtype.kind == "f":
        rates = keys / np.where(support > 0, support, 1)[true, None]
        keys = np.ascontiguousarray(np.rint(rates * _WEIGHTED_STEPS), np.uint64)
    else:
        # Avoid uint8, since each type costs a compilation.
        keys = np.ascontiguousarray(keys, np.promote_types(keys.dtype, np.uint16))
    return keys if space == "recall" else ~keys


def _block_front(counts: Array, points: Points, support: Array, space: str, start: int) -> Tree:
    """Find the front of one block, whose points are numbered from `start`."""
    from distroc.kernels.geometry.dominance import Tree

    keys = _dominance_keys(counts, support, space)
    # As in `best`, of equal points the one with the least spread stays, and then the earliest.
    # The bits of a positive float sort as its value does, so the penalty is the 24 leading ones.
    spreads = points.all_spreads().clip(max=1e38).astype(np.float32)
    penalties = spreads.view(np.uint32) >> 7
    indices = front_indices(keys, counts.shape[2:], penalties)
    ranks = ranks_of(start + indices, penalties[indices])
    return Tree.of_ordered(keys.take(indices, axis=1), ranks)


def _corners(front: Tree) -> Array:
    return front.corners()


def _mark_dominated(is_dominated: Bools | None, front: Tree, *rivals: Tree) -> Bools:
    if is_dominated is None:
        is_dominated = np.zeros(len(front.ranks), bool)
    for rival in rivals:
        is_dominated = front.beaten_by(rival, is_dominated)
    return is_dominated


def _select(front: Tree, is_dominated: Bools | None, block: Region, start: int) -> PointMask:
    ranks = front.ranks if is_dominated is None else front.ranks[~is_dominated]
    chosen = np.zeros(size_of(block), bool)
    chosen[ranks % 2**INDEX_BITS - start] = True
    return PointMask.of(block, chosen)
