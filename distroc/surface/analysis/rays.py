"""Probes a surface in recall space, along rays from the origin and with planes.

A ray d ends on an outer face of the unit cube. If the region under a surface reaches t·d, then
the mean of t^C over evenly spread rays is the region's volume.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints, flat_points
from distroc.parallel import lazy
from distroc.parallel.threads import map_in_threads
from distroc.storage.tiling import Region
from distroc.surface.points import Points
from distroc.surface.sources.base import Source

_WAVE_BLOCKS = lazy.WAVE_TASKS // 2
_PROBES_PER_THREAD = 2**12  # at a time


def draw_rays(n_classes: int, n_rays: int, random: np.random.Generator) -> Floats:
    """Draw rays of shape (n_rays, C) from a scrambled Sobol set. `n_rays` is a power of 2."""
    from scipy.stats import qmc

    cube = qmc.Sobol(n_classes, rng=random).random(n_rays).clip(min=1e-12)
    return np.asarray(cube / cube.max(axis=1, keepdims=True))


def hits_of(counts: Array) -> Array:
    """Extract the counts of correct decisions, with shape (C, n_points)."""
    classes = np.arange(len(counts))
    hits = flat_points(counts)[classes, classes]
    # Avoid uint8, since each type costs a compilation.
    return np.ascontiguousarray(hits, np.promote_types(hits.dtype, np.uint16))


def recalls_of(hits: Array, support: Array) -> Floats:
    """Convert hits of shape (C, n_points) to recalls of shape (n_points, C)."""
    # Weighted sums in another order can pass the support by rounding.
    return np.asarray(np.minimum(hits / support[:, None], 1).T)


@dataclass(frozen=True)
class BestPerProbe:
    """The best point for each probe. The earliest point wins a tie."""

    utilities: Floats  # of shape (n_probes,)
    winners: Floats  # a row for each probe: its best point's recalls, or its parameters

    @classmethod
    def merge(cls, *parts: "BestPerProbe") -> "BestPerProbe":
        utilities = np.stack([part.utilities for part in parts])
        winners = np.stack([part.winners for part in parts])
        best_part = utilities.argmax(axis=0)
        probes = np.arange(len(best_part))
        return cls(utilities[best_part, probes], winners[best_part, probes])

    def __sizeof__(self) -> int:
        return self.utilities.nbytes + self.winners.nbytes


def best_recalls(
    recalls: Floats,
    factors: Floats,
    *,
    linear: bool,
    floors: Floats | None = None,
    in_threads: bool = False,
) -> tuple[Floats, Ints]:
    """Find each probe's highest utility, and the index of the row of `recalls` that has it.

    A probe is a row of `factors`, of shape (n_probes, C). A point's utility is the sum of
    `factors * recalls` if `linear`, and otherwise their minimum: how far it reaches along the ray
    `1 / factors`. A probe for which no point beats its floor gets that floor, and any index.
    `in_threads` shares the probes among threads, for a caller that is not a task itself.
    """
    from distroc.kernels.geometry.dominance import Tree

    if floors is None:
        floors = np.full(len(factors), -np.inf)
    tree = Tree.of(recalls.T, np.arange(len(recalls)))

    def search(probes: slice) -> tuple[Floats, Ints]:
        return tree.best(factors[probes], floors[probes], linear=linear)

    starts = range(0, len(factors), _PROBES_PER_THREAD)
    parts = [slice(start, start + _PROBES_PER_THREAD) for start in starts]
    results = map_in_threads(search, parts) if in_threads else [search(slice(None))]
    utilities, places = map(np.concatenate, zip(*results, strict=True))
    return utilities, tree.ranks[places]


def find_best_per_probe(
    source: Source,
    blocks: Sequence[Region],
    judge: Callable[[Array, Points], BestPerProbe],
    on_done: Callable[[], None] | None = None,
) -> BestPerProbe:
    """Run `judge(counts, points)` on each block, calling `on_done`, and merge the results."""
    shared_judge = lazy.given("judge", judge)  # it holds the probes, so send it only once
    best: BestPerProbe | None = None
    for first in range(0, len(blocks), _WAVE_BLOCKS):
        parts = [
            lazy.call("judge", operator.call, shared_judge, *source.counts_and_points(block))
            for block in blocks[first : first + _WAVE_BLOCKS]
        ]
        merge = lazy.merged("best", BestPerProbe.merge, parts)
        wave_best: BestPerProbe = lazy.compute_in_steps(merge, parts, on_done)
        best = wave_best if best is None else BestPerProbe.merge(best, wave_best)
    assert best is not None
    return best
