"""The stages of which rules are made. Every kernel that counts must agree with these lines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from distroc.data.kinds import LOGIT, MARKER, PROBABILITY, ScoreKind
from distroc.data.rows import Rows
from distroc.errors import InputError
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import centred, softmax
from distroc.rules.operations import Operations

STAGES: dict[str, type["Stage"]] = {}
_FEW_ROWS = 256  # are multiplied sooner than numba is loaded
_NEGLIGIBLE = -40.0  # a logit; lower ones would make subnormal products, which are slow


def _product(values: Floats, matrix: Floats) -> Floats:
    """BLAS would round a row differently by its neighbours, and so could change a decision."""
    if len(matrix) == matrix.shape[1] and np.count_nonzero(matrix) == np.count_nonzero(
        matrix.diagonal()
    ):
        return np.asarray(values * matrix.diagonal())
    result = np.zeros((len(values), matrix.shape[1]))
    if len(values) <= _FEW_ROWS:
        for column, row in zip(values.T, matrix, strict=True):
            result += column[:, None] * row
        return result
    from distroc.kernels.risk import add_product

    add_product(result, np.ascontiguousarray(values), np.ascontiguousarray(matrix))
    return result


class Stage(ABC):
    """A function of each row's values. A subclass is a dataclass of the numbers that it needs."""

    name: ClassVar[str]
    summary: ClassVar[str] = ""  # what a rule with this stage predicts, if the stage tells

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            STAGES[cls.name] = cls

    @abstractmethod
    def __call__(self, values: Floats) -> Array: ...

    def apply(self, rows: Rows) -> Array:
        return self(rows.values)

    @abstractmethod
    def export(self, ops: Operations, values: Any) -> Any:
        """The same function, in another language."""

    def width(self, n_values: int) -> int:
        """How many values it makes of so many. It refuses a number that does not suit it."""
        return n_values

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(numbers).tolist() for name, numbers in vars(self).items()}

    @classmethod
    def from_json(cls, numbers: Mapping[str, Any]) -> Self:
        return cls(**{name: np.array(own, np.float64)[()] for name, own in numbers.items()})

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

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.times(values, -1.0)


@dataclass(frozen=True)
class Log(Stage):
    name = "log"

    def __call__(self, values: Floats) -> Floats:
        return PROBABILITY.logs(values)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.log(values)


@dataclass(frozen=True, eq=False)
class ExpectedCost(Stage):
    """From logits whose highest is 0, each action's expected cost, negated."""

    costs: Floats
    name = "expected_cost"
    summary = "the class whose expected cost, less its offset, is lowest"

    def __call__(self, values: Floats) -> Floats:
        shares = np.exp(values)
        risks = _product(shares, self.costs)
        risks /= -shares.cumsum(axis=1)[:, -1:]  # in order too
        return risks

    def screened(self, values: Floats, offsets: Floats, dtype: type = np.float32) -> Floats:
        """Values that lead to the same choice, sooner: BLAS serves where one action is clear."""
        scale = np.abs(self.costs).max() or 1.0
        shares = np.exp(np.maximum(values, _NEGLIGIBLE), dtype=dtype)
        rough = shares @ (self.costs / scale).astype(dtype)
        merits = rough * (-scale / shares.sum(axis=1, keepdims=True, dtype=np.float64))
        # A bound on the rounding of sums in any order, for two actions, both ways of computing.
        doubt = 4 * (len(self.costs) + 64) * np.finfo(dtype).eps * scale
        shifted = merits + offsets
        least = shifted.max(axis=1, keepdims=True) - doubt - np.abs(offsets).max() * 2.0**-48
        if (close := (shifted >= least).sum(axis=1) != 1).any():
            rest = values[close]
            merits[close] = self(rest) if dtype is float else self.screened(rest, offsets, float)
        return np.asarray(merits)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.product(ops.softmax(values), -self.costs)

    def width(self, n_values: int) -> int:
        n_actions = self.costs.shape[-1] if self.costs.ndim else 0
        self._require(costs=(n_values, n_actions))
        return n_actions


