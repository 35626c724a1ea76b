"""`tradeoff_curve`: what each limit on one measure costs, on the tuning rows and held out."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.errors import Arg, InputError, LimitError
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_TRADEOFF_LIMITS
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.budget import Budget
from distroc.tuning.families import Family, family_for
from distroc.tuning.folds import FOLD_EFFORT, all_together, feasible_rule, run_folds
from distroc.tuning.recipe import Recipe, draw_sample
from distroc.tuning.splits import Split, split_into_folds

_N_LIMITS = 11
_BUDGET = Budget(FOLD_EFFORT)


@takes_goal
def tradeoff_curve(
    scores: Scores,
    measure: str,
    *,
    limits: Iterable[float] | None = None,
    cv: Any = 5,
    groups: Any = None,
    random_state: Any = 0,
    calibration: str = "auto",
    use_segment: bool = False,
    **goal: Unpack[GoalKeywords],
) -> pd.DataFrame:
    """The goal's best value at each limit on one measure. The risk-coverage curve is one.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    measure : str
        Such as `"coverage"`. It gets a floor if more of it is better, and else a ceiling. To
        choose, write a constraint without its number: `"rate[fraud, block] >="`. It replaces the
        goal's own limit on that measure.
    limits : list of float, optional
        By default, from what the goal gives anyway to the measure's best value.
    cv : int, splitter or iterable of (train, test) indices, or None for no held-out results
        The folds of the held-out results.
    groups, random_state, calibration, use_segment
        As in `optimize`.
    **goal

    Returns
    -------
    pandas.DataFrame
        A row per limit. `value` and `measure` are those on the tuning rows, and `held_out_value`
        and `held_out_measure` on all folds together. All are NaN where the limit cannot be met.

    See Also
    --------
    plot.tradeoff_curve : Draw it.
    optimize : Tune the rule for one limit.

    References
    ----------
    El-Yaniv and Wiener, "On the foundations of noise-free selective classification", JMLR 11, 2010.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1, 0, 1] * 9, [0.1, 0.2, 0.8, 0.9, 0.5, 0.5] * 9)
    >>> goal = {"abstain": "ask", "metric": "selective_accuracy"}
    >>> dr.tradeoff_curve(scores, "coverage", limits=[0.6, 1], **goal)["value"].round(2).tolist()
    [1.0, 0.83]
    """
    scored = rows_of(scores).with_groups(groups)
    parsed = with_varied_limit(scored, measure, goal)
    recipe = Recipe.of(scored.kind, parsed, calibration, use_segment, random_state)
    family = family_for("auto", recipe)
    sample, recipe = draw_sample(scored, recipe, "the curve is tuned and cross-validated")
    rows = sample.scaled(sample.rows)
    splits = [] if cv is None else split_into_folds(rows, sample.n_read, cv, recipe.seed)
    tuner = family.on(recipe, rows)
    limits = default_limits(tuner) if limits is None else limits
    return trace_curve(
        tuner, limits, rows, splits, partial(family.on, recipe), partial(count_rules, tuner.rows)
    )


def trace_curve(
    tuner: Family,
    limits: Iterable[float],
    rows: Rows,
    splits: Sequence[Split],
    tuner_on: Callable[[Rows], Family],
    count: Callable[[list[Rule]], Array],
) -> pd.DataFrame:
    """Tune a rule at each limit on the first constraint, and tabulate as `tradeoff_curve` does.

    `count` gives the tables of `tuner`'s rules, of shape (P, S, C, A, M). `tuner_on` prepares to
    tune on the part of `rows` that a split does not hold out.
    """
    goal = tuner.recipe.goal
    varied = _varied(goal)
    limits = _as_limits(limits, varied[0])
    goals = [_at_limit(goal, limit) for limit in limits.tolist()]

    def tune_each(tuner: Family) -> dict[Hashable, Rule | None]:
        rules = [feasible_rule(tuner, aim, _BUDGET, may_fall_back=True) for aim in goals]
        return dict(enumerate(rules))

    def tune_in_fold(tuning_rows: Rows) -> dict[Hashable, Rule | None]:
        return tune_each(tuner_on(tuning_rows))

    curve = pd.DataFrame(index=pd.Index(limits, name="limit"))
    rules = list(tune_each(tuner).values())
    found = [rule for rule in rules if rule is not None]
    counted = list(np.moveaxis(count(found), -1, 0)) if found else []
    tables = [None if rule is None else counted.pop(0) for rule in rules]
    curve[["value", "measure"]] = _figures(goal, tables)
    if splits:
        held_out = all_together(run_folds(goal, rows, splits, tune_in_fold, _BUDGET))
        tables = [held_out.table(goal, index) for index in range(len(goals))]
        curve[["held_out_value", "held_out_measure"]] = _figures(goal, tables)
    named = varied[0].measure.pooled if len(varied) > 1 else varied[0].measure
    curve.attrs = {"goal": goal.name, "measure": named.text, "is_floor": varied[0].is_floor}
    return curve


def with_varied_limit(rows: ScoredRows, measure: str, keywords: Mapping[str, Any]) -> Goal:
    """Return the goal with a limit on the measure first, in place of any that it had."""
    parts = re.fullmatch(r"(.*?)\s*([<>]=)?\s*(\bin\s[^\]]*)?", str(measure), re.DOTALL)
    assert parts is not None
    subject, operator, where = parts.groups()
    others = keywords.get("constraints") or []
    others = [others] if isinstance(others, str) else list(others)

    def parsed(operator: str) -> Goal:
        limit = f"{subject} {operator} 0 {where or ''}"
        return Goal.of(rows, {**keywords, "constraints": [limit, *others]})

    goal = parsed(operator or "<=")
    if not operator and goal.constraints[0].measure.more_is_better:
        goal = parsed(">=")
    varied = _varied(goal)
    replaced = {(c.measure.text, c.is_floor) for c in varied}
    kept = [c for c in goal.constraints if (c.measure.text, c.is_floor) not in replaced]
    return replace(goal, constraints=(*varied, *kept))


def _varied(goal: Goal) -> list[Constraint]:
    """Return the constraint whose limit is varied: once, or once for each segment."""
    return [c for c in goal.constraints if c.written == goal.constraints[0].written]


def _at_limit(goal: Goal, limit: float) -> Goal:
    varied = [replace(constraint, limit=limit) for constraint in _varied(goal)]
    return replace(goal, constraints=(*varied, *goal.constraints[len(varied) :]))


def default_limits(tuner: Family) -> Floats:
    """Return limits from what the goal gives without any, to the measure's best value."""
    goal = tuner.recipe.goal
    varied = _varied(goal)
    measure = varied[0].measure

    def measure_under(aim: Goal) -> float:
        table = _table(tuner, feasible_rule(tuner, aim, _BUDGET))
        return float(_figures(goal, [table])[0, 1])

    last = measure.highest if varied[0].is_floor else measure.lowest
    if not np.isfinite(last):
        last = measure_under(goal.with_objective(measure.pooled))
    first = measure_under(replace(goal, constraints=goal.constraints[len(varied) :]))
    return np.unique(np.linspace(np.nan_to_num(first, nan=1 - last), last, _N_LIMITS).round(4))


