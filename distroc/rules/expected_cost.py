"""The `risk` rule: predict the class whose offset, less its expected cost, is largest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.errors import InputError
from distroc.goals.goal import Goal
from distroc.goals.objectives import loss_forms
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.softmax import centred, finite_logs


@dataclass(frozen=True)
class Risk:
    """The probabilities are softmax(sharpness × log scores + shifts)."""

    costs: Floats
    sharpness: float
    shifts: Floats

    def __post_init__(self) -> None:
        numbers = np.concatenate([self.costs.ravel(), self.shifts.ravel(), [self.sharpness]])
        square = self.shifts.ndim == 1 and self.costs.shape == self.shifts.shape * 2
        if not (square and np.isfinite(numbers).all() and self.sharpness > 0):
            raise InputError("a risk rule needs C × C costs, C shifts and a positive sharpness.")

    @classmethod
    def plain(cls, costs: Floats) -> "Risk":
        return cls(costs, 1.0, np.zeros(len(costs)))

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Risk":
        costs, shifts = (np.array(document[name], dtype=np.float64) for name in ("costs", "shifts"))
        return cls(costs, float(document["sharpness"]), shifts)

    def to_json(self) -> dict[str, Any]:
        return {
            "costs": self.costs.tolist(),
            "sharpness": self.sharpness,
            "shifts": self.shifts.tolist(),
        }

    def logits(self, kind: str, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return centred(self.sharpness * centred(finite_logs(kind, values)) + self.shifts)

    def merits(self, kind: str, values: Floats) -> Floats:
        """What the offsets are added to."""
        from distroc.kernels.risk import expected_costs

        return -expected_costs(self.logits(kind, values), np.ascontiguousarray(self.costs))


def bayes_costs(goal: Goal, support: Array) -> Floats | None:
    """What a row adds to a linear goal's loss, priors included. Scenarios are averaged."""
    forms = loss_forms(goal, support)
    if not forms or (len(forms) > 1 and not goal.scenarios):
        return None
    if len(forms) == 1 and goal.scenarios and goal.scenarios[0].priors is None:
        return goal.scenarios[0].costs
    return np.asarray(np.mean(forms, axis=0) * support.sum())
