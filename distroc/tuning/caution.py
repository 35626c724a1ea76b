"""Points that meet their constraints with room to spare."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from distroc.decision.constraints import Constraint
from distroc.decision.goal import Goal
from distroc.kernels.arrays import Array, Floats
from distroc.tuning.budget import Budget
from distroc.tuning.tuner import Tuner

STEP_EFFORT = 0.002


def with_margin(constraint: Constraint, margin: float, sizes: Array) -> Constraint:
    """Its limit, moved by so many standard errors of a proportion over classes of these sizes."""
    named = constraint.measure.classes
    size = max(sizes[named[0]] if named else sizes[sizes > 0].min(), 1)
    if constraint.limit < 0:
        return constraint
    # On this scale a proportion's standard error does not depend on its value.
    turn = margin / (2 * math.sqrt(size)) * (1 if constraint.is_floor else -1)
    angle = np.clip(math.asin(math.sqrt(constraint.limit)) + turn, 0, math.pi / 2)
    operator = constraint.operator[0] + "="
    return replace(constraint, operator=operator, limit=math.sin(angle) ** 2)


def ladder(
    tuner: Tuner, goal: Goal, moved: Iterable[int], sizes: Array, margins: Floats, budget: Budget
) -> list[Floats]:
    """The best point at each of some rising margins, as far as there is one."""
    points: list[Floats] = []
    last, moved = None, set(moved)
    for margin in margins:
        constraints = tuple(
            with_margin(own, margin, sizes) if at in moved else own
            for at, own in enumerate(goal.constraints)
        )
        if constraints == last:
            continue
        strict, last = replace(goal, constraints=constraints), constraints
        before, (miss, _) = tuner.search.best(strict)
        if miss or not points or not np.array_equal(before, points[-1]):
            tuner.improve(strict, budget.share(STEP_EFFORT))
        best, (miss, _) = tuner.search.best(strict)
        if miss:
            break
        points.append(best)
    return [tuner.search.centred(point) for point in _distinct(points)]


def _distinct(points: list[Floats]) -> list[Floats]:
    return list({point.tobytes(): point for point in points}.values())
