"""The stages of which rules are made. Every kernel that counts must agree with these lines.

A stage maps the values of N rows, of shape (N, width), to others. Just before the last stage they
are *utilities*: one for each action, of which the highest wins.
"""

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
_FEW_ROWS = 256  # so few are multiplied in less time than it takes to load numba
_NEGLIGIBLE = -40.0  # a logit; lower ones would make subnormal products, which are slow


def _product(values: Floats, matrix: Floats) -> Floats:
    """Compute `values @ matrix`, and add the terms in a fixed order.

    BLAS would round a row differently by its neighbours, and so could change a decision.
    """
    is_square = matrix.shape[0] == matrix.shape[1]
    if is_square and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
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

    name: ClassVar[str]  # in a stored point

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            STAGES[cls.name] = cls

    @abstractmethod
    def __call__(self, values: Floats) -> Array: ...

    def apply(self, rows: Rows) -> Array:
        """Call the stage on rows, whose segments and amounts it may look at too."""
        return self(rows.values)

    @abstractmethod
    def export(self, ops: Operations, values: Any) -> Any:
        """Write the same function in another language."""

    def width(self, n_values: int) -> int:
        """Return how many values it makes of so many a row. Refuse numbers that do not fit."""
        return n_values

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(numbers).tolist() for name, numbers in vars(self).items()}

    @classmethod
    def from_json(cls, numbers: Mapping[str, Any]) -> Self:
        # `[()]` turns an array without axes into a number, and leaves the others as they are.
        arrays = {name: np.array(lists, np.float64)[()] for name, lists in numbers.items()}
        return cls(**arrays)

    def _check_shapes(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            numbers = getattr(self, name)
            if np.shape(numbers) != shape or not np.isfinite(numbers).all():
                size = " × ".join(map(str, shape)) or 1
                raise InputError(f"the rule's {name} must be {size} finite number(s).")


@dataclass(frozen=True)
class Negate(Stage):
    """Turns distances into scores, of which the highest is the best."""

    name = "negate"

    def __call__(self, values: Floats) -> Floats:
        return -values

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.times(values, -1.0)


@dataclass(frozen=True)
class Log(Stage):
    """Turns probabilities into logits."""

    name = "log"

    def __call__(self, values: Floats) -> Floats:
        return PROBABILITY.logs(values)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.log(values)


@dataclass(frozen=True, eq=False)
class ExpectedCost(Stage):
    """Turns logits whose highest is 0 into each action's expected cost, negated."""

    costs: Floats  # (C, A)
    name = "expected_cost"

    def __call__(self, values: Floats) -> Floats:
        odds = np.exp(values)
        utilities = _product(odds, self.costs)
        totals = odds.cumsum(axis=1)[:, -1:]  # unlike `sum`, this adds in a fixed order
        utilities /= -totals
        return utilities

    def screened(self, values: Floats, offsets: Floats, dtype: type = np.float32) -> Floats:
        """Return rough utilities that lead to the same choice, in much less time.

        BLAS computes them in single precision. The rows on which that leaves no clear winner are
        done again in double precision, and those that are still close are done exactly.
        """
        scale = np.abs(self.costs).max() or 1.0
        odds = np.exp(np.maximum(values, _NEGLIGIBLE), dtype=dtype)
        weighted_costs = odds @ (self.costs / scale).astype(dtype)
        utilities = weighted_costs * (-scale / odds.sum(axis=1, keepdims=True, dtype=np.float64))

        # This bounds the rounding of sums in any order, for two actions and both ways of computing.
        rounding = 4 * (len(self.costs) + 64) * np.finfo(dtype).eps * scale
        shifted = utilities + offsets
        may_win = shifted.max(axis=1, keepdims=True) - rounding - np.abs(offsets).max() * 2.0**-48
        is_close = (shifted >= may_win).sum(axis=1) != 1
        if is_close.any():
            if dtype is np.float32:
                utilities[is_close] = self.screened(values[is_close], offsets, np.float64)
            else:
                utilities[is_close] = self(values[is_close])
        return np.asarray(utilities)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.product(ops.softmax(values), -self.costs)

    def width(self, n_values: int) -> int:
        n_actions = self.costs.shape[-1] if self.costs.ndim else 0
        self._check_shapes(costs=(n_values, n_actions))
        return n_actions


class RowCost(ExpectedCost):
    """An expected cost that depends on the row's amount or segment.

    The costs have the shape (P, S, C, A). A row in the segment s pays `costs[0, s]`, and its amount
    times `costs[1, s]`. P is 1 if amounts do not matter, and S is 1 if segments do not.
    """

    name = "row_cost"

    @property
    def needs(self) -> list[str]:
        """The columns that it looks at, beside the scores."""
        n_powers, n_segments, _, _ = self.costs.shape
        needs = []
        if n_powers > 1:
            needs.append("amount")
        if n_segments > 1:
            needs.append("segment")
        return needs

    def apply(self, rows: Rows) -> Floats:
        n_powers, n_segments, _, n_actions = self.costs.shape
        utilities = np.empty((len(rows), n_actions))
        for segment in range(n_segments):
            members = np.flatnonzero(rows.segments == segment) if n_segments > 1 else slice(None)
            values = np.ascontiguousarray(rows.values[members])
            utilities[members] = ExpectedCost(self.costs[0, segment])(values)
            if n_powers > 1:
                amounts = rows.columns["amount"][members, None]
                utilities[members] += amounts * ExpectedCost(self.costs[1, segment])(values)
        return utilities

    def export(self, ops: Operations, values: Any) -> Any:
        proba = ops.softmax(values)
        costs = self.costs if "segment" in self.needs else self.costs[:, 0]
        utilities = ops.product(proba, -costs[0])
        if "amount" in self.needs:
            per_amount = ops.product(proba, -costs[1])
            utilities = ops.add(utilities, ops.times_amount(per_amount))
        return utilities

    def width(self, n_values: int) -> int:
        n_powers, n_segments, _, n_actions = self.costs.shape
        self._check_shapes(costs=(min(n_powers, 2), n_segments, n_values, n_actions))
        return int(n_actions)


class Calibrator(Stage):
    """Turns log scores into the logits of calibrated probabilities. Each row's highest is 0."""

    @abstractmethod
    def logits(self, logs: Floats) -> Floats:
        """Calibrate log scores of shape (N, C), whose highest in each row is 0."""

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            logs = centred(LOGIT.finite_logs(values))
            return centred(self.logits(logs))

    @abstractmethod
    def export_logits(self, ops: Operations, logs: Any) -> Any:
        """Write `logits` in another language."""

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.centred(self.export_logits(ops, ops.centred(values)))


@dataclass(frozen=True, eq=False)
class Temperature(Calibrator):
    """Temperature scaling with a bias for each class."""

    sharpness: float  # 1 / temperature
    shifts: Floats  # (C,)
    name = "temperature"

    @classmethod
    def plain(cls, n_classes: int) -> "Temperature":
        """Return the calibrator that leaves the scores as they are."""
        return cls(1.0, np.zeros(n_classes))

    @property
    def is_plain(self) -> bool:
        return bool(self.sharpness == 1 and not self.shifts.any())

    def logits(self, logs: Floats) -> Floats:
        return self.sharpness * logs + self.shifts

    def export_logits(self, ops: Operations, logs: Any) -> Any:
        return ops.plus(ops.times(logs, self.sharpness), self.shifts)

    def width(self, n_values: int) -> int:
        self._check_shapes(sharpness=(), shifts=(n_values,))
        if self.sharpness <= 0:
            raise InputError("the rule's sharpness must be above 0.")
        return n_values


@dataclass(frozen=True, eq=False)
class MatrixScaling(Calibrator):
    """A linear map of log(p + floor) for each floor, where p is softmax(sharpness × logs)."""

    sharpness: float
    floors: Floats  # (n_floors,)
    matrices: Floats  # (n_floors, C, C); or only their diagonals, of shape (n_floors, C)
    shifts: Floats  # (C,)
    name = "matrix"

    @property
    def _is_diagonal(self) -> bool:
        return self.matrices.ndim < 3

    def logits(self, logs: Floats) -> Floats:
        proba = softmax(self.sharpness * logs)
        multiply = np.multiply if self._is_diagonal else _product
        logits = self.shifts
        for floor, matrix in zip(self.floors, self.matrices, strict=True):
            logits = logits + multiply(np.log(proba + floor), matrix)
        return logits

    def export_logits(self, ops: Operations, logs: Any) -> Any:
        proba = ops.softmax(ops.times(logs, self.sharpness))
        multiply = ops.times if self._is_diagonal else ops.product
        terms = []
        for floor, matrix in zip(self.floors, self.matrices, strict=True):
            terms.append(multiply(ops.log(ops.plus(proba, floor)), matrix))
        return ops.plus(reduce(ops.add, terms), self.shifts)

    def width(self, n_values: int) -> int:
        n_floors = np.size(self.floors)
        sides = (n_values,) if self._is_diagonal else (n_values, n_values)
        self._check_shapes(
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
        """Return how far each row is from another action, on the scale of the offsets."""
        utilities = centred(self.kind.finite_logs(values) + self.kind.offsets(self.parameters))
        second_highest = np.partition(utilities, -2, axis=1)[:, -2]
        return -second_highest

    def width(self, n_values: int) -> int:
        name = self.kind.parameter_name
        needed = self.kind.n_parameters(n_values)
        if self.parameters.shape != (needed,):
            raise InputError(f"{name} must list {needed} numbers.")
        self.kind.check(self.parameters, name)
        return n_values


class WeightedArgmax(Choice):
    """Takes the action with the largest value × weight."""

    name = "weighted_argmax"
    kind = PROBABILITY

    def __call__(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            return LOGIT.argmax(values * self.parameters)

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.argmax(ops.times(values, self.parameters))


class OffsetArgmax(Choice):
    """Takes the action with the largest value + offset."""

    name = "offset_argmax"
    kind = LOGIT

    def __call__(self, values: Floats) -> Ints:
        with np.errstate(over="ignore"):
            return LOGIT.argmax(values + self.parameters)

    def export(self, ops: Operations, values: Any) -> Any:
        if self.parameters.any():
            values = ops.plus(values, self.parameters)
        return ops.argmax(values)


class Bucketize(Choice):
    """Counts the thresholds that lie below a marker's value."""

    name = "bucketize"
    kind = MARKER

    def __call__(self, values: Floats) -> Ints:
        return np.searchsorted(self.parameters, values, side="left")

    def margins(self, values: Floats) -> Floats:
        return np.asarray(np.abs(values[:, None] - self.parameters).min(axis=1))

    def export(self, ops: Operations, values: Any) -> Any:
        return ops.bucketize(values, self.parameters)


CHOICES = {stage.kind.parameter_name: stage for stage in (WeightedArgmax, OffsetArgmax, Bucketize)}
