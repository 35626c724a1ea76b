"""The named measures of a confusion matrix. A subclass with a `name` is known to every goal."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from distroc.data.labels import DecisionSpace, Label, Labels
from distroc.goals.confusion import Boxes, Confusions, Population, pooled, ratio
from distroc.goals.objectives import TOLERANCE, Objective, Range, Ratio
from distroc.kernels.arrays import Array, Bools, Floats, Ints

MEASURES: dict[str, type["Measure"]] = {}


def quote(label: Label, always: bool = False) -> str:
    """Write a label as it stands in a measure's brackets: in double quotes if it needs them."""
    text = str(label)
    is_plain = text != "" and text == text.strip() and set(text).isdisjoint('"[],')
    if is_plain and not always:
        return text
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


@dataclass(frozen=True)
class Measure(Objective):
    """An objective that users name, such as `accuracy` or `rate[a, b]`."""

    space: DecisionSpace
    places: tuple[int, ...] = ()  # the indices of the classes or actions in its brackets

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()  # "class" or "action", for each label in the brackets
    lowest = 0.0
    highest = 1.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MEASURES[cls.name] = cls

    @classmethod
    def choices(cls, space: DecisionSpace) -> list[Labels]:
        """List the labels that may stand at each position in the brackets."""
        return [space.classes if noun == "class" else space.actions for noun in cls.takes]

    @property
    def missing_actions(self) -> list[Label]:
        """The classes that are no action, and without whose prediction it is undefined."""
        missing = np.flatnonzero(self.space.own_actions < 0).tolist()
        if self.takes == ("class",):
            return [self.space.classes[true] for true in missing if true in self.places]
        if self.takes:  # it names its action itself
            return []
        if self.averages or len(missing) == len(self.space.classes):
            return [self.space.classes[true] for true in missing]
        return []

    @property
    def text(self) -> str:
        if not self.places:
            return self.name
        pairs = zip(self.choices(self.space), self.places, strict=True)
        labels = [quote(choices[index]) for choices, index in pairs]
        return f"{self.name}[{', '.join(labels)}]"

    def bounds(self, boxes: Boxes) -> Range:
        """Bound a measure that rises with the hits and falls with every other count, as most do."""
        worst, best = boxes.worst_and_best
        return np.nan_to_num(self(worst)), np.nan_to_num(self(best))

    def _row(self, true: int) -> Bools:
        """Mark the cells of one true class, in the shape (C, 1)."""
        return np.asarray(np.arange(len(self.space.classes))[:, None] == true)

    def _column(self, action: int) -> Bools:
        """Mark the cells of one action, in the shape (1, A)."""
        return np.asarray(np.arange(len(self.space.actions))[None] == action)

    @property
    def _own_column(self) -> Bools:
        """The cells that predict the class in the brackets."""
        return self._column(self.space.own_actions[self.places[0]])


_ALL_CELLS = np.ones((1, 1), bool)


class Proportion(Measure):
    """The share of successes among some trials. All else follows from `cells`."""

    @abstractmethod
    def cells(self) -> tuple[Bools, Bools]:
        """Mark the successes and the trials, with masks that broadcast to the shape (C, A).

        If the trials are whole classes, their mask must have one column.
        """

    @property
    def successes(self) -> Bools:
        """The trials that succeed, of shape (C, A)."""
        successes, trials = self.cells()
        return np.broadcast_to(trials & successes, self.space.is_hit.shape)

    @property
    def failures(self) -> Bools:
        """The trials that fail, of shape (C, A)."""
        successes, trials = self.cells()
        return np.broadcast_to(trials & ~successes, self.space.is_hit.shape)

    @cached_property
    def _success_indices(self) -> tuple[Ints, ...]:
        return np.nonzero(self.successes)

    @cached_property
    def _failure_indices(self) -> tuple[Ints, ...]:
        return np.nonzero(self.failures)

    @cached_property
    def is_linear(self) -> bool:
        _, trials = self.cells()
        return bool(trials.shape[1] == 1)

    @cached_property
    def _has_trials(self) -> Bools:
        """Whether each class has trials."""
        _, trials = self.cells()
        return np.broadcast_to(trials.any(axis=1), len(self.space.classes))

    def __call__(self, confusions: Confusions) -> Floats:
        population = confusions.population
        weights = population.row_weight
        if self.is_within_class:  # even a class whose prior is 0 has a recall
            weights = np.ones_like(weights)

        def total(true: Ints, action: Ints) -> Floats:
            return np.asarray((confusions.counts[true, action] * weights[true, None]).sum(axis=0))

        successes = total(*self._success_indices)
        if self.is_linear:
            return ratio(successes, (population.support * weights)[self._has_trials].sum())
        return ratio(successes, successes + total(*self._failure_indices))

    def bounds(self, boxes: Boxes) -> Range:
        if self.is_linear:
            low = boxes.low
            high = boxes.high
        else:
            successes, _ = self.cells()
            low, high = boxes.extremes(successes)
        # 0/0, where no row need be tried, can bound no value but 0.
        return np.nan_to_num(self(low)), np.nan_to_num(self(high))

    def ratios(self, population: Population) -> list[Ratio]:
        weights = population.row_share
        if self.is_within_class:
            weights = population.row_rate
        elif self.is_linear and not self._has_trials.all():
            share_tried = population.priors[self._has_trials].sum()
            if share_tried == 0:
                return []
            weights = weights / share_tried
        _, trials = self.cells()
        trials = np.broadcast_to(trials, self.space.is_hit.shape)
        return [Ratio(weights * self.successes, weights * trials)]

    def trials(self, table: Array) -> tuple[float, float] | None:
        counts = pooled(table)
        successes = counts[self._success_indices].sum()
        failures = counts[self._failure_indices].sum()
        return successes, successes + failures


