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
from distroc.surface.sources.subset import PointMask, PointRange, SubsetSource

if TYPE_CHECKING:
    from distroc.kernels.geometry.dominance import Tree

SPACES = ("recall", "errors")
_PLACE_BITS = 40  # of a rank; enough for the largest surface
_WEIGHTED_STEPS = 2.0**40  # weighted rates closer than this differ by rounding alone
_RIVALS_PER_TASK = 4


def pareto_front(source: Source, space: str) -> Source:
    check_choice("space", space, SPACES)
    support, blocks = source.metadata().support, source.tiling.blocks()
    starts = list(accumulate(map(size_of, blocks), initial=0))
    fronts = lazy.persist(
        lazy.call("front", _block_front, *source.counts_and_points(block), support, space, start)
        for block, start in zip(blocks, starts, strict=False)
    )
    corners = np.array(lazy.compute(lazy.call("corners", _corners, front) for front in fronts))

    def settle(at: int) -> Lazy:
        reaching = np.flatnonzero((corners[:, 1] >= corners[at, 0]).all(axis=1))
        rivals, n = [fronts[rival] for rival in reaching if rival != at], _RIVALS_PER_TASK
        steps = [(fronts[at], *rivals[first : first + n]) for first in range(0, len(rivals), n)]
        beaten = lazy.chained("strike", _strike, steps)
        return lazy.call("select", _select, fronts[at], beaten, blocks[at], starts[at])

    chosen = lazy.compute(map(settle, range(len(blocks))), stage("Comparing", len(blocks)))
    return SubsetSource(source, [PointRange(source, selection) for selection in chosen])


def keys_of(counts: Array, support: Array, space: str = "recall") -> Array:
    """Whole numbers over (point, dimension), of which more is better."""
    cells = flat_points(counts)
    diagonal = np.eye(len(cells), dtype=bool)
    true, pred = np.nonzero(diagonal if space == "recall" else ~diagonal)
    keys = cells[true, pred].T
    if keys.dtype.kind == "f":
        keys = np.rint(keys / np.where(support > 0, support, 1)[true] * _WEIGHTED_STEPS)
    # No uint8: each type costs a compilation.
    dtype = np.uint64 if counts.dtype.kind == "f" else np.promote_types(keys.dtype, np.uint16)
    keys = np.ascontiguousarray(keys, dtype)
    return keys if space == "recall" else ~keys


def _block_front(counts: Array, points: Points, support: Array, space: str, start: int) -> Tree:
    """Of equal points, that with the shortest centred offsets ranks first, as in `best`."""
    from distroc.kernels.geometry.dominance import Tree

    keys = keys_of(counts, support, space)
    places = np.arange(len(keys))
    spreads = points.spreads(places).clip(max=1e38).astype(np.float32).view(np.uint32) >> 7
    ranks = spreads.astype(np.uint64) << _PLACE_BITS | (places + start).astype(np.uint64)
    return Tree.of(keys, ranks, counts.shape[2:]).front()


def _corners(front: Tree) -> Sequence[Array]:
    return front.keys.min(axis=0), front.tops[1]


def _strike(beaten: Bools | None, front: Tree, *rivals: Tree) -> Bools:
    beaten = np.zeros(len(front.keys), bool) if beaten is None else beaten
    for rival in rivals:
        beaten = front.beaten_by(rival, beaten)
    return beaten


def _select(front: Tree, beaten: Bools | None, block: Region, start: int) -> PointMask:
    ranks = front.ranks if beaten is None else front.ranks[~beaten]
    chosen = np.zeros(size_of(block), bool)
    chosen[ranks % 2**_PLACE_BITS - start] = True
    return PointMask.of(block, chosen)
