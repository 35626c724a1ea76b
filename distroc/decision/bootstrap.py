"""The Bayesian bootstrap behind a rule's intervals and comparisons.

The rows of one cell need not be drawn one by one. Their total weight is drawn from the gamma
distribution of its mean and variance, and so is their mean amount. For equal weights and no
amounts, that is exact.

A sample may lack a rare and costly error, which no resampling can show. So intervals and tests also
allow for one *extra row*, in the cell where it moves the result furthest. For a proportion, that
gives Clopper and Pearson's interval; with weights, it follows Fay and Feuer (1997).

All functions here take pooled cells.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distroc.decision.cells import AMOUNT, WEIGHT, Cells
from distroc.goals.confusion import Population, ratio, table_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost, Objective
from distroc.kernels.arrays import Bools, Floats, Ints

N_DRAWS = 8000
N_BATCHES = 400  # each has its own sizes of the classes
MAX_CELLS_TRIED = 400
_WORK = 2**25  # draws × cells
_AT_ONCE = 2**18  # draws × cells that are in memory together
LOWER = -1
HIGHER = 1


class Batches(NamedTuple):
    """Versions of the cells, of shape (n_cells, n_batches, batch_size).

    The versions in one batch share the classes' sizes.
    """

    weights: Floats
    amounts: Floats | None  # the weighted sums, unless all are 0


def observed(cells: Cells) -> Batches:
    """Return the cells as they were counted."""
    return Batches(cells.weights[:, None, None], cells.sums[AMOUNT][:, None, None])


def resample(cells: Cells, is_stratum: Bools) -> Iterator[Batches]:
    """Draw the cells again. A measure takes the classes' sizes once for each batch.

    Within a class of n rows, the draws have (n - 1) / (n + 1) of the true variance. That matters in
    a class that counts with a fixed weight, however few its rows. So a class marked in `is_stratum`
    is drawn as if from n - 2 rows, which gives all of the variance.
    """
    random = np.random.default_rng(0)
    classes = cells.classes
    n_classes = len(is_stratum)
    batch_size = int(np.clip(_WORK // n_classes**2, N_BATCHES, N_DRAWS)) // N_BATCHES

    # The sampler changes its method at a shape of 1, so rounding errors must not move a cell there.
    n_rows = cells.effective_rows.astype(np.float32).astype(np.float64)
    row_weights = cells.weights / n_rows
    shrinkage = np.maximum(1 - 2 / cells.effective_support[classes], 0.05)
    shapes = n_rows * np.where(is_stratum[classes], shrinkage, 1)
    mean_amounts = cells.sums[AMOUNT] / cells.weights
    dispersion = cells.amount_dispersion.clip(min=1e-12)

    # A batch draws its weights, the rows that its strata leave out, and its mean amounts.
    parts = [shapes.repeat(batch_size), n_rows - shapes]
    if mean_amounts.any():
        parts.append((1 / dispersion).repeat(batch_size))
    gamma_shapes = np.concatenate(parts)
    ends = np.cumsum([len(part) for part in parts])
    at_once = max(_AT_ONCE // (max(len(classes), n_classes**2) * batch_size), 1)

    for first in range(0, N_BATCHES, at_once):
        n_batches = min(at_once, N_BATCHES - first)
        draws = random.standard_gamma(gamma_shapes, (n_batches, len(gamma_shapes)))
        of_weights, left_out, of_amounts = (
            part.reshape(n_batches, len(classes), -1).swapaxes(0, 1)
            for part in np.split(draws, ends[:2], axis=1)
        )
        weights = np.multiply(of_weights, row_weights[:, None, None], order="C")
        weights += 1e-300
        class_weights = _add_rows(classes, weights, n_classes)
        support = _add_rows(classes, left_out * row_weights[:, None, None], n_classes)
        support += class_weights[..., :1]
        weights /= class_weights[classes]
        weights *= support[classes]
        amounts = None
        if mean_amounts.any():
            amounts = weights * of_amounts * (mean_amounts * dispersion)[:, None, None]
        yield Batches(weights, amounts)


def measure(
    goal: Goal, measures: Sequence[Objective], cells: Cells, batches: Batches, rule: int = 0
) -> Floats:
    """Compute one rule's measures at the goal's priors, in the shape (n_measures, n_versions)."""
    actions = cells.actions[rule]
    n_classes, n_actions = goal.space.is_hit.shape
    supports = _add_rows(cells.classes, batches.weights[..., 0], n_classes).T
    costs = [objective for objective in measures if isinstance(objective, Cost)]
    if len(costs) == len(measures):
        return np.array(
            [_mean_cost(cost, cells.classes, actions, supports, batches) for cost in costs]
        )
    counts = _add_rows(cells.classes * n_actions + actions, batches.weights, n_classes * n_actions)
    if goal.priors is None and all(objective.takes_own_supports for objective in measures):
        # No measure depends on the number of rows, so all versions are scaled to the first's.
        totals = supports.sum(axis=1, keepdims=True)
        tables = table_of((counts * ratio(totals[0], totals)).reshape(n_classes, n_actions, -1))
        own_supports = (supports * ratio(totals[0], totals)).T.repeat(counts.shape[-1], axis=1)
        confusions = replace(goal.confusions(tables, supports[0]), own_supports=own_supports)
        return np.array([objective(confusions) for objective in measures])

    values = []
    for batch, support in zip(counts.swapaxes(0, 1), supports, strict=True):
        confusions = goal.confusions(table_of(batch.reshape(n_classes, n_actions, -1)), support)
        values.append([objective(confusions) for objective in measures])
    return np.concatenate(values, axis=1)


def value_of(goal: Goal, cells: Cells) -> float:
    """Compute the goal's value on the cells as they were counted."""
    return float(measure(goal, [goal.objective], cells, observed(cells))[0, 0])


