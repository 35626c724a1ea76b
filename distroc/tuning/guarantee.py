"""Recall and rate constraints that hold on new data with a stated probability.

One part of the rows tunes a sequence of ever less cautious points. The other part tests them in
that order, exactly, and the tests stop at the first failure. So the chance that any point passes
wrongly is at most that of one test, however many points and constraints there are.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample
from distroc.decision.intervals import clopper_pearson
from distroc.errors import Arg, InfeasibleError, InputError, listing, warn
from distroc.estimate import check_confidence
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import Recall, quote
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.rules.rule import Rule
from distroc.tuning.families import Family
from distroc.tuning.search.problem import Budget

STEP_EFFORT = 0.002
_MARGINS = np.arange(-1, 5.1, 0.25)
_PUSHES = 1.25 ** np.arange(-24, 30)  # in units of the scores' scale


def with_margin(constraint: Constraint, margin: float, sizes: Array) -> Constraint:
    """Its limit, moved by so many standard errors of a proportion over classes of these sizes."""
    named = getattr(constraint.measure, "places", ())
    size = max(sizes[named[0]] if named else sizes[sizes > 0].min(), 1)
    if constraint.limit < 0:
        return constraint
    # On this scale a proportion's standard error does not depend on its value.
    turn = margin / (2 * math.sqrt(size)) * (1 if constraint.is_floor else -1)
    angle = np.clip(math.asin(math.sqrt(constraint.limit)) + turn, 0, math.pi / 2)
    operator = constraint.operator[0] + "="
    return replace(constraint, operator=operator, limit=math.sin(angle) ** 2)


def tightened_candidates(
    tuner: Family, goal: Goal, moved: Iterable[int], sizes: Array, margins: Floats, budget: Budget
) -> list[Floats]:
    """The best point at each of some rising margins, as far as there is one."""
    points: list[Floats] = []
    last, moved = None, set(moved)
    for margin in margins:
        constraints = tuple(
            with_margin(own, margin, sizes) if at in moved else own
            for at, own in enumerate(goal.constraints)
        )
        if constraints == last:
            continue
        strict, last = replace(goal, constraints=constraints), constraints
        before, (miss, _) = tuner.search.best(strict)
        if miss or not points or not np.array_equal(before, points[-1]):
            tuner.improve(strict, budget.share(STEP_EFFORT))
        best, (miss, _) = tuner.search.best(strict)
        if miss:
            break
        points.append(best)
    return [tuner.search.centred(point) for point in _distinct(points)]


def _distinct(points: list[Floats]) -> list[Floats]:
    return list({point.tobytes(): point for point in points}.values())


@dataclass(frozen=True)
class Claim:
    """A share of one class's rows meets a constraint."""

    measure: Recall
    constraint: Constraint

    @property
    def true(self) -> int:
        return self.measure.places[0]

    @property
    def pred(self) -> int:
        return self.measure.places[-1]

    def rows_needed(self, confidence: float) -> float:
        """For a test to pass when not one row goes wrong."""
        limit = self.constraint.limit if self.constraint.is_floor else 1 - self.constraint.limit
        if limit >= 1:
            return math.inf
        return math.floor(math.log(1 - confidence) / math.log(limit)) + 1 if limit else 1

    def holds(self, counts: Array, confidence: float) -> bool:
        ends = clopper_pearson(
            counts[self.true, self.pred], counts[self.true].sum(), 1 - confidence
        )
        limit = self.constraint.limit
        return ends[0] >= limit if self.constraint.is_floor else ends[1] <= limit


