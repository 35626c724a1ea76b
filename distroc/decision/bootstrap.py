"""The Bayesian bootstrap behind a rule's intervals and comparisons.

The rows of one cell need not be drawn one by one. Their total weight is drawn from the gamma
distribution of its mean and variance, and so is their mean amount. For equal weights and no
amounts, that is exact.

A sample may lack a rare and costly error, which no resampling can show. So intervals and tests also
allow for one *extra row*, in the cell where it moves the result furthest. For a proportion, that
gives Clopper and Pearson's interval; with weights, it follows Fay and Feuer (1997).

All functions here take pooled cells.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distroc.decision.cells import AMOUNT, Cells
from distroc.goals.confusion import Population, table_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost, Objective
from distroc.kernels.arrays import Bools, Floats, Ints

N_DRAWS = 8000
N_BATCHES = 400
MAX_CELLS_TRIED = 400
_WORK = 2**25  # draws × cells
LOWER = -1
HIGHER = 1


class Batch(NamedTuple):
    """Versions of the cells, of shape (n_cells, n_versions), that share the classes' sizes."""

    weights: Floats
    amounts: Floats  # the weighted sums


def observed(cells: Cells) -> Batch:
    """Return the cells as they were counted."""
    return Batch(cells.weights[:, None], cells.sums[AMOUNT][:, None])


def resample(cells: Cells, is_stratum: Bools) -> Iterator[Batch]:
    """Draw the cells again. A measure takes the classes' sizes once for each batch.

    Within a class of n rows, the draws have (n - 1) / (n + 1) of the true variance. That matters in
    a class that counts with a fixed weight, however few its rows. So a class marked in `is_stratum`
    is drawn as if from n - 2 rows, which gives all of the variance.
    """
    random = np.random.default_rng(0)
    classes = cells.classes
    n_classes = len(is_stratum)
    batch_size = int(np.clip(_WORK // n_classes**2, N_BATCHES, N_DRAWS)) // N_BATCHES
    size = (len(classes), batch_size)

    # The sampler changes its method at a shape of 1, so rounding errors must not move a cell there.
    n_rows = cells.effective_rows.astype(np.float32).astype(np.float64)
    row_weights = cells.weights / n_rows
    shrinkage = np.maximum(1 - 2 / cells.effective_support[classes], 0.05)
    shapes = n_rows * np.where(is_stratum[classes], shrinkage, 1)
    mean_amounts = (cells.sums[AMOUNT] / cells.weights)[:, None]
    dispersion = cells.amount_dispersion.clip(min=1e-12)[:, None]

    for _ in range(N_BATCHES):
        weights = random.gamma(shapes[:, None], size=size) * row_weights[:, None] + 1e-300
        class_weights = _add_rows(classes, weights, n_classes)
        left_out = cells.sum_by_class(random.gamma(n_rows - shapes) * row_weights)
        support = class_weights[:, 0] + left_out
        weights = weights / class_weights[classes] * support[classes, None]
        amounts = weights * mean_amounts
        if mean_amounts.any():
            amounts *= random.gamma(1 / dispersion, dispersion, size)
        yield Batch(weights, amounts)


def measure(
    goal: Goal, measures: Sequence[Objective], cells: Cells, batch: Batch, rule: int = 0
) -> Floats:
    """Compute one rule's measures at the goal's priors, in the shape (n_measures, n_versions)."""
    actions = cells.actions[rule]
    support = cells.sum_by_class(batch.weights[:, 0])
    costs = [objective for objective in measures if isinstance(objective, Cost)]
    if len(costs) == len(measures):
        return np.array(
            [_mean_cost(cost, cells.classes, actions, support, batch) for cost in costs]
        )
    n_classes, n_actions = goal.space.is_hit.shape
    counts = _add_rows(cells.classes * n_actions + actions, batch.weights, n_classes * n_actions)
    confusions = goal.confusions(table_of(counts.reshape(n_classes, n_actions, -1)), support)
    return np.array([objective(confusions) for objective in measures])


def value_of(goal: Goal, cells: Cells) -> float:
    """Compute the goal's value on the cells as they were counted."""
    return float(measure(goal, [goal.objective], cells, observed(cells))[0, 0])


def _mean_cost(cost: Cost, classes: Ints, actions: Ints, support: Floats, batch: Batch) -> Floats:
    """Sum only over the cells that occur, which with many classes are few of all."""
    by_scenario = []
    for scenario in cost.scenarios:
        shares = Population.of(support, scenario.priors).row_share[classes, 0]
        total = np.einsum("i,ij->j", scenario.costs[classes, actions] * shares, batch.weights)
        if scenario.amount_costs is not None:
            per_amount = scenario.amount_costs[classes, actions] * shares
            total += np.einsum("i,ij->j", per_amount, batch.amounts)
        by_scenario.append(total)
    return np.asarray(np.max(by_scenario, axis=0))


def _add_rows(targets: Ints, values: Floats, n_targets: int) -> Floats:
    """Add each row of `values` to the row `targets[row]` of a new table."""
    width = values.shape[1]
    flat = targets[:, None] * width + np.arange(width)
    sums = np.bincount(flat.ravel(), values.ravel(), n_targets * width)
    return sums.astype(np.float64, copy=False).reshape(n_targets, width)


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
        weights, amounts = observed(extended)
        batch = Batch(weights * is_present, amounts * is_present)
        values[true, actions] = measure(goal, [goal.objective], extended, batch)[0]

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
