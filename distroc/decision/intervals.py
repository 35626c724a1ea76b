"""Confidence intervals for the measures of one rule, over all rows and within segments.

A proportion's interval has a closed form, and any other comes from the bootstrap. The least or
greatest of several estimates is biased, so it is bounded through the intervals of its parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distroc.data.deferred import pd
from distroc.decision import bootstrap
from distroc.decision.bootstrap import HIGHER, LOWER
from distroc.decision.cells import AMOUNT, VARIANCE, WEIGHT, Cells
from distroc.decision.dependence import Dependence
from distroc.decision.privacy import is_hidden
from distroc.decision.results import Outcome
from distroc.errors import LimitError
from distroc.estimate import check_confidence
from distroc.goals.conditions import filled_priors
from distroc.goals.confusion import Confusions, Population
from distroc.goals.goal import FEW_ROWS, Goal
from distroc.goals.measures import Precision, Proportion, Recall, Share
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import Gap, InSegment, in_each_segment, members_of
from distroc.kernels.arrays import Array, Bools, Floats
from distroc.limits import MAX_INTERVAL_CLASSES

Interval = tuple[float, float]


def intervals(
    goal: Goal, outcome: Outcome, confidence: float, dependence: Dependence | None
) -> pd.DataFrame:
    """Tabulate the goal, its constraints and the usual measures, each with its interval."""
    if len(goal.labels) > MAX_INTERVAL_CLASSES:
        raise LimitError(
            f"intervals are limited to {MAX_INTERVAL_CLASSES:,} classes, not {len(goal.labels):,}."
        )
    measures = _measures_to_report(goal)
    ends = _intervals_of(measures, goal, outcome.cells(), confidence, dependence)
    confusion = goal.confusion(outcome.table.astype(np.float64))
    values = [outcome.value, *(float(measure(confusion)[0]) for measure in measures[1:])]
    index = pd.Index([measure.text for measure in measures], name="measure")
    frame = pd.DataFrame({"value": values, "low": ends[:, 0], "high": ends[:, 1]}, index)
    frame.loc[[_lacks_a_class(goal, measure, outcome) for measure in measures]] = np.nan
    return frame


def _lacks_a_class(goal: Goal, measure: Objective, outcome: Outcome) -> bool:
    """Tell whether the measure rests on priors that give a share to a class without rows."""
    if measure.pooled.is_within_class:
        return False
    scenarios = measure.pooled.scenarios if isinstance(measure.pooled, Cost) else ()
    assumed = [scenario.priors for scenario in scenarios] or [goal.priors]
    support = outcome.counts.sum(axis=1)
    shares = [filled_priors(priors, support) for priors in assumed if priors is not None]
    return any(priors[outcome.is_absent].any() for priors in shares)


def _measures_to_report(goal: Goal) -> list[Objective]:
    space = goal.space
    predicted = np.flatnonzero(space.own_actions >= 0).tolist()
    measures = [*goal.measures, *(Recall(space, (true,)) for true in predicted)]
    # With priors, each precision takes a simulation.
    if goal.priors is None or space.is_hit.size <= bootstrap.MAX_CELLS_TRIED:
        measures += [Precision(space, (true,)) for true in predicted]
    measures += [Share(space, (action,)) for action in np.flatnonzero(~space.is_class).tolist()]
    distinct: dict[str, Objective] = {}
    for measure in measures:
        distinct.setdefault(measure.text, measure)
    return list(distinct.values())


def by_segment(
    goal: Goal, outcome: Outcome, confidence: float, dependence: Dependence | None
) -> pd.DataFrame:
    """Tabulate the goal's measures in each segment, each with its interval."""
    segments = goal.space.segments
    cells = outcome.cells()
    table = outcome.table.astype(np.float64)
    confusion = goal.confusion(table)
    sizes = table[0].sum(axis=(1, 2))
    columns: dict[str, Any] = {"rows": sizes.astype(np.int64) if (sizes % 1 == 0).all() else sizes}
    measures = {measure.pooled.text: measure.pooled for measure in goal.measures}
    for name, measure in measures.items():
        members = in_each_segment(measure, segments)
        ends = _intervals_of(members, goal, cells, confidence, dependence)
        values = np.array([member(confusion)[0] for member in members])
        if _lacks_a_class(goal, measure, outcome):
            values[:] = np.nan
            ends[:] = np.nan
        columns[name] = values
        columns[f"{name} low"] = ends[:, 0]
        columns[f"{name} high"] = ends[:, 1]
    if goal.needs_segments:
        n_draws = _fewest_draws(goal, cells)
        columns["too_few_rows"] = n_draws < FEW_ROWS
        columns["constraints_met"] = (n_draws > 0) & ~_segments_that_miss(goal, confusion)
    frame = pd.DataFrame(columns, pd.Index(segments, name="segment"))
    is_placeholder = np.array([is_hidden(segment) for segment in segments]) & (sizes == 0)
    return frame[~is_placeholder]


