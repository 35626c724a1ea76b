"""The named measures of a confusion matrix. A subclass with a `name` is known to every goal."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from distroc.data.labels import DecisionSpace, Label, Labels
from distroc.goals.confusion import Boxes, Confusions, Population, pooled, ratio
from distroc.goals.objectives import Objective, Range, Ratio
from distroc.kernels.arrays import Array, Bools, Floats, Ints

MEASURES: dict[str, type["Measure"]] = {}


def quote(label: Label, always: bool = False) -> str:
    """A label as it is written in brackets."""
    text = str(label)
    if not always and text and text == text.strip() and not set(text) & set('"[],'):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


@dataclass(frozen=True)
class Measure(Objective):
    space: DecisionSpace
    places: tuple[int, ...] = ()  # of what it names in brackets

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()  # "class" or "action", for each of those
    lowest, highest = 0.0, 1.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            MEASURES[cls.name] = cls

    @classmethod
    def choices(cls, space: DecisionSpace) -> list[Labels]:
        return [space.classes if what == "class" else space.actions for what in cls.takes]

    @property
    def unpredicted(self) -> list[Label]:
        """The classes that are no action, if it is undefined without them."""
        absent = np.flatnonzero(self.space.own_actions < 0).tolist()
        if self.takes == ("class",):
            absent = [at for at in absent if at in self.places]
        elif self.takes or not (self.averages or len(absent) == len(self.space.classes)):
            absent = []
        return [self.space.classes[at] for at in absent]

    @property
    def text(self) -> str:
        pairs = zip(self.choices(self.space), self.places, strict=True)
        named = ", ".join(quote(labels[at]) for labels, at in pairs)
        return f"{self.name}[{named}]" if named else self.name

    def bounds(self, boxes: Boxes) -> Range:
        """Most measures rise with the hits, and fall with every other count."""
        worst, best = boxes.worst_and_best
        return np.nan_to_num(self(worst)), np.nan_to_num(self(best))

    def _row(self, true: int) -> Bools:
        return np.asarray(np.arange(len(self.space.classes))[:, None] == true)

    def _column(self, action: int) -> Bools:
        return np.asarray(np.arange(len(self.space.actions))[None] == action)

    @property
    def _own_column(self) -> Bools:
        """That of predicting the class that is named."""
        return self._column(self.space.own_actions[self.places[0]])


_EVERY = np.ones((1, 1), bool)


class Proportion(Measure):
    """Of the rows in some cells, the share in some of them. All else follows from `cells`."""

    @abstractmethod
    def cells(self) -> tuple[Bools, Bools]:
        """Masks over (class, action), which may broadcast: the successes, and all trials.

        Where the trials are whole classes, their mask is a column.
        """

    @cached_property
    def _places(self) -> list[tuple[Ints, ...]]:
        """Those of the successes and of the failures."""
        wins, among = (np.broadcast_to(mask, self.space.is_hit.shape) for mask in self.cells())
        return [np.nonzero(wins & among), np.nonzero(~wins & among)]

    @property
    def is_linear(self) -> bool:
        return bool(self.cells()[1].shape[1] == 1)

    @property
    def _tried(self) -> Bools:
        """Whether each class has trials."""
        return np.broadcast_to(self.cells()[1].any(axis=1), len(self.space.classes))

    def __call__(self, at: Confusions) -> Floats:
        weights = np.ones(len(at.counts)) if self.is_within_class else at.population.row_weight

        def total(true: Ints, action: Ints) -> Floats:
            return np.asarray((at.counts[true, action] * weights[true, None]).sum(axis=0))

        wins = total(*self._places[0])
        if self.is_linear:
            return ratio(wins, (at.population.support * weights)[self._tried].sum())
        return ratio(wins, wins + total(*self._places[1]))

    def bounds(self, boxes: Boxes) -> Range:
        # 0/0, where no row need be tried, can bound no value but 0.
        low, high = (boxes.low, boxes.high) if self.is_linear else boxes.extremes(self.cells()[0])
        return np.nan_to_num(self(low)), np.nan_to_num(self(high))

    def ratios(self, population: Population) -> list[Ratio]:
        wins, among = (np.broadcast_to(mask, self.space.is_hit.shape) for mask in self.cells())
        weights = population.row_share
        if self.is_within_class:
            weights = population.row_rate
        elif self.is_linear and not self._tried.all():
            if not (share := population.priors[self._tried].sum()):
                return []
            weights = weights / share
        return [Ratio(weights * (wins & among), weights * among)]

    def trials(self, table: Array) -> tuple[float, float] | None:
        wins, losses = (pooled(table)[places].sum() for places in self._places)
        return wins, wins + losses


class Accuracy(Proportion):
    name = "accuracy"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_hit, _EVERY


class Coverage(Proportion):
    name = "coverage"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_class[None], _EVERY


class SelectiveAccuracy(Proportion):
    name = "selective_accuracy"

    def cells(self) -> tuple[Bools, Bools]:
        return self.space.is_hit, self.space.is_class[None]


class BalancedAccuracy(Measure):
    name, averages = "balanced_accuracy", True

    def __call__(self, at: Confusions) -> Floats:
        return np.asarray(at.recalls.mean(axis=0))

    @property
    def is_linear(self) -> bool:
        return True

    def ratios(self, population: Population) -> list[Ratio]:
        hits = population.row_rate * self.space.is_hit / np.count_nonzero(population.support)
        return [Ratio(hits, np.broadcast_to(population.row_share, hits.shape))]


class MacroF1(Measure):
    name, averages = "f1_macro", True

    def __call__(self, at: Confusions) -> Floats:
        return np.asarray(at.f1s[at.population.sizes > 0].mean(axis=0))

    def gradient(self, at: Confusions) -> Floats:
        present = np.flatnonzero(at.population.sizes > 0)
        actions = self.space.own_actions[present]
        divisors = at.population.sizes[present] + at.hits[present, 0] + at.false_alarms[actions, 0]
        slopes = np.zeros(self.space.is_hit.shape)
        slopes[:, actions] = (2 * self.space.is_hit[:, actions] - at.f1s[present, 0]) / divisors
        return np.asarray(slopes * at.population.row_weight[:, None] / len(present))[None]


def _less(first: Floats | float, second: Floats) -> Floats:
    """A difference of sums. It is exactly 0 where only rounding parts them: 0 may be a limit."""
    gap = first - second
    return np.where(np.abs(gap) <= 1e-14 * second, 0.0, gap)


class _Agreement(Measure):
    """The accuracy beyond that of guessing with the same shares of actions, over some scale."""

    lowest = -1.0

    @abstractmethod
    def _least_scale(self, boxes: Boxes) -> Floats: ...

    def _accuracy(self, at: Confusions) -> Floats:
        return np.asarray(at.hits.sum(axis=0) / at.population.total)

    def _chance(self, at: Confusions) -> Floats:
        return np.asarray(np.einsum("j,jm->m", at.population.priors @ at.space.is_hit, at.shares))

    def bounds(self, boxes: Boxes) -> Range:
        below = np.minimum(self._accuracy(boxes.low) - self._chance(boxes.high), 0)
        above = np.maximum(self._accuracy(boxes.high) - self._chance(boxes.low), 0)
        scale = np.maximum(self._least_scale(boxes), 0)
        return np.fmax(ratio(below, scale), -1), np.fmin(ratio(above, scale), 1)


def _diversity(shares: Floats) -> Floats:
    """1 - Σ share², as a sum of products, which is exactly 0 when one class has it all."""
    return np.asarray(2 * (shares[1:] * shares[:-1].cumsum(axis=0)).sum(axis=0))


class Matthews(_Agreement):
    name = "mcc"

    def _scale(self, at: Confusions) -> Floats:
        return np.sqrt(_diversity(at.shares) * _diversity(at.population.priors))

    def _least_scale(self, boxes: Boxes) -> Floats:
        return self._scale(boxes.low)

    def __call__(self, at: Confusions) -> Floats:
        scale = self._scale(at)
        return np.where(scale > 0, ratio(_less(self._accuracy(at), self._chance(at)), scale), 0.0)

    def gradient(self, at: Confusions) -> Floats:
        chance_of_hit = at.population.priors @ self.space.is_hit
        through_accuracy = ratio(self.space.is_hit - chance_of_hit, self._scale(at))
        through_scale = ratio(self(at) * at.shares[:, 0], _diversity(at.shares))
        slopes = np.nan_to_num(through_accuracy, posinf=0, neginf=0) + np.nan_to_num(through_scale)
        return np.asarray(slopes * at.population.row_share)[None]


class Kappa(_Agreement):
    name = "kappa"

    def _least_scale(self, boxes: Boxes) -> Floats:
        return 1 - self._chance(boxes.high)

    def __call__(self, at: Confusions) -> Floats:
        chance = self._chance(at)
        return ratio(_less(self._accuracy(at), chance), _less(1.0, chance))

    def ratios(self, population: Population) -> list[Ratio]:
        shares, luck = population.row_share, population.priors @ self.space.is_hit
        return [Ratio(shares * (self.space.is_hit - luck), shares * (1 - luck))]


class GeometricMean(Measure):
    name, averages, needs_hits = "gmean", True, True

    def __call__(self, at: Confusions) -> Floats:
        with np.errstate(divide="ignore"):  # a product of many recalls would underflow
            return np.asarray(np.exp(np.log(at.recalls).mean(axis=0)))

    def gradient(self, at: Confusions) -> Floats:
        by_hit = ratio(self(at), len(at.recalls) * at.found)
        return np.asarray(np.where(at.found > 0, by_hit, 0) * self.space.is_hit)[None]


class MinRecall(Measure):
    name, averages = "min_recall", True

    def __call__(self, at: Confusions) -> Floats:
        return np.asarray(at.recalls.min(axis=0))

    def parts(self, support: Array) -> list["Recall"]:
        return [Recall(self.space, (k,)) for k in np.flatnonzero(support).tolist()]

    @property
    def is_linear(self) -> bool:
        return True

    def ratios(self, population: Population) -> list[Ratio]:
        return [part.ratios(population)[0] for part in self.parts(population.support)]


class Recall(Proportion):
    name, takes = "recall", ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._own_column, self._row(self.places[0])

    @property
    def is_within_class(self) -> bool:
        return True

    @property
    def class_needed(self) -> int:
        return self.places[0]


class Precision(Proportion):
    name, takes = "precision", ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._row(self.places[0]), self._own_column


class _PrecisionIfAny(Precision):
    def __call__(self, at: Confusions) -> Floats:
        return np.nan_to_num(super().__call__(at), nan=1)


class MinPrecision(Measure):
    name = "min_precision"
    skips_undefined = True

    def _precisions(self, at: Confusions) -> Floats:
        own = self.space.own_actions
        return ratio(at.hits, at.hits + at.false_alarms[own])[own >= 0]

    def __call__(self, at: Confusions) -> Floats:
        return np.asarray(np.fmin.reduce(self._precisions(at)))

    def bounds(self, boxes: Boxes) -> Range:
        worst, best = (np.nan_to_num(self._precisions(at)) for at in boxes.worst_and_best)
        surely = ~np.isnan(self._precisions(boxes.low))  # predicted at every point
        return worst.min(axis=0), np.where(surely, best, 1).min(axis=0)

    def parts(self, support: Array) -> list[Precision]:
        predicted = np.flatnonzero(self.space.own_actions >= 0).tolist()
        return [_PrecisionIfAny(self.space, (k,)) for k in predicted]

    def ratios(self, population: Population) -> list[Ratio]:
        return [part.ratios(population)[0] for part in self.parts(population.support)]


class Specificity(Proportion):
    name, takes = "specificity", ("class",)

    def cells(self) -> tuple[Bools, Bools]:
        return ~self._own_column, ~self._row(self.places[0])

    def __call__(self, at: Confusions) -> Floats:
        """By its failures, which fill far fewer cells."""
        alarms = at.false_alarms[self.space.own_actions[self.places[0]]]
        return _less(1.0, ratio(alarms, at.population.sizes[self._tried].sum()))

    bounds = Measure.bounds


class F1(Measure):
    name, takes = "f1", ("class",)

    def __call__(self, at: Confusions) -> Floats:
        return np.asarray(at.f1s[self.places[0]])

    @property
    def class_needed(self) -> int:
        return self.places[0]

    def ratios(self, population: Population) -> list[Ratio]:
        shares, row, column = population.row_share, self._row(self.places[0]), self._own_column
        return [Ratio(2 * shares * row * column, shares * row + shares * column)]


class Share(Proportion):
    name, takes = "share", ("action",)

    def cells(self) -> tuple[Bools, Bools]:
        return self._column(self.places[0]), _EVERY

    @property
    def is_merit(self) -> bool:
        return False


class Rate(Recall):
    name, takes = "rate", ("class", "action")  # type: ignore[assignment]

    def cells(self) -> tuple[Bools, Bools]:
        return self._column(self.places[1]), self._row(self.places[0])

    @property
    def is_merit(self) -> bool:
        return bool(self.space.is_hit[self.places])
