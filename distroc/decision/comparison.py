"""The gain of one rule over another on the same rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from distroc.data.groups import group_codes
from distroc.data.labels import DecisionSpace, LabelIndex
from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows
from distroc.data.summary import report_size
from distroc.decision.amounts import Stakes
from distroc.decision.dependence import Dependence
from distroc.decision.intervals import parts_of_worst, resample, row_effects
from distroc.errors import InputError, LimitError, listing, warn
from distroc.estimate import Estimate, check_confidence, two_sided_pvalue, undefined, z_score
from distroc.goals.conditions import Scenario
from distroc.goals.confusion import Population
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost
from distroc.kernels.arrays import Floats, Ints
from distroc.rules.rule import Rule

MAX_ROWS = 10**8

# The cells (class, one's action, other's action) that occur, and each layer's sums in them.
Joint = tuple[Ints, Floats]


def paired_gain(
    rule: Rule, baseline: Rule, goal: Goal, rows: ScoredRows, confidence: float
) -> Estimate:
    """The rows' classes are in the order of the rules'."""
    result = rows.shards.aggregate("compare", count_jointly, merge_joints, rule, baseline)
    joint = result.unwrap()
    report_size(result.n_read, result.n_kept, joint[1][0].sum())
    gain = gain_of(goal, joint, confidence)
    if rule.is_like(baseline):
        return replace(gain, low=gain.value, high=gain.value)  # no row could tell them apart
    return gain


def count_jointly(rows: Rows, rule: Rule, baseline: Rule) -> Joint:
    return _joint(rule.space, rows, rule.decide(rows), baseline.decide(rows))


def _joint(space: DecisionSpace, rows: Rows, *decisions: Ints) -> Joint:
    cells = np.ravel_multi_index((rows.codes, *decisions), _shape(space))
    layers = [rows.frequencies, *rows.layers(space)[1:]]
    return merge_joints([(np.asarray(cells), np.array(layers))])


def _shape(space: DecisionSpace) -> tuple[int, ...]:
    return len(space.classes), len(space.actions), len(space.actions)


def merge_joints(parts: list[Joint]) -> Joint:
    cells, layers = map(np.hstack, zip(*parts, strict=True))
    distinct, places = np.unique(cells, return_inverse=True)
    return distinct, np.array([np.bincount(places, own) for own in layers], np.float64)


def gain_of(goal: Goal, joint: Joint, confidence: float) -> Estimate:
    """The standard error is from a Bayesian bootstrap of the rows, with both decisions together.

    The interval and the test allow for one more row, on which the rules differ as much as they can.
    """
    from scipy.special import ndtr, ndtri

    check_confidence(confidence)
    n_classes, goal = len(goal.labels), replace(goal, constraints=())  # they have no part in it
    true, *preds = np.unravel_index(joint[0], _shape(goal.space))
    support = np.bincount(true, joint[1][0], n_classes)
    goal.check(support)
    goal.warn_of_absent_classes(support)
    if goal.scenarios and goal.space.has_amounts:
        return _gain_with_amounts(goal.scenarios[0], true, preds, joint[1], confidence)
    parts = parts_of_worst(goal, support)

    def counts_of(amounts: Floats) -> Floats:
        counts = np.zeros((2, *goal.space.is_hit.shape, amounts.shape[1]))
        for table, pred in zip(counts, preds, strict=True):
            np.add.at(table, (true, pred), amounts)
        return counts

    def losses_of(amounts: Floats) -> Floats:
        """Over (rule, part, draw)."""
        if isinstance(goal.objective, Cost):  # of the cells that occur, which may be few of many
            sizes = np.bincount(true, amounts[:, 0], n_classes)
            prices = [
                (s.costs, Population.of(sizes, s.priors).row_share[true, 0])
                for s in goal.objective.scenarios
            ]
            return np.array(
                [
                    [
                        np.einsum("i,ij->j", costs[true, pred] * shares, amounts)
                        for costs, shares in prices
                    ]
                    for pred in preds
                ]
            )
        both = [goal.confusions(table) for table in counts_of(amounts)]
        losses = np.array([[part.losses(at) for part in parts] for at in both])
        return np.where(np.isfinite(losses), losses, np.nan)

    counts = counts_of(joint[1][0, :, None])
    own, other = losses_of(joint[1][0, :, None])[..., 0]
    value = float(other.max() - own.max())
    if math.isnan(value):
        warn(f"the gain is NaN, because {goal.name} is undefined for one of the rules.")
        return replace(undefined(confidence), statistic=math.nan, pvalue=math.nan)
    draws = resample(
        true, joint[1][0], np.full(n_classes, goal.objective.weighs_classes(goal.priors))
    )
    drawn = np.concatenate(list(map(losses_of, draws)), axis=2)
    stderr = float(np.std(drawn[1].max(axis=0) - drawn[0].max(axis=0), ddof=1))

    # From here on, the arrays are over (own part, other's part).
    gains, n = other - own[:, None], len(parts)
    covariance = np.cov(drawn.reshape(2 * n, -1))
    variances = covariance.diagonal()[:n, None] + covariance.diagonal()[n:] - 2 * covariance[:n, n:]
    effects = np.array([[row_effects(part, rule[..., 0]) for part in parts] for rule in counts])
    better, worse = np.moveaxis(effects if goal.objective.sign > 0 else effects[..., ::-1], 2, 0)
    steps = worse[0][:, None] + better[1], better[0][:, None] + worse[1]
    errors = [np.sqrt(np.maximum(variances, 1e-300) + step**2) for step in steps]
    # Any part of one rule could seem its worst by chance, so those ends must all hold at once.
    quantile = -ndtri((1 - confidence) / 2 / n)
    low = (gains - steps[0] - quantile * errors[0]).max(axis=1).min()
    high = (gains + steps[1] + quantile * errors[1]).min(axis=0).max()
    # The quantile at which the nearer end would be 0.
    reach = np.maximum(
        ((gains - steps[0]) / errors[0]).max(axis=1).min(),
        -((gains + steps[1]) / errors[1]).min(axis=0).max(),
    )
    size = min(reach, -ndtri(np.minimum(n * ndtr(-reach), 0.5)))
    return Estimate(
        value=value,
        low=float(low),
        high=float(high),
        confidence=confidence,
        stderr=stderr,
        statistic=z_score(value, stderr),
        pvalue=two_sided_pvalue(max(size, 0.0)),
    )


def _gain_with_amounts(
    scenario: Scenario, true: Ints, preds: list[Ints], sums: Floats, confidence: float
) -> Estimate:
    assert scenario.amount_costs is not None
    tables, (own, other) = (scenario.costs, scenario.amount_costs), preds
    fixed, per_amount = (costs[true, other] - costs[true, own] for costs in tables)
    population = Population.of(np.bincount(true, sums[0], len(tables[0])), scenario.priors)
    value = float(population.row_share[true, 0] @ (fixed * sums[0] + per_amount * sums[1]))
    # Either rule may take the action that costs the most for each unit, and the other the least.
    dearest, cheapest = tables[1].argmax(axis=1), tables[1].argmin(axis=1)
    classes = np.arange(len(dearest))
    spans = [
        np.outer(costs[classes, dearest] - costs[classes, cheapest], [1, -1]) for costs in tables
    ]
    reach = (
        np.hstack([spans[0], np.outer(np.ptp(tables[0], axis=1), [1, -1])]),
        np.pad(spans[1], ((0, 0), (0, 2))),
    )
    kept = sums[0] > 0
    stakes = Stakes(true[kept], sums[:, kept], fixed[kept], per_amount[kept])
    lower, plain, higher = stakes.draws(scenario, reach)
    tail, stderr = (1 - confidence) / 2, float(plain.std())
    beyond = min((lower <= 0).sum(), (higher >= 0).sum())
    return Estimate(
        value=value,
        low=float(np.quantile(lower, tail)),
        high=float(np.quantile(higher, 1 - tail)),
        confidence=confidence,
        stderr=stderr,
        statistic=z_score(value, stderr),
        pvalue=min(2 * (int(beyond) + 1) / (len(plain) + 1), 1.0),
    )


def gain_in_memory(
    goal: Goal,
    decided: Rows,
    other: Ints,
    groups: Ints | None,
    confidence: float,
    *,
    has_sampling_weights: bool = False,
) -> Estimate:
    """Of the decisions that are the rows' values, over the other ones."""
    check_confidence(confidence)
    cells, layers = _joint(goal.space, decided, decided.values, other)
    if groups is not None:
        dependence = Dependence(goal, decided, groups, decided.values, other)
        layers = layers / dependence.design_effects([goal.objective], confidence)[0]
    return gain_of(goal, (cells, layers), confidence)