def _fewest_draws(goal: Goal, cells: Cells) -> Floats:
    """Count in each segment the draws behind the constraint that has the fewest there."""
    population = Population.of(cells.n_draws, goal.priors)
    fewest = np.full(len(goal.space.segments), np.inf)
    for member in goal.members:
        fewest[member.segment] = min(fewest[member.segment], member.n_rows(population))
    return fewest


def _segments_that_miss(goal: Goal, confusion: Confusions) -> Bools:
    """Mark the segments that miss a limit of their own, or lie too far from another segment."""
    misses = np.zeros(len(goal.space.segments), bool)
    for constraint in goal.constraints:
        measure = constraint.measure
        if isinstance(measure, InSegment):
            misses[measure.segment] |= constraint.miss(measure(confusion))[0] > 0
        elif isinstance(measure, Gap):
            values = np.array([member(confusion)[0] for member in members_of(measure)])
            widest_gaps = np.fmax.reduce(np.abs(values[:, None] - values), axis=1)
            misses |= constraint.miss(widest_gaps) > 0
    return misses


def _intervals_of(
    measures: Sequence[Objective],
    goal: Goal,
    cells: Cells,
    confidence: float,
    dependence: Dependence | None,
) -> Floats:
    """Return the ends of each measure's interval, in the shape (n_measures, 2)."""
    check_confidence(confidence)
    tail = (1 - confidence) / 2
    if dependence is None:
        return np.array(
            [interval(goal.with_objective(measure), cells, tail) for measure in measures]
        )
    effects = dependence.design_effects(measures, confidence)
    return np.array(
        [
            interval(goal.with_objective(measure), cells.with_design_effect(effect), tail)
            for measure, effect in zip(measures, effects, strict=True)
        ]
    )


def interval(goal: Goal, cells: Cells, tail: float) -> Interval:
    """Return an interval for the goal's value. Each end may miss with the probability `tail`."""
    objective = goal.objective
    if isinstance(objective, Gap):
        return _gap_interval(goal, cells, tail)
    if isinstance(objective, InSegment):
        if not objective.n_rows(Population.of(cells.n_draws, goal.priors)):
            return np.nan, np.nan
        parts = _parts_in_segment(goal, objective, cells)
    else:
        pooled = cells.pooled()
        parts = [(goal.with_objective(part), pooled) for part in objective.parts(pooled.support)]

    # Any part could seem the worst by chance, so the ends on that side must all hold at once.
    if objective.sign > 0:
        ends = [_part_interval(*part, (tail / len(parts), tail)) for part in parts]
        low, high = np.fmax.reduce(ends)
    else:
        ends = [_part_interval(*part, (tail, tail / len(parts))) for part in parts]
        low, high = np.fmin.reduce(ends)
    return float(low), float(high)


def _parts_in_segment(goal: Goal, member: InSegment, cells: Cells) -> list[tuple[Goal, Cells]]:
    """Return each part of a measure as a goal without priors, with the segment's cells for it.

    Priors fix the shares of the classes in the whole, but those in a segment are estimates. So the
    priors become weights of the rows.
    """
    within = cells.within(member.segment)
    parts = []
    for part in member.measure.parts(within.support):
        priors = None if part.is_within_class else goal.priors
        if isinstance(part, Cost):
            priors = part.scenarios[0].priors
            part = Cost((replace(part.scenarios[0], priors=None),))
        row_weights = Population.of(cells.support, priors).row_weight
        parts.append(
            (replace(goal.with_objective(part), priors=None), within.reweighted(row_weights))
        )
    return parts


def _gap_interval(goal: Goal, cells: Cells, tail: float) -> Interval:
    """Bound a gap by intervals that hold in all segments at once."""
    members = members_of(goal.objective)
    ends = np.array(
        [interval(goal.with_objective(one), cells, tail / len(members)) for one in members]
    )
    if np.isnan(ends).any():
        return np.nan, np.nan
    lows, highs = ends.T
    is_pair = ~np.eye(len(members), dtype=bool)
    low = np.max(lows[:, None] - highs, initial=0, where=is_pair)
    high = np.max(highs[:, None] - lows, initial=0, where=is_pair)
    return float(low), float(high)


