"""The exact line search for any goal: first the least miss of the constraints, then the loss."""

import numpy as np

from distroc.decision.constraints import TOLERANCE
from distroc.decision.goal import Goal
from distroc.kernels.arrays import Array, Bools, Floats
from distroc.kernels.descent import line_events
from distroc.tuning.problem import Problem

Standing = tuple[float, float]  # the miss and the loss


def best_of(goal: Goal, counts: Array, support: Array) -> tuple[int, Standing]:
    """The first of the best points."""
    at = goal.confusions(counts, support)
    misses, losses = goal.misses(at), goal.losses(at)
    nearest = misses <= misses.min() * (1 + TOLERANCE)
    least = losses[nearest].min()
    best = int((nearest & (losses <= least + TOLERANCE * min(abs(least), 1e300))).argmax())
    return best, (float(misses[best]), float(losses[best]))


def beats(one: Standing, other: Standing) -> bool:
    if abs(one[0] - other[0]) > TOLERANCE * other[0]:
        return one[0] < other[0]
    return one[1] + TOLERANCE * min(abs(one[1]), 1e300) < other[1]


def search_line(
    problem: Problem, goal: Goal, offsets: Floats, group: Bools, most_gaps: int
) -> tuple[Floats, Standing, int]:
    """The best point when a group of classes moves, and the number of gaps that were judged.

    Where there are more gaps than `most_gaps`, those nearby and an even spread of the others are.
    """
    ties, below, above = line_events(problem.logs, offsets, group)
    edges = np.sort(ties[np.isfinite(ties)])
    ends = (edges[0], edges[-1]) if len(edges) else (0, 0)
    edges = np.concatenate([[ends[0] - 2 * problem.scale], edges, [ends[1] + 2 * problem.scale]])
    shifts = (edges[:-1] / 2 + edges[1:] / 2)[np.diff(edges) > problem.tolerance]
    if len(shifts) > most_gaps:
        nearby = shifts.searchsorted(0) + np.arange(-(most_gaps // 4), most_gaps // 4)
        spread = np.linspace(0, len(shifts) - 1, most_gaps // 2).astype(int)
        shifts = shifts[np.union1d(nearby.clip(0, len(shifts) - 1), spread)]

    # Each cell sums only the rows that are in it, since a difference of sums would not be exact.
    n_classes, width = len(offsets), len(shifts) + 1
    passed = shifts.searchsorted(ties)
    risen, waiting = (
        np.bincount(
            (problem.codes * n_classes + pred) * width + passed,
            problem.weights,
            n_classes**2 * width,
        ).reshape(n_classes, n_classes, width)
        for pred in (above, below)
    )
    counts = risen[..., :-1].cumsum(axis=2) + waiting[..., :0:-1].cumsum(axis=2)[..., ::-1]
    best, standing = best_of(goal, counts, problem.support)
    return offsets + shifts[best] * group, standing, len(shifts)
