"""Splits rows into folds, and tunes on all but one at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distroc.decision.goal import Goal
from distroc.decision.paired import count_jointly, gain_of, merge_joints
from distroc.decision.rule import Rule, count_rules
from distroc.engine.graph import is_lazy
from distroc.engine.threads import blas_on_one_thread, map_in_threads
from distroc.errors import InputError
from distroc.estimate import Estimate
from distroc.inputs.census import count_support
from distroc.inputs.containers import as_column
from distroc.inputs.rows import Rows, factorize
from distroc.inputs.sample import Sample
from distroc.kernels.arrays import Array, Ints
from distroc.tuning.budget import Budget
from distroc.tuning.lines import best_of
from distroc.tuning.tuner import Tuner, families_of, fixed_rules

N_FOLDS = 5
FOLD_EFFORT = 0.01  # of each tuning in a fold. Held-out results gain nothing from more

Split = tuple[Ints, Ints]  # the rows to tune on, and those held out


def groups_of(groups: Any, sample: Sample) -> Ints | None:
    """The group of each sampled row."""
    if groups is None:
        return None
    column = as_column(groups, "groups")
    codes = factorize(column.compute() if is_lazy(column) else column)[0]
    if len(codes) != sample.n_read:
        raise InputError(
            f"groups has {len(codes):,} rows, and the scores {sample.n_read:,}. Give one for each."
        )
    if (codes := codes[sample.rows.origins]).min() < 0:
        raise InputError("groups has missing values. Give such a row a group of its own.")
    return codes


def most_folds(rows: Rows, groups: Ints | None) -> int:
    """Each fold needs a row of each class, and a group."""
    sizes = np.bincount(rows.codes)
    return int(min(sizes[sizes > 0].min(), len(rows) if groups is None else len(np.unique(groups))))


def splits_of(rows: Rows, cv: Any, groups: Ints | None, seed: int) -> list[Split]:
    """`cv` is as in scikit-learn. A splitter sees the rows in the order in which they were read."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    origins = np.arange(len(rows)) if rows.origins is None else rows.origins
    if isinstance(cv, Integral):
        if not 2 <= int(cv) <= (most := most_folds(rows, groups)):
            raise InputError(
                f"cv={cv!r} must be 2 or more, and at most {most:,}: each fold needs a row of each "
                f"class{'' if groups is None else ', and a group'}."
            )
        splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
        cv = splitter(int(cv), shuffle=True, random_state=seed % 2**32)
    if hasattr(cv, "split") and not isinstance(cv, str):
        order = np.argsort(origins)
        parts = cv.split(order, rows.codes[order], None if groups is None else groups[order])
        try:
            splits = [(order[train], order[test]) for train, test in parts]
        except ValueError as reason:
            raise InputError(f"cv={cv!r} cannot split these rows: {reason}") from None
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        splits = [(_chosen(origins, train), _chosen(origins, test)) for train, test in cv]
    else:
        splits = []
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError(
            f"cv={cv!r} must be a number of folds, a splitter, or (train, test) indices."
        )
    return splits


def _chosen(origins: Ints, indices: Any) -> Ints:
    """Where the rows with these positions, or those under this mask, now stand."""
    indices = np.asarray(indices)
    if indices.dtype == bool:
        indices = np.flatnonzero(indices)
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0):
        raise InputError("cv= must give rows by their positions from 0, or by boolean masks.")
    return np.flatnonzero(np.isin(origins, indices))


@dataclass(frozen=True)
class Fold:
    held_out: Rows
    rules: dict[str, Rule | None]  # None where no point met the constraints

    def counts(self, name: str) -> Array | None:
        rule = self.rules[name]
        return None if rule is None else count_rules(self.held_out, [rule])[..., 0]


def tune_folds(
    kind: str, goal: Goal, rows: Rows, splits: Sequence[Split], budget: Budget, seed: int
) -> list[Fold]:
    """When time is up, the folds that have not begun are left out."""

    def tune(split: Split) -> Fold | None:
        if budget.is_late and split is not splits[0]:
            return None
        known = rows[split[0]]
        support = count_support(known, len(goal.labels))
        try:
            goal.check(support)
        except InputError as reason:
            raise InputError(f"one fold holds all rows of a class, so {reason}") from None
        rules: dict[str, Rule | None] = {**fixed_rules(kind, goal, support)}
        for family in families_of(kind, goal):
            tuner = Tuner(family, kind, goal, known, seed)
            tuner.improve(goal, budget)
            rule, (miss, _) = tuner.winner(goal)
            rules[family] = None if miss else rule
        return Fold(rows[split[1]], rules)

    with blas_on_one_thread():
        return [fold for fold in map_in_threads(tune, splits) if fold]


def pooled_counts(folds: Sequence[Fold], name: str) -> Array | None:
    counts = [fold.counts(name) for fold in folds]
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
    index, _ = best_of(replace(goal, constraints=()), counts, counts[..., 0].sum(axis=1))
    best = list(known)[index]
    if best != "calibrated" and "calibrated" in known:
        gain = pooled_gain(goal, folds, best, "calibrated")
        return best if gain.value > (gain.stderr or 0) else "calibrated"
    return best


def choose_family(
    kind: str, goal: Goal, rows: Rows, groups: Ints | None, budget: Budget, seed: int
) -> str:
    """Cross-validate the tuning itself, where there is a choice and the rows allow it."""
    n_folds = min(most_folds(rows, groups), N_FOLDS)
    if len(families_of(kind, goal)) == 1 or n_folds < 2:
        return "weights"
    try:
        splits = splits_of(rows, n_folds, groups, seed)
        folds = tune_folds(kind, goal, rows, splits, budget.share(FOLD_EFFORT), seed)
        return best_family(kind, goal, folds)
    except InputError:  # one group holds all rows of a class that the goal needs
        return "weights"
