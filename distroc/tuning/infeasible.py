"""Says which limit could be met, where a goal's constraints cannot."""

import math
from dataclasses import replace

import numpy as np

from distroc.errors import Arg, InfeasibleError
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.tuning.families import Family
from distroc.tuning.search.problem import Budget

_MOST_TRIED = 3  # constraints, since each takes several searches
_EFFORT = 0.002


def infeasible(
    tuner: Family, goal: Goal, nearest: Array, proven: bool, budget: Budget
) -> InfeasibleError:
    """`nearest` is the table that misses by the least."""
    verdict = (
        "the constraints are proven infeasible: no weights meet them on these rows."
        if proven
        else "no point was found that meets the constraints, though one may exist."
    )
    lines = [f"{verdict} The nearest miss has", *goal.describe_constraints(nearest)]
    at = goal.confusion(nearest)
    worst = sorted(goal.constraints, key=lambda own: -own.miss(own.measure(at))[0])
    tried = list({own.written: own for own in worst}.values())[:_MOST_TRIED]
    within = (_within_reach(tuner, goal, own, budget.share(_EFFORT, 1)) for own in tried)
    if found := [f"'{own.written}'" for own in within if own]:
        others = "With the other constraints as they are, " * bool(tried[1:])
        return InfeasibleError("\n".join([*lines, f"{others}{' or '.join(found)} would do."]))
    some = "several constraints" if tried[1:] else "the constraint"
    more = [", or raise ", Arg("effort")] * (tuner.is_provable and not proven)
    return InfeasibleError("\n".join([*lines, f"Relax {some}"]), *more, ".")


def _within_reach(
    tuner: Family, goal: Goal, missed: Constraint, budget: Budget
) -> Constraint | None:
    """The constraint with the nearest round limit that can be met, by bisection."""
    measure, side = missed.measure, -1 if missed.is_floor else 1
    loosest = measure.lowest if missed.is_floor else measure.highest
    if not np.isfinite(loosest):
        loosest = missed.limit + side * 1000 * (abs(missed.limit) or 1)
    # Two digits of the limit's distance from the nearer end of its range.
    distance = min(abs(missed.limit), abs(1 - missed.limit)) or 1
    digits = max(1 - math.floor(math.log10(distance) + 1e-9), 2 if abs(loosest) <= 2 else -99)

    def relaxed(n_steps: int) -> Constraint:
        limit = round(missed.limit + side * n_steps * 10.0**-digits, digits)
        return replace(missed, limit=side * min(side * limit, side * loosest) + 0.0)

    def would_do(n_steps: int) -> bool:
        limit = relaxed(n_steps).limit
        constraints = tuple(
            replace(own, limit=limit) if own.written == missed.written else own
            for own in goal.constraints
        )
        other = replace(goal, constraints=constraints)
        fresh = type(tuner)(tuner.setup, tuner.winner(other)[0])  # as the user's next call would be
        fresh.improve(other, budget)
        return not fresh.winner(other)[1].miss

    low, high = 0, math.ceil(abs(loosest - missed.limit) * 10.0**digits)
    if not high or budget.is_late or not would_do(high):
        return None
    while high - low > 1 and not budget.is_late:
        middle = (low + high) // 2
        low, high = (low, middle) if would_do(middle) else (middle, high)
    return None if relaxed(high).limit == loosest else relaxed(high)