class Guarantee:
    def __init__(self, goal: Goal, support: Array, confidence: float) -> None:
        check_confidence(confidence)
        self._goal, self._support, self._confidence = goal, support, confidence
        self._covered, self._claims = [], []
        for at, own in enumerate(goal.constraints):
            parts = own.measure.parts(support)
            if parts[0].is_within_class and (own.is_floor or parts == [own.measure]):
                self._claims += [Claim(part, own) for part in parts if isinstance(part, Recall)]
                self._covered.append(at)
        if not self._claims:
            raise InputError(
                Arg("confidence"),
                " guarantees recall and rate constraints, and there is none. Add one, "
                f"like 'recall[{quote(goal.labels[-1])}] >= 0.9'.",
            )
        self._needed = np.zeros(len(support), np.int64)
        for claim in self._claims:
            self._needed[claim.true] = max(self._needed[claim.true], self._check_size(claim))
        if others := [
            str(own) for at, own in enumerate(goal.constraints) if at not in self._covered
        ]:
            warn(
                Arg("confidence"),
                f" does not cover {listing(others)}, which holds on these rows only.",
            )

    def _check_size(self, claim: Claim) -> int:
        needed, what = claim.rows_needed(self._confidence), f"'{claim.constraint}'"
        if needed == math.inf:
            raise InputError(f"no number of rows can guarantee {what}. Allow some errors.")
        total = needed + math.ceil(needed / 3)
        if self._support[claim.true] < total:
            raise InputError(
                f"to guarantee {what} with ",
                Arg("confidence", self._confidence),
                f" takes at least {total:,} "
                f"rows of the class {self._goal.labels[claim.true]!r} ({needed:,} to test on, and "
                f"the rest to tune on), and there are {self._support[claim.true]:,.0f}. Add rows, "
                "or lower the limit or the confidence.",
            )
        return int(needed)

    def tuning_rows(self, sample: Sample, seed: int) -> Rows:
        """Half of each class that is tested, or less if its test needs more; all of the others."""
        rows, random = sample.rows, np.random.default_rng([seed, 1])
        weights = rows.frequencies.copy()
        if (weights != weights.round()).any() or weights.sum() >= 1e9:
            raise InputError(
                Arg("confidence"),
                " counts rows exactly, so sample weights must be whole numbers that "
                "add up to less than 10⁹. For other class shares, use ",
                Arg("priors"),
                " instead.",
            )
        for k in np.flatnonzero(self._needed):
            own, size = weights[sample.spans[k]], int(self._support[k])
            n_tuned = int(min(size - max(self._needed[k], (size + 1) // 2), own.sum()))
            own[:] = random.multivariate_hypergeometric(own.astype(np.int64), n_tuned)
        return replace(rows, weights=weights)[weights > 0]

    def sequence(self, tuner: Family, tuned_sizes: Array, budget: Budget) -> list[Rule]:
        """Most cautious first."""
        tested_sizes = np.where(self._needed > 0, self._support - tuned_sizes, tuned_sizes)
        sizes = tuned_sizes * tested_sizes / np.maximum(tuned_sizes + tested_sizes, 1)
        points = tightened_candidates(tuner, self._goal, self._covered, sizes, _MARGINS, budget)
        points = points or [tuner.search.best(self._goal)[0]]
        problem = tuner.search.problem
        if (push := self._push()) is not None:
            widest, steps = problem.widest_push(), problem.scale * _PUSHES
            points += [points[-1] + step * push for step in (*steps[steps < widest], widest)]
        return [problem.rule(point) for point in points[::-1]]

    def _push(self) -> Floats | None:
        """A direction that can only help every claim, to go beyond what the tuning rows ask for."""
        push = np.zeros(len(self._support))
        for claim in self._claims:
            sign = 0.5 if claim.constraint.is_floor else -0.5
            if push[claim.pred] == -sign:
                return None
            push[claim.pred] = sign
        return (push - push.min()) / np.ptp(push) if np.ptp(push) else None

    def passing(self, counts: Array) -> Ints:
        """The points that pass, given their counts on the rows that tuned none."""
        for point in range(counts.shape[2]):
            failed = [c for c in self._claims if not c.holds(counts[..., point], self._confidence)]
            if failed and point:
                return np.arange(point)
            if failed:
                true, pred = failed[0].true, failed[0].pred
                raise InfeasibleError(
                    f"no point was found that guarantees '{failed[0].constraint}' with ",
                    Arg("confidence", self._confidence),
                    ". The most cautious one gave "
                    f"{counts[true, pred, 0]:,.0f} of {counts[true, :, 0].sum():,.0f} held-out "
                    "rows. Add rows, relax a constraint, or lower the confidence.",
                )
        return np.arange(counts.shape[2])
