"""Adaptive rounds: ask the surface so far, vary its best points, and keep those that add most."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.random import Generator

from distroc.data.kinds import ScoreKind
from distroc.data.sampling import Sample
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.geometry.dominance import Tree
from distroc.parallel.threads import blas_on_one_thread, map_in_threads, stage
from distroc.surface.analysis.pareto import pareto_front
from distroc.surface.analysis.rays import find_best_per_probe
from distroc.surface.skeleton.probes import Marks, Probes, rounded_rates, signatures_of
from distroc.surface.skeleton.proposals import space_of
from distroc.surface.skeleton.rounds import History
from distroc.surface.sources.base import Source
from distroc.surface.sources.subset import whole_ranges

N_ROUNDS = 12
GENERATIONS = 4  # of candidates in a round
ROUND_WORK = 5 * 10**8  # candidates × scores, where that buys more than the fewest
MOST_CANDIDATES = 2**13  # in a round, likewise
MOST_PER_POINT = 32
FIRST_SHARE = 0.06  # of the points, for the first round
START_SHARE = 0.75  # of the points, at most, for those of `start`
_BATCH_CELLS = 2**20
_PARENT_RAYS = 2**10
_WHOLE_START_POINTS = 2**22  # a larger surface's front would not fit the budget

Result = TypeVar("Result")


class Sampler:
    """Candidates are judged on a sample. A round depends only on the seed and earlier rounds."""

    def __init__(self, kind: ScoreKind, sample: Sample, support: Array, seed: int) -> None:
        rows = sample.rows
        self._space, self._support, self._seed = space_of(kind, sample), support, seed
        self._counter = rows.counter(kind, len(support))
        self._affordable = min(ROUND_WORK // rows.values.size, MOST_CANDIDATES)
        self._seen = np.empty(0, np.uint64)  # the signatures of the points so far

    def grow(self, history: History, n_points: int, start: Source | None) -> None:
        if history.n_rounds < N_ROUNDS:
            for run in history.runs():
                table = run.source.points.within(run.selection.region).table()
                self._seen = np.append(self._seen, self._signatures(table))
        step = stage("Sampling", N_ROUNDS, history.n_rounds)
        for number in range(history.n_rounds, N_ROUNDS):
            random = np.random.default_rng([self._seed, number])
            probes = Probes.draw(self._support, n_points, random)
            with blas_on_one_thread():
                if number:
                    quota = -(-(n_points - len(self._seen)) // (N_ROUNDS - number))
                    points = self._next_round(history, probes, quota, random)
                else:
                    points = self._first_round(start, probes, n_points, random)
            self._seen = np.append(self._seen, self._signatures(points))
            history.append(points)
            if step:
                step()

    def _first_round(
        self, start: Source | None, probes: Probes, n_points: int, random: Generator
    ) -> Floats:
        first, quota = self._space.first, max(int(FIRST_SHARE * n_points), 1)
        if start is not None:
            first = np.concatenate([first, self._inherit(start, probes, n_points)])
        if not len(first):
            first = self._space.tree(1, random)
        first = first[~pd.Index(self._signatures(first)).duplicated()][:n_points]
        pool = _Pool(self, probes, first)
        pool.add(self._space.tree(self._n_candidates(quota), random))
        return np.concatenate([first, pool.choose(min(quota, n_points - len(first)), random)])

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
        return np.concatenate([kept, pool.choose(max(n_points // 3 - len(kept), 0), None)])

    def _next_round(
        self, history: History, probes: Probes, quota: int, random: Generator
    ) -> Floats:
        if not quota:
            return self._space.first[:0]
        champions = find_best_per_probe(history.runs(), probes.champions).values
        pool = _Pool(self, probes, np.unique(champions, axis=0))
        size = -(-self._n_candidates(quota) // GENERATIONS)
        for _ in range(GENERATIONS):
            fresh = self._space.tree(size // 16, random)
            varied = self._space.vary(pool.parents(size - len(fresh), random), random)
            pool.add(np.concatenate([varied, fresh]))
        return pool.choose(quota, random)

    def _n_candidates(self, quota: int) -> int:
        return max(min(self._affordable, MOST_PER_POINT * quota), quota + quota // 2, 16)

    def assess(self, points: Floats, judge: Callable[[Array], Result]) -> list[Result]:
        """`judge(counts)` for batches of the points, counted on the sample."""
        size = min(max(_BATCH_CELLS // len(self._support) ** 2, 1), 128)
        batches = [points[start : start + size] for start in range(0, len(points), size)]
        return map_in_threads(lambda batch: judge(self._counter.count(batch)), batches)

    def is_new(self, signatures: Array) -> Array:
        return np.asarray(~pd.Index(signatures).isin(self._seen))

    def _signatures(self, points: Floats) -> Array:
        found = self.assess(points, lambda counts: signatures_of(rounded_rates(counts)))
        return np.concatenate([self._seen[:0], *found])


class _Pool:
    """One round's known points, and after them its candidates."""

    def __init__(self, sampler: Sampler, probes: Probes, known: Floats) -> None:
        self._sampler, self._probes, self._n_known = sampler, probes, len(known)
        self._points, self._marks = known, Marks.concatenate(sampler.assess(known, probes.mark))

    def add(self, points: Floats) -> None:
        found = self._sampler.assess(points, self._probes.mark)
        marks = Marks.concatenate([self._marks, *found])
        kept = self._sampler.is_new(marks.signatures) & ~pd.Index(marks.signatures).duplicated()
        kept[: self._n_known] = True
        self._points = np.concatenate([self._points, points])[kept]
        self._marks = marks[np.flatnonzero(kept)]

    def parents(self, n_points: int, random: Generator) -> Floats:
        """The best points of random probes."""
        rays = random.permutation(self._probes.factors)[:_PARENT_RAYS]
        _, best = replace(self._probes, factors=rays).best_of(self._marks)
        by_ray, by_cost = best[: len(rays)], best[len(rays) :]
        sources = [random.choice(part, n_points) for part in (by_ray, np.unique(by_ray), by_cost)]
        chosen: Ints = np.choose(random.choice(3, n_points, p=[0.3, 0.3, 0.4]), sources)
        return self._points[chosen]

    def choose(self, n_points: int, random: Generator | None) -> Floats:
        """The candidates that add most. With `random`, others fill up, non-dominated ones first."""
        places = np.arange(len(self._points))
        known, candidates = places[: self._n_known], places[self._n_known :]
        chosen = candidates[
            self._probes.pick(self._marks[known], self._marks[candidates], n_points)
        ]
        if random is not None and len(chosen) < n_points:
            rest = random.permutation(np.setdiff1d(candidates, chosen))
            front = Tree.of(self._marks.recalls, places).front().ranks
            rest = rest[np.argsort(~np.isin(rest, front), kind="stable")]
            chosen = np.concatenate([chosen, rest])[:n_points]
        return self._points[chosen]
