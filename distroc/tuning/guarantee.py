"""Constraints on proportions that hold on new data with a stated probability.

The method is fixed-sequence testing, as in Learn then Test (Angelopoulos et al. 2021). The tuning
rows give a sequence of ever less cautious rules. The test rows then test them in that order, until
one fails. So the chance that any rule passes wrongly is at most that of one test, however many
rules and constraints there are.

A share of that chance is kept for a second try. Where floors on several recalls compete, that is a
rule from order statistics. Otherwise it is a second start in the sequence (the fallback procedure
of Wiens 2003).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from distroc.data.sampling import Sample
from distroc.decision.record import Certificate
from distroc.errors import Arg, InfeasibleError
from distroc.goals.confusion import Population, support_of
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import Recall
from distroc.kernels.arrays import Array, Floats
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.budget import Budget
from distroc.tuning.calibrated import Solution
from distroc.tuning.claims import Claim, claims_of, tuning_fractions
from distroc.tuning.families import Family
from distroc.tuning.holdout import Holdout, split_rows
from distroc.tuning.order_statistics import n_cuts, safe_offsets
from distroc.tuning.recipe import Recipe

STEP_EFFORT = 0.004  # of the search for each rule of the sequence
_FIRST_EFFORT = 0.02
_MARGINS = np.arange(-2, 5.1, 0.5)  # by which the limits are tightened, in standard errors
_N_BETWEEN = 6  # rules from each tuned one to the next
_MAX_CELLS = 2**25  # rules × cells of a table
_SECOND_START_SHARE = 0.2  # of the chance of error
_ORDER_STATISTICS_SHARE = 0.4
_NEARLY = 0.9  # a chance to pass is nearly the best if it is this share of it
_NEGLIGIBLE_RISK = 0.002
_SECOND_START_POWER = 0.5

Count: TypeAlias = Callable[[list[Rule]], Array]  # gives some rules' tables on all rows


@dataclass(frozen=True)
class Guarantee:
    """What is to be guaranteed, and the split of the rows that will show it."""

    goal: Goal
    confidence: float
    claims: list[Claim]
    sample: Sample
    holdout: Holdout

    @classmethod
    def plan(cls, recipe: Recipe, sample: Sample, confidence: float) -> "Guarantee":
        claims = claims_of(recipe, sample, confidence)
        fractions = tuning_fractions(claims, recipe.goal, sample.by_segment, confidence)
        return cls(recipe.goal, confidence, claims, sample, split_rows(recipe, sample, fractions))

    @property
    def certificate(self) -> Certificate:
        written = dict.fromkeys(constraint.written for constraint in self.goal.constraints)
        return Certificate(confidence=self.confidence, guaranteed=list(written))


def guaranteed_rule(guarantee: Guarantee, tuner: Family, count: Count, budget: Budget) -> Rule:
    """Return the best rule that passes its tests, or raise `InfeasibleError`."""
    # The tuning rows alone choose the rules, their order and their levels, so the tests are valid.
    rules = _sequence(guarantee, tuner, budget)
    floors = _competing_floors(guarantee, tuner)
    forecast = _forecast(guarantee, tuner, rules)
    start, levels = _plan_tests(forecast, 1 - guarantee.confidence, has_floors=bool(floors))
    rules = rules[start:]
    safe_rules = _from_order_statistics(guarantee, tuner, floors)

    tables = count(rules + safe_rules)
    test_tables = guarantee.holdout.test_tables(rules, tables[..., : len(rules)])
    passed = _fixed_sequence_test(guarantee.claims, test_tables, levels)
    # A rule from order statistics keeps its floors by construction, and needs no test.
    passed += range(len(rules), len(rules) + len(safe_rules))
    if not passed:
        raise _out_of_reach(guarantee, tuner, count, test_tables[..., 0], budget)

    passed.reverse()  # among equals, the least cautious rule is the nearest to the goal
    best, rank = guarantee.goal.best_of(tables[..., passed])
    table = tables[..., passed[best]]
    if rank.miss:
        opening = "no point that passes the tests meets all constraints on these rows. The best has"
        lines = [opening, *guarantee.goal.describe_constraints(table), "Relax a constraint."]
        raise InfeasibleError("\n".join(lines))
    return (rules + safe_rules)[passed[best]]


def _fixed_sequence_test(claims: list[Claim], tables: Array, levels: Floats) -> list[int]:
    """Return the indices of the rules that pass. One that passes hands its level to the next."""
    passed = []
    level = 0.0
    for index, added_level in enumerate(levels):
        level += added_level
        if level and all(claim.passes(tables[..., index], level) for claim in claims):
            passed.append(index)
        else:
            level = 0.0
    return passed


def _sequence(guarantee: Guarantee, tuner: Family, budget: Budget) -> list[Rule]:
    """Tune rules for ever stricter limits, and return them with the most cautious first."""
    solutions: list[Solution] = []
    for goal in _tightened_goals(guarantee, tuner, budget):
        solution = tuner.solve(goal, budget.share(STEP_EFFORT, of_time=1))
        if solution.rank.miss and solutions:
            break
        solutions.append(solution)

    path = solutions[:1]
    for bolder, stricter in pairwise(solutions):
        if not np.array_equal(bolder.parameters, stricter.parameters):
            shares = np.arange(1, _N_BETWEEN + 1) / _N_BETWEEN
            path += [bolder.towards(stricter, share) for share in shares]
    # The tuning rows may be too few to ask for all the caution that the tests will need.
    path += tuner.more_cautious(solutions[-1], _failures(tuner, solutions[-1]))

    most_rules = max(_MAX_CELLS // math.prod(tuner.space.shape), 16)
    path.reverse()
    return [tuner.rule_of(solution) for solution in path[:: math.ceil(len(path) / most_rules)]]


def _tightened_goals(guarantee: Guarantee, tuner: Family, budget: Budget) -> list[Goal]:
    """Return the goal with its limits moved by each of the margins, the loosest first."""
    goal = guarantee.goal
    plain_rule = tuner.rule_of(tuner.solve(goal, budget.share(_FIRST_EFFORT)))
    sizes = _forecast(guarantee, tuner, [plain_rule]).effective_sizes[:, 0]
    standard_errors: dict[str, float] = {}
    for claim, size in zip(guarantee.claims, sizes, strict=True):
        text = str(claim.constraint)
        standard_errors[text] = max(standard_errors.get(text, 0), 1 / (2 * math.sqrt(size)))

    goals = {}
    for margin in _MARGINS:
        constraints = [_tightened(c, margin * standard_errors[str(c)]) for c in goal.constraints]
        limits = tuple(constraint.limit for constraint in constraints)
        goals[limits] = replace(goal, constraints=tuple(constraints))
    return list(goals.values())


def _tightened(constraint: Constraint, step: float) -> Constraint:
    """Move a limit on the arcsine scale, where a proportion's standard error is 1 / (2√n)."""
    if not step:
        return constraint
    angle = math.asin(math.sqrt(constraint.limit)) + (step if constraint.is_floor else -step)
    limit = math.sin(np.clip(angle, 0, math.pi / 2)) ** 2
    return replace(constraint, operator=constraint.operator[0] + "=", limit=limit)


