"""The gain of one rule over another on the same rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import DecisionSpace, LabelIndex
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.data.segments import SegmentIndex
from distroc.data.summary import add_arrays
from distroc.decision import bootstrap, doubts
from distroc.decision.cells import Cells, Decider, Tally, count_cells
from distroc.decision.dependence import Dependence
from distroc.decision.evaluation import (
    BASELINE_SCORES,
    decide_in_memory,
    dependence_of,
    evaluate,
    match,
)
from distroc.decision.record import Record
from distroc.decision.results import Outcome
from distroc.errors import InputError, check_choice, collecting, listing, warn
from distroc.estimate import Estimate, check_confidence, two_sided_pvalue, undefined, z_score
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.rules.rule import Rule, has_argmax


@dataclass(frozen=True)
class Baseline:
    """Another rule, fitted to the way in which a point numbers its actions and segments."""

    rule: Rule
    actions: Ints  # the place of each of its actions among the point's
    segments: Ints | None  # the place of each of the point's segments among its own

    @classmethod
    def of(cls, rule: Rule, space: DecisionSpace) -> "Baseline":
        index = LabelIndex(space.actions, "action")
        unpriced = [action for action in rule.space.actions if index.of_name(action) is None]
        if unpriced:
            raise InputError(
                f"this point's goal cannot judge the baseline's action {listing(unpriced)}. "
                "Compare the baseline with this point instead."
            )
        actions = np.array([index.of_name(action) for action in rule.space.actions])
        if "segment" not in rule.needs:
            return cls(rule, actions, None)
        # A segment that the baseline does not know has no rows here, or they were refused.
        places = map(SegmentIndex(rule.space.segments).of_value, space.segments)
        return cls(rule, actions, np.array([place or 0 for place in places]))

    def decide(self, rows: Rows) -> Ints:
        rows = replace(rows, values=rows.columns.get(BASELINE_SCORES, rows.values))
        return self.actions[self.rule.decide(rows.with_segments(self.segments))]


@dataclass(frozen=True)
class Always:
    """The baseline that takes one action, whatever the scores are."""

    action: int  # its place among the point's

    def decide(self, rows: Rows) -> Ints:
        return np.full(len(rows), self.action)


class Pairing(NamedTuple):
    """A point's rule and a baseline, with the rows on which both can decide."""

    rule: Rule
    baseline: Decider
    goal: Goal
    rows: ScoredRows
    are_alike: bool  # whether no row could tell them apart


def _pair(
    record: Record, scores: Scores, baseline: str | Record | Always, baseline_scores: Scores | None
) -> Pairing:
    rule, goal, rows = match(record, scores)
    if isinstance(baseline, Always):
        return Pairing(rule, baseline, goal, rows, are_alike=False)
    if isinstance(baseline, Record):
        if baseline_scores is None:
            doubts.refuse_other_model(record, baseline)
        other_rule, _, other_rows = match(baseline, baseline_scores or scores)
    else:
        other_rows = rows if baseline_scores is None else rows_of(baseline_scores)
        other_rule = _named_rule(baseline, other_rows.kind, goal, rows.class_sizes)
        other_rows = other_rows.matched(goal.labels, other_rule.kind)
    other_rule.require(rows.further)
    has_same_scores = baseline_scores in (None, scores) and other_rows.labels == rows.labels
    if not has_same_scores:
        rows = rows.with_scores_of(other_rows, BASELINE_SCORES)
    are_alike = has_same_scores and rule.space == other_rule.space and rule.is_like(other_rule)
    return Pairing(rule, Baseline.of(other_rule, goal.space), goal, rows, are_alike)


