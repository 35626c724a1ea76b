"""Probes a surface in recall space, along rays from the origin and with planes.

A ray d ends on an outer face of the unit cube. If the region under a surface reaches t·d, then
the mean of t^C over evenly spread rays is the region's volume.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.storage.tiling import Shape
from distroc.surface.points import Points
from distroc.surface.sources.subset import PointRange

_WAVE_RUNS = lazy.WAVE_TASKS // 2


def draw_rays(n_classes: int, n_rays: int, random: np.random.Generator) -> Floats:
    """A scrambled Sobol set, which spreads more evenly than random rays. `n_rays` is 2^k."""
    from scipy.stats import qmc

    cube = qmc.Sobol(n_classes, rng=random).random(n_rays).clip(min=1e-12)
    return np.asarray(cube / cube.max(axis=1, keepdims=True))


def recalls_of(counts: Array, support: Array) -> Floats:
    """Over (point, class). A class with no rows has 1, and so holds no ray back."""
    recalls = np.ones((counts[0, 0].size, len(support)))
    for k in np.flatnonzero(support):
        # Weighted sums in another order can pass the support by rounding.
        recalls[:, k] = np.minimum(counts[k, k].ravel() / support[k], 1)
    return recalls


@dataclass(frozen=True)
class BestPerProbe:
    """For each probe, the highest merit and what has it. The earliest point wins a tie."""

    merits: Floats
    values: Floats  # over (probe, anything)

    @classmethod
    def merge(cls, *parts: "BestPerProbe") -> "BestPerProbe":
        merits = np.stack([part.merits for part in parts])
        best = (merits.argmax(axis=0), np.arange(merits.shape[1]))
        return cls(merits[best], np.stack([part.values for part in parts])[best])

    def __sizeof__(self) -> int:
        return self.merits.nbytes + self.values.nbytes


def front_of(recalls: Floats, shape: Shape = ()) -> Floats:
    """The distinct recalls that no others dominate."""
    from distroc.kernels.geometry.dominance import Tree

    return Tree.of(recalls, np.arange(len(recalls)), shape).front().keys


def best_recalls(
    recalls: Floats,
    factors: Floats,
    *,
    linear: bool,
    floors: Floats | None = None,
    shape: Shape = (),
) -> tuple[Floats, Ints]:
    """Each probe's highest merit, and its point. One that stays at its floor has any point."""
    from distroc.kernels.geometry.dominance import Tree

    tree = Tree.of(recalls, np.arange(len(recalls)), shape)
    floors = np.full(len(factors), -np.inf) if floors is None else floors
    merits, places = tree.best(factors, floors, linear=linear)
    return merits, tree.ranks[places]


def find_best_per_probe(
    runs: Sequence[PointRange], judge: Callable[[Array, Points], BestPerProbe]
) -> BestPerProbe:
    """`judge(counts, points)` for each run, which must be a whole region, and the best of all."""
    found: list[BestPerProbe] = []
    shared = partial(lazy.call, "judge", operator.call, lazy.given("judge", judge))
    for first in range(0, len(runs), _WAVE_RUNS):
        wave = runs[first : first + _WAVE_RUNS]
        parts = [shared(*run.source.counts_and_points(run.selection.region)) for run in wave]
        (best,) = lazy.compute([lazy.merged("best", BestPerProbe.merge, parts)])
        found = [BestPerProbe.merge(*found, best)]
    return found[0]
