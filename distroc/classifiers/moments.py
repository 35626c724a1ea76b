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
    size: float
    mean: Floats
    scatter: Floats  # the sum of products about the mean: a matrix, or only its diagonal

    @classmethod
    def of(cls, table: Floats, weights: Floats | None, *, diagonal: bool = False) -> "Moments":
        """It overwrites `table`. Weights are above 0."""
        shares = np.ones(len(table)) if weights is None else weights
        size = float(shares.sum())
        mean = shares / size @ table
        table -= mean
        if weights is not None:
            table *= np.sqrt(weights)[:, None]
        return cls(size, mean, np.einsum("ij,ij->j", table, table) if diagonal else table.T @ table)

    def shifted(self, origin: Floats) -> "Moments":
        return Moments(self.size, self.mean + origin, self.scatter)

    @property
    def covariance(self) -> Floats:
        return self.scatter / self.size

    def leading(self, width: int) -> "Moments":
        """Those of the first columns."""
        return Moments(self.size, self.mean[:width], self.scatter[:width, :width])

    @np.errstate(over="ignore", invalid="ignore")  # the fit reports overflow
    def __add__(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        size, gap = self.size + other.size, other.mean - self.mean
        scaled = gap * np.sqrt(self.size / size * other.size)
        scatter = scaled**2 if self.scatter.ndim == 1 else np.outer(scaled, scaled)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(size, self.mean + gap * (other.size / size), scatter)

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


def check_finite(*squares: Floats) -> None:
    if not all(np.isfinite(square).all() for square in squares):
        raise InputError(
            "the features' squares overflow. Divide the features, or the sample weights, by a "
            "constant."
        )


def total(parts: Iterable[Moments]) -> Moments:
    return reduce(add, parts)


def all_but_each(parts: Sequence[Moments]) -> list[Moments]:
    """For each of two or more parts, the total of the others. Subtracting would lose accuracy."""
    before, after = list(accumulate(parts[:-1])), list(accumulate(parts[:0:-1]))[::-1]
    return [after[0], *map(add, before, after[1:]), before[-1]]
