"""What a guarantee claims, and whether some rows could ever show it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample
from distroc.decision.intervals import clopper_pearson
from distroc.errors import Arg, InputError, LimitError
from distroc.estimate import check_confidence
from distroc.goals.confusion import Population
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import Proportion, quote
from distroc.goals.objectives import Objective
from distroc.goals.segments import InSegment
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.limits import MAX_GUARANTEED_ROWS
from distroc.tuning.recipe import Recipe

SUCCESS = 1
NO_TRIAL = 0
FAILURE = -1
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

    @cached_property
    def cell_outcomes(self) -> Array:
        """Whether each class and action is a `SUCCESS`, a `FAILURE` or `NO_TRIAL`, as (C, A)."""
        measure = self.measure.pooled
        assert isinstance(measure, Proportion)
        outcomes = measure.successes.astype(np.int8) - measure.failures
        return np.asarray(outcomes if self.constraint.is_floor else -outcomes)

    def outcomes(self, rows: Rows, actions: Ints | int) -> Array:
        """Return each row's outcome under these actions."""
        outcomes = self.cell_outcomes[rows.codes, actions]
        if isinstance(self.measure, InSegment):
            return np.where(rows.segments == self.measure.segment, outcomes, NO_TRIAL)
        return np.asarray(outcomes)

    @property
    def depends_on_truth(self) -> bool:
        """Whether the labels have a say in it, as they have in no share of an action."""
        return bool(np.ptp(self.cell_outcomes, axis=0).any())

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


def claim_on_metric(goal: Goal) -> Claim | None:
    """Return a claim without a limit on the goal's metric, if a test can bound that metric."""
    metric = goal.objective
    if not isinstance(metric, Proportion):
        return None
    if goal.priors is not None and not metric.is_within_class:
        return None
    is_minimised = metric.sign > 0
    return Claim(metric, Constraint(metric, "<=" if is_minimised else ">=", float(is_minimised)))


def has_uneven_draws(recipe: Recipe, sample: Sample) -> bool:
    """Tell whether the rows have sampling weights, so that their tables hold no counts."""
    return recipe.has_sampling_weights and bool((sample.rows.frequencies != 1).any())


def claims_of(recipe: Recipe, sample: Sample, confidence: float) -> list[Claim]:
    """Return the claims of all the goal's constraints, or refuse a guarantee that cannot hold."""
    check_confidence(confidence)
    goal = recipe.goal
    if not goal.constraints and claim_on_metric(goal) is None:
        raise InputError(
            Arg("confidence"),
            " guarantees constraints on proportions, and there is none. Add one, "
            f"like 'recall[{quote(goal.labels[-1])}] >= 0.9', or take a proportion as the ",
            Arg("metric"),
            ", such as 'accuracy' at the rows' own shares of the classes.",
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
        _check_testable(claim, goal)
    return claims


def _check_independent_draws(recipe: Recipe, sample: Sample) -> None:
    if "group" in sample.rows.columns:
        raise InputError(
            Arg("confidence"), " needs independent rows, so it cannot be used with groups."
        )
    weights = sample.rows.frequencies
    is_weighted = (sample.support != sample.full_sizes).any() or (weights != 1).any()
    if recipe.has_sampling_weights and is_weighted and not sample.is_whole:
        raise LimitError(
            Arg("confidence"),
            f" with sampling weights is limited to {len(sample.rows):,} rows here, not "
            f"{sample.full_sizes.sum():,}. Give it a random sample of the rows.",
        )
    if has_uneven_draws(recipe, sample):
        return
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


def _check_testable(claim: Claim, goal: Goal) -> None:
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


def rows_needed(claim: Claim, level: float, *, must_tune: bool) -> int:
    """Return the fewest trials that a test at this level takes, with those to tune on if any."""
    n_to_test = claim.fewest_trials(1 - level)
    return n_to_test + math.ceil(n_to_test / 3) * must_tune


def too_few_rows(
    claim: Claim, goal: Goal, n_needed: int, n_rows: float, confidence: float
) -> InputError:
    true = claim.measure.class_needed
    whose = "" if true is None else f" of the class {goal.labels[true]!r}"
    return InputError(
        f"to guarantee '{claim.constraint}' with ",
        Arg("confidence", confidence),
        f" takes at least {n_needed:,} rows{whose}, and there are {n_rows:,.0f}. Add rows, or "
        "lower the limit or the confidence.",
    )


def tuning_fractions(
    claims: list[Claim], goal: Goal, support: Floats, level: float
) -> dict[int | None, float]:
    """Return the share of rows that tunes: by class, or under `None` for all classes together.

    The split is by class if every claim concerns one class's rows. A share is less than usual
    where a test at this level needs more rows. At the level 0, nothing is tested.
    """
    is_by_class = all(claim.measure.is_within_class for claim in claims)
    usual = _CLASS_TUNING_FRACTION if is_by_class else _TUNING_FRACTION
    fractions: dict[int | None, float] = {}
    for claim in claims:
        key = claim.measure.class_needed if is_by_class else None
        n_to_test = claim.fewest_trials(1 - level) if level and claim.floor else 0
        spare = 1 - n_to_test / max(claim.most_trials(goal, support), 1)
        fractions[key] = min(fractions.get(key, usual), spare)
    return fractions
