"""Finds the point that is best across slices and scenarios.

docs/methods/uncertainty.md defines the worst case and regret. A task judges one block of points in
one batch of slices, so no step holds all slices of a block.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from distroc.decision.across import ACROSS, Across
from distroc.decision.point import OperatingPoint
from distroc.errors import Arg, InfeasibleError, InputError, LimitError, check_choice
from distroc.goals.goal import Goal
from distroc.goals.objectives import TOLERANCE
from distroc.kernels.arrays import Array, Floats, Ints, flat_points
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.tiling import Region, corner_of, region_at, shape_of
from distroc.surface.analysis.best import (
    Candidate,
    best_point,
    candidates_among,
    describe_miss,
    operating_point,
    require_points,
    shortlist_of,
    warn_of_edges,
)
from distroc.surface.analysis.cases import (
    Judge,
    batches_of,
    check_size,
    find_faults,
    name_slices,
    slices_with_rows,
    warn_of_averages,
)
from distroc.surface.points import Points
from distroc.surface.sources.base import Source


class _Greatest(NamedTuple):
    """For each of M points, the greatest of some numbers, and the first case that has it."""

    values: Floats
    cases: Ints

    def merge(self, later: _Greatest) -> _Greatest:
        is_greater = later.values > self.values
        values = np.where(is_greater, later.values, self.values)
        return _Greatest(values, np.where(is_greater, later.cases, self.cases))


@dataclass(frozen=True)
class _Worst:
    """How each of M points does in its worst case, among some slices."""

    violations: _Greatest  # a case is a slice
    losses: _Greatest  # a case is slice × K + scenario. For regret, they are the excesses

    def merge(self, later: _Worst) -> _Worst:
        return _Worst(self.violations.merge(later.violations), self.losses.merge(later.losses))


class _Verdict(NamedTuple):
    """What is kept of `_Worst` for one point."""

    loss: float
    worst_case: int
    most_violated_slice: int


def best_across(source: Source, goal: Goal, across: str) -> OperatingPoint:
    """Find the best point of the pooled slices, or that with the least worst loss or regret."""
    check_choice("across", across, ACROSS)
    if across == "pooled":
        return best_point(source, goal)
    is_regret = across == "regret"
    judge = _judge_of_regret(source, goal) if is_regret else Judge(goal, goal.scenarios)
    support = _checked_support(source, goal)
    has_rows = slices_with_rows(support)
    batches = batches_of(source, has_rows)

    baselines = np.broadcast_to(0.0, (len(support), judge.n_scenarios))
    if is_regret:
        baselines = _least_losses(source, judge, batches, support)
    # A regret is a difference of losses, and has their rounding errors however small it is.
    scale = float(max(baselines.max(), -baselines.min())) if is_regret else 0.0
    best, verdict = _search(source, judge, batches, support, baselines, scale)
    _refuse_failure(source, goal, best, verdict)

    def value_of(loss: float) -> float:
        if loss == np.inf:  # undefined
            return np.nan
        if is_regret:
            return loss if abs(loss) > TOLERANCE * scale else 0.0
        return goal.objective.sign * loss

    argmax_loss = _worst_of_argmax(source, judge, np.flatnonzero(has_rows), support, baselines)
    worst_slice, worst_scenario = divmod(verdict.worst_case, judge.n_scenarios)
    dimensions = source.dimensions
    judged = Across(
        method=across,
        dimensions=dimensions.describe(),
        value=value_of(verdict.loss),
        argmax_value=None if argmax_loss is None else value_of(argmax_loss),
        worst_slice=dimensions.name_of(worst_slice) if dimensions else None,
        worst_scenario=judge.scenarios[worst_scenario].number if judge.scenarios else None,
        n_empty=int(np.count_nonzero(~has_rows)),
    )
    warn_of_edges(source, best)
    return operating_point(source, goal, best.index, best.counts, chosen=True, across=judged)


def _judge_of_regret(source: Source, goal: Goal) -> Judge:
    """Return the judge of all scenarios, or refuse if they do not cover their ranges."""
    judge = Judge.of_every_scenario(goal)
    if any(scenario.is_worst_case_only for scenario in judge.scenarios):
        raise LimitError(
            "regret needs every corner of the ranges, and these have too many, so `scenarios` "
            "listed only those of the worst case. Fix some costs, or give `scenarios` ",
            Arg("n_samples"),
            " for an approximate answer.",
        )
    check_size(source, judge, 1)
    return judge


def _checked_support(source: Source, goal: Goal) -> Array:
    """Return the class sizes of shape (n_slices, C), or refuse a slice that cannot be judged."""
    support = source.slice_summary().support
    if not support.any():
        raise InputError("the surface's slices have no rows. Select others.")
    goal.check(support.sum(axis=0))
    require_points(source)
    faults = find_faults(goal, support)
    if faults:
        slices, fault = faults[0]
        raise InputError(
            f"the goal cannot be judged at {name_slices(source, slices)}: ",
            fault,
            " You can also leave out slices with .sel, merge them with .sum, or use ",
            Arg("across", "pooled"),
            ".",
        )
    warn_of_averages(source, goal, support, slices_with_rows(support))
    return support


def _least_losses(source: Source, judge: Judge, batches: list[Ints], support: Array) -> Floats:
    """Find each slice's and scenario's own least loss under the constraints: (n_slices, K)."""
    shared = lazy.given("judge", judge)

    def of_batch(batch: Ints) -> Lazy:
        parts = [
            lazy.call(
                "least", _least_in_block, shared, source.slice_counts(batch, block), support[batch]
            )
            for block in source.tiling.blocks()
        ]
        return lazy.merged("least", _minimum, parts)

    least = np.zeros((len(support), judge.n_scenarios))
    least[np.concatenate(batches)] = np.concatenate(lazy.compute(map(of_batch, batches)))
    # Where no point qualifies or has a value, the search that follows says so.
    least[~np.isfinite(least)] = 0
    return least


def _least_in_block(judge: Judge, counts: Array, support: Array) -> Floats:
    least = np.full((len(counts), judge.n_scenarios), np.inf)
    for slice_least, slice_counts, slice_support in zip(least, counts, support, strict=True):
        for violations, losses in judge.judge(flat_points(slice_counts), slice_support):
            lowest = losses.min(axis=1, where=violations == 0, initial=np.inf)
            np.minimum(slice_least, lowest, out=slice_least)
    return least


def _minimum(*parts: Floats) -> Floats:
    return reduce(np.minimum, parts)


def _search(
    source: Source,
    judge: Judge,
    batches: list[Ints],
    support: Array,
    baselines: Floats,
    scale: float,
) -> tuple[Candidate, _Verdict]:
    """Find the point whose worst loss above the baselines is least, or else the nearest miss."""
    shared = lazy.given("judge", judge)

    def of_block(block: Region) -> Lazy:
        parts = []
        for batch in batches:
            counts = source.slice_counts(batch, block)
            facts = (batch, support[batch], baselines[batch])
            parts.append(lazy.call("worst", _judge_block, shared, counts, source.dtype, *facts))
        merged = lazy.merged("worst", _merge, parts)
        return lazy.call("scan", _scan, merged, block, source.points.within(block), scale)

    results = lazy.compute(map(of_block, source.tiling.blocks()))
    best = shortlist_of(candidates for candidates, _ in results)[-1]
    return best, next(verdicts[best.index] for _, verdicts in results if best.index in verdicts)


def _judge_block(
    judge: Judge, counts: Array, dtype: Any, slices: Ints, support: Array, baselines: Floats
) -> tuple[_Worst, Array]:
    """Judge counts of shape (n_slices, C, C, *block). Also pool them, to the shape (C, C, M)."""
    cells = counts.reshape(*counts.shape[:3], -1)
    return _worst_of(judge, cells, slices, support, baselines), cells.sum(axis=0, dtype=dtype)


def _worst_of(
    judge: Judge, cells: Array, slices: Ints, support: Array, baselines: Floats
) -> _Worst:
    """Find each point's worst case. `cells` has the shape (n_slices, C, C, M)."""

    def in_slice(index: int) -> _Worst:
        violations = []
        losses = []
        scenarios = []
        for some_violations, some_losses in judge.judge(cells[index], support[index]):
            excesses = some_losses - baselines[index, :, None]
            violations.append(some_violations)
            losses.append(excesses.max(axis=0))
            scenarios.append(excesses.argmax(axis=0))
        number = int(slices[index])
        cases = number * judge.n_scenarios + np.concatenate(scenarios)
        return _Worst(
            _Greatest(np.concatenate(violations), np.full(len(cases), number)),
            _Greatest(np.concatenate(losses), cases),
        )

    return reduce(_Worst.merge, map(in_slice, range(len(slices))))


