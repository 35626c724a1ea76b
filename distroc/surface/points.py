"""The operating points of a surface, without their counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.engine.tiling import Region, Shape
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.rules import plain_parameters


@dataclass(frozen=True)
class Grid:
    """Every combination of one weight per class. The first class keeps weight 1."""

    kind: str
    weights: tuple[Floats, ...]  # a rising axis for each class but the first
    offsets: tuple[Floats, ...]  # their logs, kept because log may round otherwise elsewhere

    @classmethod
    def of_weights(cls, kind: str, weights: list[Floats]) -> "Grid":
        return cls(kind, tuple(weights), tuple(np.log(axis) for axis in weights))

    @property
    def shape(self) -> Shape:
        return tuple(len(axis) for axis in self.weights)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(f"weight_{k}" for k in range(1, len(self.weights) + 1))

    def within(self, region: Region) -> "Grid":
        weights, offsets = (
            tuple(axis[span] for axis, span in zip(axes, region, strict=True))
            for axes in (self.weights, self.offsets)
        )
        return Grid(self.kind, weights, offsets)

    def parameter_axes(self) -> list[Floats]:
        """What the kind's rule takes, for every class."""
        axes = self.weights if self.kind == "probability" else self.offsets
        return [plain_parameters(self.kind, 1), *axes]

    def parameters_at(self, index: tuple[int, ...]) -> Floats:
        axes = self.parameter_axes()
        return np.array([axis[at] for axis, at in zip(axes, (0, *index), strict=True)])

    def offsets_at(self, points: Ints) -> Floats:
        """Offsets over (class, point), for points given by their flat indices."""
        index = np.unravel_index(points, self.shape)
        rest = (axis[at] for axis, at in zip(self.offsets, index, strict=True))
        return np.stack([np.zeros(len(points)), *rest])

    def lazy_values(self, name: str, block: Shape) -> Any:
        """`weights` or `offsets`, as a Dask array over (class, axis 1, …)."""
        import dask.array as da

        columns = [
            da.from_array(axis, chunks=edge, name=False)
            for axis, edge in zip(getattr(self, name), block, strict=True)
        ]
        spread = da.meshgrid(*columns, indexing="ij")
        return da.stack([da.full_like(spread[0], 1.0 if name == "weights" else 0.0), *spread])
