"""Adaptive rounds: ask the surface so far, vary its best points, and keep those that add most."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import pandas as pd
from numpy.random import Generator

from distroc.data.kinds import ScoreKind
from distroc.data.sampling import Sample
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.counting.rounded import LANES
from distroc.parallel.threads import map_in_threads, stage
from distroc.surface.analysis.pareto import pareto_front
from distroc.surface.analysis.rays import find_best_per_probe
from distroc.surface.skeleton.probes import COST_SHARE, Leaders, Marks, Probes
from distroc.surface.skeleton.proposals import space_of
from distroc.surface.sources.base import Source
from distroc.surface.sources.subset import whole_ranges

N_ROUNDS = 12
GENERATIONS = 4  # of candidates in a round
ROUND_WORK = 5 * 10**8  # candidates × scores, where that buys more than the fewest
MOST_CANDIDATES = 2**13  # in a round, likewise
MOST_PER_POINT = 32
FIRST_SHARE = 0.06  # of the points, for the first round
START_SHARE = 0.75  # of the points, at most, for those of `start`
_BATCH_CELLS = 2**25
_WHOLE_START_POINTS = 2**22  # a larger surface's front would not fit the budget


class Sampler:
    """Candidates are judged on a sample. A round depends only on the seed and earlier rounds."""

    def __init__(self, kind: ScoreKind, sample: Sample, support: Array, seed: int) -> None:
        rows = sample.rows
        self._space, self._support, self._seed = space_of(kind, sample), support, seed
        self._counter = rows.counter(kind, len(support))
        self._affordable = min(ROUND_WORK // rows.values.size, MOST_CANDIDATES)
        self._rounds: list[Floats] = []
        self._marks: list[Marks] = []  # of each round, without costs

    def grow(self, done: Sequence[Floats], n_points: int, start: Source | None) -> Iterator[Floats]:
        """The points of each round that follows those that are done."""
        step = stage("Sampling", N_ROUNDS, len(done))
        for number in range(len(done), N_ROUNDS):
            random = np.random.default_rng([self._seed, number])
            probes = Probes.draw(self._support, n_points, random)
            for points in done[len(self._rounds) :]:
                self._keep(points, self.assess(points, probes.without_costs))
            if number:
                quota = -(-(n_points - sum(map(len, self._rounds))) // (N_ROUNDS - number))
                self._keep(*self._next_round(probes, quota, random))
            else:
                points = self._first_round(start, probes, n_points, random)
                self._keep(points, self.assess(points, probes.without_costs))
            yield self._rounds[-1]
            if step:
                step()

    def _keep(self, points: Floats, marks: Marks) -> None:
        self._rounds.append(points)
        self._marks.append(Marks(marks.recalls, marks.costs[:, :0].copy(), marks.signatures))

    def _first_round(
        self, start: Source | None, probes: Probes, n_points: int, random: Generator
    ) -> Floats:
        first, quota = self._space.first, max(int(FIRST_SHARE * n_points), 1)
        if start is not None:
            first = np.concatenate([first, self._inherit(start, probes, n_points)])
        if not len(first):
            first = self._space.tree(1, random)
        signatures = self.assess(first, probes.without_costs).signatures
        first = first[~pd.Index(signatures).duplicated()][:n_points]
        pool = _Pool(self, probes, first)
        pool.add(self._space.tree(self._n_candidates(quota), random))
        return np.concatenate([first, pool.choose(min(quota, n_points - len(first)), random)[0]])

    def _inherit(self, start: Source, probes: Probes, n_points: int) -> Floats:
        """All of a small surface; else its front if that fits; and its best for the probes."""
        most, n_start = int(START_SHARE * n_points), start.tiling.n_points
        if n_start <= most:
            return start.points.table()
        kept = self._space.first
        if n_start <= _WHOLE_START_POINTS:
            front = pareto_front(start, "recall").points
            kept = np.concatenate([kept, front.table()]) if front.shape[0] <= most else kept
        champions = find_best_per_probe(whole_ranges(start), probes.champions).values
        pool = _Pool(self, probes, np.concatenate([kept, champions[:1]]))
        pool.add(np.unique(champions, axis=0))
        return np.concatenate([kept, pool.choose(max(n_points // 3 - len(kept), 0), None)[0]])

    def _next_round(self, probes: Probes, quota: int, random: Generator) -> tuple[Floats, Marks]:
        # A round starts with its picks for costs. Only the latest of those are counted again.
        sizes = np.array(list(map(len, self._rounds)))
        firsts = zip(sizes.cumsum() - sizes, np.ceil(COST_SHARE * sizes).astype(int), strict=True)
        cheap = np.concatenate([start + np.arange(n) for start, n in firsts])
        known = Marks.concatenate(self._marks), cheap[-2 * probes.costs.shape[1] :]
        pool = _Pool(self, probes, np.concatenate(self._rounds), known)
        size = -(-self._n_candidates(quota) // GENERATIONS)
        for _ in range(GENERATIONS if quota else 0):
            fresh = self._space.tree(size // 16, random)
            varied = self._space.vary(pool.parents(size - len(fresh), random), random)
            pool.add(np.concatenate([varied, fresh]))
        return pool.choose(quota, random)

    def _n_candidates(self, quota: int) -> int:
        return max(min(self._affordable, MOST_PER_POINT * quota), quota + quota // 2, 16)

    def assess(self, points: Floats, probes: Probes) -> Marks:
        """Of points that are counted on the sample."""
        if not len(points):
            recalls = np.empty((0, len(self._support)), np.int16)
            return Marks(recalls, probes.costs[:0], np.empty(0, np.uint64))
        size = min(_BATCH_CELLS // len(self._support) ** 2, LANES)
        batches = [points[start : start + size] for start in range(0, len(points), size)]
        return Marks.concatenate(
            map_in_threads(lambda batch: probes.mark(self._counter.count(batch)), batches)
        )


class _Pool:
    """One round's known points, and after them its candidates."""

    def __init__(
        self,
        sampler: Sampler,
        probes: Probes,
        points: Floats,
        known: tuple[Marks, Ints] | None = None,
    ) -> None:
        """`known` has the points' marks, and tells which of them to judge by the costs."""
        self._sampler, self._probes, self._points = sampler, probes, points
        marks, cheap = known or (
            sampler.assess(points, probes.without_costs),
            np.arange(len(points)),
        )
        self._known, self._seen = Leaders(probes), marks.signatures
        self._known.meet_rays(marks.recalls, 0)
        self._known.meet_costs(sampler.assess(points[cheap], probes).costs, cheap)
        self._leaders, self._n_known = deepcopy(self._known), len(points)
        self._marks = [sampler.assess(points[:0], probes)]

    def add(self, points: Floats) -> None:
        marks = self._sampler.assess(points, self._probes)
        repeated = pd.Index(np.append(self._seen, marks.signatures)).duplicated()
        new = np.flatnonzero(~repeated[len(self._seen) :])
        self._marks.append(marks[new])
        self._seen = np.append(self._seen, marks.signatures[new])
        self._points = np.concatenate([self._points, points[new]])

    def parents(self, n_points: int, random: Generator) -> Floats:
        """The best points of random probes, once the latest candidates have met them."""
        latest, leaders = self._marks[-1], self._leaders
        first = len(self._points) - len(latest.costs)
        leaders.meet_rays(latest.recalls, first)
        leaders.meet_costs(latest.costs, np.arange(first, len(self._points)))
        owners = leaders.by_ray, np.unique(leaders.by_ray), leaders.by_cost
        sources = [random.choice(part, n_points) for part in owners]
        chosen: Ints = np.choose(random.choice(3, n_points, p=[0.3, 0.3, 0.4]), sources)
        return self._points[chosen]

    def choose(self, n_points: int, random: Generator | None) -> tuple[Floats, Marks]:
        """The candidates that add most. With `random`, others fill up."""
        marks = Marks.concatenate(self._marks)
        chosen = self._known.pick(marks, n_points)
        if random is not None and len(chosen) < n_points:
            rest = random.permutation(np.setdiff1d(np.arange(len(marks.costs)), chosen))
            chosen = np.concatenate([chosen, rest])[:n_points]
        return self._points[self._n_known + chosen], marks[chosen]
