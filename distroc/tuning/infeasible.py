"""Says which limit could be met, where a goal's constraints cannot."""

import math
from dataclasses import replace

import numpy as np

from distroc.errors import Arg, InfeasibleError
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.tuning.budget import Budget
from distroc.tuning.families import Family

_MAX_RELAXED = 3  # constraints, since each takes several searches
_EFFORT = 0.002


def infeasible(tuner: Family, nearest: Array, is_proven: bool, budget: Budget) -> InfeasibleError:
    """Return the error for a goal that no rule met. `nearest` is the table that missed least."""
    goal = tuner.recipe.goal
    if is_proven:
        verdict = "the constraints are proven infeasible: no weights meet them on these rows."
    else:
        verdict = "no point was found that meets the constraints, though one may exist."
    lines = [f"{verdict} The nearest miss has", *goal.describe_constraints(nearest)]

    confusions = goal.confusion(nearest)
    worst_first = sorted(goal.constraints, key=lambda c: -c.miss(c.measure(confusions))[0])
    candidates = list({c.written: c for c in worst_first}.values())[:_MAX_RELAXED]
    relaxed = [_within_reach(tuner, goal, c, budget.share(_EFFORT, 1)) for c in candidates]
    remedies = " or ".join(f"'{constraint.written}'" for constraint in relaxed if constraint)
    has_several = len(candidates) > 1
    if remedies:
        opening = "With the other constraints as they are, " if has_several else ""
        return InfeasibleError("\n".join([*lines, f"{opening}{remedies} would do."]))
    lines.append("Relax several constraints" if has_several else "Relax the constraint")
    if tuner.is_provable and not is_proven:
        return InfeasibleError("\n".join(lines), ", or raise ", Arg("effort"), ".")
    return InfeasibleError("\n".join(lines), ".")


def _within_reach(
    tuner: Family, goal: Goal, missed: Constraint, budget: Budget
) -> Constraint | None:
    """Find by bisection the nearest round limit at which one constraint can be met."""
    direction = -1 if missed.is_floor else 1
    loosest = missed.measure.lowest if missed.is_floor else missed.measure.highest
    if not np.isfinite(loosest):
        loosest = missed.limit + direction * 1000 * (abs(missed.limit) or 1)
    # A round limit has two digits of its distance from 0 or from 1, whichever is nearer.
    distance = min(abs(missed.limit), abs(1 - missed.limit)) or 1
    n_digits = 1 - math.floor(math.log10(distance) + 1e-9)
    if abs(loosest) <= 2:
        n_digits = max(n_digits, 2)

    def limit_after(n_steps: int) -> float:
        limit = round(missed.limit + direction * n_steps * 10.0**-n_digits, n_digits)
        return (max(limit, loosest) if missed.is_floor else min(limit, loosest)) + 0.0

    def can_be_met(limit: float) -> bool:
        constraints = tuple(
            replace(constraint, limit=limit) if constraint.written == missed.written else constraint
            for constraint in goal.constraints
        )
        _, rank = tuner.tune(replace(goal, constraints=constraints), budget)
        return not rank.miss

    too_few = 0
    enough = math.ceil(abs(loosest - missed.limit) * 10.0**n_digits)
    if not enough or budget.is_late or not can_be_met(limit_after(enough)):
        return None
    while enough - too_few > 1 and not budget.is_late:
        middle = (too_few + enough) // 2
        if can_be_met(limit_after(middle)):
            enough = middle
        else:
            too_few = middle
    limit = limit_after(enough)
    return None if limit == loosest else replace(missed, limit=limit)
