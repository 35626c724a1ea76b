"""The operating points of a surface, without their counts."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.kernels.arrays import Floats, Ints
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Shape


def significant(values: Floats, n_bits: int = 30) -> Floats:
    """Round to so many significant bits, which hides the rounding errors of logs and sums."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissas * 2**n_bits), exponents - n_bits))


@dataclass(frozen=True)
class Points(ABC):
    """Rules' parameters. Those that `within` gives are small enough to travel with a task."""

    kind: ScoreKind

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def within(self, region: Region) -> "Points": ...

    @abstractmethod
    def take(self, points: Ints) -> Floats:
        """Parameters over (point, class or boundary), for rising flat indices."""

    @abstractmethod
    def identity(self) -> str:
        """A fingerprint of the points."""

    @property
    def dims(self) -> tuple[str, ...]:
        return ("point",)

    @property
    def stores(self) -> frozenset[str]:
        """The URLs of the stores that are read."""
        return frozenset()

    def describe(self) -> str:
        return f"{self.shape[0]:,} scattered points"

    def table(self) -> Floats:
        return self.take(np.arange(math.prod(self.shape)))

    def spreads(self, points: Ints) -> Floats:
        """How far each point is from plain argmax: the squared length of its centred offsets."""
        if not self.kind.has_columns:
            return np.zeros(len(points))
        offsets = self.kind.offsets(self.take(points)).clip(-1e100, 1e100)
        # Mirror images must tie in spite of rounding, on whatever scale the scores are.
        return significant(offsets.var(axis=1) * offsets.shape[1])


@dataclass(frozen=True)
class Listed(Points):
    parameters: Floats

    @property
    def shape(self) -> Shape:
        return (len(self.parameters),)

    def within(self, region: Region) -> "Listed":
        return Listed(self.kind, self.parameters[region])

    def take(self, points: Ints) -> Floats:
        return self.parameters[points]

    def identity(self) -> str:
        return fingerprint({"layout": "points"}, self.parameters)


@dataclass(frozen=True)
class Grid(Points):
    """Every combination of one weight per class. The first class keeps weight 1."""

    weights: tuple[Floats, ...]  # a rising axis for each class but the first
    offsets: tuple[Floats, ...]  # their logs, kept because log may round otherwise elsewhere

    @classmethod
    def of_weights(cls, kind: ScoreKind, weights: list[Floats]) -> "Grid":
        return cls(kind, tuple(weights), tuple(np.log(axis) for axis in weights))

    @classmethod
    def of_offsets(cls, kind: ScoreKind, offsets: list[Floats]) -> "Grid":
        """Build a grid for scores on any scale. Weights may overflow where rules add offsets."""
        with np.errstate(over="ignore"):
            weights = [np.exp(axis) for axis in offsets]
        return cls(kind, tuple(weights), tuple(offsets))

    @property
    def has_axes(self) -> bool:
        """Whether the axes are known without computing."""
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        """As bytes, since pickling small arrays would be most of the cost of a large plan."""
        axes = [np.asarray(axis, "<f8").tobytes() for axis in (*self.weights, *self.offsets)]
        return _grid_of_bytes, (self.kind, *axes)

    @property
    def shape(self) -> Shape:
        return tuple(len(axis) for axis in self.weights)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(f"weight_{k}" for k in range(1, len(self.shape) + 1))

    def within(self, region: Region) -> "Grid":
        weights, offsets = (
            tuple(axis[span] for axis, span in zip(axes, region, strict=True))
            for axes in (self.weights, self.offsets)
        )
        return Grid(self.kind, weights, offsets)

    def describe(self) -> str:
        return f"a grid of {' × '.join(map(str, self.shape))} points"

    def parameter_axes(self) -> list[Floats]:
        """What the kind's rule takes, for every class."""
        axes = self.weights if self.kind.multiplies else self.offsets
        return [self.kind.plain(1), *axes]

    def take(self, points: Ints) -> Floats:
        index = np.unravel_index(points, (1, *self.shape))
        return np.stack([axis[at] for axis, at in zip(self.parameter_axes(), index, strict=True)]).T

    def identity(self) -> str:
        return fingerprint({"layout": "grid"}, *self.parameter_axes())


def _grid_of_bytes(kind: ScoreKind, *packed: bytes) -> Grid:
    axes = tuple(np.frombuffer(axis, "<f8").astype(np.float64) for axis in packed)
    return Grid(kind, axes[: len(axes) // 2], axes[len(axes) // 2 :])
