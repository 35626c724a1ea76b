"""What a goal can seek or limit: a number made from each confusion matrix.

A linear *form* is a matrix F of shape (C, A), which stands for the sum of F × counts. Searches and
proofs work on forms.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from distroc.errors import InputError
from distroc.goals.conditions import Scenario, group_by_priors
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
        """Return a form that is at most 0 wherever the ratio is at least `level`."""
        return level * self.divisor - self.numerator


class Objective(ABC):
    """A number that judges a rule. A subclass needs only `text` and `__call__`."""

    sign: ClassVar[int] = -1  # value × sign is a loss: -1 if more is better, and 1 for a cost
    lowest: ClassVar[float] = -np.inf
    highest: ClassVar[float] = np.inf
    averages: ClassVar[bool] = False  # whether it weighs equally all classes that have rows
    needs_hits: ClassVar[bool] = False  # whether it is 0 if any one class has no hit
    needs_order: ClassVar[bool] = False  # whether it takes the classes for ordered grades
    skips_undefined: ClassVar[bool] = False  # whether it ignores those of its parts that are NaN
    takes_own_supports: ClassVar[bool] = False  # whether it heeds `Confusions.own_supports`

    @property
    @abstractmethod
    def text(self) -> str:
        """The name as users write it."""

    @abstractmethod
    def __call__(self, confusions: Confusions) -> Floats:
        """Return each rule's value, in the shape (M,)."""

    def bounds(self, boxes: Boxes) -> Range:
        """Return a lower and an upper bound on the values in each box."""
        unknown = np.full(boxes.low.n_rules, np.inf)
        return -unknown, unknown

    def least_loss(self, boxes: Boxes) -> Floats:
        """Return a lower bound on the loss in each box."""
        lowest, highest = self.bounds(boxes)
        return (lowest if self.sign > 0 else -highest) - TOLERANCE

    def parts(self, support: Array) -> Sequence["Objective"]:
        """List the objectives of which it is the worst, such as the recalls of `min_recall`."""
        return [self]

    def ratios(self, population: Population) -> list[Ratio]:
        """Write each of its parts as a ratio of two forms. The list is empty if that fails."""
        return []

    @property
    def is_linear(self) -> bool:
        """Whether it has ratios, and no decision changes their divisors."""
        return False

    def gradient(self, confusions: Confusions) -> Floats:
        """Return the derivative by each cell of one table, of shape (1, C, A).

        A cost with amounts has a second layer: the derivative by each cell's sum of amounts. The
        classes' sizes are fixed, so the result holds up to a constant for each true class.
        """
        parts = self.parts(confusions.population.support)
        if len(parts) > 1:
            losses = [self.sign * part(confusions)[0] for part in parts]
            return parts[int(np.argmax(losses))].gradient(confusions)
        ratios = self.ratios(confusions.population)
        if not ratios:
            return self._gradient_by_differences(confusions)
        form = ratios[0]
        if form.per_amount is not None:
            return np.array([form.numerator, form.per_amount])
        if self.is_linear:
            return form.numerator[None]
        divisor = (form.divisor * confusions.counts[..., 0]).sum()
        value = self(confusions)[0]
        slopes = ratio(-form.shortfall(value), divisor)  # the quotient rule
        return np.nan_to_num(slopes)[None]

    def _gradient_by_differences(self, confusions: Confusions) -> Floats:
        n_classes, n_actions, _ = confusions.counts.shape
        n_cells = n_classes * n_actions
        steps = _DIFFERENCE_STEP * confusions.population.support.repeat(n_actions)
        nudges = np.diag(steps).reshape(n_classes, n_actions, n_cells)
        changes = self(confusions.with_counts(confusions.counts + nudges)) - self(confusions)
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
        """The same measure over all rows, without regard to segments."""
        return self

    @property
    def more_is_better(self) -> bool:
        """Whether more of it is better, whatever the goal."""
        return self.sign < 0

    def weighs_classes(self, priors: Floats | None) -> bool:
        """Tell whether each class counts with a fixed weight, however many rows it has."""
        return self.averages or priors is not None