class Accuracy(Proportion):
    name = "accuracy"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_hit, _ALL_CELLS


class ErrorRate(Proportion):
    """The share of all rows that get a wrong class. An abstention is no error."""

    name = "error_rate"
    sign = 1

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_class[None] & ~self.space.is_hit, _ALL_CELLS


class Coverage(Proportion):
    name = "coverage"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_class[None], _ALL_CELLS


class SelectiveAccuracy(Proportion):
    name = "selective_accuracy"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_hit, self.space.is_class[None]


class BalancedAccuracy(Measure):
    name = "balanced_accuracy"
    averages = True
    takes_own_supports = True

    def __call__(self, confusions: Confusions) -> Floats:
        return np.asarray(confusions.recalls.mean(axis=0))

    @property
    def is_linear(self) -> bool:
        return True

    def ratios(self, population: Population) -> list[Ratio]:
        n_present = np.count_nonzero(population.support)
        numerator = population.row_rate * self.space.is_hit / n_present
        return [Ratio(numerator, np.broadcast_to(population.row_share, numerator.shape))]


class Youden(Measure):
    """Balanced accuracy, scaled so that guessing gives 0: sensitivity + specificity - 1 of two."""

    name = "youden"
    averages = True
    takes_own_supports = True
    lowest = -1.0

    def __call__(self, confusions: Confusions) -> Floats:
        recalls = confusions.recalls
        return ratio(_difference(recalls.sum(axis=0), np.ones(1)), len(recalls) - 1)

    @property
    def is_linear(self) -> bool:
        return True

    def ratios(self, population: Population) -> list[Ratio]:
        n_present = np.count_nonzero(population.support)
        if n_present < 2:
            return []
        shares = population.row_share
        numerator = (population.row_rate * self.space.is_hit - shares) / (n_present - 1)
        return [Ratio(numerator, np.broadcast_to(shares, numerator.shape))]


class MacroF1(Measure):
    name = "f1_macro"
    averages = True
    takes_own_supports = True

    def __call__(self, confusions: Confusions) -> Floats:
        return np.asarray(confusions.f1s[confusions.population.sizes > 0].mean(axis=0))

    def gradient(self, confusions: Confusions) -> Floats:
        population = confusions.population
        present = np.flatnonzero(population.sizes > 0)
        actions = self.space.own_actions[present]
        hits = confusions.hits[present, 0]
        divisors = population.sizes[present] + hits + confusions.false_alarms[actions, 0]
        f1s = confusions.f1s[present, 0]
        slopes = np.zeros(self.space.is_hit.shape)
        slopes[:, actions] = (2 * self.space.is_hit[:, actions] - f1s) / divisors
        return np.asarray(slopes * population.row_weight[:, None] / len(present))[None]


def _difference(first: Floats | float, second: Floats) -> Floats:
    """Subtract two sums. Give exactly 0 where only rounding parts them, since 0 may be a limit."""
    difference = first - second
    return np.where(np.abs(difference) <= 1e-14 * second, 0.0, difference)


def _accuracy(confusions: Confusions) -> Floats:
    return np.asarray(confusions.hits.sum(axis=0) / confusions.population.total)


def _chance_accuracy(confusions: Confusions) -> Floats:
    """Return the accuracy of guessing at random, with the same shares of the actions."""
    hit_rates = confusions.space.is_hit.T @ confusions.priors
    return np.asarray(np.einsum("jm,jm->m", hit_rates, confusions.shares))


