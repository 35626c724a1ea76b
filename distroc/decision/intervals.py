"""Confidence intervals for the measures of one confusion matrix.

Each cell's share is drawn from its Dirichlet distribution. For each end of an interval, one more
row is put in the cell that moves the measure furthest that way. For a proportion this is exactly
Clopper and Pearson's interval, and it allows for a costly error that this sample happens to lack.

The least or greatest of several estimates is biased, so it is bounded through its parts' intervals.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from distroc.data.deferred import pd
from distroc.decision.amounts import Stakes
from distroc.decision.dependence import Dependence
from distroc.errors import LimitError
from distroc.estimate import check_confidence
from distroc.goals.conditions import Scenario
from distroc.goals.confusion import Population, pooled
from distroc.goals.goal import FEW_ROWS, Goal
from distroc.goals.measures import Precision, Recall, Share
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import Gap, InSegment, members_of
from distroc.kernels.arrays import Array, Bools, Floats, Ints

N_DRAWS = 8000
N_GROUPS = 400
MAX_CLASSES = 1000
_WORK = 2**25  # draws × cells
_MOST_CELLS_TRIED = 400


def intervals(
    goal: Goal, table: Array, value: float, confidence: float, dependence: Dependence | None = None
) -> pd.DataFrame:
    space, n_classes = goal.space, len(goal.labels)
    if n_classes > MAX_CLASSES:
        raise LimitError(f"intervals are limited to {MAX_CLASSES:,} classes, not {n_classes:,}.")
    check_confidence(confidence)
    table, tail = table.astype(np.float64), (1 - confidence) / 2
    at = goal.confusion(table)
    # With priors, each precision takes a simulation.
    kinds = [Recall] + [Precision] * (goal.priors is None or space.is_hit.size <= _MOST_CELLS_TRIED)
    predicted = np.flatnonzero(space.own_actions >= 0).tolist()
    usual: list[Objective] = [kind(space, (k,)) for kind in kinds for k in predicted]
    usual += [Share(space, (a,)) for a in np.flatnonzero(~space.is_class).tolist()]
    distinct: dict[str, Objective] = {}
    for measure in [*goal.measures, *usual]:
        distinct.setdefault(measure.text, measure)
    measures, rows = list(distinct.values()), dict[str, tuple[float, ...]]()
    effects = dependence.design_effects(measures, confidence) if dependence else repeat(1.0)
    for measure, effect in zip(measures, effects, strict=False):
        found = float(measure(at)[0]) if rows else value
        rows[measure.text] = (found, *interval(goal.seeking(measure), table / effect, tail))
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])
    return frame.rename_axis("measure")


def by_segment(goal: Goal, table: Array, confidence: float) -> pd.DataFrame:
    check_confidence(confidence)
    segments, at = goal.space.segments, goal.confusion(table := table.astype(np.float64))
    sizes = table[0].sum(axis=(1, 2))
    columns: dict[str, Any] = {"rows": sizes.astype(np.int64) if (sizes % 1 == 0).all() else sizes}
    for name, measure in {own.pooled.text: own.pooled for own in goal.measures}.items():
        members = members_of(Gap(measure, segments))
        ends = np.array(
            [interval(goal.seeking(own), table, (1 - confidence) / 2) for own in members]
        )
        columns[name] = [own(at)[0] for own in members]
        columns[f"{name} low"], columns[f"{name} high"] = ends.T
    if goal.needs_segments:
        missed = {c.measure for c in goal.constraints if c.miss(c.measure(at))[0]}
        within = [member for measure in goal.measures for member in members_of(measure)]
        by_place = [[own for own in within if own.segment == at] for at in range(len(segments))]
        fewest = [min((m.n_rows(at.population) for m in own), default=np.inf) for own in by_place]
        columns["too_few_rows"] = np.less(fewest, FEW_ROWS)
        columns["constraints_met"] = [
            n > 0 and missed.isdisjoint(own) for n, own in zip(fewest, by_place, strict=True)
        ]
    return pd.DataFrame(columns, pd.Index(segments, name="segment"))


def interval(goal: Goal, table: Floats, tail: float) -> tuple[float, float]:
    """Of the goal's value. Each end may miss with the chance `tail`."""
    if members := members_of(goal.objective):
        return _over_segments(goal, members, table, tail)
    if goal.scenarios and goal.scenarios[0].amount_costs is not None:
        return _with_amounts(goal.scenarios[0], table.sum(axis=1), tail)
    counts = pooled(table)
    parts = parts_of_worst(goal, counts.sum(axis=1))
    # Any part could seem the worst by chance, so the ends on that side must all hold at once.
    sign = goal.objective.sign
    tails = (tail / len(parts), tail) if sign > 0 else (tail, tail / len(parts))
    low, high = sign * np.fmax.reduce([sign * np.array(_ends(own, counts, tails)) for own in parts])
    return float(low), float(high)


