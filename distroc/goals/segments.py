"""Measures over segments: within one, and the gap between them."""

from dataclasses import dataclass, replace

import numpy as np

from distroc.data.labels import Labels
from distroc.goals.confusion import Confusions, Population
from distroc.goals.measures import quote
from distroc.goals.objectives import Objective, Ratio
from distroc.kernels.arrays import Array, Floats


@dataclass(frozen=True)
class InSegment(Objective):
    """A measure within one segment. It is NaN if the segment lacks the rows that it needs."""

    measure: Objective
    segments: Labels
    segment: int

    def __post_init__(self) -> None:
        # These are constants of the class in other objectives. Here they follow the measure.
        for name in ("sign", "lowest", "highest", "skips_undefined"):
            object.__setattr__(self, name, getattr(self.measure, name))

    @property
    def suffix(self) -> str:
        return f" in {quote(self.segments[self.segment], always=True)}"

    @property
    def text(self) -> str:
        return self.measure.text + self.suffix

    def n_rows(self, population: Population) -> float:
        """Count the rows on which it rests: those of its class, of the rarest class, or all."""
        support = population.by_segment[self.segment]
        if self.measure.class_needed is not None:
            return float(support[self.measure.class_needed])
        if self.measure.averages:
            return float(support[population.support > 0].min())
        return float(support[population.row_weight > 0].sum())

    def __call__(self, confusions: Confusions) -> Floats:
        if not self.n_rows(confusions.population):
            return np.full(confusions.n_rules, np.nan)
        return self.measure(confusions.within(self.segment))

    def parts(self, support: Array) -> list["InSegment"]:
        return [replace(self, measure=part) for part in self.measure.parts(support)]

    def ratios(self, population: Population) -> list[Ratio]:
        if not self.n_rows(population):
            return []
        ratios = self.measure.ratios(population.within(self.segment))
        return [replace(ratio, segment=self.segment) for ratio in ratios]

    def gradient(self, confusions: Confusions) -> Floats:
        """Return the derivative by the cells of its own segment."""
        return self.measure.gradient(confusions.within(self.segment))

    def trials(self, table: Array) -> tuple[float, float] | None:
        return self.measure.trials(table[:, self.segment : self.segment + 1])

    @property
    def class_needed(self) -> int | None:
        return self.measure.class_needed

    @property
    def is_within_class(self) -> bool:
        return self.measure.is_within_class

    @property
    def more_is_better(self) -> bool:
        return self.measure.more_is_better

    @property
    def pooled(self) -> Objective:
        return self.measure


@dataclass(frozen=True)
class Gap(Objective):
    """The largest difference between two segments; NaN if any of them has no value."""

    measure: Objective
    segments: Labels
    sign = 1
    lowest = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "highest", self.measure.highest - self.measure.lowest)

    @property
    def text(self) -> str:
        return f"gap({self.measure.text})"

    def __call__(self, confusions: Confusions) -> Floats:
        values = [member(confusions) for member in members_of(self)]
        return np.asarray(np.ptp(values, axis=0))

    @property
    def pooled(self) -> Objective:
        return self.measure


def in_each_segment(measure: Objective, segments: Labels) -> list[InSegment]:
    """Restrict a measure to each of the segments in turn."""
    return [InSegment(measure, segments, segment) for segment in range(len(segments))]


def members_of(measure: Objective) -> list[InSegment]:
    """List the measures within single segments of which a measure consists, if any."""
    if isinstance(measure, Gap):
        return in_each_segment(measure.measure, measure.segments)
    if isinstance(measure, InSegment):
        return [measure]
    return []