def _failures(tuner: Family, solution: Solution) -> Floats:
    """Return for each cell, of shape (C, A), how much it counts against the constraints."""
    goal = tuner.recipe.goal
    population = Population.of(support_of(tuner.rows.tally(goal.space, 0)), None)
    # A constraint that was dear to meet on the tuning rows will be dear to tighten.
    prices = solution.prices if solution.prices.any() else np.ones(len(goal.constraints))
    prices = np.where(prices > 0, prices, prices[prices > 0].min())
    failures = np.zeros(goal.space.is_hit.shape)
    for constraint, price in zip(goal.constraints, prices, strict=True):
        strictest = replace(constraint, limit=float(constraint.is_floor))
        failures += price * np.sum(strictest.forms(population), axis=0)
    return np.asarray(failures / failures.max())


class _Forecast(NamedTuple):
    """What the tuning rows foretell of the tests. Each array is by claim and rule."""

    floors: Floats
    proportions: Floats
    n_tested: Floats
    # The trials of a proportion that is as uncertain as the difference of tuning and test.
    effective_sizes: Floats

    def power(self, level: float) -> Floats:
        """Return roughly each rule's chance to pass all its tests at this level."""
        from scipy.stats import binom, norm

        n_tested = self.n_tested.round().clip(min=1)
        needed = (binom.isf(level, n_tested, self.floors) + 0.5) / n_tested
        lead = np.arcsin(np.sqrt(self.proportions)) - np.arcsin(np.sqrt(needed.clip(0, 1)))
        chances = norm.cdf(2 * np.sqrt(self.effective_sizes) * lead) * (needed < 1)
        return np.asarray(chances.prod(axis=0))


def _forecast(guarantee: Guarantee, tuner: Family, rules: list[Rule]) -> _Forecast:
    def trials(tables: Array) -> Floats:
        by_rule = np.moveaxis(tables, -1, 0)
        counted = [[claim.trials(table) for table in by_rule] for claim in guarantee.claims]
        return np.moveaxis(np.array(counted, np.float64), -1, 0)

    _, n_drawn = trials(count_rules(guarantee.holdout.drawn, rules))
    successes, n_trials = trials(count_rules(tuner.rows, rules))
    classes = [claim.measure.class_needed or 0 for claim in guarantee.claims]
    n_tested = n_trials * guarantee.holdout.test_fractions[classes, None]
    proportions = (n_drawn * successes / n_trials.clip(min=1e-300) + 0.25) / (n_drawn + 0.5)
    effective_sizes = (n_drawn * n_tested / (n_drawn + n_tested).clip(min=1)).clip(min=1)
    floors = np.array([[claim.floor] for claim in guarantee.claims])
    return _Forecast(floors, proportions, n_tested, effective_sizes)


