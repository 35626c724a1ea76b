"""Prices a goal's constraints by dual ascent.

Each constraint has a price, its Lagrange multiplier. At given prices, a rule is tuned for the costs
`loss + Σ price × constraint`, where each measure stands for its gradient. The rule is then counted
on the true labels. The price of a missed constraint is multiplied by a factor, and that of any
other is divided by it. A factor grows while its price keeps its direction, and shrinks when it
turns (Rprop; Riedmiller and Braun 1993). Once the prices have come to rest, they may only rise,
until all constraints hold at the same time.

An objective that is the worst of several parts is priced in the same way: the parts that do worse
than the mean get more weight.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from distroc.goals.confusion import Confusions
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Objective
from distroc.goals.segments import Gap, members_of
from distroc.kernels.arrays import Bools, Floats
from distroc.tuning.linearise import (
    frank_wolfe_step,
    interior,
    linearised,
    linearised_loss,
    tie_break,
    typical_cost,
)

# Prices move on a log scale. At 0, a constraint's largest cost equals the loss's typical one.
_LOG_ZERO = -30.0  # a price this low counts as 0
_LOG_HIGHEST = 100.0  # a constraint that is missed at this price is out of reach
_LOG_START = -1.0
_FIRST_STEP = 0.7
_LONGEST_STEP = 4.0
_STEP_AT_REST = 1e-3
_GROWTH = 1.3
_SHRINKAGE = 0.5
_N_RISING_ROUNDS = 60
_RECENT_SHARE = 0.3

# Takes costs of shape (P, S, C, A), and tunes a rule for them. It returns two tables of that rule:
# the one that the true labels give, and the one by which the objective is judged.
Respond: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class PricedConstraint:
    """A constraint, taken apart into the limits that each get a price.

    `min_recall >= 0.9` is a limit for each class. A gap is a limit for each pair of segments.
    """

    constraint: Constraint
    measures: Sequence[Objective]
    sign: int  # 1 if a price should lower a measure, and -1 if it should raise it
    is_pairwise: bool = False

    @property
    def n_prices(self) -> int:
        return len(self.measures) ** 2 if self.is_pairwise else len(self.measures)

    def misses(self, confusions: Confusions) -> Floats:
        """Return how far one table misses each limit: 0 where the limit holds."""
        values = np.array([measure(confusions)[0] for measure in self.measures])
        if self.is_pairwise:
            values = np.subtract.outer(values, values).ravel()
        return self.constraint.miss(values)

    def weights(self, prices: Floats) -> Floats:
        """Return the weight of each measure in the costs."""
        if self.is_pairwise:
            by_pair = prices.reshape(len(self.measures), -1)
            return np.asarray(by_pair.sum(axis=1) - by_pair.sum(axis=0))
        return self.sign * prices


def priced_constraints(
    goal: Goal, support: Floats, use_segment: bool, gap_sign: int = 1
) -> list[PricedConstraint]:
    """Take the goal's constraints apart.

    A rule that does not see the segment can narrow a gap only by moving all segments one way.
    `gap_sign` is 1 to move them down, and -1 to move them up.
    """
    priced = []
    for constraint in goal.constraints:
        measure = constraint.measure
        if isinstance(measure, Gap) and use_segment:
            priced.append(PricedConstraint(constraint, members_of(measure), 1, is_pairwise=True))
        elif isinstance(measure, Gap):
            priced.append(PricedConstraint(constraint, [measure], gap_sign))
        else:
            parts = measure.parts(support) if constraint.binds_each_part else [measure]
            priced.append(PricedConstraint(constraint, parts, -1 if constraint.is_floor else 1))
    return priced


@dataclass(frozen=True)
class Rprop:
    """Positive numbers that move on a log scale, given only the direction that each should go.

    A log of -inf is a price that was never needed, and jumps to a usual size when it first is. One
    that has fallen to `_LOG_ZERO` counts as 0 too, but climbs back step by step.
    """

    logs: Floats
    steps: Floats
    directions: Floats

    @classmethod
    def at(cls, logs: Floats) -> "Rprop":
        return cls(logs, np.full(len(logs), _FIRST_STEP), np.zeros(len(logs)))

    def moved(self, should_rise: Bools, *, may_fall: bool = True) -> "Rprop":
        directions = np.where(should_rise, 1.0, -1.0 if may_fall else 0.0)
        agreement = directions * self.directions
        factors = np.where(agreement < 0, _SHRINKAGE, np.where(agreement > 0, _GROWTH, 1.0))
        if not may_fall:
            factors = np.where(should_rise, _GROWTH, 1.0)
        steps = (self.steps * factors).clip(_STEP_AT_REST / 2, _LONGEST_STEP)
        logs = (self.logs + directions * steps).clip(_LOG_ZERO, _LOG_HIGHEST)
        is_waiting = np.isneginf(self.logs)
        return Rprop(
            np.where(is_waiting, np.where(should_rise, _LOG_START, -np.inf), logs),
            np.where(is_waiting, self.steps, steps),
            np.where(is_waiting, should_rise, directions),
        )

    @property
    def values(self) -> Floats:
        return np.where(self.logs > _LOG_ZERO, np.exp(self.logs), 0.0)

    @property
    def is_at_rest(self) -> bool:
        return bool(((self.steps <= _STEP_AT_REST) | (self.logs <= _LOG_ZERO)).all())


@dataclass(frozen=True)
class Round:
    """One round of the ascent: the rule for the costs `loss + penalty`, and how it did."""

    loss: Floats
    penalty: Floats
    part_weights: Floats
    prices: list[Floats]  # for each constraint: what a unit of each of its limits is worth
    log_prices: Floats
    counted: Confusions
    rank: Rank
    is_linearised: bool  # whether Frank-Wolfe has taken enough steps


def dual_ascent(
    goal: Goal,
    constraints: Sequence[PricedConstraint],
    respond: Respond,
    start: Floats,
    n_rounds: int,
    use_segment: bool = False,
    resume: Round | None = None,
) -> Iterator[Round]:
    """Yield the rounds of the ascent. The caller keeps the best, and may stop early.

    `start` is any rule's table, of shape (P, S, C, A, 1). The prices move freely for up to
    `n_rounds` rounds. They begin at 0, or at those of `resume`, a round for other limits.
    """
    mean_table = interior(start)
    recent_table = mean_table
    confusions = goal.confusions(mean_table)
    parts = goal.objective.parts(confusions.population.support)
    units = _price_units(goal, constraints, confusions)
    ends = np.cumsum([constraint.n_prices for constraint in constraints], dtype=int)
    n_linearising = min(_n_frank_wolfe_steps(goal), n_rounds)

    prices = Rprop.at(np.full(len(units), -np.inf))
    weights = Rprop.at(np.zeros(len(parts)))
    if resume:
        prices = Rprop.at(resume.log_prices)
        weights = Rprop.at(np.log(resume.part_weights.clip(min=1e-12)))
    may_fall = True
    for number in range(n_rounds + _N_RISING_ROUNDS):
        # Linearise the goal at the present prices, and tune a rule for those costs.
        confusions = replace(confusions, tables=mean_table)
        part_weights = weights.values / weights.values.sum()
        if number == 0 or len(parts) > 1 or not goal.objective.is_linear:
            loss = linearised_loss(goal, part_weights, confusions)
            loss += tie_break(loss, goal.space)
        by_constraint = np.split(prices.values * units, ends)[:-1]
        recent = replace(confusions, tables=recent_table)
        penalty = _penalty(constraints, by_constraint, recent, use_segment)
        true_table, judged_table = respond(loss + penalty)

        # Count it, and stop if the prices have done their work or cannot do it.
        counted = goal.confusions(true_table)
        judged = goal.confusions(judged_table)
        misses = [constraint.misses(counted) for constraint in constraints]
        rank = Rank(float(sum(miss.max() for miss in misses)), float(goal.losses(judged)[0]))
        is_linearised = number + 1 >= n_linearising
        yield Round(
            loss, penalty, part_weights, by_constraint, prices.logs, counted, rank, is_linearised
        )

        is_missed = np.concatenate([[], *misses]) > 0
        is_at_rest = prices.is_at_rest and (len(parts) == 1 or weights.is_at_rest)
        if number + 1 >= n_rounds or (is_linearised and is_at_rest and not is_missed.any()):
            may_fall = False
        if (not may_fall and not is_missed.any()) or (prices.logs >= _LOG_HIGHEST).any():
            return

        # Move the prices, the weights of the objective's parts, and the point of linearisation.
        prices = prices.moved(is_missed, may_fall=may_fall)
        if len(parts) > 1 and may_fall:
            losses = np.array([goal.objective.sign * part(judged)[0] for part in parts])
            weights = weights.moved(losses > part_weights @ losses)
            weights = replace(weights, logs=weights.logs - weights.logs.max())
        mean_table = frank_wolfe_step(mean_table, judged_table, number)
        # Constraints are linearised nearer to the latest rule, which may be far from the first.
        recent_table = recent_table + _RECENT_SHARE * (judged_table - recent_table)


def _n_frank_wolfe_steps(goal: Goal) -> int:
    if not goal.objective.is_linear:
        return 30
    return 1 if all(measure.pooled.is_linear for measure in goal.measures) else 12


def _penalty(
    constraints: Sequence[PricedConstraint],
    prices: list[Floats],
    confusions: Confusions,
    use_segment: bool,
) -> Floats:
    """Return the costs that the prices add to the loss."""
    measures = [measure for constraint in constraints for measure in constraint.measures]
    weights = map(PricedConstraint.weights, constraints, prices)
    return linearised(measures, np.concatenate([[], *weights]), confusions, use_segment)


def _price_units(
    goal: Goal, constraints: Sequence[PricedConstraint], confusions: Confusions
) -> Floats:
    """Return for each limit the price at which its largest cost is the loss's typical cost."""
    n_parts = len(goal.objective.parts(confusions.population.support))
    typical = typical_cost(linearised_loss(goal, np.full(n_parts, 1 / n_parts), confusions))
    units = []
    for constraint in constraints:
        costs = linearised(constraint.measures[:1], np.ones(1), confusions, use_segment=False)
        largest = np.ptp(costs, axis=-1).max()
        units += [typical / (largest or 1)] * constraint.n_prices
    return np.array(units)