def _mean_cost(
    cost: Cost, classes: Ints, actions: Ints, supports: Floats, batches: Batches
) -> Floats:
    """Sum only over the cells that occur, which with many classes are few of all."""
    by_scenario = []
    for scenario in cost.scenarios:
        shares = _row_shares(supports, scenario.priors)[:, classes]
        total = np.einsum("bi,ibv->bv", scenario.costs[classes, actions] * shares, batches.weights)
        if scenario.amount_costs is not None and batches.amounts is not None:
            per_amount = scenario.amount_costs[classes, actions] * shares
            total += np.einsum("bi,ibv->bv", per_amount, batches.amounts)
        by_scenario.append(total.ravel())
    return np.asarray(np.max(by_scenario, axis=0))


def _row_shares(supports: Floats, priors: Floats | None) -> Floats:
    """Return a row's share of the whole, for classes' sizes of shape (n_batches, C)."""
    if priors is None:
        return np.asarray(np.ones_like(supports) / supports.sum(axis=1, keepdims=True))
    return np.array([Population.of(support, priors).row_share[:, 0] for support in supports])


def _add_rows(targets: Ints, values: Floats, n_targets: int) -> Floats:
    """Add each `values[row]` to the row `targets[row]` of a new table."""
    shape = values.shape[1:]
    width = math.prod(shape)
    flat = targets[:, None] * width + np.arange(width)
    sums = np.bincount(flat.ravel(), values.ravel(), n_targets * width)
    return sums.astype(np.float64, copy=False).reshape(n_targets, *shape)


