"""What a goal can seek or limit: a number made from each confusion matrix.

A *form* is a matrix F over (class, action), which stands for the sum of F × counts. Searches and
proofs work on forms.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distroc.errors import InputError
from distroc.goals.conditions import Scenario
from distroc.goals.confusion import Boxes, Confusions, Population, ratio
from distroc.kernels.arrays import Array, Floats, widen

# Values this close, relative to their size, are equal: they differ by rounding alone.
TOLERANCE = 1e-12
_DIFFERENCE_STEP = 1e-6  # of a class's rows

Range = tuple[Floats, Floats]


@dataclass(frozen=True)
class Ratio:
    """One form divided by another. A divisor that no decision can change adds up to 1."""

    numerator: Floats
    divisor: Floats
    per_amount: Floats | None = None  # what the numerator gains with each unit of the amounts
    segment: int | None = None  # whose rows alone count

    def shortfall(self, level: float) -> Floats:
        """A form that is at most 0 wherever the ratio is at least `level`."""
        return level * self.divisor - self.numerator


class Objective(ABC):
    sign: ClassVar[int] = -1  # which turns a value into a loss
    lowest: ClassVar[float] = -np.inf
    highest: ClassVar[float] = np.inf
    averages: ClassVar[bool] = False  # over the classes that have rows
    needs_hits: ClassVar[bool] = False  # it is 0 if any one class has none
    skips_undefined: ClassVar[bool] = False  # it is the worst of those parts that have a value

    @property
    @abstractmethod
    def text(self) -> str:
        """As users write it."""

    @abstractmethod
    def __call__(self, at: Confusions) -> Floats:
        """The value at each point."""

    def bounds(self, boxes: Boxes) -> Range:
        """The least and the greatest value in each box, or beyond."""
        unknown = np.full(boxes.low.counts.shape[2], np.inf)
        return -unknown, unknown

    def least_loss(self, boxes: Boxes) -> Floats:
        return -self.bounds(boxes)[1] - TOLERANCE

    def parts(self, support: Array) -> Sequence["Objective"]:
        """Those of which it is the worst."""
        return [self]

    def ratios(self, population: Population) -> list[Ratio]:
        """One for each of its parts; none if it has no such form."""
        return []

    @property
    def is_linear(self) -> bool:
        """Whether it has ratios, and no decision changes their divisors."""
        return False

    def gradient(self, at: Confusions) -> Floats:
        """Return the derivative by each cell of one table, of shape (1, C, A).

        A cost with amounts has a second layer: the derivative by each cell's sum of amounts. The
        classes' sizes are fixed, so the result holds up to a constant for each true class.
        """
        parts = self.parts(at.population.support)
        if len(parts) > 1:
            losses = [self.sign * part(at)[0] for part in parts]
            return parts[int(np.argmax(losses))].gradient(at)
        ratios = self.ratios(at.population)
        if not ratios:
            return self._gradient_by_differences(at)
        form = ratios[0]
        if form.per_amount is not None:
            return np.array([form.numerator, form.per_amount])
        if self.is_linear:
            return form.numerator[None]
        divisor = (form.divisor * at.counts[..., 0]).sum()
        return np.nan_to_num(ratio(-form.shortfall(self(at)[0]), divisor))[None]

    def _gradient_by_differences(self, at: Confusions) -> Floats:
        n_classes, n_actions, _ = at.counts.shape
        n_cells = n_classes * n_actions
        steps = _DIFFERENCE_STEP * at.population.support.repeat(n_actions)
        nudges = np.diag(steps).reshape(n_classes, n_actions, n_cells)
        changes = self(at.with_counts(at.counts + nudges)) - self(at)
        slopes = np.nan_to_num(ratio(changes, steps), posinf=0, neginf=0)
        return slopes.reshape(1, n_classes, n_actions)

    def trials(self, table: Array) -> tuple[float, float] | None:
        """Return the successes and the trials in one table, if it is a binomial proportion."""
        return None

    @property
    def class_needed(self) -> int | None:
        """A class without whose rows it is undefined."""
        return None

    @property
    def is_within_class(self) -> bool:
        """Whether only that class's rows count, so that priors do not matter."""
        return False

    @property
    def pooled(self) -> "Objective":
        """What it measures, without regard to segments."""
        return self

    @property
    def is_merit(self) -> bool:
        """Whether more of it is better whatever the goal."""
        return self.sign < 0

    def weighs_classes(self, priors: Floats | None) -> bool:
        """Whether each class counts with a fixed weight, however many rows it has."""
        return self.averages or priors is not None


