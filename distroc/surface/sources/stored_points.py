"""Reads and writes the points of a stored surface."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind, as_kind
from distroc.errors import StoreError
from distroc.kernels.arrays import Floats, Ints
from distroc.parallel import lazy
from distroc.storage.store import Store, fingerprint
from distroc.storage.tiling import Region, Shape, shape_of
from distroc.surface.points import Grid, Points


@dataclass(frozen=True)
class StoredPoints(Points):
    """A span of a store's scattered points, which are read when they are needed."""

    store: Store
    span: slice

    @property
    def shape(self) -> Shape:
        return shape_of([self.span])

    @property
    def stores(self) -> frozenset[str]:
        return frozenset([self.store.location.url])

    def within(self, region: Region) -> "StoredPoints":
        start = self.span.start
        return replace(self, span=slice(start + region[0].start, start + region[0].stop))

    def take(self, points: Ints) -> Floats:
        first = self.span.start + int(points[0])
        last = self.span.start + int(points[-1])
        table = self.store.open(self.kind.parameter_name).read((slice(first, last + 1),))
        return np.asarray(table.T[points - points[0]])

    def identity(self) -> str:
        return fingerprint(
            {"of": self.store.fingerprint, "span": [self.span.start, self.span.stop]}
        )


def read_points(store: Store, attributes: dict[str, Any], shape: Shape) -> Points:
    layout = attributes["layout"]
    kind = as_kind(attributes["kind"])
    if layout == "points":
        return StoredPoints(kind, store, slice(0, shape[0]))
    if layout != "grid":
        raise StoreError(f"{store.location} has the layout {layout!r}. Upgrade distroc.")
    return read_grid(store, kind, len(attributes["labels"]))


def read_grid(store: Store, kind: ScoreKind, n_classes: int) -> Grid:
    weights = tuple(store.open(f"weight_{k}").read() for k in range(1, n_classes))
    offsets = tuple(store.open(f"offset_{k}").read() for k in range(1, n_classes))
    return Grid(kind, weights, offsets)


def is_same_grid(grid: Grid, other: Grid) -> bool:
    """Compare axes, and allow for another processor, which may round a power or a log otherwise."""
    if grid.shape != other.shape:
        return False
    offsets = np.concatenate(grid.offsets)
    other_offsets = np.concatenate(other.offsets)
    return bool(np.allclose(offsets, other_offsets, rtol=1e-14, atol=1e-15))


def unwritten_points(store: Store, blocks: list[Region], points: Points) -> list[Region]:
    """List the blocks in which the store does not hold these scattered points."""
    are_written = lazy.compute(
        lazy.call("points", _has_points, store, block, points.within(block)) for block in blocks
    )
    return [block for block, is_written in zip(blocks, are_written, strict=True) if not is_written]


def save_points(store: Store, blocks: list[Region], points: Points) -> None:
    """Write the parameters of scattered points in these blocks."""
    if blocks:
        store.hold()
    lazy.compute(
        lazy.call("points", write_points, store, block, points.within(block)) for block in blocks
    )


def _has_points(store: Store, region: Region, points: Points) -> bool:
    return store.open(points.kind.parameter_name).has(region, points.table().T)


def write_points(store: Store, region: Region, points: Points) -> None:
    store.open(points.kind.parameter_name).write(region, points.table().T)
