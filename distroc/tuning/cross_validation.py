"""`cross_validate`: what each rule gives on rows that did not tune it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.sampling import Sample
from distroc.data.scores import Scores, rows_of
from distroc.data.summary import count_support
from distroc.decision.record import HeldOut
from distroc.errors import InfeasibleError, InputError, warn
from distroc.goals.confusion import support_of
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.budget import Budget
from distroc.tuning.families import FAMILIES, Family, families_for, family_for, fixed_rules
from distroc.tuning.folds import FOLD_EFFORT, Fold, all_together, feasible_rule, run_folds
from distroc.tuning.guarantee import Guarantee, guaranteed_rule
from distroc.tuning.recipe import Recipe, draw_sample
from distroc.tuning.splits import N_FOLDS, most_folds, split_into_folds

_FOLD_WORK = 2 * 10**10  # scores × actions × folds, which `cv="auto"` spends at an effort of 1


class Guaranteed(NamedTuple):
    """The family of a guaranteed rule, and its confidence."""

    family: type[Family]
    confidence: float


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
    {'argmax': 0.33, 'calibrated': 1.0, 'weights': 1.0}
    """
    rows = rows_of(scores).with_groups(groups)
    recipe = Recipe.of(rows.kind, Goal.of(rows, goal), calibration, use_segment, random_state)
    family_for("auto", recipe)  # refuses a goal that no rule suits
    sample, recipe = draw_sample(rows, recipe, "the rules are cross-validated")
    folds = folds_of_every_rule(recipe, sample, cv, Budget(1.0))
    recipe.goal.warn_of_absent_classes(rows.class_sizes())

    values = {}
    constraints_met = {}
    for name in folds[0].decisions:
        results = [fold.result(recipe.goal, name) for fold in folds]
        values[name] = [value for value, _ in results]
        constraints_met[name] = [is_met for _, is_met in results]
    table = pd.DataFrame(values).rename_axis(index="fold", columns="rule")
    table.attrs["constraints_met"] = constraints_met
    if table.isna().any(axis=None):
        warn("some values are NaN: a fold lacks a class, or no point met the constraints in it.")
    return table


def folds_of_every_rule(
    recipe: Recipe, sample: Sample, cv: Any, budget: Budget, guaranteed: Guaranteed | None = None
) -> list[Fold]:
    """Cross-validate the fixed rules, and every family that suits the goal.

    `cv="auto"` is five folds, or as many as the rows and the effort allow. That may be none.
    With `guaranteed`, only that family is tuned, and each fold makes its own guarantee.
    """
    rows = sample.scaled(sample.rows)
    is_auto = isinstance(cv, str) and cv == "auto"
    if is_auto:
        cv = min(most_folds(rows), N_FOLDS)
        if cv < 2:
            warn("there are no held-out results, which need two rows of each class and two groups.")
            return []
    splits = split_into_folds(rows, sample.n_read, cv, recipe.seed)
    if is_auto:
        work = rows.values.size * len(recipe.goal.space.actions)
        splits = splits[: max(int(_FOLD_WORK * max(budget.effort, 1) / work), 2)]
    budget = budget.share(FOLD_EFFORT)
    tune = partial(_tune_every_rule, recipe, budget)
    # With more rows than a sample holds, a guarantee costs so little that the folds need none.
    if guaranteed and sample.is_whole:
        tune = partial(_tune_guaranteed, recipe, budget, guaranteed)
    return run_folds(recipe.goal, rows, splits, tune, budget)


def _tune_every_rule(recipe: Recipe, budget: Budget, rows: Rows) -> dict[Hashable, Rule | None]:
    goal = recipe.goal
    rows = recipe.tuning_rows(rows)
    families = [FAMILIES[name] for name in families_for(recipe)]
    is_needed = any(family.needs_calibration for family in families)
    calibration = recipe.calibrate(rows) if is_needed else None
    rules = _fixed_rules(recipe, rows)
    for family in families:
        rules[family.name] = feasible_rule(family(recipe, rows, calibration), goal, budget)
    return rules


def _tune_guaranteed(
    recipe: Recipe, budget: Budget, guaranteed: Guaranteed, rows: Rows
) -> dict[Hashable, Rule | None]:
    rules = _fixed_rules(recipe, rows)
    sample = _as_sample(rows, recipe.goal)
    try:
        guarantee = Guarantee.plan(recipe, sample, guaranteed.confidence)
        tuner = guaranteed.family.on(recipe, guarantee.holdout.tuning_rows)
        rule, _ = guaranteed_rule(guarantee, tuner, partial(count_rules, rows), budget)
    except (InputError, InfeasibleError):  # a fold has fewer rows, which may be too few
        rule = None
    rules[guaranteed.family.name] = rule
    return rules


def _as_sample(rows: Rows, goal: Goal) -> Sample:
    """Return a fold's tuning rows as a sample that leaves no row out."""
    support = support_of(rows.tally(goal.space, 0)).T.ravel()
    sizes = support_of(replace(rows, weights=None).tally(goal.space, 0)).T.ravel()
    n_segments = len(goal.space.segments) or 1
    return Sample(rows, sizes, sizes, support, len(rows), n_segments)


def _fixed_rules(recipe: Recipe, rows: Rows) -> dict[Hashable, Rule | None]:
    rules = fixed_rules(recipe.kind, recipe.goal, count_support(rows, len(recipe.goal.labels)))
    return dict(rules.items())


def summarise(goal: Goal, folds: Sequence[Fold], tuned: str, is_sampled: bool) -> HeldOut:
    """Sum up the folds, for a point whose rule is of the family `tuned`."""
    together = all_together(folds)
    names = [str(name) for name in together.decisions]
    values = {name: together.result(goal, name)[0] for name in names}
    n_met = {name: sum(fold.result(goal, name)[1] for fold in folds) for name in names}
    gains = {}
    for baseline in ("argmax", "bayes"):
        if np.isfinite([values.get(baseline, np.nan), values[tuned]]).all():
            gains[baseline] = together.gain(goal, tuned, baseline, 0.95, is_sampled)
    measures = {}
    table = together.table(goal, tuned)
    if table is not None:
        confusions = goal.confusion(table)
        measures = {str(c): float(c.measure(confusions)[0]) for c in goal.constraints}
    return HeldOut(len(folds), tuned, values, n_met, gains, measures)
