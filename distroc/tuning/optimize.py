"""`optimize`: the best operating point for a goal, with no surface."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.data.summary import count_support
from distroc.decision.point import OperatingPoint
from distroc.decision.profile import Profile
from distroc.decision.record import Certificate, Record
from distroc.errors import Arg, InputError
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.goals.measures import SelectiveAccuracy, quote
from distroc.kernels.arrays import Array
from distroc.rules.calibration import Calibration
from distroc.rules.rule import Rule, count_beside_argmax
from distroc.tuning.budget import Budget
from distroc.tuning.cross_validation import Guaranteed, folds_of_every_rule, summarise
from distroc.tuning.families import Family, Weights, fallback, family_for
from distroc.tuning.guarantee import Guarantee, guaranteed_rule
from distroc.tuning.infeasible import infeasible
from distroc.tuning.recipe import Recipe, draw_sample
from distroc.tuning.refit import refit_on_all_rows
from distroc.tuning.search.branch_and_bound import search_and_prove


@takes_goal
def optimize(
    scores: Scores,
    *,
    rule: str = "auto",
    confidence: float | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    random_state: Any = 0,
    groups: Any = None,
    cv: Any = None,
    calibration: str = "auto",
    use_segment: bool = False,
    **goal: Unpack[GoalKeywords],
) -> OperatingPoint:
    """Tune the decision rule that serves a goal best.

    The point's value on these rows is optimistic. `cross_validate` tells what to expect on new
    rows.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    rule : {"auto", "weights", "risk", "calibrated"}
        `calibrated` fits probabilities to the rows, gives each constraint a price, and takes the
        action of least expected cost. `weights` tunes class weights, or a marker's thresholds; only
        it has `.bound` and `.proven`. `risk` tunes an offset for each class's expected cost. `auto`
        is `calibrated` wherever that suits the goal, and else `weights`.
    confidence : float, optional
        Make all constraints hold on new data with this probability. Each must limit a proportion.
        If the metric is a proportion, the point's `.guaranteed_value` bounds it too.
    effort : float
        Scales the work of the search for weights. The work is counted, not timed, so a result
        does not depend on the machine's speed or its number of cores.
    time_limit : float, optional
        Seconds after which the search ends early.
    random_state : int
        The same seed gives the same result, up to how the processor rounds.
    groups : array-like of shape (N,), optional
        Rows of one group stay in one fold.
    cv : "auto", int, splitter or iterable of (train, test) indices, optional
        Cross-validate every rule on these folds, and keep the results in the point's `.held_out`.
        `"auto"` is five folds, or as many as the rows allow. With `confidence`, each fold makes
        its own guarantee.
    calibration : {"auto", "matrix", "temperature"}
        `auto` picks the calibrator with the lower held-out log loss.
    use_segment : bool
        Let the rule look at a row's segment.
    **goal

    Returns
    -------
    OperatingPoint
        The rule, with its results on these rows.

    Raises
    ------
    InfeasibleError
        If no point meets the constraints. It says whether that is proven, and what would do.

    See Also
    --------
    cross_validate : What each rule gives on held-out rows.
    tradeoff_curve : The best value at each limit on a measure.

    References
    ----------
    Elkan, "The foundations of cost-sensitive learning", IJCAI, 2001.

    Narasimhan, Ramaswamy, Saha and Agarwal, "Consistent multiclass algorithms for complex
    performance measures", ICML, 2015.

    Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", ICML, 2017.

    Angelopoulos, Bates, Candès, Jordan and Lei, "Learn then Test: calibrating predictive algorithms
    to achieve risk control", 2021.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
    >>> dr.optimize(scores, costs=[[0, 1], [5, 0]], rule="weights")
    <OperatingPoint: cost 0.25, proven best; predict 'b' where its probability is above 0.2139>
    """
    rows = rows_of(scores).with_groups(groups)
    budget = Budget.of(effort, time_limit)
    full_goal = Goal.of(rows, goal)
    recipe = Recipe.of(rows.kind, full_goal, calibration, use_segment, random_state)
    family = family_for(rule, recipe)

    # 1. Take the rows into memory; of very many, take a stratified sample.
    sample, recipe = draw_sample(rows, recipe, "the rule is counted on all rows, but first fitted")
    sampled_rows = sample.scaled(sample.rows)

    # 2. For a guarantee, keep some rows back to test the rule on.
    guarantee = None if confidence is None else Guarantee.plan(recipe, sample, confidence)
    tuning_rows = recipe.tuning_rows(guarantee.holdout.tuning_rows if guarantee else sampled_rows)

    # 3. If asked, cross-validate. That only reports, and has no say in the rule.
    guaranteed = Guaranteed(family, guarantee.confidence) if guarantee else None
    folds = [] if cv is None else folds_of_every_rule(recipe, sample, cv, budget, guaranteed)

    # 4. Calibrate the scores, by temperature scaling or matrix scaling.
    fitted_calibration = recipe.calibrate(tuning_rows) if family.needs_calibration else None
    tuner = family(recipe, tuning_rows, fitted_calibration)

    # 5. Tune. The calibrated rule linearises the goal by Frank-Wolfe, prices the constraints by
    #    dual ascent, and takes the Bayes rule for the costs that result.
    if guarantee:
        # It does so for ever stricter limits, and fixed-sequence testing picks one of those rules.
        # It competes with the thresholds on a raw score that pass their tests on all rows.
        found = _tune_and_test(tuner, guarantee, rows, budget)
    else:
        # It does so once. A simple rule is kept if tuning promises no clear gain, and the search
        # for weights takes over where the calibrated rule cannot serve the goal.
        found = _tune(tuner, rows, sample.is_whole, budget, may_fall_back=rule == "auto")

    # 6. Record the rule's counts on all rows, and what monitoring will need.
    record = _record(found, full_goal, rows)
    _refuse_free_abstention(full_goal, record)
    is_sampled = rows.has_sampling_weights or not sample.is_whole
    profile = Profile.of(record.rule, full_goal, sampled_rows, weights_are_counts=not is_sampled)
    held_out = summarise(recipe.goal, folds, found.tuner.name, is_sampled) if folds else None
    fitting_rows = guarantee.holdout.tuning_rows if guarantee else sampled_rows
    are_scaled = is_sampled or len(fitting_rows) < len(sampled_rows)
    kept = _calibration_to_keep(found, fitting_rows, are_scaled)
    return OperatingPoint(replace(record, profile=profile, calibration=kept), held_out)


@dataclass(frozen=True)
class _Found:
    """A tuned rule, with its table on all rows and that of plain argmax."""

    tuner: Family
    rule: Rule
    table: Array
    argmax_table: Array | None
    certificate: Certificate


def _tune_and_test(tuner: Family, guarantee: Guarantee, rows: ScoredRows, budget: Budget) -> _Found:
    def count(rules: list[Rule]) -> Array:
        return count_beside_argmax(rows, rules)[0]

    rule, certificate = guaranteed_rule(guarantee, tuner, count, budget)
    tables, argmax_table = count_beside_argmax(rows, [rule])
    return _Found(tuner, rule, tables[..., 0], argmax_table, certificate)


def _tune(
    tuner: Family, rows: ScoredRows, has_all_rows: bool, budget: Budget, *, may_fall_back: bool
) -> _Found:
    """Find the best rule that meets the constraints on all rows, or raise `InfeasibleError`."""
    goal = tuner.recipe.goal
    certificate = Certificate()
    if not has_all_rows and tuner.depends_on_counts(goal):
        rule, table, argmax_table = refit_on_all_rows(rows, tuner, budget)
    else:
        if isinstance(tuner, Weights) and tuner.is_provable:
            certificate = search_and_prove(tuner.search, goal, budget)
            rule, _ = tuner.best_found(goal)
        else:
            rule, _ = tuner.tune(goal, budget)
        tables, argmax_table = count_beside_argmax(rows, [rule])
        table = tables[..., 0]

    _, rank = goal.best_of(table[..., None])
    other_tuner = fallback(tuner, goal, rule, rank, budget) if may_fall_back else None
    if other_tuner:
        return _tune(other_tuner, rows, has_all_rows, budget, may_fall_back=False)
    if rank.miss:
        raise infeasible(tuner, table, certificate.proven, budget)
    if rank.loss == np.inf:
        raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
    if certificate.bound is not None or certificate.proven:
        # The search counts in another order, so its bound may differ from this loss by rounding.
        sign = goal.objective.sign
        least = rank.loss if certificate.proven else min(sign * (certificate.bound or 0), rank.loss)
        certificate = replace(certificate, bound=sign * least)
    return _Found(tuner, rule, table, argmax_table, certificate)


def _record(found: _Found, goal: Goal, rows: ScoredRows) -> Record:
    rule = found.rule
    table = found.table
    argmax_table = found.argmax_table
    if rule.space != goal.space:  # the segments had no say in the rule, but get their own counts
        rule = replace(rule, space=goal.space)
        tables, argmax_table = count_beside_argmax(rows, [rule])
        table = tables[..., 0]
    return Record.judge(rule, goal, table, argmax_table, found.certificate).tuned_on(rows)


def _calibration_to_keep(found: _Found, rows: Rows, are_scaled: bool) -> Calibration | None:
    """Return the tuner's calibration, with the effective number of `rows` that fitted it."""
    calibration = found.tuner.calibration
    if calibration is None or found.rule.name == "weights":
        return None
    weights = rows.frequencies
    weight_per_draw = weights @ weights / weights.sum() if are_scaled else 1.0  # Kish's formula
    support = count_support(found.tuner.rows, len(found.rule.space.classes)) / weight_per_draw
    shifts = calibration.segment_shifts if "segment" in found.rule.needs else None
    return replace(calibration, segment_shifts=shifts, support=support.round(3))


def _refuse_free_abstention(goal: Goal, record: Record) -> None:
    """Refuse a rule that abstains only because nothing in the goal speaks against that."""
    abstentions = np.flatnonzero(~goal.space.is_class)
    if len(abstentions) != 1 or not goal.space.is_class.any():
        return
    is_free = not any(
        scenario.costs[:, abstentions].any() or scenario.amount_costs is not None
        for scenario in (goal.cost.scenarios if goal.cost else ())
    )
    decides_nothing = not pooled(record.outcome.table)[:, goal.space.is_class].any()
    rewards_abstaining = isinstance(goal.objective, SelectiveAccuracy) or (
        bool(goal.scenarios) and all(scenario.costs.min() >= 0 for scenario in goal.scenarios)
    )
    if is_free and (decides_nothing or (rewards_abstaining and not goal.constraints)):
        action = goal.space.actions[abstentions[0]]
        raise InputError(
            f"the action {action!r} is free and nothing limits it, so the best rule would take it "
            "for nearly every row. Give it a column in ",
            Arg("costs"),
            ", or a limit like ",
            Arg("constraints", [f"share[{quote(action)}] <= 0.2"]),
            ".",
        )
