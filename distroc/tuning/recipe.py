"""What the caller asked of the tuning, and the rows on which all families carry it out."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.sampling import as_seed
from distroc.errors import Arg, InputError, check_choice
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, softmax
from distroc.parallel.threads import blas_on_one_thread
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator
from distroc.tuning.calibration import CALIBRATIONS, calibrate, fit_segment_shifts
from distroc.tuning.search.problem import merged


@dataclass(frozen=True)
class Recipe:
    kind: ScoreKind
    goal: Goal
    calibration: str
    use_segment: bool
    seed: int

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
        return cls(kind, goal, calibration, bool(use_segment), as_seed(random_state))


@dataclass
class _Calibration:
    """Fitted when it is first needed."""

    recipe: Recipe
    rows: Rows
    _fitted: tuple[Calibrator, Floats] | None = None

    def __call__(self) -> tuple[Calibrator, Floats]:
        """The calibrator, and shifts of its logits over (segment or 1, class)."""
        if self._fitted is None:
            recipe, rows = self.recipe, self.rows
            with blas_on_one_thread():  # so that the number of cores cannot change the rounding
                calibrator = calibrate(recipe.calibration, recipe.kind, rows)
            shifts = np.zeros((1, len(recipe.goal.labels)))
            if recipe.use_segment:
                logits = calibrator(recipe.kind.logs(rows.values))
                shifts = fit_segment_shifts(logits, rows, len(recipe.goal.space.segments))
            self._fitted = calibrator, shifts
        return self._fitted


class Setup:
    """A recipe with its rows. The families share its calibration."""

    def __init__(self, recipe: Recipe, rows: Rows) -> None:
        self.recipe, self.rows = recipe, merged(rows)
        self._calibration = _Calibration(recipe, self.rows)
        self._chances: list[Floats] = []  # which copies with the same rows share

    def but(self, *, rows: Rows | None = None, goal: Goal | None = None) -> "Setup":
        """With other rows or another goal, and the same calibration."""
        other = copy(self)
        if rows is not None:
            other.rows, other._chances = merged(rows), []
        other.recipe = replace(self.recipe, goal=goal or self.recipe.goal)
        return other

    def chances(self) -> Floats:
        if not self._chances:
            calibrator, shifts = self._calibration()
            logits = calibrator(self.recipe.kind.logs(self.rows.values))
            logits = logits + shifts[self.rows.segments if self.recipe.use_segment else 0]
            self._chances.append(softmax(centred(logits)))
        return self._chances[0]

    def least_cost(self, costs: Floats) -> Rule:
        """Shifted chances rank the actions as do costs that are scaled, class by class."""
        calibrator, shifts = self._calibration()
        scaled = costs * np.exp(shifts)[..., None] if costs.ndim == 4 else costs
        return Rule.least_cost(self.recipe.goal.space, self.recipe.kind, scaled, calibrator)