def _gini_impurity(shares: Floats) -> Floats:
    """Compute 1 - Σ share² as a sum of products, which is exactly 0 when one class has it all."""
    return np.asarray(2 * (shares[1:] * shares[:-1].cumsum(axis=0)).sum(axis=0))


class _Agreement(Measure):
    """The accuracy beyond chance, divided by some scale."""

    lowest = -1.0
    takes_own_supports = True

    @abstractmethod
    def _least_scale(self, boxes: Boxes) -> Floats:
        """Return a lower bound on the scale in each box."""

    def bounds(self, boxes: Boxes) -> Range:
        below = np.minimum(_accuracy(boxes.low) - _chance_accuracy(boxes.high), 0)
        above = np.maximum(_accuracy(boxes.high) - _chance_accuracy(boxes.low), 0)
        scale = np.maximum(self._least_scale(boxes), 0)
        return np.fmax(ratio(below, scale), -1), np.fmin(ratio(above, scale), 1)


class Matthews(_Agreement):
    name = "mcc"

    def _scale(self, confusions: Confusions) -> Floats:
        return np.sqrt(_gini_impurity(confusions.shares) * _gini_impurity(confusions.priors))

    def _least_scale(self, boxes: Boxes) -> Floats:
        return self._scale(boxes.low)

    def __call__(self, confusions: Confusions) -> Floats:
        beyond_chance = _difference(_accuracy(confusions), _chance_accuracy(confusions))
        scale = self._scale(confusions)
        return np.where(scale > 0, ratio(beyond_chance, scale), 0.0)

    def gradient(self, confusions: Confusions) -> Floats:
        hit_rates = confusions.population.priors @ self.space.is_hit
        shares = confusions.shares
        through_accuracy = ratio(self.space.is_hit - hit_rates, self._scale(confusions))
        through_scale = ratio(self(confusions) * shares[:, 0], _gini_impurity(shares))
        slopes = np.nan_to_num(through_accuracy, posinf=0, neginf=0) + np.nan_to_num(through_scale)
        return np.asarray(slopes * confusions.population.row_share)[None]


class Kappa(_Agreement):
    name = "kappa"

    def _least_scale(self, boxes: Boxes) -> Floats:
        return 1 - _chance_accuracy(boxes.high)

    def __call__(self, confusions: Confusions) -> Floats:
        chance = _chance_accuracy(confusions)
        return ratio(_difference(_accuracy(confusions), chance), _difference(1.0, chance))

    def ratios(self, population: Population) -> list[Ratio]:
        shares = population.row_share
        hit_rates = population.priors @ self.space.is_hit
        return [Ratio(shares * (self.space.is_hit - hit_rates), shares * (1 - hit_rates))]


class _WeightedKappa(Measure):
    """Cohen's kappa for ordered grades: 1 - the mean disagreement over that of guessing."""

    power: ClassVar[int]  # of the distance between two grades' positions
    needs_order = True
    takes_own_supports = True
    lowest = -1.0

    @cached_property
    def _disagreements(self) -> Floats:
        """The weights, of shape (C, A). An action that is no class is as wrong as can be."""
        positions = np.linspace(0, 1, len(self.space.classes))
        distances = np.abs(positions[:, None] - positions @ self.space.is_hit)
        return np.where(self.space.is_class, distances**self.power, 1.0)

    def _observed(self, confusions: Confusions) -> Floats:
        form = self._disagreements * confusions.population.row_share
        return np.asarray(np.einsum("ij,ijm->m", form, confusions.counts))

    def _by_chance(self, confusions: Confusions) -> Floats:
        by_action = self._disagreements.T @ confusions.priors
        return np.asarray(np.einsum("jm,jm->m", by_action, confusions.shares))

    def __call__(self, confusions: Confusions) -> Floats:
        by_chance = self._by_chance(confusions)
        return ratio(_difference(by_chance, self._observed(confusions)), by_chance)

    def bounds(self, boxes: Boxes) -> Range:
        # Both disagreements rise with every count.
        most = ratio(self._observed(boxes.high), self._by_chance(boxes.low))
        least = ratio(self._observed(boxes.low), self._by_chance(boxes.high))
        return np.fmax(1 - most - TOLERANCE, -np.inf), np.fmin(1 - least + TOLERANCE, 1)

    def ratios(self, population: Population) -> list[Ratio]:
        shares = population.row_share
        by_action = population.priors @ self._disagreements
        return [Ratio(shares * (by_action - self._disagreements), shares * by_action)]


class LinearKappa(_WeightedKappa):
    name = "linear_kappa"
    power = 1