def compare(
    record: Record,
    scores: Scores,
    baseline: str | Record | Always,
    baseline_scores: Scores | None,
    confidence: float,
    groups: Any,
) -> Estimate:
    """Estimate a point's gain over a baseline, as `OperatingPoint.compare` describes."""
    rule, other, goal, rows, are_alike = _pair(record, scores, baseline, baseline_scores)
    deciders: list[Decider] = [rule, other]
    if groups is None:
        cells = count_cells(rows, goal.space, deciders)
        counts = cells.counts(goal.space)
        gain = gain_of(goal, cells, confidence)
    else:
        decided = decide_in_memory(rows.with_groups(groups), deciders)
        decisions, baseline_decisions = decided.values.T
        counts = pooled(decided.tally(goal.space, decisions))
        gain = gain_in_memory(
            goal,
            replace(decided, values=decisions),
            baseline_decisions,
            decided.groups,
            confidence,
            has_sampling_weights=rows.has_sampling_weights,
        )

    if are_alike:
        return replace(gain, low=gain.value, high=gain.value)
    if not record.origin.has_counts(counts):
        return gain
    # These may be the rows that chose the point. One more pass tells.
    with collecting():  # the comparison has given its warnings
        return replace(gain, optimistic=evaluate(record, scores).is_optimistic)


def evaluate_baseline(
    record: Record,
    scores: Scores,
    baseline: str | Record | Always,
    baseline_scores: Scores | None,
    groups: Any,
) -> tuple[Outcome, Dependence | None]:
    """Judge a baseline by the point's goal, and tell how its rows depend on each other."""
    rule, other, goal, rows, _ = _pair(record, scores, baseline, baseline_scores)
    table = rows.shards.aggregate("count", _count, add_arrays, goal.space, other).unwrap()
    outcome = Record.judge(rule, goal, table, None).outcome
    if rows.has_sampling_weights:
        outcome = outcome.with_sampled_cells(count_cells(rows, goal.space, [other]), goal.space)
    if groups is None:
        return outcome, None
    return outcome, dependence_of(goal, rows, other, groups)


def _count(rows: Rows, space: DecisionSpace, decider: Decider) -> Array:
    return rows.tally(space, decider.decide(rows))


def check_named_rule(name: str, record: Record) -> None:
    """Refuse argmax or the Bayes rule, if this point's goal or kind of scores has none."""
    _named_rule(name, record.rule.kind, record.goal, lambda: record.outcome.counts.sum(axis=1))


def _named_rule(name: str, kind: ScoreKind, goal: Goal, class_sizes: Callable[[], Array]) -> Rule:
    """Return the baseline that needs no tuning: argmax, or the Bayes rule."""
    check_choice("baseline", name, ("auto", "argmax", "bayes"))
    if not kind.has_columns:
        raise InputError("a marker has no argmax or Bayes rule. Give another point as baseline.")
    if name != "bayes" and has_argmax(goal.space, kind):
        return Rule.argmax(goal.space, kind)
    if name == "argmax":
        raise InputError("argmax needs every class as an action. Use baseline='bayes'.")
    costs = goal.bayes_costs(class_sizes())
    if costs is None:
        other = "'argmax'" if has_argmax(goal.space, kind) else "another point"
        raise InputError(f"{goal.name} has no Bayes rule. Give {other} as baseline.")
    return Rule.least_cost(goal.space, kind, costs)


def gain_in_memory(
    goal: Goal,
    decided: Rows,
    other: Ints,
    groups: Ints | None,
    confidence: float,
    *,
    has_sampling_weights: bool = False,
) -> Estimate:
    """Estimate the gain of the decisions that are the rows' values over the `other` ones."""
    check_confidence(confidence)
    decisions = [decided.values, other]
    cells = Tally.of(goal.space, decided, decisions, has_sampling_weights).cells()
    if groups is not None:
        dependence = Dependence(goal, decided, groups, decisions, has_sampling_weights)
        cells = cells.with_design_effect(*dependence.design_effects([goal.objective], confidence))
    return gain_of(goal, cells, confidence)


