"""The one loop over folds: tune rules on some rows, and let them decide the others."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.decision.comparison import gain_in_memory
from distroc.errors import InputError
from distroc.estimate import Estimate
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Ints
from distroc.parallel.threads import blas_on_one_thread, map_in_threads
from distroc.rules.rule import Rule
from distroc.tuning.budget import Budget
from distroc.tuning.families import Family, fallback
from distroc.tuning.splits import Split

FOLD_EFFORT = 0.01  # of each tuning in a fold. Held-out results gain nothing from more

# Tunes some rules on a fold's tuning rows. A rule is None if no point met the constraints.
Tune: TypeAlias = Callable[[Rows], Mapping[Hashable, Rule | None]]


@dataclass(frozen=True)
class Fold:
    """Held-out rows, and the decisions of each rule that other rows tuned."""

    rows: Rows
    decisions: Mapping[Hashable, Ints | None]

    def table(self, goal: Goal, name: Hashable) -> Array | None:
        decisions = self.decisions[name]
        return None if decisions is None else self.rows.tally(goal.space, decisions)

    def result(self, goal: Goal, name: Hashable) -> tuple[float, bool]:
        """Return a rule's value, and whether it meets the constraints. Without a rule it is NaN."""
        table = self.table(goal, name)
        if table is None:
            return np.nan, False
        try:
            return judge(goal, table)
        except InputError:  # these rows lack a class that the goal needs
            return np.nan, False

    def gain(
        self, goal: Goal, name: Hashable, baseline: Hashable, confidence: float, is_sampled: bool
    ) -> Estimate:
        """Return one rule's gain over another, paired row by row. It takes the rules as given.

        `is_sampled` says that each row is one draw, whatever its weight.
        """
        decisions = self.decisions[name]
        baseline_decisions = self.decisions[baseline]
        assert decisions is not None
        assert baseline_decisions is not None
        return gain_in_memory(
            goal,
            replace(self.rows, values=decisions),
            baseline_decisions,
            self.rows.groups,
            confidence,
            has_sampling_weights=is_sampled,
        )


def judge(goal: Goal, table: Array) -> tuple[float, bool]:
    """Return the goal's value on a table of held-out rows, and whether its constraints are met.

    Refuse rows that lack a class that the goal needs.
    """
    goal.check(pooled(table).sum(axis=1))
    is_met = goal.misses(goal.confusion(table))[0] == 0
    return goal.value(table), bool(is_met)


def run_folds(
    goal: Goal, rows: Rows, splits: Sequence[Split], tune: Tune, budget: Budget
) -> list[Fold]:
    """Tune in each fold, side by side. When time is up, no further fold begins."""

    def run(split: Split) -> Fold | None:
        if budget.is_late and split is not splits[0]:
            return None
        tuning_rows = rows[split[0]]
        held_out = rows[split[1]]
        try:
            goal.check(count_support(tuning_rows, len(goal.labels)))
        except InputError as reason:
            raise InputError("one fold holds all rows of a class, so ", reason) from None
        decisions = {
            name: None if rule is None else rule.decide(held_out)
            for name, rule in tune(tuning_rows).items()
        }
        return Fold(held_out, decisions)

    with blas_on_one_thread():
        return [fold for fold in map_in_threads(run, splits) if fold]


def all_together(folds: Sequence[Fold]) -> Fold:
    """Join the folds. A rule that is missing in any of them is missing in the result."""
    decisions = {}
    for name in folds[0].decisions:
        parts = [fold.decisions[name] for fold in folds]
        found = [part for part in parts if part is not None]
        decisions[name] = np.concatenate(found) if len(found) == len(parts) else None
    return Fold(Rows.concatenate([fold.rows for fold in folds]), decisions)


def feasible_rule(
    tuner: Family, goal: Goal, budget: Budget, *, may_fall_back: bool = False
) -> Rule | None:
    """Tune a rule, or return `None` if it misses the constraints.

    With `may_fall_back`, weights are tuned wherever `rule="auto"` would do that.
    """
    rule, rank = tuner.tune(goal, budget)
    weights = fallback(tuner, goal, rule, rank, budget) if may_fall_back else None
    if weights:
        rule, rank = weights.tune(goal, budget)
    return None if rank.miss else rule
