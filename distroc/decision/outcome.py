"""What is known of a rule on some rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.errors import InputError
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, widen


@dataclass(frozen=True)
class Outcome:
    """How a rule did on some rows."""

    counts: Array
    value: float

    @classmethod
    def of(cls, goal: Goal, counts: Array) -> "Outcome":
        return cls(widen(counts), float(goal.values(goal.confusion(counts))[0]))

    @classmethod
    def from_json(cls, document: Mapping[str, Any], n_classes: int) -> "Outcome":
        counts = np.array(document["counts"])
        if counts.shape != (n_classes, n_classes) or counts.dtype.kind not in "if":
            raise InputError(f"counts must be a table of {n_classes} × {n_classes} numbers.")
        return cls(counts, math.nan if document["value"] is None else float(document["value"]))

    def to_json(self) -> dict[str, Any]:
        value = self.value if math.isfinite(self.value) else None
        return {"value": value, "counts": self.counts.tolist()}


@dataclass(frozen=True)
class Certificate:
    """What `optimize` has shown of a point, on the rows that chose it."""

    bound: float | None = None
    proven: bool = False
    confidence: float | None = None