class RowCost(ExpectedCost):
    """Its costs depend on the row. They are over (power of the amount, segment, class, action).

    The first axis has the length 1 if amounts do not matter, and the second if segments do not.
    """

    name = "row_cost"

    @property
    def needs(self) -> list[str]:
        return [
            name
            for name, n in zip(("amount", "segment"), self.costs.shape[:2], strict=True)
            if n > 1
        ]

    def apply(self, rows: Rows) -> Floats:
        merits = np.empty((len(rows), self.costs.shape[-1]))
        for segment, (fixed, *per_amount) in enumerate(self.costs.swapaxes(0, 1)):
            own = (
                np.flatnonzero(rows.segments == segment) if "segment" in self.needs else slice(None)
            )
            values = np.ascontiguousarray(rows.values[own])
            merits[own] = ExpectedCost(fixed)(values)
            for costs in per_amount:
                merits[own] += rows.columns["amount"][own, None] * ExpectedCost(costs)(values)
        return merits

    def export(self, ops: Operations, values: Any) -> Any:
        chances = ops.softmax(values)
        fixed, *per_amount = (
            ops.product(chances, -(c if c[1:].size else c[0])) for c in self.costs
        )
        return ops.add(fixed, ops.times_amount(*per_amount)) if per_amount else fixed

    def width(self, n_values: int) -> int:
        n_powers, n_segments, _, n_actions = self.costs.shape
        self._require(costs=(min(n_powers, 2), n_segments, n_values, n_actions))
        return int(n_actions)


class Calibrator(Stage):
    """From log scores, the logits of probabilities that fit the rows. Each row's highest is 0."""

    @abstractmethod
    def logits(self, logs: Floats) -> Floats:
        """Of logs whose highest is 0."""

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return centred(self.logits(centred(LOGIT.finite_logs(values))))

    @abstractmethod
    def export_logits(self, ops: Operations, logs: Any) -> Any: ...

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.centred(self.export_logits(ops, ops.centred(values)))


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

    def export_logits(self, ops: Operations, logs: Any) -> Any:
        return ops.plus(ops.times(logs, self.sharpness), self.shifts)

    def width(self, n_values: int) -> int:
        self._require(sharpness=(), shifts=(n_values,))
        if self.sharpness <= 0:
            raise InputError("the rule's sharpness must be above 0.")
        return n_values


@dataclass(frozen=True, eq=False)
class MatrixScaling(Calibrator):
    """A linear map of log(p + floor) for each floor, where p is softmax(sharpness × logs)."""

    sharpness: float
    floors: Floats
    matrices: Floats  # over (floor, score, class); or their diagonals, over (floor, class)
    shifts: Floats
    name = "matrix"

    def logits(self, logs: Floats) -> Floats:
        chances, logits = softmax(self.sharpness * logs), self.shifts
        for floor, matrix in zip(self.floors, self.matrices, strict=True):
            values = np.log(chances + floor)
            logits = logits + (_product(values, matrix) if matrix.ndim == 2 else values * matrix)
        return logits

    def export_logits(self, ops: Operations, logs: Any) -> Any:
        chances = ops.softmax(ops.times(logs, self.sharpness))
        terms = [
            (ops.product if matrix.ndim == 2 else ops.times)(
                ops.log(ops.plus(chances, floor)), matrix
            )
            for floor, matrix in zip(self.floors, self.matrices, strict=True)
        ]
        return ops.plus(reduce(ops.add, terms), self.shifts)

    def width(self, n_values: int) -> int:
        n_floors, sides = np.size(self.floors), (n_values,) * (1 + (self.matrices.ndim > 2))
        self._require(
            sharpness=(), floors=(n_floors,), matrices=(n_floors, *sides), shifts=(n_values,)
        )
        if self.sharpness <= 0 or not n_floors or (self.floors <= 0).any():
            raise InputError("the rule's sharpness and floors must be above 0.")
        return n_values


@dataclass(frozen=True, eq=False)
class Choice(Stage):
    """The last stage, which gives an action's index. The first action wins a tie."""

    parameters: Floats
    kind: ClassVar[ScoreKind]  # of the values that it takes

    def margins(self, values: Floats) -> Floats:
        """How far each row is from another action, on the scale of the parameters' steps."""
        merits = centred(self.kind.finite_logs(values) + self.kind.offsets(self.parameters))
        return -np.partition(merits, -2, axis=1)[:, -2]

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

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.argmax(ops.times(values, self.parameters))


class OffsetArgmax(Choice):
    name, kind = "offset_argmax", LOGIT
    summary = "the class with the largest score + offset"

    def __call__(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            return LOGIT.argmax(values + self.parameters)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.argmax(ops.plus(values, self.parameters) if self.parameters.any() else values)


class Bucketize(Choice):
    name, kind = "bucketize", MARKER
    summary = "the last class whose threshold lies below the value, else the first"

    def __call__(self, values: Floats) -> Ints:
        return np.searchsorted(self.parameters, values, side="left")

    def margins(self, values: Floats) -> Floats:
        return np.asarray(np.abs(values[:, None] - self.parameters).min(axis=1))

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.bucketize(values, self.parameters)


CHOICES = {stage.kind.parameter_name: stage for stage in (WeightedArgmax, OffsetArgmax, Bucketize)}
