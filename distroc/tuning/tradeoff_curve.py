"""`tradeoff_curve`: what each limit on one measure costs, on the tuning rows and held out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.errors import Arg, InputError, LimitError
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Floats
from distroc.parallel.threads import blas_on_one_thread, map_in_threads
from distroc.rules.rule import count_rules
from distroc.tuning.cross_validation import FOLD_EFFORT, tuned
from distroc.tuning.families import FAMILIES, family_for
from distroc.tuning.recipe import Recipe, Setup
from distroc.tuning.search.problem import Budget
from distroc.tuning.splits import Splitter

MAX_LIMITS = 1000
_N_LIMITS = 11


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
    rows = rows_of(scores)
    free, varied = _goals(rows, measure, goal)
    whole = replace(free, constraints=(*free.constraints, *varied))
    recipe = Recipe.of(rows.kind, whole, calibration, use_segment, random_state)
    family, budget = FAMILIES[family_for("auto", recipe)], Budget(FOLD_EFFORT)
    splitter = Splitter.of_sample(rows, whole, groups, recipe.seed)
    splits = [] if cv is None else splitter.splits(cv)

    def worst(table: Any) -> float:
        values = [own.measure(whole.confusion(table))[0] for own in varied]
        return float(np.min(values) if varied[0].is_floor else np.max(values))

    def table_of(setup: Setup, aim: Goal, on: Rows) -> Any:
        rule = tuned(family(setup.but(goal=aim)), budget)
        return (
            np.full(whole.space.shape, np.nan) if rule is None else count_rules(on, [rule])[..., 0]
        )

    setup = Setup(recipe, splitter.rows)
    if limits is None:
        own, is_floor = varied[0].measure, varied[0].is_floor
        end = own.highest if is_floor else own.lowest
        if not np.isfinite(end):
            end = worst(table_of(setup, free.seeking(own.pooled), setup.rows))
        start = np.nan_to_num(worst(table_of(setup, free, setup.rows)), nan=1 - end)
        limits = np.unique(np.linspace(start, end, _N_LIMITS).round(4))
    limits = _as_limits(limits, varied[0])
    aims = [
        replace(free, constraints=(*free.constraints, *(replace(c, limit=limit) for c in varied)))
        for limit in limits.tolist()
    ]

    def tables(job: tuple[Setup, Rows]) -> Any:
        return np.array([table_of(job[0], aim, job[1]) for aim in aims])

    folds = [(Setup(recipe, splitter.rows[known]), splitter.rows[new]) for known, new in splits]
    with blas_on_one_thread():
        tuning, *held_out = map_in_threads(tables, [(setup, setup.rows), *folds])
    columns, parts = (
        {},
        {"": tuning} | ({"held_out_": np.sum(held_out, axis=0)} if held_out else {}),
    )
    for prefix, own_tables in parts.items():
        figures = [
            (np.nan, np.nan) if np.isnan(t).any() else (whole.value(t), worst(t))
            for t in own_tables
        ]
        columns[f"{prefix}value"], columns[f"{prefix}measure"] = np.array(figures).T
    curve = pd.DataFrame(columns, pd.Index(limits, name="limit"))
    name = varied[0].measure.pooled.text if varied[1:] else varied[0].measure.text
    curve.attrs = {"goal": whole.name, "measure": name, "is_floor": varied[0].is_floor}
    return curve


def _goals(
    rows: ScoredRows, measure: str, keywords: Mapping[str, Any]
) -> tuple[Goal, list[Constraint]]:
    """The goal without a limit on the measure; and that limit, once or for each segment."""
    parts = re.fullmatch(r"(.*?)\s*([<>]=)?\s*(\bin\s[^\]]*)?", str(measure), re.DOTALL)
    assert parts is not None
    subject, operator, where = parts.groups()
    given = keywords.get("constraints") or []
    given = [given] if isinstance(given, str) else list(given)

    def parsed(operator: str) -> Goal:
        return Goal.of(
            rows, {**keywords, "constraints": [f"{subject} {operator} 0 {where or ''}", *given]}
        )

    goal = parsed(operator or "<=")
    if not operator and goal.constraints[0].measure.is_merit:
        goal = parsed(">=")
    varied = [own for own in goal.constraints if own.written == goal.constraints[0].written]
    limited = {(own.measure.text, own.is_floor) for own in varied}
    kept = (own for own in goal.constraints if (own.measure.text, own.is_floor) not in limited)
    return replace(goal, constraints=tuple(kept)), varied


def _as_limits(limits: Iterable[float], constraint: Constraint) -> Floats:
    measure = constraint.measure
    try:
        numbers = np.array(list(limits), np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    inside = np.isfinite(numbers) & (numbers >= measure.lowest) & (numbers <= measure.highest)
    if numbers.ndim != 1 or not numbers.size or not inside.all():
        raise InputError(
            Arg("limits"), f" must list numbers from {measure.lowest:g} to {measure.highest:g}."
        )
    if len(numbers) > MAX_LIMITS:
        raise LimitError(f"a curve is limited to {MAX_LIMITS:,} limits, not {len(numbers):,}.")
    return numbers
