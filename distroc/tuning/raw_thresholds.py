"""Rules of one threshold on a raw score. They need no fitting, so all rows can test them.

As the threshold falls, one row after another switches to one action. The tests hold for all
thresholds at once, so the rows may choose any that passes:

- A proportion that only rises or only falls, such as a recall, needs no correction. If a wrong
  threshold passes, so does the one at which the true proportion crosses the limit.
- A proportion whose trials come or go, such as a precision, is tested after each trial, at a level
  that allows for that. No test waits for another, so a small first sample ends nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import DecisionSpace
from distroc.data.rows import Rows
from distroc.goals.measures import Measure
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.rules.rule import Rule
from distroc.tuning.claims import FAILURE, NO_TRIAL, SUCCESS, Claim
from distroc.tuning.families import Calibrated, Family, Weights
from distroc.tuning.proportion_tests import Bets, binomial_pvalues, repeated_test_level

_MOST_SCORES = 2  # more would each get too small a share of the chance of error
_LABEL_FREE_WEIGHT = 1 / 3  # a share of rows is cheap to test, so it gets less of that chance
_AT_CAPACITY_SHARE = 0.9
_MOST_FAILURES = 1000  # beyond as many expected failures, the exact level takes too long
_LONG_RUN_SHARE = 0.2  # for the thresholds beyond, by Bonferroni's correction


class Trend(Enum):
    """How a claim's proportion changes as more rows take the action."""

    RISES = auto()
    FALLS = auto()
    GAINS_TRIALS = auto()
    LOSES_TRIALS = auto()


class RawScore(NamedTuple):
    """An action, and the class whose high score calls for it; `None` for a low top score."""

    action: int
    true: int | None

    def trend(self, claim: Claim) -> Trend | None:
        """Return the claim's trend, or `None` if it has none and so cannot be tested this way."""
        before = claim.cell_outcomes
        after = np.broadcast_to(before[:, [self.action]], before.shape)
        changes = before != after
        if (after >= before).all():
            return Trend.RISES
        if (after <= before).all():
            return Trend.FALLS
        if (before[changes] == NO_TRIAL).all():
            return Trend.GAINS_TRIALS
        return Trend.LOSES_TRIALS if (after[changes] == NO_TRIAL).all() else None

    def is_capped(self, claim: Claim, *, by: Claim) -> bool:
        """Tell whether a limit on a share of rows keeps a claim from having fewer trials."""
        opposed = {(Trend.GAINS_TRIALS, Trend.RISES), (Trend.LOSES_TRIALS, Trend.FALLS)}
        return not by.depends_on_truth and (self.trend(claim), self.trend(by)) in opposed


def raw_scores_for(claims: list[Claim], space: DecisionSpace, kind: ScoreKind) -> list[RawScore]:
    """Return the scores on which one threshold might meet all claims."""
    scores = dict.fromkeys(_raw_score_for(claim, space, kind) for claim in claims)
    found = [score for score in scores if score is not None]
    if len(found) > _MOST_SCORES:
        return []
    # One threshold on a marker predicts only the first class and the last.
    can_succeed = [(claim.cell_outcomes[:, [0, -1]] == SUCCESS).any() for claim in claims]
    if not kind.has_columns and not all(can_succeed):
        return []
    return [score for score in found if all(score.trend(claim) for claim in claims)]


def _raw_score_for(claim: Claim, space: DecisionSpace, kind: ScoreKind) -> RawScore | None:
    last = len(space.classes) - 1
    if not kind.has_columns or (space.is_square and last == 1):
        return RawScore(last, last)
    measure = claim.measure.pooled
    assert isinstance(measure, Measure)
    named = dict(zip(measure.takes, measure.places, strict=True))
    abstentions = np.flatnonzero(~space.is_class).tolist()
    if "class" in named:
        true = named["class"]
        is_action = space.own_actions[true] >= 0
        best_action = space.own_actions[true] if is_action else claim.cell_outcomes[true].argmax()
        return RawScore(int(best_action), true)
    action = named.get("action", abstentions[-1] if abstentions else None)
    if action is None or not space.is_class.any():
        return None
    if space.is_class.sum() == 1:  # the top score is then that one class's
        action = int(space.is_class.argmax())
    if space.is_class[action]:
        return RawScore(action, int(space.is_hit[:, action].argmax()))
    return RawScore(action, None)