def gain_of(goal: Goal, cells: Cells, confidence: float) -> Estimate:
    """Estimate the gain of the cells' first rule over their second.

    The standard error is from a bootstrap of both rules' decisions together. The interval and the
    test allow for one more row, on which the rules differ as much as they can.
    """
    check_confidence(confidence)
    goal = replace(goal, constraints=())  # they have no part in the gain
    cells = cells.pooled()
    goal.check(cells.support)
    goal.warn_of_absent_classes(cells.support)
    parts = goal.objective.parts(cells.support)

    def losses_of(batches: bootstrap.Batches) -> Floats:
        """Return the losses over (rule, part, version)."""
        values = [bootstrap.measure(goal, parts, cells, batches, rule) for rule in (0, 1)]
        return np.where(np.isfinite(values), goal.objective.sign * np.array(values), np.nan)

    losses, baseline_losses = losses_of(bootstrap.observed(cells))[..., 0]
    value = float(baseline_losses.max() - losses.max())
    if math.isnan(value):
        warn(f"the gain is NaN, because {goal.name} is undefined for one of the rules.")
        return replace(undefined(confidence), statistic=math.nan, pvalue=math.nan)

    is_stratum = np.full(len(goal.labels), goal.objective.weighs_classes(goal.priors))
    drawn = np.concatenate([losses_of(b) for b in bootstrap.resample(cells, is_stratum)], axis=2)
    stderr = float(np.std(drawn[1].max(axis=0) - drawn[0].max(axis=0), ddof=1))

    # These arrays are over (the rule's part, the baseline's part).
    n_parts = len(parts)
    covariance = np.cov(drawn.reshape(2 * n_parts, -1))
    variances = (
        covariance.diagonal()[:n_parts, None]
        + covariance.diagonal()[n_parts:]
        - 2 * covariance[:n_parts, n_parts:]
    )
    better, worse = _extra_row_effects(goal, cells.of_rule(0))
    baseline_better, baseline_worse = _extra_row_effects(goal, cells.of_rule(1))
    low, high, pvalue = _interval_and_test(
        gains=baseline_losses - losses[:, None],
        variances=np.maximum(variances, 1e-300),
        steps_down=worse[:, None] + baseline_better,
        steps_up=better[:, None] + baseline_worse,
        confidence=confidence,
    )
    return Estimate(
        value=value,
        low=low,
        high=high,
        confidence=confidence,
        stderr=stderr,
        statistic=z_score(value, stderr),
        pvalue=pvalue,
    )


def _extra_row_effects(goal: Goal, cells: Cells) -> tuple[Floats, Floats]:
    """Return how much better, and how much worse, one more row could make each part of the goal."""
    parts = goal.objective.parts(cells.support)
    effects = np.array(
        [bootstrap.extra_row_effects(goal.with_objective(part), cells) for part in parts]
    )
    lower, higher = effects.T
    return (lower, higher) if goal.objective.sign > 0 else (higher, lower)


def _interval_and_test(
    gains: Floats, variances: Floats, steps_down: Floats, steps_up: Floats, confidence: float
) -> tuple[float, float, float]:
    """Return the ends of the interval and the p-value, for the gain between the two worst parts."""
    from scipy.special import ndtr, ndtri

    lowered = gains - steps_down
    raised = gains + steps_up
    errors_down = np.sqrt(variances + steps_down**2)
    errors_up = np.sqrt(variances + steps_up**2)
    # Any part of one rule could seem its worst by chance, so those ends must all hold at once.
    n_parts = len(gains)
    quantile = -ndtri((1 - confidence) / 2 / n_parts)
    low = (lowered - quantile * errors_down).max(axis=1).min()
    high = (raised + quantile * errors_up).min(axis=0).max()

    # The test finds the quantile at which the nearer end would be 0.
    nearest = np.maximum(
        (lowered / errors_down).max(axis=1).min(), -(raised / errors_up).min(axis=0).max()
    )
    corrected = min(nearest, -ndtri(np.minimum(n_parts * ndtr(-nearest), 0.5)))
    return float(low), float(high), two_sided_pvalue(max(corrected, 0.0))
