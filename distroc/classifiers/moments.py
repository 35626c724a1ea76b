"""The weight, mean and scatter of some rows, which merge without loss of accuracy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from distroc.errors import InputError
from distroc.kernels.arrays import Floats


@dataclass(frozen=True)
class Moments:
    """All that a closed-form fit needs to know of some rows with D features."""

    size: float  # the rows' total weight
    mean: Floats  # (D,)
    scatter: Floats  # the sums of products about the mean, (D, D); or only their diagonal, (D,)

    @classmethod
    def of(cls, values: Floats, weights: Floats | None, *, diagonal: bool = False) -> "Moments":
        """Summarise values of shape (N, D), which it overwrites. Weights must be above 0."""
        frequencies = np.ones(len(values)) if weights is None else weights
        size = float(frequencies.sum())
        mean = frequencies / size @ values
        values -= mean
        if weights is not None:
            values *= np.sqrt(weights)[:, None]
        scatter = np.einsum("ij,ij->j", values, values) if diagonal else values.T @ values
        return cls(size, mean, scatter)

    def shifted(self, origin: Floats) -> "Moments":
        """Add a vector to every row."""
        return Moments(self.size, self.mean + origin, self.scatter)

    @property
    def covariance(self) -> Floats:
        return self.scatter / self.size

    def leading(self, width: int) -> "Moments":
        """Keep only the first features."""
        return Moments(self.size, self.mean[:width], self.scatter[:width, :width])

    @np.errstate(over="ignore", invalid="ignore")  # the fit reports overflow
    def __add__(self, other: "Moments") -> "Moments":
        """Merge two sets of rows, by the pairwise update of Chan, Golub and LeVeque."""
        size = self.size + other.size
        gap = other.mean - self.mean
        scaled = gap * np.sqrt(self.size / size * other.size)
        scatter = scaled**2 if self.scatter.ndim == 1 else np.outer(scaled, scaled)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(size, self.mean + gap * (other.size / size), scatter)

    def __sizeof__(self) -> int:
        return self.scatter.nbytes  # Dask plans its memory by this


def check_finite(*squares: Floats) -> None:
    if not all(np.isfinite(square).all() for square in squares):
        raise InputError(
            "the features' squares overflow. Divide the features, or the sample weights, by a "
            "constant."
        )


def total(parts: Iterable[Moments]) -> Moments:
    return reduce(add, parts)


def all_but_each(parts: Sequence[Moments]) -> list[Moments]:
    """Return for each of two or more parts the total of the others."""
    # To subtract each part from the total of all would lose accuracy.
    before = list(accumulate(parts[:-1]))  # before[k] is the total of parts[: k + 1]
    after = list(accumulate(reversed(parts[1:])))
    after.reverse()  # after[k] is the total of parts[k + 1 :]
    inner = [before[k - 1] + after[k] for k in range(1, len(parts) - 1)]
    return [after[0], *inner, before[-1]]
