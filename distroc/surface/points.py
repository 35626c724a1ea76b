"""The operating points of a surface, without their counts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.errors import InputError
from distroc.kernels.arrays import Floats, Ints
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Shape


def significant(values: Floats, n_bits: int = 30) -> Floats:
    """Round to so many significant bits, which hides the rounding errors of logs and sums."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissas * 2**n_bits), exponents - n_bits))


@dataclass(frozen=True)
class Points(ABC):
    """The parameters of a surface's rules: weights, offsets or thresholds."""

    kind: ScoreKind

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def within(self, region: Region) -> "Points":
        """Return the points of a region. Those of a block are small enough to send with a task."""

    @abstractmethod
    def take(self, points: Ints) -> Floats:
        """Return the parameters of shape (n_points, n_parameters) at rising flat indices."""

    @abstractmethod
    def identity(self) -> str:
        """Compute a fingerprint of the points."""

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
        """Return the parameters of all points in C order, of shape (n_points, n_parameters)."""
        return self.take(np.arange(math.prod(self.shape)))

    def locate(self, index: Any) -> tuple[int, ...]:
        """Convert the `index` that a user gave `Surface.point` to a position in each dimension."""
        if isinstance(index, Mapping) and set(index) == set(self.dims):
            index = [np.asarray(index[dim])[()] for dim in self.dims]
        n_points = math.prod(self.shape)
        sizes = (n_points,) if np.ndim(index) == 0 else self.shape
        positions = np.ravel(np.asarray(index)).tolist()
        is_valid = len(positions) == len(sizes) and all(map(_is_position, positions, sizes))
        if not is_valid:
            sizes_by_dim = dict(zip(self.dims, self.shape, strict=True))
            raise InputError(
                f"index={index!r} is no point of this surface. Give a whole number below "
                f"{n_points:,}, or a position within {sizes_by_dim}."
            )
        flat_index = np.ravel_multi_index(positions, sizes, mode="wrap")
        return tuple(map(int, np.unravel_index(flat_index, self.shape)))

    def spreads(self, points: Ints) -> Floats:
        """Measure each point's distance from argmax: the squared length of its centred offsets."""
        if not self.kind.has_columns:
            return np.zeros(len(points))
        offsets = self.kind.offsets(self.take(points)).clip(-1e100, 1e100)
        # Mirror images must tie in spite of rounding, on whatever scale the scores are.
        return significant(offsets.var(axis=1) * offsets.shape[1])

    def all_spreads(self) -> Floats:
        """Return the `spreads` of all points, in C order."""
        return self.spreads(np.arange(math.prod(self.shape)))


def _is_position(value: object, size: int) -> bool:
    return type(value) is int and -size <= value < size


@dataclass(frozen=True)
class Listed(Points):
    """Scattered points that are held in memory."""

    parameters: Floats  # of shape (n_points, n_parameters)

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
        """Pickle the axes as bytes, since small arrays would make a large graph slow to send."""
        axes = [np.asarray(axis, "<f8").tobytes() for axis in (*self.weights, *self.offsets)]
        return _grid_of_bytes, (self.kind, *axes)

    @property
    def shape(self) -> Shape:
        return tuple(len(axis) for axis in self.weights)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(f"weight_{k}" for k in range(1, len(self.shape) + 1))

    def within(self, region: Region) -> "Grid":
        weights = tuple(axis[span] for axis, span in zip(self.weights, region, strict=True))
        offsets = tuple(axis[span] for axis, span in zip(self.offsets, region, strict=True))
        return Grid(self.kind, weights, offsets)

    def describe(self) -> str:
        return f"a grid of {' × '.join(map(str, self.shape))} points"

    def parameter_axes(self) -> list[Floats]:
        """Return each class's axis, the first's too, as weights or offsets as the rule needs."""
        axes = self.weights if self.kind.multiplies else self.offsets
        return [self.kind.plain(1), *axes]

    def take(self, points: Ints) -> Floats:
        positions = np.unravel_index(points, (1, *self.shape))
        columns = [
            axis[index] for axis, index in zip(self.parameter_axes(), positions, strict=True)
        ]
        return np.stack(columns).T

    def all_spreads(self) -> Floats:
        """Do the work of `spreads` for all points, from sums over the axes."""
        axes = [self.kind.offsets(axis).clip(-1e100, 1e100) for axis in self.parameter_axes()]
        sums = reduce(np.add.outer, axes).ravel()
        spreads = reduce(np.add.outer, map(np.square, axes)).ravel()
        # The first class's offset is 0, so this difference loses little precision.
        sums *= sums
        sums /= len(axes)
        spreads -= sums
        # Veltkamp's splitting rounds to 30 bits as `significant` does, in a fraction of its time.
        scaled = spreads * (2**23 + 1)
        spreads -= scaled
        spreads += scaled
        return np.asarray(spreads)

    def identity(self) -> str:
        return fingerprint({"layout": "grid"}, *self.parameter_axes())


def _grid_of_bytes(kind: ScoreKind, *packed: bytes) -> Grid:
    axes = tuple(np.frombuffer(axis, "<f8").astype(np.float64) for axis in packed)
    n_axes = len(axes) // 2
    return Grid(kind, weights=axes[:n_axes], offsets=axes[n_axes:])
