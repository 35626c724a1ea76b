"""How much less rows tell when they come in groups.

A measure's *design effect* is its variance over groups, divided by that over independent rows.
Counts that are divided by it give valid intervals and tests (Korn and Graubard 1998).
"""

from collections.abc import Sequence

import numpy as np

from distroc.data.groups import spread_over_groups
from distroc.data.rows import Rows
from distroc.errors import Arg, InputError, LimitError
from distroc.estimate import normal_quantile, student_quantile
from distroc.goals.confusion import support_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import Objective
from distroc.goals.segments import members_of
from distroc.kernels.arrays import Floats, Ints

MAX_CELLS = 2**14  # segments × classes × actions
_NUDGE = 1e-6  # of a class's rows


class Dependence:
    def __init__(self, goal: Goal, rows: Rows, groups: Ints, *decisions: Ints) -> None:
        """Of one rule's measures; or with two rules' decisions, of their difference."""
        if (n_cells := np.prod(goal.space.layered_shape[1:])) > MAX_CELLS:
            raise LimitError(
                Arg("groups"),
                f" is limited to {MAX_CELLS:,} segments × classes × actions, not {n_cells:,}.",
            )
        if np.count_nonzero(np.bincount(groups, rows.frequencies)) < 2:
            raise InputError(Arg("groups"), " has one group, which shows nothing of their spread.")
        self._goal, self._rows, self._groups, self._decisions = goal, rows, groups, decisions

    def design_effects(self, measures: Sequence[Objective], confidence: float) -> list[float]:
        """A worst of several values, or a gap between them, gets their greatest."""
        rows, n_classes = self._rows, len(self._goal.labels)
        support = np.bincount(rows.codes, rows.weights, n_classes)
        parts = [members_of(own) or own.parts(support) for own in measures]
        flat = [part for own in parts for part in own]
        slopes = [self._slopes(flat, own) for own in self._decisions]
        cells = [rows.cells(self._goal.space, own) for own in self._decisions]
        effects = []
        for at, part in enumerate(flat):
            own, *other = (
                slope[0, at, cell] + slope[1, at, cell] * rows.columns.get("amount", 0)
                for slope, cell in zip(slopes, cells, strict=True)
            )
            effects.append(self._effect(own - sum(other), part, confidence))
        found = iter(effects)
        return [max(next(found) for _ in own) for own in parts]

    def _slopes(self, measures: Sequence[Objective], decisions: Ints) -> Floats:
        """What a row, and a unit of its amount, adds to a measure: over (which, measure, cell)."""
        goal, space = self._goal, self._goal.space
        table = self._rows.tally(space, decisions).reshape(space.layered_shape).astype(np.float64)
        slopes = np.zeros((2, len(measures), *table.shape[1:]))
        values = np.array([own(goal.confusion(table.reshape(space.shape))) for own in measures])
        for layer in range(1 + space.has_amounts):
            # The tables of one batch must have the same rows in each class.
            for segment, true in np.argwhere(table[layer].any(axis=2)):
                taken = np.flatnonzero(table[layer, segment, true])
                step = _NUDGE * table[layer, segment, true].sum()
                nudged = table[..., None].repeat(len(taken), axis=-1)
                nudged[layer, segment, true, taken, np.arange(len(taken))] += step
                nudged = nudged.reshape(*space.shape, -1)
                at = goal.confusions(nudged, support_of(nudged[..., 0]))
                changes = np.nan_to_num([own(at) for own in measures] - values)
                changes[np.abs(changes) < 1e-14 * np.abs(np.nan_to_num(values))] = 0  # rounding
                slopes[layer, :, segment, true][:, taken] = changes / step
        return slopes.reshape(2, len(measures), -1)

    def _effect(self, influences: Floats, measure: Objective, confidence: float) -> float:
        weights = self._rows.frequencies
        variance, _ = spread_over_groups(influences * weights, self._groups)
        if not variance > 0:  # no errors show how alike a group's rows are, so take them as one
            own = measure.pooled.class_needed if measure.pooled.is_within_class else None
            sizes = np.bincount(self._groups, weights * (own is None or self._rows.codes == own))
            return max(float(sizes @ sizes / (sizes.sum() or 1)), 1.0)
        n_groups = len(np.unique(self._groups[influences * weights != 0]))
        widening = student_quantile(confidence, n_groups - 1) / normal_quantile(confidence)
        return max(variance / float(influences**2 @ weights), 1.0) * widening**2
