"""What a guarantee claims, and whether some rows could ever show it."""

import math
from dataclasses import dataclass

import numpy as np

from distroc.data.sampling import Sample
from distroc.decision.intervals import clopper_pearson
from distroc.errors import Arg, InputError, LimitError
from distroc.estimate import check_confidence
from distroc.goals.confusion import Population
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import quote
from distroc.goals.objectives import Objective
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_GUARANTEED_ROWS
from distroc.tuning.recipe import Recipe

_TUNING_FRACTION = 0.25  # where all classes are tested together
_CLASS_TUNING_FRACTION = 0.5  # where only some classes are tested


@dataclass(frozen=True)
class Claim:
    """The claim that a proportion meets a constraint. `min_recall` makes one for each class."""

    measure: Objective
    constraint: Constraint

    @property
    def floor(self) -> float:
        """The least share of the trials that must be successes."""
        return self.constraint.limit if self.constraint.is_floor else 1 - self.constraint.limit

    def trials(self, table: Array) -> tuple[float, float]:
        """Return the numbers of successes and of trials. Under a ceiling, a hit is a failure."""
        n_hits, n_trials = self.measure.trials(table) or (0, 0)
        return n_hits if self.constraint.is_floor else n_trials - n_hits, n_trials

    def passes(self, table: Array, level: float) -> bool:
        """Run the exact one-sided binomial test."""
        lower_bound, _ = clopper_pearson(*self.trials(table), level)
        return lower_bound >= self.floor

    def fewest_trials(self, confidence: float) -> int:
        """Return the number of trials that the test needs if every one is a success."""
        if not self.floor:
            return 1
        return math.floor(math.log(1 - confidence) / math.log(self.floor)) + 1

    def most_trials(self, goal: Goal, support: Floats) -> float:
        """Return the most trials that rows with this support, of shape (S, C), could give."""
        every_action = np.zeros(goal.space.shape)
        every_action[0] = support[..., None]
        _, n_counted = self.trials(every_action)
        population = Population.of(np.ones(len(goal.labels)), None)
        divisor = self.measure.pooled.ratios(population)[0].divisor
        return n_counted / np.count_nonzero(divisor.any(axis=0))


def claims_of(recipe: Recipe, sample: Sample, confidence: float) -> list[Claim]:
    """Return the claims of all the goal's constraints, or refuse a guarantee that cannot hold."""
    check_confidence(confidence)
    goal = recipe.goal
    if not goal.constraints:
        raise InputError(
            Arg("confidence"),
            " guarantees constraints on proportions, and there is none. Add one, "
            f"like 'recall[{quote(goal.labels[-1])}] >= 0.9'.",
        )
    _check_independent_draws(recipe, sample)
    support = sample.by_segment
    claims = []
    for constraint in goal.constraints:
        parts = constraint.measure.parts(support.sum(axis=0))
        is_proportion = parts[0].trials(np.zeros(goal.space.shape)) is not None
        binds_each_part = len(parts) == 1 or constraint.binds_each_part
        if not is_proportion or not binds_each_part or constraint.measure.skips_undefined:
            raise InputError(
                Arg("confidence"),
                f" cannot guarantee '{constraint.written}', which is no limit on a proportion such "
                "as a recall, a precision or a share. Limit those instead, or leave out ",
                Arg("confidence"),
                ".",
            )
        claims += [Claim(part, constraint) for part in parts]
    for claim in claims:
        _check_testable(claim, goal, support, confidence)
    return claims


def _check_independent_draws(recipe: Recipe, sample: Sample) -> None:
    if "group" in sample.rows.columns:
        raise InputError(
            Arg("confidence"), " needs independent rows, so it cannot be used with groups."
        )
    weights = sample.rows.frequencies
    if recipe.has_sampling_weights and (weights != 1).any():
        raise InputError(
            Arg("confidence"),
            " cannot guarantee anything from rows with sampling weights. If a weight is the "
            "number of times that its row occurred, say so with ",
            Arg("weight_type", "frequency"),
            ". For other shares of the classes, give ",
            Arg("priors"),
            " in place of weights.",
        )
    if (weights != weights.round()).any():
        raise InputError(
            Arg("confidence"),
            " counts rows exactly, so with ",
            Arg("weight_type", "frequency"),
            " the weights must be whole numbers. For other shares of the classes, give ",
            Arg("priors"),
            " instead.",
        )
    # A sample takes a row with all its repeats or not at all, which is no random draw of rows.
    if not sample.is_whole and (sample.support != sample.full_sizes).any():
        raise LimitError(
            Arg("confidence"),
            f" with frequency weights is limited to {len(sample.rows):,} rows here, not "
            f"{sample.full_sizes.sum():,}. Give each occurrence a row of its own.",
        )
    if sample.support.sum() >= MAX_GUARANTEED_ROWS:
        raise LimitError(
            Arg("confidence"), f" is limited to {MAX_GUARANTEED_ROWS:,} rows, with repeats."
        )


def _check_testable(claim: Claim, goal: Goal, support: Floats, confidence: float) -> None:
    if claim.floor >= 1:
        raise InputError(
            f"no number of rows can guarantee '{claim.constraint}'. Allow some errors."
        )
    if goal.priors is not None and not claim.measure.is_within_class:
        raise InputError(
            f"'{claim.constraint}' depends on the classes' shares, so no test can guarantee it at "
            "other ",
            Arg("priors"),
            ". Guarantee a recall or a rate, or tune on rows that are drawn like the new ones.",
        )
    n_to_test = claim.fewest_trials(confidence)
    n_needed = n_to_test + math.ceil(n_to_test / 3)
    n_rows = claim.most_trials(goal, support)
    if n_rows < n_needed:
        true = claim.measure.class_needed
        whose = "" if true is None else f" of the class {goal.labels[true]!r}"
        raise InputError(
            f"to guarantee '{claim.constraint}' with ",
            Arg("confidence", confidence),
            f" takes at least {n_needed:,} rows{whose} ({n_to_test:,} to test on, and the rest to "
            f"tune on), and there are {n_rows:,.0f}. Add rows, or lower the limit or the "
            "confidence.",
        )


def tuning_fractions(
    claims: list[Claim], goal: Goal, support: Floats, confidence: float
) -> dict[int | None, float]:
    """Return the share of rows that tunes: by class, or under `None` for all classes together.

    The split is by class if every claim concerns one class's rows. A share is less than usual
    where a test needs more rows.
    """
    is_by_class = all(claim.measure.is_within_class for claim in claims)
    usual = _CLASS_TUNING_FRACTION if is_by_class else _TUNING_FRACTION
    fractions: dict[int | None, float] = {}
    for claim in claims:
        key = claim.measure.class_needed if is_by_class else None
        spare = 1 - claim.fewest_trials(confidence) / claim.most_trials(goal, support)
        fractions[key] = min(fractions.get(key, usual), spare)
    return fractions