def decided_by_both(
    rule: Rule, rows: ScoredRows, baseline: Rule, other_rows: ScoredRows, groups: Any
) -> tuple[Rows, Ints, Ints | None]:
    """The two may be sharded differently, so the decisions are paired in memory."""
    where = "the baseline's list of classes"
    order = LabelIndex(rule.space.classes).order_of(baseline.space.classes, where)
    (decided, codes), (other, _) = decisions(rule, rows, groups), decisions(baseline, other_rows)
    index = LabelIndex(rule.space.actions, "action")
    if unpriced := [own for own in baseline.space.actions if index.of_name(own) is None]:
        raise InputError(
            f"this point's goal cannot judge the baseline's action {listing(unpriced)}. Compare "
            "the baseline with this point instead."
        )
    actions = np.array([index.require(own, "the baseline") for own in baseline.space.actions])
    other = replace(other, codes=np.argsort(order)[other.codes], values=actions[other.values])
    for name, what in (("origins", "rows"), ("codes", "true classes"), ("weights", "weights")):
        if not np.array_equal(getattr(decided, name), getattr(other, name)):
            raise InputError(
                f"scores and baseline_scores differ in their {what}. Give the same rows in the "
                "same order, and drop a row that lacks a score from both."
            )
    return decided, other.values, codes


def decisions(rule: Rule, rows: ScoredRows, groups: Any = None) -> tuple[Rows, Ints | None]:
    """Rows whose values are the rule's decisions, and the group of each."""
    if (n_rows := sum(rows.shards.sizes or [0])) > MAX_ROWS:
        raise LimitError(
            f"groups and baseline_scores are limited to {MAX_ROWS:,} rows, not {n_rows:,}."
        )
    results = rows.shards.collect("decide", _decide, [rule] * len(rows.shards))
    starts = np.cumsum([0, *(result.n_read for result in results)])
    parts = zip(results, starts, strict=False)
    decided = Rows.concatenate([result.unwrap().with_origins(start) for result, start in parts])
    if rows.memory is not None:  # they were dropped before they were cut into shards
        decided, n_read = decided.with_columns(origin=rows.memory.origins), rows.n_read
    else:
        report_size(n_read := int(starts[-1]), len(decided), decided.frequencies.sum())
    return decided, None if groups is None else group_codes(groups, n_read, decided.origins)


def _decide(rows: Rows, rule: Rule) -> Rows:
    return replace(rows, values=rule.decide(rows).astype(np.int16))
