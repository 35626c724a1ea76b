"""Random goals, called probes, that stand for those of future users, and their best points.

A probe is a ray in recall space or a cost matrix. A point's utility for a ray is how far it
reaches along it, min(recalls / ray), so rays measure volume. Cost matrices also see where the
errors go. For speed, recalls and utilities are held as logs in 16-bit fixed point.
"""

from dataclasses import dataclass
from functools import cache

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
_LOG_STEPS = 4000  # fixed-point steps in one unit of a log
# Recalls and the components of rays are clipped, so that utilities fit 16 bits.
_MIN_RECALL = np.exp(-8)
_MIN_RAY_COMPONENT = np.exp(-4)
_MAX_POWER = 8  # beyond it, a few rays would outweigh all others


@dataclass(frozen=True)
class Evaluation:
    """What the probes need to know of some points."""

    log_recalls: Array  # in fixed point, of shape (n_points, C)
    costs: Array  # of shape (n_points, n_cost_matrices)
    hashes: Array  # of the confusion matrices, of shape (n_points,)

    @classmethod
    def of_counts(cls, counts: Array, cost_matrices: Array) -> "Evaluation":
        """Evaluate counts of shape (C, C, n_points) by costs of shape (C * C, n_cost_matrices)."""
        support = counts[..., 0].sum(axis=1, dtype=np.float64)
        recalls = counts.diagonal() / np.where(support > 0, support, 1)
        recalls = np.where(support > 0, recalls.clip(min=_MIN_RECALL), 1)
        costs, hashes = coverage.mark(
            counts, support, cost_matrices, _hash_keys(len(cost_matrices))
        )
        return cls(_fixed_point_log(recalls), costs, hashes)

    @classmethod
    def concatenate(cls, parts: list["Evaluation"]) -> "Evaluation":
        return cls(
            np.concatenate([part.log_recalls for part in parts]),
            np.concatenate([part.costs for part in parts]),
            np.concatenate([part.hashes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, points: Ints) -> "Evaluation":
        return Evaluation(self.log_recalls[points], self.costs[points], self.hashes[points])

    def without_costs(self) -> "Evaluation":
        return Evaluation(self.log_recalls, self.costs[:, :0].copy(), self.hashes)


@cache
def _hash_keys(n_cells: int) -> Array:
    return np.asarray(np.random.PCG64(0).random_raw(n_cells))


@cache
def _power_table(power: float) -> Floats:
    """Tabulate `utility ** power` for each bit pattern of a utility's fixed-point log."""
    logs = np.arange(2**16).astype(np.int16)
    return np.asarray(np.exp(power / _LOG_STEPS * logs))


def _fixed_point_log(values: Floats) -> Array:
    return np.ascontiguousarray(np.rint(_LOG_STEPS * np.log(values)), np.int16)


@dataclass(frozen=True)
class Probes:
    """One round's rays and cost matrices."""

    log_factors: Array  # log(1 / ray) in fixed point, of shape (C, n_rays)
    cost_matrices: Array  # the cost of each rate, of shape (C * C, n_cost_matrices)

    @classmethod
    def draw(cls, support: Array, n_points: int, random: Generator) -> "Probes":
        n_classes = len(support)
        cost_matrices = _draw_cost_matrices(support, random)
        enough_rays = min(_PROBE_CELLS // 8 // n_classes, 16 * n_points + 32)
        n_rays = min(2 ** enough_rays.bit_length(), MOST_RAYS)  # the next power of 2
        rays = random.random((n_classes, n_rays))
        rays = (rays / rays.max(axis=0)).clip(min=_MIN_RAY_COMPONENT)
        return cls(-_fixed_point_log(rays), cost_matrices)

    @property
    def n_rays(self) -> int:
        return int(self.log_factors.shape[1])

    @property
    def n_cost_matrices(self) -> int:
        return int(self.cost_matrices.shape[1])

    def best_in_block(self, counts: Array, points: Points) -> BestPerProbe:
        """Find the parameters of a block's best point for each ray, and each cost matrix."""
        cells = flat_points(counts)
        parameters = points.table()
        factors = np.exp(self.log_factors.T / _LOG_STEPS)
        cells_per_point = max(len(cells) ** 2, self.n_cost_matrices // 8)
        batch_size = max(_BATCH_CELLS // cells_per_point, 1)
        best = None
        for start in range(0, len(parameters), batch_size):
            batch = cells[..., start : start + batch_size].astype(np.float64, order="C")
            evaluation = Evaluation.of_counts(batch, self.cost_matrices)
            recalls = np.exp(evaluation.log_recalls / _LOG_STEPS)
            reaches, best_by_ray = best_recalls(recalls, factors, linear=False)
            utilities = np.concatenate([reaches, -evaluation.costs.min(axis=0)])
            indices = np.concatenate([best_by_ray, evaluation.costs.argmin(axis=0)])
            batch_best = BestPerProbe(utilities, parameters[start + indices])
            best = batch_best if best is None else BestPerProbe.merge(best, batch_best)
        assert best is not None
        return best


def _draw_cost_matrices(support: Array, random: Generator) -> Array:
    """Draw costs of the error rates, of shape (C * C, n_cost_matrices). Each column sums to 1."""
    n_classes = len(support)
    n_matrices = min(MOST_COSTS, max(_PROBE_CELLS // n_classes**2, 4))
    cell_spread, class_spread, evenness = random.random((3, n_matrices), np.float32)
    # Errors differ in cost by up to two decades, and so do whole classes.
    decades = 2 * cell_spread * random.random((n_classes, n_classes, n_matrices), np.float32)
    decades += 2 * class_spread**2 * random.random((n_classes, 1, n_matrices), np.float32)
    # A quarter of the matrices take the classes as about equally common, and the rest as observed.
    prior_power = np.where(evenness < 0.25, 0.01, 1)
    priors = (support / support.sum())[:, None, None] ** prior_power
    costs = (10**decades * priors.astype(np.float32)).reshape(-1, n_matrices)
    costs[:: n_classes + 1] = 0  # the diagonal
    return np.asarray(costs / costs.sum(axis=0))


class BestSoFar:
    """For each probe, the best value so far and the index of the point that has it."""

    def __init__(self, probes: Probes) -> None:
        self._log_factors = probes.log_factors
        self._log_reaches = np.full(probes.n_rays, np.iinfo(np.int16).min, np.int16)
        self._lowest_costs = np.full(probes.n_cost_matrices, np.inf, np.float32)
        self.by_ray = np.zeros(probes.n_rays, np.int32)
        self.by_cost = np.zeros(probes.n_cost_matrices, int)

    def update_rays(self, log_recalls: Array, first_index: int) -> None:
        """Take in points with consecutive indices."""
        coverage.raise_best(
            self._log_reaches, self.by_ray, log_recalls, self._log_factors, first_index
        )

    def update_costs(self, costs: Array, indices: Ints) -> None:
        """Take in the points with these indices, by costs of shape (n_points, n_cost_matrices)."""
        if len(costs) == 0:
            return
        lowest = costs.min(axis=0)
        is_lower = lowest < self._lowest_costs
        self._lowest_costs[is_lower] = lowest[is_lower]
        self.by_cost[is_lower] = indices[costs[:, is_lower].argmin(axis=0)]

    def pick(self, candidates: Evaluation, n_points: int) -> Ints:
        """Pick up to `n_points` candidates greedily: first for the costs, and then for the rays.

        Each is the one that adds most to the best points so far, and to the earlier picks.
        """
        for_costs = self._pick_for_costs(candidates.costs, int(COST_SHARE * n_points))
        self.update_rays(candidates.log_recalls[for_costs], 0)
        # The volume is the mean of reach ** C over the rays.
        n_classes = len(self._log_factors)
        volumes = _power_table(min(n_classes, _MAX_POWER))
        n_left = n_points - len(for_costs)
        for_rays = coverage.pick(
            candidates.log_recalls, self._log_factors, self._log_reaches, volumes, n_left
        )
        return np.concatenate([for_costs, for_rays])

    def _pick_for_costs(self, costs: Array, n_points: int) -> Ints:
        """Pick the candidates that save most, relative to each matrix's lowest cost so far."""
        cheaper = np.flatnonzero((costs < self._lowest_costs).any(axis=1))
        savings = (self._lowest_costs - costs[cheaper]) / self._lowest_costs.clip(min=1e-9)
        # The kernel takes 16-bit utilities, for a whole number of spans of probes.
        padding = -savings.shape[1] % coverage.SPAN
        savings = np.pad(savings.clip(0, 1), ((0, 0), (0, padding)))
        utilities = (32_000 * savings).astype(np.int16)
        no_factors = self._log_factors[:0]  # so the kernel takes the utilities as they are
        no_savings = np.zeros(utilities.shape[1], np.int16)
        nearly_linear = _power_table(1e-3)
        return cheaper[coverage.pick(utilities, no_factors, no_savings, nearly_linear, n_points)]
