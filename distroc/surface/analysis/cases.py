"""The cases on which a goal judges a point: each slice of a surface, under each scenario."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distroc.errors import InputError, LimitError, listing, warn
from distroc.goals.conditions import Scenario, group_by_priors
from distroc.goals.confusion import Confusions, Population, table_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.limits import MAX_FRAME_CELLS
from distroc.storage.tiling import CHUNK_CELLS
from distroc.surface.sources.base import Source

_SLICES_NAMED = 3


@dataclass(frozen=True)
class Judge:
    """Judges the points of one slice under each of K scenarios. A metric counts as one scenario."""

    goal: Goal
    scenarios: tuple[Scenario, ...]

    @classmethod
    def of_every_scenario(cls, goal: Goal) -> "Judge":
        """Keep also the scenarios that cannot have the worst cost."""
        return cls(goal, goal.objective.listed if isinstance(goal.objective, Cost) else ())

    @property
    def n_scenarios(self) -> int:
        return max(len(self.scenarios), 1)

    def goals(self) -> list[Goal]:
        """List the goal of each scenario by itself."""
        goals = [replace(self.goal, objective=Cost((scenario,))) for scenario in self.scenarios]
        return goals or [self.goal]

    def judge(self, cells: Array, support: Array) -> Iterator[tuple[Floats, Floats]]:
        """Yield for a few points at a time their violations, (m,), and their losses, (K, m).

        `cells` has the shape (C, C, M), and `support` is the size of each class in their slice.
        """
        forms = self._forms(support)
        step = max(CHUNK_CELLS // max(len(cells) ** 2, self.n_scenarios), 1)
        for start in range(0, cells.shape[2], step):
            confusions = self.goal.confusions(table_of(cells[..., start : start + step]), support)
            yield self.goal.misses(confusions), self._losses(confusions, forms)

    def _losses(self, confusions: Confusions, forms: Floats | None) -> Floats:
        if forms is None:
            return self.goal.losses(confusions)[None]
        return np.asarray(forms @ confusions.counts.reshape(-1, confusions.n_rules))

    def _forms(self, support: Array) -> Floats | None:
        """Return what one row in each cell adds to each scenario's cost, of shape (K, C × C)."""
        if not self.scenarios:
            return None
        forms = self._costs.copy()
        for group in self._groups:
            forms[group] *= Population.of(support, self.scenarios[group[0]].priors).row_share
        return forms.reshape(len(forms), -1)

    @cached_property
    def _costs(self) -> Floats:
        return np.array([scenario.costs for scenario in self.scenarios])

    @cached_property
    def _groups(self) -> list[Ints]:
        return [np.array(group) for group in group_by_priors(self.scenarios)]


def check_size(source: Source, judge: Judge, numbers_per_case: int) -> None:
    """Refuse to hold more numbers for all slices and scenarios than fit in memory."""
    n_slices = source.dimensions.n_slices
    most = MAX_FRAME_CELLS // numbers_per_case
    if n_slices * judge.n_scenarios > most:
        raise LimitError(
            f"{n_slices:,} slices × {judge.n_scenarios:,} scenarios are past the limit of "
            f"{most:,} best points. Select or sum some slices, or give fewer scenarios."
        )


def slices_with_rows(support: Array) -> Bools:
    """Mark the slices that have rows. `support` has the shape (n_slices, C)."""
    return np.asarray(support.any(axis=1))


def find_faults(goal: Goal, support: Array) -> list[tuple[Ints, InputError]]:
    """Find the slices that have rows, but lack a class that the goal needs, and say what they lack.

    `support` has the shape (n_slices, C). The faults are in the order of their first slices.
    """
    patterns, firsts, kinds = np.unique(support > 0, axis=0, return_index=True, return_inverse=True)
    faults = []
    for kind in np.argsort(firsts):
        if not patterns[kind].any():
            continue
        try:
            goal.check(support[firsts[kind]])
            goal.check_averages(support[firsts[kind]])
        except InputError as fault:
            faults.append((np.flatnonzero(kinds.ravel() == kind), fault))
    return faults


def warn_of_averages(source: Source, goal: Goal, support: Array, is_judged: Bools) -> None:
    """Name the slices in which an average over the classes leaves out one that others have."""
    averages = [measure.text for measure in goal.measures if measure.averages]
    is_left_out = (support == 0) & support.any(axis=0) & is_judged[:, None]
    if averages and is_left_out.any():
        classes = [goal.labels[true] for true in np.flatnonzero(is_left_out.any(axis=0))]
        slices = name_slices(source, np.flatnonzero(is_left_out.any(axis=1)))
        warn(f"{averages[0]} leaves out {listing(classes)} where it has no rows: at {slices}.")


def name_slices(source: Source, slices: Ints) -> str:
    """Name the first few of some slices."""
    names = "; ".join(source.dimensions.name_of(number) for number in slices[:_SLICES_NAMED])
    n_more = len(slices) - _SLICES_NAMED
    return f"{names} and {n_more:,} more" if n_more > 0 else names


def batches_of(source: Source, is_judged: Bools) -> list[Ints]:
    """Cut the marked slices into the batches that tasks read."""
    batches = [batch[is_judged[batch]] for batch in source.slice_batches()]
    return [batch for batch in batches if len(batch)]
