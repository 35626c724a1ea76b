"""The gain of one rule over another on the same rows."""

import math
from dataclasses import replace

import numpy as np

from distroc.data.rows import Rows
from distroc.decision import bootstrap
from distroc.decision.cells import Cells, Tally
from distroc.decision.dependence import Dependence
from distroc.errors import warn
from distroc.estimate import Estimate, check_confidence, two_sided_pvalue, undefined, z_score
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Floats, Ints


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

    def losses_of(batch: bootstrap.Batch) -> Floats:
        """Return the losses over (rule, part, version)."""
        values = [bootstrap.measure(goal, parts, cells, batch, rule) for rule in (0, 1)]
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
    effects = np.array([bootstrap.extra_row_effects(goal.seeking(part), cells) for part in parts])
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