def _merge(*parts: tuple[_Worst, Array]) -> tuple[_Worst, Array]:
    worsts, counts = zip(*parts, strict=True)
    return reduce(_Worst.merge, worsts), reduce(np.add, counts)


def _scan(
    judged: tuple[_Worst, Array], block: Region, points: Points, scale: float
) -> tuple[list[Candidate], dict[tuple[int, ...], _Verdict]]:
    """Shortlist a block's points. Losses tie if they differ by the rounding of `scale` alone."""
    worst, cells = judged
    violations = worst.violations
    losses = worst.losses
    candidates = candidates_among(violations.values, losses.values + scale, cells, block, points)
    verdicts = {}
    for candidate in candidates:
        within = np.subtract(candidate.index, corner_of(block))
        point = np.ravel_multi_index(tuple(within), shape_of(block))
        verdicts[candidate.index] = _Verdict(
            float(losses.values[point]), int(losses.cases[point]), int(violations.cases[point])
        )
    return candidates, verdicts


def _refuse_failure(source: Source, goal: Goal, best: Candidate, verdict: _Verdict) -> None:
    """Raise an error that names the slice, if even the best point is infeasible or has no value."""
    dimensions = source.dimensions
    if best.violation > 0:
        number = verdict.most_violated_slice
        (counts,) = lazy.compute([source.slice_counts(np.array([number]), region_at(best.index))])
        nearest = replace(best, counts=counts.reshape(best.counts.shape))
        raise InfeasibleError(describe_miss(source, goal, nearest, dimensions.name_of(number)))
    if verdict.loss == np.inf:  # only a metric can be undefined, so the case is a slice
        where = f" in some slice, such as {dimensions.name_of(verdict.worst_case)}"
        raise InputError(
            f"{goal.name} is undefined (NaN) at every point{where if dimensions else ''}. Choose "
            "another goal."
        )


def _worst_of_argmax(
    source: Source, judge: Judge, slices: Ints, support: Array, baselines: Floats
) -> float | None:
    """Return plain argmax's worst loss above the baselines; `None` for a marker."""
    counts = source.slice_summary().argmax_counts
    if counts is None:
        return None
    cells = counts[slices, ..., None]
    worst = _worst_of(judge, cells, slices, support[slices], baselines[slices])
    return float(worst.losses.values[0])
