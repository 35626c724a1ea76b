"""What the caller asked of the tuning, and the sample of rows on which it is carried out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.sampling import Sample, as_seed, merged, take_sample
from distroc.data.scored_rows import ScoredRows
from distroc.errors import Arg, InputError, check_choice
from distroc.goals.goal import Goal
from distroc.rules.calibration import Calibration
from distroc.tuning.calibration import CALIBRATIONS, fit_calibration


@dataclass(frozen=True)
class Recipe:
    """The settings of a tuning. Its goal has segments only if the goal or the rule uses them."""

    kind: ScoreKind
    goal: Goal
    calibration: str
    use_segment: bool
    seed: int
    has_sampling_weights: bool = False
    weight_per_draw: float = 1.0  # the sample weight that tells as much as one independent row

    @classmethod
    def of(
        cls, kind: ScoreKind, goal: Goal, calibration: str, use_segment: bool, random_state: Any
    ) -> Self:
        check_choice("calibration", calibration, CALIBRATIONS)
        if calibration != "auto" and not kind.has_columns:
            raise InputError(Arg("calibration"), " needs scores for each class, not a marker.")
        if use_segment and not goal.space.segments:
            raise InputError(
                Arg("use_segment", True), " needs segments. Give the scores ", Arg("segment"), "."
            )
        if goal.space.segments and not (use_segment or goal.needs_segments):
            goal = Goal.parse(goal.labels, goal.keywords(), segments=())
        return cls(kind, goal, calibration, bool(use_segment), as_seed(random_state))

    def needed(self, rows: Rows) -> Rows:
        """Return the rows without the columns that must have no say in the rule."""
        space = self.goal.space
        is_needed: Mapping[str, object] = {"segment": space.segments, "amount": space.has_amounts}
        columns = {name: column for name, column in rows.columns.items() if is_needed.get(name)}
        return replace(rows, columns=columns)

    def tuning_rows(self, rows: Rows) -> Rows:
        """Return the rows in a fixed order, with equal ones merged, so that order has no say."""
        return merged(self.needed(rows))

    def calibrate(self, rows: Rows) -> Calibration:
        """Fit the calibration to what `tuning_rows` gave."""
        n_segments = len(self.goal.space.segments) if self.use_segment else 0
        # A rule that sees amounts or segments is no single threshold anyway, so its calibrator is
        # left free to follow the rows.
        monotone = not (self.goal.space.has_amounts or self.use_segment)
        return fit_calibration(
            self.calibration, self.kind, rows, n_segments, self.weight_per_draw, monotone
        )


def draw_sample(rows: ScoredRows, recipe: Recipe, purpose: str) -> tuple[Sample, Recipe]:
    """Take all rows into memory, or a stratified sample of many, and check them against the goal.

    Returns the sample, and the recipe that knows what its weights mean.
    """
    goal = recipe.goal
    goal.check(rows.class_sizes())
    sample = take_sample(rows, recipe.seed, purpose, n_segments=len(goal.space.segments) or 1)
    if not rows.has_sampling_weights:
        goal.check_segments(sample.by_segment)
        return sample, recipe
    goal.check_segments(sample.full_sizes.reshape(len(goal.labels), -1).T)
    weights = sample.rows.frequencies
    weight_per_draw = float(weights @ weights / weights.sum())  # by Kish's effective sample size
    return sample, replace(recipe, has_sampling_weights=True, weight_per_draw=weight_per_draw)