@dataclass(frozen=True, eq=False)
class Cost(Objective):
    """The mean cost of a row, in the worst of the scenarios."""

    scenarios: tuple[Scenario, ...]
    sign = 1

    @property
    def text(self) -> str:
        return "worst cost" if self.scenarios[1:] else "cost"

    def __call__(self, at: Confusions) -> Floats:
        costs = [_mean_cost(s.costs, at.under(s.priors), s.amount_costs) for s in self.scenarios]
        return np.asarray(np.max(costs, axis=0))

    def least_loss(self, boxes: Boxes) -> Floats:
        least = [_least_cost(s.costs, s.priors, boxes) for s in self.scenarios]
        return np.asarray(np.max(least, axis=0))

    def parts(self, support: Array) -> list["Cost"]:
        return [Cost((scenario,)) for scenario in self.scenarios]

    def ratios(self, population: Population) -> list[Ratio]:
        shares = (population.under(scenario.priors).row_share for scenario in self.scenarios)
        return [
            Ratio(
                own.costs * share,
                np.broadcast_to(share, own.costs.shape),
                None if own.amount_costs is None else own.amount_costs * share,
            )
            for own, share in zip(self.scenarios, shares, strict=True)
        ]

    @property
    def is_linear(self) -> bool:
        return True

    def weighs_classes(self, priors: Floats | None) -> bool:
        return any(scenario.priors is not None for scenario in self.scenarios)


def _mean_cost(costs: Floats, at: Confusions, amount_costs: Floats | None = None) -> Floats:
    weights = at.population.row_weight[:, None]
    total = np.einsum("ij,ijm->m", costs * weights, at.counts)
    if amount_costs is not None:
        total += np.einsum("ij,sijm->m", amount_costs * weights, at.tables[1])
    return ratio(total, at.population.total)


def _least_cost(costs: Floats, priors: Floats | None, boxes: Boxes) -> Floats:
    """The lowest cost in each box, of any matrix whose rows add up to the classes' sizes.

    Each cell starts at its minimum, and a class's other rows fill its cheapest cells first.
    """
    low = boxes.low.under(priors)
    counts = low.counts.astype(np.float64)
    for true, row in enumerate(counts):
        unplaced = np.maximum(low.population.support[true] - row.sum(axis=0), 0)
        for pred in np.argsort(costs[true]):
            placed = np.minimum(unplaced, boxes.high.counts[true, pred] - row[pred])
            row[pred] += placed
            unplaced -= placed
    rounding: float = TOLERANCE * np.abs(costs).max()
    return _mean_cost(costs, low.with_counts(counts)) - rounding


@dataclass(frozen=True)
class UserFunction(Objective):
    """A metric that maps (M, C, A) counts to M values. A file keeps only its name."""

    name: str
    function: Callable[[Array], Any] | None

    @property
    def text(self) -> str:
        return self.name

    def __call__(self, at: Confusions) -> Floats:
        if self.function is None:
            raise InputError(f"the goal was the function {self.name}, which a file cannot hold.")
        counts, weights = widen(at.counts), at.population.row_weight
        if (weights != 1).any():
            counts = counts * weights[:, None, None]
        values = np.asarray(self.function(counts.transpose(2, 0, 1).copy()), dtype=np.float64)
        if values.shape != counts.shape[2:]:
            raise InputError(
                f"the metric {self.name} returned the shape {values.shape} for "
                f"{counts.shape[2]} confusion matrices. It must map (M, C, C) counts to M values."
            )
        return values

    def weighs_classes(self, priors: Floats | None) -> bool:
        return True  # it may
