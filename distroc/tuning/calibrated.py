"""The calibrated rule: take the action of least expected cost, under calibrated probabilities.

The probabilities judge the objective, so that the labels' noise enters it only through the
calibration. The true labels judge the constraints, so that those hold on the rows as they are.
`families.Calibrated` then sets the result beside the rules that need no tuning.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distroc.data.rows import Rows
from distroc.goals.goal import Goal, Rank
from distroc.goals.segments import Gap
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.risk import switches as find_switches
from distroc.rules.rule import Rule
from distroc.tuning.budget import Budget
from distroc.tuning.line_search import Switches, Tally, best_point
from distroc.tuning.linearise import interior, linearised
from distroc.tuning.prices import Round, dual_ascent, priced_constraints

_N_ROUNDS = 150
_HIGHEST_SCALE = 1e100
_PRICES_APART = 1e-9  # two prices that are nearer than this share may differ by rounding alone
_SCORES_APART = 1e-15


@dataclass(frozen=True)
class Solution:
    """What tuning found: the numbers that make a rule, and how that rule ranks."""

    parameters: Floats
    rank: Rank
    prices: Floats  # for each constraint of the goal; empty for a rule that has none

    def towards(self, other: "Solution", share: float) -> "Solution":
        """Return the solution that lies this share of the way to another."""
        parameters = (1 - share) * self.parameters + share * other.parameters
        return Solution(parameters, other.rank, (1 - share) * self.prices + share * other.prices)


@dataclass(frozen=True)
class CalibratedRows:
    """Rows with their calibrated probabilities, sorted by segment as `merged` leaves them."""

    rows: Rows
    proba: Floats
    use_segment: bool
    counted: Tally
    expected: Tally

    @classmethod
    def of(cls, goal: Goal, rows: Rows, proba: Floats, use_segment: bool) -> "CalibratedRows":
        counted = Tally.of(rows, goal.space)
        return cls(rows, proba, use_segment, counted, counted.expecting(proba))

    def judge_of(self, goal: Goal) -> Tally:
        """Return the tally that judges the objective.

        The worst of several parts is a limit on each of them, so it goes by the true labels too.
        """
        n_parts = len(goal.objective.parts(np.ones(len(goal.labels))))
        return self.counted if n_parts > 1 else self.expected

    def risks(self, costs: Floats) -> Floats:
        """Return the expected cost of each row and action, for costs of shape (P, S, C, A)."""
        n_segments = costs.shape[1]
        starts = self.counted.segments.searchsorted(np.arange(n_segments))
        risks = np.empty((len(self.proba), costs.shape[-1]))
        for segment, (start, stop) in enumerate(pairwise([*starts, len(risks)])):
            proba = self.proba[start:stop]
            np.matmul(proba, costs[0, segment], out=risks[start:stop])
            if len(costs) > 1:
                amounts = self.rows.columns["amount"][start:stop, None]
                risks[start:stop] += amounts * (proba @ costs[1, segment])
        return risks


def bayes_costs(goal: Goal, rows: CalibratedRows, budget: Budget) -> Solution:
    """Return the costs, of shape (P, S, C, A), whose Bayes rule serves the goal best."""
    has_gap = any(isinstance(constraint.measure, Gap) for constraint in goal.constraints)
    gap_signs = (1, -1) if has_gap and not rows.use_segment else (1,)
    solutions = []
    for gap_sign in gap_signs:
        best_round = _best_round(goal, rows, gap_sign, budget)
        solutions.append(_scale_prices(goal, rows, best_round))
    return min(solutions, key=lambda solution: solution.rank)


def _best_round(goal: Goal, rows: CalibratedRows, gap_sign: int, budget: Budget) -> Round:
    """Linearise the goal and price its constraints, and return the best rule on the way."""
    judged = rows.judge_of(goal)

    def respond(costs: Floats) -> tuple[Floats, Floats]:
        actions = rows.risks(costs).argmin(axis=1)
        return rows.counted.table(actions), judged.table(actions)

    likeliest = goal.space.own_actions[rows.proba.argmax(axis=1)].clip(min=0)
    start = judged.table(likeliest)
    support = start[0].sum(axis=(0, 2, 3))
    constraints = priced_constraints(goal, support, rows.use_segment, gap_sign)
    rounds = dual_ascent(goal, constraints, respond, start, _N_ROUNDS, rows.use_segment)
    # One price needs no more than to be high enough, since the line search then finds it exactly.
    has_one_price = judged is rows.expected and sum(c.n_prices for c in constraints) == 1
    best = next(rounds)
    for latest in rounds:
        # Of equal rules, the later one has dropped the prices that it does not need.
        is_equal = bool(constraints) and not best.rank.beats(latest.rank)
        if latest.rank.beats(best.rank) or is_equal:
            best = latest
        if budget.is_late or (has_one_price and latest.is_linearised and not latest.rank.miss):
            break
    return best


def _scale_prices(goal: Goal, rows: CalibratedRows, start: Round) -> Solution:
    """Multiply all prices by the best common factor, which an exact line search finds."""
    prices = np.array([of_limits.sum() for of_limits in start.prices])
    found = Solution(start.loss + start.penalty, start.rank, prices)
    if not start.penalty.any():
        return found
    risks = rows.risks(start.loss)
    switches = Switches(*find_switches(risks, rows.risks(start.penalty)))
    lows, highs = _gaps(switches.positions, _PRICES_APART)
    # A row that is all but sure may switch far beyond the others, so a gap can be very wide.
    middles = np.minimum(lows / 2 + highs / 2, np.where(lows > 0, 1e3 * lows, np.inf))
    actions = risks.argmin(axis=1)
    scale, rank = best_point(goal, rows.counted, rows.judge_of(goal), actions, switches, middles)
    if found.rank.beats(rank):
        return found
    return Solution(start.loss + scale * start.penalty, rank, scale * prices)


def _gaps(positions: Floats, least_share: float) -> tuple[Floats, Floats]:
    """Return the ends of the stretches from 0 upwards in which no row changes its action."""
    positions = np.sort(positions[positions < _HIGHEST_SCALE])
    lows = np.append(0, positions)
    highs = np.append(positions, 3 * positions.max(initial=0) or 1)
    is_open = highs > lows * (1 + least_share)
    return lows[is_open], highs[is_open]


def chow_rule(goal: Goal, rows: CalibratedRows, argmax: Rule) -> Rule:
    """Return the best rule that is argmax, but abstains where the top score is low (Chow 1970).

    To abstain is to take the last action that is no class.
    """
    abstention = np.flatnonzero(~goal.space.is_class)[-1]
    proba = argmax.utilities(rows.rows)
    actions: Ints = proba.argmax(axis=1)
    tops = proba.max(axis=1)
    switches = Switches(np.arange(len(tops)), tops, actions, np.full(len(tops), abstention))
    lows, highs = _gaps(tops, _SCORES_APART)
    # Just below the next row's score, a cut abstains on all new rows that its place allows.
    cuts = lows + 0.99 * (highs - lows)
    cuts[0] = 0
    cut, _ = best_point(goal, rows.counted, rows.judge_of(goal), actions, switches, cuts)
    offsets = np.zeros(len(goal.space.actions))
    offsets[abstention] = cut
    return argmax.with_parameters(offsets)


def expected_gain(
    goal: Goal, rows: CalibratedRows, rule: Rule, baseline: Rule, weight_per_draw: float
) -> tuple[float, float]:
    """Return the gain over a baseline that the probabilities expect, and its standard error.

    The error is that with which as many rows as these would measure the gain. It comes from the
    goal's gradient, halfway between the two rules.
    """
    actions = rule.decide(rows.rows)
    baseline_actions = baseline.decide(rows.rows)
    table = rows.expected.table(actions)
    baseline_table = rows.expected.table(baseline_actions)
    gain = goal.losses(goal.confusions(baseline_table)) - goal.losses(goal.confusions(table))

    confusions = goal.confusions(interior((table + baseline_table) / 2))
    signs = np.array([goal.objective.sign], np.float64)
    costs = (
        linearised([goal.objective], signs, confusions, use_segment=False)[:, 0]
        / confusions.population.total
    )

    # The savings have the shape (N, C): what each row that differs would save, by its true class.
    differs = actions != baseline_actions
    per_unit = costs[..., baseline_actions[differs]] - costs[..., actions[differs]]
    savings = np.einsum("pcn,pn->nc", per_unit, rows.counted.layers[:, differs])
    proba = rows.proba[differs]
    variance = (
        weight_per_draw * (proba * savings**2).sum(axis=1) @ (1 / rows.rows.frequencies[differs])
    )
    return float(gain[0]), float(np.sqrt(variance))