@dataclass(frozen=True)
class Sweep:
    """All thresholds on one score. A row takes `action` where its score is above the threshold."""

    score: RawScore
    rows: Rows  # by falling score
    other_actions: Ints  # what each row takes otherwise
    thresholds: Floats  # falling
    n_above: Ints  # the number of rows above each threshold
    rule_at: Callable[[float], Rule]

    @classmethod
    def of(cls, score: RawScore, tuner: Family, rows: Rows) -> "Sweep":
        values, other_actions, rule_at = _form_of_rules(score, tuner, rows)
        order = np.argsort(-values, kind="stable")
        distinct = np.unique(values[np.isfinite(values)])[::-1]
        if not len(distinct):
            distinct = np.zeros(1)
        beyond = 1e-6 * (1 + np.abs(distinct).max())
        middles = distinct[:-1] / 2 + distinct[1:] / 2
        thresholds = np.concatenate([distinct[:1] + beyond, middles, distinct[-1:] - beyond])
        n_above = np.searchsorted(-values[order], -thresholds)
        return cls(score, rows[order], other_actions[order], thresholds, n_above, rule_at)

    def totals(self, claim: Claim, of_rows: Callable[[Array], Floats]) -> Floats:
        """Sum a function of the rows' outcomes, of shape (N, K), at each threshold."""
        before = of_rows(claim.outcomes(self.rows, self.other_actions))
        after = of_rows(claim.outcomes(self.rows, self.score.action))
        nothing = np.zeros((1, before.shape[1]))
        above = np.vstack([nothing, after]).cumsum(axis=0)
        below = np.vstack([before, nothing])[::-1].cumsum(axis=0)[::-1]
        return np.asarray((above + below)[self.n_above])

    def counts(self, claim: Claim) -> Floats:
        """Return the successes and the failures at each threshold, of shape (2, M)."""
        weights = self.rows.frequencies[:, None]
        kinds = [SUCCESS, FAILURE]
        return self.totals(claim, lambda outcomes: weights * (outcomes[:, None] == kinds)).T

    def pvalues(self, claim: Claim, bets: Bets | None) -> Floats:
        if bets is None:
            n_successes, n_failures = self.counts(claim)
            return binomial_pvalues(n_successes, n_failures, claim.floor)
        weights = self.rows.frequencies
        log_wealth = self.totals(claim, lambda found: bets.log_gains(found, weights, claim.floor))
        return bets.pvalues(log_wealth)


def _form_of_rules(
    score: RawScore, tuner: Family, rows: Rows
) -> tuple[Floats, Ints, Callable[[float], Rule]]:
    """Return the rows' scores, their other actions, and what makes a threshold a family's rule."""
    space = tuner.space
    kind = tuner.kind
    if not kind.has_columns:
        ones = np.ones(len(space.classes) - 1)
        first_class = np.zeros(len(rows), int)
        return rows.values, first_class, lambda cut: Rule.weighted(space, kind, cut * ones)

    is_action = np.arange(len(space.actions)) == score.action
    if type(tuner) is Weights:  # it can only set a class's score against the best other one
        values, others = _leads(kind.finite_logs(rows.values), score.action)
        return values, others, lambda cut: tuner.with_offsets(-cut * is_action)

    if score.true is None:
        rule = Rule.least_cost(space, kind, -space.is_hit.astype(float))
    else:
        rule = Rule.by_class_score(space, kind, score.true, score.action)
    rule = replace(rule, prices={} if isinstance(tuner, Calibrated) else None)
    values, others = _leads(rule.utilities(rows), score.action)
    return values, others, lambda cut: rule.with_parameters(np.where(is_action, -cut, 0))


