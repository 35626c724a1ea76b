"""The points that no other dominates: within each block first, then between blocks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from distroc.errors import check_choice
from distroc.kernels.arrays import Array, Bools, flat_points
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
_INDEX_BITS = 40  # of a rank; enough for the largest surface
_WEIGHTED_STEPS = 2.0**40  # weighted rates closer than this differ by rounding alone
_RIVALS_PER_TASK = 4


def pareto_front(source: Source, space: str) -> Source:
    """Select the distinct points that no other dominates in a space of `SPACES`."""
    check_choice("space", space, SPACES)
    support = source.metadata().support
    blocks = source.tiling.blocks()
    starts = list(accumulate(map(size_of, blocks), initial=0))
    fronts = lazy.persist(
        lazy.call("front", _block_front, *source.counts_and_points(block), support, space, start)
        for block, start in zip(blocks, starts, strict=False)
    )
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
    """Convert counts to unsigned integers of shape (n_points, n_keys), where more is better."""
    cells = flat_points(counts)
    diagonal = np.eye(len(cells), dtype=bool)
    true, pred = np.nonzero(diagonal if space == "recall" else ~diagonal)
    keys = cells[true, pred].T
    if keys.dtype.kind == "f":
        rates = keys / np.where(support > 0, support, 1)[true]
        keys = np.ascontiguousarray(np.rint(rates * _WEIGHTED_STEPS), np.uint64)
    else:
        # Avoid uint8, since each type costs a compilation.
        keys = np.ascontiguousarray(keys, np.promote_types(keys.dtype, np.uint16))
    return keys if space == "recall" else ~keys


def _block_front(counts: Array, points: Points, support: Array, space: str, start: int) -> Tree:
    """Find the front of one block, whose points are numbered from `start`."""
    from distroc.kernels.geometry.dominance import Tree

    keys = _dominance_keys(counts, support, space)
    indices = np.arange(len(keys))
    # Of equal points the lowest rank stays. As in `best`, that is the one with the least spread,
    # and then the earliest. The bits of a positive float sort as its value does, so a rank is the
    # spread's 24 leading bits and then the point's number.
    spreads = points.spreads(indices).clip(max=1e38).astype(np.float32)
    spread_bits = (spreads.view(np.uint32) >> 7).astype(np.uint64)
    ranks = (spread_bits << _INDEX_BITS) | (start + indices).astype(np.uint64)
    return Tree.of(keys, ranks, counts.shape[2:]).front()


def _corners(front: Tree) -> Sequence[Array]:
    """Return the lowest and the highest value of each key. The tree's root holds the highest."""
    return front.keys.min(axis=0), front.tops[1]


def _mark_dominated(is_dominated: Bools | None, front: Tree, *rivals: Tree) -> Bools:
    if is_dominated is None:
        is_dominated = np.zeros(len(front.keys), bool)
    for rival in rivals:
        is_dominated = front.beaten_by(rival, is_dominated)
    return is_dominated


def _select(front: Tree, is_dominated: Bools | None, block: Region, start: int) -> PointMask:
    ranks = front.ranks if is_dominated is None else front.ranks[~is_dominated]
    chosen = np.zeros(size_of(block), bool)
    chosen[ranks % 2**_INDEX_BITS - start] = True
    return PointMask.of(block, chosen)