def _part_interval(goal: Goal, cells: Cells, tails: tuple[float, float]) -> Interval:
    objective = goal.objective
    if isinstance(objective, Proportion) and (goal.priors is None or objective.is_within_class):
        return _proportion_interval(objective, cells, tails)
    value = bootstrap.value_of(goal, cells)
    if np.isnan(value):
        return np.nan, np.nan
    extended = bootstrap.with_extra_rows(goal, cells)
    low = _bootstrap_end(goal, cells, extended[LOWER], LOWER, tails[0])
    high = _bootstrap_end(goal, cells, extended[HIGHER], HIGHER, 1 - tails[1])
    low, high = np.clip([low, high], objective.lowest, objective.highest).tolist()
    return min(low, value), max(high, value)


def _bootstrap_end(goal: Goal, cells: Cells, extended: Cells, side: int, level: float) -> float:
    """Return a quantile of the value on the cells that were `extended` by the extra row."""
    # The row that a class gained already makes up for its few rows.
    has_extra_row = extended.support > cells.support
    is_stratum = goal.objective.weighs_classes(goal.priors) & ~has_extra_row

    # A class of one row shows no spread, so it gains half as many rows on this side.
    n_rows = cells.effective_support
    lone = np.flatnonzero(is_stratum & (n_rows > 0) & (n_rows < 2 - 1e-9))
    extended = extended.with_rows(
        lone,
        bootstrap.furthest_actions(goal, cells, side)[lone],
        weights=cells.support[lone] / n_rows[lone],
        amounts=cells.sum_by_class(cells.sums[AMOUNT])[lone] / cells.support[lone],
        n_draws=n_rows[lone] / 2,
    )
    is_stratum[lone] = False
    if not goal.space.has_amounts:  # a large amount is drawn by itself, or its tail would be lost
        extended = extended.of_rule(0)

    batches = bootstrap.resample(extended, is_stratum)
    values = np.hstack([bootstrap.measure(goal, [goal.objective], extended, b) for b in batches])
    end = float(np.nanquantile(values, level))
    # A curved measure is biased once in the sample, and as much again in the draws.
    bias = 2 * (float(np.nanmean(values)) - bootstrap.value_of(goal, extended))
    if side * bias < 0 and not isinstance(goal.objective, Cost):
        return end - bias
    return end


def _proportion_interval(measure: Proportion, cells: Cells, tails: tuple[float, float]) -> Interval:
    """Return Clopper and Pearson's interval, in a form that also takes unequal weights."""
    hits = _total(cells, measure.successes)
    misses = _total(cells, measure.failures)
    if hits.weight + misses.weight == 0:
        return np.nan, np.nan
    return _least_share(hits, misses, tails[0]), 1 - _least_share(misses, hits, tails[1])


class _Total(NamedTuple):
    """The weight in some cells, its variance, and how heavy one more row in them could be."""

    weight: float
    variance: float
    extra_weight: float


def _total(cells: Cells, mask: Bools) -> _Total:
    """Add up the cells that a mask of shape (C, A) marks."""
    sums = cells.sums[:, mask[cells.classes, cells.actions[0]]].sum(axis=1)
    weights = cells.extra_weight
    extra_weight = weights[mask.any(axis=1)].max(initial=0) or weights.max()
    return _Total(sums[WEIGHT], sums[VARIANCE], extra_weight)


def _least_share(part: _Total, rest: _Total, tail: float) -> float:
    """Return a low quantile of part / (part + rest + an extra row), where each is a gamma."""
    from scipy.special import betaincinv

    if part.weight == 0:
        return 0.0
    rest_weight = rest.weight + rest.extra_weight
    rest_variance = rest.variance + rest.extra_weight**2
    scale = part.variance / part.weight
    rest_scale = rest_variance / rest_weight
    share = betaincinv(part.weight / scale, rest_weight / rest_scale, tail)
    return float(scale * share / (scale * share + rest_scale * (1 - share)))


def clopper_pearson(hits: float, total: float, tail: float) -> Interval:
    """Return the exact interval of a binomial proportion."""
    from scipy.special import betaincinv

    if total == 0:
        return np.nan, np.nan
    misses = total - hits
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0
    return float(low), float(high)


def rate_bounds(counts: Array, tail: float, end: int) -> Floats:
    """Return Clopper and Pearson's lower (0) or upper (1) end of each rate, over (class, …)."""
    from scipy.special import betaincinv

    bounds = np.full(counts.shape, np.nan)
    for class_counts, class_bounds in zip(counts, bounds, strict=True):
        total = float(class_counts.sum(axis=0).max(initial=0))
        if total == 0:
            continue
        distinct, places = np.unique(class_counts, return_inverse=True)  # far fewer than the points
        wins = (total - distinct).clip(min=0) if end else distinct.astype(np.float64)
        low = np.where(wins > 0, betaincinv(wins, total - wins + 1, tail), 0)
        class_bounds[...] = (1 - low if end else low)[places.reshape(class_counts.shape)]
    return bounds
