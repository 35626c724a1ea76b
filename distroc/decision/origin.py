"""Hashes by which a point knows the rows that chose it, and another point from the same scores."""

import hashlib
from dataclasses import dataclass

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.decision.results import Outcome
from distroc.kernels.arrays import Array


@dataclass(frozen=True)
class Origin:
    """Hashes of what the rows that made a point gave; `None` for one that is not known."""

    counts: str | None = None  # the point's own, unless the user named the point
    argmax_counts: str | None = None
    scores: str | None = None  # of the rows themselves

    @classmethod
    def of(
        cls, space: DecisionSpace, outcome: Outcome, argmax: Outcome | None, *, chosen: bool = True
    ) -> "Origin":
        counts = _hash_of_counts(outcome.counts) if chosen else None
        if argmax is None:
            return cls(counts)
        by_class = argmax.counts[:, space.own_actions]
        if np.count_nonzero(by_class.any(axis=0)) < 2:
            return cls(counts)  # many models always favour the commonest class
        return cls(counts, _hash_of_counts(by_class))

    def has_counts(self, counts: Array) -> bool:
        """Tell whether the point had this confusion matrix on the rows that chose it."""
        return self.counts == _hash_of_counts(counts)

    def has_same_rows(self, other: "Origin") -> bool:
        """Tell whether the point gives on other rows just what it gave on those that chose it."""
        if self.counts is None:
            return False
        return self.counts == other.counts and self.argmax_counts == other.argmax_counts

    def has_same_model(self, other: "Origin") -> bool:
        """Tell whether two points are known to come from the same scores."""
        if self.scores is not None and other.scores is not None:
            return self.scores == other.scores
        return self.argmax_counts is not None and self.argmax_counts == other.argmax_counts


def _hash_of_counts(counts: Array) -> str:
    """Hash seven digits of each count, which do not depend on the order of the rows."""
    mantissas, exponents = np.frexp(counts.astype(np.float64))
    return hash_of(np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents))


def hash_of(numbers: Array) -> str:
    return hashlib.sha256(repr(numbers.tolist()).encode()).hexdigest()[:16]
