"""Which candidate thresholds keep their label's floors: on these rows, or with a guarantee."""

import math

import numpy as np
from scipy.stats import binom

from distroc.errors import Arg, InfeasibleError, listing
from distroc.kernels.arrays import Bools, Floats, Ints
from distroc.multilabel.candidates import Candidates
from distroc.multilabel.counts import Counts
from distroc.multilabel.goal import Floor, LabelGoal

_START_GROWTH = 3  # of the number of predicted rows, from one start of the tests to the next


def find_feasible(candidates: Candidates, goal: LabelGoal) -> Bools:
    """Tell which candidates may be chosen, with shape (labels, candidates), or refuse the goal."""
    level = None
    if goal.confidence is not None:
        level = (1 - goal.confidence) / sum(map(len, goal.floors))  # Bonferroni's correction
    is_feasible = np.ones(candidates.thresholds.shape, dtype=bool)
    for at, floors in enumerate(goal.floors):
        counts = candidates.of_label(at)
        for floor in floors:
            is_feasible[at] &= floor.holds(counts) if level is None else _test(floor, counts, level)

    stuck = np.flatnonzero(~is_feasible.any(axis=1))
    if not is_feasible[:, 1:].any():
        stuck = np.arange(len(goal.labels))  # a rule that switches every label off is no answer
    if len(stuck):
        raise _infeasible(candidates, goal, stuck, level)
    return is_feasible


def _test(floor: Floor, counts: Counts, level: float) -> Bools:
    """Tell which candidates pass. The chance that any of them breaks the floor is `level`."""
    successes, trials = counts.fraction(floor.measure)
    pvalues = binom.sf(successes - 1, trials, floor.limit)
    if floor.measure == "precision":
        passes = _test_in_sequence(pvalues, trials, _rows_needed(floor, level), level)
    else:
        passes = pvalues <= level  # these move one way with the threshold, so one test serves all
    if floor.measure != "recall":
        passes[0] = True  # a label that is switched off raises no false alarm
    return np.asarray(passes)


def _rows_needed(floor: Floor, level: float) -> int:
    """Return the fewest trials that can pass the binomial test, if all succeed."""
    return math.ceil(math.log(level) / math.log(floor.limit))


def _test_in_sequence(pvalues: Floats, predicted: Ints, fewest: int, level: float) -> Bools:
    """Run fixed-sequence tests from several starts, which share the level (Wiens's fallback).

    A single start among the top few rows would end at the first unlucky one. A sequence that
    reaches the next start hands its level on.
    """
    sizes = [2 * fewest]  # which leaves room for the smaller level of each start
    while sizes[-1] * _START_GROWTH < predicted[-1]:
        sizes.append(sizes[-1] * _START_GROWTH)
    starts = np.unique(predicted.searchsorted(sizes).clip(max=len(predicted) - 1))
    passes = np.zeros(len(pvalues), dtype=bool)
    available = 0.0
    for start, stop in zip(starts, [*starts[1:], len(pvalues)], strict=True):
        available += level / len(starts)
        passes[start:stop] = np.logical_and.accumulate(pvalues[start:stop] <= available)
        if not passes[stop - 1]:
            available = 0.0
    return passes


def _infeasible(
    candidates: Candidates, goal: LabelGoal, stuck: Ints, level: float | None
) -> InfeasibleError:
    """Name the labels that have no threshold, and show the nearest miss of the first."""
    floors = goal.floors[stuck[0]]
    counts = candidates.of_label(stuck[0])
    values = np.nan_to_num([counts.measure(floor.measure)[1:] for floor in floors])
    limits = np.array([[floor.limit] for floor in floors])
    nearest = values[:, (values - limits).min(axis=0).argmax()]
    reached = " and ".join(
        f"{floor.measure} {value:.4g} (floor {floor.limit:g})"
        for floor, value in zip(floors, nearest, strict=True)
    )
    problem = (
        f"no threshold {'meets' if level is None else 'guarantees'} the constraints of "
        f"{listing([goal.labels[at] for at in stuck])}. The label {goal.labels[stuck[0]]!r} has "
        f"{counts.positives.item():,} positive rows, and its nearest threshold has {reached}. "
    )
    remedy = "Lower the floors, or put them on single labels, like 'recall[label] >= 0.9'"
    if level is None:
        return InfeasibleError(problem, remedy, ".")
    needed = max(_rows_needed(floor, level) for floor in floors)
    return InfeasibleError(
        problem,
        f"The test needs {needed:,} rows or more, even if none is wrong. ",
        remedy,
        ", or give more rows, or lower ",
        Arg("confidence"),
        ".",
    )
