"""Random questions that users may put to a surface, and which points answer them best.

A ray asks for a balance of recalls, and so measures volume. A cost matrix asks for its cheapest
point, which depends on where the errors go.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from distroc.kernels.arrays import Array, Floats, Ints, flat_points
from distroc.kernels.search.coverage import pick_by_costs, pick_by_rays
from distroc.surface.analysis.rays import BestPerProbe, best_recalls, draw_rays
from distroc.surface.points import Points

MOST_RAYS = 2**14
MOST_COSTS = 2**9
COST_SHARE = 0.25  # of a round's points
_PROBE_CELLS = 2**19
_BATCH_CELLS = 2**21
_RATE_STEPS = 2.0**32  # rates are rounded, so that the order of weighted sums cannot matter


@dataclass(frozen=True)
class Marks:
    """What the probes see of some points."""

    recalls: Floats  # over (point, class)
    costs: Array  # over (point, cost matrix)
    signatures: Array  # hashes of the confusion matrices

    @classmethod
    def concatenate(cls, parts: list["Marks"]) -> "Marks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, points: Ints) -> "Marks":
        return Marks(self.recalls[points], self.costs[points], self.signatures[points])


def rounded_rates(counts: Array) -> Floats:
    """Over (true, pred, point)."""
    sizes = counts[..., :1].sum(axis=1, keepdims=True)
    return np.asarray(np.rint(counts / np.where(sizes > 0, sizes, 1) * _RATE_STEPS))


def signatures_of(rates: Floats) -> Array:
    cells = rates.reshape(-1, rates.shape[2]).astype(np.uint64)
    return np.asarray(np.random.PCG64(0).random_raw(len(cells)) @ cells)


@dataclass(frozen=True)
class Probes:
    factors: Floats  # 1 / ray, over (ray, class)
    costs: Floats  # of each rate, over (cell, cost matrix)
    absent: Array  # the classes with no rows

    @classmethod
    def draw(cls, support: Array, n_points: int, random: Generator) -> "Probes":
        n_classes = len(support)
        n_rays = min(
            MOST_RAYS, 1 << min(_PROBE_CELLS // 8 // n_classes, 16 * n_points).bit_length()
        )
        n_costs = min(MOST_COSTS, max(_PROBE_CELLS // n_classes**2, 4))
        # Errors differ in cost by up to two decades, and so do whole classes. Some users' classes
        # will be as common as these, and others' more even.
        cells, classes, evenness = random.random((3, n_costs, 1, 1))
        decades = 2 * cells * random.random((n_costs, n_classes, n_classes))
        decades += 2 * classes**2 * random.random((n_costs, n_classes, 1))
        priors = (support / support.sum())[:, None] ** np.where(evenness < 0.25, 0.01, 1)
        costs = (10**decades * priors * (1 - np.eye(n_classes))).reshape(n_costs, -1).T
        return cls(
            1 / draw_rays(n_classes, n_rays, random), costs / costs.sum(axis=0), support == 0
        )

    def mark(self, counts: Array) -> Marks:
        rates = rounded_rates(counts)
        recalls = np.where(self.absent, 1, rates.diagonal() / _RATE_STEPS)
        costs = rates.reshape(-1, len(recalls)).T @ self.costs / _RATE_STEPS
        return Marks(np.ascontiguousarray(recalls), costs.astype(np.float32), signatures_of(rates))

    def best_of(self, marks: Marks) -> tuple[Floats, Ints]:
        """The best merit for each ray and then for each cost matrix, and the point that has it."""
        # A hint of the other recalls, so that of points that reach as far, a dominant one wins.
        recalls = marks.recalls + 1e-9 * marks.recalls.sum(axis=1, keepdims=True)
        reaches, by_ray = best_recalls(recalls, self.factors, linear=False)
        merits = np.concatenate([reaches, -marks.costs.min(axis=0)])
        return merits, np.concatenate([by_ray, marks.costs.argmin(axis=0)])

    def champions(self, counts: Array, points: Points) -> BestPerProbe:
        """The best of a region's points for each probe, with their parameters."""
        cells, table = flat_points(counts), points.table()
        step = max(_BATCH_CELLS // max(len(cells) ** 2, self.costs.shape[1] // 8), 1)
        found: list[BestPerProbe] = []
        for start in range(0, len(table), step):
            merits, places = self.best_of(self.mark(cells[..., start : start + step]))
            found = [BestPerProbe.merge(*found, BestPerProbe(merits, table[start + places]))]
        return found[0]

    def pick(self, known: Marks, candidates: Marks, n_points: int) -> Ints:
        """Up to so many candidates, each the one that adds most to those before it."""
        cheapest = known.costs.min(axis=0)
        by_cost = pick_by_costs(candidates.costs, cheapest, int(COST_SHARE * n_points))
        recalls = np.concatenate([known.recalls, candidates.recalls[by_cost]])
        reaches, _ = best_recalls(recalls, self.factors, linear=False)
        by_ray = pick_by_rays(candidates.recalls, self.factors, reaches, n_points - len(by_cost))
        return np.concatenate([by_cost, by_ray])
