"""The stages of which rules are made. Every kernel that counts must agree with these lines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distroc.data.kinds import LOGIT, MARKER, PROBABILITY, ScoreKind
from distroc.errors import InputError
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import centred

STAGES: dict[str, type["Stage"]] = {}


class Stage(ABC):
    """A function of each row's values. A subclass is a dataclass of the numbers that it needs."""

    name: ClassVar[str]
    summary: ClassVar[str] = ""  # what a rule with this stage predicts, if the stage tells

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            STAGES[cls.name] = cls

    @abstractmethod
    def __call__(self, values: Floats) -> Array: ...

    def width(self, n_values: int) -> int:
        """How many values it makes of so many. It refuses a number that does not suit it."""
        return n_values

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(numbers).tolist() for name, numbers in vars(self).items()}

    def _require(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            if np.shape(numbers := getattr(self, name)) != shape or not np.isfinite(numbers).all():
                size = " × ".join(map(str, shape)) or 1
                raise InputError(f"the rule's {name} must be {size} finite number(s).")


@dataclass(frozen=True)
class Negate(Stage):
    name = "negate"
    summary = "the class with the largest offset - distance"

    def __call__(self, values: Floats) -> Floats:
        return -values


@dataclass(frozen=True)
class Log(Stage):
    name = "log"

    def __call__(self, values: Floats) -> Floats:
        return PROBABILITY.logs(values)


@dataclass(frozen=True, eq=False)
class ExpectedCost(Stage):
    """From logits whose highest is 0, each action's expected cost, negated."""

    costs: Floats
    name = "expected_cost"
    summary = "the class whose expected cost, less its offset, is lowest"

    def __call__(self, values: Floats) -> Floats:
        from distroc.kernels.risk import expected_costs

        return -expected_costs(values, np.ascontiguousarray(self.costs))

    def width(self, n_values: int) -> int:
        n_actions = self.costs.shape[-1] if self.costs.ndim else 0
        self._require(costs=(n_values, n_actions))
        return n_actions


class Calibrator(Stage):
    """From log scores, the logits of probabilities that fit the rows. Each row's highest is 0."""

    @abstractmethod
    def logits(self, logs: Floats) -> Floats:
        """Of logs whose highest is 0."""

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return centred(self.logits(centred(LOGIT.finite_logs(values))))


@dataclass(frozen=True, eq=False)
class Temperature(Calibrator):
    """Temperature scaling with a bias for each class."""

    sharpness: float
    shifts: Floats
    name = "temperature"

    @classmethod
    def plain(cls, n_classes: int) -> "Temperature":
        return cls(1.0, np.zeros(n_classes))

    def logits(self, logs: Floats) -> Floats:
        return self.sharpness * logs + self.shifts

    def width(self, n_values: int) -> int:
        self._require(sharpness=(), shifts=(n_values,))
        if self.sharpness <= 0:
            raise InputError("the rule's sharpness must be above 0.")
        return n_values


@dataclass(frozen=True, eq=False)
class Choice(Stage):
    """The last stage, which gives an action's index. The first action wins a tie."""

    parameters: Floats
    kind: ClassVar[ScoreKind]  # of the values that it takes

    def width(self, n_values: int) -> int:
        name, needed = self.kind.parameter_name, self.kind.n_parameters(n_values)
        if self.parameters.shape != (needed,):
            raise InputError(f"{name} must list {needed} numbers.")
        self.kind.check(self.parameters, name)
        return n_values


class WeightedArgmax(Choice):
    name, kind = "weighted_argmax", PROBABILITY
    summary = "the class with the largest probability × weight"

    def __call__(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            return LOGIT.argmax(values * self.parameters)


class OffsetArgmax(Choice):
    name, kind = "offset_argmax", LOGIT
    summary = "the class with the largest score + offset"

    def __call__(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            return LOGIT.argmax(values + self.parameters)


class Bucketize(Choice):
    name, kind = "bucketize", MARKER
    summary = "the last class whose threshold lies below the value, else the first"

    def __call__(self, values: Floats) -> Ints:
        return np.searchsorted(self.parameters, values, side="left")


CHOICES = {stage.kind.parameter_name: stage for stage in (WeightedArgmax, OffsetArgmax, Bucketize)}
