"""`cross_validate`: what each rule gives on rows that did not tune it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from distroc.decision.goal import Goal
from distroc.errors import InputError, warn
from distroc.inputs.rows import Rows
from distroc.inputs.sample import as_seed
from distroc.inputs.scores import ScoredRows, Scores, rows_of
from distroc.kernels.arrays import Array, Ints
from distroc.tuning.budget import Budget
from distroc.tuning.folds import FOLD_EFFORT, Fold, groups_of, splits_of, tune_folds
from distroc.tuning.tuner import scaled_to, take_sample


def cross_validate(
    scores: Scores, *, cv: Any = 5, groups: Any = None, random_state: Any = 0, **goal: Any
) -> pd.DataFrame:
    """The goal's value on held-out rows, for the fixed rules and for each tuned one.

    Parameters
    ----------
    scores : Scores
    cv : int, splitter or iterable of (train, test) indices
        A number gives that many shuffled, stratified folds.
    groups : array-like of shape (N,), optional
        Rows of one group, such as a patient's, stay in one fold.
    random_state : int
    **goal
        As in `optimize`.

    Returns
    -------
    DataFrame with a row per fold
        Its columns are those of `argmax`, `bayes`, `calibrated`, `weights` and `risk` that suit
        the goal. `attrs["constraints_met"]` tells for each rule in which folds they held.

    Examples
    --------
    >>> scores = Scores([0] * 4 + [1] * 4, [0.1, 0.1, 0.1, 0.1, 0.3, 0.3, 0.4, 0.4])
    >>> cross_validate(scores, cv=2, metric="f1_macro").mean().round(2).to_dict()
    {'argmax': 0.33, 'weights': 1.0}
    """
    rows, seed = rows_of(scores), as_seed(random_state)
    parsed = Goal.parse(rows.labels, goal)
    known, grouping = rows_to_split(rows, parsed, groups, seed)
    folds = held_out_folds(rows.kind, parsed, known, cv, grouping, seed)
    parsed.warn_of_absent_classes(rows.class_sizes())
    judged = {
        name: [judge_counts(parsed, fold.counts(name)) for fold in folds] for name in folds[0].rules
    }
    table = pd.DataFrame({name: [value for value, _ in own] for name, own in judged.items()})
    if table.isna().any(axis=None):
        warn("some values are NaN: a fold lacks a class, or no point met the constraints in it.")
    table.attrs["constraints_met"] = {name: [met for _, met in own] for name, own in judged.items()}
    return table.rename_axis(index="fold", columns="rule")


def rows_to_split(rows: ScoredRows, goal: Goal, groups: Any, seed: int) -> tuple[Rows, Ints | None]:
    support = rows.class_sizes()
    goal.check(support)
    sample = take_sample(rows, seed, "the rules are cross-validated")
    known = sample.rows if sample.is_whole else scaled_to(sample.rows, support)
    return known, groups_of(groups, sample)


def held_out_folds(
    kind: str, goal: Goal, rows: Rows, cv: Any, groups: Ints | None, seed: int
) -> Sequence[Fold]:
    return tune_folds(
        kind, goal, rows, splits_of(rows, cv, groups, seed), Budget(FOLD_EFFORT), seed
    )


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
