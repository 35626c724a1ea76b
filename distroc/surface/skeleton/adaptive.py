"""The adaptive method, an evolutionary search in rounds. docs/methods/skeleton.md describes it.

A round draws random goals (probes), varies the points that are best for them, and keeps the
candidates that improve on those points most. Points are arrays of shape (n_points, n_parameters).
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from distroc.data.kinds import ScoreKind
from distroc.data.sampling import Sample
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.counting.rounded import LANES
from distroc.parallel.threads import map_in_threads, n_local_threads, stage
from distroc.surface.analysis.pareto import pareto_front
from distroc.surface.analysis.rays import find_best_per_probe
from distroc.surface.skeleton.probes import COST_SHARE, BestSoFar, Evaluation, Probes
from distroc.surface.skeleton.proposals import space_of
from distroc.surface.sources.base import Source

N_ROUNDS = 12
GENERATIONS = 4  # of candidates in a round
ROUND_WORK = 5 * 10**8  # candidates × scores that a round can afford
MOST_CANDIDATES = 2**13  # in a round, unless its quota of points needs more
MOST_PER_POINT = 32  # candidates for each point that is kept
FIRST_SHARE = 0.06  # of the points, for the first round
START_SHARE = 0.75  # of the points, at most, for those of `start`
_BATCH_CELLS = 2**25
_WHOLE_START_POINTS = 2**22  # a larger surface's front would not fit the budget


class Sampler:
    """Draws a skeleton's points, and judges them on a sample of the rows."""

    def __init__(self, kind: ScoreKind, sample: Sample, support: Array) -> None:
        self._space = space_of(kind, sample)
        self._support = support
        self._counter = sample.rows.counter(kind, len(support))
        self._n_affordable = min(ROUND_WORK // sample.rows.values.size, MOST_CANDIDATES)

    def grow(
        self, done: Sequence[Floats], n_points: int, start: Source | None, seed: int
    ) -> Iterator[Floats]:
        """Yield the points of each round after those that are `done`.

        A round depends only on the seed and on earlier rounds, so a resumed run draws the same.
        """
        if len(done) >= N_ROUNDS:
            return
        report_step = stage("Sampling", N_ROUNDS, len(done))
        rounds = list(done)
        evaluations = [self.evaluate(points) for points in done]
        for number in range(len(done), N_ROUNDS):
            random = np.random.default_rng([seed, number])
            probes = Probes.draw(self._support, n_points, random)
            if number == 0:
                points = self._first_round(start, probes, n_points, random)
                evaluation = self.evaluate(points)
            else:
                n_left = n_points - sum(map(len, rounds))
                quota = math.ceil(n_left / (N_ROUNDS - number))
                points, evaluation = self._next_round(rounds, evaluations, probes, quota, random)
            rounds.append(points)
            evaluations.append(evaluation.without_costs())  # each round has other cost matrices
            yield points
            if report_step:
                report_step()

    def evaluate(self, points: Floats, probes: Probes | None = None) -> Evaluation:
        """Count points on the sample. Their costs are computed only if `probes` are given."""
        n_classes = len(self._support)
        no_matrices = np.empty((n_classes**2, 0), np.float32)
        cost_matrices = no_matrices if probes is None else probes.cost_matrices
        if len(points) == 0:
            no_recalls = np.empty((0, n_classes), np.int16)
            return Evaluation(no_recalls, cost_matrices[:0], np.empty(0, np.uint64))

        size = min(_BATCH_CELLS // n_classes**2, LANES)
        batches = [points[start : start + size] for start in range(0, len(points), size)]
        # A large sample affords only one batch at a time, so spare threads share its classes.
        # The workers wait meanwhile. No count depends on how the classes are shared.
        spans = self._counter.class_spans(n_local_threads() // len(batches))

        def evaluate_batch(batch: Floats) -> Evaluation:
            if len(spans) == 1:
                counts = self._counter.count(batch)
            else:
                counts = np.concatenate(map_in_threads(partial(self._counter.count, batch), spans))
            return Evaluation.of_counts(counts, cost_matrices)

        return Evaluation.concatenate(map_in_threads(evaluate_batch, batches))

    def _first_round(
        self, start: Source | None, probes: Probes, n_points: int, random: Generator
    ) -> Floats:
        """Take equal weights, the points of `start`, and the best of some random trees."""
        kept = self._space.first
        if start is not None:
            kept = np.concatenate([kept, self._inherit(start, probes, n_points)])
        if len(kept) == 0:
            kept = self._space.tree(1, random)
        is_repeat = pd.Index(self.evaluate(kept).hashes).duplicated()
        kept = kept[~is_repeat][:n_points]

        quota = max(int(FIRST_SHARE * n_points), 1)
        pool = self._new_pool(kept, probes)
        pool.add(self._space.tree(self._n_candidates(quota), random))
        chosen, _ = pool.choose(min(quota, n_points - len(kept)), random)
        return np.concatenate([kept, chosen])

    def _inherit(self, start: Source, probes: Probes, n_points: int) -> Floats:
        """Choose the points to keep from the surface that is refined.

        A small surface is kept whole. A larger one gives its Pareto front, if that fits, and its
        best points for the probes.
        """
        most = int(START_SHARE * n_points)
        if start.tiling.n_points <= most:
            return start.points.table()
        kept = self._space.first
        if start.tiling.n_points <= _WHOLE_START_POINTS:
            front = pareto_front(start, "recall").points
            if front.shape[0] <= most:
                kept = np.concatenate([kept, front.table()])

        winners = find_best_per_probe(start, start.tiling.blocks(), probes.best_in_block).winners
        pool = self._new_pool(np.concatenate([kept, winners[:1]]), probes)  # it must not be empty
        pool.add(np.unique(winners, axis=0))
        chosen, _ = pool.choose(max(n_points // 3 - len(kept), 0), None)
        return np.concatenate([kept, chosen])

    def _next_round(
        self,
        rounds: list[Floats],
        evaluations: list[Evaluation],
        probes: Probes,
        quota: int,
        random: Generator,
    ) -> tuple[Floats, Evaluation]:
        """Vary the best points of the earlier rounds, and choose `quota` of the candidates."""
        # New cost matrices need new counts, so only points that are likely to be cheap get them.
        likely_cheap = _picked_for_costs(rounds)[-2 * probes.n_cost_matrices :]
        kept = np.concatenate(rounds)
        pool = _Pool(self, probes, kept, Evaluation.concatenate(evaluations), likely_cheap)
        if quota > 0:
            generation_size = math.ceil(self._n_candidates(quota) / GENERATIONS)
            for _ in range(GENERATIONS):
                fresh = self._space.tree(generation_size // 16, random)
                parents = pool.draw_parents(generation_size - len(fresh), random)
                pool.add(np.concatenate([self._space.vary(parents, random), fresh]))
        return pool.choose(quota, random)

    def _new_pool(self, kept: Floats, probes: Probes) -> "_Pool":
        return _Pool(self, probes, kept, self.evaluate(kept), np.arange(len(kept)))

    def _n_candidates(self, quota: int) -> int:
        fewest = max(quota + quota // 2, 16)
        return max(min(self._n_affordable, MOST_PER_POINT * quota), fewest)


def _picked_for_costs(rounds: list[Floats]) -> Ints:
    """Index the points that were picked for cost matrices. They come first in each round."""
    indices = []
    start = 0
    for points in rounds:
        indices.append(start + np.arange(math.ceil(COST_SHARE * len(points))))
        start += len(points)
    return np.concatenate(indices)


class _Pool:
    """The points of one round: first those that are kept already, and then the candidates."""

    def __init__(
        self,
        sampler: Sampler,
        probes: Probes,
        kept: Floats,
        evaluation: Evaluation,
        likely_cheap: Ints,
    ) -> None:
        """Start from the kept points. Only those that `likely_cheap` indexes compete on cost."""
        self._sampler = sampler
        self._probes = probes
        self._points = kept
        self._n_kept = len(kept)
        self._hashes = evaluation.hashes
        self._generations = [sampler.evaluate(kept[:0], probes)]  # the candidates' evaluations

        self._best_kept = BestSoFar(probes)
        self._best_kept.update_rays(evaluation.log_recalls, 0)
        costs = sampler.evaluate(kept[likely_cheap], probes).costs
        self._best_kept.update_costs(costs, likely_cheap)
        self._best_of_all = deepcopy(self._best_kept)

    def add(self, candidates: Floats) -> None:
        """Add the candidates whose confusion matrices are new."""
        evaluation = self._sampler.evaluate(candidates, self._probes)
        is_repeat = pd.Index(np.append(self._hashes, evaluation.hashes)).duplicated()
        new = np.flatnonzero(~is_repeat[len(self._hashes) :])
        self._generations.append(evaluation[new])
        self._hashes = np.append(self._hashes, evaluation.hashes[new])
        self._points = np.concatenate([self._points, candidates[new]])

    def draw_parents(self, n_points: int, random: Generator) -> Floats:
        """Draw points that are the best for some probe, now counting the latest generation too."""
        best = self._best_of_all
        latest = self._generations[-1]
        first_index = len(self._points) - len(latest)
        best.update_rays(latest.log_recalls, first_index)
        best.update_costs(latest.costs, np.arange(first_index, len(self._points)))

        # A parent is the best of a random ray, any point that wins a ray, or the best of a
        # random cost matrix.
        groups = [best.by_ray, np.unique(best.by_ray), best.by_cost]
        draws = [random.choice(group, n_points) for group in groups]
        group_numbers = random.choice(len(groups), n_points, p=[0.3, 0.3, 0.4])
        parents: Ints = np.choose(group_numbers, draws)
        return self._points[parents]

    def choose(self, n_points: int, random: Generator | None) -> tuple[Floats, Evaluation]:
        """Choose the candidates that add most. If too few add anything, `random` draws others."""
        candidates = Evaluation.concatenate(self._generations)
        chosen = self._best_kept.pick(candidates, n_points)
        if random is not None and len(chosen) < n_points:
            others = random.permutation(np.setdiff1d(np.arange(len(candidates)), chosen))
            chosen = np.concatenate([chosen, others])[:n_points]
        return self._points[self._n_kept + chosen], candidates[chosen]
