"""How much less rows tell when they come in groups.

A measure's *design effect* is its variance over groups, divided by that over independent rows.
Intervals and tests hold if they take that many times fewer draws (Korn and Graubard 1998).
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from distroc.data.groups import spread_over_groups
from distroc.data.rows import Rows
from distroc.errors import Arg, InputError, LimitError
from distroc.estimate import normal_quantile, student_quantile
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import InSegment, members_of
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_GROUPED_CELLS

_STEP = 1e-6  # of a finite difference, as a share of a class's rows


class Dependence:
    """Find the design effects of one rule's measures, or of the differences between two rules'."""

    def __init__(
        self,
        goal: Goal,
        rows: Rows,
        groups: Ints,
        decisions: list[Ints],
        has_sampling_weights: bool,
    ) -> None:
        n_cells = np.prod(goal.space.shape[1:])
        if n_cells > MAX_GROUPED_CELLS:
            raise LimitError(
                Arg("groups"),
                f" is limited to {MAX_GROUPED_CELLS:,} segments × classes × actions, "
                f"not {n_cells:,}.",
            )
        if np.count_nonzero(np.bincount(groups, rows.frequencies)) < 2:
            raise InputError(Arg("groups"), " has one group, which shows nothing of their spread.")
        self._goal = goal
        self._rows = rows
        self._groups = groups
        self._decisions = decisions
        self._frequencies = rows.frequencies
        self._variances = rows.frequencies**2 if has_sampling_weights else rows.frequencies

    def design_effects(self, measures: Sequence[Objective], confidence: float) -> list[float]:
        """Return each measure's. A worst of several values, or a gap, gets their greatest."""
        rows = self._rows
        support = np.bincount(rows.codes, rows.weights, len(self._goal.labels))
        parts_by_measure = [members_of(measure) or measure.parts(support) for measure in measures]
        parts = [part for measure_parts in parts_by_measure for part in measure_parts]
        gradients = [self._gradients(parts, decisions) for decisions in self._decisions]
        cells = [rows.cells(self._goal.space, decisions) for decisions in self._decisions]
        amounts = rows.columns.get("amount", np.zeros(len(rows)))

        # A measure within one segment depends on few of the rows, so only those are visited.
        n_segments = self._goal.space.shape[1]
        segments = rows.segments if n_segments > 1 else np.zeros(len(rows), np.intp)
        ends = np.bincount(segments, minlength=n_segments).cumsum()
        by_segment = np.split(np.argsort(segments, kind="stable"), ends[:-1])

        effects = []
        for index, part in enumerate(parts):
            slopes = np.array([of_rule[:, index] for of_rule in gradients])
            matters = np.ravel(slopes.reshape(2 * len(slopes), n_segments, -1).any(axis=(0, 2)))
            visited = np.concatenate([np.empty(0, np.intp), *compress(by_segment, matters)])
            by_rule = [
                per_row[cell[visited]] + per_amount[cell[visited]] * amounts[visited]
                for (per_row, per_amount), cell in zip(slopes, cells, strict=True)
            ]
            influences = by_rule[0] - by_rule[1] if len(by_rule) == 2 else by_rule[0]
            effects.append(self._effect(influences, visited, part, confidence))
        starts = np.cumsum([0, *map(len, parts_by_measure[:-1])])
        return list(np.maximum.reduceat(effects, starts).tolist())

    def _gradients(self, measures: Sequence[Objective], decisions: Ints) -> Floats:
        """Return what a row, and a unit of amount, adds to each measure: (2, measure, cell)."""
        goal = self._goal
        space = goal.space
        table = self._rows.tally(space, decisions).astype(np.float64)
        confusion = goal.confusion(table)
        values = np.array([measure(confusion) for measure in measures])
        rounding = 1e-14 * np.abs(np.nan_to_num(values))
        gradients = np.zeros((2, len(measures), *table.shape[1:]))
        own_segments = np.array([self._own_segment(measure) for measure in measures])
        for layer in range(2 if space.has_amounts else 1):
            # The tables of one batch must have the same rows in each class.
            for segment, true in np.argwhere(table[layer].any(axis=2)):
                actions = np.flatnonzero(table[layer, segment, true])
                step = _STEP * table[layer, segment, true].sum()
                stepped = table[..., None].repeat(len(actions), axis=-1)
                stepped[layer, segment, true, actions, np.arange(len(actions))] += step
                confusions = goal.confusions(stepped)
                affected = np.flatnonzero((own_segments == segment) | (own_segments < 0))
                if not len(affected):
                    continue
                stepped_values = [measures[index](confusions) for index in affected.tolist()]
                changes = np.nan_to_num(stepped_values - values[affected])
                changes[np.abs(changes) < rounding[affected]] = 0
                gradients[layer, :, segment, true][np.ix_(affected, actions)] = changes / step
        return gradients.reshape(2, len(measures), -1)

    def _own_segment(self, measure: Objective) -> int:
        """Return the one segment on whose rows a measure depends, or -1 if others count too."""
        if not isinstance(measure, InSegment):
            return -1
        # Priors weigh a row by the size of its class in all segments.
        scenarios = measure.pooled.scenarios if isinstance(measure.pooled, Cost) else ()
        priors = [self._goal.priors, *(scenario.priors for scenario in scenarios)]
        has_priors = any(shares is not None for shares in priors)
        return -1 if has_priors and not measure.is_within_class else measure.segment

    def _effect(
        self, influences: Floats, visited: Ints, measure: Objective, confidence: float
    ) -> float:
        """Find a design effect from the influences of the rows `visited`. Others have none."""
        contributions = influences * self._frequencies[visited]
        groups = self._groups[visited]
        variance, _ = spread_over_groups(contributions, groups)
        if not variance > 0:
            return self._effect_of_identical_rows(measure)
        independent_variance = float(influences**2 @ self._variances[visited])
        # The variance is itself estimated from so many groups.
        n_groups = int(np.count_nonzero(np.bincount(groups[contributions != 0])))
        widening = student_quantile(confidence, n_groups - 1) / normal_quantile(confidence)
        return max(variance / independent_variance, 1.0) * widening**2

    def _effect_of_identical_rows(self, measure: Objective) -> float:
        """Take each group as one draw, since no errors show how alike its rows are."""
        rows = self._rows
        is_counted = np.ones(len(rows), bool)
        if measure.is_within_class:
            is_counted &= rows.codes == measure.class_needed
        if isinstance(measure, InSegment):
            is_counted &= rows.segments == measure.segment
        group_weights = np.bincount(self._groups, rows.frequencies * is_counted)
        independent_variance = self._variances[is_counted].sum() or 1
        return max(float(group_weights @ group_weights / independent_variance), 1.0)
