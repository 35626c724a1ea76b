"""The named measures of a confusion matrix, and their range over a box of matrices.

Counts are laid out as (true, pred, point), so that each cell is one contiguous vector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distroc.kernels.arrays import Array, Floats


def ratio(numerator: Array, denominator: Array | float) -> Floats:
    """Division in which 0/0 is NaN, silently."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Floats = np.divide(numerator, denominator)
    return quotient


def _less(first: Floats | float, second: Floats) -> Floats:
    """A difference of sums. It is exactly 0 where only rounding parts them: 0 may be a limit."""
    gap = first - second
    return np.where(np.abs(gap) <= 1e-14 * second, 0.0, gap)


def rates_of(counts: Array) -> Floats:
    """Each true class's counts as shares of its rows; NaN for a class with none."""
    return ratio(counts, counts.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Population:
    """The classes as they were counted, and as they will occur."""

    support: Floats
    row_weight: Floats  # what a counted row of each class stands for; 1 without priors

    @classmethod
    def of(cls, support: Array, priors: Floats | None) -> "Population":
        support = np.asarray(support, dtype=np.float64)
        if priors is None:
            return cls(support, np.ones_like(support))
        return cls(support, priors * support.sum() / np.where(support > 0, support, 1))

    @cached_property
    def sizes(self) -> Floats:
        return self.support * self.row_weight

    @cached_property
    def total(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def priors(self) -> Floats:
        return self.sizes / self.total


@dataclass(frozen=True)
class Confusions:
    """Confusion matrices, with the sums that several measures share."""

    counts: Array
    population: Population

    @cached_property
    def diagonal(self) -> Floats:
        return np.asarray(self.counts.diagonal().T, dtype=np.float64)

    @cached_property
    def hits(self) -> Floats:
        return self.diagonal * self.population.row_weight[:, None]

    @cached_property
    def false_alarms(self) -> Floats:
        """Summed, since subtracting the hits would lose small weighted counts to rounding."""
        weights = self.population.row_weight[:, None] * (1 - np.eye(len(self.counts)))
        return np.asarray(np.einsum("ij,ijm->jm", weights, self.counts))

    @cached_property
    def shares(self) -> Floats:
        return (self.hits + self.false_alarms) / self.population.total

    @cached_property
    def recalls(self) -> Floats:
        return ratio(self.diagonal, self.population.support[:, None])

    @cached_property
    def present_recalls(self) -> Floats:
        return self.recalls[self.population.support > 0]

    @cached_property
    def f1s(self) -> Floats:
        sizes = np.where(self.population.sizes > 0, self.population.sizes, np.nan)
        return 2 * self.hits / (sizes[:, None] + self.hits + self.false_alarms)


@dataclass(frozen=True)
class Boxes:
    """Each cell's least and greatest count in each box of points."""

    low: Confusions
    high: Confusions

    @cached_property
    def best(self) -> Confusions:
        return self._mix(diagonal=self.high, rest=self.low)

    @cached_property
    def worst(self) -> Confusions:
        return self._mix(diagonal=self.low, rest=self.high)

    @staticmethod
    def _mix(diagonal: Confusions, rest: Confusions) -> Confusions:
        on_diagonal = np.eye(len(rest.counts), dtype=bool)[..., None]
        return Confusions(np.where(on_diagonal, diagonal.counts, rest.counts), rest.population)


def _accuracy(at: Confusions) -> Floats:
    return np.asarray(at.hits.sum(axis=0) / at.population.total)


def _gmean(at: Confusions) -> Floats:
    with np.errstate(divide="ignore"):  # a product of many recalls would underflow
        return np.asarray(np.exp(np.log(at.present_recalls).mean(axis=0)))


def _chance(at: Confusions) -> Floats:
    """The accuracy of guessing, with the same shares of predictions."""
    return np.asarray(np.einsum("i,im->m", at.population.priors, at.shares))


def _kappa(at: Confusions) -> Floats:
    return ratio(_less(_accuracy(at), _chance(at)), _less(1.0, _chance(at)))


def _diversity(shares: Floats) -> Floats:
    """1 - Σ share², as a sum of products, which is exactly 0 when one class has it all."""
    return np.asarray(2 * (shares[1:] * shares[:-1].cumsum(axis=0)).sum(axis=0))


def _mcc_scale(at: Confusions) -> Floats:
    return np.sqrt(_diversity(at.shares) * _diversity(at.population.priors))


def _mcc(at: Confusions) -> Floats:
    scale = _mcc_scale(at)
    return np.where(scale > 0, ratio(_less(_accuracy(at), _chance(at)), scale), 0.0)


def _precision(at: Confusions, k: int) -> Floats:
    return ratio(at.hits[k], at.hits[k] + at.false_alarms[k])


def _specificity(at: Confusions, k: int) -> Floats:
    return _less(1.0, ratio(at.false_alarms[k], np.delete(at.population.sizes, k).sum()))


Formula = Callable[..., Floats]  # of the matrices, and the classes that the measure names
Range = tuple[Floats, Floats]


def _rises_with_hits(formula: Formula, boxes: Boxes, *classes: int) -> Range:
    # Precision is 0/0 where a class is never predicted. That can bound no value but 0.
    low, high = (np.nan_to_num(formula(at, *classes)) for at in (boxes.worst, boxes.best))
    return low, high


def _rises_with_counts(formula: Formula, boxes: Boxes, *classes: int) -> Range:
    return formula(boxes.low, *classes), formula(boxes.high, *classes)


def _agreement_range(boxes: Boxes, least_scale: Floats) -> Range:
    """For measures that divide accuracy above chance by a scale of at least `least_scale`."""
    below = np.minimum(_accuracy(boxes.low) - _chance(boxes.high), 0)
    above = np.maximum(_accuracy(boxes.high) - _chance(boxes.low), 0)
    scale = np.maximum(least_scale, 0)
    return np.fmax(ratio(below, scale), -1), np.fmin(ratio(above, scale), 1)


def _kappa_range(_: Formula, boxes: Boxes) -> Range:
    return _agreement_range(boxes, 1 - _chance(boxes.high))


def _mcc_range(_: Formula, boxes: Boxes) -> Range:
    return _agreement_range(boxes, _mcc_scale(boxes.low))


@dataclass(frozen=True)
class Definition:
    n_classes: int  # how many it names in brackets
    formula: Formula
    bound: Callable[..., Range] = _rises_with_hits
    lowest: float = 0.0
    averages: bool = False  # over the classes that have rows
    needs_rows: bool = False  # of the first class that it names
    needs_hits: bool = False  # it is 0 if any one class has none


DEFINITIONS = {
    "accuracy": Definition(0, _accuracy),
    "balanced_accuracy": Definition(0, lambda at: at.present_recalls.mean(axis=0), averages=True),
    "f1_macro": Definition(
        0, lambda at: at.f1s[at.population.sizes > 0].mean(axis=0), averages=True
    ),
    "mcc": Definition(0, _mcc, _mcc_range, lowest=-1.0),
    "kappa": Definition(0, _kappa, _kappa_range, lowest=-1.0),
    "gmean": Definition(0, _gmean, averages=True, needs_hits=True),
    "min_recall": Definition(0, lambda at: at.present_recalls.min(axis=0), averages=True),
    "recall": Definition(1, lambda at, k: at.recalls[k], needs_rows=True),
    "precision": Definition(1, _precision),
    "specificity": Definition(1, _specificity),
    "f1": Definition(1, lambda at, k: at.f1s[k], needs_rows=True),
    "share": Definition(1, lambda at, k: at.shares[k], _rises_with_counts),
    "rate": Definition(
        2,
        lambda at, true, pred: ratio(at.counts[true, pred], at.population.support[true]),
        _rises_with_counts,
        needs_rows=True,
    ),
}


@dataclass(frozen=True)
class Measure:
    """A named measure, applied to particular classes."""

    name: str
    classes: tuple[int, ...]
    text: str

    @property
    def definition(self) -> Definition:
        return DEFINITIONS[self.name]

    def __call__(self, at: Confusions) -> Floats:
        return self.definition.formula(at, *self.classes)

    def range(self, boxes: Boxes) -> Range:
        return self.definition.bound(self.definition.formula, boxes, *self.classes)


def expected_cost(costs: Floats, at: Confusions) -> Floats:
    weighted = costs * at.population.row_weight[:, None]
    return np.asarray(np.einsum("ij,ijm->m", weighted, at.counts) / at.population.total)


def least_cost(costs: Floats, boxes: Boxes) -> Floats:
    """The lowest cost in each box, of any matrix whose rows add up to the classes' sizes.

    Each cell starts at its minimum, and a class's other rows fill its cheapest cells first.
    """
    population = boxes.low.population
    counts = boxes.low.counts.astype(np.float64)
    for true, row in enumerate(counts):
        unplaced = np.maximum(population.support[true] - row.sum(axis=0), 0)
        for pred in np.argsort(costs[true]):
            placed = np.minimum(unplaced, boxes.high.counts[true, pred] - row[pred])
            row[pred] += placed
            unplaced -= placed
    return expected_cost(costs, Confusions(counts, population))
