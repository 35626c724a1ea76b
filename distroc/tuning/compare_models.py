"""`compare_models`: which model gives the best decisions, once each has its own tuned rule."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.sampling import as_seed
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.errors import Arg, DistrocError, InputError, collecting, listing, warn
from distroc.estimate import check_confidence
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.ranking.pairwise import mean_over_pairs, pairwise_matrix
from distroc.rules.rule import Rule
from distroc.tuning.budget import Budget
from distroc.tuning.families import family_for
from distroc.tuning.folds import FOLD_EFFORT, Fold, all_together, feasible_rule, run_folds
from distroc.tuning.recipe import Recipe, draw_sample
from distroc.tuning.splits import Split, split_into_folds

_COLUMNS = ["value", "difference", "low", "high", "pvalue", "auc", "constraints_met"]


@takes_goal
def compare_models(
    scores: Mapping[Any, Scores],
    *,
    cv: Any = 5,
    groups: Any = None,
    confidence: float = 0.95,
    random_state: Any = 0,
    calibration: str = "auto",
    use_segment: bool = False,
    **goal: Unpack[GoalKeywords],
) -> pd.DataFrame:
    """Tune a rule for each model, and compare their decisions on rows that did not tune them.

    Parameters
    ----------
    scores : mapping of names to Scores
        Each model's scores of the same rows, in the same order. No model was fitted to those rows.
    cv, groups, random_state, calibration, use_segment
        As in `cross_validate`. The intervals allow for `groups` too.
    confidence : float
        The level at which the intervals hold together, for all pairs of models. So they stay
        valid though the same rows picked the best.
    **goal

    Returns
    -------
    pandas.DataFrame
        A row per model, best first. `value` is the goal's on all folds together, and
        `constraints_met` is judged there too. `difference` is that value less the best model's,
        with `low`, `high` and `pvalue`. `auc` is the mean over pairs of classes.

    See Also
    --------
    compare_auc : Compare rankings instead of decisions.
    run_study : Compare models on many data sets.

    Examples
    --------
    >>> import distroc as dr
    >>> truth = [0, 0, 1, 1] * 25
    >>> sharp, blunt = [0.1, 0.2, 0.8, 0.9] * 25, [0.1, 0.6, 0.6, 0.9] * 25
    >>> models = {"blunt": dr.Scores(truth, blunt), "sharp": dr.Scores(truth, sharp)}
    >>> dr.compare_models(models, costs=[[0, 1], [4, 0]])["difference"].to_dict()
    {'sharp': 0.0, 'blunt': 0.25}
    """
    check_confidence(confidence)
    if not isinstance(scores, Mapping) or len(scores) < 2:
        raise InputError("give two or more models' scores by name, like {'old': a, 'new': b}.")
    first = rows_of(next(iter(scores.values())))
    parsed = Goal.of(first, goal)
    seed = as_seed(random_state)

    # Each model's scores become a column of one table, so that all are sampled and split alike.
    table = first.with_groups(groups)
    models = {}
    recipes = {}
    for name, given in scores.items():
        try:
            models[name] = rows_of(given).matched(first.labels, rows_of(given).kind)
            recipes[name] = Recipe.of(models[name].kind, parsed, calibration, use_segment, seed)
        except DistrocError as error:
            raise InputError(f"the model {name!r}: ", error) from None
        table = table.with_scores_of(models[name], _column_of(name))
    sample, recipe = draw_sample(table, recipes[next(iter(scores))], "the models are compared")
    rows = sample.scaled(sample.rows)
    splits = split_into_folds(rows, sample.n_read, cv, seed)
    tested = np.concatenate([held_out for _, held_out in splits])
    if len(np.unique(tested)) < len(tested):
        raise InputError(Arg("cv"), " must test each row once at most, or the intervals are wrong.")

    decisions = {}
    for name in scores:
        model_rows = replace(rows, values=rows.columns[_column_of(name)])
        model_recipe = replace(recipe, kind=recipes[name].kind)
        decisions[name] = _held_out(model_recipe, model_rows, splits).decisions["rule"]
    is_sampled = first.has_sampling_weights or not sample.is_whole
    frame = _ranked(recipe.goal, Fold(rows[tested], decisions), confidence, is_sampled)
    frame["auc"] = [_auc(models[name]) for name in frame.index]
    return frame


def _column_of(name: Any) -> str:
    return f"the model {name!r}"


def _held_out(recipe: Recipe, rows: Rows, splits: list[Split]) -> Fold:
    """Return the decisions of one model's tuned rule on the held-out rows of all folds."""
    family = family_for("auto", recipe)
    budget = Budget(FOLD_EFFORT)

    def tune(tuning_rows: Rows) -> dict[Hashable, Rule | None]:
        tuner = family.on(recipe, tuning_rows)
        return {"rule": feasible_rule(tuner, recipe.goal, budget, may_fall_back=True)}

    return all_together(run_folds(recipe.goal, rows, splits, tune, budget))


def _ranked(goal: Goal, held_out: Fold, confidence: float, is_sampled: bool) -> pd.DataFrame:
    """Tabulate the models, best first, each with its difference from the best."""
    sign = goal.objective.sign
    results = {name: held_out.result(goal, name) for name in held_out.decisions}
    losses = {name: sign * value for name, (value, _) in results.items()}
    names = sorted(results, key=lambda name: np.nan_to_num(losses[name], nan=np.inf))
    failed = [name for name in names if math.isnan(losses[name])]
    if failed:
        warn(f"the value of {listing(failed)} is NaN: no point met the constraints in some fold.")

    # Bonferroni's correction makes the intervals hold for all pairs together.
    n_pairs = math.comb(len(names), 2)
    level = 1 - (1 - confidence) / n_pairs
    best = names[0]
    records = []
    for name in names:
        value, constraints_met = results[name]
        record = {"value": value, "constraints_met": constraints_met}
        record["difference"] = value - results[best][0]
        if name != best and name not in failed:
            gain = held_out.gain(goal, best, name, level, is_sampled)
            record["low"], record["high"] = sorted([sign * gain.low, sign * gain.high])
            record["pvalue"] = min(n_pairs * (gain.pvalue or 0.0), 1.0)
        records.append(record)
    frame = pd.DataFrame(records, pd.Index(names, name="model", tupleize_cols=False), _COLUMNS)
    frame.attrs = {"goal": goal.name, "lower_is_better": sign > 0}
    return frame


def _auc(rows: ScoredRows) -> float:
    with collecting():  # the goal has warned of classes without rows
        return mean_over_pairs(pairwise_matrix(rows), rows.class_sizes(), weighted=False)