def _leads(utilities: Floats, action: int) -> tuple[Floats, Ints]:
    """Return by how much one action leads the best other one in each row, and that other one."""
    rest = np.delete(utilities, action, axis=1)
    best = rest.argmax(axis=1)
    with np.errstate(invalid="ignore"):
        leads = utilities[:, action] - rest.max(axis=1)
    return np.where(np.isnan(leads), -np.inf, leads), best + (best >= action)


class Plan(NamedTuple):
    """The level of each claim's test at each threshold, and the outcome on the sweep's rows."""

    levels: Floats  # (claims, thresholds)
    passes: Bools  # (claims, thresholds)


def plan_tests(
    sweep: Sweep, claims: list[Claim], level: float, bets: Bets | None, *, has_all_rows: bool
) -> Plan:
    """Share a chance of error among the claims, and test every threshold."""
    shares = _shares(sweep.score, claims)
    levels = np.outer(level * shares, np.ones(len(sweep.thresholds)))
    pvalues = np.array([sweep.pvalues(claim, bets) for claim in claims])
    passes = pvalues <= levels
    for index, claim in enumerate(claims):
        # A bet's wealth is a martingale, so its test may be repeated as it is.
        if sweep.score.trend(claim) in (Trend.RISES, Trend.FALLS) or bets is not None:
            continue
        own_level = level * shares[index]
        at_capacity = capacity_of(sweep, claim, claims, passes) if has_all_rows else None
        if at_capacity is None:
            levels[index] = _repeated_levels(sweep, claim, own_level)
        else:
            levels[index] = _repeated_levels(sweep, claim, own_level * (1 - _AT_CAPACITY_SHARE))
            levels[index, at_capacity] = own_level * _AT_CAPACITY_SHARE
    return Plan(levels, pvalues <= levels)


def _shares(score: RawScore, claims: list[Claim]) -> Floats:
    """Return each claim's share of the chance of error.

    Of claims that all rise, the last to become true decides alone, so they can use the same share.
    """
    groups: dict[object, list[int]] = {}
    for index, claim in enumerate(claims):
        trend = score.trend(claim)
        key = trend if trend in (Trend.RISES, Trend.FALLS) else index
        groups.setdefault(key, []).append(index)
    weights = np.zeros(len(claims))
    total = 0.0
    for members in groups.values():
        needs_labels = any(claims[index].depends_on_truth for index in members)
        weights[members] = 1 if needs_labels else _LABEL_FREE_WEIGHT
        total += weights[members[0]]
    return weights / total


def capacity_of(sweep: Sweep, claim: Claim, claims: list[Claim], passes: Bools) -> int | None:
    """Return the threshold with the fewest of a claim's trials that the limits on shares allow.

    The labels have no say in it, so one plain test is valid there. `passes` is by claim and
    threshold.
    """
    is_cap = [sweep.score.is_capped(claim, by=other) for other in claims]
    allowed = np.flatnonzero(passes[is_cap].all(axis=0))
    if not any(is_cap) or not len(allowed):
        return None
    return int(allowed[0 if sweep.score.trend(claim) is Trend.GAINS_TRIALS else -1])


def _repeated_levels(sweep: Sweep, claim: Claim, level: float) -> Floats:
    """Return levels at which a claim's binomial tests hold for all thresholds at once."""
    n_rows = round(sweep.rows.frequencies.sum())
    horizon = math.ceil(_MOST_FAILURES / (1 - claim.floor))
    if n_rows <= horizon:
        return np.full(len(sweep.thresholds), repeated_test_level(claim.floor, n_rows, level))
    early = repeated_test_level(claim.floor, horizon, level * (1 - _LONG_RUN_SHARE))
    n_trials = sweep.counts(claim).sum(axis=0)
    return np.where(n_trials <= horizon, early, level * _LONG_RUN_SHARE / n_rows)
