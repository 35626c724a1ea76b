"""Turns any smooth measure of a confusion matrix into costs, by its gradient.

The best rule for a smooth measure is a Bayes rule whose costs are the measure's gradient at the
best confusion matrix. The Frank-Wolfe algorithm finds that matrix: take the gradient at the current
table, decide by it, and move the table towards the result (Narasimhan et al. 2015, "Consistent
multiclass algorithms for complex performance measures").

Costs have the shape (P, S, C, A). P is 2 if they grow with a row's amount, and else 1. S is the
number of segments if the rule sees them, and else 1. C counts the classes, and A the actions.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.goals.confusion import Confusions
from distroc.goals.goal import Goal
from distroc.goals.objectives import Objective, UserFunction
from distroc.goals.segments import InSegment
from distroc.kernels.arrays import Array, Floats

MAX_FUNCTION_CELLS = 2**11  # classes × actions, since a function is differenced cell by cell
_TIE_BREAK = 1e-9  # of a typical cost
_UNIFORM_SHARE = 0.01


def can_linearise(goal: Goal) -> bool:
    """Tell whether the gradient of the goal's objective is cheap enough to compute."""
    is_function = isinstance(goal.objective, UserFunction)
    return not is_function or goal.space.is_hit.size <= MAX_FUNCTION_CELLS


def interior(table: Floats) -> Floats:
    """Spread a few of each class's rows over all actions, so that no measure is 0/0."""
    uniform = table.mean(axis=-2, keepdims=True)
    return np.asarray((1 - _UNIFORM_SHARE) * table + _UNIFORM_SHARE * uniform)


def frank_wolfe_step(mean_table: Floats, table: Floats, n_steps_done: int) -> Floats:
    """Move the table at which gradients are taken towards the latest rule's."""
    return np.asarray(mean_table + 2 / (n_steps_done + 3) * (table - mean_table))


def linearised(
    measures: Sequence[Objective], weights: Floats, confusions: Confusions, use_segment: bool
) -> Floats:
    """Return what each row adds to a weighted sum of measures, as costs of shape (P, S, C, A).

    A rule that does not see the segment can move a segment's measure only by moving that of all
    rows, so it gets the gradient of the pooled measure.
    """
    space = confusions.space
    n_segments = len(space.segments) if use_segment else 1
    costs = np.zeros((1 + space.has_amounts, n_segments, *space.is_hit.shape))
    for index in np.flatnonzero(weights).tolist():
        measure = measures[index]
        if use_segment and isinstance(measure, InSegment):
            gradient = measure.gradient(confusions)
            costs[: len(gradient), measure.segment] += weights[index] * gradient
        else:
            gradient = measure.pooled.gradient(confusions)
            costs[: len(gradient)] += weights[index] * gradient[:, None]
    return costs * confusions.population.total


def linearised_loss(goal: Goal, part_weights: Floats, confusions: Confusions) -> Floats:
    """Return the costs of the goal's objective, of shape (P, 1, C, A).

    An objective that is the worst of several parts becomes their mean under `part_weights`.
    """
    support = confusions.population.support
    if len(goal.scenarios) == 1:
        # These are the user's own numbers, which the gradient would give only up to rounding.
        costs = np.array(goal.bayes_costs(support)).reshape(-1, 1, *goal.space.is_hit.shape)
    else:
        parts = goal.objective.parts(support)
        costs = linearised(parts, goal.objective.sign * part_weights, confusions, use_segment=False)
    include_absent_classes(costs[0, 0], goal, support)
    return costs


def typical_cost(costs: Floats) -> float:
    """Return the median cost of a worse action, which one prohibitive cost does not move."""
    regrets = costs - costs.min(axis=-1, keepdims=True)
    regrets = regrets[regrets > 0]
    return float(np.median(regrets)) if regrets.size else 1.0


def include_absent_classes(costs: Floats, goal: Goal, support: Array) -> None:
    """Give the classes that an average leaves out the costs of a typical class, in place.

    Otherwise the rule would never predict them, or would use them to hide its doubtful rows.
    """
    absent = np.flatnonzero(support == 0)
    if not absent.size or not goal.objective.averages or goal.priors is not None:
        return
    stake = typical_cost(costs)
    costs[:, goal.space.own_actions[absent]] = costs.max(axis=1, keepdims=True)
    costs[absent] = -stake * goal.space.is_hit[absent]


def tie_break(loss: Floats, space: DecisionSpace) -> Floats:
    """Return tiny costs that favour the likeliest class among actions of equal loss."""
    columns = [column.tobytes() for column in np.moveaxis(loss + 0.0, -1, 0)]
    n_equal = Counter(columns)
    is_tied = np.array([n_equal[column] > 1 for column in columns])
    costs = np.zeros_like(loss)
    if is_tied.any():
        costs[0] = -_TIE_BREAK * typical_cost(loss) * (space.is_hit & is_tied)
    return costs
