"""Random questions that users may put to a surface, and which points answer them best.

A ray asks for a balance of recalls, and so measures volume. A cost matrix asks for its cheapest
point, which depends on where the errors go.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.random import Generator

from distroc.kernels.arrays import Array, Floats, Ints, flat_points
from distroc.kernels.search import coverage
from distroc.surface.analysis.rays import BestPerProbe, best_recalls
from distroc.surface.points import Points

MOST_RAYS = 2**13
MOST_COSTS = 2**9
COST_SHARE = 0.25  # of a round's points
_PROBE_CELLS = 2**19
_BATCH_CELLS = 2**21
_STEPS = 4000  # of a merit, in one unit of a log
_LEAST_RECALL, _LEAST_PART = np.exp([-8, -4])  # so that merits fit 16 bits
_MOST_POWER = 8  # beyond it, a few rays would outweigh all others


@dataclass(frozen=True)
class Marks:
    """What the probes see of some points."""

    recalls: Array  # their logs in steps, over (point, class)
    costs: Array  # over (point, cost matrix)
    signatures: Array  # hashes of the confusion matrices

    @classmethod
    def concatenate(cls, parts: list["Marks"]) -> "Marks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, points: Ints) -> "Marks":
        return Marks(self.recalls[points], self.costs[points], self.signatures[points])


@cache
def _keys(n_cells: int) -> Array:
    return np.asarray(np.random.PCG64(0).random_raw(n_cells))


@cache
def _worth(power: float) -> Floats:
    """What each merit is worth, by its bits."""
    return np.asarray(np.exp(power / _STEPS * np.arange(2**16).astype(np.int16)))


def _log_steps(values: Floats) -> Array:
    return np.ascontiguousarray(np.rint(_STEPS * np.log(values)), np.int16)


@dataclass(frozen=True)
class Probes:
    factors: Array  # the logs of 1 / ray in steps, over (class, ray)
    costs: Array  # of each rate, over (cell, cost matrix)

    @classmethod
    def draw(cls, support: Array, n_points: int, random: Generator) -> "Probes":
        n_classes = len(support)
        n_rays = min(
            MOST_RAYS, 1 << min(_PROBE_CELLS // 8 // n_classes, 16 * n_points + 32).bit_length()
        )
        n_costs = min(MOST_COSTS, max(_PROBE_CELLS // n_classes**2, 4))
        # Errors differ in cost by up to two decades, and so do whole classes. Some users' classes
        # will be as common as these, and others' more even.
        cells, classes, evenness = random.random((3, n_costs), np.float32)
        decades = 2 * cells * random.random((n_classes, n_classes, n_costs), np.float32)
        decades += 2 * classes**2 * random.random((n_classes, 1, n_costs), np.float32)
        priors = (support / support.sum())[:, None, None] ** np.where(evenness < 0.25, 0.01, 1)
        costs = (10**decades * priors.astype(np.float32)).reshape(-1, n_costs)
        costs[:: n_classes + 1] = 0
        rays = random.random((n_classes, n_rays))
        factors = -_log_steps((rays / rays.max(axis=0)).clip(min=_LEAST_PART))
        return cls(factors, costs / costs.sum(axis=0))

    @cached_property
    def without_costs(self) -> "Probes":
        return Probes(self.factors, self.costs[:, :0].copy())

    def mark(self, counts: Array) -> Marks:
        sizes = counts[..., 0].sum(axis=1, dtype=np.float64)
        hits = counts.diagonal() / np.where(sizes > 0, sizes, 1)
        recalls = _log_steps(np.where(sizes > 0, hits.clip(min=_LEAST_RECALL), 1))
        costs, signatures = coverage.mark(counts, sizes, self.costs, _keys(len(self.costs)))
        return Marks(recalls, costs, signatures)

    def champions(self, counts: Array, points: Points) -> BestPerProbe:
        """The best of a region's points for each probe, with their parameters."""
        cells, table = flat_points(counts), points.table()
        step = max(_BATCH_CELLS // max(len(cells) ** 2, self.costs.shape[1] // 8), 1)
        found: list[BestPerProbe] = []
        for start in range(0, len(table), step):
            marks = self.mark(cells[..., start : start + step].astype(np.float64, order="C"))
            keys = np.exp(marks.recalls / _STEPS), np.exp(self.factors.T / _STEPS)
            reaches, by_ray = best_recalls(*keys, linear=False)
            merits = np.concatenate([reaches, -marks.costs.min(axis=0)])
            places = np.concatenate([by_ray, marks.costs.argmin(axis=0)])
            found = [BestPerProbe.merge(*found, BestPerProbe(merits, table[start + places]))]
        return found[0]


class Leaders:
    """The best point so far for each probe, by its number."""

    def __init__(self, probes: Probes) -> None:
        self._factors, n_rays, n_costs = (
            probes.factors,
            probes.factors.shape[1],
            probes.costs.shape[1],
        )
        self._reaches, self.by_ray = np.full(n_rays, -(2**15), np.int16), np.zeros(n_rays, np.int32)
        self._cheapest, self.by_cost = np.full(n_costs, np.inf, np.float32), np.zeros(n_costs, int)

    def meet_rays(self, recalls: Array, first: int) -> None:
        coverage.raise_best(self._reaches, self.by_ray, recalls, self._factors, first)

    def meet_costs(self, costs: Array, numbers: Ints) -> None:
        if len(costs) and (lower := (least := costs.min(axis=0)) < self._cheapest).any():
            self._cheapest[lower] = least[lower]
            self.by_cost[lower] = numbers[costs[:, lower].argmin(axis=0)]

    def pick(self, candidates: Marks, n_points: int) -> Ints:
        """Up to so many, each the one that adds most to the leaders. Those for costs come first."""
        hopeful = np.flatnonzero((candidates.costs < self._cheapest).any(axis=1))
        # A cost counts relative to its lowest so far.
        savings = (self._cheapest - candidates.costs[hopeful]) / self._cheapest.clip(min=1e-9)
        merits = np.pad(savings.clip(0, 1), ((0, 0), (0, -savings.shape[1] % coverage.SPAN)))
        by_cost = hopeful[
            coverage.pick(
                (32_000 * merits).astype(np.int16),
                self._factors[:0],
                np.zeros(merits.shape[1], np.int16),
                _worth(1e-3),  # nearly linear
                int(COST_SHARE * n_points),
            )
        ]
        self.meet_rays(candidates.recalls[by_cost], 0)
        worth, left = _worth(min(len(self._factors), _MOST_POWER)), n_points - len(by_cost)
        by_ray = coverage.pick(candidates.recalls, self._factors, self._reaches, worth, left)
        return np.concatenate([by_cost, by_ray])