def _over_segments(
    goal: Goal, members: list[InSegment], table: Floats, tail: float
) -> tuple[float, float]:
    """A gap's interval comes from its members', which must all hold at once."""
    population, ends = goal.confusion(table).population, []
    if not all(member.n_rows(population) for member in members):
        return np.nan, np.nan
    for member in members:
        own, measure = population.within(member.segment), member.measure
        if isinstance(measure, Cost):
            pairs = (
                (s, None if s.priors is None else own.under(s.priors).priors)
                for s in measure.scenarios
            )
            measure = Cost(tuple(replace(scenario, priors=priors) for scenario, priors in pairs))
        alone = replace(goal.seeking(measure), priors=None if goal.priors is None else own.priors)
        ends.append(interval(alone, table[:, [member.segment]], tail / len(members)))
    if isinstance(goal.objective, InSegment):
        return ends[0]
    lows, highs = np.array(ends).T
    others = ~np.eye(len(ends), dtype=bool)
    low, high = (
        np.max(a[:, None] - b, initial=0, where=others) for a, b in ((lows, highs), (highs, lows))
    )
    return float(low), float(high)


def _with_amounts(scenario: Scenario, sums: Floats, tail: float) -> tuple[float, float]:
    assert scenario.amount_costs is not None
    cells, reach = np.nonzero(sums[0]), (scenario.costs, scenario.amount_costs)
    stakes = Stakes(cells[0], sums[:, cells[0], cells[1]], *(costs[cells] for costs in reach))
    lower, _, higher = stakes.draws(scenario, reach)
    return float(np.quantile(lower, tail)), float(np.quantile(higher, 1 - tail))


def parts_of_worst(goal: Goal, support: Array) -> list[Goal]:
    return list(map(goal.seeking, goal.objective.parts(support)))


def _ends(goal: Goal, counts: Floats, tails: tuple[float, float]) -> tuple[float, float]:
    if trials := goal.objective.trials(counts, reweighted=goal.priors is not None):
        low, high = (clopper_pearson(*trials, tail) for tail in tails)
        return low[0], high[1]
    return _simulate(goal, counts, tails)


