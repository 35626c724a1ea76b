"""`compare_models`: which model gives the best decisions, once each has its own tuned rule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.decision.comparison import gain_in_memory
from distroc.errors import Arg, DistrocError, InputError, collecting, listing, warn
from distroc.estimate import check_confidence
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Ints
from distroc.ranking.pairwise import mean_over_pairs, pairwise_matrix
from distroc.tuning.cross_validation import judge_counts, tune_folds
from distroc.tuning.families import family_for
from distroc.tuning.recipe import Recipe
from distroc.tuning.splits import Split, Splitter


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
    parsed, rows, recipes, splitters = Goal.of(first, goal), {}, {}, {}
    for name, given in scores.items():
        try:
            rows[name] = rows_of(given).matched(first.labels, rows_of(given).kind)
            options = calibration, use_segment, random_state
            recipes[name] = Recipe.of(rows[name].kind, parsed, *options)
            random_state = recipes[name].seed  # the same for all, also where it was drawn
            splitters[name] = Splitter.of_sample(rows[name], parsed, groups, random_state)
        except DistrocError as error:
            raise InputError(f"the model {name!r}: ", error) from None
    _check_same_rows(rows, splitters)
    splitter = next(iter(splitters.values()))
    splits = splitter.splits(cv)
    tested = np.concatenate([new for _, new in splits])
    if len(np.unique(tested)) < len(tested):
        raise InputError(Arg("cv"), " must test each row once at most, or the intervals are wrong.")

    results = {name: _Result.of(recipes[name], splitters[name], splits) for name in scores}
    values = {name: result.value for name, result in results.items()}
    order = pd.Series([parsed.objective.sign * value for value in values.values()])
    names = [list(scores)[at] for at in order.sort_values(kind="stable").index]
    if failed := [name for name in names if math.isnan(values[name])]:
        warn(f"the value of {listing(failed)} is NaN: no point met the constraints in some fold.")
    n_pairs, best, table = math.comb(len(names), 2), results[names[0]].decisions, []
    for name in names:
        own, versus = results[name], [0.0, math.nan, math.nan, math.nan]
        if own.decisions is None or best is None or name in failed:
            versus[0] = math.nan
        elif name != names[0]:
            decided = replace(splitter.rows[tested], values=best)
            within = None if splitter.groups is None else splitter.groups[tested]
            level, sign = 1 - (1 - confidence) / n_pairs, parsed.objective.sign
            gain = gain_in_memory(parsed, decided, own.decisions, within, level)
            ends, pvalue = sorted([sign * gain.low, sign * gain.high]), gain.pvalue or 0.0
            versus = [own.value - values[names[0]], *ends, min(n_pairs * pvalue, 1.0)]
        table.append([own.value, *versus, _auc(rows[name]), own.constraints_met])
    columns = ["value", "difference", "low", "high", "pvalue", "auc", "constraints_met"]
    frame = pd.DataFrame(table, pd.Index(names, name="model", tupleize_cols=False), columns)
    frame.attrs = {"goal": parsed.name, "lower_is_better": parsed.objective.sign > 0}
    return frame


def _check_same_rows(rows: Mapping[Any, ScoredRows], splitters: Mapping[Any, Splitter]) -> None:
    def facts(name: Any) -> dict[str, Any]:
        own: Rows = splitters[name].rows
        return {
            "true classes": own.codes,
            "rows": own.origins,
            "weights": own.frequencies,
            "segments": np.array(rows[name].segments or [None], object)[own.segments],
            "amounts": own.columns.get("amount"),
        }

    first, *others = rows
    for name in others:
        for what, own in facts(name).items():
            if not np.array_equal(own, facts(first)[what]):
                what = "rows or true classes" if what in ("rows", "true classes") else what
                raise InputError(
                    f"the models {first!r} and {name!r} differ in their {what}. Give the same rows "
                    "in the same order, and drop a row that lacks a score from all."
                )


@dataclass(frozen=True)
class _Result:
    decisions: Ints | None  # on the held-out rows, fold after fold
    value: float
    constraints_met: bool

    @classmethod
    def of(cls, recipe: Recipe, splitter: Splitter, splits: list[Split]) -> "_Result":
        origins, goal = splitter.rows.origins, recipe.goal
        family, decided, tables = family_for("auto", recipe), [], []
        folds = tune_folds(recipe, splitter, [(origins[a], origins[b]) for a, b in splits])
        for fold, (_, new) in zip(folds, splits, strict=True):
            if (rule := fold.rules[family]) is None:
                return cls(None, math.nan, False)
            decided.append(rule.decide(splitter.rows[new]))
            tables.append(splitter.rows[new].tally(goal.space, decided[-1]))
        return cls(np.concatenate(decided), *judge_counts(goal, np.sum(tables, axis=0)))


def _auc(rows: ScoredRows) -> float:
    with collecting():  # the goal has warned of classes without rows
        return mean_over_pairs(pairwise_matrix(rows), rows.class_sizes(), weighted=False)