def _plan_tests(forecast: _Forecast, level: float, *, has_floors: bool) -> tuple[int, Floats]:
    """Return the rule at which the tests start, and the level that is added at each from there.

    They start at the most cautious rule that has nearly the best chance to pass. The second start
    is the least cautious rule that has a fair chance.
    """
    power = forecast.power(level)
    # Where some rule is all but sure to pass, a start with few trials would be a needless risk.
    enough = max(_NEARLY * power.max(), 1 - 3 * (1 - power.max()) - _NEGLIGIBLE_RISK)
    start = int((power >= enough).argmax())
    levels = np.zeros(len(power) - start)
    first_power = forecast.power(level * (1 - _SECOND_START_SHARE))[start]
    second_power = forecast.power(level * _SECOND_START_SHARE)[start:]
    if has_floors:
        levels[0] = level * (1 - _ORDER_STATISTICS_SHARE)
    elif first_power < _NEARLY * power[start] or not second_power.any():
        levels[0] = level  # the rows barely suffice for one start
    else:
        is_hopeful = second_power >= min(_SECOND_START_POWER, _NEARLY * second_power.max())
        levels[0] = level * (1 - _SECOND_START_SHARE)
        levels[np.flatnonzero(is_hopeful)[-1]] += level * _SECOND_START_SHARE
    return start, levels


def _competing_floors(guarantee: Guarantee, tuner: Family) -> dict[int, float]:
    """Return the floors by class, if all claims are floors on several recalls, with rows enough."""
    floors: dict[int, float] = {}
    for claim in guarantee.claims:
        if type(claim.measure) is not Recall or not claim.constraint.is_floor:
            return {}
        true = claim.measure.places[0]
        floors[true] = max(floors.get(true, 0), claim.floor)
    sample = guarantee.sample
    # A sample that is stratified by segment is no random draw of each class.
    is_random = sample.is_whole or sample.n_segments == 1
    if len(floors) < 2 or not is_random or not tuner.kind.has_columns:
        return {}
    level = (1 - guarantee.confidence) * _ORDER_STATISTICS_SHARE / len(floors)
    sizes = np.bincount(sample.rows.codes, sample.rows.weights)
    has_rows = all(n_cuts(sizes[k], floor, level) >= len(floors) for k, floor in floors.items())
    return floors if has_rows else {}


def _from_order_statistics(
    guarantee: Guarantee, tuner: Family, floors: dict[int, float]
) -> list[Rule]:
    """Return a rule that keeps all floors by its construction, if there is one."""
    if not floors:
        return []
    level = (1 - guarantee.confidence) * _ORDER_STATISTICS_SHARE / len(floors)
    rows = tuner.recipe.tuning_rows(guarantee.sample.rows)
    offsets = safe_offsets(tuner.kind, rows, floors, level)
    return [] if offsets is None else [tuner.with_offsets(offsets)]


def _out_of_reach(
    guarantee: Guarantee, tuner: Family, count: Count, first_table: Array, budget: Budget
) -> InfeasibleError:
    """Return the error that names a constraint which cannot be guaranteed beside the others.

    `first_table` is that of the rule with which the tests began, on the test rows.
    """
    level = 1 - guarantee.confidence
    goal = guarantee.goal
    # Any share of an action can be had, so a measure that the errors decide is the one to blame.
    suspects = [claim for claim in guarantee.claims if _depends_on_truth(claim, goal)]
    table = first_table
    if 0 < len(suspects) < len(guarantee.claims):
        others = [claim.constraint for claim in guarantee.claims if claim not in suspects]
        objective = suspects[0].measure if suspects[0].constraint.is_floor else goal.objective
        within_others = replace(goal, objective=objective.pooled, constraints=tuple(others))
        rule = tuner.rule_of(tuner.solve(within_others, budget.share(_FIRST_EFFORT)))
        table = guarantee.holdout.test_tables([rule], count([rule]))[..., 0]
    failed = [claim for claim in suspects if not claim.passes(table, level)]
    claim = min(failed or suspects or guarantee.claims, key=lambda claim: _lead(claim, table))
    n_hits, n_trials = claim.measure.trials(table) or (0, 0)
    beside = " beside the other constraints" if len(goal.constraints) > 1 else ""
    return InfeasibleError(
        f"no point was found that guarantees '{claim.constraint}'{beside} with ",
        Arg("confidence", guarantee.confidence),
        f". The most promising one gave {n_hits:,.0f} of {n_trials:,.0f} held-out rows. Add rows, "
        "relax a constraint, or lower the confidence.",
    )


def _depends_on_truth(claim: Claim, goal: Goal) -> bool:
    population = Population.of(np.ones(len(goal.labels)), None)
    form = claim.measure.pooled.ratios(population)[0].shortfall(claim.constraint.limit)
    return bool(np.ptp(form, axis=0).any())


def _lead(claim: Claim, table: Array) -> float:
    """Return by how many standard errors a claim's proportion lies above its floor."""
    n_successes, n_trials = claim.trials(table)
    variance = n_trials * claim.floor * (1 - claim.floor)
    return (n_successes - n_trials * claim.floor) / math.sqrt(variance or 1)