def with_extra_rows(goal: Goal, cells: Cells) -> dict[int, Cells]:
    """Add to one rule's cells the row that makes the value `LOWER`, and the one for `HIGHER`."""

    def with_rows(classes: Ints, actions: Ints) -> Cells:
        weights = cells.extra_weight[classes]
        return cells.with_rows(classes, actions, weights, cells.extra_amount[classes], 1)

    candidates = _candidate_cells(goal, cells)
    values = np.full(candidates.shape, np.nan)
    for true in np.flatnonzero(candidates.any(axis=1)):
        actions = np.flatnonzero(candidates[true])
        extended = with_rows(np.full(len(actions), true), actions)
        # Each version has all counted cells, and one of the new ones.
        is_present = np.vstack([np.ones((len(cells.classes), len(actions))), np.eye(len(actions))])
        weights, amounts = extended.sums[[WEIGHT, AMOUNT], :, None, None] * is_present[:, None]
        versions = Batches(weights, amounts)
        values[true, actions] = measure(goal, [goal.objective], extended, versions)[0]

    results = {LOWER: cells, HIGHER: cells}
    changes = (values - value_of(goal, cells)).astype(np.float32)  # so that ties stay ties
    if not np.isnan(changes).all():
        results[LOWER] = with_rows(*np.unravel_index([np.nanargmin(changes)], changes.shape))
        results[HIGHER] = with_rows(*np.unravel_index([np.nanargmax(changes)], changes.shape))
    if goal.objective.needs_hits:  # one row cannot lift it from 0 if two classes have no hit
        present = np.flatnonzero(cells.support)
        results[HIGHER] = with_rows(present, goal.space.own_actions[present])
    return results


def _candidate_cells(goal: Goal, cells: Cells) -> Bools:
    """Mark the (class, action) pairs at which to try the extra row: all, or else the likeliest."""
    n_classes, n_actions = goal.space.is_hit.shape
    is_present = cells.support > 0
    # A class may be absent by chance, above all from a segment. Only fixed weights leave it out.
    may_occur = is_present if goal.objective.weighs_classes(goal.priors) else cells.extra_weight > 0
    candidates = np.outer(may_occur, np.ones(n_actions, bool))
    if candidates.size <= MAX_CELLS_TRIED or not is_present.any():
        return candidates

    present = np.flatnonzero(is_present)
    rarest = present[(cells.support[present] / cells.extra_weight[present]).argmin()]
    named = [rarest, rarest - 1, *getattr(goal.objective, "places", ())]
    is_likely = np.zeros_like(candidates)
    is_likely[np.ix_(np.mod(named, n_classes), np.mod(named, n_actions))] = True
    if not goal.space.is_square:
        is_likely[np.mod(named, n_classes), -1] = True
    for scenario, costs in zip(goal.scenarios, _extra_row_costs(goal, cells), strict=True):
        row_weights = Population.of(cells.support, scenario.priors).row_weight * cells.extra_weight
        stakes = np.where(candidates, costs * row_weights[:, None], np.nan)
        is_likely.flat[[np.nanargmin(stakes), np.nanargmax(stakes)]] = True
    return candidates & is_likely


def _extra_row_costs(goal: Goal, cells: Cells) -> Iterator[Floats]:
    """Yield for each scenario what the extra row would cost, over (class, action)."""
    for scenario in goal.scenarios:
        if scenario.amount_costs is None:
            yield scenario.costs
        else:
            yield scenario.costs + cells.extra_amount[:, None] * scenario.amount_costs


def furthest_actions(goal: Goal, cells: Cells, side: int) -> Ints:
    """Return for each true class an action that makes the value `LOWER` or `HIGHER`."""
    if goal.scenarios:
        return np.asarray((side * next(_extra_row_costs(goal, cells))).argmax(axis=1))
    hits = np.maximum(goal.space.own_actions, 0)
    return hits if side == HIGHER else (hits - 1) % len(goal.space.actions)


def extra_row_effects(goal: Goal, cells: Cells) -> Floats:
    """Return how far one more row could lower one rule's value, and how far it could raise it."""
    value = value_of(goal, cells)
    needed = goal.objective.class_needed
    if goal.objective.is_within_class and needed is not None:
        # This is quicker, and there may be a recall for each of 1,000 classes.
        weight = cells.extra_weight[needed]
        return np.asarray(np.array([value, 1 - value]) * weight / (cells.support[needed] + weight))
    extended = with_extra_rows(goal, cells)
    effects = [value - value_of(goal, extended[LOWER]), value_of(goal, extended[HIGHER]) - value]
    return np.asarray(np.maximum(effects, 0))
