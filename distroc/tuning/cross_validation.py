"""`cross_validate`: what each rule gives on rows that did not tune it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.scores import Scores, rows_of
from distroc.data.summary import count_support
from distroc.decision.comparison import count_jointly, gain_of, merge_joints
from distroc.decision.record import HeldOut
from distroc.errors import InputError, warn
from distroc.estimate import Estimate
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Array
from distroc.parallel.threads import blas_on_one_thread, map_in_threads
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.families import (
    FAMILIES,
    Family,
    families_for,
    family_for,
    fixed_rules,
)
from distroc.tuning.recipe import Recipe, Setup
from distroc.tuning.search.problem import Budget
from distroc.tuning.splits import Split, Splitter

FOLD_EFFORT = 0.01  # of each tuning in a fold. Held-out results gain nothing from more
_FOLD_WORK = 2 * 10**10  # scores × actions × folds, at an effort of up to 1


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


def tuned(tuner: Family, budget: Budget) -> Rule | None:
    tuner.improve(goal := tuner.setup.recipe.goal, budget)
    rule, (miss, _) = tuner.winner(goal)
    return None if miss else rule


def tune_folds(
    recipe: Recipe,
    splitter: Splitter,
    cv: Any,
    budget: Budget | None = None,
    *,
    may_skip: bool = False,
) -> list[Fold]:
    """When time is up, the folds that have not begun are left out.

    With `may_skip`, so are those beyond the effort, which only very many classes use up.
    """
    goal = recipe.goal
    rows, splits = splitter.rows, splitter.splits(cv)
    share = budget.share(FOLD_EFFORT) if budget else Budget(FOLD_EFFORT)
    if may_skip:
        work = rows.values.size * len(goal.space.actions)
        splits = splits[: max(int(_FOLD_WORK * max(share.effort / FOLD_EFFORT, 1) / work), 2)]

    def tune(split: Split) -> Fold | None:
        if share.is_late and split is not splits[0]:
            return None
        known = rows[split[0]]
        support = count_support(known, len(goal.labels))
        try:
            goal.check(support)
        except InputError as reason:
            raise InputError("one fold holds all rows of a class, so ", reason) from None
        rules: dict[str, Rule | None] = {**fixed_rules(recipe.kind, goal, support)}
        setup = Setup(recipe, known)
        rules |= {name: tuned(FAMILIES[name](setup), share) for name in families_for(recipe)}
        return Fold(rows[split[1]], rules)

    with blas_on_one_thread():
        return [fold for fold in map_in_threads(tune, splits) if fold]


def judge_counts(goal: Goal, counts: Array | None) -> tuple[float, bool]:
    """The goal's value, and whether the constraints hold."""
    if counts is None:
        return np.nan, False
    try:
        goal.check(pooled(counts).sum(axis=1))
    except InputError:
        return np.nan, False
    return goal.value(counts), bool(goal.misses(goal.confusion(counts))[0] == 0)


def pooled_counts(folds: Sequence[Fold], name: str) -> Array | None:
    counts = [fold.counts[name] for fold in folds]
    known = [table for table in counts if table is not None]
    return np.sum(known, axis=0) if 0 < len(known) == len(counts) else None


def pooled_gain(goal: Goal, folds: Sequence[Fold], name: str, baseline: str) -> Estimate:
    """Paired row by row. It takes the folds' rules as given."""
    pairs = ((fold.held_out, fold.rules[name], fold.rules[baseline]) for fold in folds)
    joints = [count_jointly(rows, rule, other) for rows, rule, other in pairs if rule and other]
    return gain_of(goal, merge_joints(joints), 0.95)


def folds_as_asked(recipe: Recipe, splitter: Splitter, cv: Any, budget: Budget) -> list[Fold]:
    if (is_auto := isinstance(cv, str) and cv == "auto") and (cv := splitter.usual_folds()) < 2:
        warn("there are no held-out results, which need two rows of each class, and two groups.")
        return []
    return tune_folds(recipe, splitter, cv, budget, may_skip=is_auto)


def summarise(goal: Goal, folds: Sequence[Fold], chosen: str) -> HeldOut:
    names = folds[0].rules
    tables = {name: pooled_counts(folds, name) for name in names}
    values = {name: judge_counts(goal, table)[0] for name, table in tables.items()}
    met = {name: sum(judge_counts(goal, fold.counts[name])[1] for fold in folds) for name in names}
    gains = {
        name: pooled_gain(goal, folds, chosen, name)
        for name in ("argmax", "bayes")
        if np.isfinite([values.get(name, np.nan), values[chosen]]).all()
    }
    measures = {}
    if (table := tables[chosen]) is not None:
        at = goal.confusion(table)
        measures = {str(own): float(own.measure(at)[0]) for own in goal.constraints}
    return HeldOut(len(folds), chosen, values, met, gains, measures)


@takes_goal
def cross_validate(
    scores: Scores,
    *,
    cv: Any = 5,
    groups: Any = None,
    random_state: Any = 0,
    calibration: str = "auto",
    use_segment: bool = False,
    **goal: Unpack[GoalKeywords],
) -> pd.DataFrame:
    """The goal's value on held-out rows, for the fixed rules and for each tuned one.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    cv : int, splitter or iterable of (train, test) indices
        A number gives that many shuffled, stratified folds.
    groups : array-like of shape (N,), optional
        Rows of one group, such as a patient's, stay in one fold.
    random_state, calibration, use_segment
        As in `optimize`.
    **goal

    Returns
    -------
    pandas.DataFrame
        A row per fold. Its columns are those of `argmax`, `bayes`, `calibrated`, `weights` and
        `risk` that suit the goal. `attrs["constraints_met"]` tells for each rule in which folds
        they held.

    See Also
    --------
    optimize : Tune the rule on all rows.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0] * 4 + [1] * 4, [0.1, 0.1, 0.1, 0.1, 0.3, 0.3, 0.4, 0.4])
    >>> dr.cross_validate(scores, cv=2, metric="f1_macro").mean().round(2).to_dict()
    {'argmax': 0.33, 'weights': 1.0}
    """
    rows = rows_of(scores)
    parsed = Goal.of(rows, goal)
    recipe = Recipe.of(rows.kind, parsed, calibration, use_segment, random_state)
    family_for("auto", recipe)
    folds = tune_folds(recipe, Splitter.of_sample(rows, parsed, groups, recipe.seed), cv)
    parsed.warn_of_absent_classes(rows.class_sizes())
    judged = {
        name: [judge_counts(parsed, fold.counts[name]) for fold in folds] for name in folds[0].rules
    }
    table = pd.DataFrame(
        {name: [value for value, _ in results] for name, results in judged.items()}
    )
    if table.isna().any(axis=None):
        warn("some values are NaN: a fold lacks a class, or no point met the constraints in it.")
    table.attrs["constraints_met"] = {
        name: [met for _, met in results] for name, results in judged.items()
    }
    return table.rename_axis(index="fold", columns="rule")