def clopper_pearson(hits: float, total: float, tail: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    if total == 0:
        return np.nan, np.nan
    misses = total - hits
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    return float(low), float(betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0)


def rate_bounds(counts: Array, tail: float, end: int) -> Floats:
    """Clopper and Pearson's lower (0) or upper (1) end, of every rate in counts over (class, …)."""
    from scipy.special import betaincinv

    bounds = np.full(counts.shape, np.nan)
    for own, result in zip(counts, bounds, strict=True):
        if own.size and (total := float(own.sum(axis=0).max())):
            distinct, places = np.unique(own, return_inverse=True)  # far fewer than the points
            wins = (total - distinct).clip(min=0) if end else distinct.astype(np.float64)
            low = np.where(wins > 0, betaincinv(wins, total - wins + 1, tail), 0)
            result[...] = (1 - low if end else low)[places.reshape(own.shape)]
    return bounds


def _simulate(goal: Goal, counts: Floats, tails: tuple[float, float]) -> tuple[float, float]:
    value, support = goal.value(counts), counts.sum(axis=1)
    if np.isnan(value):
        return np.nan, np.nan
    ends = []
    for side, more, tail in zip((-1, 1), _with_extreme_rows(goal, counts), tails, strict=True):
        # The row that a class gained already makes up for its few rows.
        small = goal.objective.weighs_classes(goal.priors) & (more.sum(axis=1) == support)
        lone = np.flatnonzero(small & (support > 0) & (support < 2))  # these show no spread
        more[lone, _furthest_predictions(goal, side)[lone]] += support[lone] / 2
        small[lone] = False
        true, pred = np.nonzero(more)
        values = []
        for amounts in resample(true, more[true, pred], small):
            drawn = np.zeros((*counts.shape, amounts.shape[1]))
            drawn[true, pred] = amounts
            values.append(goal.objective(goal.confusions(drawn)))
        # A curved measure is biased once in the sample, and as much again in the draws.
        bias = 2 * (np.nanmean(values) - goal.value(more))
        end = np.nanquantile(values, tail if side < 0 else 1 - tail)
        ends.append(end - bias if side * bias < 0 and not isinstance(goal.objective, Cost) else end)
    low, high = np.clip(ends, goal.objective.lowest, goal.objective.highest).tolist()
    return min(low, value), max(high, value)


def _furthest_predictions(goal: Goal, side: int) -> Ints:
    """For each true class, a prediction that lowers the value (-1) or raises it (1)."""
    if goal.scenarios:
        return np.asarray((side * goal.scenarios[0].costs).argmax(axis=1))
    return np.maximum(goal.space.own_actions, 0) - (side < 0)


def resample(true: Ints, amounts: Floats, small: Bools) -> Iterator[Floats]:
    """Dirichlet draws of some cells, over (cell, draw), in groups that share the classes' sizes.

    Within a class of n rows they have (n - 1) / (n + 1) of the true variance. The classes marked
    `small` are drawn as if from n - 2 rows, which gives all of it.
    """
    random, n_classes = np.random.default_rng(0), len(small)
    per_group = min(max(_WORK // n_classes**2, N_GROUPS), N_DRAWS) // N_GROUPS
    support = np.bincount(true, amounts, n_classes)[true]
    shapes = amounts * np.where(small[true], np.maximum(1 - 2 / support, 0.05), 1)
    for _ in range(N_GROUPS):
        drawn = random.gamma(shapes[:, None], size=(len(amounts), per_group)) + 1e-300
        sums = np.zeros((n_classes, per_group))
        np.add.at(sums, true, drawn)
        sizes = sums[:, 0] + np.bincount(true, random.gamma(amounts - shapes), n_classes)
        yield drawn / sums[true] * sizes[true, None]


def row_effects(goal: Goal, counts: Floats) -> Floats:
    """How far one more row could lower the value, and how far it could raise it."""
    if goal.objective.is_within_class:  # which is quicker, and there may be 1,000
        wins, total = goal.objective.trials(counts, reweighted=False) or (0, 0)
        return np.asarray(np.array([wins / total, 1 - wins / total]) / (total + 1))
    value, low, high = map(goal.value, (counts, *_with_extreme_rows(goal, counts)))
    return np.asarray(np.maximum([value - low, high - value], 0))


def _with_extreme_rows(goal: Goal, counts: Floats) -> list[Floats]:
    """The counts with one more row where it lowers the value most, and where it raises it most."""
    support = counts.sum(axis=1)
    tried = np.outer(support > 0, np.ones(counts.shape[1], bool))
    if counts.size > _MOST_CELLS_TRIED:  # then the likeliest only
        rarest = np.where(support > 0, support, np.inf).argmin()
        named = [rarest, rarest - 1, *getattr(goal.objective, "places", ())]
        likely = np.zeros_like(tried)
        likely[np.ix_(*(np.mod(named, n) for n in counts.shape))] = True
        likely[np.mod(named, len(counts)), -1] |= not goal.space.is_square
        for scenario in goal.scenarios:
            stakes = scenario.costs * Population.of(support, scenario.priors).row_weight[:, None]
            likely.flat[[stakes.argmin(), stakes.argmax()]] = True
        tried &= likely
    values = np.full(counts.shape, np.nan)
    for true in np.flatnonzero(tried.any(axis=1)):
        preds = np.flatnonzero(tried[true])
        more = counts[..., None].repeat(len(preds), axis=2)
        more[true, preds, np.arange(len(preds))] += 1
        values[true, preds] = goal.objective(goal.confusions(more))
    lower, higher = counts.copy(), counts.copy()
    if not np.isnan(values).all():
        lower.flat[np.nanargmin(values)] += 1
        higher.flat[np.nanargmax(values)] += 1
    if goal.objective.needs_hits:
        higher = counts + goal.space.is_hit * (support > 0)[:, None]
    return [lower, higher]