class QuadraticKappa(_WeightedKappa):
    name = "quadratic_kappa"
    power = 2


class GeometricMean(Measure):
    name = "gmean"
    averages = True
    takes_own_supports = True
    needs_hits = True

    def __call__(self, confusions: Confusions) -> Floats:
        with np.errstate(divide="ignore"):  # a product of many recalls would underflow
            return np.asarray(np.exp(np.log(confusions.recalls).mean(axis=0)))

    def gradient(self, confusions: Confusions) -> Floats:
        hits = confusions.counted_hits
        slopes = ratio(self(confusions), len(confusions.recalls) * hits)
        return np.asarray(np.where(hits > 0, slopes, 0) * self.space.is_hit)[None]


class MinRecall(Measure):
    name = "min_recall"
    averages = True

    def __call__(self, confusions: Confusions) -> Floats:
        return np.asarray(confusions.recalls.min(axis=0))

    def parts(self, support: Array) -> list["Recall"]:
        return [Recall(self.space, (true,)) for true in np.flatnonzero(support).tolist()]

    @property
    def is_linear(self) -> bool:
        return True

    def ratios(self, population: Population) -> list[Ratio]:
        return [part.ratios(population)[0] for part in self.parts(population.support)]


class Recall(Proportion):
    name = "recall"
    takes = ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._own_column, self._row(self.places[0])

    @property
    def is_within_class(self) -> bool:
        return True

    @property
    def class_needed(self) -> int:
        return self.places[0]


class Precision(Proportion):
    name = "precision"
    takes = ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._row(self.places[0]), self._own_column


class _PrecisionIfAny(Precision):
    """A precision that is 1 for a class that is never predicted, so that no floor fails on it."""

    def __call__(self, confusions: Confusions) -> Floats:
        return np.nan_to_num(super().__call__(confusions), nan=1)


class MinPrecision(Measure):
    name = "min_precision"
    skips_undefined = True

    def _precisions(self, confusions: Confusions) -> Floats:
        """Return the precisions of the classes that are actions, in the shape (n_classes, M)."""
        actions = self.space.own_actions
        hits = confusions.hits
        return ratio(hits, hits + confusions.false_alarms[actions])[actions >= 0]

    def __call__(self, confusions: Confusions) -> Floats:
        return np.asarray(np.fmin.reduce(self._precisions(confusions)))

    def bounds(self, boxes: Boxes) -> Range:
        worst, best = boxes.worst_and_best
        lowest = np.nan_to_num(self._precisions(worst))
        highest = np.nan_to_num(self._precisions(best))
        # A class that some rule in the box never predicts need not hold the minimum down.
        is_always_predicted = ~np.isnan(self._precisions(boxes.low))
        return lowest.min(axis=0), np.where(is_always_predicted, highest, 1).min(axis=0)

    def parts(self, support: Array) -> list[Precision]:
        predicted = np.flatnonzero(self.space.own_actions >= 0).tolist()
        return [_PrecisionIfAny(self.space, (true,)) for true in predicted]

    def ratios(self, population: Population) -> list[Ratio]:
        return [part.ratios(population)[0] for part in self.parts(population.support)]


class Specificity(Proportion):
    name = "specificity"
    takes = ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return ~self._own_column, ~self._row(self.places[0])

    def __call__(self, confusions: Confusions) -> Floats:
        # The failures fill far fewer cells than the successes, so they are quicker to sum.
        false_alarms = confusions.false_alarms[self.space.own_actions[self.places[0]]]
        negatives = confusions.population.sizes[self._has_trials].sum()
        return _difference(1.0, ratio(false_alarms, negatives))

    bounds = Measure.bounds


class F1(Measure):
    name = "f1"
    takes = ("class",)
    takes_own_supports = True

    def __call__(self, confusions: Confusions) -> Floats:
        return np.asarray(confusions.f1s[self.places[0]])

    @property
    def class_needed(self) -> int:
        return self.places[0]

    def ratios(self, population: Population) -> list[Ratio]:
        shares = population.row_share
        row = self._row(self.places[0])
        column = self._own_column
        return [Ratio(2 * shares * row * column, shares * row + shares * column)]


class Share(Proportion):
    name = "share"
    takes = ("action",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._column(self.places[0]), _ALL_CELLS

    @property
    def more_is_better(self) -> bool:
        return False


class Rate(Recall):
    name = "rate"
    takes = ("class", "action")  # type: ignore[assignment]

    def cells(self) -> tuple[Bools, Bools]:
        return self._column(self.places[1]), self._row(self.places[0])

    @property
    def more_is_better(self) -> bool:
        return bool(self.space.is_hit[self.places])
