"""Tunes on all folds but one at a time, and compares the rules on the rows held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distroc.decision.goal import Goal
from distroc.decision.paired import count_jointly, gain_of, merge_joints
from distroc.decision.rule import Rule, count_rules
from distroc.engine.threads import blas_on_one_thread, map_in_threads
from distroc.errors import InputError
from distroc.estimate import Estimate
from distroc.inputs.census import count_support
from distroc.inputs.rows import Rows
from distroc.kernels.arrays import Array
from distroc.tuning.budget import Budget
from distroc.tuning.splits import Split, Splitter
from distroc.tuning.standing import best_of
from distroc.tuning.tuner import Tuner, families_of, fixed_rules

FOLD_EFFORT = 0.01  # of each tuning in a fold. Held-out results gain nothing from more


@dataclass(frozen=True)
class Fold:
    held_out: Rows
    rules: dict[str, Rule | None]  # None where no point met the constraints

    @cached_property
    def counts(self) -> dict[str, Array | None]:
        return {
            name: None if rule is None else count_rules(self.held_out, [rule])[..., 0]
            for name, rule in self.rules.items()
        }


def tune_folds(
    kind: str, goal: Goal, splitter: Splitter, cv: Any, budget: Budget | None = None
) -> list[Fold]:
    """When time is up, the folds that have not begun are left out."""
    rows, splits = splitter.rows, splitter.splits(cv)
    share = budget.share(FOLD_EFFORT) if budget else Budget(FOLD_EFFORT)

    def tune(split: Split) -> Fold | None:
        if share.is_late and split is not splits[0]:
            return None
        known = rows[split[0]]
        support = count_support(known, len(goal.labels))
        try:
            goal.check(support)
        except InputError as reason:
            raise InputError("one fold holds all rows of a class, so ", reason) from None
        rules: dict[str, Rule | None] = {**fixed_rules(kind, goal, support)}
        for family in families_of(kind, goal):
            tuner = Tuner(family, kind, goal, known, splitter.seed)
            tuner.improve(goal, share)
            rule, (miss, _) = tuner.winner(goal)
            rules[family] = None if miss else rule
        return Fold(rows[split[1]], rules)

    with blas_on_one_thread():
        return [fold for fold in map_in_threads(tune, splits) if fold]


def judge_counts(goal: Goal, counts: Array | None) -> tuple[float, bool]:
    """The goal's value, and whether the constraints hold."""
    if counts is None:
        return np.nan, False
    try:
        goal.check(counts.sum(axis=1))
    except InputError:
        return np.nan, False
    at = goal.confusion(counts)
    return float(goal.values(at)[0]), bool(goal.misses(at)[0] == 0)


def pooled_counts(folds: Sequence[Fold], name: str) -> Array | None:
    counts = [fold.counts[name] for fold in folds]
    known = [own for own in counts if own is not None]
    return np.sum(known, axis=0) if len(known) == len(counts) else None


def pooled_gain(goal: Goal, folds: Sequence[Fold], name: str, baseline: str) -> Estimate:
    """Paired row by row. Its interval takes the folds' rules as given."""
    pairs = ((fold.held_out, fold.rules[name], fold.rules[baseline]) for fold in folds)
    joints = [count_jointly(rows, own, other) for rows, own, other in pairs if own and other]
    return gain_of(goal, merge_joints(joints), 0.95)


def best_family(kind: str, goal: Goal, folds: Sequence[Fold]) -> str:
    """By the loss on all held-out rows. Tuning must beat calibration by a standard error."""
    pooled = {name: pooled_counts(folds, name) for name in families_of(kind, goal)}
    known = {name: counts for name, counts in pooled.items() if counts is not None}
    if not known:
        return "weights"
    counts = np.stack(list(known.values()), axis=2)
    index, _ = best_of(replace(goal, constraints=()), counts)
    best = list(known)[index]
    if best != "calibrated" and "calibrated" in known:
        gain = pooled_gain(goal, folds, best, "calibrated")
        return best if gain.value > (gain.stderr or 0) else "calibrated"
    return best


def choose_family(kind: str, goal: Goal, splitter: Splitter, budget: Budget) -> str:
    """Cross-validate the tuning itself, where there is a choice and the rows allow it."""
    n_folds = splitter.usual_folds()
    if len(families_of(kind, goal)) == 1 or n_folds < 2:
        return "weights"
    try:
        return best_family(kind, goal, tune_folds(kind, goal, splitter, n_folds, budget))
    except InputError:  # one group holds all rows of a class that the goal needs
        return "weights"
