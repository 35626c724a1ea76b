"""Constraints on proportions that hold on new data with a stated probability.

The method is fixed-sequence testing, as in Learn then Test (Angelopoulos et al. 2021). The tuning
rows give a sequence of ever less cautious rules. The test rows then test them in that order, until
one fails. So the chance that any rule passes wrongly is at most that of one test, however many
rules and constraints there are.

A share of that chance is kept for a second try. Where floors on several recalls compete, that is a
rule from order statistics. Otherwise it is a second start in the sequence (the fallback procedure
of Wiens 2003).

Two more shares go to thresholds on a raw score, which all rows test, and to a bound on the metric.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample
from distroc.decision.record import Certificate
from distroc.errors import Arg, InfeasibleError, InputError
from distroc.goals.confusion import Population, support_of
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import Recall
from distroc.kernels.arrays import Array, Floats
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.budget import Budget
from distroc.tuning.calibrated import Solution
from distroc.tuning.claims import (
    Claim,
    claim_on_metric,
    claims_of,
    has_uneven_draws,
    rows_needed,
    too_few_rows,
    tuning_fractions,
)
from distroc.tuning.families import Family
from distroc.tuning.holdout import Holdout, split_rows
from distroc.tuning.order_statistics import n_cuts, safe_offsets
from distroc.tuning.proportion_tests import Bets, BettingTest, BinomialTest, Test
from distroc.tuning.raw_thresholds import RawScore, Sweep, capacity_of, plan_tests, raw_scores_for
from distroc.tuning.recipe import Recipe

STEP_EFFORT = 0.004  # of the search for each rule of the sequence
_FIRST_EFFORT = 0.02
_MARGINS = np.arange(-2, 5.1, 0.5)  # by which the limits are tightened, in standard errors
_N_BETWEEN = 6  # rules from each tuned one to the next
_MAX_CELLS = 2**25  # rules × cells of a table
_SECOND_START_SHARE = 0.2  # of the chance of error
_ORDER_STATISTICS_SHARE = 0.4
_RAW_SHARE = 0.5  # of what the metric's bound leaves
_CAPPED_RAW_SHARE = 0.8  # the same, where a capacity fixes the one threshold that can do best
_METRIC_SHARE = 0.02
_PROMISE_SHARE = 0.5  # the same, where the constraints limit only shares of rows
_N_THRESHOLDS = 48  # of those that pass, so many are counted and compared
_BETTING_EFFICIENCY = 0.5  # a bet needs about twice the rows of a binomial test
_NEARLY = 0.9  # a chance to pass is nearly the best if it is this share of it
_NEGLIGIBLE_RISK = 0.002
_SECOND_START_POWER = 0.5

Count: TypeAlias = Callable[[list[Rule]], Array]  # gives some rules' tables on all rows


class Levels(NamedTuple):
    """The shares of the chance of error, which add up to 1 - confidence."""

    tuned: float
    raw: float
    metric: float


@dataclass(frozen=True)
class Guarantee:
    """What is to be guaranteed, and the split of the rows that will show it."""

    goal: Goal
    confidence: float
    claims: list[Claim]
    metric: Claim | None
    raw_scores: list[RawScore]
    levels: Levels
    sample: Sample
    holdout: Holdout
    bets: Bets | None  # under sampling weights

    @classmethod
    def plan(cls, recipe: Recipe, sample: Sample, confidence: float) -> "Guarantee":
        goal = recipe.goal
        claims = claims_of(recipe, sample, confidence)
        metric = claim_on_metric(goal)
        bets = Bets.on(sample.rows.frequencies) if has_uneven_draws(recipe, sample) else None
        n_draws = sample.by_segment
        if bets is not None:
            n_draws = replace(sample, support=sample.sizes.astype(np.float64)).by_segment

        metric_level = (1 - confidence) * _metric_share(claims) if metric else 0.0
        level = 1 - confidence - metric_level
        raw_scores = raw_scores_for(claims, goal.space, recipe.kind)
        if _competing_floors(claims, sample, recipe, level):
            raw_scores = []  # the rule from order statistics already uses all rows
        tuned_level = level * (1 - _raw_share(claims, raw_scores))
        for claim in claims:
            n_rows = claim.most_trials(goal, n_draws)
            n_needed = rows_needed(claim, level, must_tune=not raw_scores)
            if n_rows < n_needed:
                raise too_few_rows(claim, goal, n_needed, n_rows, confidence)
            if tuned_level and n_rows < rows_needed(claim, tuned_level, must_tune=True):
                tuned_level = 0.0  # no row can be spared for tuning
        levels = Levels(tuned_level, level - tuned_level, metric_level)

        tested = [*claims, metric] if metric else claims
        holdout = split_rows(recipe, sample, tuning_fractions(tested, goal, n_draws, tuned_level))
        if not len(holdout.drawn):
            raise InputError(Arg("confidence"), " needs rows to tune on and to test on. Add rows.")
        return cls(goal, confidence, claims, metric, raw_scores, levels, sample, holdout, bets)

    def test_of(self, rule: Rule, table: Array, rows: Rows | None) -> Test:
        """Return the test of a rule: by its table, or by these rows under sampling weights."""
        if self.bets is None or rows is None:
            return BinomialTest(table)
        return BettingTest(self.bets, rows, rule)


def _raw_share(claims: list[Claim], raw_scores: list[RawScore]) -> float:
    if not raw_scores:
        return 0.0
    pairs = product(raw_scores, claims, claims)
    is_capped = any(score.is_capped(claim, by=other) for score, claim, other in pairs)
    return _CAPPED_RAW_SHARE if is_capped else _RAW_SHARE


def _metric_share(claims: list[Claim]) -> float:
    if not claims:
        return 1.0
    return _METRIC_SHARE if any(claim.depends_on_truth for claim in claims) else _PROMISE_SHARE


class _Passed(NamedTuple):
    """A rule that passed its tests."""

    rule: Rule
    table: Array  # on all rows
    test: Test
    # The rows choose among the rules, so each has only its share of the level for the metric.
    metric_share: float


def guaranteed_rule(
    guarantee: Guarantee, tuner: Family, count: Count, budget: Budget
) -> tuple[Rule, Certificate]:
    """Return the best rule that passes its tests, or raise `InfeasibleError`."""
    goal = guarantee.goal
    tuned, first_table = _test_tuned_rules(guarantee, tuner, count, budget)
    groups = [tuned, _from_order_statistics(guarantee, tuner, count)]
    for score in guarantee.raw_scores:
        groups += _test_raw_thresholds(guarantee, tuner, count, score)
    finalists = [_best_of(goal, group) for group in groups if group]
    if not finalists:
        raise _out_of_reach(guarantee, tuner, count, first_table, budget)

    best = _best_of(goal, finalists)
    if _misses(goal, best):
        opening = "no point that passes the tests meets all constraints on these rows. The best has"
        lines = [opening, *goal.describe_constraints(best.table), "Relax a constraint."]
        raise InfeasibleError("\n".join(lines))
    certificate = Certificate(confidence=guarantee.confidence, guaranteed=goal.written_constraints)
    metric = guarantee.metric
    if metric is None:
        return best.rule, certificate

    def bound(passed: _Passed) -> float:
        return passed.test.lower_bound(metric, guarantee.levels.metric * passed.metric_share)

    if not any(claim.depends_on_truth for claim in guarantee.claims):
        # Only the bound says anything about errors, so it chooses the rule.
        best = max((passed for passed in finalists if not _misses(goal, passed)), key=bound)
    value = bound(best) if metric.constraint.is_floor else 1 - bound(best)
    return best.rule, replace(certificate, guaranteed_value=value)


def _best_of(goal: Goal, rules: list[_Passed]) -> _Passed:
    best, _ = goal.best_of(np.stack([passed.table for passed in rules], axis=-1))
    return rules[best]


def _misses(goal: Goal, passed: _Passed) -> bool:
    return bool(goal.misses(goal.confusion(passed.table))[0])


def _test_tuned_rules(
    guarantee: Guarantee, tuner: Family, count: Count, budget: Budget
) -> tuple[list[_Passed], Array]:
    """Return the tuned rules that pass, and the table of the first tested one on the test rows."""
    # The tuning rows alone choose the rules, their order and their levels, so the tests are valid.
    if guarantee.claims:
        rules = _sequence(guarantee, tuner, budget)
        forecast = _forecast(guarantee, tuner, rules)
        has_floors = bool(_floors_of(guarantee, tuner))
        start, levels = _plan_tests(forecast, guarantee.levels.tuned, has_floors=has_floors)
        rules = rules[start:]
    else:
        rules = [tuner.tune(guarantee.goal, budget)[0]]
        levels = np.ones(1)

    tables = count(rules)
    test_tables = guarantee.holdout.test_tables(rules, tables)
    test_rows = guarantee.holdout.weighted_test_rows
    tests = [
        guarantee.test_of(rule, test_tables[..., i], test_rows) for i, rule in enumerate(rules)
    ]
    share = _share_of_sequence(guarantee, tuner) / len(rules)
    passed = _fixed_sequence_test(guarantee.claims, tests, levels)
    passed.reverse()  # among equals, the least cautious rule is the nearest to the goal
    return [_Passed(rules[i], tables[..., i], tests[i], share) for i in passed], test_tables[..., 0]


def _share_of_sequence(guarantee: Guarantee, tuner: Family) -> float:
    """Return the share of the level for the metric that each source of rules has."""
    return 1 / (1 + len(guarantee.raw_scores) + bool(_floors_of(guarantee, tuner)))


def _fixed_sequence_test(claims: list[Claim], tests: list[Test], levels: Floats) -> list[int]:
    """Return the indices of the rules that pass. One that passes hands its level to the next."""
    passed = []
    level = 0.0
    for index, added_level in enumerate(levels):
        level += added_level
        if level and all(tests[index].passes(claim, level) for claim in claims):
            passed.append(index)
        else:
            level = 0.0
    return passed


def _test_raw_thresholds(
    guarantee: Guarantee, tuner: Family, count: Count, score: RawScore
) -> list[list[_Passed]]:
    """Return some thresholds that pass on all rows. The one at capacity is a group of its own."""
    sample = guarantee.sample
    claims = guarantee.claims
    sweep = Sweep.of(score, tuner, sample.scaled(sample.rows))
    level = guarantee.levels.raw / len(guarantee.raw_scores)
    plan = plan_tests(sweep, claims, level, guarantee.bets, has_all_rows=sample.is_whole)
    passing = np.flatnonzero(plan.passes.all(axis=0))
    if not len(passing):
        return []
    n_kept = min(max(_MAX_CELLS // math.prod(tuner.space.shape), 2), _N_THRESHOLDS)
    kept = set(passing[np.linspace(0, len(passing) - 1, n_kept).round().astype(int)].tolist())
    at_capacity = None
    if guarantee.metric and sample.is_whole and guarantee.bets is None:
        at_capacity = capacity_of(sweep, guarantee.metric, claims, plan.passes)
    if at_capacity is not None:
        kept.add(at_capacity)

    # The sweep may have seen only a sample, so the rules themselves are tested, on all rows.
    indices = sorted(kept)
    rules = [sweep.rule_at(sweep.thresholds[index]) for index in indices]
    tables = np.moveaxis(count(rules), -1, 0)
    share = _share_of_sequence(guarantee, tuner) / (1 if at_capacity is None else 2)
    n_thresholds = sample.full_sizes.sum() + 1
    groups: list[list[_Passed]] = [[], []]
    for index, rule, table in zip(indices, rules, tables, strict=True):
        test = guarantee.test_of(rule, table, sample.rows)
        if not all(map(test.passes, claims, plan.levels[:, index])):
            continue
        if index == at_capacity:
            groups[0].append(_Passed(rule, table, test, share))
        else:
            groups[1].append(_Passed(rule, table, test, share / n_thresholds))
    return groups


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
    if guarantee.bets is not None:
        n_tested *= _BETTING_EFFICIENCY / tuner.recipe.weight_per_draw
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


def _floors_of(guarantee: Guarantee, tuner: Family) -> dict[int, float]:
    level = guarantee.levels.tuned + guarantee.levels.raw
    return _competing_floors(guarantee.claims, guarantee.sample, tuner.recipe, level)


def _competing_floors(
    claims: list[Claim], sample: Sample, recipe: Recipe, level: float
) -> dict[int, float]:
    """Return the floors by class, if all claims are floors on several recalls, with rows enough."""
    floors: dict[int, float] = {}
    for claim in claims:
        if type(claim.measure) is not Recall or not claim.constraint.is_floor:
            return {}
        true = claim.measure.places[0]
        floors[true] = max(floors.get(true, 0), claim.floor)
    # A sample that is stratified by segment is no random draw of each class.
    is_random = sample.is_whole or sample.n_segments == 1
    if len(floors) < 2 or not is_random or not recipe.kind.has_columns:
        return {}
    if has_uneven_draws(recipe, sample):
        return {}
    level *= _ORDER_STATISTICS_SHARE / len(floors)
    sizes = np.bincount(sample.rows.codes, sample.rows.weights)
    has_rows = all(n_cuts(sizes[k], floor, level) >= len(floors) for k, floor in floors.items())
    return floors if has_rows else {}


def _from_order_statistics(guarantee: Guarantee, tuner: Family, count: Count) -> list[_Passed]:
    """Return a rule that keeps all floors by its construction, if there is one."""
    floors = _floors_of(guarantee, tuner)
    if not floors:
        return []
    level = guarantee.levels.tuned * _ORDER_STATISTICS_SHARE / len(floors)
    rows = tuner.recipe.tuning_rows(guarantee.sample.rows)
    offsets = safe_offsets(tuner.kind, rows, floors, level)
    if offsets is None:
        return []
    rule = tuner.with_offsets(offsets)
    table = count([rule])[..., 0]
    # One row for each floor and rival sets the offsets, which limits the number of possible rules.
    share = _share_of_sequence(guarantee, tuner) * float(len(rows)) ** -(len(floors) ** 2)
    return [_Passed(rule, table, BinomialTest(table), share)]


def _out_of_reach(
    guarantee: Guarantee, tuner: Family, count: Count, first_table: Array, budget: Budget
) -> InfeasibleError:
    """Return the error that names a constraint which cannot be guaranteed beside the others.

    `first_table` is that of the rule with which the tests began, on the test rows.
    """
    level = guarantee.levels.tuned or guarantee.levels.raw
    goal = guarantee.goal
    # Any share of an action can be had, so a measure that the errors decide is the one to blame.
    suspects = [claim for claim in guarantee.claims if claim.depends_on_truth]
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
    result = f"{n_hits:,.0f} of {n_trials:,.0f} held-out rows"
    if guarantee.bets is not None:
        result = f"{n_hits:,.6g} of {n_trials:,.6g}, in sums of the held-out rows' weights"
    beside = " beside the other constraints" if len(goal.constraints) > 1 else ""
    return InfeasibleError(
        f"no point was found that guarantees '{claim.constraint}'{beside} with ",
        Arg("confidence", guarantee.confidence),
        f". The most promising one gave {result}. Add rows, "
        "relax a constraint, or lower the confidence.",
    )


def _lead(claim: Claim, table: Array) -> float:
    """Return by how many standard errors a claim's proportion lies above its floor."""
    n_successes, n_trials = claim.trials(table)
    variance = n_trials * claim.floor * (1 - claim.floor)
    return (n_successes - n_trials * claim.floor) / math.sqrt(variance or 1)
