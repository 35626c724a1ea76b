"""The counts of a yes-or-no decision, and the measures that follow from them."""

from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Array, Floats


@dataclass(frozen=True)
class Counts:
    """The counts of several decisions, such as one for each label. The arrays broadcast."""

    hits: Array  # rows that have the label and are given it
    predicted: Array
    positives: Array
    n_rows: int

    @property
    def false_alarms(self) -> Array:
        return np.asarray(self.predicted - self.hits)

    @property
    def misses(self) -> Array:
        return np.asarray(self.positives - self.hits)

    def fraction(self, measure: str) -> tuple[Array, Array]:
        """Return a measure's numerator and denominator."""
        if measure == "precision":
            return self.hits, self.predicted
        if measure == "recall":
            return self.hits, self.positives
        if measure == "specificity":
            negatives = self.n_rows - self.positives
            return negatives - self.false_alarms, negatives
        return 2 * self.hits, self.predicted + self.positives

    def measure(self, measure: str) -> Floats:
        """Return a measure, which is NaN where its denominator is 0."""
        numerator, denominator = self.fraction(measure)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(numerator / denominator)

    def average(self, measure: str, average: str) -> float:
        """Average a measure over the labels.

        The macro average leaves out labels with no positive row. A label that has one and is never
        predicted counts with a precision of 0.
        """
        if average == "micro":
            numerator, denominator = self.fraction(measure)
            return float(numerator.sum() / denominator.sum()) if denominator.any() else np.nan
        values = np.nan_to_num(self.measure(measure))[self.positives > 0]
        return float(values.mean()) if len(values) else np.nan
