"""Constraints on proportions that hold on new data with a stated probability.

One part of the rows tunes a sequence of ever less cautious rules. The other part tests them in that
order, exactly, and the tests stop at the first failure. So the chance that any rule passes wrongly
is at most that of one test, however many rules and constraints there are (Angelopoulos et al.,
"Learn then Test"). A share of that chance is kept for a second try: order statistics where recall
floors compete, and else a second start in the sequence (Wiens's fallback procedure).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.sampling import Sample
from distroc.decision.intervals import clopper_pearson
from distroc.decision.record import Certificate
from distroc.errors import Arg, InfeasibleError, InputError, Message, listing, warn
from distroc.estimate import check_confidence
from distroc.goals.confusion import Population
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import Recall, quote
from distroc.goals.objectives import Objective
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.families import Family
from distroc.tuning.holdout import Holdout
from distroc.tuning.recipe import Recipe
from distroc.tuning.search.problem import Budget
from distroc.tuning.tolerance import n_cuts, safe_offsets

STEP_EFFORT = 0.002
_MARGINS = np.arange(-2, 5.1, 0.25)  # in standard errors
_OTHER_MARGIN = 1.5  # at most, of the constraints that must only hold on the rows at hand
_TUNING_SHARE = 0.25  # where all classes are tested together
_SECOND_SHARE = 0.2  # of the chance of error, for a second start
_ORDER_SHARE = 0.4  # or for order statistics
_NEAR = 0.9  # of the best chance to pass: the first start is the most cautious rule with so much
_HOPE = 0.5  # the second is the least cautious one with this chance
_MOST_CELLS = 2**25  # rules × cells of a table


@dataclass(frozen=True)
class Claim:
    """A proportion meets a constraint."""

    measure: Objective
    constraint: Constraint
    place: int  # of the constraint in the goal

    @property
    def limit(self) -> float:
        """On the share of trials that go well."""
        return self.constraint.limit if self.constraint.is_floor else 1 - self.constraint.limit

    def trials(self, table: Array) -> tuple[float, float]:
        """Those that go well, and all."""
        wins, total = self.measure.trials(table, reweighted=False) or (0, 0)
        return wins if self.constraint.is_floor else total - wins, total

    def rows_needed(self, confidence: float) -> int:
        """For a test to pass when not one row goes wrong."""
        return math.floor(math.log(1 - confidence) / math.log(self.limit)) + 1 if self.limit else 1

    def holds(self, table: Array, level: float) -> bool:
        return clopper_pearson(*self.trials(table), level)[0] >= self.limit


def claims_of(goal: Goal, support: Array) -> list[Claim]:
    """Of the constraints that bound one proportion, or each of several."""
    claims, table = [], np.zeros(goal.space.shape)
    for place, own in enumerate(goal.constraints):
        parts = own.measure.parts(support)
        binds_all = (own.is_floor or not parts[1:]) and not own.measure.skips_undefined
        if binds_all and parts[0].trials(table, reweighted=False):
            claims += [Claim(part, own, place) for part in parts]
    return claims


class Guarantee:
    def __init__(self, recipe: Recipe, sample: Sample, confidence: float) -> None:
        check_confidence(confidence)
        goal = recipe.goal
        self._goal, self._support, self._confidence = goal, sample.by_segment, confidence
        self._claims = claims_of(goal, self._support.sum(axis=0))
        self._levels = np.zeros(0)  # each rule's share of the chance of error
        for claim in self._claims:
            if fault := self._fault(claim):
                raise InputError(fault)
        if not self._claims:
            raise InputError(
                Arg("confidence"),
                " guarantees constraints on proportions, and there is none. Add one, "
                f"like 'recall[{quote(goal.labels[-1])}] >= 0.9'.",
            )
        by_class = all(claim.measure.is_within_class for claim in self._claims)
        shares = self._tuning_shares(by_class=by_class)
        self.holdout = Holdout(sample, shares, recipe.seed, by_class=by_class)

    @property
    def _places(self) -> list[int]:
        return sorted({claim.place for claim in self._claims})

    @property
    def certificate(self) -> Certificate:
        covered = dict.fromkeys(self._goal.constraints[at].written for at in self._places)
        return Certificate(confidence=self._confidence, guaranteed=list(covered))

    def _size(self, claim: Claim) -> float:
        """The most trials that these rows could give it."""
        space, measure = self._goal.space, claim.measure
        table = np.zeros(space.layered_shape)
        table[0] = self._support[..., None]  # as if each row got every action
        n_trials = claim.trials(table.reshape(space.shape))[1]
        ratio = measure.pooled.ratios(Population.of(np.ones(len(space.classes)), None))[0]
        return n_trials / np.count_nonzero(ratio.divisor.any(axis=0))

    def _fault(self, claim: Claim) -> Message | None:
        what = f"'{claim.constraint}'"
        if claim.limit >= 1:
            return Message(f"no number of rows can guarantee {what}. Allow some errors.")
        if self._goal.priors is not None and not claim.measure.is_within_class:
            return Message(
                f"{what} depends on the classes' shares, so no test can guarantee it at other ",
                Arg("priors"),
                ". Guarantee a recall or a rate, or tune on rows that are drawn like the new ones.",
            )
        needed, size = claim.rows_needed(self._confidence), self._size(claim)
        if size >= (total := needed + math.ceil(needed / 3)):
            return None
        own = claim.measure.class_needed
        whose = "" if own is None else f" of the class {self._goal.labels[own]!r}"
        return Message(
            f"to guarantee {what} with ",
            Arg("confidence", self._confidence),
            f" takes at least {total:,} rows{whose} ({needed:,} to test on, and the rest to tune "
            f"on), and there are {size:,.0f}. Add rows, or lower the limit or the confidence.",
        )

    def _tuning_shares(self, *, by_class: bool) -> dict[int, float]:
        """By class, or for all as 0: less than usual where a test needs more rows."""
        shares: dict[int, float] = {}
        for claim in self._claims:
            group = (claim.measure.class_needed or 0) if by_class else 0
            spare = 1 - claim.rows_needed(self._confidence) / self._size(claim)
            shares[group] = min(shares.get(group, 0.5 if by_class else _TUNING_SHARE), spare)
        return shares

    def sequence(self, tuner: Family, budget: Budget) -> list[Rule]:
        """Most cautious first."""
        tuner.improve(self._goal, budget.share(0.02))
        sizes = np.full(len(self._goal.constraints), np.inf)
        plain = self._forecast(tuner, [tuner.winner(self._goal)[0]])[..., 0]
        np.minimum.at(sizes, [claim.place for claim in self._claims], plain[:, 2])
        support = np.bincount(self.holdout.known.codes, self.holdout.known.weights)
        rarest = max(support[support > 0].min(), 1)

        def tightened(margin: float) -> tuple[Constraint, ...]:
            other = np.clip(margin, 0, _OTHER_MARGIN) / math.sqrt(rarest)
            pairs = zip(self._goal.constraints, sizes, strict=True)
            return tuple(
                _moved(own, margin / math.sqrt(size) if size < np.inf else other)
                for own, size in pairs
            )

        limits = {tuple(c.limit for c in own): own for own in map(tightened, _MARGINS)}
        goals = [replace(self._goal, constraints=own) for own in limits.values()]
        rules = tuner.path(goals, self._places, budget.share(STEP_EFFORT, of_time=1))[::-1]
        most_rules = max(_MOST_CELLS // math.prod(tuner.space.shape), 16)
        rules = rules[:: math.ceil(len(rules) / most_rules)]
        forecast, floors = self._forecast(tuner, rules), self._competing_floors(tuner)
        constraints = enumerate(self._goal.constraints)
        if others := [str(own) for at, own in constraints if at not in self._places]:
            warn(
                Arg("confidence"),
                f" does not cover {listing(others)}, which holds on these rows only.",
            )
        rules = rules[self._plan_tests(forecast, restart=not floors) :]
        level = (1 - self._confidence - self._levels.sum()) / (len(floors) or 1)
        if floors and level > 1e-9:
            offsets = safe_offsets(tuner.kind, self.holdout.sample.rows, floors, level)
            rules += [] if offsets is None else [tuner.shifted(offsets)]
        return rules

    def _competing_floors(self, tuner: Family) -> dict[int, float]:
        """By class, if the claims are floors on several recalls, and the rows suffice for them."""
        floors: dict[int, float] = {}
        for claim in self._claims:
            if type(claim.measure) is not Recall or not claim.constraint.is_floor:
                return {}
            true = claim.measure.places[0]
            floors[true] = max(floors.get(true, 0), claim.limit)
        level = (1 - self._confidence) * _ORDER_SHARE / len(floors)
        sizes = self._support.sum(axis=0)
        is_random = self.holdout.sample.is_whole or self.holdout.sample.n_segments == 1
        enough = all(n_cuts(sizes[k], floor, level) >= len(floors) for k, floor in floors.items())
        return floors if len(floors) > 1 and enough and is_random and tuner.kind.has_columns else {}

    def _forecast(self, tuner: Family, rules: list[Rule]) -> Floats:
        """Over (claim, figure, rule): the proportion, its trials in the test, and the trials of a
        proportion that is as uncertain as the difference between tuning and test.
        """
        known, scaled = (
            count_rules(rows, rules) for rows in (self.holdout.known, tuner.setup.rows)
        )
        figures = np.zeros((len(self._claims), 3, len(rules)))
        for claim, own in zip(self._claims, figures, strict=True):
            for at in range(len(rules)):
                (wins, total), n = claim.trials(scaled[..., at]), claim.trials(known[..., at])[1]
                n_tested = total * self.holdout.tested_shares[claim.measure.class_needed or 0]
                proportion = (n * wins / (total or 1) + 0.25) / (n + 0.5)
                own[:, at] = proportion, n_tested, max(n * n_tested / (n + n_tested or 1), 1)
        return figures

    def _chances(self, forecast: Floats, level: float) -> Floats:
        """For each rule, roughly that of passing all tests."""
        from scipy.stats import binom, norm

        proportions, n_tested, sizes = forecast.swapaxes(0, 1)
        limits, n_tested = np.array([[c.limit] for c in self._claims]), n_tested.round().clip(min=1)
        needed = (binom.isf(level, n_tested, limits) + 0.5) / n_tested
        ahead = np.arcsin(np.sqrt(proportions)) - np.arcsin(np.sqrt(needed.clip(0, 1)))
        return np.asarray((norm.cdf(2 * np.sqrt(sizes) * ahead) * (needed < 1)).prod(axis=0))

    def _plan_tests(self, forecast: Floats, *, restart: bool) -> int:
        """Share out the chance of error among the rules, and return where the tests start."""
        level = 1 - self._confidence
        whole, most, rest = (
            self._chances(forecast, level * share)
            for share in (1, 1 - _SECOND_SHARE, _SECOND_SHARE)
        )
        first = int((whole >= _NEAR * whole.max()).argmax())
        self._levels = np.zeros(len(whole) - first)
        hopeful = np.flatnonzero(rest[first:] >= min(_HOPE, 0.9 * rest[first:].max()))
        if not restart:
            self._levels[0] = level * (1 - _ORDER_SHARE)
        elif most[first] < 0.9 * whole[first] or not rest[first:].any():
            self._levels[0] = level  # the rows barely suffice for one start
        else:
            self._levels[0] = level * (1 - _SECOND_SHARE)
            self._levels[hopeful[-1]] += level * _SECOND_SHARE
        return first

    def passing(self, rules: list[Rule], tables: Array) -> Ints:
        """The places of the rules that pass, given their tables on all rows."""
        tables = self.holdout.tested(rules, tables)
        passed, level = [], 0.0
        for at, share in enumerate(self._levels):
            level += share
            if level and all(claim.holds(tables[..., at], level) for claim in self._claims):
                passed.append(at)
            else:
                level = 0
        passed += range(len(self._levels), len(rules))  # from order statistics, it needs no test
        if passed:
            return np.array(passed)
        failed = next(c for c in self._claims if not c.holds(tables[..., 0], self._levels[0]))
        wins, total = failed.measure.trials(tables[..., 0], reweighted=False) or (0, 0)
        raise InfeasibleError(
            f"no point was found that guarantees '{failed.constraint}' with ",
            Arg("confidence", self._confidence),
            f". The most promising one gave {wins:,.0f} of {total:,.0f} held-out rows. Add rows, "
            "relax a constraint, or lower the confidence.",
        )


def _moved(constraint: Constraint, turn: float) -> Constraint:
    """Stricter by `turn` × √n standard errors of a proportion over n trials."""
    if not 0 <= constraint.limit <= constraint.measure.highest == 1 or not turn:
        return constraint
    # On this scale a proportion's standard error does not depend on its value.
    angle = math.asin(math.sqrt(constraint.limit)) + turn / 2 * (1 if constraint.is_floor else -1)
    limit = math.sin(np.clip(angle, 0, math.pi / 2)) ** 2
    return replace(constraint, operator=constraint.operator[0] + "=", limit=limit)