def _table(tuner: Family, rule: Rule | None) -> Array | None:
    return None if rule is None else tuner.rows.tally(rule.space, rule.decide(tuner.rows))


def _figures(goal: Goal, tables: Sequence[Array | None]) -> Floats:
    """Return for each table the goal's value and the varied measure, in its worst segment."""
    varied = _varied(goal)
    figures = np.full((len(tables), 2), np.nan)
    for row, table in zip(figures, tables, strict=True):
        if table is not None:
            values = [constraint.measure(goal.confusion(table))[0] for constraint in varied]
            row[0] = goal.value(table)
            row[1] = np.min(values) if varied[0].is_floor else np.max(values)
    return figures


def _as_limits(limits: Iterable[float], constraint: Constraint) -> Floats:
    measure = constraint.measure
    try:
        numbers = np.array(list(limits), np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    is_valid = np.isfinite(numbers) & (numbers >= measure.lowest) & (numbers <= measure.highest)
    if numbers.ndim != 1 or not numbers.size or not is_valid.all():
        raise InputError(
            Arg("limits"), f" must list numbers from {measure.lowest:g} to {measure.highest:g}."
        )
    if len(numbers) > MAX_TRADEOFF_LIMITS:
        raise LimitError(
            f"a curve is limited to {MAX_TRADEOFF_LIMITS:,} limits, not {len(numbers):,}."
        )
    return numbers