@dataclass(frozen=True, eq=False)
class Cost(Objective):
    """The mean cost of a row, in the worst of the scenarios."""

    listed: tuple[Scenario, ...]  # as the user gave them
    sign = 1

    @cached_property
    def scenarios(self) -> tuple[Scenario, ...]:
        """Those that can be the worst. At equal priors, one that is dearest in every cell is."""
        if len(self.listed) == 1:
            return self.listed
        kept: list[int] = []
        for group in group_by_priors(self.listed):
            costs = np.array([self.listed[index].costs for index in group])
            is_dearest = (costs == costs.max(axis=0)).all(axis=(1, 2))
            kept += [group[is_dearest.argmax()]] if is_dearest.any() else group
        return tuple(self.listed[index] for index in sorted(kept))

    @property
    def text(self) -> str:
        return "worst cost" if len(self.listed) > 1 else "cost"

    def __call__(self, confusions: Confusions) -> Floats:
        costs = [_mean_cost(scenario, confusions) for scenario in self.scenarios]
        return np.asarray(np.max(costs, axis=0))

    def least_loss(self, boxes: Boxes) -> Floats:
        costs = [_least_cost(scenario, boxes) for scenario in self.scenarios]
        return np.asarray(np.max(costs, axis=0))

    def parts(self, support: Array) -> list["Cost"]:
        return [Cost((scenario,)) for scenario in self.scenarios]

    def ratios(self, population: Population) -> list[Ratio]:
        ratios = []
        for scenario in self.scenarios:
            shares = population.under(scenario.priors).row_share
            divisor = np.broadcast_to(shares, scenario.costs.shape)
            per_amount = None if scenario.amount_costs is None else scenario.amount_costs * shares
            ratios.append(Ratio(scenario.costs * shares, divisor, per_amount))
        return ratios

    @property
    def is_linear(self) -> bool:
        return True

    def weighs_classes(self, priors: Floats | None) -> bool:
        return any(scenario.priors is not None for scenario in self.scenarios)


def _mean_cost(scenario: Scenario, confusions: Confusions) -> Floats:
    population = confusions.population.under(scenario.priors)
    weights = population.row_weight[:, None]
    total = np.einsum("ij,ijm->m", scenario.costs * weights, confusions.counts)
    if scenario.amount_costs is not None:
        amounts = confusions.tables[1]
        total += np.einsum("ij,sijm->m", scenario.amount_costs * weights, amounts)
    return ratio(total, population.total)


def _least_cost(scenario: Scenario, boxes: Boxes) -> Floats:
    """Return the lowest cost in each box, of any matrix whose rows add up to the classes' sizes.

    Each cell starts at its minimum, and a class's other rows fill its cheapest cells first. Boxes
    hold no amounts, so those are left out.
    """
    support = boxes.low.population.support
    counts = boxes.low.counts.astype(np.float64)
    for true, class_counts in enumerate(counts):
        unplaced = np.maximum(support[true] - class_counts.sum(axis=0), 0)
        for action in np.argsort(scenario.costs[true]):
            room = boxes.high.counts[true, action] - class_counts[action]
            placed = np.minimum(unplaced, room)
            class_counts[action] += placed
            unplaced -= placed
    rounding: float = TOLERANCE * np.abs(scenario.costs).max()
    without_amounts = Scenario(scenario.costs, scenario.priors)
    return _mean_cost(without_amounts, boxes.low.with_counts(counts)) - rounding


@dataclass(frozen=True)
class UserFunction(Objective):
    """A metric that maps (M, C, A) counts to M values. A file keeps only its name."""

    name: str
    function: Callable[[Array], Any] | None

    @property
    def text(self) -> str:
        return self.name

    def __call__(self, confusions: Confusions) -> Floats:
        if self.function is None:
            raise InputError(f"the goal was the function {self.name}, which a file cannot hold.")
        counts = widen(confusions.counts)
        weights = confusions.population.row_weight
        if (weights != 1).any():
            counts = counts * weights[:, None, None]
        matrices = counts.transpose(2, 0, 1).copy()  # the function may write to them
        values = np.asarray(self.function(matrices), dtype=np.float64)
        if values.shape != (len(matrices),):
            raise InputError(
                f"the metric {self.name} returned the shape {values.shape} for "
                f"{len(matrices)} confusion matrices. It must map (M, C, C) counts to M values."
            )
        return values

    def weighs_classes(self, priors: Floats | None) -> bool:
        return True  # nothing is known of the function, and this gives the wider interval
